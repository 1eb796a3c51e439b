#include "operator/status.h"

#include <stdlib.h>

#include "common/base/memory.h"
#include "operator/pod.h"
#include "operator/report.h"
#include "operator/revision.h"

#define RECENT_MS INT64_C(120000)

struct counts {
    long long wanted;
    long long existing;
    long long updated;
    long long ready;
    bool all_updated;
    bool settled;
};

static struct counts count(const json_object *deployment, int64_t wanted)
{
    struct counts counts = {
        .wanted = wanted,
        .existing = kube_integer(deployment, "status.replicas"),
        .updated = kube_integer(deployment, "status.updatedReplicas"),
        .ready = kube_integer(deployment, "status.readyReplicas"),
        .all_updated = operator_deployment_is_updated(deployment),
    };
    counts.settled = counts.all_updated && counts.existing == wanted && counts.ready == wanted;
    return counts;
}

/* What is wrong */

/* That a pod of an earlier spec cannot start says nothing about the present one. */
static void find_pod_problem(struct operator_problem *problem, const struct operator_view *view,
                             enum operator_part part)
{
    const char *component = operator_parts[part].component;
    json_object *present = operator_applied_hash(kube_at(view->live[part], "spec.template"));
    for (size_t i = 0; !problem->reason && i < json_count(view->pods); i++) {
        const json_object *pod = json_object_array_get_idx(view->pods, i);
        if (!operator_pod_is(pod, component) || !operator_pod_is_active(pod))
            continue;
        *problem = operator_pod_problem(view, pod);
        if (!json_object_equal(operator_applied_hash(pod), present) &&
            !operator_problem_is_verdict(problem))
            problem->reason = NULL;
        if (!problem->reason && operator_revision_differs(view, pod))
            operator_problem_set(problem, "CommitMismatch",
                                 "pod %s started on another commit than %s, and will be replaced",
                                 kube_text(pod, "metadata.name"), operator_revision_commit(view));
    }
}

static void find_stale_key(struct operator_problem *problem, const struct operator_view *view)
{
    for (size_t i = 0; !problem->reason && i < json_count(view->pods); i++) {
        const json_object *pod = json_object_array_get_idx(view->pods, i);
        if (operator_pod_is_active(pod) && kube_at(operator_view_report(view, pod), "staleKey"))
            operator_problem_set(
                problem, "ApiKeyMismatch",
                "pod %s refuses the API key that its Secret now holds, so routers and workers may "
                "disagree; restart both: kubectl rollout restart deployment "
                "-l " OPERATOR_SERVER_LABEL "=%s",
                kube_text(pod, "metadata.name"), kube_text(view->server, "metadata.name"));
    }
}

/*
 * A pod that its node refused or evicted lingers, so it explains a shortage only while it is
 * recent.
 */
static void find_finished_pod(struct operator_problem *problem, const struct operator_view *view,
                              const char *component)
{
    for (size_t i = json_count(view->pods); !problem->reason && i-- > 0;) {
        const json_object *pod = json_object_array_get_idx(view->pods, i);
        if (operator_pod_is(pod, component) && !kube_is_deleted(pod) &&
            !operator_pod_is_active(pod) && operator_pod_unready_ms(view, pod) < RECENT_MS)
            *problem = operator_pod_problem(view, pod);
    }
}

static void find_problem(struct operator_problem *problem, const struct operator_view *view,
                         enum operator_part part, const struct counts *counts)
{
    if (problem->reason)
        return;
    const json_object *deployment = view->live[part];
    const json_object *failure = kube_condition(deployment, "ReplicaFailure");
    const json_object *progress = kube_condition(deployment, "Progressing");
    find_pod_problem(problem, view, part);
    if (str_is(str_from(problem->reason), "Unschedulable") && part == OPERATOR_WORKER_DEPLOYMENT &&
        counts->existing > counts->wanted)
        error_set(&problem->detail,
                  "%s With no room for an extra pod, set spec.rollout.maxSurge to 0.",
                  problem->detail.message);
    bool observed = kube_integer(deployment, "status.observedGeneration") >=
                    kube_integer(deployment, "metadata.generation");
    if (problem->reason || counts->settled || !observed)
        return;
    if (kube_text_is(failure, "status", "True"))
        operator_problem_set(problem, "PodsRefused", "%s", kube_text(failure, "message"));
    else if (kube_text_is(progress, "reason", "ProgressDeadlineExceeded"))
        operator_problem_set(problem, "ProgressDeadlineExceeded", "%s",
                             kube_text(progress, "message"));
    else
        find_finished_pod(problem, view, operator_parts[part].component);
}

static struct operator_problem find_warning(const struct operator_view *view)
{
    struct operator_problem first = {0};
    int count = 0;
    for (size_t i = 0; i < json_count(view->pods); i++) {
        const json_object *pod = json_object_array_get_idx(view->pods, i);
        if (!operator_pod_is(pod, "worker") || !operator_pod_is_active(pod))
            continue;
        struct operator_problem warning = operator_pod_warning(view, pod);
        if (warning.reason && count++ == 0)
            first = warning;
    }
    if (count > 1)
        error_prefix(&first.detail, "%d workers are slow or kept from requests; the oldest", count);
    return first;
}

/* What is going on */

static void describe_progress(struct operator_problem *progress, const struct operator_view *view,
                              const struct counts *workers, const struct counts *routers)
{
    bool updating = workers->updated < workers->existing || routers->updated < routers->existing;
    operator_problem_set(progress,
                         updating                                   ? "Updating"
                         : workers->ready > 0 && routers->ready > 0 ? "Scaling"
                                                                    : "Starting",
                         "%lld of %lld workers and %lld of %lld routers are ready", workers->ready,
                         workers->wanted, routers->ready, routers->wanted);
    if (updating)
        error_set(&progress->detail, "%s; %lld workers and %lld routers are yet to be replaced",
                  progress->detail.message, workers->existing - workers->updated,
                  routers->existing - routers->updated);

    for (size_t i = 0; i < json_count(view->pods); i++) {
        const json_object *pod = json_object_array_get_idx(view->pods, i);
        const json_object *report = operator_view_report(view, pod);
        const char *waiting = kube_text(operator_pod_container(pod), "state.waiting.reason");
        bool loading = kube_text_is(report, "state", "loading");
        if (!operator_pod_is_active(pod) || (!loading && !*waiting))
            continue;
        operator_problem_set(progress, loading && !updating ? "Loading" : progress->reason,
                             "%s; pod %s: %s", progress->detail.message,
                             kube_text(pod, "metadata.name"),
                             loading ? kube_text(report, "message") : waiting);
        return;
    }
}

static json_object *condition(const struct operator_view *view, const char *type, bool holds,
                              const struct operator_problem *why)
{
    const char *status = holds ? "True" : "False";
    const json_object *old = kube_condition(view->server, type);
    return kube_json("{'type':%s,'status':%s,'reason':%s,'message':%s,'observedGeneration':%p,"
                     "'lastTransitionTime':%p}",
                     type, status, why->reason, why->detail.message,
                     kube_hold(view->server, "metadata.generation"),
                     kube_text_is(old, "status", status) ? kube_hold(old, "lastTransitionTime")
                                                         : kube_new_time(view->wall_ms));
}

static json_object *conditions(const struct operator_view *view, const struct counts *workers,
                               const struct counts *routers)
{
    static const struct operator_problem none = {"AsExpected", {""}};
    static const struct operator_problem serving = {"Serving", {""}};
    static const struct operator_problem complete = {"Complete", {""}};
    static const struct operator_problem ready = {"Ready", {""}};
    static const struct operator_problem asleep = {"ScaledToZero",
                                                   {"requests wait until there is a worker"}};
    struct operator_problem problem = view->obstacle;
    find_problem(&problem, view, OPERATOR_WORKER_DEPLOYMENT, workers);
    find_problem(&problem, view, OPERATOR_ROUTER_DEPLOYMENT, routers);
    find_stale_key(&problem, view);
    /* A warning leaves the ModelServer Ready, so that it holds up no deployment. */
    struct operator_problem amiss = problem.reason ? problem : find_warning(view);
    struct operator_problem progress;
    describe_progress(&progress, view, workers, routers);

    bool settled = workers->settled && routers->settled;
    bool available = workers->ready > 0 && routers->ready > 0;
    bool progressing = !settled && !problem.reason;
    const struct operator_problem *state = problem.reason        ? &problem
                                           : !settled            ? &progress
                                           : workers->wanted > 0 ? &ready
                                                                 : &asleep;
    return kube_json(
        "[%p,%p,%p,%p]", condition(view, "Ready", settled && !problem.reason, state),
        condition(view, "Available", available, available ? &serving : state),
        condition(view, "Progressing", progressing, settled && !problem.reason ? &complete : state),
        condition(view, "Degraded", amiss.reason, amiss.reason ? &amiss : &none));
}

/* The same incident may come again, with what NVML has said since. */
static void keep_later(json_object **last, const json_object *pod, json_object *incident)
{
    int64_t later_ms = kube_time_ms(incident, "time") - kube_time_ms(*last, "time");
    if (later_ms > 0 || (later_ms == 0 && kube_at(incident, "gpus"))) {
        json_object_put(*last);
        *last = operator_incident_locate(pod, incident);
    }
}

static json_object *last_incident(const struct operator_view *view)
{
    json_object *last = kube_hold(view->server, "status.lastIncident");
    for (size_t i = 0; i < json_count(view->pods); i++) {
        const json_object *pod = json_object_array_get_idx(view->pods, i);
        const json_object *incidents = kube_at(operator_view_report(view, pod), "incidents");
        for (size_t j = 0; j < json_count(incidents); j++)
            keep_later(&last, pod, json_object_array_get_idx(incidents, j));
        json_object *fatal = operator_incident_of_exit(operator_pod_last_exit(pod));
        keep_later(&last, pod, fatal);
        json_object_put(fatal);
    }
    return last;
}

json_object *operator_status(const struct operator_view *view)
{
    const json_object *server = view->server;
    struct counts workers =
        count(view->live[OPERATOR_WORKER_DEPLOYMENT], kube_integer(server, "spec.replicas"));
    struct counts routers =
        count(view->live[OPERATOR_ROUTER_DEPLOYMENT], kube_integer(server, "spec.router.replicas"));
    const char *name = kube_text(server, "metadata.name");
    char *url = memory_format("http://%s.%s.svc:%d", name, kube_text(server, "metadata.namespace"),
                              OPERATOR_PORT);
    char *selector =
        memory_format(OPERATOR_COMPONENT_LABEL "=worker," OPERATOR_SERVER_LABEL "=%s", name);
    json_object *status = kube_json(
        "{'observedGeneration':%p,'operator':%s,'url':%p,'selector':%s,'replicas':%lld,"
        "'readyReplicas':%lld,'updatedReplicas':%lld,'commit':%p,'lastIncident':%p,"
        "'lastReplacementTime':%p,'conditions':%p}",
        kube_hold(server, "metadata.generation"), view->settings->instance,
        view->live[OPERATOR_ROUTER_SERVICE] ? kube_new_text(url) : NULL, selector, workers.existing,
        workers.ready, workers.updated, kube_new_text(operator_revision_commit(view)),
        last_incident(view), kube_hold(server, "status.lastReplacementTime"),
        conditions(view, &workers, &routers));
    free(url);
    free(selector);
    return status;
}
