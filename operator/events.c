#include "operator/events.h"

#include <stdlib.h>

#include "common/base/memory.h"
#include "operator/report.h"

#define REPEAT_MS (30 * INT64_C(60000))

const struct kube_kind operator_event_kind = {"v1", "Event", "events"};

static const struct {
    const char *incident;
    const char *event;
} reasons[] = {
    {"rank_stalled", "RankStalled"},
    {"rank_died", "RankDied"},
    {"group_stalled", "GroupStalled"},
    {"collective_mismatch", "CollectiveMismatch"},
    {"scheduler_stalled", "SchedulerStalled"},
    {"weights_changed", "WeightsChanged"},
    {"rank_slow", "RankSlow"},
    {"wrong_values", "WrongValues"},
};

static json_object *event(const struct operator_view *view, const char *type, const char *reason,
                          const char *message, int64_t wall_ms)
{
    const json_object *server = view->server;
    const char *uid = kube_text(server, "metadata.uid");
    char *name = memory_format(
        "%s.%s", kube_text(server, "metadata.name"),
        operator_hash(kube_json("[%s,%s,%s,%lld]", uid, reason, message, (long long)wall_ms)).text);
    json_object *result = kube_json(
        "{'apiVersion':'v1','kind':'Event','metadata':{'name':%s},"
        "'involvedObject':{'apiVersion':%s,'kind':%s,'namespace':%s,'name':%s,'uid':%s},"
        "'type':%s,'reason':%s,'message':%s,'count':1,'firstTimestamp':%p,'lastTimestamp':%p,"
        "'source':{'component':'lockstep-operator'},'reportingComponent':'lockstep-operator',"
        "'reportingInstance':%s}",
        name, operator_server_kind.api_version, operator_server_kind.name,
        kube_text(server, "metadata.namespace"), kube_text(server, "metadata.name"), uid, type,
        reason, message, kube_new_time(wall_ms), kube_new_time(wall_ms), view->settings->instance);
    free(name);
    return result;
}

static json_object *event_about(const struct operator_view *view, const json_object *pod,
                                const json_object *incident, const char *reason, const char *text)
{
    struct buffer message = {0};
    buffer_format(&message, "node %s, pod %s", kube_text(pod, "spec.nodeName"),
                  kube_text(pod, "metadata.name"));
    if (kube_at(incident, "rank"))
        buffer_format(&message, ", rank %lld, device %s", (long long)kube_integer(incident, "rank"),
                      kube_at(incident, "device") ? kube_text(incident, "device") : "unknown");
    buffer_format(&message, ": %s", text);
    json_object *result =
        event(view, "Warning", reason, message.data, kube_time_ms(incident, "time"));
    buffer_free(&message);
    return result;
}

json_object *operator_event_for_incident(const struct operator_view *view, const json_object *pod,
                                         const json_object *incident)
{
    const char *reason = "WorkerIncident";
    for (size_t i = 0; i < COUNT_OF(reasons); i++)
        if (kube_text_is(incident, "reason", reasons[i].incident))
            reason = reasons[i].event;
    return event_about(view, pod, incident, reason, operator_incident_describe(incident).message);
}

json_object *operator_event_for_gpus(const struct operator_view *view, const json_object *pod,
                                     const json_object *incident)
{
    return event_about(view, pod, incident, "GpuReport", kube_text(incident, "gpus"));
}

bool operator_incident_is_repeat(const json_object *incidents, size_t index)
{
    const json_object *incident = json_object_array_get_idx(incidents, index);
    const char *reason = kube_text(incident, "reason");
    if (strcmp(reason, "rank_slow") != 0 && strcmp(reason, "wrong_values") != 0)
        return false;
    for (size_t i = 0; i < index; i++) {
        json_object *earlier = json_object_array_get_idx(incidents, i);
        if (kube_text_is(earlier, "reason", reason) &&
            json_object_equal(kube_at(earlier, "rank"), kube_at(incident, "rank")) &&
            kube_time_ms(incident, "time") - kube_time_ms(earlier, "time") < REPEAT_MS)
            return true;
    }
    return false;
}

json_object *operator_event_for_lifting(const struct operator_view *view, const json_object *marker)
{
    struct error message;
    error_set(&message,
              "a worker has no other node to go to, so node %s is no longer avoided. A new worker "
              "cannot tell that a device was wrong from its start: check the node",
              kube_text(marker, "spec.nodeName"));
    /* Its name follows from the marker, and its time from the present. */
    json_object *result = event(view, "Warning", "NodeAllowedAgain", message.message,
                                kube_time_ms(marker, "metadata.creationTimestamp"));
    json_object_object_add(result, "lastTimestamp", kube_new_time(view->wall_ms));
    return result;
}

json_object *operator_event_for_replacement(const struct operator_view *view, const char *why)
{
    return event(view, "Warning", "PodReplaced", why, view->wall_ms);
}

/* The condition, if it has come to hold, or holds for a new reason or a new spec; or NULL. */
static const json_object *news_of(const struct operator_view *view, const json_object *status,
                                  const char *type)
{
    const json_object *old = kube_condition(view->server, type);
    const json_object *new = kube_find(kube_at(status, "conditions"), "type", type);
    bool same = kube_text_is(old, "reason", kube_text(new, "reason")) &&
                kube_integer(old, "observedGeneration") == kube_integer(new, "observedGeneration");
    return kube_text_is(new, "status", "True") && !same ? new : NULL;
}

static bool is_told_by_incident(const json_object *degraded)
{
    return kube_text_is(degraded, "reason", "WorkerStalled") ||
           kube_text_is(degraded, "reason", "WrongValues") ||
           kube_text_is(degraded, "reason", "RankSlow");
}

json_object *operator_events_for_status(const struct operator_view *view, const json_object *status)
{
    json_object *events = json_object_new_array();
    struct error message;
    const char *commit = kube_text(status, "commit");
    if (*commit && !kube_text_is(view->server, "status.commit", commit)) {
        error_set(&message, "every worker of %s gets commit %s",
                  kube_text(view->server, "spec.model"), commit);
        json_object_array_add(
            events, event(view, "Normal", "CommitPinned", message.message, view->wall_ms));
    }
    const json_object *degraded = news_of(view, status, "Degraded");
    if (degraded && !is_told_by_incident(degraded))
        json_object_array_add(events, event(view, "Warning", kube_text(degraded, "reason"),
                                            kube_text(degraded, "message"), view->wall_ms));
    if (news_of(view, status, "Ready")) {
        error_set(&message, "generation %lld is ready, with %lld workers",
                  (long long)kube_integer(status, "observedGeneration"),
                  (long long)kube_integer(status, "readyReplicas"));
        json_object_array_add(events,
                              event(view, "Normal", "Ready", message.message, view->wall_ms));
    }
    return events;
}
