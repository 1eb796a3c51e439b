/*
 * The ranks' shares of the logits: packed for the way to rank 0, and laid side by side there. Their
 * widths differ, and need not be even.
 *
 * A warp packs a run of logits as the best of them, in float32, and how far each lies below it, in
 * float16. So the error shrinks towards the likely tokens, and the logits' size does not matter.
 */
#include "kernels/cuda/device/block.cuh"
#include "kernels/cuda/device/step.cuh"

namespace
{

constexpr uint32_t WARPS = 4;
constexpr uint32_t THREADS = WARPS * WARP;
constexpr int PER_THREAD = 8;
constexpr uint32_t RUN_LOGITS = WARP * PER_THREAD;
constexpr float LARGEST_FLOAT16 = 65504;

/* Lane l has the run's logits l, l + WARP, and so on. */
struct alignas(16) packed_run {
    uint16_t distances[WARP][PER_THREAD];
    float best;
};

struct pack_job {
    packed_run *runs;
    const float *logits;
    uint32_t width;
};

struct join_job {
    float *whole;
    const float *own;
    const char *packed;
    size_t stride_bytes;
    uint32_t first_column[CUDA_MAX_SHARDS + 1];
};

/* Both grids start with rows x groups of runs. */
DEVICE uint32_t own_run()
{
    return blockIdx.y * WARPS + threadIdx.x / WARP;
}

DEVICE size_t own_run_index(uint32_t width)
{
    return (size_t)blockIdx.x * DIVIDE_UP(width, RUN_LOGITS) + own_run();
}

DEVICE uint32_t own_column(int i)
{
    return own_run() * RUN_LOGITS + i * WARP + threadIdx.x % WARP;
}

DEVICE piece<PER_THREAD> load_logits(const float *logits, uint32_t width)
{
    const float *row = logits + (size_t)blockIdx.x * width;
    piece<PER_THREAD> values;
#pragma unroll
    for (int i = 0; i < PER_THREAD; i++)
        values.at[i] = own_column(i) < width ? row[own_column(i)] : -INFINITY;
    return values;
}

__global__ void __launch_bounds__(THREADS) pack_shard(cuda_step step, pack_job job)
{
    send_signal(step);
    if (own_run() * RUN_LOGITS >= job.width)
        return;
    piece<PER_THREAD> values = load_logits(job.logits, job.width);
    float best = -INFINITY;
#pragma unroll
    for (int i = 0; i < PER_THREAD; i++)
        best = fmaxf(best, values.at[i]);
    best = lanes_reduce(best, WARP, larger());
    /* What is not finite stays so, since the sampler must report it. Nothing else becomes so. */
#pragma unroll
    for (int i = 0; i < PER_THREAD; i++) {
        bool is_finite = fabsf(values.at[i]) < INFINITY;
        values.at[i] = is_finite ? fminf(best - values.at[i], LARGEST_FLOAT16) : INFINITY;
    }
    packed_run &run = job.runs[own_run_index(job.width)];
    store_piece<__half>(run.distances[threadIdx.x % WARP], values);
    if (threadIdx.x % WARP == 0)
        run.best = best;
}

DEVICE piece<PER_THREAD> unpack(const packed_run &run)
{
    piece<PER_THREAD> values = load_piece<__half, PER_THREAD>(run.distances[threadIdx.x % WARP]);
#pragma unroll
    for (int i = 0; i < PER_THREAD; i++)
        values.at[i] = run.best - values.at[i];
    return values;
}

/* The grid's third side is the shards. */
__global__ void __launch_bounds__(THREADS) join_shards(cuda_step step, join_job job)
{
    send_signal(step);
    uint32_t shard = blockIdx.z;
    uint32_t width = job.first_column[shard + 1] - job.first_column[shard];
    if (own_run() * RUN_LOGITS >= width)
        return;
    piece<PER_THREAD> values;
    if (shard == 0) {
        values = load_logits(job.own, width);
    } else {
        const packed_run *runs = (const packed_run *)(job.packed + (shard - 1) * job.stride_bytes);
        values = unpack(runs[own_run_index(width)]);
    }
    float *target =
        job.whole + (size_t)blockIdx.x * job.first_column[gridDim.z] + job.first_column[shard];
#pragma unroll
    for (int i = 0; i < PER_THREAD; i++) {
        if (own_column(i) < width)
            target[own_column(i)] = values.at[i];
    }
}

} // namespace

size_t cuda_packed_shard_bytes(uint32_t width, uint32_t rows)
{
    return (size_t)rows * DIVIDE_UP(width, RUN_LOGITS) * sizeof(packed_run);
}

cudaError_t cuda_launch_pack_shard(const cuda_step *step, void *packed, const float *logits,
                                   uint32_t width, uint32_t rows)
{
    dim3 grid(rows, DIVIDE_UP(width, WARPS * RUN_LOGITS));
    return launch(pack_shard, grid, THREADS, *step, {(packed_run *)packed, logits, width});
}

cudaError_t cuda_launch_join_shards(const cuda_step *step, float *whole, const float *own,
                                    const void *packed, size_t stride_bytes, const uint32_t *widths,
                                    uint32_t shard_count, uint32_t rows)
{
    if (shard_count > CUDA_MAX_SHARDS)
        return cudaErrorInvalidValue;
    join_job job = {whole, own, (const char *)packed, stride_bytes, {}};
    uint32_t widest = 0;
    for (uint32_t i = 0; i < shard_count; i++) {
        job.first_column[i + 1] = job.first_column[i] + widths[i];
        widest = MAX_OF(widest, widths[i]);
    }
    dim3 grid(rows, DIVIDE_UP(widest, WARPS * RUN_LOGITS), shard_count);
    return launch(join_shards, grid, THREADS, *step, job);
}
