/*
 * The workers for a request that names no model. They are of a role that can serve its route, and
 * of one model, which every replica of the router picks alike.
 */
#pragma once

#include "router/fleet/pools.h"
#include "router/request/task.h"

#define ROUTER_MAX_PASSED_MODELS 7

/* Models whose workers have answered that they lack the request's route. */
struct router_passed_models {
    uint64_t models[ROUTER_MAX_PASSED_MODELS];
    size_t count;
};

/* For the ticket's members of these names. */
struct router_default {
    uint64_t model; /* 0 if there is only one to choose, or none */
    uint32_t barred_roles;
};

struct router_default router_default_find(const struct router_pools *pools, enum router_task task,
                                          const struct router_passed_models *passed);
