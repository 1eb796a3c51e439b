#include <stdlib.h>

#include "common/base/memory.h"
#include "router/engines/likeness.h"
#include "tests/support/unit.h"

static struct foreign_likeness likeness_of(const char *members)
{
    char *answer =
        memory_format("{\"choices\":[{\"logprobs\":{\"top_logprobs\":[{%s}]}}]}", members);
    struct foreign_likeness likeness = {0};
    foreign_likeness_read(&likeness, str_from(answer));
    free(answer);
    return likeness;
}

static bool match(const char *a, const char *b)
{
    struct foreign_likeness first = likeness_of(a);
    struct foreign_likeness second = likeness_of(b);
    return foreign_likeness_matches(&first, &second);
}

TEST(rounding_may_reorder_tokens_and_change_the_last)
{
    assert_true(match("\"a\":-1,\"b\":-1.1,\"c\":-3", "\"b\":-0.9,\"a\":-1.2,\"d\":-2.9"));
}

TEST(other_weights_differ_even_with_the_same_best_token)
{
    assert_false(match("\"a\":-1,\"b\":-2,\"c\":-3", "\"a\":-0.2,\"b\":-2,\"c\":-3"));
    assert_false(match("\"a\":-1,\"b\":-2,\"c\":-3", "\"a\":-1,\"d\":-2,\"c\":-3"));
    assert_false(match("\"a\":-7.001,\"b\":-7.005", "\"c\":-7.001,\"d\":-7.005"));
    assert_false(match("\"a\":-1", ""));
}

TEST(a_model_that_returns_has_its_old_fingerprint)
{
    struct foreign_kinds *kinds = memory_alloc(1, sizeof(*kinds));
    struct foreign_likeness first = likeness_of("\"a\":-1,\"b\":-3");
    struct foreign_likeness other = likeness_of("\"b\":-1,\"a\":-3");
    struct foreign_likeness again = likeness_of("\"a\":-1.1,\"b\":-3");
    uint64_t fingerprint = foreign_kinds_fingerprint(kinds, &first);
    assert_true(foreign_kinds_fingerprint(kinds, &other) != fingerprint);
    assert_true(foreign_kinds_fingerprint(kinds, &again) == fingerprint);
    for (again.identity = 1; again.identity < 3 * FOREIGN_MAX_KINDS; again.identity++)
        assert_true(foreign_kinds_fingerprint(kinds, &again) != fingerprint);
    free(kinds);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rounding_may_reorder_tokens_and_change_the_last),
        cmocka_unit_test(other_weights_differ_even_with_the_same_best_token),
        cmocka_unit_test(a_model_that_returns_has_its_old_fingerprint),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
