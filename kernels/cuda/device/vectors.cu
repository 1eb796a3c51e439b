/* Outputs that are vectors: pooling rows into one, and handing it over. A thread has a column. */
#include "kernels/cuda/device/step.cuh"

namespace
{

constexpr uint32_t THREADS = 128;

struct vector_job {
    void *out;
    const void *in;
    uint32_t width;
    pool_kind kind;
};

template <typename T>
DEVICE float pooled(const vector_job &job, uint32_t row, uint32_t count, uint32_t column)
{
    const uint16_t *in = (const uint16_t *)job.in + (size_t)row * job.width + column;
    float sum = 0;
    float best = -INFINITY;
#pragma unroll 8
    for (uint32_t i = 0; i < count; i++) {
        float value = widen<T>(in[(size_t)i * job.width]);
        sum += value;
        best = value > best || value != value ? value : best;
    }
    if (job.kind == POOL_MAX)
        return best;
    return sum / (job.kind == POOL_MEAN ? (float)count : sqrtf((float)count));
}

template <typename T, bool TO_FLOATS>
__global__ void __launch_bounds__(THREADS) pool(cuda_step step, vector_job job)
{
    send_signal(step);
    uint32_t column = blockIdx.y * THREADS + threadIdx.x;
    if (column >= job.width)
        return;
    float value = 0;
    if (blockIdx.x < step.plan.header->output_count) {
        const plan_output &output = step.plan.outputs[blockIdx.x];
        value = pooled<T>(job, output.row, output.pooled_rows, column);
    }
    size_t index = (size_t)blockIdx.x * job.width + column;
    if constexpr (TO_FLOATS)
        ((float *)job.out)[index] = value;
    else
        store_piece<T>((uint16_t *)job.out + index, piece<1>{{value}});
}

template <typename T, bool FROM_FLOATS>
__global__ void __launch_bounds__(THREADS) emit(cuda_step step, vector_job job)
{
    send_signal(step);
    uint32_t column = blockIdx.y * THREADS + threadIdx.x;
    if (column >= job.width || blockIdx.x >= step.plan.header->output_count)
        return;
    size_t index = (size_t)blockIdx.x * job.width + column;
    ((float *)job.out)[index] =
        FROM_FLOATS ? ((const float *)job.in)[index] : widen<T>(((const uint16_t *)job.in)[index]);
}

} // namespace

cudaError_t cuda_launch_pool(const cuda_step *step, void *out, element_type type, const void *in,
                             pool_kind kind, uint32_t width, uint32_t rows)
{
    return launch(type == ELEMENT_F32 ? FOR_TYPE(step, pool, true) : FOR_TYPE(step, pool, false),
                  dim3(rows, DIVIDE_UP(width, THREADS)), THREADS, *step, {out, in, width, kind});
}

cudaError_t cuda_launch_emit(const cuda_step *step, float *vectors, const void *in,
                             element_type type, uint32_t width, uint32_t rows)
{
    return launch(type == ELEMENT_F32 ? FOR_TYPE(step, emit, true) : FOR_TYPE(step, emit, false),
                  dim3(rows, DIVIDE_UP(width, THREADS)), THREADS, *step, {vectors, in, width, {}});
}
