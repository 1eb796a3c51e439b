#include "common/http/reply.h"

#include <stdio.h>

#include "common/base/json.h"

#define MAX_QUOTED_BYTES 200

struct error *http_problem_format(struct http_problem *problem, int status, const char *code,
                                  const char *param, const char *format, ...)
{
    /* The arguments may point into the problem, so it changes only once they are read. */
    struct http_problem filled = {.status = status, .code = code};
    snprintf(filled.param, sizeof(filled.param), "%s", param ? param : "");

    struct buffer message = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_format_list(&message, format, arguments);
    va_end(arguments);
    error_format(&filled.error, "%s", buffer_str(&message).data);
    buffer_free(&message);

    *problem = filled;
    return &problem->error;
}

static const char *openai_type_of(int status)
{
    switch (status) {
    case 401:
        return "authentication_error";
    case 403:
        return "permission_error";
    case 429:
        return "rate_limit_error";
    default:
        return status >= 500 ? "server_error" : "invalid_request_error";
    }
}

static const char *anthropic_type_of(int status)
{
    switch (status) {
    case 404:
    case 410:
        return "not_found_error";
    case 413:
        return "request_too_large";
    case 503:
        return "overloaded_error";
    case 504:
        return "timeout_error";
    default:
        return status >= 500 ? "api_error" : openai_type_of(status);
    }
}

struct http_error http_error_of(const struct http_problem *problem)
{
    return (struct http_error){problem->status, str_from(problem->error.message), problem->code,
                               problem->param[0] ? problem->param : NULL};
}

void http_error_write_details(struct buffer *out, const struct http_error *error)
{
    buffer_append(out, STR("{\"message\":"));
    json_write_string(out, error->message);
    json_write_text_member(out, "type", openai_type_of(error->status));
    json_write_text_member(out, "param", error->param);
    json_write_text_member(out, "code", error->code);
    buffer_append_byte(out, '}');
}

void http_error_write(struct buffer *out, const struct http_error *error, enum http_api api,
                      struct str request_id)
{
    if (api == HTTP_API_OPENAI) {
        buffer_append(out, STR("{\"error\":"));
        http_error_write_details(out, error);
    } else {
        buffer_format(out, "{\"type\":\"error\",\"error\":{\"type\":\"%s\",\"message\":",
                      anthropic_type_of(error->status));
        json_write_string(out, error->message);
        if (str_is(str_from(error->code), HTTP_CODE_NO_THREADS))
            buffer_append(out, STR(",\"details\":{\"error_code\":\"" HTTP_CODE_NO_THREADS "\"}"));
        buffer_append(out, STR("},\"request_id\":"));
        json_write_string(out, request_id);
    }
    buffer_append_byte(out, '}');
}

void http_problem_write(struct buffer *out, const struct http_problem *problem)
{
    struct http_error error = http_error_of(problem);
    http_error_write(out, &error, HTTP_API_OPENAI, STR(""));
}

void http_reply_error(struct http_exchange *exchange, const struct http_error *error)
{
    struct buffer body = {0};
    http_error_write(&body, error, http_api_of_path(http_path(exchange)),
                     http_request_id(exchange));
    http_reply_json(exchange, error->status, buffer_str(&body));
    buffer_free(&body);
}

void http_reply_problem(struct http_exchange *exchange, const struct http_problem *problem)
{
    struct http_error error = http_error_of(problem);
    http_reply_error(exchange, &error);
}

void http_reply_json(struct http_exchange *exchange, int status, struct str body)
{
    if (status == 429 || status == 503)
        http_add_header(exchange, "retry-after", STR("1"));
    /* OpenAI's and Anthropic's clients obey this header over their own rules for retrying. */
    if (status == 422)
        http_add_header(exchange, "x-should-retry", STR("false"));
    http_respond(exchange, status, HTTP_JSON, body);
}

static bool path_matches(const struct http_route *route, struct str path)
{
    struct str pattern = str_from(route->path);
    if (str_ends_with(pattern, STR("*")))
        return str_starts_with(path, str_take(pattern, pattern.length - 1));
    return str_equal(path, pattern);
}

static bool is_get(const struct http_route *route)
{
    return strcmp(route->method, "GET") == 0;
}

static void refuse_route(const struct http_route *routes, size_t route_count,
                         struct http_exchange *exchange)
{
    struct buffer allowed = {0};
    for (size_t i = 0; i < route_count; i++) {
        if (path_matches(&routes[i], http_path(exchange)))
            buffer_format(&allowed, "%s%s%s", allowed.length ? ", " : "", routes[i].method,
                          is_get(&routes[i]) ? ", HEAD" : "");
    }

    struct str method = str_take(http_method(exchange), MAX_QUOTED_BYTES);
    struct str path = str_take(http_path(exchange), MAX_QUOTED_BYTES);
    struct http_problem problem;
    if (allowed.length == 0 && (str_starts_with(path, STR("/v1/responses/")) ||
                                str_starts_with(path, STR("/v1/conversations")))) {
        http_problem_format(&problem, 404, "unknown_url", NULL,
                            "this server stores no responses or conversations, so it cannot fetch, "
                            "cancel, compact or delete one; keep each response's `output`, and "
                            "send it back in `input`");
    } else if (allowed.length == 0) {
        http_problem_format(&problem, 404, "unknown_url", NULL, "there is no route for %.*s %.*s",
                            STR_ARG(method), STR_ARG(path));
    } else {
        http_problem_format(&problem, 405, "method_not_allowed", NULL, "%.*s takes %s, not %.*s",
                            STR_ARG(path), allowed.data, STR_ARG(method));
        http_add_header(exchange, "allow", buffer_str(&allowed));
    }
    http_reply_problem(exchange, &problem);
    buffer_free(&allowed);
}

void http_route(const struct http_route *routes, size_t route_count, void *context,
                struct http_exchange *exchange)
{
    struct str method = http_method(exchange);
    for (const struct http_route *route = routes; route < routes + route_count; route++) {
        if (path_matches(route, http_path(exchange)) &&
            (str_is(method, route->method) || (is_get(route) && str_is(method, "HEAD")))) {
            route->handle(context, exchange);
            return;
        }
    }
    refuse_route(routes, route_count, exchange);
}
