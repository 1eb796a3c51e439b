/*
 * Seeded fleets of other engines, judged by the router's own code from each event to the verdict.
 * A step costs more for a larger batch, longer contexts and prompts, as on a real engine.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/memory.h"
#include "common/base/random.h"
#include "router/fleet/peers/review.h"
#include "router/fleet/peers/sampler.h"
#include "router/fleet/suspicion/progress.h"
#include "tests/support/unit.h"

#define SEEDS 6
#define ENGINES 3
#define MAX_RANKS 2
#define MAX_REQUESTS 96
#define MAX_BATCH 48
#define IDLE_MS 5
#define TICK_MS 250
#define CHUNK_TOKENS 2048
#define CANARY_TOKENS 16
#define CHANGE_MS 40000
#define CHANGE_LENGTH_MS 40000
#define END_MS 100000

static const struct foreign_limits limits = {10000, 60000, 4096, false, false};

/* What an engine shows, and how clients use it. */
enum kind {
    PLAIN,
    VLLM,
    LLAMA_CPP,
    UNSTREAMED,
    RANKS,
    KIND_COUNT
};

/* What is different for a while. All but the last two are of the first engine alone. */
struct change {
    double slowdown;
    int64_t run_ms, stop_ms; /* a duty cycle */
    int clients;             /* more of them */
    int prompt_tokens;
    bool stops_speculating;
    double fleet_slowdown;
    int64_t router_stop_ms; /* in each second */
};

struct request {
    bool is_live, is_canary;
    int rank, prompt_tokens, tokens_to_prefill, tokens_left, context_tokens;
    bool is_running, has_event;
    int64_t sent_ms;
    struct foreign_progress progress;
};

struct engine {
    double card; /* how slow it has always been */
    struct request requests[MAX_REQUESTS];
    ptrdiff_t used; /* no later place has held one */
    double step_left_ms[MAX_RANKS];
    struct foreign_gauges counters, gauges;
    int64_t gauges_ms, canary_ms;
    bool has_canary;
    struct foreign_traffic traffic;
    struct peer_sampler sampler;
    struct peer_slowness slowness;
    struct peer peer;
    int64_t named_ms, cleared_ms;
    int verdict_count, named_rank;
    float factor;
};

struct world {
    struct random random;
    enum kind kind;
    struct change change;
    int clients; /* of each engine */
    bool has_idle_peers;
    int64_t now_ms, ticked_ms;
    struct engine engines[ENGINES];
};

static struct change change_at(const struct world *world, const struct engine *engine)
{
    struct change change = world->change;
    if (world->now_ms < CHANGE_MS || world->now_ms >= CHANGE_MS + CHANGE_LENGTH_MS)
        return (struct change){0};
    return engine == world->engines ? change
                                    : (struct change){.fleet_slowdown = change.fleet_slowdown,
                                                      .router_stop_ms = change.router_stop_ms};
}

static int ranks_of(const struct world *world)
{
    return world->kind == RANKS ? MAX_RANKS : 1;
}

static int around(struct world *world, int mean)
{
    return mean / 2 + (int)random_below(&world->random, (uint32_t)mean);
}

static void send(struct world *world, struct engine *engine, int prompt_tokens, bool is_canary)
{
    int loads[MAX_RANKS] = {0};
    struct request *request = NULL;
    for (struct request *at = engine->requests; at < engine->requests + MAX_REQUESTS; at++) {
        loads[at->rank] += at->is_live;
        request = at->is_live || request ? request : at;
    }
    assert_non_null(request);
    engine->used = MAX_OF(engine->used, request - engine->requests + 1);
    *request = (struct request){
        .is_live = true,
        .is_canary = is_canary,
        .rank = ranks_of(world) > 1 && loads[1] < loads[0],
        .tokens_to_prefill = prompt_tokens,
        .context_tokens = prompt_tokens,
        .tokens_left = is_canary ? CANARY_TOKENS : around(world, 300),
        .sent_ms = world->now_ms,
    };
    if (is_canary && engine->slowness.factor > 0 && engine->slowness.rank != PEER_NO_RANK)
        request->rank = engine->slowness.rank;
    struct foreign_demand demand = {(size_t)prompt_tokens * FOREIGN_TOKEN_BYTES, 512,
                                    .streamed = world->kind != UNSTREAMED};
    engine->has_canary |= is_canary;
    if (!is_canary)
        foreign_progress_start(&request->progress, &engine->traffic, &limits, demand,
                               world->now_ms);
}

/* Returns how long the step takes. Its events are due when it ends. */
static double step(struct world *world, struct engine *engine, int rank)
{
    struct change change = change_at(world, engine);
    struct foreign_replica *counters = &engine->counters.replicas[rank];
    int batch = 0, context = 0, prefilled = 0;
    for (struct request *at = engine->requests; at < engine->requests + engine->used; at++)
        batch += at->is_live && at->rank == rank && at->is_running;
    for (struct request *at = engine->requests; at < engine->requests + engine->used; at++) {
        if (!at->is_live || at->rank != rank || (!at->is_running && batch == MAX_BATCH))
            continue;
        batch += !at->is_running;
        at->is_running = true;
        int chunk = MIN_OF(at->tokens_to_prefill, CHUNK_TOKENS - prefilled);
        prefilled += chunk;
        at->tokens_to_prefill -= chunk;
        context += at->context_tokens - at->tokens_to_prefill;
        if (at->tokens_to_prefill > 0)
            continue;
        if (chunk > 0) /* as vLLM does, once the prompt is whole */
            counters->prefilled_tokens += at->context_tokens;
        bool speculates = world->change.stops_speculating && !change.stops_speculating;
        int tokens = speculates ? around(world, 4) : 1;
        at->tokens_left -= tokens;
        at->context_tokens += tokens;
        at->has_event = true;
    }
    counters->steps += batch > 0;
    double noise = 0.8 + 0.4 * random_unit(random_next(&world->random));
    double slowdown =
        fmax(change.fleet_slowdown, rank == ranks_of(world) - 1 ? change.slowdown : 0);
    return batch == 0 ? IDLE_MS
                      : (10 + 0.4 * batch + context / 5000.0 + 0.05 * prefilled) * engine->card *
                            noise * fmax(slowdown, 1);
}

static void deliver(struct world *world, struct engine *engine, int rank)
{
    for (struct request *at = engine->requests; at < engine->requests + engine->used; at++) {
        if (!at->is_live || !at->has_event || at->rank != rank)
            continue;
        at->has_event = false;
        if (world->kind != UNSTREAMED || at->tokens_left <= 0)
            foreign_progress_note(&at->progress, world->now_ms);
        if (at->tokens_left > 0)
            continue;
        at->is_live = false;
        foreign_progress_stop(&at->progress);
        if (at->is_canary) {
            engine->canary_ms = world->now_ms - at->sent_ms;
            engine->has_canary = false;
        }
    }
}

static void read_gauges(struct world *world, struct engine *engine)
{
    struct foreign_gauges gauges = engine->counters;
    double context[MAX_RANKS] = {0};
    for (struct request *at = engine->requests; at < engine->requests + engine->used; at++) {
        bool is_running = at->is_live && at->is_running;
        gauges.running += is_running;
        gauges.replicas[at->rank].running += is_running;
        gauges.waiting += at->is_live && !is_running;
        context[at->rank] += is_running ? at->context_tokens - at->tokens_to_prefill : 0;
    }
    gauges.engine = "vllm";
    gauges.kv_usage = world->kind == LLAMA_CPP ? -1 : fmax(context[0], context[1]) / 500000;
    gauges.replica_count = (size_t)ranks_of(world);
    gauges.steps = gauges.replicas[0].steps + gauges.replicas[1].steps;
    gauges.prefilled_tokens = gauges.replicas[0].prefilled_tokens;
    engine->gauges = gauges;
    engine->gauges_ms = world->now_ms;
}

static bool is_router_running(const struct world *world)
{
    return world->now_ms % 1000 >= change_at(world, world->engines).router_stop_ms;
}

static void run_engine(struct world *world, struct engine *engine)
{
    struct change change = change_at(world, engine);
    bool is_first = engine == world->engines;
    int clients = (is_first || !world->has_idle_peers ? world->clients : 0) + change.clients;
    /* Clients come once it has joined, and a worker that is found slow gets none. */
    if (world->now_ms > 5000 && engine->peer.slowdown == 1 && is_router_running(world) &&
        (int)engine->traffic.requests < clients && random_below(&world->random, 30) == 0)
        send(world, engine, around(world, MAX_OF(change.prompt_tokens, 300)), false);
    if (change.stop_ms > 0 && world->now_ms % (change.run_ms + change.stop_ms) >= change.run_ms)
        return;
    for (int rank = 0; rank < ranks_of(world); rank++) {
        if (--engine->step_left_ms[rank] > 0)
            continue;
        if (is_router_running(world))
            deliver(world, engine, rank);
        engine->step_left_ms[rank] = step(world, engine, rank);
    }
    if (world->kind != PLAIN && is_router_running(world) &&
        world->ticked_ms - engine->gauges_ms >= 3 * TICK_MS && world->now_ms > world->ticked_ms)
        read_gauges(world, engine);
}

static void watch(struct world *world, struct engine *engine, bool is_late)
{
    int64_t now_ms = world->now_ms;
    for (struct request *at = engine->requests; at < engine->requests + engine->used; at++)
        foreign_progress_check(&at->progress, &limits, now_ms);
    struct foreign_signs signs = foreign_traffic_take(&engine->traffic);
    signs.reachable = true;
    signs.gauges = engine->gauges.engine ? &engine->gauges : NULL;
    signs.gauges_ms = engine->gauges_ms;
    signs.canary_ms = engine->canary_ms;
    signs.is_late = is_late;
    engine->canary_ms = 0;
    if (peer_sampler_step(&engine->sampler, &engine->slowness, &limits, &signs, !engine->has_canary,
                          now_ms))
        send(world, engine, 12, true);
}

static void tick(struct world *world)
{
    struct peer *peers[ENGINES];
    for (size_t i = 0; i < ENGINES; i++) {
        watch(world, &world->engines[i], world->now_ms - world->ticked_ms > TICK_MS + 150);
        peers[i] = &world->engines[i].peer;
    }
    world->ticked_ms = world->now_ms;
    peers_review(peers, ENGINES, world->now_ms);
    for (struct engine *engine = world->engines; engine < world->engines + ENGINES; engine++) {
        bool was_named = engine->named_ms > engine->cleared_ms;
        if (engine->slowness.factor > 0 && !was_named) {
            engine->named_ms = world->now_ms;
            engine->factor = engine->slowness.factor;
            engine->named_rank = engine->slowness.rank;
            engine->verdict_count++;
        } else if (engine->slowness.factor == 0 && was_named) {
            engine->cleared_ms = world->now_ms;
        }
    }
}

/* The caller frees it. The cards differ by three times, whichever is the first. */
static struct world *run(enum kind kind, uint64_t seed, struct change change)
{
    static const int clients[] = {1, 8, 24};
    struct world *world = memory_alloc(1, sizeof(*world));
    world->random.seed = seed * KIND_COUNT + kind;
    world->kind = kind;
    world->change = change;
    world->clients = MAX_OF(clients[seed % COUNT_OF(clients)], kind == RANKS ? 8 : 1);
    world->has_idle_peers = seed / 3 % 2 == 1;
    for (size_t i = 0; i < ENGINES; i++) {
        struct engine *engine = &world->engines[i];
        engine->card = random_below(&world->random, 3) == 0 ? 3 : 1;
        engine->peer = (struct peer){.id = i + 1,
                                     .stall_ms = limits.stall_ms,
                                     .presence = PEER_UP,
                                     .slowness = &engine->slowness};
    }
    for (world->now_ms = 1; world->now_ms < END_MS; world->now_ms++) {
        for (size_t i = 0; i < ENGINES; i++)
            run_engine(world, &world->engines[i]);
        if (world->now_ms - world->ticked_ms >= TICK_MS && is_router_running(world))
            tick(world);
    }
    return world;
}

static uint64_t seed_count(void)
{
    const char *text = getenv("SEEDS");
    return text ? strtoull(text, NULL, 10) : SEEDS;
}

static void check_found(const char *name, struct change change, double factor)
{
    int64_t longest_ms = 0, total_ms = 0;
    unsigned count = 0, failure_count = 0;
    for (enum kind kind = 0; kind < KIND_COUNT; kind++) {
        for (uint64_t seed = 0; seed < seed_count(); seed++, count++) {
            struct world *world = run(kind, seed, change);
            const struct engine *slow = world->engines;
            int64_t delay_ms = slow->named_ms - CHANGE_MS;
            bool has_rank = kind != RANKS || change.slowdown == 0 || slow->named_rank == 1;
            if (slow->verdict_count != 1 || delay_ms < 0 || delay_ms > 15000 || !has_rank ||
                slow->cleared_ms < CHANGE_MS + CHANGE_LENGTH_MS || slow->factor > 2 * factor ||
                slow[1].verdict_count + slow[2].verdict_count > 0) {
                print_error(
                    "%s, kind %d, seed %d: %d verdicts, the last of %.1f from %d to %d ms\n", name,
                    kind, (int)seed, slow->verdict_count, (double)slow->factor, (int)slow->named_ms,
                    (int)slow->cleared_ms);
                failure_count++;
            }
            longest_ms = MAX_OF(longest_ms, delay_ms);
            total_ms += MAX_OF(delay_ms, 0);
            free(world);
        }
    }
    print_message("%s: named after %d ms on average, and %d at most\n", name,
                  (int)(total_ms / count), (int)longest_ms);
    assert_int_equal(failure_count, 0);
}

static void check_innocent(struct change change)
{
    unsigned failure_count = 0;
    for (enum kind kind = 0; kind < KIND_COUNT; kind++) {
        for (uint64_t seed = 0; seed < seed_count(); seed++) {
            struct world *world = run(kind, seed, change);
            for (const struct engine *at = world->engines; at < world->engines + ENGINES; at++) {
                if (at->verdict_count > 0)
                    print_error("kind %d, seed %d: a verdict of %.1f at %d ms\n", kind, (int)seed,
                                (double)at->factor, (int)at->named_ms);
                failure_count += at->verdict_count > 0;
            }
            free(world);
        }
    }
    assert_int_equal(failure_count, 0);
}

TEST(a_third_of_the_speed_is_found_and_cleared)
{
    check_found("a third", (struct change){.slowdown = 3}, 3);
}

TEST(running_a_tenth_of_each_second_is_found_and_cleared)
{
    check_found("a tenth", (struct change){.run_ms = 100, .stop_ms = 900}, 10);
}

TEST(running_one_second_in_three_is_found_and_cleared)
{
    check_found("one in three", (struct change){.run_ms = 1000, .stop_ms = 2000}, 3);
}

TEST(one_pause_is_no_slowness)
{
    check_innocent((struct change){.run_ms = 50000, .stop_ms = 8000});
}

TEST(a_larger_batch_and_a_queue_are_no_fault)
{
    check_innocent((struct change){.clients = 60});
}

TEST(longer_contexts_are_no_fault)
{
    check_innocent((struct change){.prompt_tokens = 3000, .clients = 8});
}

TEST(long_prompts_that_pause_decoding_are_no_fault)
{
    check_innocent((struct change){.prompt_tokens = 60000, .clients = 2});
}

TEST(drafts_that_stop_being_accepted_are_no_fault)
{
    check_innocent((struct change){.stops_speculating = true});
}

TEST(a_fleet_that_is_slow_all_over_names_nobody)
{
    check_innocent((struct change){.fleet_slowdown = 4});
}

TEST(the_routers_own_pauses_name_nobody)
{
    check_innocent((struct change){.router_stop_ms = 800});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_third_of_the_speed_is_found_and_cleared),
        cmocka_unit_test(running_a_tenth_of_each_second_is_found_and_cleared),
        cmocka_unit_test(running_one_second_in_three_is_found_and_cleared),
        cmocka_unit_test(one_pause_is_no_slowness),
        cmocka_unit_test(a_larger_batch_and_a_queue_are_no_fault),
        cmocka_unit_test(longer_contexts_are_no_fault),
        cmocka_unit_test(long_prompts_that_pause_decoding_are_no_fault),
        cmocka_unit_test(drafts_that_stop_being_accepted_are_no_fault),
        cmocka_unit_test(a_fleet_that_is_slow_all_over_names_nobody),
        cmocka_unit_test(the_routers_own_pauses_name_nobody),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
