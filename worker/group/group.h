/*
 * A tensor-parallel group, as its supervisor sees it. A thread of its own starts the ranks,
 * watches their progress, and replaces them when they fail:
 *
 *   loading ─► ready ◄─► stalled
 *               ▲ │         │
 *               │ ▼         │
 *            restarting ◄───┘        and from any state, failed
 *                 ▼
 *             set aside              until new ranks compute the right values
 *
 * Ranks become ready only when a probe has passed on them (trust.h).
 *
 * That thread waits for no other: it shares only a lock that nobody holds across I/O.
 */
#pragma once

#include <sys/types.h>

#include "common/suspicion/suspicion.h"
#include "worker/group/coverage.h"
#include "worker/group/stopwatch.h"
#include "worker/group/transport.h"
#include "worker/group/trust.h"
#include "worker/group/verdict.h"

#define GROUP_KEPT_INCIDENTS 16
#define GROUP_OVER (-1)

struct group;

enum group_state {
    GROUP_LOADING,
    GROUP_READY,
    GROUP_STALLED,
    GROUP_RESTARTING,
    GROUP_SET_ASIDE,
    GROUP_FAILED,
};

struct group_config {
    struct rank_setup setup;
    struct model_sources *sources; /* NULL for plain dummy weights; open until group_destroy() */
    const char *device;            /* a literal */
    struct transport_environment environment;
    struct watchdog_limits limits;
    uint32_t max_restarts;
    /*
     * 0, or a non-blocking eventfd. The group then stays in GROUP_LOADING until the worker's
     * parent, which has seen its fingerprint, writes to that. The parent kills it otherwise.
     */
    int admission_fd;
    /* Runs on the group's thread after each change of state. It must not block. */
    void (*changed)(void *context);
    void *context;
};

/* A signal from outside that comes so soon after a request may be due to its arrival. */
#define GROUP_ARRIVAL_MS 1000

struct group_incident {
    int64_t wall_ms;
    struct verdict verdict;
    uint64_t step;
    enum step_company company; /* of that step */
    int64_t served_ms;         /* since these ranks were first ready */
    bool is_tolerated; /* a suspect that is getting on was killed, and restarts are plenty */
    uint64_t newcomer; /* the suspect whose arrival is held to have caused it, or 0 */
};

/* Whether a suspect's own step or arrival explains it. */
static inline bool group_incident_is_by_suspect(const struct group_incident *incident)
{
    return incident->newcomer != 0 ||
           (incident->verdict.suspects_step && incident->company != COMPANY_SHARED &&
            !incident->is_tolerated);
}

struct group_rank_status {
    pid_t pid; /* 0 between a kill and the next start */
    uint64_t step;
    int32_t layer;
    uint32_t phase;
    int64_t idle_ms; /* since its last progress */
    struct coverage coverage;
};

struct group_status {
    enum group_state state;
    char description[RANK_DESCRIPTION_SIZE]; /* of rank 0's device, once it has been ready */
    struct error failure;                    /* why the state is GROUP_FAILED */
    bool has_been_ready;                     /* true of its ranks, even while it awaits admission */
    uint64_t weights_hash; /* from then on: of what every set of ranks that serves has loaded */
    uint64_t restart_count;
    struct trust_status trust;
    struct stopwatch_reading speed;
    uint32_t rank_count;
    struct group_rank_status ranks[BACKEND_MAX_RANKS];
    /* Incident number n, counted from 0, is at n % GROUP_KEPT_INCIDENTS. */
    uint64_t incident_count;
    struct group_incident incidents[GROUP_KEPT_INCIDENTS];
    /* By reason, then by rank + 1. */
    uint32_t incident_totals[VERDICT_REASON_COUNT][BACKEND_MAX_RANKS + 1];
};

struct group *group_start(const struct group_config *config, struct error *error);
/* Kills the ranks and ends group_run_step(). The other calls still work until group_destroy(). */
void group_stop(struct group *group);
void group_destroy(struct group *group);

/* A group with no thread, for a caller that keeps its own time and calls group_advance(). */
struct group *group_create(const struct group_config *config, struct error *error);
/* One turn of the group's thread. Returns the most milliseconds until the next, or GROUP_OVER. */
int64_t group_advance(struct group *group);

enum group_state group_state(struct group *group);
void group_read_status(struct group *group, struct group_status *status);
/* Tells the watchdog of sequences gained or finished, so that it can see the scheduler stall. */
void group_add_work(struct group *group, int64_t change);
/* Says that a suspect which is to run alone has come. `request` is any number but 0. */
void group_note_newcomer(struct group *group, uint64_t request);

/* The rest is for the engine's thread. */

/* Counts the sets of ranks from 1; each starts with an empty KV cache. 0 while none can serve. */
uint32_t group_generation(struct group *group);
/* Tells the watchdog that the scheduler is getting somewhere, though it has no step to issue. */
void group_note_progress(struct group *group);
/* Whether it has no requests, and needs some step to see if a slow rank has recovered. */
bool group_wants_work(struct group *group);
const struct rank_setup *group_setup(const struct group *group);
struct plan *group_plan(struct group *group);
const struct plan_result *group_results(const struct group *group);
/* A copy of the vector of one of those results, which the caller frees. */
float *group_copy_vector(const struct group *group, const struct plan_result *result);

/*
 * Has the ranks of `generation` run the plan, whose step number must be higher than the last.
 * Blocks until they have, with the collectives that the plan calls for. Returns false if the
 * watchdog gives up on them first.
 */
bool group_run_step(struct group *group, uint32_t generation, enum step_company company);

/* The two halves of that, for a caller that must not block. */

enum group_step {
    GROUP_STEP_RUNS,
    GROUP_STEP_DONE,
    GROUP_STEP_LOST,
};

void group_issue_step(struct group *group, uint32_t generation, enum step_company company);
/* Until the step no longer runs. */
enum group_step group_poll_step(struct group *group, uint32_t generation);
