/* Adds up each row's experts by their weights, in order of choice, a thread to a piece. */
#include "kernels/cuda/device/products.h"
#include "kernels/cuda/device/step.cuh"

namespace
{

constexpr uint32_t THREADS = 128;

struct combine_job {
    uint16_t *out;
    const uint16_t *in;
    const float *weights;
    uint32_t chosen;
    uint32_t width;
};

template <typename T, int COUNT>
__global__ void __launch_bounds__(THREADS) combine(cuda_step step, combine_job job)
{
    send_signal(step);
    size_t row = blockIdx.x;
    uint32_t column = (blockIdx.y * THREADS + threadIdx.x) * COUNT;
    if (column >= job.width)
        return;
    uint32_t chosen = row < step.plan.header->token_count ? job.chosen : 0;
    piece<COUNT> sums = {};
    for (size_t choice = row * chosen; choice < (row + 1) * chosen; choice++) {
        piece<COUNT> values = load_piece<T, COUNT>(job.in + choice * job.width + column);
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            sums.at[i] += job.weights[choice] * values.at[i];
    }
    store_piece<T>(job.out + row * job.width + column, sums);
}

} // namespace

cudaError_t cuda_launch_combine(const cuda_step *step, void *out, const void *in,
                                const cuda_routes *routes, uint32_t width, uint32_t rows)
{
    dim3 grid(rows, DIVIDE_UP(pieces_in(width), THREADS));
    return launch(FOR_WIDTH(step, combine, width), grid, THREADS, *step,
                  {(uint16_t *)out, (const uint16_t *)in, routes->weights, routes->chosen, width});
}
