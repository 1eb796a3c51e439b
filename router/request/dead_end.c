#include "router/request/dead_end.h"

#include "common/wire/poison.h"

static void explain_loss(struct http_problem *problem, const struct router_outcome *outcome)
{
    bool is_silent = outcome->setback == ROUTER_SILENT && outcome->kind != ROUTER_NATIVE;
    const char *loss = is_silent           ? "the worker sent nothing for too long"
                       : outcome->is_shown ? "the worker was lost in the middle of this answer"
                                           : "the worker was lost before it answered";
    const char *obstacle = outcome->is_shown ? outcome->obstacle : NULL;
    http_problem_set(problem, is_silent ? 504 : 502,
                     is_silent ? "worker_timeout" : "workers_failed", NULL, "%s%s%s", loss,
                     obstacle ? ", and no other could continue: " : "", obstacle ? obstacle : "");
}

void router_dead_end_explain(struct http_problem *problem, const struct router_outcome *outcome,
                             const struct router_decision *decision, size_t error_count)
{
    const struct router_history *history = &decision->history;
    if (decision->dead_end == ROUTER_POISON)
        poison_problem(problem);
    else if (decision->dead_end == ROUTER_NO_PROGRESS && outcome->kind == ROUTER_NATIVE)
        http_problem_set(problem, 502, "workers_failed", NULL,
                         "%u attempts in a row lost their worker before it made a token",
                         (unsigned)history->fruitless_count);
    else if (decision->dead_end == ROUTER_NO_PROGRESS)
        http_problem_set(problem, 502, "workers_failed", NULL,
                         "%u attempts in a row failed with little or nothing added to this answer",
                         (unsigned)MAX_OF(history->fruitless_count, history->loss_count));
    else if (decision->dead_end == ROUTER_NO_BUDGET && outcome->error_status != 0)
        http_problem_set(problem, 502, "workers_failed", NULL,
                         "a worker answered HTTP %d, and too many requests have failed of late for "
                         "this one to be tried again",
                         outcome->error_status);
    else if (decision->dead_end == ROUTER_NO_RETRY && outcome->setback == ROUTER_BAD_LOGITS)
        http_problem_set(problem, 500, "bad_logits", NULL,
                         "no token could be chosen in %zu attempts on different workers: this "
                         "request makes the logits not finite, bans every token, or has an "
                         "answer that outgrows what its format can track",
                         error_count);
    else
        explain_loss(problem, outcome);
}
