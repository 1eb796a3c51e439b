/* Matrices on the device, plain and quantised: their memory, and the uploads that fill them. */
#include <assert.h>

#include "kernels/cuda/state.h"

bool cuda_reserve_matrices(struct backend *backend, uint64_t bytes, struct error *error)
{
    char *memory = cuda_context_allocate(&backend->context, bytes, "weights", error);
    backend->reserved = (struct cuda_reserved){memory, memory ? bytes : 0};
    return memory != NULL;
}

static char *allocate(struct backend *backend, const struct weight_shape *shape,
                      struct error *error)
{
    struct cuda_reserved *reserved = &backend->reserved;
    size_t bytes = gpu_matrix_bytes(shape);
    if (!reserved->next || bytes > reserved->bytes_left)
        return cuda_context_allocate(&backend->context, bytes, "weights", error);
    reserved->next += bytes;
    reserved->bytes_left -= bytes;
    return reserved->next - bytes;
}

struct backend_matrix *cuda_matrix_create(struct backend *backend, uint32_t rows, uint32_t columns,
                                          struct error *error)
{
    struct weight_shape shape = {.rows = rows, .columns = columns};
    struct backend_matrix matrix = {
        .weights = {.values = allocate(backend, &shape, error), .rows = rows, .columns = columns}};
    if (!matrix.weights.values)
        return NULL;
    size_t bytes = (size_t)rows * columns * sizeof(uint16_t);
    cuda_note_read_only(backend,
                        (struct slice){matrix.weights.values, bytes, .is_repeatable = true});
    return cuda_keep_handle(backend, &matrix, sizeof(matrix));
}

struct backend_matrix *cuda_quantised_create(struct backend *backend,
                                             const struct weight_shape *shape, struct error *error)
{
    assert(shape->format.code != WEIGHT_PLAIN && shape->columns > 0);
    if (shape->columns > CUDA_MAX_QUANTISED_COLUMNS) {
        error_set(error, "a quantised matrix has %u columns, and on a GPU the most is %zu",
                  shape->columns, CUDA_MAX_QUANTISED_COLUMNS);
        return NULL;
    }
    char *memory = allocate(backend, shape, error);
    size_t map_bytes = gpu_group_map_bytes(shape);
    uint16_t *map = memory ? cuda_stage(backend, memory, map_bytes, error) : NULL;
    if (!map)
        return NULL;
    gpu_pack_group_map(map, shape);

    size_t widened = (size_t)shape->rows * shape->columns * sizeof(uint16_t);
    backend->widened_bytes = MAX_OF(backend->widened_bytes, MIN_OF(widened, GPU_WIDENED_BYTES));
    struct backend_matrix matrix = {
        .weights = {memory + map_bytes, (const uint16_t *)memory, shape->format,
                    gpu_row_layout_of(shape), shape->rows, shape->columns},
        .group_count = shape->group_count,
    };
    size_t bytes = map_bytes + (size_t)shape->rows * matrix.weights.layout.bytes;
    cuda_note_read_only(backend, (struct slice){memory, bytes, .is_repeatable = true});
    return cuda_keep_handle(backend, &matrix, sizeof(matrix));
}

/* Room for as many of `*count` rows as a slab holds, which is what it leaves there. */
static char *stage_rows(struct backend *backend, const struct cuda_weights *weights,
                        size_t row_bytes, uint32_t first_row, uint32_t *count, struct error *error)
{
    assert(first_row <= weights->rows && *count <= weights->rows - first_row);
    if (row_bytes == 0 || row_bytes > CUDA_SLAB_BYTES) {
        error_set(error, "rows of %u weights cannot be uploaded", weights->columns);
        return NULL;
    }
    *count = (uint32_t)MIN_OF(*count, CUDA_SLAB_BYTES / row_bytes);
    return cuda_stage(backend, (char *)weights->values + first_row * row_bytes, *count * row_bytes,
                      error);
}

bool cuda_matrix_write(struct backend *backend, struct backend_matrix *matrix, uint32_t first_row,
                       uint32_t row_count, const void *source, enum element_type source_type,
                       size_t stride, struct error *error)
{
    const struct cuda_weights *weights = &matrix->weights;
    assert(weights->format.code == WEIGHT_PLAIN);
    size_t row_bytes = weights->columns * sizeof(uint16_t);
    for (uint32_t done = 0; done < row_count;) {
        uint32_t count = row_count - done;
        char *room = stage_rows(backend, weights, row_bytes, first_row + done, &count, error);
        if (!room)
            return false;
        for (; count > 0; count--, done++, room += row_bytes) {
            const char *from = (const char *)source + done * stride * element_size(source_type);
            element_convert(room, backend->step.type, from, source_type, weights->columns);
        }
    }
    return true;
}

bool cuda_quantised_write(struct backend *backend, struct backend_matrix *matrix,
                          uint32_t first_row, uint32_t row_count, const struct weight_rows *source,
                          struct error *error)
{
    const struct cuda_weights *weights = &matrix->weights;
    assert(weights->format.code != WEIGHT_PLAIN);
    struct weight_shape shape = {
        .format = weights->format, .columns = weights->columns, .group_count = matrix->group_count};
    size_t row_bytes = weights->layout.bytes;
    for (uint32_t done = 0; done < row_count;) {
        uint32_t count = row_count - done;
        char *room = stage_rows(backend, weights, row_bytes, first_row + done, &count, error);
        if (!room)
            return false;
        for (; count > 0; count--, done++, room += row_bytes)
            gpu_pack_row((uint8_t *)room, &shape, source, done);
    }
    return true;
}
