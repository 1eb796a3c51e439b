#include "router/fleet/pools.h"

#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/memory.h"
#include "common/base/random.h"

#define AWAIT_MS 600000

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

static bool has_pod_of(const struct router_pool *pool, uint64_t service)
{
    for (size_t i = 0; service != 0 && i < pool->count; i++)
        if (pool->workers[i]->service == service)
            return true;
    return false;
}

/* One that joins a running fleet, or a Service with known pods, is most likely one more of those.
 */
static int64_t find_end_of_doubt(const struct router_pools *pools)
{
    int64_t until_ms = 0;
    for (size_t i = 0; i < pools->unheard->count; i++) {
        const struct router_worker *worker = pools->unheard->workers[i];
        if (worker->founded_ms != 0 && !has_pod_of(pools->all, worker->service))
            until_ms = MAX_OF(until_ms, worker->founded_ms + AWAIT_MS);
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

static bool has_member(const struct router_pool *pool, const struct router_worker *worker)
{
    for (size_t i = 0; i < pool->count; i++)
        if (pool->workers[i] == worker)
            return true;
    return false;
}

void router_pools_await(struct router_pools *pools, const struct router_pools *old, int64_t now_ms)
{
    size_t count = pools->offer_count;
    for (size_t i = 0; i < old->offer_count; i++) {
        struct router_offer offer = old->offers[i];
        if (router_pools_offer(pools, offer.model.hash))
            continue;
        const struct router_worker *last = offer.pool->count ? offer.pool->workers[0] : NULL;
        if (last && !has_member(pools->all, last)) {
            offer.awaited_until_ms = now_ms + AWAIT_MS;
            offer.was_foreign = last->is_foreign;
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

const struct router_offer *router_pools_offer(const struct router_pools *pools, uint64_t model)
{
    if (pools->offer_count == 0)
        return NULL;
    return bsearch(&(struct router_offer){.model.hash = model}, pools->offers, pools->offer_count,
                   sizeof(*pools->offers), compare_offers);
}

static bool refuses_other_names(const struct router_worker *worker)
{
    const char *engine = worker->engine;
    return !engine || !worker->is_foreign || strcmp(engine, "vllm") == 0;
}

/*
 * Where the name would be refused, waiting costs nothing that could have worked. Where any name is
 * taken, clients may rely on that, and a replica that is down must not hold them all up.
 */
static bool may_be_unheard_workers(const struct router_pools *pools)
{
    if (pools->unheard->count == 0 || pools->nameless->count > 0)
        return false;
    return !pools->uniform || pools->all->count == 0 ||
           refuses_other_names(pools->all->workers[0]) || clock_now_ms() < pools->doubt_until_ms;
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
