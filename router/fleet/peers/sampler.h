/*
 * Turns the signs of another engine into samples of its steps, about one in each tenth of the stall
 * timeout. Time that a long prompt or the router's own delay may have taken is left out. This is a
 * function of the signs and a given time.
 */
#pragma once

#include "router/fleet/peers/slowness.h"
#include "router/fleet/suspicion/signs.h"
#include "router/fleet/suspicion/timeouts.h"

/* Zeroed is new. */
struct peer_sampler {
    /* private */
    int64_t began_ms;
    bool was_disturbed;
    struct peer_window {
        struct foreign_gaps gaps;
        uint64_t begun_bytes;
        double batch_sum; /* a batch for each gap */
        bool went_idle;
    } window;
    int64_t gauges_ms; /* of the reading with which the window began; 0 if there was none */
    double kv_usage;
    size_t replica_count;
    struct foreign_replica replicas[FOREIGN_MAX_REPLICAS];
};

/* Call it at each tick. It gives `slowness` its samples, and returns whether to time a canary. */
bool peer_sampler_step(struct peer_sampler *sampler, struct peer_slowness *slowness,
                       const struct foreign_limits *limits, const struct foreign_signs *signs,
                       bool can_time_canary, int64_t now_ms);
