/* The hash of kernels/hash.h. Blocks add their sums together, and the last hands over the total. */
#include "kernels/cuda/device/block.cuh"
#include "kernels/cuda/device/step.cuh"
#include "kernels/hash.h"

namespace
{

constexpr uint32_t THREADS = 256;
constexpr uint32_t LOADS = 4; /* that a thread has in flight */
constexpr uint32_t BLOCKS_PER_MULTIPROCESSOR = 4;

struct hash_job {
    uint64_t *hash;
    const uint4 *pairs; /* of words */
    size_t bytes;
};

DEVICE uint64_t pair_terms(uint4 pair, size_t index)
{
    return hash_term(pair.x | (uint64_t)pair.y << 32, 2 * index) +
           hash_term(pair.z | (uint64_t)pair.w << 32, 2 * index + 1);
}

/* Of what follows the last whole pair. */
DEVICE uint64_t last_terms(const hash_job &job)
{
    size_t count = job.bytes / sizeof(uint4);
    const uint8_t *rest = (const uint8_t *)(job.pairs + count);
    size_t bytes = job.bytes % sizeof(uint4);
    size_t first = MIN_OF(bytes, sizeof(uint64_t));
    return hash_last_term(rest, first, 2 * count) +
           hash_last_term(rest + first, bytes - first, 2 * count + 1);
}

__global__ void __launch_bounds__(THREADS) hash_words(cuda_step step, hash_job job)
{
    send_signal(step);
    size_t count = job.bytes / sizeof(uint4);
    size_t stride = (size_t)gridDim.x * THREADS;
    size_t index = (size_t)blockIdx.x * THREADS + threadIdx.x;
    unsigned long long sum = index == 0 ? last_terms(job) : 0;
    for (; index + (LOADS - 1) * stride < count; index += LOADS * stride) {
        uint4 pairs[LOADS];
#pragma unroll
        for (uint32_t i = 0; i < LOADS; i++)
            pairs[i] = job.pairs[index + i * stride];
#pragma unroll
        for (uint32_t i = 0; i < LOADS; i++)
            sum += pair_terms(pairs[i], index + i * stride);
    }
    for (; index < count; index += stride)
        sum += pair_terms(job.pairs[index], index);

    tables_header *tables = tables_of(step);
    sum = block_reduce(sum, add());
    if (threadIdx.x == 0)
        atomicAdd(&tables->hash_sum, sum);
    if (is_last_to_arrive(&tables->hash_arrivals, gridDim.x) && threadIdx.x == 0) {
        *job.hash = __ldcg(&tables->hash_sum);
        tables->hash_sum = 0;
    }
}

} // namespace

cudaError_t cuda_launch_hash(const cuda_step *step, uint64_t *hash, const void *memory,
                             size_t bytes)
{
    size_t wanted = bytes / (THREADS * LOADS * sizeof(uint4)) + 1;
    size_t most = (size_t)step->multiprocessors * BLOCKS_PER_MULTIPROCESSOR;
    return launch(hash_words, dim3((uint32_t)MIN_OF(wanted, most)), THREADS, *step,
                  {hash, (const uint4 *)memory, bytes});
}
