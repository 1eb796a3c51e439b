/*
 * The workers for a request that names no model: all whose role can serve its route. Once one has
 * answered that it lacks the route, the other models are tried one by one.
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
    uint64_t model; /* or 0 for any */
    uint32_t barred_roles;
};

/* `routes` are the ticket's. */
struct router_default router_default_find(const struct router_pools *pools, enum router_task task,
                                          uint32_t routes,
                                          const struct router_passed_models *passed);
