/*
 * Device memory is one mapping, unreadable except while the host waits for a stream's work.
 * Allocations start out as NaN and are never reused, and under AddressSanitizer their bounds are
 * exact.
 */
#include <sanitizer/asan_interface.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "common/base/memory.h"
#include "tests/cuda/standins/standin.h"

#define ALIGNMENT 256
#define PAGE_BYTES (64 * KIB)
#define ARENA_BYTES (256 * GIB)
/* Filling the whole of a large cache would take the test machine's memory. */
#define SPOILED_BYTES (4 * MIB)

enum place {
    PLACE_DEVICE,
    PLACE_PINNED,
    PLACE_REGISTERED
};

struct range {
    char *start;
    size_t bytes;
    enum place place;
};

static struct {
    char *arena;
    size_t arena_used;
    size_t allocated_bytes;
    bool is_open;
    struct range *ranges;
    size_t count;
    size_t capacity;
    const struct progress_record *progress;
} memory;

static struct range *find(const void *address, size_t bytes)
{
    for (size_t i = 0; i < memory.count; i++) {
        struct range *range = &memory.ranges[i];
        size_t offset = (uintptr_t)address - (uintptr_t)range->start;
        if (offset < range->bytes && bytes <= range->bytes - offset)
            return range;
    }
    return NULL;
}

static void *remember(struct range range)
{
    memory.ranges = memory_grow(memory.ranges, &memory.capacity, memory.count + 1, sizeof(range));
    memory.ranges[memory.count++] = range;
    return range.start;
}

/* Returns the size of the range that started there, or 0 if none did. */
static size_t forget(const void *start, enum place place)
{
    struct range *range = find(start, 1);
    if (!range || range->start != start || range->place != place)
        return 0;
    size_t bytes = range->bytes;
    *range = memory.ranges[--memory.count];
    return bytes;
}

bool standin_is_on_device(const void *address, size_t bytes)
{
    const struct range *range = find(address, bytes);
    return range && range->place == PLACE_DEVICE;
}

static bool is_pinned(const void *address, size_t bytes)
{
    const struct range *range = find(address, bytes);
    return range && range->place != PLACE_DEVICE;
}

/* It costs time for every page in use, so the range is no larger than it must be. */
static void protect(size_t start, size_t end, bool open)
{
    start -= start % PAGE_BYTES;
    if (memory.arena && mprotect(memory.arena + start, ROUND_UP(end, PAGE_BYTES) - start,
                                 open ? PROT_READ | PROT_WRITE : PROT_NONE) != 0)
        abort();
}

void standin_open_memory(void)
{
    if (!memory.is_open)
        protect(0, memory.arena_used, true);
    memory.is_open = true;
}

void standin_close_memory(void)
{
    if (memory.is_open)
        protect(0, memory.arena_used, false);
    memory.is_open = false;
}

cudaError_t cudaMalloc(void **devPtr, size_t size)
{
    cudaError_t refusal = standin_refuse_in_capture();
    if (refusal != cudaSuccess)
        return refusal;
    if (!memory.arena)
        memory.arena =
            mmap(NULL, ARENA_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    size_t taken = ROUND_UP(size, ALIGNMENT) + 4 * KIB;
    if (memory.arena == MAP_FAILED || size > standin_memory_bytes() - memory.allocated_bytes ||
        taken > ARENA_BYTES - memory.arena_used)
        return cudaErrorMemoryAllocation;

    standin_close_memory();
    size_t offset = memory.arena_used;
    char *start = memory.arena + offset;
    memory.arena_used += taken;
    memory.allocated_bytes += size;
    if (standin_number("STANDIN_TRACE", 0))
        fprintf(stderr, "stand-in: device %d holds %zu bytes\n", standin_physical_device(),
                memory.allocated_bytes);
    protect(offset, memory.arena_used, true);
    memset(start, 0xFF, MIN_OF(size, SPOILED_BYTES));
    protect(offset, memory.arena_used, false);
    ASAN_POISON_MEMORY_REGION(start + size, taken - size);
    *devPtr = remember((struct range){start, size, PLACE_DEVICE});
    return cudaSuccess;
}

cudaError_t cudaFree(void *devPtr)
{
    size_t bytes = forget(devPtr, PLACE_DEVICE);
    memory.allocated_bytes -= bytes;
    ASAN_POISON_MEMORY_REGION(devPtr, bytes);
    return bytes > 0 || !devPtr ? standin_refuse_in_capture() : cudaErrorInvalidValue;
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total)
{
    *total = standin_memory_bytes();
    *free = *total - memory.allocated_bytes;
    return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned int flags)
{
    (void)flags;
    cudaError_t refusal = standin_refuse_in_capture();
    if (refusal != cudaSuccess)
        return refusal;
    if (posix_memalign(pHost, ALIGNMENT, size) != 0)
        return cudaErrorMemoryAllocation;
    remember((struct range){*pHost, size, PLACE_PINNED});
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void *ptr)
{
    if (!forget(ptr, PLACE_PINNED))
        return cudaErrorInvalidValue;
    free(ptr);
    return standin_refuse_in_capture();
}

cudaError_t cudaHostRegister(void *ptr, size_t size, unsigned int flags)
{
    (void)flags;
    if (standin_is("STANDIN_MAPPING", "refused"))
        return cudaErrorNotSupported;
    if (find(ptr, 1))
        return cudaErrorHostMemoryAlreadyRegistered;
    remember((struct range){ptr, size, PLACE_REGISTERED});
    return standin_refuse_in_capture();
}

cudaError_t cudaHostUnregister(void *ptr)
{
    memory.progress = NULL;
    standin_unload();
    return forget(ptr, PLACE_REGISTERED) ? cudaSuccess : cudaErrorHostMemoryNotRegistered;
}

cudaError_t cudaHostGetDevicePointer(void **pDevice, void *pHost, unsigned int flags)
{
    if (flags != 0 || !is_pinned(pHost, 1))
        return cudaErrorInvalidValue;
    static struct progress_record elsewhere;
    memory.progress = *pDevice = standin_is("STANDIN_MAPPING", "lost") ? &elsewhere : pHost;
    return cudaSuccess;
}

const struct progress_record *standin_progress(void)
{
    return memory.progress;
}

struct transfer {
    void *destination;
    const void *source; /* or NULL, to fill with `value` */
    int value;
    size_t bytes;
};

static bool run_transfer(void *arguments)
{
    const struct transfer *transfer = arguments;
    standin_open_memory();
    if (transfer->source)
        memcpy(transfer->destination, transfer->source, transfer->bytes);
    else
        memset(transfer->destination, transfer->value, transfer->bytes);
    return true;
}

/* Stricter than the real one, which takes memory that is not pinned but may then block. */
cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    bool from_host = kind == cudaMemcpyHostToDevice || kind == cudaMemcpyHostToHost;
    bool to_host = kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyHostToHost;
    if (!(from_host ? is_pinned : standin_is_on_device)(src, count) ||
        !(to_host ? is_pinned : standin_is_on_device)(dst, count))
        return cudaErrorInvalidValue;
    struct transfer transfer = {dst, src, 0, count};
    return standin_enqueue(stream, run_transfer, &transfer, sizeof(transfer));
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream)
{
    if (!standin_is_on_device(devPtr, count))
        return cudaErrorInvalidValue;
    struct transfer transfer = {devPtr, NULL, value, count};
    return standin_enqueue(stream, run_transfer, &transfer, sizeof(transfer));
}
