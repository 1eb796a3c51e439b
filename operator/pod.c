#include "operator/pod.h"

#include <stdlib.h>

#include "operator/report.h"

#define CREATION_MINUTES 5

bool operator_pod_is(const json_object *pod, const char *component)
{
    return strcmp(kube_label(pod, OPERATOR_COMPONENT_LABEL), component) == 0;
}

bool operator_pod_is_active(const json_object *pod)
{
    return !kube_is_deleted(pod) && !kube_text_is(pod, "status.phase", "Failed") &&
           !kube_text_is(pod, "status.phase", "Succeeded");
}

bool operator_pod_is_ready(const json_object *pod)
{
    return kube_text_is(kube_condition(pod, "Ready"), "status", "True");
}

static int64_t readiness_changed_ms(const json_object *pod)
{
    return kube_time_ms(kube_condition(pod, "Ready"), "lastTransitionTime");
}

int64_t operator_pod_unready_ms(const struct operator_view *view, const json_object *pod)
{
    int64_t changed_ms = readiness_changed_ms(pod);
    int64_t since_ms = changed_ms ? changed_ms : kube_time_ms(pod, "metadata.creationTimestamp");
    return operator_pod_is_ready(pod) ? 0 : view->wall_ms - since_ms;
}

json_object *operator_pod_container(const json_object *pod)
{
    return kube_find(kube_at(pod, "status.containerStatuses"), "name",
                     kube_label(pod, OPERATOR_COMPONENT_LABEL));
}

json_object *operator_pod_last_exit(const json_object *pod)
{
    const json_object *container = operator_pod_container(pod);
    json_object *exit = kube_at(container, "state.terminated");
    return exit ? exit : kube_at(container, "lastState.terminated");
}

static const json_object *container_spec(const json_object *pod)
{
    return kube_find(kube_at(pod, "spec.containers"), "name",
                     kube_label(pod, OPERATOR_COMPONENT_LABEL));
}

char *operator_pod_url(const json_object *pod, const char *path)
{
    const json_object *port = kube_find(kube_at(container_spec(pod), "ports"), "name", "http");
    return kube_address_url(kube_text(pod, "status.podIP"), kube_integer(port, "containerPort"),
                            path);
}

json_object *operator_pod_variable(const json_object *pod, const char *name)
{
    return kube_find(kube_at(container_spec(pod), "env"), "name", name);
}

/* A message that the kubelet took from the log ends with the cause. */
static struct str last_line(const char *text)
{
    struct str rest = str_trim(str_from(text));
    struct str line = rest;
    while (rest.length > 0)
        line = str_split(&rest, '\n');
    return line;
}

static const char *failure_reason(const json_object *pod)
{
    return operator_pod_is(pod, "worker") ? "WorkerFailed" : "RouterFailed";
}

static void explain_exit(struct operator_problem *problem, const json_object *pod,
                         const json_object *exit)
{
    struct str message = last_line(kube_text(exit, "message"));
    if (kube_text_is(exit, "reason", "OOMKilled"))
        operator_problem_set(problem, "OutOfMemory",
                             "it was killed for lack of memory; raise its memory limit");
    else
        operator_problem_set(problem, failure_reason(pod), "it exited with code %lld%s%.*s",
                             (long long)kube_integer(exit, "exitCode"), message.length ? ": " : "",
                             STR_ARG(message));
}

static void explain_wait(struct operator_problem *problem, const json_object *waiting)
{
    const char *reason = kube_text(waiting, "reason");
    const char *message = kube_text(waiting, "message");
    if (strstr(reason, "Image"))
        operator_problem_set(problem, "ImagePullFailed", "%s", *message ? message : reason);
    else if (strstr(reason, "Error"))
        operator_problem_set(problem, "ContainerConfigError", "%s", *message ? message : reason);
}

/*
 * Only the pod's Events hold the cause. Once it is ready to start containers its volumes are
 * mounted, and what remains is the image, which may rightly take long.
 */
static bool is_stuck_in_creation(const struct operator_view *view, const json_object *pod)
{
    return kube_text_is(operator_pod_container(pod), "state.waiting.reason", "ContainerCreating") &&
           !kube_text_is(kube_condition(pod, "PodReadyToStartContainers"), "status", "True") &&
           operator_pod_unready_ms(view, pod) > CREATION_MINUTES * INT64_C(60000);
}

static void explain_unready(struct operator_problem *problem, const struct operator_view *view,
                            const json_object *pod)
{
    const json_object *report = operator_view_report(view, pod);
    const json_object *scheduled = kube_condition(pod, "PodScheduled");
    const json_object *container = operator_pod_container(pod);
    const json_object *exit = kube_at(container, "state.terminated");
    if (kube_text_is(scheduled, "reason", "Unschedulable")) {
        operator_problem_set(problem, "Unschedulable", "%s", kube_text(scheduled, "message"));
        return;
    }
    if (kube_text_is(pod, "status.phase", "Failed") && kube_at(pod, "status.message")) {
        operator_problem_set(problem, failure_reason(pod), "%s", kube_text(pod, "status.message"));
        return;
    }
    if (is_stuck_in_creation(view, pod)) {
        operator_problem_set(
            problem, "ContainerNotCreated",
            "it has been in ContainerCreating for over %d minutes; `kubectl describe pod %s` says "
            "why. Unless its image is still being pulled, a volume may not attach or mount: a "
            "claim that pods on several nodes share needs the access mode ReadWriteMany or "
            "ReadOnlyMany",
            CREATION_MINUTES, kube_text(pod, "metadata.name"));
        return;
    }
    explain_wait(problem, kube_at(container, "state.waiting"));
    if (problem->reason)
        return;

    /* An earlier exit explains nothing once the container has been ready again. */
    int64_t started_ms = kube_time_ms(container, "state.running.startedAt");
    bool was_ready = started_ms > 0 && readiness_changed_ms(pod) > started_ms + 1000;
    if (!exit && !was_ready)
        exit = kube_at(container, "lastState.terminated");
    if (exit)
        explain_exit(problem, pod, exit);
    else if (was_ready && kube_text_is(report, "state", "unreachable"))
        operator_problem_set(problem, "WorkerStalled", "it has stopped answering");
}

static void locate(struct operator_problem *problem, const json_object *pod)
{
    const char *node = kube_text(pod, "spec.nodeName");
    if (problem->reason)
        error_prefix(&problem->detail, "%s%s%spod %s", *node ? "node " : "", node,
                     *node ? ", " : "", kube_text(pod, "metadata.name"));
}

static void explain_verdict(struct operator_problem *problem, const json_object *report)
{
    const json_object *incidents = kube_at(report, "incidents");
    size_t count = json_count(incidents);
    const json_object *last = count > 0 ? json_object_array_get_idx(incidents, count - 1) : NULL;
    const char *gpus = kube_text(last, "gpus");
    const char *reason = kube_text_is(report, "state", "set_aside")     ? "WorkerSetAside"
                         : kube_text_is(last, "reason", "wrong_values") ? "WrongValues"
                                                                        : "WorkerStalled";
    operator_problem_set(problem, reason, "%s%s%s", kube_text(report, "message"), *gpus ? "; " : "",
                         gpus);
}

bool operator_problem_is_verdict(const struct operator_problem *problem)
{
    struct str reason = str_from(problem->reason);
    return str_is(reason, "WorkerStalled") || str_is(reason, "WrongValues") ||
           str_is(reason, "WorkerSetAside");
}

struct operator_problem operator_pod_problem(const struct operator_view *view,
                                             const json_object *pod)
{
    struct operator_problem problem = {0};
    const json_object *report = operator_view_report(view, pod);
    if (kube_text_is(report, "state", "stalled") || kube_text_is(report, "state", "restarting") ||
        kube_text_is(report, "state", "set_aside"))
        explain_verdict(&problem, report);
    else if (!operator_pod_is_ready(pod))
        explain_unready(&problem, view, pod);
    locate(&problem, pod);
    return problem;
}

struct operator_problem operator_pod_warning(const struct operator_view *view,
                                             const json_object *pod)
{
    struct operator_problem warning = {0};
    const json_object *report = operator_view_report(view, pod);
    char *url = operator_pod_url(pod, "");
    const json_object *finding = url ? json_member(view->findings, url) : NULL;
    free(url);
    if (kube_at(report, "slow"))
        operator_problem_set(&warning, "RankSlow", "%s", kube_text(report, "slow"));
    else if (finding)
        operator_problem_set(&warning,
                             kube_text_is(finding, "reason", "outvoted")   ? "WorkerOutvoted"
                             : kube_text_is(finding, "reason", "flapping") ? "WorkerFlapping"
                                                                           : "WorkerSlow",
                             "%s", kube_text(finding, "message"));
    locate(&warning, pod);
    return warning;
}
