/*
 * What is held against an engine that leaves some requests behind. Its canaries mostly pass and its
 * good answers may far outnumber the bad, so neither clears it: only time without a wedged request
 * does. This is a pure function of counts and a given time.
 */
#pragma once

#include "router/fleet/suspicion/timeouts.h"

/* Zeroed is a clean record. */
struct foreign_wedges {
    uint32_t count;      /* on the record */
    uint32_t unreported; /* of those found */
    uint32_t penalty_count;
    int64_t reported_ms;
    int64_t watched_ms; /* when it last wedged one, or had a penalty */
};

struct foreign_reproach {
    uint32_t reported_count; /* requests to report now, as one incident */
    int64_t penalty_ms;      /* to impose now, or 0 */
};

/* Without `can_spare`, which matters only if `new_count` is not 0, no penalty begins. */
struct foreign_reproach foreign_wedges_step(struct foreign_wedges *wedges,
                                            const struct foreign_limits *limits, uint32_t new_count,
                                            bool is_penalised, bool can_spare, int64_t now_ms);
