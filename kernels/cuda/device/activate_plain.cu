/* A projection's bias and an activation with no gate, in one pass, a thread to a piece. */
#include "kernels/cuda/device/activation.cuh"
#include "kernels/cuda/device/step.cuh"

namespace
{

constexpr uint32_t THREADS = 128;

struct plain_job {
    uint16_t *values;
    const float *bias;
    plain_activation function;
    uint32_t width;
};

template <typename T, int COUNT>
__global__ void __launch_bounds__(THREADS) activate_plain(cuda_step step, plain_job job)
{
    send_signal(step);
    uint32_t column = (blockIdx.y * THREADS + threadIdx.x) * COUNT;
    if (column >= job.width)
        return;
    uint16_t *target = job.values + (size_t)blockIdx.x * job.width + column;
    piece<COUNT> values = load_piece<T, COUNT>(target);
    if (job.bias)
        values = values + load_floats<COUNT>(job.bias + column);
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        values.at[i] = activated(job.function, values.at[i]);
    store_piece<T>(target, values);
}

} // namespace

cudaError_t cuda_launch_activate_plain(const cuda_step *step, void *values, const float *bias,
                                       plain_activation function, uint32_t width, uint32_t rows)
{
    dim3 grid(rows, DIVIDE_UP(pieces_in(width), THREADS));
    return launch(FOR_WIDTH(step, activate_plain, width), grid, THREADS, *step,
                  {(uint16_t *)values, bias, function, width});
}
