/* What a back end made of doctor's fixed steps, and how far two such records lie apart. */
#pragma once

#include "common/base/error.h"
#include "kernels/plan.h"

#define SCORES_MAX_ROWS 64

/* Each row has the greedy token and PLAN_MAX_TOP alternatives. */
struct scores {
    uint32_t count;
    struct plan_result rows[SCORES_MAX_ROWS];
    bool is_decode[SCORES_MAX_ROWS];
};

/* The largest differences between log-probabilities. Infinite for a row that is broken. */
struct scores_gap {
    double prefill;
    double decode;
};

/*
 * Whether these can be a reference: every row is whole, and its log-probabilities span more than
 * the tolerance could hide. Flat logits would be near all others that are flat.
 */
bool scores_check_reference(const struct scores *scores, double tolerance, struct error *error);
/* Both must come from the same steps. The result is never NaN. */
struct scores_gap scores_compare(const struct scores *scores, const struct scores *reference);
