#include "worker/server/supervisor.h"

#include <stdlib.h>

#include "common/base/log.h"
#include "common/base/memory.h"
#include "common/http/listen.h"
#include "worker/generation/fingerprint.h"
#include "worker/model/task.h"
#include "worker/nvml/watch.h"
#include "worker/server/endpoints.h"
#include "worker/server/job.h"

static void give_up(struct worker *worker, const struct error *error)
{
    if (worker->stopping)
        return;
    worker->failed = worker->stopping = true;
    worker->failure = *error;
    job_hand_back_all(worker, WIRE_GROUP_FAILED, error->message);
    http_server_stop(worker->server);
}

/* The group */

/* What the model takes and gives. The caller frees it. */
static char *describe_work(const struct served_model *model)
{
    const struct model_output *output = &model->config->output;
    if (output->task == MODEL_GENERATES)
        return memory_format("context of %u tokens, KV cache of %u", model->context_tokens,
                             model->cache_tokens);
    char *task = model_task_describe(output);
    char *text = memory_format("it %s; inputs of up to %u tokens", task, served_model_room(model));
    free(task);
    return text;
}

static void announce(struct worker *worker)
{
    const struct served_model *model = worker->model;
    const struct rank_setup *setup = &model->setup.group.setup;
    const char *quantization = model->setup.quantization;
    char *url = http_listen_url(worker->listen_fd);
    if (worker->loader.devices.why_cpu)
        log_info("using the CPU, because %s", worker->loader.devices.why_cpu);
    if (model->config->output.is_guessed)
        log_warning(MODEL_GUESSED_POOLING "; " MODEL_POOLING_ADVICE);
    char *work = describe_work(model);
    log_info("ready at %s: %s (%s, %s%s%s), TP=%u on %s; %s, %u sequences at once", url,
             model->name, model->config->architecture, quantization ? quantization : "",
             quantization ? " and " : "", element_name(setup->weight_type), setup->rank_count,
             worker->group.description, work, setup->limits.sequences);
    free(work);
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
    job_take_results(worker);
    for (; worker->incidents_handled < group->incident_count; worker->incidents_handled++) {
        const struct group_incident *incident =
            &group->incidents[worker->incidents_handled % GROUP_KEPT_INCIDENTS];
        if (worker->nvml)
            nvml_watch_ask(worker->nvml, incident->verdict.rank);
        /* A slow group serves on. Its routers know whether another has room. */
        if (incident->verdict.reason != VERDICT_RANK_SLOW)
            job_handle_incident(worker, incident);
        if (incident->verdict.reason == VERDICT_WRONG_VALUES)
            stream_store_doubt(worker->streams);
    }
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
    if (!worker->engine) {
        give_up(worker, &error);
    } else if (worker->model->setup.group.setup.on_gpu) {
        worker->nvml = nvml_watch_start(&worker->model->setup.group.setup, &error);
        if (!worker->nvml)
            give_up(worker, &error);
    }
}

/* Start and end */

static bool start(struct worker *worker, int signal_fd, struct error *error)
{
    list_init(&worker->jobs);
    worker->results_task = (struct loop_task){job_take_results, .context = worker};
    worker->group_task = (struct loop_task){on_group_changed, .context = worker};
    worker->heartbeat = (struct loop_timer){job_send_heartbeats, .context = worker};
    worker->loader.settings = &worker->settings->engine;
    worker->loader.loop = worker->loop;
    worker->loader.done = (struct loop_task){on_model_loaded, .context = worker};
    worker->suspects = suspects_create();
    worker->streams =
        stream_store_create(worker->loop, worker->settings->engine.resumable_timeout_ms,
                            (size_t)worker->settings->engine.resumable_bytes);

    if (!drain_watch(worker, signal_fd, error))
        return false;
    worker->server = http_server_create(worker->loop, &worker->settings->http, worker->listen_fd,
                                        endpoints_handle, worker, error);
    worker->pool = worker->server ? job_pool_create(worker->loop, error) : NULL;
    return worker->pool && loader_start(&worker->loader, error);
}

static void clean_up(struct worker *worker)
{
    struct error unused;
    worker->stopping = true;
    loop_timer_stop(worker->loop, &worker->drain.timer);
    if (worker->server)
        http_server_destroy(worker->server);
    if (worker->loader.running)
        worker->model = loader_finish(&worker->loader, &unused);
    if (worker->pool)
        job_pool_destroy(worker->pool);
    if (worker->engine)
        engine_destroy(worker->engine);
    worker->engine = NULL;
    if (worker->nvml)
        nvml_watch_destroy(worker->nvml);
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

    bool started = start(worker, signal_fd, error);
    if (started)
        http_server_run(worker->server);
    if (worker->failed)
        *error = worker->failure;
    bool ok = started && !worker->failed;
    clean_up(worker);
    free(worker);
    return ok;
}
