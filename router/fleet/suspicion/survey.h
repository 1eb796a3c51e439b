/*
 * What another engine says of itself at /v1/models, /health and /metrics. Each is polled by itself,
 * because any may be slow while the engine is well: llama.cpp answers /metrics between batches, and
 * SGLang generates a token for /health unless it is busy. So an idle SGLang is seldom asked.
 */
#pragma once

#include "router/engines/gauges.h"
#include "router/fleet/trial.h"

struct foreign_poll {
    struct http_call *call;
    int64_t due_ms;
    struct router_probe_start start;
    int status; /* of the last answer, or 0 */
};

/* Set `link` and zero the rest. It must not move while a call is out. */
struct foreign_survey {
    const struct router_link *link;
    /* Readiness, with no load or status. Its state is empty until there is something to say. */
    struct router_health report;
    struct router_probe_start report_start;
    bool reachable;
    bool is_lost;       /* it no longer answers as such an engine does; another may be there now */
    const char *engine; /* a literal, by its metrics or its models; NULL if neither has told */
    struct foreign_gauges gauges;
    int64_t gauges_ms;
    char *model; /* the first that it lists, or NULL */

    /* private */
    bool has_been_ready; /* since it was last lost */
    struct foreign_poll models, health, metrics;
    struct router_probe_start listed_start; /* of the last poll of its models to end */
    struct foreign_trial trial;
    struct {
        struct router_model_facts facts;
        const char *engine;
        uint64_t failure_count;
        int64_t started_ms; /* 0 if there has been none */
    } tried;
    int64_t held_until_ms; /* it is not called ready before its trial ends, or this time */
};

/* Starts the polls that are due. */
void foreign_survey_tick(struct foreign_survey *survey, int64_t now_ms);
/* Adds to a worker's status how it can continue an answer. */
void foreign_survey_describe(const struct foreign_survey *survey, json_object *status);
void foreign_survey_stop(struct foreign_survey *survey);
