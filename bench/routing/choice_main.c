/*
 * Times the router's own choice of a worker, with no I/O: a request enters the queue, is given a
 * worker, and leaves once later ones have taken its place. Prints the CPU time of that in ns.
 */
#include <stdio.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/memory.h"
#include "common/base/random.h"
#include "router/dispatch/queue.h"
#include "router/request/body.h"
#include "script.h"

#define REQUESTS_PER_WORKER 8
#define FIELD(name) .offset = offsetof(struct bench, name)

struct bench {
    struct router_settings settings;
    int64_t worker_count, choice_count, prompt_tokens;
    struct router_dispatcher *dispatcher;
    struct router_ticket *tickets; /* those in flight */
    size_t ticket_count;
    struct random random;
};

/* clang-format off */
static const struct option_spec specs[] = {
    {"workers", {0}, OPTION_INTEGER, FIELD(worker_count), "10", 1, 100000, .help = "In the fleet"},
    {"choices", {0}, OPTION_INTEGER, FIELD(choice_count), "500000", 1, 1e9, .help = "To time"},
    {"prompt-tokens", {0}, OPTION_INTEGER, FIELD(prompt_tokens), "1000", 0, 1e6, .help = "Of each"},
    {0},
};
/* clang-format on */

static void on_answer(struct router_ticket *ticket)
{
    assert(ticket->worker);
}

static void fill_fleet(struct router_fleet *fleet, int64_t count)
{
    struct option_list urls = {0};
    for (int64_t i = 0; i < count; i++)
        option_list_append(&urls, memory_format("http://worker-%d:8000", (int)i));
    router_fleet_set(fleet, "bench", &urls);
    option_list_free(&urls);

    struct router_snapshot *set = NULL;
    router_fleet_view(fleet, &set);
    json_object *status = json_object_new_object();
    json_object_object_add(status, "model", json_object_new_string(SCRIPT_MODEL));
    for (size_t i = 0; i < set->count; i++) {
        struct router_roster roster = router_roster_from_status(status);
        router_fleet_enrol(fleet, set->workers[i], &roster);
        set->workers[i]->routable = true;
    }
    router_fleet_regroup(fleet);
    json_object_put(status);
    router_snapshot_release(set);
}

/* Every request has a prefix of its own, so no part of the ring stays in the processor's cache. */
static void choose(struct bench *bench, size_t count)
{
    uint64_t model = router_model_hash(STR(SCRIPT_MODEL));
    for (size_t i = 0; i < count; i++) {
        struct router_ticket *ticket = &bench->tickets[i % bench->ticket_count];
        if (ticket->worker)
            router_dispatcher_leave(bench->dispatcher, ticket);
        *ticket = (struct router_ticket){.model = model, .priority = ROUTER_NEW};
        ticket->affinity.prefix = random_next(&bench->random) | 1;
        ticket->affinity.conversation = random_next(&bench->random) | 1;
        ticket->demand.prompt_tokens = (uint32_t)bench->prompt_tokens;
        router_dispatcher_enter(bench->dispatcher, ticket);
        assert(ticket->worker);
        router_ticket_end_prompt(ticket);
    }
}

static bool run(struct bench *bench, struct error *error)
{
    struct loop *loop = loop_create(error);
    if (!loop)
        return false;
    struct router_tuning tuning;
    router_tuning_set(&tuning, &bench->settings);
    struct router_fleet *fleet = router_fleet_create();
    fill_fleet(fleet, bench->worker_count);
    struct router_queue *queue = router_queue_create(fleet, &tuning);
    bench->dispatcher = router_dispatcher_create(queue, loop, on_answer);
    bench->ticket_count = REQUESTS_PER_WORKER * (size_t)bench->worker_count;
    bench->tickets = memory_alloc(bench->ticket_count, sizeof(*bench->tickets));

    choose(bench, 2 * bench->ticket_count);
    int64_t start_ns = clock_thread_ns();
    choose(bench, (size_t)bench->choice_count);
    printf("%.1f\n", (double)(clock_thread_ns() - start_ns) / (double)bench->choice_count);

    for (size_t i = 0; i < bench->ticket_count; i++)
        router_dispatcher_leave(bench->dispatcher, &bench->tickets[i]);
    free(bench->tickets);
    loop_destroy(loop);
    router_dispatcher_destroy(bench->dispatcher);
    router_queue_destroy(queue);
    router_fleet_destroy(fleet);
    return true;
}

int main(int argument_count, char **arguments)
{
    static struct bench bench;
    const struct option_group groups[] = {{"Benchmark", specs, &bench},
                                          {"Router", router_settings_specs, &bench.settings}};
    const struct option_command command = {"choice [options]", "Times the choice of a worker.",
                                           groups, COUNT_OF(groups)};
    struct error error;
    struct buffer problems = {0};
    enum options_outcome outcome =
        options_parse(&command, argument_count - 1, arguments + 1, &problems);
    if (outcome == OPTIONS_HELPED || (outcome == OPTIONS_OK && run(&bench, &error)))
        return 0;
    fprintf(stderr, "choice: %s\n", problems.data ? problems.data : error.message);
    buffer_free(&problems);
    return 1;
}
