/*
 * A job's wait for a worker. Workers come and go meanwhile, so it is reviewed every so often: the
 * ticket may then ask for less, or the request may end. attempt/retry.h decides which.
 */
#pragma once

#include "router/attempt/attempt.h"
#include "router/request/default_model.h"

/* Set the members up to `forget_tokens`, and zero the rest. It must not move. */
struct router_waiting {
    struct router_attempt *attempt;
    struct router_history *history;
    enum router_task task;
    /* Drops the answer so far, and what the ticket needs for its sake. */
    void (*forget_tokens)(struct router_attempt *attempt);

    bool is_shown; /* the client has seen some of the answer */
    bool is_active;

    /* private */
    struct router_passed_models passed;
    struct loop_timer review;
};

/* Gives up the ticket's worker, if any, and asks for one. This may end the job. */
void router_waiting_begin(struct router_waiting *waiting);
/* Ends the job, which has waited past its deadline in its worker's own queue. */
void router_waiting_time_out(struct router_waiting *waiting);
/* When the ticket has its answer, or the job ends. Harmless if it is not waiting. */
void router_waiting_end(struct router_waiting *waiting);

/*
 * After a 404 or the like: whether the request names no model and has one left to try, or names one
 * that its worker does not list and another may.
 */
bool router_waiting_has_other_model(const struct router_waiting *waiting);
/* From now on the model of the ticket's worker is not tried. Only if there is another. */
void router_waiting_pass_model(struct router_waiting *waiting);
