/*
 * Whether another engine has become slow: a function of samples and a given time.
 *
 * A *spell* begins with a sample that is provably much slower than the worker's own record. That is
 * no fault yet, since the whole fleet may be slow. So peers are asked how they have changed since
 * the spell began, and the verdict is on the difference. Until then every doubt favours the worker:
 * its own change is taken at its least, and its peers' at their most.
 */
#pragma once

#include "router/fleet/peers/record.h"

#define PEER_RECENT_SAMPLES 3

/* Zeroed is new. */
struct peer_slowness {
    float factor;    /* of the verdict; 0 if there is none */
    int rank;        /* that every slow sample of the spell was of, or PEER_NO_RANK */
    bool has_peers;  /* set by the review */
    bool shows_load; /* set by the sampler; if not, other clients may be what makes it slow */

    /* private */
    struct peer_record records[PEER_SOURCE_COUNT];
    struct peer_sample recent[PEER_RECENT_SAMPLES]; /* the newest first */
    int64_t sampled_ms;
    int64_t canary_ms;           /* when it last had one */
    int64_t asked_ms;            /* as a witness */
    uint32_t first_canary_count; /* sent to fill its record, which a refusal does not */
    uint32_t lapse_count;        /* of verdicts, since traffic last found it sound */
    struct peer_spell {
        int64_t began_ms;       /* 0 if there is none */
        int64_t slow_ms;        /* when the last slow sample ended */
        int64_t tried_ms;       /* the same, but for canaries */
        int64_t apart_since_ms; /* from its peers; 0 if it is not */
        int64_t differed_ms;    /* when it was last slower than they by more than noise */
        float most_ratio;       /* a running average of its samples' upper bounds */
        uint32_t slow_count;
        uint32_t sound_count; /* after that, beginning at: */
        int64_t sound_since_ms;
        float busy_ms, due_ms; /* what its steps took, and should have; the recent count most */
    } spell;
};

void peer_slowness_take(struct peer_slowness *slowness, const struct peer_sample *sample,
                        int64_t stall_ms, int64_t now_ms);

/* Whether peer_slowness_judge() needs to hear of its peers. */
bool peer_slowness_is_in_question(const struct peer_slowness *slowness);
/* How many times slower `witness` has become since the spell of `slowness` began. */
struct peer_ratio peer_slowness_ask(struct peer_slowness *witness,
                                    const struct peer_slowness *slowness, int64_t stall_ms,
                                    int64_t now_ms);
/* Call it at each tick, with the answers that tell something. It sorts them. */
void peer_slowness_judge(struct peer_slowness *slowness, struct peer_ratio *answers, size_t count,
                         int64_t stall_ms, int64_t now_ms);

/* Whether to time a canary now. For a worker that has no such canary out. */
bool peer_slowness_take_canary_turn(struct peer_slowness *slowness, bool is_idle, int64_t stall_ms,
                                    int64_t now_ms);
