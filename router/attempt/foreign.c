#include "router/attempt/foreign.h"

#include <ctype.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/memory.h"
#include "router/attempt/blame.h"
#include "router/engines/events.h"
#include "router/engines/salt.h"
#include "router/fleet/monitor.h"
#include "router/fleet/suspicion/progress.h"
#include "router/request/skim.h"

/* For a Lockstep worker, which only has to list or to tokenize. */
#define PLAIN_TIMEOUT_MS 60000
#define MAX_REPLY_BYTES (256 * MIB)

static const char *const request_headers[] = {
    "accept",         "content-encoding",  "openai-beta",    "openai-organization",
    "openai-project", "anthropic-version", "anthropic-beta",
};
static const char *const response_headers[] = {
    "retry-after",
    "x-should-retry",
    "content-disposition",
    "content-encoding",
};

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

    /* Of the present attempt. */
    bool is_foreign;
    bool has_hidden_error; /* one under the status 200 */
    struct buffer salted_body;
    enum manner manner;
    struct router_events events;
    struct foreign_progress progress;
    int64_t moved_ms;
    struct loop_timer check;
};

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
    free(foreign);
}

static void fail(struct router_foreign *foreign, int status, const char *code, const char *message)
{
    struct http_problem problem;
    http_problem_set(&problem, status, code, NULL, "%s", message);
    router_attempt_fail(foreign->attempt, &problem);
}

static struct router_outcome outcome_of(const struct router_foreign *foreign,
                                        enum router_setback setback)
{
    return (struct router_outcome){
        .kind = foreign->is_foreign ? ROUTER_FOREIGN : ROUTER_RELAYED,
        .setback = setback,
        .is_hidden = foreign->has_hidden_error,
        .was_accepted = foreign->is_shown && foreign->events.begun,
        .lasted_ms = clock_now_ms() - foreign->moved_ms,
        .has_tokens = foreign->is_shown,
        .is_shown = foreign->is_shown,
        .obstacle = "the router has no record of its tokens",
    };
}

/* Returns false, with nothing changed, if the request cannot go elsewhere. */
static bool try_to_move(struct router_foreign *foreign, enum router_setback setback, int status)
{
    struct router_outcome outcome = outcome_of(foreign, setback);
    outcome.error_status = status;
    return foreign->attempt->hooks->suffer(foreign->attempt, &outcome, true);
}

static void lose_worker(struct router_foreign *foreign, enum router_setback setback)
{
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
    bool has_place = (verdict == FOREIGN_WEDGED && worker->routable && !worker->avoided) ||
                     router_dispatcher_has_other(attempt->thread->dispatcher, &attempt->ticket);
    return has_place && try_to_move(foreign, ROUTER_STALLED, 0);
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
    if (follow_verdict(foreign, verdict))
        return;
    if (verdict == FOREIGN_ABANDONED)
        fail(foreign, 504, "worker_stalled", "the worker has stopped generating");
    else
        loop_timer_start(attempt->thread->loop, &foreign->check,
                         foreign_progress_delay_ms(&foreign->progress));
}

/* Returns the content type. Free it. */
static char *pass_head(struct http_exchange *exchange, struct str head)
{
    for (size_t i = 0; i < COUNT_OF(response_headers); i++) {
        struct str value = http_head_field(head, response_headers[i]);
        if (value.data)
            http_add_header(exchange, response_headers[i], value);
    }
    struct str type = http_head_field(head, "content-type");
    for (size_t i = 0; i < type.length; i++)
        if (!isprint((unsigned char)type.data[i]))
            type.length = 0;
    /* The status page shares this origin, so nothing from a worker may run as a page. */
    if (str_find(type, STR("json")) == STR_NOT_FOUND && type.length > 0 &&
        !str_starts_with(type, STR("text/event-stream")))
        http_add_header(exchange, "content-security-policy", STR("sandbox"));
    return type.length > 0 ? memory_copy(type.data, type.length) : memory_format(HTTP_JSON);
}

static void send_bytes(struct router_foreign *foreign, struct str head, struct str bytes)
{
    struct router_attempt *attempt = foreign->attempt;
    if (!attempt->delivery.started) {
        char *type = pass_head(attempt->exchange, head);
        http_stream_start(attempt->exchange, type);
        free(type);
        attempt->delivery.started = true;
        attempt->delivery.streamed = foreign->manner == EVENTS;
    }
    foreign->is_shown = true;
    attempt->quiet_since_ms = foreign->moved_ms;
    router_attempt_note_first_token(attempt);
    http_stream_write(attempt->exchange, bytes);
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

static void pass_whole(struct router_foreign *foreign, const struct http_result *result)
{
    struct router_attempt *attempt = foreign->attempt;
    if (attempt->delivery.started) {
        struct http_problem problem;
        http_problem_set(&problem, result->status >= 400 ? result->status : 502, "worker_error",
                         NULL, "the worker answered HTTP %d and no stream: %.*s", result->status,
                         STR_ARG(str_take(result->body, KIB)));
        router_attempt_fail(attempt, &problem);
        return;
    }
    if (result->status == 200) {
        foreign_progress_note(&foreign->progress, clock_now_ms());
        router_attempt_note_first_token(attempt);
    }
    char *type = pass_head(attempt->exchange, result->head);
    if (strcmp(type, HTTP_JSON) == 0)
        http_reply_json(attempt->exchange, result->status, result->body);
    else
        http_respond(attempt->exchange, result->status, type, result->body);
    free(type);
    attempt->hooks->finish(attempt, result->status);
}

/* HTTP cannot tell the end of a response from a death, if only the closing connection marks it. */
static bool ends_properly(const struct router_foreign *foreign, const struct http_result *result)
{
    if (foreign->manner != EVENTS)
        return true;
    struct str rest = str_trim(result->body);
    if (str_ends_with(rest, STR("[DONE]")) || (foreign->events.done && rest.length == 0))
        return true;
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

static void fail_as_reported(struct router_foreign *foreign, const struct foreign_error *error)
{
    struct buffer storage = {0};
    struct str message = router_skim_string(error->message, &storage);
    struct http_problem problem;
    http_problem_set(&problem, error->status, "worker_error", NULL, "the worker reports: %.*s",
                     STR_ARG(str_take(message.data ? message : error->json, KIB)));
    buffer_free(&storage);
    router_attempt_fail(foreign->attempt, &problem);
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
        fail_as_reported(foreign, error);
    }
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
    struct router_batch batch =
        foreign->manner == EVENTS ? router_events_take(&foreign->events, bytes)
                                  : (struct router_batch){.length = bytes.length, .has_data = true};
    if (batch.has_data) {
        foreign->moved_ms = clock_now_ms();
        foreign_progress_note(&foreign->progress, foreign->moved_ms);
        if (attempt->ticket.priority != ROUTER_PLAIN)
            router_blame_settle(attempt->thread, &attempt->ticket);
    }
    if (batch.length > 0)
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
    } else if (attempt->delivery.started &&
               (foreign->manner == EVENTS || foreign->manner == BYTES)) {
        http_stream_write(attempt->exchange, result->body);
        http_stream_end(attempt->exchange);
        attempt->hooks->finish(attempt, 200);
    } else {
        pass_whole(foreign, result);
    }
}

static void on_call_done(void *context, const struct http_result *result)
{
    struct router_foreign *foreign = context;
    struct router_attempt *attempt = foreign->attempt;
    attempt->call = NULL;
    if (result->outcome == HTTP_ANSWERED) {
        take_answer(foreign, result);
    } else if (foreign->events.done) {
        http_stream_end(attempt->exchange);
        attempt->hooks->finish(attempt, 200);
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

/* The server has decoded the path and resolved its dot segments; the worker must read the same. */
static void write_target(struct buffer *target, const struct http_exchange *exchange)
{
    buffer_append_escaped(target, http_path(exchange), "/-._~:");
    struct str query = http_target(exchange);
    str_split(&query, '?');
    if (query.length > 0) {
        buffer_append_byte(target, '?');
        buffer_append_escaped(target, query, "/-._~:%&=+,;@!$'()*?[]");
    }
}

/* Engines add routes that run the model, so on a route that we do not know a prompt tells. */
static bool may_use_cache(const struct router_attempt *attempt)
{
    return attempt->ticket.priority != ROUTER_PLAIN ||
           (attempt->route == ROUTER_ROUTE_OTHER && attempt->body.has_prompt);
}

/* llama.cpp keeps even a prompt that reused nothing, so no later request may reuse one either. */
static void note_salted_prompt(struct router_worker *worker)
{
    if (!atomic_exchange(&worker->holds_salted_prompt, true))
        log_info("worker %s is llama.cpp, which has no cache_salt; since a request has sent one, "
                 "it reuses no prompt from now on",
                 worker->url);
}

/*
 * Returns why the engine could not keep this request apart from other tenants', or NULL. Some
 * servers refuse a salt, vLLM's V0 engine among them, so none is added where there is only one key.
 */
static const char *add_salt(struct router_foreign *foreign)
{
    struct router_attempt *attempt = foreign->attempt;
    struct router_worker *worker = attempt->ticket.worker;
    struct str path = http_path(attempt->exchange);
    bool ignores_salt = str_is(str_from(worker->engine), "llama.cpp");
    bool is_shared = attempt->thread->shared->has_several_keys ||
                     (ignores_salt && (attempt->body.has_salt || worker->holds_salted_prompt));
    if (!foreign->is_foreign || !may_use_cache(attempt) || !is_shared)
        return NULL;
    if (ignores_salt && str_is(path, "/v1/messages"))
        return "on this route llama.cpp would share cached prompts between clients with different "
               "API keys or cache_salt values; use /v1/chat/completions or /v1/responses";
    if (ignores_salt && attempt->body.has_salt)
        note_salted_prompt(worker);
    if (foreign_salt_write(&foreign->salted_body, http_body(attempt->exchange),
                           attempt->body.tenant, ignores_salt))
        return NULL;
    buffer_free(&foreign->salted_body);
    /* Those routes take a form with a recording. */
    return str_starts_with(path, STR("/v1/audio/"))
               ? NULL
               : "the request's body must be a JSON object, in uncompressed UTF-8";
}

static void send_request(struct router_foreign *foreign)
{
    struct router_attempt *attempt = foreign->attempt;
    const struct router_tuning *tuning = &attempt->thread->shared->tuning;
    struct http_field fields[COUNT_OF(request_headers)];
    for (size_t i = 0; i < COUNT_OF(request_headers); i++)
        fields[i] = (struct http_field){request_headers[i],
                                        http_header(attempt->exchange, request_headers[i])};
    struct str given_type = http_header(attempt->exchange, "content-type");
    char *type = given_type.length ? memory_copy(given_type.data, given_type.length) : NULL;
    struct str method = http_method(attempt->exchange);
    char *method_text = memory_copy(method.data, method.length);
    struct http_request request = {
        .method = str_is(method, "HEAD") ? NULL : method_text,
        .fields = fields,
        .field_count = COUNT_OF(fields),
        .keeps_head = true,
        .is_sent_once = !attempt->is_repeatable,
        .connect_timeout_ms = foreign->is_foreign ? tuning->foreign_stall_timeout_ms : 0,
        .silence_timeout_ms = foreign->is_foreign ? tuning->foreign_request_timeout_ms : 0,
        .timeout_ms = foreign->is_foreign ? 0 : PLAIN_TIMEOUT_MS,
        .max_held_bytes = MAX_REPLY_BYTES,
        .data = on_bytes,
        .done = on_call_done,
        .context = foreign,
    };
    bool is_get = str_is(method, "GET") || str_is(method, "HEAD");
    if (!is_get && (http_body(attempt->exchange).length > 0 || !str_is(method, "DELETE"))) {
        request.content_type = type ? type : HTTP_JSON;
        request.body = foreign->salted_body.data ? buffer_str(&foreign->salted_body)
                                                 : http_body(attempt->exchange);
        request.lends_body = true;
    }
    struct buffer target = {0};
    write_target(&target, attempt->exchange);
    attempt->call = router_attempt_call(attempt, target.data, request);
    buffer_free(&target);
    free(method_text);
    free(type);
}

struct router_foreign *router_foreign_create(struct router_attempt *attempt)
{
    struct router_foreign *foreign = memory_alloc(1, sizeof(*foreign));
    foreign->attempt = attempt;
    foreign->check = (struct loop_timer){.run = on_check, .context = foreign};
    return foreign;
}

static void start_progress(struct router_foreign *foreign)
{
    struct router_attempt *attempt = foreign->attempt;
    struct foreign_limits limits = router_tuning_foreign(&attempt->thread->shared->tuning);
    struct foreign_demand demand = {
        .prompt_bytes = http_body(attempt->exchange).length,
        .max_tokens = attempt->body.max_tokens,
        .streamed = attempt->body.streamed,
        .may_go_quiet = attempt->body.may_go_quiet,
    };
    foreign_progress_start(&foreign->progress, &attempt->ticket.worker->traffic, &limits, demand,
                           foreign->moved_ms);
}

void router_foreign_start(struct router_foreign *foreign)
{
    struct router_attempt *attempt = foreign->attempt;
    foreign->is_foreign = attempt->ticket.worker->is_foreign;
    foreign->has_hidden_error = false;
    foreign->manner = UNDECIDED;
    foreign->events = (struct router_events){0};
    foreign->moved_ms = clock_now_ms();
    const char *refusal = add_salt(foreign);
    if (refusal) {
        fail(foreign, 400, NULL, refusal);
        return;
    }
    if (foreign->is_foreign && attempt->ticket.priority != ROUTER_PLAIN)
        start_progress(foreign);
    send_request(foreign);
    loop_timer_start(attempt->thread->loop, &foreign->check, ROUTER_PROBE_INTERVAL_MS);
}
