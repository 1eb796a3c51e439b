#include "router/request/job.h"

#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/memory.h"
#include "router/attempt/blame.h"
#include "router/attempt/foreign.h"
#include "router/attempt/native.h"
#include "router/attempt/resumable.h"
#include "router/request/dead_end.h"
#include "router/request/models.h"
#include "router/request/moving.h"
#include "router/request/waiting.h"

#define WAITING_KEEP_ALIVE_MS 2000

struct router_job {
    struct router_attempt attempt;
    struct router_history history;
    struct router_waiting waiting;
    struct router_moving moving;
    /* Each is NULL until the first attempt of its kind. */
    struct router_native *native;
    struct router_foreign *foreign;

    struct list link;
};

static struct router_job *job_of(struct router_attempt *attempt)
{
    return CONTAINER_OF(attempt, struct router_job, attempt);
}

static void finish(struct router_attempt *attempt, int status)
{
    struct router_job *job = job_of(attempt);
    struct router_thread *thread = attempt->thread;
    router_attempt_close(attempt);
    router_foreign_destroy(job->foreign);
    router_native_destroy(job->native);
    router_resumable_destroy(attempt->resumable);
    router_waiting_end(&job->waiting);
    router_stats_count_request(&thread->shared->stats, attempt->route, status);
    if (status == 200 && attempt->ticket.priority != ROUTER_PLAIN) {
        router_worker_credit(attempt->ticket.worker);
        router_blame_settle(thread, &attempt->ticket);
    }
    router_dispatcher_leave(thread->dispatcher, &attempt->ticket);
    router_blame_drop(&attempt->ticket);
    list_remove(&job->link);
    free(job);
    thread->shared->job_count--;
}

static void fail_for_shutdown(struct router_job *job)
{
    if (router_resumable_let_go(job->attempt.resumable))
        return;
    struct http_problem problem;
    http_problem_set(&problem, 503, "shutting_down", NULL,
                     "the router shut down before this request was finished; send it again");
    router_attempt_fail(&job->attempt, &problem);
}

static void fail_as_poison(struct router_job *job)
{
    struct http_problem problem;
    poison_problem(&problem);
    job->attempt.thread->shared->stats.poisoned++;
    router_attempt_fail(&job->attempt, &problem);
}

static void on_client_gone(void *context)
{
    struct router_job *job = context;
    struct router_attempt *attempt = &job->attempt;
    /* Until the answer is delivered, another thread may be giving the ticket its worker. */
    bool is_crowded = job->waiting.is_active || !attempt->ticket.worker ||
                      router_worker_load(attempt->ticket.worker).waiting > 0;
    /* One that has been reading for most of its time has just seen enough. */
    int64_t first_ns = attempt->first_token_ns;
    bool mostly_waited =
        first_ns == 0 || first_ns - attempt->arrived_ns > clock_now_ns() - first_ns;
    if (attempt->ticket.priority == ROUTER_NEW && is_crowded && mostly_waited)
        router_queue_note_abandoned(attempt->thread->shared->queue, clock_now_ms());
    finish(attempt, ROUTER_CLIENT_GONE);
}

static void forget_tokens(struct router_attempt *attempt)
{
    router_native_forget(job_of(attempt)->native);
    router_ticket_drop_token_needs(&attempt->ticket);
}

static struct router_choices find_choices(struct router_dispatcher *dispatcher,
                                          struct router_ticket ticket)
{
    bool has_untried = router_dispatcher_has_untried(dispatcher, &ticket);
    ticket.failure_count = 0;
    return (struct router_choices){router_dispatcher_has_untried(dispatcher, &ticket), has_untried};
}

static struct router_decision decide(struct router_job *job, const struct router_outcome *outcome)
{
    struct router_attempt *attempt = &job->attempt;
    struct router_dispatcher *dispatcher = attempt->thread->dispatcher;
    struct router_shared *shared = attempt->thread->shared;
    struct router_ticket anew = attempt->ticket;
    router_ticket_drop_token_needs(&anew);
    struct router_situation situation = {
        .now_ms = clock_now_ms(),
        .resume_timeout_ms = shared->tuning.resume_timeout_ms,
        .max_attempts = shared->tuning.max_attempts,
        .is_repeatable = attempt->is_repeatable,
        .generates = attempt->ticket.priority != ROUTER_PLAIN,
        .is_poison = attempt->ticket.alone && router_attempt_case(attempt).is_poison,
        .has_budget = true,
        .error_count = attempt->ticket.failure_count,
        .to_resume = find_choices(dispatcher, attempt->ticket),
        .to_restart = find_choices(dispatcher, anew),
        .has_other = router_dispatcher_has_other(dispatcher, &attempt->ticket),
        .has_other_model =
            outcome->setback == ROUTER_OTHER_MODEL && router_waiting_has_other_model(&job->waiting),
    };
    struct router_decision decision = router_retry_decide(outcome, &job->history, &situation);
    /* All threads share the budget, so only spending from it shows whether there is any. */
    if (!decision.spends_retry || router_budget_spend(&shared->budget, situation.now_ms))
        return decision;
    shared->stats.retries_denied++;
    situation.has_budget = false;
    return router_retry_decide(outcome, &job->history, &situation);
}

static void give_up(struct router_job *job, const struct router_outcome *outcome,
                    const struct router_decision *decision)
{
    struct router_attempt *attempt = &job->attempt;
    struct http_problem problem;
    router_dead_end_explain(&problem, outcome, decision, attempt->ticket.failure_count);
    attempt->thread->shared->stats.poisoned += decision->dead_end == ROUTER_POISON;
    log_warning("request %.*s is given up: %s", STR_ARG(http_request_id(attempt->exchange)),
                problem.error.message);
    router_attempt_fail(attempt, &problem);
}

/* Another worker goes on from tokens only if it has the model that made them. */
static void keep_model(struct router_ticket *ticket)
{
    if (ticket->model == 0)
        ticket->begun_model = router_worker_first_model(ticket->worker);
}

static void move(struct router_job *job, const struct router_outcome *outcome,
                 const struct router_decision *decision)
{
    struct router_attempt *attempt = &job->attempt;
    router_attempt_hang_up(attempt);
    router_foreign_stop(job->foreign);
    job->history = decision->history;
    attempt->ticket.shunned_id = attempt->ticket.worker->id;
    if (outcome->token_count > 0)
        keep_model(&attempt->ticket);
    if (outcome->was_accepted) {
        attempt->ticket.priority = ROUTER_RESUME;
        attempt->quiet_since_ms = clock_now_ms();
        router_attempt_keep_alive(attempt, WAITING_KEEP_ALIVE_MS);
    }
    if (outcome->kind != ROUTER_NATIVE && outcome->setback == ROUTER_OTHER_MODEL)
        router_waiting_pass_model(&job->waiting);
    if (decision->spares_last)
        attempt->ticket.failed_alone_id = attempt->ticket.worker->id;
    if (decision->step == ROUTER_STEP_RESTART)
        forget_tokens(attempt);
    if (decision->step == ROUTER_STEP_WAIT)
        attempt->ticket.not_before_ms = clock_now_ms() + ROUTER_PAUSE_MS;
    job->waiting.is_shown = outcome->is_shown;
    router_waiting_begin(&job->waiting);
}

static bool suffer(struct router_attempt *attempt, const struct router_outcome *outcome,
                   bool has_fallback)
{
    struct router_job *job = job_of(attempt);
    struct router_stats *stats = &attempt->thread->shared->stats;
    struct router_decision decision = decide(job, outcome);
    bool moves = decision.step != ROUTER_STEP_FAIL;
    if (!moves && has_fallback)
        return false;
    if (moves || outcome->kind == ROUTER_NATIVE)
        (outcome->was_accepted ? stats->resumes : stats->retries)[outcome->setback]++;
    if (moves)
        move(job, outcome, &decision);
    else
        give_up(job, outcome, &decision);
    return true;
}

/* What it has done so far counts as it would after a loss. Nothing else of its history changes. */
static void leave_for(struct router_job *job, const struct router_sighting *seen,
                      const struct router_plan *plan)
{
    struct router_attempt *attempt = &job->attempt;
    router_attempt_hang_up(attempt);
    router_foreign_stop(job->foreign);
    if (!seen->is_begun)
        forget_tokens(attempt);
    if (seen->fresh_tokens > 0) {
        keep_model(&attempt->ticket);
        attempt->ticket.priority = ROUTER_RESUME;
        job->history.is_resume = true;
        job->history.fruitless_count = 0;
        job->history.deadline_ms =
            clock_now_ms() + attempt->thread->shared->tuning.resume_timeout_ms;
        router_attempt_keep_alive(attempt, WAITING_KEEP_ALIVE_MS);
    } else if (!seen->is_queued) {
        job->history.deadline_ms += seen->stayed_ms; /* that was no time spent waiting */
    }
    if (!router_moving_follow(&job->moving, attempt, seen, plan))
        router_waiting_begin(&job->waiting);
}

static void reconsider(struct router_attempt *attempt, const struct router_sighting *seen)
{
    struct router_job *job = job_of(attempt);
    int64_t deadline_ms = router_moving_deadline_ms(attempt, seen, job->history.deadline_ms);
    struct router_plan plan = router_moving_plan(&job->moving, attempt, seen, deadline_ms);
    if (plan.urge == ROUTER_URGE_TIME_OUT) {
        router_waiting_time_out(&job->waiting);
    } else if (plan.target) {
        /* It keeps the time that it would have had where it is. */
        job->history.deadline_ms = seen->is_queued ? deadline_ms : job->history.deadline_ms;
        leave_for(job, seen, &plan);
    }
}

static void start_native(struct router_job *job)
{
    struct router_attempt *attempt = &job->attempt;
    /* Copies of its body may have failed while it waited. */
    bool is_in_doubt = attempt->ticket.fingerprint == 0 || attempt->ticket.alone;
    struct poison_case record =
        is_in_doubt ? router_attempt_case(attempt) : (struct poison_case){0};
    if (record.is_poison) {
        fail_as_poison(job);
    } else if (record.suspicion >= SUSPICION_ISOLATED && !attempt->ticket.alone) {
        attempt->ticket.alone = true;
        attempt->ticket.shunned_id = attempt->ticket.worker->id;
        router_waiting_begin(&job->waiting);
    } else {
        job->native = job->native ? job->native : router_native_create(attempt);
        router_attempt_begin(attempt);
        router_native_start(job->native);
    }
}

void router_job_on_answer(struct router_ticket *ticket)
{
    struct router_attempt *attempt = CONTAINER_OF(ticket, struct router_attempt, ticket);
    struct router_job *job = job_of(attempt);
    router_waiting_end(&job->waiting);
    if (!ticket->worker) {
        struct http_problem problem;
        http_problem_set(&problem, 429, "queue_full", NULL,
                         "no worker is free and the router's queue is full; try again later");
        router_attempt_fail(attempt, &problem);
    } else if (router_attempt_has_endpoint(attempt) &&
               (ticket->needs_lockstep || !ticket->worker->is_foreign)) {
        start_native(job);
    } else {
        job->foreign = job->foreign ? job->foreign : router_foreign_create(attempt);
        router_attempt_begin(attempt);
        router_foreign_start(job->foreign);
    }
}

/* From here on it is like a stream that has lost its worker. */
static void on_claimed(struct router_attempt *attempt)
{
    struct router_job *job = job_of(attempt);
    job->history.is_resume = job->waiting.is_shown = true;
    job->history.deadline_ms = clock_now_ms() + attempt->thread->shared->tuning.resume_timeout_ms;
    router_attempt_keep_alive(attempt, WAITING_KEEP_ALIVE_MS);
    router_waiting_begin(&job->waiting);
}

static void admit(struct router_job *job)
{
    struct router_attempt *attempt = &job->attempt;
    struct router_thread *thread = attempt->thread;
    struct poison_case record = router_attempt_case(attempt);
    attempt->ticket.alone = record.suspicion >= SUSPICION_ISOLATED;
    if (record.is_poison) {
        fail_as_poison(job);
        return;
    }
    router_budget_earn(&thread->shared->budget, thread->shared->tuning.retry_budget);

    int64_t admits_until_ms = thread->shared->admits_until_ms;
    struct http_problem problem;
    if (thread->closed || (admits_until_ms != 0 && clock_now_ms() >= admits_until_ms))
        fail_for_shutdown(job);
    else if (!router_resumable_open(attempt, &problem) ||
             !router_models_check(router_dispatcher_view(thread->dispatcher), attempt->ticket.model,
                                  &problem))
        router_attempt_fail(attempt, &problem);
    else if (router_resumable_is_claim(attempt->resumable))
        router_resumable_claim(attempt->resumable, on_claimed);
    else
        router_waiting_begin(&job->waiting);
}

void router_job_start(struct router_thread *thread, struct http_exchange *exchange,
                      struct router_order order)
{
    static const struct router_attempt_hooks hooks = {finish, suffer, reconsider};
    struct router_job *job = memory_alloc(1, sizeof(*job));
    job->attempt =
        (struct router_attempt){&hooks,
                                thread,
                                exchange,
                                order.route,
                                order.is_repeatable,
                                .ticket = {.priority = order.priority,
                                           .routes = order.routes,
                                           .prefers_foreign = order.route == ROUTER_ROUTE_OTHER}};
    job->waiting = (struct router_waiting){&job->attempt, &job->history, order.task,
                                           .forget_tokens = forget_tokens};
    thread->shared->job_count++;
    list_append(&thread->jobs, &job->link);
    http_on_gone(exchange, on_client_gone, job);
    router_attempt_open(&job->attempt);
    job->history.deadline_ms =
        job->attempt.arrived_ns / NS_PER_MS + thread->shared->tuning.queue_timeout_ms;
    admit(job);
}

void router_job_close_thread(struct router_thread *thread)
{
    thread->closed = true;
    LIST_FOR_EACH (node, &thread->jobs)
        fail_for_shutdown(CONTAINER_OF(node, struct router_job, link));
}
