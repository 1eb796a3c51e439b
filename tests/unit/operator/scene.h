/* A view for a test to set up and judge. Everything that it hands out lives until the next scene.
 */
#pragma once

#include "operator/desired.h"
#include "tests/support/unit.h"

#define NOW_MS INT64_C(1767323045000)
#define MINUTE_MS INT64_C(60000)
#define COMMIT_A "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"
#define COMMIT_B "bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb"

static struct operator_settings settings;
static struct operator_view view;
static json_object *kept;

static inline json_object *keep(json_object *value)
{
    json_object_array_add(kept, value);
    return value;
}

/* Takes `value`. */
static inline void set(json_object *object, const char *key, json_object *value)
{
    json_object_object_add(object, key, value);
}

/* Takes `fields`, and makes a new generation with them. */
static inline void change_spec(json_object *fields)
{
    set(view.server, "spec", kube_fill(fields, kube_at(view.server, "spec")));
    set(kube_at(view.server, "metadata"), "generation",
        json_object_new_int64(kube_integer(view.server, "metadata.generation") + 1));
}

/* Takes `fields`, to which the schema's defaults are added. */
static inline void begin_scene(json_object *fields)
{
    operator_view_free(&view);
    json_object_put(kept);
    kept = json_object_new_array();
    settings = (struct operator_settings){.instance = "one",
                                          .image = "cpu-image",
                                          .cuda_image = "cuda-image",
                                          .replace_interval_ms = 5 * MINUTE_MS,
                                          .replace_after_ms = MINUTE_MS,
                                          .avoid_node_ms = 30 * MINUTE_MS,
                                          .stuck_after_ms = 20 * MINUTE_MS};
    view = (struct operator_view){
        .settings = &settings,
        .server = kube_json(
            "{'metadata':{'name':'chat','namespace':'team','uid':'u'},'spec':{'model':'org/model',"
            "'replicas':1,'tensorParallelSize':1,'device':'cpu','drainTimeoutSeconds':300,"
            "'rollout':{'maxSurge':1,'progressDeadlineSeconds':3600},"
            "'router':{'replicas':2,'policy':'least-load','queueTimeoutSeconds':600}}}"),
        .pods = json_object_new_array(),
        .reports = json_object_new_object(),
        .wall_ms = NOW_MS,
    };
    change_spec(fields);
}

static inline json_object *desired(enum operator_part part)
{
    return keep(operator_desired(&view, part));
}

static inline void apply_all(void)
{
    for (enum operator_part part = 0; part < OPERATOR_PART_COUNT; part++) {
        json_object *object = operator_desired(&view, part);
        json_object_put(view.live[part]);
        view.live[part] = object;
    }
}

static inline void set_counts(enum operator_part part, int existing, int updated, int ready)
{
    set(view.live[part], "status",
        kube_json("{'replicas':%d,'updatedReplicas':%d,'readyReplicas':%d}", existing, updated,
                  ready));
}

/* A worker of the present spec, made now. Takes `container`, its status. */
static inline json_object *add_pod(const char *name, bool ready, json_object *container)
{
    json_object *pod = kube_at(desired(OPERATOR_WORKER_DEPLOYMENT), "spec.template");
    set(kube_at(pod, "metadata"), "name", kube_new_text(name));
    set(kube_at(pod, "metadata"), "uid", kube_new_text(name));
    set(kube_at(pod, "metadata"), "creationTimestamp", kube_new_time(view.wall_ms));
    set(kube_at(pod, "spec"), "nodeName", kube_new_text("n1"));
    set(container, "name", kube_new_text("worker"));
    set(pod, "status",
        kube_json("{'conditions':[{'type':'Ready','status':%s}],'containerStatuses':[%p]}",
                  ready ? "True" : "False", container));
    json_object_array_add(view.pods, json_object_get(pod));
    return pod;
}

static inline json_object *add_ready_pod(const char *name, const char *commit)
{
    set(view.reports, name, kube_json("{'state':'ready','commit':%s}", commit));
    return add_pod(name, true, kube_json("{}"));
}

static inline json_object *add_unschedulable_pod(const char *name)
{
    json_object *pod = add_pod(name, false, kube_json("{}"));
    json_object_object_del(kube_at(pod, "spec"), "nodeName");
    set(pod, "status",
        kube_json("{'conditions':[{'type':'PodScheduled','reason':'Unschedulable',"
                  "'message':'Insufficient nvidia.com/gpu.'}]}"));
    return pod;
}

/* Takes `expected`. */
#define assert_json(actual, expected)                                                              \
    assert_string_equal(kube_serialize(actual).data, kube_serialize(keep(expected)).data)
