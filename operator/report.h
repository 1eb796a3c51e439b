/* What the operator keeps of a pod's /status, and the incidents in it. */
#pragma once

#include "operator/view.h"

/*
 * Gives {"state", "message", "commit", "slow", "incidents": [{"time", "reason", "rank", "device",
 * "message", "gpus"}]}, bounded and checked. "gpus" is NVML's word as one text, and "slow"
 * describes a verdict that stands. A `status` of NULL is a worker that did not answer: its state is
 * "unreachable", and its commit and incidents stay as in `previous`.
 *
 * Nothing in it changes from poll to poll, as a slow rank's present factor does.
 */
json_object *operator_report_read(const json_object *status, const json_object *previous);
/*
 * The same for a router: {"findings": {URL: {"reason", "message"}}}, for what only a comparison of
 * workers shows. A reason is the state "outvoted" or "flapping", or "slow".
 */
json_object *operator_report_read_router(const json_object *status);

/* The message of a report's incident, with what NVML knows. */
struct error operator_incident_describe(const json_object *incident);

/*
 * An incident in a worker's first start ends the worker before it is polled. Gives that incident
 * from the container's `exit`, which may be NULL; or NULL if it ended otherwise.
 */
json_object *operator_incident_of_exit(const json_object *exit);

/* One of a pod's incidents, with its node and pod, as status.lastIncident has it. */
json_object *operator_incident_locate(const json_object *pod, json_object *incident);
