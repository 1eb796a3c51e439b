/* Hashes of activations, and of the memory that no step writes. */
#include "kernels/hash.h"

#include <assert.h>
#include <stdatomic.h>
#include <string.h>

#include "kernels/cpu/device.h"

#define WORD_BYTES sizeof(uint64_t)
#define TILE_BYTES (256 * KIB)
/* About a tenth of a millisecond. */
#define SLICE_BYTES_PER_THREAD MIB
#define COST_PER_BYTE 4

struct slice_job {
    struct slice slice;
    _Atomic uint64_t *sum;
};

static uint64_t sum_terms(const uint8_t *bytes, size_t count, uint64_t first_index)
{
    size_t words = count / WORD_BYTES;
    uint64_t sum = 0;
#pragma GCC unroll 4
    for (size_t i = 0; i < words; i++) {
        uint64_t word;
        memcpy(&word, bytes + i * WORD_BYTES, WORD_BYTES);
        sum += hash_term(word, first_index + i);
    }
    return sum +
           hash_last_term(bytes + words * WORD_BYTES, count % WORD_BYTES, first_index + words);
}

bool cpu_hash_buffer(struct backend *backend, const struct backend_buffer *buffer, uint32_t rows,
                     uint64_t *hash, struct error *error)
{
    (void)backend;
    (void)error;
    assert(rows <= buffer->rows);
    size_t row_bytes = buffer->width * sizeof(float);
    *hash = 0;
    for (size_t row = 0; row < rows; row++) {
        *hash += sum_terms((const uint8_t *)cpu_buffer_row(buffer, row), row_bytes,
                           row * DIVIDE_UP(row_bytes, WORD_BYTES));
    }
    return true;
}

void cpu_note_read_only(struct backend *backend, struct slice memory)
{
    slice_list_add(&backend->slices, memory, backend->config.thread_count * SLICE_BYTES_PER_THREAD);
}

void *cpu_take_read_only(struct backend *backend, struct cpu_arena *arena, size_t count,
                         size_t size, const char *purpose, struct error *error)
{
    void *memory = cpu_arena_take(arena, count, size, purpose, error);
    if (memory)
        cpu_note_read_only(backend,
                           (struct slice){memory, count * size, arena == &backend->weights});
    return memory;
}

const struct slice_list *cpu_slices(const struct backend *backend)
{
    return &backend->slices;
}

static void hash_tile(const void *context, uint32_t tile, uint32_t thread)
{
    (void)thread;
    const struct slice_job *job = context;
    size_t start = tile * TILE_BYTES;
    atomic_fetch_add(job->sum,
                     sum_terms((const uint8_t *)job->slice.address + start,
                               MIN_OF(job->slice.bytes - start, TILE_BYTES), start / WORD_BYTES));
}

bool cpu_hash_slice(struct backend *backend, struct slice slice, uint64_t *hash,
                    struct error *error)
{
    (void)error;
    _Atomic uint64_t sum = 0;
    struct slice_job job = {slice, &sum};
    uint32_t tile_count = (uint32_t)DIVIDE_UP(slice.bytes, TILE_BYTES);
    cpu_pool_run(backend->pool,
                 (struct cpu_job){hash_tile, &job, tile_count, TILE_BYTES * COST_PER_BYTE});
    *hash = sum;
    return true;
}
