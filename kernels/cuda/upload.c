/*
 * Uploads, through two slabs of pinned memory: one fills while the other is being copied. A slab
 * leaves by one launch, to however many places, so a small matrix costs no call into the driver.
 */
#include <string.h>

#include "kernels/cuda/state.h"

/* Short enough for a slab to keep every multiprocessor reading. */
#define COPY_BYTES (32 * KIB)
#define MAX_COPIES 4096

bool cuda_staging_open(struct backend *backend, struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(backend->staging.slabs); i++) {
        struct cuda_slab *slab = &backend->staging.slabs[i];
        size_t bytes = CUDA_SLAB_BYTES + MAX_COPIES * sizeof(*slab->copies);
        slab->bytes = cuda_context_pin(&backend->context, bytes, error);
        if (!slab->bytes ||
            !CUDA_OK(cudaEventCreateWithFlags(&slab->copied, cudaEventDisableTiming), error))
            return false;
        slab->copies = (struct cuda_copy *)(slab->bytes + CUDA_SLAB_BYTES);
    }
    return true;
}

/* It waits only if the other slab's copies have not ended. */
bool cuda_staging_send(struct backend *backend, struct error *error)
{
    struct cuda_staging *staging = &backend->staging;
    if (staging->copy_count == 0)
        return true;
    const struct cuda_slab *full = &staging->slabs[staging->current];
    if (!cuda_check_runtime(cuda_launch_copy(&backend->step, full->copies, staging->copy_count),
                            "the kernel copy", error) ||
        !CUDA_OK(cudaEventRecord(full->copied, backend->context.stream), error) ||
        !CUDA_OK(cudaEventSynchronize(staging->slabs[!staging->current].copied), error))
        return false;
    staging->current = !staging->current;
    staging->used_bytes = 0;
    staging->copy_count = 0;
    return true;
}

void *cuda_stage(struct backend *backend, void *target, size_t bytes, struct error *error)
{
    struct cuda_staging *staging = &backend->staging;
    bool fits = staging->used_bytes + bytes <= CUDA_SLAB_BYTES &&
                staging->copy_count + DIVIDE_UP(bytes, COPY_BYTES) <= MAX_COPIES;
    if (!fits && !cuda_staging_send(backend, error))
        return NULL;
    const struct cuda_slab *slab = &staging->slabs[staging->current];
    char *room = slab->bytes + staging->used_bytes;
    for (size_t done = 0; done < bytes; done += COPY_BYTES)
        slab->copies[staging->copy_count++] = (struct cuda_copy){(char *)target + done, room + done,
                                                                 MIN_OF(bytes - done, COPY_BYTES)};
    staging->used_bytes += ROUND_UP(bytes, 256);
    PROGRESS_ADVANCE(backend->context.config.progress->work);
    return room;
}

bool cuda_upload(struct backend *backend, void *target, const void *source, size_t bytes,
                 struct error *error)
{
    for (size_t done = 0; done < bytes; done += CUDA_SLAB_BYTES) {
        size_t count = MIN_OF(bytes - done, CUDA_SLAB_BYTES);
        void *room = cuda_stage(backend, (char *)target + done, count, error);
        if (!room)
            return false;
        memcpy(room, (const char *)source + done, count);
    }
    return true;
}
