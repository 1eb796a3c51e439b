#include "router/attempt/foreign.h"

#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/memory.h"
#include "router/attempt/blame.h"
#include "router/attempt/foreign_reply.h"
#include "router/attempt/foreign_send.h"
#include "router/attempt/foreign_stream.h"
#include "router/fleet/monitor.h"
#include "router/fleet/suspicion/progress.h"

/* How a 200 is passed on. */
enum manner {
    UNDECIDED,
    WHOLE,
    EVENTS,
    BYTES
};

struct router_foreign {
    struct router_attempt *attempt;
    bool is_shown; /* the client has some of the answer */
    struct foreign_stream stream;

    /* Of the present attempt. */
    bool is_foreign;
    bool goes_on;      /* with an answer that an earlier attempt began */
    size_t shown_before; /* by foreign_continuation_shown() */
    bool has_hidden_error; /* one under the status 200 */
    struct buffer salted_body;
    struct loop_timer check;

    /* Of its present call. */
    enum manner manner;
    struct router_events events;
    struct foreign_progress progress;
    int64_t moved_ms;
};

static void make_move(struct router_foreign *foreign, int status, struct str answer);

void router_foreign_stop(struct router_foreign *foreign)
{
    if (!foreign)
        return;
    router_attempt_hang_up(foreign->attempt);
    loop_timer_stop(foreign->attempt->thread->loop, &foreign->check);
    foreign_progress_stop(&foreign->progress);
    buffer_free(&foreign->salted_body);
}

void router_foreign_destroy(struct router_foreign *foreign)
{
    router_foreign_stop(foreign);
    if (foreign)
        foreign_stream_close(&foreign->stream);
    free(foreign);
}

static void fail(struct router_foreign *foreign, int status, const char *code, const char *message)
{
    struct http_problem problem;
    http_problem_set(&problem, status, code, NULL, "%s", message);
    router_attempt_fail(foreign->attempt, &problem);
}

static void send_bytes(struct router_foreign *foreign, struct str head, struct str bytes)
{
    if (bytes.length == 0)
        return;
    if (!foreign->is_shown && foreign->stream.continuation)
        foreign->attempt->ticket.fingerprint = foreign->stream.fingerprint;
    foreign->is_shown = true;
    foreign->attempt->quiet_since_ms = foreign->moved_ms;
    foreign_reply_bytes(foreign->attempt, head, foreign->manner != BYTES, bytes);
}

/* Sends what the continuation has written. */
static void send_output(struct router_foreign *foreign, struct str head)
{
    struct buffer *out = &foreign->stream.out;
    send_bytes(foreign, head, buffer_str(out));
    buffer_truncate(out, 0);
    if (out->capacity > KIB)
        buffer_free(out);
}

static void end_stream(struct router_foreign *foreign)
{
    http_stream_end(foreign->attempt->exchange);
    foreign->attempt->hooks->finish(foreign->attempt, 200);
}

static bool has_sent_done(const struct router_foreign *foreign)
{
    const struct foreign_continuation *continuation = foreign->stream.continuation;
    return continuation ? foreign_continuation_is_stream_done(continuation) : foreign->events.done;
}

/* After [DONE] it does not matter how the call ends, or whether it does. */
static void follow_done(struct router_foreign *foreign)
{
    if (foreign->stream.continuation)
        make_move(foreign, 200, STR(""));
    else
        end_stream(foreign);
}

/* A worker that fails after the last token has nothing left to give. Returns whether it was so. */
static bool conclude(struct router_foreign *foreign)
{
    struct foreign_stream *stream = &foreign->stream;
    if (!foreign->is_shown || !stream->continuation ||
        !foreign_continuation_conclude(stream->continuation, &stream->out))
        return false;
    send_output(foreign, STR(""));
    end_stream(foreign);
    return true;
}

static struct router_outcome outcome_of(const struct router_foreign *foreign,
                                        enum router_setback setback)
{
    const struct foreign_continuation *continuation = foreign->stream.continuation;
    size_t shown = continuation ? foreign_continuation_shown(continuation) : 0;
    return (struct router_outcome){
        .kind = foreign->is_foreign ? ROUTER_FOREIGN : ROUTER_RELAYED,
        .setback = setback,
        .is_hidden = foreign->has_hidden_error,
        .was_accepted = foreign->is_shown && (!foreign->goes_on || shown > foreign->shown_before),
        .token_count = shown - MIN_OF(shown, foreign->shown_before),
        .lasted_ms = clock_now_ms() - foreign->moved_ms,
        .has_tokens = foreign->is_shown,
        .is_shown = foreign->is_shown,
        .obstacle = foreign_stream_obstacle(&foreign->stream),
    };
}

/* Returns false, with nothing changed, if the request cannot go elsewhere. */
static bool try_to_move(struct router_foreign *foreign, enum router_setback setback, int status)
{
    if (conclude(foreign))
        return true;
    struct router_outcome outcome = outcome_of(foreign, setback);
    outcome.error_status = status;
    return foreign->attempt->hooks->suffer(foreign->attempt, &outcome, true);
}

static void lose_worker(struct router_foreign *foreign, enum router_setback setback)
{
    if (conclude(foreign))
        return;
    struct router_outcome outcome = outcome_of(foreign, setback);
    foreign->attempt->hooks->suffer(foreign->attempt, &outcome, false);
}

/* Returns whether the request has gone elsewhere. One that cannot loses nothing by this. */
static bool follow_verdict(struct router_foreign *foreign, enum foreign_verdict verdict)
{
    struct router_attempt *attempt = foreign->attempt;
    const struct router_worker *worker = attempt->ticket.worker;
    if (verdict == FOREIGN_STAY)
        return false;
    bool has_other = foreign->is_shown ? foreign_stream_has_other(&foreign->stream, attempt)
                     : router_dispatcher_has_other(attempt->thread->dispatcher, &attempt->ticket);
    bool has_place = has_other || (verdict == FOREIGN_WEDGED && worker->routable && !worker->avoided);
    return has_place ? try_to_move(foreign, ROUTER_STALLED, 0) : conclude(foreign);
}

static void fail_as_stalled(struct router_foreign *foreign)
{
    const char *obstacle = foreign->is_shown ? foreign_stream_obstacle(&foreign->stream) : NULL;
    struct http_problem problem;
    http_problem_set(&problem, 504, "worker_stalled", NULL, "the worker has stopped generating%s%s",
                     obstacle ? ", and no other could continue: " : "", obstacle ? obstacle : "");
    router_attempt_fail(foreign->attempt, &problem);
}

static void fail_to_go_on(struct router_foreign *foreign, const char *obstacle)
{
    struct http_problem problem;
    http_problem_set(&problem, 502, "workers_failed", NULL,
                     "the worker was lost in the middle of this answer, and no other could "
                     "continue: %s",
                     obstacle);
    log_warning("request %.*s is given up: %s", STR_ARG(http_request_id(foreign->attempt->exchange)),
                problem.error.message);
    router_attempt_fail(foreign->attempt, &problem);
}

static void on_check(void *context)
{
    struct router_foreign *foreign = context;
    struct router_attempt *attempt = foreign->attempt;
    if (!foreign->is_foreign && !attempt->ticket.worker->routable) {
        lose_worker(foreign, ROUTER_NOT_READY);
        return;
    }
    struct foreign_limits limits = router_tuning_foreign(&attempt->thread->shared->tuning);
    enum foreign_verdict verdict =
        foreign_progress_check(&foreign->progress, &limits, clock_now_ms());
    if (verdict != FOREIGN_STAY && has_sent_done(foreign)) {
        loop_timer_start(attempt->thread->loop, &foreign->check, ROUTER_PROBE_INTERVAL_MS);
        follow_done(foreign);
        return;
    }
    if (follow_verdict(foreign, verdict))
        return;
    if (verdict == FOREIGN_ABANDONED)
        fail_as_stalled(foreign);
    else
        loop_timer_start(attempt->thread->loop, &foreign->check,
                         foreign_progress_delay_ms(&foreign->progress));
}

/* Once a keep-alive has begun the response, only events can go into it. */
static enum manner choose_manner(struct str head, bool is_started)
{
    struct str type = http_head_field(head, "content-type");
    if (str_starts_with(type, STR("text/event-stream")))
        return EVENTS;
    bool is_sized = http_head_field(head, "content-length").data != NULL;
    return is_started || is_sized || str_starts_with(type, STR(HTTP_JSON)) ? WHOLE : BYTES;
}

/* HTTP cannot tell the end of a response from a death, if only the closing connection marks it. */
static bool ends_properly(const struct router_foreign *foreign, const struct http_result *result)
{
    if (foreign->manner != EVENTS)
        return true;
    struct str rest = str_trim(result->body);
    if (str_ends_with(rest, STR("[DONE]")) || (has_sent_done(foreign) && rest.length == 0))
        return true;
    /* The engines that we know always send [DONE]. A proxy may end their streams neatly. */
    if (foreign->stream.is_known_engine)
        return false;
    bool needs_done = router_attempt_is_completion(foreign->attempt);
    bool is_framed = http_head_field(result->head, "transfer-encoding").data ||
                     http_head_field(result->head, "content-length").data;
    return rest.length == 0 && (is_framed || !needs_done);
}

static bool means_full(int status)
{
    return status == 429 || status == 503;
}

static bool means_failure(int status)
{
    return status >= 500 && status != 501 && !means_full(status);
}

/* Notes what a status says of the worker, and returns whether the request has gone elsewhere. */
static bool move_on(struct router_foreign *foreign, int status)
{
    struct router_attempt *attempt = foreign->attempt;
    if (means_full(status)) {
        if (attempt->ticket.priority != ROUTER_PLAIN)
            router_worker_note_full(attempt->ticket.worker);
        return try_to_move(foreign, ROUTER_FULL, status);
    }
    if (!foreign->is_shown && (status == 404 || status == 405 || status == 501))
        return try_to_move(foreign, ROUTER_OTHER_MODEL, status);
    if (!means_failure(status))
        return false;
    foreign_progress_error(&foreign->progress);
    router_blame_note(&attempt->ticket, ROUTER_FAULT_ERROR);
    return try_to_move(foreign, ROUTER_BAD_REPLY, status);
}

/* That a request is bad is hard to believe once its answer has begun, or from one engine alone. */
static int judge(const struct router_foreign *foreign, const struct foreign_error *error)
{
    bool is_doubtful = error->may_be_mislabelled && foreign->manner == EVENTS &&
                       (foreign->is_shown || foreign->attempt->ticket.failure_count == 0);
    return is_doubtful ? 500 : error->status;
}

/* Until the client has been sent something, this is as if the engine had used the right status. */
static void take_hidden_error(struct router_foreign *foreign, const struct foreign_error *error,
                              struct str event)
{
    struct router_attempt *attempt = foreign->attempt;
    attempt->thread->shared->stats.hidden_errors++;
    foreign->has_hidden_error = true;
    int status = judge(foreign, error);
    if (move_on(foreign, status))
        return;
    if (foreign->goes_on && !means_failure(status) && !means_full(status)) {
        make_move(foreign, status, STR(""));
        return;
    }
    if (foreign->is_shown && attempt->ticket.priority != ROUTER_PLAIN &&
        (means_failure(status) || means_full(status)))
        router_blame_at_once(attempt->thread, &attempt->ticket);

    if (foreign->is_shown && error->is_plain) {
        http_stream_write(attempt->exchange, event);
        http_stream_end(attempt->exchange);
        attempt->hooks->finish(attempt, status);
    } else if (!attempt->delivery.started && error->is_wrapped) {
        http_reply_json(attempt->exchange, error->status, error->json);
        attempt->hooks->finish(attempt, error->status);
    } else {
        foreign_reply_error(attempt, error);
    }
}

static void note_data(struct router_foreign *foreign)
{
    struct router_attempt *attempt = foreign->attempt;
    foreign->moved_ms = clock_now_ms();
    foreign_progress_note(&foreign->progress, foreign->moved_ms);
    if (attempt->ticket.priority != ROUTER_PLAIN)
        router_blame_settle(attempt->thread, &attempt->ticket);
}

/* Returns how many bytes it has taken. The attempt may be over by then. */
static size_t take_continuable(struct router_foreign *foreign, struct str head, struct str bytes)
{
    struct foreign_stream *stream = &foreign->stream;
    struct router_batch batch = foreign_continuation_take(stream->continuation, bytes, &stream->out);
    if (batch.has_data)
        note_data(foreign);
    if (batch.has_data && stream->out.length == 0 && !stream->keeps_alive) {
        stream->keeps_alive = foreign->attempt->delivery.streamed = true;
        router_attempt_keep_alive(foreign->attempt, DELIVERY_KEEP_ALIVE_MS);
    }
    send_output(foreign, head);
    if (batch.error.status != 0)
        take_hidden_error(foreign, &batch.error, batch.error_event);
    else if (foreign_continuation_has_misfit(stream->continuation))
        make_move(foreign, 200, STR(""));
    return batch.length;
}

static size_t on_bytes(void *context, struct str bytes)
{
    struct router_foreign *foreign = context;
    struct router_attempt *attempt = foreign->attempt;
    struct str head = http_call_head(attempt->call);
    if (foreign->manner == UNDECIDED)
        foreign->manner = choose_manner(head, attempt->delivery.started);
    if (foreign->manner == WHOLE)
        return 0;
    if (foreign->manner == BYTES && foreign->stream.continuation)
        foreign_stream_give_up(&foreign->stream, "it is not a stream of events");
    if (foreign->stream.continuation)
        return take_continuable(foreign, head, bytes);
    struct router_batch batch =
        foreign->manner == EVENTS ? router_events_take(&foreign->events, bytes)
                                  : (struct router_batch){.length = bytes.length, .has_data = true};
    if (batch.has_data)
        note_data(foreign);
    send_bytes(foreign, head, str_take(bytes, batch.length));
    if (batch.error.status != 0)
        take_hidden_error(foreign, &batch.error, batch.error_event);
    return batch.length;
}

/* In what is left of a 200. Stored state, such as a batch that failed, may well hold an error. */
static struct foreign_error find_hidden_error(const struct router_foreign *foreign,
                                              const struct http_result *result)
{
    if (result->status != 200 || foreign->attempt->ticket.priority == ROUTER_PLAIN)
        return (struct foreign_error){0};
    if (foreign->manner != EVENTS)
        return foreign_error_in_body(result->body);
    /* Clients drop an event that lacks its empty line, and it may be cut short. */
    struct foreign_error error = foreign_error_in_event(result->body);
    error.is_plain = error.is_wrapped = false;
    return error;
}

static void take_answer(struct router_foreign *foreign, const struct http_result *result)
{
    struct router_attempt *attempt = foreign->attempt;
    int status = result->status;
    if (move_on(foreign, status))
        return;

    struct foreign_error error = find_hidden_error(foreign, result);
    if (status < 200 || (status >= 300 && status < 400) || status == 401 || status >= 600) {
        router_attempt_fail_for_setup(attempt, status);
    } else if (error.status != 0) {
        take_hidden_error(foreign, &error, STR(""));
    } else if (!ends_properly(foreign, result)) {
        lose_worker(foreign, ROUTER_CUT);
    } else if (foreign->stream.continuation && foreign->manner == EVENTS) {
        foreign_stream_take_rest(&foreign->stream, result->body);
        send_output(foreign, result->head);
        make_move(foreign, 200, STR(""));
    } else if (foreign->goes_on) {
        make_move(foreign, status == 200 ? 502 : status, STR(""));
    } else if (attempt->delivery.started &&
               (foreign->manner == EVENTS || foreign->manner == BYTES)) {
        http_stream_write(attempt->exchange, result->body);
        end_stream(foreign);
    } else {
        if (status == 200)
            foreign_progress_note(&foreign->progress, clock_now_ms());
        foreign_reply_whole(attempt, result);
    }
}

static void on_call_done(void *context, const struct http_result *result)
{
    struct router_foreign *foreign = context;
    struct router_attempt *attempt = foreign->attempt;
    attempt->call = NULL;
    if (result->outcome == HTTP_ANSWERED) {
        take_answer(foreign, result);
    } else if (has_sent_done(foreign)) {
        follow_done(foreign);
    } else if (result->outcome == HTTP_TIMED_OUT) {
        lose_worker(foreign, ROUTER_SILENT);
    } else if (attempt->route == ROUTER_ROUTE_OTHER && foreign->manner == EVENTS &&
               !foreign->is_shown) {
        /* vLLM refuses a bad request for a streamed response so. It may well be alive. */
        router_blame_note(&attempt->ticket, ROUTER_FAULT_ERROR);
        lose_worker(foreign, ROUTER_CUT);
    } else {
        router_worker_fail(attempt->ticket.worker, result->failure);
        lose_worker(foreign, result->outcome == HTTP_UNREACHABLE ? ROUTER_UNREACHABLE : ROUTER_CUT);
    }
}

static void on_question_done(void *context, const struct http_result *result)
{
    struct router_foreign *foreign = context;
    if (result->outcome != HTTP_ANSWERED) {
        on_call_done(foreign, result);
        return;
    }
    foreign->attempt->call = NULL;
    if (!move_on(foreign, result->status))
        make_move(foreign, result->status, result->body);
}

static void begin_call(struct router_foreign *foreign)
{
    router_attempt_hang_up(foreign->attempt);
    foreign_progress_stop(&foreign->progress);
    foreign->manner = UNDECIDED;
    foreign->events = (struct router_events){0};
    foreign->moved_ms = clock_now_ms();
}

static void send_request(struct router_foreign *foreign, const char *path,
                         const struct foreign_edit *edit)
{
    struct router_attempt *attempt = foreign->attempt;
    const struct foreign_continuation *continuation = foreign->stream.continuation;
    struct http_request request = {.data = on_bytes, .done = on_call_done, .context = foreign};
    size_t size =
        foreign_send(attempt, (struct foreign_sending){request, path, edit, &foreign->salted_body});
    if (!foreign->is_foreign || attempt->ticket.priority == ROUTER_PLAIN)
        return;
    struct foreign_limits limits = router_tuning_foreign(&attempt->thread->shared->tuning);
    struct foreign_demand demand = {
        .prompt_bytes = size,
        .max_tokens = attempt->body.max_tokens,
        .streamed = attempt->body.streamed,
        .has_choices = attempt->body.has_choices,
        .may_go_quiet = continuation ? foreign_continuation_may_go_quiet(continuation)
                                     : attempt->body.may_go_quiet,
    };
    foreign_progress_start(&foreign->progress, &attempt->ticket.worker->traffic, &limits, demand,
                           foreign->moved_ms);
}

/* Does what the continuation needs next. The arguments are how its last call ended, if any has. */
static void make_move(struct router_foreign *foreign, int status, struct str answer)
{
    struct router_attempt *attempt = foreign->attempt;
    struct foreign_stream *stream = &foreign->stream;
    struct foreign_move move = {0};
    foreign_continuation_next(stream->continuation, status, answer, &move, &stream->out);
    begin_call(foreign);
    send_output(foreign, STR("content-type: text/event-stream\r\n"));
    if (move.kind == FOREIGN_STREAM) {
        attempt->thread->shared->stats.regenerations +=
            foreign_continuation_is_regenerating(stream->continuation);
        send_request(foreign, move.path, &move.edit);
    } else if (move.kind == FOREIGN_QUESTION) {
        foreign_send_question(attempt, move.path, move.body,
                              (struct http_request){.done = on_question_done, .context = foreign});
    } else if (move.kind == FOREIGN_IMPOSSIBLE) {
        fail_to_go_on(foreign, foreign_stream_obstacle(stream));
    } else if (attempt->delivery.started) {
        end_stream(foreign);
    } else {
        http_respond(attempt->exchange, 200, "text/event-stream", STR(""));
        attempt->hooks->finish(attempt, 200);
    }
    foreign_edit_free(&move.edit);
}

struct router_foreign *router_foreign_create(struct router_attempt *attempt)
{
    struct router_foreign *foreign = memory_alloc(1, sizeof(*foreign));
    foreign->attempt = attempt;
    foreign->check = (struct loop_timer){.run = on_check, .context = foreign};
    return foreign;
}

void router_foreign_start(struct router_foreign *foreign)
{
    struct router_attempt *attempt = foreign->attempt;
    struct foreign_stream *stream = &foreign->stream;
    foreign->is_foreign = attempt->ticket.worker->is_foreign;
    foreign->has_hidden_error = false;
    foreign->goes_on = foreign->is_shown;
    if (!foreign->goes_on)
        foreign_stream_open(stream, attempt);
    foreign->shown_before = foreign->goes_on ? foreign_continuation_shown(stream->continuation) : 0;
    begin_call(foreign);
    if (foreign->goes_on && !foreign_stream_resume(stream, attempt)) {
        if (!foreign_stream_has_other(stream, attempt) || !try_to_move(foreign, ROUTER_NOT_READY, 0))
            fail_to_go_on(foreign, "the other workers have other weights under its model's name");
        return;
    }
    const char *refusal = foreign_send_salt(attempt, &foreign->salted_body);
    if (refusal) {
        fail(foreign, 400, NULL, refusal);
        return;
    }
    loop_timer_start(attempt->thread->loop, &foreign->check, ROUTER_PROBE_INTERVAL_MS);
    if (stream->continuation)
        make_move(foreign, 0, STR(""));
    else
        send_request(foreign, NULL, NULL);
}
