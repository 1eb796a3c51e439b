/* What the parts of a worker's HTTP side share. Only the loop's thread touches it. */
#pragma once

#include "common/metrics/metrics.h"
#include "worker/engine/engine.h"
#include "worker/server/drain.h"
#include "worker/server/job_pool.h"
#include "worker/server/loader.h"
#include "worker/server/stream_store.h"
#include "worker/server/supervisor.h"
#include "worker/server/suspects.h"

/* The first six are the group's. */
enum worker_state {
    WORKER_LOADING = GROUP_LOADING,
    WORKER_READY = GROUP_READY,
    WORKER_STALLED = GROUP_STALLED,
    WORKER_RESTARTING = GROUP_RESTARTING,
    WORKER_SET_ASIDE = GROUP_SET_ASIDE,
    WORKER_FAILED = GROUP_FAILED,
    WORKER_DRAINING,
    WORKER_STATE_COUNT,
};

enum request_outcome {
    OUTCOME_COMPLETED,
    OUTCOME_INVALID,
    OUTCOME_REFUSED,
    OUTCOME_CANCELLED,
    OUTCOME_HANDED_BACK,
    OUTCOME_FAILED,
    OUTCOME_COUNT,
};

struct request_counts {
    uint64_t outcomes[OUTCOME_COUNT];
    uint64_t resumed;
    uint64_t claimed;
    uint64_t queue_timeouts;
    uint64_t bad_logits;
    struct metrics_histogram first_token;
    struct metrics_histogram between_tokens;
    struct metrics_histogram duration;
};

struct worker {
    const struct worker_settings *settings;
    struct loop *loop;
    int listen_fd;
    struct http_server *server;
    struct job_pool *pool;
    struct suspects *suspects;
    struct stream_store *streams;

    struct loader loader;
    struct served_model *model; /* NULL until the loader is done */
    struct engine *engine;      /* the same */
    struct nvml_watch *nvml;    /* the same, and on a CPU */
    struct loop_task results_task;
    struct loop_task group_task;
    struct group_status group; /* as last read */
    uint64_t incidents_handled;
    bool announced;

    struct list jobs;
    size_t load; /* the places that they take in the queue: mostly, their sequences in the engine */
    uint64_t job_count;     /* since it started */
    int64_t queue_moved_ms; /* see job_waiting.c */
    uint64_t prompt_runs;   /* as the scheduler had counted them at the last heartbeat */
    size_t query_count;
    struct loop_timer heartbeat;
    struct request_counts counts;

    struct drain drain;
    bool stopping;
    bool failed;
    struct error failure;
};

struct worker_load {
    struct scheduler_counts counts;
    double held_bytes[CACHE_KINDS];
    double size_bytes[CACHE_KINDS];
    double kv_usage; /* of the fullest part, since that is the one that makes sequences wait */
};

/* Also brings worker->group up to date. */
struct worker_load worker_read_load(struct worker *worker);
enum worker_state worker_state(const struct worker *worker);
const char *worker_state_name(enum worker_state state);
/* Whether its model, which must be loaded, is of the kind that the endpoint needs. */
bool worker_serves(const struct worker *worker, enum wire_endpoint endpoint);
/* The 503 for work that arrives in a state other than ready. */
void worker_unready_problem(const struct worker *worker, struct http_problem *problem);
