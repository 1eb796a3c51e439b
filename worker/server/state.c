#include "worker/server/state.h"

enum worker_state worker_state(const struct worker *worker)
{
    if (worker->failed)
        return WORKER_FAILED;
    if (drain_has_begun(&worker->drain))
        return WORKER_DRAINING;
    if (!worker->engine)
        return WORKER_LOADING;
    enum worker_state state = (enum worker_state)group_state(engine_group(worker->engine));
    /* The fingerprint is made when this thread hears that the ranks have loaded. */
    return worker->model->fingerprint == 0 && state != WORKER_FAILED ? WORKER_LOADING : state;
}

const char *worker_state_name(enum worker_state state)
{
    static const char *const names[WORKER_STATE_COUNT] = {
        [WORKER_LOADING] = "loading",     [WORKER_READY] = "ready",
        [WORKER_STALLED] = "stalled",     [WORKER_RESTARTING] = "restarting",
        [WORKER_FAILED] = "failed",       [WORKER_DRAINING] = "draining",
        [WORKER_SET_ASIDE] = "set_aside",
    };
    return names[state];
}

bool worker_serves(const struct worker *worker, enum wire_endpoint endpoint)
{
    enum model_task task = worker->model->config->output.task;
    if (wire_endpoint_generates(endpoint))
        return task == MODEL_GENERATES;
    /* Embeddings score a pair by their cosine. */
    return task == MODEL_EMBEDS || (task == MODEL_SCORES && endpoint != WIRE_EMBEDDINGS);
}

void worker_unready_problem(const struct worker *worker, struct http_problem *problem)
{
    http_problem_set(problem, 503, "not_ready", NULL, "the worker is not ready; its state is %s",
                     worker_state_name(worker_state(worker)));
}

struct worker_load worker_read_load(struct worker *worker)
{
    if (!worker->engine)
        return (struct worker_load){0};
    group_read_status(engine_group(worker->engine), &worker->group);
    const struct engine_setup *setup = &worker->model->setup;
    struct worker_load load = {.counts = engine_counts(worker->engine)};
    for (size_t kind = 0; kind < CACHE_KINDS; kind++) {
        double unit_bytes = (double)setup->demand.unit_bytes[kind];
        load.held_bytes[kind] = load.counts.held[kind] * unit_bytes;
        load.size_bytes[kind] = setup->scheduler.cache.counts[kind] * unit_bytes;
        if (unit_bytes > 0)
            load.kv_usage = MAX_OF(load.kv_usage, load.held_bytes[kind] / load.size_bytes[kind]);
    }
    return load;
}
