/* Load and progress, from the Prometheus text of vLLM, SGLang or llama.cpp's server. */
#pragma once

#include "common/base/str.h"

struct foreign_gauges {
    const char *engine; /* a literal, or NULL if no known series was there */
    double running;
    double waiting;
    double kv_usage; /* negative if not given */
    /* Changes when the engine computes. Only equality means anything. */
    uint64_t activity;
    /* It changes while requests run, and not only as they end. */
    bool is_live;
};

struct foreign_gauges foreign_gauges_read(struct str text);
