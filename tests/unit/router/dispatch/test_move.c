#include "router/dispatch/move.h"

#include "common/base/macros.h"
#include "tests/support/unit.h"

#define MAX_WORKERS 1000
#define NOW_MS 1000000
#define TARGET(...) ((struct router_target){.candidate.eligible = true, __VA_ARGS__})

static struct router_target workers[MAX_WORKERS];
static size_t look_count;

static struct router_target look(const void *context, size_t index)
{
    (void)context;
    look_count++;
    return workers[index];
}

static size_t choose(const struct router_stay *stay, size_t count)
{
    return router_move_choose(stay, &(struct router_targets){count, look, NULL, look_count});
}

static bool would_take(const struct router_stay *stay, struct router_target target)
{
    workers[0] = target;
    return choose(stay, 1) == 0;
}

static struct router_stay slowed(void)
{
    return (struct router_stay){
        .seen = {.is_movable = true, .stayed_ms = 60000, .made_tokens = 20, .fresh_tokens = 20},
        .demand = {.prompt_tokens = 1000},
        .worker = {.slowdown = 3},
        .now_ms = NOW_MS,
    };
}

static struct router_stay queued(int64_t stayed_ms)
{
    return (struct router_stay){
        .seen = {.is_queued = true, .is_movable = true, .stayed_ms = stayed_ms},
        .now_ms = NOW_MS,
        .deadline_ms = NOW_MS,
    };
}

TEST(a_stream_leaves_a_slow_worker_only_if_that_saves_time)
{
    struct router_stay stay = slowed();
    assert_int_equal(router_move_judge(&stay), ROUTER_URGE_LEAVE_SLOW);
    stay.demand.max_tokens = 30;
    assert_int_equal(router_move_judge(&stay), ROUTER_URGE_STAY);
    stay.demand = (struct router_demand){.prompt_tokens = 100000};
    assert_int_equal(router_move_judge(&stay), ROUTER_URGE_STAY);
    stay.seen.fresh_tokens = 0; /* the prompt is still to do here too */
    assert_int_equal(router_move_judge(&stay), ROUTER_URGE_LEAVE_SLOW);
    stay.worker.slowdown = 1;
    assert_int_equal(router_move_judge(&stay), ROUTER_URGE_STAY);
}

TEST(a_slow_worker_is_left_only_for_a_sound_exact_one_with_room)
{
    struct router_stay stay = slowed();
    assert_true(would_take(&stay, TARGET(.candidate.in_flight = 4, .full_at = 5)));
    assert_false(would_take(&stay, TARGET(.candidate.in_flight = 4, .full_at = 4)));
    assert_false(would_take(&stay, TARGET(.candidate.slowdown = 1.5F)));
    assert_false(would_take(&stay, TARGET(.is_inexact = true)));
    assert_false(would_take(&stay, TARGET(.candidate.load.waiting = 1)));
    assert_false(would_take(&stay, TARGET(.candidate.load.prompt_tokens = 2000)));
    assert_false(would_take(&stay, (struct router_target){0}));
    assert_int_equal(choose(&stay, 0), ROUTER_NO_CHOICE);
}

TEST(a_request_that_the_policy_would_send_to_the_slow_worker_stays_there)
{
    struct router_stay stay = slowed();
    for (stay.worker.in_flight = 0; stay.worker.in_flight < 50; stay.worker.in_flight++) {
        for (uint32_t load = 0; load < 200; load++) {
            struct router_target target = TARGET(.candidate.in_flight = load);
            if (router_policy_cost(&stay.worker) <= router_policy_cost(&target.candidate) + 2)
                assert_false(would_take(&stay, target));
        }
    }
}

TEST(a_queued_request_grows_more_patient_with_each_move_and_then_times_out)
{
    struct router_stay stay = queued(ROUTER_MOVE_PATIENCE_MS);
    assert_int_equal(router_move_judge(&stay), ROUTER_URGE_LEAVE_QUEUE);
    stay.move_count = 1;
    assert_int_equal(router_move_judge(&stay), ROUTER_URGE_STAY);
    stay.seen.stayed_ms *= 2;
    assert_int_equal(router_move_judge(&stay), ROUTER_URGE_LEAVE_QUEUE);
    stay.seen.is_movable = false;
    assert_int_equal(router_move_judge(&stay), ROUTER_URGE_STAY);
    stay.now_ms++;
    assert_int_equal(router_move_judge(&stay), ROUTER_URGE_TIME_OUT);
}

TEST(a_queued_request_waits_longer_for_a_long_cached_prefix)
{
    struct router_stay stay = queued(4999);
    stay.cached_tokens = 20000;
    assert_int_equal(router_move_judge(&stay), ROUTER_URGE_STAY);
    stay.seen.stayed_ms++;
    assert_int_equal(router_move_judge(&stay), ROUTER_URGE_LEAVE_QUEUE);
    stay = queued(10000);
    stay.cached_tokens = UINT32_MAX;
    assert_int_equal(router_move_judge(&stay), ROUTER_URGE_LEAVE_QUEUE);
}

TEST(a_queued_request_takes_a_worse_worker_only_after_a_longer_wait)
{
    const struct router_target worse[] = {TARGET(.is_inexact = true),
                                          TARGET(.candidate.slowdown = 5),
                                          TARGET(.candidate.in_flight = 1, .full_at = 1)};
    struct router_stay early = queued(1000);
    struct router_stay late = queued(10000);
    for (size_t i = 0; i < COUNT_OF(worse); i++) {
        assert_false(would_take(&early, worse[i]));
        assert_true(would_take(&late, worse[i]));
    }
    workers[0] = worse[0];
    workers[1] = TARGET(.candidate.in_flight = 30);
    for (int i = 0; i < 8; i++)
        assert_int_equal(choose(&late, 2), 1);
}

TEST(a_worker_takes_moves_at_a_bounded_rate)
{
    struct router_stay stay = queued(1000);
    workers[0] = TARGET();
    size_t taken = 0;
    for (; stay.now_ms <= NOW_MS + 100 * ROUTER_MOVE_INTERVAL_MS; stay.now_ms++)
        for (; choose(&stay, 1) == 0; taken++)
            workers[0].booked_ms = router_move_book(workers[0].booked_ms, stay.now_ms);
    assert_int_equal(taken, ROUTER_MOVE_BURST + 100);
}

TEST(a_search_among_a_thousand_looks_at_a_few_and_in_time_finds_the_one)
{
    struct router_stay stay = queued(1000);
    memset(workers, 0, sizeof(workers));
    workers[613] = TARGET();
    size_t searches = 1;
    for (look_count = 0; choose(&stay, MAX_WORKERS) != 613; searches++)
        assert_true(searches < 1000);
    assert_int_equal(look_count, 16 * searches);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stream_leaves_a_slow_worker_only_if_that_saves_time),
        cmocka_unit_test(a_slow_worker_is_left_only_for_a_sound_exact_one_with_room),
        cmocka_unit_test(a_request_that_the_policy_would_send_to_the_slow_worker_stays_there),
        cmocka_unit_test(a_queued_request_grows_more_patient_with_each_move_and_then_times_out),
        cmocka_unit_test(a_queued_request_waits_longer_for_a_long_cached_prefix),
        cmocka_unit_test(a_queued_request_takes_a_worse_worker_only_after_a_longer_wait),
        cmocka_unit_test(a_worker_takes_moves_at_a_bounded_rate),
        cmocka_unit_test(a_search_among_a_thousand_looks_at_a_few_and_in_time_finds_the_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
