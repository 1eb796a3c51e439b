/*
 * Whether a request should leave a worker that has not failed it, and for which other. These are
 * pure functions of what is known and a given time.
 *
 * A request leaves a worker that keeps it queued, or that is slow. It leaves only for a worker that
 * has room, so it never gives up the last capacity. Three things keep moves few. A request stays
 * twice as long after each. A worker takes them at a bounded rate. And a slow worker is left only
 * for one that is clearly better, so not by a request that the policy has just sent there.
 */
#pragma once

#include "router/dispatch/policy.h"

/* The least stay, before any move. */
#define ROUTER_MOVE_PATIENCE_MS 500
/* A worker takes so many moves at once, and then one in each interval. */
#define ROUTER_MOVE_BURST 8
#define ROUTER_MOVE_INTERVAL_MS 30

/* What an attempt has seen of its request. */
struct router_sighting {
    bool is_queued;      /* the worker has not begun it */
    bool may_be_running; /* though it seems queued: another engine may be slow with its prompt */
    bool is_movable;     /* nothing would be lost that `made_tokens` does not count */
    bool is_begun;       /* there is some answer to go on from */
    int64_t stayed_ms;   /* at this worker; if it is queued, for how long that is certain */
    size_t made_tokens;  /* on any worker, in all its choices */
    size_t fresh_tokens; /* of those, on this one */
};

/* How things stand for a request that has a worker. */
struct router_stay {
    struct router_sighting seen;
    struct router_demand demand;
    struct router_candidate worker; /* as it would be without this request */
    uint32_t move_count;
    int64_t now_ms;
    int64_t deadline_ms;    /* for waiting */
    uint32_t cached_tokens; /* of its prompt, that this worker probably need not compute */
};

enum router_urge {
    ROUTER_URGE_STAY,
    ROUTER_URGE_LEAVE_SLOW,
    ROUTER_URGE_LEAVE_QUEUE,
    ROUTER_URGE_TIME_OUT,
};

enum router_urge router_move_judge(const struct router_stay *stay);

/* A worker that the request might move to. */
struct router_target {
    struct router_candidate candidate; /* not eligible if it is the request's own */
    bool is_inexact;                   /* the rest of the answer might differ there, and not here */
    uint32_t full_at;                  /* how many it ran when others last had to wait; or 0 */
    int64_t booked_ms;                 /* by router_move_book(); 0 at first */
};

struct router_targets {
    size_t count;
    struct router_target (*look)(const void *context, size_t index);
    const void *context;
    uint64_t lot; /* which few to look at, if there are many */
};

/* For a request with an urge to leave. Returns an index, or ROUTER_NO_CHOICE if it must stay. */
size_t router_move_choose(const struct router_stay *stay, const struct router_targets *targets);
/* A worker's `booked_ms`, once it has taken one more. */
int64_t router_move_book(int64_t booked_ms, int64_t now_ms);
