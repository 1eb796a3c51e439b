/*
 * All that is known of one ModelServer at one moment. What should exist, what the status should
 * say and which pod should go are functions of a view alone, with no I/O and no clock.
 */
#pragma once

#include "common/kube/client.h"
#include "operator/settings.h"

#define OPERATOR_SERVER_LABEL "lockstep.dev/model-server"
#define OPERATOR_INSTANCE_LABEL "lockstep.dev/operator"
#define OPERATOR_COMPONENT_LABEL "app.kubernetes.io/component"
/*
 * On an object, it makes a field that is no longer wanted show as a difference. On a pod, it tells
 * which spec the pod is of.
 */
#define OPERATOR_HASH_ANNOTATION "lockstep.dev/applied-hash"
#define OPERATOR_PORT 8000

/* The objects of a ModelServer. Each needs only those before it. */
enum operator_part {
    OPERATOR_REVISIONS,
    OPERATOR_ROUTER_ACCOUNT,
    OPERATOR_ROUTER_ROLE,
    OPERATOR_ROUTER_BINDING,
    OPERATOR_WORKER_SERVICE,
    OPERATOR_ROUTER_SERVICE,
    OPERATOR_WORKER_DEPLOYMENT,
    OPERATOR_ROUTER_DEPLOYMENT,
    OPERATOR_WORKER_BUDGET,
    OPERATOR_ROUTER_BUDGET,
    OPERATOR_PART_COUNT,
};

struct operator_part_info {
    const struct kube_kind *kind;
    const char *suffix;    /* after the ModelServer's name */
    const char *component; /* "worker" or "router" */
};

extern const struct operator_part_info operator_parts[OPERATOR_PART_COUNT];
extern const struct kube_kind operator_server_kind;
extern const struct kube_kind operator_pod_kind;

/* Why a ModelServer or a pod is not well. */
struct operator_problem {
    const char *reason; /* a literal; NULL if there is no problem */
    struct error detail;
};

#define operator_problem_set(problem, why, ...)                                                    \
    ((problem)->reason = (why), (void)error_format(&(problem)->detail, __VA_ARGS__))

struct operator_view {
    const struct operator_settings *settings;
    json_object *server;
    json_object *live[OPERATOR_PART_COUNT]; /* NULL for one that does not exist */
    json_object *pods;                      /* an array of workers and routers, oldest first */
    json_object *markers;                   /* an array of the pods of avoid.h */
    json_object *reports;                   /* by pod uid, as operator_report_read() gives them */
    json_object *findings;                  /* those of all routers' reports, by a worker's URL */
    struct operator_problem obstacle;       /* what kept a part from being written */
    int64_t wall_ms;
};

void operator_view_free(struct operator_view *view);
/* The pod's report, borrowed; or NULL. */
json_object *operator_view_report(const struct operator_view *view, const json_object *pod);

struct operator_name {
    char text[64];
};

/* A name that would be too long is cut, and gets a hash that keeps it apart from others. */
struct operator_name operator_part_name(const json_object *server, enum operator_part part);
/* 16 hex digits that stand for `value`, whose reference is taken. */
struct operator_name operator_hash(json_object *value);

/* Its OPERATOR_HASH_ANNOTATION, borrowed; or NULL. */
json_object *operator_applied_hash(const json_object *object);

/* Whether its controller has seen its spec, and all its pods are of that spec. */
bool operator_deployment_is_updated(const json_object *deployment);
