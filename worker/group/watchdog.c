#include "worker/group/watchdog.h"

/* Three of the 100 ms within which a waiting rank's heartbeat must advance. */
#define HEARTBEAT_TIMEOUT_MS 300

void watchdog_start(struct watchdog *watchdog, struct watchdog_limits limits, int64_t now_ms)
{
    *watchdog = (struct watchdog){.limits = limits, .ticked_ms = now_ms};
    for (size_t rank = 0; rank < COUNT_OF(watchdog->ranks); rank++)
        watchdog->ranks[rank] = (struct watchdog_rank){.moved_ms = now_ms, .quiet_cpu_ms = -1};
}

int64_t watchdog_probation_ms(const struct watchdog *watchdog)
{
    uint32_t count = watchdog->stall_count;
    return count < 2 ? 0 : watchdog->limits.stall_timeout_ms << (count - 2);
}

bool watchdog_spoils_timing(const struct watchdog *watchdog, const struct observation *seen)
{
    bool is_paging = false;
    for (uint32_t rank = 0; rank < seen->setup->rank_count; rank++)
        is_paging |= seen->ranks[rank].activity == RANK_PAGING;
    return watchdog->was_late || watchdog->verdict_at_ms > 0 ||
           (is_paging && watchdog->quiet_ms >= watchdog->limits.stall_timeout_ms);
}

bool watchdog_wants_activity(const struct watchdog *watchdog)
{
    return watchdog->quiet_ms > 0;
}

bool watchdog_rank_beats(const struct watchdog *watchdog, uint32_t rank)
{
    return watchdog->ranks[rank].silent_ms < HEARTBEAT_TIMEOUT_MS;
}

bool watchdog_rank_waits(const struct watchdog *watchdog, const struct observation *seen,
                         uint32_t rank)
{
    const struct rank_observation *observed = &seen->ranks[rank];
    return !observed->done && observed->activity != RANK_STOPPED &&
           progress_trail_count(observed->progress.trail) > observed->progress.collectives_left &&
           watchdog_rank_beats(watchdog, rank);
}

bool watchdog_all_move(const struct watchdog *watchdog, const struct observation *seen)
{
    for (uint32_t rank = 0; rank < seen->setup->rank_count; rank++) {
        if (watchdog->ranks[rank].moved_ms != watchdog->ticked_ms && !seen->ranks[rank].done &&
            !watchdog_rank_waits(watchdog, seen, rank))
            return false;
    }
    return watchdog->quiet_ms == 0;
}

/* Returns whether anything moved. */
static bool take_counters(struct watchdog *watchdog, const struct observation *seen,
                          int64_t watched_ms, int64_t now_ms)
{
    bool moved =
        seen->step != watchdog->step || seen->scheduler_progress != watchdog->scheduler_progress;
    watchdog->step = seen->step;
    watchdog->scheduler_progress = seen->scheduler_progress;
    for (uint32_t index = 0; index < seen->setup->rank_count; index++) {
        const struct rank_observation *observed = &seen->ranks[index];
        struct watchdog_rank *rank = &watchdog->ranks[index];
        if (observed->progress.work != rank->work) {
            rank->moved_ms = now_ms;
            /* What a rank does after its step, such as hashing weights, helps no request. */
            moved |= !(observed->done && rank->was_done);
        }
        rank->was_done = observed->done;
        bool beat = observed->progress.heartbeat != rank->heartbeat;
        rank->silent_ms = beat ? 0 : rank->silent_ms + watched_ms;
        rank->work = observed->progress.work;
        rank->heartbeat = observed->progress.heartbeat;
        if (observed->activity != RANK_UNKNOWN && rank->quiet_cpu_ms < 0)
            rank->quiet_cpu_ms = observed->cpu_ms;
    }
    return moved;
}

/*
 * Whether a rank that has work to do is being kept from it. One that has had a fair amount of CPU
 * time and finished no tile is not starved but spinning, however busy the machine is.
 */
static bool is_any_starved(const struct watchdog *watchdog, const struct observation *seen)
{
    int64_t fair_cpu_ms = watchdog->limits.stall_timeout_ms / 16;
    for (uint32_t rank = 0; rank < seen->setup->rank_count; rank++) {
        const struct rank_observation *observed = &seen->ranks[rank];
        bool wants_to_run =
            observed->activity == RANK_RUNNABLE || observed->activity == RANK_PAGING;
        if (wants_to_run && !observed->done && !watchdog_rank_waits(watchdog, seen, rank) &&
            observed->cpu_ms - watchdog->ranks[rank].quiet_cpu_ms < fair_cpu_ms)
            return true;
    }
    return false;
}

static int64_t grace_ms(const struct watchdog *watchdog)
{
    return watchdog->limits.restart_after_ms - watchdog->limits.stall_timeout_ms;
}

static void count_stall(struct watchdog *watchdog, const struct observation *seen)
{
    if (watchdog->steady_ms >= WATCHDOG_FLAP_TIMEOUTS * watchdog->limits.stall_timeout_ms)
        watchdog->stall_count = 0;
    /* New ranks would not mend a scheduler. */
    watchdog->stall_count += !observation_all_done(seen);
    watchdog->steady_ms = 0;
    watchdog->verdict_at_ms = watchdog->quiet_ms;
    watchdog->is_out = true;
}

static enum watchdog_call judge(struct watchdog *watchdog, const struct observation *seen)
{
    const struct watchdog_limits *limits = &watchdog->limits;
    if (watchdog->verdict_at_ms > 0) {
        bool overdue = watchdog->quiet_ms >= watchdog->verdict_at_ms + grace_ms(watchdog);
        return overdue ? WATCHDOG_GIVE_UP : WATCHDOG_NOTHING;
    }

    int64_t timeout_ms = seen->starting ? limits->startup_timeout_ms : limits->stall_timeout_ms;
    if (watchdog->quiet_ms < timeout_ms)
        return WATCHDOG_NOTHING;
    if (watchdog->quiet_ms < timeout_ms * WATCHDOG_MAX_EXTENSION && is_any_starved(watchdog, seen))
        return WATCHDOG_NOTHING;
    count_stall(watchdog, seen);
    return WATCHDOG_STALLED;
}

/* For a tick at which the group has moved, or has nothing to do. */
static enum watchdog_call note_progress(struct watchdog *watchdog, const struct observation *seen)
{
    watchdog->quiet_ms = watchdog->verdict_at_ms = 0;
    for (uint32_t rank = 0; rank < seen->setup->rank_count; rank++)
        watchdog->ranks[rank].quiet_cpu_ms = -1;
    if (!watchdog->is_out || seen->is_crawling ||
        watchdog->steady_ms < watchdog_probation_ms(watchdog))
        return WATCHDOG_NOTHING;
    watchdog->is_out = false;
    return WATCHDOG_RECOVERED;
}

enum watchdog_call watchdog_tick(struct watchdog *watchdog, const struct observation *seen,
                                 int64_t now_ms)
{
    /* What froze the watchdog may have frozen the ranks, so a late tick's time does not count. */
    watchdog->was_late = now_ms - watchdog->ticked_ms > WATCHDOG_LATE_MS;
    int64_t watched_ms = watchdog->was_late ? 0 : now_ms - watchdog->ticked_ms;
    watchdog->ticked_ms = now_ms;
    watchdog->steady_ms += watchdog->verdict_at_ms == 0 ? watched_ms : 0;
    watchdog->crawled_ms = seen->is_crawling ? watchdog->crawled_ms + watched_ms : 0;
    watchdog->is_out |= seen->is_crawling;
    if (watchdog->stall_count >= WATCHDOG_MAX_STALLS ||
        (seen->is_crawling && watchdog->crawled_ms >= grace_ms(watchdog)))
        return WATCHDOG_GIVE_UP;

    bool busy = seen->has_work || !observation_all_done(seen);
    if (take_counters(watchdog, seen, watched_ms, now_ms) || !busy)
        return note_progress(watchdog, seen);
    watchdog->quiet_ms += watched_ms;
    return watchdog->was_late ? WATCHDOG_NOTHING : judge(watchdog, seen);
}
