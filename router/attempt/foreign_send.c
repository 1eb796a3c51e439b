#include "router/attempt/foreign_send.h"

#include <stdlib.h>

#include "common/base/log.h"
#include "common/base/memory.h"
#include "router/engines/salt.h"

/* For a Lockstep worker, which only has to list or to tokenize. */
#define PLAIN_TIMEOUT_MS 60000
#define MAX_REPLY_BYTES (256 * MIB)

static const char *const request_headers[] = {
    "accept",         "content-encoding",  "openai-beta",    "openai-organization",
    "openai-project", "anthropic-version", "anthropic-beta",
};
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

/* Some servers refuse a salt, vLLM's V0 engine among them, so with only one key none is added. */
const char *foreign_send_salt(struct router_attempt *attempt, struct buffer *salted_body)
{
    struct router_worker *worker = attempt->ticket.worker;
    struct str path = http_path(attempt->exchange);
    bool ignores_salt = str_is(str_from(worker->engine), "llama.cpp");
    bool is_shared = attempt->thread->shared->has_several_keys ||
                     (ignores_salt && (attempt->body.has_salt || worker->holds_salted_prompt));
    if (!worker->is_foreign || !may_use_cache(attempt) || !is_shared)
        return NULL;
    if (ignores_salt && str_is(path, "/v1/messages"))
        return "on this route llama.cpp would share cached prompts between clients with different "
               "API keys or cache_salt values; use /v1/chat/completions or /v1/responses";
    if (ignores_salt && attempt->body.has_salt)
        note_salted_prompt(worker);
    if (foreign_salt_write(salted_body, http_body(attempt->exchange), attempt->body.tenant,
                           ignores_salt))
        return NULL;
    buffer_free(salted_body);
    /* Those routes take a form with a recording. */
    return str_starts_with(path, STR("/v1/audio/"))
               ? NULL
               : "the request's body must be a JSON object, in uncompressed UTF-8";
}

struct http_call *foreign_send(struct router_attempt *attempt, struct foreign_sending sending,
                               size_t *body_bytes)
{
    const struct router_tuning *tuning = &attempt->thread->shared->tuning;
    bool is_foreign = attempt->ticket.worker->is_foreign;
    struct http_field fields[COUNT_OF(request_headers)];
    for (size_t i = 0; i < COUNT_OF(request_headers); i++)
        fields[i] = (struct http_field){request_headers[i],
                                        http_header(attempt->exchange, request_headers[i])};
    struct str given_type = http_header(attempt->exchange, "content-type");
    char *type = given_type.length ? memory_copy(given_type.data, given_type.length) : NULL;
    struct str method = http_method(attempt->exchange);
    char *method_text = memory_copy(method.data, method.length);
    struct http_request request = sending.request;
    request.method = str_is(method, "HEAD") ? NULL : method_text;
    request.fields = fields;
    request.field_count = COUNT_OF(fields);
    request.keeps_head = true;
    request.is_sent_once = !attempt->is_repeatable;
    request.connect_timeout_ms = is_foreign ? tuning->foreign_stall_timeout_ms : 0;
    request.silence_timeout_ms = is_foreign ? tuning->foreign_request_timeout_ms : 0;
    request.timeout_ms = is_foreign ? 0 : PLAIN_TIMEOUT_MS;
    request.max_held_bytes = MAX_REPLY_BYTES;

    struct buffer start = {0};
    struct str body =
        sending.salted_body->data ? buffer_str(sending.salted_body) : http_body(attempt->exchange);
    bool is_get = str_is(method, "GET") || str_is(method, "HEAD");
    if (!is_get && (body.length > 0 || !str_is(method, "DELETE"))) {
        request.content_type = type ? type : HTTP_JSON;
        request.body = sending.edit ? foreign_edit_apply(sending.edit, body, &start) : body;
        request.body_prefix = buffer_str(&start);
        request.lends_body = true;
    }
    struct buffer target = {0};
    write_target(&target, attempt->exchange);
    struct http_call *call =
        router_attempt_call(attempt, sending.path ? sending.path : target.data, request);
    buffer_free(&target);
    buffer_free(&start);
    free(method_text);
    free(type);
    *body_bytes = request.body_prefix.length + request.body.length;
    return call;
}

struct http_call *foreign_send_question(struct router_attempt *attempt, const char *path,
                                        struct str body, struct http_request request)
{
    request.content_type = body.length > 0 ? HTTP_JSON : NULL;
    request.body = body;
    request.timeout_ms = attempt->thread->shared->tuning.foreign_stall_timeout_ms;
    return router_attempt_call(attempt, path, request);
}
