/*
 * What the serving threads see of the requests on a foreign worker, and what the monitor tells
 * them to do about it. Zeroed is empty; any thread may call these.
 */
#pragma once

#include <stdatomic.h>
#include <stddef.h>

#include "router/fleet/suspicion/watch.h"

#define FOREIGN_SIZE_CLASSES 32
#define FOREIGN_UNCAPPED UINT32_MAX

struct foreign_traffic {
    /* Set by the monitor. */
    _Atomic bool
        evacuated; /* requests that have sent their client nothing should move, if they can */
    _Atomic bool abandoned; /* those that have waited as long themselves should end */

    /* private */
    _Atomic bool moved;
    _Atomic uint32_t requests;
    _Atomic uint32_t errors_in_a_row;
    _Atomic uint64_t prompt_bytes;
    _Atomic uint32_t uncapped;
    /* Counts of requests, by the bits in their sizes and in their caps. */
    _Atomic uint32_t prompts[FOREIGN_SIZE_CLASSES];
    _Atomic uint32_t unstreamed[FOREIGN_SIZE_CLASSES];
};

/* One attempt's part in the traffic. Zeroed, it has none. */
struct foreign_share {
    struct foreign_traffic *traffic;
    size_t prompt_bytes;
    uint32_t unstreamed_tokens;
};

/* `unstreamed_tokens` is its cap, or FOREIGN_UNCAPPED; 0 for a stream. */
struct foreign_share foreign_traffic_join(struct foreign_traffic *traffic, size_t prompt_bytes,
                                          uint32_t unstreamed_tokens);
/* The worker has generated something for it. */
void foreign_share_progress(struct foreign_share *share);
/* The worker has answered it with a 5xx. */
void foreign_share_error(struct foreign_share *share);
void foreign_share_leave(struct foreign_share *share);

/* For the monitor: what has happened since it last asked. */
struct foreign_signs foreign_traffic_take(struct foreign_traffic *traffic);
