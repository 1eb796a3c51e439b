/* What a worker does that no stream tells in time, and so a probe must learn. */
#pragma once

#include "router/engines/request.h"

#define FOREIGN_ROUTES 2

/* Where a usage has its `reasoning_tokens`. */
enum foreign_thought_count {
    FOREIGN_UNCOUNTED,
    FOREIGN_COUNTED_IN_DETAILS,
    FOREIGN_COUNTED_BESIDE_TOTALS,
};

/* Zeroed is a worker with none. */
struct foreign_habits {
    uint32_t max_tokens;          /* that no answer exceeds, whatever its request says; or 0 */
    uint32_t default_chat_tokens; /* for a chat with no limit of its own; or 0 */
    enum foreign_thought_count thought_counts[FOREIGN_ROUTES];
    char system_fingerprint[128]; /* of a stream's last event, as a JSON string; or empty */
};

/* Learns from the usage event of a whole stream, if it has one. */
void foreign_habits_read_usage(struct foreign_habits *habits, enum foreign_route route,
                               struct str stream);
