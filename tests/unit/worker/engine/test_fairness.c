/* Who gets places and rows, by the order of events and the cost of steps. */
#include "tests/support/unit.h"

#include <stdlib.h>

#include "common/base/memory.h"
#include "common/base/random.h"
#include "worker/engine/admission.h"

#define SLOTS 128
#define STEP_TOKENS 256
#define MAX_TOKENS 8192
#define MAX_SEQUENCES 1024
#define AMPLE_PAGES 20000
#define ENDLESS 1000

struct ask {
    uint32_t prompt;  /* tokens */
    uint32_t answer;  /* the same; 0 to embed */
    uint32_t prompts; /* these two are 1 by default */
    uint32_t choices;
    uint32_t shared; /* tokens that all prompts begin with */
    uint32_t tenant;
    int32_t priority;
    bool resumed;
};

struct client {
    struct sequence **sequences;
    uint32_t count;
    uint32_t results;
};

/* Those of SmolLM2-135M. */
static const struct model_spec *model(void)
{
    static struct model_spec spec = {.vocab_size = 49152,
                                     .hidden_size = 576,
                                     .layer_count = 30,
                                     .attentions = {{9, 3, .head_size = 64}}};
    for (uint32_t i = 0; i < spec.layer_count; i++)
        spec.layers[i].mlp_units = 1536;
    return &spec;
}

static struct {
    struct scheduler scheduler;
    struct plan plan;
    struct sequence *sequences[MAX_SEQUENCES];
    uint32_t sequence_count;
    struct client clients[MAX_SEQUENCES];
    uint32_t client_count;
    double spent; /* the cost of all steps */
    double dearest_step;
} rig;

static void start_with(uint32_t slots, uint32_t pages, uint32_t whole_step_tokens, uint32_t states)
{
    struct scheduler_config config = {
        {STEP_TOKENS, slots, slots, .page_entries = slots * MAX_TOKENS / PLAN_PAGE_TOKENS},
        {.counts = {pages, [CACHE_SLOTS] = states},
         .step_tokens = STEP_TOKENS,
         .prefix_caching = !whole_step_tokens},
        {MODEL_POOL_LAST, .whole_step_tokens = whole_step_tokens},
        step_cost_of(model(), false, STEP_TOKENS),
    };
    memset(&rig, 0, sizeof(rig));
    scheduler_init(&rig.scheduler, &config);
    rig.plan = plan_view(memory_alloc(plan_size(&config.limits), 1), &config.limits);
}

static void start(uint32_t slots, uint32_t pages)
{
    start_with(slots, pages, 0, 0);
}

static void stop(void)
{
    scheduler_free(&rig.scheduler);
    free(rig.plan.header);
    for (uint32_t i = 0; i < rig.sequence_count; i++)
        sequence_destroy(rig.sequences[i]);
}

static struct client *submit(struct ask ask)
{
    static int32_t tokens[MAX_TOKENS];
    struct client *client = &rig.clients[rig.client_count++];
    uint32_t choices = MAX_OF(ask.choices, 1);
    *client = (struct client){rig.sequences + rig.sequence_count,
                              .count = MAX_OF(ask.prompts, 1) * choices};
    struct sequence_origin origin = {rig.client_count, {.low = ask.tenant}, ask.priority};
    for (uint32_t i = 0; i < client->count; i++) {
        for (uint32_t j = 0; i % choices == 0 && j < ask.prompt; j++)
            tokens[j] = (int32_t)(random_at(j < ask.shared ? 0 : rig.sequence_count + 1, j) % 1000);
        struct sequence *sequence = sequence_create(&(struct sequence_spec){
            .sampling = &(struct sampling){.repetition_penalty = 1},
            .choice = i % choices,
            .tokens = tokens,
            .token_count = ask.prompt,
            .prompt_count = ask.prompt - ask.resumed,
            .token_limit = ask.prompt + MAX_OF(ask.answer, 1),
            .first_reported = ask.prompt,
            .origin = origin,
            .resumed = ask.resumed,
        });
        sequence->is_pooled = ask.answer == 0;
        sequence->owner = client;
        assert_true(rig.sequence_count < MAX_SEQUENCES);
        rig.sequences[rig.sequence_count++] = sequence;
        scheduler_add(&rig.scheduler, sequence);
    }
    return client;
}

static void on_result(void *context, struct sequence *sequence, uint32_t position,
                      const struct plan_result *result)
{
    (void)context, (void)position, (void)result;
    ((struct client *)sequence->owner)->results++;
}

static void run(uint32_t steps)
{
    static const struct plan_result results[SLOTS];
    const struct step_cost *costs = &rig.scheduler.config.cost;
    while (steps-- > 0) {
        assert_true(scheduler_plan(&rig.scheduler, &rig.plan));
        double cost = rig.plan.header->output_count * costs->per_output;
        for (uint32_t i = 0; i < rig.plan.header->sequence_count; i++) {
            const struct plan_sequence *run = &rig.plan.sequences[i];
            cost +=
                run->row_count * step_cost_of_row(costs, run->first_position + run->row_count / 2);
        }
        rig.spent += cost;
        rig.dearest_step = MAX_OF(rig.dearest_step, cost);
        scheduler_commit(&rig.scheduler, results, on_result, NULL);
    }
}

static uint32_t count_in(const struct client *client, enum sequence_state state)
{
    uint32_t count = 0;
    for (uint32_t i = 0; i < client->count; i++)
        count += client->sequences[i]->state == state;
    return count;
}

static uint32_t steps_to_finish(const struct client *client)
{
    uint32_t steps = 0;
    for (; count_in(client, SEQUENCE_FINISHED) < client->count; run(1))
        assert_true(steps++ < 100000);
    return steps;
}

static uint32_t steps_to_begin(const struct client *client)
{
    uint32_t steps = 0;
    for (; client->results == 0; run(1))
        assert_true(steps++ < 100000);
    return steps;
}

/* It is served in every step, and with the step that it arrived in, that costs under 3 prompts. */
static void assert_a_small_request_is_quick(uint32_t shared)
{
    double before = rig.spent;
    struct client *small = submit((struct ask){20 + shared, 16, .shared = shared});
    assert_in_range(steps_to_finish(small), 16, 16 + (shared > 0));
    double prompt_of_512 = 512 * step_cost_of_row(&rig.scheduler.config.cost, 256);
    assert_true(rig.dearest_step + rig.spent - before < 3 * prompt_of_512);
}

TEST(a_row_costs_double_where_attention_equals_the_weights)
{
    struct step_cost cost = step_cost_of(model(), false, STEP_TOKENS);
    assert_float_equal(step_cost_of_row(&cost, 3072), 2, 1e-6);
}

TEST(a_small_request_is_quick_at_any_depth_of_a_long_prompt)
{
    start(SLOTS, AMPLE_PAGES);
    struct client *large = submit((struct ask){7000, 1, .shared = 48});
    for (uint32_t depth = 1; depth < 7000; depth += 1600) {
        while (large->sequences[0]->computed < depth)
            run(1);
        uint32_t before = large->sequences[0]->computed;
        /* One that begins as the long prompt does is not made to wait for that. */
        assert_a_small_request_is_quick(depth == 1 ? 48 : 0);
        assert_true(large->sequences[0]->computed >= before + 16 * 16);
    }
    stop();
}

TEST(a_small_request_is_quick_beside_many_long_prompts)
{
    for (uint32_t requests = 1; requests <= 100; requests += 99) {
        start(SLOTS, AMPLE_PAGES);
        for (uint32_t i = 0; i < requests; i++)
            submit((struct ask){2000, 16, .prompts = 100 / requests});
        for (uint32_t i = 0; i < 20; i++) {
            run(7);
            assert_a_small_request_is_quick(0);
        }
        stop();
    }
}

TEST(choices_have_every_slot_but_those_that_others_need)
{
    start(SLOTS, AMPLE_PAGES);
    struct client *large = submit((struct ask){20, ENDLESS, .choices = SLOTS});
    run(5);
    assert_int_equal(rig.plan.header->output_count, SLOTS);
    uint32_t before = large->sequences[SLOTS - 2]->token_count;
    assert_a_small_request_is_quick(0);
    assert_int_equal(rig.scheduler.counts.preemptions, 1);
    assert_true(large->sequences[SLOTS - 2]->token_count >= before + 4);
    run(1);
    assert_int_equal(rig.plan.header->output_count, SLOTS);

    struct client *second = submit((struct ask){20, ENDLESS, .choices = SLOTS});
    run(50);
    assert_int_equal(count_in(second, SEQUENCE_RUNNING), SLOTS / 2);
    assert_int_equal(rig.scheduler.counts.preemptions, 1 + SLOTS / 2);
    stop();
}

TEST(choices_have_every_page_but_those_that_others_need)
{
    start(SLOTS, 300);
    struct client *large = submit((struct ask){20, 200, .choices = SLOTS});
    run(60);
    assert_true(rig.scheduler.counts.preemptions > 0);
    struct client *other = submit((struct ask){.prompt = 400, .answer = 40});
    assert_in_range(steps_to_begin(other), 1, 5);
    assert_int_equal(steps_to_finish(other), 39);
    steps_to_finish(large);
    assert_int_equal(large->results, SLOTS * 200);
    stop();
}

TEST(equal_prompts_finish_one_after_another_in_full_steps)
{
    start(SLOTS, AMPLE_PAGES);
    struct client *clients[10];
    for (uint32_t i = 0; i < COUNT_OF(clients); i++)
        clients[i] = submit((struct ask){1024 + 1024, 1, .shared = 1024});
    assert_in_range(steps_to_finish(clients[0]), 8, 9);
    for (uint32_t i = 1; i < COUNT_OF(clients); i++) {
        assert_in_range(steps_to_finish(clients[i]), 4, 5);
        assert_int_equal(clients[i]->sequences[0]->cached_tokens, 1024);
    }
    stop();
}

TEST(a_long_prompt_that_is_mostly_cached_counts_as_short)
{
    start(SLOTS, AMPLE_PAGES);
    steps_to_finish(submit((struct ask){6000, 1, .shared = 6000}));
    submit((struct ask){.prompt = 7000, .answer = 1});
    run(1);
    assert_int_equal(steps_to_finish(submit((struct ask){6020, 1, .shared = 6000})), 1);
    stop();
}

TEST(short_prompts_without_end_leave_a_long_one_half)
{
    start(SLOTS, AMPLE_PAGES);
    for (uint32_t i = 0; i < 400; i++)
        submit((struct ask){40, 1, .priority = i > 0});
    struct client *large = submit((struct ask){.prompt = 1280, .answer = 1});
    assert_in_range(steps_to_finish(large), 10, 13);
    stop();
}

TEST(batches_and_tenants_take_turns)
{
    for (uint32_t tenant = 0; tenant < 2; tenant++) {
        start(SLOTS, AMPLE_PAGES);
        for (uint32_t i = 0; i < (tenant ? 50 : 1); i++)
            submit((struct ask){512, 1, .prompts = tenant ? 1 : 50, .priority = -5 * (int)tenant});
        run(3);
        struct client *later = submit((struct ask){512, 1, .prompts = 60, .tenant = tenant});
        run(40);
        assert_in_range(later->results, 9, 11);
        stop();
    }
}

TEST(a_tenant_cannot_keep_every_slot)
{
    start(8, AMPLE_PAGES);
    for (uint32_t i = 0; i < 30; i++)
        submit((struct ask){.prompt = 20, .answer = ENDLESS});
    run(3);
    struct client *same = submit((struct ask){.prompt = 20, .answer = 4});
    assert_int_equal(steps_to_finish(submit((struct ask){20, 4, .tenant = 1})), 4);
    assert_int_equal(same->results, 0);
    stop();
}

TEST(one_input_passes_a_batch_that_still_fills_its_steps)
{
    for (uint32_t whole = 0; whole <= 128; whole += 128) {
        for (uint32_t length = 8; length <= 200; length += 192) {
            start_with(SLOTS, AMPLE_PAGES, whole, 0);
            struct client *batch = submit((struct ask){length, .prompts = 500});
            run(2);
            assert_int_equal(rig.plan.header->token_count, whole ? MAX_OF(whole, length) : 256);
            assert_in_range(steps_to_finish(submit((struct ask){.prompt = 20})), 1, 2);
            steps_to_finish(batch);
            stop();
        }
    }
}

TEST(a_resumed_stream_goes_first_though_every_slot_is_taken)
{
    for (uint32_t choices = 1; choices <= 8; choices += 7) {
        start(8, AMPLE_PAGES);
        for (uint32_t i = 0; i < 16; i++)
            submit((struct ask){20, ENDLESS, .choices = choices, .priority = -1});
        run(5);
        assert_int_equal(rig.scheduler.queues.running_count, 8);
        assert_in_range(steps_to_begin(submit((struct ask){100, 50, .resumed = true})), 1, 3);
        assert_int_equal(rig.sequences[0]->state, SEQUENCE_RUNNING);
        stop();
    }
}

TEST(an_urgent_or_resumed_prompt_is_computed_before_one_that_has_begun)
{
    for (int resumed = 0; resumed < 2; resumed++) {
        start(SLOTS, AMPLE_PAGES);
        struct client *early = submit((struct ask){.prompt = 1000, .answer = 1});
        run(1);
        struct client *urgent =
            submit((struct ask){1024, 1, .priority = resumed - 1, .resumed = resumed});
        assert_int_equal(steps_to_finish(urgent), 4);
        assert_int_equal(early->results, 0);
        stop();
    }
}

TEST(urgent_requests_without_end_starve_no_other)
{
    for (uint32_t slots = 1; slots <= SLOTS; slots += SLOTS - 1) {
        start(slots, AMPLE_PAGES);
        struct client *patient = submit((struct ask){512, 1, .priority = INT32_MAX});
        for (uint32_t i = 0; i < 100; i++)
            submit((struct ask){512, 1, .priority = INT32_MIN});
        assert_in_range(steps_to_finish(patient), 2 * ADMISSION_MAX_PASSES, 60);
        stop();
    }
}

TEST(an_urgent_request_takes_a_place_but_from_each_only_once)
{
    start(2, AMPLE_PAGES);
    submit((struct ask){20, ENDLESS, .priority = 9});
    struct client *second = submit((struct ask){20, 100, .priority = 1});
    run(2);
    assert_int_equal(steps_to_finish(submit((struct ask){.prompt = 20, .answer = 4})), 4);
    assert_int_equal(second->sequences[0]->state, SEQUENCE_WAITING);
    run(2);
    steps_to_begin(submit((struct ask){.prompt = 20, .answer = 4}));
    assert_int_equal(second->results, 100);
    assert_int_equal(rig.scheduler.counts.preemptions, 1);
    stop();
}

TEST(the_least_urgent_gives_up_its_pages)
{
    start(SLOTS, 9);
    submit((struct ask){.prompt = 40, .answer = 20});
    struct client *patient = submit((struct ask){40, 20, .priority = 1});
    run(1);
    assert_int_equal(steps_to_finish(submit((struct ask){.prompt = 40, .answer = 20})), 20);
    assert_true(patient->results < 20);
    stop();
}

TEST(a_step_does_not_try_every_request_that_wants_more_pages)
{
    start(SLOTS, 50 * 4);
    for (uint32_t i = 0; i < 50; i++)
        submit((struct ask){49, 14, .prompts = 4});
    while (rig.scheduler.queues.running_count < 50)
        run(1);
    uint64_t tries = rig.scheduler.cache.admissions;
    run(1);
    assert_in_range(rig.scheduler.cache.admissions - tries, 1, 20);
    assert_in_range(steps_to_begin(submit((struct ask){.prompt = 20, .answer = 4})), 1, 14);
    stop();
}

/* Clients of all kinds, each of which sends its request again as soon as it is answered. */
TEST(nobody_starves_and_little_is_computed_twice)
{
    for (uint64_t seed = 1; seed <= 40; seed++) {
        struct random random = {seed, .counter = 0};
        start(2 << random_below(&random, 5), seed % 2 ? 60 : AMPLE_PAGES / 10);
        struct ask asks[6];
        struct client *first[COUNT_OF(asks)], *last[COUNT_OF(asks)];
        for (size_t i = 0; i < COUNT_OF(asks); i++) {
            asks[i].prompt = 5 + random_below(&random, i % 2 ? 40 : 600);
            asks[i].answer = 10 + random_below(&random, 20);
            asks[i].prompts = 1 + random_below(&random, 2);
            asks[i].choices = 1 + random_below(&random, 3);
            asks[i].shared = random_below(&random, asks[i].prompt);
            asks[i].tenant = random_below(&random, 3);
            asks[i].priority = (int32_t)random_below(&random, 3) - 1;
            asks[i].resumed = false;
            first[i] = last[i] = submit(asks[i]);
        }
        /* Those that always went first would use up the rig's sequences. */
        uint64_t rows = 0, needed = 0;
        for (size_t served = 0; served < COUNT_OF(asks); rows += rig.plan.header->token_count) {
            run(1);
            served = 0;
            for (size_t i = 0; i < COUNT_OF(asks); i++) {
                if (count_in(last[i], SEQUENCE_FINISHED) == last[i]->count)
                    last[i] = submit(asks[i]);
                served += last[i] != first[i];
            }
        }
        for (uint32_t i = 0; i < rig.sequence_count; i++) {
            const struct sequence *sequence = rig.sequences[i];
            needed += sequence->was_admitted ? sequence->token_count - sequence->cached_tokens : 0;
        }
        assert_true(rows < 2 * needed);
        stop();
    }
}

TEST(a_prompt_counts_once_among_the_tokens_due)
{
    start(SLOTS, AMPLE_PAGES);
    struct client *client = submit((struct ask){1000, 2, .prompts = 2, .choices = 8});
    assert_int_equal(scheduler_count(&rig.scheduler).tokens_due, 2000);
    run(1);
    assert_int_equal(scheduler_count(&rig.scheduler).tokens_due, 2000 - STEP_TOKENS);
    steps_to_finish(client);
    assert_int_equal(scheduler_count(&rig.scheduler).tokens_due, 0);
    stop();
}

TEST(nobody_loses_a_place_for_pages_that_would_not_come_free)
{
    start(SLOTS, 256);
    submit((struct ask){2400, 80, .choices = 16});
    run(20);
    struct client *large = submit((struct ask){.prompt = 3000, .answer = 1});
    steps_to_finish(large);
    assert_int_equal(rig.scheduler.counts.preemptions, 0);
    stop();
}

TEST(nor_a_recurrent_state_for_a_sequence_that_lacks_pages)
{
    start_with(4, 200, 0, 8);
    submit((struct ask){20, 300, .choices = 3, .priority = 1});
    run(4);
    submit((struct ask){2000, 100, .prompts = 2});
    run(60);
    assert_int_equal(rig.scheduler.counts.preemptions, 0);
    stop();
}

TEST(a_prompt_that_is_sent_back_keeps_its_priority_and_counts_in_full)
{
    start(SLOTS, AMPLE_PAGES);
    struct client *patient = submit((struct ask){1000, 1, .priority = 10});
    run(2);
    scheduler_restart(&rig.scheduler);
    assert_int_equal(steps_to_finish(submit((struct ask){.prompt = 1024, .answer = 1})), 4);
    steps_to_finish(patient);

    submit((struct ask){.prompt = 1000, .answer = 50});
    run(8);
    scheduler_restart(&rig.scheduler);
    assert_true(scheduler_count(&rig.scheduler).tokens_due > 1000);
    stop();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_row_costs_double_where_attention_equals_the_weights),
        cmocka_unit_test(a_small_request_is_quick_at_any_depth_of_a_long_prompt),
        cmocka_unit_test(a_small_request_is_quick_beside_many_long_prompts),
        cmocka_unit_test(choices_have_every_slot_but_those_that_others_need),
        cmocka_unit_test(choices_have_every_page_but_those_that_others_need),
        cmocka_unit_test(equal_prompts_finish_one_after_another_in_full_steps),
        cmocka_unit_test(a_long_prompt_that_is_mostly_cached_counts_as_short),
        cmocka_unit_test(short_prompts_without_end_leave_a_long_one_half),
        cmocka_unit_test(batches_and_tenants_take_turns),
        cmocka_unit_test(a_tenant_cannot_keep_every_slot),
        cmocka_unit_test(one_input_passes_a_batch_that_still_fills_its_steps),
        cmocka_unit_test(a_resumed_stream_goes_first_though_every_slot_is_taken),
        cmocka_unit_test(an_urgent_or_resumed_prompt_is_computed_before_one_that_has_begun),
        cmocka_unit_test(urgent_requests_without_end_starve_no_other),
        cmocka_unit_test(an_urgent_request_takes_a_place_but_from_each_only_once),
        cmocka_unit_test(the_least_urgent_gives_up_its_pages),
        cmocka_unit_test(a_step_does_not_try_every_request_that_wants_more_pages),
        cmocka_unit_test(nobody_starves_and_little_is_computed_twice),
        cmocka_unit_test(a_prompt_counts_once_among_the_tokens_due),
        cmocka_unit_test(nobody_loses_a_place_for_pages_that_would_not_come_free),
        cmocka_unit_test(nor_a_recurrent_state_for_a_sequence_that_lacks_pages),
        cmocka_unit_test(a_prompt_that_is_sent_back_keeps_its_priority_and_counts_in_full),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
