/* Begins and ends faults. Nothing paces them, so they overlap, and strike restarts too. */
#include <signal.h>

#include "common/base/log.h"
#include "world.h"

#define HALT_MS 2700 /* of a rank or a worker that flaps */
#define RESPITE_MS 1500

static const char *const names[FAULT_KIND_COUNT] = {
    "kill",   "crash",        "stop",  "hang",  "skip",        "flap",
    "flip",   "throttle",     "crawl", "crowd", "miscompute",  "crash always",
    "freeze", "freeze often", "loss",  "drain", "start wrong", "start slow",
};

static void turn(struct fault *fault, bool is_on)
{
    struct worker *worker = fault->worker;
    ranks_advance(worker);
    if (is_on || fault->is_on)
        log_info("worker %u: %s %s, at rank %u, by %.1f", worker->number, names[fault->kind],
                 is_on ? "begins" : "ends", fault->rank, fault->factor);
    if (is_on || fault->is_on)
        fault->was_on_ms[fault->rank] = worker->troubled_ms = world.now_ms;
    fault->is_on = is_on;
    time_cancel(&fault->timer);
    ranks_plan(worker);
    if (fault->kind == FAULT_FREEZE && !is_on)
        network_thaw(worker);
    if (worker->ranks.exist || fault->kind == FAULT_FREEZE)
        server_wake(worker);
}

static void on_end(void *context)
{
    turn(context, false);
}

static struct fault *begin(struct worker *worker, enum fault_kind kind, uint32_t rank,
                           int64_t duration_ms)
{
    struct fault *fault = &worker->faults[kind];
    if (fault->is_on)
        return fault;
    fault->worker = worker;
    fault->kind = kind;
    fault->rank = rank;
    fault->factor = kind == FAULT_CRAWL ? world_between(60, 150) : world_between(3, 8);
    fault->until_ms = world.now_ms + duration_ms;
    worker->absence_count += kind == FAULT_FREEZE;
    turn(fault, true);
    if (duration_ms > 0)
        time_after(&fault->timer, duration_ms, on_end, fault);
    return fault;
}

static void on_flap(void *context)
{
    struct fault *fault = context;
    if (world.now_ms >= fault->until_ms) {
        turn(fault, false);
        return;
    }
    bool is_rank = fault->kind == FAULT_FLAP;
    begin(fault->worker, is_rank ? FAULT_STOP : FAULT_FREEZE, fault->rank, HALT_MS);
    time_after(&fault->timer, HALT_MS + RESPITE_MS * (is_rank ? 1 : 2), on_flap, fault);
}

/* Re-hashing is the rank's own work, so it is only its result that is modelled. */
static void on_rehash(void *context)
{
    struct fault *fault = context;
    fault->worker->ranks.header->records[fault->rank].rehash.has_changed = true;
}

static void strike_ranks(struct worker *worker, enum fault_kind kind, uint32_t rank,
                         int64_t duration_ms)
{
    if (!worker->ranks.exist || (kind == FAULT_SKIP && worker->hardware->rank_count == 1))
        return;
    struct fault *fault = begin(worker, kind, rank,
                                kind == FAULT_STOP   ? 500 + world_below(7000)
                                : kind == FAULT_FLAP ? duration_ms
                                                     : 0);
    if (kind == FAULT_KILL || kind == FAULT_CRASH)
        ranks_signal(worker, rank, kind == FAULT_KILL ? SIGKILL : SIGSEGV);
    else if (kind == FAULT_FLAP)
        on_flap(fault);
    else if (kind == FAULT_FLIP)
        time_after(&fault->timer, world_below(10000), on_rehash, fault);
}

static void strike(struct worker *worker, enum fault_kind kind, int64_t duration_ms)
{
    uint32_t rank = world_below(worker->hardware->rank_count);
    if (has_fault(worker, kind))
        return;
    if (kind <= FAULT_FLIP) {
        strike_ranks(worker, kind, rank, duration_ms);
        return;
    }
    struct fault *fault =
        begin(worker, kind, rank, kind == FAULT_FREEZE ? 600 + world_below(6000) : duration_ms);
    if (kind == FAULT_FREEZE_OFTEN)
        on_flap(fault);
    if (kind == FAULT_DRAIN && !has_fault(worker, FAULT_FREEZE))
        server_drain(worker);
    if (kind == FAULT_LOSS || kind == FAULT_DRAIN)
        server_replace(worker, duration_ms);
    if (kind == FAULT_START_WRONG || kind == FAULT_START_SLOW)
        server_replace(worker, 100);
}

void faults_strike(void)
{
    const struct scenario *scenario = &world.scenario;
    enum fault_kind kind;
    do
        kind = world_below(FAULT_KIND_COUNT);
    while (!(scenario->fault_kinds & FAULT_BIT(kind)));
    int64_t duration_ms = (int64_t)(world_between(0.3, 1) * (double)scenario->fault_ms);
    if (!scenario->strikes_all) {
        strike(&world.workers[world_below(scenario->worker_count)], kind, duration_ms);
        return;
    }
    for (uint32_t i = scenario->spares_one; i < scenario->worker_count; i++)
        strike(&world.workers[i], kind, duration_ms);
}

void faults_strike_by_poison(struct worker *worker, struct request *request)
{
    static const enum fault_kind kinds[] = {
        [POISON_CRASHES] = FAULT_CRASH, [POISON_HANGS] = FAULT_HANG, [POISON_KILLS] = FAULT_KILL};
    worker->dossier.is_poisoned = true;
    request->failure_count++;
    strike_ranks(worker, kinds[request->poison], world_below(worker->hardware->rank_count), 0);
}

void faults_end_with_ranks(struct worker *worker)
{
    for (enum fault_kind kind = 0; kind <= FAULT_FLIP; kind++)
        if (has_fault(worker, kind))
            turn(&worker->faults[kind], false);
}

void faults_mend(struct worker *worker)
{
    for (enum fault_kind kind = 0; kind < FAULT_KIND_COUNT; kind++)
        if (has_fault(worker, kind) && (kind > FAULT_FLIP || kind == FAULT_FLAP))
            turn(&worker->faults[kind], false);
}

bool faults_has_any(const struct worker *worker)
{
    for (enum fault_kind kind = 0; kind < FAULT_KIND_COUNT; kind++)
        if (has_fault(worker, kind))
            return true;
    return false;
}
