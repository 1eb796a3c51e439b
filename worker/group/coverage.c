#include "worker/group/coverage.h"

#include "common/base/clock.h"

struct coverage coverage_of(const struct rank_record *record, int64_t now_ms)
{
    const struct rehash_record *rehash = &record->rehash;
    uint64_t bytes = atomic_load(&rehash->bytes);
    if (bytes == 0)
        return (struct coverage){0};
    return (struct coverage){
        .bytes = bytes,
        .passes = atomic_load(&rehash->passes),
        .age_ms = MAX_OF(now_ms - atomic_load(&rehash->checked_ns) / NS_PER_MS, 0),
        .spent_ns = atomic_load(&rehash->spent_ns),
    };
}

bool coverage_verdict(const struct channel_header *header, struct verdict *verdict)
{
    for (uint32_t rank = 0; rank < header->setup.rank_count; rank++) {
        const struct rank_record *record = &header->records[rank];
        if (!atomic_load(&record->rehash.has_changed))
            continue;
        *verdict = (struct verdict){.reason = VERDICT_WRONG_VALUES, .rank = (int32_t)rank};
        error_set(&verdict->text,
                  "rank %u no longer holds what it loaded: %.*s has changed on %.*s", rank,
                  REHASH_NAME_SIZE, record->rehash.changed, RANK_DESCRIPTION_SIZE,
                  record->description);
        return true;
    }
    return false;
}

bool coverage_verdict_on_load(const struct channel_header *header,
                              struct coverage_baseline *baseline, struct verdict *verdict)
{
    for (uint32_t rank = 0; rank < header->setup.rank_count; rank++) {
        const struct rank_record *record = &header->records[rank];
        uint64_t hash = atomic_load(&record->rehash.loaded_hash);
        if (!baseline->is_known)
            baseline->hashes[rank] = hash;
        if (hash == baseline->hashes[rank])
            continue;
        *verdict = (struct verdict){.reason = VERDICT_WRONG_VALUES, .rank = (int32_t)rank};
        error_set(&verdict->text,
                  "rank %u has read the same weights again, but its memory on %.*s holds other "
                  "values than it did at first",
                  rank, RANK_DESCRIPTION_SIZE, record->description);
        return true;
    }
    baseline->is_known = true;
    return false;
}
