#include "router/attempt/foreign_reply.h"

#include <ctype.h>
#include <stdlib.h>

#include "common/base/memory.h"
#include "router/request/skim.h"

static const char *const response_headers[] = {
    "retry-after",
    "x-should-retry",
    "content-disposition",
    "content-encoding",
};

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

void foreign_reply_bytes(struct router_foreign *foreign, struct str head, bool are_events,
                         struct str bytes)
{
    struct router_attempt *attempt = foreign->attempt;
    if (bytes.length == 0)
        return;
    if (!foreign->is_shown && (foreign->stream.continuation || foreign->stream.replay))
        attempt->ticket.fingerprint = foreign->stream.fingerprint;
    foreign->is_shown = true;
    attempt->quiet_since_ms = foreign->moved_ms;
    if (!attempt->delivery.started) {
        char *type = pass_head(attempt->exchange, head);
        http_stream_start(attempt->exchange, type);
        free(type);
        attempt->delivery.started = true;
        attempt->delivery.streamed = are_events;
    }
    router_attempt_note_first_token(attempt);
    if (are_events)
        delivery_stream(&attempt->delivery, bytes);
    else
        http_stream_write(attempt->exchange, bytes);
}

void foreign_reply_output(struct router_foreign *foreign, struct str head)
{
    struct buffer *out = &foreign->stream.out;
    foreign_reply_bytes(foreign, head, true, buffer_str(out));
    buffer_truncate(out, 0);
    if (out->capacity > KIB)
        buffer_free(out);
}

void foreign_reply_end(struct router_attempt *attempt)
{
    if (attempt->delivery.started)
        http_stream_end(attempt->exchange);
    else
        http_respond(attempt->exchange, 200, "text/event-stream", STR(""));
    attempt->hooks->finish(attempt, 200);
}

/* llama.cpp speaks OpenAI's errors on Anthropic's routes too, and every engine's 404 is its own. */
static bool is_misshapen(const struct router_attempt *attempt, int status, struct str body)
{
    return status >= 400 && http_api_of_path(http_path(attempt->exchange)) == HTTP_API_ANTHROPIC &&
           !router_skim_is(router_skim_member(router_skim_object(body), STR("type")), STR("error"));
}

void foreign_reply_json(struct router_attempt *attempt, int status, struct str body)
{
    if (is_misshapen(attempt, status, body)) {
        struct buffer storage = {0};
        struct str message = router_skim_string(foreign_error_in_body(body).message, &storage);
        struct http_error error = {status, .message = message.data ? message : str_take(body, KIB)};
        http_reply_error(attempt->exchange, &error);
        buffer_free(&storage);
    } else {
        http_reply_json(attempt->exchange, status, body);
    }
    attempt->hooks->finish(attempt, status);
}

void foreign_reply_whole(struct router_attempt *attempt, const struct http_result *result)
{
    if (attempt->delivery.started) {
        struct http_problem problem;
        http_problem_set(&problem, result->status >= 400 ? result->status : 502, "worker_error",
                         NULL, "the worker answered HTTP %d and no stream: %.*s", result->status,
                         STR_ARG(str_take(result->body, KIB)));
        router_attempt_fail(attempt, &problem);
        return;
    }
    if (result->status == 200)
        router_attempt_note_first_token(attempt);
    char *type = pass_head(attempt->exchange, result->head);
    if (strcmp(type, HTTP_JSON) == 0 || is_misshapen(attempt, result->status, result->body)) {
        foreign_reply_json(attempt, result->status, result->body);
    } else {
        http_respond(attempt->exchange, result->status, type, result->body);
        attempt->hooks->finish(attempt, result->status);
    }
    free(type);
}

void foreign_reply_error(struct router_attempt *attempt, const struct foreign_error *error)
{
    struct buffer storage = {0};
    struct str message = router_skim_string(error->message, &storage);
    struct http_problem problem;
    http_problem_set(&problem, error->status, "worker_error", NULL, "the worker reports: %.*s",
                     STR_ARG(str_take(message.data ? message : error->json, KIB)));
    buffer_free(&storage);
    router_attempt_fail(attempt, &problem);
}
