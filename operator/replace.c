#include "operator/replace.h"

#include "operator/pod.h"
#include "operator/revision.h"

#define MIN_RESTARTS 3
/* Lockstep's exit code for bad flags, which are as bad on any node. */
#define EXIT_BAD_FLAGS 2
#define HOUR_MS INT64_C(3600000)
#define MIN_INCIDENTS_PER_HOUR 6
#define MAX_BACKOFF_MS (6 * HOUR_MS)

static bool keeps_failing(const json_object *pod)
{
    const json_object *container = operator_pod_container(pod);
    return kube_integer(container, "restartCount") >= MIN_RESTARTS &&
           kube_text_is(container, "state.waiting.reason", "CrashLoopBackOff") &&
           kube_integer(container, "lastState.terminated.exitCode") != EXIT_BAD_FLAGS;
}

/* A slow worker still serves, and a request that makes ranks fail would do so on any node. */
static int count_recent_incidents(const struct operator_view *view, const json_object *pod)
{
    const json_object *incidents = kube_at(operator_view_report(view, pod), "incidents");
    int count = 0;
    for (size_t i = 0; i < json_count(incidents); i++) {
        const json_object *incident = json_object_array_get_idx(incidents, i);
        count += view->wall_ms - kube_time_ms(incident, "time") < HOUR_MS &&
                 !kube_text_is(incident, "reason", "rank_slow") && !kube_at(incident, "by_suspect");
    }
    return count;
}

/* With a `hash`, only workers of that template count. */
static bool another_serves(const struct operator_view *view, const json_object *pod,
                           json_object *hash)
{
    for (size_t i = 0; i < json_count(view->pods); i++) {
        const json_object *other = json_object_array_get_idx(view->pods, i);
        if (other != pod && operator_pod_is(other, "worker") && operator_pod_is_active(other) &&
            operator_pod_is_ready(other) && !operator_pod_problem(view, other).reason &&
            (!hash || json_object_equal(operator_applied_hash(other), hash)))
            return true;
    }
    return false;
}

/*
 * While no worker of the present spec serves, the fault is hardly one node's. Each replacement then
 * waits as long as the trouble had lasted at the one before, which doubles the wait with no count
 * to keep.
 */
static bool is_backing_off(const struct operator_view *view, const json_object *pod,
                           int64_t last_ms)
{
    const json_object *ready = kube_condition(view->server, "Ready");
    json_object *present =
        operator_applied_hash(kube_at(view->live[OPERATOR_WORKER_DEPLOYMENT], "spec.template"));
    if (!kube_text_is(ready, "status", "False") || another_serves(view, pod, present))
        return false;
    int64_t lasted_ms = last_ms - kube_time_ms(ready, "lastTransitionTime");
    return view->wall_ms - last_ms < MIN_OF(lasted_ms, MAX_BACKOFF_MS);
}

/* Whether the pod that the last replacement brought is still starting in the usual way. */
static bool is_last_under_way(const struct operator_view *view, int64_t last_ms)
{
    if (view->wall_ms - last_ms >= view->settings->stuck_after_ms)
        return false;
    for (size_t i = 0; i < json_count(view->pods); i++) {
        const json_object *pod = json_object_array_get_idx(view->pods, i);
        if (operator_pod_is(pod, "worker") && operator_pod_is_active(pod) &&
            kube_time_ms(pod, "metadata.creationTimestamp") >= last_ms &&
            !operator_pod_is_ready(pod) && !operator_pod_problem(view, pod).reason)
            return true;
    }
    return false;
}

static struct operator_replacement judge(const struct operator_view *view, json_object *pod,
                                         int64_t last_ms)
{
    struct operator_replacement due = {.pod = pod};
    struct operator_replacement none = {0};
    if (keeps_failing(pod) && !is_backing_off(view, pod, last_ms)) {
        error_set(&due.why, "replacing a pod that has failed %lld times: %s",
                  (long long)kube_integer(operator_pod_container(pod), "restartCount") + 1,
                  operator_pod_problem(view, pod).detail.message);
        return due;
    }
    /* Each of its reloads is an incident, so the next rule is not for it. */
    if (kube_text_is(operator_view_report(view, pod), "state", "set_aside")) {
        if (operator_pod_unready_ms(view, pod) < view->settings->replace_after_ms ||
            is_last_under_way(view, last_ms) || is_backing_off(view, pod, last_ms))
            return none;
        error_set(&due.why, "replacing a pod that stays set aside: %s",
                  operator_pod_problem(view, pod).detail.message);
        due.avoids_node = true;
        return due;
    }
    /* A worker forgives its ranks a fault now and then, and so never exits for these. */
    int incident_count = count_recent_incidents(view, pod);
    if (incident_count >= MIN_INCIDENTS_PER_HOUR && another_serves(view, pod, NULL)) {
        error_set(&due.why, "replacing a pod that has had %d incidents in an hour: node %s, pod %s",
                  incident_count, kube_text(pod, "spec.nodeName"), kube_text(pod, "metadata.name"));
        due.avoids_node = true;
        return due;
    }
    if (operator_revision_differs(view, pod)) {
        error_set(&due.why, "replacing pod %s, which started on another commit than %s",
                  kube_text(pod, "metadata.name"), operator_revision_commit(view));
        return due;
    }
    return none;
}

struct operator_replacement operator_choose_replacement(const struct operator_view *view)
{
    struct operator_replacement replacement = {0};
    int64_t last_ms = kube_time_ms(view->server, "status.lastReplacementTime");
    if (view->obstacle.reason || view->wall_ms - last_ms < view->settings->replace_interval_ms)
        return replacement;
    for (size_t i = 0; !replacement.pod && i < json_count(view->pods); i++) {
        json_object *pod = json_object_array_get_idx(view->pods, i);
        if (operator_pod_is(pod, "worker") && operator_pod_is_active(pod))
            replacement = judge(view, pod, last_ms);
    }
    return replacement;
}
