#include "router/request/default_model.h"

#define ROLE(name) (1U << ROUTER_ROLE_##name)
#define EMBEDDERS (ROLE(EMBEDDER) | ROLE(BOTH))
#define MAX_PREFERENCES 3

/* The roles for each task, from the best. An embedding server can rerank too, if not as well. */
static const uint32_t preferences[][MAX_PREFERENCES] = {
    [ROUTER_TASK_ANY] = {0},
    [ROUTER_TASK_TOKENIZE] = {ROLE(GENERATOR), EMBEDDERS, ROLE(OTHER)},
    [ROUTER_TASK_GENERATE] = {ROLE(GENERATOR), ROLE(BOTH)},
    [ROUTER_TASK_EMBED] = {EMBEDDERS, ROLE(GENERATOR) | ROLE(OTHER)},
    [ROUTER_TASK_OTHER] = {ROLE(OTHER), EMBEDDERS, ROLE(GENERATOR)},
};

/* How well a pool suits a request, from the worst. */
enum fit {
    UNFIT,
    DOWN,
    UNPROVEN, /* its ready workers have not yet shown their role */
    READY,
};

static enum fit fit_of(const struct router_pool *pool, uint32_t roles, uint32_t routes)
{
    enum fit best = UNFIT;
    for (size_t i = 0; i < pool->count && best != READY; i++) {
        enum router_role role = pool->workers[i]->role;
        if (!(roles & (1U << role)) || (routes & ~pool->workers[i]->routes))
            continue;
        enum fit fit = !pool->workers[i]->routable   ? DOWN
                       : role == ROUTER_ROLE_UNKNOWN ? UNPROVEN
                                                     : READY;
        best = MAX_OF(best, fit);
    }
    return best;
}

static bool is_passed(const struct router_passed_models *passed, uint64_t model)
{
    for (size_t i = 0; i < passed->count; i++)
        if (passed->models[i] == model)
            return true;
    return false;
}

static bool goes_before(const struct router_offer *a, const struct router_offer *b)
{
    if (a->pool->count != b->pool->count)
        return a->pool->count > b->pool->count;
    return strcmp(a->model.name, b->model.name) < 0;
}

static const struct router_offer *find_offer(const struct router_pools *pools, uint32_t roles,
                                             uint32_t routes,
                                             const struct router_passed_models *passed)
{
    const struct router_offer *best = NULL;
    enum fit best_fit = UNFIT;
    for (size_t i = 0; i < pools->offer_count; i++) {
        const struct router_offer *offer = &pools->offers[i];
        if (!offer->is_default || is_passed(passed, offer->model.hash))
            continue;
        enum fit fit = fit_of(offer->pool, roles, routes);
        if (fit > best_fit || (best && fit == best_fit && goes_before(offer, best))) {
            best = offer;
            best_fit = fit;
        }
    }
    return best;
}

struct router_default router_default_find(const struct router_pools *pools, enum router_task task,
                                          uint32_t routes,
                                          const struct router_passed_models *passed)
{
    uint32_t all_roles = 0;
    for (size_t i = 0; i < MAX_PREFERENCES && preferences[task][i] != 0; i++) {
        uint32_t roles = preferences[task][i] | ROLE(UNKNOWN);
        all_roles |= roles;
        bool takes_any = pools->uniform || passed->count == 0;
        if (takes_any && fit_of(router_pools_find(pools, 0), roles, routes) != UNFIT)
            return (struct router_default){0, ~roles};
        const struct router_offer *offer =
            takes_any ? NULL : find_offer(pools, roles, routes, passed);
        if (offer)
            return (struct router_default){offer->model.hash, ~roles};
    }
    /* With no worker for the task, present or to come, any can tell the client so. */
    return (struct router_default){
        0, all_roles != 0 && router_pools_expect_worker(pools) ? ~all_roles : 0};
}
