/* What becomes of jobs when the worker's ranks fail, or it exits. */
#include "common/base/log.h"
#include "worker/server/job_private.h"

static void hand_back(struct job *job, enum wire_reason reason, uint8_t flags, const char *why)
{
    struct http_problem problem;
    http_problem_set(&problem, 503, "worker_lost", NULL, "%s", why);
    outlet_hand_back(&job->outlet, reason, flags, &problem);
    job_close_as(job, job->outlet.routed ? OUTCOME_HANDED_BACK : OUTCOME_FAILED);
}

void job_handle_incident(struct worker *worker, const struct group_incident *incident)
{
    suspects_blame_departed(worker->suspects, incident);
    LIST_FOR_EACH (node, &worker->jobs) {
        struct job *job = CONTAINER_OF(node, struct job, link);
        uint8_t flags = job->preparing ? 0
                                       : suspects_blame(worker->suspects, incident, job->body_hash,
                                                        job_last_step(job));
        struct http_problem problem;
        /* What a direct client has had may be wrong, so its answer cannot go on either. */
        if (incident->verdict.reason == VERDICT_WRONG_VALUES) {
            hand_back(job, WIRE_WRONG_VALUES, 0, incident->verdict.text.message);
        } else if (job->outlet.routed) {
            hand_back(job, WIRE_GROUP_FAILED, flags, incident->verdict.text.message);
        } else if (flags && job_is_poison(job, &problem)) {
            log_warning("request %s is refused: %s", job->envelope.id, problem.error.message);
            job_fail(job, &problem);
        }
    }
}

void job_hand_back_all(struct worker *worker, enum wire_reason reason, const char *why)
{
    LIST_FOR_EACH (node, &worker->jobs)
        hand_back(CONTAINER_OF(node, struct job, link), reason, 0, why);
}
