#include "router/request/waiting.h"

#include "common/base/clock.h"
#include "common/base/log.h"
#include "router/dispatch/outlook.h"
#include "router/request/dead_end.h"
#include "router/request/models.h"

#define REVIEW_MS 500

static const struct router_pools *pools_of(const struct router_waiting *waiting)
{
    return &router_dispatcher_view(waiting->attempt->thread->dispatcher)->pools;
}

static bool has_tokens(const struct router_ticket *ticket)
{
    return ticket->fingerprint != 0 || ticket->needs_lockstep;
}

/* Other threads read the needs of a ticket that is in the queue, so it leaves before they change.
 */
static void withdraw(struct router_waiting *waiting)
{
    router_dispatcher_leave(waiting->attempt->thread->dispatcher, &waiting->attempt->ticket);
}

/* For a request that names no model. Returns whether the ticket has changed, and left the queue. */
static bool follow_default(struct router_waiting *waiting)
{
    struct router_ticket *ticket = &waiting->attempt->ticket;
    if (waiting->attempt->body.model != 0 || has_tokens(ticket))
        return false;
    struct router_default found =
        router_default_find(pools_of(waiting), waiting->task, ticket->routes, &waiting->passed);
    if (found.model == ticket->model && found.barred_roles == ticket->barred_roles)
        return false;
    if (waiting->is_active)
        withdraw(waiting);
    ticket->model = found.model;
    ticket->barred_roles = found.barred_roles;
    return true;
}

static void give_up(struct router_waiting *waiting, const struct router_review *review,
                    enum router_wait wait)
{
    struct router_attempt *attempt = waiting->attempt;
    struct http_problem problem;
    router_dead_end_explain_wait(&problem, review, wait, &attempt->thread->shared->tuning);
    attempt->thread->shared->stats.queue_timeouts += review->verdict == ROUTER_VERDICT_TIMED_OUT;
    if (review->history.is_resume)
        log_warning("request %.*s is given up: %s", STR_ARG(http_request_id(attempt->exchange)),
                    problem.error.message);
    router_attempt_fail(attempt, &problem);
}

/* All reviews fall on the same instants, so that a long queue wakes its loop seldom. */
static void schedule_review(struct router_waiting *waiting)
{
    int64_t now_ms = clock_now_ms();
    int64_t delay_ms =
        MIN_OF(waiting->history->deadline_ms + 1 - now_ms, REVIEW_MS - now_ms % REVIEW_MS);
    loop_timer_start(waiting->attempt->thread->loop, &waiting->review, delay_ms);
}

static void enter(struct router_waiting *waiting)
{
    schedule_review(waiting);
    waiting->is_active = true;
    router_dispatcher_enter(waiting->attempt->thread->dispatcher, &waiting->attempt->ticket);
}

/* One that a worker has accepted waits on, since another like that worker may come. */
static bool refuse_route(struct router_waiting *waiting)
{
    struct router_attempt *attempt = waiting->attempt;
    struct http_problem problem;
    if (waiting->history->is_resume ||
        router_models_check_route(pools_of(waiting), attempt->body.model, attempt->ticket.routes,
                                  http_path(attempt->exchange), &problem))
        return false;
    router_attempt_fail(attempt, &problem);
    return true;
}

static void on_review(void *context)
{
    struct router_waiting *waiting = context;
    struct router_attempt *attempt = waiting->attempt;
    if (refuse_route(waiting))
        return;
    bool has_left = follow_default(waiting);
    struct router_standing standing = {
        .now_ms = clock_now_ms(),
        .return_timeout_ms = attempt->thread->shared->tuning.return_timeout_ms,
        .outlook = router_outlook_find(pools_of(waiting), &attempt->ticket, NULL),
        .has_tokens = has_tokens(&attempt->ticket),
        .is_shown = waiting->is_shown,
    };
    struct router_review review = router_retry_review(&standing, waiting->history);
    *waiting->history = review.history;
    switch (review.verdict) {
    case ROUTER_VERDICT_WAIT:
        if (has_left)
            enter(waiting);
        else
            schedule_review(waiting);
        break;
    case ROUTER_VERDICT_RESTART:
        withdraw(waiting);
        waiting->forget_tokens(attempt);
        follow_default(waiting);
        enter(waiting);
        break;
    case ROUTER_VERDICT_TAKE_LAST:
        withdraw(waiting);
        attempt->ticket.failed_alone_id = 0;
        enter(waiting);
        break;
    default:
        give_up(waiting, &review, standing.outlook.wait);
    }
}

void router_waiting_begin(struct router_waiting *waiting)
{
    waiting->review = (struct loop_timer){.run = on_review, .context = waiting};
    if (clock_now_ms() > waiting->history->deadline_ms) {
        on_review(waiting);
        return;
    }
    if (refuse_route(waiting))
        return;
    follow_default(waiting);
    enter(waiting);
}

void router_waiting_time_out(struct router_waiting *waiting)
{
    struct router_review review = {ROUTER_VERDICT_TIMED_OUT, *waiting->history};
    give_up(waiting, &review, ROUTER_WAIT_ROOM);
}

void router_waiting_end(struct router_waiting *waiting)
{
    loop_timer_stop(waiting->attempt->thread->loop, &waiting->review);
    waiting->is_active = false;
}

/* Adds the model that has answered a request which names none. */
static void pass_model(struct router_passed_models *passed, const struct router_ticket *ticket)
{
    passed->models[passed->count++] =
        ticket->model ? ticket->model : router_worker_first_model(ticket->worker);
}

bool router_waiting_has_other_model(const struct router_waiting *waiting)
{
    const struct router_ticket *ticket = &waiting->attempt->ticket;
    const struct router_pools *pools = pools_of(waiting);
    /* Another model's answer would not describe what /tokenize uses, and does not say so. */
    if (waiting->attempt->route == ROUTER_ROUTE_TOKENIZER_INFO)
        return false;
    if (waiting->attempt->body.model != 0) {
        const struct router_pool *listed = router_pools_find_listed(pools, ticket->model);
        return !ticket->needs_listing && listed && !router_pool_has(listed, ticket->worker);
    }
    struct router_passed_models passed = waiting->passed;
    if (passed.count == ROUTER_MAX_PASSED_MODELS)
        return false;
    pass_model(&passed, ticket);
    return router_default_find(pools, waiting->task, ticket->routes, &passed).model != 0;
}

void router_waiting_pass_model(struct router_waiting *waiting)
{
    if (waiting->attempt->body.model != 0)
        waiting->attempt->ticket.needs_listing = true;
    else
        pass_model(&waiting->passed, &waiting->attempt->ticket);
}
