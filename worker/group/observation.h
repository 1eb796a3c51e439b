/* What the watchdog sees of a group at one moment. Its decisions depend on nothing else. */
#pragma once

#include "worker/rank/channel.h"

enum rank_activity {
    RANK_UNKNOWN, /* the kernel was not asked, because the group is moving */
    RANK_ASLEEP,
    RANK_RUNNABLE,
    RANK_PAGING,  /* in uninterruptible sleep */
    RANK_STOPPED, /* by a signal or a debugger */
};

struct rank_observation {
    struct progress_record progress;
    bool done; /* it has finished the current step, or starting up */
    enum rank_activity activity;
    int64_t cpu_ms; /* known with the activity */
    bool exited;
    int wait_status;
    int64_t failed_ns;
    const char *error;                  /* if failed_ns is set */
    const struct rank_reading *reading; /* if it is starting, and is done or has failed */
};

struct observation {
    const struct rank_setup *setup;
    const char *device;
    bool starting;
    bool has_work;               /* the engine holds sequences that are not finished */
    bool is_crawling;            /* a rank moves, but too slowly to count; see speed.h */
    uint64_t scheduler_progress; /* advances with work that issues no step */
    /* The last step issued to these ranks; 0 if there was none. */
    uint64_t step;
    struct step_shape shape;
    struct rank_observation ranks[BACKEND_MAX_RANKS];
};

/* Fills in what the record shows. `seen` must already say whether it is starting, and the step. */
void observation_read_rank(struct rank_record *record, const struct observation *seen,
                           struct rank_observation *observed);

static inline bool observation_all_done(const struct observation *seen)
{
    for (uint32_t rank = 0; rank < seen->setup->rank_count; rank++) {
        if (!seen->ranks[rank].done)
            return false;
    }
    return true;
}
