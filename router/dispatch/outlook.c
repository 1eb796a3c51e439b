#include "router/dispatch/outlook.h"

#include "common/base/clock.h"
#include "router/dispatch/choice.h"

static const struct {
    const char *name;
    const char *cause;
} waits[ROUTER_WAIT_COUNT] = {
    [ROUTER_WAIT_ROOM] = {"room", "every worker that could take it is full"},
    [ROUTER_WAIT_PAUSE] =
        {"health_check",
         "an engine has just failed it, and may be about to fail its next health check"},
    [ROUTER_WAIT_ISOLATION] =
        {"isolation",
         "it was in a step that failed, and such requests run on only a few workers at a time"},
    [ROUTER_WAIT_SECOND_WORKER] =
        {"second_worker", "it has made a worker fail, and is kept from the last ready one"},
    [ROUTER_WAIT_START] = {"starting_worker", "a worker that may be able to take it is starting"},
    [ROUTER_WAIT_RETURN] = {"any_worker",
                            "no worker that could take it is ready or known to be starting"},
    [ROUTER_WAIT_WEIGHTS] = {"same_weights", "the ready workers of its model have other weights or "
                                             "settings than the one that began its answer"},
    [ROUTER_WAIT_LISTING] = {"unknown_worker",
                             "no worker lists its model, but one has not yet said what it serves"},
    [ROUTER_WAIT_REPLACED] = {"replaced",
                              "workers of another model have replaced those of its own"},
    [ROUTER_WAIT_MODEL] = {"model", "no worker serves its model any more"},
};

const char *router_wait_name(enum router_wait wait)
{
    return waits[wait].name;
}

const char *router_wait_cause(enum router_wait wait)
{
    return waits[wait].cause;
}

/* What the workers that are of no use now might still do for a ticket. */
struct findings {
    bool has_spared;
    bool has_substitute;
    const struct router_worker *starter;
    const struct router_worker *barred; /* as outvoted or flapping; it may serve again */
    const struct router_worker *absent; /* it may be starting too, but nothing shows that */
};

/* Other engines do not listen while they load, so a pod's silence does not count against it. */
static void note_unready(struct findings *findings, const struct router_worker *worker,
                         const struct router_ticket *ticket)
{
    uint64_t fingerprint = worker->fingerprint;
    if (!router_choice_is_of_kind(worker, ticket) ||
        (ticket->fingerprint != 0 && fingerprint != 0 && fingerprint != ticket->fingerprint))
        return;
    if (worker->barred_state)
        findings->barred = worker;
    else if (worker->is_starting || worker->is_pod)
        findings->starter = worker;
    else
        findings->absent = worker;
}

/* One with no fingerprint is still being probed, and may turn out to have the ticket's. */
static void note_unfit(struct findings *findings, const struct router_worker *worker,
                       const struct router_ticket *ticket)
{
    struct router_ticket anew = {.routes = ticket->routes, .barred_roles = ticket->barred_roles};
    findings->has_substitute |= router_choice_could_take(worker, &anew);
    if (worker->fingerprint == 0 && router_choice_is_of_kind(worker, ticket))
        findings->starter = worker;
}

/* Returns true, at once, if a worker could take the ticket. */
static bool search(struct findings *findings, const struct router_pool *pool,
                   const struct router_ticket *ticket)
{
    for (size_t i = 0; pool && i < pool->count; i++) {
        const struct router_worker *worker = pool->workers[i];
        if (!worker->routable)
            note_unready(findings, worker, ticket);
        else if (!router_choice_could_take(worker, ticket))
            note_unfit(findings, worker, ticket);
        else if (router_choice_spares(pool, worker, ticket))
            findings->has_spared = true;
        else
            return true;
    }
    return false;
}

static bool has_ready(const struct router_pool *pool)
{
    for (size_t i = 0; i < pool->count; i++)
        if (pool->workers[i]->routable)
            return true;
    return false;
}

/* Other models' workers say nothing of a stream's future, even if its request named no model. */
static enum router_wait judge(const struct findings *findings, const struct router_pools *pools,
                              const struct router_ticket *ticket)
{
    struct router_ticket named = {.model = ticket->model ? ticket->model : ticket->begun_model,
                                  .needs_listing = ticket->needs_listing};
    const struct router_pool *pool = router_choice_pool(pools, &named);
    if (findings->has_spared)
        return ROUTER_WAIT_SECOND_WORKER;
    if (!pool)
        return ROUTER_WAIT_MODEL;
    if (findings->starter)
        return ROUTER_WAIT_START;
    if (findings->has_substitute && has_ready(pool))
        return ROUTER_WAIT_WEIGHTS;
    const struct router_offer *offer = router_pools_offer(pools, named.model);
    if (offer && router_pools_has_successor(pools, offer))
        return ROUTER_WAIT_REPLACED;
    bool is_unlisted = pool->count == 0 && router_pools_find(pools, 0)->count > 0 && !offer;
    if (!is_unlisted)
        return ROUTER_WAIT_RETURN;
    /* A model that has begun an answer was listed then, so its worker now serves another. */
    return ticket->fingerprint != 0 ? ROUTER_WAIT_MODEL : ROUTER_WAIT_LISTING;
}

struct router_outlook router_outlook_find(const struct router_pools *pools,
                                          const struct router_ticket *ticket,
                                          const struct router_worker **awaited)
{
    const struct router_pool *pool = router_choice_pool(pools, ticket);
    struct findings findings = {0};
    if (awaited)
        *awaited = NULL;
    if (clock_now_ms() < ticket->not_before_ms)
        return (struct router_outlook){.wait = ROUTER_WAIT_PAUSE};
    if (search(&findings, pool, ticket))
        return (struct router_outlook){.wait = ticket->alone ? ROUTER_WAIT_ISOLATION
                                                             : ROUTER_WAIT_ROOM};

    struct findings unheard = {0};
    for (size_t i = 0; i < pools->unheard->count; i++)
        note_unready(&unheard, pools->unheard->workers[i], ticket);
    findings.starter = findings.starter ? findings.starter : unheard.starter;
    /* A suspect may as well have the last worker, since a barred one would then take its place. */
    if (!findings.starter && !findings.has_spared)
        findings.starter = findings.barred;
    findings.absent = findings.absent ? findings.absent : unheard.absent;
    if (awaited)
        *awaited = findings.starter ? findings.starter : findings.absent;
    return (struct router_outlook){judge(&findings, pools, ticket), findings.has_substitute,
                                   findings.starter != NULL};
}
