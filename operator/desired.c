#include "operator/desired.h"

#include "operator/pod.h"
#include "operator/revision.h"
#include "operator/template.h"

static json_object *service(const json_object *server, const char *component, const char *address)
{
    return kube_json("{'spec':{'clusterIP':%p,'selector':%p,'ports':[{'name':'http','port':%d,"
                     "'targetPort':'http','protocol':'TCP'}]}}",
                     kube_new_text(address), operator_selector(server, component), OPERATOR_PORT);
}

static json_object *binding(const json_object *server)
{
    return kube_json("{'roleRef':{'apiGroup':'rbac.authorization.k8s.io','kind':'Role','name':%s},"
                     "'subjects':[{'kind':'ServiceAccount','name':%s,'namespace':%s}]}",
                     operator_part_name(server, OPERATOR_ROUTER_ROLE).text,
                     operator_part_name(server, OPERATOR_ROUTER_ACCOUNT).text,
                     kube_text(server, "metadata.namespace"));
}

/* Takes `rolling` and `template`. */
static json_object *deployment(const json_object *server, const char *component, int64_t replicas,
                               json_object *rolling, json_object *template)
{
    return kube_json("{'spec':{'replicas':%lld,'selector':{'matchLabels':%p},"
                     "'strategy':{'type':'RollingUpdate','rollingUpdate':%p},"
                     "'progressDeadlineSeconds':%p,'revisionHistoryLimit':2,'template':%p}}",
                     (long long)replicas, operator_selector(server, component), rolling,
                     kube_hold(server, "spec.rollout.progressDeadlineSeconds"), template);
}

/* By default an old pod goes only once a new one is ready, so a bad update takes nothing away. */
static json_object *worker_rolling(const json_object *server)
{
    json_object *surge = kube_hold(server, "spec.rollout.maxSurge");
    json_object *unavailable = kube_hold(server, "spec.rollout.maxUnavailable");
    if (!unavailable) {
        struct str text = kube_serialize(surge);
        unavailable = json_object_new_int(str_is(text, "0") || str_is(text, "\"0%\""));
    }
    return kube_json("{'maxSurge':%p,'maxUnavailable':%p}", surge, unavailable);
}

/*
 * One pod at a time may be evicted. But in a full cluster its replacement never starts, and would
 * use up the budget for good; so a pod that is stuck stops counting. An update's extra pod never
 * counted, and frees nothing.
 */
static json_object *budget(const struct operator_view *view, const char *component, int64_t wanted)
{
    int64_t deadline_ms = kube_integer(view->server, "spec.rollout.progressDeadlineSeconds") * 1000;
    int64_t stuck = 0;
    int64_t missing = wanted;
    for (size_t i = 0; i < json_count(view->pods); i++) {
        const json_object *pod = json_object_array_get_idx(view->pods, i);
        if (!operator_pod_is(pod, component) || !operator_pod_is_active(pod))
            continue;
        /* One that runs may be loading or replacing its ranks, whatever befell it before. */
        bool cannot_start = !kube_at(operator_pod_container(pod), "state.running") &&
                            operator_pod_problem(view, pod).reason;
        int64_t patience_ms = cannot_start ? view->settings->stuck_after_ms : deadline_ms;
        stuck += operator_pod_unready_ms(view, pod) > patience_ms;
        missing -= missing > 0 && operator_pod_is_ready(pod);
    }
    int allowed = 1 + (int)MIN_OF(stuck, missing);
    return kube_json("{'spec':{'maxUnavailable':%d,'unhealthyPodEvictionPolicy':'AlwaysAllow',"
                     "'selector':{'matchLabels':%p}}}",
                     allowed, operator_selector(view->server, component));
}

static json_object *content(const struct operator_view *view, enum operator_part part)
{
    const json_object *server = view->server;
    const char *component = operator_parts[part].component;
    int64_t replicas = kube_integer(
        server, strcmp(component, "worker") == 0 ? "spec.replicas" : "spec.router.replicas");
    switch (part) {
    case OPERATOR_REVISIONS:
        return kube_json("{'data':%p}", operator_revision_data(view));
    case OPERATOR_ROUTER_ROLE:
        return kube_json("{'rules':[{'apiGroups':['discovery.k8s.io'],"
                         "'resources':['endpointslices'],'verbs':['list','watch']}]}");
    case OPERATOR_ROUTER_BINDING:
        return binding(server);
    case OPERATOR_WORKER_SERVICE:
        return service(server, component, "None");
    case OPERATOR_ROUTER_SERVICE:
        return service(server, component, NULL);
    case OPERATOR_WORKER_DEPLOYMENT:
        return deployment(server, component, replicas, worker_rolling(server),
                          operator_worker_template(view));
    case OPERATOR_ROUTER_DEPLOYMENT:
        return deployment(server, component, replicas,
                          kube_json("{'maxSurge':1,'maxUnavailable':0}"),
                          operator_router_template(view));
    case OPERATOR_WORKER_BUDGET:
    case OPERATOR_ROUTER_BUDGET:
        return budget(view, component, replicas);
    default:
        return json_object_new_object();
    }
}

json_object *operator_desired(const struct operator_view *view, enum operator_part part)
{
    const struct operator_part_info *info = &operator_parts[part];
    const json_object *server = view->server;
    json_object *labels = operator_labels(server, info->component);
    json_object_object_add(labels, OPERATOR_INSTANCE_LABEL,
                           json_object_new_string(view->settings->instance));
    json_object *rest = content(view, part);
    json_object *object =
        kube_json("{'apiVersion':%s,'kind':%s,'metadata':{'name':%s,'namespace':%s,'labels':%p,"
                  "'annotations':{'" OPERATOR_HASH_ANNOTATION "':%s},"
                  "'ownerReferences':[%p]}}",
                  info->kind->api_version, info->kind->name, operator_part_name(server, part).text,
                  kube_text(server, "metadata.namespace"), labels,
                  operator_hash(json_object_get(rest)).text, operator_owner(server));
    kube_fill(object, rest);
    json_object_put(rest);
    return object;
}

bool operator_may_write(const json_object *server, const json_object *live)
{
    const json_object *owners = kube_at(live, "metadata.ownerReferences");
    if (json_count(owners) > 0)
        return kube_find(owners, "uid", kube_text(server, "metadata.uid"));
    /* What `kubectl delete --cascade=orphan` left of a ModelServer of this name. */
    return kube_text_is(server, "metadata.name", kube_label(live, OPERATOR_SERVER_LABEL)) &&
           operator_applied_hash(live);
}
