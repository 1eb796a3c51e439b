#include "tests/support/unit.h"

#include "common/base/clock.h"
#include "worker/server/turns.h"

#define START_NS (100 * NS_PER_S)

static struct turns turns;

static void run(struct turn *turn, enum turn_lane lane)
{
    assert_ptr_equal(turns_next(&turns, lane), turn);
    turns_begin(&turns, turn);
}

static void move_down(struct turn *turn, enum turn_lane lane)
{
    assert_true(turns_has_room(&turns, turn));
    turns_pause(&turns, turn, START_NS);
    turns_queue(&turns, turn, lane, START_NS);
}

static void start(struct turn *turn)
{
    assert_true(turns_add(&turns, turn, START_NS));
    run(turn, LANE_QUICK);
}

static void prove_costly(struct turn *turn)
{
    start(turn);
    move_down(turn, LANE_SHORT);
    run(turn, LANE_SHORT);
    move_down(turn, LANE_LONG);
}

TEST(an_urgent_task_passes_costly_ones_and_has_no_deadline)
{
    struct turn costly[2] = {0};
    struct turn urgent = {.urgent = true};
    turns_init(&turns, 2);
    prove_costly(&costly[0]);
    run(&costly[0], LANE_LONG);
    prove_costly(&costly[1]);
    assert_null(turns_next(&turns, LANE_LONG));
    prove_costly(&urgent);

    int64_t deadline_ns = START_NS + TURNS_MAX_WAIT_S * NS_PER_S;
    assert_false(turns_is_overdue(&costly[1], deadline_ns - 1));
    assert_true(turns_is_overdue(&costly[1], deadline_ns));
    assert_false(turns_is_overdue(&urgent, deadline_ns));
    run(&urgent, LANE_LONG);
}

TEST(when_too_many_wait_the_last_costly_task_makes_room)
{
    static struct turn costly[TURNS_MAX_PAUSED];
    turns_init(&turns, 2);
    for (size_t i = 0; i < COUNT_OF(costly); i++)
        prove_costly(&costly[i]);
    struct turn cheap = {0};
    start(&cheap);
    assert_false(turns_has_room(&turns, &cheap));
    assert_true(turns_has_room(&turns, &(struct turn){.urgent = true}));
    assert_null(turns_choose_refused(&turns, &(struct turn){.lane = LANE_SHORT}));
    struct turn *refused = turns_choose_refused(&turns, &cheap);
    assert_ptr_equal(refused, &costly[TURNS_MAX_PAUSED - 1]);
    turns_drop(&turns, refused);
    assert_true(turns_has_room(&turns, &cheap));
}

TEST(tasks_that_wait_for_one_compilation_take_no_room_from_it)
{
    static struct turn followers[TURNS_MAX_FOLLOWING + 1];
    turns_init(&turns, 2);
    for (size_t i = 0; i < COUNT_OF(followers); i++) {
        start(&followers[i]);
        followers[i].follows = true;
        assert_int_equal(turns_has_room(&turns, &followers[i]), i < TURNS_MAX_FOLLOWING);
        if (i < TURNS_MAX_FOLLOWING)
            turns_pause(&turns, &followers[i], START_NS);
    }
    prove_costly(&(struct turn){0});
    turns_queue(&turns, &followers[0], LANE_QUICK, START_NS);
    run(&followers[0], LANE_QUICK);
    assert_true(turns_has_room(&turns, &followers[TURNS_MAX_FOLLOWING]));
}

TEST(tenants_take_turns_for_costly_work)
{
    struct turn costly[12] = {[10].tenant = 1, [11].tenant = 1};
    turns_init(&turns, 2);
    for (size_t i = 0; i < COUNT_OF(costly); i++)
        prove_costly(&costly[i]);
    const size_t order[] = {0, 10, 1, 11, 2, 3};
    for (size_t i = 0; i < COUNT_OF(order); i++) {
        run(&costly[order[i]], LANE_LONG);
        turns_end(&turns, &costly[order[i]]);
    }
}

TEST(the_tenant_that_has_the_most_room_gives_it_up)
{
    /* They wait for an event, and so are in no lane. */
    static struct turn many[TURNS_MAX_PAUSED - 2];
    struct turn few[2] = {{.tenant = 1}, {.tenant = 1}};
    turns_init(&turns, 2);
    for (size_t i = 0; i < COUNT_OF(many); i++) {
        start(&many[i]);
        turns_pause(&turns, &many[i], START_NS);
    }
    prove_costly(&few[0]);
    prove_costly(&few[1]);
    assert_null(turns_choose_refused(&turns, &(struct turn){0}));
    for (uint64_t tenant = 1; tenant <= 2; tenant++) {
        struct turn next = {.tenant = tenant, .lane = LANE_SHORT};
        assert_ptr_equal(turns_choose_refused(&turns, &next), &many[COUNT_OF(many) - 1]);
    }

    struct turn large = {.bytes = 32 * MIB};
    turns_init(&turns, 2);
    prove_costly(&large);
    assert_false(turns_has_room(&turns, &(struct turn){.tenant = 1}));
    assert_ptr_equal(turns_choose_refused(&turns, &(struct turn){.tenant = 1}), &large);
}

TEST(a_small_task_overtakes_a_larger_one_but_not_for_ever)
{
    struct turn larger = {.bytes = 100 * KIB};
    struct turn soon = {.bytes = 100};
    struct turn late = {.bytes = 100};
    turns_init(&turns, 8);
    assert_true(turns_add(&turns, &larger, START_NS));
    assert_true(turns_add(&turns, &soon, START_NS + NS_PER_MS));
    assert_true(turns_add(&turns, &late, START_NS + NS_PER_S));
    run(&soon, LANE_QUICK);
    run(&larger, LANE_QUICK);
    run(&late, LANE_QUICK);
}

TEST(large_tasks_leave_a_place_free)
{
    struct turn large[2] = {{.bytes = MIB}, {.bytes = MIB}};
    turns_init(&turns, 2);
    start(&large[0]);
    assert_true(turns_add(&turns, &large[1], START_NS));
    assert_null(turns_next(&turns, LANE_QUICK));
    start(&(struct turn){0});
}

TEST(costly_work_keeps_to_its_share)
{
    turns_init(&turns, 2);
    int64_t now_ns = START_NS;
    assert_int_equal(turns_charge(&turns, &(struct turn){0}, NS_PER_S, now_ns), 0);
    for (int i = 0; i < 10000; i++) {
        now_ns += NS_PER_MS;
        int64_t rest_ns =
            turns_charge(&turns, &(struct turn){.lane = LANE_LONG}, NS_PER_MS, now_ns);
        assert_true(i > 200 || rest_ns == 0);
        now_ns += rest_ns;
    }
    assert_in_range(now_ns - START_NS, 19 * NS_PER_S, 20 * NS_PER_S);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_urgent_task_passes_costly_ones_and_has_no_deadline),
        cmocka_unit_test(when_too_many_wait_the_last_costly_task_makes_room),
        cmocka_unit_test(tasks_that_wait_for_one_compilation_take_no_room_from_it),
        cmocka_unit_test(tenants_take_turns_for_costly_work),
        cmocka_unit_test(the_tenant_that_has_the_most_room_gives_it_up),
        cmocka_unit_test(a_small_task_overtakes_a_larger_one_but_not_for_ever),
        cmocka_unit_test(large_tasks_leave_a_place_free),
        cmocka_unit_test(costly_work_keeps_to_its_share),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
