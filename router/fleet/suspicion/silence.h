/*
 * Whether an engine that serves others has left one request behind: a pure function of the
 * request's silence, the evidence on its worker, and a given time.
 *
 * A healthy engine keeps a request silent for two reasons. It has the request in its queue, new or
 * preempted, and then its gauge shows a queue. Or it is prefilling, and then it neither decodes nor
 * begins a later request quickly. So silence counts only while neither can be the reason, and a
 * verdict also takes proof that the engine has served somebody else since. A stream that has begun
 * goes back to the queue only when the KV cache is full.
 */
#pragma once

#include <stddef.h>

#include "router/fleet/suspicion/evidence.h"

/* What a request asks of its worker. */
struct foreign_demand {
    size_t prompt_bytes;
    uint32_t max_tokens; /* 0 if it has no cap */
    bool streamed;
    bool has_choices;  /* several, so one may still be queued when another has ended */
    bool may_go_quiet; /* the engine may generate for this stream and send nothing */
};

enum foreign_finding {
    FOREIGN_IN_ORDER,
    FOREIGN_IN_DOUBT,    /* a canary would settle it */
    FOREIGN_PASSED_OVER, /* for long, but in a queue, which need be no fault of the engine */
    FOREIGN_LEFT_BEHIND,
};

/* The time since a request was sent, or since its last event. */
struct foreign_silence {
    bool has_begun;
    int64_t since_ms;
    int64_t quiet_ms; /* without the times when the router was not running */
    bool may_prefill; /* the engine may have the request's prompt still to do, or again */

    /* private */
    bool has_one_token;
    bool was_queued;
    int64_t last_ms;
    int64_t prefill_ms;             /* of the prompts that may be holding it up now */
    int64_t allowance_ms;           /* for all that may have done so */
    int64_t queued_ms, unqueued_ms; /* for how long on end the engine has had a queue, or none */
    int64_t excused_ms;             /* when the silence last had a reason */
    int64_t lined_up_ms;            /* when it may have gone to the end of the queue */
    int64_t unexcused_ms;
    int64_t absent_ms;    /* for how long the engine's gauges have had no place for it */
    int64_t overtaken_ms; /* for how long a later request has been served */
    int64_t running_ms;   /* for how long the engine has decoded with no queue */
};

/* `event_count` is of the events before it; any number over 1 will do for more. */
struct foreign_silence foreign_silence_begin(uint32_t event_count, int64_t since_ms);
/* Call it at least each second. */
enum foreign_finding foreign_silence_step(struct foreign_silence *silence,
                                          const struct foreign_demand *demand,
                                          const struct foreign_evidence *evidence,
                                          const struct foreign_limits *limits, int64_t now_ms);
