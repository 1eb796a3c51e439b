/*
 * Finds out whether the memory that no step writes still holds what was loaded into it. A probe
 * cannot: it reads few of the experts and of the embedding's rows, and rounding hides small
 * changes.
 */
#pragma once

#include <stdatomic.h>

#include "kernels/backend.h"
#include "worker/model/parts.h"

#define REHASH_NAME_SIZE (MODEL_LABEL_SIZE + 32)

/* What a rank shows its supervisor. Times are on the monotonic clock. */
struct rehash_record {
    _Atomic uint64_t bytes;
    _Atomic uint64_t loaded_hash; /* of the repeatable slices, as they were just after loading */
    _Atomic uint64_t passes;
    /* Every byte has been right at some time since: the start of the last whole pass, or of
     * loading. */
    _Atomic int64_t checked_ns;
    _Atomic int64_t spent_ns;
    /* Stays set, and ends the hashing. `changed` is written first. */
    _Atomic bool has_changed;
    char changed[REHASH_NAME_SIZE]; /* what the memory holds, for people */
};

struct rehash;

/*
 * It borrows all three. A pass starts at most every `interval_ms`; with 0, nothing is ever hashed.
 * Release with rehash_free().
 */
struct rehash *rehash_create(const struct backend_ops *ops, struct backend *backend,
                             struct rehash_record *record, int64_t interval_ms);
void rehash_free(struct rehash *rehash);

/* Hashes what the back end has made since the last call, which holds `name` and is complete. */
bool rehash_add(struct rehash *rehash, const char *name, struct error *error);

/* The next two fail only if the device does. */

/* Takes a turn if one is due after the step that has just ended. */
bool rehash_after_step(struct rehash *rehash, bool was_served, int64_t start_ns,
                       struct error *error);
/* Takes a turn while no step runs, and stops once `*step` is not `last_step`. */
bool rehash_while_waiting(struct rehash *rehash, const _Atomic uint64_t *step, uint64_t last_step,
                          struct error *error);
/* When to call that next. */
int64_t rehash_due_ns(const struct rehash *rehash);
