/*
 * What native.c and foreign.c need for one try at one worker, and how they tell of its end. They
 * know nothing of queues or retries. One of these serves all of a job's attempts in turn.
 */
#pragma once

#include "common/wire/delivery.h"
#include "router/attempt/retry.h"
#include "router/dispatch/move.h"
#include "router/request/body.h"
#include "router/shared.h"

struct router_attempt;
struct router_resumable;

struct router_attempt_hooks {
    /* The exchange is over, and counts under `status`. This frees the attempt. */
    void (*finish)(struct router_attempt *attempt, int status);
    /*
     * The worker has failed, and the request moves or ends; either way the attempt is over. But if
     * the request cannot move and `has_fallback` is set, this changes nothing and returns false.
     */
    bool (*suffer)(struct router_attempt *attempt, const struct router_outcome *outcome,
                   bool has_fallback);
    /*
     * The request is queued at its worker, or the worker is slow. The attempt may be over
     * afterwards, because the request has moved or has waited too long.
     */
    void (*reconsider)(struct router_attempt *attempt, const struct router_sighting *seen);
};

struct router_attempt {
    const struct router_attempt_hooks *hooks;
    struct router_thread *thread;
    struct http_exchange *exchange;
    enum router_route route;
    bool is_repeatable; /* it does no harm if a worker has acted on it already */
    struct router_ticket ticket;

    struct router_body body;
    /* Started but not streamed, it is a response in plain bytes. */
    struct delivery delivery;
    struct router_resumable *resumable; /* NULL unless the client has asked; see resumable.h */
    struct http_call *call;             /* or NULL */
    int64_t arrived_ns;
    int64_t first_token_ns; /* 0 until then */
    int64_t quiet_since_ms; /* when the client was last sent something */

    /* private */
    uint64_t hash; /* of tenant and body; 0 until it is needed */
    unsigned count;
    bool has_begun; /* the present attempt has had a token */
    int64_t keep_alive_ms;
    struct loop_timer keep_alive;
};

/* Set the members up to `ticket`. This reads the body. */
void router_attempt_open(struct router_attempt *attempt);
void router_attempt_close(struct router_attempt *attempt);

/* Notes for the access log that an attempt begins, which may make several calls. */
void router_attempt_begin(struct router_attempt *attempt);
/* Starts a call to the ticket's worker, with the request's id and trace context added. */
struct http_call *router_attempt_call(struct router_attempt *attempt, const char *target,
                                      struct http_request request);
/* Cancels `call`, if there is one. */
void router_attempt_hang_up(struct router_attempt *attempt);

/* Whether the route is one that goes to a Lockstep worker in an envelope. */
bool router_attempt_has_endpoint(const struct router_attempt *attempt);
/* Of such a route. */
enum wire_endpoint router_attempt_endpoint(const struct router_attempt *attempt);
/* Whether it is such a route, and makes tokens. */
bool router_attempt_generates(const struct router_attempt *attempt);
/* Whether the route is chat or completions. */
bool router_attempt_is_completion(const struct router_attempt *attempt);
/* Only the first call of each attempt counts. */
void router_attempt_note_first_token(struct router_attempt *attempt);
/* From now on, a stream that has been quiet for this long gets a keep-alive. */
void router_attempt_keep_alive(struct router_attempt *attempt, int64_t interval_ms);

/* For the poison list. */
uint64_t router_attempt_hash(struct router_attempt *attempt);
struct poison_case router_attempt_case(struct router_attempt *attempt);

/* Ends the exchange with this problem, in whatever form it can still take, and finishes. */
void router_attempt_fail(struct router_attempt *attempt, const struct http_problem *problem);
/* The same for a worker's 401 or the like, which is about the router and would mislead a client. */
void router_attempt_fail_for_setup(struct router_attempt *attempt, int worker_status);
