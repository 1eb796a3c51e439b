#include "worker/server/status.h"

#include <inttypes.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/json.h"
#include "worker/nvml/watch.h"
#include "worker/server/gpu_report.h"
#include "worker/server/probe_report.h"
#include "worker/server/speed_report.h"
#include "worker/server/state.h"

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
void status_handle_live(void *worker, struct http_exchange *exchange)
{
    enum worker_state state = worker_state(worker);
    send_state(exchange, state != WORKER_FAILED, state);
}

void status_handle_ready(void *worker, struct http_exchange *exchange)
{
    enum worker_state state = worker_state(worker);
    send_state(exchange, state == WORKER_READY, state);
}

void status_handle_version(void *worker, struct http_exchange *exchange)
{
    (void)worker;
    http_reply_json(exchange, 200, STR("{\"version\":\"" LOCKSTEP_VERSION "\"}"));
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
    else if ((state == WORKER_STALLED || state == WORKER_RESTARTING || state == WORKER_SET_ASIDE) &&
             group->incident_count > 0)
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

static void write_coverage(struct buffer *out, const struct coverage *coverage)
{
    if (coverage->bytes > 0)
        buffer_format(out,
                      ",\"weights\":{\"bytes\":%" PRIu64 ",\"passes\":%" PRIu64 ",\"age_s\":%.2f}",
                      coverage->bytes, coverage->passes, (double)coverage->age_ms / 1000);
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
        buffer_format(out, ",\"slowdown\":" SPEED_FACTOR_FORMAT, group->speed.slowdowns[i]);
        write_coverage(out, &rank->coverage);
        buffer_format(out, ",\"phase\":\"%s\",\"idle_s\":%.2f}", progress_phase_name(rank->phase),
                      (double)rank->idle_ms / 1000);
    }
}

static void write_incidents(struct buffer *out, const struct worker *worker)
{
    const struct group_status *group = &worker->group;
    uint64_t first = group->incident_count - MIN_OF(group->incident_count, GROUP_KEPT_INCIDENTS);
    for (uint64_t number = first; number < group->incident_count; number++) {
        const struct group_incident *incident = incident_at(group, number);
        const struct verdict *verdict = &incident->verdict;
        char time[CLOCK_TEXT_SIZE];
        buffer_format(out, "%s{\"time\":\"%s\",\"reason\":\"%s\"", number > first ? "," : "",
                      clock_format(incident->wall_ms, time), verdict_reason_name(verdict->reason));
        write_optional(out, "rank", verdict->rank, verdict->rank != VERDICT_NO_RANK);
        if (verdict->factor > 0)
            buffer_format(out, ",\"factor\":" SPEED_FACTOR_FORMAT, verdict->factor);
        buffer_format(out, ",\"by_suspect\":%s,\"message\":",
                      group_incident_is_by_suspect(incident) ? "true" : "false");
        json_write_string(out, str_from(verdict->text.message));
        if (worker->nvml)
            nvml_watch_write(worker->nvml, number, out);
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

static void write_endpoints(struct buffer *out, const struct worker *worker)
{
    const char *before = ",\"endpoints\":[";
    for (enum wire_endpoint endpoint = 0; endpoint < WIRE_ENDPOINT_COUNT; endpoint++) {
        if (worker_serves(worker, endpoint)) {
            buffer_format(out, "%s\"%s\"", before, wire_endpoint_path(endpoint));
            before = ",";
        }
    }
    buffer_append_byte(out, ']');
}

void status_handle(void *context, struct http_exchange *exchange)
{
    struct worker *worker = context;
    /* The state is read first, so that the incident behind it is always in the list. */
    enum worker_state state = worker_state(worker);
    struct worker_load load = worker_read_load(worker);
    struct buffer body = {0};
    buffer_format(&body, "{\"state\":\"%s\",\"pid\":%d,\"version\":\"%s\",\"wire_version\":%d",
                  worker_state_name(state), getpid(), LOCKSTEP_VERSION, WIRE_VERSION);
    buffer_append(&body, STR(",\"separates_tenants\":true"));
    buffer_format(&body, ",\"stream_store\":%" PRIu32, stream_store_id(worker->streams));
    write_model(&body, worker);
    if (worker->model) {
        write_endpoints(&body, worker);
        report_transport(&body, &worker->model->setup.ladder);
    }
    probe_report_status(&body, worker);
    buffer_format(&body, ",\"queue_timeouts\":%" PRIu64, (uint64_t)worker->counts.queue_timeouts);
    speed_report_status(&body, worker);
    buffer_append(&body, STR(",\"message\":"));
    write_message(&body, worker, state);
    buffer_format(&body,
                  ",\"restarts\":%" PRIu64
                  ",\"load\":{\"running\":%u,\"waiting\":%u,\"prompt_tokens\":%" PRIu64
                  ",\"kv_usage\":%.6g},\"ranks\":[",
                  worker->group.restart_count, load.counts.running, load.counts.waiting,
                  load.counts.tokens_due, load.kv_usage);
    write_ranks(&body, worker);
    buffer_append(&body, STR("],\"incidents\":["));
    write_incidents(&body, worker);
    buffer_append(&body, STR("]}\n"));
    send_json(exchange, 200, &body);
}
