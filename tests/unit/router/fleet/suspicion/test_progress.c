#include "router/fleet/suspicion/progress.h"

#include "tests/support/unit.h"

#define TICK_MS 250
#define NEVER (-1)
#define LONG_BYTES (400 * KIB) /* 100 s of prefill */

/* One silent request, on a worker that decodes for others and begins new requests at once. */
struct scene {
    struct foreign_limits limits;
    struct foreign_traffic traffic;
    struct foreign_progress progress;
    bool serves_nobody;
    int64_t now_ms;
};

static const struct foreign_demand stream = {.prompt_bytes = 8 * KIB, .streamed = true};

static void start(struct scene *scene, struct foreign_demand demand, int event_count,
                  enum foreign_queue queue)
{
    *scene = (struct scene){
        .limits = {.stall_ms = 10000, .abort_ms = 60000, .prefill_bytes_per_s = 4096},
        .now_ms = 1000000,
    };
    scene->traffic.evidence.queue = queue;
    foreign_progress_start(&scene->progress, &scene->traffic, &scene->limits, demand,
                           scene->now_ms);
    for (int i = 0; i < event_count; i++)
        foreign_progress_note(&scene->progress, scene->now_ms);
}

static enum foreign_verdict tick(struct scene *scene, int64_t elapsed_ms)
{
    struct foreign_evidence *evidence = &scene->traffic.evidence;
    scene->now_ms += elapsed_ms;
    scene->traffic.moved = false;
    evidence->gathered_ms = scene->now_ms;
    if (!scene->serves_nobody) {
        evidence->decoded_ms = evidence->batch_ms = scene->now_ms - TICK_MS;
        foreign_evidence_note_served(evidence, scene->now_ms - TICK_MS, true);
    }
    return foreign_progress_check(&scene->progress, &scene->limits, scene->now_ms);
}

static int64_t time_to(struct scene *scene, enum foreign_verdict verdict, int64_t most_ms)
{
    for (int64_t ms = TICK_MS; ms <= most_ms; ms += TICK_MS)
        if (tick(scene, TICK_MS) == verdict)
            return ms;
    return NEVER;
}

static int64_t time_to_wedge(struct scene *scene)
{
    return time_to(scene, FOREIGN_WEDGED, 1800000);
}

TEST(a_stream_is_left_behind_sooner_the_more_is_known)
{
    const struct {
        int event_count;
        enum foreign_queue queue;
        int64_t expected_ms;
        uint32_t wedged_count;
    } cases[] = {
        {2, FOREIGN_QUEUE_EMPTY, 10000, 1},   {0, FOREIGN_QUEUE_EMPTY, 10000, 1},
        {2, FOREIGN_QUEUE_UNKNOWN, 10000, 1}, {0, FOREIGN_QUEUE_UNKNOWN, 60000, 1},
        {2, FOREIGN_QUEUE_IN_USE, 60000, 0},  {0, FOREIGN_QUEUE_IN_USE, 60000, 0},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct scene scene;
        start(&scene, stream, cases[i].event_count, cases[i].queue);
        assert_int_equal(time_to_wedge(&scene), cases[i].expected_ms);
        /* If it cannot move it is reported once, and never told to end. */
        assert_int_equal(time_to(&scene, FOREIGN_ABANDONED, 1800000), NEVER);
        assert_int_equal(scene.traffic.wedged_count, cases[i].wedged_count);
    }
}

TEST(a_queue_excuses_a_stream_that_has_begun_only_if_it_can_be_in_there)
{
    const struct {
        int event_count;
        bool has_choices, was_full;
        int64_t expected_ms;
    } cases[] = {{2, false, false, 10000},
                 {2, false, true, 60000},
                 {2, true, false, 60000},
                 {1, false, false, 60000}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct foreign_demand demand = {.streamed = true, .has_choices = cases[i].has_choices};
        struct scene scene;
        start(&scene, demand, cases[i].event_count, FOREIGN_QUEUE_IN_USE);
        scene.traffic.evidence.roomy_ms = scene.now_ms + (cases[i].was_full ? 1000 : -1000);
        assert_int_equal(time_to_wedge(&scene), cases[i].expected_ms);
        assert_int_equal(scene.traffic.wedged_count, 0);
    }
}

TEST(without_proof_that_others_are_served_it_only_asks_for_a_canary)
{
    struct scene scene;
    start(&scene, stream, 2, FOREIGN_QUEUE_EMPTY);
    scene.serves_nobody = true;
    assert_int_equal(time_to_wedge(&scene), NEVER);
    assert_true(scene.traffic.wants_canary);
}

TEST(a_long_prompt_gets_its_prefill_at_first_and_again_after_a_preemption)
{
    struct foreign_demand demand = {.prompt_bytes = LONG_BYTES, .streamed = true};
    struct scene scene;
    start(&scene, demand, 0, FOREIGN_QUEUE_EMPTY);
    assert_int_equal(time_to_wedge(&scene), 110000);
    start(&scene, demand, 2, FOREIGN_QUEUE_EMPTY);
    assert_int_equal(time_to_wedge(&scene), 10000);

    start(&scene, demand, 2, FOREIGN_QUEUE_IN_USE);
    assert_int_equal(time_to(&scene, FOREIGN_WEDGED, 30000), NEVER);
    assert_true(foreign_traffic_take(&scene.traffic).has_long_prompt);
    scene.traffic.evidence.queue = FOREIGN_QUEUE_EMPTY;
    assert_int_equal(time_to_wedge(&scene), 105000);
}

TEST(a_long_prompt_that_comes_after_the_silence_excuses_nothing)
{
    for (int is_late = 0; is_late <= 1; is_late++) {
        struct scene scene;
        start(&scene, stream, 2, FOREIGN_QUEUE_EMPTY);
        int64_t waited_ms = is_late ? 1000 : 0;
        time_to(&scene, FOREIGN_WEDGED, waited_ms);
        scene.traffic.evidence.prefill_ms = 30000;
        assert_in_range(waited_ms + time_to_wedge(&scene), is_late ? 10000 : 40000,
                        is_late ? 10000 : 45000);
    }
}

TEST(an_answer_that_shows_no_tokens_needs_its_absence_or_its_cap)
{
    for (int streamed = 0; streamed <= 1; streamed++) {
        struct foreign_demand demand = {.streamed = streamed, .may_go_quiet = streamed};
        struct scene scene;
        start(&scene, demand, 2 * streamed, FOREIGN_QUEUE_EMPTY);
        assert_int_equal(time_to_wedge(&scene), NEVER);
        scene.traffic.evidence.holds_only_flowing = true;
        assert_int_equal(time_to_wedge(&scene), 8000);

        demand.max_tokens = 100;
        start(&scene, demand, 2 * streamed, FOREIGN_QUEUE_EMPTY);
        assert_int_equal(time_to_wedge(&scene), 80000);
    }
}

TEST(an_unstreamed_prompt_stops_being_an_excuse_once_it_has_had_its_time)
{
    struct scene scene;
    start(&scene, (struct foreign_demand){.prompt_bytes = LONG_BYTES}, 0, FOREIGN_QUEUE_EMPTY);
    time_to(&scene, FOREIGN_WEDGED, 99000);
    assert_true(foreign_traffic_take(&scene.traffic).has_long_prompt);
    time_to(&scene, FOREIGN_WEDGED, 2000);
    struct foreign_signs signs = foreign_traffic_take(&scene.traffic);
    assert_true(!signs.has_long_prompt && signs.prompt_bytes == LONG_BYTES);
}

TEST(a_request_on_a_stuck_worker_may_end_only_after_its_own_abort_timeout)
{
    struct scene scene;
    start(&scene, stream, 2, FOREIGN_QUEUE_EMPTY);
    scene.serves_nobody = true;
    scene.traffic.evidence.stuck = scene.traffic.evidence.abandoned = true;
    assert_int_equal(time_to(&scene, FOREIGN_STALLED, 1000), TICK_MS);
    assert_int_equal(time_to(&scene, FOREIGN_ABANDONED, 99000), 60000 - TICK_MS);
    foreign_progress_note(&scene.progress, scene.now_ms);
    assert_int_equal(foreign_progress_check(&scene.progress, &scene.limits, scene.now_ms),
                     FOREIGN_STAY);
}

TEST(observing_reports_and_moves_nothing)
{
    struct scene scene;
    start(&scene, stream, 2, FOREIGN_QUEUE_EMPTY);
    scene.limits.observe_only = true;
    assert_int_equal(time_to_wedge(&scene), NEVER);
    assert_int_equal(scene.traffic.wedged_count, 1);
    scene.traffic.evidence.stuck = scene.traffic.evidence.abandoned = true;
    assert_int_equal(tick(&scene, TICK_MS), FOREIGN_STAY);
}

TEST(the_time_for_which_the_router_was_frozen_does_not_count)
{
    struct scene scene;
    start(&scene, stream, 2, FOREIGN_QUEUE_EMPTY);
    assert_int_equal(tick(&scene, 100000), FOREIGN_STAY);
    assert_int_equal(time_to_wedge(&scene), 10000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stream_is_left_behind_sooner_the_more_is_known),
        cmocka_unit_test(a_queue_excuses_a_stream_that_has_begun_only_if_it_can_be_in_there),
        cmocka_unit_test(without_proof_that_others_are_served_it_only_asks_for_a_canary),
        cmocka_unit_test(a_long_prompt_gets_its_prefill_at_first_and_again_after_a_preemption),
        cmocka_unit_test(a_long_prompt_that_comes_after_the_silence_excuses_nothing),
        cmocka_unit_test(an_answer_that_shows_no_tokens_needs_its_absence_or_its_cap),
        cmocka_unit_test(an_unstreamed_prompt_stops_being_an_excuse_once_it_has_had_its_time),
        cmocka_unit_test(a_request_on_a_stuck_worker_may_end_only_after_its_own_abort_timeout),
        cmocka_unit_test(observing_reports_and_moves_nothing),
        cmocka_unit_test(the_time_for_which_the_router_was_frozen_does_not_count),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
