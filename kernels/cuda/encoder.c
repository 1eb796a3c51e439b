/* The operations of encoders, and of outputs that are vectors. */
#include <assert.h>

#include "kernels/cuda/state.h"

void cuda_add_places(struct backend *backend, struct backend_buffer *out,
                     const struct backend_constant *positions, const struct backend_constant *types,
                     uint32_t rows)
{
    assert(rows <= out->array.rows && out->array.type != ELEMENT_F32);
    if (cuda_begin_operation(backend))
        CUDA_LAUNCH(backend, add_places, out->array.values, positions->array.values,
                    types->array.values, out->array.width, rows);
}

void cuda_add_layer_norm(struct backend *backend, struct backend_buffer *values,
                         const struct backend_buffer *delta, const struct layer_norm *norm,
                         uint32_t rows)
{
    assert(rows <= values->array.rows && values->array.type != ELEMENT_F32);
    if (cuda_begin_operation(backend))
        CUDA_LAUNCH(backend, add_layer_norm, values->array.values,
                    delta ? delta->array.values : NULL, norm->weight->array.values,
                    norm->bias->array.values, norm->epsilon, values->array.width, rows);
}

void cuda_attend_whole(struct backend *backend, struct backend_buffer *out,
                       const struct backend_buffer *qkv, const struct attention_layer *layer,
                       uint32_t rows)
{
    assert(rows <= out->array.rows && rows <= qkv->array.rows);
    assert(out->array.width == layer->query_heads * layer->head_size);
    assert(qkv->array.width == 3 * out->array.width && backend->step.plan.limits.places > 0);
    backend->failed = backend->failed || !cuda_check_head_size(layer->head_size, &backend->error);
    if (cuda_begin_operation(backend))
        CUDA_LAUNCH(backend, attend_whole, out->array.values, qkv->array.values, layer->query_heads,
                    layer->head_size, layer->scale, rows);
}

void cuda_activate_plain(struct backend *backend, struct backend_buffer *values,
                         enum plain_activation activation, uint32_t rows)
{
    assert(rows <= values->array.rows && values->array.type != ELEMENT_F32);
    const float *bias = cuda_take_bias(backend, values, rows);
    if (cuda_begin_operation(backend))
        CUDA_LAUNCH(backend, activate_plain, values->array.values, bias, activation,
                    values->array.width, rows);
}

void cuda_pool(struct backend *backend, struct backend_buffer *out, const struct backend_buffer *in,
               enum pool_kind kind, uint32_t rows)
{
    assert(rows <= out->array.rows && out->array.width == in->array.width);
    assert(in->array.type != ELEMENT_F32);
    if (cuda_begin_operation(backend))
        CUDA_LAUNCH(backend, pool, out->array.values, out->array.type, in->array.values, kind,
                    out->array.width, rows);
}

void cuda_emit(struct backend *backend, const struct backend_buffer *in, uint32_t rows)
{
    assert(rows <= in->array.rows && in->array.width == backend->step.plan.limits.vector_width);
    if (cuda_begin_operation(backend))
        CUDA_LAUNCH(backend, emit, backend->pinned_outputs, in->array.values, in->array.type,
                    in->array.width, rows);
}
