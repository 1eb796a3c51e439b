/* Trust stays with each byte through a template, and decides which tokens the bytes become. */
#include "tests/support/unit.h"

#include <stdlib.h>

#include "common/base/random.h"
#include "worker/text/jinja/value.h"
#include "worker/text/tokenizer.h"

static const struct jinja_dict *make_variables(struct jinja_run *run, const void *context)
{
    return jinja_from_json(run, (json_object *)context, TRUST_CLIENT).dict;
}

/* The client wrote all of `c` and `d`. In `expected`, each byte of the client's is a dot. */
static void assert_traces(const char *source, const char *expected)
{
    struct error error;
    json_object *variables = json_parse(STR("{\"c\": \"a,b\", \"d\": {\"k\": \"<v>\"}}"), &error);
    struct jinja_template *template = jinja_compile("t", str_from(source), &error);
    struct jinja_render render = {make_variables, variables, .limits = JINJA_DEFAULT_LIMITS};
    struct traced_text out = {0};
    if (!template || !jinja_render(template, &render, &out, &error))
        fail_msg("%s: %s", source, error.message);
    assert_int_equal(out.trust.length, out.text.length);
    for (size_t i = 0; i < out.text.length; i++) {
        if (out.trust.data[i] != TRUST_SERVER)
            out.text.data[i] = '.';
    }
    if (!str_is(buffer_str(&out.text), expected))
        fail_msg("%s gives %s, not %s", source, buffer_str(&out.text).data, expected);
    traced_text_free(&out);
    jinja_free(template);
    json_object_put(variables);
}

TEST(every_operation_keeps_the_trust_of_each_byte)
{
    static const char *const cases[][2] = {
        {"<{{ c }}>{{ 'x' 'y' }}", "<...>xy"},
        {"{{ '<' + c + '>' ~ c ~ 1 }}", "<...>...1"},
        {"{{ '(' + ('[' + ('<' + (c + c + c + c + c + c) + '>')) }}", "([<..................>"},
        {"{{ (' <' + c + '> ') | trim }}", "<...>"},
        {"{{ ('<' + c + '>')[1:] }}{{ ('<' + c)[::-1] }}{{ ('é' + c)[0] }}", "...>...<é"},
        {"{% for x in '<' + c %}{{ x }}{% endfor %}", "<..."},
        {"{{ ('<' + c + '>').split(',') | join('|') }}", "<.|.>"},
        {"{{ c.join(['<', '>']) }}{{ '|'.join(c) }}", "<...>.|.|."},
        {"{{ c.partition(',') | join }}{{ ('x,' + c).partition(',') | join }}", "...x,..."},
        {"{{ ('x,' + c).rpartition(',') | join }}", "x,..."},
        {"{{ c.replace(',', '<>') }}{{ '<x>' | replace('x', c) }}", ".<>.<...>"},
        {"{{ ('<x' + c) | upper }}{{ ('ß' + c + 'É').title() }}", "<X...Ss...é"},
        {"{{ '<%s %s %d>' % (c, 'x', 2) }}{{ '<{}{:>2}>'.format(c, 'x') }}", "<... x 2><....x>"},
        {"{{ ('<' + c) * 2 }}{{ '<'.ljust(2) }}{{ '<'.zfill(2) }}", "<...<...<..<"},
        {"{{ ('<\n' + c) | indent(1) }}", "<....."},
        {"{{ {'x': c, c: 'y'} | tojson }}", "..x..................y.."},
        {"{{ d | tojson }}{{ d }}{{ d | first }}", "........................."},
        {"{{ ['x', c] }}{{ ('x' + c) | e }}{{ '<' | safe + c }}", "..x.........x...<..."},
        {"{% filter upper %}<x{{ c }}{% endfilter %}{% set x | trim %} <{{ c }}{% endset %}{{ x }}",
         "<X...<..."},
        {"{% macro m() %}<{{ caller(c) }}>{% endmacro %}{% call(x) m() %}|{{ x }}{% endcall %}",
         "<|...>"},
        {"{{ ('<' + c) | reverse }}{{ ('<' + c) | list | join }}{{ ('<' + c) | last }}",
         "...<<...."},
        {"{{ ('<\n' + c).splitlines() | join }}{{ (c + '>').rsplit(',', 1)[1] }}", "<....>"},
        {"{{ ('<<' + c).removeprefix('<') }}{{ ('<' + c + '>').strip('>b') }}", "<...<.."},
        {"{{ [c, '<'] | map('upper') | sort | join }}{{ ['<', c] | unique | max }}", "<......"},
        {"{% for k, v in {'<': c, c: '>'} | dictsort %}{{ k }}{{ v }}{% endfor %}", "<......>"},
        {"{{ '<%(k)s>' % d }}{{ '<%s>' | format(c) }}{{ d.get('x', '<') }}{{ x | default('>') }}",
         "<...><...><>"},
        {"{{ ('<' + c * 9) | truncate(5, true, '>', 0) }}{{ '<' | center(3) }}", "<...>.<."},
        {"{% macro m(x) %}<{{ x }}>{% endmacro %}{{ m(m(c)) | trim }}", "<<...>>"},
        {"{% set x %}<{{ c }}{% endset %}{{ x + x }}{{ strftime_now('<%Y' + c) }}",
         "<...<...<......."},
        {"{% set n = namespace(s='') %}{% for i in range(3) %}{% set n.s = n.s + '<' + c %}"
         "{% endfor %}{{ n.s }}{{ n.s[:4] + '>' }}",
         "<...<...<...<...>"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_traces(cases[i][0], cases[i][1]);
}

/* Ids 0 to 3 are "<", "s", ">" and "▁". Merges reach 6, which is "<s>". */
#define FILE_WITH(token_flags, parts, model_flags)                                                 \
    "{" parts " \"added_tokens\": [{\"content\": \"<s>\", " token_flags "},"                       \
    " {\"content\": \"<s>s\", \"normalized\": false}, {\"content\": \"ss\"}],"                     \
    " \"model\": {\"type\": \"BPE\", " model_flags " \"merges\": [\"< s\", \"<s >\"], \"vocab\":"  \
    " {\"<\": 0, \"s\": 1, \">\": 2, \"▁\": 3, \" \": 4, \"<s\": 5, \"<s>\": 6, \"é\": 7}}}"
#define RAW "\"normalized\": false"
#define NORMALIZED "\"normalized\": true"
#define NORMALIZER(steps) "\"normalizer\": {\"type\": \"Sequence\", \"normalizers\": [" steps "]},"
#define FOLDING                                                                                    \
    NORMALIZER("{\"type\": \"NFKC\"}, {\"type\": \"Lowercase\"}, {\"type\": \"Strip\", "           \
               "\"strip_left\": true}")
#define SPACES                                                                                     \
    NORMALIZER("{\"type\": \"Prepend\", \"prepend\": \"▁\"}, {\"type\": \"Replace\","            \
               " \"pattern\": {\"String\": \" \"}, \"content\": \"▁\"}")

static struct tokenizer *load(const char *file)
{
    char *path = unit_write_file("tokenizer.json", str_from(file));
    struct error error;
    struct tokenizer *tokenizer = tokenizer_load(path, &error);
    if (!tokenizer)
        fail_msg("%s", error.message);
    free(path);
    return tokenizer;
}

/* In `marked`, a client's text stands in round brackets, and an assistant's in square ones. */
static void assert_encodes(const char *file, const char *marked, const char *expected)
{
    static const char needs[] = {[6] = TRUST_SERVER, [8] = TRUST_ASSISTANT, [9] = TRUST_CLIENT};
    struct traced_text text = {0};
    enum text_trust trust = TRUST_SERVER;
    for (const char *byte = marked; *byte; byte++) {
        if (strchr("()[]", *byte))
            trust = *byte == '(' ? TRUST_CLIENT : *byte == '[' ? TRUST_ASSISTANT : TRUST_SERVER;
        else
            traced_text_append(&text, (struct str){byte, 1}, trust);
    }
    struct tokenizer *tokenizer = load(file);
    struct error error;
    struct token_list tokens = {0};
    if (!tokenizer_encode_traced(tokenizer, &text, needs, false, SIZE_MAX, &tokens, &error))
        fail_msg("%s", error.message);
    struct buffer ids = {0};
    for (size_t i = 0; i < tokens.count; i++)
        buffer_format(&ids, "%d", tokens.ids[i]);
    if (!str_is(buffer_str(&ids), expected))
        fail_msg("%s gives %s, not %s", marked, buffer_str(&ids).data, expected);
    buffer_free(&ids);
    token_list_free(&tokens);
    tokenizer_free(tokenizer);
    traced_text_free(&text);
}

TEST(a_token_needs_its_trust_in_every_byte)
{
    const char *file = FILE_WITH(RAW, "", "");
    assert_encodes(file, "<s>(<s>)<s>[<s>]", "652652");
    assert_encodes(file, "<s(>)(<)s>", "5252");
    assert_encodes(file, "(<)<s>(s)", "061");
    assert_encodes(file, "[<s>s]<s>[s](<s>s)", "88521");
    assert_encodes(file, "(ss)(s)s", "99");
}

TEST(a_whole_word_is_no_way_to_a_token)
{
    assert_encodes(FILE_WITH(RAW, "", "\"ignore_merges\": true,"), "<s>(<s>)<s>", "6526");
}

/* Id 6 is the control token, and 4 and 5 are the bytes of "é". */
#define ONE_CHARACTER(token, other)                                                                \
    "{\"added_tokens\": [{\"content\": \"" token "\", \"special\": true}], \"model\": {"           \
    "\"type\": \"BPE\", \"byte_fallback\": true, \"merges\": [], \"vocab\": {\"a\": 0, \"b\": 1,"  \
    " \"" other "\": 2, \"<0x21>\": 3, \"<0xC3>\": 4, \"<0xA9>\": 5, \"" token "\": 6}}}"

TEST(a_token_of_one_character_is_spelled_in_bytes)
{
    assert_encodes(ONE_CHARACTER("é", "!"), "é(aé!)é[é]", "60452645");
    assert_encodes(ONE_CHARACTER("!", "é"), "(a!é)", "062");
}

TEST(only_a_token_that_is_found_strips_spaces)
{
    const char *file = FILE_WITH(RAW ", \"lstrip\": true, \"rstrip\": true", "", "");
    assert_encodes(file, "( )<s>( )", "6");
    assert_encodes(file, "( <s> )", "4524");
}

TEST(normalizing_is_no_way_to_a_token)
{
    assert_encodes(FILE_WITH(RAW, FOLDING, ""), "(＜S＞)<s>", "526");
    const char *file = FILE_WITH(NORMALIZED, FOLDING, "");
    assert_encodes(file, "  ＜S＞(＜S＞)<S>(e\u0301)<s>", "652676");
    assert_encodes(file, "<s>(\u0301é)<s>e(\u0301＜s>)", "676752");
}

TEST(a_token_takes_its_space_mark_from_anyone)
{
    const char *file = FILE_WITH(NORMALIZED, SPACES, "");
    assert_encodes(file, "<s>(é )<s>", "676");
    assert_encodes(file, "(<s>) (<s>)", "352352");
}

TEST(trust_changes_no_ids_where_no_token_needs_it)
{
    static const char *const pieces[] = {"<", "S", ">",      "＜",     "＞",
                                         "e", "é", "\u0301", "\u0338", " "};
    static const char needs[10] = {0};
    struct tokenizer *tokenizer = load(FILE_WITH(NORMALIZED, FOLDING, ""));
    for (uint64_t seed = 0; seed < 2000; seed++) {
        struct traced_text text = {0};
        for (uint64_t i = 0; i < 12; i++) {
            uint64_t draw = random_at(seed, i);
            traced_text_append(&text, str_from(pieces[draw % COUNT_OF(pieces)]), (draw >> 32) % 3);
        }
        struct token_list plain = {0};
        struct token_list traced = {0};
        struct error error;
        assert_true(tokenizer_encode(tokenizer, buffer_str(&text.text), false, &plain, &error));
        assert_true(
            tokenizer_encode_traced(tokenizer, &text, needs, false, SIZE_MAX, &traced, &error));
        assert_int_equal(traced.count, plain.count);
        for (size_t i = 0; i < plain.count; i++)
            assert_int_equal(traced.ids[i], plain.ids[i]);
        token_list_free(&plain);
        token_list_free(&traced);
        traced_text_free(&text);
    }
    tokenizer_free(tokenizer);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_operation_keeps_the_trust_of_each_byte),
        cmocka_unit_test(a_token_needs_its_trust_in_every_byte),
        cmocka_unit_test(a_whole_word_is_no_way_to_a_token),
        cmocka_unit_test(a_token_of_one_character_is_spelled_in_bytes),
        cmocka_unit_test(only_a_token_that_is_found_strips_spaces),
        cmocka_unit_test(normalizing_is_no_way_to_a_token),
        cmocka_unit_test(a_token_takes_its_space_mark_from_anyone),
        cmocka_unit_test(trust_changes_no_ids_where_no_token_needs_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
