#include "router/attempt/foreign.h"

#include <ctype.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/memory.h"
#include "common/wire/delivery.h"
#include "router/attempt/blame.h"
#include "router/engines/events.h"
#include "router/engines/salt.h"
#include "router/fleet/monitor.h"
#include "router/request/job.h"
#include "router/request/skim.h"

#define MAX_ATTEMPTS 3
/* For a Lockstep worker, which only has to list or to tokenize. */
#define PLAIN_TIMEOUT_MS 60000
#define MAX_REPLY_BYTES (256 * MIB)
/* For a stream under way, which only the much longer abort timeout concerns. */
#define STREAM_CHECK_MS 1000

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

struct router_relay {
    struct router_job *job;
    int attempt_count;
    bool has_lost_worker;
    bool started; /* the client has the head */

    /* Of the present attempt. */
    bool is_foreign;
    bool has_hidden_error; /* one under the status 200 */
    struct buffer salted_body;
    enum manner manner;
    struct router_events events;
    struct foreign_share share;
    int64_t moved_ms;
    struct loop_timer check;
};

static void end_attempt(struct router_relay *relay)
{
    struct router_job *job = relay->job;
    if (job->call)
        http_call_cancel(job->call);
    job->call = NULL;
    loop_timer_stop(job->thread->loop, &relay->check);
    foreign_share_leave(&relay->share);
    buffer_free(&relay->salted_body);
}

void router_relay_destroy(struct router_relay *relay)
{
    if (relay)
        end_attempt(relay);
    free(relay);
}

bool router_relay_refuse(struct router_relay *relay, const struct http_problem *problem)
{
    if (!relay || !relay->started)
        return false;
    struct http_exchange *exchange = relay->job->exchange;
    if (relay->manner == EVENTS)
        delivery_fail(&(struct delivery){exchange, .streamed = true, .started = true}, problem);
    else
        http_stream_abort(exchange);
    return true;
}

static void fail(struct router_relay *relay, int status, const char *code, const char *message)
{
    struct http_problem problem;
    http_problem_set(&problem, status, code, NULL, "%s", message);
    router_job_fail(relay->job, &problem);
}

/*
 * A refusal has cost nothing. Nor does it multiply the load to move once from a worker that is then
 * out of use. Any other retry must be affordable, and safe to repeat.
 */
static bool may_retry(struct router_relay *relay, enum router_setback setback)
{
    struct router_job *job = relay->job;
    if (relay->started || (setback != ROUTER_UNREACHABLE && relay->attempt_count >= MAX_ATTEMPTS))
        return false;
    if (setback == ROUTER_UNREACHABLE || (setback == ROUTER_FULL && job->repeatable))
        return true;
    if (!job->repeatable)
        return false;
    /* An engine that dies says so in all its streams at once, and no budget would cover those. */
    bool is_like_a_loss = relay->has_hidden_error && !relay->has_lost_worker;
    if ((setback == ROUTER_BAD_REPLY && !is_like_a_loss) || !relay->is_foreign)
        return router_job_spend_retry(job);
    /* A request that wedges or kills engines is not to be carried round the fleet. */
    bool is_first_loss = !relay->has_lost_worker;
    relay->has_lost_worker = true;
    return is_first_loss;
}

static bool try_again(struct router_relay *relay, enum router_setback setback)
{
    struct router_job *job = relay->job;
    if (!may_retry(relay, setback))
        return false;
    end_attempt(relay);
    relay->attempt_count -= setback == ROUTER_UNREACHABLE;
    job->thread->shared->stats.retries[setback]++;
    job->deadline_ms += setback == ROUTER_UNREACHABLE ? 0 : clock_now_ms() - relay->moved_ms;
    router_job_retry(job);
    return true;
}

static void lose_worker(struct router_relay *relay, enum router_setback setback)
{
    if (try_again(relay, setback))
        return;
    if (setback == ROUTER_SILENT)
        fail(relay, 504, "worker_timeout", "the worker sent nothing for too long");
    else
        fail(relay, 502, "workers_failed",
             relay->started ? "the worker was lost in the middle of this answer"
                            : "the worker was lost before it answered");
}

static void on_check(void *context)
{
    struct router_relay *relay = context;
    struct router_job *job = relay->job;
    const struct router_worker *worker = job->ticket.worker;
    int64_t abort_ms = job->thread->shared->tuning.foreign_abort_timeout_ms;
    if (!relay->is_foreign && !worker->routable) {
        lose_worker(relay, ROUTER_NOT_READY);
    } else if (worker->traffic.evacuated && !relay->started &&
               router_dispatcher_has_other(job->thread->dispatcher, &job->ticket) &&
               try_again(relay, ROUTER_STALLED)) {
        return;
    } else if (worker->traffic.abandoned && clock_now_ms() - relay->moved_ms >= abort_ms) {
        fail(relay, 504, "worker_stalled", "the worker has stopped generating");
    } else {
        loop_timer_start(job->thread->loop, &relay->check,
                         relay->started ? STREAM_CHECK_MS : ROUTER_PROBE_INTERVAL_MS);
    }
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

static void send_bytes(struct router_relay *relay, struct str head, struct str bytes)
{
    struct router_job *job = relay->job;
    if (!relay->started) {
        char *type = pass_head(job->exchange, head);
        http_stream_start(job->exchange, type);
        free(type);
        relay->started = true;
        router_job_note_first_token(job);
    }
    http_stream_write(job->exchange, bytes);
}

static enum manner choose_manner(struct str head)
{
    struct str type = http_head_field(head, "content-type");
    if (str_starts_with(type, STR("text/event-stream")))
        return EVENTS;
    bool is_sized = http_head_field(head, "content-length").data != NULL;
    return is_sized || str_starts_with(type, STR(HTTP_JSON)) ? WHOLE : BYTES;
}

static void pass_whole(struct router_relay *relay, const struct http_result *result)
{
    struct router_job *job = relay->job;
    if (result->status == 200) {
        foreign_share_progress(&relay->share);
        router_job_note_first_token(job);
    }
    char *type = pass_head(job->exchange, result->head);
    if (strcmp(type, HTTP_JSON) == 0)
        http_reply_json(job->exchange, result->status, result->body);
    else
        http_respond(job->exchange, result->status, type, result->body);
    free(type);
    router_job_end(job, result->status);
}

/* HTTP cannot tell the end of a response from a death, if only the closing connection marks it. */
static bool ends_properly(const struct router_relay *relay, const struct http_result *result)
{
    if (relay->manner != EVENTS)
        return true;
    struct str rest = str_trim(result->body);
    if (str_ends_with(rest, STR("[DONE]")) || (relay->events.done && rest.length == 0))
        return true;
    bool needs_done = relay->job->kind->attempt != NULL;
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
static bool move_on(struct router_relay *relay, int status)
{
    struct router_job *job = relay->job;
    struct router_dispatcher *dispatcher = job->thread->dispatcher;
    bool generates = job->ticket.priority != ROUTER_PLAIN;
    if (means_full(status)) {
        if (generates)
            router_worker_note_full(job->ticket.worker);
        return (generates || router_dispatcher_has_other(dispatcher, &job->ticket)) &&
               try_again(relay, ROUTER_FULL);
    }
    if (!means_failure(status))
        return false;
    foreign_share_error(&relay->share);
    router_blame_note(&job->ticket, ROUTER_FAULT_ERROR);
    return router_dispatcher_has_untried(dispatcher, &job->ticket) &&
           try_again(relay, ROUTER_BAD_REPLY);
}

static void fail_as_reported(struct router_relay *relay, const struct foreign_error *error)
{
    struct buffer storage = {0};
    struct str message = router_skim_string(error->message, &storage);
    struct http_problem problem;
    http_problem_set(&problem, error->status, "worker_error", NULL, "the worker reports: %.*s",
                     STR_ARG(str_take(message.data ? message : error->json, KIB)));
    buffer_free(&storage);
    router_job_fail(relay->job, &problem);
}

/* That a request is bad is hard to believe once its answer has begun, or from one engine alone. */
static int judge(const struct router_relay *relay, const struct foreign_error *error)
{
    bool is_doubtful = error->may_be_mislabelled && relay->manner == EVENTS &&
                       (relay->started || relay->job->ticket.failure_count == 0);
    return is_doubtful ? 500 : error->status;
}

/* Until the client has been sent something, this is as if the engine had used the right status. */
static void take_hidden_error(struct router_relay *relay, const struct foreign_error *error,
                              struct str event)
{
    struct router_job *job = relay->job;
    job->thread->shared->stats.hidden_errors++;
    relay->has_hidden_error = true;
    int status = judge(relay, error);
    if (!relay->started && move_on(relay, status))
        return;
    if (relay->started && job->ticket.priority != ROUTER_PLAIN &&
        (means_failure(status) || means_full(status))) {
        foreign_share_error(&relay->share);
        router_blame_at_once(job->thread, &job->ticket);
    }

    if (relay->started && error->is_plain) {
        http_stream_write(job->exchange, event);
        http_stream_end(job->exchange);
        router_job_end(job, status);
    } else if (!relay->started && error->is_wrapped) {
        http_reply_json(job->exchange, error->status, error->json);
        router_job_end(job, error->status);
    } else {
        fail_as_reported(relay, error);
    }
}

static size_t on_bytes(void *context, struct str bytes)
{
    struct router_relay *relay = context;
    struct router_job *job = relay->job;
    struct str head = http_call_head(job->call);
    if (relay->manner == UNDECIDED)
        relay->manner = choose_manner(head);
    if (relay->manner == WHOLE)
        return 0;
    struct router_batch batch =
        relay->manner == EVENTS ? router_events_take(&relay->events, bytes)
                                : (struct router_batch){.length = bytes.length, .has_data = true};
    if (batch.has_data) {
        foreign_share_progress(&relay->share);
        relay->moved_ms = clock_now_ms();
        if (job->ticket.priority != ROUTER_PLAIN)
            router_blame_settle(job->thread, &job->ticket);
    }
    if (batch.length > 0)
        send_bytes(relay, head, str_take(bytes, batch.length));
    if (batch.error.status != 0)
        take_hidden_error(relay, &batch.error, batch.error_event);
    return batch.length;
}

/* In what is left of a 200. Stored state, such as a batch that failed, may well hold an error. */
static struct foreign_error find_hidden_error(const struct router_relay *relay,
                                              const struct http_result *result)
{
    if (result->status != 200 || relay->job->ticket.priority == ROUTER_PLAIN)
        return (struct foreign_error){0};
    if (relay->manner != EVENTS)
        return foreign_error_in_body(result->body);
    /* Clients drop an event that lacks its empty line, and it may be cut short. */
    struct foreign_error error = foreign_error_in_event(result->body);
    error.is_plain = error.is_wrapped = false;
    return error;
}

static void take_answer(struct router_relay *relay, const struct http_result *result)
{
    struct router_job *job = relay->job;
    int status = result->status;
    if (move_on(relay, status))
        return;

    struct foreign_error error = find_hidden_error(relay, result);
    if (status < 200 || (status >= 300 && status < 400) || status == 401 || status >= 600) {
        struct http_problem problem;
        router_job_blame_setup(&problem, status);
        router_job_fail(job, &problem);
    } else if (error.status != 0) {
        take_hidden_error(relay, &error, STR(""));
    } else if (!ends_properly(relay, result)) {
        lose_worker(relay, ROUTER_CUT);
    } else if (relay->started) {
        http_stream_write(job->exchange, result->body);
        http_stream_end(job->exchange);
        router_job_end(job, 200);
    } else {
        pass_whole(relay, result);
    }
}

static void on_call_done(void *context, const struct http_result *result)
{
    struct router_relay *relay = context;
    struct router_job *job = relay->job;
    job->call = NULL;
    if (result->outcome == HTTP_ANSWERED) {
        take_answer(relay, result);
    } else if (relay->events.done) {
        http_stream_end(job->exchange);
        router_job_end(job, 200);
    } else if (result->outcome == HTTP_TIMED_OUT) {
        lose_worker(relay, ROUTER_SILENT);
    } else if (job->route == ROUTER_ROUTE_OTHER && relay->manner == EVENTS && !relay->started) {
        /* vLLM refuses a bad request for a streamed response so. It may well be alive. */
        router_blame_note(&job->ticket, ROUTER_FAULT_ERROR);
        lose_worker(relay, ROUTER_CUT);
    } else {
        router_worker_fail(job->ticket.worker, result->failure);
        lose_worker(relay, result->outcome == HTTP_UNREACHABLE ? ROUTER_UNREACHABLE : ROUTER_CUT);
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
static bool may_use_cache(const struct router_job *job)
{
    return job->ticket.priority != ROUTER_PLAIN ||
           (job->route == ROUTER_ROUTE_OTHER && job->body.has_prompt);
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
static const char *add_salt(struct router_relay *relay)
{
    struct router_job *job = relay->job;
    struct router_worker *worker = job->ticket.worker;
    struct str path = http_path(job->exchange);
    bool ignores_salt = str_is(str_from(worker->engine), "llama.cpp");
    bool is_shared = job->thread->shared->has_several_keys ||
                     (ignores_salt && (job->body.has_salt || worker->holds_salted_prompt));
    if (!relay->is_foreign || !may_use_cache(job) || !is_shared)
        return NULL;
    if (ignores_salt && str_is(path, "/v1/messages"))
        return "on this route llama.cpp would share cached prompts between clients with different "
               "API keys or cache_salt values; use /v1/chat/completions or /v1/responses";
    if (ignores_salt && job->body.has_salt)
        note_salted_prompt(worker);
    if (foreign_salt_write(&relay->salted_body, http_body(job->exchange), job->body.tenant,
                           ignores_salt))
        return NULL;
    buffer_free(&relay->salted_body);
    /* Those routes take a form with a recording. */
    return str_starts_with(path, STR("/v1/audio/"))
               ? NULL
               : "the request's body must be a JSON object, in uncompressed UTF-8";
}

static void send_request(struct router_relay *relay)
{
    struct router_job *job = relay->job;
    const struct router_tuning *tuning = &job->thread->shared->tuning;
    struct http_field fields[COUNT_OF(request_headers)];
    for (size_t i = 0; i < COUNT_OF(request_headers); i++)
        fields[i] =
            (struct http_field){request_headers[i], http_header(job->exchange, request_headers[i])};
    struct str given_type = http_header(job->exchange, "content-type");
    char *type = given_type.length ? memory_copy(given_type.data, given_type.length) : NULL;
    struct str method = http_method(job->exchange);
    char *method_text = memory_copy(method.data, method.length);
    struct http_request request = {
        .method = str_is(method, "HEAD") ? NULL : method_text,
        .fields = fields,
        .field_count = COUNT_OF(fields),
        .keeps_head = true,
        .is_sent_once = !job->repeatable,
        .connect_timeout_ms = relay->is_foreign ? tuning->foreign_stall_timeout_ms : 0,
        .silence_timeout_ms = relay->is_foreign ? tuning->foreign_request_timeout_ms : 0,
        .timeout_ms = relay->is_foreign ? 0 : PLAIN_TIMEOUT_MS,
        .max_held_bytes = MAX_REPLY_BYTES,
        .data = on_bytes,
        .done = on_call_done,
        .context = relay,
    };
    bool is_get = str_is(method, "GET") || str_is(method, "HEAD");
    if (!is_get && (http_body(job->exchange).length > 0 || !str_is(method, "DELETE"))) {
        request.content_type = type ? type : HTTP_JSON;
        request.body =
            relay->salted_body.data ? buffer_str(&relay->salted_body) : http_body(job->exchange);
        request.lends_body = true;
    }
    struct buffer target = {0};
    write_target(&target, job->exchange);
    router_job_call(job, target.data, request);
    buffer_free(&target);
    free(method_text);
    free(type);
}

void router_relay_attempt(struct router_job *job)
{
    if (!job->relay) {
        job->relay = memory_alloc(1, sizeof(*job->relay));
        job->relay->job = job;
        job->relay->check = (struct loop_timer){.run = on_check, .context = job->relay};
    }
    struct router_relay *relay = job->relay;
    relay->attempt_count++;
    relay->is_foreign = job->ticket.worker->is_foreign;
    relay->has_hidden_error = false;
    relay->manner = UNDECIDED;
    relay->events = (struct router_events){0};
    relay->moved_ms = clock_now_ms();
    const char *refusal = add_salt(relay);
    if (refusal) {
        fail(relay, 400, NULL, refusal);
        return;
    }
    if (relay->is_foreign && job->ticket.priority != ROUTER_PLAIN)
        relay->share =
            foreign_traffic_join(&job->ticket.worker->traffic, http_body(job->exchange).length,
                                 job->body.streamed     ? 0
                                 : job->body.max_tokens ? job->body.max_tokens
                                                        : FOREIGN_UNCAPPED);
    send_request(relay);
    loop_timer_start(job->thread->loop, &relay->check, ROUTER_PROBE_INTERVAL_MS);
}
