#include "router/fleet/worker.h"

#include "router/fleet/peers/review.h"
#include "tests/support/unit.h"

#define READY "{\"state\":\"ready\",\"wire_version\":1,"
#define IDLE READY "\"fingerprint\":\"ff000000000000a1\"}"

static void end_probe(struct router_worker *worker, struct router_probe_start start,
                      const char *body)
{
    struct router_health report =
        router_health_read(&(struct http_result){.status = 200, .body = str_from(body)});
    router_worker_note_load(worker, start, report.reading, ROUTER_NO_LIMIT);
    router_worker_end_probe(worker, start, &report);
}

static void probe(struct router_worker *worker, const char *body)
{
    end_probe(worker, router_worker_begin_probe(worker), body);
}

TEST(only_a_probe_begun_after_a_failure_readmits)
{
    struct router_worker *worker = router_worker_create("http://w");
    assert_false(worker->routable);
    probe(worker, IDLE);
    assert_true(worker->routable);
    assert_int_equal(worker->fingerprint, 0xff000000000000a1);

    struct router_probe_start early = router_worker_begin_probe(worker);
    router_worker_fail(worker, "a stream was cut");
    assert_false(worker->routable);
    end_probe(worker, early, IDLE);
    assert_false(worker->routable);
    probe(worker, IDLE);
    assert_true(worker->routable);
    router_worker_release(worker);
}

TEST(a_workers_slowdown_is_kept_in_range)
{
    static const struct {
        const char *body;
        float slowdown;
    } cases[] = {
        {READY "\"slowdown\":3.5}", 3.5F},   {IDLE, 1},
        {READY "\"slowdown\":1e9}", 1000},   {READY "\"slowdown\":0.1}", 1},
        {READY "\"slowdown\":\"much\"}", 1},
    };
    struct router_worker *worker = router_worker_create("http://w");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        probe(worker, cases[i].body);
        struct peer peer = {0};
        router_worker_describe(worker, &peer);
        peers_review((struct peer *[]){&peer}, 1, 1);
        assert_true(peer.slowdown == cases[i].slowdown);
    }
    router_worker_release(worker);
}

TEST(anything_but_a_ready_status_is_unroutable)
{
    static const char *const bodies[] = {
        "",
        "[]",
        "{}",
        "{\"state\":\"ready\"}",
        "{\"state\":\"ready\",\"wire_version\":2}",
        "{\"state\":\"ready\\u0000\",\"wire_version\":1}",
        "{\"state\":7,\"wire_version\":1}",
        "{\"state\":\"draining\",\"wire_version\":1}",
    };
    struct router_worker *worker = router_worker_create("http://w");
    for (size_t i = 0; i < COUNT_OF(bodies); i++) {
        probe(worker, IDLE);
        probe(worker, bodies[i]);
        assert_false(worker->routable);
    }
    router_worker_release(worker);
}

TEST(our_own_requests_are_not_counted_twice)
{
    struct router_worker *worker = router_worker_create("http://w");
    worker->in_flight = 5;
    struct router_probe_start start = router_worker_begin_probe(worker);
    worker->in_flight = 1;
    end_probe(worker, start, READY "\"load\":{\"running\":6,\"waiting\":2,\"kv_usage\":7}}");
    struct router_load load = router_worker_load(worker);
    assert_int_equal(load.others, 3);
    assert_int_equal(load.waiting, 2);
    assert_true(load.kv_usage == 1);
    router_worker_release(worker);
}

TEST(a_full_workers_limit_recovers_step_by_step)
{
    struct router_worker *worker = router_worker_create("http://w");
    probe(worker, IDLE);
    worker->in_flight = 5;
    router_worker_note_full(worker);
    assert_true(worker->routable);
    assert_int_equal(worker->limit, 4);
    probe(worker, IDLE);
    assert_int_equal(worker->limit, 5);
    probe(worker, IDLE);
    assert_int_equal(worker->limit, 7);
    for (int i = 0; i < 40; i++)
        probe(worker, IDLE);
    assert_int_equal(worker->limit, ROUTER_NO_LIMIT);
    router_worker_release(worker);
}

TEST(a_long_queue_at_a_worker_is_cut_by_our_share_of_it)
{
    struct router_worker *worker = router_worker_create("http://w");
    worker->in_flight = 50;
    struct router_probe_start start = router_worker_begin_probe(worker);
    router_worker_note_load(worker, start, (struct router_reading){16, 84, 0, 0}, 4);
    assert_int_equal(worker->limit, 10);
    router_worker_note_load(worker, start, (struct router_reading){16, 4, 0, 0}, 4);
    assert_int_equal(worker->limit, 10);
    router_worker_note_load(worker, start, (struct router_reading){16, 0, 0, 0}, 4);
    assert_int_equal(worker->limit, 11);
    router_worker_release(worker);
}

TEST(only_a_queue_that_lasts_shows_how_many_a_worker_can_run)
{
    static const uint32_t steps[][3] = {
        /* running, waiting, and then full_at */
        {1, 1, 0}, {1, 0, 0}, {2, 3, 0}, {4, 1, 0}, {4, 2, 4}, {3, 0, 4}, {5, 1, 0},
    };
    struct router_worker *worker = router_worker_create("http://w");
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        struct router_reading reading = {.running = steps[i][0], .waiting = steps[i][1]};
        router_worker_note_load(worker, router_worker_begin_probe(worker), reading,
                                ROUTER_NO_LIMIT);
        assert_int_equal(worker->full_at, steps[i][2]);
    }
    router_worker_release(worker);
}

TEST(a_status_is_written_as_strict_json)
{
    struct router_worker *worker = router_worker_create("http://w");
    probe(worker, READY "\"a\\\"\":[NaN,-Infinity,0.12,-3,true,null,\"\\n\",{}]}");
    struct buffer out = {0};
    router_worker_write(&out, worker, 1);
    assert_contains(out.data, "\"a\\\"\":[null,null,0.12,-3,true,null,\"\\n\",{}]}}");
    buffer_free(&out);
    router_worker_release(worker);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_probe_begun_after_a_failure_readmits),
        cmocka_unit_test(a_workers_slowdown_is_kept_in_range),
        cmocka_unit_test(anything_but_a_ready_status_is_unroutable),
        cmocka_unit_test(our_own_requests_are_not_counted_twice),
        cmocka_unit_test(a_full_workers_limit_recovers_step_by_step),
        cmocka_unit_test(a_long_queue_at_a_worker_is_cut_by_our_share_of_it),
        cmocka_unit_test(only_a_queue_that_lasts_shows_how_many_a_worker_can_run),
        cmocka_unit_test(a_status_is_written_as_strict_json),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
