#include "router/request/body.h"

#include "common/base/buffer.h"
#include "tests/support/unit.h"

static struct router_body read_json(const char *text)
{
    return router_body_read(STR("application/json"), str_from(text), (struct tenant){0});
}

static void add_message(struct buffer *out, const char *role, char filler, size_t length,
                        const char *ending)
{
    buffer_format(out, "{\"content\":\"");
    memset(buffer_extend(out, length), filler, length);
    buffer_format(out, "%s\",\"role\":\"%s\"},", ending, role);
}

struct chat {
    char system;
    size_t system_length;
    char user;
    size_t user_length;
    const char *question;
    size_t later_length;
};

static struct router_affinity affinity_of(struct chat chat)
{
    struct buffer body = {0};
    buffer_append(&body, STR("{\"messages\":["));
    if (chat.system)
        add_message(&body, "system", chat.system, chat.system_length, "");
    add_message(&body, "user", chat.user, chat.user_length, chat.question ? chat.question : "");
    if (chat.later_length)
        add_message(&body, "assistant", 'z', chat.later_length, "");
    body.data[body.length - 1] = ']';
    buffer_append_byte(&body, '}');
    struct router_affinity affinity = read_json(body.data).affinity;
    buffer_free(&body);
    return affinity;
}

#define CHAT(...) affinity_of((struct chat){.system = __VA_ARGS__})
#define PREFIX(...) CHAT(__VA_ARGS__).prefix
#define CONVERSATION(...) CHAT(__VA_ARGS__).conversation

TEST(only_top_level_members_count_however_they_are_written)
{
    static const char *const bodies[] = {
        "{\"model\":\"a/b\",\"stream\":true,\"max_tokens\":7}",
        (" {\n \"x\": [{\"model\": \"no\"}, \"]\\\"\", \"\\\\\"],\r\n\t\"model\" : \"a\\/b\","
         "\"stream\": true, \"max_tokens\": 9, \"max_completion_tokens\": 7.0}"),
        ("{\"model\":\"first\",\"x\":\"\\\",\\\"stream\\\":false\",\"stream\":true,\"model\":"
         "\"\\u0061/b\",\"max_completion_tokens\":null,\"max_tokens\":7,\"y\":{\"stream\":false}}"),
    };
    for (size_t i = 0; i < COUNT_OF(bodies); i++) {
        struct router_body body = read_json(bodies[i]);
        assert_int_equal(body.model, router_model_hash(STR("a/b")));
        assert_true(body.streamed);
        assert_int_equal(body.demand.max_tokens, 7);
    }
}

TEST(what_makes_no_sense_is_absent)
{
    static const char *const bodies[] = {"",
                                         "[]",
                                         "{",
                                         "{\"model\"",
                                         "{\"model\":\"",
                                         "{\"model\":7}",
                                         "{\"model\":\"\"}",
                                         "{\"model\":null}",
                                         "{\"model\":\"\\q\"}",
                                         "}}]]",
                                         "{\"messages\":[[[[",
                                         "{\"\\"};
    for (size_t i = 0; i < COUNT_OF(bodies); i++)
        assert_int_equal(read_json(bodies[i]).model, 0);
}

TEST(a_form_names_its_model)
{
    struct str form =
        STR("--b\r\nContent-Disposition: form-data; name=\"model\"\r\n\r\nwhisper\r\n--b--");
    assert_int_equal(
        router_body_read(STR("multipart/form-data; boundary=b"), form, (struct tenant){0}).model,
        router_model_hash(STR("whisper")));
}

TEST(users_of_one_system_prompt_share_a_prefix_and_not_a_conversation)
{
    assert_int_equal(PREFIX('s', 2000, 'a', 50), PREFIX('s', 2000, 'b', 300));
    assert_int_not_equal(PREFIX('s', 2000, 'a', 50), PREFIX('t', 2000, 'a', 50));
    assert_int_not_equal(CONVERSATION('s', 2000, 'a', 50), CONVERSATION('s', 2000, 'b', 50));
}

TEST(a_long_conversation_has_a_prefix_of_its_own_for_good)
{
    assert_int_equal(PREFIX('s', 2000, 'a', 50, "", 3000), PREFIX('s', 2000, 'a', 50, "", 90000));
    assert_int_not_equal(PREFIX('s', 2000, 'a', 50, "", 3000),
                         PREFIX('s', 2000, 'b', 50, "", 3000));
    assert_int_equal(CONVERSATION('s', 2000, 'a', 50), CONVERSATION('s', 2000, 'a', 50, "", 9000));
}

TEST(questions_about_one_document_share_a_prefix)
{
    assert_int_equal(PREFIX(0, 0, 'd', 5000, "Why?"), PREFIX(0, 0, 'd', 5000, "And for how long?"));
    assert_int_not_equal(PREFIX(0, 0, 'd', 5000, "Why?"), PREFIX(0, 0, 'e', 5000, "Why?"));
    assert_int_not_equal(CONVERSATION(0, 0, 'd', 50000, "Why?"),
                         CONVERSATION(0, 0, 'd', 50000, "How?"));
}

/* Each "%" in the body stands for a long text. */
static struct router_affinity affinity_in(const char *pattern)
{
    struct buffer body = {0};
    for (const char *next = pattern; *next; next++)
        memset(buffer_extend(&body, *next == '%' ? 600 : 1), *next, *next == '%' ? 600 : 1);
    struct router_affinity affinity = read_json(body.data).affinity;
    buffer_free(&body);
    return affinity;
}

static void assert_one_conversation(const char *first, const char *later, const char *other)
{
    assert_int_not_equal(affinity_in(first).prefix, 0);
    assert_int_equal(affinity_in(first).prefix, affinity_in(later).prefix);
    assert_int_equal(affinity_in(first).conversation, affinity_in(later).conversation);
    assert_int_not_equal(affinity_in(first).conversation, affinity_in(other).conversation);
}

TEST(the_turns_of_a_response_have_one_affinity)
{
#define INPUT(text, more)                                                                          \
    "{\"instructions\":\"i\",\"input\":[{\"role\":\"developer\",\"content\":\"d\"},"               \
    "{\"role\":\"user\",\"content\":[{\"type\":\"input_text\",\"text\":\"" text "\"}]}" more "]}"
    assert_one_conversation(INPUT("%a", ""), INPUT("%a", ",{\"type\":\"reasoning\",\"x\":\"%%\"}"),
                            INPUT("%b", ""));
}

TEST(marks_for_the_cache_and_for_billing_change_no_affinity)
{
#define TURN(mark, content)                                                                        \
    "{\"system\":[{\"text\":\"x-anthropic-billing-header: cch=" mark "\"},{\"text\":\"%%\"}],"     \
    "\"messages\":[{\"role\":\"user\",\"content\":" content "}]}"
    assert_one_conversation(TURN("1", "[{\"text\":\"a\",\"cache_control\":{}}]"),
                            TURN("2", "\"a\""), TURN("1", "\"b\""));
}

TEST(a_short_prompt_has_no_affinity)
{
    assert_int_equal(PREFIX('s', 30, 'a', 30), 0);
}

static struct router_body read_as(const char *key, const char *members)
{
    struct buffer text = {0};
    buffer_format(&text, "{%s\"prompt\":\"%0300d\"}", members, 0);
    struct router_body body =
        router_body_read(STR(""), buffer_str(&text), tenant_of_key(str_from(key)));
    buffer_free(&text);
    return body;
}

TEST(each_key_and_salt_is_a_tenant_with_an_affinity_of_its_own)
{
    const struct router_body bodies[] = {
        read_as("", ""),
        read_as("a", ""),
        read_as("ab", ""),
        read_as("", "\"cache_salt\":\"a\","),
        read_as("a", "\"cache_salt\":\"b\","),
        read_as("b", "\"cache_salt\":\"b\","),
        read_as("a", "\"cache_salt\":7,"),
    };
    for (size_t i = 0; i < COUNT_OF(bodies); i++) {
        for (size_t j = 0; j < i; j++) {
            assert_int_not_equal(bodies[i].tenant.low, bodies[j].tenant.low);
            assert_int_not_equal(bodies[i].affinity.prefix, bodies[j].affinity.prefix);
            assert_int_not_equal(bodies[i].affinity.conversation, bodies[j].affinity.conversation);
        }
    }
    assert_int_equal(read_as("a", "\"cache\\u005Fsalt\":\"\\u0062\",").affinity.prefix,
                     bodies[4].affinity.prefix);
    assert_int_equal(read_as("a", "\"cache_salt\":\"\",").tenant.low, bodies[1].tenant.low);
    assert_int_equal(read_as("a", "\"cache_salt\":null,").tenant.low, bodies[1].tenant.low);
}

TEST(several_choices_come_from_n_or_from_several_prompts)
{
    assert_true(read_json("{\"n\":2}").demand.choice_count > 1);
    assert_true(read_json("{\"prompt\":[\"a\",\"b\"]}").demand.choice_count > 1);
    assert_true(read_json("{\"prompt\":[[1],[2]]}").demand.choice_count > 1);
    assert_false(read_json("{\"n\":1,\"prompt\":[1,2]}").demand.choice_count > 1);
    assert_false(read_json("{\"prompt\":[\"a\"]}").demand.choice_count > 1);
}

TEST(priority_and_choices_are_read)
{
    assert_int_equal(read_json("{\"priority\": -12}").priority, -12);
    assert_int_equal(read_json("{\"priority\": \"-1\"}").priority, 0);
    assert_true(read_json("{\"priority\": 9223372036854775807}").priority > 1000);
    assert_int_equal(read_json("{\"n\":3,\"prompt\":[ \"a\",\"b\"]}").demand.choice_count, 6);
    assert_int_equal(read_json("{\"prompt\":[1,2]}").demand.choice_count, 1);
    assert_int_equal(read_json("{\"n\":999999999}").demand.choice_count, 256);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_key_and_salt_is_a_tenant_with_an_affinity_of_its_own),
        cmocka_unit_test(only_top_level_members_count_however_they_are_written),
        cmocka_unit_test(what_makes_no_sense_is_absent),
        cmocka_unit_test(several_choices_come_from_n_or_from_several_prompts),
        cmocka_unit_test(a_form_names_its_model),
        cmocka_unit_test(users_of_one_system_prompt_share_a_prefix_and_not_a_conversation),
        cmocka_unit_test(a_long_conversation_has_a_prefix_of_its_own_for_good),
        cmocka_unit_test(questions_about_one_document_share_a_prefix),
        cmocka_unit_test(the_turns_of_a_response_have_one_affinity),
        cmocka_unit_test(marks_for_the_cache_and_for_billing_change_no_affinity),
        cmocka_unit_test(a_short_prompt_has_no_affinity),
        cmocka_unit_test(priority_and_choices_are_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
