/*
 * All of the router's verdicts on workers among their peers: slow, outvoted and flapping. It is a
 * function of the peers and a given time, with no I/O. It costs three sorts, and a constant amount
 * for each worker.
 */
#pragma once

#include "router/fleet/peers/peer.h"

/* Call it a few times a second, and when a worker has a new answer. It reorders `peers`. */
void peers_review(struct peer **peers, size_t count, int64_t now_ms);
