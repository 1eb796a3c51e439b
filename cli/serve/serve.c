/* lockstep serve: a router in this process, and workers as its children. */
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/serve/banner.h"
#include "cli/serve/model.h"
#include "cli/serve/workers.h"
#include "cli/terminal.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/memory.h"
#include "common/base/process.h"
#include "common/http/listen.h"
#include "router/router.h"
#include "worker/generation/served_model.h"

/* How often to look at what another thread is doing, and only while waiting for it. */
#define POLL_MS 20
#define IDLE_MS 60000
#define MAX_WORKERS 256

struct serve {
    struct engine_settings engine;
    struct http_settings http;
    struct router_settings routing;
    int64_t worker_count;

    struct devices devices;
    enum model_task task;
    int listen_fd;
    int signal_fd;
    struct loop *loop;
    struct loop_watch signal_watch;
    struct serve_workers *workers;
    struct router *router;
    bool is_stopping;
};

static const struct option_spec fleet_specs[] = {
    {
        .name = "data-parallel-size",
        .aliases = {"dp", "dp-size"},
        .kind = OPTION_INTEGER,
        .offset = offsetof(struct serve, worker_count),
        .fallback = "1",
        .minimum = 1,
        .maximum = MAX_WORKERS,
        .help = "Workers, each with the whole model on its own ranks",
    },
    {
        .name = "seed",
        .aliases = {"random-seed"},
        .kind = OPTION_INTEGER,
        .offset = offsetof(struct serve, routing.seed),
        .fallback = "-1",
        .minimum = -1,
        .maximum = 0x1p53,
        .help = "Requests that have no seed get theirs from this, in the order in which they come. "
                "With -1, each gets a random one.",
    },
    {0},
};

static void on_signal(void *context, uint32_t events)
{
    (void)events;
    struct serve *serve = context;
    int signal = process_take_stop_signal(serve->signal_fd);
    if (signal == 0)
        return;
    if (!serve->is_stopping) {
        serve->is_stopping = true;
        log_info("stopping, once the open requests end; a second signal stops at once");
        return;
    }
    log_warning("stopping at once");
    serve_workers_destroy(serve->workers);
    log_flush();
    _exit(128 + signal);
}

static bool open_all(struct serve *serve, struct error *error)
{
    const struct http_settings *http = &serve->http;
    serve->listen_fd = http->listen_fd >= 0 ? (int)http->listen_fd
                                            : http_listen(http->host, (uint16_t)http->port, error);
    if (serve->listen_fd < 0 || (serve->signal_fd = process_stop_signals(error)) < 0 ||
        !(serve->loop = loop_create(error)))
        return false;
    serve->signal_watch = (struct loop_watch){.run = on_signal, .context = serve};
    if (!loop_watch_start(serve->loop, &serve->signal_watch, serve->signal_fd, EPOLLIN))
        return error_set_errno(error, "cannot watch for signals");
    serve->workers = serve_workers_create(serve->loop, (size_t)serve->worker_count,
                                          &serve->routing.workers, error);
    return serve->workers != NULL;
}

static void close_all(struct serve *serve)
{
    if (serve->router)
        router_stop(serve->router);
    serve_workers_destroy(serve->workers);
    if (serve->loop) {
        loop_watch_stop(serve->loop, &serve->signal_watch);
        loop_destroy(serve->loop);
    }
    if (serve->signal_fd >= 0)
        close(serve->signal_fd);
    if (serve->listen_fd >= 0)
        close(serve->listen_fd);
    option_list_free(&serve->routing.workers);
}

static bool ensure_router(struct serve *serve, struct error *error)
{
    if (!serve->router) {
        serve->routing.starts_own_workers = true;
        serve->routing.has_seed = serve->routing.seed >= 0;
        serve->routing.stall_timeout_ms = serve->engine.stall_timeout_ms;
        serve->router = router_start(&serve->routing, &serve->http, serve->listen_fd, error);
    }
    return serve->router != NULL;
}

/* Returns the model's folder, or NULL. */
static char *await_model(struct serve *serve, struct error *error)
{
    struct serve_model model = {0};
    if (!serve_model_start(&model, &serve->engine, &serve->devices, error))
        return NULL;
    bool ok = true;
    while (!model.is_done) {
        /*
         * A download may take an hour, in which probes need answers. Until somebody asks, though,
         * a router would only write over the progress bar that it has no workers.
         */
        struct pollfd caller = {.fd = serve->listen_fd, .events = POLLIN};
        ok = ok && (poll(&caller, 1, 0) != 1 || ensure_router(serve, error));
        model.cancel = serve->is_stopping || !ok;
        loop_turn(serve->loop, POLL_MS);
    }
    struct error cancelled;
    char *folder = serve_model_finish(&model, ok ? error : &cancelled);
    serve->task = model.task;
    if (ok)
        return folder;
    free(folder);
    return NULL;
}

static void start_workers(struct serve *serve, char *folder)
{
    struct engine_settings engine = serve->engine;
    if (engine.served_model_names.count == 0)
        engine.served_model_names = (struct option_list){&serve->engine.model, 1};
    engine.model = folder;
    engine.revision = NULL;

    struct option_list flags = {0};
    options_to_arguments(&(struct option_group){.specs = engine_settings_specs, .values = &engine},
                         &flags);
    option_list_append(
        &flags, memory_format("--max-body-size=%lld", (long long)serve->http.max_body_bytes));
    option_list_append(
        &flags, memory_format("--drain-timeout=%lldms", (long long)serve->http.drain_timeout_ms));
    option_list_append(&flags,
                       memory_format("--log-format=%s", log_format_names[serve->http.log_format]));
    option_list_append(&flags,
                       memory_format("--log-level=%s", log_level_names[serve->http.log_level]));
    serve_workers_start(serve->workers, &flags, serve->http.api_key,
                        MAX_OF(engine.restart_after_ms, engine.stall_timeout_ms));
    option_list_free(&flags);
}

static void announce(const struct serve *serve)
{
    char *url = http_listen_url(serve->listen_fd);
    struct buffer banner = {0};
    serve_write_banner(&banner, served_model_name(&serve->engine), serve->task, url,
                       serve->http.api_key != NULL);
    log_flush();
    struct error error;
    if (!terminal_print(buffer_str(&banner), &error))
        log_warning("%s", error.message);
    buffer_free(&banner);
    free(url);
}

/* Returns true when asked to stop, and false when the workers are past saving. */
static bool supervise(struct serve *serve, struct error *error)
{
    bool is_announced = false;
    while (!serve->is_stopping) {
        if (!serve_workers_check(serve->workers, error))
            return false;
        if (!is_announced && serve_workers_are_ready(serve->workers) &&
            router_routable_count(serve->router) == (size_t)serve->worker_count) {
            announce(serve);
            is_announced = true;
        }
        loop_turn(serve->loop, is_announced ? IDLE_MS : POLL_MS);
    }
    return true;
}

/* Workers are still restarted while the router drains: its requests may be waiting for one. */
static void drain(struct serve *serve)
{
    int64_t deadline_ms = clock_now_ms() + serve->http.drain_timeout_ms;
    struct error ignored;
    router_drain(serve->router);
    while (!router_is_finished(serve->router) && serve_workers_check(serve->workers, &ignored))
        loop_turn(serve->loop, POLL_MS);
    router_stop(serve->router);
    serve->router = NULL;

    serve_workers_terminate(serve->workers);
    while (serve_workers_running_count(serve->workers) > 0 && clock_now_ms() < deadline_ms)
        loop_turn(serve->loop, POLL_MS);
}

static bool fetch_and_serve(struct serve *serve, struct error *error)
{
    char *folder = await_model(serve, error);
    bool can_start = folder && !serve->is_stopping && ensure_router(serve, error);
    if (can_start)
        start_workers(serve, folder);
    free(folder);
    if (!can_start)
        return serve->is_stopping;
    if (!supervise(serve, error))
        return false;
    drain(serve);
    return true;
}

/* Before any download, and before the workers' loop starts to collect every child that exits. */
static bool choose_device(struct serve *serve, struct error *error)
{
    serve->engine.local_workers = serve->worker_count;
    if (!devices_choose(&serve->engine, NULL, &serve->devices, error))
        return false;
    if (serve->devices.on_gpu)
        serve->engine.device = DEVICE_CUDA;
    return true;
}

static bool run(void *context, struct error *error)
{
    struct serve *serve = context;
    if (!engine_settings_check(&serve->engine, error) || !http_settings_finish(&serve->http, error))
        return false;
    log_start("serve");
    bool ok =
        choose_device(serve, error) && open_all(serve, error) && fetch_and_serve(serve, error);
    close_all(serve);
    log_flush();
    return ok;
}

int command_serve(int argument_count, char **arguments)
{
    struct serve serve = {.listen_fd = -1, .signal_fd = -1};
    const struct option_group groups[] = {
        {"Model and engine", engine_settings_specs, &serve.engine},
        {"Workers", fleet_specs, &serve},
        {"HTTP", http_settings_specs, &serve.http},
        {"Router", router_settings_specs, &serve.routing},
    };
    const struct option_command command = {
        .usage = "lockstep serve [MODEL] [options]",
        .summary = "Serves a model on this machine with the OpenAI API: a router, and workers "
                   "that are restarted when they die.",
        .groups = groups,
        .group_count = COUNT_OF(groups),
    };
    return command_run(&command, argument_count, arguments, run, &serve);
}
