#include "router/stats.h"

#include <stdio.h>

static const char *const route_names[ROUTER_ROUTE_COUNT] = {
    [ROUTER_ROUTE_MODELS] = "/v1/models",
    [ROUTER_ROUTE_TOKENIZE] = "/tokenize",
    [ROUTER_ROUTE_DETOKENIZE] = "/detokenize",
    [ROUTER_ROUTE_COUNT_TOKENS] = "/v1/messages/count_tokens",
    [ROUTER_ROUTE_INPUT_TOKENS] = "/v1/responses/input_tokens",
    [ROUTER_ROUTE_TOKENIZER_INFO] = "/tokenizer_info",
    [ROUTER_ROUTE_OTHER] = "other",
};

static const char *const setback_names[ROUTER_SETBACK_COUNT] = {
    [ROUTER_FULL] = "full",
    [ROUTER_OTHER_MODEL] = "other_model",
    [ROUTER_NOT_READY] = "not_ready",
    [ROUTER_UNREACHABLE] = "unreachable",
    [ROUTER_DRAINED] = "drained",
    [ROUTER_GROUP_FAILED] = "group_failed",
    [ROUTER_CUT] = "cut",
    [ROUTER_SILENT] = "silent",
    [ROUTER_BAD_REPLY] = "bad_reply",
    [ROUTER_STALLED] = "stalled",
    [ROUTER_BAD_LOGITS] = "bad_logits",
};

const char *router_finding_name(enum router_finding verdict)
{
    static const char *const names[ROUTER_FINDING_COUNT] = {
        [ROUTER_FINDING_SLOW] = "rank_slow",
        [ROUTER_FINDING_OUTVOTED] = "wrong_values",
        [ROUTER_FINDING_FLAPPING] = "worker_flapping",
    };
    return names[verdict];
}

static const char *route_name(size_t route)
{
    return router_route_is_endpoint((enum router_route)route)
               ? wire_endpoint_path((enum wire_endpoint)route)
               : route_names[route];
}

void router_stats_count_request(struct router_stats *stats, enum router_route route, int status)
{
    stats->requests[route][status >= 100 && status < ROUTER_STATUS_COUNT ? status : 502]++;
}

static void write_requests(struct buffer *out, const struct router_stats *stats)
{
    const char *name = "lockstep_router_requests_total";
    metrics_family(out, name, "counter",
                   "Requests ended. A stream that ends in an error event counts under the error's "
                   "status, and a client that left under 499.");
    for (size_t route = 0; route < ROUTER_ROUTE_COUNT; route++) {
        for (int status = 0; status < ROUTER_STATUS_COUNT; status++) {
            uint64_t count = stats->requests[route][status];
            if (count == 0 && status != 200)
                continue;
            char text[16];
            snprintf(text, sizeof(text), "%d", status);
            metrics_sample(out, name, LABELS("route", route_name(route), "status", text),
                           (double)count);
        }
    }
}

static void write_setbacks(struct buffer *out, const char *name, const char *help,
                           const _Atomic uint64_t *counts)
{
    metrics_family(out, name, "counter", help);
    for (size_t i = 0; i < ROUTER_SETBACK_COUNT; i++)
        metrics_sample(out, name, LABELS("reason", setback_names[i]), (double)counts[i]);
}

static void write_moves(struct buffer *out, const struct router_stats *stats)
{
    const char *name = "lockstep_router_moves_total";
    metrics_family(out, name, "counter",
                   "Times that a request left a worker which was slow, or which kept it queued.");
    metrics_sample(out, name, LABELS("reason", "slow"), (double)stats->slow_moves);
    metrics_sample(out, name, LABELS("reason", "queued"), (double)stats->queued_moves);
}

static void write_verdicts(struct buffer *out, const struct router_stats *stats)
{
    const char *name = "lockstep_router_verdicts_total";
    metrics_family(out, name, "counter",
                   "Times that the router found a worker slow, outvoted or flapping.");
    for (enum router_finding verdict = 0; verdict < ROUTER_FINDING_COUNT; verdict++)
        metrics_sample(out, name, LABELS("reason", router_finding_name(verdict)),
                       (double)stats->verdicts[verdict]);
}

void router_stats_write(struct buffer *out, const struct router_stats *stats)
{
    write_requests(out, stats);
    write_setbacks(out, "lockstep_router_resumes_total",
                   "Times that a request lost a worker which had accepted it.", stats->resumes);
    write_setbacks(out, "lockstep_router_retries_total",
                   "Attempts that ended before a worker accepted the request.", stats->retries);
    write_moves(out, stats);
    metrics_counter(out, "lockstep_router_inexact_resumes_total",
                    "Answers that went on under other numerics, and so may have changed.", NULL,
                    (double)stats->inexact_resumes);
    metrics_counter(out, "lockstep_router_regenerations_total",
                    "Answers that another engine generated again, to continue them.", NULL,
                    (double)stats->regenerations);
    metrics_counter(out, "lockstep_router_hidden_errors_total",
                    "Errors that other engines reported under the status 200.", NULL,
                    (double)stats->hidden_errors);
    metrics_counter(out, "lockstep_router_bad_logits_total",
                    "Attempts that ended in logits which are not finite.", NULL,
                    (double)stats->bad_logits);
    metrics_counter(out, "lockstep_router_penalties_total",
                    "Times that a worker lost its share of requests for failing them.", NULL,
                    (double)stats->penalties);
    metrics_counter(out, "lockstep_router_poisoned_total",
                    "Requests refused because they make workers fail.", NULL,
                    (double)stats->poisoned);
    metrics_counter(out, "lockstep_router_queue_timeouts_total",
                    "Requests that no worker took in time, resumes included.", NULL,
                    (double)stats->queue_timeouts);
    metrics_counter(out, "lockstep_router_retries_denied_total",
                    "Retries that the retry budget did not allow.", NULL,
                    (double)stats->retries_denied);
    metrics_counter(out, "lockstep_router_suspicions_total",
                    "Times that another engine was found to have stopped generating.", NULL,
                    (double)stats->suspicions);
    metrics_counter(out, "lockstep_router_wedged_requests_total",
                    "Requests that another engine left behind while it served others.", NULL,
                    (double)stats->wedged_requests);
    write_verdicts(out, stats);
    const char *name = "lockstep_router_reloads_total";
    metrics_family(out, name, "counter", "Times that the config file was read after a change.");
    metrics_sample(out, name, LABELS("outcome", "refused"), (double)stats->reloads[false]);
    metrics_sample(out, name, LABELS("outcome", "applied"), (double)stats->reloads[true]);
    metrics_histogram(out, "lockstep_router_time_to_first_token_seconds",
                      "From a request's arrival to its first token, with the time in queues.", NULL,
                      &stats->first_token);
}
