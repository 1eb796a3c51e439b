/*
 * One attempt's progress on another engine, and whether the attempt should stay there. It belongs
 * to the attempt's thread, and keeps the worker's traffic up to date. Zeroed or stopped, it ignores
 * every call and says to stay.
 */
#pragma once

#include "router/fleet/suspicion/silence.h"
#include "router/fleet/suspicion/traffic.h"

/* Only the last is a reason to end a request that cannot move. */
enum foreign_verdict {
    FOREIGN_STAY,
    FOREIGN_WEDGED,    /* the worker serves others and not this: move, even to the same worker */
    FOREIGN_STALLED,   /* the worker serves nobody: move, if there is another */
    FOREIGN_ABANDONED, /* the same, and the request has had the whole abort timeout */
};

struct foreign_progress {
    /* private */
    struct foreign_traffic *traffic;
    struct foreign_demand demand;
    struct foreign_silence silence;
    int64_t quick_ms;
    int64_t moved_ms;
    uint32_t event_count;   /* up to 2 */
    uint64_t context_bytes; /* its prompt, and a guess at its answer so far */
    uint64_t gaps_before;   /* the worker's count at its last event */
    bool is_reported;       /* this silence, as a wedge */
    /* What it has added to the traffic. */
    bool counts_prompt, counts_long_prompt, counts_steady, counts_one_token, counts_flowing;
};

/* `traffic` must last until foreign_progress_stop(). */
void foreign_progress_start(struct foreign_progress *progress, struct foreign_traffic *traffic,
                            const struct foreign_limits *limits, struct foreign_demand demand,
                            int64_t now_ms);
void foreign_progress_stop(struct foreign_progress *progress);

/* The worker has generated something for it, whether or not the client gets to see that. */
void foreign_progress_note(struct foreign_progress *progress, int64_t now_ms);
/* The worker has answered it with a 5xx. */
void foreign_progress_error(struct foreign_progress *progress);

enum foreign_verdict foreign_progress_check(struct foreign_progress *progress,
                                            const struct foreign_limits *limits, int64_t now_ms);
/* How long the next check can wait. */
int64_t foreign_progress_delay_ms(const struct foreign_progress *progress);
