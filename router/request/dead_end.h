/* What a client is told when its request goes no further. */
#pragma once

#include "common/http/reply.h"
#include "router/attempt/retry.h"
#include "router/tuning.h"

/* `error_count` is that of the decision's situation. */
void router_dead_end_explain(struct http_problem *problem, const struct router_outcome *outcome,
                             const struct router_decision *decision, size_t error_count);
/* For a verdict that ends a request's wait. */
void router_dead_end_explain_wait(struct http_problem *problem, const struct router_review *review,
                                  enum router_wait wait, const struct router_tuning *tuning);
