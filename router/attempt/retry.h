/*
 * What follows an attempt that did not finish its request, on any kind of worker, and whether a
 * request that waits for a worker should go on waiting. Both are pure functions of the job's
 * history and how things stand.
 *
 * Three things must never happen. The client must not get a token twice. A request that may change
 * something must not be sent twice. And failures must not multiply the load, or carry a request
 * that kills workers round the fleet.
 */
#pragma once

#include "router/dispatch/wait.h"
#include "router/stats.h"

/* Workers that may answer one request with an error. */
#define ROUTER_MAX_ERRORS 3
/* Other engines that one answer may lose in a row, before it has begun and after. */
#define ROUTER_MAX_EARLY_LOSSES 2
#define ROUTER_MAX_LATE_LOSSES 3
/* Fewer do not show that a request is harmless, since a fault may lie in decoding. */
#define ROUTER_TELLING_TOKENS 4
/* In this time every engine is polled, so one that has died is no longer routable. */
#define ROUTER_PAUSE_MS 1500

enum router_attempt_kind {
    ROUTER_NATIVE,  /* an envelope, to a Lockstep worker */
    ROUTER_FOREIGN, /* the client's request, to another engine */
    ROUTER_RELAYED, /* the client's request, to a Lockstep worker */
};

struct router_outcome {
    enum router_attempt_kind kind;
    enum router_setback setback;
    int error_status;  /* if the setback is that the worker answered with an error; or 0 */
    bool is_hidden;    /* that error came under the status 200 */
    bool is_dangerous; /* the request itself has probably made the group fail */
    bool is_tainted;   /* the worker has been found to compute wrong values */
    bool was_accepted;
    size_t token_count; /* that this attempt made */
    int64_t lasted_ms;

    /* Of the answer so far. */
    bool has_tokens;
    bool is_shown;        /* the client has seen some of it */
    const char *obstacle; /* why no other worker could continue it, as a clause; or NULL */
};

/* Set the deadline and zero the rest. */
struct router_history {
    int64_t deadline_ms;      /* for waiting; an attempt may outlast it */
    bool is_resume;           /* it has lost a worker that had accepted it */
    uint32_t relayed_count;   /* attempts that reached a worker, with nothing shown */
    uint32_t fruitless_count; /* failures since the last token, of those that have no other bound */
    uint32_t loss_count;      /* other engines lost since it last made ROUTER_TELLING_TOKENS */
    int64_t vain_since_ms;    /* since when it has waited with no sign of a worker to come; or 0 */
};

/* Among the routable workers. */
struct router_choices {
    bool has_any;
    bool has_untried; /* one that has not answered this request with an error */
};

struct router_situation {
    int64_t now_ms;
    int64_t resume_timeout_ms;
    int64_t max_attempts;
    bool is_repeatable; /* it does no harm if a worker has acted on it already */
    bool generates;
    bool is_poison;
    bool has_budget;
    size_t error_count; /* workers that have answered it with an error */
    struct router_choices to_resume;
    struct router_choices to_restart;
    bool has_other;       /* a worker of its model but the last one, and not suspected */
    bool has_other_model; /* workers of other models, heard or not, may have its route or name */
};

enum router_step {
    ROUTER_STEP_RESUME,  /* go on from the tokens so far */
    ROUTER_STEP_WAIT,    /* the same, but only after ROUTER_PAUSE_MS */
    ROUTER_STEP_RESTART, /* drop any tokens, and start again on any worker of the model */
    ROUTER_STEP_FAIL,
};

enum router_dead_end {
    ROUTER_NO_RETRY, /* it is not safe or not worth it, or no worker is left to ask */
    ROUTER_NO_BUDGET,
    ROUTER_NO_PROGRESS,
    ROUTER_OBSTACLE,
    ROUTER_POISON,
};

struct router_decision {
    enum router_step step;
    enum router_dead_end dead_end; /* for ROUTER_STEP_FAIL */
    bool spends_retry;             /* of the budget */
    bool spares_last;              /* it must not take the last ready worker down too */
    struct router_history history; /* with this attempt */
};

struct router_decision router_retry_decide(const struct router_outcome *outcome,
                                           const struct router_history *history,
                                           const struct router_situation *situation);

/* How things stand for a request that has no worker. */
struct router_standing {
    int64_t now_ms;
    int64_t return_timeout_ms;
    struct router_outlook outlook;
    bool has_tokens; /* so it needs the weights that made them */
    bool is_shown;
};

enum router_verdict {
    ROUTER_VERDICT_WAIT,
    ROUTER_VERDICT_RESTART,   /* drop its tokens, and take any worker of the model */
    ROUTER_VERDICT_TAKE_LAST, /* it may have the last ready worker after all */
    ROUTER_VERDICT_TIMED_OUT,
    ROUTER_VERDICT_STRANDED, /* no present or starting worker could continue it */
    ROUTER_VERDICT_UNSERVED, /* its model is gone */
};

struct router_review {
    enum router_verdict verdict;
    struct router_history history;
};

/* Ask every so often, for as long as the request waits. */
struct router_review router_retry_review(const struct router_standing *standing,
                                         const struct router_history *history);
