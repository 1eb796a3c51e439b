/* A worker's incidents: those in its /status, and those that the router finds and adds to them. */
#pragma once

#include "common/base/json.h"

struct router_incident {
    const char *reason;
    const char *message;
    int rank;     /* negative if none is named */
    float factor; /* or 0 */
};

/* Logs those in `status` that were not in `old_status`, which may be NULL. */
void router_incidents_log_new(const char *url, const json_object *status,
                              const json_object *old_status);
/*
 * Logs one of the router's own, and adds it to `*own`, which starts as NULL and keeps the last few,
 * and to `status`, which may be NULL. The caller releases `*own`.
 */
void router_incidents_add(json_object **own, const char *url,
                          const struct router_incident *incident, json_object *status);
/* Adds all of `own`, which may be NULL, to a new status. */
void router_incidents_show(const json_object *own, json_object *status);
