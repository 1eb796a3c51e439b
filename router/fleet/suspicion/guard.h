/*
 * Keeps watch over one foreign worker, which is any OpenAI-compatible server but our own. It runs
 * on the monitor's thread: survey.c and traffic.c give the signs, watch.c and wedges.c judge the
 * worker by them, and this acts on the judgement. It also leaves the evidence by which each attempt
 * judges its own silence (progress.h).
 */
#pragma once

#include "router/fleet/link.h"

struct foreign_guard;

/* `link` must outlive it. */
struct foreign_guard *foreign_guard_create(const struct router_link *link);
/* Harmless on NULL. */
void foreign_guard_destroy(struct foreign_guard *guard);

/* Call it a few times a second. `is_late` says that the router itself was held up. */
void foreign_guard_tick(struct foreign_guard *guard, const struct router_snapshot *set,
                        bool is_late, int64_t now_ms);
/* Its record of the worker's speed, for the comparison with its peers. */
struct peer_slowness *foreign_guard_slowness(struct foreign_guard *guard);
/*
 * Whether the server has stopped answering as such an engine. The guard then polls no more, but
 * still watches its requests, until it is told that a foreign server is there again.
 */
bool foreign_guard_is_lost(const struct foreign_guard *guard);
void foreign_guard_resume(struct foreign_guard *guard);
