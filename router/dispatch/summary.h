/* The queue as /status shows it. */
#pragma once

#include "router/dispatch/queue.h"

#define ROUTER_MAX_WAITING_GROUPS 32

/*
 * Appends a JSON array, in which requests with the same needs share an entry. What does not fit
 * ROUTER_MAX_WAITING_GROUPS entries shares one more. Nothing in it is a client's own text.
 */
void router_summary_write(struct buffer *out, struct router_queue *queue,
                          const struct router_pools *pools);
