/*
 * The whole fleet's decisions, under seeded faults; see world.h. LOCKSTEP_FLEET_SEEDS=N runs N
 * seeds of every scenario, from LOCKSTEP_FLEET_SEED on. An argument is a pattern for the tests to
 * run.
 */
#include "tests/support/unit.h"

#include <inttypes.h>
#include <stdlib.h>

#include "world.h"

#define EVENT_BIT(event) (1U << EVENT_##event)
#define POISON_EVENTS                                                                              \
    (EVENT_BIT(CRASHING_POISON) | EVENT_BIT(HANGING_POISON) | EVENT_BIT(KILLING_POISON))
#define VERDICT_EVENTS                                                                             \
    (EVENT_BIT(STALL) | EVENT_BIT(DEATH) | EVENT_BIT(MISMATCH) | EVENT_BIT(SLOW) |                 \
     EVENT_BIT(CRAWL) | EVENT_BIT(WRONG_VALUES) | EVENT_BIT(SLOW_AMONG_PEERS) |                    \
     EVENT_BIT(OUTVOTED) | EVENT_BIT(FLAPPING_WORKER))

static const char *const event_names[EVENT_COUNT] = {
    "answer",
    "resume",
    "full",
    "refusal",
    "departure",
    "queued move",
    "slow move",
    "stall",
    "recovery",
    "flap restart",
    "death",
    "mismatch",
    "slow",
    "crawl",
    "wrong values",
    "set aside",
    "exit",
    "slow among peers",
    "outvoted",
    "flapping worker",
    "router loss",
    "crash in a control",
    "innocent isolated",
    "crashing poison",
    "hanging poison",
    "killing poison",
};

/* Events, by EVENT_BIT(), that the runs must have between them, and that none may have. */
struct expectation {
    uint32_t some;
    uint32_t none;
};

static uint64_t read_number(const char *name, uint64_t fallback)
{
    const char *text = getenv(name);
    return text ? strtoull(text, NULL, 10) : fallback;
}

/* Unless the scenario has a size of its own, the seed picks one. */
static bool run(struct scenario scenario, uint64_t seed, uint32_t none, uint64_t *totals)
{
    static const uint32_t sizes[] = {1, 2, 3, 8};
    if (scenario.worker_count == 0) {
        scenario.worker_count = sizes[seed % COUNT_OF(sizes)];
        scenario.router_count = 1 + seed % MAX_ROUTERS;
    }
    world_run(&scenario, seed);
    for (enum event event = 0; event < EVENT_COUNT; event++) {
        totals[event] += world.events[event];
        if (world.events[event] > 0 && (none & (1U << event)))
            judge_fail("there was an event of the kind \"%s\"", event_names[event]);
    }
    if (world.broken_promise.message[0] != '\0')
        print_error("LOCKSTEP_FLEET_SEED=%" PRIu64 ", with %u workers: %s\n", seed,
                    scenario.worker_count, world.broken_promise.message);
    return world.broken_promise.message[0] == '\0';
}

static void explore(struct scenario scenario, uint64_t seed_count, struct expectation expected)
{
    uint64_t totals[EVENT_COUNT] = {0};
    uint64_t failure_count = 0;
    uint64_t first = read_number("LOCKSTEP_FLEET_SEED", 0);
    bool is_replay = getenv("LOCKSTEP_FLEET_SEED") != NULL;
    seed_count = read_number("LOCKSTEP_FLEET_SEEDS", is_replay ? 1 : seed_count);
    for (uint64_t seed = first; seed < first + seed_count; seed++)
        failure_count += !run(scenario, seed, expected.none, totals);
    for (enum event event = 0; event < EVENT_COUNT; event++)
        if (totals[event] > 0)
            print_message("%s %" PRIu64 "; ", event_names[event], totals[event]);
    print_message("\n");
    assert_int_equal(failure_count, 0);
    for (enum event event = 0; event < EVENT_COUNT && !is_replay; event++)
        if (totals[event] == 0 && (expected.some & (1U << event)))
            fail_msg("no run had an event of the kind \"%s\"", event_names[event]);
}

static const struct scenario storm = {
    .trouble_ms = SECONDS(90),
    .requests_per_s = 0.6,
    .fault_kinds = ALL_FAULTS,
    .faults_per_s = 0.06,
    .fault_ms = SECONDS(40),
    .loses_routers = true,
    .poison_every_ms = SECONDS(40),
};

TEST(a_thousand_workers_have_every_kind_of_fault)
{
    struct scenario scenario = {
        .worker_count = 1000,
        .router_count = 2,
        .trouble_ms = SECONDS(20),
        .requests_per_s = 0.08,
        .fault_kinds = ALL_FAULTS,
        .faults_per_s = 0.015,
        .fault_ms = SECONDS(25),
        .ends_soon = true,
        .poison_every_ms = SECONDS(4),
    };
    explore(scenario, 1,
            (struct expectation){VERDICT_EVENTS | EVENT_BIT(CRASHING_POISON) |
                                     EVENT_BIT(KILLING_POISON) | EVENT_BIT(SLOW_MOVE) |
                                     EVENT_BIT(SET_ASIDE),
                                 EVENT_BIT(REFUSAL)});
}

TEST(small_fleets_have_every_kind_of_fault)
{
    explore(storm, 4, (struct expectation){EVENT_BIT(ROUTER_LOSS), 0});
}

/* They pile up in one worker's queue, trail a poison, or wait for a worker that flaps. */
TEST(suspects_do_not_starve_each_other)
{
    uint64_t totals[EVENT_COUNT] = {0};
    assert_true(run(storm, 63, 0, totals));
    assert_true(run(storm, 159, 0, totals));
    assert_true(run(storm, 89, 0, totals));
    assert_true(totals[EVENT_RECOVERY] > 0);
}

TEST(a_worker_that_starts_on_a_busy_machine_is_not_slower_than_its_peers)
{
    uint64_t totals[EVENT_COUNT] = {0};
    assert_true(run(storm, 127, 0, totals));
}

TEST(poison_is_ended_before_any_worker_is)
{
    struct scenario scenario = {
        .trouble_ms = SECONDS(15), .requests_per_s = 0.5, .poison_every_ms = SECONDS(60)};
    explore(scenario, 6, (struct expectation){POISON_EVENTS, EVENT_BIT(EXIT)});
    scenario.trouble_ms = SECONDS(40);
    scenario.poison_every_ms = SECONDS(15);
    explore(scenario, 4,
            (struct expectation){POISON_EVENTS | EVENT_BIT(INNOCENT_ISOLATED), EVENT_BIT(EXIT)});
}

TEST(a_request_that_kills_on_arrival_is_ended)
{
    struct scenario scenario = {
        .trouble_ms = SECONDS(6), .poison_every_ms = SECONDS(60), .kills_on_arrival = true};
    explore(scenario, 4, (struct expectation){EVENT_BIT(KILLING_POISON), EVENT_BIT(EXIT)});
    scenario.trouble_ms = SECONDS(20);
    scenario.requests_per_s = 0.5;
    explore(scenario, 4, (struct expectation){EVENT_BIT(KILLING_POISON), EVENT_BIT(EXIT)});
}

TEST(a_worker_that_crashes_on_everything_blames_itself)
{
    struct scenario scenario = {
        .trouble_ms = SECONDS(50),
        .requests_per_s = 0.5,
        .fault_kinds = FAULT_BIT(FAULT_CRASH_ALWAYS),
        .faults_per_s = 0.03,
        .fault_ms = SECONDS(50),
    };
    explore(scenario, 3, (struct expectation){EVENT_BIT(EXIT), POISON_EVENTS});
}

TEST(a_crash_in_a_control_counts_against_nobody)
{
    struct scenario scenario = {
        .worker_count = 3,
        .router_count = 1,
        .trouble_ms = SECONDS(60),
        .requests_per_s = 0.05,
        .fault_kinds = FAULT_BIT(FAULT_CRASH_ALWAYS),
        .faults_per_s = 0.15,
        .fault_ms = SECONDS(4),
    };
    explore(scenario, 6, (struct expectation){EVENT_BIT(CONTROL_CRASH), POISON_EVENTS});
}

TEST(busy_machines_and_overload_raise_no_verdict)
{
    struct scenario scenario = {
        .trouble_ms = SECONDS(40),
        .requests_per_s = 1,
        .fault_kinds = FAULT_BIT(FAULT_CROWD),
        .faults_per_s = 0.1,
        .fault_ms = SECONDS(30),
    };
    explore(scenario, 3,
            (struct expectation){EVENT_BIT(FULL) | EVENT_BIT(QUEUED_MOVE), VERDICT_EVENTS});
}

TEST(a_slow_rank_is_named_and_its_streams_move)
{
    struct scenario scenario = {
        .trouble_ms = SECONDS(45),
        .requests_per_s = 0.4,
        .fault_kinds = FAULT_BIT(FAULT_THROTTLE),
        .faults_per_s = 0.015,
        .fault_ms = SECONDS(40),
    };
    explore(scenario, 4,
            (struct expectation){EVENT_BIT(SLOW) | EVENT_BIT(SLOW_MOVE), EVENT_BIT(EXIT)});
}

TEST(a_rank_that_flaps_rejoins_later_and_is_then_restarted)
{
    struct scenario scenario = {
        .trouble_ms = SECONDS(40),
        .requests_per_s = 0.8,
        .fault_kinds = FAULT_BIT(FAULT_FLAP),
        .faults_per_s = 0.03,
        .fault_ms = SECONDS(60),
    };
    explore(scenario, 3,
            (struct expectation){EVENT_BIT(RECOVERY) | EVENT_BIT(FLAP_RESTART),
                                 EVENT_BIT(INNOCENT_ISOLATED)});
}

TEST(a_fleet_that_is_slow_all_over_serves_on)
{
    struct scenario scenario = {
        .trouble_ms = SECONDS(70),
        .requests_per_s = 0.3,
        .fault_kinds = FAULT_BIT(FAULT_THROTTLE) | FAULT_BIT(FAULT_CRAWL),
        .faults_per_s = 0.05,
        .fault_ms = SECONDS(70),
        .strikes_all = true,
    };
    explore(scenario, 3, (struct expectation){EVENT_BIT(SLOW) | EVENT_BIT(CRAWL), EVENT_BIT(EXIT)});
}

TEST(one_worker_serves_when_all_the_others_are_lost)
{
    struct scenario scenario = {
        .trouble_ms = SECONDS(40),
        .requests_per_s = 0.4,
        .fault_kinds = FAULT_BIT(FAULT_LOSS) | FAULT_BIT(FAULT_FREEZE_OFTEN),
        .faults_per_s = 0.1,
        .fault_ms = SECONDS(40),
        .strikes_all = true,
        .spares_one = true,
    };
    explore(scenario, 4,
            (struct expectation){EVENT_BIT(RESUME) | EVENT_BIT(FLAPPING_WORKER), EVENT_BIT(EXIT)});
}

TEST(wrong_values_are_found_within_a_minute)
{
    struct scenario scenario = {
        .trouble_ms = SECONDS(100),
        .requests_per_s = 0.5,
        .fault_kinds = FAULT_BIT(FAULT_MISCOMPUTE),
        .faults_per_s = 0.005,
        .fault_ms = SECONDS(300),
    };
    explore(scenario, 4,
            (struct expectation){EVENT_BIT(WRONG_VALUES) | EVENT_BIT(SET_ASIDE), EVENT_BIT(EXIT)});
}

TEST(a_seed_decides_everything)
{
    struct scenario scenario = storm;
    scenario.worker_count = scenario.router_count = 2;
    scenario.trouble_ms = SECONDS(30);
    uint64_t digests[3], totals[EVENT_COUNT] = {0};
    for (uint64_t i = 0; i < COUNT_OF(digests); i++) {
        assert_true(run(scenario, i % 2, 0, totals));
        digests[i] = world.digest;
    }
    assert_int_equal(digests[0], digests[2]);
    assert_int_not_equal(digests[0], digests[1]);
}

int main(int count, char **arguments)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_thousand_workers_have_every_kind_of_fault),
        cmocka_unit_test(small_fleets_have_every_kind_of_fault),
        cmocka_unit_test(suspects_do_not_starve_each_other),
        cmocka_unit_test(a_worker_that_starts_on_a_busy_machine_is_not_slower_than_its_peers),
        cmocka_unit_test(poison_is_ended_before_any_worker_is),
        cmocka_unit_test(a_request_that_kills_on_arrival_is_ended),
        cmocka_unit_test(a_worker_that_crashes_on_everything_blames_itself),
        cmocka_unit_test(a_crash_in_a_control_counts_against_nobody),
        cmocka_unit_test(busy_machines_and_overload_raise_no_verdict),
        cmocka_unit_test(a_slow_rank_is_named_and_its_streams_move),
        cmocka_unit_test(a_rank_that_flaps_rejoins_later_and_is_then_restarted),
        cmocka_unit_test(a_fleet_that_is_slow_all_over_serves_on),
        cmocka_unit_test(one_worker_serves_when_all_the_others_are_lost),
        cmocka_unit_test(wrong_values_are_found_within_a_minute),
        cmocka_unit_test(a_seed_decides_everything),
    };
    if (count > 1)
        cmocka_set_test_filter(arguments[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
