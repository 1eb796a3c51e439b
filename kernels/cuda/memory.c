/* The arrays on the device that are no matrices. */
#include "common/base/memory.h"
#include "kernels/cuda/state.h"

#define ROTATION_BATCH 1024 /* positions, whose rows fit a slab */

void *cuda_keep_handle(struct backend *backend, const void *handle, size_t bytes)
{
    backend->handles = memory_grow(backend->handles, &backend->handle_capacity,
                                   backend->handle_count + 1, sizeof(*backend->handles));
    PROGRESS_ADVANCE(backend->context.config.progress->work);
    return backend->handles[backend->handle_count++] = memory_copy(handle, bytes);
}

/* Each handle of this file is a struct cuda_array under another name. */
static void *create(struct backend *backend, struct cuda_array array, size_t bytes,
                    const char *purpose, struct error *error)
{
    array.values = cuda_context_allocate(&backend->context, bytes, purpose, error);
    return array.values ? cuda_keep_handle(backend, &array, sizeof(array)) : NULL;
}

static void *create_dense(struct backend *backend, enum element_type type, uint32_t rows,
                          uint32_t width, const char *purpose, struct error *error)
{
    struct cuda_array array = {.rows = rows, .width = width, .type = type};
    return create(backend, array, (size_t)rows * width * element_size(type), purpose, error);
}

struct backend_constant *cuda_constant_create(struct backend *backend, const void *values,
                                              size_t bytes, struct error *error)
{
    struct backend_constant *constant =
        create(backend, (struct cuda_array){0}, bytes, "a table of constants", error);
    if (!constant || !cuda_upload(backend, constant->array.values, values, bytes, error))
        return NULL;
    cuda_note_read_only(backend, (struct slice){constant->array.values, .bytes = bytes});
    return constant;
}

struct backend_rotations *cuda_rotations_create(struct backend *backend, struct rotation rotation,
                                                uint32_t position_count, struct error *error)
{
    uint32_t width = 2 * rotation.pairs;
    struct backend_rotations *rotations =
        create_dense(backend, ELEMENT_F32, position_count, width, "the rotations", error);
    if (!rotations)
        return NULL;
    size_t bytes = (size_t)position_count * width * sizeof(float);
    cuda_note_read_only(backend, (struct slice){rotations->array.values, .bytes = bytes});
    for (uint32_t first = 0; first < position_count; first += ROTATION_BATCH) {
        uint32_t count = MIN_OF(position_count - first, ROTATION_BATCH);
        float *rows = cuda_stage(backend, (float *)rotations->array.values + (size_t)first * width,
                                 (size_t)count * width * sizeof(float), error);
        if (!rows)
            return NULL;
        for (uint32_t i = 0; i < count; i++)
            rotation_fill(rotation, first + i, rows + (size_t)i * width);
    }
    return rotations;
}

struct backend_buffer *cuda_buffer_create(struct backend *backend, enum buffer_kind kind,
                                          uint32_t rows, uint32_t width, struct error *error)
{
    if (kind == BUFFER_LOGITS && width > CUDA_MAX_VOCABULARY) {
        error_set(error, "the model has a vocabulary of %u tokens, and on a GPU the most is %u",
                  width, (uint32_t)CUDA_MAX_VOCABULARY);
        return NULL;
    }
    if (kind == BUFFER_LOGITS)
        return create_dense(backend, ELEMENT_F32, rows, width, "logits", error);
    return create_dense(backend, backend->step.type, rows, width, "activations", error);
}

bool cuda_check_head_size(uint32_t head_size, struct error *error)
{
    return cuda_head_size_is_supported(head_size) ||
           error_set(error,
                     "the model's heads have size %u, and on a GPU it must be a multiple of 8, "
                     "up to %d",
                     head_size, BLOCK_MAX_HEAD_SIZE);
}

struct backend_cache *cuda_cache_create(struct backend *backend, bool windowed, uint32_t page_count,
                                        uint32_t kv_heads, uint32_t head_size, struct error *error)
{
    (void)windowed; /* each layer has an array of its own */
    if (!cuda_check_head_size(head_size, error))
        return NULL;
    return create(backend, (struct cuda_array){0},
                  cuda_cache_bytes(page_count, kv_heads, head_size), "one layer's keys and values",
                  error);
}

struct backend_state *cuda_state_create(struct backend *backend, uint32_t slot_count,
                                        const struct delta_layer *layer, struct error *error)
{
    if (!delta_check_sizes(layer, error))
        return NULL;
    if (layer->key_size % CUDA_DELTA_KEY_MULTIPLE != 0) {
        error_set(error, "DeltaNet's keys have size %u, and on a GPU it must be a multiple of %d",
                  layer->key_size, CUDA_DELTA_KEY_MULTIPLE);
        return NULL;
    }
    return create(backend, (struct cuda_array){.rows = slot_count, .type = ELEMENT_F32},
                  slot_count * delta_state_floats(layer) * sizeof(float),
                  "one layer's recurrent state", error);
}

bool cuda_scratch_reserve(struct backend *backend, struct cuda_scratch *scratch, size_t bytes,
                          const char *purpose, struct error *error)
{
    if (scratch->memory && scratch->bytes == bytes)
        return true;
    if (backend->is_prepared)
        return error_set(error, "the memory for %s changed its size after warm-up", purpose);
    *scratch = (struct cuda_scratch){
        cuda_context_allocate(&backend->context, bytes, purpose, error), bytes};
    return scratch->memory &&
           CUDA_OK(cudaMemsetAsync(scratch->memory, 0, bytes, backend->context.stream), error);
}
