#include "operator/view.h"

#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

#define RBAC "rbac.authorization.k8s.io/v1"
#define NAME_HASH_DIGITS 8

const struct kube_kind operator_server_kind = {"lockstep.dev/v1alpha1", "ModelServer",
                                               "modelservers"};
const struct kube_kind operator_pod_kind = {"v1", "Pod", "pods"};

static const struct kube_kind config_map = {"v1", "ConfigMap", "configmaps"};
static const struct kube_kind account = {"v1", "ServiceAccount", "serviceaccounts"};
static const struct kube_kind role = {RBAC, "Role", "roles"};
static const struct kube_kind binding = {RBAC, "RoleBinding", "rolebindings"};
static const struct kube_kind service = {"v1", "Service", "services"};
static const struct kube_kind deployment_kind = {"apps/v1", "Deployment", "deployments"};
static const struct kube_kind budget = {"policy/v1", "PodDisruptionBudget", "poddisruptionbudgets"};

const struct operator_part_info operator_parts[OPERATOR_PART_COUNT] = {
    [OPERATOR_REVISIONS] = {&config_map, "-revision", "worker"},
    [OPERATOR_ROUTER_ACCOUNT] = {&account, "-router", "router"},
    [OPERATOR_ROUTER_ROLE] = {&role, "-router", "router"},
    [OPERATOR_ROUTER_BINDING] = {&binding, "-router", "router"},
    [OPERATOR_WORKER_SERVICE] = {&service, "-worker", "worker"},
    [OPERATOR_ROUTER_SERVICE] = {&service, "", "router"},
    [OPERATOR_WORKER_DEPLOYMENT] = {&deployment_kind, "-worker", "worker"},
    [OPERATOR_ROUTER_DEPLOYMENT] = {&deployment_kind, "-router", "router"},
    [OPERATOR_WORKER_BUDGET] = {&budget, "-worker", "worker"},
    [OPERATOR_ROUTER_BUDGET] = {&budget, "-router", "router"},
};

void operator_view_free(struct operator_view *view)
{
    json_object_put(view->server);
    for (size_t i = 0; i < OPERATOR_PART_COUNT; i++)
        json_object_put(view->live[i]);
    json_object_put(view->pods);
    json_object_put(view->markers);
    json_object_put(view->reports);
    json_object_put(view->findings);
}

json_object *operator_view_report(const struct operator_view *view, const json_object *pod)
{
    return json_member(view->reports, kube_text(pod, "metadata.uid"));
}

struct operator_name operator_hash(json_object *value)
{
    struct str text = kube_serialize(value);
    struct operator_name hash;
    snprintf(hash.text, sizeof(hash.text), "%016" PRIx64,
             (uint64_t)XXH3_64bits(text.data, text.length));
    json_object_put(value);
    return hash;
}

struct operator_name operator_part_name(const json_object *server, enum operator_part part)
{
    const char *base = kube_text(server, "metadata.name");
    const char *suffix = operator_parts[part].suffix;
    struct operator_name name;
    int room = (int)sizeof(name.text) - 1;
    if (snprintf(name.text, sizeof(name.text), "%s%s", base, suffix) <= room)
        return name;
    int kept = room - (int)strlen(suffix) - NAME_HASH_DIGITS - 1;
    snprintf(name.text + kept, sizeof(name.text) - (size_t)kept, "-%.*s%s", NAME_HASH_DIGITS,
             operator_hash(kube_json("[%s]", base)).text, suffix);
    return name;
}

json_object *operator_applied_hash(const json_object *object)
{
    return json_member(kube_at(object, "metadata.annotations"), OPERATOR_HASH_ANNOTATION);
}

bool operator_deployment_is_updated(const json_object *deployment)
{
    return deployment &&
           kube_integer(deployment, "status.observedGeneration") >=
               kube_integer(deployment, "metadata.generation") &&
           kube_integer(deployment, "status.updatedReplicas") ==
               kube_integer(deployment, "status.replicas");
}
