#include "worker/engine/cache_split.h"

#include <assert.h>

#define MAX_COUNT (INT32_MAX / PLAN_PAGE_TOKENS)
/* Full pages without memory still cost the scheduler some 70 bytes each. */
#define MAX_EMPTY_PAGES (1 << 18)
/* The windows and slots that are worth having for each sequence: its own, and cached ones. */
#define CACHED_COPIES 4
#define MIN_CACHED_SEQUENCES 16

struct counts {
    uint32_t of[CACHE_KINDS];
};

uint64_t cache_split_bytes(const struct cache_demand *demand, const uint32_t counts[CACHE_KINDS])
{
    uint64_t bytes = 0;
    for (size_t kind = 0; kind < CACHE_KINDS; kind++)
        bytes += counts[kind] * demand->unit_bytes[kind];
    return bytes;
}

static uint32_t context_pages(const struct cache_demand *demand)
{
    return DIVIDE_UP(demand->positions, PLAN_PAGE_TOKENS);
}

/* The least in which one sequence of so many pages can run. */
static struct counts one_sequence(const struct cache_demand *demand, uint32_t pages)
{
    return (struct counts){{
        [CACHE_FULL_PAGES] = pages,
        [CACHE_WINDOW_PAGES] =
            demand->window ? MIN_OF(pages, cache_pages_behind(demand->window) + 1) : 0,
        [CACHE_SLOTS] = demand->unit_bytes[CACHE_SLOTS] > 0,
    }};
}

static uint64_t one_sequence_bytes(const struct cache_demand *demand, uint32_t pages)
{
    struct counts counts = one_sequence(demand, pages);
    return cache_split_bytes(demand, counts.of);
}

uint64_t cache_split_least_bytes(const struct cache_demand *demand)
{
    return one_sequence_bytes(demand, 1);
}

uint64_t cache_split_context_bytes(const struct cache_demand *demand)
{
    uint64_t bytes = one_sequence_bytes(demand, context_pages(demand));
    bool is_shared = demand->window > 0 || demand->unit_bytes[CACHE_SLOTS] > 0;
    return is_shared ? DIVIDE_UP(bytes, 3) * 4 : bytes;
}

/* Unless it was asked for, one context leaves a quarter of the bytes, so that others can run. */
static struct counts longest_sequence(const struct cache_demand *demand, uint64_t bytes)
{
    uint32_t high = context_pages(demand);
    if (demand->positions_were_given && one_sequence_bytes(demand, high) <= bytes)
        return one_sequence(demand, high);
    uint32_t low = 1;
    while (low < high) {
        uint32_t middle = high - (high - low) / 2;
        if (one_sequence_bytes(demand, middle) <= bytes &&
            middle * demand->unit_bytes[CACHE_FULL_PAGES] <= bytes / 4 * 3)
            low = middle;
        else
            high = middle - 1;
    }
    return one_sequence(demand, low);
}

static struct counts most_useful(const struct cache_demand *demand)
{
    uint64_t pages = (uint64_t)demand->sequences * context_pages(demand);
    uint64_t copies = demand->prefix_caching
                          ? CACHED_COPIES * MAX_OF(demand->sequences, MIN_CACHED_SEQUENCES)
                          : demand->sequences;
    /* The prompts that are under way have at most two steps' pages ahead of them. */
    uint64_t ahead = 2 * (uint64_t)DIVIDE_UP(demand->step_tokens, PLAN_PAGE_TOKENS);
    uint64_t windows =
        demand->window ? copies * (cache_pages_behind(demand->window) + 2) + ahead : 0;
    if (demand->unit_bytes[CACHE_FULL_PAGES] == 0) /* then no other part could use the rest */
        windows = pages;
    uint64_t most[CACHE_KINDS] = {pages, windows, copies};
    struct counts counts = {0};
    bool takes_the_rest = demand->bytes_were_given;
    for (size_t kind = 0; kind < CACHE_KINDS; kind++) {
        if (demand->unit_bytes[kind] == 0)
            continue;
        counts.of[kind] = takes_the_rest ? MAX_COUNT : (uint32_t)MIN_OF(most[kind], MAX_COUNT);
        takes_the_rest = false;
    }
    return counts;
}

/* Each kind gets `share` bytes, within its bounds. */
static struct counts deal(const struct cache_demand *demand, uint64_t share, struct counts least,
                          struct counts most)
{
    struct counts counts = least;
    for (size_t kind = 0; kind < CACHE_KINDS; kind++) {
        if (demand->unit_bytes[kind] == 0)
            continue;
        uint64_t count = MIN_OF(share / demand->unit_bytes[kind], most.of[kind]);
        /* A window page is of no use without its full page. */
        if (kind == CACHE_WINDOW_PAGES && demand->unit_bytes[CACHE_FULL_PAGES] > 0)
            count = MIN_OF(count, counts.of[CACHE_FULL_PAGES]);
        counts.of[kind] = (uint32_t)MAX_OF(count, least.of[kind]);
    }
    return counts;
}

struct cache_config cache_split(const struct cache_demand *demand, uint64_t bytes)
{
    assert(bytes >= cache_split_least_bytes(demand));
    struct counts least = longest_sequence(demand, bytes);
    struct counts most = most_useful(demand);
    uint64_t low = 0;
    for (uint64_t high = bytes; low < high;) {
        uint64_t middle = high - (high - low) / 2;
        struct counts counts = deal(demand, middle, least, most);
        if (cache_split_bytes(demand, counts.of) <= bytes)
            low = middle;
        else
            high = middle - 1;
    }

    struct counts counts = deal(demand, low, least, most);
    uint64_t page_bytes = demand->unit_bytes[CACHE_FULL_PAGES];
    uint64_t pages = counts.of[CACHE_FULL_PAGES];
    if (page_bytes > 0) /* which also take what is too little for one more slot */
        pages = MIN_OF(pages + (bytes - cache_split_bytes(demand, counts.of)) / page_bytes,
                       most.of[CACHE_FULL_PAGES]);
    else if (cache_split_least_bytes(demand) == 0) /* an encoder's, which remember nothing */
        pages = MIN_OF((uint64_t)demand->sequences * context_pages(demand), MAX_EMPTY_PAGES);
    else
        pages = MAX_OF(MAX_EMPTY_PAGES, context_pages(demand));
    uint64_t spare_pages =
        demand->window ? demand->spare_bytes / demand->unit_bytes[CACHE_WINDOW_PAGES] : 0;
    return (struct cache_config){
        .counts = {(uint32_t)pages, counts.of[CACHE_WINDOW_PAGES], counts.of[CACHE_SLOTS]},
        .lacks_full_layers = page_bytes == 0,
        .window = demand->window,
        .step_tokens = demand->step_tokens,
        .spare_pages = (uint32_t)MIN_OF(spare_pages, MAX_COUNT),
        .ends_in_window = demand->ends_in_window,
        .prefix_caching = demand->prefix_caching,
    };
}

uint32_t cache_split_sequences(const struct cache_demand *demand, const struct cache_config *config)
{
    uint32_t slots = config->counts[CACHE_SLOTS];
    if (slots == 0)
        return demand->sequences;
    return MIN_OF(demand->sequences, slots - (config->prefix_caching ? slots / 4 : 0));
}
