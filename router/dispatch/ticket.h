/* What a request needs of a worker, and its place in the queue. */
#pragma once

#include "common/base/list.h"
#include "router/dispatch/line.h"
#include "router/fleet/worker.h"

/* In the order of service. */
enum router_priority {
    ROUTER_RESUME, /* has lost a worker that had accepted it; never refused */
    ROUTER_PLAIN,  /* generates nothing, so it adds no load and a full worker will do */
    ROUTER_NEW,
};

#define ROUTER_MAX_FAILURES 3

/* That a worker answered a request with an error. See blame.h. */
struct router_failure {
    struct router_worker *worker; /* held */
    enum router_fault fault;
};

/* A request's claim. Zero it, and change its needs only just before entering. */
struct router_ticket {
    /* The answer, held until the ticket enters again or leaves; NULL if the queue overflowed. */
    struct router_worker *worker;

    uint64_t model;       /* that the worker must serve, by router_model_hash(); or 0 */
    uint64_t begun_model; /* if that is 0, the model of the worker that made its tokens; or 0 */
    struct router_affinity affinity;
    struct router_place place;
    uint64_t fingerprint; /* that the worker must have, or 0 */
    uint64_t numerics;    /* that it should have, if such a worker has room; or 0 */
    uint64_t shunned_id;  /* the worker that it last failed on, or 0 */
    uint64_t favoured_id; /* the worker that has its tokens in its cache, or 0 */
    struct router_failure failures[ROUTER_MAX_FAILURES];
    size_t failure_count;
    /* The worker on which it has failed alone, or 0. No other gets it while it is the last one. */
    uint64_t failed_alone_id;
    int64_t not_before_ms; /* until then it gets no worker; 0 for a ticket that has never entered */
    struct router_demand demand;
    enum router_priority priority;
    uint32_t routes;           /* that the worker must serve, as in fleet/health.h */
    uint32_t barred_roles;     /* a bit for each enum router_role that the worker must not have */
    bool needs_listing;        /* an engine that does not list its model has refused the name */
    bool needs_lockstep;       /* a Lockstep worker has begun its answer */
    bool prefers_foreign;      /* a Lockstep worker would refuse it */
    bool prefers_stream_store; /* its stream is resumable */
    bool alone;                /* a suspect */
    bool apart;                /* one that shares its worker with no other suspect */

    /* private */
    bool waiting;
    bool counted;                          /* in its worker's in_flight */
    bool isolated;                         /* among the running suspects */
    uint32_t extra_choices, prompt_tokens; /* that it has added to its worker's */
    struct list link;
    uint64_t number;
    uint64_t left_id; /* the worker whose queue it has left as a suspect, until it has another */
    int64_t entered_ms;
    struct router_dispatcher *dispatcher; /* set from entering until the answer is delivered */
};

/* Until its first token: how much of its prompt the queue has not counted as work to do. */
static inline uint32_t router_ticket_cached_tokens(const struct router_ticket *ticket)
{
    return ticket->demand.prompt_tokens - ticket->prompt_tokens;
}

/* With no tokens to go on from, any worker of its model will do. */
static inline void router_ticket_drop_token_needs(struct router_ticket *ticket)
{
    ticket->fingerprint = ticket->numerics = ticket->begun_model = 0;
    ticket->needs_lockstep = false;
}
