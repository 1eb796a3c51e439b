/*
 * Where the serving threads and the monitor meet, for one foreign worker. The threads count their
 * requests here (progress.h does it for them), and the monitor leaves its evidence. Zeroed is
 * empty; any thread may call these.
 */
#pragma once

#include <stddef.h>

#include "router/fleet/suspicion/evidence.h"

#define FOREIGN_SIZE_CLASSES 32

struct foreign_traffic {
    struct foreign_evidence evidence;

    /* As in the signs. The monitor clears these as it takes them. */
    _Atomic bool moved;
    _Atomic bool decoded;
    _Atomic bool wants_canary;
    _Atomic uint32_t wedged_count;
    _Atomic uint32_t errors_in_a_row;
    _Atomic bool went_idle;
    _Atomic uint64_t begun_bytes;

    /* Each request takes back what it has added. */
    _Atomic uint32_t requests;
    _Atomic uint32_t steady_streams;
    _Atomic uint32_t flowing_streams;
    _Atomic uint32_t one_token_streams;
    _Atomic uint32_t long_prompts;
    _Atomic uint32_t requests_with_choices;
    _Atomic uint64_t unstreamed_bytes;

    /* These only grow. */
    _Atomic uint64_t gap_count;
    _Atomic uint64_t gap_total_ms;
    _Atomic uint64_t gap_context_bytes;

    /* private */
    struct foreign_gaps taken_gaps; /* the monitor's own */
    _Atomic uint64_t prompt_bytes;
    _Atomic uint32_t uncapped;
    /* Counts of requests, by the bits in their sizes and in their caps. */
    _Atomic uint32_t prompts[FOREIGN_SIZE_CLASSES];
    _Atomic uint32_t unstreamed[FOREIGN_SIZE_CLASSES];
};

/* `change` is 1 or -1. A `max_tokens` of 0 is no cap. */
void foreign_traffic_count_prompt(struct foreign_traffic *traffic, size_t bytes, int change);
void foreign_traffic_count_unstreamed(struct foreign_traffic *traffic, uint32_t max_tokens,
                                      int change);

/* For the monitor: what has happened since it last asked. */
struct foreign_signs foreign_traffic_take(struct foreign_traffic *traffic);
