/*
 * Divides a worker's cache memory among full pages, window pages and slots.
 *
 * Many short sequences fill window pages and slots, and a few long ones fill full pages. So the
 * kinds get equal shares, and what one cannot use goes to the others. Full pages take more where
 * one whole context needs it.
 */
#pragma once

#include "worker/engine/cache.h"

struct cache_demand {
    uint64_t unit_bytes[CACHE_KINDS]; /* of a page or a slot, over all layers and ranks; or 0 */
    uint32_t window;
    uint32_t positions; /* of one context */
    uint32_t sequences;
    uint32_t step_tokens;
    uint64_t spare_bytes; /* the most for pages that windows have passed */
    bool ends_in_window;
    bool prefix_caching;
    bool positions_were_given; /* one context comes first, whatever that leaves for the rest */
    bool bytes_were_given;     /* use them all, even if the running sequences never could */
};

uint64_t cache_split_bytes(const struct cache_demand *demand, const uint32_t counts[CACHE_KINDS]);
/* The least that can be split: one page of each kind, and one slot. */
uint64_t cache_split_least_bytes(const struct cache_demand *demand);
/* Enough for one whole context. */
uint64_t cache_split_context_bytes(const struct cache_demand *demand);

/* The config has no hash seed yet. */
struct cache_config cache_split(const struct cache_demand *demand, uint64_t bytes);
/* The most sequences to run at once, so that some slots are left for snapshots. */
uint32_t cache_split_sequences(const struct cache_demand *demand,
                               const struct cache_config *config);
