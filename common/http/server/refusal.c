#include "common/http/server/private.h"

#include <strings.h>

#include "common/http/reply.h"

/* A browser cannot send the key when it opens a page. The page holds no data, and asks for it. */
static bool is_for_page(const struct http_exchange *exchange)
{
    struct str method = http_method(exchange);
    return str_is(http_path(exchange), "/") && (str_is(method, "GET") || str_is(method, "HEAD"));
}

/* Its time depends on the length of what was given, and on no byte of the key. */
static bool is_the_key(struct str given, struct str key)
{
    volatile size_t difference = given.length ^ key.length;
    for (size_t i = 0; i < given.length && key.length > 0; i++)
        difference |= (unsigned char)(given.data[i] ^ key.data[i % key.length]);
    return difference == 0;
}

/* Its data is NULL if the request has none. */
static struct str bearer_token(const h2o_req_t *request)
{
    ssize_t index = h2o_find_header(&request->headers, H2O_TOKEN_AUTHORIZATION, -1);
    if (index < 0)
        return (struct str){0};
    h2o_iovec_t value = request->headers.entries[index].value;
    struct str token = str_trim((struct str){value.base, value.len});
    struct str scheme = str_split(&token, ' ');
    bool is_bearer = scheme.length == 6 && strncasecmp(scheme.data, "bearer", 6) == 0;
    return is_bearer ? str_trim(token) : (struct str){0};
}

/* Likewise. Anthropic's clients send their key so. */
static struct str header_key(const h2o_req_t *request)
{
    ssize_t index = h2o_find_header_by_str(&request->headers, H2O_STRLIT("x-api-key"), -1);
    if (index < 0)
        return (struct str){0};
    h2o_iovec_t value = request->headers.entries[index].value;
    return str_trim((struct str){value.base, value.len});
}

static const struct tenant *find_key(const struct http_server *server, struct str given)
{
    const struct tenant *found = NULL;
    /* Every key is compared, so that the time does not tell which one matched. */
    for (size_t i = 0; i < server->api_keys.count && given.length <= HTTP_MAX_KEY_BYTES; i++)
        if (is_the_key(given, str_from(server->api_keys.items[i])))
            found = &server->tenants[i];
    return found;
}

/* A client may send both headers, one of them with a placeholder or a key for another service. */
const struct tenant *http_find_tenant(const struct http_server *server, const h2o_req_t *request)
{
    static const struct tenant anybody;
    if (server->api_keys.count == 0)
        return &anybody;
    const struct tenant *bearer = find_key(server, bearer_token(request));
    return bearer ? bearer : find_key(server, header_key(request));
}

struct tenant http_tenant(const struct http_exchange *exchange)
{
    return exchange->tenant;
}

static bool check_key(struct http_exchange *exchange, struct http_problem *problem)
{
    const struct tenant *tenant = http_find_tenant(exchange->connection->server, exchange->request);
    if (tenant) {
        exchange->tenant = *tenant;
        return true;
    }
    http_add_header(exchange, "www-authenticate", STR("Bearer"));
    bool is_given = bearer_token(exchange->request).data || header_key(exchange->request).data;
    return http_problem_set(problem, 401, "invalid_api_key", NULL, "%s",
                            is_given ? "the API key is not correct"
                                     : "an API key is required, as \"Authorization: Bearer KEY\" "
                                       "or \"x-api-key: KEY\"");
}

static bool check_head_size(const struct http_exchange *exchange, struct http_problem *problem)
{
    const h2o_req_t *request = exchange->request;
    size_t bytes = request->input.path.len + request->authority.len;
    for (size_t i = 0; i < request->headers.size; i++)
        bytes += request->headers.entries[i].name->len + request->headers.entries[i].value.len;
    return (bytes <= HTTP_MAX_HEAD_BYTES && exchange->connection->missing != MISSING_HEAD) ||
           http_problem_set(problem, 431, "request_too_large", NULL,
                            "the URL and the headers are over the limit of %zu bytes",
                            HTTP_MAX_HEAD_BYTES);
}

/* A head that is merely too large is left to check_head_size(). */
static bool check_framing(const struct http_connection *connection, struct http_problem *problem)
{
    const struct http_reader *reader = &connection->framing;
    return !connection->is_at_fault || (reader->is_too_large && !reader->has_head) ||
           http_problem_set(problem, 400, NULL, NULL, "bad HTTP request: it has %s", reader->fault);
}

static size_t body_limit(const struct http_server *server, struct str path)
{
    bool large = server->large_body_path && str_is(path, server->large_body_path);
    return server->max_body_bytes + (large ? server->large_body_extra_bytes : 0);
}

static bool too_large(size_t bytes, bool exact, size_t limit, struct http_problem *problem)
{
    return http_problem_set(problem, 413, "request_too_large", NULL,
                            "the request body is %s%zu bytes, over the limit of %zu bytes "
                            "(--max-body-size)",
                            exact ? "" : "at least ", bytes, limit);
}

static bool check_request(struct http_connection *connection, struct http_exchange *exchange,
                          struct http_problem *problem)
{
    const struct http_server *server = connection->server;
    bool is_whole = connection->missing == MISSING_NOTHING;
    bool is_probe = is_whole && http_request_is_probe(exchange);
    bool is_open = is_probe || (is_whole && is_for_page(exchange));
    if (!is_probe && !http_accept_admit(connection))
        return http_problem_set(problem, 503, "too_many_connections", NULL,
                                "the server is at its limit of %zu connections",
                                server->acceptor.limit);
    if (!check_head_size(exchange, problem) || (!is_open && !check_key(exchange, problem)))
        return false;
    size_t bytes = http_body(exchange).length, limit = body_limit(server, http_path(exchange));
    if (bytes > limit)
        return too_large(bytes, true, limit, problem);
    if (!is_whole || (!is_open && !http_intake_hold(connection)))
        return http_problem_set(problem, 503, "too_many_bytes", NULL,
                                "the server is at its limit of %zu bytes of requests in memory "
                                "(--max-buffered-bodies)",
                                server->max_buffered_bytes);
    return true;
}

bool http_refuse(struct http_connection *connection, struct http_exchange *exchange)
{
    struct http_problem problem;
    if (!connection->is_at_fault && http_cors_answer_preflight(exchange))
        return true;
    if (check_framing(connection, &problem) && check_request(connection, exchange, &problem))
        return false;
    http_reply_problem(exchange, &problem);
    return true;
}

/*
 * The Content-Length of a request that h2o refused, or SIZE_MAX. h2o leaves it out of the parsed
 * headers, but the head still starts its input, with the names now in lower case.
 */
static size_t declared_length(const struct http_connection *connection)
{
    struct str rest = {connection->socket->input->bytes, connection->socket->input->size};
    rest = str_trim(rest);
    for (struct str line; (line = str_trim(str_split(&rest, '\n'))).length > 0;) {
        struct str name = str_split(&line, ':'), value = str_trim(line);
        if (str_is(name, "content-length"))
            return h2o_strtosize(value.data, value.length);
    }
    return SIZE_MAX;
}

static void describe_h2o_error(h2o_req_t *request, struct str text, struct http_problem *problem)
{
    if (request->res.status != 413) {
        http_problem_format(problem, request->res.status, NULL, NULL, "bad HTTP request: %.*s",
                            STR_ARG(text));
        return;
    }
    const struct http_connection *connection = http_connection_of(request);
    const struct http_server *server = connection->server;
    struct str path = {request->path_normalized.base, request->path_normalized.len};
    size_t declared = declared_length(connection);
    bool exact = declared != SIZE_MAX;
    too_large(exact ? declared : server->config.max_request_entity_size, exact,
              body_limit(server, path), problem);
}

/* h2o sends each of its errors whole, in one piece of plain text; or in none, for HEAD. */
static void send_as_problem(h2o_ostream_t *stream, h2o_req_t *request, h2o_iovec_t *pieces,
                            size_t piece_count, h2o_send_state_t state)
{
    struct http_problem problem;
    describe_h2o_error(request, piece_count ? (struct str){pieces->base, pieces->len} : STR(""),
                       &problem);
    /* No handler sees this request, so its exchange lasts only for these lines. */
    struct http_exchange exchange = {.request = request, .connection = http_connection_of(request)};
    http_request_identify(&exchange);
    struct buffer json = {0};
    struct http_error error = http_error_of(&problem);
    http_error_write(&json, &error, http_api_of_path(http_path(&exchange)), exchange.id);
    h2o_iovec_t body = h2o_strdup(&request->pool, json.data, json.length);
    buffer_free(&json);

    request->res.content_length = body.len;
    h2o_set_header(&request->pool, &request->res.headers, H2O_TOKEN_CONTENT_TYPE,
                   H2O_STRLIT(HTTP_JSON), 1);
    exchange.body_bytes_sent = piece_count ? body.len : 0;
    http_cors_permit(&exchange);
    http_access_begin(&exchange);
    http_access_end(&exchange);
    /* The client is likely still sending its body, and a reset would hide this answer. */
    http_connection_linger(exchange.connection);
    h2o_ostream_send_next(stream, request, &body, piece_count ? 1 : 0, state);
}

static void on_h2o_error(h2o_filter_t *filter, h2o_req_t *request, h2o_ostream_t **slot)
{
    (void)filter;
    h2o_ostream_t *stream = h2o_add_ostream(request, sizeof(*stream), slot);
    stream->do_send = send_as_problem;
    request->http1_is_persistent = 0;
    h2o_setup_next_ostream(request, &stream->next);
}

void http_refusal_register(h2o_hostconf_t *host)
{
    /* Every path has a handler, so only what h2o refuses before routing comes this way. */
    h2o_create_filter(&host->fallback_path, sizeof(h2o_filter_t))->on_setup_ostream = on_h2o_error;
}
