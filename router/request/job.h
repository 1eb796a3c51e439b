/*
 * What every request for a worker has in common: it waits for one, makes attempts, and ends once,
 * however that comes about. Its attempts are relay.c's, unless its kind has its own.
 */
#pragma once

#include "router/attempt/foreign.h"
#include "router/request/body.h"
#include "router/shared.h"

struct router_job;

struct router_job_kind {
    /* The ticket has a Lockstep worker: make the call, or end the job. May be NULL. */
    void (*attempt)(struct router_job *job);
    /* Ends the exchange with this problem. */
    void (*refuse)(struct router_job *job, const struct http_problem *problem);
    /* Frees the struct that embeds the job. */
    void (*destroy)(struct router_job *job);
};

struct router_job {
    const struct router_job_kind *kind;
    struct router_thread *thread;
    struct http_exchange *exchange;
    enum router_route route;
    struct router_ticket ticket;
    bool repeatable; /* it does no harm if a worker has acted on it already */

    struct router_body body;
    struct router_relay *relay; /* or NULL */
    struct http_call *call;     /* the attempt under way, or NULL */
    int64_t deadline_ms;        /* for waiting; an attempt may outlast it */

    /* private */
    struct list link;
    struct loop_timer timer;
    int64_t arrived_ns;
    int64_t first_token_ns;
    unsigned call_count;
    bool is_waiting;
};

/* Starts a job of no special kind. */
void router_job_relay(struct router_thread *thread, struct http_exchange *exchange,
                      enum router_route route, struct router_ticket needs, bool repeatable);

/* Set the members up to `repeatable`, with the ticket's needs. This reads the body. */
void router_job_open(struct router_job *job);
/* Asks for the first worker. This and the next three may end the job. */
void router_job_start(struct router_job *job);
/* Asks for another worker, preferring any to the present one. The call must be over. */
void router_job_retry(struct router_job *job);
void router_job_fail(struct router_job *job, const struct http_problem *problem);
/* For a job whose exchange is over. Cancels its call, counts it under `status`, and frees it. */
void router_job_end(struct router_job *job, int status);

/* Starts `call` to the ticket's worker, with the request's id and trace context added. */
void router_job_call(struct router_job *job, const char *target, struct http_request request);
/* Whether the retry budget allows one. */
bool router_job_spend_retry(struct router_job *job);
/* Only the first call counts. */
void router_job_note_first_token(struct router_job *job);

/*
 * The problem for a worker's HTTP 401 or the like, which speaks of the router's request and would
 * mislead the client if it were passed on.
 */
void router_job_blame_setup(struct http_problem *problem, int worker_status);

/* For router_dispatcher_create(). */
void router_job_on_answer(struct router_ticket *ticket);
/* Fails the thread's jobs, and all that come later. */
void router_job_close_thread(struct router_thread *thread);
