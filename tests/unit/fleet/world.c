/* One run: a fleet starts, has its trouble, and must come back to rest. */
#include "world.h"

#include <math.h>
#include <stdlib.h>

#include "common/base/log.h"
#include "common/base/memory.h"

#define START_MS 100000 /* the product takes a time of 0 for none */
#define LOADING_MS 3000
#define REST_DEADLINE_MS SECONDS(900)
#define ROUTER_LOSSES_PER_S 0.03
/* Every spacing of a router's polls divides this. */
#define ID_PERIOD 840

struct world world;

static const struct hardware hardware[] = {
    {"cpu", false, 2, 100},   {"old cpu", false, 1, 120}, {"gpu", true, 1, 45},
    {"old gpu", true, 2, 80}, {"wide cpu", false, 4, 60},
};

static struct loop_timer next_request, next_poison, next_fault;

void world_note(enum event event)
{
    world.events[event]++;
    world.digest = random_at(world.digest + event, (uint64_t)world.now_ms);
}

uint32_t world_below(uint32_t bound)
{
    return random_below(&world.random, bound);
}

double world_between(double low, double high)
{
    return low + (high - low) * random_unit(random_next(&world.random));
}

/* Until the next of some events that come at random. */
static int64_t gap_ms(double per_s)
{
    return llround(-log(1 - world_between(0, 1)) * 1000 / per_s);
}

static void send_request(void *context)
{
    const struct scenario *scenario = context;
    clients_send_new(INNOCENT);
    time_after(&next_request, gap_ms(scenario->requests_per_s * scenario->worker_count),
               send_request, context);
}

static void send_poison(void *context)
{
    const struct scenario *scenario = context;
    enum poison_kind kind =
        POISON_CRASHES + (world.random.seed + world.poison_count++) % (POISON_KIND_COUNT - 1);
    clients_send_new(kind == POISON_HANGS && scenario->ends_soon ? POISON_KILLS : kind);
    time_after(&next_poison, scenario->poison_every_ms, send_poison, context);
}

static void strike(void *context)
{
    const struct scenario *scenario = context;
    faults_strike();
    double count = scenario->strikes_all ? 1 : scenario->worker_count;
    time_after(&next_fault, gap_ms(scenario->faults_per_s * count), strike, context);
}

static void replace_a_router(void)
{
    struct router **router = &world.routers[world_below(world.scenario.router_count)];
    struct router *lost = *router;
    log_info("a router is replaced");
    world_note(EVENT_ROUTER_LOSS);
    *router = routers_start();
    clients_leave(lost);
    clients_return();
    routers_stop(lost);
}

/* Ids grow from run to run, and decide when a large fleet's workers are polled. */
static void align_ids(void)
{
    for (uint64_t id = 1; id % ID_PERIOD != 0;) {
        struct router_worker *worker = router_worker_create("");
        id = worker->id;
        router_worker_release(worker);
    }
}

static void start(void)
{
    const struct scenario *scenario = &world.scenario;
    /* Only equal workers can vote, so half of all fleets are mostly of one kind. */
    uint32_t usual = world_below(COUNT_OF(hardware));
    uint32_t odds = world_below(2) == 0 ? 1 : 8;
    world.workers = memory_alloc(scenario->worker_count, sizeof(*world.workers));
    for (uint32_t i = 0; i < scenario->worker_count; i++) {
        struct worker *worker = &world.workers[i];
        worker->number = i;
        worker->hardware =
            &hardware[world_below(odds) == 0 ? world_below(COUNT_OF(hardware)) : usual];
        list_init(&worker->calls);
        list_init(&worker->jobs);
        server_start(worker);
    }
    time_pass(LOADING_MS);
    if (scenario->worker_count >= 128)
        align_ids();
    for (uint32_t i = 0; i < scenario->router_count; i++) {
        world.routers[i] = routers_start();
        time_pass(1 + world_below(100));
    }
    time_pass(ROUTER_PROBE_INTERVAL_MS);
}

static void stop(void)
{
    for (uint32_t i = 0; i < world.scenario.router_count; i++)
        clients_leave(world.routers[i]);
    for (uint32_t i = 0; i < world.scenario.router_count; i++)
        routers_stop(world.routers[i]);
    for (uint32_t i = 0; i < world.scenario.worker_count; i++) {
        server_replace(&world.workers[i], 0);
        faults_mend(&world.workers[i]);
        time_cancel(&world.workers[i].start);
    }
    clients_free();
    free(world.workers);
    time_free();
}

/* Returns false once a promise is broken. */
static bool pass_and_judge(void)
{
    time_pass(JUDGE_INTERVAL_MS);
    judge_fleet();
    return world.broken_promise.message[0] == '\0';
}

/* As the operator would. A GPU that was wrong from its start can be found by nobody. */
static void replace_wrong_workers(void)
{
    for (uint32_t i = 0; i < world.scenario.worker_count; i++) {
        struct worker *worker = &world.workers[i];
        if (worker->group &&
            (worker->dossier.started_wrong || worker->dossier.state == GROUP_SET_ASIDE))
            server_replace(worker, 1000);
    }
}

void world_run(const struct scenario *scenario, uint64_t seed)
{
    world = (struct world){*scenario, {seed, 0}, .now_ms = START_MS};
    start();
    if (scenario->requests_per_s > 0)
        send_request(&world.scenario);
    if (scenario->poison_every_ms > 0)
        time_after(&next_poison, world_below(5000), send_poison, &world.scenario);
    if (scenario->fault_kinds != 0)
        time_after(&next_fault, world_below(scenario->worker_count > 8 ? 100 : 15000), strike,
                   &world.scenario);
    int64_t end_ms = world.now_ms + scenario->trouble_ms;
    while (world.now_ms < end_ms && pass_and_judge())
        if (scenario->loses_routers &&
            world_between(0, 1000) < ROUTER_LOSSES_PER_S * JUDGE_INTERVAL_MS)
            replace_a_router();

    time_cancel(&next_request);
    time_cancel(&next_poison);
    time_cancel(&next_fault);
    for (uint32_t i = 0; i < scenario->worker_count; i++)
        faults_mend(&world.workers[i]);
    end_ms = world.now_ms + REST_DEADLINE_MS;
    while (pass_and_judge() && !judge_rest(world.now_ms >= end_ms))
        replace_wrong_workers();
    stop();
}
