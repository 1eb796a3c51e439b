/* What becomes of jobs when the worker's ranks fail, or it exits. */
#include "common/base/clock.h"
#include "common/base/log.h"
#include "worker/server/job_private.h"

static void hand_back(struct job *job, enum wire_reason reason, uint8_t flags, const char *why)
{
    struct http_problem problem;
    http_problem_set(&problem, 503, "worker_lost", NULL, "%s", why);
    outlet_hand_back(&job->outlet, reason, flags, &problem);
    job_close_as(job, job->outlet.routed ? OUTCOME_HANDED_BACK : OUTCOME_FAILED);
}

static int64_t age_ms_of(const struct job *job)
{
    return (clock_now_ns() - job->started_ns) / NS_PER_MS;
}

/* While a job is being prepared, its hash is another thread's. */
static uint8_t testify(const struct job *job, const struct group_incident *incident, uint64_t step)
{
    uint8_t flags = suspects_flags_by_arrival(incident, job->number, age_ms_of(job));
    if (job->preparing)
        return flags;
    return suspects_testify(job->worker->suspects, incident, job->body_hash, step, flags);
}

/* A direct client's job stays, and waits for the ranks, unless it has proved to be poison. */
static void judge(struct job *job, const struct group_incident *incident, uint64_t step)
{
    struct worker *worker = job->worker;
    struct poison_case record =
        suspects_judge(worker->suspects, incident, job->body_hash, step, age_ms_of(job));
    if (record.is_poison) {
        struct http_problem problem;
        poison_problem(&problem);
        log_warning("request %s is refused: %s", job->envelope.id, problem.error.message);
        job_fail(job, &problem);
        return;
    }
    for (uint32_t i = 0; record.suspicion != SUSPICION_NONE && i < job->answer.choice_count; i++)
        if (job->strands[i].sequence)
            engine_suspect(worker->engine, job->strands[i].sequence, record.suspicion);
}

void job_handle_incident(struct worker *worker, const struct group_incident *incident)
{
    const char *why = incident->verdict.text.message;
    suspects_open_incident(worker->suspects, incident);
    LIST_FOR_EACH (node, &worker->jobs) {
        struct job *job = CONTAINER_OF(node, struct job, link);
        uint64_t step = job->preparing ? 0 : job_last_step(job);
        /* What was computed for a direct client may be wrong, so its answer cannot go on either. */
        bool is_untouched = !job->outlet.routed && step == 0 && job->envelope.token_count == 0;
        if (incident->verdict.reason == VERDICT_WRONG_VALUES && !is_untouched)
            hand_back(job, WIRE_WRONG_VALUES, 0, why);
        else if (job->outlet.routed)
            hand_back(job, WIRE_GROUP_FAILED, testify(job, incident, step), why);
        else if (step != 0)
            judge(job, incident, step);
    }
}

void job_hand_back_all(struct worker *worker, enum wire_reason reason, const char *why)
{
    LIST_FOR_EACH (node, &worker->jobs)
        hand_back(CONTAINER_OF(node, struct job, link), reason, 0, why);
}
