#include "tests/support/unit.h"

#include <math.h>

#include "cli/doctor/logits/scores.h"

#define TOLERANCE 0.25

/* A row of prefill and one of decode, in which token t has the log-probability -1 - t * step. */
static struct scores falling(float step)
{
    struct scores scores = {.count = 2, .is_decode = {false, true}};
    for (struct plan_result *row = scores.rows; row < scores.rows + scores.count; row++) {
        *row = (struct plan_result){.logprob = -1, .top_count = PLAN_MAX_TOP};
        for (int32_t token = 0; token < PLAN_MAX_TOP; token++) {
            row->top_tokens[token] = token;
            row->top_logprobs[token] = -1 - (float)token * step;
        }
    }
    return scores;
}

static void assert_gap(const struct scores *scores, double prefill, double decode)
{
    struct scores reference = falling(0.125F);
    struct scores_gap gap = scores_compare(scores, &reference);
    assert_true(gap.prefill == prefill);
    assert_true(gap.decode == decode);
}

TEST(prefill_and_decode_each_get_their_largest_difference)
{
    struct scores scores = falling(0.125F);
    assert_gap(&scores, 0, 0);
    scores.rows[0].top_logprobs[7] += 0.0625F;
    scores.rows[1].top_logprobs[19] -= 2;
    assert_gap(&scores, 0.0625, 2);
}

TEST(the_right_values_on_the_wrong_tokens_are_far_off)
{
    struct scores scores = falling(0.125F);
    scores.rows[0].top_tokens[3] = 4; /* neighbours, as rounding may swap them */
    scores.rows[0].top_tokens[4] = 3;
    for (size_t i = 0; i < PLAN_MAX_TOP; i++)
        scores.rows[1].top_tokens[i] += 100;
    scores.rows[1].token += 100;
    assert_gap(&scores, 0.125, 19 * 0.125);
}

TEST(a_broken_row_is_infinitely_far)
{
    struct scores broken[5];
    for (size_t i = 0; i < COUNT_OF(broken); i++)
        broken[i] = falling(0.125F);
    broken[0].rows[1].top_logprobs[5] = NAN;
    broken[1].rows[1].logprob = NAN;
    broken[2].rows[1].token = PLAN_NONE;
    broken[3].rows[1].token = 1;
    broken[4].rows[1].top_count = 0;
    for (size_t i = 0; i < COUNT_OF(broken); i++) {
        struct error error;
        assert_gap(&broken[i], 0, INFINITY);
        assert_true(isinf(scores_compare(&broken[i], &broken[i]).decode));
        assert_false(scores_check_reference(&broken[i], TOLERANCE, &error));
    }
}

TEST(flat_logits_are_no_reference)
{
    struct scores peaked = falling(0.125F);
    struct scores flat = falling(0.01F);
    struct error error;
    assert_true(scores_check_reference(&peaked, TOLERANCE, &error));
    assert_false(scores_check_reference(&(struct scores){0}, TOLERANCE, &error));
    assert_false(scores_check_reference(&flat, TOLERANCE, &error));
    assert_contains(error.message, "too flat");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(prefill_and_decode_each_get_their_largest_difference),
        cmocka_unit_test(the_right_values_on_the_wrong_tokens_are_far_off),
        cmocka_unit_test(a_broken_row_is_infinitely_far),
        cmocka_unit_test(flat_logits_are_no_reference),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
