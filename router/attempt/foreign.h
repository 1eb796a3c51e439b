/*
 * Attempts that pass a client's request to a worker, and the answer back. Other engines get all
 * their requests so, and Lockstep workers those that generate nothing. A streamed chat or
 * completion goes through a continuation, and a Responses or Messages stream through a replay.
 * Either can carry it on at another worker.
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
