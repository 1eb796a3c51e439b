/*
 * Whether another engine, whose probes say that all is well, has stopped generating: a pure
 * function of the signs and a given time.
 *
 * A clock runs while the worker has work, and any sign of progress, in anybody's request, resets
 * it. So a deep queue is healthy. Halfway to the timeout a canary asks for one token, which settles
 * it for a worker that only seemed to have work.
 *
 * Counters are the weaker sign, since an engine can compute and deliver nothing. Unless it reports
 * a queue, they excuse that for no longer than the abort timeout.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct foreign_limits {
    int64_t stall_ms;
    int64_t abort_ms;
    int64_t prefill_bytes_per_s;
};

enum foreign_canary_result {
    FOREIGN_CANARY_NONE,
    FOREIGN_CANARY_PASSED,
    FOREIGN_CANARY_FAILED,
    FOREIGN_CANARY_TURNED_AWAY, /* the worker is full or away, which says nothing */
    FOREIGN_CANARY_UNSUPPORTED, /* it takes no request that we know how to make */
};

struct foreign_signs {
    bool moved;   /* a stream or an answer */
    bool counted; /* a token counter has moved */
    bool has_queue;
    bool has_work;
    bool erring; /* several requests in a row got a 5xx */
    bool reachable;
    uint64_t prompt_bytes;  /* that it may be prefilling */
    uint64_t unseen_tokens; /* that it may generate before anything shows it */
    bool is_uncapped;       /* that is a guess, and it may be any number more */
    enum foreign_canary_result canary;
};

/* Zeroed is new. */
struct foreign_watch {
    bool suspected; /* until a canary passes */
    bool stuck;     /* nothing has moved for the stall timeout and the allowance */
    bool abandoned; /* nor for the abort timeout and the allowance */
    int64_t quiet_ms;

    /* private */
    bool had_work;
    bool wants_canary;
    bool canary_out;
    bool canary_unsupported;
    bool canary_has_passed;
    bool has_erred; /* since it last moved */
    uint32_t canary_failures;
    int64_t last_ms;
    int64_t allowance_ms;
    int64_t sizing_ms; /* for how long the allowance has been open to growth */
    int64_t undelivered_ms;
    int64_t canary_quiet_ms;
    int64_t canary_ended_ms;
    int64_t proven_ms; /* when it last moved, or was tried */
    int64_t suspected_ms;
};

/* Returns whether to send a canary now, in place of any that is out. */
bool foreign_watch_step(struct foreign_watch *watch, const struct foreign_limits *limits,
                        const struct foreign_signs *signs, int64_t now_ms);
