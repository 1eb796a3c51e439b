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

enum operator_marker_fate operator_avoid_judge(const struct operator_view *view,
                                               const json_object *marker)
{
    if (kube_is_deleted(marker))
        return OPERATOR_MARKER_STAYS;
    int64_t age_ms = view->wall_ms - kube_time_ms(marker, "metadata.creationTimestamp");
    if (!operator_pod_is_active(marker) || age_ms >= view->settings->avoid_node_ms)
        return OPERATOR_MARKER_EXPIRED;
    for (size_t i = 0; i < json_count(view->pods); i++)
        if (operator_avoid_is_unplaced(json_object_array_get_idx(view->pods, i)))
            return OPERATOR_MARKER_IN_THE_WAY;
    return OPERATOR_MARKER_STAYS;
}
