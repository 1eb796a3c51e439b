/* h2o's loop runs the thread, and watches the server's own loop as one more descriptor. */
#include "common/http/server/private.h"

#include <fcntl.h>
#include <signal.h>

#include "common/base/clock.h"
#include "common/base/memory.h"
#include "common/http/listen.h"
#include "common/http/server/tls.h"

#define DEFAULT_CLIENT_TIMEOUT_MS 75000
#define STOP_TIMEOUT_MS 2000
#define STOP_POLL_MS 50
/* h2o's timeouts follow the wall clock, so connection.c keeps the real ones. */
#define H2O_NEVER_MS (UINT64_C(20) * 365 * 24 * 3600 * 1000)
#define H2O_CACHED_BLOCKS 16

static void prepare_process(void)
{
    /* h2o writes with writev(), which has no MSG_NOSIGNAL. */
    signal(SIGPIPE, SIG_IGN);
    /* It would move large bodies to a file under /tmp, which a pod may be unable to write. */
    h2o_socket_buffer_mmap_settings.threshold = SIZE_MAX;
}

static int on_request(h2o_handler_t *handler, h2o_req_t *request)
{
    (void)handler;
    http_exchange_begin(request);
    return 0;
}

static void on_loop_ready(h2o_socket_t *socket, const char *failure)
{
    (void)failure;
    loop_turn(socket->data, 0);
}

static void start_h2o(struct http_server *server, int nested_fd)
{
    h2o_globalconf_t *config = &server->config;
    h2o_config_init(config);
    config->server_name = h2o_iovec_init(H2O_STRLIT("lockstep"));
    /* This version of h2o is open to HTTP/2 Rapid Reset. */
    config->http1.upgrade_to_http2 = 0;
    config->http1.req_timeout = H2O_NEVER_MS;
    /* It refuses a chunked body that merely reaches this size. http_refuse() is exact. */
    config->max_request_entity_size = server->max_body_bytes + server->large_body_extra_bytes + 1;

    h2o_hostconf_t *host =
        h2o_config_register_host(config, h2o_iovec_init(H2O_STRLIT("default")), UINT16_MAX);
    h2o_pathconf_t *every_path = h2o_config_register_path(host, "/", 0);
    h2o_create_handler(every_path, sizeof(h2o_handler_t))->on_req = on_request;
    http_refusal_register(host);

    server->evloop = h2o_evloop_create();
    h2o_context_init(&server->h2o, server->evloop, config);
    /* Made last, it runs last in the very turn that sets it, whatever the wall clock does. */
    h2o_timeout_init(server->evloop, &server->end_of_turn, 0);

    server->loop_socket =
        h2o_evloop_socket_create(server->evloop, nested_fd, H2O_SOCKET_FLAG_DONT_READ);
    server->loop_socket->data = server->loop;
    h2o_socket_read_start(server->loop_socket, on_loop_ready);
}

static char *copy_if_set(const char *text)
{
    return text ? memory_copy(text, strlen(text)) : NULL;
}

static struct option_list copy_list(const struct option_list *list)
{
    struct option_list copy = {0};
    for (size_t i = 0; i < list->count; i++)
        option_list_append(&copy, copy_if_set(list->items[i]));
    return copy;
}

static void take_keys(struct http_server *server, const struct option_list *keys)
{
    server->api_keys = copy_list(keys);
    server->tenants = memory_alloc(keys->count, sizeof(*server->tenants));
    for (size_t i = 0; i < keys->count; i++)
        server->tenants[i] = tenant_of_key(str_from(keys->items[i]));
}

static bool start_tls(struct http_server *server, const struct http_settings *settings,
                      struct error *error)
{
    server->has_tls = http_tls_open(settings, http_handshake_observe, error);
    if (server->has_tls)
        http_listen_note_tls(server->acceptor.listen_fd);
    return server->has_tls;
}

struct http_server *http_server_create(struct loop *loop, const struct http_settings *settings,
                                       int listen_fd, http_handler *handler, void *context,
                                       struct error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare_process);

    /* A copy, because h2o closes what it watches. */
    int nested_fd = fcntl(loop_fd(loop), F_DUPFD_CLOEXEC, 0);
    if (nested_fd < 0) {
        error_format_errno(error, "cannot start the HTTP server");
        return NULL;
    }

    struct http_server *server = memory_alloc(1, sizeof(*server));
    server->loop = loop;
    server->handler = handler;
    server->context = context;
    take_keys(server, &settings->api_keys);
    server->max_body_bytes = (size_t)settings->max_body_bytes;
    server->large_body_path = copy_if_set(settings->large_body_path);
    server->large_body_extra_bytes =
        settings->large_body_path ? settings->large_body_extra_bytes : 0;
    server->max_buffered_bytes = (size_t)settings->max_buffered_bytes;
    server->client_timeout_ms =
        settings->client_timeout_ms ? settings->client_timeout_ms : DEFAULT_CLIENT_TIMEOUT_MS;
    server->allowed_origins = copy_list(&settings->allowed_origins);
    server->logs_access = settings->access_log;
    server->ids.seed = random_entropy();
    list_init(&server->connections);
    list_init(&server->excess);
    list_init(&server->intake);
    start_h2o(server, nested_fd);

    if (!http_accept_start(server, listen_fd, (size_t)settings->max_connections, error) ||
        (settings->tls_certificate_file && !start_tls(server, settings, error))) {
        http_server_destroy(server);
        return NULL;
    }
    return server;
}

/* h2o keeps freed blocks for each thread, and has no call to release them when the thread ends. */
static void empty_thread_caches(void)
{
    h2o_mem_recycle_t *buffers = &h2o_socket_buffer_prototype.allocator;
    while (buffers->cnt > 0)
        free(h2o_mem_alloc_recycle(buffers, 1));
    for (int i = 0; i < H2O_CACHED_BLOCKS; i++) {
        h2o_mem_pool_t pool;
        h2o_mem_init_pool(&pool);
        h2o_mem_alloc_pool(&pool, 1);
        free(pool.chunks);
    }
}

static void turn(struct http_server *server, int32_t timeout_ms)
{
    h2o_evloop_run(server->evloop, timeout_ms);
    http_intake_review(server);
}

void http_server_run(struct http_server *server)
{
    while (server->stop_by_ms == 0)
        turn(server, INT32_MAX);
    while (server->unsent_count > 0 && clock_now_ms() < server->stop_by_ms)
        turn(server, STOP_POLL_MS);
    empty_thread_caches();
}

void http_server_drain(struct http_server *server)
{
    server->draining = true;
}

void http_server_stop(struct http_server *server)
{
    http_server_drain(server);
    http_accept_stop(server);
    if (server->stop_by_ms == 0)
        server->stop_by_ms = clock_now_ms() + STOP_TIMEOUT_MS;
}

void http_server_destroy(struct http_server *server)
{
    if (!server)
        return;
    http_accept_stop(server);
    /* From here on, turning h2o's loop runs none of the caller's watches, timers or tasks. */
    h2o_socket_close(server->loop_socket);
    LIST_FOR_EACH (node, &server->connections)
        http_connection_cut(CONTAINER_OF(node, struct http_connection, node));
    /* No read or write can block on a socket that is shut down, so this ends in a few turns. */
    while (!list_is_empty(&server->connections))
        h2o_evloop_run(server->evloop, 0);

    h2o_timeout_dispose(server->evloop, &server->end_of_turn);
    h2o_context_dispose(&server->h2o);
#if H2O_VERSION_MAJOR == 2 && H2O_VERSION_MINOR == 2 && H2O_VERSION_PATCH <= 6
    free(server->h2o.queue); /* these versions dispose of it and forget to free it */
#endif
    h2o_evloop_destroy(server->evloop); /* h2o leaves its epoll descriptor open, out of reach */
    h2o_config_dispose(&server->config);
    empty_thread_caches();
    if (server->has_tls)
        http_tls_close();
    option_list_free(&server->allowed_origins);
    option_list_free(&server->api_keys);
    free(server->tenants);
    free(server->large_body_path);
    free(server);
}
