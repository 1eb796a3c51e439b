/* What later requests find in the cache, and how much of it a sequence touches. */
#include "tests/support/unit.h"

#include <stdlib.h>

#include "common/base/memory.h"
#include "common/base/random.h"
#include "worker/engine/scheduler.h"

#define SEQUENCES 8
#define MAX_TOKENS 8192
#define PAGES 4096
#define WINDOW 128

struct text {
    int32_t tokens[MAX_TOKENS];
    uint32_t count;
};

static const struct cache_config models[] = {
    {.counts = {PAGES}},
    {.counts = {PAGES, PAGES}, .window = WINDOW},
    {.counts = {PAGES, PAGES}, .window = WINDOW, .lacks_full_layers = true},
    {.counts = {PAGES, 0, 32}},
    {.counts = {PAGES, 0, 32}, .lacks_full_layers = true},
    {.counts = {PAGES, PAGES, 32}, .window = WINDOW},
};

static struct scheduler scheduler;
static struct plan plan;
static uint32_t window_pages_touched;
static uint64_t tenant;

static void start(struct cache_config cache, uint32_t step_tokens)
{
    cache.step_tokens = step_tokens;
    cache.prefix_caching = true;
    struct scheduler_config config = {
        {step_tokens, SEQUENCES, SEQUENCES, .page_entries = 2 * PAGES}, .cache = cache};
    scheduler_init(&scheduler, &config);
    plan = plan_view(memory_alloc(1, plan_size(&config.limits)), &config.limits);
    window_pages_touched = 0;
    tenant = 0;
}

static void stop(void)
{
    scheduler_free(&scheduler);
    free(plan.header);
}

static void for_each_model(void (*check)(void))
{
    for (size_t i = 0; i < 2 * COUNT_OF(models); i++) {
        start(models[i / 2], i % 2 ? 4096 : 256);
        check();
        stop();
    }
}

static void write_text(struct text *text, uint32_t from, uint32_t count, uint64_t seed)
{
    for (text->count = from; text->count < from + count; text->count++)
        text->tokens[text->count] = (int32_t)(random_at(seed, text->count) % 1000);
}

static struct sequence *submit(const struct text *prompt, uint32_t answer_count)
{
    struct sequence *sequence = sequence_create(&(struct sequence_spec){
        .sampling = &(struct sampling){.repetition_penalty = 1},
        .tokens = prompt->tokens,
        .token_count = prompt->count,
        .prompt_count = prompt->count,
        .token_limit = prompt->count + answer_count,
        .first_reported = prompt->count,
        .root_hash = {.low = tenant},
    });
    scheduler_add(&scheduler, sequence);
    return sequence;
}

static void ignore(void *context, struct sequence *sequence, uint32_t position,
                   const struct plan_result *result)
{
    (void)context, (void)sequence, (void)position, (void)result;
}

/* Every sampled token is 0. */
static bool run_step(void)
{
    static const struct plan_result results[SEQUENCES];
    if (!scheduler_plan(&scheduler, &plan))
        return false;
    const struct page_table *window = &scheduler.chunks[0].sequence->held.window;
    for (uint32_t i = window->first; i < window->end; i++)
        window_pages_touched = MAX_OF(window_pages_touched, window->pages[i] + 1);
    scheduler_commit(&scheduler, results, ignore, NULL);
    return true;
}

static uint32_t finish(struct sequence *sequence)
{
    while (run_step())
        continue;
    uint32_t cached_tokens = sequence->cached_tokens;
    sequence_destroy(sequence);
    return cached_tokens;
}

static uint32_t ask(const struct text *prompt, uint32_t answer_count)
{
    return finish(submit(prompt, answer_count));
}

static void repeat_prompts(void)
{
    static struct text prompt;
    for (uint32_t count = 1000; count < 1020; count++) {
        write_text(&prompt, 0, count, count);
        assert_int_equal(ask(&prompt, 300), 0);
        assert_in_range(ask(&prompt, 1), count - 24, count - 1);
    }
}

TEST(a_repeated_prompt_finds_all_but_its_last_tokens)
{
    for_each_model(repeat_prompts);
}

static void chat(void)
{
    static struct text prompt;
    write_text(&prompt, 0, 500, 1);
    ask(&prompt, 200);
    for (uint32_t turn = 0; turn < 20; turn++) {
        /* The template drops the opening of a thought, and the thought. */
        uint32_t kept = prompt.count - 4;
        write_text(&prompt, kept, 61, turn + 2);
        assert_in_range(ask(&prompt, 200), kept - 20, kept);
    }
    for (uint32_t turn = 0; turn < 10; turn++) {
        /* It keeps the whole answer. */
        memset(prompt.tokens + prompt.count, 0, 200 * sizeof(*prompt.tokens));
        uint32_t kept = prompt.count + 200;
        write_text(&prompt, kept, 61, turn + 100);
        assert_in_range(ask(&prompt, 200), kept - 16, kept);
    }
}

TEST(the_next_turn_finds_the_last_whether_or_not_its_answer_is_rewritten)
{
    for_each_model(chat);
}

static void share_system_prompt(void)
{
    static struct text prompt;
    write_text(&prompt, 0, 2000, 1);
    for (uint32_t i = 0; i < 100; i++) {
        write_text(&prompt, 2000, 300, i + 2);
        assert_in_range(ask(&prompt, 40), i == 0 ? 0 : i == 1 ? 1500 : 2000, 2000);
    }
}

TEST(requests_find_a_shared_system_prompt_while_their_own_ends_are_evicted)
{
    for_each_model(share_system_prompt);
}

static void arrive_together(void)
{
    static struct text prompt;
    for (uint32_t own = 0; own <= 300; own += 300) {
        struct sequence *sequences[SEQUENCES];
        write_text(&prompt, 0, 2000, own);
        for (uint32_t i = 0; i < SEQUENCES; i++) {
            write_text(&prompt, 2000, own, i + 1);
            sequences[i] = submit(&prompt, 40);
        }
        for (uint32_t i = 0; i < SEQUENCES; i++)
            assert_in_range(finish(sequences[i]), i == 0 ? 0 : i == 1 ? 1500 : 1984, 2000);
    }
}

TEST(choices_and_requests_that_arrive_together_compute_their_prefix_once)
{
    for_each_model(arrive_together);
}

TEST(long_answers_do_not_push_a_prompts_snapshot_out)
{
    static struct text first, other;
    start((struct cache_config){.counts = {PAGES, 0, SEQUENCES + 2}}, 256);
    write_text(&first, 0, 100, 1);
    ask(&first, 1);
    struct sequence *sequences[SEQUENCES];
    for (uint32_t i = 0; i < SEQUENCES; i++) {
        write_text(&other, 0, 5, i + 2);
        sequences[i] = submit(&other, 500);
    }
    for (uint32_t i = 0; i < SEQUENCES; i++)
        finish(sequences[i]);
    assert_int_equal(ask(&first, 1), 80);
    stop();
}

TEST(the_least_recently_used_snapshot_is_evicted)
{
    static struct text prompts[3];
    start((struct cache_config){.counts = {PAGES, 0, 3}}, 256);
    for (uint32_t i = 0; i < 3; i++)
        write_text(&prompts[i], 0, 90, i);
    ask(&prompts[0], 1);
    ask(&prompts[1], 1);
    assert_int_equal(ask(&prompts[0], 1), 80);
    ask(&prompts[2], 1);
    assert_int_equal(ask(&prompts[0], 1), 80);
    assert_int_equal(ask(&prompts[1], 1), 0);
    stop();
}

TEST(a_long_sequence_goes_round_in_a_few_window_pages)
{
    static struct text prompt;
    start(models[1], 256);
    write_text(&prompt, 0, 4000, 1);
    ask(&prompt, 4000);
    /* Its window and a step, and the window before the guessed checkpoint. */
    assert_in_range(window_pages_touched, 1, (2 * WINDOW + 256) / PLAN_PAGE_TOKENS + 1);
    stop();
}

static void start_with_spare_pages(struct cache_config cache, uint32_t count)
{
    cache.spare_pages = count;
    start(cache, 256);
}

/* What a prompt finds that has only its first `shared` tokens in common with text number 1. */
static uint32_t fork_at(uint32_t shared)
{
    static struct text prompt;
    write_text(&prompt, 0, shared, 1);
    write_text(&prompt, shared, 20, shared);
    return ask(&prompt, 1);
}

TEST(with_memory_to_spare_a_windowed_prompt_can_start_at_any_page)
{
    static struct text prompt;
    write_text(&prompt, 0, 4000, 1);
    for (size_t model = 1; model <= 2; model++) {
        start_with_spare_pages(models[model], PAGES);
        ask(&prompt, 300);
        for (uint32_t shared = 3999; shared > 100; shared -= 301)
            assert_int_equal(fork_at(shared), shared / 16 * 16);
        stop();
    }
}

TEST(too_few_spare_pages_keep_a_prompts_beginning_and_touch_no_more_memory)
{
    static struct text prompt;
    write_text(&prompt, 0, 4000, 1);
    start_with_spare_pages(models[2], 50);
    ask(&prompt, 4000);
    assert_in_range(window_pages_touched, 1, 50 + (2 * WINDOW + 256) / PLAN_PAGE_TOKENS + 1);
    assert_int_equal(fork_at(2000), 50 * 16);
    stop();
}

TEST(a_long_prompts_spare_pages_do_not_push_out_the_checkpoints_of_chats)
{
    static struct text prompt;
    start_with_spare_pages((struct cache_config){.counts = {PAGES, 200}, .window = WINDOW}, PAGES);
    write_text(&prompt, 0, 1000, 1);
    ask(&prompt, 1);
    write_text(&prompt, 0, 8000, 2);
    ask(&prompt, 1);
    assert_int_equal(fork_at(1000), 992);
    stop();
}

static void pass_those_that_wait(void)
{
    static struct text prompt;
    struct sequence *sequences[SEQUENCES];
    for (uint32_t i = 0; i < SEQUENCES; i++) {
        write_text(&prompt, 0, 60, i / 4);
        tenant = i / 2 % 2;
        sequences[i] = submit(&prompt, 10);
    }
    run_step();
    for (uint32_t i = 0; i < SEQUENCES; i++)
        assert_int_equal(sequences[i]->state, i % 2 ? SEQUENCE_WAITING : SEQUENCE_RUNNING);
    run_step();
    assert_int_equal(scheduler_count(&scheduler).running, SEQUENCES);
    for (uint32_t i = 0; i < SEQUENCES; i++)
        assert_int_equal(finish(sequences[i]), i % 2 ? 48 : 0);
}

TEST(a_second_choice_holds_up_no_other_prompt_and_tenants_do_not_wait_for_each_other)
{
    for_each_model(pass_those_that_wait);
}

TEST(a_long_prompt_does_not_pass_a_choice_that_waits)
{
    static struct text prompt;
    start(models[0], 256);
    write_text(&prompt, 0, 60, 1);
    struct sequence *first = submit(&prompt, 10);
    struct sequence *second = submit(&prompt, 10);
    write_text(&prompt, 0, 4000, 2);
    struct sequence *later = submit(&prompt, 10);
    run_step();
    run_step();
    assert_int_equal(second->token_count, 61);
    finish(first), finish(second), finish(later);
    stop();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_repeated_prompt_finds_all_but_its_last_tokens),
        cmocka_unit_test(the_next_turn_finds_the_last_whether_or_not_its_answer_is_rewritten),
        cmocka_unit_test(requests_find_a_shared_system_prompt_while_their_own_ends_are_evicted),
        cmocka_unit_test(choices_and_requests_that_arrive_together_compute_their_prefix_once),
        cmocka_unit_test(long_answers_do_not_push_a_prompts_snapshot_out),
        cmocka_unit_test(the_least_recently_used_snapshot_is_evicted),
        cmocka_unit_test(a_long_sequence_goes_round_in_a_few_window_pages),
        cmocka_unit_test(with_memory_to_spare_a_windowed_prompt_can_start_at_any_page),
        cmocka_unit_test(too_few_spare_pages_keep_a_prompts_beginning_and_touch_no_more_memory),
        cmocka_unit_test(a_long_prompts_spare_pages_do_not_push_out_the_checkpoints_of_chats),
        cmocka_unit_test(
            a_second_choice_holds_up_no_other_prompt_and_tenants_do_not_wait_for_each_other),
        cmocka_unit_test(a_long_prompt_does_not_pass_a_choice_that_waits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
