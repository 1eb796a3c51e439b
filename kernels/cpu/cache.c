/* The KV cache of one layer. Its pages take memory only once they are written. */
#include <assert.h>

#include "kernels/cpu/device.h"

/* Maps the memory anew, with every page `bytes` longer. */
static bool widen(struct cpu_cache_memory *memory, uint32_t page_count, size_t bytes,
                  struct error *error)
{
    struct cpu_cache_memory wider = {.arena.huge_pages = true,
                                     .page_bytes = memory->page_bytes + bytes,
                                     .page_count = MAX_OF(memory->page_count, page_count)};
    /* At a round stride, one head's pages would all fall in the same few sets of the caches. */
    bool is_round = wider.page_bytes % (16 * KIB) == 0;
    wider.stride = wider.page_bytes + (is_round ? MIN_OF(wider.page_bytes / 32, 4 * KIB) : 0);
    /* First, so that a system which counts its commitments never counts both. */
    cpu_arena_free(&memory->arena);
    wider.start =
        cpu_arena_take(&wider.arena, wider.page_count, wider.stride, "the KV cache", error);
    *memory = wider;
    return wider.start != NULL;
}

struct backend_cache *cpu_cache_create(struct backend *backend, bool windowed, uint32_t page_count,
                                       uint32_t kv_heads, uint32_t head_size, struct error *error)
{
    if (head_size == 0 || head_size % 2 != 0 || head_size > BLOCK_MAX_HEAD_SIZE) {
        error_format(error, "the head size must be even and from 2 to %d, not %u",
                     BLOCK_MAX_HEAD_SIZE, head_size);
        return NULL;
    }
    struct backend_cache *cache =
        cpu_arena_take(&backend->memory, 1, sizeof(*cache), "the KV cache", error);
    if (!cache)
        return NULL;
    struct cpu_cache_memory *memory = windowed ? &backend->window_caches : &backend->caches;
    size_t element_bytes = PLAN_PAGE_TOKENS * sizeof(uint16_t);
    *cache = (struct backend_cache){
        .memory = memory,
        .offset = memory->page_bytes,
        .key_bytes = head_size * element_bytes,
        .page_bytes = (head_size + ROUND_UP(head_size, CPU_LANES)) * element_bytes,
        .page_count = page_count,
        .kv_heads = kv_heads,
        .head_size = head_size,
        .windowed = windowed,
    };
    return widen(memory, page_count, kv_heads * cache->page_bytes, error) ? cache : NULL;
}

char *cpu_cache_page(const struct backend_cache *cache, const struct plan *plan,
                     const struct plan_sequence *sequence, uint32_t kv_head, uint32_t position)
{
    int64_t entry = position / PLAN_PAGE_TOKENS;
    entry += cache->windowed ? sequence->first_window_entry : (int64_t)sequence->first_page_entry;
    assert(entry >= 0 && entry < plan->limits.page_entries);
    uint32_t page = plan->page_entries[entry];
    assert(page < cache->page_count && kv_head < cache->kv_heads);
    return cache->memory->start + page * cache->memory->stride + cache->offset +
           kv_head * cache->page_bytes;
}
