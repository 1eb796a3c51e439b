#include "worker/engine/cache.h"

#include <assert.h>
#include <string.h>

#include "common/base/memory.h"
#include "worker/engine/sequence.h"

/* A prefix that is longer by fewer pages is worth neither a snapshot nor a step's wait. */
#define MIN_GAIN 2
/* A guessed snapshot may cost its sequence one more step, and may never be used. */
#define MIN_GUESSED_GAIN 8
/* A chat's next turn may lack this many of a prompt's last tokens, such as an opened thought. */
#define PROMPT_END_TOKENS 8
/* In a model with full layers, at most one in so many idle window pages is spare. */
#define SPARE_SHARE 4

uint32_t cache_longest_sequence(const struct cache_config *config)
{
    uint32_t pages = config->counts[CACHE_FULL_PAGES];
    if (config->window && config->counts[CACHE_WINDOW_PAGES] <= cache_pages_behind(config->window))
        pages = MIN_OF(pages, config->counts[CACHE_WINDOW_PAGES]);
    return pages * PLAN_PAGE_TOKENS;
}

void cache_init(struct cache *cache, const struct cache_config *config)
{
    assert(config->counts[CACHE_FULL_PAGES] > 0);
    assert((config->counts[CACHE_WINDOW_PAGES] > 0) == (config->window > 0));
    *cache = (struct cache){.config = *config};
    for (size_t kind = 0; kind < CACHE_KINDS; kind++)
        cache->pools[kind] = config->counts[kind] ? pages_create(config->counts[kind]) : NULL;
}

void cache_free(struct cache *cache)
{
    for (size_t kind = 0; kind < CACHE_KINDS; kind++) {
        if (cache->pools[kind])
            pages_destroy(cache->pools[kind]);
    }
}

void cache_forget(struct cache *cache)
{
    for (size_t kind = 0; kind < CACHE_KINDS; kind++) {
        if (cache->pools[kind])
            pages_forget(cache->pools[kind]);
    }
}

static uint32_t available(const struct cache *cache, enum cache_kind kind)
{
    return cache->pools[kind] ? pages_available(cache->pools[kind]) : 0;
}

uint32_t cache_held(const struct cache *cache, enum cache_kind kind)
{
    return cache->config.counts[kind] - available(cache, kind);
}

/* Hashes */

/* Of the tokens before a boundary. It names the page that ends there, and the snapshot there. */
static struct page_hash hash_at(const struct cache *cache, struct sequence *sequence,
                                uint32_t boundary)
{
    struct cache_holding *held = &sequence->held;
    assert(boundary > 0 && boundary * PLAN_PAGE_TOKENS <= sequence->token_count);
    held->hashes = memory_grow(held->hashes, &held->hash_capacity, boundary, sizeof(*held->hashes));
    for (; held->hash_count < boundary; held->hash_count++) {
        uint32_t i = held->hash_count;
        held->hashes[i] =
            pages_hash(cache->config.hash_seed, i > 0 ? held->hashes[i - 1] : sequence->root_hash,
                       sequence->tokens + (size_t)i * PLAN_PAGE_TOKENS);
    }
    return held->hashes[boundary - 1];
}

/* What a sequence lets go of before it is known to be sound waits under a hash that none seeks. */
static struct page_hash private_hash_at(const struct cache *cache, struct sequence *sequence,
                                        uint32_t boundary)
{
    struct page_hash hash = hash_at(cache, sequence, boundary);
    hash.high ^= sequence->held.admission;
    return hash;
}

static uint32_t find(const struct cache *cache, enum cache_kind kind, struct page_hash hash)
{
    return cache->pools[kind] ? pages_find(cache->pools[kind], hash) : PAGE_NONE;
}

/* Page tables */

static void append(struct page_table *table, uint32_t page)
{
    table->pages = memory_grow(table->pages, &table->capacity, table->end + 1, sizeof(page));
    table->pages[table->end++] = page;
}

static void hold_found(struct cache *cache, enum cache_kind kind, struct sequence *sequence,
                       struct page_table *table, uint32_t end)
{
    while (table->end < end) {
        uint32_t page = find(cache, kind, hash_at(cache, sequence, table->end + 1));
        pages_hold(cache->pools[kind], page);
        append(table, page);
    }
}

/* Last page first, so that a prefix outlives its continuations in the cache. */
static void release_table(struct page_pool *pool, struct page_table *table)
{
    while (table->end > table->first)
        pages_release(pool, table->pages[--table->end]);
    table->first = table->end = 0;
}

/* Returns the entry that position 0 would have. */
static int32_t list_pages(struct plan *plan, const struct page_table *table, uint32_t first,
                          uint32_t end)
{
    uint32_t entry = plan->header->page_entry_count;
    assert(first >= table->first && end <= table->end);
    assert(entry + end - first <= plan->limits.page_entries);
    memcpy(plan->page_entries + entry, table->pages + first, (end - first) * sizeof(*table->pages));
    plan->header->page_entry_count += end - first;
    return (int32_t)entry - (int32_t)first;
}

/* The first page that is read after a boundary. */
static uint32_t window_start(const struct cache *cache, uint32_t boundary)
{
    return boundary - MIN_OF(boundary, cache_pages_behind(cache->config.window));
}

/* Coming and going */

/* The row that yields the next report has to be computed. */
static uint32_t last_usable_boundary(const struct sequence *sequence)
{
    return (sequence->next_reported - 1) / PLAN_PAGE_TOKENS;
}

/* The furthest boundary to start at. The full pages alone go as far as `fork`. */
static uint32_t find_start(const struct cache *cache, struct sequence *sequence, uint32_t *fork)
{
    uint32_t start = 0;
    uint32_t last_gap = 0; /* the end of the last window page that is missing */
    for (*fork = 0; cache->config.prefix_caching && *fork < last_usable_boundary(sequence);) {
        struct page_hash hash = hash_at(cache, sequence, *fork + 1);
        if (find(cache, CACHE_FULL_PAGES, hash) == PAGE_NONE)
            break;
        ++*fork;
        if (cache->config.window && find(cache, CACHE_WINDOW_PAGES, hash) == PAGE_NONE)
            last_gap = *fork;
        if ((last_gap == 0 || last_gap <= window_start(cache, *fork)) &&
            (!cache->pools[CACHE_SLOTS] || find(cache, CACHE_SLOTS, hash) != PAGE_NONE))
            start = *fork;
    }
    return start;
}

static void choose_checkpoints(const struct cache *cache, struct sequence *sequence, uint32_t start,
                               uint32_t fork)
{
    uint32_t *checkpoints = sequence->held.checkpoints;
    uint32_t prompt_end =
        (sequence->prompt_count - MIN_OF(sequence->prompt_count, PROMPT_END_TOKENS)) /
        PLAN_PAGE_TOKENS;
    uint32_t guess = prompt_end * 3 / 4;
    uint32_t least_gain = cache->pools[CACHE_SLOTS] ? MIN_GUESSED_GAIN : MIN_GAIN;
    checkpoints[CHECKPOINT_START] = start;
    checkpoints[CHECKPOINT_FORK] = fork >= start + MIN_GAIN ? fork : 0;
    checkpoints[CHECKPOINT_GUESS] = guess >= fork + least_gain ? guess : 0;
    checkpoints[CHECKPOINT_PROMPT_END] = prompt_end;
}

void cache_hold_prefix(struct cache *cache, struct sequence *sequence)
{
    struct cache_holding *held = &sequence->held;
    uint32_t fork;
    uint32_t start = find_start(cache, sequence, &fork);
    if (cache->config.prefix_caching)
        choose_checkpoints(cache, sequence, start, fork);
    sequence->computed = start * PLAN_PAGE_TOKENS;
    held->admission = ++cache->admissions;
    held->published = start;
    held->is_spoiled = false;
    held->slot = held->starting_slot = held->snapshot_slot = PAGE_NONE;

    hold_found(cache, CACHE_FULL_PAGES, sequence, &held->full, start);
    if (cache->config.window) {
        held->window.first = held->window.end = window_start(cache, start);
        hold_found(cache, CACHE_WINDOW_PAGES, sequence, &held->window, start);
    }
    if (cache->pools[CACHE_SLOTS] && start > 0) {
        held->starting_slot = find(cache, CACHE_SLOTS, hash_at(cache, sequence, start));
        pages_hold(cache->pools[CACHE_SLOTS], held->starting_slot);
    }
}

uint32_t cache_find_prefix(const struct cache *cache, struct sequence *sequence)
{
    uint32_t fork;
    return find_start(cache, sequence, &fork) * PLAN_PAGE_TOKENS;
}

bool cache_expects_more(const struct cache *cache, struct sequence *sequence,
                        struct sequence *other, uint32_t least_gain)
{
    uint32_t wanted =
        sequence->computed / PLAN_PAGE_TOKENS + MAX_OF(MIN_GAIN, least_gain / PLAN_PAGE_TOKENS);
    return cache->config.prefix_caching && wanted <= last_usable_boundary(sequence) &&
           wanted > other->held.published && wanted * PLAN_PAGE_TOKENS <= sequence_goal(other) &&
           page_hash_equals(hash_at(cache, sequence, wanted), hash_at(cache, other, wanted));
}

uint32_t cache_pages_lacking(const struct cache *cache, const struct sequence *sequence)
{
    uint32_t wanted =
        DIVIDE_UP(sequence_goal(sequence), PLAN_PAGE_TOKENS) - sequence->held.full.end;
    return wanted - MIN_OF(wanted, available(cache, CACHE_FULL_PAGES));
}

/* What a sequence shares is a prefix. */
uint32_t cache_pages_owned(const struct cache *cache, const struct sequence *sequence,
                           uint32_t most)
{
    const struct page_table *table = &sequence->held.full;
    uint32_t count = 0;
    while (count < MIN_OF(most, table->end) &&
           pages_holders(cache->pools[CACHE_FULL_PAGES], table->pages[table->end - 1 - count]) == 1)
        count++;
    return count;
}

bool cache_grow(struct cache *cache, struct sequence *sequence)
{
    const struct cache_config *config = &cache->config;
    struct cache_holding *held = &sequence->held;
    uint32_t end = DIVIDE_UP(sequence_goal(sequence), PLAN_PAGE_TOKENS);
    /* A prompt takes its whole window at once, lest it be preempted halfway for want of it. */
    uint32_t window_pages =
        config->window ? cache_window_limit(config->window, config->step_tokens) : 0;
    window_pages = MIN_OF(window_pages, config->counts[CACHE_WINDOW_PAGES]);
    uint32_t window_end = MIN_OF(end, held->window.first + window_pages);
    bool lacks_slot = cache->pools[CACHE_SLOTS] && held->slot == PAGE_NONE;
    if (end - held->full.end > available(cache, CACHE_FULL_PAGES) ||
        window_end - held->window.end > available(cache, CACHE_WINDOW_PAGES) ||
        lacks_slot > available(cache, CACHE_SLOTS))
        return false;

    while (held->full.end < end)
        append(&held->full, pages_take(cache->pools[CACHE_FULL_PAGES]));
    while (held->window.end < window_end)
        append(&held->window, pages_take(cache->pools[CACHE_WINDOW_PAGES]));
    if (lacks_slot)
        held->slot = pages_take(cache->pools[CACHE_SLOTS]);
    return true;
}

static void release_slot(struct cache *cache, uint32_t *slot)
{
    if (*slot != PAGE_NONE)
        pages_release(cache->pools[CACHE_SLOTS], *slot);
    *slot = PAGE_NONE;
}

static void withdraw(struct cache *cache, enum cache_kind kind, struct page_hash hash)
{
    uint32_t page = find(cache, kind, hash);
    if (page != PAGE_NONE)
        pages_withdraw(cache->pools[kind], page);
}

void cache_release(struct cache *cache, struct sequence *sequence)
{
    struct cache_holding *held = &sequence->held;
    if (held->admission == 0)
        return;
    uint32_t computed = sequence->computed / PLAN_PAGE_TOKENS;
    for (uint32_t at = held->published + 1; cache->config.prefix_caching && at <= computed; at++) {
        withdraw(cache, CACHE_WINDOW_PAGES, private_hash_at(cache, sequence, at));
        withdraw(cache, CACHE_SLOTS, private_hash_at(cache, sequence, at));
    }
    release_table(cache->pools[CACHE_FULL_PAGES], &held->full);
    release_table(cache->pools[CACHE_WINDOW_PAGES], &held->window);
    release_slot(cache, &held->starting_slot);
    release_slot(cache, &held->snapshot_slot);
    release_slot(cache, &held->slot);
    held->admission = sequence->computed = 0;
}

/* Snapshots */

/* The first boundary after `boundary` where the sequence would leave a snapshot, or 0. */
static uint32_t next_snapshot(const struct cache *cache, const struct sequence *sequence,
                              uint32_t boundary)
{
    uint32_t idle = available(cache, CACHE_SLOTS);
    if (idle == 0 || !cache->config.prefix_caching)
        return 0;
    /*
     * Nobody knows where an answer will end, so one snapshot follows it. With few slots idle, those
     * would push all others out of the cache.
     */
    uint32_t next = sequence_goal(sequence) / PLAN_PAGE_TOKENS;
    if (next <= boundary || next * PLAN_PAGE_TOKENS <= sequence->prompt_count ||
        idle < 2 * cache_held(cache, CACHE_SLOTS))
        next = 0;
    for (size_t i = 0; i < CHECKPOINT_COUNT; i++) {
        uint32_t checkpoint = sequence->held.checkpoints[i];
        if (checkpoint > boundary && (next == 0 || checkpoint < next))
            next = checkpoint;
    }
    return next;
}

static void plan_slots(struct cache *cache, struct sequence *sequence, struct plan_sequence *run)
{
    struct cache_holding *held = &sequence->held;
    run->state_from = held->starting_slot != PAGE_NONE ? held->starting_slot : held->slot;
    run->state_to = held->slot;

    uint32_t boundary = next_snapshot(cache, sequence, run->first_position / PLAN_PAGE_TOKENS);
    uint32_t position = boundary * PLAN_PAGE_TOKENS;
    if (boundary == 0 || position > run->first_position + run->row_count)
        return;
    if (position > sequence->prompt_count) {
        if (held->answer_boundary > 0)
            withdraw(cache, CACHE_SLOTS, hash_at(cache, sequence, held->answer_boundary));
        held->answer_boundary = boundary;
    }
    held->snapshot_boundary = boundary;
    run->snapshot_to = held->snapshot_slot = pages_take(cache->pools[CACHE_SLOTS]);
    run->snapshot_rows = position - run->first_position;
}

/* Runs */

uint32_t cache_limit_run(const struct cache *cache, const struct sequence *sequence, uint32_t end)
{
    if (cache->config.window)
        end = MIN_OF(end, sequence->held.window.end * PLAN_PAGE_TOKENS);
    /* A run takes at most one snapshot. */
    uint32_t first = next_snapshot(cache, sequence, sequence->computed / PLAN_PAGE_TOKENS);
    uint32_t second = first > 0 ? next_snapshot(cache, sequence, first) : 0;
    return second > 0 && second * PLAN_PAGE_TOKENS <= end ? first * PLAN_PAGE_TOKENS : end;
}

void cache_plan_run(struct cache *cache, struct sequence *sequence, struct plan *plan,
                    struct plan_sequence *run)
{
    const struct cache_config *config = &cache->config;
    uint32_t end = DIVIDE_UP(run->first_position + run->row_count, PLAN_PAGE_TOKENS);
    if (!config->lacks_full_layers)
        run->first_page_entry = (uint32_t)list_pages(plan, &sequence->held.full, 0, end);
    if (config->window) {
        uint32_t first_seen = run->first_position - MIN_OF(run->first_position, config->window - 1);
        run->first_window_entry =
            list_pages(plan, &sequence->held.window, first_seen / PLAN_PAGE_TOKENS, end);
    }
    if (cache->pools[CACHE_SLOTS])
        plan_slots(cache, sequence, run);
}

static bool is_before_checkpoint(const struct cache *cache, const struct cache_holding *held,
                                 uint32_t index)
{
    for (size_t i = 0; i < CHECKPOINT_COUNT; i++) {
        if (index < held->checkpoints[i] && index >= window_start(cache, held->checkpoints[i]))
            return true;
    }
    return false;
}

static uint32_t spare_limit(const struct cache *cache)
{
    /* Full pages hold far more tokens, which are of no use once their checkpoints are pushed out.
     */
    uint32_t share = cache->config.lacks_full_layers ? 1 : SPARE_SHARE;
    uint32_t limit = available(cache, CACHE_WINDOW_PAGES) / share;
    return cache->config.prefix_caching ? MIN_OF(limit, cache->config.spare_pages) : 0;
}

/* The pages that are not kept are the next to be taken, so a window goes round in the same few. */
static void slide_window(struct cache *cache, struct sequence *sequence)
{
    struct page_pool *pool = cache->pools[CACHE_WINDOW_PAGES];
    struct cache_holding *held = &sequence->held;
    uint32_t first = window_start(cache, sequence->computed / PLAN_PAGE_TOKENS);
    for (; held->window.first < first; held->window.first++) {
        uint32_t index = held->window.first;
        uint32_t page = held->window.pages[index];
        bool is_needed = is_before_checkpoint(cache, held, index);
        /* Others share a sequence's beginning sooner than its end, which must not push that out. */
        uint32_t limit = spare_limit(cache);
        bool is_kept = is_needed || index < held->checkpoints[CHECKPOINT_START] + limit;
        if (is_kept && index >= held->published)
            pages_publish(pool, page, private_hash_at(cache, sequence, index + 1));
        if (is_kept && !is_needed)
            pages_release_spare(pool, page, limit);
        else
            pages_release(pool, page);
        if (!is_kept)
            pages_withdraw(pool, page);
    }
}

void cache_commit_run(struct cache *cache, struct sequence *sequence, uint32_t row_count)
{
    struct cache_holding *held = &sequence->held;
    sequence->computed += row_count;
    if (held->snapshot_slot != PAGE_NONE)
        pages_publish(cache->pools[CACHE_SLOTS], held->snapshot_slot,
                      private_hash_at(cache, sequence, held->snapshot_boundary));
    release_slot(cache, &held->starting_slot);
    release_slot(cache, &held->snapshot_slot);
    if (cache->config.window)
        slide_window(cache, sequence);
}

static void make_public(struct cache *cache, enum cache_kind kind, struct sequence *sequence,
                        uint32_t boundary)
{
    uint32_t page = find(cache, kind, private_hash_at(cache, sequence, boundary));
    if (page != PAGE_NONE)
        pages_publish(cache->pools[kind], page, hash_at(cache, sequence, boundary));
}

void cache_publish(struct cache *cache, struct sequence *sequence, uint32_t sound_positions)
{
    struct cache_holding *held = &sequence->held;
    if (!cache->config.prefix_caching || held->is_spoiled)
        return;
    while (held->published < sound_positions / PLAN_PAGE_TOKENS) {
        uint32_t index = held->published++;
        struct page_hash hash = hash_at(cache, sequence, index + 1);
        pages_publish(cache->pools[CACHE_FULL_PAGES], held->full.pages[index], hash);
        if (index < held->window.first)
            make_public(cache, CACHE_WINDOW_PAGES, sequence, index + 1);
        else if (cache->config.window)
            pages_publish(cache->pools[CACHE_WINDOW_PAGES], held->window.pages[index], hash);
        make_public(cache, CACHE_SLOTS, sequence, index + 1);
    }
}
