/* Jobs that have nothing to send: their heartbeats, and the limit on their wait for a place. */
#include "common/base/clock.h"
#include "worker/server/job_private.h"

/* The longest that a stream is left silent so that a timeout can still be its status. */
#define MAX_SILENCE_MS 60000

void job_note_begun(struct job *job)
{
    if (!job->has_begun)
        job->worker->queue_moved_ms = clock_now_ms();
    job->has_begun = true;
}

static void notice_beginning(struct job *job)
{
    for (uint32_t i = 0; !job->preparing && !job->has_begun && i < job->answer.choice_count; i++) {
        if (job->strands[i].sequence && job->strands[i].sequence->was_admitted)
            job_note_begun(job);
    }
}

static void time_out(struct job *job)
{
    struct worker *worker = job->worker;
    double timeout_s = (double)worker->settings->queue_timeout_ms / 1000;
    enum worker_state state = worker_state(worker);
    struct http_problem problem;
    if (state == WORKER_READY)
        http_problem_set(&problem, 429, "queue_timeout", NULL,
                         "the worker is busy, and had no place for any request within %g s "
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

/*
 * A router times its own requests. A direct client has nowhere else to go, so its request stays
 * while the queue moves. That ends too, since admission passes nobody over for ever.
 */
static void tick(struct job *job, int64_t now_ms)
{
    const struct worker *worker = job->worker;
    int64_t started_ms = job->started_ns / NS_PER_MS;
    int64_t deadline_ms =
        MAX_OF(started_ms, worker->queue_moved_ms) + worker->settings->queue_timeout_ms;
    if (job->has_begun || job->outlet.routed)
        outlet_tick(&job->outlet, now_ms, !job->has_begun);
    else if (now_ms >= deadline_ms)
        time_out(job);
    else if (deadline_ms - started_ms > MAX_SILENCE_MS)
        outlet_tick(&job->outlet, now_ms, true);
}

void job_send_heartbeats(void *context)
{
    struct worker *worker = context;
    int64_t now_ms = clock_now_ms();
    LIST_FOR_EACH (node, &worker->jobs)
        notice_beginning(CONTAINER_OF(node, struct job, link));
    LIST_FOR_EACH (node, &worker->jobs)
        tick(CONTAINER_OF(node, struct job, link), now_ms);
    if (!list_is_empty(&worker->jobs))
        loop_timer_start(worker->loop, &worker->heartbeat, OUTLET_TICK_MS);
}
