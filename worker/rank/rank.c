#include "worker/rank/rank.h"

#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "common/base/clock.h"
#include "common/base/futex.h"
#include "common/base/memory.h"
#include "worker/rank/forward.h"
#include "worker/rank/network.h"

#define IDLE_WAIT_MS 60000
#define TIMED_WARM_UPS 3
/* Long enough for a busy engine to plan the next step. */
#define NEXT_STEP_NS 300000

void rank_enter_phase(struct progress_record *progress, enum progress_phase phase)
{
    PROGRESS_STORE(progress->layer, -1);
    PROGRESS_STORE(progress->phase, phase);
    PROGRESS_ADVANCE(progress->work);
}

struct backend_config rank_backend_config(struct channel *channel, uint32_t rank)
{
    const struct rank_setup *setup = &channel->header->setup;
    return (struct backend_config){
        .rank = rank,
        .rank_count = setup->rank_count,
        .thread_count = setup->thread_count,
        .weight_type = setup->weight_type,
        .limits = setup->limits,
        .progress = &channel->header->records[rank].progress,
        .exchange = channel->exchange,
        .vectors = channel->vectors,
        .device = channel->header->records[rank].device,
        .eager = setup->eager,
    };
}

/* One token through every operation and collective, so that "ready" means that it can serve. */
static bool warm_up(struct network *network, struct error *error)
{
    const struct plan_limits *limits = &network->setup->limits;
    void *memory = memory_alloc(plan_size(limits), 1);
    struct plan plan = plan_view(memory, limits);
    *plan.header = (struct plan_header){
        .token_count = 1,
        .sequence_count = 1,
        .output_count = 1,
        .page_entry_count = limits->page_entries > 0,
        .place_count = limits->places > 0,
    };
    plan.sequences[0].row_count = 1;
    plan.outputs[0] = (struct plan_output){
        .given_token = PLAN_NONE,
        .top_p = 1,
        .top_count = PLAN_NONE,
        .first_mask_word = PLAN_NONE,
        .pooled_rows = 1,
    };

    struct plan_result result;
    network->warming_up = true;
    bool ok = network->ops->run(network->backend, &plan, forward_enqueue, network, &result, error);
    network->warming_up = false;
    free(memory);
    return ok;
}

/* Gives the supervisor a step's usual cost before any request has come. */
static bool time_warm_up(struct network *network, struct rank_record *record, struct error *error)
{
    struct progress_record *progress = &record->progress;
    record->warm_up_ns = INT64_MAX;
    for (int run = 0; run < TIMED_WARM_UPS; run++) {
        progress_reset_times(progress);
        clock_t used_before = clock();
        int64_t start_ns = clock_now_ns();
        if (!warm_up(network, error))
            return false;
        int64_t own_ns = clock_now_ns() - start_ns - progress_waited_ns(progress);
        /* On a CPU, what it took beyond its processor time was a wait for a core. */
        int64_t used_ns = (clock() - used_before + 1) * (NS_PER_S / CLOCKS_PER_SEC);
        if (!network->setup->on_gpu)
            own_ns = MIN_OF(own_ns, used_ns);
        record->warm_up_ns = MIN_OF(record->warm_up_ns, own_ns);
    }
    return true;
}

static bool start(struct network *network, struct channel *channel, struct error *error)
{
    struct rank_record *record = &channel->header->records[network->shard.rank];
    struct progress_record *progress = &record->progress;

    rank_enter_phase(progress, PHASE_OPEN_DEVICE);
    struct backend_config config = rank_backend_config(channel, network->shard.rank);
    network->backend = network->ops->open(&config, error);
    if (!network->backend)
        return false;
    snprintf(record->description, sizeof(record->description), "%s",
             network->ops->describe(network->backend));

    rank_enter_phase(progress, PHASE_LOAD_WEIGHTS);
    network->rehash = rehash_create(network->ops, network->backend, &record->rehash,
                                    network->setup->probe_interval_ms);
    if (!network_load_weights(network, &record->reading, error))
        return false;
    rank_enter_phase(progress, PHASE_ALLOCATE_CACHE);
    if (!network_allocate(network, error))
        return false;
    rank_enter_phase(progress, PHASE_WARM_UP);
    return warm_up(network, error) &&
           (!network->ops->prepare ||
            network->ops->prepare(network->backend, forward_enqueue, network, error)) &&
           time_warm_up(network, record, error);
}

/* Moves `*step` on to the next. */
static bool await_step(struct channel_header *header, struct rehash *rehash, uint64_t *step,
                       struct error *error)
{
    uint64_t last_step = *step;
    /* A rank that sleeps between steps is slow to wake, and may wake on its own thread's core. */
    int64_t end_ns = clock_now_ns() + NEXT_STEP_NS;
    while (atomic_load(&header->step) == last_step && clock_now_ns() < end_ns)
        sched_yield();
    for (;;) {
        uint32_t issued = atomic_load(&header->issued);
        *step = atomic_load(&header->step);
        if (*step != last_step)
            return true;
        int64_t wait_ns = rehash_due_ns(rehash) - clock_now_ns();
        if (wait_ns > 0)
            futex_wait(&header->issued, issued, MIN_OF(wait_ns / NS_PER_MS + 1, IDLE_WAIT_MS));
        else if (!rehash_while_waiting(rehash, &header->step, last_step, error))
            return false;
    }
}

/* Gives each vector a result, which says only whether it is finite. */
static void judge_vectors(struct channel *channel)
{
    uint32_t width = channel->plan.limits.vector_width;
    for (size_t i = 0; width > 0 && i < channel->plan.header->output_count; i++) {
        bool is_finite = true;
        for (size_t k = 0; k < width; k++)
            is_finite &= isfinite(channel->vectors[i * width + k]) != 0;
        channel->results[i] = (struct plan_result){.token = is_finite ? 0 : PLAN_NONE};
    }
}

static bool run_step(struct network *network, struct channel *channel, struct error *error)
{
    if (channel->plan.header->kind == PLAN_PROBE)
        return probe_run(network, channel, error);
    if (!network->ops->run(network->backend, &channel->plan, forward_enqueue, network,
                           channel->results, error))
        return false;
    if (network->shard.rank == 0)
        judge_vectors(channel);
    return true;
}

static void serve(struct network *network, struct channel *channel, struct error *error)
{
    struct channel_header *header = channel->header;
    struct rank_record *record = &header->records[network->shard.rank];
    struct progress_record *progress = &record->progress;
    uint64_t step = atomic_load(&header->step);

    rank_enter_phase(progress, PHASE_IDLE);
    atomic_store(&record->ready, true);
    while (await_step(header, network->rehash, &step, error)) {
        bool is_served = channel->plan.header->kind == PLAN_SERVE;
        int64_t start_ns = clock_now_ns();
        /* In this order, so that the last step's trail is never taken for this one's. */
        PROGRESS_STORE(progress->trail, 0);
        PROGRESS_STORE(progress->collectives_left, 0);
        progress_reset_times(progress);
        atomic_store(&record->started_ns, start_ns);
        PROGRESS_STORE(progress->step, step);
        if (!run_step(network, channel, error))
            return;
        rank_enter_phase(progress, PHASE_IDLE);
        atomic_store(&record->finished_ns, clock_now_ns());
        atomic_store(&record->finished_step, step);
        futex_signal(&header->finished);
        if (!rehash_after_step(network->rehash, is_served, start_ns, error))
            return;
    }
}

void rank_run(const struct backend_ops *ops, struct channel *channel, uint32_t rank)
{
    const struct rank_setup *setup = &channel->header->setup;
    struct rank_record *record = &channel->header->records[rank];
    struct network *network =
        network_wire(setup, setup->source_bytes > 0 ? channel->sources : NULL, rank);
    network->ops = ops;

    if (start(network, channel, &record->error))
        serve(network, channel, &record->error);
    /* The back end is left open: closing a broken device can hang, and exiting frees it all. */
    atomic_store(&record->failed_ns, clock_now_ns());
    network_free(network);
}
