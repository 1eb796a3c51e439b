#include "worker/group/stopwatch.h"

#include <pthread.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/memory.h"
#include "worker/group/usage.h"

struct stopwatch {
    struct channel_header *header;
    struct rank_setup setup; /* a copy that no rank can write */

    pthread_mutex_t lock; /* guards the rest */
    struct speed *speed;
    uint64_t step; /* the one that is running, or 0 */
    int64_t issued_ns;
    int64_t ended_ns;
};

struct stopwatch *stopwatch_create(struct channel_header *header, int64_t stall_timeout_ms)
{
    struct stopwatch *stopwatch = memory_alloc(1, sizeof(*stopwatch));
    stopwatch->header = header;
    stopwatch->setup = header->setup;
    stopwatch->speed = speed_create(&stopwatch->setup, stall_timeout_ms);
    pthread_mutex_init(&stopwatch->lock, NULL);
    return stopwatch;
}

void stopwatch_destroy(struct stopwatch *stopwatch)
{
    pthread_mutex_destroy(&stopwatch->lock);
    speed_destroy(stopwatch->speed);
    free(stopwatch);
}

void stopwatch_forget_ranks(struct stopwatch *stopwatch)
{
    pthread_mutex_lock(&stopwatch->lock);
    stopwatch->step = 0;
    speed_reset(stopwatch->speed);
    pthread_mutex_unlock(&stopwatch->lock);
}

void stopwatch_meet_ranks(struct stopwatch *stopwatch)
{
    double own_ns[BACKEND_MAX_RANKS];
    for (uint32_t rank = 0; rank < stopwatch->setup.rank_count; rank++)
        own_ns[rank] = (double)stopwatch->header->records[rank].warm_up_ns;
    pthread_mutex_lock(&stopwatch->lock);
    speed_note_warm_up(stopwatch->speed, own_ns);
    pthread_mutex_unlock(&stopwatch->lock);
}

/*
 * A rank's time starts when the step is issued, so one that is stopped between steps pays for it.
 * The engine may read its clock late, and then the rank's own start is the earlier.
 */
static struct step_time time_rank(const struct stopwatch *stopwatch, struct rank_record *record,
                                  int64_t end_ns)
{
    const struct progress_record *progress = &record->progress;
    double layers = stopwatch->setup.model.layer_count;
    if (PROGRESS_LOAD(progress->step) != stopwatch->step)
        return (struct step_time){.own_ns = end_ns - stopwatch->issued_ns, .part_done = 1 / layers};
    int64_t start_ns = MIN_OF(stopwatch->issued_ns, atomic_load(&record->started_ns));
    int64_t own_ns = end_ns - start_ns - progress_waited_ns(progress);
    int32_t layer = PROGRESS_LOAD(progress->layer);
    return (struct step_time){
        .own_ns = MAX_OF(own_ns, 0),
        .paced_ns = PROGRESS_LOAD(progress->paced_ns),
        .part_done = layer < 0 ? 1 : (layer + 1) / layers,
    };
}

static void note_step(struct stopwatch *stopwatch, bool finished)
{
    struct step_times times;
    int64_t now_ns = clock_now_ns();
    int64_t first_end_ns = 0;
    int64_t others_end_ns = 0;
    for (uint32_t rank = 0; rank < stopwatch->setup.rank_count; rank++) {
        struct rank_record *record = &stopwatch->header->records[rank];
        bool is_done = atomic_load(&record->finished_step) == stopwatch->step;
        int64_t end_ns = is_done ? atomic_load(&record->finished_ns) : now_ns;
        times.ranks[rank] = time_rank(stopwatch, record, end_ns);
        if (rank == 0)
            first_end_ns = end_ns;
        else
            others_end_ns = MAX_OF(others_end_ns, end_ns);
    }
    times.finished = finished;
    times.sampling_ns = others_end_ns > 0 ? MAX_OF(first_end_ns - others_end_ns, 0) : 0;
    speed_note_step(stopwatch->speed, &times);
    stopwatch->ended_ns = MAX_OF(first_end_ns, others_end_ns);
}

void stopwatch_begin_step(struct stopwatch *stopwatch, const struct plan *plan)
{
    pthread_mutex_lock(&stopwatch->lock);
    stopwatch->step = plan->header->step;
    stopwatch->issued_ns = clock_now_ns();
    speed_begin_step(stopwatch->speed, plan, stopwatch->issued_ns - stopwatch->ended_ns);
    pthread_mutex_unlock(&stopwatch->lock);
}

void stopwatch_note_issued(struct stopwatch *stopwatch)
{
    pthread_mutex_lock(&stopwatch->lock);
    stopwatch->issued_ns = clock_now_ns();
    pthread_mutex_unlock(&stopwatch->lock);
}

void stopwatch_end_step(struct stopwatch *stopwatch)
{
    pthread_mutex_lock(&stopwatch->lock);
    note_step(stopwatch, true);
    stopwatch->step = 0;
    pthread_mutex_unlock(&stopwatch->lock);
}

bool stopwatch_tick(struct stopwatch *stopwatch, const struct rank_processes *processes,
                    const struct watchdog *watchdog, const struct observation *seen)
{
    pthread_mutex_lock(&stopwatch->lock);
    if (watchdog->verdict_at_ms > 0)
        speed_note_stall(stopwatch->speed);
    if (watchdog_spoils_timing(watchdog, seen))
        speed_discard(stopwatch->speed);
    else if (stopwatch->step != 0 && watchdog_all_move(watchdog, seen))
        note_step(stopwatch, false);
    bool is_over = speed_spell_is_over(stopwatch->speed, watchdog->ticked_ms);
    pthread_mutex_unlock(&stopwatch->lock);
    if (!is_over)
        return false;

    struct speed_usage usage;
    usage_read(processes, &usage);
    pthread_mutex_lock(&stopwatch->lock);
    speed_end_spell(stopwatch->speed, &usage, watchdog->ticked_ms);
    pthread_mutex_unlock(&stopwatch->lock);
    return true;
}

struct speed_finding stopwatch_next_finding(struct stopwatch *stopwatch, bool may_stall)
{
    pthread_mutex_lock(&stopwatch->lock);
    struct speed_finding finding = speed_next_finding(stopwatch->speed, may_stall);
    pthread_mutex_unlock(&stopwatch->lock);
    return finding;
}

void stopwatch_read(struct stopwatch *stopwatch, struct stopwatch_reading *reading)
{
    pthread_mutex_lock(&stopwatch->lock);
    for (uint32_t rank = 0; rank < stopwatch->setup.rank_count; rank++)
        reading->slowdowns[rank] = speed_slowdown(stopwatch->speed, rank);
    reading->token_ms = speed_token_ms(stopwatch->speed);
    reading->is_crawling = speed_is_crawling(stopwatch->speed);
    pthread_mutex_unlock(&stopwatch->lock);
}

bool stopwatch_wants_work(struct stopwatch *stopwatch)
{
    pthread_mutex_lock(&stopwatch->lock);
    bool wants_work = speed_wants_work(stopwatch->speed);
    pthread_mutex_unlock(&stopwatch->lock);
    return wants_work;
}
