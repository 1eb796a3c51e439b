#include "router/engines/salt.h"

#include "tests/support/unit.h"

#define SALT "\"cache_salt\":\"00000000000000020000000000000001\""

/* `expected` is NULL for a body that cannot take a salt. */
static void assert_salted(const char *body, bool forbids_reuse, const char *expected)
{
    struct buffer out = {0};
    bool is_salted = foreign_salt_write(&out, str_from(body), (struct tenant){1, 2}, forbids_reuse);
    assert_int_equal(is_salted, expected != NULL);
    if (expected)
        assert_string_equal(out.data, expected);
    buffer_free(&out);
}

TEST(the_clients_salt_gives_way_however_it_is_spelled)
{
    assert_salted("\xEF\xBB\xBF { }\n", false, "{" SALT "}");
    assert_salted("{\"cache_salt\":\"a\", \"n\" : 1e2,\"cache\\u005fsalt\":[],\"cache_salt\":null}",
                  false, "{\"n\" : 1e2," SALT "}");
    assert_salted("{\"a\":{\"cache_salt\":\"}\\\"\"},\"cache_prompt\":true}", false,
                  "{\"a\":{\"cache_salt\":\"}\\\"\"},\"cache_prompt\":true," SALT "}");
    assert_salted("{\"cache_prompt\":true}", true, "{" SALT ",\"cache_prompt\":false}");
}

TEST(only_an_object_takes_a_salt)
{
    static const char *const bodies[] = {"", "[]", "{", "{\"a\":\"}", "{} {}", "\x1F\x8B{}"};
    for (size_t i = 0; i < COUNT_OF(bodies); i++)
        assert_salted(bodies[i], false, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_clients_salt_gives_way_however_it_is_spelled),
        cmocka_unit_test(only_an_object_takes_a_salt),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
