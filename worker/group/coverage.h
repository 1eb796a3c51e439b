/* What a supervisor makes of its ranks' re-hashing (worker/rank/rehash.h). */
#pragma once

#include "worker/group/verdict.h"

/* All zero for a rank that has yet to load anything. */
struct coverage {
    uint64_t bytes;
    uint64_t passes;
    int64_t age_ms; /* a change that is older than this would have been found */
    int64_t spent_ns;
};

struct coverage coverage_of(const struct rank_record *record, int64_t now_ms);
/* False unless a rank has found that its memory no longer holds what it loaded. */
bool coverage_verdict(const struct channel_header *header, struct verdict *verdict);

/* What each of a group's first ranks held once it had loaded. Zeroed is unknown. */
struct coverage_baseline {
    bool is_known;
    uint64_t hashes[BACKEND_MAX_RANKS];
};

/*
 * For ranks that have just loaded. They take whatever their memory holds for right, so a cell that
 * stays wrong shows only beside the baseline. If that is unknown, these ranks become it.
 */
bool coverage_verdict_on_load(const struct channel_header *header,
                              struct coverage_baseline *baseline, struct verdict *verdict);
