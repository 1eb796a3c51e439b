/*
 * Workers of one probe class must give one answer. Where three or more have answered, and more than
 * half are ready and agree, the rest are outvoted. A pure function; it reorders `peers`.
 */
#pragma once

#include "router/fleet/peers/peer.h"

void peers_vote(struct peer **peers, size_t count);
