/* What a pod's status, and its worker's own report, say about it. */
#pragma once

#include "operator/view.h"

#define OPERATOR_KEY_VARIABLE "LOCKSTEP_API_KEY"
#define OPERATOR_REVISION_VARIABLE "LOCKSTEP_REVISION"

/* `component` is "worker" or "router". */
bool operator_pod_is(const json_object *pod, const char *component);
/* Neither being deleted nor finished. */
bool operator_pod_is_active(const json_object *pod);
bool operator_pod_is_ready(const json_object *pod);
/* How long it has not been ready, at the view's time; 0 if it is. */
int64_t operator_pod_unready_ms(const struct operator_view *view, const json_object *pod);
/* The status of its own container, whatever sidecars it was given; borrowed, or NULL. */
json_object *operator_pod_container(const json_object *pod);
/* How that container last ended, borrowed; or NULL. */
json_object *operator_pod_last_exit(const json_object *pod);
/* Where its own container serves `path`; NULL if it has no address yet. Free it. */
char *operator_pod_url(const json_object *pod, const char *path);
/* An entry of that container's environment, in a pod or a pod template; borrowed, or NULL. */
json_object *operator_pod_variable(const json_object *pod, const char *name);

/* Why it cannot serve. A pod that is starting in the usual way has no problem. */
struct operator_problem operator_pod_problem(const struct operator_view *view,
                                             const json_object *pod);
/* What is amiss with a worker that is ready: it is slow, or routers keep requests from it. */
struct operator_problem operator_pod_warning(const struct operator_view *view,
                                             const json_object *pod);
/* Whether a problem is a verdict on a running worker, and not a failure to start. */
bool operator_problem_is_verdict(const struct operator_problem *problem);
