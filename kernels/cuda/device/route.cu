/*
 * Routing. One kernel chooses each row's experts, a warp to a row. Another, of one block, sorts the
 * choices by expert and cuts them into the tiles of multiply.cu. The host learns no count: the grid
 * of a product has room for the most tiles that there can be, and the spare ones are empty.
 */
#include "kernels/cuda/device/block.cuh"
#include "kernels/cuda/device/products.h"
#include "kernels/cuda/device/step.cuh"

namespace
{

constexpr uint32_t SORT_THREADS = 256;
static_assert(BLOCK_MAX_CHOSEN <= WARP, "a lane keeps each choice");

struct choose_job {
    cuda_routes routes;
    const float *logits;
    const float *scales;
    bool among_chosen;
};

struct sort_job {
    cuda_routes routes;
    uint32_t rows;
    uint32_t tile_rows;
    uint32_t tile_count;
};

/*
 * Higher for a better expert. No two are equal, and none is 0. NaN comes first, so that it reaches
 * the weights and fails its row.
 */
DEVICE unsigned long long rank_of(float logit, uint32_t expert)
{
    uint32_t bits = logit == 0 ? 0 : __float_as_uint(logit);
    uint32_t ordered = logit != logit ? UINT32_MAX : bits >> 31 ? ~bits : bits | 0x80000000;
    return (unsigned long long)ordered << 32 | ~expert;
}

__global__ void __launch_bounds__(WARP) choose(cuda_step step, choose_job job)
{
    if (is_signal_block(step) || working_block() >= step.plan.header->token_count)
        return;
    const cuda_routes &routes = job.routes;
    const float *logits = job.logits + (size_t)working_block() * routes.expert_count;
    uint32_t lane = threadIdx.x;
    uint32_t own = 0;
    unsigned long long last = 0;
    for (uint32_t choice = 0; choice < routes.chosen; choice++) {
        unsigned long long best = 0;
        for (uint32_t expert = lane; expert < routes.expert_count; expert += WARP) {
            unsigned long long rank = rank_of(logits[expert], expert);
            if ((choice == 0 || rank < last) && rank > best)
                best = rank;
        }
        last = lanes_reduce(best, WARP, larger());
        if (lane == choice)
            own = ~(uint32_t)last;
    }

    float highest = logits[__shfl_sync(ALL_LANES, own, 0)];
    float weight = lane < routes.chosen ? expf(logits[own] - highest) : 0;
    float total = job.among_chosen ? weight : 0;
    for (uint32_t expert = lane; !job.among_chosen && expert < routes.expert_count; expert += WARP)
        total += expf(logits[expert] - highest);
    total = lanes_reduce(total, WARP, add());
    if (lane < routes.chosen) {
        uint32_t choice = working_block() * routes.chosen + lane;
        routes.experts[choice] = own;
        routes.weights[choice] = weight / total * (job.scales ? job.scales[own] : 1);
    }
}

/* Turns each expert's count into the start of its choices, and writes all the tiles. */
DEVICE void cut_tiles(uint32_t *counts, const sort_job &job)
{
    const cuda_routes &routes = job.routes;
    uint32_t choices_before = 0;
    uint32_t tiles_before = 0;
    for (uint32_t base = 0; base < routes.expert_count; base += SORT_THREADS) {
        uint32_t expert = base + threadIdx.x;
        uint32_t count = counts[expert];
        running_sum<uint32_t> choices = block_scan(count);
        running_sum<uint32_t> tiles = block_scan(DIVIDE_UP(count, job.tile_rows));
        uint32_t first = counts[expert] = choices_before + choices.before;
        cuda_tile *tile = routes.tiles + tiles_before + tiles.before;
        for (uint32_t done = 0; done < count; done += job.tile_rows)
            *tile++ = {expert, first + done, min(count - done, job.tile_rows)};
        choices_before += choices.total;
        tiles_before += tiles.total;
    }
    for (uint32_t i = tiles_before + threadIdx.x; i < job.tile_count; i += SORT_THREADS)
        routes.tiles[i] = {0, 0, 0};
}

/* The order of one expert's choices is left to chance. No result depends on it. */
__global__ void __launch_bounds__(SORT_THREADS) sort_choices(cuda_step step, sort_job job)
{
    static_assert(BLOCK_MAX_EXPERTS % SORT_THREADS == 0);
    __shared__ uint32_t counts[BLOCK_MAX_EXPERTS];
    const cuda_routes &routes = job.routes;
    uint32_t choices = min(job.rows, step.plan.header->token_count) * routes.chosen;
    for (uint32_t expert = threadIdx.x; expert < BLOCK_MAX_EXPERTS; expert += SORT_THREADS)
        counts[expert] = 0;
    __syncthreads();
    for (uint32_t choice = threadIdx.x; choice < choices; choice += SORT_THREADS)
        atomicAdd(&counts[routes.experts[choice]], 1U);
    __syncthreads();
    cut_tiles(counts, job);
    __syncthreads();
    for (uint32_t choice = threadIdx.x; choice < choices; choice += SORT_THREADS)
        routes.order[atomicAdd(&counts[routes.experts[choice]], 1U)] = choice;
}

} // namespace

cudaError_t cuda_launch_route(const cuda_step *step, const cuda_routes *routes, const float *logits,
                              bool among_chosen, const float *scales, uint32_t rows)
{
    if (routes->expert_count > BLOCK_MAX_EXPERTS ||
        routes->chosen > MIN_OF(routes->expert_count, BLOCK_MAX_CHOSEN))
        return cudaErrorInvalidValue;
    cudaError_t result = launch(choose, behind_signal_block(rows), WARP, *step,
                                {*routes, logits, scales, among_chosen});
    if (result != cudaSuccess)
        return result;
    return launch(sort_choices, dim3(1), SORT_THREADS, *step,
                  {*routes, rows, cuda_tile_rows(routes, rows), cuda_most_tiles(routes, rows)});
}
