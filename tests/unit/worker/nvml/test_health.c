#include "tests/support/unit.h"
#include "worker/nvml/health.h"

static void assert_summary(const struct health_reading *reading, const struct health_xids *xids,
                           const char *expected)
{
    struct buffer text = {0};
    health_write_summary(&text, reading, xids);
    assert_string_equal(text.data, expected);
    buffer_free(&text);
}

TEST(a_flood_of_one_xid_hides_no_other_and_old_ones_go)
{
    struct health_reading unknown = health_unknown("");
    struct health_xids xids = {0};
    health_note_xid(&xids, (struct health_xid){.number = 79, .at_ms = 1});
    for (int64_t at_ms = 2; at_ms < 100; at_ms++)
        health_note_xid(&xids, (struct health_xid){.number = 13, .at_ms = at_ms});
    assert_summary(&unknown, &xids, "Xid 79; Xid 13");
    health_expire_xids(&xids, HEALTH_XID_AGE_MS + 99);
    assert_summary(&unknown, &xids, "Xid 13");
    health_expire_xids(&xids, HEALTH_XID_AGE_MS + 100);
    assert_summary(&unknown, &xids, "nothing is known");

    for (uint64_t number = 1; number <= HEALTH_KEPT_XIDS + 2; number++)
        health_note_xid(&xids, (struct health_xid){.number = number});
    assert_int_equal(xids.count, HEALTH_KEPT_XIDS);
    assert_int_equal(xids.all[0].number, 3);
}

TEST(having_no_work_is_not_throttling_and_a_new_reason_is_shown_by_its_bit)
{
    struct health_reading reading = health_unknown("");
    reading.figures[HEALTH_THROTTLE_REASONS] = 0x1;
    assert_summary(&reading, &(struct health_xids){0}, "not throttled");
    reading.figures[HEALTH_THROTTLE_REASONS] = 0x1 | 0x20 | 0x80 | 0x400 | 0x800;
    assert_summary(&reading, &(struct health_xids){0},
                   "throttled (sw_thermal, hw_power_brake, reliability, bit_11)");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_flood_of_one_xid_hides_no_other_and_old_ones_go),
        cmocka_unit_test(having_no_work_is_not_throttling_and_a_new_reason_is_shown_by_its_bit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
