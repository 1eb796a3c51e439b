/* The timeouts for other engines, and the spans that follow from them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/base/macros.h"

/* A longer gap between two steps of a clock shows that the router was not running. */
#define FOREIGN_MAX_GAP_MS 2000
#define FOREIGN_MAX_ALLOWANCE_MS 300000

struct foreign_limits {
    int64_t stall_ms;
    int64_t abort_ms;
    int64_t prefill_bytes_per_s;
    bool measures_prefill; /* the user gave no rate, so an engine may prove to be faster */
    bool observe_only;
};

/* The time between two steps that counts against a worker. */
static inline int64_t foreign_elapsed_ms(int64_t then_ms, int64_t now_ms)
{
    return now_ms - then_ms <= FOREIGN_MAX_GAP_MS ? now_ms - then_ms : 0;
}

static inline int64_t foreign_prefill_ms(const struct foreign_limits *limits, uint64_t bytes)
{
    return (int64_t)MIN_OF(bytes * 1000 / (uint64_t)limits->prefill_bytes_per_s,
                           FOREIGN_MAX_ALLOWANCE_MS);
}

/* The prefill of any other prompt fits into the stall timeout twice, and is given no more time. */
static inline bool foreign_prompt_is_long(const struct foreign_limits *limits, uint64_t bytes)
{
    return foreign_prefill_ms(limits, bytes) >= limits->stall_ms / 2;
}

/* An engine that begins an answer this soon has room, and is in no long step. */
static inline int64_t foreign_quick_ms(const struct foreign_limits *limits)
{
    return MAX_OF(limits->stall_ms / 5, 400);
}

/* What was seen this lately still holds: it spans two polls, and the ticks that read them. */
static inline int64_t foreign_recent_ms(const struct foreign_limits *limits)
{
    return MAX_OF(limits->stall_ms / 4, 1000);
}
