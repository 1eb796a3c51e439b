#include "worker/engine/gpu_memory.h"

#include "worker/model/layout.h"
#include "worker/rank/needs.h"

#define HALF_BYTES 2
/* This part of a GPU is always left free, since the driver rounds every large allocation up. */
#define RESERVE_DIVISOR 50

static double in_gib(uint64_t bytes)
{
    return (double)bytes / (double)GIB;
}

struct gpu_memory_needs gpu_memory_needs_of(const struct rank_setup *setup,
                                            const struct model_sources *sources, uint32_t rank)
{
    const struct model_spec *spec = &setup->model;
    struct model_shard shard = {spec, rank, setup->rank_count};
    struct rank_needs needs = rank_needs_of(setup, sources, rank);
    struct gpu_workload workload = {
        .limits = setup->limits,
        .vocab_size = spec->vocab_size,
        .layer_count = spec->layer_count,
        .chosen = spec->experts.chosen,
        .is_quantised = needs.is_quantised,
    };
    for (uint32_t layer = 0; layer < spec->layer_count; layer++) {
        if (!model_attention_of(spec, layer))
            continue;
        workload.query_heads =
            MAX_OF(workload.query_heads, model_shard_range(shard, AXIS_QUERY_HEADS, layer).count);
        workload.head_size = MAX_OF(workload.head_size, model_attention_of(spec, layer)->head_size);
    }
    struct gpu_memory_needs all = {
        .weights = needs.gpu_matrix_bytes,
        .working = needs.activations * HALF_BYTES + needs.floats * sizeof(float) +
                   gpu_overhead_bytes(&workload),
        .units = {[CACHE_FULL_PAGES] = model_shard_cache_bytes(shard, MODEL_FULL_ATTENTION),
                  [CACHE_WINDOW_PAGES] = model_shard_cache_bytes(shard, MODEL_WINDOW_ATTENTION),
                  [CACHE_SLOTS] = model_shard_cache_bytes(shard, MODEL_DELTA_NET)},
    };
    all.working +=
        all.units[CACHE_SLOTS] +
        probe_page_count(setup) * (all.units[CACHE_FULL_PAGES] + all.units[CACHE_WINDOW_PAGES]);
    return all;
}

static uint64_t budget_of(const struct rank_setup *setup, struct ladder_memory memory, double share)
{
    uint64_t reserve = MIN_OF(memory.total_bytes / RESERVE_DIVISOR, memory.free_bytes);
    uint64_t allowed = (uint64_t)(share * (double)memory.total_bytes);
    return MIN_OF(allowed, memory.free_bytes - reserve) /
           (setup->shares_gpu ? setup->rank_count : 1);
}

/* What the ranks need, and what their GPUs have left for the cache. */
struct rooms {
    uint32_t count;
    struct gpu_memory_needs needs[GPU_MAX_DEVICES];
    uint64_t bytes[GPU_MAX_DEVICES];
};

static uint64_t cache_bytes_on(const struct gpu_memory_needs *needs,
                               const struct cache_config *cache)
{
    uint64_t bytes = 0;
    for (size_t kind = 0; kind < CACHE_KINDS; kind++)
        bytes += cache->counts[kind] * needs->units[kind];
    return bytes;
}

/* The first rank whose part of the cache does not fit, or the number of ranks. */
static uint32_t overfull_rank(const struct rooms *rooms, const struct cache_config *cache)
{
    uint32_t rank = 0;
    while (rank < rooms->count && cache_bytes_on(&rooms->needs[rank], cache) <= rooms->bytes[rank])
        rank++;
    return rank;
}

/* A search, because uneven shards hold different shares of each kind. */
static uint64_t largest_cache(const struct rooms *rooms, const struct cache_demand *demand)
{
    uint64_t low = cache_split_least_bytes(demand);
    uint64_t high = 0;
    for (uint32_t rank = 0; rank < rooms->count; rank++)
        high += rooms->bytes[rank];
    while (low < high) {
        uint64_t middle = high - (high - low) / 2;
        struct cache_config cache = cache_split(demand, middle);
        if (overfull_rank(rooms, &cache) == rooms->count)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

bool gpu_memory_split(const struct rank_setup *setup, const struct model_sources *sources,
                      const struct ladder_memory *memory, double share,
                      const struct cache_demand *demand, uint64_t wanted,
                      struct cache_config *cache, struct error *error)
{
    /* A step has room for the longest input, if that cannot be split. */
    bool is_sized_by_input =
        model_takes_whole_inputs(&setup->model) && setup->limits.tokens == setup->max_positions;
    struct cache_config least = cache_split(demand, cache_split_least_bytes(demand));
    struct rooms rooms = {.count = setup->rank_count};
    for (uint32_t rank = 0; rank < setup->rank_count; rank++) {
        struct gpu_memory_needs needs = rooms.needs[rank] =
            gpu_memory_needs_of(setup, sources, rank);
        uint64_t budget = budget_of(setup, memory[rank], wanted ? 1 : share);
        rooms.bytes[rank] = budget - MIN_OF(budget, needs.weights + needs.working);
        if (needs.weights + needs.working + cache_bytes_on(&needs, &least) > budget)
            return error_set(
                error,
                "the model does not fit cuda:%u: weights of %.2f GiB and working memory of %.2f "
                "GiB %s the %.2f GiB that it may use (at most %.2f of %.2f GiB are free); raise "
                "--tp or --gpu-memory-utilization, lower %s, or end what else uses the GPU",
                setup->gpus[rank].index, in_gib(needs.weights), in_gib(needs.working),
                model_is_encoder(&setup->model) ? "exceed" : "leave no KV cache in", in_gib(budget),
                in_gib(memory[rank].free_bytes), in_gib(memory[rank].total_bytes),
                is_sized_by_input ? "--max-model-len" : "--max-num-batched-tokens");
    }
    *cache = cache_split(demand, wanted ? wanted : largest_cache(&rooms, demand));
    uint32_t rank = overfull_rank(&rooms, cache);
    return rank == rooms.count ||
           error_set(error,
                     "--kv-cache-size needs %.2f GiB of cuda:%u, where the model leaves %.2f GiB",
                     in_gib(cache_bytes_on(&rooms.needs[rank], cache)), setup->gpus[rank].index,
                     in_gib(rooms.bytes[rank]));
}
