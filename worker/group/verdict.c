#include "worker/group/verdict.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/wait.h>

#include "common/base/process.h"
#include "worker/rank/forward.h"

struct rank_set {
    uint32_t count;
    uint32_t ranks[BACKEND_MAX_RANKS];
};

const char *verdict_reason_name(enum verdict_reason reason)
{
    static const char *const names[VERDICT_REASON_COUNT] = {
        [VERDICT_RANK_STALLED] = "rank_stalled",
        [VERDICT_RANK_DIED] = "rank_died",
        [VERDICT_COLLECTIVE_MISMATCH] = "collective_mismatch",
        [VERDICT_GROUP_STALLED] = "group_stalled",
        [VERDICT_SCHEDULER_STALLED] = "scheduler_stalled",
        [VERDICT_WEIGHTS_CHANGED] = "weights_changed",
        [VERDICT_RANK_SLOW] = "rank_slow",
        [VERDICT_WRONG_VALUES] = "wrong_values",
    };
    return names[reason];
}

bool verdict_can_name(enum verdict_reason reason, int32_t rank)
{
    bool names_one = reason == VERDICT_RANK_STALLED || reason == VERDICT_RANK_DIED ||
                     reason == VERDICT_RANK_SLOW;
    bool may_name_one = reason == VERDICT_COLLECTIVE_MISMATCH || reason == VERDICT_WRONG_VALUES;
    return may_name_one || names_one == (rank != VERDICT_NO_RANK);
}

static void write_ranks(struct buffer *text, const struct rank_set *set)
{
    buffer_format(text, "rank%s ", set->count > 1 ? "s" : "");
    for (uint32_t i = 0; i < set->count; i++)
        buffer_format(text, "%s%u",
                      i == 0               ? ""
                      : i + 1 < set->count ? ", "
                                           : " and ",
                      set->ranks[i]);
}

void verdict_write_device(struct buffer *text, const struct observation *seen, int32_t rank)
{
    if (!seen->setup->on_gpu || seen->setup->task == RANK_LIST_GPUS || rank == VERDICT_NO_RANK) {
        buffer_format(text, " (%s)", seen->device);
        return;
    }
    const struct rank_gpu *gpu = &seen->setup->gpus[rank];
    buffer_format(text, " (cuda:%u, %s, %s)", gpu->index, gpu->device.uuid,
                  gpu->device.pci_address);
}

static void write_place(struct buffer *text, const struct observation *seen, uint32_t rank)
{
    const struct rank_observation *observed = &seen->ranks[rank];
    const char *phase = progress_phase_name(observed->progress.phase);
    if (seen->starting)
        buffer_format(text, "in start-up phase %s", phase);
    else if (observed->done)
        buffer_format(text, "while idle");
    else if (observed->progress.phase == PHASE_IDLE)
        buffer_format(text, "while idle, with step %" PRIu64 " due", seen->step);
    else if (observed->progress.layer < 0)
        buffer_format(text, "in %s, step %" PRIu64, phase, seen->step);
    else
        buffer_format(text, "in %s, layer %d, step %" PRIu64, phase, observed->progress.layer,
                      seen->step);
}

static void conclude(struct verdict *verdict, struct buffer *text, const struct observation *seen)
{
    if (verdict->rank != VERDICT_NO_RANK && seen->ranks[verdict->rank].failed_ns != 0)
        buffer_format(text, "; its last error: %s", seen->ranks[verdict->rank].error);
    verdict->suspects_step &= !seen->starting;
    error_set(&verdict->text, "%s", text->data);
    buffer_free(text);
}

static bool blame_weights(const struct observation *seen, const char *file, const char *evidence,
                          struct verdict *verdict)
{
    *verdict = (struct verdict){.reason = VERDICT_WEIGHTS_CHANGED, .rank = VERDICT_NO_RANK};
    error_set(&verdict->text, "%s: %s was changed after the worker opened it, %s; it is in %s",
              verdict_reason_name(verdict->reason), file ? file : "a file of weights", evidence,
              seen->setup->folder);
    return true;
}

/* A file can change, or its disk fail, while its size and time stay as they were. */
static bool blame_reading(const struct observation *seen, uint32_t rank, struct verdict *verdict)
{
    *verdict = (struct verdict){.reason = VERDICT_WEIGHTS_CHANGED, .rank = VERDICT_NO_RANK};
    error_set(&verdict->text, "%s: rank %u cannot load what the worker started with: %s",
              verdict_reason_name(verdict->reason), rank, seen->ranks[rank].error);
    return true;
}

bool verdict_on_weights(const struct observation *seen, const uint64_t *expected, uint64_t *hash,
                        struct verdict *verdict)
{
    struct model_digest digests[BACKEND_MAX_RANKS];
    const char *modified = NULL;
    for (uint32_t rank = 0; seen->starting && rank < seen->setup->rank_count; rank++) {
        const struct rank_observation *observed = &seen->ranks[rank];
        if (!observed->done && observed->failed_ns == 0)
            continue;
        const struct rank_reading *reading = observed->reading;
        digests[rank] = reading->digest;
        if (reading->modified_file[0] != '\0')
            modified = reading->modified_file;
        if (reading->failed && modified)
            return blame_weights(seen, modified, "and can no longer be loaded", verdict);
        if (reading->failed && expected)
            return blame_reading(seen, rank, verdict);
    }
    if (!seen->starting || !observation_all_done(seen))
        return false;
    if (!model_digest_combine(digests, seen->setup->rank_count, hash))
        return blame_weights(seen, modified, "and the ranks read different bytes", verdict);
    /* With nothing to compare them to, the bytes may be half of one model and half of another. */
    if (!expected && modified)
        return blame_weights(seen, modified, "while the ranks were loading", verdict);
    return expected && *hash != *expected &&
           blame_weights(seen, modified, "and no longer holds what the worker started with",
                         verdict);
}

static bool was_killed_from_outside(const struct rank_observation *rank)
{
    if (!rank->exited || !WIFSIGNALED(rank->wait_status))
        return false;
    int signal = WTERMSIG(rank->wait_status);
    return signal != SIGSEGV && signal != SIGBUS && signal != SIGABRT && signal != SIGFPE &&
           signal != SIGILL && signal != SIGTRAP && signal != SIGSYS;
}

/* A rank that died without a word went first: those that fail because of a peer leave an error. */
static int32_t first_to_fail(const struct observation *seen)
{
    int32_t first = VERDICT_NO_RANK;
    bool any_exited = false;
    for (int32_t rank = 0; rank < (int32_t)seen->setup->rank_count; rank++) {
        const struct rank_observation *observed = &seen->ranks[rank];
        any_exited |= observed->exited;
        if ((observed->exited || observed->failed_ns != 0) &&
            (first == VERDICT_NO_RANK || observed->failed_ns < seen->ranks[first].failed_ns))
            first = rank;
    }
    return any_exited ? first : VERDICT_NO_RANK;
}

bool verdict_on_death(const struct observation *seen, struct verdict *verdict)
{
    int32_t rank = first_to_fail(seen);
    if (rank == VERDICT_NO_RANK)
        return false;
    const struct rank_observation *observed = &seen->ranks[rank];
    /* Such a signal comes in its own time, which may be just after the step that brought it on. */
    bool is_from_outside = was_killed_from_outside(observed);
    *verdict = (struct verdict){
        .reason = VERDICT_RANK_DIED,
        .rank = rank,
        .suspects_step = !observed->done || (is_from_outside && seen->has_work),
        .is_from_outside = is_from_outside,
    };

    char how[64] = "failed";
    if (observed->exited)
        process_describe_exit(observed->wait_status, how, sizeof(how));
    struct buffer text = {0};
    buffer_format(&text, "rank %d", rank);
    verdict_write_device(&text, seen, rank);
    buffer_format(&text, " %s ", how);
    write_place(&text, seen, (uint32_t)rank);
    conclude(verdict, &text, seen);
    return true;
}

bool verdict_on_collectives(const struct observation *seen, struct verdict *verdict)
{
    if (seen->starting || seen->step == 0)
        return false;
    struct rank_set odd = {0};
    for (uint32_t rank = 0; rank < seen->setup->rank_count; rank++) {
        const struct rank_observation *observed = &seen->ranks[rank];
        uint64_t trail = observed->progress.trail;
        uint32_t due = observed->done ? UINT32_MAX : progress_trail_count(trail);
        if (observed->progress.step == seen->step &&
            trail != forward_trail(seen->setup, seen->shape, due))
            odd.ranks[odd.count++] = rank;
    }
    if (odd.count == 0)
        return false;
    *verdict = (struct verdict){
        .reason = VERDICT_COLLECTIVE_MISMATCH,
        .rank = odd.count == 1 ? (int32_t)odd.ranks[0] : VERDICT_NO_RANK,
        .suspects_step = true,
    };

    struct buffer text = {0};
    write_ranks(&text, &odd);
    verdict_write_device(&text, seen, verdict->rank);
    buffer_format(&text,
                  " skipped, repeated or resized a collective in step %" PRIu64
                  "; the step's results were discarded",
                  seen->step);
    conclude(verdict, &text, seen);
    return true;
}

/*
 * A GPU's heartbeat comes from its host, and goes on while a collective's own kernel hangs. What
 * shows then is that its peers have left that collective, and entered a later one.
 */
static bool is_left_behind(const struct observation *seen, uint32_t rank)
{
    uint32_t entered = progress_trail_count(seen->ranks[rank].progress.trail);
    for (uint32_t peer = 0; seen->setup->on_gpu && peer < seen->setup->rank_count; peer++) {
        if (progress_trail_count(seen->ranks[peer].progress.trail) > entered)
            return !seen->starting;
    }
    return false;
}

static bool waits_for_peers(const struct watchdog *watchdog, const struct observation *seen,
                            uint32_t rank)
{
    return watchdog_rank_waits(watchdog, seen, rank) && !is_left_behind(seen, rank);
}

/*
 * The strongest evidence that applies picks the laggards: being stopped; then being outside the
 * collective that others are in; then being inside an earlier one; then having no heartbeat.
 */
static struct rank_set find_laggards(const struct watchdog *watchdog,
                                     const struct observation *seen)
{
    struct rank_set stopped = {0};
    struct rank_set outside = {0};
    struct rank_set behind = {0};
    struct rank_set silent = {0};
    for (uint32_t rank = 0; rank < seen->setup->rank_count; rank++) {
        const struct rank_observation *observed = &seen->ranks[rank];
        if (observed->done || waits_for_peers(watchdog, seen, rank))
            continue;
        bool inside =
            progress_trail_count(observed->progress.trail) > observed->progress.collectives_left;
        struct rank_set *set = observed->activity == RANK_STOPPED ? &stopped
                               : !inside                          ? &outside
                               : is_left_behind(seen, rank)       ? &behind
                                                                  : &silent;
        set->ranks[set->count++] = rank;
    }
    return stopped.count > 0   ? stopped
           : outside.count > 0 ? outside
           : behind.count > 0  ? behind
                               : silent;
}

static void write_evidence(struct buffer *text, const struct watchdog *watchdog,
                           const struct observation *seen, uint32_t laggard, bool several)
{
    static const char *const activities[] = {
        [RANK_UNKNOWN] = NULL,
        [RANK_ASLEEP] = "blocked",
        [RANK_RUNNABLE] = "spinning or starved of CPU",
        [RANK_PAGING] = "in uninterruptible sleep",
        [RANK_STOPPED] = "stopped by a signal",
    };
    const char *activity = activities[seen->ranks[laggard].activity];
    if (seen->setup->on_gpu && seen->ranks[laggard].activity != RANK_STOPPED &&
        watchdog_rank_beats(watchdog, laggard))
        activity = "alive, and waiting for a kernel that has not ended";
    if (activity && !several)
        buffer_format(text, "; it is %s", activity);

    struct rank_set waiting = {0};
    for (uint32_t rank = 0; rank < seen->setup->rank_count; rank++) {
        if (waits_for_peers(watchdog, seen, rank))
            waiting.ranks[waiting.count++] = rank;
    }
    if (waiting.count == 0)
        return;
    buffer_format(text, "; ");
    write_ranks(text, &waiting);
    buffer_format(text, " wait%s for %s", waiting.count == 1 ? "s" : "", several ? "them" : "it");
}

static void write_flapping(struct buffer *text, const struct watchdog *watchdog)
{
    if (watchdog->stall_count < 2)
        return;
    buffer_format(text, "; the group has stalled %u times in a row, so ", watchdog->stall_count);
    if (watchdog->stall_count >= WATCHDOG_MAX_STALLS)
        buffer_format(text, "it is restarted");
    else
        buffer_format(text, "it must go %.1f s without a stall to rejoin",
                      (double)watchdog_probation_ms(watchdog) / 1000);
}

void verdict_on_stall(const struct watchdog *watchdog, const struct observation *seen,
                      struct verdict *verdict)
{
    double quiet_s = (double)watchdog->quiet_ms / 1000;
    struct buffer text = {0};
    if (observation_all_done(seen)) {
        *verdict = (struct verdict){.reason = VERDICT_SCHEDULER_STALLED, .rank = VERDICT_NO_RANK};
        buffer_format(&text, "the scheduler has had work for %.1f s and has issued none", quiet_s);
        conclude(verdict, &text, seen);
        return;
    }

    struct rank_set laggards = find_laggards(watchdog, seen);
    uint32_t example = laggards.ranks[0];
    while (seen->ranks[example].done)
        example++;
    *verdict = (struct verdict){
        .reason = laggards.count == 1 ? VERDICT_RANK_STALLED : VERDICT_GROUP_STALLED,
        .rank = laggards.count == 1 ? (int32_t)example : VERDICT_NO_RANK,
        .suspects_step = seen->ranks[example].activity != RANK_STOPPED,
    };

    if (laggards.count > 0)
        write_ranks(&text, &laggards);
    else
        buffer_format(&text, "the group");
    verdict_write_device(&text, seen, verdict->rank);
    buffer_format(&text, " made no progress for %.1f s ", quiet_s);
    write_place(&text, seen, example);
    if (laggards.count > 0)
        write_evidence(&text, watchdog, seen, example, laggards.count > 1);
    if (laggards.count != 1)
        buffer_format(&text, "; the evidence singles out no one rank");
    write_flapping(&text, watchdog);
    conclude(verdict, &text, seen);
}

void verdict_on_speed(const struct observation *seen, struct speed_finding finding,
                      struct verdict *verdict)
{
    bool crawls = finding.kind == SPEED_CRAWLS;
    *verdict = (struct verdict){
        .reason = crawls ? VERDICT_RANK_STALLED : VERDICT_RANK_SLOW,
        .rank = (int32_t)finding.rank,
        .factor = finding.factor,
    };
    struct buffer text = {0};
    buffer_format(&text, "rank %u", finding.rank);
    verdict_write_device(&text, seen, verdict->rank);
    buffer_format(&text, " %s: its work takes %.1f times as long as usual",
                  crawls ? "crawls" : "is slow", finding.factor);
    conclude(verdict, &text, seen);
}
