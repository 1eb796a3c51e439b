#include "worker/server/supervisor.h"

#include <stdlib.h>
#include <sys/epoll.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/memory.h"
#include "common/base/process.h"
#include "common/http/listen.h"
#include "worker/generation/fingerprint.h"
#include "worker/server/job.h"
#include "worker/server/report.h"
#include "worker/server/tokenize.h"

#define DRAIN_CHECK_MS 20

static void handle(void *worker, struct http_exchange *exchange)
{
    static const struct http_route routes[] = {
        {"POST", WIRE_PATH, generation_handle_envelope},
        {"POST", WIRE_CLAIM_PATH, generation_handle_claim},
        {"POST", "/v1/chat/completions", generation_handle_chat},
        {"POST", "/v1/completions", generation_handle_completion},
        {"POST", "/tokenize", tokenize_handle_encode},
        {"POST", "/detokenize", tokenize_handle_decode},
        {"GET", "/v1/models", report_models},
        {"GET", "/v1/models/*", report_models},
        {"GET", "/livez", report_live},
        {"GET", "/readyz", report_ready},
        {"GET", "/health", report_ready},
        {"GET", "/status", report_status},
        {"GET", "/metrics", report_metrics},
    };
    http_route(routes, COUNT_OF(routes), worker, exchange);
}

static void give_up(struct worker *worker, const struct error *error)
{
    if (worker->stopping)
        return;
    worker->failed = worker->stopping = true;
    worker->failure = *error;
    generation_hand_back_all(worker, WIRE_GROUP_FAILED, error->message);
    http_server_stop(worker->server);
}

/* The group */

static void announce(struct worker *worker)
{
    const struct served_model *model = worker->model;
    const struct rank_setup *setup = &model->setup.group.setup;
    const char *quantization = model->setup.quantization;
    char *url = http_listen_url(worker->listen_fd);
    if (worker->loader.devices.why_cpu)
        log_info("using the CPU, because %s", worker->loader.devices.why_cpu);
    log_info("ready at %s: %s (%s, %s%s%s), TP=%u on %s; context of %u tokens, KV cache of %u, %u "
             "sequences at once",
             url, model->name, model->config->architecture, quantization ? quantization : "",
             quantization ? " and " : "", element_name(setup->weight_type), setup->rank_count,
             worker->group.description, model->context_tokens, model->cache_tokens,
             setup->limits.sequences);
    free(url);
    worker->announced = true;
}

static void on_group_changed(void *context)
{
    struct worker *worker = context;
    if (!worker->engine)
        return;
    const struct group_status *group = &worker->group;
    group_read_status(engine_group(worker->engine), &worker->group);
    if (group->has_been_ready && worker->model->fingerprint == 0)
        worker->model->fingerprint = fingerprint_make(worker->model, group->weights_hash);
    /* Tokens of earlier steps go out first, so that nobody has to compute them again. */
    generation_take_results(worker);
    for (; worker->incidents_handled < group->incident_count; worker->incidents_handled++)
        generation_handle_incident(
            worker, &group->incidents[worker->incidents_handled % GROUP_KEPT_INCIDENTS]);
    if (group->state == GROUP_READY && !worker->announced)
        announce(worker);
    if (group->state == GROUP_FAILED)
        give_up(worker, &group->failure);
}

static void post_results(void *context)
{
    struct worker *worker = context;
    loop_post(worker->loop, &worker->results_task);
}

static void post_group_change(void *context)
{
    struct worker *worker = context;
    loop_post(worker->loop, &worker->group_task);
}

static void on_model_loaded(void *context)
{
    struct worker *worker = context;
    if (worker->stopping)
        return;
    struct error error;
    struct engine_listener listener = {post_results, post_group_change, worker};
    worker->model = loader_finish(&worker->loader, &error);
    worker->engine = worker->model ? engine_start(&worker->model->setup, listener, &error) : NULL;
    if (!worker->engine)
        give_up(worker, &error);
}

/* Draining */

static void check_drain(void *context)
{
    struct worker *worker = context;
    bool is_busy = !list_is_empty(&worker->generations) || worker->tokenize_calls > 0 ||
                   clock_now_ms() < worker->awaits_claim_until_ms;
    if (is_busy && clock_now_ms() < worker->drain_deadline_ms) {
        loop_timer_start(worker->loop, &worker->drain_timer, DRAIN_CHECK_MS);
        return;
    }
    if (!list_is_empty(&worker->generations))
        log_warning("the drain is over; letting go of the requests that remain");
    generation_hand_back_all(worker, WIRE_DRAINED, "the worker is shutting down");
    worker->stopping = true;
    http_server_stop(worker->server);
}

static void on_signal(void *context, uint32_t events)
{
    (void)events;
    struct worker *worker = context;
    if (process_take_stop_signal(worker->signal_fd) == 0 || worker->stopping)
        return;
    bool is_second = worker->drain_deadline_ms != 0;
    if (!is_second && worker->load > 0)
        log_info("draining, with %zu sequences to finish", worker->load);
    worker->drain_deadline_ms =
        clock_now_ms() + (is_second ? 0 : worker->settings->http.drain_timeout_ms);
    http_server_drain(worker->server);
    check_drain(worker);
}

/* Start and end */

static bool start(struct worker *worker, struct error *error)
{
    list_init(&worker->generations);
    worker->results_task = (struct loop_task){generation_take_results, .context = worker};
    worker->group_task = (struct loop_task){on_group_changed, .context = worker};
    worker->heartbeat = (struct loop_timer){generation_send_heartbeats, .context = worker};
    worker->drain_timer = (struct loop_timer){check_drain, .context = worker};
    worker->signals = (struct loop_watch){on_signal, .context = worker};
    worker->loader.settings = &worker->settings->engine;
    worker->loader.loop = worker->loop;
    worker->loader.done = (struct loop_task){on_model_loaded, .context = worker};
    worker->suspects = suspects_create();
    worker->streams =
        stream_store_create(worker->loop, worker->settings->engine.resumable_timeout_ms,
                            (size_t)worker->settings->engine.resumable_bytes);

    if (!loop_watch_start(worker->loop, &worker->signals, worker->signal_fd, EPOLLIN))
        return error_set_errno(error, "cannot watch for signals");
    worker->server = http_server_create(worker->loop, &worker->settings->http, worker->listen_fd,
                                        handle, worker, error);
    worker->pool = worker->server ? pool_create(worker->loop, error) : NULL;
    return worker->pool && loader_start(&worker->loader, error);
}

static void clean_up(struct worker *worker)
{
    struct error unused;
    worker->stopping = true;
    loop_timer_stop(worker->loop, &worker->drain_timer);
    if (worker->server)
        http_server_destroy(worker->server);
    if (worker->loader.running)
        worker->model = loader_finish(&worker->loader, &unused);
    if (worker->pool)
        pool_destroy(worker->pool);
    if (worker->engine)
        engine_destroy(worker->engine);
    worker->engine = NULL;
    /* Lets the pool's last jobs free themselves. */
    loop_turn(worker->loop, 0);
    stream_store_destroy(worker->streams);
    loop_destroy(worker->loop);
    served_model_free(worker->model);
    suspects_destroy(worker->suspects);
}

bool worker_run(const struct worker_settings *settings, int listen_fd, int signal_fd,
                struct error *error)
{
    struct loop *loop = loop_create(error);
    if (!loop)
        return false;
    struct worker *worker = memory_alloc(1, sizeof(*worker));
    worker->settings = settings;
    worker->loop = loop;
    worker->listen_fd = listen_fd;
    worker->signal_fd = signal_fd;

    bool started = start(worker, error);
    if (started)
        http_server_run(worker->server);
    if (worker->failed)
        *error = worker->failure;
    bool ok = started && !worker->failed;
    clean_up(worker);
    free(worker);
    return ok;
}
