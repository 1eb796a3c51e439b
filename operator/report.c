#include "operator/report.h"

#include <stdlib.h>

#include "common/base/clock.h"

#define MAX_INCIDENTS 32
#define MAX_RANKS 1024

static json_object *bounded_text(const json_object *object, const char *key)
{
    struct error text;
    error_set(&text, "%s", kube_text(object, key));
    return text.message[0] ? json_object_new_string(text.message) : NULL;
}

/* NULL until the worker has heard from NVML. */
static json_object *read_gpus(const json_object *gpus)
{
    struct error text = {""};
    for (size_t i = 0; i < MIN_OF(json_count(gpus), MAX_RANKS); i++) {
        const json_object *gpu = json_object_array_get_idx(gpus, i);
        error_set(&text, "%s%sGPU of rank %lld: %s", text.message, i > 0 ? "; " : "",
                  (long long)kube_integer(gpu, "rank"), kube_text(gpu, "summary"));
    }
    return text.message[0] ? json_object_new_string(text.message) : NULL;
}

static json_object *read_incident(const json_object *incident, const json_object *ranks)
{
    int64_t rank;
    bool has_rank =
        json_to_integer(kube_at(incident, "rank"), &rank) && rank >= 0 && rank < MAX_RANKS;
    bool is_listed = has_rank && (size_t)rank < json_count(ranks);
    const json_object *entry = is_listed ? json_object_array_get_idx(ranks, (size_t)rank) : NULL;
    bool is_by_suspect = json_object_get_boolean(kube_at(incident, "by_suspect"));
    char time[CLOCK_TEXT_SIZE];
    return kube_json(
        "{'time':%s,'reason':%p,'rank':%p,'device':%p,'message':%p,'gpus':%p,'by_suspect':%p}",
        clock_format(kube_time_ms(incident, "time"), time), bounded_text(incident, "reason"),
        has_rank ? json_object_new_int64(rank) : NULL, bounded_text(entry, "device"),
        bounded_text(incident, "message"), read_gpus(kube_at(incident, "gpus")),
        is_by_suspect ? json_object_new_boolean(true) : NULL);
}

struct error operator_incident_describe(const json_object *incident)
{
    struct error text;
    const char *gpus = kube_text(incident, "gpus");
    error_set(&text, "%s%s%s", kube_text(incident, "message"), *gpus ? "; " : "", gpus);
    return text;
}

static bool is_slow(const json_object *object)
{
    double slowdown;
    return json_to_number(kube_at(object, "slowdown"), &slowdown) && slowdown > 1;
}

/* The last incident of that reason in a worker's /status, in words. */
static json_object *describe_last(const json_object *status, const char *reason)
{
    const json_object *incidents = kube_at(status, "incidents");
    for (size_t i = json_count(incidents); i-- > 0;) {
        const json_object *given = json_object_array_get_idx(incidents, i);
        if (!kube_text_is(given, "reason", reason))
            continue;
        json_object *incident = read_incident(given, NULL);
        struct error text = operator_incident_describe(incident);
        json_object_put(incident);
        return json_object_new_string(text.message);
    }
    return NULL;
}

static json_object *describe_slowness(const json_object *status)
{
    json_object *text = describe_last(status, "rank_slow");
    return text ? text : json_object_new_string("it is slow");
}

json_object *operator_report_read(const json_object *status, const json_object *previous)
{
    if (!status)
        return kube_json("{'state':'unreachable','commit':%p,'incidents':%p}",
                         kube_hold(previous, "commit"), kube_hold(previous, "incidents"));

    const json_object *given = kube_at(status, "incidents");
    size_t count = json_count(given);
    json_object *incidents = json_object_new_array();
    for (size_t i = count - MIN_OF(count, MAX_INCIDENTS); i < count; i++) {
        const json_object *incident = json_object_array_get_idx(given, i);
        if (kube_time_ms(incident, "time") > 0)
            json_object_array_add(incidents, read_incident(incident, kube_at(status, "ranks")));
    }
    return kube_json("{'state':%p,'message':%p,'commit':%p,'slow':%p,'incidents':%p}",
                     bounded_text(status, "state"), bounded_text(status, "message"),
                     bounded_text(status, "commit"),
                     is_slow(status) ? describe_slowness(status) : NULL, incidents);
}

static json_object *read_finding(const json_object *entry)
{
    const json_object *own = kube_at(entry, "status");
    if (kube_text_is(entry, "state", "outvoted") || kube_text_is(entry, "state", "flapping"))
        return kube_json("{'reason':%s,'message':%p}", kube_text(entry, "state"),
                         bounded_text(entry, "message"));
    if (is_slow(entry) && !is_slow(own))
        return kube_json("{'reason':'slow','message':%p}", describe_slowness(own));
    return NULL;
}

json_object *operator_report_read_router(const json_object *status)
{
    const json_object *workers = kube_at(status, "workers");
    json_object *findings = json_object_new_object();
    for (size_t i = 0; i < json_count(workers); i++) {
        const json_object *entry = json_object_array_get_idx(workers, i);
        json_object *finding = read_finding(entry);
        if (finding)
            json_object_object_add(findings, kube_text(entry, "url"), finding);
    }
    return kube_json("{'findings':%p}", findings);
}

/* The message is a verdict: "rank 1 (cuda) made no progress for 9.0 s in start-up phase load". */
json_object *operator_incident_of_exit(const json_object *exit)
{
    const char *message = kube_text(exit, "message");
    int64_t time_ms = kube_time_ms(exit, "finishedAt");
    char time[CLOCK_TEXT_SIZE];
    if (time_ms > 0 && str_starts_with(str_from(message), STR("weights_changed: ")))
        return kube_json("{'time':%s,'reason':'weights_changed','message':%p}",
                         clock_format(time_ms, time), bounded_text(exit, "message"));
    if (time_ms <= 0 || !str_starts_with(str_from(message), STR("rank ")) ||
        !strstr(message, " in start-up phase "))
        return NULL;
    char *end;
    long rank = strtol(message + strlen("rank "), &end, 10);
    struct str rest = str_from(end);
    if (rank < 0 || rank >= MAX_RANKS || !str_starts_with(rest, STR(" (")))
        return NULL;
    rest = str_skip(rest, strlen(" ("));
    struct str name = str_split(&rest, ')');
    struct error device;
    error_set(&device, "%.*s", STR_ARG(name));
    return kube_json("{'time':%s,'reason':%s,'rank':%d,'device':%s,'message':%p}",
                     clock_format(time_ms, time),
                     str_starts_with(rest, STR(" made no progress")) ? "rank_stalled" : "rank_died",
                     (int)rank, device.message, bounded_text(exit, "message"));
}

json_object *operator_incident_locate(const json_object *pod, json_object *incident)
{
    /* No new members: Helm upgrades no CRD, and an apply fails on one that the schema lacks. */
    return kube_json(
        "{'node':%s,'pod':%s,'time':%p,'reason':%p,'rank':%p,'device':%p,'message':%s}",
        kube_text(pod, "spec.nodeName"), kube_text(pod, "metadata.name"),
        kube_hold(incident, "time"), kube_hold(incident, "reason"), kube_hold(incident, "rank"),
        kube_hold(incident, "device"), operator_incident_describe(incident).message);
}
