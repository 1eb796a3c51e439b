/* A sum of two buffers, times a constant, a thread to a piece. */
#include "kernels/cuda/device/step.cuh"

namespace
{

constexpr uint32_t THREADS = 128;

struct scale_job {
    uint16_t *out;
    const uint16_t *added;
    float scale;
    uint32_t width;
};

template <typename T, int COUNT>
__global__ void __launch_bounds__(THREADS) add_scale(cuda_step step, scale_job job)
{
    send_signal(step);
    uint32_t column = (blockIdx.y * THREADS + threadIdx.x) * COUNT;
    if (column >= job.width)
        return;
    size_t index = (size_t)blockIdx.x * job.width + column;
    piece<COUNT> values = load_piece<T, COUNT>(job.out + index);
    if (job.added)
        values = values + load_piece<T, COUNT>(job.added + index);
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        values.at[i] *= job.scale;
    store_piece<T>(job.out + index, values);
}

} // namespace

cudaError_t cuda_launch_add_scale(const cuda_step *step, void *out, const void *added, float scale,
                                  uint32_t width, uint32_t rows)
{
    dim3 grid(rows, DIVIDE_UP(pieces_in(width), THREADS));
    return launch(FOR_WIDTH(step, add_scale, width), grid, THREADS, *step,
                  {(uint16_t *)out, (const uint16_t *)added, scale, width});
}
