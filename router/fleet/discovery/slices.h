/* Finds workers through the EndpointSlices of a Kubernetes Service, on a thread of its own. */
#pragma once

#include "common/kube/config.h"
#include "router/shared.h"

struct router_slices;

/* Whether `text` is NAMESPACE/NAME[:PORT]. */
bool router_slices_check(const char *text, struct error *error);
/* Fails on a bad name or credentials, but not on an API server that is down. */
struct router_slices *router_slices_start(struct router_shared *shared,
                                          const struct kube_settings *kube, const char *text,
                                          struct error *error);
/* Takes its workers out of the fleet. Harmless on NULL. */
void router_slices_stop(struct router_slices *slices);

/*
 * Appends a URL for each pod in `slices`, a JSON object of EndpointSlices. Pods that are not ready
 * are included, since the router's own probe notices readiness sooner than the kubelet's. Those
 * that are terminating are not, so that they get no new requests by the time they drain.
 * `port` is a name, a number, or empty for the one named http, or else the first.
 */
void router_slices_read(json_object *slices, const char *port, struct option_list *urls);
