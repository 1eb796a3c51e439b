/* The engine's side of a group: issuing a step, and waiting for it. */
#include "common/base/clock.h"
#include "common/base/futex.h"
#include "common/base/memory.h"
#include "worker/group/shared.h"
#include "worker/rank/forward.h"

#define STEP_RECHECK_MS 1000

const struct rank_setup *group_setup(const struct group *group)
{
    return &group->config.setup;
}

uint32_t group_generation(struct group *group)
{
    return atomic_load(&group->generation);
}

void group_note_progress(struct group *group)
{
    atomic_fetch_add(&group->scheduler_progress, 1);
}

void group_note_newcomer(struct group *group, uint64_t request)
{
    int64_t now_ms = clock_now_ms();
    pthread_mutex_lock(&group->lock);
    group->newcomer = now_ms < group->newcomer_until_ms ? 0 : request;
    group->newcomer_until_ms = now_ms + GROUP_ARRIVAL_MS;
    pthread_mutex_unlock(&group->lock);
}

bool group_wants_work(struct group *group)
{
    return atomic_load(&group->work) == 0 && stopwatch_wants_work(group->stopwatch);
}

struct plan *group_plan(struct group *group)
{
    return &group->channel.plan;
}

const struct plan_result *group_results(const struct group *group)
{
    return group->channel.results;
}

float *group_copy_vector(const struct group *group, const struct plan_result *result)
{
    const struct channel *channel = &group->channel;
    size_t width = channel->plan.limits.vector_width;
    return memory_copy(channel->vectors + (size_t)(result - channel->results) * width,
                       width * sizeof(float));
}

/* A step with an odd trail is never finished: the watchdog sees it too, and ends the generation. */
static bool is_finished(struct group *group, uint64_t step, uint64_t trail)
{
    for (uint32_t rank = 0; rank < group->config.setup.rank_count; rank++) {
        struct rank_record *record = &group->channel.header->records[rank];
        if (atomic_load(&record->finished_step) != step ||
            PROGRESS_LOAD(record->progress.trail) != trail)
            return false;
    }
    return true;
}

void group_issue_step(struct group *group, uint32_t generation, enum step_company company)
{
    struct channel_header *header = group->channel.header;
    const struct plan_header *plan = group->channel.plan.header;
    struct step_shape shape = {plan->token_count, plan->output_count};
    uint64_t step = plan->step;

    pthread_mutex_lock(&group->lock);
    if (group_generation(group) == generation) {
        group->step_is_probe = plan->kind == PLAN_PROBE;
        group->step = step;
        group->shape = shape;
        group->company = company;
        if (!group->step_is_probe && company != COMPANY_SHARED)
            group->newcomer_until_ms = 0;
        stopwatch_begin_step(group->stopwatch, &group->channel.plan);
        atomic_store(&header->step, step);
    }
    pthread_mutex_unlock(&group->lock);
    futex_signal(&header->issued);
    stopwatch_note_issued(group->stopwatch);
    group->trail = forward_trail(&group->config.setup, shape, UINT32_MAX);
}

enum group_step group_poll_step(struct group *group, uint32_t generation)
{
    /* Under the lock, because the records are wiped once the generation has ended. */
    pthread_mutex_lock(&group->lock);
    bool lost = group_generation(group) != generation;
    bool done = !lost && is_finished(group, group->step, group->trail);
    if (done)
        stopwatch_end_step(group->stopwatch);
    if (done && !group->step_is_probe && group->company == COMPANY_SHARED)
        atomic_store(&group->has_finished_step, true);
    pthread_mutex_unlock(&group->lock);
    return lost ? GROUP_STEP_LOST : done ? GROUP_STEP_DONE : GROUP_STEP_RUNS;
}

bool group_run_step(struct group *group, uint32_t generation, enum step_company company)
{
    _Atomic uint32_t *futex = &group->channel.header->finished;
    group_issue_step(group, generation, company);
    for (;;) {
        uint32_t finished = atomic_load(futex);
        enum group_step outcome = group_poll_step(group, generation);
        if (outcome != GROUP_STEP_RUNS)
            return outcome == GROUP_STEP_DONE;
        futex_wait(futex, finished, STEP_RECHECK_MS);
    }
}
