#include "worker/engine/gpu_memory.h"

#include "worker/model/layout.h"
#include "worker/rank/needs.h"

#define HALF_BYTES 2
#define MAX_PAGES (INT32_MAX / PLAN_PAGE_TOKENS)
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
    return (struct gpu_memory_needs){
        .weights = needs.gpu_matrix_bytes,
        .working = needs.activations * HALF_BYTES + needs.floats * sizeof(float) +
                   gpu_overhead_bytes(&workload),
        .page = model_shard_page_bytes(shard),
    };
}

static uint64_t budget_of(const struct rank_setup *setup, struct ladder_memory memory, double share)
{
    uint64_t reserve = MIN_OF(memory.total_bytes / RESERVE_DIVISOR, memory.free_bytes);
    uint64_t allowed = (uint64_t)(share * (double)memory.total_bytes);
    return MIN_OF(allowed, memory.free_bytes - reserve) /
           (setup->shares_gpu ? setup->rank_count : 1);
}

bool gpu_memory_count_pages(const struct rank_setup *setup, const struct model_sources *sources,
                            const struct ladder_memory *memory, double share, uint64_t wanted,
                            uint32_t *page_count, struct error *error)
{
    /* More than every sequence at full length would only cost the scheduler memory. */
    uint64_t pages = wanted ? wanted : setup->limits.page_entries;
    for (uint32_t rank = 0; rank < setup->rank_count; rank++) {
        struct gpu_memory_needs needs = gpu_memory_needs_of(setup, sources, rank);
        uint64_t budget = budget_of(setup, memory[rank], wanted ? 1 : share);
        uint64_t fixed = needs.weights + needs.working;
        uint64_t fitting = budget > fixed ? (budget - fixed) / needs.page : 0;
        if (fitting == 0)
            return error_set(
                error,
                "the model does not fit cuda:%u: weights of %.2f GiB and working "
                "memory of %.2f GiB leave no KV cache in the %.2f GiB that it may use "
                "(at most %.2f of %.2f GiB are free); raise --tp or --gpu-memory-utilization, "
                "lower --max-num-batched-tokens, or end what else uses the GPU",
                setup->gpus[rank].index, in_gib(needs.weights), in_gib(needs.working),
                in_gib(budget), in_gib(memory[rank].free_bytes), in_gib(memory[rank].total_bytes));
        if (fitting < wanted)
            return error_set(error,
                             "--kv-cache-size needs %.2f GiB of cuda:%u, where the model leaves "
                             "%.2f GiB",
                             in_gib(wanted * needs.page), setup->gpus[rank].index,
                             in_gib(budget - fixed));
        pages = MIN_OF(pages, fitting);
    }
    *page_count = (uint32_t)MIN_OF(pages, MAX_PAGES);
    return true;
}
