#include "router/dispatch/policy.h"

#include "common/base/macros.h"
#include "common/base/random.h"
#include "tests/support/unit.h"

#define MAX_WORKERS 1000
#define WARM_UP_MS 30000
#define WORKER(...) ((struct router_candidate){__VA_ARGS__})
#define TIE 2

static struct router_candidate workers[MAX_WORKERS];
static struct router_question question;
static struct router_ring ring;
static size_t look_count;

static struct router_candidate look(const void *context, size_t index)
{
    (void)context;
    look_count++;
    return workers[index];
}

static void make_fleet(enum router_policy policy, size_t count)
{
    uint64_t hashes[MAX_WORKERS];
    for (size_t i = 0; i < count; i++) {
        hashes[i] = random_at(7, i);
        workers[i] = WORKER(.eligible = true, .age_ms = WARM_UP_MS);
    }
    router_ring_free(&ring);
    ring = router_ring_build(hashes, count);
    question =
        (struct router_question){policy, count, look, .ring = &ring, .warm_up_ms = WARM_UP_MS};
}

static size_t choose_for(uint64_t prefix, uint64_t conversation)
{
    question.affinity =
        (struct router_affinity){prefix ? random_at(1, prefix) : 0, random_at(2, conversation), 0};
    struct router_choice choice = router_policy_choose(&question);
    question.turn += 1 + choice.skipped_turns;
    return choice.index;
}

static size_t choose(void)
{
    return choose_for(0, 0);
}

static size_t least_loaded(struct router_candidate first, struct router_candidate second)
{
    make_fleet(ROUTER_LEAST_LOAD, 2);
    first.eligible = second.eligible = true;
    workers[0] = first;
    workers[1] = second;
    size_t choice = choose();
    return choice == choose() ? choice : TIE;
}

TEST(the_only_eligible_worker_is_found_even_if_shunned)
{
    for (int policy = ROUTER_LEAST_LOAD; policy <= ROUTER_CACHE_AWARE; policy++) {
        make_fleet((enum router_policy)policy, 0);
        assert_int_equal(choose_for(1, 1), ROUTER_NO_CHOICE);
        make_fleet((enum router_policy)policy, MAX_WORKERS);
        memset(workers, 0, sizeof(workers));
        assert_int_equal(choose_for(1, 1), ROUTER_NO_CHOICE);
        workers[613] = WORKER(.eligible = true, .shunned = true);
        assert_int_equal(choose_for(1, 1), 613);
        for (size_t i = 0; i < MAX_WORKERS; i++)
            workers[i] =
                WORKER(.eligible = true, .shunned = i != 27, .in_flight = i == 27 ? 99 : 0);
        assert_int_equal(choose_for(1, 1), 27);
    }
}

TEST(every_kind_of_load_counts)
{
    assert_int_equal(least_loaded(WORKER(.in_flight = 2), WORKER(.in_flight = 1)), 1);
    assert_int_equal(least_loaded(WORKER(.in_flight = 2), WORKER(.load.others = 3)), 0);
    assert_int_equal(
        least_loaded(WORKER(.in_flight = 4, .load.waiting = 2), WORKER(.in_flight = 5)), 1);
    assert_int_equal(
        least_loaded(WORKER(.in_flight = 4, .load.kv_usage = 1), WORKER(.in_flight = 7)), 1);
}

TEST(a_roomy_cache_makes_no_difference)
{
    assert_int_equal(least_loaded(WORKER(.load.kv_usage = 0.4F), WORKER(.load.kv_usage = 0)), TIE);
}

TEST(turns_are_even_whatever_lies_between_the_equals)
{
    static const size_t expected[2][5] = {{30, 0, 0, 30, 0}, {20, 0, 20, 20, 0}};
    for (int policy = ROUTER_LEAST_LOAD; policy <= ROUTER_ROUND_ROBIN; policy++) {
        make_fleet((enum router_policy)policy, 5);
        workers[1].eligible = workers[4].eligible = false;
        workers[2].in_flight = 9;
        size_t shares[5] = {0};
        for (int turn = 0; turn < 60; turn++)
            shares[choose()]++;
        assert_memory_equal(shares, expected[policy], sizeof(shares));
    }
}

TEST(a_prefix_has_one_home_and_only_a_lost_workers_prefixes_move)
{
    make_fleet(ROUTER_CACHE_AWARE, 8);
    size_t shares[8] = {0};
    for (uint64_t prefix = 1; prefix <= 8000; prefix++) {
        workers[3].eligible = true;
        size_t home = choose_for(prefix, 1);
        shares[home]++;
        assert_int_equal(choose_for(prefix, 2), home);
        workers[3].eligible = false;
        assert_true((choose_for(prefix, 1) == home) == (home != 3));
    }
    for (size_t i = 0; i < COUNT_OF(shares); i++)
        assert_in_range(shares[i], 750, 1250);
}

TEST(one_popular_prefix_loads_no_worker_past_the_bound)
{
    static const size_t counts[] = {2, 4, 16, MAX_WORKERS};
    for (size_t c = 0; c < COUNT_OF(counts); c++) {
        make_fleet(ROUTER_CACHE_AWARE, counts[c]);
        for (uint64_t user = 0; user < 40 * counts[c]; user++)
            workers[choose_for(1, user)].in_flight++;
        for (size_t i = 0; i < counts[c]; i++)
            assert_in_range(workers[i].in_flight, 1, counts[c] > 16 ? 60 : 51);
    }
}

TEST(conversations_under_a_popular_prefix_keep_their_workers)
{
    make_fleet(ROUTER_CACHE_AWARE, 16);
    size_t homes[640];
    for (size_t user = 0; user < COUNT_OF(homes); user++)
        workers[homes[user] = choose_for(1, user)].in_flight++;
    size_t returns = 0;
    for (size_t user = 0; user < COUNT_OF(homes); user++) {
        workers[homes[user]].in_flight--;
        size_t next = choose_for(1, user);
        workers[next].in_flight++;
        returns += next == homes[user];
    }
    assert_in_range(returns, COUNT_OF(homes) * 3 / 4, COUNT_OF(homes));
}

TEST(a_retry_leaves_the_worker_that_affinity_points_at)
{
    make_fleet(ROUTER_CACHE_AWARE, 4);
    size_t home = choose_for(5, 5);
    workers[home].shunned = true;
    assert_int_not_equal(choose_for(5, 5), home);
}

TEST(a_new_worker_grows_into_its_share_under_every_policy)
{
    for (int policy = ROUTER_LEAST_LOAD; policy <= ROUTER_CACHE_AWARE; policy++) {
        size_t shares[3] = {0};
        for (size_t stage = 0; stage < COUNT_OF(shares); stage++) {
            make_fleet((enum router_policy)policy, 4);
            workers[0].age_ms = (int64_t)stage * WARM_UP_MS * 9 / 20;
            for (uint64_t request = 1; request <= 4000; request++)
                shares[stage] += choose_for(request, request) == 0;
        }
        assert_in_range(shares[0], 50, 200);
        assert_in_range(shares[1], 400, 750);
        assert_in_range(shares[2], 800, 1200);
    }
}

TEST(workers_that_start_together_need_no_warming)
{
    assert_true(router_policy_warmth(0, 2000, WARM_UP_MS) == 1);
    assert_true(router_policy_warmth(0, 2000, 0) == 1);
    assert_true(router_policy_warmth(0, 60000, WARM_UP_MS) < 0.11);
}

TEST(a_choice_among_a_thousand_looks_at_a_few)
{
    for (int policy = ROUTER_LEAST_LOAD; policy <= ROUTER_CACHE_AWARE; policy++) {
        make_fleet((enum router_policy)policy, MAX_WORKERS);
        look_count = 0;
        for (uint64_t request = 1; request <= 5000; request++)
            workers[choose_for(request % 50, request)].in_flight++;
        assert_in_range(look_count, 5000, 5000 * 24);
    }
}

TEST(a_slow_worker_gets_nothing_while_others_are_idle_and_a_share_under_load)
{
    for (int policy = ROUTER_LEAST_LOAD; policy <= ROUTER_CACHE_AWARE; policy++) {
        make_fleet((enum router_policy)policy, 2);
        workers[0].slowdown = 3;
        workers[1].age_ms = 0;
        workers[1].load.kv_usage = 1;
        for (uint64_t request = 1; request <= 100; request++)
            assert_int_equal(choose_for(request, request), 1);

        workers[1] = WORKER(.eligible = true, .age_ms = WARM_UP_MS);
        for (uint64_t request = 1; request <= 400; request++)
            workers[choose_for(request, request)].in_flight++;
        assert_in_range(workers[0].in_flight, 80, 100);

        workers[0].in_flight = 999;
        workers[1].eligible = false;
        assert_int_equal(choose_for(1, 1), 0);
    }
}

TEST(a_small_request_takes_even_a_cold_worker_before_one_with_a_long_prompt)
{
    for (int policy = ROUTER_LEAST_LOAD; policy <= ROUTER_CACHE_AWARE; policy++) {
        make_fleet((enum router_policy)policy, 2);
        workers[0].in_flight = 1;
        workers[0].load.prompt_tokens = 600;
        workers[1].age_ms = 0;
        question.prompt_tokens = 100;
        for (uint64_t request = 1; request <= 100; request++)
            assert_int_equal(choose_for(request, request), 1);
    }
}

TEST(a_long_prompt_waits_where_its_prefix_is_being_computed)
{
    make_fleet(ROUTER_CACHE_AWARE, 2);
    question.prompt_tokens = 4000;
    size_t home = choose_for(1, 1);
    workers[home].in_flight = 1;
    workers[home].load.prompt_tokens = 4000;
    assert_int_equal(choose_for(1, 2), home);
    workers[home].load.prompt_tokens = 8000;
    assert_int_not_equal(choose_for(1, 2), home);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_only_eligible_worker_is_found_even_if_shunned),
        cmocka_unit_test(every_kind_of_load_counts),
        cmocka_unit_test(a_roomy_cache_makes_no_difference),
        cmocka_unit_test(turns_are_even_whatever_lies_between_the_equals),
        cmocka_unit_test(a_prefix_has_one_home_and_only_a_lost_workers_prefixes_move),
        cmocka_unit_test(one_popular_prefix_loads_no_worker_past_the_bound),
        cmocka_unit_test(conversations_under_a_popular_prefix_keep_their_workers),
        cmocka_unit_test(a_retry_leaves_the_worker_that_affinity_points_at),
        cmocka_unit_test(a_new_worker_grows_into_its_share_under_every_policy),
        cmocka_unit_test(workers_that_start_together_need_no_warming),
        cmocka_unit_test(a_choice_among_a_thousand_looks_at_a_few),
        cmocka_unit_test(a_slow_worker_gets_nothing_while_others_are_idle_and_a_share_under_load),
        cmocka_unit_test(a_small_request_takes_even_a_cold_worker_before_one_with_a_long_prompt),
        cmocka_unit_test(a_long_prompt_waits_where_its_prefix_is_being_computed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
