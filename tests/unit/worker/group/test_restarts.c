#include "tests/support/unit.h"

#include "common/base/macros.h"
#include "worker/group/restarts.h"

TEST(delays_double_up_to_a_cap_and_then_the_budget_ends)
{
    const int64_t expected_ms[] = {0, 250, 500, 1000, 2000, 4000, 8000, 8000};
    struct restarts restarts = {.budget = COUNT_OF(expected_ms)};
    int64_t delay_ms;
    for (size_t i = 0; i < COUNT_OF(expected_ms); i++) {
        assert_true(restarts_allow(&restarts, false, &delay_ms));
        assert_int_equal(delay_ms, expected_ms[i]);
    }
    restarts_note_service(&restarts, RESTARTS_FORGIVEN_AFTER_MS - 1);
    assert_false(restarts_allow(&restarts, false, &delay_ms));
    restarts_note_service(&restarts, RESTARTS_FORGIVEN_AFTER_MS);
    assert_true(restarts_allow(&restarts, false, &delay_ms));
    assert_int_equal(delay_ms, 0);
}

TEST(any_number_of_poisonous_requests_fits_a_budget_of_one)
{
    struct restarts restarts = {.budget = 1};
    int64_t delay_ms;
    for (int request = 0; request < 20; request++) {
        restarts.has_served = true;
        assert_true(restarts_allow(&restarts, false, &delay_ms));
        assert_true(restarts_allow(&restarts, true, &delay_ms));
        assert_true(restarts_allow(&restarts, true, &delay_ms));
    }
    assert_true(restarts_allow(&restarts, false, &delay_ms));
    assert_false(restarts_allow(&restarts, false, &delay_ms));
}

TEST(a_group_that_serves_nothing_cannot_blame_requests_for_ever)
{
    struct restarts restarts = {.budget = 2};
    int64_t delay_ms;
    for (int request = 0; request < 2; request++) {
        assert_true(restarts_allow(&restarts, false, &delay_ms));
        assert_true(restarts_allow(&restarts, true, &delay_ms));
    }
    assert_false(restarts_allow(&restarts, false, &delay_ms));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(delays_double_up_to_a_cap_and_then_the_budget_ends),
        cmocka_unit_test(any_number_of_poisonous_requests_fits_a_budget_of_one),
        cmocka_unit_test(a_group_that_serves_nothing_cannot_blame_requests_for_ever),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
