/*
 * One kind of the cache's pages, or its slots: who holds them, and which can be found again by the
 * hash of all the tokens up to their end. It only keeps the books; the ranks hold the memory.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "kernels/plan.h"

#define PAGE_NONE UINT32_MAX

/* 128 bits under a secret seed, so that neither chance nor a client can make two prefixes meet. */
struct page_hash {
    uint64_t low;
    uint64_t high;
};

static inline bool page_hash_equals(struct page_hash a, struct page_hash b)
{
    return a.low == b.low && a.high == b.high;
}

struct page_pool;

struct page_pool *pages_create(uint32_t page_count);
void pages_destroy(struct page_pool *pool);
/* Empties the prefix cache. No page may be held. */
void pages_forget(struct page_pool *pool);

/* The pages that nobody holds, cached ones included. */
uint32_t pages_available(const struct page_pool *pool);
/* Holds an available page: a blank one if there is any, else the least recently used. */
uint32_t pages_take(struct page_pool *pool);
void pages_hold(struct page_pool *pool, uint32_t page);
void pages_release(struct page_pool *pool, uint32_t page);
/*
 * Releases a page that is less likely to be wanted than others. Only the latest `limit` such spare
 * pages stay on offer. A page that is held again is no longer spare.
 */
void pages_release_spare(struct page_pool *pool, uint32_t page, uint32_t limit);
uint32_t pages_holders(const struct page_pool *pool, uint32_t page);

/* The hash of a page of `tokens` after `parent`: the page before, or a sequence's root. */
struct page_hash pages_hash(uint64_t seed, struct page_hash parent,
                            const int32_t tokens[PLAN_PAGE_TOKENS]);
/* The page with this hash, not yet held, or PAGE_NONE. */
uint32_t pages_find(const struct page_pool *pool, struct page_hash hash);
/*
 * Offers a page to later requests, under this hash and no other. An equal page that is on offer
 * makes way, unless it is held: then this one is not offered.
 */
void pages_publish(struct page_pool *pool, uint32_t page, struct page_hash hash);
/* Makes a page blank, and so the next to be taken, unless it is held. */
void pages_withdraw(struct page_pool *pool, uint32_t page);
