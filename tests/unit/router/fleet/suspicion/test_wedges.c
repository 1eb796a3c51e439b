#include "router/fleet/suspicion/wedges.h"

#include "tests/support/unit.h"

static const struct foreign_limits limits = {.stall_ms = 10000};

struct scene {
    struct foreign_wedges wedges;
    int64_t now_ms;
    int64_t penalty_ends_ms;
    bool is_needed;
    uint32_t incident_count, reported_count;
};

/* Lets the time pass, and then finds so many wedged. Returns the penalty that begins. */
static int64_t wedge_after(struct scene *scene, int64_t wait_ms, uint32_t count)
{
    struct foreign_reproach reproach = {0};
    for (int64_t left_ms = wait_ms - 250; left_ms >= 0; left_ms -= 250) {
        assert_int_equal(reproach.penalty_ms, 0);
        scene->now_ms += 250;
        reproach = foreign_wedges_step(&scene->wedges, &limits, left_ms == 0 ? count : 0,
                                       scene->now_ms < scene->penalty_ends_ms, !scene->is_needed,
                                       scene->now_ms);
        scene->incident_count += reproach.reported_count > 0;
        scene->reported_count += reproach.reported_count;
    }
    if (reproach.penalty_ms > 0)
        scene->penalty_ends_ms = scene->now_ms + reproach.penalty_ms;
    return reproach.penalty_ms;
}

TEST(three_bring_a_penalty_and_each_relapse_doubles_it)
{
    struct scene scene = {0};
    assert_int_equal(wedge_after(&scene, 60000, 1), 0);
    assert_int_equal(wedge_after(&scene, 200000, 1), 0);
    assert_int_equal(wedge_after(&scene, 200000, 1), 60000);
    assert_int_equal(wedge_after(&scene, 5000, 9), 0);
    const int64_t minutes[] = {2, 4, 8, 16, 16};
    for (size_t i = 0; i < COUNT_OF(minutes); i++)
        assert_int_equal(wedge_after(&scene, scene.penalty_ends_ms - scene.now_ms + 20000, 1),
                         minutes[i] * 60000);
}

TEST(five_good_minutes_clear_the_record)
{
    struct scene scene = {0};
    assert_int_equal(wedge_after(&scene, 60000, 3), 60000);
    assert_int_equal(wedge_after(&scene, 361000, 2), 0);
    assert_int_equal(wedge_after(&scene, 301000, 2), 0);
    assert_int_equal(wedge_after(&scene, 1000, 1), 60000);
}

TEST(a_worker_that_is_needed_is_only_reported_and_not_at_every_request)
{
    struct scene scene = {.now_ms = 1000000, .is_needed = true};
    for (int i = 0; i < 100; i++)
        assert_int_equal(wedge_after(&scene, 250, 1), 0);
    wedge_after(&scene, 10000, 0);
    assert_int_equal(scene.reported_count, 100);
    assert_int_equal(scene.incident_count, 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(three_bring_a_penalty_and_each_relapse_doubles_it),
        cmocka_unit_test(five_good_minutes_clear_the_record),
        cmocka_unit_test(a_worker_that_is_needed_is_only_reported_and_not_at_every_request),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
