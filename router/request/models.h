/* What the router says of models by itself, when its workers differ in theirs. */
#pragma once

#include "common/http/reply.h"
#include "router/fleet/fleet.h"

/* Whether a request for this model, by its hash, has any worker to wait for. */
bool router_models_check(const struct router_snapshot *set, uint64_t model,
                         struct http_problem *problem);
/* Answers /v1/models with the union, or /v1/models/NAME from it. Returns the status. */
int router_models_reply(const struct router_snapshot *set, struct http_exchange *exchange);
/*
 * Fails if the workers of that model (0 for any) are known, and none serves `routes`, which is what
 * a request for `path` needs.
 */
bool router_models_check_route(const struct router_pools *pools, uint64_t model, uint32_t routes,
                               struct str path, struct http_problem *problem);
