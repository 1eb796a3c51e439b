/*
 * Whether a group's values can be trusted. It joins the probes that the engine runs, the disputes
 * that routers send, and the group's thread, which acts on a verdict.
 */
#pragma once

#include "worker/group/known_answer.h"

struct group;

struct trust_status {
    uint64_t answer; /* that probes must give; 0 until one has passed */
    uint64_t passed;
    int64_t passed_ms; /* when the last did */
    int64_t spent_ns;  /* on all probes */
};

/* From any thread. */

/* Has a probe run before the next step, whatever the budget. */
void trust_request_probe(struct group *group);
/* Ends the present ranks with a VERDICT_WRONG_VALUES, unless one has already. */
void trust_convict(struct group *group, const struct verdict *verdict);
/*
 * The same for weights that have changed, and were last known to be right at `sound_ms`. A known
 * answer that these ranks gave after that may be wrong too, so it is forgotten.
 */
void trust_convict_weights(struct group *group, const struct verdict *verdict, int64_t sound_ms);
/* Whether the ranks of that generation were convicted. Nobody may see any more of their tokens. */
bool trust_is_convicted(struct group *group, uint32_t generation);

enum dispute_outcome {
    DISPUTE_TAKEN,
    DISPUTE_STALE,   /* that is not the worker's answer */
    DISPUTE_REFUSED, /* disputes have had all their reloads */
};

enum dispute_outcome trust_dispute(struct group *group, uint64_t answer, uint64_t expected);

/* For the engine's thread. */

/* Whether a probe must pass before any other step: on new ranks, after an incident, or if asked. */
bool trust_needs_probe(struct group *group);
/* Before a probe's first step. The probe answers only the needs that came before this. */
uint64_t trust_begin_probe(struct group *group);
/* After its last step. False if it has convicted the ranks, or they are gone. */
bool trust_judge_probe(struct group *group, uint32_t generation, uint64_t begun, int64_t cost_ns);
