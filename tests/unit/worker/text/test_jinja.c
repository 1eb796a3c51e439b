/* Messages, limits and growth. tests/e2e/test_chat_template.py compares results with Jinja2's. */
#include "tests/support/unit.h"

#include "worker/text/jinja/value.h"

#define SMALL_LIMITS                                                                               \
    ((struct jinja_cost){.steps = 1000000, .memory_bytes = MIB, .text_bytes = 64 * KIB})

static const struct jinja_dict *make_messages(struct jinja_run *run, const void *count)
{
    struct jinja_list messages = {0};
    for (size_t i = 0; i < *(const size_t *)count; i++) {
        struct jinja_dict *message = jinja_dict_new(run);
        jinja_dict_set(run, message, jinja_string(STR("content")),
                       jinja_string(STR("A message of the usual length, with an é in it.")));
        jinja_push(run, &messages, JINJA_VALUE(JINJA_DICT, .dict = message));
    }
    struct jinja_dict *variables = jinja_dict_new(run);
    jinja_dict_set(run, variables, jinja_string(STR("messages")),
                   jinja_sequence(JINJA_LIST, messages));
    return variables;
}

static bool render(const char *source, size_t count, struct jinja_cost *cost, struct error *error)
{
    struct jinja_template *template = jinja_compile("t.jinja", str_from(source), error);
    struct jinja_render job = {.make_variables = make_messages, .context = &count, .limits = *cost};
    struct traced_text out = {0};
    bool ok = template && jinja_render(template, &job, &out, error);
    assert_true(ok || out.text.length == 0);
    *cost = job.used;
    traced_text_free(&out);
    jinja_free(template);
    return ok;
}

static void assert_fails(const char *source, struct jinja_cost limits, const char *message)
{
    struct error error;
    assert_false(render(source, 1, &limits, &error));
    assert_contains(error.message, message);
}

static struct jinja_cost cost_of(const char *source, size_t count)
{
    struct jinja_cost cost = JINJA_DEFAULT_LIMITS;
    struct error error;
    if (!render(source, count, &cost, &error))
        fail_msg("%s", error.message);
    return cost;
}

TEST(errors_name_the_line_and_the_cause)
{
    static const char *const cases[][2] = {
        {"a\r\n\r\n{{ 1 + }}", "t.jinja: line 3: expected an expression, not '}}'"},
        {"{% if 1 %}\n{% for a in b %}\n{% endif %}",
         "line 3: expected 'endfor' for the block on line 2, not 'endif'"},
        {"\n{% if 1 %}\n\nx", "expected 'endif' for the block on line 2, but the template ends"},
        {"\n{{ 'open\n\n }}", "line 2: the string has no closing quote"},
        {"{# one\ntwo -#}\n\n{{ 1\n\n", "line 4: '{{' has no '}}'"},
        {"\n\xFF", "line 2: the text is not valid UTF-8"},
        {"{% endfor %}", "line 1: 'endfor' is outside any block"},
        {"written\n{{ messages[0].role.name }}", "t.jinja: line 2: 'role' is undefined"},
        {"{{ 'a' +\nnone }}", "cannot apply + to values of types str and NoneType"},
        {"{{ messages.append(1) }}", "'append' is not allowed"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fails(cases[i][0], SMALL_LIMITS, cases[i][1]);
}

TEST(what_is_not_implemented_is_refused_by_name)
{
    static const char *const cases[][2] = {
        {"{% extends 'base' %}", "the tag 'extends' is not supported"},
        {"{{ 'a' | wordwrap }}", "the filter 'wordwrap' is not supported"},
        {"{% if 1 %}{{ [] | groupby('a') }}{% endif %}", "the filter 'groupby' is not supported"},
        {"{{ 1 is prime }}", "the test 'prime' is not supported"},
        {"{{ 'a'.swapcase() }}", "swapcase() is not supported"},
        {"{{ cycler(1) }}", "cycler() is not supported"},
        {"{{ '%c' % 65 }}", "the format '%c' is not supported"},
        {"{{ '{:,}'.format(1) }}", "the format ',' is not supported"},
        {"{{ 2 ** 63 }}", "integers beyond 64 bits"},
        {"{{ (-9223372036854775807 - 1) // -1 }}", "integers beyond 64 bits"},
        {"{{ 9223372036854775808 }}", "is not an integer of 64 bits"},
        {"{{ (-8) ** 0.5 }}", "not a finite real number"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fails(cases[i][0], SMALL_LIMITS, cases[i][1]);
}

#define REPEAT(times, body)                                                                        \
    "{% set s = namespace(x=[]) %}{% for i in range(" #times ") %}" body "{% endfor %}"

TEST(work_memory_and_text_are_bounded)
{
    static const char *const cases[][2] = {
        {REPEAT(99999, "{% for j in range(99999) %}{% endfor %}"), "limit of 1000000 steps"},
        {REPEAT(60, "{% set s.x = [s.x, s.x] %}") "{{ s.x == s.x[:] }}", "limit of 1000000 steps"},
        {REPEAT(60, "{% set s.x = [s.x, s.x] %}") "{{ s.x | tojson }}", "65536 bytes of text"},
        {REPEAT(60, "{% set s.x = s.x ~ s.x %}"), "limit of 1048576 bytes of memory"},
        {"{{ [1, 2] * 9223372036854775807 }}", "bytes of memory"},
        {"{{ 'a' * 9223372036854775807 }}", "bytes of text"},
        {"{{ 'a'.center(9223372036854775807) }}", "bytes of text"},
        {"{{ [1] | batch(9223372036854775807, 0) }}", "bytes of memory"},
        {"{{ range(-9223372036854775807, 9223372036854775807) }}", "limit of 100000"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fails(cases[i][0], SMALL_LIMITS, cases[i][1]);
}

TEST(recursion_is_bounded)
{
    static const char *const cases[] = {
        "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
        "{% macro m(a=m()) %}{% endmacro %}{{ m() }}",
        "{% for a in [1] recursive %}{{ loop([1]) }}{% endfor %}",
        "{% set s = namespace() %}{% set s.x = s %}{{ s }}",
        REPEAT(5000, "{% set s.x = [s.x] %}") "{{ s.x | tojson }}",
        REPEAT(5000, "{% set s.x = [s.x] %}") "{{ s.x < [s.x] }}",
        REPEAT(5000, "{% set s.x = [1] if not s.x else s.x | select %}") "{{ s.x | first }}",
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fails(cases[i], JINJA_DEFAULT_LIMITS, "limit of 1000 levels");
}

TEST(deep_syntax_is_bounded)
{
    static const char *const cases[][3] = {
        {"{% if ", "(", "1 %}"},         {"{% if ", "[", "1 %}"},  {"{{ ", "-", "1 }}"},
        {"{{ ", "not ", "1 }}"},         {"{{ ", "1 + ", "1 }}"},  {"{{ a", ".b", " }}"},
        {"{{ ", "1 if 1 else ", "1 }}"}, {"{% set ", "(", "a %}"}, {"", "{% if 1 %}", ""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buffer source = {0};
        buffer_append(&source, str_from(cases[i][0]));
        for (int level = 0; level < 5 * JINJA_MAX_DEPTH; level++)
            buffer_append(&source, str_from(cases[i][1]));
        buffer_append(&source, str_from(cases[i][2]));
        assert_fails(source.data, JINJA_DEFAULT_LIMITS, "limit of 1000 levels");
        buffer_free(&source);
    }
}

#define EACH_MESSAGE(body)                                                                         \
    "{% set s = namespace(text='', list=[], rest=messages) %}{% for m in messages %}" body         \
    "{% endfor %}"

TEST(cost_grows_in_line_with_the_conversation)
{
    static const char *const cases[] = {
        EACH_MESSAGE("{% set s.text = s.text + '<' + m.content + '>' %}"),
        EACH_MESSAGE("{% set s.text = m.content ~ s.text ~ '.' %}"),
        EACH_MESSAGE("{% set s.text = s.text ~ m.content %}{{ s.text | length, s.text[-1] }}"),
        EACH_MESSAGE("{% set s.list = s.list + [m] %}"),
        EACH_MESSAGE("{% set s.list = [m] + s.list %}"),
        EACH_MESSAGE("{% set s.rest = s.rest[1:] %}{{ s.rest | length }}"),
        EACH_MESSAGE("{{ messages[loop.index0 - 1].content }}{{ messages[:loop.index] | last }}"),
        EACH_MESSAGE("{{ messages[loop.index0:] | selectattr('content') | first }}"),
        EACH_MESSAGE("{% for i in range(messages | length) %}{% break %}{% endfor %}"),
        EACH_MESSAGE("{% for n in messages %}{% if not s.text %}{% set s.text = n.content %}"
                     "{% endif %}{% endfor %}"),
        EACH_MESSAGE("{% for n in messages %}{% if s.list %}{% else %}{% set s.list = [n] %}"
                     "{% endif %}{% endfor %}"),
        "{{ range(messages | length) | map('string') | unique | join }}",
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct jinja_cost small = cost_of(cases[i], 1000);
        struct jinja_cost large = cost_of(cases[i], 8000);
        assert_in_range(large.steps, 4 * small.steps, 12 * small.steps);
        assert_in_range(large.memory_bytes, small.memory_bytes, 12 * small.memory_bytes);
    }
}

TEST(a_turn_of_a_loop_gives_its_memory_back)
{
    const char *quadratic =
        EACH_MESSAGE("{% set all = messages | map(attribute='content') | join %}"
                     "{% set local = namespace() %}{% set local.all = all %}"
                     "{% set s.count = loop.index %}");
    assert_in_range(cost_of(quadratic, 400).memory_bytes, 1,
                    6 * cost_of(quadratic, 100).memory_bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(errors_name_the_line_and_the_cause),
        cmocka_unit_test(what_is_not_implemented_is_refused_by_name),
        cmocka_unit_test(work_memory_and_text_are_bounded),
        cmocka_unit_test(recursion_is_bounded),
        cmocka_unit_test(deep_syntax_is_bounded),
        cmocka_unit_test(cost_grows_in_line_with_the_conversation),
        cmocka_unit_test(a_turn_of_a_loop_gives_its_memory_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
