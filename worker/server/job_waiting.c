/* Jobs that have nothing to send: their heartbeats, and the limit on their wait for a place. */
#include "common/base/clock.h"
#include "worker/server/job_private.h"

/* Routers hear of a move for so long, so that no request's heartbeat misses it. */
#define MOVING_MS (2 * OUTLET_TICK_MS)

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

/*
 * With slots free, a request waits only because prompts finish sooner one after another. And while
 * the ranks are being mended, it waits for them as those that have begun do.
 */
static void notice_moving(struct worker *worker, int64_t now_ms)
{
    struct scheduler_counts counts = engine_counts(worker->engine);
    bool has_free_slots =
        counts.running < group_setup(engine_group(worker->engine))->limits.sequences;
    enum worker_state state = worker_state(worker);
    if ((has_free_slots && counts.prompt_runs != worker->prompt_runs) || state == WORKER_STALLED ||
        state == WORKER_RESTARTING)
        worker->queue_moved_ms = now_ms;
    worker->prompt_runs = counts.prompt_runs;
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
    int64_t since_ms = MAX_OF(job->started_ns / NS_PER_MS, worker->queue_moved_ms);
    uint8_t moving = now_ms - worker->queue_moved_ms <= MOVING_MS ? WIRE_MOVING : 0;
    if (job->has_begun)
        outlet_tick(&job->outlet, now_ms, 0);
    else if (job->outlet.routed || now_ms - since_ms < worker->settings->queue_timeout_ms)
        outlet_tick(&job->outlet, now_ms, WIRE_QUEUED | moving);
    else
        time_out(job);
}

void job_send_heartbeats(void *context)
{
    struct worker *worker = context;
    if (list_is_empty(&worker->jobs))
        return;
    int64_t now_ms = clock_now_ms();
    notice_moving(worker, now_ms);
    LIST_FOR_EACH (node, &worker->jobs)
        notice_beginning(CONTAINER_OF(node, struct job, link));
    LIST_FOR_EACH (node, &worker->jobs)
        tick(CONTAINER_OF(node, struct job, link), now_ms);
    if (!list_is_empty(&worker->jobs))
        loop_timer_start(worker->loop, &worker->heartbeat, OUTLET_TICK_MS);
}
