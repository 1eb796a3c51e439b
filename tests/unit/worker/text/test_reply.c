#include "tests/support/unit.h"
#include "worker/text/reply.h"

static const struct str names[] = {{"f", 1}, {"go", 2}};
static struct parameter_types types[2];

#define SYNTAX(...) (&(struct reply_syntax){.targets = {names, types, 2}, __VA_ARGS__})
#define HERMES SYNTAX(.calls = REPLY_HERMES)
#define LLAMA SYNTAX(.calls = REPLY_LLAMA)
#define THINKER SYNTAX(.thinking = REPLY_MAY_THINK, .calls = REPLY_HERMES)
#define OPENED SYNTAX(.thinking = REPLY_IS_THINKING)
#define CALL(json) "<tool_call>\n" json "\n</tool_call>"
#define F(arguments) "{\"name\": \"f\", \"arguments\": " arguments "}"

/* As "reasoning|content", then "|name arguments" for each call. */
static void describe(const struct reply *reply, struct buffer *out)
{
    buffer_format(out, "%s|%s", buffer_str(&reply->reasoning).data,
                  buffer_str(&reply->content).data);
    for (size_t i = 0; i < reply->call_count; i++) {
        const struct reply_call *call = &reply->calls[i];
        buffer_format(out, "|%s%.*s %s", call->broken ? "broken " : "", STR_ARG(call->name),
                      buffer_str(&call->arguments).data);
    }
}

/* Every way of splitting the text in three must give the same. */
static void check_ending(const struct reply_syntax *syntax, const char *input, bool cut,
                         const char *expected)
{
    struct str text = str_from(input);
    for (size_t first = 0; first <= text.length; first++) {
        for (size_t second = first; second <= text.length; second++) {
            struct reply reply = {.syntax = syntax};
            struct buffer found = {0};
            reply_push(&reply, str_take(text, first));
            reply_push(&reply, str_skip(str_take(text, second), first));
            reply_push(&reply, str_skip(text, second));
            reply_finish(&reply, cut);
            describe(&reply, &found);
            assert_str_equal(buffer_str(&found), expected);
            buffer_free(&found);
            reply_free(&reply);
        }
    }
}

static void check(const struct reply_syntax *syntax, const char *input, const char *expected)
{
    check_ending(syntax, input, false, expected);
}

static void check_is_content(const struct reply_syntax *syntax, const char *input)
{
    struct buffer expected = {0};
    buffer_format(&expected, "|%s", input);
    check(syntax, input, expected.data);
    buffer_free(&expected);
}

TEST(plain_text_keeps_every_byte)
{
    check_is_content(SYNTAX(), " <think>a</think>" CALL(F("{}")) "\n");
    check_is_content(THINKER, "\n <thin <tool_ <<tool_call a <think>b</think> \n");
    check_is_content(THINKER, " <thi");
    check_is_content(LLAMA, " ; a " F("{}") " <|python\n");
}

TEST(thinking_is_set_apart_without_its_newlines)
{
    check(THINKER, "\n<think>\n\na\n\n</thi b\n</think>\n\n c\n", "a\n\n</thi b| c\n");
    check(THINKER, "<think>\n\n</think>\n\nc", "|c");
    check(THINKER, "<think>a</think>b</think>", "a|b</think>");
    check(THINKER, "<think>a<</th", "a<</th|");
    check(THINKER, "<think>" CALL(F("{}")) "</think>", CALL(F("{}")) "|");
    check(THINKER, "<think>a</think>\n" CALL(F("{}")), "a||f {}");
}

TEST(the_prompt_may_have_opened_the_thought)
{
    check(OPENED, "a\n</think>b", "a|b");
    check(OPENED, "</think>b", "|b");
    check(OPENED, "<think>\na</think>b", "a|b");
    check(OPENED, "\n<th", "<th|");
}

TEST(a_thought_in_the_content_is_verbatim_and_holds_no_calls)
{
    struct reply_syntax syntax = *THINKER;
    syntax.thought_is_content = true;
    check_is_content(&syntax, " <think>\n\n" CALL(F("{}")) "\n</think>\n\nb");
    check_is_content(&syntax, "<think>a\n</thi");
    syntax.calls = REPLY_LLAMA;
    check(&syntax, "<think>a</think>\n" F("{}"), "|<think>a</think>\n|f {}");
}

TEST(a_forced_call_that_ends_early_is_dropped)
{
    struct reply_syntax syntax = *THINKER;
    syntax.only_calls = true;
    check_ending(&syntax, "<thi", true, "|");
    check_ending(&syntax, "<think>a</", true, "a</|");
    check_ending(&syntax, "<think>a</think><tool", true, "a|");
    check_ending(&syntax, CALL(F("{}")) "\n<tool_call>{\"name\": \"f", true, "||f {}");
    check_ending(&syntax, "<tool_call>{\"name\":\"f\",\"arguments\":{\"x", true, "||f {\"x");
}

TEST(hermes_calls_among_text)
{
    check(HERMES, "a \n" CALL(F("{\"x\": [1]}")) "\n" CALL(F("{ }")) "\n",
          "|a|f {\"x\": [1]}|f { }");
    check(HERMES, "a" CALL(F("{}")) "\nb", "|a\nb|f {}");
    check(HERMES, CALL(F("{\"x\":\"}\\\"</tool_call>\"}")), "||f {\"x\":\"}\\\"</tool_call>\"}");
    check(HERMES, "<tool_call>" CALL(F("{}")), "|<tool_call>|f {}");
}

TEST(calls_as_models_misspell_them)
{
    check(HERMES, CALL("{\"arguments\":{\"name\":1},\"name\":\"go\"}"), "||go {\"name\":1}");
    check(HERMES, CALL("{\"name\": \"go\"}"), "||go {}");
    check(HERMES, CALL("{\"type\":\"function\",\"name\":\"f\",\"parameters\":{}}"), "||f {}");
    check(HERMES, CALL(F("{}") "\n" F("{}")), "||f {}|f {}");
    check(HERMES, CALL("{\"name\": \"f\", \"arguments\": {}"), "||f {}");
    check(HERMES, "<tool_call>" F("{}") "<tool_call>" F("{}"), "||f {}|f {}");
    check(HERMES, CALL(F("{}") "}") "</tool_call>,\n" CALL(F("{}")), "||f {}|f {}");
    check(HERMES, CALL("[" F("{}") ", " F("{ }") "]"), "||f {}|f { }");
    check(HERMES, CALL("{" F("{}") "}"), "||f {}");
    check(HERMES, CALL(F("{},")), "||f {}");
    check(HERMES, CALL("{\"name\":\"\\u0067o\",\"args\":{}}"), "||go {}");
    check(HERMES, CALL("{\"name\":\"f\",\"arguments\":{}, " F("{ }")), "||f {}|f { }");
    check(HERMES, "<tool_call>" F("{}") "\nDone.\n</tool_call>", "|\nDone.|f {}");
    check(HERMES, "<tool_call>" F("{}") "\n</tool_c", "||f {}");
}

TEST(other_members_are_passed_over)
{
    check(HERMES, CALL(F("{\"a\": \"x\"}, \"id\": 1")), "||f {\"a\": \"x\"}");
    check(HERMES, CALL(F("{}, \"x\":-1.5e3 ,\"parameters\":[{}],\"y\":null")), "||f {}");
    check(HERMES, CALL("{\"id\":0,\"why\":{\"name\":\"go\"},\"name\":\"f\",\"x\":1,\"args\":{}}"),
          "||f {}");
    check(HERMES, CALL("{\"name\":\"f\",\"arguments\":{},\"id\":1"), "||f {}");
    check(HERMES, CALL("{\"name\":\"f\",\"id\":1}"), "||f {}");
    check_ending(HERMES, "<tool_call>{\"name\":\"f\",\"arguments\":{},\"i", true, "||f {}");
    check(LLAMA, F("{}, \"id\": 1") "}", "||f {}");
    check(LLAMA, "<|python_tag|>{\"x\":1,\"name\":\"f\",\"parameters\":{}}", "||f {}");
    check(HERMES, CALL(F("{}, \"x\": y")), "|\"x\": y}|f {}");
}

TEST(a_call_may_stand_inside_function)
{
    check(LLAMA, "{\"type\": \"function\", \"function\": " F("{\"a\": \"x\"}") "}",
          "||f {\"a\": \"x\"}");
    check(LLAMA, "{\"function\": \"f\", \"parameters\": {}}", "||f {}");
    check(HERMES, CALL("{\"function\":{\"name\":\"f\"},\"arguments\":{ },\"id\":1}"), "||f { }");
    check(HERMES, CALL("{\"function\":" F("\"{}\"")), "||f {}");
}

TEST(arguments_in_other_forms_become_an_object)
{
    check(HERMES, CALL(F("\"{\\\"a\\\": \\\"x\\\"}\"")), "||f {\"a\": \"x\"}");
    check(HERMES, CALL(F("\" {\\\"a\\\":\\\"\\u00e9\\n\\\"}\\n\"")), "||f {\"a\":\"é\\n\"}");
    check(HERMES, CALL("{\"arguments\": null, \"name\": \"f\"}"), "||f {}");
    check(HERMES, CALL(F("null")) CALL(F("[ ]")) CALL(F("\"\"")), "||f {}|f {}|f {}");
    check(HERMES, CALL(F("{\n\"a\": \"x\r\n\ty\"}")), "||f {\n\"a\": \"x\\r\\n\\ty\"}");
    check(LLAMA, F("\"{\\\"a\\\":12345678901234567890123}\""),
          "||f {\"a\":12345678901234567890123}");
}

TEST(calls_that_end_an_unclosed_thought_are_the_answer)
{
    check(THINKER, "<think>\nI should call.\n" CALL(F("{\"a\": \"x\"}")),
          "I should call.||f {\"a\": \"x\"}");
    check(THINKER, "<think>a <tool_call>" CALL(F("{}")) "\n<tool_call>" F("{ }"),
          "a <tool_call>||f {}|f { }");
    check(THINKER, "<think>" CALL(F("{}")) "No." CALL(F("{ }")), CALL(F("{}")) "No.||f { }");
    check(THINKER, "<think>" CALL(F("{}")) "\nNo.", CALL(F("{}")) "\nNo.|");
    check(THINKER, "<think>" CALL(F("{}")) "\n</think>b", CALL(F("{}")) "|b");
    check(THINKER, "<think>a<tool_call>{\"name\"", "a<tool_call>{\"name\"|");
    check_ending(THINKER, "<think>" CALL(F("{}")), true, CALL(F("{}")) "|");

    struct reply_syntax syntax = *THINKER;
    syntax.one_call = true;
    check(&syntax, "<think>a" CALL(F("{}")) CALL(F("{ }")), "a||f {}");
    check(&syntax, "<think>" CALL(F("{}")) "No.", CALL(F("{}")) "No.|");
    syntax.thought_is_content = true;
    check(&syntax, "<think>a\n" CALL(F("{}")), "|<think>a|f {}");
    syntax.thought_must_close = true;
    check_is_content(&syntax, "<think>a\n" CALL(F("{}")));
}

TEST(what_is_no_call_is_content)
{
    static const char *const texts[] = {
        "a\n" CALL("{\"name\": \"g\", \"arguments\": {}}") "\n",
        CALL("{\"arguments\": {}}"),
        CALL("{\"arguments\": {]}, \"name\": \"f\"}"),
        CALL("{'name': 'f'}"),
        CALL("{\"name\": \"f\", \"name\": \"go\"}"),
        CALL("{\"name\": 1}"),
        CALL(F("[1]")),
        CALL(F("7")),
        CALL(F("\"Kyoto\"")),
        CALL("{\"name\": \"f\", \"city\": \"Kyoto\"}"),
        CALL("{}"),
        CALL(""),
        "<tool_call>{\"name\": \"f\", \"argu",
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        check_is_content(HERMES, texts[i]);
}

TEST(a_call_that_breaks_in_its_arguments_is_content)
{
    check(HERMES, CALL(F("{\"x\": y}")) CALL(F("{}")) "b",
          "|" CALL(F("{\"x\": y}")) "b|broken f {\"x\": |f {}");
    check(HERMES, CALL(F("{\"x\": \"a\"}<b>\", }")), "|<b>\", }}|f {\"x\": \"a\"}");
    check(HERMES, "<tool_call>" F("{'x': 1,}") CALL(F("{}")),
          "|<tool_call>" F("{'x': 1,}") "|broken f {|f {}");
    check_is_content(HERMES, CALL(F("\"{x}\"")));
    check_is_content(HERMES, CALL(F("\"{} x\"")));
    check(LLAMA, F("{\"x\": True}") "\n", "|" F("{\"x\": True}") "\n|broken f {\"x\": ");
    check(SYNTAX(.calls = REPLY_HERMES, .one_call = true), CALL(F("{x}")) "b",
          "|" CALL(F("{x}")) "b|broken f {");
    check(THINKER, "<think>" CALL(F("{x}")), CALL(F("{x}")) "|");
    const char *unfinished = "<tool_call>{\"name\":\"f\",\"arguments\":{\"x";
    check(HERMES, unfinished, "|<tool_call>{\"name\":\"f\",\"arguments\":{\"x|broken f {\"x");
    check_ending(HERMES, unfinished, true, "||f {\"x");
}

TEST(llama_calls_come_first_or_after_the_tag)
{
    check(LLAMA, "\n" F("{}") "; " F("{\"a\":1}") ";", "||f {}|f {\"a\":1}");
    check(LLAMA, "a <|python_tag|>" F("{}") " b", "|a b|f {}");
    check_is_content(LLAMA, "{\"name\": \"f\", \"age\": 3}");
    check_is_content(LLAMA, "{\"id\": 3, \"name\": \"f\"}");
    check_is_content(LLAMA, "{\"function\": \"f\"}");
    check_is_content(LLAMA, "{\"name\": \"f\", \"description\": \"d\", \"parameters\": {}}");
    check_is_content(LLAMA, "<|python_tag|>search.call(query=\"a\")");
    check_is_content(SYNTAX(.calls = REPLY_LLAMA, .exact = true), "{ \"name\": \"f\"}");
    check(SYNTAX(.calls = REPLY_LLAMA, .exact = true), F("{}"), "||f {}");
}

TEST(the_first_call_can_end_the_reply)
{
    check(SYNTAX(.calls = REPLY_HERMES, .one_call = true), "a" CALL(F("{}")) "b" CALL(F("{}")),
          "|a|f {}");
}

TEST(results_come_as_early_as_they_are_certain)
{
    static const char *const steps[][2] = {
        {"<think><tool_call>", "|"},
        {"a\n", "<tool_call>a|"},
        {"</think>b <tool", "<tool_call>a|b"},
        {"_call>{\"name\": \"f\", \"arguments\": ", "<tool_call>a|b"},
        {"{\"x\": \"y", "<tool_call>a|b|f {\"x\": \"y"},
    };
    struct reply reply = {.syntax = THINKER};
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        struct buffer found = {0};
        reply_push(&reply, str_from(steps[i][0]));
        describe(&reply, &found);
        assert_str_equal(buffer_str(&found), steps[i][1]);
        buffer_free(&found);
    }
    reply_free(&reply);

    reply = (struct reply){.syntax = LLAMA};
    reply_push(&reply, STR("{\"answer\""));
    assert_str_equal(buffer_str(&reply.content), "{\"answer\"");
    reply_free(&reply);
}

static bool is_json(const char *value)
{
    struct buffer text = {0};
    buffer_format(&text, "{\"a\":%s}", value);
    struct json_scan scan = {0};
    enum json_scan_step step = JSON_SCAN_MORE;
    size_t taken = 0;
    while (step == JSON_SCAN_MORE && taken < text.length)
        step = json_scan_byte(&scan, text.data[taken++]);
    bool is_whole = step == JSON_SCAN_DONE && taken == text.length;
    buffer_free(&text);
    return is_whole;
}

TEST(arguments_are_held_to_strict_json)
{
    static const char *const good[] = {
        "0",
        "-0",
        "10",
        "-1.50",
        "0e0",
        "1.5E+10",
        "2e-3 ",
        "true",
        "false",
        "null",
        "[]",
        "[ 1 ,[{}], \"\" ]",
        "\"\\u00e9\\n\\/é\"",
        "{\"b\" :{\"c\":null},\n\"d\":1}",
    };
    static const char *const bad[] = {
        "",      "01", "-",     "-01",     "1.",  ".5",     "1e",      "1e+",
        "1.2.3", "+1", "NaN",   "True",    "nul", "truee",  "[1,]",    "[1 2]",
        "[}",    "1,", "{1:2}", "{\"b\"}", "'b'", "\"\n\"", "\"\\x\"", "\"\\u12\"",
    };
    for (size_t i = 0; i < COUNT_OF(good); i++)
        assert_true(is_json(good[i]));
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(is_json(bad[i]));

    char deep[2 * JSON_SCAN_MAX_DEPTH + 1] = {0};
    memset(deep, '[', JSON_SCAN_MAX_DEPTH);
    memset(deep + JSON_SCAN_MAX_DEPTH, ']', JSON_SCAN_MAX_DEPTH);
    assert_false(is_json(deep));
    deep[2 * JSON_SCAN_MAX_DEPTH - 1] = '\0';
    assert_true(is_json(deep + 1));
}

TEST(only_the_markers_in_use_are_markup)
{
    assert_true(reply_syntax_has_marker(THINKER, STR("</think>")));
    assert_true(reply_syntax_has_marker(HERMES, STR("</tool_call>")));
    assert_true(reply_syntax_has_marker(LLAMA, STR("<|python_tag|>")));
    assert_false(reply_syntax_has_marker(HERMES, STR("<think>")));
    assert_false(reply_syntax_has_marker(OPENED, STR("<|python_tag|>")));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(plain_text_keeps_every_byte),
        cmocka_unit_test(thinking_is_set_apart_without_its_newlines),
        cmocka_unit_test(the_prompt_may_have_opened_the_thought),
        cmocka_unit_test(a_thought_in_the_content_is_verbatim_and_holds_no_calls),
        cmocka_unit_test(a_forced_call_that_ends_early_is_dropped),
        cmocka_unit_test(hermes_calls_among_text),
        cmocka_unit_test(calls_as_models_misspell_them),
        cmocka_unit_test(what_is_no_call_is_content),
        cmocka_unit_test(other_members_are_passed_over),
        cmocka_unit_test(a_call_may_stand_inside_function),
        cmocka_unit_test(arguments_in_other_forms_become_an_object),
        cmocka_unit_test(calls_that_end_an_unclosed_thought_are_the_answer),
        cmocka_unit_test(a_call_that_breaks_in_its_arguments_is_content),
        cmocka_unit_test(llama_calls_come_first_or_after_the_tag),
        cmocka_unit_test(the_first_call_can_end_the_reply),
        cmocka_unit_test(results_come_as_early_as_they_are_certain),
        cmocka_unit_test(arguments_are_held_to_strict_json),
        cmocka_unit_test(only_the_markers_in_use_are_markup),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
