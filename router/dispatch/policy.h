/*
 * Which worker gets a request: a pure function of what is known of each. While most workers are
 * eligible, it looks at a bounded number of them, however many there are.
 */
#pragma once

#include <stdbool.h>

#include "router/dispatch/ring.h"

#define ROUTER_NO_CHOICE SIZE_MAX
/* So many prompt tokens that are still to compute weigh as much as one running request. */
#define ROUTER_TOKENS_PER_REQUEST 256

enum router_policy {
    ROUTER_LEAST_LOAD,
    ROUTER_ROUND_ROBIN,
    ROUTER_CACHE_AWARE,
};

/* What a worker last said of itself, and what this router has added since. */
struct router_load {
    uint32_t others;        /* its requests that did not come from this router */
    uint32_t waiting;       /* its requests, whoever sent them, that it has no room to run yet */
    float kv_usage;         /* from 0 to 1 */
    uint32_t extra_choices; /* of this router's requests there, beyond the first of each */
    uint32_t prompt_tokens; /* still to compute, whoever sent them */
};

struct router_candidate {
    bool eligible;
    bool shunned;       /* the request has just failed there, so it is the last resort */
    uint32_t in_flight; /* this router's requests there, now */
    struct router_load load;
    float slowdown; /* it is sound unless this is over 1 */
    int64_t age_ms; /* since it joined */
};

/* All are 0 for a prompt that is too short for a cache to matter. */
struct router_affinity {
    uint64_t prefix;        /* of what the request has most to gain by finding in a cache */
    uint64_t conversation;  /* the same in all its turns, and different from other users' */
    uint32_t prefix_tokens; /* roughly how many `prefix` stands for */
};

/* How much work a request is, by a glance at its body. */
struct router_demand {
    uint32_t prompt_tokens;
    uint32_t choice_count; /* 0 counts as 1 */
    uint32_t max_tokens;   /* of each choice; 0 if not given */
};

struct router_question {
    enum router_policy policy;
    size_t count;
    struct router_candidate (*look)(const void *context, size_t index);
    const void *context;
    const struct router_ring *ring; /* of those workers; for ROUTER_CACHE_AWARE */
    struct router_affinity affinity;
    /* Grows with each choice. By it, equally good workers take turns. */
    uint64_t turn;
    int64_t warm_up_ms;
    uint32_t prompt_tokens; /* of the request */
};

struct router_choice {
    size_t index; /* ROUTER_NO_CHOICE if none is eligible */
    /* Turns that were not their workers' to take. Add them to the next question's. */
    size_t skipped_turns;
};

struct router_choice router_policy_choose(const struct router_question *question);

/* How badly the worker would serve one more request: 1 if it is idle and sound, and else more. */
double router_policy_cost(const struct router_candidate *candidate);
/* The choices that it runs or holds, whoever sent them. */
uint32_t router_policy_sequences(const struct router_candidate *candidate);

/*
 * The share of a full load, from 0.1 to 1, that suits a worker of this age beside the oldest.
 * Workers that joined together are all at 1.
 */
double router_policy_warmth(int64_t age_ms, int64_t oldest_age_ms, int64_t warm_up_ms);
