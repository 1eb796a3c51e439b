/*
 * How much prompt an engine gets through for each second that it shows no progress: a pure function
 * of the signs. An engine that prefills in chunks shows progress at each, so its pace may be far
 * above its throughput.
 *
 * A cache hit looks fast, so only tokens count that the engine says it has computed. Each sample is
 * then a lower bound, and the best one stands until a long silence casts doubt on it.
 */
#pragma once

#include "router/fleet/suspicion/signs.h"
#include "router/fleet/suspicion/timeouts.h"

/* Zeroed is new. */
struct foreign_pace {
    int64_t bytes_per_s; /* 0 if unknown */

    /* private */
    int64_t gauges_ms; /* of the last reading, or 0 */
    double prefilled_tokens;
    /* The most that there has been since that counter last grew. */
    uint64_t prompt_bytes;
    int64_t quiet_ms;
    /* SGLang may count a step as it begins, so a sample waits for the next progress. */
    uint64_t sample_bytes;
    int64_t sample_ms;
    uint64_t sample_activity;
};

/* `quiet_ms` is for how long the worker had shown no progress before these signs. */
void foreign_pace_step(struct foreign_pace *pace, const struct foreign_limits *limits,
                       const struct foreign_signs *signs, int64_t quiet_ms);
