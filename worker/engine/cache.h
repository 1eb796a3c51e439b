/*
 * What sequences remember, and what they leave for later ones. It only keeps the books.
 *
 * There are three kinds of memory, each with its own pool. Full attention keeps a page for every
 * 16 positions. Windowed attention keeps only the pages that its next rows see. Recurrent layers
 * keep one slot, which each run overwrites.
 *
 * A sequence can start at a page boundary if the cache has the full pages up to there, the window's
 * pages before it, and a snapshot of a slot at it. The last two are too large to keep everywhere,
 * so a sequence leaves them at its checkpoints and at its end. Other pages that a window has passed
 * are spare: a limited number of them stay, for a sequence that starts where nobody foresaw.
 */
#pragma once

#include "common/base/macros.h"
#include "worker/engine/pages.h"

/* In the order of enum model_mixer. */
enum cache_kind {
    CACHE_FULL_PAGES,
    CACHE_WINDOW_PAGES,
    CACHE_SLOTS,
    CACHE_KINDS,
};

struct cache_config {
    uint32_t counts[CACHE_KINDS]; /* 0 of window pages or slots, if no layer uses them */
    uint32_t window;
    uint32_t step_tokens;
    uint32_t spare_pages; /* the most to keep */
    /* No later layer remembers for good, so a NaN can fade before it reaches any wanted logits. */
    bool ends_in_window;
    /* The full pages then have no memory, and only record which prefixes have been seen. */
    bool lacks_full_layers;
    bool prefix_caching;
    uint64_t hash_seed;
};

struct cache {
    struct cache_config config;
    struct page_pool *pools[CACHE_KINDS]; /* NULL where the count is 0 */
    uint64_t admissions;
};

/* Page boundaries where a later sequence is likely to start. */
enum cache_checkpoint {
    CHECKPOINT_START,      /* where this one did */
    CHECKPOINT_FORK,       /* where it leaves the tokens that others have had */
    CHECKPOINT_GUESS,      /* late in its prompt, for the first that forks from it */
    CHECKPOINT_PROMPT_END, /* for the same prompt, or the next turn of a chat */
    CHECKPOINT_COUNT,
};

/* Position p lives in pages[p / PLAN_PAGE_TOKENS]. Those from `first` up to `end` are held. */
struct page_table {
    uint32_t *pages;
    size_t capacity;
    uint32_t first;
    uint32_t end;
};

/* One sequence's part of the cache. Boundaries count pages, and one of 0 stands for none. */
struct cache_holding {
    uint64_t admission; /* which no other has; 0 while it holds nothing */
    struct page_table full;
    struct page_table window;
    uint32_t slot;          /* these three may be PAGE_NONE */
    uint32_t starting_slot; /* the snapshot that its first run reads */
    uint32_t snapshot_slot; /* the one that the planned run writes */
    uint32_t snapshot_boundary;
    uint32_t answer_boundary; /* of its latest snapshot past the prompt */
    uint32_t checkpoints[CHECKPOINT_COUNT];
    uint32_t published;       /* the boundary up to which others may use what it has computed */
    bool is_spoiled;          /* it has computed a NaN, and offers no more */
    struct page_hash *hashes; /* of its first pages, as far as they have been needed */
    size_t hash_capacity;
    uint32_t hash_count;
};

struct sequence;

/* The pages before a boundary that the rows after it see. */
static inline uint32_t cache_pages_behind(uint32_t window)
{
    return DIVIDE_UP(window - 1, PLAN_PAGE_TOKENS);
}

/* The most window pages that a sequence holds: a window, and a step that may start mid-page. */
static inline uint32_t cache_window_limit(uint32_t window, uint32_t step_tokens)
{
    return cache_pages_behind(window) + DIVIDE_UP(step_tokens - 1, PLAN_PAGE_TOKENS) + 1;
}

/* The most positions that a sequence can have, when it runs alone. */
uint32_t cache_longest_sequence(const struct cache_config *config);

void cache_init(struct cache *cache, const struct cache_config *config);
void cache_free(struct cache *cache);
/* Empties the prefix cache. Nothing may be held. */
void cache_forget(struct cache *cache);
uint32_t cache_held(const struct cache *cache, enum cache_kind kind);

/* Holds the longest prefix that the cache has, and sets `computed`. cache_grow() comes next. */
void cache_hold_prefix(struct cache *cache, struct sequence *sequence);
/* The tokens that cache_hold_prefix() would find now. */
uint32_t cache_find_prefix(const struct cache *cache, struct sequence *sequence);
/* Whether its prefix would be `least_gain` tokens longer once `other` has computed all it knows. */
bool cache_expects_more(const struct cache *cache, struct sequence *sequence,
                        struct sequence *other, uint32_t least_gain);
/* How many more full pages cache_grow() would need than are available. */
uint32_t cache_pages_lacking(const struct cache *cache, const struct sequence *sequence);
/* How many full pages cache_release() would make available, counted no further than `most`. */
uint32_t cache_pages_owned(const struct cache *cache, const struct sequence *sequence,
                           uint32_t most);
/* Takes all that its known tokens still lack, or nothing if that is not available. */
bool cache_grow(struct cache *cache, struct sequence *sequence);
/* Gives up all that it holds, and sets `computed` to 0. */
void cache_release(struct cache *cache, struct sequence *sequence);

/* Where a run that would go up to `end` has to stop. It keeps at least one of its rows. */
uint32_t cache_limit_run(const struct cache *cache, const struct sequence *sequence, uint32_t end);
/* Adds the pages and slots to a run whose rows are set. */
void cache_plan_run(struct cache *cache, struct sequence *sequence, struct plan *plan,
                    struct plan_sequence *run);
/* The run is done: advances `computed`, and gives back what no later run reads. */
void cache_commit_run(struct cache *cache, struct sequence *sequence, uint32_t row_count);
/* Offers others what it has computed of the first `sound_positions`. */
void cache_publish(struct cache *cache, struct sequence *sequence, uint32_t sound_positions);
