/* Widens rows of a quantised matrix, a block to a row: a run of them, or those of the tokens. */
#include "kernels/cuda/device/step.cuh"
#include "kernels/cuda/device/weights.cuh"

namespace
{

constexpr uint32_t THREADS = 128;

struct dequantise_job {
    uint16_t *out;
    cuda_weights weights;
    uint32_t first; /* row, or token */
};

template <typename T>
DEVICE void widen_row(uint16_t *target, const cuda_weights &weights, const uint8_t *row)
{
    for (uint32_t column = RUN * threadIdx.x; column < weights.columns; column += RUN * THREADS) {
        piece<RUN> values = weight_values(weights, row, column, load_codes(weights, row, column));
        if (weights.columns % RUN == 0) {
            store_piece<T>(target + column, values);
            continue;
        }
#pragma unroll
        for (uint32_t i = 0; i < RUN; i++) {
            if (column + i < weights.columns)
                store_piece<T>(target + column + i, piece<1>{{values.at[i]}});
        }
    }
}

template <typename T, bool BY_TOKEN>
__global__ void __launch_bounds__(THREADS) dequantise(cuda_step step, dequantise_job job)
{
    if (is_signal_block(step))
        return;
    uint32_t row = working_block();
    uint16_t *target = job.out + (size_t)row * job.weights.columns;
    uint32_t source = job.first + row;
    if constexpr (BY_TOKEN) {
        bool is_real = row < step.plan.header->token_count;
        source = is_real ? (uint32_t)step.plan.tokens[row] - job.first : UINT32_MAX;
    }
    if (source < job.weights.rows)
        widen_row<T>(target, job.weights, row_of(job.weights, source));
    else
        copy_row(target, nullptr, job.weights.columns);
}

} // namespace

cudaError_t cuda_launch_dequantise(const cuda_step *step, void *out, const cuda_weights *weights,
                                   uint32_t first_row, uint32_t row_count)
{
    return launch(FOR_TYPE(step, dequantise, false), behind_signal_block(row_count), THREADS, *step,
                  {(uint16_t *)out, *weights, first_row});
}

cudaError_t cuda_launch_embed_quantised(const cuda_step *step, void *out, const cuda_weights *table,
                                        uint32_t first_token, uint32_t rows)
{
    return launch(FOR_TYPE(step, dequantise, true), behind_signal_block(rows), THREADS, *step,
                  {(uint16_t *)out, *table, first_token});
}
