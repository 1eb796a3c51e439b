/*
 * Polls every worker, on a thread of its own so that no request can delay a probe. One whose
 * /status is not Lockstep's gets a guard (suspicion/guard.h).
 */
#pragma once

#include "router/shared.h"

#define ROUTER_PROBE_INTERVAL_MS 250

struct router_monitor;

struct router_monitor *router_monitor_start(struct router_shared *shared, struct error *error);
/* Harmless on NULL. */
void router_monitor_stop(struct router_monitor *monitor);

/* A monitor with no thread, for a caller that runs its timers and calls. */
struct router_monitor *router_monitor_create(struct router_shared *shared, struct error *error);
/* Acts on the news that those have brought. */
void router_monitor_settle(struct router_monitor *monitor);
void router_monitor_destroy(struct router_monitor *monitor);
