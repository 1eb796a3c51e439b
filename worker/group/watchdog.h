/*
 * Health is progress: a group is stalled when it has work and no counter moves. This decides when
 * that has happened, from observations and a given time, with no I/O. verdict.h decides who is to
 * blame.
 */
#pragma once

#include "worker/group/observation.h"

#define WATCHDOG_TICK_MS 50
/* A longer gap between ticks says that the watchdog itself was frozen or starved. */
#define WATCHDOG_LATE_MS 500
/* Waiting for a core or for paging extends a deadline to at most this many times its length. */
#define WATCHDOG_MAX_EXTENSION 5
/* A group flaps if it stalls again within this many stall timeouts. */
#define WATCHDOG_FLAP_TIMEOUTS 30
/* The stall of a flapping group at which it is restarted. */
#define WATCHDOG_MAX_STALLS 4

struct watchdog_limits {
    int64_t stall_timeout_ms;
    int64_t restart_after_ms; /* also counted from the last progress */
    int64_t startup_timeout_ms;
};

struct watchdog_rank {
    uint64_t work;
    uint64_t heartbeat;
    int64_t moved_ms;     /* when `work` last changed */
    int64_t silent_ms;    /* watched time since `heartbeat` changed */
    bool was_done;        /* at the last tick */
    int64_t quiet_cpu_ms; /* its CPU time when the group went quiet, or -1 */
};

struct watchdog {
    struct watchdog_limits limits;
    int64_t ticked_ms;
    uint64_t step;
    uint64_t scheduler_progress;
    int64_t quiet_ms;      /* watched time with work and without progress */
    int64_t verdict_at_ms; /* quiet_ms at the verdict; 0 before one */
    bool was_late;         /* the last tick */
    bool is_out;           /* from a stall or a crawl until WATCHDOG_RECOVERED */
    int64_t crawled_ms;
    uint32_t stall_count; /* in a row, each soon after the last */
    int64_t steady_ms;    /* watched time since the last one ended */
    struct watchdog_rank ranks[BACKEND_MAX_RANKS];
};

enum watchdog_call {
    WATCHDOG_NOTHING,
    WATCHDOG_STALLED,   /* once for each stall */
    WATCHDOG_RECOVERED, /* progress came back, and has lasted if the group flaps */
    WATCHDOG_GIVE_UP,   /* it did not, or the group has stalled too often */
};

/* For a new set of ranks. */
void watchdog_start(struct watchdog *watchdog, struct watchdog_limits limits, int64_t now_ms);
enum watchdog_call watchdog_tick(struct watchdog *watchdog, const struct observation *seen,
                                 int64_t now_ms);

/* How long progress must last before the group is readmitted after its latest stall. */
int64_t watchdog_probation_ms(const struct watchdog *watchdog);
/* Whether the step in hand has met a stall, a freeze or long paging, and says nothing of speed. */
bool watchdog_spoils_timing(const struct watchdog *watchdog, const struct observation *seen);

/* Whether the next observation should have the ranks' activity, which costs system calls. */
bool watchdog_wants_activity(const struct watchdog *watchdog);
/* Whether its heartbeat is advancing. */
bool watchdog_rank_beats(const struct watchdog *watchdog, uint32_t rank);
/* Whether the rank is inside a collective, and shows that it is alive there. */
bool watchdog_rank_waits(const struct watchdog *watchdog, const struct observation *seen,
                         uint32_t rank);
/* Whether, at the last tick, every rank had moved, had finished or was waiting for a peer. */
bool watchdog_all_move(const struct watchdog *watchdog, const struct observation *seen);
