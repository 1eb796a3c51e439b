#include "router/engines/edit.h"
#include "tests/support/unit.h"

/* Sets "a" to 1 and drops "b". Returns how many bytes of the body were not copied. */
static size_t check(const char *body, const char *expected)
{
    struct foreign_edit edit = {0};
    foreign_edit_set(&edit, "a", "%d", 0);
    foreign_edit_set(&edit, "a", "%d", 1);
    foreign_edit_drop(&edit, "b");
    struct buffer out = {0};
    struct str rest = foreign_edit_apply(&edit, str_from(body), &out);
    buffer_append(&out, rest);
    assert_string_equal(out.data, expected);
    buffer_free(&out);
    foreign_edit_free(&edit);
    return rest.length;
}

TEST(other_members_stay_as_they_were_written)
{
    check("{}", "{\"a\":1}");
    check(" { \"b\" : [1], \"a\":null }", "{\"a\":1}");
    check("{\"x\": 1.50, \"b\":2, \"y\":{\"b\":3}, \"a\":0}",
          "{\"a\":1,\"x\": 1.50,\"y\":{\"b\":3}}");
}

TEST(no_spelling_or_repetition_keeps_a_changed_member)
{
    check("{\"a\":5,\"x\":0,\"\\u0061\":6,\"b\":1,\"b\":2}", "{\"a\":1,\"x\":0}");
}

TEST(what_follows_the_last_change_is_not_copied)
{
    assert_int_equal(check("{\"b\":0,\"x\":\"long\"}", "{\"a\":1,\"x\":\"long\"}"), 11);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(other_members_stay_as_they_were_written),
        cmocka_unit_test(no_spelling_or_repetition_keeps_a_changed_member),
        cmocka_unit_test(what_follows_the_last_change_is_not_copied),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
