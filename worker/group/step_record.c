#include "worker/group/step_record.h"

#include <math.h>
#include <stdlib.h>

#include "common/base/memory.h"

#define MAX_ENTRIES 256
/* The first entries come from start-up, and are never replaced. */
#define KEPT_ENTRIES 4
/* Sizes this close to an entry's, either way, count as its own; and as familiar. */
#define SAME_RATIO 1.15f
#define FAMILIAR_RATIO 1.5f
/* An entry keeps its best mean of so many steps, since the best single step is mostly luck. */
#define BATCH_STEPS 8
/* No step counts for more than this many times the entry's cost. */
#define OUTLIER_RATIO 1.25

struct entry {
    struct step_size size;
    uint64_t count;
    uint64_t used_at;
};

struct cost {
    double usual_ns;
    double batch_ns;
};

struct step_record {
    uint32_t rank_count;
    uint32_t entry_count;
    uint64_t steps;
    struct entry entries[MAX_ENTRIES];
    struct cost costs[]; /* by entry, then by rank */
};

struct step_record *step_record_create(uint32_t rank_count)
{
    size_t cost_bytes = (size_t)MAX_ENTRIES * rank_count * sizeof(struct cost);
    struct step_record *record = memory_alloc(1, sizeof(*record) + cost_bytes);
    record->rank_count = rank_count;
    return record;
}

void step_record_destroy(struct step_record *record)
{
    free(record);
}

bool step_record_usual(const struct step_record *record, const struct step_size *size,
                       double *usual_ns)
{
    bool is_familiar = false;
    for (uint32_t rank = 0; rank < record->rank_count; rank++)
        usual_ns[rank] = INFINITY;
    for (size_t i = 0; i < record->entry_count; i++) {
        const struct step_size *known = &record->entries[i].size;
        const struct cost *costs = &record->costs[i * record->rank_count];
        float ratio = step_size_ratio(size, known);
        is_familiar = is_familiar || (ratio <= FAMILIAR_RATIO &&
                                      ratio * step_size_ratio(known, size) <= FAMILIAR_RATIO);
        for (uint32_t rank = 0; rank < record->rank_count; rank++)
            usual_ns[rank] = MIN_OF(usual_ns[rank], ratio * costs[rank].usual_ns);
    }
    return is_familiar;
}

static void add_entry(struct step_record *record, const struct step_size *size,
                      const double *own_ns)
{
    /* Taken first, so that what a replaced entry knew passes to this one. */
    double limits_ns[BACKEND_MAX_RANKS];
    step_record_usual(record, size, limits_ns);

    size_t index = record->entry_count;
    if (index < MAX_ENTRIES) {
        record->entry_count++;
    } else {
        index = KEPT_ENTRIES;
        for (size_t i = KEPT_ENTRIES; i < MAX_ENTRIES; i++)
            index = record->entries[i].used_at < record->entries[index].used_at ? i : index;
    }
    record->entries[index] = (struct entry){*size, .used_at = record->steps};
    struct cost *costs = &record->costs[index * record->rank_count];
    for (uint32_t rank = 0; rank < record->rank_count; rank++)
        costs[rank] = (struct cost){.usual_ns = fmin(own_ns[rank], limits_ns[rank])};
}

/* Until its first batch is complete, an entry has only its best step to go by. */
static void update_cost(struct cost *cost, uint64_t count, double own_ns)
{
    cost->batch_ns += fmin(own_ns, OUTLIER_RATIO * cost->usual_ns) / BATCH_STEPS;
    if (count < BATCH_STEPS)
        cost->usual_ns = fmin(cost->usual_ns, own_ns);
    if (count % BATCH_STEPS != 0)
        return;
    double most_ns = cost->usual_ns * (count == BATCH_STEPS ? OUTLIER_RATIO : 1);
    *cost = (struct cost){.usual_ns = fmin(cost->batch_ns, most_ns)};
}

void step_record_learn(struct step_record *record, const struct step_size *size,
                       const double *own_ns)
{
    record->steps++;
    for (size_t i = 0; i < record->entry_count; i++) {
        struct entry *entry = &record->entries[i];
        if (step_size_ratio(size, &entry->size) > SAME_RATIO)
            continue;
        float ratio = step_size_ratio(&entry->size, size);
        if (ratio > SAME_RATIO)
            continue;
        entry->count++;
        entry->used_at = record->steps;
        struct cost *costs = &record->costs[i * record->rank_count];
        for (uint32_t rank = 0; rank < record->rank_count; rank++)
            update_cost(&costs[rank], entry->count, ratio * own_ns[rank]);
        return;
    }
    add_entry(record, size, own_ns);
}
