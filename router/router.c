#include "router/router.h"

#include <malloc.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/machine.h"
#include "common/base/memory.h"
#include "common/base/thread.h"
#include "router/fleet/discovery/discovery.h"
#include "router/fleet/monitor.h"
#include "router/request/job.h"
#include "router/request/routes.h"

/* Unless asked for: more would only spread the connection pools thin. */
#define MAX_DEFAULT_THREADS 8
#define LARGEST_HEAP_BLOCK_BYTES MIB
#define KEPT_FREE_BYTES (8 * MIB) /* by each thread */

struct serving_thread {
    struct router_thread thread;
    struct http_server *server;
    struct loop_task drain;
    struct loop_task stop;
    pthread_t id;
    bool started;
};

struct router {
    struct router_shared shared;
    int64_t drain_timeout_ms;
    _Atomic int64_t drain_deadline_ms; /* 0 until every loop has been told to drain */
    struct router_discovery *discovery;
    struct router_monitor *monitor;
    struct serving_thread *threads;
    size_t thread_count;
};

static void on_drain(void *context)
{
    struct serving_thread *serving = context;
    http_server_drain(serving->server);
}

static void on_stop(void *context)
{
    struct serving_thread *serving = context;
    router_job_close_thread(&serving->thread);
    http_server_stop(serving->server);
}

static void *serve(void *context)
{
    struct serving_thread *serving = context;
    http_server_run(serving->server);
    return NULL;
}

static bool start_serving(struct serving_thread *serving, struct router_shared *shared,
                          const struct http_settings *http, int listen_fd, struct error *error)
{
    struct router_thread *thread = &serving->thread;
    thread->shared = shared;
    list_init(&thread->jobs);
    serving->drain = (struct loop_task){.run = on_drain, .context = serving};
    serving->stop = (struct loop_task){.run = on_stop, .context = serving};

    thread->loop = loop_create(error);
    thread->client = thread->loop ? http_client_create(thread->loop, error) : NULL;
    if (!thread->client)
        return false;
    thread->dispatcher =
        router_dispatcher_create(shared->queue, thread->loop, router_job_on_answer);
    serving->server =
        http_server_create(thread->loop, http, listen_fd, router_routes_handle, thread, error);
    serving->started =
        serving->server && thread_start(&serving->id, "router", serve, serving, error);
    return serving->started;
}

static void free_serving(struct serving_thread *serving)
{
    if (serving->server)
        http_server_destroy(serving->server);
    http_client_destroy(serving->thread.client);
    if (serving->thread.loop)
        loop_destroy(serving->thread.loop);
    router_dispatcher_destroy(serving->thread.dispatcher);
}

static bool read_authority(struct buffer *authority, const char *path, struct error *error)
{
    if (!path)
        return true;
    if (!file_read_text(path, MIB, authority, error))
        return error_prefix(error, "--worker-ca-file");
    return str_find(buffer_str(authority), STR("-----BEGIN CERTIFICATE-----")) != STR_NOT_FOUND ||
           error_set(error, "--worker-ca-file: %s holds no certificate in PEM", path);
}

static bool start_threads(struct router *router, const struct router_settings *settings,
                          const struct http_settings *http, int listen_fd, struct error *error)
{
    struct router_shared *shared = &router->shared;
    router->discovery = router_discovery_create(shared);
    if (!read_authority(&shared->worker_authority, settings->worker_ca_file, error) ||
        !router_discovery_follow(router->discovery, settings, error))
        return false;
    router->monitor = router_monitor_start(shared, error);
    if (!router->monitor)
        return false;
    for (size_t i = 0; i < router->thread_count; i++)
        if (!start_serving(&router->threads[i], shared, http, listen_fd, error))
            return false;
    return true;
}

static bool fits_header(const char *key)
{
    for (; key && *key; key++)
        if ((unsigned char)*key <= ' ' || (unsigned char)*key > '~')
            return false;
    return true;
}

/* Otherwise each large body's pages go back to the kernel, and are faulted in again for the next.
 */
static void keep_freed_memory(void)
{
    mallopt(M_MMAP_THRESHOLD, LARGEST_HEAP_BLOCK_BYTES);
    mallopt(M_TRIM_THRESHOLD, KEPT_FREE_BYTES);
}

struct router *router_start(const struct router_settings *settings,
                            const struct http_settings *http, int listen_fd, struct error *error)
{
    if (!fits_header(settings->worker_api_key)) {
        error_set(error, "--worker-api-key may hold only visible ASCII characters, and no spaces");
        return NULL;
    }
    keep_freed_memory();
    struct router *router = memory_alloc(1, sizeof(*router));
    struct router_shared *shared = &router->shared;
    router_tuning_set(&shared->tuning, settings);
    shared->worker_api_key = settings->worker_api_key ? settings->worker_api_key : http->api_key;
    shared->starts_own_workers = settings->starts_own_workers;
    shared->has_seed = settings->has_seed;
    shared->seed = (uint64_t)settings->seed;
    shared->hides_openapi = http->hides_openapi;
    shared->has_several_keys = http->api_keys.count > 1;
    shared->fleet = router_fleet_create();
    shared->queue = router_queue_create(shared->fleet, &shared->tuning);
    shared->poison = poison_create();

    uint32_t cores = machine_cpu_count();
    router->thread_count = settings->thread_count > 0 ? (size_t)settings->thread_count
                                                      : MIN_OF(cores, MAX_DEFAULT_THREADS);
    router->threads = memory_alloc(router->thread_count, sizeof(*router->threads));
    router->drain_timeout_ms = http->drain_timeout_ms;
    if (start_threads(router, settings, http, listen_fd, error))
        return router;
    router_stop(router);
    return NULL;
}

bool router_reload(struct router *router, const struct router_settings *settings,
                   struct error *error)
{
    struct router_shared *shared = &router->shared;
    bool is_applied = settings && router_discovery_follow(router->discovery, settings, error);
    if (is_applied) {
        router_tuning_set(&shared->tuning, settings);
        router_queue_advance(shared->queue);
    }
    shared->stats.reloads[is_applied]++;
    return is_applied;
}

size_t router_routable_count(struct router *router)
{
    return router_fleet_routable_count(router->shared.fleet);
}

void router_drain(struct router *router)
{
    if (atomic_exchange(&router->shared.draining, true))
        return;
    router->shared.admits_until_ms = clock_now_ms() + router->drain_timeout_ms / 2;
    log_info("the router is draining: %zu requests have up to %g s to finish",
             (size_t)router->shared.job_count, (double)router->drain_timeout_ms / 1000);
    for (size_t i = 0; i < router->thread_count; i++)
        loop_post(router->threads[i].thread.loop, &router->threads[i].drain);
    router->drain_deadline_ms = clock_now_ms() + router->drain_timeout_ms;
}

bool router_is_finished(struct router *router)
{
    int64_t deadline_ms = router->drain_deadline_ms;
    return deadline_ms && (router->shared.job_count == 0 || clock_now_ms() >= deadline_ms);
}

void router_stop(struct router *router)
{
    size_t unfinished = router->shared.job_count;
    if (unfinished > 0)
        log_warning("the router is stopping: %zu requests end with an error", unfinished);
    router_monitor_stop(router->monitor);
    for (size_t i = 0; i < router->thread_count; i++)
        if (router->threads[i].started)
            loop_post(router->threads[i].thread.loop, &router->threads[i].stop);
    /* Through the queue, any thread may post to any loop, so none is freed while one runs. */
    for (size_t i = 0; i < router->thread_count; i++)
        if (router->threads[i].started)
            pthread_join(router->threads[i].id, NULL);
    for (size_t i = 0; i < router->thread_count; i++)
        free_serving(&router->threads[i]);

    router_discovery_destroy(router->discovery);
    poison_destroy(router->shared.poison);
    router_queue_destroy(router->shared.queue);
    router_fleet_destroy(router->shared.fleet);
    buffer_free(&router->shared.worker_authority);
    free(router->threads);
    free(router);
}
