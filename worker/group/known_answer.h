/* What a group's probe must give, and the verdict on one that does not. Pure. */
#pragma once

#include "worker/group/verdict.h"

/* Every rank's hashes of every step. */
struct probe_result {
    const struct rank_setup *setup;
    const char *device;
    const struct probe_hashes *ranks[BACKEND_MAX_RANKS]; /* probe_step_count() each */
};

/* Starts zeroed. Release with known_answer_free(). */
struct known_answer {
    struct probe_hashes *hashes; /* [rank][PROBE_MAX_STEPS]; NULL until a probe has passed */
    uint64_t answer;
};

/* The hash of its logits and outputs. It is never 0. */
uint64_t probe_result_answer(const struct probe_result *result);
bool probe_result_is_finite(const struct probe_result *result);

/* False if the result is finite and, once an answer is known, equal to it in every hash. */
bool known_answer_convicts(const struct known_answer *known, const struct probe_result *result,
                           struct verdict *verdict);
void known_answer_adopt(struct known_answer *known, const struct probe_result *result);
void known_answer_free(struct known_answer *known);
