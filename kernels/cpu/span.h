/*
 * Attention over one span: a run of positions that starts at a multiple of CPU_SPAN_TOKENS.
 *
 * Each span gives a query a partial softmax of its own, and a query's partials are merged in order
 * of position. So one thread can walk through the spans, or many can take one each, and the bits
 * are the same.
 */
#pragma once

#include "kernels/cpu/device.h"

#define CPU_SPAN_TOKENS 256
#define CPU_TILE_QUERIES 48

/* Queries of one sequence that share a KV head: for consecutive positions, `head_count` each. */
struct cpu_queries {
    const struct backend *backend;
    const struct attention_layer *layer;
    const struct plan_sequence *sequence;
    uint32_t kv_head;
    uint32_t first_position;
    uint32_t head_count;
    uint32_t count;
    const float *values; /* [count][head_size], already scaled */
    /* Those that this thread will probably take next, for prefetching; or NULL. */
    const struct cpu_queries *following;
};

/* The floats in a partial. Partials of consecutive queries follow each other. */
static inline size_t cpu_partial_size(uint32_t head_size)
{
    return ROUND_UP(head_size, CPU_LANES) + CPU_LANES;
}

/* The first position that a query at `position` sees. */
static inline uint32_t cpu_window_start(const struct attention_layer *layer, uint32_t position)
{
    return layer->window > 0 && position >= layer->window ? position - layer->window + 1 : 0;
}

/* Writes each query's partial, which is empty if it sees nothing of the span. */
void cpu_span_attend(const struct cpu_queries *queries, uint32_t span_index, float *partials);
/* Adds to each of `totals` the partial of the next span. */
void cpu_span_merge(const struct cpu_queries *queries, float *totals, const float *partials);
/* Turns the total over all of one query's spans into its output. `sink` may be NULL. */
void cpu_span_finish(const struct cpu_queries *queries, float *out, const float *total,
                     const float *sink);
