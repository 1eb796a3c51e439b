/* A worker's verdicts: each has a cause, names its rank, and comes in time. */
#include "common/base/log.h"
#include "world.h"

#define DEATH_DEADLINE_MS 100
#define STALL_DEADLINE_MS (STALL_TIMEOUT_MS + 200)
#define SLOW_DEADLINE_MS 10000 /* of work */
#define WRONG_DEADLINE_MS 60000
/* A verdict on speed rests on the last 6 s of work, which an idle worker takes long to do. */
#define SPEED_MEMORY_MS 7000
/* Of sound work, after which a worker knows what its steps should take. */
#define LEARNING_MS 3000

#define SLOWING (FAULT_BIT(FAULT_THROTTLE) | FAULT_BIT(FAULT_CRAWL))
#define HALTING (FAULT_BIT(FAULT_STOP) | FAULT_BIT(FAULT_HANG))
#define CORRUPTING                                                                                 \
    (FAULT_BIT(FAULT_MISCOMPUTE) | FAULT_BIT(FAULT_FLIP) | FAULT_BIT(FAULT_START_WRONG))

/* Whether one of these faults has been at the rank, or at any, since then. */
static bool has_had(const struct worker *worker, uint32_t kinds, int32_t rank, int64_t since_ms)
{
    for (enum fault_kind kind = 0; kind < FAULT_KIND_COUNT; kind++) {
        const struct fault *fault = &worker->faults[kind];
        for (uint32_t each = 0; (kinds & FAULT_BIT(kind)) && each < MAX_RANKS; each++)
            if ((rank == VERDICT_NO_RANK || (uint32_t)rank == each) &&
                (has_fault_at(worker, kind, each) || fault->was_on_ms[each] >= since_ms))
                return true;
    }
    return false;
}

static bool has_now(const struct worker *worker, uint32_t kinds)
{
    for (enum fault_kind kind = 0; kinds >> kind; kind++)
        if ((kinds & FAULT_BIT(kind)) && has_fault(worker, kind))
            return true;
    return false;
}

static uint32_t count_struck(const struct worker *worker, uint32_t kinds, int64_t since_ms)
{
    uint32_t count = 0;
    for (int32_t rank = 0; rank < MAX_RANKS; rank++)
        count += has_had(worker, kinds, rank, since_ms);
    return count;
}

/* False verdicts */

static bool is_true_of_speed(const struct worker *worker, const struct verdict *verdict)
{
    const struct dossier *dossier = &worker->dossier;
    bool crawls = verdict->reason == VERDICT_RANK_STALLED;
    int64_t hindered_ms = (crawls ? dossier->crawled_ms : dossier->hindered_ms)[verdict->rank];
    return hindered_ms > 0 && dossier->worked_ms - hindered_ms <= SPEED_MEMORY_MS;
}

static bool is_true_of_values(const struct worker *worker, const struct verdict *verdict)
{
    /* A process that started wrong holds a wrong answer for right, and is set aside by it. */
    const struct dossier *dossier = &worker->dossier;
    bool started_wrong =
        dossier->started_wrong ||
        (!dossier->has_served && has_had(worker, CORRUPTING, VERDICT_NO_RANK, dossier->started_ms));
    int64_t since_ms = started_wrong ? dossier->started_ms : dossier->loaded_ms;
    if (verdict->rank != VERDICT_NO_RANK)
        return has_had(worker, CORRUPTING, verdict->rank, since_ms);
    return started_wrong || count_struck(worker, CORRUPTING, since_ms) > 1;
}

static bool is_true(const struct worker *worker, const struct verdict *verdict)
{
    int64_t lately_ms = world.now_ms - STALL_DEADLINE_MS;
    switch (verdict->reason) {
    case VERDICT_RANK_DIED:
        return worker->ranks.wait_statuses[verdict->rank] != 0;
    case VERDICT_COLLECTIVE_MISMATCH:
        return has_fault_at(worker, FAULT_SKIP, (uint32_t)verdict->rank);
    case VERDICT_RANK_STALLED:
        return verdict->factor > 0 ? is_true_of_speed(worker, verdict)
                                   : has_had(worker, HALTING, verdict->rank, lately_ms);
    case VERDICT_GROUP_STALLED:
        return worker->ranks.load_left_ms > 0 || count_struck(worker, HALTING, lately_ms) > 1;
    case VERDICT_RANK_SLOW:
        return is_true_of_speed(worker, verdict);
    case VERDICT_WRONG_VALUES:
        return is_true_of_values(worker, verdict);
    default:
        return false;
    }
}

static enum event event_of(const struct verdict *verdict)
{
    static const enum event events[VERDICT_REASON_COUNT] = {
        [VERDICT_RANK_STALLED] = EVENT_STALL,
        [VERDICT_GROUP_STALLED] = EVENT_STALL,
        [VERDICT_RANK_DIED] = EVENT_DEATH,
        [VERDICT_RANK_SLOW] = EVENT_SLOW,
        [VERDICT_COLLECTIVE_MISMATCH] = EVENT_MISMATCH,
        [VERDICT_WRONG_VALUES] = EVENT_WRONG_VALUES,
    };
    bool crawls = verdict->reason == VERDICT_RANK_STALLED && verdict->factor > 0;
    return crawls ? EVENT_CRAWL : events[verdict->reason];
}

static void judge_verdict(struct worker *worker, const struct verdict *verdict)
{
    struct dossier *dossier = &worker->dossier;
    enum event event = event_of(verdict);
    log_info("worker %u: %s", worker->number, verdict->text.message);
    world_note(event);
    if (!is_true(worker, verdict))
        judge_fail("worker %u gave a false verdict: %s", worker->number, verdict->text.message);
    if (event == EVENT_STALL) {
        bool is_again = dossier->steady_ms < WATCHDOG_FLAP_TIMEOUTS * STALL_TIMEOUT_MS / 2;
        dossier->stall_count = is_again ? dossier->stall_count + 1 : 1;
        dossier->steady_ms = 0;
        if (dossier->stall_count > 4)
            judge_fail("worker %u flaps on, and is not restarted", worker->number);
        if (dossier->stall_count == 4)
            world_note(EVENT_FLAP_RESTART);
    }
    if (event == EVENT_CRAWL && has_fault(worker, FAULT_CRAWL)) {
        if (dossier->crawl_until_ms == worker->faults[FAULT_CRAWL].until_ms)
            judge_fail("worker %u is taken out twice for one crawl", worker->number);
        dossier->crawl_until_ms = worker->faults[FAULT_CRAWL].until_ms;
    }
    if (event != EVENT_SLOW && event != EVENT_CRAWL && !dossier->is_poisoned)
        dossier->own_failure_count++;
}

static void judge_state(struct worker *worker, enum group_state state)
{
    struct dossier *dossier = &worker->dossier;
    if (state == GROUP_READY && dossier->state == GROUP_STALLED) {
        world_note(EVENT_RECOVERY);
        if (dossier->stall_count > 1 && dossier->steady_ms < STALL_TIMEOUT_MS)
            judge_fail("worker %u flaps, and rejoined at once", worker->number);
    }
    if (state == GROUP_READY && !dossier->has_served) {
        dossier->has_served = true;
        dossier->started_wrong |= has_had(worker, CORRUPTING, VERDICT_NO_RANK, dossier->started_ms);
    }
    if (state == GROUP_SET_ASIDE)
        world_note(EVENT_SET_ASIDE);
    if (state == GROUP_FAILED) {
        world_note(EVENT_EXIT);
        if (dossier->own_failure_count == 0)
            judge_fail("worker %u exits for requests or for slowness alone: %s", worker->number,
                       worker->group->status.failure.message);
    }
    dossier->state = state;
}

void judge_news(struct worker *worker)
{
    const struct group_status *status = &worker->group->status;
    struct dossier *dossier = &worker->dossier;
    while (dossier->incident_count < status->incident_count)
        judge_verdict(worker,
                      &status->incidents[dossier->incident_count++ % GROUP_KEPT_INCIDENTS].verdict);
    if (status->state != dossier->state)
        judge_state(worker, status->state);
}

void judge_new_ranks(struct worker *worker)
{
    struct dossier *dossier = &worker->dossier;
    dossier->started_ms = dossier->started_ms ? dossier->started_ms : world.now_ms;
    dossier->loaded_ms = world.now_ms;
    dossier->stuck_ms = dossier->dead_ms = dossier->slow_ms = dossier->wrong_ms = 0;
    dossier->stall_count = 0;
    dossier->is_poisoned = dossier->was_held_up = false;
}

/* Missed verdicts */

static void owe(const struct worker *worker, int64_t *owed_ms, int64_t passed_ms,
                int64_t deadline_ms, const char *what)
{
    *owed_ms = passed_ms > 0 ? *owed_ms + passed_ms : 0;
    if (*owed_ms > deadline_ms)
        judge_fail("worker %u has had a rank that is %s for %.1f s, with no verdict",
                   worker->number, what, (double)*owed_ms / 1000);
}

static void note_work(struct worker *worker, int64_t passed_ms)
{
    struct dossier *dossier = &worker->dossier;
    dossier->worked_ms += passed_ms;
    for (uint32_t rank = 0; rank < worker->hardware->rank_count; rank++) {
        if (has_had(worker, SLOWING | HALTING, (int32_t)rank, INT64_MAX) ||
            has_fault(worker, FAULT_START_SLOW))
            dossier->hindered_ms[rank] = dossier->worked_ms;
        if (has_fault_at(worker, FAULT_CRAWL, rank))
            dossier->crawled_ms[rank] = dossier->worked_ms;
    }
}

void judge_time(struct worker *worker, int64_t passed_ms, bool is_stuck)
{
    struct dossier *dossier = &worker->dossier;
    bool works = worker->ranks.has_step;
    dossier->steady_ms += is_stuck && !is_ready(worker) && dossier->steady_ms == 0 ? 0 : passed_ms;
    if (!faults_has_any(worker)) {
        dossier->worked_ms += works ? passed_ms : 0;
        dossier->stuck_ms = dossier->slow_ms = dossier->wrong_ms = 0;
        return;
    }
    bool is_awake = !has_fault(worker, FAULT_FREEZE);
    bool serves = is_awake && is_ready(worker);
    bool is_slowed =
        has_now(worker, SLOWING | FAULT_BIT(FAULT_CROWD) | FAULT_BIT(FAULT_START_SLOW));
    if (works)
        note_work(worker, passed_ms);
    dossier->started_slow |= is_slowed && dossier->worked_ms < LEARNING_MS;
    dossier->was_held_up |= is_slowed || is_stuck;

    bool is_dead = has_now(worker, FAULT_BIT(FAULT_KILL) | FAULT_BIT(FAULT_CRASH));
    owe(worker, &dossier->dead_ms, is_dead && is_awake ? passed_ms : 0, DEATH_DEADLINE_MS, "dead");
    owe(worker, &dossier->stuck_ms, serves && is_stuck ? passed_ms : 0, STALL_DEADLINE_MS, "stuck");

    /* Its record must be sound, and nothing else may hide the slowness. */
    bool is_plainly_slow = serves && !is_stuck && !dossier->started_slow &&
                           has_fault(worker, FAULT_THROTTLE) != has_fault(worker, FAULT_CRAWL) &&
                           !has_fault(worker, FAULT_CROWD) && slowdown_claimed(worker) <= 1;
    if (works || !is_plainly_slow)
        owe(worker, &dossier->slow_ms, is_plainly_slow ? passed_ms : 0, SLOW_DEADLINE_MS, "slow");

    /* A slow probe is rarer, since the budget comes first. */
    bool is_plainly_wrong = has_fault(worker, FAULT_MISCOMPUTE) && !dossier->started_wrong &&
                            serves && !dossier->was_held_up;
    owe(worker, &dossier->wrong_ms, is_plainly_wrong ? passed_ms : 0, WRONG_DEADLINE_MS, "wrong");
}
