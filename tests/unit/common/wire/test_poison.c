#include "tests/support/unit.h"

#include "common/base/random.h"
#include "common/wire/poison.h"

#define HOUR_MS INT64_C(3600000)

TEST(strikes_add_up_and_are_forgotten_an_hour_after_the_last)
{
    struct poison_list *list = poison_create();
    uint64_t hash = poison_hash((struct tenant){0}, STR("{\"prompt\":\"a\"}"));
    assert_true(poison_is_empty(list, 0));
    poison_strike(list, hash, 0);
    assert_int_equal(poison_strikes(list, hash, 0), 1);
    poison_strike(list, hash, HOUR_MS - 1);
    uint64_t other_body = poison_hash((struct tenant){0}, STR("{\"prompt\":\"b\"}"));
    uint64_t other_tenant = poison_hash(tenant_of_key(STR("k")), STR("{\"prompt\":\"a\"}"));
    assert_int_equal(poison_strikes(list, other_body, HOUR_MS), 0);
    assert_int_equal(poison_strikes(list, other_tenant, HOUR_MS), 0);
    assert_int_equal(poison_strikes(list, hash, 2 * HOUR_MS - 2), 2);
    assert_int_equal(poison_strikes(list, hash, 2 * HOUR_MS - 1), 0);
    assert_false(poison_is_empty(list, 2 * HOUR_MS - 2));
    assert_true(poison_is_empty(list, 2 * HOUR_MS - 1));
    poison_strike(list, hash, 2 * HOUR_MS);
    assert_int_equal(poison_strikes(list, hash, 2 * HOUR_MS), 1);
    poison_destroy(list);
}

TEST(a_full_list_forgets_the_oldest)
{
    struct poison_list *list = poison_create();
    const int64_t count = 50000;
    for (int64_t i = 0; i < count; i++)
        poison_strike(list, random_at(1, (uint64_t)i), i);
    for (int64_t i = 0; i < 500; i++) {
        assert_int_equal(poison_strikes(list, random_at(1, (uint64_t)i), count), 0);
        assert_int_equal(poison_strikes(list, random_at(1, (uint64_t)(count - 1 - i)), count), 1);
    }
    poison_destroy(list);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(strikes_add_up_and_are_forgotten_an_hour_after_the_last),
        cmocka_unit_test(a_full_list_forgets_the_oldest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
