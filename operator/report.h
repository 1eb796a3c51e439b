/* What the operator keeps of a worker's /status, and the incidents in it. */
#pragma once

#include "operator/view.h"

/*
 * Gives {"state", "message", "commit", "incidents": [{"time", "reason", "rank", "device",
 * "message"}]}, bounded, and checked so that it fits the status's schema. A `status` of NULL is a
 * worker that did not answer: its state is "unreachable", and the rest of `previous` stays.
 */
json_object *operator_report_read(const json_object *status, const json_object *previous);

/*
 * An incident in a worker's first start ends the worker before it is polled. Gives that incident
 * from the container's `exit`, which may be NULL; or NULL if it ended otherwise.
 */
json_object *operator_incident_of_exit(const json_object *exit);

/* One of a pod's incidents, with its node and pod, as status.lastIncident has it. */
json_object *operator_incident_locate(const json_object *pod, json_object *incident);
