#include "router/fleet/pools.h"

#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/memory.h"
#include "common/base/random.h"

#define AWAIT_MS 600000
/* Workers that are up have all answered a new router by then. */
#define FIRST_ANSWERS_MS 2000

/* That a worker serves a model. */
struct claim {
    struct router_model *model;
    struct router_worker *worker;
    bool is_first; /* in its list */
};

static int compare_claims(const void *left, const void *right)
{
    const struct claim *a = left;
    const struct claim *b = right;
    if (a->model->hash != b->model->hash)
        return a->model->hash < b->model->hash ? -1 : 1;
    return strcmp(a->worker->url, b->worker->url);
}

/* Models with the same workers, as adapters have, share a pool. */
static struct router_pool *pool_of(struct router_pools *pools, struct router_worker **workers,
                                   size_t count)
{
    uint64_t signature = 0;
    for (size_t i = 0; i < count; i++)
        signature += random_at(workers[i]->id, 0);
    for (size_t i = 0; i < pools->distinct_count; i++)
        if (pools->distinct[i]->signature == signature)
            return pools->distinct[i];

    uint64_t *hashes = memory_alloc(count, sizeof(*hashes));
    struct router_pool *pool = memory_alloc(1, sizeof(*pool));
    pool->workers = memory_alloc(count, sizeof(*pool->workers));
    for (size_t i = 0; i < count; i++) {
        pool->workers[i] = workers[i];
        hashes[i] = workers[i]->hash;
    }
    pool->count = count;
    pool->ring = router_ring_build(hashes, count);
    pool->signature = signature;
    free(hashes);
    pools->distinct =
        memory_resize(pools->distinct, pools->distinct_count + 1, sizeof(*pools->distinct));
    return pools->distinct[pools->distinct_count++] = pool;
}

/* Takes the text of one claim for each model. `members` has room for every worker. */
static void add_offers(struct router_pools *pools, struct claim *claims, size_t claim_count,
                       struct router_worker **members)
{
    qsort(claims, claim_count, sizeof(*claims), compare_claims);
    size_t capacity = 0;
    for (size_t at = 0; at < claim_count;) {
        struct router_model *model = claims[at].model;
        size_t count = 0;
        bool is_default = false;
        for (; at < claim_count && claims[at].model->hash == model->hash; at++) {
            members[count++] = claims[at].worker;
            is_default |= claims[at].is_first;
        }
        for (size_t i = 0; i < pools->nameless->count; i++)
            members[count++] = pools->nameless->workers[i];
        pools->offers =
            memory_grow(pools->offers, &capacity, pools->offer_count + 1, sizeof(*pools->offers));
        pools->offers[pools->offer_count++] =
            (struct router_offer){*model, pool_of(pools, members, count), .is_default = is_default};
        *model = (struct router_model){0};
    }
}

static int64_t find_end_of_doubt(const struct router_pools *pools)
{
    int64_t until_ms = 0;
    for (size_t i = 0; i < pools->unheard->count; i++) {
        const struct router_worker *worker = pools->unheard->workers[i];
        if (worker->is_among_first)
            until_ms = MAX_OF(until_ms, worker->listed_ms + FIRST_ANSWERS_MS);
    }
    return until_ms;
}

struct router_pools router_pools_build(struct router_worker *const *workers, size_t count)
{
    struct router_pools pools = {.uniform = true};
    struct router_roster *rosters = memory_alloc(count, sizeof(*rosters));
    struct router_worker **known = memory_alloc(count, sizeof(*known));
    struct router_worker **nameless = memory_alloc(count, sizeof(*nameless));
    struct router_worker **unheard = memory_alloc(count, sizeof(*unheard));
    size_t known_count = 0;
    size_t nameless_count = 0;
    size_t claim_count = 0;
    for (size_t i = 0; i < count; i++) {
        struct router_roster roster = router_worker_roster(workers[i]);
        if (!roster.known) {
            unheard[i - known_count] = workers[i];
            router_roster_free(&roster);
            continue;
        }
        rosters[known_count] = roster;
        known[known_count++] = workers[i];
        if (roster.count == 0)
            nameless[nameless_count++] = workers[i];
        claim_count += roster.count;
        pools.uniform &= roster.signature == rosters[0].signature;
    }
    pools.all = pool_of(&pools, known, known_count);
    pools.nameless = pool_of(&pools, nameless, nameless_count);
    pools.unheard = pool_of(&pools, unheard, count - known_count);
    pools.empty = pool_of(&pools, NULL, 0);
    pools.doubt_until_ms = find_end_of_doubt(&pools);

    struct claim *claims = memory_alloc(claim_count, sizeof(*claims));
    for (size_t i = 0, at = 0; i < known_count; i++)
        for (size_t j = 0; j < rosters[i].count; j++)
            claims[at++] = (struct claim){&rosters[i].models[j], known[i], j == 0};
    add_offers(&pools, claims, claim_count, known);

    for (size_t i = 0; i < known_count; i++)
        router_roster_free(&rosters[i]);
    free(claims);
    free(unheard);
    free(nameless);
    free(known);
    free(rosters);
    return pools;
}

static int compare_offers(const void *left, const void *right)
{
    const struct router_offer *a = left;
    const struct router_offer *b = right;
    return (a->model.hash > b->model.hash) - (a->model.hash < b->model.hash);
}

bool router_pool_has(const struct router_pool *pool, const struct router_worker *worker)
{
    for (size_t i = 0; pool && i < pool->count; i++)
        if (pool->workers[i] == worker)
            return true;
    return false;
}

bool router_pool_serves(const struct router_pool *pool, uint32_t routes)
{
    for (size_t i = 0; i < pool->count; i++)
        if ((routes & ~pool->workers[i]->routes) == 0)
            return true;
    return false;
}

bool router_pool_all_serve(const struct router_pool *pool, uint32_t routes)
{
    for (size_t i = 0; i < pool->count; i++)
        if (routes & ~pool->workers[i]->routes)
            return false;
    return true;
}

void router_pools_await(struct router_pools *pools, const struct router_pools *old, int64_t now_ms)
{
    size_t count = pools->offer_count;
    for (size_t i = 0; i < old->offer_count; i++) {
        struct router_offer offer = old->offers[i];
        if (router_pools_offer(pools, offer.model.hash))
            continue;
        const struct router_worker *last = offer.pool->count ? offer.pool->workers[0] : NULL;
        if (last && !router_pool_has(pools->all, last)) {
            offer.awaited_until_ms = now_ms + AWAIT_MS;
            offer.was_foreign = last->is_foreign;
            offer.last_source = last->source;
            offer.last_listed_ms = last->listed_ms;
        }
        if (offer.awaited_until_ms <= now_ms || (!offer.was_foreign && pools->nameless->count > 0))
            continue;
        offer.model.name = memory_format("%s", offer.model.name);
        offer.model.card = memory_format("%s", offer.model.card);
        offer.pool = pools->empty;
        pools->offers = memory_resize(pools->offers, count + 1, sizeof(*pools->offers));
        pools->offers[count++] = offer;
    }
    if (count > pools->offer_count)
        qsort(pools->offers, count, sizeof(*pools->offers), compare_offers);
    pools->offer_count = count;
}

void router_pools_free(struct router_pools *pools)
{
    for (size_t i = 0; i < pools->offer_count; i++) {
        free(pools->offers[i].model.name);
        free(pools->offers[i].model.card);
    }
    for (size_t i = 0; i < pools->distinct_count; i++) {
        router_ring_free(&pools->distinct[i]->ring);
        free(pools->distinct[i]->workers);
        free(pools->distinct[i]);
    }
    free(pools->offers);
    free(pools->distinct);
}

bool router_offer_is_awaited(const struct router_offer *offer)
{
    return offer->awaited_until_ms != 0 && clock_now_ms() < offer->awaited_until_ms;
}

bool router_pools_expect_worker(const struct router_pools *pools)
{
    bool expects = pools->unheard->count > 0;
    for (size_t i = 0; i < pools->offer_count && !expects; i++)
        expects = router_offer_is_awaited(&pools->offers[i]);
    return expects;
}

bool router_pools_has_successor(const struct router_pools *pools, const struct router_offer *offer)
{
    for (size_t i = 0; router_offer_is_awaited(offer) && i < pools->all->count; i++) {
        const struct router_worker *worker = pools->all->workers[i];
        if (worker->routable && worker->source == offer->last_source &&
            worker->listed_ms > offer->last_listed_ms)
            return true;
    }
    return false;
}

const struct router_offer *router_pools_offer(const struct router_pools *pools, uint64_t model)
{
    if (pools->offer_count == 0)
        return NULL;
    return bsearch(&(struct router_offer){.model.hash = model}, pools->offers, pools->offer_count,
                   sizeof(*pools->offers), compare_offers);
}

static bool has_foreign(const struct router_pool *pool)
{
    for (size_t i = 0; i < pool->count; i++)
        if (pool->workers[i]->is_foreign)
            return true;
    return false;
}

/*
 * Another engine may take any name, and clients may rely on that. A replica that is down must not
 * hold them all up, so such an engine is asked first. Lockstep's workers would only refuse.
 */
static bool may_be_unheard_workers(const struct router_pools *pools)
{
    if (pools->unheard->count == 0 || pools->nameless->count > 0)
        return false;
    return !pools->uniform || !has_foreign(pools->all) || clock_now_ms() < pools->doubt_until_ms;
}

struct router_pool *router_pools_find(const struct router_pools *pools, uint64_t model)
{
    const struct router_offer *offer = model ? router_pools_offer(pools, model) : NULL;
    if (offer && (offer->awaited_until_ms == 0 || router_offer_is_awaited(offer)))
        return offer->pool;
    if (model != 0 && may_be_unheard_workers(pools))
        return pools->empty;
    if (model == 0 || pools->uniform)
        return pools->all;
    return pools->nameless->count > 0 ? pools->nameless : NULL;
}

struct router_pool *router_pools_find_listed(const struct router_pools *pools, uint64_t model)
{
    bool is_in_doubt = pools->unheard->count > 0 && !router_pools_offer(pools, model);
    return is_in_doubt ? pools->empty : router_pools_find(pools, model);
}

bool router_pools_all_of(const struct router_pools *pools, struct router_worker *worker,
                         bool (*holds)(const struct router_pool *, const struct router_worker *))
{
    struct router_roster roster = router_worker_roster(worker);
    bool all = holds(router_pools_find(pools, 0), worker);
    for (size_t i = 0; i < roster.count && all; i++)
        all = holds(router_pools_find(pools, roster.models[i].hash), worker);
    router_roster_free(&roster);
    return all;
}

bool router_pool_has_other(const struct router_pool *pool, const struct router_worker *worker)
{
    for (size_t i = 0; pool && i < pool->count; i++)
        if (pool->workers[i] != worker && pool->workers[i]->routable && !pool->workers[i]->avoided)
            return true;
    return false;
}

/* Faults that are spread over a whole fleet must not drive all its load onto one worker. */
bool router_pool_can_spare(const struct router_pool *pool, const struct router_worker *worker)
{
    size_t routable = 0;
    size_t penalised = 0;
    for (size_t i = 0; pool && i < pool->count; i++) {
        const struct router_worker *member = pool->workers[i];
        routable += member->routable;
        penalised += member->routable && member->penalty.is_running;
    }
    return 2 * penalised < routable && router_pool_has_other(pool, worker);
}
