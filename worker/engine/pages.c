#include "worker/engine/pages.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "common/base/list.h"
#include "common/base/memory.h"

struct page {
    struct list idle; /* in the pool's list while nobody holds it */
    struct list spare;
    struct page_hash hash;
    uint32_t holders;
    uint32_t next_in_bucket;
    bool published;
};

struct page_pool {
    struct page *pages;
    uint32_t page_count;
    uint32_t available;
    /*
     * Taken from the front. Blank pages return there, so the same few are reused and untouched
     * memory stays untouched; cached pages queue at the back.
     */
    struct list idle;
    struct list spare; /* oldest first; they are idle too */
    uint32_t spare_count;
    uint32_t *buckets; /* page_count of them */
};

struct page_pool *pages_create(uint32_t page_count)
{
    struct page_pool *pool = memory_alloc(1, sizeof(*pool));
    pool->pages = memory_alloc(page_count, sizeof(*pool->pages));
    pool->buckets = memory_alloc(page_count, sizeof(*pool->buckets));
    pool->page_count = pool->available = page_count;
    pages_forget(pool);
    return pool;
}

void pages_destroy(struct page_pool *pool)
{
    free(pool->pages);
    free(pool->buckets);
    free(pool);
}

void pages_forget(struct page_pool *pool)
{
    assert(pool->available == pool->page_count);
    list_init(&pool->idle);
    list_init(&pool->spare);
    pool->spare_count = 0;
    for (uint32_t i = 0; i < pool->page_count; i++) {
        list_init(&pool->pages[i].spare);
        pool->pages[i].published = false;
        pool->buckets[i] = PAGE_NONE;
        list_append(&pool->idle, &pool->pages[i].idle);
    }
}

uint32_t pages_available(const struct page_pool *pool)
{
    return pool->available;
}

static uint32_t *bucket_of(const struct page_pool *pool, struct page_hash hash)
{
    return &pool->buckets[hash.low % pool->page_count];
}

static void unpublish(struct page_pool *pool, uint32_t page)
{
    if (!pool->pages[page].published)
        return;
    uint32_t *link = bucket_of(pool, pool->pages[page].hash);
    while (*link != page)
        link = &pool->pages[*link].next_in_bucket;
    *link = pool->pages[page].next_in_bucket;
    pool->pages[page].published = false;
}

static void leave_idle(struct page_pool *pool, struct page *entry)
{
    pool->spare_count -= !list_is_empty(&entry->spare);
    list_remove(&entry->spare);
    list_remove(&entry->idle);
}

uint32_t pages_take(struct page_pool *pool)
{
    assert(pool->available > 0);
    uint32_t page = (uint32_t)(CONTAINER_OF(pool->idle.next, struct page, idle) - pool->pages);
    unpublish(pool, page);
    pages_hold(pool, page);
    return page;
}

void pages_hold(struct page_pool *pool, uint32_t page)
{
    if (pool->pages[page].holders++ > 0)
        return;
    leave_idle(pool, &pool->pages[page]);
    pool->available--;
}

void pages_release(struct page_pool *pool, uint32_t page)
{
    struct page *entry = &pool->pages[page];
    assert(entry->holders > 0);
    if (--entry->holders > 0)
        return;
    list_insert_before(entry->published ? &pool->idle : pool->idle.next, &entry->idle);
    pool->available++;
}

void pages_release_spare(struct page_pool *pool, uint32_t page, uint32_t limit)
{
    struct page *entry = &pool->pages[page];
    pages_release(pool, page);
    if (entry->holders > 0 || !entry->published)
        return;
    list_append(&pool->spare, &entry->spare);
    for (pool->spare_count++; pool->spare_count > limit;) {
        struct page *oldest = CONTAINER_OF(pool->spare.next, struct page, spare);
        pages_withdraw(pool, (uint32_t)(oldest - pool->pages));
    }
}

uint32_t pages_holders(const struct page_pool *pool, uint32_t page)
{
    return pool->pages[page].holders;
}

struct page_hash pages_hash(uint64_t seed, struct page_hash parent,
                            const int32_t tokens[PLAN_PAGE_TOKENS])
{
    struct {
        struct page_hash parent;
        int32_t tokens[PLAN_PAGE_TOKENS];
    } input = {.parent = parent};
    memcpy(input.tokens, tokens, sizeof(input.tokens));
    XXH128_hash_t hash = XXH3_128bits_withSeed(&input, sizeof(input), seed);
    return (struct page_hash){hash.low64, hash.high64};
}

uint32_t pages_find(const struct page_pool *pool, struct page_hash hash)
{
    uint32_t page = *bucket_of(pool, hash);
    while (page != PAGE_NONE && !page_hash_equals(pool->pages[page].hash, hash))
        page = pool->pages[page].next_in_bucket;
    return page;
}

void pages_withdraw(struct page_pool *pool, uint32_t page)
{
    struct page *entry = &pool->pages[page];
    if (entry->holders > 0)
        return;
    unpublish(pool, page);
    leave_idle(pool, entry);
    list_insert_before(pool->idle.next, &entry->idle);
}

void pages_publish(struct page_pool *pool, uint32_t page, struct page_hash hash)
{
    unpublish(pool, page);
    uint32_t equal = pages_find(pool, hash);
    if (equal != PAGE_NONE && pool->pages[equal].holders > 0) {
        pages_withdraw(pool, page);
        return;
    }
    if (equal != PAGE_NONE)
        pages_withdraw(pool, equal);
    struct page *entry = &pool->pages[page];
    entry->published = true;
    entry->hash = hash;
    entry->next_in_bucket = *bucket_of(pool, hash);
    *bucket_of(pool, hash) = page;
}
