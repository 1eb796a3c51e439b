/* Many copies in one launch, a block to each. It is how uploads leave pinned host memory. */
#include "kernels/cuda/device/elements.cuh"

namespace
{

constexpr uint32_t THREADS = 128;

struct copy_job {
    const cuda_copy *copies;
};

template <typename Word> DEVICE void copy_words(const cuda_copy &own)
{
#pragma unroll 4
    for (size_t i = threadIdx.x; i < own.bytes / sizeof(Word); i += THREADS)
        ((Word *)own.target)[i] = ((const Word *)own.source)[i];
}

__global__ void __launch_bounds__(THREADS) copy(cuda_step, copy_job job)
{
    const cuda_copy own = job.copies[blockIdx.x];
    if (((uintptr_t)own.target | (uintptr_t)own.source | own.bytes) % sizeof(uint2) == 0)
        copy_words<uint2>(own);
    else
        copy_words<uint8_t>(own);
}

} // namespace

cudaError_t cuda_launch_copy(const cuda_step *step, const cuda_copy *copies, uint32_t count)
{
    return launch(copy, dim3(count), THREADS, *step, {copies});
}
