/* Arrays on the device, and the uploads that fill them. */
#include <assert.h>
#include <string.h>

#include "common/base/memory.h"
#include "kernels/cuda/state.h"

#define SLAB_BYTES (8 * MIB)

bool cuda_staging_open(struct backend *backend, struct error *error)
{
    struct cuda_staging *staging = &backend->staging;
    for (size_t i = 0; i < COUNT_OF(staging->slabs); i++) {
        staging->slabs[i] = cuda_context_pin(&backend->context, SLAB_BYTES, error);
        if (!staging->slabs[i] ||
            !CUDA_OK(cudaEventCreateWithFlags(&staging->copied[i], cudaEventDisableTiming), error))
            return false;
    }
    return true;
}

/* Room to fill and then send. It waits only if the other slab's copies have not ended. */
static char *take_staging(struct backend *backend, size_t bytes, struct error *error)
{
    struct cuda_staging *staging = &backend->staging;
    if (staging->used_bytes + bytes > SLAB_BYTES) {
        cudaStream_t stream = backend->context.stream;
        if (!CUDA_OK(cudaEventRecord(staging->copied[staging->current], stream), error) ||
            !CUDA_OK(cudaEventSynchronize(staging->copied[!staging->current]), error))
            return NULL;
        staging->current = !staging->current;
        staging->used_bytes = 0;
    }
    char *room = staging->slabs[staging->current] + staging->used_bytes;
    staging->used_bytes += ROUND_UP(bytes, 256);
    return room;
}

static bool upload(struct backend *backend, void *destination, const char *room, size_t bytes,
                   struct error *error)
{
    PROGRESS_ADVANCE(backend->context.config.progress->work);
    return CUDA_OK(
        cudaMemcpyAsync(destination, room, bytes, cudaMemcpyHostToDevice, backend->context.stream),
        error);
}

/* Every kind of handle is a struct cuda_array under another name. */
static void *create(struct backend *backend, struct cuda_array array, size_t bytes,
                    const char *purpose, struct error *error)
{
    array.values = cuda_context_allocate(&backend->context, bytes, purpose, error);
    if (!array.values)
        return NULL;
    backend->handles = memory_grow(backend->handles, &backend->handle_capacity,
                                   backend->handle_count + 1, sizeof(*backend->handles));
    PROGRESS_ADVANCE(backend->context.config.progress->work);
    return backend->handles[backend->handle_count++] = memory_copy(&array, sizeof(array));
}

static void *create_dense(struct backend *backend, enum element_type type, uint32_t rows,
                          uint32_t width, const char *purpose, struct error *error)
{
    struct cuda_array array = {.rows = rows, .width = width, .type = type};
    return create(backend, array, (size_t)rows * width * element_size(type), purpose, error);
}

struct backend_matrix *cuda_matrix_create(struct backend *backend, uint32_t rows, uint32_t columns,
                                          struct error *error)
{
    return create_dense(backend, backend->step.type, rows, columns, "weights", error);
}

bool cuda_matrix_write(struct backend *backend, struct backend_matrix *matrix, uint32_t first_row,
                       uint32_t row_count, const void *source, enum element_type source_type,
                       size_t stride, struct error *error)
{
    const struct cuda_array *array = &matrix->array;
    assert(first_row <= array->rows && row_count <= array->rows - first_row);
    size_t row_bytes = array->width * element_size(array->type);
    if (row_bytes == 0 || row_bytes > SLAB_BYTES)
        return error_set(error, "rows of %u weights cannot be uploaded", array->width);

    for (size_t done = 0; done < row_count;) {
        size_t count = MIN_OF(row_count - done, SLAB_BYTES / row_bytes);
        char *room = take_staging(backend, count * row_bytes, error);
        if (!room)
            return false;
        for (size_t row = 0; row < count; row++) {
            const char *from =
                (const char *)source + (done + row) * stride * element_size(source_type);
            element_convert(room + row * row_bytes, array->type, from, source_type, array->width);
        }
        char *destination = (char *)array->values + (first_row + done) * row_bytes;
        if (!upload(backend, destination, room, count * row_bytes, error))
            return false;
        done += count;
    }
    return true;
}

struct backend_constant *cuda_constant_create(struct backend *backend, const void *values,
                                              size_t bytes, struct error *error)
{
    struct backend_constant *constant =
        create(backend, (struct cuda_array){0}, bytes, "a table of constants", error);
    for (size_t done = 0; constant && done < bytes; done += SLAB_BYTES) {
        size_t count = MIN_OF(bytes - done, SLAB_BYTES);
        char *room = take_staging(backend, count, error);
        if (!room)
            return NULL;
        memcpy(room, (const char *)values + done, count);
        if (!upload(backend, (char *)constant->array.values + done, room, count, error))
            return NULL;
    }
    return constant;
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

struct backend_cache *cuda_cache_create(struct backend *backend, bool windowed, uint32_t page_count,
                                        uint32_t kv_heads, uint32_t head_size, struct error *error)
{
    (void)windowed; /* each layer has an array of its own */
    if (!cuda_head_size_is_supported(head_size)) {
        error_set(error,
                  "the model's heads have size %u, and on a GPU it must be a multiple of 8, "
                  "up to %d",
                  head_size, BLOCK_MAX_HEAD_SIZE);
        return NULL;
    }
    return create(backend, (struct cuda_array){0},
                  cuda_cache_bytes(page_count, kv_heads, head_size), "one layer's keys and values",
                  error);
}

struct backend_state *cuda_state_create(struct backend *backend, uint32_t slot_count,
                                        const struct delta_layer *layer, struct error *error)
{
    if (!delta_check_sizes(layer, error))
        return NULL;
    if (layer->key_size % 4 != 0) {
        error_set(error, "DeltaNet's keys have size %u, and on a GPU it must be a multiple of 4",
                  layer->key_size);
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
