/* A browser sends the key as a header that a script sets, so cookies are never allowed. */
#include "common/http/server/private.h"

#include "common/http/reply.h"

#define MAX_QUOTED_BYTES 200

/* The value for Access-Control-Allow-Origin, or NULL. */
static const char *permission_for(const struct http_exchange *exchange)
{
    const struct option_list *allowed = &exchange->connection->server->allowed_origins;
    struct str origin = http_header(exchange, "origin");
    for (size_t i = 0; origin.data && i < allowed->count; i++) {
        if (strcmp(allowed->items[i], "*") == 0 || str_is(origin, allowed->items[i]))
            return allowed->items[i];
    }
    return NULL;
}

void http_cors_permit(struct http_exchange *exchange)
{
    if (exchange->connection->server->allowed_origins.count == 0)
        return;
    http_add_header(exchange, "vary", STR("Origin"));
    const char *permission = permission_for(exchange);
    if (!permission)
        return;
    http_add_header(exchange, "access-control-allow-origin", str_from(permission));
    http_add_header(exchange, "access-control-expose-headers",
                    STR("x-request-id, retry-after, x-should-retry, x-resumed, request-id"));
}

bool http_cors_answer_preflight(struct http_exchange *exchange)
{
    if (!str_equal(http_method(exchange), STR("OPTIONS")))
        return false;
    struct str origin = http_header(exchange, "origin");
    struct str method = http_header(exchange, "access-control-request-method");
    if (!origin.data || !method.data)
        return false;
    if (!permission_for(exchange)) {
        struct http_problem problem;
        origin = str_take(origin, MAX_QUOTED_BYTES);
        http_problem_format(&problem, 403, "origin_not_allowed", NULL,
                            "the origin %.*s is not among --allowed-origins", STR_ARG(origin));
        http_reply_problem(exchange, &problem);
        return true;
    }
    /* A wildcard would not cover Authorization, and OpenAI's clients add many headers of theirs. */
    struct str headers = http_header(exchange, "access-control-request-headers");
    if (headers.length > 0)
        http_add_header(exchange, "access-control-allow-headers", headers);
    http_add_header(exchange, "access-control-allow-methods", method);
    http_add_header(exchange, "access-control-max-age", STR("600"));
    http_respond(exchange, 200, NULL, STR(""));
    return true;
}
