/* The router's counters. Zeroed is empty; any thread may count. */
#pragma once

#include "common/metrics/metrics.h"
#include "common/wire/endpoint.h"

/* The first are the endpoints of common/wire/endpoint.h, under their own numbers. */
enum router_route {
    ROUTER_ROUTE_MODELS = WIRE_ENDPOINT_COUNT,
    ROUTER_ROUTE_TOKENIZE,
    ROUTER_ROUTE_DETOKENIZE,
    ROUTER_ROUTE_COUNT_TOKENS,
    ROUTER_ROUTE_INPUT_TOKENS,
    ROUTER_ROUTE_TOKENIZER_INFO,
    ROUTER_ROUTE_OTHER,
    ROUTER_ROUTE_COUNT,
};

static inline enum router_route router_route_of(enum wire_endpoint endpoint)
{
    return (enum router_route)endpoint;
}

static inline bool router_route_is_endpoint(enum router_route route)
{
    return route < WIRE_ENDPOINT_COUNT;
}

/* Why an attempt on a worker ended without finishing its request. */
enum router_setback {
    ROUTER_FULL,
    ROUTER_OTHER_MODEL,
    ROUTER_NOT_READY,
    ROUTER_UNREACHABLE,
    ROUTER_DRAINED,
    ROUTER_GROUP_FAILED,
    ROUTER_CUT,
    ROUTER_SILENT,
    ROUTER_BAD_REPLY,
    ROUTER_STALLED,
    ROUTER_BAD_LOGITS,
    ROUTER_SETBACK_COUNT,
};

/* What the router finds of a worker among its peers. */
enum router_finding {
    ROUTER_FINDING_SLOW,
    ROUTER_FINDING_OUTVOTED,
    ROUTER_FINDING_FLAPPING,
    ROUTER_FINDING_COUNT,
};

/* The `reason` of its incident. */
const char *router_finding_name(enum router_finding verdict);

/* Counted for a client that left before its answer ended, as nginx does. */
#define ROUTER_CLIENT_GONE 499
#define ROUTER_STATUS_COUNT 600

struct router_stats {
    _Atomic uint64_t requests[ROUTER_ROUTE_COUNT][ROUTER_STATUS_COUNT];
    _Atomic uint64_t resumes[ROUTER_SETBACK_COUNT]; /* the worker had accepted the request */
    _Atomic uint64_t retries[ROUTER_SETBACK_COUNT]; /* it had not */
    _Atomic uint64_t slow_moves, queued_moves;
    _Atomic uint64_t queue_timeouts;
    _Atomic uint64_t retries_denied;
    _Atomic uint64_t inexact_resumes;
    _Atomic uint64_t regenerations;
    _Atomic uint64_t hidden_errors; /* under another engine's status 200 */
    _Atomic uint64_t bad_logits;
    _Atomic uint64_t penalties;
    _Atomic uint64_t poisoned;
    _Atomic uint64_t suspicions;
    _Atomic uint64_t wedged_requests;
    _Atomic uint64_t verdicts[ROUTER_FINDING_COUNT];
    _Atomic uint64_t reloads[2]; /* that failed, and that did not */
    struct metrics_histogram first_token;
};

void router_stats_count_request(struct router_stats *stats, enum router_route route, int status);
void router_stats_write(struct buffer *out, const struct router_stats *stats);
