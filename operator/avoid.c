#include "operator/avoid.h"

#include <stdlib.h>

#include "common/base/memory.h"
#include "operator/pod.h"
#include "operator/template.h"

json_object *operator_avoid_marker(const struct operator_view *view, const json_object *pod)
{
    const json_object *server = view->server;
    /* Named after the pod, so that a second try makes no second marker. */
    char *name =
        memory_format("%s-avoid-%.8s", kube_text(server, "metadata.name"),
                      operator_hash(kube_json("[%s]", kube_text(pod, "metadata.uid"))).text);
    json_object *spec = kube_json(
        "{'nodeName':%s,'tolerations':%p,'activeDeadlineSeconds':%lld,"
        "'affinity':{'podAntiAffinity':{'requiredDuringSchedulingIgnoredDuringExecution':["
        "{'topologyKey':'kubernetes.io/hostname','labelSelector':{'matchLabels':%p}}]}}}",
        kube_text(pod, "spec.nodeName"), kube_hold(pod, "spec.tolerations"),
        (long long)(view->settings->avoid_node_ms / 1000), operator_selector(server, "worker"));
    json_object *marker = kube_json(
        "{'apiVersion':'v1','kind':'Pod','metadata':{'name':%s,'labels':%p,'ownerReferences':[%p],"
        "'annotations':{'cluster-autoscaler.kubernetes.io/safe-to-evict':'true'}},'spec':%p}",
        name, operator_labels(server, OPERATOR_MARKER), operator_owner(server),
        operator_idle_pod(view, OPERATOR_MARKER, spec));
    free(name);
    return marker;
}

bool operator_avoid_is_unplaced(const json_object *pod)
{
    return operator_pod_is(pod, "worker") && operator_pod_is_active(pod) &&
           kube_text_is(kube_condition(pod, "PodScheduled"), "reason", "Unschedulable");
}

static bool has_ready_worker(const struct operator_view *view)
{
    for (size_t i = 0; i < json_count(view->pods); i++) {
        const json_object *pod = json_object_array_get_idx(view->pods, i);
        if (operator_pod_is(pod, "worker") && operator_pod_is_active(pod) &&
            operator_pod_is_ready(pod))
            return true;
    }
    return false;
}

enum operator_marker_fate operator_avoid_judge(const struct operator_view *view,
                                               const json_object *marker)
{
    if (kube_is_deleted(marker))
        return OPERATOR_MARKER_STAYS;
    int64_t marked_ms = kube_time_ms(marker, "metadata.creationTimestamp");
    if (!operator_pod_is_active(marker) ||
        view->wall_ms - marked_ms >= view->settings->avoid_node_ms)
        return OPERATOR_MARKER_EXPIRED;

    /* An autoscaler adds a node for just such a pod, so it waits if there is a worker to serve. */
    int64_t patience_ms = has_ready_worker(view) ? view->settings->replace_interval_ms : 0;
    for (size_t i = 0; i < json_count(view->pods); i++) {
        const json_object *pod = json_object_array_get_idx(view->pods, i);
        int64_t created_ms = kube_time_ms(pod, "metadata.creationTimestamp");
        /* One that had no node before the marker came has some other trouble. */
        if (operator_avoid_is_unplaced(pod) && created_ms >= marked_ms &&
            (patience_ms == 0 || view->wall_ms - created_ms >= patience_ms))
            return OPERATOR_MARKER_IN_THE_WAY;
    }
    return OPERATOR_MARKER_STAYS;
}
