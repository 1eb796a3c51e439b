/*
 * Rank processes, in place of worker/group's processes.c and usage.c, and of their shared memory.
 * Ranks move in step, at the pace of the slowest, and write their records as real ones would.
 */
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/memory.h"
#include "worker/group/usage.h"
#include "worker/rank/forward.h"
#include "world.h"

#define ROWS_PER_TOKEN_TIME 32

/* Shared memory. Its descriptor and the ranks' process ids are the worker's number, from 1. */

bool channel_create(struct channel *channel, const struct rank_setup *setup, struct error *error)
{
    (void)error;
    size_t size =
        offsetof(struct channel_header, records) + setup->rank_count * sizeof(struct rank_record);
    *channel = (struct channel){
        .fd = (int)strtol(setup->folder, NULL, 10) + 1,
        .header = memory_alloc_aligned(size, _Alignof(struct channel_header)),
        .plan = plan_view(memory_alloc(1, plan_size(&setup->limits)), &setup->limits),
    };
    channel->header->setup = *setup;
    return true;
}

void channel_clear_ranks(struct channel *channel)
{
    struct channel_header *header = channel->header;
    memset(header->records, 0, header->setup.rank_count * sizeof(struct rank_record));
}

void channel_close(struct channel *channel)
{
    free(channel->plan.header);
    free(channel->header);
}

/* Pace */

static bool is_halted(const struct worker *worker, uint32_t rank)
{
    return worker->ranks.wait_statuses[rank] != 0 || has_fault(worker, FAULT_FREEZE) ||
           has_fault_at(worker, FAULT_STOP, rank) || has_fault_at(worker, FAULT_HANG, rank);
}

static double crowding_of(const struct worker *worker)
{
    return has_fault(worker, FAULT_CROWD) ? worker->faults[FAULT_CROWD].factor : 1;
}

/* How many times as long as usual the rank takes. */
static double drag_of(const struct worker *worker, uint32_t rank)
{
    double drag = has_fault(worker, FAULT_START_SLOW) ? worker->faults[FAULT_START_SLOW].factor : 1;
    for (enum fault_kind kind = FAULT_THROTTLE; kind <= FAULT_CRAWL; kind++)
        if (has_fault_at(worker, kind, rank))
            drag = fmax(drag, worker->faults[kind].factor);
    return is_halted(worker, rank) ? INFINITY : drag * crowding_of(worker);
}

static double group_drag(const struct worker *worker)
{
    double most = 1;
    for (uint32_t rank = 0; rank < worker->hardware->rank_count; rank++)
        most = fmax(most, drag_of(worker, rank));
    return most;
}

/* Loading is held up by halts, but it waits for a disk and not for the device. */
static void load(struct worker *worker, int64_t passed_ms)
{
    struct ranks *ranks = &worker->ranks;
    if (isinf(group_drag(worker)))
        return;
    ranks->load_left_ms -= (double)passed_ms;
    for (uint32_t rank = 0; rank < worker->hardware->rank_count; rank++) {
        struct rank_record *record = &ranks->header->records[rank];
        double drag = drag_of(worker, rank);
        record->progress.work++;
        record->warm_up_ns = (int64_t)(worker->hardware->token_ms * drag * NS_PER_MS);
        record->ready = ranks->load_left_ms <= 0;
    }
}

/* Steps */

static void write_probe(struct worker *worker, uint32_t index)
{
    static const enum fault_kind kinds[] = {FAULT_MISCOMPUTE, FAULT_START_WRONG};
    uint64_t errors[MAX_RANKS] = {0}, total = 0;
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        uint64_t error = has_fault(worker, kinds[i]) ? random_at(worker->number, i) : 0;
        errors[worker->faults[kinds[i]].rank] += error;
        total += error;
    }
    for (uint32_t rank = 0; rank < worker->hardware->rank_count; rank++) {
        struct probe_hashes *hashes = &worker->ranks.header->records[rank].probe[index];
        hashes->is_finite = true;
        hashes->sum_count = 1;
        hashes->sums[0] = errors[rank];
        hashes->logits = (uint64_t)worker->hardware->token_ms + total;
    }
}

static void finish_step(struct worker *worker)
{
    struct ranks *ranks = &worker->ranks;
    const struct plan_header *step = &ranks->step;
    struct step_shape shape = {step->token_count, step->output_count};
    uint64_t trail = forward_trail(&ranks->header->setup, shape, UINT32_MAX);
    if (step->kind == PLAN_PROBE)
        write_probe(worker, step->token_count == 1);
    for (uint32_t rank = 0; rank < worker->hardware->rank_count; rank++) {
        struct rank_record *record = &ranks->header->records[rank];
        record->progress.trail = trail ^ has_fault_at(worker, FAULT_SKIP, rank);
        record->progress.collectives_left = progress_trail_count(trail);
        record->progress.layer = -1;
        record->progress.phase = PHASE_IDLE;
        record->finished_ns = clock_now_ns();
        record->finished_step = step->step;
    }
    ranks->has_step = false;
}

static void count_usage(struct worker *worker, uint32_t rank, double own_ns)
{
    struct rank_usage *usage = &worker->ranks.usage[rank];
    double ran_ns = is_halted(worker, rank) ? 0 : own_ns / crowding_of(worker);
    usage->ran_ns = usage->led_ns += (uint64_t)ran_ns;
    usage->queued_ns += (uint64_t)(ran_ns * (crowding_of(worker) - 1));
}

static void compute(struct worker *worker, int64_t passed_ms, double most_drag)
{
    struct ranks *ranks = &worker->ranks;
    const struct rank_setup *setup = &ranks->header->setup;
    struct step_shape shape = {ranks->step.token_count, ranks->step.output_count};
    double passed_ns = (double)passed_ms * NS_PER_MS;
    uint64_t tiles_before = (uint64_t)ranks->done_ms;
    ranks->done_ms += (double)passed_ms / most_drag;
    for (uint32_t rank = 0; rank < setup->rank_count; rank++) {
        struct progress_record *progress = &ranks->header->records[rank].progress;
        double drag = drag_of(worker, rank);
        double own_ns = isinf(drag) ? passed_ns : passed_ns * drag / most_drag;
        bool waits = isinf(most_drag) && !isinf(drag);
        count_usage(worker, rank, own_ns);
        progress->waited_ns += (int64_t)(passed_ns - own_ns);
        progress->work += (uint64_t)ranks->done_ms - tiles_before;
        progress->heartbeat += waits;
        progress->trail = waits ? forward_trail(setup, shape, 1) : 0;
        progress->layer = (int32_t)(setup->model.layer_count * ranks->done_ms / ranks->need_ms);
    }
    if (ranks->done_ms >= ranks->need_ms)
        finish_step(worker);
}

void ranks_advance(struct worker *worker)
{
    struct ranks *ranks = &worker->ranks;
    int64_t passed_ms = world.now_ms - ranks->advanced_ms;
    ranks->advanced_ms = world.now_ms;
    if (!ranks->exist || passed_ms == 0)
        return;
    double drag = group_drag(worker);
    judge_time(worker, passed_ms, ranks->has_step && isinf(drag));
    if (ranks->load_left_ms > 0)
        load(worker, passed_ms);
    else if (ranks->has_step)
        compute(worker, passed_ms, drag);
}

static void on_step_end(void *context)
{
    struct worker *worker = context;
    ranks_advance(worker);
    ranks_plan(worker);
    engine_turn(worker);
}

void ranks_plan(struct worker *worker)
{
    struct ranks *ranks = &worker->ranks;
    double left_ms = (ranks->need_ms - ranks->done_ms) * group_drag(worker);
    if (ranks->has_step && isfinite(left_ms))
        time_after(&ranks->timer, (int64_t)left_ms + 1, on_step_end, worker);
}

void ranks_take_step(struct worker *worker, const struct plan_header *step)
{
    struct ranks *ranks = &worker->ranks;
    ranks_advance(worker);
    ranks->has_step = true;
    ranks->step = *step;
    ranks->done_ms = 0;
    ranks->need_ms = worker->hardware->token_ms * world_between(0.9, 1.1) *
                     (1 + (step->token_count - 1.0) / ROWS_PER_TOKEN_TIME);
    for (uint32_t rank = 0; rank < worker->hardware->rank_count; rank++) {
        struct rank_record *record = &ranks->header->records[rank];
        record->started_ns = clock_now_ns();
        record->progress = (struct progress_record){
            record->progress.work, record->progress.heartbeat, step->step, .phase = PHASE_MLP};
    }
    if (has_fault(worker, FAULT_CRASH_ALWAYS))
        ranks_signal(worker, worker->faults[FAULT_CRASH_ALWAYS].rank, SIGSEGV);
    ranks_plan(worker);
}

void ranks_signal(struct worker *worker, uint32_t rank, int signal)
{
    if (worker->ranks.wait_statuses[rank] == 0)
        worker->ranks.wait_statuses[rank] = signal;
    server_wake(worker);
}

/* Processes */

static struct worker *worker_of(const struct rank_processes *processes)
{
    return &world.workers[processes->ranks[0].pid - 1];
}

bool processes_spawn(struct rank_processes *processes, const struct channel *channel,
                     const char *const *transport, struct error *error)
{
    (void)transport, (void)error;
    processes->count = channel->header->setup.rank_count;
    for (uint32_t rank = 0; rank < processes->count; rank++)
        processes->ranks[rank] = (struct rank_process){.pid = channel->fd};
    struct worker *worker = worker_of(processes);
    worker->ranks = (struct ranks){.exist = true,
                                   .header = channel->header,
                                   .advanced_ms = world.now_ms,
                                   .load_left_ms = world_between(300, 1500)};
    judge_new_ranks(worker);
    return true;
}

void processes_observe(const struct rank_processes *processes, bool with_activity,
                       struct observation *seen)
{
    const struct worker *worker = worker_of(processes);
    for (uint32_t rank = 0; rank < processes->count; rank++) {
        struct rank_observation *observed = &seen->ranks[rank];
        observed->wait_status = worker->ranks.wait_statuses[rank];
        observed->exited = observed->wait_status != 0;
        observed->cpu_ms = (int64_t)worker->ranks.usage[rank].ran_ns / NS_PER_MS;
        observed->activity = !with_activity                           ? RANK_UNKNOWN
                             : has_fault_at(worker, FAULT_STOP, rank) ? RANK_STOPPED
                             : isinf(group_drag(worker))              ? RANK_ASLEEP
                                                                      : RANK_RUNNABLE;
    }
}

bool processes_kill(struct rank_processes *processes, const struct rank_setup *setup,
                    int64_t startup_timeout_ms, struct error *error)
{
    (void)setup, (void)startup_timeout_ms, (void)error;
    if (processes->count == 0)
        return true;
    struct worker *worker = worker_of(processes);
    processes->count = 0;
    worker->ranks.exist = worker->ranks.has_step = false;
    time_cancel(&worker->ranks.timer);
    faults_end_with_ranks(worker);
    return true;
}

void processes_wait(struct rank_processes *processes, int wake_fd, int timeout_ms)
{
    (void)processes, (void)wake_fd, (void)timeout_ms;
    abort();
}

void usage_read(const struct rank_processes *processes, struct speed_usage *usage)
{
    const struct worker *worker = worker_of(processes);
    usage->machine_ns = usage->busy_ns = usage->stolen_ns = 0;
    memcpy(usage->ranks, worker->ranks.usage, processes->count * sizeof(*usage->ranks));
}
