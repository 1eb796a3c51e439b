/*
 * An attempt that passes a request to a worker as it came, but for a tenant's salt, and the answer
 * back as it comes. Foreign workers get all their requests so, and Lockstep workers those that
 * generate nothing.
 *
 * Until the client has been sent something, a failed attempt can be made again elsewhere. After
 * that nobody could continue the answer, so it ends in an error that the client cannot miss.
 */
#pragma once

#include "common/http/reply.h"

struct router_job;
struct router_relay;

/* The job's ticket has a worker. Makes the job's relay, if this is its first such attempt. */
void router_relay_attempt(struct router_job *job);
/* Ends an answer that has begun with this problem. Returns false if none has, or for NULL. */
bool router_relay_refuse(struct router_relay *relay, const struct http_problem *problem);
/* Before the job gives up its worker. Harmless on NULL. */
void router_relay_destroy(struct router_relay *relay);
