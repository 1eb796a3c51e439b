/*
 * h2o reads a request whole before it shows it to anyone, with no bound on the total. So this file
 * stands in front of h2o's read callback, and at the end of each turn of the loop looks at the
 * requests that are still arriving. It refuses one whose framing is at fault, and a large one that
 * lacks the key or finds no room.
 */
#include "common/http/server/private.h"

/* Up to this size a request is never refused for room: the limit on connections bounds those. */
#define SMALL_REQUEST_BYTES (16 * KIB)

/* Memory belongs to the process, and so does this count. */
static atomic_size_t held_bytes;

void http_intake_release(struct http_connection *connection)
{
    if (connection->held_bytes > 0)
        held_bytes -= connection->held_bytes;
    connection->held_bytes = 0;
}

bool http_intake_hold(struct http_connection *connection)
{
    size_t size = connection->socket->input->size;
    if (size <= SMALL_REQUEST_BYTES || size <= connection->held_bytes)
        return true;
    size_t more = size - connection->held_bytes, total = atomic_load(&held_bytes);
    /* One that is alone always fits, so that the largest allowed body can be served. */
    while (total + more <= connection->server->max_buffered_bytes ||
           total == connection->held_bytes) {
        if (atomic_compare_exchange_weak(&held_bytes, &total, total + more)) {
            connection->held_bytes = size;
            return true;
        }
    }
    /* At once, so that it does not push out another that would fit without it. */
    http_intake_release(connection);
    return false;
}

void http_intake_watch(struct http_connection *connection)
{
    if (list_is_empty(&connection->intake_node))
        list_append(&connection->server->intake, &connection->intake_node);
}

static void on_input(h2o_socket_t *socket, const char *failure)
{
    struct http_connection *connection = socket->on_close.data;
    http_intake_watch(connection);
    if (!failure)
        http_framing_check(connection, socket->bytes_read);
    connection->h2o_on_input(socket, failure);
}

static int note_offset(h2o_req_t *request, void *offset)
{
    *(ptrdiff_t *)offset = (char *)request - (char *)request->conn;
    return 1;
}

/* h2o keeps it inside its own connection, at a place that any other request gives away. */
static h2o_req_t *arriving_request(const struct http_connection *connection)
{
    ptrdiff_t offset = 0;
    H2O_HTTP1_CALLBACKS.foreach_request(&connection->server->h2o, note_offset, &offset);
    h2o_req_t *request = (h2o_req_t *)((char *)connection->socket->data + offset);
    assert(request->conn == connection->socket->data);
    return request;
}

/* It becomes an exchange as it is, which http_refuse() answers. */
static void refuse(struct http_connection *connection, h2o_req_t *request,
                   enum http_missing missing)
{
    h2o_socket_read_stop(connection->socket);
    connection->missing = missing;
    if (missing == MISSING_HEAD) {
        request->version = 0x101;
        request->input.scheme = &H2O_URL_SCHEME_HTTP;
        request->input.method = h2o_iovec_init(H2O_STRLIT("-"));
        request->input.path = h2o_iovec_init(H2O_STRLIT("/"));
    }
    request->http1_is_persistent = 0;
    http_connection_linger(connection);
    h2o_process_request(request);
}

static void review(struct http_connection *connection)
{
    size_t size = connection->socket->input->size;
    if (connection->tls_ended) {
        http_connection_cut(connection);
        return;
    }
    if (size > 0)
        http_connection_note_arrival(connection);
    /* h2o is reading, so it is done with every whole request that came before the fault. */
    connection->is_at_fault = connection->framing.stage == HTTP_MALFORMED;
    if (size <= SMALL_REQUEST_BYTES && !connection->is_at_fault)
        return;
    h2o_req_t *request = arriving_request(connection);
    bool has_head = request->version != 0;
    if (!has_head && (connection->is_at_fault || size > HTTP_MAX_HEAD_BYTES))
        refuse(connection, request, MISSING_HEAD);
    else if (has_head &&
             (connection->is_at_fault || !http_find_tenant(connection->server, request) ||
              !http_intake_hold(connection)))
        refuse(connection, request, MISSING_BODY);
}

void http_intake_review(struct http_server *server)
{
    LIST_FOR_EACH (node, &server->intake) {
        struct http_connection *connection =
            CONTAINER_OF(node, struct http_connection, intake_node);
        h2o_socket_t *socket = connection->socket;
        /* It is writing something of its own, such as 100 Continue, and may read again. */
        if (!h2o_socket_is_reading(socket))
            continue;
        list_remove(node);
        if (socket->_cb.read != on_input) {
            connection->h2o_on_input = socket->_cb.read;
            h2o_socket_read_start(socket, on_input);
        }
        review(connection);
    }
}
