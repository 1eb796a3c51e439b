/* Why a ticket has no worker, and whether one may yet come. */
#pragma once

#include "router/dispatch/ticket.h"
#include "router/dispatch/wait.h"
#include "router/fleet/pools.h"

/* Unless it is NULL, `*awaited` gets a worker in `pools` that the ticket waits for, or NULL. */
struct router_outlook router_outlook_find(const struct router_pools *pools,
                                          const struct router_ticket *ticket,
                                          const struct router_worker **awaited);
/* A word for /status. */
const char *router_wait_name(enum router_wait wait);
/* A clause that tells a person, such as "every worker that could take it is full". */
const char *router_wait_cause(enum router_wait wait);
