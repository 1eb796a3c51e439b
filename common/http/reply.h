/* Responses and errors, in the shape of the API that was called; and choosing a route. */
#pragma once

#include "common/base/buffer.h"
#include "common/http/api.h"
#include "common/http/server.h"

#define HTTP_JSON "application/json"

/* Why a request failed, for its client. */
struct http_problem {
    int status;
    const char *code; /* a literal such as "context_length_exceeded", or NULL */
    char param[96];   /* the field at fault, such as "messages[2].role", or empty */
    struct error error;
};

/* Fills in a problem and evaluates to false. `code` and `param` may be NULL. */
#define http_problem_set(...) error_failed(http_problem_format(__VA_ARGS__))
struct error *http_problem_format(struct http_problem *problem, int status, const char *code,
                                  const char *param, const char *format, ...) PRINTF_LIKE(5, 6);

/* The same on its way out, wherever it was made. It borrows its texts. */
struct http_error {
    int status;
    struct str message;
    const char *code;  /* or NULL */
    const char *param; /* or NULL */
};

struct http_error http_error_of(const struct http_problem *problem);
/*
 * On one line. The status decides the type, and only Anthropic's shape has the request's id.
 *
 * OpenAI:    {"error":{"message":…,"type":…,"param":…,"code":…}}
 * Anthropic: {"type":"error","error":{"type":…,"message":…},"request_id":…}
 */
void http_error_write(struct buffer *out, const struct http_error *error, enum http_api api,
                      struct str request_id);
/* The inner object of OpenAI's shape. */
void http_error_write_details(struct buffer *out, const struct http_error *error);
/* In OpenAI's shape. */
void http_problem_write(struct buffer *out, const struct http_problem *problem);

/* These two answer in the shape that the request's path calls for. */
void http_reply_error(struct http_exchange *exchange, const struct http_error *error);
void http_reply_problem(struct http_exchange *exchange, const struct http_problem *problem);
/* Sends a JSON body. A 429 or a 503 also gets Retry-After, and a 422 `x-should-retry: false`. */
void http_reply_json(struct http_exchange *exchange, int status, struct str body);

struct http_route {
    const char *method; /* GET answers HEAD too */
    const char *path;   /* a final '*' matches any rest */
    http_handler *handle;
};

/* Runs the matching route, or replies 404 or 405. */
void http_route(const struct http_route *routes, size_t route_count, void *context,
                struct http_exchange *exchange);
