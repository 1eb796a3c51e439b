#include "worker/server/report.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/json.h"
#include "worker/server/report_gpus.h"
#include "worker/server/state.h"

struct load {
    struct scheduler_counts counts;
    double held_bytes[CACHE_KINDS];
    double size_bytes[CACHE_KINDS];
    double kv_usage; /* of the fullest part, since that is the one that makes sequences wait */
};

/* Also brings worker->group up to date. */
static struct load read_load(struct worker *worker)
{
    if (!worker->engine)
        return (struct load){0};
    group_read_status(engine_group(worker->engine), &worker->group);
    const struct engine_setup *setup = &worker->model->setup;
    struct load load = {.counts = engine_counts(worker->engine)};
    for (size_t kind = 0; kind < CACHE_KINDS; kind++) {
        double unit_bytes = (double)setup->demand.unit_bytes[kind];
        load.held_bytes[kind] = load.counts.held[kind] * unit_bytes;
        load.size_bytes[kind] = setup->scheduler.cache.counts[kind] * unit_bytes;
        if (unit_bytes > 0)
            load.kv_usage = MAX_OF(load.kv_usage, load.held_bytes[kind] / load.size_bytes[kind]);
    }
    return load;
}

static void send_json(struct http_exchange *exchange, int status, struct buffer *body)
{
    http_reply_json(exchange, status, buffer_str(body));
    buffer_free(body);
}

static void send_state(struct http_exchange *exchange, bool good, enum worker_state state)
{
    struct buffer body = {0};
    buffer_format(&body, "{\"state\":\"%s\"}\n", worker_state_name(state));
    send_json(exchange, good ? 200 : 503, &body);
}

/* A stalled group is alive: restarting its ranks is the supervisor's job, not the kubelet's. */
void report_live(void *worker, struct http_exchange *exchange)
{
    enum worker_state state = worker_state(worker);
    send_state(exchange, state != WORKER_FAILED, state);
}

void report_ready(void *worker, struct http_exchange *exchange)
{
    enum worker_state state = worker_state(worker);
    send_state(exchange, state == WORKER_READY, state);
}

static void write_model_card(struct buffer *out, const struct served_model *model, struct str name)
{
    buffer_append(out, STR("{\"id\":"));
    json_write_string(out, name);
    buffer_format(out,
                  ",\"object\":\"model\",\"created\":%" PRId64
                  ",\"owned_by\":\"lockstep\",\"max_model_len\":%u}",
                  model->loaded_s, model->context_tokens);
}

void report_models(void *context, struct http_exchange *exchange)
{
    const struct worker *worker = context;
    const struct served_model *model = worker->model;
    struct str name = str_skip(http_path(exchange), strlen("/v1/models/"));
    struct http_problem problem;
    if (!model || (name.length > 0 && !served_model_has_name(model, name))) {
        if (model)
            http_problem_set(&problem, 404, "model_not_found", "model",
                             "that model is not served here; `%s` is", model->name);
        else
            worker_unready_problem(worker, &problem);
        http_reply_problem(exchange, &problem);
        return;
    }
    struct buffer body = {0};
    if (name.length > 0) {
        write_model_card(&body, model, name);
    } else {
        buffer_append(&body, STR("{\"object\":\"list\",\"data\":["));
        for (size_t i = 0; i < model->names.count; i++) {
            if (i > 0)
                buffer_append_byte(&body, ',');
            write_model_card(&body, model, str_from(model->names.items[i]));
        }
        buffer_append(&body, STR("]}"));
    }
    send_json(exchange, 200, &body);
}

/* /status */

static const struct group_incident *incident_at(const struct group_status *group, uint64_t number)
{
    return &group->incidents[number % GROUP_KEPT_INCIDENTS];
}

static void write_message(struct buffer *out, const struct worker *worker, enum worker_state state)
{
    const struct group_status *group = &worker->group;
    uint64_t download_size = atomic_load(&worker->loader.download_size);
    struct error message = {""};
    if (state == WORKER_FAILED)
        message = worker->failed ? worker->failure : group->failure;
    else if ((state == WORKER_STALLED || state == WORKER_RESTARTING) && group->incident_count > 0)
        message = incident_at(group, group->incident_count - 1)->verdict.text;
    else if (state == WORKER_LOADING && !worker->engine && download_size > 0)
        error_set(&message, "downloading the model: %zu of %zu MiB",
                  (size_t)atomic_load(&worker->loader.downloaded_bytes) / MIB,
                  (size_t)download_size / MIB);
    else if (state == WORKER_LOADING && !worker->engine && atomic_load(&worker->loader.trying_gpus))
        error_set(&message, "trying the GPUs and the transports between them");
    else if (state == WORKER_LOADING)
        error_set(&message, worker->engine ? "the ranks are loading" : "opening the model");
    json_write_string(out, str_from(message.message));
}

static void write_optional(struct buffer *out, const char *key, int value, bool present)
{
    if (present)
        buffer_format(out, ",\"%s\":%d", key, value);
    else
        buffer_format(out, ",\"%s\":null", key);
}

static void write_ranks(struct buffer *out, const struct worker *worker)
{
    const struct group_status *group = &worker->group;
    for (uint32_t i = 0; i < group->rank_count; i++) {
        const struct group_rank_status *rank = &group->ranks[i];
        buffer_format(out, "%s{\"rank\":%u", i > 0 ? "," : "", i);
        write_optional(out, "pid", rank->pid, rank->pid > 0);
        report_rank_device(out, &worker->model->setup.group, i);
        buffer_format(out, ",\"step\":%" PRIu64, rank->step);
        write_optional(out, "layer", rank->layer, rank->layer >= 0);
        buffer_format(out, ",\"phase\":\"%s\",\"idle_s\":%.2f}", progress_phase_name(rank->phase),
                      (double)rank->idle_ms / 1000);
    }
}

static void write_incidents(struct buffer *out, const struct group_status *group)
{
    uint64_t first = group->incident_count - MIN_OF(group->incident_count, GROUP_KEPT_INCIDENTS);
    for (uint64_t number = first; number < group->incident_count; number++) {
        const struct group_incident *incident = incident_at(group, number);
        const struct verdict *verdict = &incident->verdict;
        char time[CLOCK_TEXT_SIZE];
        buffer_format(out, "%s{\"time\":\"%s\",\"reason\":\"%s\"", number > first ? "," : "",
                      clock_format(incident->wall_ms, time), verdict_reason_name(verdict->reason));
        write_optional(out, "rank", verdict->rank, verdict->rank != VERDICT_NO_RANK);
        buffer_append(out, STR(",\"message\":"));
        json_write_string(out, str_from(verdict->text.message));
        buffer_append_byte(out, '}');
    }
}

static void write_model(struct buffer *out, const struct worker *worker)
{
    const struct served_model *model = worker->model;
    buffer_append(out, STR(",\"model\":"));
    json_write_string(out, str_from(served_model_name(&worker->settings->engine)));
    struct option_list names = served_model_names(&worker->settings->engine);
    for (size_t i = 0; i < names.count; i++) {
        buffer_append(out, i == 0 ? STR(",\"models\":[") : STR(","));
        json_write_string(out, str_from(names.items[i]));
    }
    buffer_append_byte(out, ']');
    if (model && model->fingerprint != 0)
        buffer_format(out, ",\"fingerprint\":\"%016" PRIx64 "\"", model->fingerprint);
    else
        buffer_append(out, STR(",\"fingerprint\":null"));
    if (model)
        buffer_format(out, ",\"numerics\":\"%s\"", model->numerics);
    else
        buffer_append(out, STR(",\"numerics\":null"));
    json_write_text_member(out, "quantization", model ? model->setup.quantization : NULL);
    if (model && model->commit[0] != '\0')
        buffer_format(out, ",\"commit\":\"%s\"", model->commit);
    write_optional(out, "max_model_len", model ? (int)model->context_tokens : 0, model != NULL);
}

void report_status(void *context, struct http_exchange *exchange)
{
    struct worker *worker = context;
    /* The state is read first, so that the incident behind it is always in the list. */
    enum worker_state state = worker_state(worker);
    struct load load = read_load(worker);
    struct buffer body = {0};
    buffer_format(&body, "{\"state\":\"%s\",\"pid\":%d,\"version\":\"%s\",\"wire_version\":%d",
                  worker_state_name(state), getpid(), LOCKSTEP_VERSION, WIRE_VERSION);
    buffer_append(&body, STR(",\"separates_tenants\":true"));
    buffer_format(&body, ",\"stream_store\":%" PRIu32, stream_store_id(worker->streams));
    write_model(&body, worker);
    if (worker->model)
        report_transport(&body, &worker->model->setup.ladder);
    buffer_append(&body, STR(",\"message\":"));
    write_message(&body, worker, state);
    buffer_format(&body,
                  ",\"restarts\":%" PRIu64
                  ",\"load\":{\"running\":%u,\"waiting\":%u,\"kv_usage\":%.6g},\"ranks\":[",
                  worker->group.restart_count, load.counts.running, load.counts.waiting,
                  load.kv_usage);
    write_ranks(&body, worker);
    buffer_append(&body, STR("],\"incidents\":["));
    write_incidents(&body, &worker->group);
    buffer_append(&body, STR("]}\n"));
    send_json(exchange, 200, &body);
}

/* /metrics */

static void write_request_metrics(struct buffer *out, const struct request_counts *counts)
{
    static const char *const outcomes[OUTCOME_COUNT] = {
        [OUTCOME_COMPLETED] = "completed",     [OUTCOME_INVALID] = "invalid",
        [OUTCOME_REFUSED] = "refused",         [OUTCOME_CANCELLED] = "cancelled",
        [OUTCOME_HANDED_BACK] = "handed_back", [OUTCOME_FAILED] = "failed",
    };
    metrics_family(out, "lockstep_requests_total", "counter", "Completion requests, by outcome.");
    for (size_t i = 0; i < OUTCOME_COUNT; i++)
        metrics_sample(out, "lockstep_requests_total", LABELS("outcome", outcomes[i]),
                       (double)counts->outcomes[i]);
    metrics_counter(out, "lockstep_resumed_requests_total",
                    "Requests that were taken over in mid-answer.", NULL, (double)counts->resumed);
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

static void write_cache_parts(struct buffer *out, const char *name, const char *help,
                              const double bytes[CACHE_KINDS])
{
    static const char *const parts[CACHE_KINDS] = {
        [CACHE_FULL_PAGES] = "full", [CACHE_WINDOW_PAGES] = "window", [CACHE_SLOTS] = "recurrent"};
    metrics_family(out, name, "gauge", help);
    for (size_t kind = 0; kind < CACHE_KINDS; kind++)
        metrics_sample(out, name, LABELS("part", parts[kind]), bytes[kind]);
}

static void write_engine_metrics(struct buffer *out, const struct load *load, const char *model)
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

void report_metrics(void *context, struct http_exchange *exchange)
{
    struct worker *worker = context;
    enum worker_state state = worker_state(worker);
    struct load load = read_load(worker);
    struct buffer body = {0};
    metrics_process(&body);
    metrics_family(&body, "lockstep_worker_state", "gauge", "1 for the state that it is in.");
    for (enum worker_state i = 0; i < WORKER_STATE_COUNT; i++)
        metrics_sample(&body, "lockstep_worker_state", LABELS("state", worker_state_name(i)),
                       i == state);
    write_request_metrics(&body, &worker->counts);
    write_stream_metrics(&body, worker);
    write_engine_metrics(&body, &load, served_model_name(&worker->settings->engine));
    write_group_metrics(&body, &worker->group);
    if (worker->model)
        report_gpu_metrics(&body, &worker->model->setup);
    http_respond(exchange, 200, METRICS_CONTENT_TYPE, buffer_str(&body));
    buffer_free(&body);
}
