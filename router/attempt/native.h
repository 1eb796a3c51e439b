/*
 * A completion, from its arrival to its last byte, over as many workers as it takes.
 *
 * A frame's tokens are recorded as its bytes go to the client, and frames are only ever taken
 * whole. So wherever an attempt ends, the record is exactly what the client has seen.
 */
#pragma once

#include "router/shared.h"

void router_native_start(struct router_thread *thread, struct http_exchange *exchange,
                         enum wire_endpoint endpoint);
