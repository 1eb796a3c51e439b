/*
 * A worker that keeps failing and coming back takes requests each time, and stalls them. So each
 * return makes it wait twice as long as the last. This is a function of a given time.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum peer_presence {
    PEER_AWAY, /* in good order: it is loading or draining, or sees to its own recovery */
    PEER_UP,
    PEER_IN_DOUBT, /* a request has failed there, and no poll has yet told more */
    PEER_FAILED,   /* unreachable, unhealthy or suspected */
};

/* Zeroed is a clean record. */
struct peer_flapping {
    uint32_t failure_count;
    int64_t wait_ms; /* for how long it must be up before it is trusted */

    /* private */
    bool is_up;
    int64_t up_since_ms;
};

/* Returns whether it is still to be kept out, be it up or not. */
bool peer_flapping_step(struct peer_flapping *flapping, enum peer_presence presence,
                        int64_t stall_ms, int64_t now_ms);
