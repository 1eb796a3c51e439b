/* Hashes of activations, and of the memory that no step writes. */
#include <assert.h>

#include "kernels/cuda/state.h"

/* At most a quarter of a millisecond on a slow card, and worth a launch on a fast one. */
#define SLICE_BYTES (64 * MIB)

void cuda_note_read_only(struct backend *backend, struct slice memory)
{
    slice_list_add(&backend->slices, memory, SLICE_BYTES);
}

const struct slice_list *cuda_slices(const struct backend *backend)
{
    return &backend->slices;
}

bool cuda_hash_slice(struct backend *backend, struct slice slice, uint64_t *hash,
                     struct error *error)
{
    if (!backend->pinned_hash)
        backend->pinned_hash = cuda_context_pin(&backend->context, sizeof(*hash), error);
    /* A signal that waits is left for the step's own next kernel. */
    struct cuda_step silent = backend->step;
    silent.signal.actions = 0;
    if (!backend->pinned_hash || !cuda_staging_send(backend, error) ||
        !cuda_check_runtime(
            cuda_launch_hash(&silent, backend->pinned_hash, slice.address, slice.bytes),
            "the kernel hash", error) ||
        !cuda_context_wait(&backend->context, error))
        return false;
    *hash = *backend->pinned_hash;
    return true;
}

bool cuda_hash_buffer(struct backend *backend, const struct backend_buffer *buffer, uint32_t rows,
                      uint64_t *hash, struct error *error)
{
    const struct cuda_array *array = &buffer->array;
    assert(rows <= array->rows);
    /* A product is not whole until it has its bias. */
    if (backend->bias.buffer == buffer)
        cuda_begin_operation(backend);
    if (backend->failed) {
        *error = backend->error;
        return false;
    }
    size_t bytes = (size_t)rows * array->width * element_size(array->type);
    return cuda_hash_slice(backend, (struct slice){array->values, .bytes = bytes}, hash, error);
}
