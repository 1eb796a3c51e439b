/*
 * One worker's standing among its peers. This gathers what peers/review.h judges by, and acts on
 * its verdicts: incidents, the worker's slowdown, keeping it out, and disputing its answer. It
 * belongs to the monitor's thread.
 */
#pragma once

#include "router/fleet/link.h"

/* Set `link` and zero the rest. It must not move while a call is out. */
struct router_standing {
    const struct router_link *link;
    struct peer peer;

    /* private */
    bool was_slow;
    bool was_outvoted;
    uint32_t reported_failure_count;
    struct http_call *dispute;
    int64_t dispute_due_ms;
};

/* `slowness` is another engine's, or NULL. It must last until router_standing_act() returns. */
void router_standing_gather(struct router_standing *standing, const struct router_snapshot *set,
                            struct peer_slowness *slowness);
void router_standing_act(struct router_standing *standing, int64_t now_ms);
void router_standing_stop(struct router_standing *standing);
