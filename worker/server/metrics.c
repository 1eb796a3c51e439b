#include "worker/server/metrics.h"

#include <stdio.h>

#include "worker/server/gpu_report.h"
#include "worker/server/probe_report.h"
#include "worker/server/speed_report.h"
#include "worker/server/state.h"

static void write_request_metrics(struct buffer *out, const struct request_counts *counts)
{
    static const char *const outcomes[OUTCOME_COUNT] = {
        [OUTCOME_COMPLETED] = "completed",     [OUTCOME_INVALID] = "invalid",
        [OUTCOME_REFUSED] = "refused",         [OUTCOME_CANCELLED] = "cancelled",
        [OUTCOME_HANDED_BACK] = "handed_back", [OUTCOME_FAILED] = "failed",
    };
    metrics_family(out, "lockstep_requests_total", "counter",
                   "Requests that run the model, by outcome.");
    for (size_t i = 0; i < OUTCOME_COUNT; i++)
        metrics_sample(out, "lockstep_requests_total", LABELS("outcome", outcomes[i]),
                       (double)counts->outcomes[i]);
    metrics_counter(out, "lockstep_resumed_requests_total",
                    "Requests that were taken over in mid-answer.", NULL, (double)counts->resumed);
    metrics_counter(out, "lockstep_queue_timeouts_total",
                    "Direct requests that found no place within --queue-timeout.", NULL,
                    (double)counts->queue_timeouts);
    metrics_counter(out, "lockstep_bad_logits_total",
                    "Requests that met logits which are not finite.", NULL,
                    (double)counts->bad_logits);
    metrics_histogram(out, "lockstep_time_to_first_token_seconds",
                      "From a request's arrival to a choice's first token.", NULL,
                      &counts->first_token);
    metrics_histogram(out, "lockstep_inter_token_latency_seconds", "Between a choice's tokens.",
                      NULL, &counts->between_tokens);
    metrics_histogram(out, "lockstep_request_duration_seconds", "Of completed requests.", NULL,
                      &counts->duration);
}

static void write_stream_metrics(struct buffer *out, const struct worker *worker)
{
    struct stream_store_counts counts = stream_store_counts(worker->streams);
    metrics_gauge(out, "lockstep_resumable_streams", "Resumable streams whose tokens are kept.",
                  NULL, (double)counts.records);
    metrics_gauge(out, "lockstep_resumable_bytes", "The memory that those take.", NULL,
                  (double)counts.bytes);
    metrics_counter(out, "lockstep_resumable_evictions_total",
                    "Resumable streams that were dropped early, for lack of memory.", NULL,
                    (double)counts.evictions);
    metrics_counter(out, "lockstep_resumable_claims_total",
                    "Times that a router fetched a kept stream for its client.", NULL,
                    (double)worker->counts.claimed);
}

static void write_preparing_metrics(struct buffer *out, const struct worker *worker)
{
    struct job_pool_counts pool = job_pool_counts(worker->pool);
    metrics_gauge(out, "lockstep_preparing_paused_requests",
                  "Requests that proved costly to prepare, and wait for a turn.", NULL,
                  (double)pool.paused);
    metrics_counter(out, "lockstep_preparing_refusals_total",
                    "Those that got a 429, since too many waited or they waited too long.", NULL,
                    (double)pool.refused);
    metrics_counter(out, "lockstep_preparing_costly_seconds_total",
                    "Processor time that such requests took after their first turn.", NULL,
                    (double)pool.costly_ns / 1e9);

    struct grammar_counts grammars = worker->model && worker->model->grammars
                                         ? grammar_library_counts(worker->model->grammars)
                                         : (struct grammar_counts){0};
    metrics_family(out, "lockstep_grammars_total", "counter",
                   "Grammars that were accepted or refused, by where the answer came from.");
    metrics_sample(out, "lockstep_grammars_total", LABELS("source", "compiled"),
                   (double)grammars.compiled);
    metrics_sample(out, "lockstep_grammars_total", LABELS("source", "cache"),
                   (double)grammars.recalled);
    metrics_gauge(out, "lockstep_grammar_bytes",
                  "The memory of grammars, and of answers' places in them.", NULL,
                  (double)grammars.bytes);
}

static void write_cache_parts(struct buffer *out, const char *name, const char *help,
                              const double bytes[CACHE_KINDS])
{
    static const char *const parts[CACHE_KINDS] = {
        [CACHE_FULL_PAGES] = "full", [CACHE_WINDOW_PAGES] = "window", [CACHE_SLOTS] = "recurrent"};
    metrics_family(out, name, "gauge", help);
    for (size_t kind = 0; kind < CACHE_KINDS; kind++)
        metrics_sample(out, name, LABELS("part", parts[kind]), bytes[kind]);
}

static void write_engine_metrics(struct buffer *out, const struct worker_load *load,
                                 const char *model)
{
    const struct scheduler_counts *counts = &load->counts;
    const struct {
        const char *name;
        const char *vllm_name; /* what Kubernetes inference gateways read */
        const char *help;
        double value;
    } gauges[] = {
        {"lockstep_sequences_running", "vllm:num_requests_running", "Sequences in the batch.",
         counts->running},
        {"lockstep_sequences_waiting", "vllm:num_requests_waiting",
         "Sequences waiting to join the batch.", counts->waiting},
        {"lockstep_kv_cache_usage_ratio", "vllm:kv_cache_usage_perc",
         "The share of the KV cache that sequences hold, from 0 to 1.", load->kv_usage},
    };
    for (size_t i = 0; i < COUNT_OF(gauges); i++) {
        metrics_gauge(out, gauges[i].name, gauges[i].help, NULL, gauges[i].value);
        metrics_gauge(out, gauges[i].vllm_name, gauges[i].help, LABELS("model_name", model),
                      gauges[i].value);
    }
    write_cache_parts(out, "lockstep_kv_cache_held_bytes",
                      "The memory that sequences hold in each part of the KV cache.",
                      load->held_bytes);
    write_cache_parts(out, "lockstep_kv_cache_size_bytes", "The size of each part of the KV cache.",
                      load->size_bytes);
    metrics_counter(out, "lockstep_steps_total", "Steps issued.", NULL, (double)counts->steps);
    metrics_counter(out, "lockstep_prompt_tokens_total", "Prompt tokens of admitted sequences.",
                    NULL, (double)counts->prompt_tokens);
    metrics_counter(out, "lockstep_cached_prompt_tokens_total",
                    "Prompt tokens that the prefix cache had.", NULL,
                    (double)counts->cached_tokens);
    metrics_counter(out, "lockstep_generated_tokens_total", "Tokens sampled.", NULL,
                    (double)counts->generated_tokens);
    metrics_counter(out, "lockstep_preemptions_total",
                    "Sequences that gave up their KV pages, to be computed again.", NULL,
                    (double)counts->preemptions);
}

static void write_coverage_metrics(struct buffer *out, const struct group_status *group)
{
    metrics_family(out, "lockstep_weights_check_age_seconds", "gauge",
                   "Time since the start of each rank's last whole check of its weights.");
    for (uint32_t i = 0; i < group->rank_count; i++) {
        char rank[16];
        snprintf(rank, sizeof(rank), "%u", i);
        metrics_sample(out, "lockstep_weights_check_age_seconds", LABELS("rank", rank),
                       (double)group->ranks[i].coverage.age_ms / 1000);
    }
}

static void write_group_metrics(struct buffer *out, const struct group_status *group)
{
    char rank[16];
    metrics_counter(out, "lockstep_group_restarts_total", "Times that the ranks were replaced.",
                    NULL, (double)group->restart_count);
    metrics_family(
        out, "lockstep_rank_progress_age_seconds", "gauge",
        "Time since each rank last made progress. It also grows while there is no work.");
    for (uint32_t i = 0; i < group->rank_count; i++) {
        snprintf(rank, sizeof(rank), "%u", i);
        metrics_sample(out, "lockstep_rank_progress_age_seconds", LABELS("rank", rank),
                       (double)group->ranks[i].idle_ms / 1000);
    }

    /* Series exist from the start, at zero, so that increase() sees the first incident. */
    metrics_family(out, "lockstep_incidents_total", "counter",
                   "The watchdog's verdicts, by reason and by the rank that was named.");
    for (int reason = 0; reason < VERDICT_REASON_COUNT; reason++) {
        for (int32_t i = VERDICT_NO_RANK; i < (int32_t)group->rank_count; i++) {
            if (!verdict_can_name(reason, i))
                continue;
            snprintf(rank, sizeof(rank), "%d", i);
            metrics_sample(out, "lockstep_incidents_total",
                           LABELS("reason", verdict_reason_name(reason), "rank",
                                  i == VERDICT_NO_RANK ? "none" : rank),
                           group->incident_totals[reason][i + 1]);
        }
    }
}

void worker_metrics_handle(void *context, struct http_exchange *exchange)
{
    struct worker *worker = context;
    enum worker_state state = worker_state(worker);
    struct worker_load load = worker_read_load(worker);
    struct buffer body = {0};
    metrics_process(&body);
    metrics_family(&body, "lockstep_worker_state", "gauge", "1 for the state that it is in.");
    for (enum worker_state i = 0; i < WORKER_STATE_COUNT; i++)
        metrics_sample(&body, "lockstep_worker_state", LABELS("state", worker_state_name(i)),
                       i == state);
    write_request_metrics(&body, &worker->counts);
    write_stream_metrics(&body, worker);
    write_preparing_metrics(&body, worker);
    write_engine_metrics(&body, &load, served_model_name(&worker->settings->engine));
    write_group_metrics(&body, &worker->group);
    speed_report_metrics(&body, &worker->group);
    write_coverage_metrics(&body, &worker->group);
    probe_report_metrics(&body, &worker->group);
    if (worker->model)
        report_gpu_metrics(&body, &worker->model->setup);
    http_respond(exchange, 200, METRICS_CONTENT_TYPE, buffer_str(&body));
    buffer_free(&body);
}
