/*
 * The set of workers: the union of what each source of discovery last said. Readers get immutable
 * snapshots, so that using the set takes no lock. Any thread may call these.
 */
#pragma once

#include "common/options/options.h"
#include "router/fleet/pools.h"

struct router_fleet;

struct router_snapshot {
    struct router_worker **workers; /* in the order of their URLs */
    size_t count;
    struct router_pools pools;
    _Atomic uint32_t holders; /* private */
};

struct router_fleet *router_fleet_create(void);
void router_fleet_destroy(struct router_fleet *fleet);

/* Replaces the URLs that `source` gives. A worker that stays keeps its record. */
void router_fleet_set(struct router_fleet *fleet, const char *source,
                      const struct option_list *urls);
/* The same for a Service's pods, which Kubernetes keeps starting for as long as it lists them. */
void router_fleet_set_pods(struct router_fleet *fleet, const char *source,
                           const struct option_list *urls);

/* Takes a worker's roster. The pools show it at once or, in a large fleet, after regrouping. */
void router_fleet_enrol(struct router_fleet *fleet, struct router_worker *worker,
                        struct router_roster *roster);
/* Does nothing if there is no news. Many workers' news costs one new snapshot. */
void router_fleet_regroup(struct router_fleet *fleet);

/*
 * Brings `*held`, which starts as NULL and belongs to one thread, up to date and returns it. That
 * is one atomic read unless the set has changed. Give it up with router_snapshot_release().
 */
const struct router_snapshot *router_fleet_view(struct router_fleet *fleet,
                                                struct router_snapshot **held);
/* Harmless on NULL. */
void router_snapshot_release(struct router_snapshot *snapshot);

size_t router_snapshot_routable_count(const struct router_snapshot *snapshot);
size_t router_fleet_routable_count(struct router_fleet *fleet);
