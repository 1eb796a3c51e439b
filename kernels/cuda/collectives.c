/*
 * NCCL's collectives, each between two signals. The device writes both, so the record shows which
 * rank has arrived even while every host has long since enqueued the whole step.
 *
 * The signal for leaving rides on the next kernel. The one for entering needs a launch of its own,
 * after the product that comes before it. On an earlier kernel, it would show a rank whose product
 * hangs as waiting for the others.
 */
#include "kernels/cuda/state.h"

static bool enter(struct backend *backend, struct collective_tag tag, uint32_t rows, uint32_t width)
{
    if (!cuda_begin_operation(backend))
        return false;
    struct cuda_signal *signal = &backend->step.signal;
    signal->actions |= CUDA_SIGNAL_ENTER;
    signal->tag = tag;
    signal->rows = rows;
    signal->width = width;
    return cuda_begin_foreign_operation(backend);
}

static void leave(struct backend *backend, bool was_enqueued)
{
    backend->failed = !was_enqueued;
    backend->step.signal.actions |= CUDA_SIGNAL_LEAVE;
}

void cuda_all_reduce(struct backend *backend, struct backend_buffer *buffer, uint32_t rows,
                     struct collective_tag tag)
{
    const struct cuda_array *array = &buffer->array;
    cuda_note_sum(backend, buffer);
    if (enter(backend, tag, rows, array->width))
        leave(backend, cuda_sum(&backend->context, array->values, array->values,
                                (size_t)rows * array->width, array->type, &backend->error));
}

/* Shards differ in width and only rank 0 needs them, so they are sent, not all-gathered. */
void cuda_gather(struct backend *backend, struct backend_buffer *whole,
                 const struct backend_buffer *part, const uint32_t *widths, uint32_t rows,
                 struct collective_tag tag)
{
    const struct backend_config *config = &backend->context.config;
    const struct cuda_array *own = &part->array;
    size_t bytes[GPU_MAX_DEVICES] = {0};
    size_t stride_bytes = 0;
    uint32_t total_width = 0;
    for (uint32_t rank = 0; rank < config->rank_count; rank++) {
        bytes[rank] = cuda_packed_shard_bytes(widths[rank], rows);
        stride_bytes = MAX_OF(stride_bytes, cuda_packed_shard_bytes(widths[rank], own->rows));
        total_width += widths[rank];
    }
    struct cuda_scratch *slots = &backend->gather_scratch;
    size_t slot_count = config->rank == 0 ? config->rank_count - 1 : 1;
    if (!cuda_begin_with_scratch(backend, slots, slot_count * stride_bytes, "gathering"))
        return;
    if (config->rank > 0)
        CUDA_LAUNCH(backend, pack_shard, slots->memory, own->values, own->width, rows);
    if (!enter(backend, tag, rows, total_width))
        return;
    leave(backend,
          cuda_collect(&backend->context, slots->memory, stride_bytes, bytes, &backend->error));
    if (config->rank == 0 && !backend->failed)
        CUDA_LAUNCH(backend, join_shards, whole->array.values, own->values, slots->memory,
                    stride_bytes, widths, config->rank_count, rows);
}
