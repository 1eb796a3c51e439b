/* The cases that the simulation in ../engine does not reach. */
#include "tests/support/unit.h"

#include <signal.h>

#include "worker/group/verdict.h"

static const struct rank_setup setup = {.rank_count = 3};
static struct observation seen;
static struct watchdog watchdog;
static int64_t now_ms;

static int start_a_step(void **unused)
{
    (void)unused;
    seen = (struct observation){&setup, "cpu", .has_work = true};
    for (uint32_t rank = 0; rank < setup.rank_count; rank++) {
        seen.ranks[rank].activity = RANK_ASLEEP;
        seen.ranks[rank].progress.phase = PHASE_ALL_REDUCE;
        seen.ranks[rank].progress.trail = progress_trail_add(0, (struct collective_tag){0}, 1);
    }
    now_ms = 0;
    watchdog_start(&watchdog, (struct watchdog_limits){2000, 5000, 60000}, now_ms);
    return 0;
}

/* Ticks until there is a call. The ranks in the bit mask have a heartbeat. */
static enum watchdog_call next_call(uint32_t beating)
{
    enum watchdog_call call = WATCHDOG_NOTHING;
    while (call == WATCHDOG_NOTHING && now_ms < 100000) {
        for (uint32_t rank = 0; rank < setup.rank_count; rank++)
            seen.ranks[rank].progress.heartbeat += beating >> rank & 1;
        call = watchdog_tick(&watchdog, &seen, now_ms += WATCHDOG_TICK_MS);
    }
    return call;
}

static struct verdict stall(uint32_t beating, int64_t at_ms)
{
    struct verdict verdict;
    assert_int_equal(next_call(beating), WATCHDOG_STALLED);
    assert_int_equal(now_ms, at_ms);
    verdict_on_stall(&watchdog, &seen, &verdict);
    return verdict;
}

TEST(a_scheduler_that_only_makes_masks_is_not_stalled_until_that_stops)
{
    for (uint32_t rank = 0; rank < setup.rank_count; rank++)
        seen.ranks[rank].done = true;
    while (now_ms < 10000) {
        seen.scheduler_progress++;
        assert_int_equal(watchdog_tick(&watchdog, &seen, now_ms += WATCHDOG_TICK_MS),
                         WATCHDOG_NOTHING);
    }
    assert_int_equal(stall(0, 12000).reason, VERDICT_SCHEDULER_STALLED);
}

TEST(heartbeats_are_not_progress_and_alone_blame_nobody)
{
    struct verdict verdict = stall(7, 2000);
    assert_int_equal(verdict.reason, VERDICT_GROUP_STALLED);
    assert_int_equal(verdict.rank, VERDICT_NO_RANK);
    assert_contains(verdict.text.message,
                    "the group (cpu) made no progress for 2.0 s in all_reduce");
    assert_int_equal(next_call(7), WATCHDOG_GIVE_UP);
    assert_int_equal(now_ms, 5000);
}

TEST(inside_one_collective_the_rank_without_a_heartbeat_is_named)
{
    struct verdict verdict = stall(5, 2000);
    assert_int_equal(verdict.rank, 1);
    assert_contains(verdict.text.message, "ranks 0 and 2 wait for it");
}

TEST(two_stopped_ranks_are_both_listed_and_no_request_is_suspected)
{
    seen.ranks[0].activity = seen.ranks[2].activity = RANK_STOPPED;
    struct verdict verdict = stall(2, 2000);
    assert_int_equal(verdict.rank, VERDICT_NO_RANK);
    assert_false(verdict.suspects_step);
    assert_contains(verdict.text.message, "ranks 0 and 2 (cpu) made no progress");
    assert_contains(verdict.text.message, "rank 1 waits for them");
}

TEST(paging_extends_the_deadline_only_up_to_the_cap)
{
    seen.ranks[2].activity = RANK_PAGING;
    assert_int_equal(stall(3, 2000 * WATCHDOG_MAX_EXTENSION).rank, 2);
}

TEST(start_up_has_its_own_deadline)
{
    seen.starting = true;
    assert_false(stall(3, 60000).suspects_step);
}

TEST(idle_ranks_are_a_stall_only_while_there_is_work)
{
    for (uint32_t rank = 0; rank < setup.rank_count; rank++)
        seen.ranks[rank].done = true;
    assert_int_equal(stall(0, 2000).reason, VERDICT_SCHEDULER_STALLED);
    seen.step++;
    seen.has_work = false;
    assert_int_equal(next_call(0), WATCHDOG_RECOVERED);
    assert_int_equal(next_call(0), WATCHDOG_NOTHING);
}

TEST(a_silent_death_is_the_cause_of_the_errors_beside_it)
{
    struct verdict verdict;
    seen.ranks[0].failed_ns = 5;
    seen.ranks[0].error = "peer closed";
    assert_false(verdict_on_death(&seen, &verdict));
    seen.ranks[2].exited = true;
    seen.ranks[2].wait_status = SIGKILL;
    assert_true(verdict_on_death(&seen, &verdict));
    assert_int_equal(verdict.rank, 2);
    assert_true(verdict.suspects_step && verdict.is_from_outside);
}

/* The same while the ranks make progress, or until `most_ms` have passed. */
static enum watchdog_call next_call_moving(int64_t most_ms)
{
    enum watchdog_call call = WATCHDOG_NOTHING;
    for (int64_t end_ms = now_ms + most_ms; call == WATCHDOG_NOTHING && now_ms < end_ms;) {
        seen.ranks[0].progress.work++;
        call = watchdog_tick(&watchdog, &seen, now_ms += WATCHDOG_TICK_MS);
    }
    return call;
}

static void stall_and_rejoin_after(int64_t probation_ms)
{
    stall(5, now_ms + 2000);
    int64_t moved_ms = now_ms + WATCHDOG_TICK_MS;
    assert_int_equal(next_call_moving(100000), WATCHDOG_RECOVERED);
    assert_int_equal(now_ms - moved_ms, probation_ms);
}

TEST(a_flapping_group_rejoins_later_each_time_and_is_then_given_up)
{
    stall_and_rejoin_after(0);
    stall_and_rejoin_after(2000);
    stall_and_rejoin_after(4000);
    assert_contains(stall(5, now_ms + 2000).text.message, "4 times in a row, so it is restarted");
    assert_int_equal(next_call_moving(WATCHDOG_TICK_MS), WATCHDOG_GIVE_UP);
}

TEST(work_after_a_finished_step_hides_no_stall)
{
    seen.ranks[0].done = true;
    assert_int_equal(next_call_moving(2100), WATCHDOG_STALLED);
}

TEST(a_step_is_not_timed_while_only_the_peers_of_a_rank_move)
{
    assert_int_equal(next_call_moving(1000), WATCHDOG_NOTHING);
    assert_false(watchdog_all_move(&watchdog, &seen));
    seen.ranks[1].progress.work++;
    seen.ranks[2].progress.heartbeat++;
    next_call_moving(WATCHDOG_TICK_MS);
    assert_true(watchdog_all_move(&watchdog, &seen));
}

TEST(a_steady_minute_forgives_earlier_stalls)
{
    stall_and_rejoin_after(0);
    stall_and_rejoin_after(2000);
    assert_int_equal(next_call_moving(60000), WATCHDOG_NOTHING);
    stall_and_rejoin_after(0);
}

TEST(the_progress_of_a_crawling_group_is_no_recovery)
{
    seen.is_crawling = true;
    assert_int_equal(next_call_moving(1000), WATCHDOG_NOTHING);
    seen.is_crawling = false;
    assert_int_equal(next_call_moving(WATCHDOG_TICK_MS), WATCHDOG_RECOVERED);
    seen.is_crawling = true;
    assert_int_equal(next_call_moving(2950), WATCHDOG_NOTHING);
    assert_int_equal(next_call_moving(WATCHDOG_TICK_MS), WATCHDOG_GIVE_UP);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_scheduler_that_only_makes_masks_is_not_stalled_until_that_stops,
                               start_a_step),
        cmocka_unit_test_setup(heartbeats_are_not_progress_and_alone_blame_nobody, start_a_step),
        cmocka_unit_test_setup(inside_one_collective_the_rank_without_a_heartbeat_is_named,
                               start_a_step),
        cmocka_unit_test_setup(two_stopped_ranks_are_both_listed_and_no_request_is_suspected,
                               start_a_step),
        cmocka_unit_test_setup(paging_extends_the_deadline_only_up_to_the_cap, start_a_step),
        cmocka_unit_test_setup(start_up_has_its_own_deadline, start_a_step),
        cmocka_unit_test_setup(idle_ranks_are_a_stall_only_while_there_is_work, start_a_step),
        cmocka_unit_test_setup(a_silent_death_is_the_cause_of_the_errors_beside_it, start_a_step),
        cmocka_unit_test_setup(a_flapping_group_rejoins_later_each_time_and_is_then_given_up,
                               start_a_step),
        cmocka_unit_test_setup(work_after_a_finished_step_hides_no_stall, start_a_step),
        cmocka_unit_test_setup(a_step_is_not_timed_while_only_the_peers_of_a_rank_move,
                               start_a_step),
        cmocka_unit_test_setup(a_steady_minute_forgives_earlier_stalls, start_a_step),
        cmocka_unit_test_setup(the_progress_of_a_crawling_group_is_no_recovery, start_a_step),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
