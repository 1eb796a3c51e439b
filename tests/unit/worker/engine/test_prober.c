#include "tests/support/unit.h"

#include "common/base/clock.h"
#include "worker/engine/prober.h"

#define HOUR_NS (3600 * NS_PER_S)
#define TICK_NS (10 * NS_PER_MS)
#define INTERVAL_NS (15 * NS_PER_S)

struct life {
    int64_t cost_ns;
    int64_t steps_apart_ns; /* 0 for a worker that is idle */
    bool has_bad_logits;    /* in every step */
};

/* How many probes ten hours have. */
static int64_t count_probes(struct life life)
{
    struct prober prober = {.budget.interval_ns = INTERVAL_NS};
    int64_t count = 0;
    for (int64_t now_ns = 0; now_ns < 10 * HOUR_NS; now_ns += TICK_NS) {
        if (life.steps_apart_ns > 0 && now_ns >= prober.served_ns + life.steps_apart_ns) {
            prober_note_step(&prober, now_ns);
            prober.is_alarmed |= life.has_bad_logits;
        }
        if (now_ns < prober_due_ns(&prober))
            continue;
        prober_note_probe(&prober, false, now_ns, now_ns + life.cost_ns);
        now_ns += life.cost_ns;
        count++;
    }
    return count;
}

TEST(a_cheap_probe_runs_at_every_interval)
{
    assert_in_range(count_probes((struct life){.cost_ns = NS_PER_MS}), 2390, 2400);
    assert_in_range(count_probes((struct life){NS_PER_MS, TICK_NS, false}), 2390, 2400);
}

TEST(long_probes_take_a_fifth_of_a_slow_workers_time)
{
    struct prober prober = {.budget.interval_ns = INTERVAL_NS};
    prober_note_probe(&prober, false, 0, NS_PER_S);
    assert_int_equal(prober_spare_ns(&prober), 5 * NS_PER_S);
    prober_note_probe(&prober, false, 5 * NS_PER_S, 5 * NS_PER_S + NS_PER_MS);
    assert_int_equal(prober_spare_ns(&prober), 5 * NS_PER_S + NS_PER_MS);
}

TEST(a_busy_worker_spends_under_half_a_percent_whatever_its_clients_do)
{
    const struct life lives[] = {
        {NS_PER_S, TICK_NS, false},
        {NS_PER_S, 5 * NS_PER_S, false},
        {NS_PER_S, TICK_NS, true},
        {20 * NS_PER_MS, 900 * NS_PER_MS, true},
    };
    for (size_t i = 0; i < COUNT_OF(lives); i++)
        assert_in_range(count_probes(lives[i]) * lives[i].cost_ns, 10 * HOUR_NS / 250,
                        10 * HOUR_NS / 200);
}

TEST(an_idle_worker_affords_a_costly_probe_every_minute)
{
    assert_in_range(count_probes((struct life){.cost_ns = 2 * NS_PER_S}), 600, 900);
}

TEST(an_idle_worker_spends_no_more_than_it_must_for_that)
{
    int64_t cost_ns = 150 * NS_PER_MS;
    assert_in_range(count_probes((struct life){.cost_ns = cost_ns}) * cost_ns, 10 * HOUR_NS / 250,
                    10 * HOUR_NS / 200);
    assert_in_range(count_probes((struct life){.cost_ns = NS_PER_S}), 750, 800);
}

TEST(a_needed_probe_cancels_no_debt)
{
    struct prober prober = {.budget.interval_ns = INTERVAL_NS, .served_ns = HOUR_NS};
    prober_note_probe(&prober, false, HOUR_NS, HOUR_NS + NS_PER_S);
    prober_note_probe(&prober, true, HOUR_NS + NS_PER_S, HOUR_NS + 2 * NS_PER_S);
    prober_note_step(&prober, HOUR_NS + 220 * NS_PER_S);
    assert_int_equal(prober_due_ns(&prober), HOUR_NS + 221 * NS_PER_S);
}

TEST(bad_logits_buy_one_probe_a_second_at_most)
{
    assert_in_range(count_probes((struct life){NS_PER_MS, TICK_NS, true}), 30000, 36000);
}

TEST(bad_logits_bring_a_probe_at_once_though_one_has_just_run)
{
    struct prober prober = {.budget.interval_ns = INTERVAL_NS, .served_ns = HOUR_NS};
    prober_note_probe(&prober, false, HOUR_NS, HOUR_NS + NS_PER_S);
    prober_note_step(&prober, HOUR_NS + 2 * NS_PER_S);
    assert_true(prober_due_ns(&prober) > HOUR_NS + INTERVAL_NS);
    prober.is_alarmed = true;
    assert_true(prober_due_ns(&prober) <= prober.served_ns);
}

TEST(a_probe_that_was_held_up_does_not_put_off_the_next)
{
    struct prober prober = {.budget.interval_ns = INTERVAL_NS};
    prober_note_probe(&prober, true, 0, NS_PER_MS);
    prober_note_probe(&prober, false, HOUR_NS, HOUR_NS + NS_PER_S);
    prober_note_step(&prober, HOUR_NS + INTERVAL_NS);
    assert_int_equal(prober_due_ns(&prober), HOUR_NS + NS_PER_S + INTERVAL_NS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cheap_probe_runs_at_every_interval),
        cmocka_unit_test(long_probes_take_a_fifth_of_a_slow_workers_time),
        cmocka_unit_test(a_busy_worker_spends_under_half_a_percent_whatever_its_clients_do),
        cmocka_unit_test(an_idle_worker_affords_a_costly_probe_every_minute),
        cmocka_unit_test(an_idle_worker_spends_no_more_than_it_must_for_that),
        cmocka_unit_test(a_needed_probe_cancels_no_debt),
        cmocka_unit_test(bad_logits_buy_one_probe_a_second_at_most),
        cmocka_unit_test(bad_logits_bring_a_probe_at_once_though_one_has_just_run),
        cmocka_unit_test(a_probe_that_was_held_up_does_not_put_off_the_next),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
