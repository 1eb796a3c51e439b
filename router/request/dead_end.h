/* What a client is told when its request has failed on a worker and goes no further. */
#pragma once

#include "common/http/reply.h"
#include "router/attempt/retry.h"

/* `error_count` is that of the decision's situation. */
void router_dead_end_explain(struct http_problem *problem, const struct router_outcome *outcome,
                             const struct router_decision *decision, size_t error_count);
