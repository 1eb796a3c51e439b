/* What an attempt on another engine can tell of its own state, from its silence and the gauges. */
#pragma once

#include "router/attempt/foreign_state.h"
#include "router/fleet/suspicion/timeouts.h"

/* For an attempt that has no verdict against it. The attempt may be over afterwards. */
void foreign_stay_review(struct router_foreign *foreign, const struct foreign_limits *limits);
