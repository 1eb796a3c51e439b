#include "operator/template.h"

#include <stdlib.h>

#include "common/base/memory.h"
#include "operator/pod.h"
#include "operator/revision.h"

#define USER_ID 65532
#define MODELS_FOLDER "/models"
#define GPU_RESOURCE "nvidia.com/gpu"
/* Time for every node and router to stop sending new requests, before the drain begins. */
#define PRE_STOP_S 5
/* Time after the drain for ranks to give their devices back. */
#define EXIT_S 30

json_object *operator_selector(const json_object *server, const char *component)
{
    return kube_json("{'" OPERATOR_SERVER_LABEL "':%s,'" OPERATOR_COMPONENT_LABEL "':%s}",
                     kube_text(server, "metadata.name"), component);
}

json_object *operator_labels(const json_object *server, const char *component)
{
    json_object *labels = operator_selector(server, component);
    json_object_object_add(labels, "app.kubernetes.io/name", json_object_new_string("lockstep"));
    json_object_object_add(labels, "app.kubernetes.io/managed-by",
                           json_object_new_string("lockstep-operator"));
    return labels;
}

json_object *operator_owner(const json_object *server)
{
    return kube_json("{'apiVersion':%s,'kind':%s,'name':%s,'uid':%s,'controller':true}",
                     operator_server_kind.api_version, operator_server_kind.name,
                     kube_text(server, "metadata.name"), kube_text(server, "metadata.uid"));
}

static bool uses_gpus(const json_object *spec)
{
    return kube_text_is(spec, "device", "cuda");
}

const char *operator_worker_image(const struct operator_view *view)
{
    const json_object *spec = kube_at(view->server, "spec");
    const char *image = kube_text(spec, "image");
    if (!*image)
        image = uses_gpus(spec) ? view->settings->cuda_image : view->settings->image;
    return image && *image ? image : NULL;
}

/* Arguments and variables */

static void append_all(json_object *array, const json_object *others)
{
    for (size_t i = 0; i < json_count(others); i++)
        json_object_array_add(array, json_object_get(json_object_array_get_idx(others, i)));
}

/* Leaves out an empty value. Dollars are doubled, or the kubelet would expand $(NAME). */
static void add_flag(json_object *arguments, const char *name, const char *value)
{
    if (!*value)
        return;
    struct buffer flag = {0};
    buffer_format(&flag, "--%s=", name);
    for (; *value; value++)
        buffer_append(&flag, *value == '$' ? STR("$$") : (struct str){value, 1});
    json_object_array_add(arguments, json_object_new_string(flag.data));
    buffer_free(&flag);
}

static void add_number(json_object *arguments, const char *name, int64_t number, const char *unit)
{
    char *value = memory_format("%lld%s", (long long)number, unit);
    add_flag(arguments, name, value);
    free(value);
}

static json_object *common_arguments(const json_object *spec, const char *command)
{
    json_object *arguments = kube_json("[%s,'--host=0.0.0.0']", command);
    add_number(arguments, "port", OPERATOR_PORT, "");
    add_number(arguments, "drain-timeout", kube_integer(spec, "drainTimeoutSeconds"), "s");
    return arguments;
}

static json_object *worker_arguments(const json_object *server)
{
    const json_object *spec = kube_at(server, "spec");
    json_object *arguments = common_arguments(spec, "worker");
    add_flag(arguments, "model", kube_text(spec, "model"));
    if (operator_revision_applies(server))
        json_object_array_add(
            arguments, json_object_new_string("--revision=$(" OPERATOR_REVISION_VARIABLE ")"));
    add_flag(arguments, "served-model-name", kube_text(spec, "servedModelName"));
    add_flag(arguments, "device", kube_text(spec, "device"));
    add_number(arguments, "tensor-parallel-size", kube_integer(spec, "tensorParallelSize"), "");
    /* Eight ranks that open their devices and connect at once show no progress for a while. */
    if (uses_gpus(spec))
        add_flag(arguments, "startup-timeout", "5m");
    append_all(arguments, kube_at(spec, "extraArgs"));
    return arguments;
}

static json_object *router_arguments(const json_object *server)
{
    const json_object *router = kube_at(server, "spec.router");
    json_object *arguments = common_arguments(kube_at(server, "spec"), "router");
    char *service = memory_format("%s/%s", kube_text(server, "metadata.namespace"),
                                  operator_part_name(server, OPERATOR_WORKER_SERVICE).text);
    add_flag(arguments, "service", service);
    free(service);
    json_object_array_add(arguments, json_object_new_string("--ready-without-workers"));
    add_flag(arguments, "policy", kube_text(router, "policy"));
    add_number(arguments, "queue-timeout", kube_integer(router, "queueTimeoutSeconds"), "s");
    append_all(arguments, kube_at(router, "extraArgs"));
    return arguments;
}

/* NULL if the spec names no such Secret. */
static json_object *secret_variable(const char *name, const json_object *spec, const char *field)
{
    json_object *reference = kube_hold(spec, field);
    return reference ? kube_json("{'name':%s,'valueFrom':{'secretKeyRef':%p}}", name, reference)
                     : NULL;
}

static json_object *revision_variable(const json_object *server)
{
    if (!operator_revision_applies(server))
        return NULL;
    return kube_json("{'name':%s,'valueFrom':{'configMapKeyRef':{'name':%s,'key':%s}}}",
                     OPERATOR_REVISION_VARIABLE,
                     operator_part_name(server, OPERATOR_REVISIONS).text,
                     operator_revision_key(server).text);
}

/* A flag in extraArgs replaces an earlier one, be it ours or the user's. NULL if there are none. */
static json_object *last_wins_variable(const json_object *spec, const char *field)
{
    if (json_count(kube_at(spec, field)) == 0)
        return NULL;
    return kube_json("{'name':%s,'value':'1'}", OPTIONS_LAST_WINS_VARIABLE);
}

static json_object *worker_variables(const json_object *server)
{
    const json_object *spec = kube_at(server, "spec");
    const json_object *given = kube_at(spec, "env");
    json_object *variables = kube_json(
        "[{'name':'HOME','value':'/tmp'},{'name':'HF_HOME','value':%s},%p,%p,%p,%p]", MODELS_FOLDER,
        revision_variable(server), secret_variable("HF_TOKEN", spec, "hubTokenSecret"),
        secret_variable(OPERATOR_KEY_VARIABLE, spec, "apiKeySecret"),
        last_wins_variable(spec, "extraArgs"));
    for (size_t i = json_count(variables); i-- > 0;)
        if (kube_find(given, "name", kube_text(json_object_array_get_idx(variables, i), "name")))
            json_object_array_del_idx(variables, i, 1);
    append_all(variables, given);
    return variables;
}

/* What workers and routers have in common */

static json_object *probe(const char *path, int period_s, int failures)
{
    return kube_json("{'httpGet':{'path':%s,'port':'http'},'periodSeconds':%d,'timeoutSeconds':5,"
                     "'failureThreshold':%d}",
                     path, period_s, failures);
}

/* A process that fails this cannot drain either, so it is not given the time to. */
static json_object *killing_probe(int period_s, int failures)
{
    json_object *result = probe("/livez", period_s, failures);
    json_object_object_add(result, "terminationGracePeriodSeconds",
                           json_object_new_int(2 * PRE_STOP_S));
    return result;
}

static json_object *confinement(void)
{
    return kube_json("{'allowPrivilegeEscalation':false,'readOnlyRootFilesystem':true,"
                     "'capabilities':{'drop':['ALL']}}");
}

/*
 * A worker answers /livez from its first moment, while it downloads, loads or replaces its ranks,
 * so the kubelet kills only a supervisor that is itself stuck.
 */
static json_object *container(const struct operator_view *view, const char *name, json_object *own)
{
    json_object *result = kube_json("{'name':%s,'imagePullPolicy':%s,"
                                    "'ports':[{'name':'http','containerPort':%d,'protocol':'TCP'}],"
                                    "'startupProbe':%p,'livenessProbe':%p,'readinessProbe':%p,"
                                    "'lifecycle':{'preStop':{'sleep':{'seconds':%d}}},"
                                    "'terminationMessagePolicy':'FallbackToLogsOnError',"
                                    "'securityContext':%p}",
                                    name, operator_pull_policies[view->settings->pull_policy],
                                    OPERATOR_PORT, killing_probe(1, 300), killing_probe(5, 6),
                                    probe("/readyz", 2, 2), PRE_STOP_S, confinement());
    kube_fill(result, own);
    json_object_put(own);
    return result;
}

static json_object *pull_secrets(const struct option_list *names)
{
    json_object *secrets = names->count > 0 ? json_object_new_array() : NULL;
    for (size_t i = 0; i < names->count; i++)
        json_object_array_add(secrets, kube_json("{'name':%s}", names->items[i]));
    return secrets;
}

/* `given` is a component's part of the spec. */
static json_object *pod_security(const json_object *given)
{
    json_object *identity = kube_json(
        "{'runAsNonRoot':true,'runAsUser':%d,'runAsGroup':%d,'fsGroup':%d,"
        "'fsGroupChangePolicy':'OnRootMismatch','seccompProfile':{'type':'RuntimeDefault'}}",
        USER_ID, USER_ID, USER_ID);
    json_object *security = kube_fill(
        kube_fill(json_object_new_object(), kube_at(given, "podSecurityContext")), identity);
    json_object_put(identity);
    return security;
}

/* `given` is the component's part of the spec. Takes `own`, whose fields win. */
static json_object *pod(const struct operator_view *view, const char *component,
                        const json_object *given, json_object *own)
{
    int64_t grace_s = PRE_STOP_S + kube_integer(view->server, "spec.drainTimeoutSeconds") + EXIT_S;
    json_object *shared = kube_json(
        "{'enableServiceLinks':false,'terminationGracePeriodSeconds':%lld,'securityContext':%p,"
        "'imagePullSecrets':%p,'nodeSelector':%p,'tolerations':%p,'affinity':%p,"
        "'topologySpreadConstraints':%p,'priorityClassName':%p,'runtimeClassName':%p}",
        (long long)grace_s, pod_security(given), pull_secrets(&view->settings->pull_secrets),
        kube_hold(given, "nodeSelector"), kube_hold(given, "tolerations"),
        kube_hold(given, "affinity"), kube_hold(given, "topologySpreadConstraints"),
        kube_hold(given, "priorityClassName"), kube_hold(given, "runtimeClassName"));
    kube_fill(own, shared);
    json_object_put(shared);
    json_object *hashed =
        kube_json("[%p,%p,%p]", json_object_get(own), kube_hold(given, "podLabels"),
                  kube_hold(given, "podAnnotations"));
    json_object *annotations =
        kube_json("{'" OPERATOR_HASH_ANNOTATION "':%s}", operator_hash(hashed).text);
    return kube_json(
        "{'metadata':{'labels':%p,'annotations':%p},'spec':%p}",
        kube_fill(operator_labels(view->server, component), kube_at(given, "podLabels")),
        kube_fill(annotations, kube_at(given, "podAnnotations")), own);
}

/* Workers */

static json_object *worker_resources(const json_object *spec)
{
    json_object *limits = uses_gpus(spec)
                              ? kube_json("{'" GPU_RESOURCE "':%lld}",
                                          (long long)kube_integer(spec, "tensorParallelSize"))
                              : NULL;
    return kube_json("{'requests':%p,'limits':%p}", kube_hold(spec, "resources.requests"),
                     limits ? kube_fill(limits, kube_at(spec, "resources.limits"))
                            : kube_hold(spec, "resources.limits"));
}

static json_object *worker_tolerations(const json_object *spec)
{
    const json_object *given = kube_at(spec, "tolerations");
    if (!uses_gpus(spec) || kube_find(given, "key", GPU_RESOURCE))
        return NULL;
    json_object *tolerations =
        kube_json("[{'key':'" GPU_RESOURCE "','operator':'Exists','effect':'NoSchedule'}]");
    append_all(tolerations, given);
    return tolerations;
}

static bool is_read_only(json_object *storage)
{
    if (!json_object_is_type(storage, json_type_object))
        return false;
    json_object_object_foreach (storage, kind, source) {
        if (strcmp(kind, "image") == 0 || json_object_get_boolean(kube_at(source, "readOnly")))
            return true;
    }
    return false;
}

json_object *operator_worker_template(const struct operator_view *view)
{
    const json_object *spec = kube_at(view->server, "spec");
    json_object *storage = kube_at(spec, "storage");
    json_object *models = storage ? kube_fill(kube_json("{'name':'models'}"), storage)
                                  : kube_json("{'name':'models','emptyDir':{}}");
    json_object *worker = kube_json(
        "{'image':%p,'args':%p,'env':%p,'resources':%p,'workingDir':%s,'volumeMounts':["
        "{'name':'models','mountPath':%s,'readOnly':%p},{'name':'shm','mountPath':'/dev/shm'},"
        "{'name':'tmp','mountPath':'/tmp'}]}",
        kube_new_text(operator_worker_image(view)), worker_arguments(view->server),
        worker_variables(view->server), worker_resources(spec), MODELS_FOLDER, MODELS_FOLDER,
        is_read_only(storage) ? json_object_new_boolean(true) : NULL);
    /* NCCL may fall back to /dev/shm, for which a pod's default 64 MB is too small. */
    return pod(view, "worker", spec,
               kube_json("{'automountServiceAccountToken':false,'containers':[%p],'tolerations':%p,"
                         "'volumes':[%p,{'name':'shm','emptyDir':{'medium':'Memory',"
                         "'sizeLimit':'1Gi'}},{'name':'tmp','emptyDir':{}}]}",
                         container(view, "worker", worker), worker_tolerations(spec), models));
}

/* Routers. Nothing here depends on the model or the workers' count, so those restart no router. */

json_object *operator_router_template(const struct operator_view *view)
{
    const json_object *spec = kube_at(view->server, "spec");
    json_object *router = kube_json("{'image':%s,'args':%p,'env':[%p,%p],'resources':%p,"
                                    "'volumeMounts':[{'name':'tmp','mountPath':'/tmp'}]}",
                                    view->settings->image, router_arguments(view->server),
                                    secret_variable(OPERATOR_KEY_VARIABLE, spec, "apiKeySecret"),
                                    last_wins_variable(spec, "router.extraArgs"),
                                    kube_hold(spec, "router.resources"));
    return pod(view, "router", kube_at(spec, "router"),
               kube_json("{'serviceAccountName':%s,'containers':[%p],"
                         "'volumes':[{'name':'tmp','emptyDir':{}}]}",
                         operator_part_name(view->server, OPERATOR_ROUTER_ACCOUNT).text,
                         container(view, "router", router)));
}

/* It has requests and limits, since a namespace with a quota refuses a pod that has none. */
json_object *operator_idle_pod(const struct operator_view *view, const char *name, json_object *own)
{
    json_object *idle = kube_json(
        "{'restartPolicy':'Never','terminationGracePeriodSeconds':0,'enableServiceLinks':false,"
        "'automountServiceAccountToken':false,'securityContext':%p,'imagePullSecrets':%p,"
        "'containers':[{'name':%s,'image':%s,'imagePullPolicy':%s,'command':['sleep','infinity'],"
        "'securityContext':%p,'resources':{'requests':{'cpu':'1m','memory':'8Mi'},"
        "'limits':{'cpu':'100m','memory':'32Mi'}}}]}",
        pod_security(kube_at(view->server, "spec")), pull_secrets(&view->settings->pull_secrets),
        name, view->settings->image, operator_pull_policies[view->settings->pull_policy],
        confinement());
    kube_fill(own, idle);
    json_object_put(idle);
    return own;
}
