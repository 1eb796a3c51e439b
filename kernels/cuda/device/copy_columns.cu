/* Copies between a buffer and a run of a wider one's columns, a block to a row. */
#include "kernels/cuda/device/step.cuh"

namespace
{

constexpr uint32_t THREADS = 256;

struct copy_job {
    uint16_t *out;
    const uint16_t *in;
    uint32_t out_width;
    uint32_t in_width;
};

/* The columns may start anywhere, so it moves one element at a time. */
__global__ void __launch_bounds__(THREADS) copy_columns(cuda_step step, copy_job job)
{
    send_signal(step);
    size_t row = blockIdx.x;
    for (uint32_t i = threadIdx.x; i < min(job.out_width, job.in_width); i += THREADS)
        job.out[row * job.out_width + i] = job.in[row * job.in_width + i];
}

} // namespace

cudaError_t cuda_launch_copy_columns(const cuda_step *step, void *out, uint32_t out_width,
                                     const void *in, uint32_t in_width, uint32_t first_column,
                                     uint32_t rows)
{
    if (first_column + MIN_OF(out_width, in_width) > MAX_OF(out_width, in_width))
        return cudaErrorInvalidValue;
    copy_job job = {(uint16_t *)out + (out_width > in_width ? first_column : 0),
                    (const uint16_t *)in + (in_width > out_width ? first_column : 0), out_width,
                    in_width};
    return launch(copy_columns, dim3(rows), THREADS, *step, job);
}
