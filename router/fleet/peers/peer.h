/* One worker as the comparisons with its peers see it. */
#pragma once

#include "router/fleet/peers/flapping.h"
#include "router/fleet/peers/slowness.h"

#define PEER_MAX_SLOWDOWN 1000

/* What a Lockstep worker's /status says for comparison. Each is 0 if it does not say. */
struct peer_claims {
    float slowdown;
    uint64_t hardware; /* a hash, with the weights and the numerics */
    float cost;
    uint64_t probe_class; /* a hash, with the weights */
    uint64_t answer;
};

/* Zeroed is new. */
struct peer {
    /* The caller keeps these up to date. */
    uint64_t id;
    uint64_t model; /* workers are peers only if this is equal */
    int64_t stall_ms;
    struct peer_claims claims;
    struct peer_slowness *slowness; /* for another engine; or NULL */
    enum peer_presence presence;
    bool is_needed; /* it must not be kept out for flapping */

    /* The verdicts. */
    bool is_outvoted;
    bool should_wait; /* for its flapping, if it can be spared */
    bool is_flapping;
    float slowdown;    /* to route by: 1 unless it is slow, and a peer is not */
    float cost_factor; /* against equal hardware; 0 if there is no such verdict */
    struct peer_vote {
        uint64_t answer; /* the worker's */
        uint64_t expected;
        uint32_t majority_count, voter_count;
    } vote;
    struct peer_flapping flapping;

    /* private */
    uint64_t voted_class; /* the last that it gave with an answer, and that answer: */
    uint64_t voted_answer;
    int64_t costly_since_ms;
    int64_t cost_expires_ms;
    float known_cost;
    uint32_t lapse_count; /* of verdicts on its cost, since it was last found sound */
};

typedef int peer_order(const void *left, const void *right);

/* Sorts by `order`, and calls `judge` with each run of peers that have one `key`, other than 0. */
void peers_judge_groups(struct peer **peers, size_t count, peer_order *order,
                        uint64_t (*key)(const struct peer *),
                        void (*judge)(struct peer **group, size_t count, int64_t now_ms),
                        int64_t now_ms);

/* -1, 0 or 1. */
#define PEER_COMPARE(a, b) (((a) > (b)) - ((a) < (b)))
