#include "worker/server/state.h"

enum worker_state worker_state(const struct worker *worker)
{
    if (worker->failed)
        return WORKER_FAILED;
    if (worker->drain_deadline_ms != 0)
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
        [WORKER_LOADING] = "loading", [WORKER_READY] = "ready",
        [WORKER_STALLED] = "stalled", [WORKER_RESTARTING] = "restarting",
        [WORKER_FAILED] = "failed",   [WORKER_DRAINING] = "draining",
    };
    return names[state];
}

void worker_unready_problem(const struct worker *worker, struct http_problem *problem)
{
    http_problem_set(problem, 503, "not_ready", NULL, "the worker is not ready; its state is %s",
                     worker_state_name(worker_state(worker)));
}
