#include "router/fleet/suspicion/watch.h"

#include "router/fleet/suspicion/progress.h"
#include "tests/support/unit.h"

#define TICK_MS 250
#define NEVER (-1)

static const struct foreign_limits limits = {
    .stall_ms = 10000, .abort_ms = 60000, .prefill_bytes_per_s = 4096};

/* A worker, and a clock. */
struct scene {
    struct foreign_watch watch;
    struct foreign_traffic traffic;
    enum foreign_canary_result answer; /* to a canary; NONE leaves it hanging */
    enum foreign_canary_result pending;
    struct foreign_gauges gauges;
    bool counts, has_queue;
    int canary_count;
    int64_t now_ms;
};

static struct foreign_progress send_request(struct scene *scene, struct foreign_demand demand)
{
    struct foreign_progress progress;
    foreign_progress_start(&progress, &scene->traffic, &limits, demand, scene->now_ms);
    return progress;
}

static struct foreign_progress send_stream(struct scene *scene, size_t bytes)
{
    return send_request(scene, (struct foreign_demand){.prompt_bytes = bytes, .streamed = true});
}

static void send_unstreamed(struct scene *scene, uint32_t max_tokens)
{
    send_request(scene, (struct foreign_demand){.prompt_bytes = 1, .max_tokens = max_tokens});
}

static void tick(struct scene *scene, int64_t elapsed_ms)
{
    struct foreign_signs signs = foreign_traffic_take(&scene->traffic);
    signs.reachable = true;
    signs.canary = scene->pending;
    scene->now_ms += elapsed_ms;
    scene->gauges.activity += scene->counts;
    scene->gauges.waiting = scene->has_queue;
    signs.gauges = &scene->gauges;
    signs.gauges_ms = scene->now_ms;
    bool sends = foreign_watch_step(&scene->watch, &limits, &signs, scene->now_ms);
    scene->canary_count += sends;
    scene->pending = sends ? scene->answer : FOREIGN_CANARY_NONE;
}

/* How long until the flag is as wanted, or NEVER. */
static int64_t run_until(struct scene *scene, const bool *flag, bool wanted, int64_t most_ms)
{
    for (int64_t ms = 0; ms <= most_ms; ms += TICK_MS) {
        if (*flag == wanted)
            return ms;
        tick(scene, TICK_MS);
    }
    return NEVER;
}

static int64_t time_to_suspicion(struct scene *scene, int64_t most_ms)
{
    return run_until(scene, &scene->watch.suspected, true, most_ms);
}

static void start_well_then_hang(struct scene *scene)
{
    *scene = (struct scene){.answer = FOREIGN_CANARY_PASSED, .now_ms = 1000000};
    assert_int_equal(time_to_suspicion(scene, 2000), NEVER);
    assert_int_equal(scene->canary_count, 1);
    scene->answer = FOREIGN_CANARY_NONE;
}

TEST(a_wedge_is_suspected_then_abandoned_and_a_canary_readmits)
{
    struct scene scene;
    start_well_then_hang(&scene);
    struct foreign_progress request = send_stream(&scene, 100);
    assert_in_range(time_to_suspicion(&scene, 99000), 10000, 10500);
    assert_in_range(run_until(&scene, &scene.watch.abandoned, true, 99000), 49500, 50500);
    foreign_progress_note(&request, scene.now_ms);
    tick(&scene, TICK_MS);
    assert_true(scene.watch.suspected && !scene.watch.stuck && !scene.watch.abandoned);
    foreign_progress_stop(&request);
    scene.answer = FOREIGN_CANARY_PASSED;
    assert_in_range(run_until(&scene, &scene.watch.suspected, false, 99000), 1, 10500);
}

TEST(a_long_prefill_is_allowed_for_but_later_arrivals_excuse_nothing)
{
    struct scene scene;
    start_well_then_hang(&scene);
    send_stream(&scene, 409600);
    assert_in_range(time_to_suspicion(&scene, 999000), 110000, 110500);

    start_well_then_hang(&scene);
    int64_t began_ms = scene.now_ms;
    while (!scene.watch.suspected) {
        send_stream(&scene, 4096);
        tick(&scene, TICK_MS);
    }
    assert_in_range(scene.now_ms - began_ms, 10000, 10500);
}

TEST(a_backlog_of_short_prompts_delays_only_the_end_of_requests_and_by_one_batch)
{
    struct scene scene;
    start_well_then_hang(&scene);
    for (int i = 0; i < 1000; i++)
        send_stream(&scene, 4096);
    assert_in_range(time_to_suspicion(&scene, 999000), 10000, 10500);
    assert_in_range(run_until(&scene, &scene.watch.abandoned, true, 999000), 65500, 66500);
}

TEST(a_backlog_counts_on_a_machine_that_needs_the_whole_timeout_for_one_step)
{
    struct foreign_limits slow = limits;
    slow.prefill_bytes_per_s = 1024;
    assert_int_equal(foreign_watch_prefill_ms(&slow, &(struct foreign_signs){.prompt_bytes = 8192}),
                     0);
    assert_int_equal(
        foreign_watch_prefill_ms(&slow, &(struct foreign_signs){.prompt_bytes = 65536}), 64000);
}

TEST(unstreamed_requests_excuse_neither_a_stream_nor_a_silence_that_began_before_them)
{
    for (int has_begun = 0; has_begun <= 1; has_begun++) {
        struct scene scene;
        start_well_then_hang(&scene);
        struct foreign_progress stream = send_stream(&scene, 100);
        if (has_begun) {
            send_unstreamed(&scene, 1024);
            foreign_progress_note(&stream, scene.now_ms);
        }
        assert_int_equal(time_to_suspicion(&scene, 1750), NEVER);
        send_unstreamed(&scene, 1024);
        assert_in_range(time_to_suspicion(&scene, 999000), 8000, 8500);
        assert_in_range(run_until(&scene, &scene.watch.abandoned, true, 999000), 101000, 102000);
    }
}

TEST(a_deep_queue_is_healthy_while_anything_moves)
{
    struct scene scene;
    start_well_then_hang(&scene);
    send_stream(&scene, 100);
    struct foreign_progress other = send_stream(&scene, 100);
    for (int i = 0; i < 100; i++) {
        assert_int_equal(time_to_suspicion(&scene, 8000), NEVER);
        foreign_progress_note(&other, scene.now_ms);
    }
}

TEST(an_unstreamed_answer_gets_time_for_its_tokens)
{
    struct scene scene;
    start_well_then_hang(&scene);
    send_unstreamed(&scene, 8);
    send_unstreamed(&scene, 1024);
    assert_in_range(time_to_suspicion(&scene, 999000), 61000, 61750);

    start_well_then_hang(&scene);
    send_unstreamed(&scene, 0);
    assert_in_range(time_to_suspicion(&scene, 999000), 22500, 23500);
    assert_in_range(run_until(&scene, &scene.watch.abandoned, true, 999000), 330000, 340000);

    start_well_then_hang(&scene);
    send_unstreamed(&scene, 40);
    assert_int_equal(time_to_suspicion(&scene, 2000), NEVER);
    send_stream(&scene, 409600);
    assert_in_range(time_to_suspicion(&scene, 999000), 100000, 115000);
}

TEST(counters_excuse_delivering_nothing_for_ever_only_behind_a_queue)
{
    for (int has_queue = 0; has_queue <= 1; has_queue++) {
        struct scene scene;
        start_well_then_hang(&scene);
        scene.counts = true;
        scene.has_queue = has_queue;
        send_stream(&scene, 100);
        assert_int_equal(time_to_suspicion(&scene, 65000), NEVER);
        assert_int_equal(time_to_suspicion(&scene, 600000) == NEVER, has_queue);
    }
}

TEST(a_canary_that_has_never_passed_proves_nothing_by_failing)
{
    struct scene scene = {.answer = FOREIGN_CANARY_FAILED, .now_ms = 1000000};
    assert_int_equal(time_to_suspicion(&scene, 600000), NEVER);
}

TEST(clients_that_give_up_early_do_not_hide_a_wedge)
{
    struct scene scene;
    start_well_then_hang(&scene);
    for (int i = 0; i < 6; i++) {
        struct foreign_progress request = send_stream(&scene, 100);
        time_to_suspicion(&scene, 2000);
        foreign_progress_stop(&request);
        time_to_suspicion(&scene, 500);
    }
    assert_true(scene.watch.suspected);
}

TEST(an_idle_worker_is_tried_now_and_then)
{
    struct scene scene;
    start_well_then_hang(&scene);
    assert_in_range(time_to_suspicion(&scene, 999000), 65000, 71000);

    scene = (struct scene){.answer = FOREIGN_CANARY_PASSED, .now_ms = 1000000};
    assert_int_equal(time_to_suspicion(&scene, 600000), NEVER);
    assert_in_range(scene.canary_count, 10, 11);
}

TEST(errors_call_for_a_canary_and_only_its_failure_counts)
{
    struct scene scene;
    start_well_then_hang(&scene);
    for (int fails = 0; fails <= 1; fails++) {
        scene.answer = fails ? FOREIGN_CANARY_FAILED : FOREIGN_CANARY_PASSED;
        struct foreign_progress request = send_stream(&scene, 100);
        for (int i = 0; i < 3; i++)
            foreign_progress_error(&request);
        foreign_progress_stop(&request);
        assert_int_equal(time_to_suspicion(&scene, 4000) != NEVER, fails);
    }
}

TEST(a_worker_that_takes_no_canary_is_tried_again_with_real_requests)
{
    struct scene scene = {.answer = FOREIGN_CANARY_UNSUPPORTED, .now_ms = 1000000};
    assert_int_equal(time_to_suspicion(&scene, 200000), NEVER);
    struct foreign_progress request = send_stream(&scene, 100);
    assert_in_range(time_to_suspicion(&scene, 99000), 10000, 10500);
    foreign_progress_stop(&request);
    assert_in_range(run_until(&scene, &scene.watch.suspected, false, 99000), 59000, 61000);
}

TEST(a_router_that_was_frozen_judges_nothing_from_the_gap)
{
    struct scene scene;
    start_well_then_hang(&scene);
    send_stream(&scene, 100);
    tick(&scene, TICK_MS);
    tick(&scene, 100000);
    assert_false(scene.watch.suspected);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_wedge_is_suspected_then_abandoned_and_a_canary_readmits),
        cmocka_unit_test(a_long_prefill_is_allowed_for_but_later_arrivals_excuse_nothing),
        cmocka_unit_test(
            a_backlog_of_short_prompts_delays_only_the_end_of_requests_and_by_one_batch),
        cmocka_unit_test(a_backlog_counts_on_a_machine_that_needs_the_whole_timeout_for_one_step),
        cmocka_unit_test(
            unstreamed_requests_excuse_neither_a_stream_nor_a_silence_that_began_before_them),
        cmocka_unit_test(a_deep_queue_is_healthy_while_anything_moves),
        cmocka_unit_test(an_unstreamed_answer_gets_time_for_its_tokens),
        cmocka_unit_test(counters_excuse_delivering_nothing_for_ever_only_behind_a_queue),
        cmocka_unit_test(a_canary_that_has_never_passed_proves_nothing_by_failing),
        cmocka_unit_test(clients_that_give_up_early_do_not_hide_a_wedge),
        cmocka_unit_test(an_idle_worker_is_tried_now_and_then),
        cmocka_unit_test(errors_call_for_a_canary_and_only_its_failure_counts),
        cmocka_unit_test(a_worker_that_takes_no_canary_is_tried_again_with_real_requests),
        cmocka_unit_test(a_router_that_was_frozen_judges_nothing_from_the_gap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
