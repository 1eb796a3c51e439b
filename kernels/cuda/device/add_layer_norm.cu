/*
 * The residual addition and the LayerNorm after it, a block to a row. Each pass adds the two anew,
 * from the cache, so that their sum is never rounded to 16 bits.
 */
#include "kernels/cuda/device/block.cuh"
#include "kernels/cuda/device/step.cuh"

namespace
{

constexpr uint32_t MAX_THREADS = 256;

struct norm_job {
    uint16_t *values;
    const uint16_t *delta;
    const float *weight;
    const float *bias;
    float epsilon;
    uint32_t width;
};

template <typename T, int COUNT>
DEVICE piece<COUNT> sum_less(const norm_job &job, uint32_t column, float mean)
{
    size_t index = (size_t)blockIdx.x * job.width + column;
    piece<COUNT> values = load_piece<T, COUNT>(job.values + index);
    if (job.delta)
        values = values + load_piece<T, COUNT>(job.delta + index);
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        values.at[i] -= mean;
    return values;
}

template <typename T, int COUNT>
__global__ void __launch_bounds__(MAX_THREADS) add_layer_norm(cuda_step step, norm_job job)
{
    send_signal(step);
    uint32_t first = threadIdx.x * COUNT;
    uint32_t stride = blockDim.x * COUNT;
    float sum = 0;
    for (uint32_t column = first; column < job.width; column += stride) {
        piece<COUNT> values = sum_less<T, COUNT>(job, column, 0);
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            sum += values.at[i];
    }
    float mean = block_reduce(sum, add()) / (float)job.width;

    float squares = 0;
    for (uint32_t column = first; column < job.width; column += stride)
        squares += sum_of_squares(sum_less<T, COUNT>(job, column, mean));
    float scale = rsqrtf(block_reduce(squares, add()) / (float)job.width + job.epsilon);

    for (uint32_t column = first; column < job.width; column += stride) {
        piece<COUNT> values = scaled(sum_less<T, COUNT>(job, column, mean), scale,
                                     load_floats<COUNT>(job.weight + column));
        store_piece<T>(job.values + (size_t)blockIdx.x * job.width + column,
                       values + load_floats<COUNT>(job.bias + column));
    }
}

} // namespace

cudaError_t cuda_launch_add_layer_norm(const cuda_step *step, void *values, const void *delta,
                                       const float *weight, const float *bias, float epsilon,
                                       uint32_t width, uint32_t rows)
{
    uint32_t threads = MIN_OF(ROUND_UP(pieces_in(width), WARP), MAX_THREADS);
    return launch(FOR_WIDTH(step, add_layer_norm, width), dim3(rows), threads, *step,
                  {(uint16_t *)values, (const uint16_t *)delta, weight, bias, epsilon, width});
}
