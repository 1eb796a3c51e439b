/* Adds a projection's bias to every row, a thread to a piece. */
#include "kernels/cuda/device/step.cuh"

namespace
{

constexpr uint32_t THREADS = 128;

struct bias_job {
    void *values;
    const float *bias;
    uint32_t width;
};

template <typename T, int COUNT>
__global__ void __launch_bounds__(THREADS) add_bias(cuda_step step, bias_job job)
{
    send_signal(step);
    uint32_t column = (blockIdx.y * THREADS + threadIdx.x) * COUNT;
    if (column >= job.width)
        return;
    uint16_t *values = (uint16_t *)job.values + (size_t)blockIdx.x * job.width + column;
    store_piece<T>(values, load_piece<T, COUNT>(values) + load_floats<COUNT>(job.bias + column));
}

/* For a router's logits. */
__global__ void __launch_bounds__(THREADS) add_bias_to_floats(cuda_step step, bias_job job)
{
    send_signal(step);
    uint32_t column = blockIdx.y * THREADS + threadIdx.x;
    if (column < job.width)
        ((float *)job.values)[(size_t)blockIdx.x * job.width + column] += job.bias[column];
}

} // namespace

cudaError_t cuda_launch_add_bias(const cuda_step *step, void *values, element_type type,
                                 const float *bias, uint32_t width, uint32_t rows)
{
    if (type == ELEMENT_F32)
        return launch(add_bias_to_floats, dim3(rows, DIVIDE_UP(width, THREADS)), THREADS, *step,
                      {values, bias, width});
    dim3 grid(rows, DIVIDE_UP(pieces_in(width), THREADS));
    return launch(FOR_WIDTH(step, add_bias, width), grid, THREADS, *step, {values, bias, width});
}
