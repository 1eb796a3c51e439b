/* What the kernels of a step share: the tables that prepare.cu fills, and the progress signal. */
#pragma once

#include "kernels/cuda/device/elements.cuh"

constexpr uint32_t PREFILL_TILE_ROWS = 64;
constexpr uint32_t LONG_WALK_POSITIONS = 4096;

/* The progress record's counters, kept on the device because a read across the bus is slow. */
struct step_state {
    uint64_t trail;
    int64_t entered_ns;
    int64_t inside_ns;
    uint32_t collectives_left;
};

/* The start of cuda_step.tables. */
struct alignas(16) tables_header {
    step_state state;
    unsigned long long work; /* apart, since many blocks may count at once */
    uint32_t tile_count;
    uint32_t hash_arrivals; /* these two are 0 between launches */
    unsigned long long hash_sum;
};

struct alignas(16) row_place {
    uint32_t position;
    uint32_t first_page_entry; /* these two as in the row's plan_sequence */
    int32_t first_window_entry;
};

/* Up to PREFILL_TILE_ROWS rows of one sequence, described as a sequence of their own. */
using prefill_tile = plan_sequence;

DEVICE tables_header *tables_of(const cuda_step &step)
{
    return (tables_header *)step.tables;
}

DEVICE row_place *places_of(const cuda_step &step)
{
    return (row_place *)(tables_of(step) + 1);
}

DEVICE prefill_tile *tiles_of(const cuda_step &step)
{
    return (prefill_tile *)(places_of(step) + step.plan.limits.tokens);
}

DEVICE plan_sequence sequence_of_row(const plan &plan, uint32_t row)
{
    uint32_t low = 0;
    uint32_t high = plan.header->sequence_count;
    while (high - low > 1) {
        uint32_t middle = (low + high) / 2;
        if (plan.sequences[middle].first_row <= row)
            low = middle;
        else
            high = middle;
    }
    return plan.sequences[low];
}

DEVICE uint64_t count_work(const cuda_step &step)
{
    return atomicAdd(&tables_of(step)->work, 1ULL) + 1;
}

/*
 * Attention over a long context can take seconds in one kernel, so its blocks show progress too.
 * Their writes may land in any order: the watchdog only looks for a change.
 */
DEVICE void report_walk(const cuda_step &step, uint32_t positions)
{
    if (positions >= LONG_WALK_POSITIONS && (threadIdx.x | blockIdx.x) == 0)
        ((volatile progress_record *)step.progress)->work = count_work(step);
}

/* The first kernel of every launch function starts with this, or with is_signal_block(). */
DEVICE void send_signal(const cuda_step &step)
{
    const cuda_signal &signal = step.signal;
    if (signal.actions == 0 || (threadIdx.x | blockIdx.x | blockIdx.y | blockIdx.z) != 0)
        return;
    volatile progress_record *record = step.progress;
    if (signal.actions & CUDA_SIGNAL_BEGIN)
        tables_of(step)->work = record->work;
    /* Read together and before any other write, so that the thread waits for memory once. */
    const plan_header header = *step.plan.header;
    step_state state = tables_of(step)->state;
    uint64_t work = count_work(step);
    if (signal.actions & CUDA_SIGNAL_BEGIN) {
        record->trail = state.trail = 0;
        record->collectives_left = state.collectives_left = 0;
        state.inside_ns = 0;
        /* Whoever sees the new step must not see the last one's trail. */
        __threadfence_system();
        record->step = header.step;
    }
    if (signal.actions & CUDA_SIGNAL_LEAVE) {
        record->inside_ns = state.inside_ns += device_now_ns() - state.entered_ns;
        record->collectives_left = ++state.collectives_left;
    }
    if ((signal.actions & CUDA_SIGNAL_MARK) && header.step != 0) {
        record->layer = signal.layer;
        record->phase = signal.phase;
    }
    if (signal.actions & CUDA_SIGNAL_ENTER) {
        uint32_t count = signal.tag.site == SITE_LOGITS ? header.output_count : header.token_count;
        uint64_t elements = (uint64_t)min(signal.rows, count) * signal.width;
        record->trail = state.trail = progress_trail_add(state.trail, signal.tag, elements);
        state.entered_ns = device_now_ns();
    }
    record->work = work;
    tables_of(step)->state = state;
}

/*
 * The kernels that carry a decode step's signals, layer after layer, are so short that a signal
 * would delay them. Their grids are lines, with one more block in front that only sends it.
 */
static inline dim3 behind_signal_block(uint32_t blocks)
{
    return dim3(1 + blocks);
}

DEVICE bool is_signal_block(const cuda_step &step)
{
    send_signal(step);
    return blockIdx.x == 0;
}

DEVICE uint32_t working_block()
{
    return blockIdx.x - 1;
}
