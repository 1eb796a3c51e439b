/* The workers of one snapshot, grouped by the models that they serve. Only the turns change. */
#pragma once

#include "router/fleet/worker.h"

struct router_pool {
    struct router_worker **workers; /* borrowed from the snapshot */
    size_t count;
    struct router_ring ring;
    /* Apart, or a client that alternates the two kinds would send all its work to one worker. */
    _Atomic uint64_t turn;
    _Atomic uint64_t plain_turn;
    uint64_t signature; /* private */
};

struct router_offer {
    struct router_model model;
    struct router_pool *pool;
    int64_t awaited_until_ms; /* for a model that has lost its workers; otherwise 0 */
    bool was_foreign;         /* the last of those */
    uint64_t last_source;     /* and its members of these names */
    int64_t last_listed_ms;
    bool is_default; /* a worker lists it first, so it answers requests that name no model */
};

struct router_pools {
    struct router_offer *offers; /* one for each name, in the order of their hashes */
    size_t offer_count;
    bool uniform; /* no two workers differ in their models */
    /* The workers that have never answered. They are in no other pool, and may serve anything. */
    struct router_pool *unheard;

    /* private */
    struct router_pool *all;      /* the workers whose models are known */
    struct router_pool *nameless; /* those of them that name none */
    struct router_pool *empty;
    int64_t doubt_until_ms; /* until then, an unheard worker is not presumed to be a replica */
    struct router_pool **distinct;
    size_t distinct_count;
};

/* Release the result with router_pools_free(). */
struct router_pools router_pools_build(struct router_worker *const *workers, size_t count);
/*
 * Keeps, with no workers, each model in `old` whose workers have all left. While one is
 * being replaced, its requests must wait, and not go to an engine that would take any name.
 */
void router_pools_await(struct router_pools *pools, const struct router_pools *old, int64_t now_ms);
void router_pools_free(struct router_pools *pools);

/* Whether it has lost its workers, and not so long ago that none is expected. */
bool router_offer_is_awaited(const struct router_offer *offer);
/*
 * Whether it is awaited, but a worker of another model is ready in place of its last: one that the
 * same source listed later. A rollout that renames the model ends so.
 */
bool router_pools_has_successor(const struct router_pools *pools, const struct router_offer *offer);
/* Whether a worker may yet come that is not in any pool. */
bool router_pools_expect_worker(const struct router_pools *pools);
/* The offer of a model by its hash, or NULL. */
const struct router_offer *router_pools_offer(const struct router_pools *pools, uint64_t model);
/*
 * The workers for a model (0 for any), or NULL if it is not served. A uniform fleet gets names that
 * it does not list too, since some engines take any name or an alias, and the rest say no best.
 * But a name that may be an unheard worker's gets an empty pool, in which to wait for that worker.
 */
struct router_pool *router_pools_find(const struct router_pools *pools, uint64_t model);
/* The same for a name that an engine has refused: any unheard worker is waited for. */
struct router_pool *router_pools_find_listed(const struct router_pools *pools, uint64_t model);
/* Whether `holds` is true of the whole fleet, and of the pool of each of the worker's models. */
bool router_pools_all_of(const struct router_pools *pools, struct router_worker *worker,
                         bool (*holds)(const struct router_pool *, const struct router_worker *));
/* The pool may be NULL. */
bool router_pool_has(const struct router_pool *pool, const struct router_worker *worker);
/* Whether any of its workers may serve these routes, and whether all may, be they up or down. */
bool router_pool_serves(const struct router_pool *pool, uint32_t routes);
bool router_pool_all_serve(const struct router_pool *pool, uint32_t routes);
/* Whether it has a routable worker, not avoided, other than this. Both may be NULL. */
bool router_pool_has_other(const struct router_pool *pool, const struct router_worker *worker);
/* Whether the worker may be given a penalty: half of a pool, rounded up, may have one. */
bool router_pool_can_spare(const struct router_pool *pool, const struct router_worker *worker);
