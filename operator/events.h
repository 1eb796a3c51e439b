/*
 * The Events on a ModelServer. Each one's name follows from what it tells, so that telling it
 * twice, after a retry or by the next leader, makes one Event. The caller releases the results.
 */
#pragma once

#include "operator/view.h"

extern const struct kube_kind operator_event_kind;

json_object *operator_event_for_incident(const struct operator_view *view, const json_object *pod,
                                         const json_object *incident);
/* For an incident that was told before NVML had answered. */
json_object *operator_event_for_gpus(const struct operator_view *view, const json_object *pod,
                                     const json_object *incident);
/* Whether one of a report's incidents only says again that a rank is slow or wrong. */
bool operator_incident_is_repeat(const json_object *incidents, size_t index);
/* For a marker that was in a worker's way. */
json_object *operator_event_for_lifting(const struct operator_view *view,
                                        const json_object *marker);
json_object *operator_event_for_replacement(const struct operator_view *view, const char *why);
/* An array, for what differs between the view's status and the new `status`. */
json_object *operator_events_for_status(const struct operator_view *view,
                                        const json_object *status);
