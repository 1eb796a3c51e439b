/*
 * A request's attempts on Lockstep workers.
 *
 * A frame's tokens are recorded as its bytes go to the client, and frames are only ever taken
 * whole. So wherever an attempt ends, the record is exactly what the client has seen.
 */
#pragma once

#include "router/attempt/attempt.h"

struct router_native;

struct router_native *router_native_create(struct router_attempt *attempt);
/* Harmless on NULL. */
void router_native_destroy(struct router_native *native);

/* Sends the request, with its tokens so far, to the ticket's worker. */
void router_native_start(struct router_native *native);
/* Drops the tokens, none of which the client has seen. Harmless on NULL. */
void router_native_forget(struct router_native *native);
