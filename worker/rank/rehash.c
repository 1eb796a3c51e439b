#include "worker/rank/rehash.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "kernels/hash.h"
#include "worker/rank/rehash_pace.h"

/* Long enough to be worth waking for. */
#define WAITING_TURN_NS (2 * NS_PER_MS)

/* Of the back end's slice with the same index. */
struct loaded_slice {
    uint64_t hash;
    char *name; /* NULL if it is that of the slice before */
};

struct rehash {
    const struct backend_ops *ops;
    struct backend *backend;
    struct rehash_record *record;
    struct loaded_slice *loaded;
    size_t count;
    size_t capacity;

    struct rehash_pace pace;
    size_t next;
    int64_t pass_started_ns;
};

struct rehash *rehash_create(const struct backend_ops *ops, struct backend *backend,
                             struct rehash_record *record, int64_t interval_ms)
{
    struct rehash *rehash = memory_alloc(1, sizeof(*rehash));
    *rehash =
        (struct rehash){ops, backend, record, .pace.budget.interval_ns = interval_ms * NS_PER_MS};
    int64_t now_ns = clock_now_ns();
    rehash_pace_note_pass(&rehash->pace, now_ns);
    atomic_store(&record->checked_ns, now_ns);
    return rehash;
}

void rehash_free(struct rehash *rehash)
{
    if (!rehash)
        return;
    for (size_t i = 0; i < rehash->count; i++)
        free(rehash->loaded[i].name);
    free(rehash->loaded);
    free(rehash);
}

bool rehash_add(struct rehash *rehash, const char *name, struct error *error)
{
    if (rehash->pace.budget.interval_ns == 0)
        return true;
    const struct slice_list *slices = rehash->ops->slices(rehash->backend);
    rehash->loaded =
        memory_grow(rehash->loaded, &rehash->capacity, slices->count, sizeof(*rehash->loaded));
    for (size_t first = rehash->count; rehash->count < slices->count; rehash->count++) {
        struct slice slice = slices->all[rehash->count];
        struct loaded_slice *loaded = &rehash->loaded[rehash->count];
        int64_t start_ns = clock_now_ns();
        if (!rehash->ops->hash_slice(rehash->backend, slice, &loaded->hash, error))
            return error_prefix(error, "cannot hash %s", name);
        rehash->pace.budget.whole_ns += clock_now_ns() - start_ns;
        loaded->name = rehash->count == first ? memory_format("%s", name) : NULL;
        atomic_fetch_add(&rehash->record->bytes, slice.bytes);
        if (slice.is_repeatable)
            atomic_fetch_add(&rehash->record->loaded_hash, hash_term(loaded->hash, rehash->count));
    }
    return true;
}

static void report_change(const struct rehash *rehash, size_t index)
{
    while (!rehash->loaded[index].name)
        index--;
    struct rehash_record *record = rehash->record;
    snprintf(record->changed, sizeof(record->changed), "%s", rehash->loaded[index].name);
    atomic_store(&record->has_changed, true);
}

static bool check_next_slice(struct rehash *rehash, struct error *error)
{
    if (rehash->next == 0)
        rehash->pass_started_ns = clock_now_ns();
    struct slice slice = rehash->ops->slices(rehash->backend)->all[rehash->next];
    uint64_t hash;
    if (!rehash->ops->hash_slice(rehash->backend, slice, &hash, error))
        return error_prefix(error, "cannot hash the weights again");
    if (hash != rehash->loaded[rehash->next].hash) {
        report_change(rehash, rehash->next);
    } else if (++rehash->next == rehash->count) {
        rehash->next = 0;
        rehash_pace_note_pass(&rehash->pace, rehash->pass_started_ns);
        atomic_store(&rehash->record->checked_ns, rehash->pass_started_ns);
        atomic_fetch_add(&rehash->record->passes, 1);
    }
    return true;
}

static bool has_ended(const struct rehash *rehash)
{
    return rehash->count == 0 || atomic_load(&rehash->record->has_changed);
}

/* At least one slice, and none of the next pass. `step` may be NULL. */
static bool take_turn(struct rehash *rehash, int64_t length_ns, const _Atomic uint64_t *step,
                      uint64_t last_step, struct error *error)
{
    int64_t start_ns = clock_now_ns();
    int64_t now_ns;
    do {
        if (!check_next_slice(rehash, error))
            return false;
        now_ns = clock_now_ns();
    } while (rehash->next > 0 && !has_ended(rehash) && now_ns - start_ns < length_ns &&
             (!step || atomic_load(step) == last_step));
    rehash_pace_note_turn(&rehash->pace, start_ns, now_ns);
    atomic_store(&rehash->record->spent_ns, rehash->pace.budget.spent_ns);
    return true;
}

bool rehash_after_step(struct rehash *rehash, bool was_served, int64_t start_ns,
                       struct error *error)
{
    int64_t length_ns = rehash_pace_after_step(&rehash->pace, was_served, start_ns, clock_now_ns());
    return length_ns == 0 || has_ended(rehash) || take_turn(rehash, length_ns, NULL, 0, error);
}

bool rehash_while_waiting(struct rehash *rehash, const _Atomic uint64_t *step, uint64_t last_step,
                          struct error *error)
{
    return take_turn(rehash, WAITING_TURN_NS, step, last_step, error);
}

int64_t rehash_due_ns(const struct rehash *rehash)
{
    return has_ended(rehash) ? INT64_MAX : rehash_pace_due_ns(&rehash->pace);
}
