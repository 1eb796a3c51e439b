/*
 * Everything between the QKV projection and attention, in one kernel: bias, each head's RMSNorm,
 * the turn by position, and the write to the cache. A thread takes two pieces of a head at a time,
 * which are the ones that turn together, and a head's threads are neighbours in a warp.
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

struct columns {
    uint32_t low;
    uint32_t high;
};

template <int COUNT> struct pieces {
    piece<COUNT> low;
    piece<COUNT> high;
};

/* Sorts a whole head into head_size / 2 pairs. Those that turn come first. */
DEVICE columns columns_of(const cuda_attention &layer, uint32_t pair)
{
    if (pair < layer.pair_gap)
        return {pair, pair + layer.pair_gap};
    return {pair + layer.pair_gap, pair + layer.head_size / 2};
}

template <int COUNT> DEVICE pieces<COUNT> load_pieces(const float *values, columns at)
{
    return {load_floats<COUNT>(values + at.low), load_floats<COUNT>(values + at.high)};
}

template <typename T, int COUNT>
DEVICE pieces<COUNT> load_biased(const rope_job &job, uint32_t head, columns at)
{
    const uint16_t *source = job.qkv + qkv_index(job.layer, blockIdx.x, head);
    pieces<COUNT> values = {load_piece<T, COUNT>(source + at.low),
                            load_piece<T, COUNT>(source + at.high)};
    if (!job.bias)
        return values;
    pieces<COUNT> bias = load_pieces<COUNT>(job.bias + head * job.layer.head_size, at);
    return {values.low + bias.low, values.high + bias.high};
}

template <int COUNT> DEVICE pieces<COUNT> turned(pieces<COUNT> values, pieces<COUNT> rotation)
{
    pieces<COUNT> result;
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        float cosine = rotation.low.at[i];
        float sine = rotation.high.at[i];
        result.low.at[i] = values.low.at[i] * cosine - values.high.at[i] * sine;
        result.high.at[i] = values.high.at[i] * cosine + values.low.at[i] * sine;
    }
    return result;
}

/* A query stays where it is, and a key or value goes to its slot in the cache. */
DEVICE uint16_t *target_of(const cuda_step &step, const rope_job &job, row_place place,
                           uint32_t head)
{
    const cuda_attention &layer = job.layer;
    if (head < layer.query_heads)
        return job.qkv + qkv_index(layer, blockIdx.x, head);
    const uint32_t *pages = step.plan.page_entries + first_entry(layer, place);
    uint32_t page = pages[place.position / PLAN_PAGE_TOKENS];
    head -= layer.query_heads;
    uint16_t *slots = head < layer.kv_heads
                          ? cache_slots(layer, page, head, CACHE_KEYS)
                          : cache_slots(layer, page, head - layer.kv_heads, CACHE_VALUES);
    return slots + place.position % PLAN_PAGE_TOKENS * layer.head_size;
}

template <typename T, int COUNT>
__global__ void __launch_bounds__(THREADS) rope_store(cuda_step step, rope_job job)
{
    send_signal(step);
    const cuda_attention &layer = job.layer;
    if (blockIdx.x >= step.plan.header->token_count)
        return;
    row_place place = places_of(step)[blockIdx.x];
    uint32_t thread = blockIdx.y * THREADS + threadIdx.x;
    uint32_t head = thread / job.lanes_per_head;
    uint32_t first = thread % job.lanes_per_head * COUNT;
    uint32_t stride = job.lanes_per_head * COUNT;
    uint32_t end = head < qkv_heads(layer) ? layer.head_size / 2 : 0;
    bool is_value = head >= layer.query_heads + layer.kv_heads;
    const float *norm = head < layer.query_heads ? layer.query_norm
                        : is_value               ? layer.value_norm
                                                 : layer.key_norm;

    /* The whole warp comes here or none of it, as the sum needs. */
    float squares = 0;
    if (layer.query_norm || layer.key_norm || layer.value_norm) {
        for (uint32_t pair = first; pair < end; pair += stride) {
            pieces<COUNT> values = load_biased<T, COUNT>(job, head, columns_of(layer, pair));
            squares += sum_of_squares(values.low) + sum_of_squares(values.high);
        }
        squares = lanes_reduce(squares, job.lanes_per_head, add());
    }
    for (uint32_t pair = first; pair < end; pair += stride) {
        columns at = columns_of(layer, pair);
        uint16_t *target = target_of(step, job, place, head);
        pieces<COUNT> values = load_biased<T, COUNT>(job, head, at);
        if (norm) {
            float scale = rsqrtf(squares / (float)layer.head_size + layer.norm_epsilon);
            pieces<COUNT> weights = load_pieces<COUNT>(norm, at);
            values = {scaled(values.low, scale, weights.low),
                      scaled(values.high, scale, weights.high)};
        }
        if (!is_value && pair < layer.turned_pairs) {
            const float *rotation =
                layer.rotations + (size_t)place.position * 2 * layer.turned_pairs;
            values =
                turned(values, load_pieces<COUNT>(rotation, {pair, pair + layer.turned_pairs}));
        }
        store_piece<T>(target + at.low, values.low);
        store_piece<T>(target + at.high, values.high);
    }
}

} // namespace

cudaError_t cuda_launch_rope_store(const cuda_step *step, void *qkv, const float *bias,
                                   const cuda_attention *layer, uint32_t rows)
{
    if (!cuda_head_size_is_supported(layer->head_size) || layer->turned_pairs == 0 ||
        layer->turned_pairs > layer->pair_gap || layer->pair_gap > layer->head_size / 2)
        return cudaErrorInvalidValue;
    uint32_t lanes = 1;
    while (lanes < WARP && lanes * 8 < layer->head_size)
        lanes *= 2;
    dim3 grid(rows, DIVIDE_UP(qkv_heads(*layer) * lanes, THREADS));
    bool is_in_fours = layer->turned_pairs % 4 == 0 && layer->pair_gap % 4 == 0;
    return launch(is_in_fours ? FOR_TYPE(step, rope_store, 4) : FOR_TYPE(step, rope_store, 1), grid,
                  THREADS, *step, {(uint16_t *)qkv, bias, *layer, lanes});
}
