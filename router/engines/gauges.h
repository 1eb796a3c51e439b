/* Load and progress, from the Prometheus text of vLLM, SGLang or llama.cpp's server. */
#pragma once

#include "common/base/str.h"

#define FOREIGN_MAX_REPLICAS 64

/* One data-parallel replica of the model, which has a scheduler of its own. */
struct foreign_replica {
    double running;
    double waiting;
    uint64_t activity;
    double steps;
    double prefilled_tokens;
};

struct foreign_gauges {
    const char *engine; /* a literal, or NULL if no known series was there */
    double running;
    double waiting;
    double kv_usage; /* negative if not given */
    /* Changes when the engine computes. Only equality means anything. */
    uint64_t activity;
    /* It changes while requests run, and not only as they end. */
    bool is_live;
    uint64_t decoding;       /* the same as `activity`, but a prefill alone does not change it */
    double prefilled_tokens; /* ever computed for prompts, so without cache hits; 0 if not given */
    double steps;            /* of decoding, ever; 0 if not given */
    bool never_preempts;
    /* By their ranks. One of a higher rank counts only in the figures above. */
    size_t replica_count;
    struct foreign_replica replicas[FOREIGN_MAX_REPLICAS];
};

struct foreign_gauges foreign_gauges_read(struct str text);
