/* From a request to its prompt, under small templates that each have one real template's rule. */
#include "tests/support/unit.h"

#include "worker/generation/conversation/fit.h"
#include "worker/generation/conversation/messages.h"

/* In requests and prompts, a backtick stands for a double quote. */
#define SAYS(role, content) "{`role`:`" role "`,`content`:" content "}"
#define USER SAYS("user", "`U`")
#define SYSTEM SAYS("system", "`S`")
#define CALL_WITH(id, name, arguments)                                                             \
    "{`id`:`" id "`,`function`:{`name`:`" name "`,`arguments`:`" arguments "`}}"
#define CALL(id, name) CALL_WITH(id, name, "{}")
#define CALLS(content, calls) "{`role`:`assistant`,`content`:" content ",`tool_calls`:[" calls "]}"
#define RESULT(id, text) "{`role`:`tool`,`tool_call_id`:`" id "`,`content`:`" text "`}"
#define EXCHANGE(id) USER "," CALLS("null", CALL(id, "f")) "," RESULT(id, "R")
#define TOOL(members) ",`tools`:[{`function`:{`name`:`f`" members "}}]"
#define CHAT(messages, rest) "{`messages`:[" messages "]" rest "}"

#define REFUSE(condition) "{% if " condition " %}{{ raise_exception('no') }}{% endif %}"
#define OFFER "{% for t in tools or [] %}+{{ t.function.name }}{% endfor %}"
#define TURNS(each) "{% for m in messages %} {{ m.role[0] }}:{{ m.content }}" each "{% endfor %}"
#define EACH_CALL(more) "{% for c in m.tool_calls %}({{ c.function.name }}" more "){% endfor %}"
#define PLAIN(rule) OFFER TURNS(rule EACH_CALL(""))
#define ARGUMENTS "{{ c.function.arguments | tojson }}"

static void swap(struct buffer *text, char from, char to)
{
    for (size_t i = 0; i < text->length; i++) {
        if (text->data[i] == from)
            text->data[i] = to;
    }
}

/* The prompt or the refusal, valid until the next call. */
static const char *prompt_of(const char *template, const char *request)
{
    static struct buffer prompt;
    struct error error;
    struct served_model model = {.chat = chat_template_load(unit_folder(), template, &error)};
    assert_non_null(model.chat);
    model.style = chat_style_detect(model.chat, &(struct engine_settings){0});

    struct buffer body = {0};
    buffer_append(&body, str_from(request));
    swap(&body, '`', '"');
    struct http_problem problem = {0};
    struct fields fields;
    struct tools tools = {0};
    struct chat_template_input input = {0};
    bool ok = fields_parse(&fields, buffer_str(&body), &problem) && tools_read(&tools, &fields) &&
              messages_read(&model, &fields, &input);
    buffer_truncate(&prompt, 0);
    if (ok) {
        fit_conversation(&model.style, &fields, &tools, &input);
        do
            ok = chat_template_render(model.chat, &input, &prompt, &problem.error);
        while (!ok && fit_further(&model.style, &fields, &tools, &input));
    }
    buffer_append(&prompt, ok ? STR("") : str_from(problem.error.message));
    swap(&prompt, '"', '`');
    tools_free(&tools);
    json_object_put(fields.object);
    buffer_free(&body);
    chat_template_free(model.chat);
    return buffer_str(&prompt).data;
}

#define check(template, request, expected)                                                         \
    assert_string_equal(prompt_of(template, request), expected)

/* clang-format off */

/* Shows whether a result has the id of the last turn's first call, and whether that was changed. */
#define CALL_ID(rule) "{% set id = c.id %}" REFUSE(rule) "{{ '*' if id not in kept }}"
#define RESULT_ID(rule) "{% if m.role == 'tool' %}{% set id = m.tool_call_id %}" REFUSE(rule) \
                        "{{ '=' if id == loop.previtem.tool_calls[0].id }}{% endif %}"
#define IDS(rule) OFFER TURNS(EACH_CALL(CALL_ID(rule)) RESULT_ID(rule))
#define KEEPING(ids) "{% set kept = [" ids "] %}"

TEST(ids_are_changed_only_where_the_template_refuses_them)
{
    const char *nine = KEEPING("'abcDEF123'") IDS("id | length != 9");
    check(nine, CHAT(EXCHANGE("call_f7ff67fdab5af086b919b34e"), TOOL("")), "+f u:U a:(f*) t:R=");
    check(nine, CHAT(EXCHANGE("1"), ""), " u:U a:(f*) t:R=");
    check(nine, CHAT(EXCHANGE("call_1234"), ""), " u:U a:(f*) t:R=");
    check(nine, CHAT(EXCHANGE(""), ""), " u:U a:(f*) t:R=");
    check(nine, CHAT(EXCHANGE("abcDEF123"), ""), " u:U a:(f) t:R=");

    const char *nine_or_more = KEEPING("'toolu_0123456789'") IDS("id | length < 9");
    check(nine_or_more, CHAT(EXCHANGE("toolu_0123456789"), ""), " u:U a:(f) t:R=");
    check(nine_or_more, CHAT(EXCHANGE("1"), ""), " u:U a:(f*) t:R=");
    check(KEEPING("'1'") IDS("false"), CHAT(EXCHANGE("1"), ""), " u:U a:(f) t:R=");

    check(TURNS(EACH_CALL(REFUSE("c.id | length != 9") "{{ c.id == m.tool_calls[0].id }}")),
          CHAT(USER "," CALLS("null", CALL("a", "f") "," CALL("b", "g")), ""),
          " u:U a:(fTrue)(gFalse)");
}

TEST(several_calls_are_split_for_a_template_that_takes_one)
{
#define THREE USER "," CALLS("`A`", CALL("a", "f") "," CALL("b", "g") "," CALL("c", "h"))
    const char *reversed = CHAT(THREE "," RESULT("c", "H") "," RESULT("a", "F") "," USER, TOOL(""));
    const char *refuses = PLAIN(REFUSE("m.tool_calls | length > 1"));
    const char *drops =
        OFFER TURNS("{% if m.tool_calls %}({{ m.tool_calls[0].function.name }}){% endif %}");
    check(refuses, reversed, "+f u:U a:A(f) t:F a:(g) a:(h) t:H u:U");
    check(drops, reversed, "+f u:U a:A(f) t:F a:(g) a:(h) t:H u:U");
    check(PLAIN(""), reversed, "+f u:U a:A(f)(g)(h) t:H t:F u:U");
    check(refuses,
          CHAT(THREE "," RESULT("", "F") "," RESULT("b", "G") ","
               RESULT("b", "H") "," RESULT("x", "X"), ""),
          " u:U a:A(f) t:F a:(g) t:G a:(h) t:H t:X");
}

TEST(broken_arguments_are_shown_if_they_can_be)
{
    const char *cut = CHAT(USER "," CALLS("null", CALL_WITH("a", "f", "{\\`x")), "");
    const char *list = CHAT(USER "," CALLS("null", CALL_WITH("a", "f", "[1]")), "");
    const char *by_items = TURNS(EACH_CALL("{{ c.function.arguments.keys() | join }}"));
    check(by_items, cut, " u:U a:(f)");
    check(by_items, list, " u:U a:(f)");
    check(TURNS(EACH_CALL(ARGUMENTS)), cut, " u:U a:(f`{\\`x`)");
    check(TURNS(EACH_CALL("{{ c.function.arguments }}")), cut, " u:U a:(f{`x)");
}

TEST(empty_answers_and_text_beside_calls_are_accepted)
{
    const char *empty = CHAT(USER "," SAYS("assistant", "null") "," USER, "");
    check(PLAIN(""), empty, " u:U a: u:U");
    check(PLAIN(REFUSE("not m.content and not m.tool_calls")), empty, " u:U a:  u:U");
    check(PLAIN(REFUSE("not m.content | trim and not m.tool_calls")), empty, " u:U a:... u:U");

    const char *beside = CHAT(USER "," CALLS("`A`", CALL("a", "f")), "");
    check(PLAIN(""), beside, " u:U a:A(f)");
    check(PLAIN(REFUSE("m.content and m.tool_calls")), beside, " u:U a:A a:(f)");
    check(TURNS("{% if not m.content %}" EACH_CALL("") "{% endif %}"), beside, " u:U a:A a:(f)");
    check(PLAIN(REFUSE("m.content and m.tool_calls or m.tool_calls | length > 1")),
          CHAT(THREE "," RESULT("a", "F"), ""), " u:U a:A a:(f) t:F a:(g) a:(h)");

    const char *alternates = PLAIN(REFUSE("m.content and m.tool_calls or "
                                          "not loop.first and loop.previtem.role == m.role"));
    check(alternates, CHAT(USER "," CALLS("` `", CALL("a", "f")), ""), " u:U a:(f)");
    check(alternates, beside, " u:U a:A\n{`name`: `f`, `parameters`: {}}");
}

TEST(a_user_may_speak_straight_after_calls_or_results)
{
    const char *strict = PLAIN(REFUSE("m.role == 'user' and not loop.first and ("
                                      "loop.previtem.role == 'tool' or loop.previtem.tool_calls)"));
    check(strict, CHAT(EXCHANGE("a") "," USER, ""), " u:U a:(f) t:R a: u:U");
    check(strict, CHAT(USER "," CALLS("null", CALL("a", "f")) "," USER, ""), " u:U a:(f) a: u:U");
    assert_contains(prompt_of(TURNS(REFUSE("(m.role == 'user') != (loop.index is odd)")),
                              CHAT(EXCHANGE("a") "," USER, TOOL(""))),
                    "</tool_response> a: u:U");
}

TEST(calls_that_the_template_would_drop_or_refuses_become_text)
{
    const char *request = CHAT(EXCHANGE("a"), TOOL(""));
    check(OFFER TURNS(""), request, "+f u:U a:{`name`: `f`, `parameters`: {}} t:R");
    check(OFFER TURNS("{% if tools %}" EACH_CALL("") "{% endif %}"), CHAT(EXCHANGE("a"), ""),
          " u:U a:{`name`: `f`, `parameters`: {}} t:R");
    check(TURNS(""), CHAT(EXCHANGE("a"), ""), " u:U a: t:R");
    check(OFFER TURNS(EACH_CALL("{% for v in c.function.arguments.values() %}"
                                "{{ '=' + v }}{% endfor %}")),
          CHAT(USER "," CALLS("null", CALL_WITH("a", "f", "{\\`x\\`:1}")), TOOL("")),
          "+f u:U a:{`name`: `f`, `parameters`: {`x`:1}}");
    check(PLAIN("{% if m.role == 'tool' %}{{ '/' + m.name }}{% endif %}"), request,
          "+f u:U a:(f) t:R/f");
    check(PLAIN(REFUSE("'U' in m.content")), request, "no");
}

TEST(tools_that_are_shown_only_beside_a_system_message)
{
#define BESIDE(more) "{% if m.role == 'system' and tools | length" more " %}" OFFER "{% endif %}"
    check("{% for m in messages %}{{ m.content }}{% if m.role == 'system' and tools|length %}"
          "{{ tools|tojson }}{% endif %}{% endfor %}",
          CHAT(SYSTEM "," USER, ",`tools`:[{`type`:`function`,`function`:{`name`:`f`}}]"),
          "S[{`type`: `function`, `function`: {`name`: `f`}}]U");
    check(TURNS(BESIDE("") EACH_CALL("")), CHAT(USER, TOOL("")), " s:+f u:U");
    check(TURNS(BESIDE("") EACH_CALL("")), CHAT(SYSTEM "," USER, ""), " s:S u:U");
    check(TURNS(BESIDE(" and m.content") EACH_CALL("")), CHAT(USER, TOOL("")),
          " s:You can call functions.+f u:U");
    assert_contains(prompt_of(TURNS(BESIDE("")), CHAT(USER, TOOL(""))), "To call one, write");
}

TEST(a_tool_is_completed_only_for_a_template_that_needs_it)
{
#define DESCRIBE(text) "{% for t in tools %}{% set f = t.function %}" text "{% endfor %}" TURNS("")
    const char *needy = DESCRIBE("{{ f.name + f.description }}{{ f.parameters | tojson }}"
                                 "{% for p in f.parameters.properties.values() %}"
                                 "{{ p.type + p.description }}{% endfor %}");
    const char *bare = "f{`type`: `object`, `properties`: {}, `required`: []} u:U";
    check(needy, CHAT(USER, TOOL("")), bare);
    assert_contains(prompt_of(needy, CHAT(USER, TOOL(",`description`:null,`parameters`:null"))),
                    bare);
    assert_contains(
        prompt_of(needy, CHAT(USER, TOOL(",`parameters`:{`properties`:{`a`:{`type`:`string`}}}"))),
        "}string u:U");
    check(needy, CHAT(USER, TOOL("") ",`tool_choice`:`none`"), " u:U");
    check(DESCRIBE("{{ f | tojson }}"), CHAT(USER, TOOL("")), "{`name`: `f`} u:U");
    assert_contains(prompt_of(needy, CHAT(USER, TOOL(",`parameters`:{`properties`:{`a`:true}}"))),
                    "functions:\n{`name`:`f`,`parameters`:{`properties`:{`a`:true}}}\n");
}

#define PART(type, key, text) "{`type`:`" type "`,`" key "`:" text "}"

TEST(every_part_that_holds_text_is_read)
{
    check(TURNS(""),
          CHAT(SAYS("user", "[`a`," PART("input_text", "text", "`b`") ","
                    PART("text", "text", "null") "," PART("output_text", "text", "`c`") ","
                    PART("refusal", "refusal", "`d`") "," PART("tool_reference", "name", "`e`") "]")
               "," SAYS("tool", "null"), ""),
          " u:a\nb\nc\nd\ne t:");
    static const char *const refused[] = {
        CHAT(SAYS("user", "[`a`," PART("picture", "text", "`b`") "]"), ""),
        CHAT(SAYS("user", "[`a`," PART("input_text", "text", "1") "]"), ""),
        CHAT(SAYS("user", "[`a`," PART("text", "txet", "`b`") "]"), ""),
        CHAT(SAYS("user", "[`a`," PART("thinking", "thinking", "[1]") "]"), ""),
        CHAT(SAYS("user", "[`a`,null]"), ""),
    };
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        assert_contains(prompt_of(TURNS(""), refused[i]), "`messages[0].content[1]` must be");
}

TEST(a_thinking_part_is_a_thought_where_the_template_has_a_place_for_one)
{
#define THINKS(role, thought) \
    CHAT(SAYS(role, "[" PART("thinking", "thinking", thought) ",`A`]"), "")
    const char *thinker = TURNS("({{ m.reasoning_content }})");
    check(thinker, THINKS("assistant", "`hm`"), " a:A(hm)");
    check(thinker, THINKS("assistant", "[" PART("text", "text", "`hm`") "]"), " a:A(hm)");
    check(thinker, THINKS("user", "`hm`"), " u:hm\nA()");
    check(TURNS(""), THINKS("assistant", "`hm`"), " a:hm\nA");
}

#define TWO_PARTS "[" PART("text", "text", "`a`") ",`b`]"
#define EACH_PART(part) "{% for m in messages %} {{ m.role[0] }}:{% if m.content is string %}" \
                        "{{ m.content }}{% else %}" part "{% endif %}{% endfor %}"

TEST(parts_are_joined_by_newlines_even_for_a_template_that_takes_a_list)
{
    const char *all = EACH_PART("{% for p in m.content %}<{{ p.text }}{{ p.image }}>{% endfor %}");
    const char *request = CHAT(SAYS("system", TWO_PARTS) "," SAYS("user", TWO_PARTS), "");
    check(all, request, " s:a\nb u:a\nb");
    check(all, CHAT(SAYS("user", "[{`type`:`input_text`,`text`:`a`,`image`:`x`}]"), ""), " u:a");
    check(all, CHAT(SAYS("user", TWO_PARTS), ",`continue_final_message`:true"), " u:a\nb");
    check(EACH_PART("{{ m.content[0].text }}"), request, " s:a\nb u:a\nb");
    check(EACH_PART("{{ m.content | tojson }}"), request, " s:a\nb u:a\nb");
    check(EACH_PART("{{ m.content[0].text if loop.first and m.role == 'system' else "
                    "m.content | join('+', attribute='text') }}"), request, " s:a\nb u:a\nb");
    /* What is written into a message later is not lost. */
    assert_non_null(strstr(prompt_of(all, CHAT(SAYS("user", TWO_PARTS), TOOL(""))), "`f`"));

    const char *thinks = CHAT(USER "," SAYS("assistant", "[" PART("thinking", "thinking", "`T`") ",`A`]"), "");
    const char *thoughts = EACH_PART("{% for p in m.content %}"
        "{{ '(%s)' % p.thinking if p.thinking else p.text }}{% endfor %}");
    check(thoughts, thinks, " u:U a:(T)A");
    check(thoughts, CHAT(USER ",{`role`:`assistant`,`content`:`A`,`reasoning`:`T`}", ""),
          " u:U a:(T)A");
    check(thoughts, CHAT(USER "," SAYS("assistant", "[" PART("thinking", "thinking", "`T`") "]"),
                         ",`continue_final_message`:true"), " u:U a:(T)");
    check(all, thinks, " u:U a:T\nA");
}

TEST(an_image_is_refused_as_one)
{
    const char *request = CHAT(SAYS("user", "[`a`," PART("image_url", "text", "`b`") "]"), "");
    assert_non_null(strstr(prompt_of(TURNS(""), request), "`messages[0].content[1]` is an image"));
}

TEST(system_messages_are_merged_for_a_template_that_has_one_place_for_them)
{
    const char *two = CHAT(SYSTEM "," SAYS("developer", "`D`") "," USER, "");
    const char *later = CHAT(USER "," SYSTEM, "");
    const char *drops = "{% for m in messages %}{% if m.role != 'system' or loop.first %}"
                        " {{ m.role[0] }}:{{ m.content }}{% endif %}{% endfor %}";
    const char *refuses = TURNS(REFUSE("m.role == 'system' and not loop.first"));
    check(drops, two, " s:S\n\nD u:U");
    check(drops, later, " s:S u:U");
    check(refuses, two, " s:S\n\nD u:U");
    check(refuses, later, " s:S u:U");
    check(TURNS(""), two, " s:S s:D u:U");
    check(TURNS(""), later, " u:U s:S");
    check(TURNS(REFUSE("m.role == 'system'")), two, "no");
    check(PLAIN(REFUSE("not loop.first and (m.role == 'system' or "
                       "m.role == 'user' and loop.previtem.role == 'tool')")),
          CHAT(EXCHANGE("a") "," SYSTEM "," USER, ""), " s:S u:U a:(f) t:R a: u:U");
}

TEST(text_beside_calls_joins_the_thought_where_it_has_no_other_place)
{
#define THINKS_AND_CALLS "{`role`:`assistant`,`content`:`A`,`reasoning`:`T`,`tool_calls`:[" \
                         CALL("a", "f") "]}," RESULT("a", "R")
#define THOUGHT "{{ '[%s]' % m.thinking if m.thinking }}"
    const char *request = CHAT(USER "," THINKS_AND_CALLS, "");
    check(PLAIN(THOUGHT), request, " u:U a:A[T](f) t:R");
    check(PLAIN(REFUSE("m.content and m.thinking") THOUGHT), request, " u:U a:[T\n\nA](f) t:R");

    const char *text_last = OFFER "{% for m in messages %} {{ m.role[0] }}:" THOUGHT EACH_CALL("")
        "{{ m.content if not m.tool_calls }}{{ loop.previtem.content if m.role == 'tool' }}"
        "{% endfor %}";
    check(text_last, request, " u:U a:[T\n\nA](f) t:R");
    check(text_last, CHAT(USER "," THINKS_AND_CALLS "," USER, ""), " u:U a:[T](f) t:RA u:U");
}

TEST(the_default_of_a_choice_becomes_a_string_for_a_template_that_needs_one)
{
#define DEFAULTS(value) "{% for t in tools or [] %}+{{ t.function.name }}" \
    "{% for p in t.function.parameters.properties.values() if p.default is defined %}" \
    "{{ '=' + " value " }}{% endfor %}{% endfor %}" TURNS(EACH_CALL(""))
    const char *request = CHAT(USER, TOOL(",`parameters`:{`properties`:{"
        "`a`:{`enum`:[1,2],`default`:1},`b`:{`oneOf`:[{}],`default`:null}}}"));
    check(DEFAULTS("p.default"), request, "+f=1=null u:U");
    check(DEFAULTS("p.default | string"), request, "+f=1=None u:U");
}

/* clang-format on */

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ids_are_changed_only_where_the_template_refuses_them),
        cmocka_unit_test(several_calls_are_split_for_a_template_that_takes_one),
        cmocka_unit_test(broken_arguments_are_shown_if_they_can_be),
        cmocka_unit_test(empty_answers_and_text_beside_calls_are_accepted),
        cmocka_unit_test(a_user_may_speak_straight_after_calls_or_results),
        cmocka_unit_test(calls_that_the_template_would_drop_or_refuses_become_text),
        cmocka_unit_test(tools_that_are_shown_only_beside_a_system_message),
        cmocka_unit_test(a_tool_is_completed_only_for_a_template_that_needs_it),
        cmocka_unit_test(every_part_that_holds_text_is_read),
        cmocka_unit_test(a_thinking_part_is_a_thought_where_the_template_has_a_place_for_one),
        cmocka_unit_test(parts_are_joined_by_newlines_even_for_a_template_that_takes_a_list),
        cmocka_unit_test(an_image_is_refused_as_one),
        cmocka_unit_test(system_messages_are_merged_for_a_template_that_has_one_place_for_them),
        cmocka_unit_test(text_beside_calls_joins_the_thought_where_it_has_no_other_place),
        cmocka_unit_test(the_default_of_a_choice_becomes_a_string_for_a_template_that_needs_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
