#include "router/fleet/health.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#include "common/wire/wire.h"

#define MAX_COST 1e9
#define MAX_REQUEST_COUNT 1000000

static double number_up_to(const json_object *object, const char *key, double maximum)
{
    double number;
    if (!json_to_number(json_member(object, key), &number) || number < 0)
        return 0;
    return MIN_OF(number, maximum);
}

/* 0 if there is none. */
static uint64_t hash_text(const json_object *object, const char *key, uint64_t seed)
{
    struct str text = json_to_str(json_member(object, key));
    return text.length > 0 ? XXH3_64bits_withSeed(text.data, text.length, seed) | 1 : 0;
}

/* `model` stands for the weights and the numerics, which comparable workers share too. */
static struct peer_claims read_claims(const json_object *status, uint64_t model)
{
    const json_object *speed = json_member(status, "speed");
    const json_object *probe = json_member(status, "probe");
    return (struct peer_claims){
        .slowdown = (float)number_up_to(status, "slowdown", PEER_MAX_SLOWDOWN),
        .hardware = hash_text(speed, "hardware", model),
        .cost = (float)number_up_to(speed, "relative_cost", MAX_COST),
        .probe_class = hash_text(probe, "class", model),
        .answer = json_to_hash(json_member(probe, "answer")),
    };
}

/* A worker with no list serves what every release has. */
static uint32_t read_endpoints(const json_object *status, bool is_ready)
{
    const json_object *paths = json_member(status, "endpoints");
    uint32_t endpoints = 0;
    for (size_t i = 0; i < json_count(paths); i++) {
        enum wire_endpoint endpoint;
        if (wire_endpoint_find(json_to_str(json_object_array_get_idx(paths, i)), &endpoint))
            endpoints |= ROUTER_ENDPOINT(endpoint);
    }
    if (json_count(paths) > 0)
        return endpoints;
    return is_ready ? ROUTER_ENDPOINT(WIRE_CHAT) | ROUTER_ENDPOINT(WIRE_COMPLETION)
                    : ROUTER_ALL_ENDPOINTS;
}

static void set_state(struct router_health *report, struct str state)
{
    snprintf(report->state, sizeof(report->state), "%.*s", STR_ARG(state));
}

static void read_status(struct router_health *report, const json_object *status)
{
    struct str state = json_to_str(json_member(status, "state"));
    int64_t version;
    if (!state.data || !json_to_integer(json_member(status, "wire_version"), &version)) {
        set_state(report, STR("incompatible"));
        error_set(&report->detail, "its /status is not that of a Lockstep worker");
        report->is_not_ours = true;
        return;
    }
    report->engine = "lockstep";
    report->endpoints = read_endpoints(status, str_is(state, "ready"));
    if (version != WIRE_VERSION) {
        set_state(report, STR("incompatible"));
        error_set(&report->detail, "it speaks wire version %" PRId64 " and this router speaks %d",
                  version, WIRE_VERSION);
        return;
    }
    set_state(report, state);
    error_set(&report->detail, "%.*s", STR_ARG(json_to_str(json_member(status, "message"))));
    report->ready = str_is(state, "ready");
    report->fingerprint = json_to_hash(json_member(status, "fingerprint"));
    struct str numerics = json_to_str(json_member(status, "numerics"));
    report->numerics = numerics.data ? XXH3_64bits(numerics.data, numerics.length) | 1 : 0;
    report->stream_store = (uint32_t)number_up_to(status, "stream_store", UINT32_MAX);
    report->claims = read_claims(status, report->fingerprint ^ report->numerics);

    const json_object *load = json_member(status, "load");
    report->reading.running = (uint32_t)number_up_to(load, "running", MAX_REQUEST_COUNT);
    report->reading.waiting = (uint32_t)number_up_to(load, "waiting", MAX_REQUEST_COUNT);
    report->reading.kv_usage = (float)number_up_to(load, "kv_usage", 1);
    report->reading.prompt_tokens = (uint32_t)number_up_to(load, "prompt_tokens", INT32_MAX);
}

struct router_health router_health_failure(const struct http_result *result, const char *path)
{
    struct router_health report = {0};
    if (result->outcome != HTTP_ANSWERED) {
        set_state(&report, STR("unreachable"));
        error_set(&report.detail, "%s", result->failure);
    } else if (result->status == 401 || result->status == 403) {
        set_state(&report, STR("locked"));
        error_set(&report.detail, "it refuses the router's key; check --worker-api-key");
        report.is_not_ours = result->status == 403;
    } else {
        /* llama.cpp answers everything with a 503 while it loads. */
        set_state(&report, result->status == 503 ? STR("unavailable") : STR("unreadable"));
        error_set(&report.detail, "its %s answered HTTP %d", path, result->status);
        report.is_not_ours =
            (result->status < 500 && result->status != 429) || result->status == 501;
    }
    return report;
}

struct router_health router_health_read(const struct http_result *result)
{
    if (result->outcome != HTTP_ANSWERED || result->status != 200)
        return router_health_failure(result, "/status");
    struct router_health report = {0};
    report.status = json_parse(result->body, &report.detail);
    if (report.status) {
        read_status(&report, report.status);
    } else {
        set_state(&report, STR("unreadable"));
        error_prefix(&report.detail, "its /status");
        report.is_not_ours = true;
    }
    return report;
}

void router_health_require_tenants(struct router_health *report)
{
    if (!report->ready || json_object_get_boolean(json_member(report->status, "separates_tenants")))
        return;
    report->ready = false;
    set_state(report, STR("incompatible"));
    error_set(&report->detail, "it would let this router's API keys share one prefix cache; run "
                               "the same release of both");
}

static void write_object(struct buffer *out, json_object *object)
{
    const char *separator = "";
    buffer_append_byte(out, '{');
    json_object_object_foreach (object, key, member) {
        buffer_append(out, str_from(separator));
        json_write_string(out, str_from(key));
        buffer_append_byte(out, ':');
        router_health_write(out, member);
        separator = ",";
    }
    buffer_append_byte(out, '}');
}

static void write_array(struct buffer *out, json_object *array)
{
    buffer_append_byte(out, '[');
    for (size_t i = 0; i < json_count(array); i++) {
        if (i > 0)
            buffer_append_byte(out, ',');
        router_health_write(out, json_object_array_get_idx(array, i));
    }
    buffer_append_byte(out, ']');
}

void router_health_write(struct buffer *out, json_object *value)
{
    int64_t integer;
    double number;
    if (json_object_is_type(value, json_type_object))
        write_object(out, value);
    else if (json_object_is_type(value, json_type_array))
        write_array(out, value);
    else if (json_object_is_type(value, json_type_string))
        json_write_string(out, json_to_str(value));
    else if (json_object_is_type(value, json_type_boolean))
        buffer_append(out, json_object_get_boolean(value) ? STR("true") : STR("false"));
    else if (json_object_is_type(value, json_type_int) && json_to_integer(value, &integer))
        buffer_format(out, "%" PRId64, integer);
    else if (json_to_number(value, &number))
        buffer_format(out, "%.15g", number);
    else
        buffer_append(out, STR("null"));
}
