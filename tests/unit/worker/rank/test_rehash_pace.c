/* A group's ranks under a simulated clock, each with endless weights to hash. */
#include "common/base/clock.h"
#include "common/base/macros.h"
#include "common/base/random.h"
#include "tests/support/unit.h"
#include "worker/rank/rehash_pace.h"

#define RANKS 8
#define US INT64_C(1000)
#define START_NS (1000 * NS_PER_S)
#define RUN_NS (200 * NS_PER_S)

static struct random random_numbers = {.seed = 1};

static int64_t up_to(int64_t most_ns)
{
    return (int64_t)(random_next(&random_numbers) % (uint64_t)most_ns);
}

/* Its last slice runs over. */
static int64_t take_turn(struct rehash_pace *pace, int64_t start_ns, int64_t length_ns)
{
    int64_t cost_ns = length_ns > 0 ? length_ns + up_to(120 * US) : 0;
    if (cost_ns > 0)
        rehash_pace_note_turn(pace, start_ns, start_ns + cost_ns);
    return cost_ns;
}

TEST(a_busy_group_loses_no_more_than_one_rank_does_and_every_rank_gets_its_share)
{
    const int64_t steps_ns[] = {500 * US, 5 * NS_PER_MS, 70 * NS_PER_MS, 130 * NS_PER_MS,
                                2 * NS_PER_S};
    for (size_t i = 0; i < COUNT_OF(steps_ns); i++) {
        struct rehash_pace paces[RANKS] = {0};
        int64_t lost_ns = 0;
        for (int64_t now_ns = START_NS; now_ns < START_NS + RUN_NS;) {
            int64_t end_ns = now_ns + steps_ns[i] + up_to(steps_ns[i] / 10);
            int64_t longest_ns = 0;
            for (size_t rank = 0; rank < RANKS; rank++) {
                int64_t length_ns = rehash_pace_after_step(&paces[rank], true, now_ns, end_ns);
                int64_t cost_ns = take_turn(&paces[rank], end_ns, length_ns);
                longest_ns = MAX_OF(longest_ns, cost_ns);
            }
            assert_true(longest_ns <= MAX_OF(600 * US, steps_ns[i] / 180));
            lost_ns += longest_ns;
            now_ns = end_ns + longest_ns;
        }
        assert_in_range(lost_ns, 0, RUN_NS * 53 / 10000);
        for (size_t rank = 0; rank < RANKS; rank++)
            assert_in_range(paces[rank].budget.spent_ns, RUN_NS * 35 / 10000, RUN_NS * 46 / 10000);
    }
}

TEST(an_idle_rank_takes_more_but_leaves_a_pause_between_steps_alone)
{
    struct rehash_pace pace = {0};
    take_turn(&pace, START_NS, rehash_pace_after_step(&pace, true, START_NS, START_NS));
    assert_true(rehash_pace_due_ns(&pace) >= START_NS + REHASH_PERIOD_MS * NS_PER_MS);
    while (rehash_pace_due_ns(&pace) < START_NS + RUN_NS)
        take_turn(&pace, rehash_pace_due_ns(&pace), 2 * NS_PER_MS);
    assert_in_range(pace.budget.spent_ns, RUN_NS * 4 / 100, RUN_NS * 5 / 100);
}

static int64_t idle_spending_ns(int64_t whole_ns)
{
    struct rehash_pace pace = {.budget = {15 * NS_PER_S, whole_ns, .spent_ns = 0},
                               .next_pass_ns = START_NS};
    while (rehash_pace_due_ns(&pace) < START_NS + RUN_NS)
        take_turn(&pace, rehash_pace_due_ns(&pace), 2 * NS_PER_MS);
    return pace.budget.spent_ns;
}

TEST(an_idle_rank_takes_only_what_a_pass_a_minute_needs)
{
    assert_in_range(idle_spending_ns(150 * NS_PER_MS), RUN_NS / 250, RUN_NS / 200);
    assert_in_range(idle_spending_ns(NS_PER_S), RUN_NS / 50, RUN_NS / 45);
}

TEST(a_pass_that_ends_early_waits_out_the_interval)
{
    struct rehash_pace pace = {.budget.interval_ns = 15 * NS_PER_S};
    rehash_pace_note_pass(&pace, START_NS);
    int64_t next_ns = START_NS + pace.budget.interval_ns;
    assert_int_equal(rehash_pace_due_ns(&pace), next_ns);
    assert_int_equal(rehash_pace_after_step(&pace, true, next_ns - NS_PER_S, next_ns - 1), 0);
    assert_true(rehash_pace_after_step(&pace, true, next_ns, next_ns + US) > 0);
}

TEST(a_freeze_neither_lengthens_the_next_turn_nor_ends_the_hashing)
{
    struct rehash_pace pace = {0};
    int64_t thawed_ns = START_NS + 60 * NS_PER_S;
    assert_in_range(rehash_pace_after_step(&pace, true, START_NS, thawed_ns), 1, 20 * NS_PER_MS);
    rehash_pace_note_turn(&pace, thawed_ns, thawed_ns + 60 * NS_PER_S);
    int64_t later_ns = thawed_ns + 70 * NS_PER_S;
    assert_true(rehash_pace_after_step(&pace, true, later_ns, later_ns + US) > 0);
    assert_true(pace.budget.repaid_ns < later_ns);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(
            a_busy_group_loses_no_more_than_one_rank_does_and_every_rank_gets_its_share),
        cmocka_unit_test(an_idle_rank_takes_more_but_leaves_a_pause_between_steps_alone),
        cmocka_unit_test(an_idle_rank_takes_only_what_a_pass_a_minute_needs),
        cmocka_unit_test(a_pass_that_ends_early_waits_out_the_interval),
        cmocka_unit_test(a_freeze_neither_lengthens_the_next_turn_nor_ends_the_hashing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
