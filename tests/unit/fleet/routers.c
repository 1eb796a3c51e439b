/* The product's router, put together as router.c does it, but with no threads and no port. */
#include <stdlib.h>

#include "common/base/memory.h"
#include "router/request/job.h"
#include "world.h"

#define SETTLE_MS 50

static void settle(void *context)
{
    struct router *router = context;
    router_monitor_settle(router->monitor);
    time_after(&router->settle, SETTLE_MS, settle, router);
}

static void list_workers(struct router_fleet *fleet)
{
    struct option_list urls = {0};
    for (uint32_t i = 0; i < world.scenario.worker_count; i++)
        option_list_append(&urls, memory_format("http://w%04u", i));
    router_fleet_set_pods(fleet, "service", &urls);
    option_list_free(&urls);
}

struct router *routers_start(void)
{
    static const enum router_policy policies[] = {ROUTER_CACHE_AWARE, ROUTER_CACHE_AWARE,
                                                  ROUTER_LEAST_LOAD, ROUTER_ROUND_ROBIN};
    struct router *router = memory_alloc(1, sizeof(*router));
    struct router_shared *shared = &router->shared;
    struct router_settings settings = {
        .policy = policies[world_below(COUNT_OF(policies))],
        .warm_up_ms = SECONDS(30),
        .max_queued_requests = 1024,
        .queue_timeout_ms = QUEUE_TIMEOUT_MS,
        .resume_timeout_ms = SECONDS(600),
        .return_timeout_ms = SECONDS(10),
        .max_attempts = 10,
        .retry_budget = 0.2,
        .stall_timeout_ms = STALL_TIMEOUT_MS,
    };
    router_tuning_set(&shared->tuning, &settings);
    shared->fleet = router_fleet_create();
    shared->queue = router_queue_create(shared->fleet, &shared->tuning);
    shared->poison = poison_create();
    list_workers(shared->fleet);

    struct router_thread *thread = &router->thread;
    thread->shared = shared;
    list_init(&thread->jobs);
    thread->loop = loop_create(NULL);
    thread->client = http_client_create(thread->loop, NULL);
    thread->dispatcher =
        router_dispatcher_create(shared->queue, thread->loop, router_job_on_answer);
    router->monitor = router_monitor_create(shared, NULL);
    settle(router);
    return router;
}

void routers_stop(struct router *router)
{
    struct router_shared *shared = &router->shared;
    world.events[EVENT_QUEUED_MOVE] += shared->stats.queued_moves;
    world.events[EVENT_SLOW_MOVE] += shared->stats.slow_moves;
    world.events[EVENT_SLOW_AMONG_PEERS] += shared->stats.verdicts[ROUTER_FINDING_SLOW];
    world.events[EVENT_OUTVOTED] += shared->stats.verdicts[ROUTER_FINDING_OUTVOTED];
    world.events[EVENT_FLAPPING_WORKER] += shared->stats.verdicts[ROUTER_FINDING_FLAPPING];

    clients_leave(router);
    time_cancel(&router->settle);
    router_monitor_destroy(router->monitor);
    time_pass(0); /* its tasks may still be queued */
    router_dispatcher_destroy(router->thread.dispatcher);
    poison_destroy(shared->poison);
    router_queue_destroy(shared->queue);
    router_fleet_destroy(shared->fleet);
    free(router);
}
