/* The pods of a ModelServer. They meet the restricted Pod Security profile. */
#pragma once

#include "operator/view.h"

/* The labels that select a component's pods, and all the labels of its pods and objects. */
json_object *operator_selector(const json_object *server, const char *component);
json_object *operator_labels(const json_object *server, const char *component);

/* The owner reference of its pods and objects. */
json_object *operator_owner(const json_object *server);

/* Borrowed; NULL if the operator was given none for the spec's device. */
const char *operator_worker_image(const struct operator_view *view);

json_object *operator_worker_template(const struct operator_view *view);
json_object *operator_router_template(const struct operator_view *view);
/* The spec of a pod that does nothing until it is ended. Takes `own`, whose fields win. */
json_object *operator_idle_pod(const struct operator_view *view, const char *name,
                               json_object *own);
