/*
 * Everything between the QKV projection and attention, in one pass: bias, each head's RMSNorm, the
 * turn by position, and the write to the cache. A thread holds four elements from each half of a
 * head, which are the ones that turn together, and a head's threads are neighbours in a warp.
 */
#include "kernels/cuda/device/attention.cuh"

namespace
{

constexpr uint32_t THREADS = 128;

struct rope_job {
    uint16_t *qkv;
    const float *bias;
    cuda_attention layer;
    uint32_t lanes_per_head; /* a power of two */
};

struct halves {
    piece<4> low;
    piece<4> high;
};

DEVICE halves load_halves(const float *low, uint32_t half_size)
{
    return {load_floats<4>(low), load_floats<4>(low + half_size)};
}

DEVICE halves turned(halves values, halves rotation)
{
    halves result;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        float cosine = rotation.low.at[i];
        float sine = rotation.high.at[i];
        result.low.at[i] = values.low.at[i] * cosine - values.high.at[i] * sine;
        result.high.at[i] = values.high.at[i] * cosine + values.low.at[i] * sine;
    }
    return result;
}

template <typename T, bool HAS_NORM>
__global__ void __launch_bounds__(THREADS) rope_store(cuda_step step, rope_job job)
{
    send_signal(step);
    const cuda_attention &layer = job.layer;
    uint32_t row = blockIdx.x;
    if (row >= step.plan.header->token_count)
        return;
    row_place place = places_of(step)[row];
    uint32_t thread = blockIdx.y * THREADS + threadIdx.x;
    uint32_t head = thread / job.lanes_per_head;
    uint32_t column = thread % job.lanes_per_head * 4;
    uint32_t half_size = layer.head_size / 2;
    uint32_t first_value = layer.query_heads + layer.kv_heads;
    bool is_used = head < first_value + layer.kv_heads && column < half_size;

    size_t index = qkv_index(layer, row, head) + column;
    halves values = {};
    if (is_used) {
        values = {load_piece<T, 4>(job.qkv + index), load_piece<T, 4>(job.qkv + index + half_size)};
        if (job.bias) {
            halves bias = load_halves(job.bias + head * layer.head_size + column, half_size);
            values = {values.low + bias.low, values.high + bias.high};
        }
    }
    if constexpr (HAS_NORM) {
        float squares = lanes_reduce(sum_of_squares(values.low) + sum_of_squares(values.high),
                                     job.lanes_per_head, add());
        const float *norm = head < layer.query_heads ? layer.query_norm : layer.key_norm;
        if (is_used && head < first_value && norm) {
            float scale = rsqrtf(squares / (float)layer.head_size + layer.norm_epsilon);
            halves weights = load_halves(norm + column, half_size);
            values = {scaled(values.low, scale, weights.low),
                      scaled(values.high, scale, weights.high)};
        }
    }
    if (!is_used)
        return;
    if (head < first_value) {
        const float *rotation = layer.rotations + (size_t)place.position * layer.head_size;
        values = turned(values, load_halves(rotation + column, half_size));
    }

    uint16_t *target = job.qkv + index;
    if (head >= layer.query_heads) {
        const uint32_t *pages = step.plan.page_entries + first_entry(layer, place);
        uint32_t page = pages[place.position / PLAN_PAGE_TOKENS];
        target = head < first_value ? cache_slots(layer, page, head - layer.query_heads, CACHE_KEYS)
                                    : cache_slots(layer, page, head - first_value, CACHE_VALUES);
        target += place.position % PLAN_PAGE_TOKENS * layer.head_size + column;
    }
    store_piece<T>(target, values.low);
    store_piece<T>(target + half_size, values.high);
}

} // namespace

cudaError_t cuda_launch_rope_store(const cuda_step *step, void *qkv, const float *bias,
                                   const cuda_attention *layer, uint32_t rows)
{
    if (!cuda_head_size_is_supported(layer->head_size))
        return cudaErrorInvalidValue;
    uint32_t lanes = 1;
    while (lanes * 8 < layer->head_size)
        lanes *= 2;
    dim3 grid(rows, DIVIDE_UP((layer->query_heads + 2 * layer->kv_heads) * lanes, THREADS));
    bool has_norm = layer->query_norm || layer->key_norm;
    return launch(has_norm ? FOR_TYPE(step, rope_store, true) : FOR_TYPE(step, rope_store, false),
                  grid, THREADS, *step, {(uint16_t *)qkv, bias, *layer, lanes});
}
