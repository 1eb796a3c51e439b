/* The formats beyond those of test_reply.c. */
#include "tests/support/unit.h"
#include "worker/text/reply.h"

#define SCHEMA                                                                                     \
    "{`properties`: {`s`: {`type`: `string`}, `n`: {`type`: `integer`}, `b`: {`type`: `boolean`}," \
    "`list`: {`type`: `array`}, `maybe`: {`anyOf`: [{`type`: `string`}, {`type`: `null`}]},"       \
    "`id`: {`type`: [`string`, `integer`]}, `zip`: {`$ref`: `#/$defs/zip`}},"                      \
    "`$defs`: {`zip`: {`enum`: [`0150`, `9008`]}}}"

static const struct str names[] = {{"f", 1}, {"go", 2}};
static struct parameter_types types[2];

#define SYNTAX(...) (&(struct reply_syntax){.targets = {names, types, 2}, __VA_ARGS__})
#define THINKER(format, ...) SYNTAX(.thinking = REPLY_MAY_THINK, .thought = format, __VA_ARGS__)
#define XML THINKER(REPLY_THINK_TAGS, .calls = REPLY_QWEN_XML)
#define GEMMA THINKER(REPLY_GEMMA_THOUGHT, .calls = REPLY_GEMMA)
#define GRANITE THINKER(REPLY_GRANITE_TAGS, .calls = REPLY_GRANITE)
#define PHRASES THINKER(REPLY_GRANITE_PHRASES, .calls = REPLY_GRANITE)
#define MISTRAL THINKER(REPLY_MISTRAL_THOUGHT, .calls = REPLY_MISTRAL_NAMED)
#define HARMONY THINKER(REPLY_HARMONY_THOUGHT, .calls = REPLY_HARMONY)

#define FUNCTION(body) "<tool_call>\n<function=f>\n" body "</function>\n</tool_call>"
#define PARAMETER(key, value) "<parameter=" key ">\n" value "\n</parameter>\n"
#define GEMMA_CALL(arguments) "<|tool_call>call:f" arguments "<tool_call|>"
#define Q "<|`|>"
#define OBJECT(name) "{`name`: `" name "`, `arguments`: {}}"
#define NEXT "<|end|><|start|>assistant"
#define TO_F "<|channel|>commentary to=functions.f<|message|>"

/* In all these texts a backtick stands for a double quote. */
static struct buffer quoted(const char *text)
{
    struct buffer out = {0};
    for (; *text; text++)
        buffer_append_byte(&out, (char)(*text == '`' ? '"' : *text));
    return out;
}

static void use_schema(const char *schema)
{
    struct error error;
    struct buffer text = quoted(schema);
    json_object *parsed = json_parse(buffer_str(&text), &error);
    assert_non_null(parsed);
    parameter_types_free(&types[0]);
    types[0] = parameter_types_find(parsed);
    json_object_put(parsed);
    buffer_free(&text);
}

static void push(struct reply *reply, struct str text)
{
    while (text.length > 0) {
        struct str token = str_take(text, str_find(text, STR("|>")) + 2);
        bool is_token = reply_syntax_has_token(reply->syntax, token);
        token = is_token ? token : str_take(text, 1);
        (is_token ? reply_push_token : reply_push)(reply, token);
        text = str_skip(text, token.length);
    }
}

/* `expected` is "reasoning|content", then "|name arguments" for each call. With `is_open`, the
 * reply is left unfinished. */
static void check_reply(const struct reply_syntax *syntax, const char *input, bool is_open,
                        const char *expected)
{
    struct reply reply = {.syntax = syntax};
    struct buffer text = quoted(input);
    struct buffer wanted = quoted(expected);
    struct buffer found = {0};
    push(&reply, buffer_str(&text));
    if (!is_open)
        reply_finish(&reply, false);
    buffer_format(&found, "%s|%s", buffer_str(&reply.reasoning).data,
                  buffer_str(&reply.content).data);
    for (size_t i = 0; i < reply.call_count; i++) {
        if (!reply.calls[i].broken)
            buffer_format(&found, "|%.*s %s", STR_ARG(reply.calls[i].name),
                          reply.calls[i].arguments.data);
    }
    assert_str_equal(buffer_str(&found), wanted.data);
    buffer_free(&text);
    buffer_free(&wanted);
    buffer_free(&found);
    reply_free(&reply);
}

#define CHECK(syntax, input, expected) check_reply(syntax, input, false, expected)
#define CHECK_SO_FAR(syntax, input, expected) check_reply(syntax, input, true, expected)
#define CHECK_IS_CONTENT(syntax, input) CHECK(syntax, input, "|" input)
#define CHECK_VALUE(key, text, json)                                                               \
    CHECK(XML, FUNCTION(PARAMETER(key, text)), "||f {`" key "`: " json "}")

TEST(xml_values_are_typed_by_the_schema)
{
    use_schema(SCHEMA);
    CHECK_VALUE("s", "12", "`12`");
    CHECK_VALUE("s", "null", "`null`");
    CHECK_VALUE("s", "{`a`: 1}", "`{\\`a\\`: 1}`");
    CHECK_VALUE("n", " 12 ", "12");
    CHECK_VALUE("n", "twelve", "`twelve`");
    CHECK_VALUE("n", "012", "`012`");
    CHECK_VALUE("n", "", "``");
    CHECK_VALUE("b", "True", "true");
    CHECK_VALUE("list", "[1, `a\nb`]", "[1, `a\\nb`]");
    CHECK_VALUE("list", "[`</parameter></function>`]", "[`</parameter></function>`]");
    CHECK_VALUE("list", "[`a", "`[\\`a`");
    CHECK_VALUE("list", "[1,", "`[1,`");
    CHECK_VALUE("list", "['a`\\'\\x01', {'None': None}, `b'`]",
                "[`a\\`'\\u0001`, {`None`: null}, `b'`]");
    CHECK_VALUE("list", "[a]", "`[a]`");
    CHECK_VALUE("s", "['a']", "`['a']`");
    CHECK_VALUE("maybe", "None", "null");
    CHECK_VALUE("maybe", "Nonesuch", "`Nonesuch`");
    CHECK_VALUE("maybe", "12", "`12`");
    CHECK_VALUE("maybe", "`x`", "`\\`x\\``");
    CHECK_VALUE("id", "-7", "-7");
    CHECK_VALUE("id", "1.10", "`1.10`");
    CHECK_VALUE("zip", "9008", "`9008`");
    CHECK_VALUE("unlisted", "1e3", "1e3");
}

TEST(a_schema_that_cannot_be_followed_still_types_its_plain_properties)
{
    use_schema("{`properties`: {`s`: {`type`: `string`}, `loop`: {`$ref`: `#/properties/loop`}}}");
    CHECK_VALUE("s", "12", "`12`");
    CHECK_VALUE("loop", "12", "12");
    use_schema("{`type`: `OBJECT`, `properties`: {`s`: {`type`: `STRING`}, `n`: {`type`: `int`}}}");
    CHECK_VALUE("s", "12", "`12`");
    CHECK_VALUE("n", "12", "12");
}

TEST(an_xml_string_keeps_all_but_one_line_break_at_each_end)
{
    use_schema(SCHEMA);
    CHECK_VALUE("s", "\n  a\t\\\x01\n", "`\\n  a\\t\\\\\\u0001\\n`");
    CHECK_VALUE("s", "a</parameter>b\n</function>\n<tool_call>",
                "`a</parameter>b\\n</function>\\n<tool_call>`");
    CHECK_SO_FAR(XML, "<tool_call><function=f><parameter=s>\nab\n</par", "||f {`s`: `ab");
    CHECK_SO_FAR(XML, "<tool_call><function=f><parameter=maybe>\nab", "||f {`maybe`: `ab");
}

TEST(xml_calls_as_models_misspell_them)
{
    use_schema(SCHEMA);
    CHECK(XML, "a\n\n" FUNCTION("") "\n" FUNCTION(PARAMETER("n", "1") PARAMETER("s", "")) "\n",
          "|a|f {}|f {`n`: 1, `s`: ``}");
    CHECK(XML, "a\n<function=go>\n</function>\n</tool_call>", "|a|go {}");
    CHECK(XML, "<tool_call><function=f></function><function=go></function>", "||f {}|go {}");
    CHECK(XML, FUNCTION("<parameter=n>1</parameter><parameter= s >x</parameter>"),
          "||f {`n`: 1, `s`: `x`}");
    CHECK(XML, FUNCTION("<parameter=n>\n1\n<parameter=s>\nx\n"), "||f {`n`: 1, `s`: `x`}");
    CHECK(XML, "<tool_call><function=f>" PARAMETER("n", "1") "</tool_call>", "||f {`n`: 1}");
    CHECK(XML, FUNCTION("{`n`: 1}\n"), "||f {`n`: 1}");
    CHECK(XML, "<tool_call>\n" OBJECT("go") "\n</tool_call>", "||go {}");
    CHECK(XML, "<think>a\n" FUNCTION(""), "a||f {}");
    CHECK_IS_CONTENT(XML, "<tool_call>\n<function=launch>\n</function>\n</tool_call>");
    CHECK_IS_CONTENT(XML, "Use <function=f> or <function=go>.");
    CHECK_IS_CONTENT(XML, "<tool_call><function=f>" PARAMETER("s", "a"));
}

TEST(gemmas_arguments_become_json)
{
    CHECK(GEMMA, GEMMA_CALL("{}") GEMMA_CALL("{a:[1,-2.5e3,true,None,{b c:{}}]}"),
          "||f {}|f {`a`: [1, -2.5e3, true, null, {`b c`: {}}]}");
    CHECK(GEMMA, GEMMA_CALL("{a:" Q "`x`},\\\n<|`<tool_call|>" Q "}"),
          "||f {`a`: `\\`x\\`},\\\\\\n<|\\`<tool_call|>`}");
    CHECK(GEMMA, GEMMA_CALL("{ " Q "a:b" Q " : `c\\`}` , `d`:" Q Q "}"),
          "||f {`a:b`: `c\\`}`, `d`: ``}");
    CHECK(GEMMA, "a<|tool_call>:go{at:12:30,in:New York}",
          "|a|go {`at`: `12:30`, `in`: `New York`}");
    CHECK_SO_FAR(GEMMA, "<|tool_call>call:f{a:" Q "xy<|", "||f {`a`: `xy");
    CHECK_IS_CONTENT(GEMMA, "<|tool_call>call:launch{}<tool_call|>");
    CHECK_IS_CONTENT(GEMMA, GEMMA_CALL("{a:1"));
    CHECK_IS_CONTENT(GEMMA, GEMMA_CALL("{a}"));
    CHECK_IS_CONTENT(GEMMA, GEMMA_CALL("{a:[1}}"));
    CHECK_IS_CONTENT(GEMMA, GEMMA_CALL("{a:" Q "x" Q "y}"));
}

#define CHECK_GEMMA(arguments, json) CHECK(GEMMA, GEMMA_CALL(arguments), "||f " json)

TEST(a_gemma_string_may_lack_its_opening_quote)
{
    CHECK_GEMMA("{a:rain in Oslo" Q "}", "{`a`: `rain in Oslo`}");
    CHECK_GEMMA("{n:5,a:Oslo, at: noon" Q ",b:" Q "x" Q ",c:0150" Q ",d:12" Q "}",
                "{`n`: 5, `a`: `Oslo, at: noon`, `b`: `x`, `c`: `0150`, `d`: `12`}");
    CHECK_GEMMA("{a:[<p>it's</p>" Q ",if (x[0]) {say(`y`)}\n" Q "]}",
                "{`a`: [`<p>it's</p>`, `if (x[0]) {say(\\`y\\`)}\\n`]}");
    CHECK_GEMMA("{a:x,b:" Q "y" Q ",c:[z,1],d:x,e:`{`}",
                "{`a`: `x`, `b`: `y`, `c`: [`z`, 1], `d`: `x`, `e`: `{`}");
    CHECK_IS_CONTENT(GEMMA, GEMMA_CALL("{a:x,y}"));
    CHECK_IS_CONTENT(GEMMA, GEMMA_CALL("{a:x,b:y"));
}

TEST(gemma_may_write_as_python_does)
{
    CHECK_GEMMA("{a:['x, y','\\'}\\\\'],'b':{'c':False}}",
                "{`a`: [`x, y`, `'}\\\\`], `b`: {`c`: false}}");
    CHECK_GEMMA("()", "{}");
    CHECK_GEMMA("(a=`x)=`, b: " Q ")" Q ", c={d:1}, e=2)",
                "{`a`: `x)=`, `b`: `)`, `c`: {`d`: 1}, `e`: 2}");
    struct reply_syntax odd_name = *GEMMA;
    odd_name.targets.names = (struct str[]){{"f", 1}, {"f(x)", 4}};
    CHECK(&odd_name, GEMMA_CALL("(x){}"), "||f(x) {}");
    CHECK_IS_CONTENT(GEMMA, GEMMA_CALL("(a=g(1))"));
    CHECK_IS_CONTENT(GEMMA, GEMMA_CALL("{a:'\\d'}"));
}

TEST(gemmas_thought_loses_its_label)
{
    CHECK(GEMMA, "<|channel>thought\nthought a\n<channel|>b", "thought a|b");
    CHECK(GEMMA, "<|channel>thought\n<channel|>b", "|b");
    CHECK(GEMMA, "<|channel>though a<channel|>b", "though a|b");
    CHECK(GEMMA, "<|channel>thought\na" GEMMA_CALL("{}"), "a||f {}");
}

TEST(gemma_may_think_again_in_mid_answer)
{
    CHECK(GEMMA, "a<channel|> b.<|channel>thought\nc<channel|>" GEMMA_CALL("{}"), "c|a b.|f {}");
    CHECK(THINKER(REPLY_GEMMA_THOUGHT, .calls = REPLY_NO_CALLS),
          "a <|channel>thought\n<channel|>b <", "|a b <");
}

TEST(granites_list_follows_either_opener)
{
    CHECK(GRANITE, "<|tool_call|> [" OBJECT("f") ",\n" OBJECT("go") "\n]\n", "||f {}|go {}");
    CHECK(GRANITE, "a <tool_call>[{`arguments`: {`x`: 1}, `name`: `f`}] See [1].",
          "|a See [1].|f {`x`: 1}");
    CHECK(GRANITE, "<tool_call>" OBJECT("f") " See [1].", "| See [1].|f {}");
    CHECK_IS_CONTENT(GRANITE, "[" OBJECT("f") "]");
    CHECK_IS_CONTENT(GRANITE, "<|tool_call|>[]");
}

TEST(granites_answer_loses_its_wrapping)
{
    CHECK(GRANITE, "<think>a</think>\n<response>b</response>c</response>", "a|b</response>c");
    CHECK(GRANITE, "<think>a</think><respond</resp", "a|<respond</resp");
    CHECK(PHRASES, "Here's my thought process: a Here is\n\nHere is my response:\nb",
          "a Here is|b");
    CHECK_IS_CONTENT(PHRASES, "Here is my answer: b");
}

TEST(mistrals_calls_come_by_name_or_as_a_list)
{
    CHECK(MISTRAL, "[THINK]a[/THINK]b[TOOL_CALLS]f[ARGS]{`x`: [1]}[TOOL_CALLS]go{}",
          "a|b|f {`x`: [1]}|go {}");
    CHECK(MISTRAL, "[TOOL_CALLS]f[CALL_ID]a1b2c3d4e[ARGS] {} See [1].", "| See [1].|f {}");
    CHECK(MISTRAL,
          "[TOOL_CALLS] [{`name`: `f`, `arguments`: {}, `id`: `a1b2c3d4e`}, " OBJECT("go") "]",
          "||f {}|go {}");
    CHECK_IS_CONTENT(MISTRAL, "[TOOL_CALLS]launch[ARGS]{}");
    CHECK_IS_CONTENT(MISTRAL, "[TOOL_CALLS]f[ARGS]{x}");
    CHECK_IS_CONTENT(MISTRAL, "[T] [TOOL] [THINK]a[/THINK]");
}

TEST(content_that_a_format_holds_has_no_calls_in_it)
{
    struct reply_syntax syntax = *MISTRAL;
    syntax.has_format = true;
    CHECK_IS_CONTENT(&syntax, "[`[TOOL_CALLS]f[ARGS]{}`]");
    CHECK(&syntax, "[TOOL_CALLS]f[ARGS]{}[TOOL_CALLS]go[ARGS]{}", "||f {}|go {}");
    CHECK_IS_CONTENT(&syntax, " [TOOL_CALLS]f[ARGS]{}");
    CHECK_IS_CONTENT(&syntax, "\n[THINK]a[/THINK]");
    CHECK(&syntax, "[THINK]a[/THINK]\n\n\n b\n", "a|\n b\n");
}

TEST(harmonys_channels_are_set_apart)
{
    CHECK(HARMONY,
          "<|channel|>analysis<|message|>a" NEXT "<|channel|>final<|message|> b\n<|return|>",
          "a| b\n");
    CHECK(HARMONY,
          "<|channel|>analysis<|message|>a" NEXT "<|channel|>analysis<|message|>b" NEXT
          "<|channel|>commentary<|message|>c" NEXT "<|channel|>final <|constrain|>json<|message|>d",
          "a\nb|c\nd");
    CHECK(HARMONY, "<|channel|>analysis<|message|>a<|channel|>final<|message|>b", "a|b");
    CHECK(HARMONY, "<|start|>assistant<|message|>b", "|b");
    CHECK(HARMONY, "<|channel|>bash<|channel|>analysis?<|message|>a", "a|");
    CHECK(HARMONY, "<|channel|>analysis<|channel|>final<|message|>b", "|b");
    CHECK(HARMONY, "<|channel|>final I forgot.<|return|>", "|final I forgot.");
    CHECK_SO_FAR(HARMONY, " today", "| today");
    CHECK_IS_CONTENT(HARMONY, " to");
}

TEST(a_harmony_message_with_a_recipient_is_a_call)
{
    CHECK(HARMONY, "<|channel|>commentary<|message|>a" NEXT TO_F "{`x`: 1}\n<|call|>",
          "|a|f {`x`: 1}");
    CHECK(HARMONY,
          " to=functions.f<|channel|>commentary json<|message|>{}" NEXT
          "<|channel|>analysis to=go<|constrain|>json<|message|><|call|>",
          "||f {}|go {}");
    CHECK(HARMONY, "<|channel|>commentary to=functions.f<|channel|>commentary<|message|>{}",
          "||f {}");
    CHECK(HARMONY, "<|channel|>commentary to=assistant<|message|>a", "|a");
    CHECK(HARMONY, "<|channel|>commentary to=assistant" TO_F "{}", "||f {}");
    CHECK(HARMONY, "<|channel|>analysis to=python code<|message|>1+1<|call|>", "|to=python 1+1");
    CHECK(HARMONY, TO_F "{`x`: y}<|call|>", "|to=functions.f {`x`: y}");
    CHECK(HARMONY, TO_F "{`x`: 1<|call|>", "|to=functions.f {`x`: 1");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(xml_values_are_typed_by_the_schema),
        cmocka_unit_test(a_schema_that_cannot_be_followed_still_types_its_plain_properties),
        cmocka_unit_test(an_xml_string_keeps_all_but_one_line_break_at_each_end),
        cmocka_unit_test(xml_calls_as_models_misspell_them),
        cmocka_unit_test(gemmas_arguments_become_json),
        cmocka_unit_test(a_gemma_string_may_lack_its_opening_quote),
        cmocka_unit_test(gemma_may_write_as_python_does),
        cmocka_unit_test(gemmas_thought_loses_its_label),
        cmocka_unit_test(gemma_may_think_again_in_mid_answer),
        cmocka_unit_test(granites_list_follows_either_opener),
        cmocka_unit_test(granites_answer_loses_its_wrapping),
        cmocka_unit_test(mistrals_calls_come_by_name_or_as_a_list),
        cmocka_unit_test(content_that_a_format_holds_has_no_calls_in_it),
        cmocka_unit_test(harmonys_channels_are_set_apart),
        cmocka_unit_test(a_harmony_message_with_a_recipient_is_a_call),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    parameter_types_free(&types[0]);
    return failures;
}
