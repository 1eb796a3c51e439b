#include "router/dispatch/choice.h"

#include "common/base/random.h"

/* Of so many workers, one may be exposed to suspects. */
#define WORKERS_PER_EXPOSED 3

/* From the best. A worker gets a ticket only while none in a better state could take it. */
enum repute {
    SOUND,
    PENALISED,
    HAS_FAILED_IT,
    SEEMS_WEDGED,
};

static enum repute repute_of(const struct router_worker *worker, const struct router_ticket *ticket)
{
    if (worker->avoided)
        return SEEMS_WEDGED;
    for (size_t i = 0; i < ticket->failure_count; i++)
        if (ticket->failures[i].worker == worker)
            return HAS_FAILED_IT;
    return worker->penalty.is_running ? PENALISED : SOUND;
}

struct router_pool *router_choice_pool(const struct router_pools *pools,
                                       const struct router_ticket *ticket)
{
    return ticket->needs_listing ? router_pools_find_listed(pools, ticket->model)
                                 : router_pools_find(pools, ticket->model);
}

static bool would_suit_if_routable(const struct router_worker *worker,
                                   const struct router_ticket *ticket)
{
    return (ticket->fingerprint == 0 || ticket->fingerprint == worker->fingerprint) &&
           router_choice_is_of_kind(worker, ticket);
}

bool router_choice_could_take(const struct router_worker *worker,
                              const struct router_ticket *ticket)
{
    return worker->routable && would_suit_if_routable(worker, ticket);
}

bool router_choice_is_of_kind(const struct router_worker *worker,
                              const struct router_ticket *ticket)
{
    return !(ticket->needs_lockstep && worker->is_foreign) &&
           (ticket->routes & ~worker->routes) == 0 &&
           !(ticket->barred_roles & (1U << worker->role));
}

bool router_choice_spares(const struct router_pool *pool, const struct router_worker *worker,
                          const struct router_ticket *ticket)
{
    return ticket->failed_alone_id != 0 && worker->id != ticket->failed_alone_id &&
           !router_pool_has_other(pool, worker);
}

static bool has_better(const struct router_pool *pool, const struct router_ticket *ticket,
                       enum repute repute)
{
    for (size_t i = 0; pool && repute != SOUND && i < pool->count; i++) {
        const struct router_worker *worker = pool->workers[i];
        if (router_choice_could_take(worker, ticket) &&
            (worker->is_foreign || !ticket->prefers_foreign) && repute_of(worker, ticket) < repute)
            return true;
    }
    return false;
}

/* One ticket's search for a worker. */
struct search {
    const struct router_pool *pool;
    const struct router_ticket *ticket;
    uint64_t numerics;   /* that the worker must have, or 0 */
    bool joins_suspects; /* only a worker that already runs some will do */
    uint32_t limit;
    int64_t now_ms;
    bool observe_only;
};

static bool takes_suspect(const struct router_worker *worker, const struct router_ticket *ticket,
                          bool must_join)
{
    if (worker->suspect_count == 0)
        return !must_join;
    if (ticket->left_id != 0 &&
        (worker->id == ticket->left_id || router_worker_load(worker).waiting > 0))
        return false;
    return !ticket->apart && !worker->has_suspect_apart;
}

static bool suits(const struct search *search, const struct router_worker *worker)
{
    const struct router_ticket *ticket = search->ticket;
    if (!router_choice_could_take(worker, ticket) ||
        (search->numerics && search->numerics != worker->numerics))
        return false;
    if (ticket->alone && !takes_suspect(worker, ticket, search->joins_suspects))
        return false;
    if (router_choice_spares(search->pool, worker, ticket))
        return false;
    if (has_better(search->pool, ticket, repute_of(worker, ticket)))
        return false;
    uint32_t in_flight = worker->in_flight;
    return ticket->priority == ROUTER_PLAIN ||
           (in_flight < worker->limit && in_flight < search->limit);
}

static bool is_last_resort(const struct router_worker *worker, const struct router_ticket *ticket)
{
    if (ticket->favoured_id != 0)
        return worker->id != ticket->favoured_id;
    return worker->id == ticket->shunned_id ||
           (worker->is_foreign ? worker->is_unprobed : ticket->prefers_foreign) ||
           (ticket->prefers_stream_store && worker->stream_store == 0);
}

/* Most of a choice's time goes here, and calls would add a fifth to it. */
__attribute__((flatten)) static struct router_candidate look_at(const void *context, size_t index)
{
    const struct search *search = context;
    const struct router_worker *worker = search->pool->workers[index];
    const struct router_ticket *ticket = search->ticket;
    return (struct router_candidate){
        .eligible = suits(search, worker),
        .shunned = is_last_resort(worker, ticket),
        .in_flight = worker->in_flight,
        .load = router_worker_load(worker),
        .age_ms = search->now_ms - worker->joined_ms,
        .slowdown = search->observe_only && worker->is_foreign ? 1 : worker->slowdown,
    };
}

static uint32_t limit_of(const struct router_tuning *tuning)
{
    uint32_t limit = (uint32_t)tuning->max_worker_requests;
    return limit ? limit : ROUTER_NO_LIMIT;
}

static bool must_join_suspects(const struct router_pool *pool, const struct router_ticket *ticket)
{
    size_t able_count = 0, exposed_count = 0;
    for (size_t i = 0; ticket->alone && i < pool->count; i++) {
        const struct router_worker *worker = pool->workers[i];
        able_count += router_choice_could_take(worker, ticket);
        /* A late report of an earlier failure can make it unroutable while suspects run there. */
        exposed_count += worker->suspect_count > 0 && would_suit_if_routable(worker, ticket);
    }
    return exposed_count >= MAX_OF(able_count / WORKERS_PER_EXPOSED, 1);
}

bool router_choice_may_expose(const struct router_pool *pool, const struct router_worker *worker,
                              const struct router_ticket *ticket)
{
    return pool && takes_suspect(worker, ticket, must_join_suspects(pool, ticket));
}

static struct router_worker *choose(const struct router_tuning *tuning, struct router_pool *pool,
                                    const struct router_ticket *ticket, uint64_t numerics,
                                    int64_t now_ms)
{
    struct search search = {pool,
                            ticket,
                            numerics,
                            must_join_suspects(pool, ticket),
                            limit_of(tuning),
                            now_ms,
                            tuning->observe_only};
    _Atomic uint64_t *turn = ticket->priority == ROUTER_PLAIN ? &pool->plain_turn : &pool->turn;
    struct router_choice choice = router_policy_choose(&(struct router_question){
        .policy = tuning->policy,
        .count = pool->count,
        .look = look_at,
        .context = &search,
        .ring = &pool->ring,
        .affinity = ticket->affinity,
        .turn = (*turn)++,
        .warm_up_ms = tuning->warm_up_ms,
        .prompt_tokens = ticket->demand.prompt_tokens,
    });
    if (choice.index == ROUTER_NO_CHOICE) {
        (*turn)--;
        return NULL;
    }
    if (choice.skipped_turns > 0)
        *turn += choice.skipped_turns;
    return pool->workers[choice.index];
}

struct router_worker *router_choice_make(const struct router_tuning *tuning,
                                         struct router_pool *pool,
                                         const struct router_ticket *ticket, int64_t now_ms)
{
    if (!pool)
        return NULL;
    struct router_worker *worker = choose(tuning, pool, ticket, ticket->numerics, now_ms);
    return worker || !ticket->numerics ? worker : choose(tuning, pool, ticket, 0, now_ms);
}

struct router_candidate router_choice_look_back(const struct router_ticket *ticket)
{
    const struct router_worker *worker = ticket->worker;
    struct router_load load = router_worker_load(worker);
    load.extra_choices -= ticket->extra_choices;
    load.prompt_tokens -= MIN_OF(ticket->prompt_tokens, load.prompt_tokens);
    return (struct router_candidate){.in_flight = worker->in_flight - ticket->counted,
                                     .load = load,
                                     .slowdown = worker->slowdown};
}

/* Another engine's fingerprint covers only its first model, and not the length of its context. */
static bool can_go_on(struct router_worker *worker, const struct router_ticket *ticket)
{
    if (!worker->is_foreign || ticket->fingerprint == 0)
        return true;
    struct router_model_facts here = router_worker_facts(ticket->worker, ticket->model);
    struct router_model_facts there = router_worker_facts(worker, ticket->model);
    return there.source == here.source && there.context_tokens >= here.context_tokens;
}

static struct router_target look_at_target(const void *context, size_t index)
{
    const struct search *search = context;
    const struct router_ticket *ticket = search->ticket;
    struct router_worker *worker = search->pool->workers[index];
    if (worker == ticket->worker || repute_of(worker, ticket) != SOUND)
        return (struct router_target){0};
    struct router_candidate candidate = look_at(search, index);
    candidate.eligible = candidate.eligible && can_go_on(worker, ticket);
    bool is_exact_here = ticket->numerics != 0 && ticket->numerics == ticket->worker->numerics;
    return (struct router_target){candidate, is_exact_here && worker->numerics != ticket->numerics,
                                  worker->full_at, worker->booked_ms};
}

struct router_worker *router_choice_find_target(const struct router_tuning *tuning,
                                                const struct router_pool *pool,
                                                const struct router_ticket *ticket,
                                                const struct router_stay *stay)
{
    if (!pool)
        return NULL;
    /* The worker that it lost has since passed a probe, or it would not be routable. */
    struct router_ticket needs = *ticket;
    needs.shunned_id = needs.favoured_id = 0;
    struct search search = {pool, &needs, .limit = limit_of(tuning), .now_ms = stay->now_ms,
                            .observe_only = tuning->observe_only};
    struct router_targets targets = {pool->count, look_at_target, &search,
                                     random_at(ticket->number, (uint64_t)stay->now_ms)};
    size_t index = router_move_choose(stay, &targets);
    return index == ROUTER_NO_CHOICE ? NULL : pool->workers[index];
}

bool router_choice_has_untried(const struct router_pool *pool, const struct router_ticket *ticket)
{
    return has_better(pool, ticket, HAS_FAILED_IT);
}
