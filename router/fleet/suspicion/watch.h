/*
 * Whether another engine, whose probes say that all is well, has stopped generating altogether: a
 * pure function of the signs and a given time.
 *
 * A clock runs while the worker has work, and any sign of progress, in anybody's request, resets
 * it. So a deep queue is healthy. Halfway to the timeout a canary asks for one token, which settles
 * it for a worker that only seemed to have work.
 *
 * There are two such clocks. Moving a request by mistake costs a prefill, so the clock for that
 * allows only for what is likely. Ending one by mistake costs its answer, so the clock for that
 * allows for all that is possible.
 *
 * Counters are the weaker sign, since an engine can compute and deliver nothing. Unless it reports
 * a queue, they excuse that for no longer than the abort timeout.
 */
#pragma once

#include "router/fleet/suspicion/pace.h"

struct foreign_clock {
    int64_t quiet_ms;
    int64_t allowance_ms;
    int64_t sizing_ms; /* for how long the allowance has been open to growth */
    bool stays_open;
};

/* Zeroed is new. */
struct foreign_watch {
    bool suspected; /* until a canary passes */
    bool stuck;     /* nothing has moved for the stall timeout and its allowance */
    bool abandoned; /* nor for the abort timeout and its allowance */
    struct foreign_clock stall;
    int64_t canary_sent_ms;

    /* private */
    struct foreign_clock abort;
    struct foreign_pace pace;
    bool had_work;
    bool wants_canary;
    bool canary_out;
    bool canary_unsupported;
    bool canary_has_passed;
    bool has_erred;  /* since it last moved */
    bool had_gauges; /* and these were their activity and time: */
    uint64_t activity;
    int64_t gauges_ms;
    uint32_t canary_failures;
    int64_t last_ms;
    int64_t undelivered_ms;
    int64_t canary_quiet_ms;
    int64_t canary_ended_ms;
    int64_t proven_ms; /* when it last moved, or was tried */
    int64_t suspected_ms;
};

/* Returns whether to send a canary now, in place of any that is out. */
bool foreign_watch_step(struct foreign_watch *watch, const struct foreign_limits *limits,
                        const struct foreign_signs *signs, int64_t now_ms);

/* How long the prompts that are outstanding may pause everything, beyond the stall timeout. */
int64_t foreign_watch_prefill_ms(const struct foreign_limits *limits,
                                 const struct foreign_signs *signs);
