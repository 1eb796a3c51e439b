#include <float.h>

#include "rig.h"

#define DRAWS 64

static const struct plan_output plain = {.given_token = PLAN_NONE,
                                         .temperature = 1,
                                         .top_p = 1,
                                         .top_count = PLAN_NONE,
                                         .first_mask_word = PLAN_NONE};

struct problem {
    const float *logits;
    uint32_t vocabulary;
    struct plan_output output;
    const int32_t *repeats;
    const struct plan_adjustment *adjustments;
    const uint32_t *mask;
};

struct call {
    struct backend *backend;
    struct backend_buffer *logits;
};

/* Evenly spaced, and then the two extremes. */
static double uniform_of(uint32_t draw)
{
    return draw == DRAWS - 1 ? 1 - 0x1p-53 : draw == DRAWS - 2 ? 0 : (draw + 0.37) / (DRAWS - 2);
}

static void forward(void *context, struct step_shape shape)
{
    struct call *call = context;
    ops->sample(call->backend, call->logits, shape.output_rows);
}

static void solve_on(const struct problem *problem, struct variant variant, uint32_t draws,
                     struct plan_result *results)
{
    struct rig rig;
    rig_open(&rig, variant, ELEMENT_BF16);
    struct call call = {rig.backend,
                        rig_buffer(&rig, BUFFER_LOGITS, draws, problem->vocabulary, NULL)};
    struct plan_output output = problem->output;
    output.first_repeat = 2;
    for (uint32_t i = 0; i < output.repeat_count; i++)
        rig.plan.repeats[2 + i] = problem->repeats[i];
    output.first_adjustment = 3;
    for (uint32_t i = 0; i < output.adjustment_count; i++)
        rig.plan.adjustments[3 + i] = problem->adjustments[i];
    if (problem->mask) {
        output.first_mask_word = 5;
        memcpy(rig.plan.mask_words + 5, problem->mask, DIVIDE_UP(problem->vocabulary, 32) * 4);
    }
    rig.plan.header->output_count = draws;
    for (uint32_t i = 0; i < draws; i++) {
        rig_write(call.logits, i, 1, problem->logits);
        rig.plan.outputs[i] = output;
        rig.plan.outputs[i].uniform = uniform_of(i);
    }
    rig_run(&rig, forward, &call, results);
    rig_close(&rig);
}

static void solve(const struct problem *problem, uint32_t draws, struct plan_result *results)
{
    struct plan_result others[DRAWS];
    solve_on(problem, variants[0], draws, results);
    for (size_t i = 2; i < COUNT_OF(variants); i++) {
        solve_on(problem, variants[i], draws, others);
        assert_memory_equal(others, results, draws * sizeof(*results));
    }
}

static struct plan_result solve_one(struct problem problem)
{
    struct plan_result result;
    solve(&problem, 1, &result);
    return result;
}

static int by_falling_value(const void *left, const void *right)
{
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a < b) - (a > b);
}

/* The least logit that the filters keep, found by sorting. */
static double reference_cutoff(const struct plan_output *output, const double *sorted, size_t count)
{
    double least =
        output->top_k > 0 && output->top_k < count ? sorted[output->top_k - 1] : -INFINITY;
    double total = 0;
    for (size_t i = 0; i < count && sorted[i] >= least; i++)
        total += exp((sorted[i] - sorted[0]) / output->temperature);
    double mass = 0;
    for (size_t i = 0; output->top_p < 1 && i < count && sorted[i] >= least; i++) {
        mass += exp((sorted[i] - sorted[0]) / output->temperature);
        if (mass >= total * output->top_p) {
            least = sorted[i];
            break;
        }
    }
    return fmax(least, sorted[0] + log((double)output->min_p) * output->temperature);
}

/* Where each token's share of [0, 1) starts, and a last entry of 1. */
static double *reference_shares(const struct problem *problem)
{
    size_t count = problem->vocabulary;
    double *values = memory_alloc(count, sizeof(double));
    for (size_t i = 0; i < count; i++)
        values[i] =
            !problem->mask || problem->mask[i / 32] >> i % 32 & 1 ? problem->logits[i] : -INFINITY;
    for (size_t i = 0; i < problem->output.repeat_count; i++) {
        double *value = &values[problem->repeats[i]];
        *value *= pow(problem->output.repeat_penalty, *value > 0 ? -1 : 1);
    }
    for (size_t i = 0; i < problem->output.adjustment_count; i++)
        values[problem->adjustments[i].token] += problem->adjustments[i].bias;
    double *sorted = memory_copy(values, count * sizeof(double));
    qsort(sorted, count, sizeof(double), by_falling_value);
    double least = reference_cutoff(&problem->output, sorted, count);
    double *starts = memory_alloc(count + 1, sizeof(double));
    for (size_t i = 0; i < count; i++) {
        double weight = exp((values[i] - sorted[0]) / problem->output.temperature);
        starts[i + 1] = starts[i] + (values[i] >= least ? weight : 0);
    }
    for (size_t i = 0; i <= count; i++)
        starts[i] /= starts[count];
    free(values);
    free(sorted);
    return starts;
}

/* Every draw must fall in its token's share, which pins the whole distribution. */
static void check_draws(struct problem problem, uint32_t draws)
{
    struct plan_result results[DRAWS];
    solve(&problem, draws, results);
    double *starts = reference_shares(&problem);
    for (uint32_t i = 0; i < draws; i++) {
        int32_t token = results[i].token;
        assert_in_range(token, 0, problem.vocabulary - 1);
        double half = (starts[token + 1] - starts[token]) / 2;
        assert_true(half > 0);
        assert_near(uniform_of(i), starts[token] + half, half + 1e-6);
        assert_int_equal(results[i].top_count, 0);
    }
    free(starts);
}

static struct plan_output filtered(float temperature, uint32_t top_k, float top_p, float min_p)
{
    struct plan_output output = plain;
    output.temperature = temperature;
    output.top_k = top_k;
    output.top_p = top_p;
    output.min_p = min_p;
    return output;
}

TEST(draws_follow_every_filter)
{
    const struct plan_output outputs[] = {
        filtered(1, 0, 1, 0),          filtered(2.5F, 0, 1, 0),  filtered(1, 1, 1, 0),
        filtered(30, 7, 1, 0),         filtered(30, 600, 1, 0),  filtered(1, 5000, 1, 0),
        filtered(1, 0, 0.61F, 0),      filtered(9, 0, 0.97F, 0), filtered(1, 0, 0, 0),
        filtered(0.7F, 0, 1, 0.3F),    filtered(1, 0, 1, 1),     filtered(4, 40, 0.52F, 0),
        filtered(1, 90, 0.93F, 0.45F),
    };
    static const uint32_t sizes[] = {1, 13, 777};
    for (size_t i = 0; i < 2 * COUNT_OF(sizes); i++) {
        float *logits = rig_random(i, sizes[i / 2], 14);
        for (size_t token = 0; i % 2 == 1 && token < sizes[i / 2]; token++)
            logits[token] = roundf(logits[token] / 4); /* ties, and both zeros */
        for (size_t j = 0; j < COUNT_OF(outputs); j++)
            check_draws((struct problem){logits, sizes[i / 2], .output = outputs[j]}, DRAWS);
        free(logits);
    }
}

TEST(a_large_vocabulary)
{
    float *logits = rig_random(1, 151936, 6);
    for (size_t i = 0; i < 60; i++)
        logits[i * 2503] += 11;
    check_draws((struct problem){logits, 151936, .output = plain}, 3);
    check_draws((struct problem){logits, 151936, .output = filtered(0.6F, 0, 0.8F, 0)}, 3);
    check_draws((struct problem){logits, 151936, .output = filtered(3, 900, 0.9F, 0)}, 3);
    free(logits);
}

TEST(repeats_adjustments_and_masks_come_before_the_filters)
{
    float logits[45] = {[0] = 9, [1] = 3, [2] = -1, [3] = 8, [33] = 2, [44] = 1.5F};
    int32_t repeats[] = {2, 0, 1};
    struct plan_adjustment changes[] = {{0, -INFINITY}, {2, 4.5F}, {3, 5}};
    uint32_t mask[] = {0xF7, 0x7FFFFFFE};
    for (uint32_t top_k = 0; top_k < 45; top_k += 3) {
        struct problem problem = {logits, 45, filtered(1, top_k, 1, 0), repeats, changes, mask};
        check_draws(problem, DRAWS);
        problem.output.repeat_penalty = 2;
        problem.output.repeat_count = COUNT_OF(repeats);
        check_draws(problem, DRAWS);
        problem.output.adjustment_count = COUNT_OF(changes);
        check_draws(problem, DRAWS);
    }
}

TEST(temperature_zero_takes_the_lowest_id_among_the_best)
{
    float logits[40] = {[7] = 3, [20] = 3, [39] = 3};
    struct problem problem = {logits, 40, .output = filtered(0, 0, 1, 0)};
    assert_int_equal(solve_one(problem).token, 7);
    problem.mask = (uint32_t[]){~(1U << 7), 0xFF};
    assert_int_equal(solve_one(problem).token, 20);
}

TEST(extreme_settings_still_pick_a_token)
{
    float logits[] = {-FLT_MAX, 5, FLT_MAX, -5};
    struct problem problem = {logits, 4, .output = filtered(FLT_TRUE_MIN, 0, 0.5F, 0)};
    assert_int_equal(solve_one(problem).token, 2);
    problem.output = filtered(FLT_MAX, 1, 1, 0);
    assert_int_equal(solve_one(problem).token, 2);

    problem.output = plain;
    problem.output.top_count = 4;
    problem.output.repeat_penalty = FLT_TRUE_MIN;
    problem.output.repeat_count = 2;
    problem.repeats = (int32_t[]){1, 2};
    problem.output.adjustment_count = 1;
    problem.adjustments = &(struct plan_adjustment){2, -INFINITY};
    struct plan_result result = solve_one(problem);
    assert_int_equal(result.token, 1);
    assert_true(isfinite(result.logprob) && isfinite(result.top_logprobs[3]));
}

TEST(no_token_if_a_logit_is_not_finite_or_none_is_allowed)
{
    static const float faults[] = {NAN, INFINITY, -INFINITY};
    for (uint32_t i = 0; i < 9; i++) {
        float logits[35] = {0};
        logits[i / 3 * 17] = faults[i % 3];
        struct problem problem = {logits, 35, .output = filtered((float)(i % 2), 0, 1, 0)};
        assert_int_equal(solve_one(problem).token, PLAN_NONE);
        problem.output.given_token = 1;
        assert_int_equal(solve_one(problem).token, PLAN_NONE);
    }
    float logits[35] = {0};
    struct problem problem = {logits, 35, plain, .mask = (uint32_t[]){0, ~7U}};
    assert_int_equal(solve_one(problem).token, PLAN_NONE);
}

static uint32_t count_ahead(const struct problem *problem, uint32_t token)
{
    const float *logits = problem->logits;
    uint32_t ahead = 0;
    for (uint32_t i = 0; i < problem->vocabulary; i++)
        ahead += logits[i] > logits[token] || (logits[i] == logits[token] && i < token);
    return ahead;
}

static void check_scores(const struct problem *problem, const struct plan_result *result)
{
    const float *logits = problem->logits;
    double total = 0;
    for (size_t i = 0; i < problem->vocabulary; i++)
        total += exp((double)logits[i]);
    assert_near(result->logprob, logits[result->token] - log(total), 2e-6);
    bool is_given = problem->output.given_token != PLAN_NONE;
    assert_int_equal(result->rank,
                     is_given ? count_ahead(problem, (uint32_t)result->token) + 1 : 0);
    assert_int_equal(result->top_count,
                     MIN_OF((uint32_t)problem->output.top_count, problem->vocabulary));
    for (uint32_t place = 0; place < result->top_count; place++) {
        uint32_t token = (uint32_t)result->top_tokens[place];
        assert_int_equal(count_ahead(problem, token), place);
        assert_near(result->top_logprobs[place], logits[token] - log(total), 2e-6);
    }
}

TEST(log_probabilities_are_the_models_own)
{
    float *logits = rig_random(5, 700, 60);
    for (size_t i = 0; i < 700; i++)
        logits[i] = roundf(logits[i]) / 8;
    for (int32_t i = 0; i < 12; i++) {
        struct problem problem = {logits,
                                  i % 2 ? 700 : 6,
                                  filtered(0.3F, 2, 1, 0),
                                  &(int32_t){4},
                                  &(struct plan_adjustment){4, 100},
                                  NULL};
        problem.output.repeat_penalty = 1.5F;
        problem.output.repeat_count = 1;
        problem.output.adjustment_count = 1;
        problem.output.top_count = i % 3 * PLAN_MAX_TOP / 2;
        problem.output.given_token = i < 6 ? PLAN_NONE : 2;
        struct plan_result result = solve_one(problem);
        assert_int_equal(result.token, i < 6 ? 4 : 2);
        check_scores(&problem, &result);
    }
    free(logits);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(draws_follow_every_filter),
        cmocka_unit_test(a_large_vocabulary),
        cmocka_unit_test(repeats_adjustments_and_masks_come_before_the_filters),
        cmocka_unit_test(temperature_zero_takes_the_lowest_id_among_the_best),
        cmocka_unit_test(extreme_settings_still_pick_a_token),
        cmocka_unit_test(no_token_if_a_logit_is_not_finite_or_none_is_allowed),
        cmocka_unit_test(log_probabilities_are_the_models_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
