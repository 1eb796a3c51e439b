#include "router/attempt/foreign.h"

#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/memory.h"
#include "router/attempt/blame.h"
#include "router/attempt/foreign_loss.h"
#include "router/attempt/foreign_reply.h"
#include "router/attempt/foreign_send.h"
#include "router/attempt/foreign_stay.h"
#include "router/fleet/monitor.h"

/* For output that comes with no head from a worker. */
#define EVENTS_HEAD STR("content-type: text/event-stream\r\n")

static void start_tasks(struct router_foreign *foreign);
static void start_replay(struct router_foreign *foreign);
static void end_move(struct foreign_call *call, int status, struct str answer);

void router_foreign_stop(struct router_foreign *foreign)
{
    if (!foreign)
        return;
    foreign_call_destroy_all(foreign);
    loop_timer_stop(foreign->attempt->thread->loop, &foreign->check);
    buffer_free(&foreign->salted_body);
}

void router_foreign_destroy(struct router_foreign *foreign)
{
    router_foreign_stop(foreign);
    if (foreign)
        foreign_stream_close(&foreign->stream);
    free(foreign);
}

/* After [DONE] it does not matter how the call ends, or whether it does. */
static void follow_done(struct foreign_call *call)
{
    if (call->task)
        end_move(call, 200, STR(""));
    else
        foreign_reply_end(call->foreign->attempt);
}

/* The first call that is in trouble speaks for all, so that one request counts as one wedge. */
static void on_check(void *context)
{
    struct router_foreign *foreign = context;
    struct router_attempt *attempt = foreign->attempt;
    if (!foreign->is_foreign && !attempt->ticket.worker->routable) {
        foreign_loss_suffer(foreign, ROUTER_NOT_READY);
        return;
    }
    struct foreign_limits limits = router_tuning_foreign(&attempt->thread->shared->tuning);
    int64_t delay_ms = INT64_MAX;
    enum foreign_verdict verdict = FOREIGN_STAY;
    struct foreign_call *call = NULL;
    LIST_FOR_EACH (node, &foreign->calls) {
        call = CONTAINER_OF(node, struct foreign_call, link);
        verdict = foreign_progress_check(&call->progress, &limits, clock_now_ms());
        delay_ms = MIN_OF(delay_ms, foreign_progress_delay_ms(&call->progress));
        if (verdict != FOREIGN_STAY)
            break;
    }
    loop_timer_start(attempt->thread->loop, &foreign->check, delay_ms);
    if (verdict == FOREIGN_STAY)
        foreign_stay_review(foreign, &limits);
    else if (foreign_call_has_sent_done(call))
        follow_done(call);
    else
        foreign_loss_follow_verdict(foreign, verdict);
}

/* Returns whether the status has put an end to the call. */
static bool follow_status(struct foreign_call *call, int status, bool is_hidden)
{
    struct router_foreign *foreign = call->foreign;
    /* The answer's other calls may be what has filled the worker. */
    if (!foreign_status_is_full(status) || !call->task || !foreign_task_postpone(call->task))
        return foreign_loss_follow_status(call, status, is_hidden);
    foreign_call_destroy(call);
    start_tasks(foreign);
    return true;
}

/* Until the client has been sent something, this is as if the engine had used the right status. */
static void take_hidden_error(struct foreign_call *call, const struct foreign_error *error,
                              struct str event)
{
    struct router_foreign *foreign = call->foreign;
    struct router_attempt *attempt = foreign->attempt;
    attempt->thread->shared->stats.hidden_errors++;
    int status = foreign_call_judge_error(call, error);
    if (follow_status(call, status, true))
        return;
    bool is_workers_fault = foreign_status_is_failure(status) || foreign_status_is_full(status);
    if (foreign->goes_on && !is_workers_fault) {
        end_move(call, status, STR(""));
        return;
    }
    if (foreign->is_shown && attempt->ticket.priority != ROUTER_PLAIN && is_workers_fault)
        router_blame_at_once(attempt->thread, &attempt->ticket);

    /* In a replay the event has another stream's ids, and its clients may not take it for an error.
     */
    if (foreign->is_shown && error->is_plain && !foreign->stream.replay) {
        http_stream_write(attempt->exchange, event);
        http_stream_end(attempt->exchange);
        attempt->hooks->finish(attempt, status);
    } else if (!attempt->delivery.started && error->is_wrapped) {
        foreign_reply_json(attempt, error->status, error->json);
    } else {
        foreign_reply_error(attempt, error);
    }
}

static void note_data(struct foreign_call *call)
{
    struct router_foreign *foreign = call->foreign;
    struct router_attempt *attempt = foreign->attempt;
    foreign->moved_ms = clock_now_ms();
    foreign->has_data = true;
    router_ticket_end_prompt(&attempt->ticket);
    foreign_progress_note(&call->progress, foreign->moved_ms);
    if (attempt->ticket.priority != ROUTER_PLAIN)
        router_blame_settle(attempt->thread, &attempt->ticket);
}

/* Returns how many bytes it has taken. The call and the attempt may be over by then. */
static size_t take_continuable(struct foreign_call *call, struct str head, struct str bytes)
{
    struct router_foreign *foreign = call->foreign;
    struct foreign_stream *stream = &foreign->stream;
    struct router_batch batch = call->task
                                    ? foreign_task_take(call->task, bytes, &stream->out)
                                    : foreign_replay_take(stream->replay, bytes, &stream->out);
    if (batch.has_data)
        note_data(call);
    if (batch.has_data && stream->out.length == 0 && !stream->keeps_alive) {
        stream->keeps_alive = foreign->attempt->delivery.streamed = true;
        router_attempt_keep_alive(foreign->attempt, DELIVERY_KEEP_ALIVE_MS);
    }
    foreign_reply_output(foreign, head);
    if (batch.error.status != 0)
        take_hidden_error(call, &batch.error, batch.error_event);
    else if (call->task ? foreign_task_has_misfit(call->task)
                        : foreign_replay_has_misfit(stream->replay))
        end_move(call, 200, STR(""));
    return batch.length;
}

static size_t on_bytes(void *context, struct str bytes)
{
    struct foreign_call *call = context;
    struct str head = http_call_head(call->http);
    if (call->manner == FOREIGN_UNDECIDED)
        foreign_call_choose_manner(call, head);
    if (call->manner == FOREIGN_WHOLE)
        return 0;
    bool are_events = call->manner == FOREIGN_EVENTS;
    struct foreign_stream *stream = &call->foreign->stream;
    /* The client has nothing yet, so this is the only call. */
    if (!are_events && (call->task || stream->replay)) {
        foreign_stream_give_up(stream, "it is not a stream of events");
        call->task = NULL;
    }
    if (call->task || stream->replay)
        return take_continuable(call, head, bytes);
    struct router_batch batch =
        are_events ? router_events_take(&call->events, bytes)
                   : (struct router_batch){.length = bytes.length, .has_data = true};
    if (batch.has_data)
        note_data(call);
    foreign_reply_bytes(call->foreign, head, are_events, str_take(bytes, batch.length));
    if (batch.error.status != 0)
        take_hidden_error(call, &batch.error, batch.error_event);
    return batch.length;
}

static void end_replay(struct router_foreign *foreign, const struct http_result *result)
{
    struct foreign_stream *stream = &foreign->stream;
    if (!foreign_replay_end(stream->replay, result->body, &stream->out)) {
        foreign_loss_suffer(foreign, ROUTER_CUT);
        return;
    }
    foreign_reply_output(foreign, result->head);
    foreign_reply_end(foreign->attempt);
}

static void take_answer(struct foreign_call *call, const struct http_result *result)
{
    struct router_foreign *foreign = call->foreign;
    struct router_attempt *attempt = foreign->attempt;
    int status = result->status;
    if (follow_status(call, status, false))
        return;

    struct foreign_error error = foreign_call_find_error(call, result);
    if (status < 200 || (status >= 300 && status < 400) || status == 401 || status >= 600) {
        router_attempt_fail_for_setup(attempt, status);
    } else if (error.status != 0) {
        take_hidden_error(call, &error, STR(""));
    } else if (foreign->stream.replay && call->manner == FOREIGN_EVENTS) {
        end_replay(foreign, result);
    } else if (!foreign_call_ends_properly(call, result)) {
        foreign_loss_suffer(foreign, ROUTER_CUT);
    } else if (call->task && call->manner == FOREIGN_EVENTS) {
        foreign_stream_take_rest(&foreign->stream, call->task, result->body);
        foreign_reply_output(foreign, result->head);
        end_move(call, 200, STR(""));
    } else if (foreign->goes_on) {
        end_move(call, status == 200 ? 502 : status, STR(""));
    } else if (attempt->delivery.started &&
               (call->manner == FOREIGN_EVENTS || call->manner == FOREIGN_BYTES)) {
        http_stream_write(attempt->exchange, result->body);
        foreign_reply_end(attempt);
    } else {
        if (status == 200)
            foreign_progress_note(&call->progress, clock_now_ms());
        foreign_reply_whole(attempt, result);
    }
}

static void on_call_done(void *context, const struct http_result *result)
{
    struct foreign_call *call = context;
    struct router_foreign *foreign = call->foreign;
    struct router_attempt *attempt = foreign->attempt;
    call->http = NULL;
    if (result->outcome == HTTP_ANSWERED) {
        take_answer(call, result);
    } else if (foreign_call_has_sent_done(call)) {
        follow_done(call);
    } else if (result->outcome == HTTP_TIMED_OUT) {
        foreign_loss_suffer(foreign, ROUTER_SILENT);
    } else if (!router_attempt_is_completion(attempt) && call->manner == FOREIGN_EVENTS &&
               !foreign->is_shown) {
        /* vLLM refuses a bad request for a streamed response so. It may well be alive. */
        router_blame_note(&attempt->ticket, ROUTER_FAULT_ERROR);
        foreign_loss_suffer(foreign, ROUTER_CUT);
    } else {
        router_worker_fail(attempt->ticket.worker, result->failure);
        foreign_loss_suffer(foreign,
                            result->outcome == HTTP_UNREACHABLE ? ROUTER_UNREACHABLE : ROUTER_CUT);
    }
}

static void on_question_done(void *context, const struct http_result *result)
{
    struct foreign_call *call = context;
    if (result->outcome != HTTP_ANSWERED) {
        on_call_done(call, result);
        return;
    }
    call->http = NULL;
    if (!follow_status(call, result->status, false))
        end_move(call, result->status, result->body);
}

static void send_request(struct foreign_call *call, const char *path,
                         const struct foreign_edit *edit)
{
    struct http_request request = {.data = on_bytes, .done = on_call_done, .context = call};
    struct foreign_sending sending = {request, path, edit, &call->foreign->salted_body};
    size_t body_bytes;
    call->http = foreign_send(call->foreign->attempt, sending, &body_bytes);
    foreign_call_watch(call, body_bytes);
}

/* Frees the move's edit. */
static void make_move(struct router_foreign *foreign, struct foreign_task *task,
                      struct foreign_move *move)
{
    if (foreign_task_is_regenerating(task)) {
        foreign_call_destroy_all(foreign);
        foreign->attempt->thread->shared->stats.regenerations++;
    }
    struct foreign_call *call = foreign_call_create(foreign, task);
    struct http_request question = {.done = on_question_done, .context = call};
    if (move->kind == FOREIGN_STREAM)
        send_request(call, move->path, &move->edit);
    else
        call->http = foreign_send_question(foreign->attempt, move->path, move->body, question);
    foreign_edit_free(&move->edit);
}

/* Starts all that the continuation has to do now. The attempt may be over afterwards. */
static void start_tasks(struct router_foreign *foreign)
{
    struct foreign_stream *stream = &foreign->stream;
    struct foreign_move move = {0};
    for (struct foreign_task *task;
         (task = foreign_continuation_start_task(stream->continuation, &move, &stream->out));
         move = (struct foreign_move){0})
        make_move(foreign, task, &move);
    foreign_reply_output(foreign, EVENTS_HEAD);
    if (move.kind == FOREIGN_IMPOSSIBLE)
        foreign_loss_give_up(foreign, foreign_stream_obstacle(stream, foreign->attempt));
    else if (move.kind == FOREIGN_OVER)
        foreign_reply_end(foreign->attempt);
}

/* The attempt may be over afterwards. */
static void start_replay(struct router_foreign *foreign)
{
    struct foreign_replay *replay = foreign->stream.replay;
    if (foreign->goes_on && foreign_replay_obstacle(replay)) {
        foreign_loss_give_up(foreign, foreign_replay_obstacle(replay));
        return;
    }
    foreign->attempt->thread->shared->stats.regenerations += foreign->goes_on;
    struct foreign_edit edit = {0};
    foreign_replay_begin(replay, &edit);
    send_request(foreign_call_create(foreign, NULL), NULL, edit.count > 0 ? &edit : NULL);
    foreign_edit_free(&edit);
}

/* Frees the call. The arguments are how it has ended. The attempt may be over afterwards. */
static void end_move(struct foreign_call *call, int status, struct str answer)
{
    struct router_foreign *foreign = call->foreign;
    struct foreign_task *task = call->task;
    struct foreign_move move = {0};
    foreign_call_destroy(call);
    if (!task) {
        if (status == 200)
            start_replay(foreign);
        else
            foreign_loss_give_up(foreign, "the next worker refused the request to go on");
        return;
    }
    if (foreign_task_next(task, status, answer, &move, &foreign->stream.out))
        make_move(foreign, task, &move);
    start_tasks(foreign);
}

struct router_foreign *router_foreign_create(struct router_attempt *attempt)
{
    struct router_foreign *foreign = memory_alloc(1, sizeof(*foreign));
    foreign->attempt = attempt;
    foreign->check = (struct loop_timer){.run = on_check, .context = foreign};
    list_init(&foreign->calls);
    return foreign;
}

void router_foreign_start(struct router_foreign *foreign)
{
    struct router_attempt *attempt = foreign->attempt;
    struct foreign_stream *stream = &foreign->stream;
    foreign->is_foreign = attempt->ticket.worker->is_foreign;
    foreign->goes_on = foreign->is_shown;
    if (!foreign->goes_on)
        foreign_stream_open(stream, attempt);
    foreign->shown_before = foreign_stream_shown(stream);
    foreign->has_data = false;
    foreign->started_ms = foreign->moved_ms = clock_now_ms();
    if (foreign->goes_on && !foreign_stream_resume(stream, attempt)) {
        if (!foreign_stream_has_other(stream, attempt) ||
            !foreign_loss_try_to_move(foreign, ROUTER_NOT_READY))
            foreign_loss_give_up(foreign,
                                 "the other workers have other weights under its model's name");
        return;
    }
    const char *refusal = foreign_send_salt(attempt, &foreign->salted_body);
    if (refusal) {
        struct http_problem problem;
        http_problem_set(&problem, 400, NULL, NULL, "%s", refusal);
        router_attempt_fail(attempt, &problem);
        return;
    }
    loop_timer_start(attempt->thread->loop, &foreign->check, ROUTER_PROBE_INTERVAL_MS);
    if (stream->continuation)
        start_tasks(foreign);
    else if (stream->replay)
        start_replay(foreign);
    else
        send_request(foreign_call_create(foreign, NULL), NULL, NULL);
}
