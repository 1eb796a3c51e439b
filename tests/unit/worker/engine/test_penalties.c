/* What the scheduler puts in a plan for sequences with penalties and biases. */
#include "tests/support/unit.h"

#include <math.h>
#include <stdlib.h>

#include "common/base/memory.h"
#include "worker/engine/scheduler.h"

#define MAX_SEQUENCES 2
#define ROOM 100 /* for repeats, and for adjustments */

static struct scheduler scheduler;
static struct plan plan;
static struct sequence *sequences[MAX_SEQUENCES];
static size_t sequence_count;

static int set_up(void **unused)
{
    (void)unused;
    struct scheduler_config config = {
        {512, MAX_SEQUENCES, MAX_SEQUENCES, 64, .repeats = ROOM, .adjustments = ROOM},
        .cache.counts = {64}};
    scheduler_init(&scheduler, &config);
    plan = plan_view(memory_alloc(1, plan_size(&config.limits)), &config.limits);
    return 0;
}

static int tear_down(void **unused)
{
    (void)unused;
    while (sequence_count > 0)
        sequence_destroy(sequences[--sequence_count]);
    free(plan.header);
    scheduler_free(&scheduler);
    return 0;
}

/* The prompt is the tokens below `distinct`, twice. The first `bias_count` have a bias of 1. */
static struct sequence *submit(struct sampling sampling, uint32_t distinct, uint32_t bias_count)
{
    int32_t prompt[2 * ROOM];
    struct token_bias biases[ROOM];
    for (uint32_t i = 0; i < 2 * distinct; i++)
        prompt[i] = (int32_t)(i % distinct);
    for (uint32_t i = 0; i < bias_count; i++)
        biases[i] = (struct token_bias){(int32_t)i, 1};
    struct sequence *sequence = sequence_create(&(struct sequence_spec){
        .sampling = &sampling,
        .biases = biases,
        .bias_count = bias_count,
        .tokens = prompt,
        .token_count = 2 * distinct,
        .prompt_count = 2 * distinct,
        .token_limit = 2 * distinct + 4,
        .first_reported = 2 * distinct,
    });
    scheduler_add(&scheduler, sequence);
    return sequences[sequence_count++] = sequence;
}

static void ignore_result(void *context, struct sequence *sequence, uint32_t position,
                          const struct plan_result *result)
{
    (void)context, (void)sequence, (void)position, (void)result;
}

/* Runs a step in which every sequence takes `token`. The plan stays to be looked at. */
static void step(int32_t token)
{
    assert_true(scheduler_plan(&scheduler, &plan));
    struct plan_result results[MAX_SEQUENCES] = {{.token = token}, {.token = token}};
    scheduler_commit(&scheduler, results, ignore_result, NULL);
}

static void assert_adjustment(uint32_t index, int32_t token, float bias)
{
    assert_int_equal(plan.adjustments[index].token, token);
    assert_true(plan.adjustments[index].bias == bias);
}

TEST(each_token_of_prompt_and_answer_is_a_repeat_once)
{
    submit((struct sampling){.repetition_penalty = 1.5F}, 3, 0);
    submit((struct sampling){.repetition_penalty = 2}, 40, 0);
    step(40);
    step(40);
    step(7);
    const struct plan_output *output = &plan.outputs[1];
    assert_true(output->repeat_penalty == 2);
    assert_int_equal(output->first_repeat, 4);
    assert_int_equal(output->repeat_count, 41);
    for (uint32_t i = 0; i < 41; i++)
        assert_int_equal(plan.repeats[4 + i], i);
    assert_int_equal(plan.header->adjustment_count, 0);
}

TEST(generated_tokens_add_to_biases_and_stops_are_banned_until_min_tokens)
{
    submit((struct sampling){.repetition_penalty = 1,
                             .presence_penalty = 0.5F,
                             .frequency_penalty = 2,
                             .min_tokens = 3,
                             .stop_token_count = 1,
                             .stop_tokens = {9}},
           5, 16);
    step(2);
    step(70);
    step(2);
    assert_adjustment(9, 9, -INFINITY);
    step(2);
    assert_int_equal(plan.header->repeat_count, 0);
    assert_int_equal(plan.outputs[0].adjustment_count, 17);
    assert_adjustment(2, 2, 1 - 2 * 2 - 0.5F);
    assert_adjustment(3, 3, 1);
    assert_adjustment(9, 9, 1);
    assert_adjustment(16, 70, -2 - 0.5F);
}

static void assert_second_waits_for_first(void)
{
    for (size_t i = 0; i < MAX_SEQUENCES; i++) {
        while (sequences[i]->state != SEQUENCE_FINISHED) {
            step(0);
            assert_int_equal(plan.header->output_count, 1);
        }
    }
}

TEST(repeats_that_do_not_fit_wait)
{
    submit((struct sampling){.repetition_penalty = 2}, ROOM / 2, 0);
    submit((struct sampling){.repetition_penalty = 2}, ROOM / 2 + 1, 0);
    assert_second_waits_for_first();
}

TEST(adjustments_that_do_not_fit_wait)
{
    submit((struct sampling){.repetition_penalty = 1}, 1, ROOM);
    submit((struct sampling){.repetition_penalty = 1}, 1, 1);
    assert_second_waits_for_first();
}

#define WITH_SCHEDULER(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_SCHEDULER(each_token_of_prompt_and_answer_is_a_repeat_once),
        WITH_SCHEDULER(generated_tokens_add_to_biases_and_stops_are_banned_until_min_tokens),
        WITH_SCHEDULER(repeats_that_do_not_fit_wait),
        WITH_SCHEDULER(adjustments_that_do_not_fit_wait),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
