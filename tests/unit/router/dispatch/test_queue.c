#include "router/dispatch/queue.h"

#include "common/base/clock.h"
#include "common/base/random.h"
#include "router/attempt/blame.h"
#include "router/dispatch/outlook.h"
#include "router/request/body.h"
#include "tests/support/unit.h"

#define WORKER_COUNT 3
#define MAX_WAITING 4

static struct {
    struct router_tuning tuning;
    struct loop *loop;
    struct router_fleet *fleet;
    struct router_queue *queue;
    struct router_dispatcher *dispatcher;
    struct router_snapshot *set;
    struct router_ticket *refused;
} rig;

static void on_answer(struct router_ticket *ticket)
{
    if (!ticket->worker)
        rig.refused = ticket;
}

/* One letter for each worker's model, or a space for a worker that names none. */
static void serve_models(const char *names)
{
    for (size_t i = 0; i < WORKER_COUNT; i++) {
        json_object *status = json_object_new_object();
        json_object_object_add(status, "model",
                               json_object_new_string_len(names + i, names[i] != ' '));
        struct router_roster roster = router_roster_from_status(status);
        router_fleet_enrol(rig.fleet, rig.set->workers[i], &roster);
        json_object_put(status);
    }
    router_fleet_regroup(rig.fleet);
}

static int set_up(void **unused)
{
    (void)unused;
    struct error error;
    rig.loop = loop_create(&error);
    rig.fleet = router_fleet_create();
    router_fleet_set(rig.fleet, "test",
                     &(struct option_list){(char *[]){"a", "b", "c"}, WORKER_COUNT});
    router_tuning_set(&rig.tuning, &(struct router_settings){.max_queued_requests = MAX_WAITING});
    rig.queue = router_queue_create(rig.fleet, &rig.tuning);
    rig.dispatcher = router_dispatcher_create(rig.queue, rig.loop, on_answer);
    rig.set = NULL;
    rig.refused = NULL;
    router_fleet_view(rig.fleet, &rig.set);
    serve_models("xxx");
    return 0;
}

static int tear_down(void **unused)
{
    (void)unused;
    loop_destroy(rig.loop);
    router_dispatcher_destroy(rig.dispatcher);
    router_queue_destroy(rig.queue);
    router_snapshot_release(rig.set);
    router_fleet_destroy(rig.fleet);
    return 0;
}

static void enter(struct router_ticket *ticket)
{
    router_dispatcher_enter(rig.dispatcher, ticket);
    loop_turn(rig.loop, 0);
}

static void leave(struct router_ticket *ticket)
{
    router_dispatcher_leave(rig.dispatcher, ticket);
    loop_turn(rig.loop, 0);
}

static struct router_worker *admit(size_t index, uint32_t limit)
{
    struct router_worker *worker = rig.set->workers[index];
    worker->limit = limit;
    worker->routable = true;
    router_queue_advance(rig.queue);
    loop_turn(rig.loop, 0);
    return worker;
}

TEST(resumes_go_first_and_the_rest_in_order)
{
    struct router_ticket tickets[] = {
        {.priority = ROUTER_NEW}, {.priority = ROUTER_NEW}, {.priority = ROUTER_RESUME}};
    for (size_t i = 0; i < COUNT_OF(tickets); i++)
        enter(&tickets[i]);
    struct router_worker *worker = admit(0, 1);
    static const size_t order[] = {2, 0, 1};
    for (size_t i = 0; i < COUNT_OF(order); i++) {
        enter(&tickets[order[i]]); /* as when it is handed back: it must keep its place */
        assert_ptr_equal(tickets[order[i]].worker, worker);
        assert_int_equal(router_queue_length(rig.queue), 2 - i);
        leave(&tickets[order[i]]);
    }
}

TEST(a_resume_prefers_equal_numerics_but_does_not_wait_for_them)
{
    for (size_t i = 0; i < WORKER_COUNT; i++)
        admit(i, 2)->numerics = 1 + i;
    struct router_ticket tickets[3];
    for (size_t i = 0; i < COUNT_OF(tickets); i++) {
        tickets[i] = (struct router_ticket){.priority = ROUTER_RESUME, .numerics = 2};
        enter(&tickets[i]);
        assert_non_null(tickets[i].worker);
        assert_int_equal(tickets[i].worker->numerics == 2, i < 2);
    }
    for (size_t i = 0; i < COUNT_OF(tickets); i++)
        leave(&tickets[i]);
}

TEST(a_penalised_worker_comes_after_sound_ones_and_before_those_that_failed_the_request)
{
    struct router_worker *penalised = admit(0, 9);
    assert_true(router_worker_charge(penalised, ROUTER_FAULT_WRONG_VALUES, true));
    admit(1, 9);
    admit(2, 9);
    struct router_ticket ticket = {.priority = ROUTER_NEW};
    struct router_worker *tried[WORKER_COUNT];
    for (size_t i = 0; i < WORKER_COUNT; i++) {
        assert_true(router_dispatcher_has_untried(rig.dispatcher, &ticket));
        enter(&ticket);
        tried[i] = ticket.worker;
        router_blame_note(&ticket, ROUTER_FAULT_ERROR);
    }
    assert_ptr_not_equal(tried[0], tried[1]);
    assert_ptr_equal(tried[2], penalised);
    assert_false(router_dispatcher_has_untried(rig.dispatcher, &ticket));
    enter(&ticket); /* it does not wait for a worker that may never come */
    assert_non_null(ticket.worker);
    leave(&ticket);
    router_blame_drop(&ticket);
}

TEST(overflow_refuses_the_youngest_and_never_a_resume)
{
    struct router_ticket returning = {.priority = ROUTER_NEW};
    struct router_worker *worker = admit(0, 1);
    enter(&returning);
    struct router_ticket tickets[MAX_WAITING + 1] = {0};
    for (size_t i = 0; i < COUNT_OF(tickets); i++) {
        tickets[i].priority = i < MAX_WAITING ? ROUTER_NEW : ROUTER_RESUME;
        enter(&tickets[i]);
    }
    assert_null(rig.refused);
    router_worker_note_full(worker);
    enter(&returning);
    assert_ptr_equal(rig.refused, &tickets[MAX_WAITING - 1]);
    leave(&returning);
    for (size_t i = 0; i < COUNT_OF(tickets); i++)
        leave(&tickets[i]);
}

TEST(a_worker_that_leaves_the_set_keeps_its_requests)
{
    struct router_ticket running = {.priority = ROUTER_NEW};
    struct router_ticket later = {.priority = ROUTER_NEW};
    admit(0, ROUTER_NO_LIMIT);
    enter(&running);
    router_fleet_set(rig.fleet, "test", &(struct option_list){0});
    router_fleet_view(rig.fleet, &rig.set);
    enter(&later);
    assert_null(later.worker);
    assert_string_equal(running.worker->url, "a");
    assert_int_equal(running.worker->in_flight, 1);
    leave(&running);
    leave(&later);
}

TEST(a_model_that_must_wait_holds_up_no_other)
{
    serve_models("xyy");
    struct router_ticket x = {.priority = ROUTER_NEW, .model = router_model_hash(STR("x"))};
    struct router_ticket y = {.priority = ROUTER_NEW, .model = router_model_hash(STR("y"))};
    enter(&x);
    enter(&y);
    struct router_worker *worker = admit(2, 5);
    assert_null(x.worker);
    assert_ptr_equal(y.worker, worker);
    worker = admit(0, 5);
    assert_ptr_equal(x.worker, worker);
    leave(&x);
    leave(&y);
}

TEST(an_unlisted_model_goes_to_a_uniform_fleet_or_to_workers_that_name_none)
{
    static const struct {
        const char *models;
        size_t worker_count;
    } cases[] = {{"xxx", 3}, {"xy ", 1}, {"xyy", 0}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        serve_models(cases[i].models);
        const struct router_pool *pool = router_pools_find(
            &router_dispatcher_view(rig.dispatcher)->pools, router_model_hash(STR("z")));
        assert_int_equal(pool ? pool->count : 0, cases[i].worker_count);
    }
}

TEST(a_ticket_that_pauses_keeps_its_place_and_holds_up_no_other)
{
    struct router_worker *worker = admit(0, 2);
    struct router_ticket pausing = {.priority = ROUTER_RESUME};
    struct router_ticket later = {.priority = ROUTER_NEW};
    enter(&pausing);
    pausing.not_before_ms = clock_now_ms() + 3600000;
    enter(&pausing);
    enter(&later);
    assert_null(pausing.worker);
    assert_ptr_equal(later.worker, worker);
    assert_int_equal(
        router_outlook_find(&router_dispatcher_view(rig.dispatcher)->pools, &pausing, NULL).wait,
        ROUTER_WAIT_PAUSE);
    pausing.not_before_ms = clock_now_ms();
    admit(0, 2);
    assert_ptr_equal(pausing.worker, worker);
    leave(&pausing);
    leave(&later);
}

TEST(a_ticket_that_bars_a_role_holds_up_no_other)
{
    struct router_ticket choosy = {.priority = ROUTER_NEW,
                                   .barred_roles = 1U << ROUTER_ROLE_EMBEDDER};
    struct router_ticket easy = {.priority = ROUTER_NEW};
    enter(&choosy);
    enter(&easy);
    rig.set->workers[0]->role = ROUTER_ROLE_EMBEDDER;
    admit(0, 2);
    assert_null(choosy.worker);
    assert_non_null(easy.worker);
    leave(&choosy);
    leave(&easy);
}

TEST(a_ready_worker_that_is_still_being_probed_may_yet_continue_a_stream)
{
    struct router_ticket ticket = {.priority = ROUTER_RESUME, .fingerprint = 1};
    struct router_worker *worker = admit(0, 2);
    const struct router_pools *pools = &router_dispatcher_view(rig.dispatcher)->pools;
    assert_int_equal(router_outlook_find(pools, &ticket, NULL).wait, ROUTER_WAIT_START);
    worker->fingerprint = 2;
    assert_int_equal(router_outlook_find(pools, &ticket, NULL).wait, ROUTER_WAIT_WEIGHTS);
}

TEST(while_clients_give_up_the_newest_is_served_and_the_oldest_shed)
{
    int64_t far_off_ms = clock_now_ms() + 3600000;
    for (int i = 0; i < 4; i++) {
        assert_int_equal(router_queue_allowed_waiting(rig.queue, 40), ROUTER_NO_LIMIT);
        router_queue_note_abandoned(rig.queue, far_off_ms);
    }
    assert_int_equal(router_queue_allowed_waiting(rig.queue, 40), 10);

    struct router_ticket resume = {.priority = ROUTER_RESUME};
    struct router_ticket tickets[MAX_WAITING + 1] = {0};
    enter(&resume);
    for (size_t i = 0; i < COUNT_OF(tickets); i++) {
        tickets[i].priority = ROUTER_NEW;
        enter(&tickets[i]);
    }
    assert_ptr_equal(rig.refused, &tickets[0]);
    admit(0, 2);
    assert_non_null(resume.worker);
    assert_non_null(tickets[MAX_WAITING].worker);
    assert_int_equal(router_queue_length(rig.queue), MAX_WAITING - 1);
    leave(&resume);
    for (size_t i = 0; i < COUNT_OF(tickets); i++)
        leave(&tickets[i]);

    for (int i = 0; i < 4; i++)
        router_queue_note_abandoned(rig.queue, clock_now_ms() - 6000);
    assert_int_equal(router_queue_allowed_waiting(rig.queue, 40), ROUTER_NO_LIMIT);
}

TEST(a_shed_request_counts_as_abandoned_only_while_clients_give_up)
{
    struct router_ticket tickets[MAX_WAITING + 5] = {0};
    for (size_t i = 0; i < COUNT_OF(tickets); i++)
        tickets[i].priority = ROUTER_NEW;
    for (size_t i = 0; i < MAX_WAITING + 4; i++)
        enter(&tickets[i]);
    assert_int_equal(router_queue_allowed_waiting(rig.queue, 40), ROUTER_NO_LIMIT);

    /* The fourth last decides. So one more shows, with no waiting, by bringing up the old one. */
    for (int i = 0; i < 4; i++)
        router_queue_note_abandoned(rig.queue, clock_now_ms() + (i == 1 ? -6000 : 3600000));
    assert_int_equal(router_queue_allowed_waiting(rig.queue, 40), 10);
    enter(&tickets[MAX_WAITING + 4]);
    assert_int_equal(router_queue_allowed_waiting(rig.queue, 40), ROUTER_NO_LIMIT);
    for (size_t i = 0; i < COUNT_OF(tickets); i++)
        leave(&tickets[i]);
}

static uint64_t model_of(size_t index)
{
    return router_model_hash(index == 0 ? STR("x") : STR("y"));
}

static void take_random_step(struct random *random, struct router_ticket *ticket)
{
    struct router_worker *worker = rig.set->workers[random_below(random, WORKER_COUNT)];
    uint32_t step = random_below(random, 10);
    bool is_running = ticket->worker && !ticket->dispatcher;
    if (step == 0) {
        worker->routable = random_below(random, 3) > 0;
        worker->limit = random_below(random, 5);
        router_queue_advance(rig.queue);
    } else if (step == 1) {
        loop_turn(rig.loop, 0);
    } else if (step == 2) {
        router_dispatcher_leave(rig.dispatcher, ticket);
        *ticket = (struct router_ticket){0};
    } else if (step == 3 && is_running) {
        router_dispatcher_acquit(rig.dispatcher, ticket);
    } else if (step == 4 && is_running) {
        router_ticket_end_prompt(ticket);
    } else if (step == 5 && is_running && !ticket->alone && !ticket->fingerprint) {
        router_dispatcher_move(rig.dispatcher, ticket, worker);
    } else if (!ticket->dispatcher) {
        ticket->demand = (struct router_demand){.prompt_tokens = random_below(random, 1000),
                                                .choice_count = 1 + random_below(random, 3)};
        ticket->priority = (enum router_priority)random_below(random, 3);
        ticket->fingerprint = ticket->priority == ROUTER_RESUME ? random_below(random, 3) : 0;
        ticket->alone = ticket->priority != ROUTER_PLAIN && random_below(random, 3) == 0;
        ticket->model = random_below(random, 3) ? model_of(random_below(random, 2)) : 0;
        router_dispatcher_enter(rig.dispatcher, ticket);
    }
}

/* These give a bit for each worker. */
/* Routable or not. */
static unsigned find_fit(const struct router_ticket *ticket)
{
    unsigned fit = 0;
    for (size_t w = 0; w < WORKER_COUNT; w++) {
        const struct router_worker *worker = rig.set->workers[w];
        if ((!ticket->model || ticket->model == model_of(w)) &&
            (!ticket->fingerprint || ticket->fingerprint == worker->fingerprint))
            fit |= 1U << w;
    }
    return fit;
}

static unsigned find_able(const struct router_ticket *ticket)
{
    unsigned able = find_fit(ticket);
    for (size_t w = 0; w < WORKER_COUNT; w++)
        able &= ~((unsigned)!rig.set->workers[w]->routable << w);
    return able;
}

static unsigned find_exposed(const struct router_ticket *tickets, size_t count,
                             const struct router_ticket *ignored)
{
    unsigned exposed = 0;
    for (const struct router_ticket *ticket = tickets; ticket < tickets + count; ticket++)
        for (size_t w = 0; w < WORKER_COUNT && ticket != ignored && ticket->alone; w++)
            exposed |= (unsigned)(ticket->worker == rig.set->workers[w]) << w;
    return exposed;
}

/* Of three workers, a second is exposed only to a suspect that could not join the first. */
static void check_suspects(const struct router_ticket *tickets, size_t count,
                           unsigned exposed_before, unsigned exposed_throughout)
{
    for (size_t w = 0; w < WORKER_COUNT; w++) {
        uint32_t suspect_count = 0;
        bool has_cause = false;
        for (const struct router_ticket *ticket = tickets; ticket < tickets + count; ticket++) {
            if (!ticket->alone || ticket->worker != rig.set->workers[w])
                continue;
            suspect_count++;
            has_cause |= (find_fit(ticket) & exposed_throughout) == 0;
        }
        assert_int_equal(rig.set->workers[w]->suspect_count, suspect_count);
        assert_true(suspect_count == 0 || (exposed_before >> w & 1) || has_cause);
    }
}

static void check_invariants(const struct router_ticket *tickets, size_t count)
{
    unsigned exposed = find_exposed(tickets, count, NULL);
    uint64_t extra_choices = 0, prompt_tokens = 0;
    size_t generating = 0;
    size_t waiting_new = 0;
    for (const struct router_ticket *ticket = tickets; ticket < tickets + count; ticket++) {
        waiting_new += ticket->waiting && ticket->priority != ROUTER_RESUME;
        if (!ticket->worker)
            continue;
        generating += ticket->priority != ROUTER_PLAIN;
        assert_true(!ticket->fingerprint || ticket->fingerprint == ticket->worker->fingerprint);
        if (ticket->priority != ROUTER_PLAIN) {
            extra_choices += ticket->demand.choice_count - 1;
            prompt_tokens += ticket->prompt_tokens;
        }
    }
    assert_in_range(waiting_new, 0, MAX_WAITING);
    for (size_t w = 0; w < WORKER_COUNT; w++) {
        const struct router_worker *worker = rig.set->workers[w];
        generating -= worker->in_flight;
        extra_choices -= worker->extra_choices;
        prompt_tokens -= worker->prompt_tokens;
        /* Nobody waits while a worker could take them. */
        for (const struct router_ticket *ticket = tickets; ticket < tickets + count; ticket++)
            assert_false(ticket->waiting && (find_able(ticket) >> w & 1) &&
                         (ticket->priority == ROUTER_PLAIN || worker->in_flight < worker->limit) &&
                         (!ticket->alone || !(find_fit(ticket) & exposed) || (exposed >> w & 1)));
    }
    assert_true(generating == 0 && extra_choices == 0 && prompt_tokens == 0);
}

TEST(invariants_hold_over_a_seeded_schedule)
{
    struct router_ticket tickets[24] = {0};
    struct random random = {.seed = 1};
    serve_models("xyy");
    for (size_t i = 0; i < WORKER_COUNT; i++)
        rig.set->workers[i]->fingerprint = 1 + i % 2;
    for (int step = 0; step < 50000; step++) {
        struct router_ticket *ticket = &tickets[random_below(&random, COUNT_OF(tickets))];
        unsigned exposed_before = find_exposed(tickets, COUNT_OF(tickets), NULL);
        unsigned exposed_throughout = find_exposed(tickets, COUNT_OF(tickets), ticket);
        take_random_step(&random, ticket);
        check_suspects(tickets, COUNT_OF(tickets), exposed_before, exposed_throughout);
        /* A suspect that was passed over joins a newly exposed worker at the monitor's next turn.
         */
        if (find_exposed(tickets, COUNT_OF(tickets), NULL) & ~exposed_throughout)
            router_queue_advance(rig.queue);
        check_invariants(tickets, COUNT_OF(tickets));
    }
    for (size_t i = 0; i < COUNT_OF(tickets); i++)
        leave(&tickets[i]);
    assert_int_equal(router_queue_length(rig.queue), 0);
    assert_int_equal(router_queue_in_flight(rig.queue), 0);
}

TEST(choices_and_uncached_prompt_tokens_count_at_once_and_follow_a_move)
{
    struct router_worker *first = admit(0, 9);
    struct router_ticket tickets[3];
    static const uint32_t totals[] = {4000, 5000, 5200};
    for (size_t i = 0; i < COUNT_OF(tickets); i++) {
        /* Two users of one system prompt, and then the first one's next turn. */
        tickets[i] = (struct router_ticket){
            .affinity = {random_at(1, 1), random_at(2, i % 2), 3000},
            .demand = {.prompt_tokens = i < 2 ? 4000 : 4200, .choice_count = 3},
            .priority = ROUTER_NEW};
        enter(&tickets[i]);
        assert_int_equal(router_worker_load(first).prompt_tokens, totals[i]);
    }
    router_ticket_end_prompt(&tickets[0]);
    struct router_worker *second = admit(1, 9);
    router_dispatcher_move(rig.dispatcher, &tickets[1], second);
    assert_int_equal(router_worker_load(first).prompt_tokens, 200);
    assert_int_equal(router_worker_load(first).extra_choices, 4);
    assert_int_equal(router_worker_load(second).prompt_tokens, 4000);
    for (size_t i = 0; i < COUNT_OF(tickets); i++)
        leave(&tickets[i]);
    assert_int_equal(first->prompt_tokens + first->extra_choices + first->in_flight, 0);
    assert_int_equal(second->prompt_tokens + second->extra_choices + second->in_flight, 0);
}

#define RIGGED(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

TEST(a_suspect_that_is_kept_apart_takes_turns_with_the_others)
{
    struct router_worker *worker = admit(0, 8);
    struct router_ticket first = {.alone = true}, apart = {.alone = true, .apart = true};
    struct router_ticket later = {.alone = true}, innocent = {0};
    enter(&first);
    enter(&apart);
    enter(&later);
    enter(&innocent);
    assert_true(!apart.worker && !later.worker && innocent.worker == worker);
    leave(&first);
    assert_true(apart.worker == worker && !later.worker);
    enter(&apart);
    assert_true(!apart.worker && later.worker == worker);
    leave(&later);
    assert_ptr_equal(apart.worker, worker);
    leave(&apart);
    leave(&innocent);
}

TEST(suspects_that_leave_a_queue_expose_no_more_workers)
{
    struct router_ticket tickets[] = {{.alone = true}, {.alone = true}};
    admit(0, 8);
    enter(&tickets[0]);
    enter(&tickets[1]);
    struct router_worker *target = admit(1, 8);
    assert_false(router_dispatcher_move(rig.dispatcher, &tickets[0], target));
    enter(&tickets[0]);
    assert_null(tickets[0].worker);
    assert_true(router_dispatcher_move(rig.dispatcher, &tickets[1], target));
    loop_turn(rig.loop, 0);
    for (size_t i = 0; i < COUNT_OF(tickets); i++) {
        assert_ptr_equal(tickets[i].worker, target);
        leave(&tickets[i]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIGGED(resumes_go_first_and_the_rest_in_order),
        RIGGED(a_suspect_that_is_kept_apart_takes_turns_with_the_others),
        RIGGED(suspects_that_leave_a_queue_expose_no_more_workers),
        RIGGED(a_resume_prefers_equal_numerics_but_does_not_wait_for_them),
        RIGGED(a_penalised_worker_comes_after_sound_ones_and_before_those_that_failed_the_request),
        RIGGED(overflow_refuses_the_youngest_and_never_a_resume),
        RIGGED(a_worker_that_leaves_the_set_keeps_its_requests),
        RIGGED(a_model_that_must_wait_holds_up_no_other),
        RIGGED(an_unlisted_model_goes_to_a_uniform_fleet_or_to_workers_that_name_none),
        RIGGED(a_ticket_that_pauses_keeps_its_place_and_holds_up_no_other),
        RIGGED(a_ticket_that_bars_a_role_holds_up_no_other),
        RIGGED(a_ready_worker_that_is_still_being_probed_may_yet_continue_a_stream),
        RIGGED(while_clients_give_up_the_newest_is_served_and_the_oldest_shed),
        RIGGED(a_shed_request_counts_as_abandoned_only_while_clients_give_up),
        RIGGED(invariants_hold_over_a_seeded_schedule),
        RIGGED(choices_and_uncached_prompt_tokens_count_at_once_and_follow_a_move),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
