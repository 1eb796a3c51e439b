#include "router/request/job.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/memory.h"
#include "router/attempt/blame.h"
#include "router/fleet/link.h"
#include "router/request/models.h"

#define MAX_FIELDS 16

void router_job_end(struct router_job *job, int status)
{
    struct router_thread *thread = job->thread;
    router_relay_destroy(job->relay);
    if (job->call)
        http_call_cancel(job->call);
    loop_timer_stop(thread->loop, &job->timer);
    router_stats_count_request(&thread->shared->stats, job->route, status);
    if (status == 200 && job->ticket.priority != ROUTER_PLAIN) {
        router_worker_credit(job->ticket.worker);
        router_blame_settle(thread, &job->ticket);
    }
    router_dispatcher_leave(thread->dispatcher, &job->ticket);
    router_blame_drop(&job->ticket);
    list_remove(&job->link);
    job->kind->destroy(job);
    thread->shared->job_count--;
}

void router_job_fail(struct router_job *job, const struct http_problem *problem)
{
    if (!router_relay_refuse(job->relay, problem))
        job->kind->refuse(job, problem);
    router_job_end(job, problem->status);
}

void router_job_blame_setup(struct http_problem *problem, int worker_status)
{
    http_problem_set(problem, 502, "worker_refused", NULL,
                     "a worker answered the router with HTTP %d; the two are not set up alike",
                     worker_status);
}

static void fail_for_shutdown(struct router_job *job)
{
    struct http_problem problem;
    http_problem_set(&problem, 503, "shutting_down", NULL,
                     "the router shut down before this request was finished; send it again");
    router_job_fail(job, &problem);
}

static void on_deadline(void *context)
{
    struct router_job *job = context;
    const struct router_shared *shared = job->thread->shared;
    double queue_s = (double)shared->tuning.queue_timeout_ms / 1000;
    struct http_problem problem;
    if (job->ticket.priority == ROUTER_RESUME)
        http_problem_set(&problem, 503, "resume_timeout", NULL,
                         "this request lost its worker, and no worker with the same model could "
                         "take it over within %g s",
                         (double)shared->tuning.resume_timeout_ms / 1000);
    else if (router_dispatcher_has_other(job->thread->dispatcher,
                                         &(struct router_ticket){.model = job->ticket.model}))
        http_problem_set(&problem, 429, "workers_full", NULL,
                         "no worker had room for this request within %g s; try again later",
                         queue_s);
    else
        http_problem_set(&problem, 503, "no_worker", NULL,
                         "no worker became ready within %g s; /status shows why", queue_s);
    router_job_fail(job, &problem);
}

static void on_client_gone(void *context)
{
    struct router_job *job = context;
    /* Until the answer is delivered, another thread may be giving the ticket its worker. */
    bool is_crowded = job->is_waiting || router_worker_load(job->ticket.worker).waiting > 0;
    /* One that has been reading for most of its time has just seen enough. */
    bool mostly_waited = job->first_token_ns == 0 || job->first_token_ns - job->arrived_ns >
                                                         clock_now_ns() - job->first_token_ns;
    if (job->ticket.priority == ROUTER_NEW && is_crowded && mostly_waited)
        router_queue_note_abandoned(job->thread->shared->queue, clock_now_ms());
    router_job_end(job, ROUTER_CLIENT_GONE);
}

static void wait_for_worker(struct router_job *job)
{
    int64_t left_ms = job->deadline_ms - clock_now_ms();
    if (left_ms < 0) {
        on_deadline(job);
        return;
    }
    loop_timer_start(job->thread->loop, &job->timer, left_ms);
    job->is_waiting = true;
    router_dispatcher_enter(job->thread->dispatcher, &job->ticket);
}

void router_job_open(struct router_job *job)
{
    struct router_thread *thread = job->thread;
    thread->shared->job_count++;
    list_append(&thread->jobs, &job->link);
    job->timer = (struct loop_timer){.run = on_deadline, .context = job};
    http_on_gone(job->exchange, on_client_gone, job);
    job->arrived_ns = clock_now_ns();
    job->deadline_ms = job->arrived_ns / NS_PER_MS + thread->shared->tuning.queue_timeout_ms;
    job->body = router_body_read(http_header(job->exchange, "content-type"),
                                 http_body(job->exchange), http_tenant(job->exchange));
    job->ticket.model = job->body.model ? job->body.model : job->ticket.model;
    job->ticket.affinity = job->body.affinity;
}

void router_job_start(struct router_job *job)
{
    struct router_thread *thread = job->thread;
    router_budget_earn(&thread->shared->budget, thread->shared->tuning.retry_budget);

    int64_t admits_until_ms = thread->shared->admits_until_ms;
    struct http_problem problem;
    if (thread->closed || (admits_until_ms != 0 && clock_now_ms() >= admits_until_ms))
        fail_for_shutdown(job);
    else if (!router_models_check(router_dispatcher_view(thread->dispatcher), job->ticket.model,
                                  &problem))
        router_job_fail(job, &problem);
    else
        wait_for_worker(job);
}

static void refuse_plainly(struct router_job *job, const struct http_problem *problem)
{
    http_reply_problem(job->exchange, problem);
}

static void destroy_plainly(struct router_job *job)
{
    free(job);
}

void router_job_relay(struct router_thread *thread, struct http_exchange *exchange,
                      enum router_route route, struct router_ticket needs, bool repeatable)
{
    static const struct router_job_kind kind = {NULL, refuse_plainly, destroy_plainly};
    struct router_job *job = memory_alloc(1, sizeof(*job));
    *job = (struct router_job){&kind, thread, exchange, route, needs, .repeatable = repeatable};
    router_job_open(job);
    router_job_start(job);
}

void router_job_call(struct router_job *job, const char *target, struct http_request request)
{
    struct str trace = http_traceparent(job->exchange);
    struct http_field fields[MAX_FIELDS] = {
        {"x-request-id", http_request_id(job->exchange)},
        {"traceparent", trace},
        {"tracestate", trace.length > 0 ? http_header(job->exchange, "tracestate") : trace},
    };
    size_t count = 3;
    for (size_t i = 0; i < request.field_count && count < MAX_FIELDS; i++)
        fields[count++] = request.fields[i];
    request.fields = fields;
    request.field_count = count;
    struct router_link link = {job->thread->shared, job->thread->client, job->ticket.worker};
    http_log_note(job->exchange, "worker", str_from(link.worker->url));
    char text[16];
    if (++job->call_count > 1)
        http_log_note(
            job->exchange, "attempts",
            (struct str){text, (size_t)snprintf(text, sizeof(text), "%u", job->call_count)});
    job->call = router_link_call(&link, target, request);
}

bool router_job_spend_retry(struct router_job *job)
{
    struct router_shared *shared = job->thread->shared;
    bool is_allowed = router_budget_spend(&shared->budget, clock_now_ms());
    shared->stats.retries_denied += !is_allowed;
    return is_allowed;
}

void router_job_note_first_token(struct router_job *job)
{
    if (job->first_token_ns != 0)
        return;
    job->first_token_ns = clock_now_ns();
    if (job->kind->attempt)
        metrics_observe(&job->thread->shared->stats.first_token,
                        job->first_token_ns - job->arrived_ns);
}

void router_job_retry(struct router_job *job)
{
    job->ticket.shunned_id = job->ticket.worker->id;
    wait_for_worker(job);
}

void router_job_on_answer(struct router_ticket *ticket)
{
    struct router_job *job = CONTAINER_OF(ticket, struct router_job, ticket);
    loop_timer_stop(job->thread->loop, &job->timer);
    job->is_waiting = false;
    if (ticket->worker) {
        if (job->kind->attempt && (ticket->needs_lockstep || !ticket->worker->is_foreign))
            job->kind->attempt(job);
        else
            router_relay_attempt(job);
        return;
    }
    struct http_problem problem;
    http_problem_set(&problem, 429, "queue_full", NULL,
                     "no worker is free and the router's queue is full; try again later");
    router_job_fail(job, &problem);
}

void router_job_close_thread(struct router_thread *thread)
{
    thread->closed = true;
    LIST_FOR_EACH (node, &thread->jobs)
        fail_for_shutdown(CONTAINER_OF(node, struct router_job, link));
}
