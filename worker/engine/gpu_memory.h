/* How a model fills its GPUs, and how much KV cache that leaves. No I/O. */
#pragma once

#include "worker/engine/cache_split.h"
#include "worker/group/ladder.h"

/* In bytes, on one rank. */
struct gpu_memory_needs {
    uint64_t weights;
    uint64_t working;            /* buffers, tables, scratch space and graphs */
    uint64_t units[CACHE_KINDS]; /* a page, or a slot */
};

/* `sources` is NULL for dummy weights. */
struct gpu_memory_needs gpu_memory_needs_of(const struct rank_setup *setup,
                                            const struct model_sources *sources, uint32_t rank);

/*
 * The one cache that all ranks have: of `wanted` bytes in all, if that is not 0 and fits the free
 * memory; or else the largest that fits `share` of every GPU. `memory` has an entry for each rank.
 */
bool gpu_memory_split(const struct rank_setup *setup, const struct model_sources *sources,
                      const struct ladder_memory *memory, double share,
                      const struct cache_demand *demand, uint64_t wanted,
                      struct cache_config *cache, struct error *error);
