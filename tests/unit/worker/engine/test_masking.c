/* The scheduler with grammars, and a model that takes the lowest token that it may. */
#include "tests/support/unit.h"

#include <math.h>
#include <stdlib.h>

#include "common/base/effort.h"
#include "common/base/memory.h"
#include "worker/engine/scheduler.h"
#include "worker/text/grammar/library.h"
#include "worker/text/grammar/limits.h"

/* A token for each printable character, and then the end. */
#define FIRST_CHARACTER '!'
#define EOS ('~' - FIRST_CHARACTER + 1)
#define VOCAB_SIZE 100
#define MASK_WORDS DIVIDE_UP(VOCAB_SIZE, 32)
#define MAX_SEQUENCES 4

struct client {
    struct sequence *sequence;
    struct buffer text; /* with $ for the end */
};

static struct tokenizer *tokenizer;
static struct grammar_library *library;
static struct scheduler scheduler;
static struct plan plan;
static struct client clients[MAX_SEQUENCES];
static size_t client_count;

static int set_up(void **unused)
{
    (void)unused;
    struct error error;
    struct buffer file = {0};
    buffer_append(&file, STR("{\"decoder\":{\"type\":\"ByteLevel\"},\"model\":{\"type\":\"BPE\","
                             "\"merges\":[],\"vocab\":{"));
    for (int id = 0; id < EOS; id++) {
        json_write_string(&file, (struct str){&(char){(char)(FIRST_CHARACTER + id)}, 1});
        buffer_format(&file, ":%d%s", id, id + 1 < EOS ? "," : "}}}");
    }
    char *path = unit_write_file("tokenizer.json", buffer_str(&file));
    tokenizer = tokenizer_load(path, &error);
    if (!tokenizer)
        fail_msg("%s", error.message);
    library = grammar_library_create(tokenizer, VOCAB_SIZE, &(int32_t){EOS}, 1);
    free(path);
    buffer_free(&file);

    struct scheduler_config config = {
        {64, MAX_SEQUENCES, MAX_SEQUENCES, 64, .adjustments = 64, .mask_words = 2 * MASK_WORDS},
        .cache.counts = {64}};
    scheduler_init(&scheduler, &config);
    plan = plan_view(memory_alloc(1, plan_size(&config.limits)), &config.limits);
    return 0;
}

static int tear_down(void **unused)
{
    (void)unused;
    while (client_count > 0) {
        sequence_destroy(clients[--client_count].sequence);
        buffer_free(&clients[client_count].text);
    }
    free(plan.header);
    scheduler_free(&scheduler);
    grammar_library_free(library);
    tokenizer_free(tokenizer);
    return 0;
}

static struct grammar *compile(const char *schema)
{
    struct error error;
    struct grammar_part part = {GRAMMAR_JSON, .schema = json_parse(str_from(schema), &error)};
    struct grammar *grammar = grammar_compile(library, &part, &error);
    if (!grammar)
        fail_msg("%s", error.message);
    json_object_put(part.schema);
    return grammar;
}

/* Takes the grammar. */
static struct client *submit_grammar(struct grammar *grammar, struct sampling sampling)
{
    struct error error;
    struct client *client = &clients[client_count++];
    sampling.repetition_penalty = 1;
    client->sequence = sequence_create(&(struct sequence_spec){
        .sampling = &sampling,
        .matcher = grammar_matcher_create(grammar, 1, NULL, 0, &error),
        .tokens = (const int32_t[]){1, 2, 3},
        .token_count = 3,
        .prompt_count = 3,
        .token_limit = 3 + 12,
        .first_reported = 3,
    });
    client->sequence->owner = client;
    scheduler_add(&scheduler, client->sequence);
    grammar_release(grammar);
    return client;
}

static struct client *submit(const char *schema, struct sampling sampling)
{
    return submit_grammar(compile(schema), sampling);
}

static int32_t lowest_allowed(const struct plan_output *output)
{
    assert_int_not_equal(output->first_mask_word, PLAN_NONE);
    assert_true((uint32_t)output->first_mask_word + MASK_WORDS <= plan.header->mask_word_count);
    struct grammar_mask mask = {plan.mask_words + output->first_mask_word,
                                .word_count = MASK_WORDS};
    for (int32_t token = 0; token < VOCAB_SIZE; token++) {
        bool is_allowed = grammar_mask_allows(&mask, token);
        for (uint32_t i = 0; i < output->adjustment_count; i++) {
            struct plan_adjustment adjustment = plan.adjustments[output->first_adjustment + i];
            is_allowed &= adjustment.token != token || adjustment.bias != -INFINITY;
        }
        if (is_allowed)
            return token;
    }
    return PLAN_NONE;
}

static void on_result(void *context, struct sequence *sequence, uint32_t position,
                      const struct plan_result *result)
{
    (void)context, (void)position;
    assert_int_not_equal(result->token, PLAN_NONE);
    buffer_append(&((struct client *)sequence->owner)->text,
                  result->token == EOS ? STR("$")
                                       : tokenizer_token_bytes(tokenizer, result->token));
}

static bool step(void)
{
    if (!scheduler_plan(&scheduler, &plan))
        return false;
    struct plan_result results[MAX_SEQUENCES];
    assert_true(plan.header->mask_word_count <= plan.limits.mask_words);
    for (uint32_t i = 0; i < plan.header->output_count; i++)
        results[i].token = lowest_allowed(&plan.outputs[i]);
    scheduler_commit(&scheduler, results, on_result, NULL);
    return true;
}

static void assert_answer(const struct client *client, const char *expected)
{
    while (client->sequence->state != SEQUENCE_FINISHED)
        assert_true(step() || scheduler.masking.unprepared > 0);
    assert_str_equal(buffer_str(&client->text), expected);
}

static const struct sampling usual = {.stop_token_count = 1, .stop_tokens = {EOS}};

TEST(sequences_in_one_state_share_a_mask)
{
    for (int i = 0; i < MAX_SEQUENCES; i++)
        submit("{\"const\":true}", usual);
    assert_true(step());
    assert_int_equal(plan.header->output_count, MAX_SEQUENCES);
    assert_int_equal(plan.header->mask_word_count, MASK_WORDS);
    assert_answer(&clients[3], "true$");
}

TEST(a_mask_that_does_not_fit_waits)
{
    submit("{\"const\":true}", usual);
    submit("{\"const\":false}", usual);
    submit("{\"const\":null}", usual);
    assert_true(step());
    assert_int_equal(plan.header->output_count, 2);
    assert_answer(&clients[2], "null$");
    assert_answer(&clients[1], "false$");
}

TEST(min_tokens_yields_only_when_nothing_else_can_follow)
{
    struct sampling sampling = usual;
    sampling.min_tokens = 6;
    assert_answer(submit("{\"const\":true}", sampling), "true$");
    sampling.stop_tokens[sampling.stop_token_count++] = '1' - FIRST_CHARACTER;
    assert_answer(submit("{\"enum\":[1,21]}", sampling), "21");
}

TEST(an_end_that_is_ignored_repeats)
{
    assert_answer(submit("{\"const\":true}", (struct sampling){0}), "true$$$$$$$$");
}

TEST(a_lost_step_leaves_the_grammar_where_it_was)
{
    const struct client *client = submit("{\"const\":false}", usual);
    assert_true(step() && step() && scheduler_plan(&scheduler, &plan));
    sequence_suspect(client->sequence, SUSPICION_ISOLATED);
    scheduler_abandon(&scheduler);
    scheduler_restart(&scheduler);
    assert_answer(client, "false$");
}

static char *wide_schema(int first)
{
    struct buffer schema = {0};
    buffer_append(&schema, STR("{\"anyOf\":[false"));
    for (int i = 0; i < 20000; i++)
        buffer_format(&schema, ",{\"const\":[%d]}", first + i);
    buffer_append(&schema, STR("]}"));
    return schema.data;
}

TEST(a_slow_mask_holds_up_only_its_own_sequence)
{
    char *schema = wide_schema(100000);
    const struct client *slow = submit(schema, usual);
    const struct client *quick = submit("{\"const\":false}", usual);
    for (size_t count = 1; count <= strlen("false$"); count++) {
        assert_true(step());
        assert_int_equal(quick->text.length, count);
    }
    assert_true(slow->text.length < quick->text.length);
    assert_answer(slow, "[100000]$");
    free(schema);
}

TEST(no_step_is_issued_while_every_sequence_waits_for_its_mask)
{
    char *schema = wide_schema(200000);
    const struct client *slow = submit(schema, usual);
    uint64_t steps = 0;
    while (step())
        steps++;
    assert_int_equal(scheduler.masking.unprepared, 1);
    assert_int_equal(scheduler.counts.steps, steps);
    assert_answer(slow, "[200000]$");
    free(schema);
}

/* Each first character opens 900 rules. Tenants share no mask. */
static int rounds_to_first_mask(int choice_count, uint64_t tenant)
{
    struct error error;
    struct buffer text = {0};
    buffer_append(&text, STR("root ::= \"!\""));
    for (int letter = '#'; letter <= 'Z'; letter++)
        buffer_format(&text, " | \"%c\" r0 \"%c\"", letter, letter);
    for (int i = 0; i < 900; i++)
        buffer_format(&text, "\nr%d ::= r%d \"!\"", i, i + 1);
    buffer_append(&text, STR("\nr900 ::= \"~\" r0 | \"!\""));
    struct grammar_part part = {GRAMMAR_EBNF, .text = buffer_str(&text), .tenant = tenant};
    const struct client *last = NULL;
    for (int i = 0; i < choice_count; i++)
        last = submit_grammar(grammar_compile(library, &part, &error), usual);
    int rounds = 0;
    for (; last->text.length == 0; rounds++)
        assert_true(step() || scheduler.masking.unprepared > 0);
    assert_answer(last, "!$");
    buffer_free(&text);
    return rounds;
}

TEST(choices_in_one_state_make_its_mask_once)
{
    int alone = rounds_to_first_mask(1, 1);
    assert_true(alone > 3);
    assert_in_range(rounds_to_first_mask(MAX_SEQUENCES - 1, 2), alone, 2 * alone - 1);
}

static int deepest_nesting(struct grammar *grammar, size_t choice_count)
{
    struct error error;
    struct grammar_matcher *matcher =
        grammar_matcher_create(grammar, choice_count, NULL, 0, &error);
    int depth = 0;
    for (; depth < 800 && grammar_matcher_prepare(matcher, &(int64_t){INT64_MAX}) &&
           grammar_matcher_mask(matcher)->allowed_count > 0;
         depth++)
        grammar_matcher_advance(matcher, '[' - FIRST_CHARACTER);
    grammar_matcher_free(matcher);
    return depth;
}

TEST(an_answer_that_takes_too_much_memory_to_track_gets_an_empty_mask)
{
    struct buffer schema = {0};
    buffer_append(&schema, STR("{\"anyOf\":[false"));
    for (int i = 0; i < 2000; i++)
        buffer_append(&schema, STR(",{\"items\":{\"$ref\":\"#\"}}"));
    buffer_append(&schema, STR("]}"));
    struct grammar *grammar = compile(schema.data);
    assert_in_range(deepest_nesting(grammar, 1), 100, 799);
    assert_in_range(deepest_nesting(grammar, 1024), 12, 99);
    grammar_release(grammar);
    buffer_free(&schema);
}

/* Each ~ opens 900 rules, and one token has 100 of them. */
TEST(so_does_one_that_takes_too_much_within_a_token_and_others_are_not_misled)
{
    struct error error;
    struct buffer text = {0};
    buffer_append(&text, STR("{\"decoder\":{\"type\":\"ByteLevel\"},\"model\":{\"type\":\"BPE\","
                             "\"merges\":[],\"vocab\":{\"!\":0,\"~\":1,\""));
    for (int i = 0; i < 100; i++)
        buffer_append_byte(&text, '~');
    buffer_append(&text, STR("\":2}}}"));
    char *path = unit_write_file("long.json", buffer_str(&text));
    struct tokenizer *long_tokens = tokenizer_load(path, &error);
    struct grammar_library *own = grammar_library_create(long_tokens, 4, &(int32_t){3}, 1);

    buffer_truncate(&text, 0);
    buffer_append(&text, STR("root ::= r0\nr900 ::= \"~\" r0 | \"!\"\n"));
    for (int i = 0; i < 900; i++)
        buffer_format(&text, "r%d ::= r%d \"!\"\n", i, i + 1);
    struct grammar *grammar = grammar_compile(
        own, &(struct grammar_part){GRAMMAR_EBNF, .text = buffer_str(&text)}, &error);
    const size_t cases[][2] = {{1024, 0}, {1, 3}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct grammar_matcher *matcher =
            grammar_matcher_create(grammar, cases[i][0], NULL, 0, &error);
        assert_true(grammar_matcher_prepare(matcher, &(int64_t){INT64_MAX}));
        assert_int_equal(grammar_matcher_mask(matcher)->allowed_count, cases[i][1]);
        grammar_matcher_free(matcher);
    }
    grammar_release(grammar);
    grammar_library_free(own);
    tokenizer_free(long_tokens);
    free(path);
    buffer_free(&text);
}

TEST(tokens_that_no_mask_allowed_cannot_be_resumed_from)
{
    struct error error;
    struct grammar *grammar = compile("{\"const\":7}");
    const int32_t seven = '7' - FIRST_CHARACTER;
    const int32_t forged[][3] = {
        {EOS, EOS, EOS},  {seven, seven, EOS},      {seven, EOS, seven},
        {seven, EOS, -1}, {seven, VOCAB_SIZE, EOS}, {seven, VOCAB_SIZE - 1, EOS},
    };
    for (size_t i = 0; i < COUNT_OF(forged); i++) {
        assert_null(grammar_matcher_create(grammar, 1, forged[i], 3, &error));
        assert_contains(error.message, "cannot be resumed");
    }
    grammar_release(grammar);
}

TEST(grammars_are_kept_until_many_others_have_come)
{
    struct grammar *first = compile("{\"const\":7}");
    for (int i = 0; i < 1100; i++) {
        if (i == 1) {
            assert_ptr_equal(compile("{ \"const\": 7 }"), first);
            grammar_release(first);
        }
        char *other = memory_format("{\"const\":\"%d\"}", i);
        grammar_release(compile(other));
        free(other);
    }
    struct grammar *again = compile("{\"const\":7}");
    assert_ptr_not_equal(again, first);
    grammar_release(again);
    grammar_release(first);
}

TEST(tenants_share_no_grammar_and_no_mask)
{
    struct error error;
    struct grammar *grammars[3];
    int64_t costs[3];
    for (size_t i = 0; i < COUNT_OF(grammars); i++) {
        struct grammar_part part = {GRAMMAR_JSON, .tenant = i == 2};
        grammars[i] = grammar_compile(library, &part, &error);
        struct grammar_matcher *matcher = grammar_matcher_create(grammars[i], 1, NULL, 0, &error);
        int64_t work = INT32_MAX;
        assert_true(grammar_matcher_prepare(matcher, &work));
        costs[i] = INT32_MAX - work;
        grammar_matcher_free(matcher);
    }
    assert_ptr_equal(grammars[1], grammars[0]);
    assert_true(costs[1] < costs[0]);
    assert_ptr_not_equal(grammars[2], grammars[0]);
    assert_int_equal(costs[2], costs[0]);
    for (size_t i = 0; i < COUNT_OF(grammars); i++)
        grammar_release(grammars[i]);
}

TEST(a_refusal_is_kept_for_its_tenant_and_its_name)
{
    const struct {
        const char *name;
        uint64_t tenant;
        uint64_t compiled;
    } cases[] = {{"one", 0, 1}, {"one", 0, 1}, {"one", 1, 2}, {"other", 0, 3}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error error = {0};
        struct grammar_part part = {GRAMMAR_REGEX, STR("(?<=b)c"), .name = cases[i].name,
                                    .tenant = cases[i].tenant};
        assert_null(grammar_compile(library, &part, &error));
        assert_contains(error.message, cases[i].name);
        assert_contains(error.message, "look-behind");
        assert_int_equal(grammar_library_counts(library).compiled, cases[i].compiled);
    }
}

static int questions_left;

static bool has_time(struct effort_owner *owner)
{
    (void)owner;
    return questions_left-- > 0;
}

static bool give_up(struct effort_owner *owner, const _Atomic bool *event)
{
    (void)owner, (void)event;
    return false;
}

/* A lenient schema that runs out of steps is passed over, which a stop must not pass for. */
TEST(compiling_that_is_stopped_anywhere_leaves_nothing_behind)
{
    struct error error;
    json_object *schema =
        json_parse(STR("{\"properties\":{\"a\":{\"pattern\":\"^(?=a)(a|b)*a(a|b){4}$\"},\"b\":{"
                       "\"maximum\":7.5},"
                       "\"c\":{\"oneOf\":[{\"enum\":[1,2]},{\"multipleOf\":2}]}}}"),
                   &error);
    const struct grammar_part parts[] = {
        {GRAMMAR_JSON, .schema = schema, .lenient = true},
        {GRAMMAR_EBNF, .text = STR("root ::= root [a-f]{2,60} root | \"(\" [ab]* \"a\" [ab]{4}")},
    };
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        struct grammar *grammar = NULL;
        int allowed = 0;
        for (; !grammar; allowed++) {
            assert_int_equal(grammar_library_counts(library).compiled, i);
            questions_left = allowed;
            effort_set_owner(&(struct effort_owner){has_time, .wait = give_up});
            grammar = grammar_compile(library, &parts[i], &error);
            effort_set_owner(NULL);
        }
        assert_true(allowed > 5 && questions_left >= 0);
        grammar_release(grammar);
    }
    json_object_put(schema);
}

TEST(a_worker_that_is_short_of_memory_ends_only_large_answers)
{
    struct error error;
    struct buffer text = {0};
    buffer_append(&text, STR("{\"anyOf\":[false"));
    for (int i = 0; i < 2000; i++)
        buffer_append(&text, STR(",{\"items\":{\"$ref\":\"#\"}}"));
    buffer_append(&text, STR("]}"));
    struct grammar *large = compile(text.data);
    struct grammar *small = compile("{\"type\":\"array\"}");
    size_t at_rest = grammar_library_counts(library).bytes;
    int usual_depth = deepest_nesting(large, 1);
    assert_true(grammar_has_room(large, 1024));

    library->used_bytes += GRAMMAR_FULL_BYTES;
    library->matcher_count += 2048;
    assert_false(grammar_has_room(large, 1024));
    assert_true(grammar_has_room(small, 1));
    assert_in_range(deepest_nesting(large, 1), 1, usual_depth / 2);
    assert_int_equal(deepest_nesting(small, 1), 800);
    effort_set_owner(&(struct effort_owner){.is_urgent = true});
    assert_true(grammar_has_room(large, 1024));
    effort_set_owner(NULL);

    grammar_matcher_free(grammar_matcher_create(large, 1, NULL, 0, &error));
    assert_int_equal(grammar_library_counts(library).bytes, at_rest + GRAMMAR_FULL_BYTES);
    grammar_release(large);
    grammar_release(small);
    buffer_free(&text);
}

TEST(wide_grammars_do_not_stall_one_step_after_another)
{
    for (int i = 1; i < MAX_SEQUENCES; i++) {
        struct buffer schema = {0};
        buffer_append(&schema, STR("{\"anyOf\":[false"));
        for (int j = 0; j < 40000; j++)
            buffer_format(&schema, ",{\"const\":[%d]}", i * 100000 + j);
        buffer_append(&schema, STR("]}"));
        submit(schema.data, usual);
        buffer_free(&schema);
    }
    const struct client *quick = submit("{\"const\":\"abcdefghi\"}", usual);
    int64_t overrun = 0;
    int64_t longest = 0;
    for (size_t count = 1; count <= 12; count++) {
        assert_true(step());
        assert_int_equal(quick->text.length, count);
        overrun += scheduler.masking.overrun;
        longest = MAX_OF(longest, scheduler.masking.overrun);
    }
    assert_true(longest > 2000 * GRAMMAR_WORK_PER_US);
    assert_true(overrun <= longest + 12 * 2000 * GRAMMAR_WORK_PER_US);
    assert_answer(&clients[2], "[300000]$");
}

/* No compiler writes this program, in which a ! is followed by a count that never waits. */
TEST(an_answer_ends_when_one_byte_takes_too_many_steps)
{
    struct grammar grammar = {library, .holders = 1};
    struct program *program = &grammar.program;
    grammar_release(compile("true")); /* indexes the vocabulary */
    program_init(program);
    uint32_t again = program_label(program);
    program_define(program, again,
                   program_fork(program, PROGRAM_ACCEPT, program_count(program, 1 << 30, again)));
    program->start = program_fork(program, program_text(program, STR("!"), again),
                                  program_text(program, STR("~"), PROGRAM_ACCEPT));

    struct error error;
    struct grammar_matcher *matcher = grammar_matcher_create(&grammar, 1, NULL, 0, &error);
    int64_t work = 1000;
    assert_true(grammar_matcher_prepare(matcher, &work));
    assert_in_range(-work, GRAMMAR_MAX_BYTE_WORK / 2, 2 * GRAMMAR_MAX_BYTE_WORK);
    assert_int_equal(grammar_matcher_mask(matcher)->allowed_count, 0);
    grammar_matcher_free(matcher);
    program_free(program);
}

#define WITH_SCHEDULER(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_SCHEDULER(sequences_in_one_state_share_a_mask),
        WITH_SCHEDULER(a_mask_that_does_not_fit_waits),
        WITH_SCHEDULER(min_tokens_yields_only_when_nothing_else_can_follow),
        WITH_SCHEDULER(an_end_that_is_ignored_repeats),
        WITH_SCHEDULER(a_lost_step_leaves_the_grammar_where_it_was),
        WITH_SCHEDULER(a_slow_mask_holds_up_only_its_own_sequence),
        WITH_SCHEDULER(no_step_is_issued_while_every_sequence_waits_for_its_mask),
        WITH_SCHEDULER(choices_in_one_state_make_its_mask_once),
        WITH_SCHEDULER(an_answer_that_takes_too_much_memory_to_track_gets_an_empty_mask),
        cmocka_unit_test(so_does_one_that_takes_too_much_within_a_token_and_others_are_not_misled),
        WITH_SCHEDULER(tokens_that_no_mask_allowed_cannot_be_resumed_from),
        WITH_SCHEDULER(grammars_are_kept_until_many_others_have_come),
        WITH_SCHEDULER(tenants_share_no_grammar_and_no_mask),
        WITH_SCHEDULER(a_refusal_is_kept_for_its_tenant_and_its_name),
        WITH_SCHEDULER(compiling_that_is_stopped_anywhere_leaves_nothing_behind),
        WITH_SCHEDULER(a_worker_that_is_short_of_memory_ends_only_large_answers),
        WITH_SCHEDULER(wide_grammars_do_not_stall_one_step_after_another),
        WITH_SCHEDULER(an_answer_ends_when_one_byte_takes_too_many_steps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
