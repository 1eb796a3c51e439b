/* How a model fills its GPUs, and how many pages of KV cache that leaves. No I/O. */
#pragma once

#include "worker/group/ladder.h"

/* In bytes, on one rank. */
struct gpu_memory_needs {
    uint64_t weights;
    uint64_t working; /* buffers, tables, scratch space and graphs */
    uint64_t page;
};

/* `sources` is NULL for dummy weights. */
struct gpu_memory_needs gpu_memory_needs_of(const struct rank_setup *setup,
                                            const struct model_sources *sources, uint32_t rank);

/*
 * The one page count that all ranks use: `wanted`, if that is not 0 and fits the free memory; or
 * else the most that fits `share` of every rank's GPU. `memory` has an entry for each rank.
 */
bool gpu_memory_count_pages(const struct rank_setup *setup, const struct model_sources *sources,
                            const struct ladder_memory *memory, double share, uint64_t wanted,
                            uint32_t *page_count, struct error *error);
