#include "router/dispatch/budget.h"

#include "tests/support/unit.h"

static int spend_all(struct router_budget *budget, int64_t now_ms)
{
    int count = 0;
    while (router_budget_spend(budget, now_ms))
        count++;
    return count;
}

TEST(requests_and_time_earn_retries_up_to_a_ceiling)
{
    struct router_budget budget = {0};
    assert_int_equal(spend_all(&budget, 1000000), 10);
    assert_int_equal(spend_all(&budget, 1003000), 3);
    for (int i = 0; i < 100; i++)
        router_budget_earn(&budget, 0.2);
    assert_int_equal(spend_all(&budget, 1003000), 20);
    for (int i = 0; i < 100000; i++)
        router_budget_earn(&budget, 0.2);
    assert_int_equal(spend_all(&budget, 2000000), 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(requests_and_time_earn_retries_up_to_a_ceiling),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
