/*
 * What the router knows of one worker. Any thread may call these, and read the atomics without a
 * lock. The record lives while anyone holds it, so a worker that leaves the set keeps its streams.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "router/dispatch/policy.h"
#include "router/engines/habits.h"
#include "router/fleet/health.h"
#include "router/fleet/incidents.h"
#include "router/fleet/penalty.h"
#include "router/fleet/roster.h"
#include "router/fleet/suspicion/traffic.h"

#define ROUTER_NO_LIMIT UINT32_MAX

/* What kind of request a worker serves. For another engine, the canary that it takes tells. */
enum router_role {
    ROUTER_ROLE_UNKNOWN,
    ROUTER_ROLE_GENERATOR,
    ROUTER_ROLE_EMBEDDER,
    ROUTER_ROLE_BOTH,  /* it was set up for embeddings, and can generate too */
    ROUTER_ROLE_OTHER, /* such as a reranker, or a transcriber */
};

struct router_worker {
    char *url;
    uint64_t id;   /* never 0, never reused */
    uint64_t hash; /* of the URL, so the same in every router */
    int64_t listed_ms;
    _Atomic uint64_t source; /* a hash of the Service, DNS name or flag that lists it */
    _Atomic enum router_role role;
    bool is_among_first;     /* no worker's models were known when it was listed */
    _Atomic bool is_pod;     /* of a Kubernetes Service */
    _Atomic bool is_foreign; /* it is another engine, and does not speak the wire format */

    _Atomic bool routable;
    _Atomic bool is_starting; /* it answers that it is not ready yet */
    _Atomic bool has_left;    /* the set, for good: if its URL returns, that gets a new record */
    _Atomic bool suspected;   /* by its guard, if it is foreign */
    _Atomic bool avoided;     /* so it gets only what no other worker could take */
    _Atomic bool is_unprobed; /* it is foreign, and a stream begun there now could not move */
    _Atomic bool holds_salted_prompt; /* in a cache that knows no salts */

    _Atomic uint64_t fingerprint;   /* 0 while unknown */
    _Atomic uint64_t numerics;      /* a hash of them; 0 while unknown */
    _Atomic uint32_t stream_store;  /* as in its last /status; 0 if it keeps no streams */
    _Atomic uint32_t routes;        /* that it may serve, as in health.h */
    _Atomic uint32_t abilities;     /* of another engine, as enum foreign_ability */
    _Atomic uint32_t admissions;    /* how often it has become routable */
    _Atomic uint32_t in_flight;     /* kept by the queue, as are the next two */
    _Atomic uint32_t extra_choices; /* of those requests, beyond the first of each */
    _Atomic uint64_t prompt_tokens; /* that it has yet to compute for them */
    _Atomic uint32_t suspect_count; /* of those in flight; the queue keeps it, under its mutex */
    _Atomic bool has_suspect_apart; /* kept likewise: its one suspect must stay the only one */
    _Atomic uint32_t limit;         /* how many in flight it is believed to have room for */
    _Atomic int64_t joined_ms;      /* when its warm-up began */
    _Atomic int64_t began_ms;       /* when its queue last moved, as far as this router knows */
    _Atomic float slowdown;     /* how many times as long as it should its work takes; 1 if sound */
    const char *_Atomic engine; /* a literal; NULL while unknown */
    const char *_Atomic barred_state; /* a literal, or NULL; changed under the mutex */
    struct router_penalty penalty;    /* changed under the mutex */

    /* private */
    _Atomic uint32_t holders;
    _Atomic uint32_t others;
    _Atomic uint32_t running;
    _Atomic uint32_t waiting;
    _Atomic float kv_usage;
    _Atomic uint32_t other_prompt_tokens;

    _Atomic uint32_t full_at;  /* how many it ran when others last had to wait; 0 if not known */
    _Atomic int64_t booked_ms; /* as in dispatch/move.h */
    struct foreign_traffic traffic;
    struct router_probe *probe; /* the monitor's own */

    /* private */
    pthread_mutex_t mutex; /* for all that follows */
    uint64_t failure_count;
    uint32_t limit_step;
    char state[32];
    struct error detail;
    json_object *status;
    enum router_fault penalised_for;
    struct router_roster roster;
    struct foreign_habits habits;
    int64_t routable_ms; /* when it last was, or 0 */
    struct peer_claims claims;
    json_object *incidents; /* that the router has found; NULL if there are none */
    /* It is routable if it is ready, and neither awaits a vote nor is barred. */
    bool is_ready;
    bool awaits_vote;
    struct error barred_detail;
};

/* How things stood when a probe began. */
struct router_probe_start {
    uint64_t failure_count;
    uint32_t in_flight;
    uint32_t extra_choices;
    uint64_t prompt_tokens;
};

/* The caller holds the result. */
struct router_worker *router_worker_create(const char *url);
struct router_worker *router_worker_hold(struct router_worker *worker);
void router_worker_release(struct router_worker *worker);

/* Inline, because each choice of a worker asks it of many. */
static inline struct router_load router_worker_load(const struct router_worker *worker)
{
    uint64_t prompt_tokens = worker->prompt_tokens + worker->other_prompt_tokens;
    return (struct router_load){worker->others, worker->waiting, worker->kv_usage,
                                worker->extra_choices, (uint32_t)MIN_OF(prompt_tokens, INT32_MAX)};
}

/* A request has found it broken. It is unroutable until a probe that begins later says ready. */
void router_worker_fail(struct router_worker *worker, const char *cause);
/*
 * It has refused a request, still counted in flight, for lack of room. From now on it gets one for
 * each that ends, and with each probe a few more: 1, 2, 4 and so on, until it next refuses.
 */
void router_worker_note_full(struct router_worker *worker);

/* As in penalty.h. These log a penalty's beginning and its end. */
bool router_worker_charge(struct router_worker *worker, enum router_fault fault, bool may_begin);
void router_worker_penalise(struct router_worker *worker, enum router_fault fault,
                            int64_t length_ms);
void router_worker_credit(struct router_worker *worker);
void router_worker_end_penalty(struct router_worker *worker, int64_t now_ms);
/* Ends any penalty, and forgets the faults behind it. */
void router_worker_clear_record(struct router_worker *worker);

struct router_probe_start router_worker_begin_probe(struct router_worker *worker);
/* Past `allowed_waiting`, it is held to fewer requests, and the rest wait in the router. */
void router_worker_note_load(struct router_worker *worker, struct router_probe_start start,
                             struct router_reading reading, uint32_t allowed_waiting);
/* Takes the report's status. Logs a change of state, and each incident that is new. */
void router_worker_end_probe(struct router_worker *worker, struct router_probe_start start,
                             const struct router_health *report);

/* Logs it, and shows it among the incidents of the worker's status from now on. */
void router_worker_add_incident(struct router_worker *worker,
                                const struct router_incident *incident);

/* Brings the peer's model, presence and claims up to date. */
void router_worker_describe(struct router_worker *worker, struct peer *peer);
/*
 * Whether it has come with a probe's answer that has not been compared with its peers' yet. It is
 * unroutable until router_worker_bar() is next called.
 */
bool router_worker_awaits_vote(struct router_worker *worker);
/* Makes it unroutable though it is ready, under a literal `state`. NULL lets it back in. */
void router_worker_bar(struct router_worker *worker, const char *state, const char *detail);

/* Takes the roster. Returns whether the worker's models have changed. */
bool router_worker_set_roster(struct router_worker *worker, struct router_roster *roster);
struct router_model_facts router_worker_facts(struct router_worker *worker, uint64_t model);
struct foreign_habits router_worker_habits(struct router_worker *worker);
void router_worker_set_habits(struct router_worker *worker, const struct foreign_habits *habits);
/* The one that answers a request which names none; 0 if it lists none. */
uint64_t router_worker_first_model(struct router_worker *worker);
/* A copy, for the caller to free. */
struct router_roster router_worker_roster(struct router_worker *worker);

/* Appends its entry in the router's /status. */
void router_worker_write(struct buffer *out, struct router_worker *worker, double warmth);
