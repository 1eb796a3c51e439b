/* The verdicts on speed, over many seeds. */
#include "tests/support/unit.h"

#include "simulated_devices.h"

#define SEEDS 24

static void assert_findings(const struct world *world, uint32_t slow, uint32_t well,
                            uint32_t crawls)
{
    assert_int_equal(world->findings[SPEED_SLOW], slow);
    assert_int_equal(world->findings[SPEED_WELL], well);
    assert_int_equal(world->findings[SPEED_CRAWLS], crawls);
}

static void assert_named(struct world *world, enum traffic traffic, double factor)
{
    assert_true(serve_until(world, traffic, SPEED_SLOW) <= 10);
    assert_int_equal(world->last.rank, world->victim);
    assert_true(world->last.factor > factor / 1.5 && world->last.factor < factor * 1.5);
}

TEST(healthy_ranks_raise_nothing_whatever_comes_next)
{
    for (uint32_t seed = 0; seed < SEEDS; seed++) {
        struct world *world = start(seed);
        serve(world, DECODES, 7);
        serve(world, LONG_PROMPTS, 20);
        serve(world, LONE_CLIENT, 7);
        serve(world, MIXED, 60);
        /* One pause, just short of a stall. */
        world->period_ns = world->now_ns + 1.9 * SECOND;
        world->duty = (world->now_ns + 1) / world->period_ns;
        serve(world, DECODES, 7);
        assert_findings(world, 0, 0, 0);
    }
}

TEST(a_third_of_the_speed_is_named_once_and_never_learnt)
{
    for (uint32_t seed = 0; seed < SEEDS; seed++) {
        struct world *world = start(seed);
        serve(world, MIXED, 60);
        serve(world, DECODES, 3);
        world->throttles[world->victim] = 3;
        assert_named(world, DECODES, 3);
        serve(world, MIXED, 120);
        assert_true(speed_slowdown(world->speed, world->victim) > 2);
        world->throttles[world->victim] = 1;
        assert_true(serve_until(world, MIXED, SPEED_WELL) <= 10);
        serve(world, MIXED, 10);
        assert_findings(world, 1, 1, 0);
    }
}

TEST(so_it_is_under_mixed_traffic)
{
    for (uint32_t seed = 0; seed < SEEDS; seed++) {
        struct world *world = start(seed);
        serve(world, MIXED, 120);
        world->throttles[world->victim] = 3;
        assert_named(world, MIXED, 3);
    }
}

TEST(so_it_is_when_the_worker_has_served_nothing)
{
    for (uint32_t seed = 0; seed < SEEDS; seed++) {
        struct world *world = start(seed);
        world->throttles[world->victim] = 3;
        assert_named(world, DECODES, 3);
    }
}

TEST(a_rank_that_runs_a_tenth_of_the_time_is_named_by_a_lone_client_and_cleared_by_none)
{
    for (uint32_t seed = 0; seed < SEEDS; seed++) {
        struct world *world = start(seed);
        world->duty = 0.1;
        world->period_ns = SECOND;
        assert_true(serve_until(world, LONE_CLIENT, SPEED_SLOW) <= 10);
        assert_int_equal(world->last.rank, world->victim);
        serve(world, NO_TRAFFIC, 30);
        assert_findings(world, 1, 0, 0);
        world->duty = 1;
        double mended_ns = world->now_ns;
        serve_until(world, NO_TRAFFIC, SPEED_WELL);
        assert_true(world->now_ns - mended_ns <= 10 * SECOND);
        assert_false(speed_wants_work(world->speed));
    }
}

TEST(a_long_step_is_judged_before_it_ends)
{
    struct world *world = start(0);
    serve_some(world, LONG_PROMPTS);
    double began_ns = world->now_ns;
    serve_some(world, LONG_PROMPTS);
    assert_true(world->now_ns - began_ns > 4 * SECOND);
    world->throttles[0] = 6;
    assert_true(serve_until(world, LONG_PROMPTS, SPEED_SLOW) <= 10);
    assert_true(world->worked_ns - world->found_after_ns > 10 * SECOND);
}

TEST(a_machine_that_is_busy_all_over_names_nobody_but_hides_no_stopped_rank)
{
    for (uint32_t seed = 0; seed < SEEDS; seed++) {
        struct world *world = start(seed);
        serve(world, DECODES, 7);
        double quiet_ms = speed_token_ms(world->speed);
        world->crowding = uniform(world, 0, 8);
        world->contention = world->setup.on_gpu ? 1 : 3;
        serve(world, MIXED, 20);
        serve(world, DECODES, 10);
        assert_findings(world, 0, 0, 0);
        assert_true(speed_token_ms(world->speed) < 1.5 * quiet_ms);
        world->duty = 0.25;
        world->period_ns = 0.4 * SECOND;
        /* A part of its waiting for a core now counts against it. */
        assert_named(world, DECODES, 1 + 3 * (1 + world->crowding) / (1 + world->crowding / 4));
    }
}

TEST(nor_one_that_waits_for_a_core_each_time_that_it_wakes)
{
    for (uint32_t seed = 0; seed < SEEDS; seed++) {
        struct world *world = start(seed);
        serve(world, DECODES, 7);
        world->duty = 1.0 / 3;
        world->period_ns = 1e6;
        world->waking_ns = speed_token_ms(world->speed) * 1e6;
        assert_named(world, DECODES, 3);
    }
}

/* On a busy machine the watchdog's ticks come late, and a pause can outlast the stall timeout. */
TEST(one_pause_of_any_length_raises_nothing_and_leaves_the_cost_of_a_token)
{
    for (uint32_t seed = 0; seed < SEEDS; seed++) {
        struct world *world = start(seed);
        world->crowding = seed % 3 * 10;
        serve(world, DECODES, 20);
        double well_ms = speed_token_ms(world->speed);
        double pause_ns = (seed + 1) * 0.4 * SECOND;
        with_plan(world, (struct batch){.decodes = 1}, begin_step);
        struct step_times times = {.finished = true};
        times.ranks[world->victim] = (struct step_time){(int64_t)pause_ns, .part_done = 1};
        speed_note_step(world->speed, &times);
        pass(world, pause_ns);
        tick(world);
        if (world->setup.on_gpu && world->crowding > 0)
            assert_true(well_ms == 0);
        else
            assert_true(speed_token_ms(world->speed) < 1.5 * well_ms);
        serve(world, DECODES, 10);
        assert_findings(world, 0, 0, 0);
    }
}

TEST(a_start_on_a_busy_machine_does_not_raise_the_cost_of_a_token)
{
    struct world *world = start(0);
    serve(world, DECODES, 7);
    double quiet_ms = speed_token_ms(world->speed);
    speed_destroy(world->speed);
    world->speed = speed_create(&world->setup, STALL_MS);
    world->crowding = 8;
    with_plan(world, (struct batch){.decodes = 1}, run_step);
    serve(world, DECODES, 7);
    assert_true(speed_token_ms(world->speed) > quiet_ms / 1.5);
    assert_true(speed_token_ms(world->speed) < quiet_ms * 1.5);
}

static void run_probe(struct world *world, const struct plan *plan)
{
    plan->header->kind = PLAN_PROBE;
    run_step(world, plan);
}

TEST(probes_alone_give_no_cost_of_a_token)
{
    struct world *world = start(0);
    speed_reset(world->speed);
    while (world->worked_ns < 10 * SECOND)
        with_plan(world, probe, run_probe);
    assert_true(speed_token_ms(world->speed) == 0);
    serve(world, DECODES, 1);
    assert_true(speed_token_ms(world->speed) > 0);
}

/* One endless step, in which the whole worker is frozen for the first minute. */
TEST(a_step_that_crawls_on_after_a_freeze_is_judged_without_it)
{
    struct world *world = start(0);
    with_plan(world, (struct batch){.decodes = 1}, begin_step);
    pass(world, 60 * SECOND);
    speed_discard(world->speed);
    double own_ns = 60 * SECOND;
    while (!speed_is_crawling(world->speed) && own_ns < 70 * SECOND) {
        tick(world);
        pass(world, TICK_NS);
        own_ns += TICK_NS;
        speed_note_step(world->speed,
                        &(struct step_times){.ranks = {{(int64_t)own_ns, .part_done = 0.1}}});
    }
    assert_findings(world, 0, 0, 1);
    assert_true(own_ns >= 64 * SECOND);
}

TEST(a_rank_that_is_starved_alone_is_named)
{
    struct world *world = start(0);
    world->crowding = 3;
    world->usage.ranks[0].is_apart = true;
    assert_named(world, DECODES, 4);
}

TEST(ranks_that_are_slow_alike_show_only_in_the_cost_of_a_token)
{
    for (uint32_t seed = 1; seed < 8; seed += 2) {
        struct world *world = start(seed);
        serve(world, DECODES, 7);
        double well_ms = speed_token_ms(world->speed);
        for (uint32_t rank = 0; rank < MAX_RANKS; rank++)
            world->throttles[rank] = 5;
        serve(world, DECODES, 30);
        assert_findings(world, 0, 0, 0);
        assert_true(well_ms > 0 && speed_token_ms(world->speed) > 4 * well_ms);
    }
}

TEST(ranks_that_crawl_alike_are_taken_out_once)
{
    for (uint32_t seed = 1; seed < 8; seed += 2) {
        struct world *world = start(seed);
        serve(world, DECODES, 7);
        for (uint32_t rank = 0; rank < MAX_RANKS; rank++)
            world->throttles[rank] = 100;
        assert_true(serve_until(world, DECODES, SPEED_CRAWLS) <= 10);
        serve(world, NO_TRAFFIC, 20);
        assert_true(speed_is_crawling(world->speed));
        speed_reset(world->speed);
        serve(world, DECODES, 60);
        assert_findings(world, 0, 0, 1);
    }
}

static void start_again_slow(struct world *world)
{
    speed_destroy(world->speed);
    world->speed = speed_create(&world->setup, STALL_MS);
    world->throttles[world->victim] = 4;
    with_plan(world, (struct batch){.decodes = 1}, run_step);
}

TEST(a_rank_that_was_always_slow_is_named_by_its_peers_unless_its_card_is_another)
{
    struct world *world = start(5);
    start_again_slow(world);
    serve_until(world, DECODES, SPEED_SLOW);
    assert_int_equal(world->last.rank, world->victim);

    world = start(5);
    world->setup.gpus[world->victim].device.name[0] = 'A';
    start_again_slow(world);
    serve(world, DECODES, 30);
    assert_findings(world, 0, 0, 0);
}

TEST(a_crawl_outlasts_its_trickles_and_takes_a_group_out_only_once)
{
    for (uint32_t seed = 0; seed < SEEDS; seed++) {
        struct world *world = start(seed);
        world->period_ns = 1.8 * SECOND;
        world->duty = 0.01 / 1.8;
        while (!speed_is_crawling(world->speed) && world->worked_ns < 10 * SECOND)
            with_plan(world, (struct batch){.decodes = 1}, run_step);
        assert_findings(world, 0, 0, 1);
        assert_int_equal(world->last.rank, world->victim);
        serve(world, NO_TRAFFIC, 20);
        assert_true(speed_is_crawling(world->speed));

        speed_reset(world->speed);
        serve(world, DECODES, 30);
        assert_findings(world, 1, 0, 1);
        assert_false(speed_is_crawling(world->speed));

        /* Once it has been well, a crawl is news again. */
        double duty = world->duty;
        world->duty = 1;
        serve(world, DECODES, 10);
        world->duty = duty;
        serve_until(world, DECODES, SPEED_CRAWLS);
        serve(world, NO_TRAFFIC, 10);
        world->duty = 1;
        for (double end_ns = world->now_ns + 3 * SECOND; world->now_ns < end_ns;)
            serve_some(world, NO_TRAFFIC);
        assert_false(speed_is_crawling(world->speed));
        assert_true(speed_token_ms(world->speed) == 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(healthy_ranks_raise_nothing_whatever_comes_next),
        cmocka_unit_test(a_third_of_the_speed_is_named_once_and_never_learnt),
        cmocka_unit_test(so_it_is_under_mixed_traffic),
        cmocka_unit_test(so_it_is_when_the_worker_has_served_nothing),
        cmocka_unit_test(
            a_rank_that_runs_a_tenth_of_the_time_is_named_by_a_lone_client_and_cleared_by_none),
        cmocka_unit_test(a_long_step_is_judged_before_it_ends),
        cmocka_unit_test(a_machine_that_is_busy_all_over_names_nobody_but_hides_no_stopped_rank),
        cmocka_unit_test(nor_one_that_waits_for_a_core_each_time_that_it_wakes),
        cmocka_unit_test(one_pause_of_any_length_raises_nothing_and_leaves_the_cost_of_a_token),
        cmocka_unit_test(a_start_on_a_busy_machine_does_not_raise_the_cost_of_a_token),
        cmocka_unit_test(probes_alone_give_no_cost_of_a_token),
        cmocka_unit_test(a_step_that_crawls_on_after_a_freeze_is_judged_without_it),
        cmocka_unit_test(a_rank_that_is_starved_alone_is_named),
        cmocka_unit_test(ranks_that_are_slow_alike_show_only_in_the_cost_of_a_token),
        cmocka_unit_test(
            a_rank_that_was_always_slow_is_named_by_its_peers_unless_its_card_is_another),
        cmocka_unit_test(ranks_that_crawl_alike_are_taken_out_once),
        cmocka_unit_test(a_crawl_outlasts_its_trickles_and_takes_a_group_out_only_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
