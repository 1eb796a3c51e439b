/* The operations that mix positions: attention and DeltaNet. */
#include <assert.h>

#include "common/base/memory.h"
#include "kernels/cuda/state.h"

static const void *values_of(const struct backend_constant *constant)
{
    return constant ? constant->array.values : NULL;
}

static struct cuda_attention attention_of(const struct attention_layer *layer)
{
    return (struct cuda_attention){
        .query_heads = layer->query_heads,
        .kv_heads = layer->kv_heads,
        .head_size = layer->head_size,
        .turned_pairs = layer->turned_pairs,
        .pair_gap = layer->pair_gap,
        .window = layer->window,
        .scale = layer->scale,
        .norm_epsilon = layer->norm_epsilon,
        .borrows_cache = layer->borrows_cache,
        .kv_head_of = values_of(layer->kv_head_of),
        .rotations = layer->rotations->array.values,
        .query_norm = values_of(layer->query_norm),
        .key_norm = values_of(layer->key_norm),
        .value_norm = values_of(layer->value_norm),
        .sinks = values_of(layer->sinks),
        .cache = layer->cache->array.values,
    };
}

void cuda_rope_store(struct backend *backend, struct backend_buffer *qkv,
                     const struct attention_layer *layer, uint32_t rows)
{
    const float *bias = cuda_take_bias(backend, qkv, rows);
    struct cuda_attention attention = attention_of(layer);
    if (cuda_begin_operation(backend))
        CUDA_LAUNCH(backend, rope_store, qkv->array.values, bias, &attention, rows);
}

static struct cuda_attention_kind *kind_of(struct backend *backend,
                                           const struct attention_layer *layer)
{
    for (size_t i = 0; i < backend->attention_kind_count; i++) {
        struct cuda_attention_kind *kind = &backend->attention_kinds[i];
        if (kind->query_heads == layer->query_heads && kind->kv_heads == layer->kv_heads &&
            kind->head_size == layer->head_size && kind->window == layer->window)
            return kind;
    }
    backend->attention_kinds =
        memory_grow(backend->attention_kinds, &backend->attention_kind_capacity,
                    backend->attention_kind_count + 1, sizeof(*backend->attention_kinds));
    struct cuda_attention_kind *kind = &backend->attention_kinds[backend->attention_kind_count++];
    *kind = (struct cuda_attention_kind){.query_heads = layer->query_heads,
                                         .kv_heads = layer->kv_heads,
                                         .head_size = layer->head_size,
                                         .window = layer->window};
    return kind;
}

void cuda_attend(struct backend *backend, struct backend_buffer *out,
                 const struct backend_buffer *qkv, const struct attention_layer *layer,
                 uint32_t rows)
{
    struct cuda_attention_kind *kind = kind_of(backend, layer);
    size_t bytes =
        cuda_attention_scratch_bytes(&backend->context.config.limits, backend->step.multiprocessors,
                                     layer->query_heads, layer->kv_heads, layer->head_size);
    if (!cuda_begin_with_scratch(backend, &kind->scratch, bytes, "attention"))
        return;
    struct cuda_attention attention = attention_of(layer);
    if (!kind->has_splits)
        CUDA_LAUNCH(backend, deal_splits, &attention, kind->scratch.memory, rows);
    kind->has_splits = true;
    if (!backend->failed)
        CUDA_LAUNCH(backend, attend_decode, out->array.values, qkv->array.values, &attention,
                    kind->scratch.memory, rows);
    if (backend->mode.has_prefill && !backend->failed)
        CUDA_LAUNCH(backend, attend_prefill, out->array.values, qkv->array.values, &attention,
                    rows);
}

void cuda_delta_rule(struct backend *backend, struct backend_buffer *out,
                     const struct backend_buffer *qkvz, const struct backend_buffer *ba,
                     const struct delta_layer *layer, uint32_t rows)
{
    assert(rows <= out->array.rows && out->array.width == layer->value_heads * layer->value_size);
    assert(qkvz->array.width == delta_channels(layer) + out->array.width);
    assert(ba->array.width == 2 * layer->value_heads && ba->array.type == out->array.type);
    const struct cuda_array *slots = &layer->state->array;
    float *states = slots->values;
    struct cuda_delta delta = {
        .key_heads = layer->key_heads,
        .value_heads = layer->value_heads,
        .key_size = layer->key_size,
        .value_size = layer->value_size,
        .convolution_size = layer->convolution_size,
        .norm_epsilon = layer->norm_epsilon,
        .key_head_of = values_of(layer->key_head_of),
        .convolution = values_of(layer->convolution),
        .decay_rates = values_of(layer->decay_rates),
        .decay_biases = values_of(layer->decay_biases),
        .norm = values_of(layer->norm),
        .states = states,
        .histories = states + (size_t)slots->rows * out->array.width * layer->key_size,
    };
    if (cuda_begin_operation(backend))
        CUDA_LAUNCH(backend, delta_rule, out->array.values, qkvz->array.values, ba->array.values,
                    &delta, rows);
}
