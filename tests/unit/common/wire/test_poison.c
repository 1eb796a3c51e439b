#include "tests/support/unit.h"

#include "common/base/random.h"
#include "common/wire/poison.h"

#define HOUR_MS INT64_C(3600000)
#define SHARED WIRE_SUSPECT
#define ALONE (WIRE_SUSPECT | WIRE_FAILED_ALONE)
#define BODY 7

static uint64_t failure_count;

static struct poison_case fail_with(struct poison_list *list, uint64_t hash, uint8_t flags,
                                    int64_t now_ms)
{
    poison_note_failure(list, ++failure_count, now_ms);
    return poison_charge(list, hash, failure_count, flags, now_ms);
}

/* After one failure that it shared. */
static int count_failures_alone(struct poison_list *list, uint64_t hash, uint8_t flags,
                                int64_t now_ms)
{
    assert_false(fail_with(list, hash, SHARED | flags, now_ms).is_likely);
    int count = 1;
    while (!fail_with(list, hash, ALONE | flags, now_ms).is_poison && count < 100)
        count++;
    return count;
}

TEST(the_likelier_chance_is_the_more_failures_it_takes)
{
    struct poison_list *list = poison_create();
    assert_int_equal(count_failures_alone(list, 1, 0, 0), 2);
    assert_int_equal(count_failures_alone(list, 2, WIRE_KILLED, 0), 4);
    assert_int_equal(count_failures_alone(list, 3, WIRE_UNSTEADY, 0), 8);
    assert_int_equal(count_failures_alone(list, 4, WIRE_LATE, 0), 4);
    assert_int_equal(count_failures_alone(list, 5, WIRE_LATE | WIRE_UNSTEADY, 0), 32);
    poison_destroy(list);
}

TEST(failures_without_it_excuse_a_request_for_a_minute)
{
    struct poison_list *list = poison_create();
    poison_note_failure(list, ++failure_count, 0);
    poison_note_failure(list, failure_count, 0);
    assert_int_equal(count_failures_alone(list, 1, 0, 0), 2);
    fail_with(list, BODY, SHARED, 0);
    assert_true(poison_is_unsteady(list, 2, failure_count + 1, 0));
    assert_false(poison_is_unsteady(list, 2, failure_count, 0));
    assert_false(poison_is_unsteady(list, BODY, failure_count + 1, 0));
    assert_int_equal(count_failures_alone(list, 2, 0, 59999), 8);
    assert_int_equal(count_failures_alone(list, 3, 0, 60000), 2);
    poison_destroy(list);
}

TEST(one_poison_is_no_excuse_for_the_next)
{
    struct poison_list *list = poison_create();
    for (uint64_t hash = 1; hash <= 50; hash++)
        assert_int_equal(count_failures_alone(list, hash, 0, 0), 2);
    poison_destroy(list);
}

TEST(shared_failures_raise_suspicion_and_prove_nothing)
{
    struct poison_list *list = poison_create();
    assert_int_equal(fail_with(list, 1, SHARED, 0).suspicion, SUSPICION_ISOLATED);
    for (int count = 1; count < 50; count++)
        assert_int_equal(fail_with(list, 1, SHARED | WIRE_UNSTEADY, 0).suspicion,
                         SUSPICION_ISOLATED);
    for (int count = 1; count < 50; count++) {
        struct poison_case record = fail_with(list, BODY, SHARED | WIRE_KILLED, 60000);
        assert_int_equal(record.suspicion, MIN_OF(count, SUSPICION_ISOLATED_LONG));
        assert_false(record.is_likely);
    }
    poison_destroy(list);
}

TEST(copies_of_a_body_in_one_failure_count_once_and_a_witness_convicts_nobody)
{
    struct poison_list *list = poison_create();
    fail_with(list, BODY, ALONE, 0);
    for (int copy = 0; copy < 10; copy++)
        assert_false(poison_charge(list, BODY, failure_count, ALONE, 0).is_poison);
    for (int count = 0; count < 10; count++)
        poison_witness(list, BODY, ++failure_count, ALONE, 0);
    assert_false(poison_look_up(list, BODY, 0).is_poison);
    poison_destroy(list);
}

TEST(a_case_is_dropped_an_hour_after_its_last_failure)
{
    struct poison_list *list = poison_create();
    uint64_t hash = poison_hash((struct tenant){0}, STR("{\"prompt\":\"a\"}"));
    assert_true(poison_is_empty(list, 0));
    fail_with(list, hash, ALONE, 0);
    fail_with(list, hash, ALONE, HOUR_MS - 1);
    uint64_t other_body = poison_hash((struct tenant){0}, STR("{\"prompt\":\"b\"}"));
    uint64_t other_tenant = poison_hash(tenant_of_key(STR("k")), STR("{\"prompt\":\"a\"}"));
    assert_int_equal(poison_look_up(list, other_body, HOUR_MS).suspicion, SUSPICION_NONE);
    assert_int_equal(poison_look_up(list, other_tenant, HOUR_MS).suspicion, SUSPICION_NONE);
    assert_true(poison_look_up(list, hash, 2 * HOUR_MS - 2).is_poison);
    assert_false(poison_look_up(list, hash, 2 * HOUR_MS - 1).is_poison);
    assert_false(poison_is_empty(list, 2 * HOUR_MS - 2));
    assert_true(poison_is_empty(list, 2 * HOUR_MS - 1));
    assert_false(fail_with(list, hash, ALONE, 2 * HOUR_MS).is_poison);
    poison_destroy(list);
}

TEST(a_full_list_forgets_the_oldest)
{
    struct poison_list *list = poison_create();
    const int64_t count = 50000;
    for (int64_t i = 0; i < count; i++)
        fail_with(list, random_at(1, (uint64_t)i), ALONE, i);
    for (int64_t i = 0; i < 500; i++) {
        assert_false(poison_look_up(list, random_at(1, (uint64_t)i), count).is_likely);
        assert_true(poison_look_up(list, random_at(1, (uint64_t)(count - 1 - i)), count).is_likely);
    }
    poison_destroy(list);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_likelier_chance_is_the_more_failures_it_takes),
        cmocka_unit_test(failures_without_it_excuse_a_request_for_a_minute),
        cmocka_unit_test(one_poison_is_no_excuse_for_the_next),
        cmocka_unit_test(shared_failures_raise_suspicion_and_prove_nothing),
        cmocka_unit_test(copies_of_a_body_in_one_failure_count_once_and_a_witness_convicts_nobody),
        cmocka_unit_test(a_case_is_dropped_an_hour_after_its_last_failure),
        cmocka_unit_test(a_full_list_forgets_the_oldest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
