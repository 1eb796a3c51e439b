#include "router/attempt/foreign_loss.h"

#include "common/base/clock.h"
#include "common/base/log.h"
#include "router/attempt/blame.h"
#include "router/attempt/foreign_reply.h"

/* A worker that fails after the last token has nothing left to give. Returns whether it was so. */
static bool conclude(struct router_foreign *foreign)
{
    if (!foreign->is_shown || !foreign_stream_conclude(&foreign->stream))
        return false;
    foreign_reply_output(foreign, STR(""));
    foreign_reply_end(foreign->attempt);
    return true;
}

static struct router_outcome outcome_of(const struct router_foreign *foreign,
                                        enum router_setback setback)
{
    size_t shown = foreign_stream_shown(&foreign->stream);
    return (struct router_outcome){
        .kind = foreign->is_foreign ? ROUTER_FOREIGN : ROUTER_RELAYED,
        .setback = setback,
        .was_accepted = foreign->is_shown && (!foreign->goes_on || shown > foreign->shown_before),
        .token_count = shown - MIN_OF(shown, foreign->shown_before),
        .lasted_ms = clock_now_ms() - foreign->moved_ms,
        .has_tokens = foreign->is_shown,
        .is_shown = foreign->is_shown,
        .obstacle = foreign_stream_obstacle(&foreign->stream, foreign->attempt),
    };
}

void foreign_loss_suffer(struct router_foreign *foreign, enum router_setback setback)
{
    if (conclude(foreign))
        return;
    struct router_outcome outcome = outcome_of(foreign, setback);
    foreign->attempt->hooks->suffer(foreign->attempt, &outcome, false);
}

static bool try_to_move(struct router_foreign *foreign, enum router_setback setback, int status,
                        bool is_hidden)
{
    if (conclude(foreign))
        return true;
    struct router_outcome outcome = outcome_of(foreign, setback);
    outcome.error_status = status;
    outcome.is_hidden = is_hidden;
    return foreign->attempt->hooks->suffer(foreign->attempt, &outcome, true);
}

bool foreign_loss_try_to_move(struct router_foreign *foreign, enum router_setback setback)
{
    return try_to_move(foreign, setback, 0, false);
}

bool foreign_loss_follow_status(struct foreign_call *call, int status, bool is_hidden)
{
    struct router_foreign *foreign = call->foreign;
    struct router_attempt *attempt = foreign->attempt;
    if (foreign_status_is_full(status)) {
        if (attempt->ticket.priority != ROUTER_PLAIN)
            router_worker_note_full(attempt->ticket.worker);
        return try_to_move(foreign, ROUTER_FULL, status, is_hidden);
    }
    if (!foreign->is_shown && (status == 404 || status == 405 || status == 501))
        return try_to_move(foreign, ROUTER_OTHER_MODEL, status, is_hidden);
    if (!foreign_status_is_failure(status))
        return false;
    foreign_progress_error(&call->progress);
    router_blame_note(&attempt->ticket, ROUTER_FAULT_ERROR);
    return try_to_move(foreign, ROUTER_BAD_REPLY, status, is_hidden);
}

static void fail_as_stalled(struct router_foreign *foreign)
{
    const char *obstacle =
        foreign->is_shown ? foreign_stream_obstacle(&foreign->stream, foreign->attempt) : NULL;
    struct http_problem problem;
    http_problem_set(&problem, 504, "worker_stalled", NULL, "the worker has stopped generating%s%s",
                     obstacle ? ", and no other could continue: " : "", obstacle ? obstacle : "");
    router_attempt_fail(foreign->attempt, &problem);
}

void foreign_loss_follow_verdict(struct router_foreign *foreign, enum foreign_verdict verdict)
{
    struct router_attempt *attempt = foreign->attempt;
    const struct router_worker *worker = attempt->ticket.worker;
    bool has_other = foreign->is_shown ? foreign_stream_has_other(&foreign->stream, attempt)
                                       : router_dispatcher_has_other(attempt->thread->dispatcher,
                                                                     &attempt->ticket);
    bool has_place =
        has_other || (verdict == FOREIGN_WEDGED && worker->routable && !worker->avoided);
    if (has_place ? foreign_loss_try_to_move(foreign, ROUTER_STALLED) : conclude(foreign))
        return;
    if (verdict == FOREIGN_ABANDONED)
        fail_as_stalled(foreign);
}

void foreign_loss_give_up(struct router_foreign *foreign, const char *obstacle)
{
    struct http_problem problem;
    http_problem_set(&problem, 502, "workers_failed", NULL,
                     "the worker was lost in the middle of this answer, and no other could "
                     "continue: %s",
                     obstacle);
    log_warning("request %.*s is given up: %s",
                STR_ARG(http_request_id(foreign->attempt->exchange)), problem.error.message);
    router_attempt_fail(foreign->attempt, &problem);
}
