/*
 * Writes gather in `waiting`. At the end of the loop's turn, or when the send before them is done,
 * they go to h2o as one send. So the calls that a handler makes never enter h2o's connection code,
 * and cannot come back to the handler as a closed connection or a next request.
 */
#include "common/http/server/private.h"

#include <sys/epoll.h>

/* A client that reads may fall this far behind for a moment: one event can be megabytes. */
#define BACKLOG_BYTES MIB
#define BACKLOG_GRACE_MS 2000
#define MAX_BACKLOG_BYTES (64 * MIB)
/* Left free at the start of `waiting`, for the line before a chunk. */
#define SIZE_LINE_BYTES (2 * sizeof(size_t) + 2)
/* A stream keeps its buffers between events, unless one event has made them larger than this. */
#define MAX_KEPT_BYTES (4 * KIB)

static void append_body(struct http_exchange *exchange, struct str bytes)
{
    if (exchange->waiting.length == 0)
        buffer_extend(&exchange->waiting, SIZE_LINE_BYTES);
    buffer_append(&exchange->waiting, bytes);
}

/*
 * Chunks are framed here because h2o's own filter holds the head back until there is data. One
 * piece makes one TLS record, and printf is avoided since every streamed event comes this way.
 */
static h2o_iovec_t frame_in_flight(struct http_exchange *exchange)
{
    struct buffer *bytes = &exchange->in_flight;
    if (bytes->length == 0)
        buffer_extend(bytes, SIZE_LINE_BYTES);
    size_t start = SIZE_LINE_BYTES, size = bytes->length - start;
    exchange->body_bytes_sent += size;
    if (exchange->chunked && size > 0) {
        bytes->data[--start] = '\n';
        bytes->data[--start] = '\r';
        for (; size > 0; size /= 16)
            bytes->data[--start] = "0123456789abcdef"[size % 16];
        buffer_append(bytes, STR("\r\n"));
    }
    if (exchange->chunked && exchange->ended && !exchange->aborted)
        buffer_append(bytes, STR("0\r\n\r\n"));
    return h2o_iovec_init(bytes->data + start, bytes->length - start);
}

static void send_waiting(struct http_exchange *exchange)
{
    h2o_req_t *request = exchange->request;
    const struct http_connection *connection = exchange->connection;
    if (connection->server->draining || !connection->admitted || connection->cut ||
        exchange->aborted)
        request->http1_is_persistent = 0;
    if (!exchange->head_sent)
        h2o_start_response(request, &exchange->generator);

    struct buffer sent = exchange->in_flight;
    exchange->in_flight = exchange->waiting;
    exchange->waiting = sent;
    buffer_truncate(&exchange->waiting, 0);

    h2o_iovec_t piece = frame_in_flight(exchange);
    /*
     * Given nothing at all, h2o would free the request before it returns. An empty piece after the
     * head, though, would leave it waiting to write.
     */
    size_t count = piece.len > 0 || exchange->head_sent ? 1 : 0;
    exchange->head_sent = exchange->sending = true;
    h2o_send(request, &piece, count,
             exchange->ended ? H2O_SEND_STATE_FINAL : H2O_SEND_STATE_IN_PROGRESS);
}

static void on_flush(h2o_timeout_entry_t *entry)
{
    send_waiting(CONTAINER_OF(entry, struct http_exchange, flush));
}

static void flush_soon(struct http_exchange *exchange)
{
    struct http_server *server = exchange->connection->server;
    /* With bytes dropped, the response must not end as if it were whole. */
    if (exchange->backlog == BACKLOG_OVERFLOWED && !exchange->connection->cut)
        return;
    if (!exchange->sending && !h2o_timeout_is_linked(&exchange->flush))
        h2o_timeout_link(server->evloop, &server->end_of_turn, &exchange->flush);
}

static void on_sent(h2o_generator_t *generator, h2o_req_t *request)
{
    (void)request;
    struct http_exchange *exchange = CONTAINER_OF(generator, struct http_exchange, generator);
    exchange->sending = false;
    if (exchange->in_flight.capacity > MAX_KEPT_BYTES)
        buffer_free(&exchange->in_flight);
    if (exchange->backlog == BACKLOG_LARGE) {
        exchange->backlog = BACKLOG_SMALL;
        loop_timer_stop(exchange->connection->server->loop, &exchange->backlog_deadline);
    }
    if (exchange->waiting.length > 0 || exchange->ended)
        flush_soon(exchange);
}

static void mark_ended(struct http_exchange *exchange)
{
    struct http_server *server = exchange->connection->server;
    exchange->ended = true;
    server->unsent_count++;
    loop_watch_stop(server->loop, &exchange->hang_up);
    /* What is left cannot grow, and the kernel's timeout covers a client that never takes it. */
    if (exchange->backlog == BACKLOG_LARGE)
        loop_timer_stop(server->loop, &exchange->backlog_deadline);
}

static void report_gone(struct http_exchange *exchange)
{
    if (exchange->ended)
        return;
    http_access_fail(exchange, "client_left");
    mark_ended(exchange);
    if (exchange->gone)
        exchange->gone(exchange->gone_context);
}

void http_exchange_abandon(struct http_exchange *exchange)
{
    http_access_fail(exchange, "client_left");
    if (!exchange->started)
        exchange->request->res = (h2o_res_t){.status = 500, .reason = ""}; /* never arrives */
    exchange->started = true;
    exchange->request->http1_is_persistent = 0;
    buffer_free(&exchange->waiting);
    flush_soon(exchange);
    report_gone(exchange);
}

static void on_hang_up(void *context, uint32_t epoll_events)
{
    (void)epoll_events;
    struct http_exchange *exchange = context;
    http_connection_cut(exchange->connection);
}

/* The client has left, or has sent its next request early. Only a hang-up matters from here on. */
static void on_early_input(h2o_socket_t *socket, const char *failure)
{
    (void)failure;
    struct http_connection *connection = socket->on_close.data;
    struct http_exchange *exchange = connection->exchange;
    h2o_socket_read_stop(socket);
    if (!exchange->ended && !loop_watch_start(connection->server->loop, &exchange->hang_up,
                                              h2o_socket_get_fd(socket), EPOLLRDHUP))
        http_connection_cut(connection);
}

static void on_backlog_deadline(void *context)
{
    struct http_exchange *exchange = context;
    http_access_fail(exchange, "client_too_slow");
    /* That frees the megabytes that the kernel holds for this client too. */
    http_connection_reset_when_closed(exchange->connection);
    http_connection_cut(exchange->connection);
}

static void on_dispose(void *context)
{
    struct http_exchange *exchange = context;
    struct http_server *server = exchange->connection->server;
    report_gone(exchange);
    http_access_end(exchange);
    server->unsent_count--;
    h2o_socket_read_stop(exchange->connection->socket);
    h2o_socket_dont_read(exchange->connection->socket, 0);
    h2o_timeout_unlink(&exchange->flush);
    loop_timer_stop(server->loop, &exchange->backlog_deadline);
    buffer_free(&exchange->waiting);
    buffer_free(&exchange->in_flight);
    http_connection_set_exchange(exchange->connection, NULL);
}

void http_exchange_begin(h2o_req_t *request)
{
    struct http_connection *connection = http_connection_of(request);
    struct http_server *server = connection->server;
    struct http_exchange *exchange =
        h2o_mem_alloc_shared(&request->pool, sizeof(*exchange), on_dispose);
    *exchange = (struct http_exchange){
        .request = request,
        .connection = connection,
        .generator = {.proceed = on_sent},
        .hang_up = {.run = on_hang_up, .context = exchange},
        .backlog_deadline = {.run = on_backlog_deadline, .context = exchange},
        .flush = {.cb = on_flush},
    };
    http_connection_set_exchange(connection, exchange);
    http_request_identify(exchange);
    http_cors_permit(exchange);
    http_access_begin(exchange);

    /* A socket that is shut down still yields the requests that had arrived. */
    if (connection->cut)
        http_exchange_abandon(exchange);
    else if (!http_refuse(connection, exchange))
        server->handler(server->context, exchange);
    if (exchange->ended)
        return;

    assert(exchange->gone && "a handler that answers later must call http_on_gone()");
    /* h2o has just stopped watching the socket. Undone in the same turn, that costs no system call.
     */
    h2o_socket_dont_read(connection->socket, 1);
    h2o_socket_read_start(connection->socket, on_early_input);
}

void http_on_gone(struct http_exchange *exchange, void (*gone)(void *context), void *context)
{
    exchange->gone = gone;
    exchange->gone_context = context;
}

void http_add_header(struct http_exchange *exchange, const char *name, struct str value)
{
    h2o_req_t *request = exchange->request;
    size_t name_length = strlen(name);
    if (exchange->started ||
        h2o_find_header_by_str(&request->res.headers, name, name_length, -1) >= 0)
        return;
    h2o_iovec_t copy = h2o_strdup(&request->pool, value.data ? value.data : "", value.length);
    for (size_t i = 0; i < copy.len; i++) {
        if ((unsigned char)copy.base[i] < ' ' || copy.base[i] == '\x7F')
            copy.base[i] = ' ';
    }
    h2o_add_header_by_str(&request->pool, &request->res.headers,
                          h2o_strdup(&request->pool, name, name_length).base, name_length, 1, NULL,
                          copy.base, copy.len);
}

static const char *reason_of(int status)
{
    static const struct {
        int status;
        const char *reason;
    } reasons[] = {
        {200, "OK"},
        {400, "Bad Request"},
        {401, "Unauthorized"},
        {403, "Forbidden"},
        {404, "Not Found"},
        {405, "Method Not Allowed"},
        {413, "Content Too Large"},
        {422, "Unprocessable Content"},
        {429, "Too Many Requests"},
        {431, "Request Header Fields Too Large"},
        {500, "Internal Server Error"},
        {502, "Bad Gateway"},
        {503, "Service Unavailable"},
        {504, "Gateway Timeout"},
    };
    for (size_t i = 0; i < COUNT_OF(reasons); i++) {
        if (reasons[i].status == status)
            return reasons[i].reason;
    }
    return "";
}

static void start_response(struct http_exchange *exchange, int status, const char *content_type)
{
    assert(!exchange->started && status >= 200 && status <= 999);
    if (content_type)
        http_add_header(exchange, "content-type", str_from(content_type));
    exchange->request->res.status = status;
    exchange->request->res.reason = reason_of(status);
    exchange->started = true;
    flush_soon(exchange);
}

static bool wants_body(const struct http_exchange *exchange)
{
    return !str_equal(http_method(exchange), STR("HEAD"));
}

void http_respond(struct http_exchange *exchange, int status, const char *content_type,
                  struct str body)
{
    if (exchange->ended)
        return;
    start_response(exchange, status, content_type);
    exchange->request->res.content_length = body.length;
    if (wants_body(exchange))
        append_body(exchange, body);
    mark_ended(exchange);
}

void http_stream_start(struct http_exchange *exchange, const char *content_type)
{
    if (exchange->ended)
        return;
    http_add_header(exchange, "cache-control", STR("no-cache"));
    http_add_header(exchange, "x-accel-buffering", STR("no"));
    if (exchange->request->version >= 0x101) {
        http_add_header(exchange, "transfer-encoding", STR("chunked"));
        exchange->chunked = wants_body(exchange);
    } else {
        exchange->request->http1_is_persistent = 0; /* in HTTP/1.0, closing marks the end */
    }
    start_response(exchange, 200, content_type);
}

/* The cut always waits for a timer, because `gone` must not run inside a write. */
static void watch_backlog(struct http_exchange *exchange)
{
    struct loop *loop = exchange->connection->server->loop;
    if (exchange->waiting.length >= MAX_BACKLOG_BYTES) {
        exchange->backlog = BACKLOG_OVERFLOWED;
        buffer_free(&exchange->waiting);
        loop_timer_start(loop, &exchange->backlog_deadline, 0);
    } else if (exchange->waiting.length >= BACKLOG_BYTES && exchange->backlog == BACKLOG_SMALL) {
        exchange->backlog = BACKLOG_LARGE;
        loop_timer_start(loop, &exchange->backlog_deadline, BACKLOG_GRACE_MS);
    }
}

void http_stream_write(struct http_exchange *exchange, struct str bytes)
{
    assert(exchange->started || exchange->ended);
    if (exchange->ended || exchange->backlog == BACKLOG_OVERFLOWED || bytes.length == 0)
        return;
    /* Asked in this order, since the request's own memory has left the cache between events. */
    if (!exchange->chunked && !wants_body(exchange))
        return;
    append_body(exchange, bytes);
    if (exchange->sending)
        watch_backlog(exchange);
    else
        flush_soon(exchange);
}

void http_stream_end(struct http_exchange *exchange)
{
    if (exchange->ended)
        return;
    assert(exchange->started);
    mark_ended(exchange);
    flush_soon(exchange);
}

void http_stream_end_with(struct http_exchange *exchange, struct str bytes)
{
    if (!exchange->ended && exchange->backlog != BACKLOG_OVERFLOWED && wants_body(exchange))
        append_body(exchange, bytes);
    http_stream_end(exchange);
}

void http_stream_abort(struct http_exchange *exchange)
{
    if (exchange->ended)
        return;
    http_access_fail(exchange, "aborted");
    exchange->aborted = true;
    /* Without chunks, an orderly close is the very sign of a whole response. */
    if (!exchange->chunked)
        http_connection_reset_when_closed(exchange->connection);
    http_stream_end(exchange);
}
