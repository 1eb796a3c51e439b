#include "cli/doctor/logits/scores.h"

#include <math.h>

#define LAST (PLAN_MAX_TOP - 1)

/* Finite, with all its alternatives, and with the best of them as its token. */
static bool is_whole(const struct plan_result *row)
{
    bool whole = row->token != PLAN_NONE && row->top_count == PLAN_MAX_TOP &&
                 row->token == row->top_tokens[0] && isfinite(row->logprob);
    for (size_t i = 0; i < PLAN_MAX_TOP; i++)
        whole &= isfinite(row->top_logprobs[i]) != 0;
    return whole;
}

bool scores_check_reference(const struct scores *scores, double tolerance, struct error *error)
{
    for (uint32_t i = 0; i < scores->count; i++) {
        const struct plan_result *row = &scores->rows[i];
        if (!is_whole(row))
            return error_set(error, "the logits of row %u are not finite", i);
        if (row->top_logprobs[0] - row->top_logprobs[LAST] < 4 * tolerance)
            return error_set(error, "the logits of row %u are too flat to compare with", i);
    }
    return scores->count > 0 || error_set(error, "there are no logits");
}

/*
 * Rounding may swap tokens that are close, so each is looked up by its id. Of a token that the
 * other row does not list, it is only known that it comes after that row's last.
 */
static double distance(const struct plan_result *row, const struct plan_result *other)
{
    double largest = fabs((double)row->logprob - other->logprob);
    for (size_t i = 0; i < PLAN_MAX_TOP; i++) {
        double gap = (double)row->top_logprobs[i] - other->top_logprobs[LAST];
        for (size_t k = 0; k < PLAN_MAX_TOP; k++) {
            if (other->top_tokens[k] == row->top_tokens[i])
                gap = fabs((double)row->top_logprobs[i] - other->top_logprobs[k]);
        }
        largest = fmax(largest, gap);
    }
    return largest;
}

struct scores_gap scores_compare(const struct scores *scores, const struct scores *reference)
{
    struct scores_gap gap = {0};
    for (uint32_t i = 0; i < reference->count; i++) {
        const struct plan_result *row = &scores->rows[i];
        const struct plan_result *expected = &reference->rows[i];
        double *largest = reference->is_decode[i] ? &gap.decode : &gap.prefill;
        if (is_whole(row) && is_whole(expected))
            *largest = fmax(*largest, fmax(distance(row, expected), distance(expected, row)));
        else
            *largest = INFINITY;
    }
    return gap;
}
