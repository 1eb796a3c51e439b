/*
 * The residual addition and the RMSNorm after it, a block to a row. Up to a width of 8192 a thread
 * has one piece, which stays in registers with its weights: a decode step waits for memory once.
 */
#include "kernels/cuda/device/block.cuh"
#include "kernels/cuda/device/step.cuh"

namespace
{

constexpr uint32_t MAX_THREADS = 1024;

struct norm_job {
    uint16_t *out;
    uint16_t *residual;
    const uint16_t *delta;
    const float *weight;
    float epsilon;
    uint32_t width;
};

template <typename T, int COUNT> DEVICE piece<COUNT> add_delta(const norm_job &job, size_t index)
{
    piece<COUNT> values = load_piece<T, COUNT>(job.residual + index);
    if (job.delta) {
        values = values + load_piece<T, COUNT>(job.delta + index);
        store_piece<T>(job.residual + index, values);
    }
    return values;
}

template <typename T, int COUNT>
__global__ void __launch_bounds__(MAX_THREADS) add_norm(cuda_step step, norm_job job)
{
    if (is_signal_block(step))
        return;
    size_t row = (size_t)working_block() * job.width;
    uint32_t first = threadIdx.x * COUNT;
    uint32_t stride = blockDim.x * COUNT;

    piece<COUNT> kept = {};
    piece<COUNT> kept_weights = {};
    if (first < job.width) {
        kept_weights = load_floats<COUNT>(job.weight + first);
        kept = add_delta<T, COUNT>(job, row + first);
    }
    float squares = sum_of_squares(kept);
    for (uint32_t i = first + stride; i < job.width; i += stride)
        squares += sum_of_squares(add_delta<T, COUNT>(job, row + i));

    float scale = rsqrtf(block_reduce(squares, add()) / (float)job.width + job.epsilon);
    if (first < job.width)
        store_piece<T>(job.out + row + first, scaled(kept, scale, kept_weights));
    for (uint32_t i = first + stride; i < job.width; i += stride) {
        store_piece<T>(job.out + row + i, scaled(load_piece<T, COUNT>(job.residual + row + i),
                                                 scale, load_floats<COUNT>(job.weight + i)));
    }
}

} // namespace

cudaError_t cuda_launch_add_norm(const cuda_step *step, void *out, void *residual,
                                 const void *delta, const float *weight, float epsilon,
                                 uint32_t width, uint32_t rows)
{
    uint32_t threads = MIN_OF(ROUND_UP(pieces_in(width), WARP), MAX_THREADS);
    return launch(
        FOR_WIDTH(step, add_norm, width), behind_signal_block(rows), threads, *step,
        {(uint16_t *)out, (uint16_t *)residual, (const uint16_t *)delta, weight, epsilon, width});
}
