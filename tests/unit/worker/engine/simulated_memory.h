/*
 * A model's memory, for test_simulation.c. Each position of a page, and each slot, holds a hash of
 * all the tokens up to there. So whatever is lost, stale or shared wrongly shows when it is read.
 */
#pragma once

#include "tests/support/unit.h"

#include "common/base/random.h"
#include "worker/engine/cache.h"

#define MAX_PAGES 40
#define MAX_SLOTS 12

struct memory {
    struct cache_config config;
    uint64_t pages[2][MAX_PAGES][PLAN_PAGE_TOKENS]; /* by enum cache_kind */
    uint64_t slots[MAX_SLOTS];
};

/* What a run should find and leave: contexts[p] is the hash of the tokens before position p. */
struct memory_run {
    const struct plan_sequence *planned;
    const uint64_t *contexts;
    bool is_spoiled; /* it writes wrong values, and may read them */
};

static inline void memory_scramble(struct memory *memory)
{
    memset(memory->pages, 0xA5, sizeof(memory->pages));
    memset(memory->slots, 0xA5, sizeof(memory->slots));
}

static inline bool memory_has(const struct memory *memory, enum cache_kind kind)
{
    return kind == CACHE_FULL_PAGES ? !memory->config.lacks_full_layers
                                    : memory->config.counts[kind] > 0;
}

static inline uint32_t memory_first_seen(const struct memory *memory, enum cache_kind kind,
                                         const struct plan_sequence *run)
{
    uint32_t window = kind == CACHE_WINDOW_PAGES ? memory->config.window : UINT32_MAX;
    return run->first_position - MIN_OF(run->first_position, window - 1);
}

static inline int64_t memory_entry(enum cache_kind kind, const struct plan_sequence *run,
                                   uint32_t position)
{
    int64_t first =
        kind == CACHE_WINDOW_PAGES ? run->first_window_entry : (int64_t)run->first_page_entry;
    return first + position / PLAN_PAGE_TOKENS;
}

static inline uint64_t *memory_at(struct memory *memory, enum cache_kind kind,
                                  const struct plan *plan, const struct plan_sequence *run,
                                  uint32_t position)
{
    uint32_t page = plan->page_entries[memory_entry(kind, run, position)];
    assert_true(page < memory->config.counts[kind]);
    return &memory->pages[kind][page][position % PLAN_PAGE_TOKENS];
}

/* The plan lists the pages that its runs see, and no others. */
static inline void memory_check_entries(const struct memory *memory, const struct plan *plan)
{
    int64_t listed = 0;
    for (uint32_t i = 0; i < plan->header->sequence_count; i++) {
        const struct plan_sequence *run = &plan->sequences[i];
        for (enum cache_kind kind = CACHE_FULL_PAGES; kind <= CACHE_WINDOW_PAGES; kind++) {
            if (!memory_has(memory, kind))
                continue;
            assert_int_equal(memory_entry(kind, run, memory_first_seen(memory, kind, run)), listed);
            listed = memory_entry(kind, run, run->first_position + run->row_count - 1) + 1;
        }
    }
    assert_int_equal(plan->header->page_entry_count, listed);
}

/* No run uses a slot that another writes. */
static inline void memory_check_slots(const struct memory *memory, const struct plan *plan)
{
    uint32_t writers[MAX_SLOTS] = {0};
    for (uint32_t i = 0; i < plan->header->sequence_count; i++) {
        const struct plan_sequence *run = &plan->sequences[i];
        assert_true(MAX_OF(run->state_from, MAX_OF(run->state_to, run->snapshot_to)) <
                    memory->config.counts[CACHE_SLOTS]);
        assert_true(run->snapshot_rows <= run->row_count);
        assert_int_equal(writers[run->state_to]++, 0);
        assert_true(run->snapshot_rows == 0 || writers[run->snapshot_to]++ == 0);
    }
    for (uint32_t i = 0; i < plan->header->sequence_count; i++) {
        const struct plan_sequence *run = &plan->sequences[i];
        assert_true(run->state_from == run->state_to || writers[run->state_from] == 0);
    }
}

static inline void memory_write(struct memory *memory, const struct plan *plan,
                                const struct memory_run *run)
{
    const struct plan_sequence *planned = run->planned;
    const uint64_t *contexts = run->contexts + planned->first_position;
    for (enum cache_kind kind = CACHE_FULL_PAGES; kind <= CACHE_WINDOW_PAGES; kind++) {
        for (uint32_t row = 0; memory_has(memory, kind) && row < planned->row_count; row++)
            *memory_at(memory, kind, plan, planned, planned->first_position + row) =
                contexts[row + 1] + run->is_spoiled;
    }
    if (!memory_has(memory, CACHE_SLOTS))
        return;
    assert_true(run->is_spoiled || planned->first_position == 0 ||
                memory->slots[planned->state_from] == contexts[0]);
    memory->slots[planned->state_to] = contexts[planned->row_count] + run->is_spoiled;
    if (planned->snapshot_rows > 0)
        memory->slots[planned->snapshot_to] = contexts[planned->snapshot_rows] + run->is_spoiled;
}

/* After all of a step's writes, every position that attention reads must be the run's own. */
static inline void memory_read(struct memory *memory, const struct plan *plan,
                               const struct memory_run *run)
{
    const struct plan_sequence *planned = run->planned;
    uint32_t end = planned->first_position + planned->row_count;
    for (enum cache_kind kind = CACHE_FULL_PAGES; kind <= CACHE_WINDOW_PAGES; kind++) {
        bool is_right = true;
        for (uint32_t at = memory_first_seen(memory, kind, planned);
             memory_has(memory, kind) && at < end; at++)
            is_right &= *memory_at(memory, kind, plan, planned, at) == run->contexts[at + 1];
        assert_true(is_right || run->is_spoiled);
    }
}
