/*
 * The one shared mapping between a supervisor and its ranks: what to load, the step plan, the
 * results, a record for each rank, and the collectives' memory. It is a memfd, so it needs no
 * name, no port and no room in /dev/shm.
 */
#pragma once

#include <limits.h>
#include <stdatomic.h>

#include "kernels/gpu.h"
#include "worker/model/digest.h"
#include "worker/model/sources.h"
#include "worker/rank/probe.h"
#include "worker/rank/rehash.h"

#define RANK_DESCRIPTION_SIZE 192

/* Ranks that do not serve are started to ask the GPUs something, and then killed. */
enum rank_task {
    RANK_SERVE,
    RANK_LIST_GPUS,
    RANK_TRY_TRANSPORT,
    RANK_MEASURE_GPU,
};

struct rank_gpu {
    uint32_t index; /* among those that CUDA_VISIBLE_DEVICES leaves */
    struct gpu_device device;
};

/* All that a rank needs to know. The supervisor decides it once, for every restart. */
struct rank_setup {
    char folder[PATH_MAX]; /* for messages: a rank opens nothing in it */
    bool dummy_weights;
    struct model_spec model;
    enum element_type weight_type;
    uint32_t rank_count;
    uint32_t thread_count;
    uint32_t max_positions;
    uint32_t page_count;        /* in each layer of full attention */
    uint32_t window_page_count; /* in each that has a window */
    uint32_t state_slots;       /* in each recurrent layer */
    size_t source_bytes;        /* of the struct model_sources; 0 for plain dummy weights */
    struct plan_limits limits;
    int64_t probe_interval_ms; /* 0 for no probes, no pages for them, and no re-hashing */

    bool on_gpu; /* the rest is for GPUs alone */
    bool shares_gpu;
    bool eager;
    enum rank_task task;
    struct rank_gpu gpus[GPU_MAX_DEVICES];
};

/* What a rank that does not serve has found out; written before `ready` or `failed_ns`. */
struct rank_findings {
    enum gpu_trial_outcome outcome; /* also GPU_TRIAL_PASSED if the trial never returned */
    struct gpu_trial trial;
    double bytes_per_s;
    double flops_per_s;
};

/* What a rank saw of the checkpoint; written before `ready` or `failed_ns`. */
struct rank_reading {
    struct model_digest digest;
    bool failed;                      /* the files did not give what it asked of them */
    char modified_file[NAME_MAX + 1]; /* one that was written to after it was opened; or empty */
};

struct rank_record {
    struct progress_record progress;
    _Atomic bool ready;
    int64_t warm_up_ns; /* its own time for a step of one token; written before `ready` */
    /* On the monotonic clock; written before progress.step and before finished_step. */
    _Atomic int64_t started_ns;
    _Atomic int64_t finished_ns;
    _Atomic uint64_t finished_step;
    /* When the rank gave up, on the monotonic clock; `error` is written first. 0 if it has not. */
    _Atomic int64_t failed_ns;
    struct error error;
    char description[RANK_DESCRIPTION_SIZE]; /* of the device; written before `ready` */
    struct rank_reading reading;
    struct rehash_record rehash;
    struct rank_findings findings;
    struct probe_hashes probe[PROBE_MAX_STEPS]; /* written before `finished_step` */
    uint32_t device; /* where the rank found its GPU, which may not be the setup's index any more */
};

struct channel_header {
    struct rank_setup setup;
    _Atomic uint64_t step;     /* the last one issued; stored after its plan */
    _Atomic uint32_t issued;   /* a futex that ranks sleep on */
    _Atomic uint32_t finished; /* a futex that the engine sleeps on */
    /* From RANK_LIST_GPUS. The problem's details are in the rank's `error`. */
    enum gpu_problem gpu_problem;
    struct gpu_inventory inventory;
    struct rank_record records[BACKEND_MAX_RANKS];
};

/* One process's view of the mapping. */
struct channel {
    int fd;
    size_t size;
    struct channel_header *header;
    struct plan plan;
    struct plan_result *results;
    float *vectors; /* one beside each result, if the limits have a vector_width */
    char *exchange;
    struct model_sources *sources; /* of ranks that serve real weights; otherwise empty */
};

bool channel_create(struct channel *channel, const struct rank_setup *setup, struct error *error);
/* In a rank: takes over the descriptor that it inherited. */
bool channel_attach(struct channel *channel, int fd, struct error *error);
/* Forgets what earlier ranks wrote. None of them may be alive. */
void channel_clear_ranks(struct channel *channel);
void channel_close(struct channel *channel);
