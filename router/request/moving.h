/*
 * A job's move from a worker that has not failed it. dispatch/move.h decides. A move is no retry:
 * it costs nothing of the budget, and counts against neither the request nor the worker.
 */
#pragma once

#include "router/attempt/attempt.h"

/* Zeroed is new. */
struct router_moving {
    /* private */
    uint32_t count;
    int64_t next_review_ms;
};

struct router_plan {
    enum router_urge urge;        /* to stay, if no worker is better */
    struct router_worker *target; /* to leave for; valid until the dispatcher is next used */
};

/* How long a request may stay queued at its worker, if it may wait until `deadline_ms` at least. */
int64_t router_moving_deadline_ms(const struct router_attempt *attempt,
                                  const struct router_sighting *seen, int64_t deadline_ms);
/* Ask as often as you like. `deadline_ms` is the result of the above. */
struct router_plan router_moving_plan(struct router_moving *moving, struct router_attempt *attempt,
                                      const struct router_sighting *seen, int64_t deadline_ms);
/* Follows a plan to leave. False for a suspect that must wait in the router instead. */
bool router_moving_follow(struct router_moving *moving, struct router_attempt *attempt,
                          const struct router_sighting *seen, const struct router_plan *plan);
