#include "router/fleet/suspicion/pace.h"

/* Most text has more, which errs towards a slow pace. */
#define TOKEN_BYTES 3

static void end_sample(struct foreign_pace *pace)
{
    int64_t bytes_per_s =
        (int64_t)pace->sample_bytes * 1000 / MAX_OF(pace->sample_ms, pace->quiet_ms);
    pace->bytes_per_s = MAX_OF(pace->bytes_per_s, bytes_per_s);
    pace->sample_bytes = 0;
}

static void take_reading(struct foreign_pace *pace, const struct foreign_signs *signs)
{
    const struct foreign_gauges *gauges = signs->gauges;
    if (pace->sample_bytes > 0 &&
        (gauges->activity != pace->sample_activity || !signs->has_requests))
        end_sample(pace);
    double tokens = gauges->prefilled_tokens - pace->prefilled_tokens;
    if (tokens <= 0)
        return;
    /* No silence was timed for prompts that came another way. */
    pace->sample_bytes = (uint64_t)MIN_OF(tokens * TOKEN_BYTES, (double)pace->prompt_bytes);
    pace->sample_ms = MAX_OF(pace->quiet_ms, signs->gauges_ms - pace->gauges_ms);
    pace->sample_activity = gauges->activity;
    pace->prompt_bytes = signs->prompt_bytes;
    pace->quiet_ms = 0;
}

void foreign_pace_step(struct foreign_pace *pace, const struct foreign_limits *limits,
                       const struct foreign_signs *signs, int64_t quiet_ms)
{
    const struct foreign_gauges *gauges = signs->gauges;
    /* One replica's progress hides another's silence, and a counter that falls is a restart. */
    if (!limits->measures_prefill || !signs->reachable || !gauges || gauges->replica_count > 1 ||
        gauges->prefilled_tokens < pace->prefilled_tokens) {
        *pace = (struct foreign_pace){0};
        return;
    }
    pace->prompt_bytes = MAX_OF(pace->prompt_bytes, signs->prompt_bytes);
    pace->quiet_ms = MAX_OF(pace->quiet_ms, quiet_ms);
    if (pace->gauges_ms != 0 && signs->gauges_ms > pace->gauges_ms)
        take_reading(pace, signs);
    pace->gauges_ms = signs->gauges_ms;
    pace->prefilled_tokens = gauges->prefilled_tokens;
    if (MAX_OF(quiet_ms, pace->sample_bytes ? pace->sample_ms : 0) >= limits->stall_ms / 2) {
        pace->bytes_per_s = 0;
        pace->sample_bytes = 0;
    }
}
