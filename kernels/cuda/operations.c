/* How every operation of a step begins, and those that involve one device and no matrix. */
#include <assert.h>

#include "kernels/cuda/state.h"

void cuda_note_launch(struct backend *backend, cudaError_t result, const char *what)
{
    backend->failed = backend->failed || !cuda_check_runtime(result, what, &backend->error);
    /* One kernel over a long prompt can take as long as a whole decode step, so each one counts. */
    backend->step.signal.actions = backend->mode.has_prefill ? CUDA_SIGNAL_WORK : 0;
}

const float *cuda_take_bias(struct backend *backend, const struct backend_buffer *buffer,
                            uint32_t rows)
{
    if (backend->bias.buffer != buffer || backend->bias.rows != rows)
        return NULL;
    backend->bias.buffer = NULL;
    return backend->bias.values;
}

bool cuda_begin_operation(struct backend *backend)
{
    backend->failed = backend->failed || !cuda_step_pace(backend, &backend->error);
    struct cuda_pending_bias bias = backend->bias;
    backend->bias.buffer = NULL;
    if (bias.buffer && !backend->failed) {
        const struct cuda_array *array = &bias.buffer->array;
        CUDA_LAUNCH(backend, add_bias, array->values, array->type, bias.values, array->width,
                    bias.rows);
    }
    return !backend->failed;
}

bool cuda_begin_foreign_operation(struct backend *backend)
{
    if (cuda_begin_operation(backend) && backend->step.signal.actions & ~CUDA_SIGNAL_WORK)
        cuda_note_launch(backend, cuda_launch_signal(&backend->step), "the kernel signal");
    return !backend->failed;
}

bool cuda_begin_with_scratch(struct backend *backend, struct cuda_scratch *scratch, size_t bytes,
                             const char *purpose)
{
    backend->failed = !cuda_begin_operation(backend) ||
                      !cuda_scratch_reserve(backend, scratch, bytes, purpose, &backend->error);
    return !backend->failed;
}

void cuda_mark(struct backend *backend, int32_t layer, enum progress_phase phase)
{
    if (!cuda_begin_operation(backend))
        return;
    struct cuda_signal *signal = &backend->step.signal;
    signal->actions |= CUDA_SIGNAL_MARK;
    signal->layer = layer;
    signal->phase = phase;
}

void cuda_add_norm(struct backend *backend, struct backend_buffer *out,
                   struct backend_buffer *residual, const struct backend_buffer *delta,
                   const struct backend_constant *weight, float epsilon, uint32_t rows)
{
    if (cuda_begin_operation(backend))
        CUDA_LAUNCH(backend, add_norm, out->array.values, residual->array.values,
                    delta ? delta->array.values : NULL, weight->array.values, epsilon,
                    out->array.width, rows);
}

void cuda_activate(struct backend *backend, struct backend_buffer *out,
                   const struct backend_buffer *gate_up, struct activation activation,
                   uint32_t rows)
{
    assert(rows <= out->array.rows && gate_up->array.width == 2 * out->array.width);
    if (cuda_begin_operation(backend))
        CUDA_LAUNCH(backend, activate, out->array.values, gate_up->array.values, activation,
                    out->array.width, rows);
}

void cuda_gate(struct backend *backend, struct backend_buffer *values,
               const struct backend_buffer *gates, struct activation activation, uint32_t rows)
{
    assert(rows <= values->array.rows && gates->array.type == values->array.type);
    if (cuda_begin_operation(backend))
        CUDA_LAUNCH(backend, gate, values->array.values, gates->array.values, gates->array.width,
                    activation, values->array.width, rows);
}

void cuda_add_scale(struct backend *backend, struct backend_buffer *out,
                    const struct backend_buffer *added, float scale, uint32_t rows)
{
    assert(rows <= out->array.rows && out->array.type != ELEMENT_F32);
    if (cuda_begin_operation(backend))
        CUDA_LAUNCH(backend, add_scale, out->array.values, added ? added->array.values : NULL,
                    scale, out->array.width, rows);
}

void cuda_copy_columns(struct backend *backend, struct backend_buffer *out,
                       const struct backend_buffer *in, uint32_t first_column, uint32_t rows)
{
    assert(rows <= out->array.rows && out->array.type != ELEMENT_F32);
    if (cuda_begin_operation(backend))
        CUDA_LAUNCH(backend, copy_columns, out->array.values, out->array.width, in->array.values,
                    in->array.width, first_column, rows);
}

void cuda_soft_cap(struct backend *backend, struct backend_buffer *logits, float cap, uint32_t rows)
{
    assert(rows <= logits->array.rows && logits->array.type == ELEMENT_F32);
    if (cuda_begin_operation(backend))
        CUDA_LAUNCH(backend, soft_cap, logits->array.values, cap, logits->array.width, rows);
}

void cuda_select_outputs(struct backend *backend, struct backend_buffer *out,
                         const struct backend_buffer *in, uint32_t rows)
{
    if (cuda_begin_operation(backend))
        CUDA_LAUNCH(backend, select_outputs, out->array.values, in->array.values, out->array.width,
                    rows);
}

void cuda_sample(struct backend *backend, struct backend_buffer *logits, uint32_t rows)
{
    size_t bytes = cuda_sample_scratch_bytes(&backend->context.config.limits, logits->array.width);
    if (cuda_begin_with_scratch(backend, &backend->sample_scratch, bytes, "sampling"))
        CUDA_LAUNCH(backend, sample, backend->pinned_outputs, logits->array.values,
                    backend->sample_scratch.memory, logits->array.width, rows);
}
