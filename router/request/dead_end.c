#include "router/request/dead_end.h"

#include "common/wire/poison.h"
#include "router/dispatch/outlook.h"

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

void router_dead_end_explain_wait(struct http_problem *problem, const struct router_review *review,
                                  enum router_wait wait, const struct router_tuning *tuning)
{
    const char *cause = router_wait_cause(wait);
    double queue_s = (double)tuning->queue_timeout_ms / 1000;
    if (review->verdict == ROUTER_VERDICT_UNSERVED)
        http_problem_set(problem, 404, "model_not_found", "model",
                         "this request cannot be answered: %s", cause);
    else if (review->verdict == ROUTER_VERDICT_STRANDED)
        http_problem_set(problem, 503, "cannot_resume", NULL,
                         "this request lost its worker, and no present or starting worker can "
                         "continue it: %s; send it again",
                         cause);
    else if (review->history.is_resume)
        http_problem_set(problem, 503, "resume_timeout", NULL,
                         "this request lost its worker, and no worker with the same model could "
                         "take it over within %g s: %s",
                         (double)tuning->resume_timeout_ms / 1000, cause);
    else if (wait == ROUTER_WAIT_ROOM || wait == ROUTER_WAIT_ISOLATION)
        http_problem_set(
            problem, 429, "workers_full", NULL,
            "no worker had room for this request within %g s (--queue-timeout); try again later",
            queue_s);
    else
        http_problem_set(
            problem, 503, "no_worker", NULL,
            "no worker became ready for this request within %g s: %s; /status shows more", queue_s,
            cause);
}
