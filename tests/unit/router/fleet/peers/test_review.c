#include "router/fleet/peers/review.h"

#include "common/base/macros.h"
#include "tests/support/unit.h"

#define STALL_MS 2000
#define TICK_MS 250
#define MAX_PEERS 1000

static struct peer peers[MAX_PEERS];
static size_t peer_count;
static int64_t now_ms;

static void start(size_t count)
{
    peer_count = count;
    for (size_t i = 0; i < count; i++)
        peers[i] = (struct peer){.id = i + 1, .stall_ms = STALL_MS, .presence = PEER_UP};
}

static void pass(int64_t time_ms)
{
    static struct peer *order[MAX_PEERS];
    for (int64_t end_ms = now_ms + time_ms; now_ms < end_ms;) {
        for (size_t i = 0; i < peer_count; i++)
            order[i] = &peers[i];
        peers_review(order, peer_count, now_ms += TICK_MS);
    }
}

/* A letter for each worker's answer, and a digit for its class. */
static void vote(const char *answers, const char *classes)
{
    for (size_t i = 0; answers[i]; i++) {
        peers[i].claims.answer = answers[i] == '-' ? 0 : (uint64_t)answers[i];
        peers[i].claims.probe_class = (uint64_t)(classes[i] - '0');
    }
    pass(TICK_MS);
}

static void assert_outvoted(const char *expected)
{
    char actual[16] = "";
    for (size_t i = 0; i < peer_count; i++)
        actual[i] = peers[i].is_outvoted ? 'x' : '.';
    assert_string_equal(actual, expected);
}

TEST(only_a_majority_of_three_or_more_in_one_class_outvotes)
{
    static const char *const cases[][3] = {
        {"aba", "111", ".x."},          {"baaca", "11111", "x..x."}, {"ab", "11", ".."},
        {"aabb", "1111", "...."},       {"abc", "111", "..."},       {"aabc", "1111", "...."},
        {"aaab", "1112", "...."},       {"aaab", "0000", "...."},    {"aa-", "111", "..."},
        {"aabbba", "111222", "..x..x"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        start(strlen(cases[i][0]));
        vote(cases[i][0], cases[i][1]);
        assert_outvoted(cases[i][2]);
    }
}

TEST(workers_that_are_not_ready_convict_nobody)
{
    start(3);
    peers[0].presence = peers[1].presence = PEER_AWAY;
    vote("bba", "111");
    assert_outvoted("...");
}

TEST(an_outvoted_worker_stays_out_until_it_is_right_or_the_majority_has_gone)
{
    start(3);
    vote("baa", "111");
    assert_int_equal(peers[0].vote.expected, 'a');
    peers[0].presence = PEER_AWAY;
    peers[1].presence = PEER_FAILED;
    vote("-aa", "011");
    assert_outvoted("x..");
    assert_int_equal(peers[0].vote.answer, 'b');
    peers[0].presence = PEER_UP;
    vote("caa", "111");
    assert_outvoted("x..");
    vote("aaa", "111");
    assert_outvoted("...");

    peers[1].presence = PEER_UP;
    vote("baa", "111");
    assert_outvoted("x..");
    vote("bdd", "122");
    assert_outvoted("...");
}

static void set_cost(size_t at, uint64_t hardware, float cost)
{
    peers[at].claims.hardware = hardware;
    peers[at].claims.cost = cost;
}

TEST(a_worker_that_was_always_slow_is_found_on_equal_hardware_only)
{
    start(5);
    set_cost(0, 1, 10);
    set_cost(1, 1, 15);
    set_cost(2, 1, 45);
    set_cost(3, 2, 90);
    set_cost(4, 0, 90);
    pass(STALL_MS);
    assert_true(peers[2].slowdown == 1);
    pass(2 * STALL_MS);
    for (size_t i = 0; i < peer_count; i++)
        assert_true(peers[i].slowdown == (i == 2 ? 3 : 1));
    set_cost(2, 1, 16);
    pass(TICK_MS);
    assert_true(peers[2].slowdown == 1);
}

TEST(a_slow_worker_that_gets_no_work_is_tried_again_later_each_time)
{
    start(2);
    int64_t last_ms = 0;
    for (int round = 0; round < 3; round++) {
        set_cost(0, 1, 10);
        set_cost(1, 1, 40 + (float)round);
        pass(3 * STALL_MS);
        int64_t began_ms = now_ms;
        for (int i = 0; i < 10000 && peers[1].slowdown > 1; i++) {
            set_cost(0, 1, 11 + (float)(i % 2));
            pass(TICK_MS);
        }
        assert_true(peers[1].slowdown == 1 && now_ms - began_ms > last_ms * 3 / 2);
        last_ms = now_ms - began_ms;
    }
}

TEST(when_all_of_a_models_workers_are_slow_none_is_weighed)
{
    start(3);
    peers[0].claims.slowdown = 3;
    peers[1].claims.slowdown = 8;
    pass(TICK_MS);
    assert_true(peers[0].slowdown == 3 && peers[1].slowdown == 8);
    peers[2].model = 2;
    pass(TICK_MS);
    assert_true(peers[0].slowdown == 1 && peers[1].slowdown == 1);
}

TEST(in_a_fleet_that_is_slow_all_over_a_far_slower_worker_stays_slow)
{
    start(3);
    peers[0].claims.slowdown = 3;
    peers[1].claims.slowdown = 6;
    peers[2].claims.slowdown = 30;
    pass(TICK_MS);
    assert_true(peers[0].slowdown == 1 && peers[1].slowdown == 1 && peers[2].slowdown == 10);
}

static void take_step(struct peer *peer, enum peer_source source, float step_ms)
{
    struct peer_sample sample = {source, PEER_NO_RANK, now_ms, 500, step_ms, {1, 1, 1, 1}};
    peer_slowness_take(peer->slowness, &sample, peer->stall_ms, now_ms);
}

/* The first engine has traffic unless it is slow; the second has none. Returns the canaries. */
static int run_engines(float stream_ms, float canary_ms)
{
    int canary_count = 0;
    if (peers[0].slowdown <= 1)
        take_step(&peers[0], PEER_STREAMS, stream_ms);
    for (size_t i = 0; i < peer_count; i++) {
        if (!peer_slowness_take_canary_turn(peers[i].slowness, true, peers[i].stall_ms, now_ms))
            continue;
        take_step(&peers[i], PEER_CANARY, i == 0 ? canary_ms : 100);
        canary_count++;
    }
    pass(TICK_MS);
    return canary_count;
}

static void start_engines(void)
{
    static struct peer_slowness slownesses[2];
    start(COUNT_OF(slownesses));
    for (size_t i = 0; i < peer_count; i++) {
        slownesses[i] = (struct peer_slowness){0};
        peers[i].slowness = &slownesses[i];
        peers[i].stall_ms = 10000;
    }
    for (int i = 0; i < 40; i++)
        run_engines(10, 100);
}

static void await_verdict(void)
{
    for (int i = 0; i < 40 && peers[0].slowdown == 1; i++)
        run_engines(50, 500);
    assert_true(peers[0].slowdown > 1);
}

TEST(an_engine_whose_canaries_alone_stay_slow_gets_its_traffic_back)
{
    start_engines();
    await_verdict();
    for (int64_t end_ms = now_ms + 61000; now_ms < end_ms;)
        run_engines(10, 500);
    for (int64_t end_ms = now_ms + 120000; now_ms < end_ms; run_engines(10, 500))
        assert_true(peers[0].slowdown == 1);
}

TEST(an_engine_that_stays_slow_is_tried_ever_later_and_costs_few_canaries)
{
    start_engines();
    for (int minutes = 1; minutes <= 8; minutes *= 2) {
        await_verdict();
        int64_t began_ms = now_ms;
        int canary_count = 0;
        while (peers[0].slowdown > 1 && now_ms - began_ms < 1000000)
            canary_count += run_engines(50, 500);
        assert_int_equal((now_ms - began_ms + 1000) / 60000, minutes);
        assert_true(canary_count <= 240 + 61 * (minutes - 1));
    }
}

static void fail_once(size_t at, enum peer_presence presence)
{
    peers[at].presence = presence;
    pass(1000);
    peers[at].presence = PEER_UP;
}

static int64_t time_to_return_ms(size_t at)
{
    int64_t began_ms = now_ms;
    while (peers[at].is_flapping && now_ms - began_ms < 1000000)
        pass(TICK_MS);
    return now_ms - began_ms;
}

TEST(a_worker_that_flaps_returns_later_each_time_up_to_a_limit)
{
    start(2);
    pass(TICK_MS);
    static const int64_t waits_s[] = {0, 2, 4, 8, 16, 32, 64, 128, 256, 256};
    for (size_t i = 0; i < COUNT_OF(waits_s); i++) {
        fail_once(0, PEER_FAILED);
        assert_int_equal(time_to_return_ms(0) / 1000, waits_s[i]);
        pass(1000);
    }
    pass(120000);
    fail_once(0, PEER_FAILED);
    assert_int_equal(time_to_return_ms(0), 0);
}

TEST(drains_and_failed_requests_are_no_flapping)
{
    start(2);
    for (int i = 0; i < 8; i++) {
        pass(1000);
        peers[0].presence = i % 2 ? PEER_AWAY : PEER_IN_DOUBT;
        pass(TICK_MS);
        fail_once(0, i % 2 ? PEER_FAILED : PEER_IN_DOUBT);
        assert_int_equal(time_to_return_ms(0), 0);
    }
}

TEST(the_last_capacity_is_never_kept_out)
{
    start(2);
    for (int i = 0; i < 5; i++) {
        pass(TICK_MS);
        fail_once(0, PEER_FAILED);
    }
    pass(TICK_MS);
    assert_true(peers[0].is_flapping);
    peers[0].is_needed = true;
    pass(TICK_MS);
    assert_false(peers[0].is_flapping);
    peers[0].is_needed = false;
    peers[1].presence = PEER_AWAY;
    pass(TICK_MS);
    assert_false(peers[0].is_flapping);
}

TEST(half_of_a_large_fleet_serves_when_all_of_it_flaps)
{
    start(MAX_PEERS);
    for (int turn = 0; turn < 7; turn++) {
        for (size_t i = 0; i < peer_count; i++)
            peers[i].presence = turn % 2 ? PEER_FAILED : PEER_UP;
        pass(TICK_MS);
    }
    size_t waiting_count = 0;
    for (size_t i = 0; i < peer_count; i++)
        waiting_count += peers[i].is_flapping;
    assert_int_equal(waiting_count, MAX_PEERS / 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_majority_of_three_or_more_in_one_class_outvotes),
        cmocka_unit_test(workers_that_are_not_ready_convict_nobody),
        cmocka_unit_test(an_outvoted_worker_stays_out_until_it_is_right_or_the_majority_has_gone),
        cmocka_unit_test(a_worker_that_was_always_slow_is_found_on_equal_hardware_only),
        cmocka_unit_test(a_slow_worker_that_gets_no_work_is_tried_again_later_each_time),
        cmocka_unit_test(when_all_of_a_models_workers_are_slow_none_is_weighed),
        cmocka_unit_test(in_a_fleet_that_is_slow_all_over_a_far_slower_worker_stays_slow),
        cmocka_unit_test(an_engine_whose_canaries_alone_stay_slow_gets_its_traffic_back),
        cmocka_unit_test(an_engine_that_stays_slow_is_tried_ever_later_and_costs_few_canaries),
        cmocka_unit_test(a_worker_that_flaps_returns_later_each_time_up_to_a_limit),
        cmocka_unit_test(drains_and_failed_requests_are_no_flapping),
        cmocka_unit_test(the_last_capacity_is_never_kept_out),
        cmocka_unit_test(half_of_a_large_fleet_serves_when_all_of_it_flaps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
