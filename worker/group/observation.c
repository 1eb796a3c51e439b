#include "worker/group/observation.h"

void observation_read_rank(struct rank_record *record, const struct observation *seen,
                           struct rank_observation *observed)
{
    struct progress_record *progress = &record->progress;
    /* A rank writes these in the opposite order, so nothing read later is older. */
    observed->done = seen->starting ? atomic_load(&record->ready)
                                    : atomic_load(&record->finished_step) == seen->step;
    observed->progress.step = PROGRESS_LOAD(progress->step);
    observed->progress.collectives_left = PROGRESS_LOAD(progress->collectives_left);
    observed->progress.trail = PROGRESS_LOAD(progress->trail);
    observed->progress.work = PROGRESS_LOAD(progress->work);
    observed->progress.heartbeat = PROGRESS_LOAD(progress->heartbeat);
    observed->progress.layer = PROGRESS_LOAD(progress->layer);
    observed->progress.phase = PROGRESS_LOAD(progress->phase);
    observed->failed_ns = atomic_load(&record->failed_ns);
    observed->error = record->error.message;
    observed->reading = &record->reading;
}
