/* libcurl's multi-socket interface, on the loop. */
#include "common/http/client/private.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "common/base/memory.h"

#define POOL_CONNECTIONS 2048L
/* A body that may not fit the socket's buffer, so that sending it takes time. */
#define LARGE_BODY_BYTES (32 * KIB)

struct client_socket {
    struct http_client *client;
    const CURL *user; /* only ever compared */
    struct loop_watch watch;
    int fd;
    uint32_t events;
};

static struct client_socket *find_socket(const struct http_client *client, int fd)
{
    return fd >= 0 && (size_t)fd < client->socket_capacity ? client->sockets[fd] : NULL;
}

/* The socket that the call is waiting on, or NULL. */
static struct client_socket *socket_of(const struct http_call *call)
{
    struct client_socket *socket = find_socket(call->client, call->awaited.fd);
    return socket && socket->user == call->handle ? socket : NULL;
}

bool http_curl_awaits(const struct http_call *call)
{
    return call->handle && socket_of(call);
}

void http_curl_release(struct http_call *call)
{
    struct http_client *client = call->client;
    if (!call->handle)
        return;
    /* While the descriptor is still ours: see on_curl_new_socket(). */
    struct client_socket *socket = socket_of(call);
    if (socket)
        loop_watch_stop(client->loop, &socket->watch);
    curl_multi_remove_handle(client->multi, call->handle);
    /* Only ending the handle is sure to close its own descriptor for a bare connection. */
    if (!call->is_plain && client->spare_count < SPARE_HANDLES) {
        curl_easy_reset(call->handle);
        client->spares[client->spare_count++] = call->handle;
    } else {
        curl_easy_cleanup(call->handle);
    }
    curl_slist_free_all(call->headers);
    free(call->curl_message);
    call->handle = NULL;
    call->headers = NULL;
    call->curl_message = NULL;
}

static struct http_call *call_of(CURL *handle)
{
    void *call = NULL;
    curl_easy_getinfo(handle, CURLINFO_PRIVATE, &call);
    return call;
}

static enum http_outcome outcome_of(CURLcode code)
{
    switch (code) {
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_PEER_FAILED_VERIFICATION:
        return HTTP_UNREACHABLE;
    case CURLE_OPERATION_TIMEDOUT:
        return HTTP_TIMED_OUT;
    default:
        return HTTP_BROKEN;
    }
}

/* libcurl closes its own descriptor, and the copy keeps the connection. */
static void hand_over_connection(struct http_call *call)
{
    curl_socket_t own = CURL_SOCKET_BAD;
    curl_easy_getinfo(call->handle, CURLINFO_ACTIVESOCKET, &own);
    int fd = fcntl(own, F_DUPFD_CLOEXEC, 0);
    if (fd < 0) {
        struct error error;
        error_format_errno(&error, "cannot keep a new connection");
        http_call_finish(call, HTTP_UNREACHABLE, error.message);
        return;
    }
    http_curl_release(call);
    http_plain_connected(call, fd);
}

static void take_result(struct http_call *call, CURLcode code)
{
    if (call->finished)
        return;
    if (code != CURLE_OK)
        http_call_finish(call, outcome_of(code),
                         call->curl_message[0] ? call->curl_message : curl_easy_strerror(code));
    else if (call->is_plain)
        hand_over_connection(call);
    else
        http_call_finish(call, HTTP_ANSWERED, NULL);
}

static void advance(struct http_client *client, curl_socket_t fd, int events)
{
    int count;
    curl_multi_socket_action(client->multi, fd, events, &count);
    for (CURLMsg *message; (message = curl_multi_info_read(client->multi, &count));)
        if (message->msg == CURLMSG_DONE)
            take_result(call_of(message->easy_handle), message->data.result);
    http_deliver_news(client);
}

void http_curl_advance(struct http_call *call)
{
    advance(call->client, call->awaited.fd, 0);
}

static void on_socket_ready(void *context, uint32_t events)
{
    struct client_socket *socket = context;
    /* An error is passed as readiness, so that what arrived before it is still read. */
    bool failed = events & (EPOLLERR | EPOLLHUP);
    advance(socket->client, socket->fd,
            (failed || events & EPOLLIN ? CURL_CSELECT_IN : 0) |
                (events & EPOLLOUT ? CURL_CSELECT_OUT : 0));
}

static void on_timer(void *context)
{
    advance(context, CURL_SOCKET_TIMEOUT, 0);
}

static struct client_socket *add_socket(struct http_client *client, int fd)
{
    size_t known = client->socket_capacity;
    client->sockets = memory_grow(client->sockets, &client->socket_capacity, (size_t)fd + 1,
                                  sizeof(*client->sockets));
    memset(client->sockets + known, 0,
           (client->socket_capacity - known) * sizeof(*client->sockets));
    struct client_socket *socket = memory_alloc(1, sizeof(*socket));
    *socket = (struct client_socket){
        .client = client, .watch = {.run = on_socket_ready, .context = socket}, .fd = fd};
    client->sockets[fd] = socket;
    return socket;
}

static void forget_socket(struct client_socket *socket)
{
    if (!socket)
        return;
    loop_watch_stop(socket->client->loop, &socket->watch);
    socket->client->sockets[socket->fd] = NULL;
    free(socket);
}

/*
 * libcurl 7.88 closes a socket that has not connected before it says so. If its next one gets the
 * same number, it sees no change and says nothing, although epoll has forgotten the number.
 */
static int on_curl_new_socket(void *context, curl_socket_t fd, curlsocktype purpose)
{
    (void)purpose;
    struct http_client *client = context;
    struct client_socket *socket = find_socket(client, fd);
    if (!socket)
        return CURL_SOCKOPT_OK;
    loop_watch_stop(client->loop, &socket->watch);
    return loop_watch_start(client->loop, &socket->watch, fd, socket->events) ? CURL_SOCKOPT_OK
                                                                              : CURL_SOCKOPT_ERROR;
}

static int on_curl_socket(CURL *handle, curl_socket_t fd, int what, void *context, void *unused)
{
    (void)unused;
    struct http_client *client = context;
    struct client_socket *socket = find_socket(client, fd);
    if (what == CURL_POLL_REMOVE) {
        forget_socket(socket);
        return 0;
    }
    if (!socket)
        socket = add_socket(client, fd);
    bool in = what & CURL_POLL_IN;
    bool out = what & CURL_POLL_OUT;
    socket->user = handle;
    socket->events = (in ? EPOLLIN : 0) | (out ? EPOLLOUT : 0);
    bool watched = loop_watch_start(client->loop, &socket->watch, fd, socket->events);
    struct http_call *call = call_of(handle);
    if (call) {
        call->awaited = (struct pollfd){fd, (short)((in ? POLLIN : 0) | (out ? POLLOUT : 0)), 0};
        /* Reporting this to libcurl would abort every call, not this one alone. */
        if (!watched)
            http_call_finish(call, HTTP_BROKEN, "cannot watch the connection");
    }
    return 0;
}

static int on_curl_timer(CURLM *multi, long delay_ms, void *context)
{
    (void)multi;
    struct http_client *client = context;
    if (delay_ms < 0)
        loop_timer_stop(client->loop, &client->curl_timer);
    else
        loop_timer_start(client->loop, &client->curl_timer, delay_ms);
    return 0;
}

static int on_curl_connected(void *context, char *peer, char *own, int peer_port, int own_port)
{
    (void)peer, (void)own, (void)peer_port, (void)own_port;
    struct http_call *call = context;
    call->has_sent = true;
    return CURL_PREREQFUNC_OK;
}

static size_t on_curl_header(char *bytes, size_t size, size_t count, void *context)
{
    struct http_call *call = context;
    struct str line = {bytes, size * count};
    long status = 0;
    curl_easy_getinfo(call->handle, CURLINFO_RESPONSE_CODE, &status);
    call->status = (int)status;
    http_call_note_movement(call);
    if (call->reader.has_head)
        return line.length;
    /* libcurl would choose among two lengths, and pass over a header that it cannot read. */
    http_reader_take(&call->reader, &line);
    if (call->reader.stage == HTTP_MALFORMED) {
        call->status = 0;
        http_call_refuse_response(call);
        return 0;
    }
    if (call->reader.closes)
        curl_easy_setopt(call->handle, CURLOPT_FORBID_REUSE, 1L);
    return size * count;
}

static size_t on_curl_body(char *bytes, size_t size, size_t count, void *context)
{
    http_call_note_movement(context);
    return http_call_take_body(context, (struct str){bytes, size * count}) ? size * count : 0;
}

static int on_curl_progress(void *context, curl_off_t to_receive, curl_off_t received,
                            curl_off_t to_send, curl_off_t sent)
{
    (void)to_receive, (void)received, (void)to_send;
    struct http_call *call = context;
    if ((size_t)sent != call->sent_bytes)
        http_call_note_movement(call);
    call->sent_bytes = (size_t)sent;
    return 0;
}

bool http_curl_open(struct http_client *client)
{
    CURLM *multi = curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK ? curl_multi_init() : NULL;
    if (!multi)
        return false;
    client->multi = multi;
    client->curl_timer = (struct loop_timer){.run = on_timer, .context = client};
    curl_multi_setopt(multi, CURLMOPT_SOCKETFUNCTION, on_curl_socket);
    curl_multi_setopt(multi, CURLMOPT_SOCKETDATA, client);
    curl_multi_setopt(multi, CURLMOPT_TIMERFUNCTION, on_curl_timer);
    curl_multi_setopt(multi, CURLMOPT_TIMERDATA, client);
    curl_multi_setopt(multi, CURLMOPT_MAXCONNECTS, POOL_CONNECTIONS);
    return true;
}

void http_curl_close(struct http_client *client)
{
    for (size_t i = 0; i < client->spare_count; i++)
        curl_easy_cleanup(client->spares[i]);
    curl_multi_cleanup(client->multi);
    for (size_t fd = 0; fd < client->socket_capacity; fd++)
        forget_socket(client->sockets[fd]);
    free(client->sockets);
    loop_timer_stop(client->loop, &client->curl_timer);
}

static bool add_header(struct http_call *call, const char *line)
{
    struct curl_slist *headers = curl_slist_append(call->headers, line);
    if (headers)
        call->headers = headers;
    return headers != NULL;
}

static bool set_headers(struct http_call *call, const struct http_request *request)
{
    struct buffer lines = {0};
    bool ok = http_write_fields(&lines, request) && add_header(call, "Expect:");
    for (char *rest = lines.data, *line; ok && (line = strtok_r(rest, "\r\n", &rest));)
        ok = add_header(call, line);
    buffer_free(&lines);
    curl_easy_setopt(call->handle, CURLOPT_HTTPHEADER, call->headers);
    return ok;
}

/* A lent body is copied too: libcurl may read it again at any time, to repeat the request. */
static void set_body(struct http_call *call, const struct http_request *request)
{
    CURL *handle = call->handle;
    buffer_append(&call->message, request->body_prefix);
    buffer_append(&call->message, request->body);
    curl_easy_setopt(handle, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)call->message.length);
    curl_easy_setopt(handle, CURLOPT_POSTFIELDS, call->message.data);
    if (call->message.length >= LARGE_BODY_BYTES) {
        curl_easy_setopt(handle, CURLOPT_XFERINFOFUNCTION, on_curl_progress);
        curl_easy_setopt(handle, CURLOPT_XFERINFODATA, call);
        curl_easy_setopt(handle, CURLOPT_NOPROGRESS, 0L);
    }
}

static void set_blob(CURL *handle, CURLoption option, struct str bytes)
{
    struct curl_blob blob = {(void *)bytes.data, bytes.length, CURL_BLOB_COPY};
    if (bytes.length > 0)
        curl_easy_setopt(handle, option, &blob);
}

static void set_tls(CURL *handle, const struct http_tls *tls)
{
    if (tls->authority.length > 0) {
        curl_easy_setopt(handle, CURLOPT_CAINFO, NULL);
        curl_easy_setopt(handle, CURLOPT_CAPATH, NULL);
    }
    set_blob(handle, CURLOPT_CAINFO_BLOB, tls->authority);
    set_blob(handle, CURLOPT_SSLCERT_BLOB, tls->certificate);
    set_blob(handle, CURLOPT_SSLKEY_BLOB, tls->key);
    curl_easy_setopt(handle, CURLOPT_SSL_VERIFYPEER, tls->unverified ? 0L : 1L);
    curl_easy_setopt(handle, CURLOPT_SSL_VERIFYHOST, tls->unverified ? 0L : 2L);
}

static bool open_handle(struct http_call *call, const char *url)
{
    struct http_client *client = call->client;
    bool has_spare = !call->is_plain && client->spare_count > 0;
    CURL *handle = has_spare ? client->spares[--client->spare_count] : curl_easy_init();
    if (!handle)
        return false;
    call->handle = handle;
    call->curl_message = memory_alloc(CURL_ERROR_SIZE, 1);
    curl_easy_setopt(handle, CURLOPT_PRIVATE, call);
    curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, call->curl_message);
    curl_easy_setopt(handle, CURLOPT_SOCKOPTFUNCTION, on_curl_new_socket);
    curl_easy_setopt(handle, CURLOPT_SOCKOPTDATA, client);
    curl_easy_setopt(handle, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(handle, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(handle, CURLOPT_PROXY, "");
    curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(handle, CURLOPT_MAXAGE_CONN, POOL_IDLE_MS / 1000L);
    curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT_MS, (long)call->connect_timeout_ms);
    /* Otherwise, ending a call whose name lookup hangs blocks the loop until the lookup ends. */
    curl_easy_setopt(handle, CURLOPT_QUICK_EXIT, 1L);
    return curl_easy_setopt(handle, CURLOPT_URL, url) == CURLE_OK;
}

static void submit(struct http_call *call, bool is_built)
{
    if (!is_built || curl_multi_add_handle(call->client->multi, call->handle) != CURLM_OK)
        http_call_finish(call, HTTP_BROKEN, "cannot build the request");
}

void http_curl_connect(struct http_call *call)
{
    submit(call, open_handle(call, call->origin) &&
                     curl_easy_setopt(call->handle, CURLOPT_CONNECT_ONLY, 1L) == CURLE_OK);
}

void http_curl_start(struct http_call *call, const struct http_request *request)
{
    bool is_built = open_handle(call, request->url) && set_headers(call, request);
    if (is_built) {
        CURL *handle = call->handle;
        curl_easy_setopt(handle, CURLOPT_PREREQFUNCTION, on_curl_connected);
        curl_easy_setopt(handle, CURLOPT_PREREQDATA, call);
        curl_easy_setopt(handle, CURLOPT_HEADERFUNCTION, on_curl_header);
        curl_easy_setopt(handle, CURLOPT_HEADERDATA, call);
        curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, on_curl_body);
        curl_easy_setopt(handle, CURLOPT_WRITEDATA, call);
        curl_easy_setopt(handle, CURLOPT_FRESH_CONNECT, (long)request->is_sent_once);
        curl_easy_setopt(handle, CURLOPT_CUSTOMREQUEST, request->method);
        if (request->method && strcmp(request->method, "HEAD") == 0)
            curl_easy_setopt(handle, CURLOPT_NOBODY, 1L);
        else if (request->content_type)
            set_body(call, request);
        if (request->tls)
            set_tls(handle, request->tls);
    }
    submit(call, is_built);
}
