#include "operator/reconcile.h"

#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/memory.h"
#include "operator/avoid.h"
#include "operator/desired.h"
#include "operator/drift.h"
#include "operator/events.h"
#include "operator/pod.h"
#include "operator/replace.h"
#include "operator/report.h"
#include "operator/status.h"
#include "operator/template.h"

#define HTTP_NOT_FOUND 404
#define HTTP_CONFLICT 409
#define HTTP_INVALID 422

struct pass {
    struct operator_context *context;
    struct operator_memory *memory;
    struct operator_view view;
    const char *name;
    struct error *error;
};

char *operator_lease_name(const char *instance)
{
    return memory_format("lockstep-operator-%s", instance);
}

static struct kube_reply call(struct pass *pass, struct kube_request request)
{
    struct operator_context *context = pass->context;
    if (context->stopping || !kube_lease_is_held(context->lease))
        return (struct kube_reply){.error = {"this operator no longer leads"}};
    context->write_count += request.verb != KUBE_GET;
    return kube_call(context->client, &request);
}

static enum operator_outcome fail(struct pass *pass, const struct kube_reply *reply,
                                  const char *what)
{
    error_set(pass->error, "%s: %s", what, reply->error.message);
    return reply->status == HTTP_CONFLICT ? OPERATOR_STALE : OPERATOR_FAILED;
}

/* The view */

static int compare_ages(const void *a, const void *b)
{
    const json_object *first = *(json_object *const *)a;
    const json_object *second = *(json_object *const *)b;
    int order = strcmp(kube_text(first, "metadata.creationTimestamp"),
                       kube_text(second, "metadata.creationTimestamp"));
    return order ? order
                 : strcmp(kube_text(first, "metadata.name"), kube_text(second, "metadata.name"));
}

static json_object *cached(const struct kube_cache *cache, const char *name)
{
    return json_object_get(json_member(kube_cache_objects(cache), name));
}

static void fill_view(struct pass *pass)
{
    struct operator_view *view = &pass->view;
    view->pods = json_object_new_array();
    view->markers = json_object_new_array();
    json_object_object_foreach (kube_cache_objects(pass->context->pods), name, pod) {
        (void)name;
        if (strcmp(kube_label(pod, OPERATOR_SERVER_LABEL), pass->name) == 0)
            json_object_array_add(operator_pod_is(pod, OPERATOR_MARKER) ? view->markers
                                                                        : view->pods,
                                  json_object_get(pod));
    }
    json_object_array_sort(view->pods, compare_ages);
    view->reports = operator_poller_follow(pass->context->poller, pass->name, view->pods);
    view->findings = json_object_new_object();
    json_object_object_foreach (view->reports, uid, report) {
        (void)uid;
        kube_fill(view->findings, kube_at(report, "findings"));
    }
    for (enum operator_part part = 0; part < OPERATOR_PART_COUNT; part++) {
        json_object *live =
            cached(pass->context->parts[part], operator_part_name(view->server, part).text);
        if (live && operator_may_write(view->server, live))
            view->live[part] = live;
        else
            json_object_put(live);
    }
}

/* Parts */

/* A generation ignores changes of status, but also those of metadata. Some kinds have none. */
static struct operator_name stamp(json_object *desired, const json_object *live)
{
    const json_object *metadata = kube_at(live, "metadata");
    const char *version = kube_at(metadata, "generation") ? "generation" : "resourceVersion";
    return operator_hash(kube_json(
        "[%p,%p,%p,%p,%p,%p]", json_object_get(desired), kube_hold(metadata, "uid"),
        kube_hold(metadata, version), kube_hold(metadata, "labels"),
        kube_hold(metadata, "ownerReferences"), json_object_get(operator_applied_hash(live))));
}

/* What a mutating webhook made of the last apply, it would make of the same one again. */
static bool needs_writing(const struct pass *pass, enum operator_part part)
{
    json_object *desired = operator_desired(&pass->view, part);
    json_object *live = pass->view.live[part];
    bool drifted = operator_has_drifted(desired, live) &&
                   strcmp(stamp(desired, live).text, pass->memory->applied[part].text) != 0;
    json_object_put(desired);
    return drifted;
}

static struct kube_reply apply(struct pass *pass, enum operator_part part, const char *name)
{
    const json_object *live = pass->view.live[part];
    struct kube_request request = {.verb = KUBE_APPLY,
                                   .kind = operator_parts[part].kind,
                                   .name = name,
                                   .body = operator_desired(&pass->view, part)};
    struct kube_reply reply = call(pass, request);
    /* Not after the merge below, which can leave drift for the next apply to mend. */
    if (reply.object)
        pass->memory->applied[part] = stamp(request.body, reply.object);
    /* An apply merges ports by number, so after an edit of one it would make two of one name. */
    if (reply.status == HTTP_INVALID &&
        json_object_equal(operator_applied_hash(live), operator_applied_hash(request.body))) {
        request.verb = KUBE_MERGE;
        reply = call(pass, request);
    }
    json_object_put(request.body);
    if (reply.object)
        log_info("%s: %s %s %s", pass->name, live ? "updated" : "created", request.kind->name,
                 name);
    return reply;
}

/* One that the API server will repeat until someone changes something. */
static bool is_refusal(const struct kube_reply *reply)
{
    return reply->status == 400 || reply->status == 403 || reply->status == HTTP_INVALID ||
           /* What a field of the wrong name or type gets, inside an affinity for instance. */
           (reply->status == 500 && strstr(reply->error.message, "typed patch object"));
}

/* Whether it belongs to a deleted ModelServer of this name, and so is about to be collected. */
static bool is_namesakes(const struct pass *pass, const json_object *object)
{
    const json_object *owners = kube_at(object, "metadata.ownerReferences");
    return kube_text_is(kube_find(owners, "kind", operator_server_kind.name), "name", pass->name);
}

/* Before a write the object is read afresh: the cache may be behind, and has only labelled ones. */
static enum operator_outcome write_part(struct pass *pass, enum operator_part part, bool *taken)
{
    struct operator_view *view = &pass->view;
    const struct kube_kind *kind = operator_parts[part].kind;
    struct operator_name name = operator_part_name(view->server, part);
    struct kube_reply reply = call(pass, (struct kube_request){.kind = kind, .name = name.text});
    if (!reply.object && reply.status != HTTP_NOT_FOUND)
        return fail(pass, &reply, kind->name);
    *taken = reply.object && !operator_may_write(view->server, reply.object);
    if (*taken && is_namesakes(pass, reply.object)) {
        json_object_put(reply.object);
        return OPERATOR_STALE;
    }
    if (*taken) {
        operator_problem_set(&view->obstacle, "NameConflict",
                             "the %s %s belongs to something else; delete it, or use another name",
                             kind->name, name.text);
        json_object_put(reply.object);
        return OPERATOR_DONE;
    }
    json_object_put(view->live[part]);
    view->live[part] = reply.object;
    if (!needs_writing(pass, part))
        return OPERATOR_DONE;

    reply = apply(pass, part, name.text);
    if (reply.object) {
        json_object_put(view->live[part]);
        view->live[part] = reply.object;
    } else if (!is_refusal(&reply)) {
        return fail(pass, &reply, kind->name);
    } else if (!view->obstacle.reason) {
        operator_problem_set(&view->obstacle, "ApplyFailed", "%s %s: %s", kind->name, name.text,
                             reply.error.message);
    }
    return OPERATOR_DONE;
}

static enum operator_outcome write_parts(struct pass *pass)
{
    struct operator_view *view = &pass->view;
    enum operator_outcome outcome = OPERATOR_DONE;
    bool taken = false;
    for (enum operator_part part = 0;
         part < OPERATOR_PART_COUNT && outcome == OPERATOR_DONE && !taken; part++) {
        if (part == OPERATOR_WORKER_DEPLOYMENT && !operator_worker_image(view))
            operator_problem_set(&view->obstacle, "NoImage",
                                 "device cuda needs an image: set spec.image, or the chart's "
                                 "cudaImage (the operator's --cuda-image)");
        else if (needs_writing(pass, part))
            outcome = write_part(pass, part, &taken);
    }
    return outcome;
}

/* Events */

/* Takes the event. */
static bool tell(struct pass *pass, json_object *event)
{
    struct kube_reply reply = call(
        pass,
        (struct kube_request){.verb = KUBE_CREATE, .kind = &operator_event_kind, .body = event});
    bool told = reply.object || reply.status == HTTP_CONFLICT;
    if (reply.object)
        (kube_text_is(event, "type", "Warning") ? log_warning : log_info)(
            "%s: %s: %s", pass->name, kube_text(event, "reason"), kube_text(event, "message"));
    else if (!told)
        fail(pass, &reply, "Event");
    json_object_put(reply.object);
    json_object_put(event);
    return told;
}

/* Something told since that run began is this very incident, which a poll caught in time. */
static bool tell_exit(struct pass *pass, const json_object *pod, int64_t *told_ms)
{
    const json_object *exit = operator_pod_last_exit(pod);
    json_object *incident = operator_incident_of_exit(exit);
    int64_t time_ms = kube_time_ms(incident, "time");
    bool is_news = time_ms > *told_ms && *told_ms <= kube_time_ms(exit, "startedAt");
    bool ok = !is_news || tell(pass, operator_event_for_incident(&pass->view, pod, incident));
    *told_ms = MAX_OF(*told_ms, time_ms);
    json_object_put(incident);
    return ok;
}

/* The times of the last incident that was told, and of the last that was told with its GPUs. */
static void mark_told(json_object *told, const char *key, int64_t incident_ms, int64_t gpus_ms)
{
    json_object_object_add(
        told, key,
        kube_json("{'incident':%lld,'gpus':%lld}", (long long)incident_ms, (long long)gpus_ms));
}

static bool tell_pod_incidents(struct pass *pass, const json_object *pod, json_object *told)
{
    const struct operator_view *view = &pass->view;
    const char *uid = kube_text(pod, "metadata.uid");
    const json_object *incidents = kube_at(operator_view_report(view, pod), "incidents");
    const json_object *marks = json_member(told, json_member(told, uid) ? uid : "all");
    int64_t told_ms = kube_integer(marks, "incident");
    int64_t gpus_ms = kube_integer(marks, "gpus");
    if (!tell_exit(pass, pod, &told_ms))
        return false;
    int64_t latest_ms = told_ms;
    for (size_t i = 0; i < json_count(incidents); i++) {
        const json_object *incident = json_object_array_get_idx(incidents, i);
        int64_t time_ms = kube_time_ms(incident, "time");
        bool has_new_gpus = time_ms > gpus_ms && kube_at(incident, "gpus");
        if ((time_ms > told_ms || has_new_gpus) && !operator_incident_is_repeat(incidents, i) &&
            !tell(pass, time_ms > told_ms ? operator_event_for_incident(view, pod, incident)
                                          : operator_event_for_gpus(view, pod, incident)))
            return false;
        latest_ms = MAX_OF(latest_ms, time_ms);
        gpus_ms = has_new_gpus ? time_ms : gpus_ms;
    }
    mark_told(told, uid, latest_ms, gpus_ms);
    return true;
}

static bool tell_incidents(struct pass *pass, json_object *told)
{
    const struct operator_view *view = &pass->view;
    int64_t last_ms = kube_time_ms(view->server, "status.lastIncident.time");
    /* An earlier leader has told everything up to the incident in the status. */
    if (!json_member(told, "all"))
        mark_told(told, "all", last_ms, last_ms);
    json_object_object_foreach (told, uid, time) {
        (void)time;
        if (strcmp(uid, "all") != 0 && !kube_find(view->pods, "metadata.uid", uid))
            json_object_object_del(told, uid);
    }
    bool ok = true;
    for (size_t i = 0; ok && i < json_count(view->pods); i++)
        ok = tell_pod_incidents(pass, json_object_array_get_idx(view->pods, i), told);
    return ok;
}

/* Replacing pods */

/* One that is gone already counts as deleted. */
static bool delete_pod(struct pass *pass, const json_object *pod)
{
    json_object *options =
        kube_json("{'preconditions':{'uid':%s}}", kube_text(pod, "metadata.uid"));
    struct kube_reply reply =
        call(pass, (struct kube_request){.verb = KUBE_DELETE,
                                         .kind = &operator_pod_kind,
                                         .name = kube_text(pod, "metadata.name"),
                                         .body = options});
    bool is_gone = reply.object || reply.status == HTTP_NOT_FOUND;
    if (!is_gone)
        fail(pass, &reply, "Pod");
    json_object_put(options);
    json_object_put(reply.object);
    return is_gone;
}

/* Adds the result to `why`. A marker that is refused, by a quota say, holds up no replacement. */
static bool avoid_node(struct pass *pass, const json_object *pod, struct error *why)
{
    json_object *marker = operator_avoid_marker(&pass->view, pod);
    struct kube_reply reply = call(
        pass,
        (struct kube_request){.verb = KUBE_CREATE, .kind = &operator_pod_kind, .body = marker});
    bool exists = reply.object || reply.status == HTTP_CONFLICT;
    if (exists)
        error_set(why, "%s; pod %s keeps new workers off that node", why->message,
                  kube_text(marker, "metadata.name"));
    else if (is_refusal(&reply))
        error_set(why, "%s; cannot keep new workers off that node: %s", why->message,
                  reply.error.message);
    else
        fail(pass, &reply, "Pod");
    json_object_put(marker);
    json_object_put(reply.object);
    return exists || is_refusal(&reply);
}

/* The marker comes first, so the scheduler hears of it before it hears of the new worker. */
static enum operator_outcome replace(struct pass *pass, struct operator_replacement *replacement)
{
    struct error *why = &replacement->why;
    if ((replacement->avoids_node && !avoid_node(pass, replacement->pod, why)) ||
        !delete_pod(pass, replacement->pod))
        return OPERATOR_FAILED;
    pass->context->replacement_count++;
    return tell(pass, operator_event_for_replacement(&pass->view, why->message)) ? OPERATOR_DONE
                                                                                 : OPERATOR_FAILED;
}

static bool remove_markers(struct pass *pass)
{
    const struct operator_view *view = &pass->view;
    bool has_made_way = false;
    for (size_t i = 0; i < json_count(view->markers); i++) {
        const json_object *marker = json_object_array_get_idx(view->markers, i);
        enum operator_marker_fate fate = operator_avoid_judge(view, marker);
        if (fate != OPERATOR_MARKER_STAYS && !delete_pod(pass, marker))
            return false;
        if (fate == OPERATOR_MARKER_IN_THE_WAY) {
            has_made_way = true;
            tell(pass, operator_event_for_lifting(view, marker));
        }
    }
    /* A marker's end does not wake the scheduler, which tries a waiting pod again in 5 minutes. */
    for (size_t i = 0; has_made_way && i < json_count(view->pods); i++) {
        const json_object *pod = json_object_array_get_idx(view->pods, i);
        if (operator_avoid_is_unplaced(pod) && !delete_pod(pass, pod))
            return false;
    }
    return true;
}

/* Status */

/* Succeeds only on the version that the view was made from. */
static enum operator_outcome write_status(struct pass *pass, json_object *status)
{
    json_object *body = kube_json(
        "{'apiVersion':%s,'kind':%s,'metadata':{'name':%s,'resourceVersion':%s},'status':%p}",
        operator_server_kind.api_version, operator_server_kind.name, pass->name,
        kube_text(pass->view.server, "metadata.resourceVersion"), json_object_get(status));
    struct kube_reply reply = call(pass, (struct kube_request){.verb = KUBE_APPLY,
                                                               .kind = &operator_server_kind,
                                                               .name = pass->name,
                                                               .subresource = "status",
                                                               .body = body});
    json_object_put(body);
    json_object_put(reply.object);
    if (reply.status == HTTP_NOT_FOUND)
        return OPERATOR_STALE;
    return reply.object ? OPERATOR_DONE : fail(pass, &reply, "status");
}

/* A replacement is recorded before it is made, so that no restart or stale view can double it. */
static enum operator_outcome publish(struct pass *pass, bool all_told)
{
    const struct operator_view *view = &pass->view;
    struct operator_replacement replacement = operator_choose_replacement(view);
    json_object *status = operator_status(view);
    /* The next leader takes everything up to lastIncident as told. */
    if (!all_told) {
        json_object_object_del(status, "lastIncident");
        json_object *old = kube_hold(view->server, "status.lastIncident");
        if (old)
            json_object_object_add(status, "lastIncident", old);
    }
    if (replacement.pod)
        json_object_object_add(status, "lastReplacementTime", kube_new_time(view->wall_ms));
    if (json_object_equal(status, kube_at(view->server, "status"))) {
        json_object_put(status);
        return OPERATOR_DONE;
    }

    enum operator_outcome outcome = write_status(pass, status);
    if (outcome == OPERATOR_DONE && replacement.pod)
        outcome = replace(pass, &replacement);
    json_object *events = operator_events_for_status(view, status);
    for (size_t i = 0; outcome == OPERATOR_DONE && i < json_count(events); i++)
        if (!tell(pass, json_object_get(json_object_array_get_idx(events, i))))
            outcome = OPERATOR_FAILED;
    json_object_put(events);
    json_object_put(status);
    return outcome;
}

/* Ownership */

/* A Lease that nobody has held yet counts from when it was made. */
static bool has_left(struct pass *pass, const char *instance)
{
    char *name = operator_lease_name(instance);
    struct kube_reply reply =
        call(pass, (struct kube_request){.kind = &kube_lease_kind, .name = name});
    free(name);
    if (!reply.object)
        return reply.status == HTTP_NOT_FOUND;
    int64_t renewed_ms = kube_time_ms(reply.object, "spec.renewTime");
    int64_t created_ms = kube_time_ms(reply.object, "metadata.creationTimestamp");
    json_object_put(reply.object);
    return pass->view.wall_ms - MAX_OF(renewed_ms, created_ms) >
           pass->view.settings->adopt_after_ms;
}

/* Of two operators that claim at once, one gets a conflict. The winner goes on at the next pass. */
static enum operator_outcome try_to_claim(struct pass *pass)
{
    const json_object *server = pass->view.server;
    const char *owner = kube_text(server, "status.operator");
    if (*owner && !has_left(pass, owner))
        return OPERATOR_DONE;
    json_object *status = kube_fill(kube_json("{'operator':%s}", pass->view.settings->instance),
                                    kube_at(server, "status"));
    enum operator_outcome outcome = write_status(pass, status);
    json_object_put(status);
    if (outcome == OPERATOR_DONE && *owner)
        log_info("%s: taken over from the operator %s, which is gone", pass->name, owner);
    return outcome;
}

enum operator_outcome operator_reconcile(struct operator_context *context, const char *name,
                                         struct operator_memory *memory, struct error *error)
{
    struct pass pass = {
        .context = context,
        .memory = memory,
        .view = {.settings = context->settings,
                 .server = cached(context->servers, name),
                 .wall_ms = clock_wall_ms()},
        .name = name,
        .error = error,
    };
    const json_object *server = pass.view.server;
    const char *label = kube_label(server, OPERATOR_INSTANCE_LABEL);
    const char *owner = *label ? label : kube_text(server, "status.operator");
    bool exists = server && !kube_is_deleted(server);

    enum operator_outcome outcome = OPERATOR_DONE;
    if (exists && strcmp(owner, context->settings->instance) == 0) {
        fill_view(&pass);
        outcome = write_parts(&pass);
        bool all_told = outcome != OPERATOR_DONE || tell_incidents(&pass, memory->told);
        if (outcome == OPERATOR_DONE)
            outcome = publish(&pass, all_told);
        /* Whatever else has failed, no worker may wait for a marker. */
        if (!remove_markers(&pass) || !all_told)
            outcome = OPERATOR_FAILED;
    } else {
        json_object_put(operator_poller_follow(context->poller, name, NULL));
        json_object_object_del(memory->told, "all");
        if (exists && !*label)
            outcome = try_to_claim(&pass);
    }
    operator_view_free(&pass.view);
    return outcome;
}
