#include "tests/support/unit.h"

#include <stdlib.h>

#include "common/base/json.h"

static void assert_refused(struct str text, const char *cause)
{
    struct error error;
    assert_null(json_parse(text, &error));
    assert_contains(error.message, cause);
}

TEST(what_is_not_one_document_is_refused)
{
    assert_refused((struct str){0}, "expected a JSON object");
    assert_refused(STR("12"), "expected a JSON object");
    assert_refused(STR("{\"a\":\n"), "unexpected end of data");
    assert_refused(STR("{\n\"a\": 1,\n}"), "line 3");
    assert_refused(STR("{} {}"), "invalid JSON");
    assert_refused(STR("{}\0x"), "invalid JSON");
    assert_refused(STR("[1 /* no */]"), "invalid JSON");
    assert_refused(STR("[\n\"\xFF\"]"), "line 2 is not valid UTF-8");
}

TEST(a_name_is_never_cut_short)
{
    assert_refused(STR("{\"a\\u0000b\": 1}"), "(byte 3): " JSON_NUL_IN_NAME);
    assert_refused(STR("[\"\\u0000\", {\"\\\\\\u0000\"\n: 1}]"), "(byte 15): " JSON_NUL_IN_NAME);
    assert_refused(STR("{\"\\u0000\": 1,}"), "a comma follows the last item");
    struct error error;
    json_object *root = json_parse(STR("{\"\\\\u0000\": \"\\u0000\\\":\"}"), &error);
    assert_true(str_equal(json_to_str(json_member(root, "\\u0000")), STR("\0\":")));
    json_object_put(root);
}

TEST(nesting_has_a_limit)
{
    for (size_t depth = JSON_MAX_DEPTH; depth <= JSON_MAX_DEPTH + 1; depth++) {
        struct buffer text = {0};
        memset(buffer_extend(&text, depth), '[', depth);
        memset(buffer_extend(&text, depth), ']', depth);
        struct error error;
        json_object *value = json_parse(buffer_str(&text), &error);
        assert_int_equal(value != NULL, depth == JSON_MAX_DEPTH);
        if (!value)
            assert_contains(error.message, "nests deeper than the limit of 128 levels");
        json_object_put(value);
        buffer_free(&text);
    }
}

TEST(numbers_are_exact_or_refused)
{
    static const struct {
        const char *text;
        bool is_number;
        bool is_integer;
        int64_t integer;
    } cases[] = {
        {"[3]", true, true, 3},
        {"[-3.0]", true, true, -3},
        {"[1e3]", true, true, 1000},
        {"[9223372036854775807]", true, true, INT64_MAX},
        {"[3.5]", true, false, 0},
        {"[1e300]", true, false, 0},
        {"[-9223372036854775808]", true, true, INT64_MIN},
        {"[-9223372036854775809]", true, false, 0},
        {"[9223372036854775808]", true, false, 0},
        {"[99999999999999999999]", true, false, 0},
        {"[9007199254740991.0]", true, true, 9007199254740991},
        {"[9007199254740993.0]", true, false, 0},
        {"[1.00000000000000000001]", true, false, 0},
        {"[1e-999]", true, false, 0},
        {"[-0.0e-999]", true, true, 0},
        {"[1.250e2]", true, true, 125},
        {"[1200.0e-2]", true, true, 12},
        {"[1e999]", false, false, 0},
        {"[NaN]", false, false, 0},
        {"[\"3\"]", false, false, 0},
        {"[true]", false, false, 0},
        {"[null]", false, false, 0},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error error;
        json_object *array = json_parse(str_from(cases[i].text), &error);
        assert_int_equal(json_count(array), 1);
        double number;
        int64_t integer = 0;
        assert_int_equal(json_to_number(json_object_array_get_idx(array, 0), &number),
                         cases[i].is_number);
        assert_int_equal(json_to_integer(json_object_array_get_idx(array, 0), &integer),
                         cases[i].is_integer);
        assert_int_equal(integer, cases[i].integer);
        json_object_put(array);
    }
}

TEST(no_number_loses_a_digit)
{
    static const struct {
        const char *text;
        bool is_wide;
    } cases[] = {
        {"18446744073709551615", false},
        {"18446744073709551616", true},
        {"-9223372036854775808", false},
        {"-9223372036854775809", true},
        {"12345678901234567890123", true},
        {"12345678901234567890123.0", false},
        {"0.12345678901234567890123", false},
        {"1e-12345678901234567890123", false},
        {"1E-0", false},
        {"1e999", false},
        {"\"12345678901234567890123\"", false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buffer text = {0};
        struct error error;
        buffer_format(&text, "[%s,{\"a\":[99999999999999999999,%s]}]", cases[i].text,
                      cases[i].text);
        json_object *array = json_parse(buffer_str(&text), &error);
        assert_string_equal(json_object_to_json_string_ext(array, JSON_C_TO_STRING_PLAIN),
                            text.data);
        const json_object *first = json_object_array_get_idx(array, 0);
        assert_int_equal(json_is_wide_integer(first), cases[i].is_wide);
        if (cases[i].is_wide)
            assert_str_equal(json_number_text(first), cases[i].text);
        json_object_put(array);
        buffer_free(&text);
    }
}

TEST(a_mistake_after_a_wide_integer_is_found_where_it_is)
{
    assert_refused(STR("[99999999999999999999,99999999999999999999,]"), "(byte 43): a comma");
    assert_refused(STR("[99999999999999999999'"), "(byte 21): strings take double quotes");
    assert_refused(STR("[99999999999999999999] 99999999999999999999"), "(byte 23)");
    assert_refused(STR("[99999999999999999999"), "(byte 21): unexpected end of data");
    assert_refused(STR("[-099999999999999999999]"), "invalid JSON on line 1 (byte 1)");
}

TEST(accessors_take_any_value)
{
    struct error error;
    json_object *root = json_parse(STR(" {\"a\": null, \"b\": \"x\\u0000y\", \"c\": 1}\n"), &error);
    assert_null(json_member(root, "a"));
    assert_null(json_member(json_member(root, "c"), "d"));
    assert_null(json_member(NULL, "d"));
    assert_true(str_equal(json_to_str(json_member(root, "b")), STR("x\0y")));
    assert_null(json_to_str(json_member(root, "c")).data);
    assert_int_equal(json_count(root), 0);
    json_object_put(root);
}

TEST(strings_are_escaped_and_repaired)
{
    struct buffer out = {0};
    json_write_string(&out, STR("\"\\/\b\f\n\r\t\0\x1F é\xC3\n"));
    assert_str_equal(buffer_str(&out), "\"\\\"\\\\/\\b\\f\\n\\r\\t\\u0000\\u001f é\uFFFD\\n\"");
    buffer_free(&out);
}

TEST(a_file_may_come_from_windows_and_must_hold_an_object)
{
    struct error error;
    char *path = unit_write_file("a.json", STR("\xEF\xBB\xBF{\r\n\"a\": [1]\r\n}\r\n"));
    json_object *root = json_parse_file(path, KIB, &error);
    assert_int_equal(json_count(json_member(root, "a")), 1);
    json_object_put(root);
    free(unit_write_file("a.json", STR("[]")));
    assert_null(json_parse_file(path, KIB, &error));
    assert_contains(error.message, "a.json: expected a JSON object");
    free(unit_write_file("a.json", STR("{\n\"a\" 1}")));
    assert_null(json_parse_file(path, KIB, &error));
    assert_contains(error.message, "a.json: invalid JSON on line 2");
    free(path);
}

TEST(a_mistake_is_named_with_its_line)
{
    static const char *const cases[][2] = {
        {" \n", "it is empty"},
        {"\n// mine\n{}", "line 2 (byte 1): comments are not allowed"},
        {"{\"a\": 1,\n# \"b\": 2\n}", "line 2 (byte 9): comments are not allowed"},
        {"{\"a\": [1, ]}", "a comma follows the last item"},
        {"```json\n{}\n```", "remove the Markdown fence"},
        {"{}\n```", "line 2 (byte 3): remove the Markdown fence"},
        {"<!DOCTYPE html>", "looks like HTML"},
        {"{\"a\":\u00A01}", "no-break space"},
        {"{\u201Ca\u201D: 1}", "straight double quotes"},
        {"{\"a\": 'b'}", "(byte 6): strings take double quotes"},
        {"{\"it's\\\\\": \"\\\"'\",\n'\"': 1}", "line 2 (byte 18): strings take double quotes"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(str_from(cases[i][0]), cases[i][1]);
}

TEST(no_sort_of_line_break_is_written_as_it_is)
{
    struct buffer out = {0};
    json_write_string(&out, STR("\xC2\x85\u2028\u2027\u2029\u00A0\x1C\xE2\x80"));
    assert_str_equal(buffer_str(&out), "\"\\u0085\\u2028\u2027\\u2029\u00A0\\u001c\uFFFD\"");
    buffer_free(&out);
}

TEST(a_byte_order_mark_is_skipped)
{
    struct error error;
    json_object *value = json_parse(STR("\xEF\xBB\xBF [\"'\"]"), &error);
    assert_int_equal(json_count(value), 1);
    json_object_put(value);
}

TEST(the_line_of_a_member_is_that_of_its_last_outer_key)
{
    struct str text =
        STR("{\"a\": 1,\n\"b\": {\"c\": \"}\\\"\"},\n\"a\" : \"b\",\n\"d\": [{\"a\": 2}]}");
    assert_int_equal(json_member_line(text, "a"), 3);
    assert_int_equal(json_member_line(text, "b"), 2);
    assert_int_equal(json_member_line(text, "c"), 0);
    assert_int_equal(json_member_line(text, "d"), 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_is_not_one_document_is_refused),
        cmocka_unit_test(a_name_is_never_cut_short),
        cmocka_unit_test(nesting_has_a_limit),
        cmocka_unit_test(numbers_are_exact_or_refused),
        cmocka_unit_test(no_number_loses_a_digit),
        cmocka_unit_test(a_mistake_after_a_wide_integer_is_found_where_it_is),
        cmocka_unit_test(accessors_take_any_value),
        cmocka_unit_test(strings_are_escaped_and_repaired),
        cmocka_unit_test(a_file_may_come_from_windows_and_must_hold_an_object),
        cmocka_unit_test(a_mistake_is_named_with_its_line),
        cmocka_unit_test(no_sort_of_line_break_is_written_as_it_is),
        cmocka_unit_test(a_byte_order_mark_is_skipped),
        cmocka_unit_test(the_line_of_a_member_is_that_of_its_last_outer_key),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
