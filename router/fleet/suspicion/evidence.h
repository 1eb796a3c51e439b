/*
 * What is known of a worker that helps to judge one silent request on it: whether the engine has a
 * reason to hold requests back, and whether it serves others. The monitor derives it from the signs
 * and a given time. Any thread may read it.
 */
#pragma once

#include <stdatomic.h>

#include "router/fleet/suspicion/watch.h"

enum foreign_queue {
    FOREIGN_QUEUE_UNKNOWN,
    FOREIGN_QUEUE_EMPTY,
    FOREIGN_QUEUE_IN_USE,
};

/* Zeroed, nothing is known. A time is the earliest at which the thing can have happened. */
struct foreign_evidence {
    _Atomic int64_t gathered_ms;
    _Atomic bool stuck, abandoned; /* as in the watch */
    _Atomic enum foreign_queue queue;
    _Atomic bool has_replicas;
    _Atomic bool holds_only_flowing;  /* it counts no more requests than we see flowing */
    _Atomic bool runs_unseen;         /* it runs more requests than that */
    _Atomic uint32_t one_token_count; /* as in the signs */
    _Atomic int64_t prefill_ms;       /* see foreign_watch_prefill_ms() */
    _Atomic int64_t decoded_ms;       /* when it last decoded, for anybody */
    _Atomic int64_t batch_ms;         /* when it last counted a token for all that it runs */
    _Atomic int64_t roomy_ms;         /* since when it has had no need to preempt; or 0 */
    _Atomic int64_t stopped_ms;       /* when a replica that has work stopped; or 0 */
    /* When the latest request was sent that it has begun to answer, and that it did so quickly. */
    _Atomic int64_t served_sent_ms;
    _Atomic int64_t quickly_served_sent_ms;
};

/* The monitor's memory between ticks. Zeroed is new. */
struct foreign_gathering {
    int64_t gauges_ms; /* of the last reading, or 0 */
    int64_t canary_sent_ms;
    uint64_t decoding;
    struct {
        uint64_t activity;
        int64_t moved_ms; /* when it last did, or had no work */
    } replicas[FOREIGN_MAX_REPLICAS];
};

/* Call it after each step of the watch, with the same signs. */
void foreign_evidence_gather(struct foreign_evidence *evidence, struct foreign_gathering *gathering,
                             const struct foreign_watch *watch, const struct foreign_limits *limits,
                             const struct foreign_signs *signs, int64_t now_ms);
/* A request or a canary has had its first token. Any thread may call this. */
void foreign_evidence_note_served(struct foreign_evidence *evidence, int64_t sent_ms,
                                  bool was_quick);
