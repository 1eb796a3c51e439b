/*
 * Attempts that pass a request to a worker as it came, but for a tenant's salt, and the answer
 * back as it comes. Other engines get all their requests so, and Lockstep workers those that
 * generate nothing.
 */
#pragma once

#include "router/attempt/attempt.h"

struct router_foreign;

struct router_foreign *router_foreign_create(struct router_attempt *attempt);
/* Before the ticket gives up its worker. Harmless on NULL. */
void router_foreign_destroy(struct router_foreign *foreign);

/* Sends the request to the ticket's worker. */
void router_foreign_start(struct router_foreign *foreign);
/* Ends the present attempt, before the ticket gives up its worker. Harmless on NULL. */
void router_foreign_stop(struct router_foreign *foreign);
