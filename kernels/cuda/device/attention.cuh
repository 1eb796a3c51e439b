/* What the kernels that touch the cache agree on. */
#pragma once

#include "kernels/cuda/device/block.cuh"
#include "kernels/cuda/device/step.cuh"

enum cache_part {
    CACHE_KEYS,
    CACHE_VALUES
};

/* One head's [PLAN_PAGE_TOKENS][head_size] keys or values in a page. */
DEVICE uint16_t *cache_slots(const cuda_attention &layer, uint32_t page, uint32_t kv_head,
                             cache_part part)
{
    size_t index = ((size_t)page * layer.kv_heads + kv_head) * 2 + part;
    return (uint16_t *)layer.cache + index * (PLAN_PAGE_TOKENS * layer.head_size);
}

/* The heads in a row of `qkv`. */
static inline __host__ __device__ uint32_t qkv_heads(const cuda_attention &layer)
{
    return layer.query_heads + (layer.borrows_cache ? 0 : 2 * layer.kv_heads);
}

/* Where a head of a row starts in `qkv`. */
DEVICE size_t qkv_index(const cuda_attention &layer, uint32_t row, uint32_t head)
{
    return ((size_t)row * qkv_heads(layer) + head) * layer.head_size;
}

/* The same in the attention's output. */
DEVICE size_t out_index(const cuda_attention &layer, uint32_t row, uint32_t head)
{
    return ((size_t)row * layer.query_heads + head) * layer.head_size;
}

/* Where the layer's page table starts, for a sequence, a tile or a row's place. */
template <typename Run> DEVICE int32_t first_entry(const cuda_attention &layer, const Run &run)
{
    return layer.window > 0 ? run.first_window_entry : (int32_t)run.first_page_entry;
}

DEVICE uint32_t first_visible(const cuda_attention &layer, uint32_t position)
{
    return layer.window > 0 && position >= layer.window ? position + 1 - layer.window : 0;
}

/* What a head's sink adds to its total weight, given its best score as a power of two. */
DEVICE float sink_weight(const cuda_attention &layer, uint32_t head, float best)
{
    return layer.sinks ? fast_exp2(layer.sinks[head] * LOG2_E - best) : 0;
}

/*
 * The elements of a head whose sums a warp has the registers for. A longer head is taken in parts
 * of this size, and its scores are worked out again for each.
 */
template <int SIZE> constexpr int PART_SIZE = SIZE < 256 ? SIZE : 256;

/* The instance of kernel<T, SIZE> for a head size. Smaller heads are padded with zeros. */
#define FOR_HEAD_SIZE(step, kernel, size)                                                          \
    ((size) <= 64    ? FOR_TYPE(step, kernel, 64)                                                  \
     : (size) <= 128 ? FOR_TYPE(step, kernel, 128)                                                 \
     : (size) <= 256 ? FOR_TYPE(step, kernel, 256)                                                 \
                     : FOR_TYPE(step, kernel, 512))
