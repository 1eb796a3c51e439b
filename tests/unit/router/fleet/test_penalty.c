#include "router/fleet/penalty.h"

#include "common/base/macros.h"
#include "tests/support/unit.h"

/* The requests that a worker answers before its penalty, if one in `period` fails; at most 1000. */
static int answers_before_penalty(int period)
{
    struct router_penalty penalty = {0};
    int count = 1;
    for (; count < 1000; count++) {
        if (count % period != 0)
            router_penalty_credit(&penalty);
        else if (router_penalty_charge(&penalty, ROUTER_FAULT_ERROR, true, 0))
            break;
    }
    return count;
}

TEST(frequent_errors_bring_a_penalty_and_rare_ones_never_do)
{
    assert_int_equal(answers_before_penalty(1), 3);
    assert_in_range(answers_before_penalty(4), 4, 40);
    assert_int_equal(answers_before_penalty(5), 1000);
}

TEST(penalties_double_up_to_a_limit_until_the_record_is_clean)
{
    struct router_penalty penalty = {0};
    assert_false(router_penalty_charge(&penalty, ROUTER_FAULT_WRONG_VALUES, false, 0));
    int64_t now_ms = 0;
    static const int64_t lengths_s[] = {10, 20, 40, 80, 160, 300, 300};
    for (size_t i = 0; i < COUNT_OF(lengths_s); i++) {
        assert_true(router_penalty_charge(&penalty, ROUTER_FAULT_ERROR, true, now_ms));
        assert_false(router_penalty_charge(&penalty, ROUTER_FAULT_ERROR, true, now_ms + 1));
        now_ms += lengths_s[i] * 1000;
        assert_false(router_penalty_expire(&penalty, now_ms - 1));
        assert_true(router_penalty_expire(&penalty, now_ms));
    }
    for (int i = 0; i < 12; i++)
        router_penalty_credit(&penalty);
    assert_true(router_penalty_charge(&penalty, ROUTER_FAULT_WRONG_VALUES, true, now_ms));
    assert_true(router_penalty_expire(&penalty, now_ms + ROUTER_FIRST_PENALTY_MS));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(frequent_errors_bring_a_penalty_and_rare_ones_never_do),
        cmocka_unit_test(penalties_double_up_to_a_limit_until_the_record_is_clean),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
