#include "common/http/server/private.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>

#include "common/base/memory.h"

#define EXCESS_TIMEOUT_MS 2000
#define LINGER_TIMEOUT_MS 10000
/* The kernel drops a peer that takes no data, or answers no keep-alive probe, for this long. */
#define DEAD_PEER_TIMEOUT_MS 60000
#define KEEP_ALIVE_PROBE_S 20

static void tune_socket(const struct http_server *server, int fd)
{
    const struct {
        int level, name, value;
    } options[] = {
        {IPPROTO_TCP, TCP_NODELAY, 1},
        {IPPROTO_TCP, TCP_USER_TIMEOUT,
         (int)MIN_OF(DEAD_PEER_TIMEOUT_MS, server->client_timeout_ms)},
        {IPPROTO_TCP, TCP_KEEPIDLE, KEEP_ALIVE_PROBE_S},
        {IPPROTO_TCP, TCP_KEEPINTVL, KEEP_ALIVE_PROBE_S},
        {SOL_SOCKET, SO_KEEPALIVE, 1},
    };
    for (size_t i = 0; i < COUNT_OF(options); i++)
        setsockopt(fd, options[i].level, options[i].name, &options[i].value, sizeof(int));
}

static void release(struct http_connection *connection)
{
    struct http_server *server = connection->server;
    loop_timer_stop(server->loop, &connection->deadline);
    loop_watch_stop(server->loop, &connection->linger_watch);
    if (connection->linger_fd >= 0)
        close(connection->linger_fd);
    list_remove(&connection->node);
    list_remove(&connection->excess_node);
    http_accept_release(server, connection->admitted);
    http_reader_free(&connection->framing);
    SSL_CTX_free(connection->tls);
    free(connection);
}

static void on_lingering_input(void *context, uint32_t epoll_events)
{
    (void)epoll_events;
    struct http_connection *connection = context;
    char discarded[64 * KIB];
    ssize_t count = read(connection->linger_fd, discarded, sizeof(discarded));
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR))
        release(connection);
}

void http_connection_linger(struct http_connection *connection)
{
    /* The copy keeps the socket open once h2o has closed its own descriptor. */
    connection->linger_fd = fcntl(h2o_socket_get_fd(connection->socket), F_DUPFD_CLOEXEC, 0);
}

static void on_closed(void *context)
{
    struct http_connection *connection = context;
    struct loop *loop = connection->server->loop;
    connection->socket = NULL;
    list_remove(&connection->intake_node);
    http_intake_release(connection);
    if (connection->linger_fd >= 0 && !connection->cut &&
        shutdown(connection->linger_fd, SHUT_WR) == 0 &&
        loop_watch_start(loop, &connection->linger_watch, connection->linger_fd, EPOLLIN))
        loop_timer_start(loop, &connection->deadline, LINGER_TIMEOUT_MS);
    else
        release(connection);
}

void http_connection_reset_when_closed(const struct http_connection *connection)
{
    struct linger reset = {.l_onoff = 1};
    setsockopt(h2o_socket_get_fd(connection->socket), SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
}

void http_connection_cut(struct http_connection *connection)
{
    if (!connection->socket) {
        release(connection);
        return;
    }
    connection->cut = true;
    list_remove(&connection->excess_node);
    /* h2o has no call to close a connection, but does so when its next read or write fails. */
    int fd = h2o_socket_get_fd(connection->socket);
    shutdown(fd, SHUT_RDWR);
    /*
     * Closing a socket with unread input resets it, but h2o reads the input first. The client would
     * be left writing into a window that never opens again, until the kernel forgot the connection.
     */
    int unread = 0;
    if (ioctl(fd, FIONREAD, &unread) == 0 && unread > 0)
        http_connection_reset_when_closed(connection);
    if (connection->exchange)
        http_exchange_abandon(connection->exchange);
}

static void on_deadline(void *connection)
{
    http_connection_cut(connection);
}

int64_t http_connection_patience_ms(const struct http_connection *connection)
{
    return connection->admitted ? connection->server->client_timeout_ms : EXCESS_TIMEOUT_MS;
}

void http_connection_note_arrival(struct http_connection *connection)
{
    if (connection->is_arriving || !connection->admitted)
        return;
    connection->is_arriving = true;
    loop_timer_start(connection->server->loop, &connection->deadline,
                     http_connection_patience_ms(connection));
}

void http_connection_set_exchange(struct http_connection *connection,
                                  struct http_exchange *exchange)
{
    struct loop *loop = connection->server->loop;
    connection->exchange = exchange;
    connection->is_arriving = false;
    if (exchange) {
        list_remove(&connection->excess_node);
        list_remove(&connection->intake_node);
        loop_timer_stop(loop, &connection->deadline);
    } else {
        http_intake_release(connection);
        http_intake_watch(connection);
        loop_timer_start(loop, &connection->deadline, http_connection_patience_ms(connection));
    }
}

void http_connection_serve(struct http_connection *connection)
{
    struct http_server *server = connection->server;
    http_connection_set_exchange(connection, NULL);
    /* A request may have come with the end of a TLS handshake. */
    http_framing_check(connection, connection->socket->input->size);
    h2o_http1_accept(&(h2o_accept_ctx_t){.ctx = &server->h2o, .hosts = server->config.hosts},
                     connection->socket, *h2o_get_timestamp(&server->h2o, NULL, NULL));
}

void http_connection_open(struct http_server *server, int fd, bool admitted)
{
    tune_socket(server, fd);
    struct http_connection *connection = memory_alloc(1, sizeof(*connection));
    *connection = (struct http_connection){
        .server = server,
        .socket =
            h2o_evloop_socket_create(server->evloop, fd, H2O_SOCKET_FLAG_IS_ACCEPTED_CONNECTION),
        .admitted = admitted,
        .deadline = {.run = on_deadline, .context = connection},
        .linger_fd = -1,
        .framing = {.reads_request = true},
        .linger_watch = {.run = on_lingering_input, .context = connection},
    };
    list_append(&server->connections, &connection->node);
    list_init(&connection->excess_node);
    list_init(&connection->intake_node);
    if (!admitted)
        list_append(&server->excess, &connection->excess_node);

    connection->socket->on_close.cb = on_closed;
    connection->socket->on_close.data = connection;
    if (server->has_tls)
        http_handshake_start(connection);
    else
        http_connection_serve(connection);
}

struct http_connection *http_connection_of(h2o_req_t *request)
{
    return request->conn->callbacks->get_socket(request->conn)->on_close.data;
}
