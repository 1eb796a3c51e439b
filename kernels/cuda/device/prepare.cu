/*
 * Reads the plan once for all the layers: where each row goes in the cache, and how the longer
 * sequences fall into tiles. Also here is the kernel that only carries a signal.
 */
#include "kernels/cuda/device/block.cuh"
#include "kernels/cuda/device/step.cuh"

namespace
{

constexpr uint32_t MAX_THREADS = 1024;

struct no_job {
};

__global__ void __launch_bounds__(MAX_THREADS) prepare(cuda_step step, no_job)
{
    __shared__ uint32_t tile_count;
    if (is_signal_block(step))
        return;
    if (threadIdx.x == 0)
        tile_count = 0;
    __syncthreads();
    for (uint32_t row = threadIdx.x; row < step.plan.header->token_count; row += blockDim.x) {
        plan_sequence sequence = sequence_of_row(step.plan, row);
        uint32_t offset = row - sequence.first_row;
        uint32_t position = sequence.first_position + offset;
        places_of(step)[row] = {position, sequence.first_page_entry, sequence.first_window_entry};
        /* A decoder has another kernel for a lone row, and an encoder has none. */
        bool is_tiled = sequence.row_count > 1 || step.plan.limits.places > 0;
        if (is_tiled && offset % PREFILL_TILE_ROWS == 0) {
            prefill_tile tile = sequence;
            tile.first_row = row;
            tile.row_count = min(sequence.row_count - offset, PREFILL_TILE_ROWS);
            tile.first_position = position;
            tiles_of(step)[atomicAdd(&tile_count, 1U)] = tile;
        }
    }
    __syncthreads();
    if (threadIdx.x == 0)
        tables_of(step)->tile_count = tile_count;
}

__global__ void carry_signal(cuda_step step, no_job)
{
    send_signal(step);
}

} // namespace

size_t cuda_tables_bytes(const plan_limits *limits)
{
    size_t tiles = (size_t)limits->tokens / PREFILL_TILE_ROWS + limits->sequences;
    return sizeof(tables_header) + limits->tokens * sizeof(row_place) +
           tiles * sizeof(prefill_tile);
}

cudaError_t cuda_launch_prepare(const cuda_step *step, uint32_t token_rows)
{
    return launch(prepare, behind_signal_block(1), MIN_OF(ROUND_UP(token_rows, WARP), MAX_THREADS),
                  *step, {});
}

cudaError_t cuda_launch_signal(const cuda_step *step)
{
    return launch(carry_signal, dim3(1), 1, *step, {});
}
