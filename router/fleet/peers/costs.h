/*
 * Finds a Lockstep worker that was slow from its start, and so has no record of its own to tell it:
 * the same work costs it far more than most workers on equal hardware. A function of a given time;
 * it reorders `peers`.
 */
#pragma once

#include "router/fleet/peers/peer.h"

void peers_compare_costs(struct peer **peers, size_t count, int64_t now_ms);
