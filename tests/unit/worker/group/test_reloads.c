#include "tests/support/unit.h"

#include "common/base/macros.h"
#include "worker/group/reloads.h"

#define UNIT_MS INT64_C(2000)
#define EXPECTED 7

/* Takes a verdict now, and returns the wait for the reload, by which it moves the clock on. */
static int64_t strike(struct reloads *reloads, int64_t *now_ms)
{
    reloads_strike(reloads, *now_ms);
    int64_t wait_ms = reloads_due_ms(reloads) - *now_ms;
    *now_ms += wait_ms;
    return wait_ms;
}

static void serve(struct reloads *reloads, int64_t *now_ms, int64_t duration_ms)
{
    reloads_note_ready(reloads, *now_ms);
    assert_false(reloads_is_in_doubt(reloads) || reloads_is_set_aside(reloads));
    *now_ms += duration_ms;
}

TEST(a_group_that_is_still_wrong_is_set_aside_for_longer_each_time)
{
    const int64_t waits_s[] = {0, 2, 4, 8, 16, 32, 64, 128, 256, 512, 600};
    struct reloads reloads = {.stall_timeout_ms = UNIT_MS};
    int64_t now_ms = 1;
    for (size_t i = 0; i < 100; i++) {
        assert_int_equal(strike(&reloads, &now_ms),
                         waits_s[MIN_OF(i, COUNT_OF(waits_s) - 1)] * 1000);
        assert_int_equal(reloads_is_set_aside(&reloads), i > 0);
    }
}

TEST(a_fault_that_keeps_coming_back_soon_has_the_longest_wait)
{
    struct reloads reloads = {.stall_timeout_ms = UNIT_MS};
    int64_t now_ms = 1;
    for (int i = 0; i < 20; i++) {
        serve(&reloads, &now_ms, RELOADS_FORGIVEN_AFTER * UNIT_MS - 1);
        int64_t wait_ms = strike(&reloads, &now_ms);
        assert_int_equal(reloads_is_set_aside(&reloads), i >= 2);
        assert_true(i < 12 || wait_ms == RELOADS_MAX_DELAY * UNIT_MS);
    }
}

TEST(rare_faults_never_add_up)
{
    struct reloads reloads = {.stall_timeout_ms = UNIT_MS};
    int64_t now_ms = 1;
    for (int i = 0; i < 20; i++) {
        serve(&reloads, &now_ms, RELOADS_FORGIVEN_AFTER * UNIT_MS);
        assert_int_equal(strike(&reloads, &now_ms), 0);
    }
}

TEST(an_endless_dispute_has_a_bounded_number_of_reloads)
{
    struct reloads reloads = {.stall_timeout_ms = UNIT_MS};
    int count = 0;
    int64_t now_ms = 1;
    for (; now_ms < 10000 * UNIT_MS; now_ms += UNIT_MS) {
        assert_true(reloads_dispute(&reloads, EXPECTED, now_ms));
        if (now_ms >= reloads_due_ms(&reloads)) {
            reloads_strike(&reloads, now_ms);
            count++;
        }
    }
    assert_int_equal(count, RELOADS_MAX_DISPUTED);

    now_ms = reloads_due_ms(&reloads);
    assert_false(reloads_is_disputed(&reloads, now_ms));
    serve(&reloads, &now_ms, UNIT_MS);
    assert_false(reloads_dispute(&reloads, EXPECTED, now_ms));
    now_ms += UNIT_MS * RELOADS_FORGIVEN_AFTER * reloads.strikes;
    assert_true(reloads_dispute(&reloads, EXPECTED, now_ms));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_group_that_is_still_wrong_is_set_aside_for_longer_each_time),
        cmocka_unit_test(a_fault_that_keeps_coming_back_soon_has_the_longest_wait),
        cmocka_unit_test(rare_faults_never_add_up),
        cmocka_unit_test(an_endless_dispute_has_a_bounded_number_of_reloads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
