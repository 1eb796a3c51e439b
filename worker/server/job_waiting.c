/* Jobs that have nothing to send: their heartbeats, and the limit on their wait for a place. */
#include "common/base/clock.h"
#include "worker/server/job_private.h"

static bool is_queued(struct job *job)
{
    for (uint32_t i = 0; !job->preparing && !job->has_begun && i < job->answer.choice_count; i++)
        job->has_begun = job->strands[i].sequence && job->strands[i].sequence->was_admitted;
    return !job->has_begun;
}

/* A router times its own requests. */
static bool has_waited_too_long(const struct job *job, int64_t now_ms)
{
    return !job->outlet.routed &&
           now_ms - job->started_ns / NS_PER_MS >= job->worker->settings->queue_timeout_ms;
}

static void time_out(struct job *job)
{
    struct worker *worker = job->worker;
    double timeout_s = (double)worker->settings->queue_timeout_ms / 1000;
    enum worker_state state = worker_state(worker);
    struct http_problem problem;
    if (state == WORKER_READY)
        http_problem_set(&problem, 429, "queue_timeout", NULL,
                         "the worker is busy, and had no place for the request within %g s "
                         "(--queue-timeout)",
                         timeout_s);
    else
        http_problem_set(&problem, 503, "queue_timeout", NULL,
                         "the worker is %s, and had no place for the request within %g s "
                         "(--queue-timeout)",
                         worker_state_name(state), timeout_s);
    worker->counts.queue_timeouts++;
    job_refuse(job, WIRE_FULL, &problem);
}

void job_send_heartbeats(void *context)
{
    struct worker *worker = context;
    int64_t now_ms = clock_now_ms();
    LIST_FOR_EACH (node, &worker->jobs) {
        struct job *job = CONTAINER_OF(node, struct job, link);
        bool is_waiting = is_queued(job);
        if (is_waiting && has_waited_too_long(job, now_ms))
            time_out(job);
        else
            outlet_tick(&job->outlet, now_ms, is_waiting);
    }
    if (!list_is_empty(&worker->jobs))
        loop_timer_start(worker->loop, &worker->heartbeat, OUTLET_TICK_MS);
}
