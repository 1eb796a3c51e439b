/*
 * The whole judgement, against engines that schedule as vLLM and SGLang do. Each seed draws an
 * engine and a load; the router's side is the real one, ticked as the monitor and the attempts do.
 */
#include <stdlib.h>

#include "common/base/memory.h"
#include "common/base/random.h"
#include "router/fleet/suspicion/progress.h"
#include "tests/support/unit.h"

#define SEEDS 60
#define STEP_MS 25
#define TICK_MS 250
#define POLL_MS 1000
#define START_MS 1000000
#define MAX_REQUESTS 48
#define MAX_REPLICAS 4
#define CANARY 0 /* its place among the requests */
/* The target is 12 s from token to token, of which this leaves the next worker one. */
#define LONGEST_PAUSE_MS 11000

static const struct foreign_limits limits = {
    .stall_ms = 10000, .abort_ms = 60000, .prefill_bytes_per_s = 4096, .measures_prefill = true};

enum fault {
    NO_FAULT,
    ENGINE_HANGS,     /* its API server still answers probes */
    RELAY_FREEZES,    /* nothing passes */
    OUTPUT_FREEZES,   /* it computes and counts, and delivers nothing */
    REPLICA_HANGS,    /* the last one */
    STREAM_FREEZES,   /* one connection */
    REQUESTS_GET_LOST /* every other one */
};

enum place {
    NOWHERE,
    WAITING,
    RUNNING
};

struct request {
    /* In the router. */
    bool is_open;
    struct foreign_demand demand;
    struct foreign_progress progress;
    int64_t moved_ms, check_ms;
    bool has_begun;
    bool is_victim;
    bool is_unknown; /* it came through another router */

    /* In the engine. */
    enum place place;
    size_t replica;
    int64_t order;
    size_t unread_bytes, uncounted_bytes;
    uint32_t tokens_left;
    bool gets_token; /* from the step under way */
};

struct replica {
    int64_t step_ends_ms; /* or 0 */
    int64_t squeezed_until_ms;
    uint64_t step_count;
    bool step_prefills, step_decodes;
    struct foreign_replica gauges;
};

struct world {
    struct random random;
    int64_t now_ms;
    enum fault fault;

    /* The engine. */
    bool has_gauges;
    bool prefills_first; /* as SGLang: no decoding meanwhile, and gauges every 40 steps of that */
    size_t chunk_bytes;
    bool splits_prompts;
    size_t bytes_per_s;
    int64_t decode_ms;
    uint32_t slot_count;
    bool preempts, is_cache_full;
    size_t replica_count;
    struct replica replicas[MAX_REPLICAS];
    uint64_t decoding;
    size_t prefilled_bytes;

    /* The load. */
    uint32_t mean_gap_ms, long_percent, unstreamed_percent, cached_percent, unknown_percent;
    uint32_t longest_bytes;
    int64_t fault_ms;
    struct request requests[MAX_REQUESTS];
    int64_t sent_count;

    /* The router. */
    struct foreign_traffic traffic;
    struct foreign_watch watch;
    struct foreign_gathering gathering;
    struct foreign_gauges gauges;
    int64_t gauges_ms;
    enum foreign_canary_result canary;

    /* What came of it. */
    uint32_t false_count, found_count, preempted_count;
    int64_t longest_pause_ms, longest_silence_ms;
};

static uint32_t draw(struct world *world, uint32_t least, uint32_t most)
{
    return least + random_below(&world->random, most - least + 1);
}

static bool has_struck(const struct world *world, enum fault fault)
{
    return world->fault == fault && world->now_ms >= world->fault_ms;
}

static bool is_hung(const struct world *world, size_t replica)
{
    return has_struck(world, ENGINE_HANGS) ||
           (has_struck(world, REPLICA_HANGS) && replica == world->replica_count - 1);
}

static bool is_cut_off(const struct world *world, const struct request *request)
{
    return request->is_victim || has_struck(world, RELAY_FREEZES) ||
           has_struck(world, OUTPUT_FREEZES) || is_hung(world, request->replica);
}

static uint32_t count_in(const struct world *world, size_t replica, enum place place)
{
    uint32_t count = 0;
    for (size_t i = 0; i < MAX_REQUESTS; i++)
        count += world->requests[i].place == place && world->requests[i].replica == replica;
    return count;
}

/* The first in order, or with a `sign` of -1 the last; or NULL. */
static struct request *find_in(struct world *world, size_t replica, enum place place, int sign)
{
    struct request *found = NULL;
    for (struct request *at = world->requests; at < world->requests + MAX_REQUESTS; at++)
        if (at->place == place && at->replica == replica &&
            (!found || sign * at->order < sign * found->order))
            found = at;
    return found;
}

static void submit(struct world *world, struct request *request, struct foreign_demand demand)
{
    *request = (struct request){
        .is_open = true,
        .demand = demand,
        .moved_ms = world->now_ms,
        .check_ms = world->now_ms + TICK_MS,
        .place = WAITING,
        .replica = draw(world, 0, (uint32_t)world->replica_count - 1),
        .order = ++world->sent_count,
        .unread_bytes = demand.prompt_bytes,
        .tokens_left = demand.max_tokens,
    };
}

static void close_request(struct request *request)
{
    foreign_progress_stop(&request->progress);
    *request = (struct request){0};
}

static void arrive(struct world *world)
{
    struct request *request = world->requests + CANARY + 1;
    while (request < world->requests + MAX_REQUESTS && request->is_open)
        request++;
    if (request == world->requests + MAX_REQUESTS)
        return;
    bool is_long = draw(world, 1, 100) <= world->long_percent;
    struct foreign_demand demand = {.max_tokens = draw(world, 20, 600)};
    demand.prompt_bytes =
        is_long ? draw(world, 16 * KIB, world->longest_bytes) : draw(world, 100, 8 * KIB);
    demand.streamed = draw(world, 1, 100) > world->unstreamed_percent;
    submit(world, request, demand);
    if (world->cached_percent > 0 && draw(world, 1, 100) <= world->cached_percent)
        request->unread_bytes = 100;
    request->is_unknown =
        world->unknown_percent > 0 && draw(world, 1, 100) <= world->unknown_percent;
    if (!request->is_unknown)
        foreign_progress_start(&request->progress, &world->traffic, &limits, demand, world->now_ms);
    if (has_struck(world, REQUESTS_GET_LOST) && request->order % 2 == 0) {
        request->place = NOWHERE;
        request->is_victim = true;
    }
}

static void deliver_token(struct world *world, struct request *request)
{
    world->prefilled_bytes += request->uncounted_bytes;
    request->uncounted_bytes = 0;
    bool is_last = --request->tokens_left == 0;
    if (is_last)
        request->place = NOWHERE;
    if (is_cut_off(world, request) || !(request->demand.streamed || is_last))
        return;
    if (request->has_begun)
        world->longest_silence_ms =
            MAX_OF(world->longest_silence_ms, world->now_ms - request->moved_ms);
    foreign_progress_note(&request->progress, world->now_ms);
    request->moved_ms = world->now_ms;
    request->has_begun = true;
    if (request == &world->requests[CANARY])
        world->canary = FOREIGN_CANARY_PASSED;
    if (is_last)
        close_request(request);
}

static void end_step(struct world *world, size_t index)
{
    struct replica *replica = &world->replicas[index];
    for (struct request *at = world->requests; at < world->requests + MAX_REQUESTS; at++) {
        if (at->gets_token && at->replica == index) {
            at->gets_token = false;
            deliver_token(world, at);
        }
    }
    replica->step_ends_ms = 0;
    replica->gauges.activity++;
    world->decoding += replica->step_decodes;
    uint32_t running = count_in(world, index, RUNNING);
    if (!world->prefills_first || replica->step_prefills || ++replica->step_count % 40 == 0 ||
        running == 0) {
        replica->gauges.running = running;
        replica->gauges.waiting = count_in(world, index, WAITING);
    }
}

/* Now and then the KV cache is full for long, and the newest requests lose theirs. */
static uint32_t make_room(struct world *world, size_t index)
{
    struct replica *replica = &world->replicas[index];
    if (world->preempts && world->now_ms > replica->squeezed_until_ms && draw(world, 1, 300) == 1)
        replica->squeezed_until_ms = world->now_ms + draw(world, 5000, 50000);
    uint32_t room = world->now_ms < replica->squeezed_until_ms ? 2 : world->slot_count;
    while (count_in(world, index, RUNNING) > room) {
        struct request *request = find_in(world, index, RUNNING, -1);
        request->place = WAITING;
        request->unread_bytes = request->demand.prompt_bytes;
        world->preempted_count += request->has_begun;
    }
    return room - count_in(world, index, RUNNING);
}

/* Returns the bytes that the step has read, with this request's. */
static size_t prefill(struct world *world, struct request *request, size_t read_bytes)
{
    size_t bytes = world->splits_prompts
                       ? MIN_OF(request->unread_bytes, world->chunk_bytes - read_bytes)
                       : request->unread_bytes;
    request->place = RUNNING;
    request->unread_bytes -= bytes;
    /* SGLang counts a step as it begins, and vLLM a whole prompt at its first token. */
    if (world->prefills_first)
        world->prefilled_bytes += bytes;
    else if (!request->has_begun)
        request->uncounted_bytes += bytes;
    request->gets_token = request->unread_bytes == 0;
    return read_bytes + bytes;
}

static void begin_step(struct world *world, size_t index)
{
    struct replica *replica = &world->replicas[index];
    uint32_t room = make_room(world, index);
    size_t bytes = 0;
    for (struct request *at = world->requests; at < world->requests + MAX_REQUESTS; at++)
        if (at->place == RUNNING && at->replica == index && at->unread_bytes > 0)
            bytes = prefill(world, at, bytes);
    for (struct request *next;
         room > 0 && bytes < world->chunk_bytes && (next = find_in(world, index, WAITING, 1));
         room--) {
        if (!world->splits_prompts && bytes > 0 && bytes + next->unread_bytes > world->chunk_bytes)
            break;
        bytes = prefill(world, next, bytes);
    }
    replica->step_prefills = bytes > 0;
    replica->step_decodes = false;
    for (struct request *at = world->requests; at < world->requests + MAX_REQUESTS; at++)
        if (at->place == RUNNING && at->replica == index && at->unread_bytes == 0 &&
            !(world->prefills_first && bytes > 0))
            at->gets_token = replica->step_decodes = true;
    if (replica->step_prefills || replica->step_decodes)
        replica->step_ends_ms =
            world->now_ms + world->decode_ms + (int64_t)(bytes * 1000 / world->bytes_per_s);
    else
        replica->gauges.running = replica->gauges.waiting = 0;
}

static void poll_gauges(struct world *world)
{
    world->gauges = (struct foreign_gauges){
        .is_live = true,
        .kv_usage = 0.5,
        .decoding = world->decoding,
        .prefilled_tokens = (double)world->prefilled_bytes / 4,
        .replica_count = world->replica_count,
    };
    for (size_t i = 0; i < world->replica_count; i++) {
        const struct foreign_replica *gauges = &world->replicas[i].gauges;
        world->gauges.replicas[i] = *gauges;
        world->gauges.running += gauges->running;
        world->gauges.waiting += gauges->waiting;
        world->gauges.activity += gauges->activity;
        if (world->now_ms < world->replicas[i].squeezed_until_ms || world->is_cache_full)
            world->gauges.kv_usage = 0.9;
    }
    world->gauges_ms = world->now_ms;
}

static void tick_monitor(struct world *world)
{
    struct foreign_signs signs = foreign_traffic_take(&world->traffic);
    signs.reachable = true;
    signs.gauges = world->has_gauges && world->gauges_ms ? &world->gauges : NULL;
    signs.gauges_ms = world->gauges_ms;
    signs.canary = world->canary;
    world->canary = FOREIGN_CANARY_NONE;
    if (foreign_watch_step(&world->watch, &limits, &signs, world->now_ms))
        submit(world, &world->requests[CANARY],
               (struct foreign_demand){.prompt_bytes = 2, .max_tokens = 1});
    foreign_evidence_gather(&world->traffic.evidence, &world->gathering, &world->watch, &limits,
                            &signs, world->now_ms);
    world->false_count += world->fault == NO_FAULT && world->watch.suspected;
    if (world->now_ms - world->gauges_ms >= POLL_MS && !has_struck(world, RELAY_FREEZES))
        poll_gauges(world);
}

static void check(struct world *world, struct request *request)
{
    enum foreign_verdict verdict =
        foreign_progress_check(&request->progress, &limits, world->now_ms);
    request->check_ms = world->now_ms + foreign_progress_delay_ms(&request->progress);
    /* A stream that was already waiting when the fault struck has not been paused by it. */
    bool was_flowing = request->has_begun && request->moved_ms > world->fault_ms - POLL_MS;
    if (is_cut_off(world, request) && (was_flowing || request->is_victim))
        world->longest_pause_ms =
            MAX_OF(world->longest_pause_ms, world->now_ms - request->moved_ms);
    if (verdict == FOREIGN_STAY)
        return;
    if (is_cut_off(world, request))
        world->found_count++;
    else if (verdict == FOREIGN_WEDGED || world->fault == NO_FAULT)
        world->false_count++;
    close_request(request);
}

static void freeze_a_stream(struct world *world)
{
    for (struct request *at = world->requests; at < world->requests + MAX_REQUESTS; at++) {
        if (at->has_begun && at->tokens_left + 1 < at->demand.max_tokens) {
            at->is_victim = true;
            return;
        }
    }
}

static void run(struct world *world, int64_t length_ms)
{
    int64_t phase_ms = draw(world, 0, POLL_MS / STEP_MS) * STEP_MS;
    for (world->now_ms = START_MS + phase_ms; world->now_ms < START_MS + length_ms;
         world->now_ms += STEP_MS) {
        if (world->fault == STREAM_FREEZES && world->now_ms == world->fault_ms)
            freeze_a_stream(world);
        if (draw(world, 1, world->mean_gap_ms) <= STEP_MS && !world->watch.suspected)
            arrive(world);
        for (size_t i = 0; i < world->replica_count; i++) {
            if (is_hung(world, i) || world->now_ms < world->replicas[i].step_ends_ms)
                continue;
            if (world->replicas[i].step_ends_ms != 0)
                end_step(world, i);
            begin_step(world, i);
        }
        if ((world->now_ms - phase_ms) % TICK_MS == 0)
            tick_monitor(world);
        for (size_t i = CANARY + 1; i < MAX_REQUESTS; i++)
            if (world->requests[i].is_open && world->now_ms >= world->requests[i].check_ms)
                check(world, &world->requests[i]);
    }
    for (size_t i = 0; i < MAX_REQUESTS; i++)
        close_request(&world->requests[i]);
    struct foreign_signs left = foreign_traffic_take(&world->traffic);
    assert_false(left.has_requests || left.has_long_prompt || left.has_steady_stream ||
                 left.flowing_count || left.one_token_count || left.prompt_bytes ||
                 left.unseen_tokens);
}

/* A GPU with room to spare, and ordinary prompts. Free it. */
static struct world *create_world(uint64_t seed, enum fault fault)
{
    struct world *world = memory_alloc(1, sizeof(*world));
    world->random.seed = seed;
    world->fault = fault;
    world->fault_ms = START_MS + 20000;
    world->longest_bytes = 400 * KIB;
    world->has_gauges = true;
    world->prefills_first = draw(world, 0, 1);
    world->chunk_bytes = draw(world, 8 * KIB, 32 * KIB);
    world->splits_prompts = draw(world, 0, 3) > 0;
    world->bytes_per_s = draw(world, 40 * KIB, 200 * KIB);
    world->decode_ms = draw(world, 1, 2) * STEP_MS;
    world->slot_count = MAX_REQUESTS;
    world->replica_count = 1;
    world->mean_gap_ms = draw(world, 500, 8000);
    world->unstreamed_percent = draw(world, 0, 2) * 25;
    return world;
}

static void overload(struct world *world)
{
    world->slot_count = draw(world, 2, 8);
    world->mean_gap_ms = draw(world, 100, 500);
}

TEST(no_healthy_engine_loses_a_request)
{
    uint32_t preempted_count = 0;
    int64_t longest_silence_ms = 0;
    for (uint64_t seed = 0; seed < 4 * SEEDS; seed++) {
        struct world *world = create_world(seed, NO_FAULT);
        world->has_gauges = draw(world, 0, 4) > 0;
        world->long_percent = draw(world, 0, 2) * 15;
        world->bytes_per_s = draw(world, 0, 1) ? world->bytes_per_s : draw(world, 4 * KIB, 8 * KIB);
        if (draw(world, 0, 2) == 0)
            overload(world);
        if (world->has_gauges) {
            world->decode_ms = draw(world, 1, 4) * STEP_MS;
            world->preempts = draw(world, 0, 1);
            world->cached_percent = draw(world, 0, 2) * 45;
            world->replica_count = draw(world, 0, 1) ? 1 : draw(world, 2, MAX_REPLICAS);
        } else if (world->long_percent > 0) {
            world->unstreamed_percent = 0; /* nothing at all would show a run of their prefills */
        }
        run(world, 240000);
        if (world->false_count > 0)
            fail_msg("seed %d", (int)seed);
        preempted_count += world->preempted_count;
        longest_silence_ms = MAX_OF(longest_silence_ms, world->longest_silence_ms);
        free(world);
    }
    /* The seeds have held streams up for far longer than any timeout. */
    assert_true(preempted_count > 100 && longest_silence_ms > 2 * limits.abort_ms);
}

static void assert_found(enum fault fault, void (*vary)(struct world *), int64_t longest_ms)
{
    uint32_t found_count = 0;
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        struct world *world = create_world(seed, fault);
        if (vary)
            vary(world);
        run(world, world->fault_ms - START_MS + 2 * longest_ms);
        if (world->false_count > 0 || world->longest_pause_ms > longest_ms)
            fail_msg("fault %d, seed %d: %u false moves, and a pause of %d ms", fault, (int)seed,
                     world->false_count, (int)world->longest_pause_ms);
        found_count += world->found_count;
        free(world);
    }
    assert_true(found_count >= SEEDS / 2);
}

static void hide_gauges(struct world *world)
{
    world->has_gauges = false;
}

static void add_replicas(struct world *world)
{
    world->replica_count = draw(world, 2, MAX_REPLICAS);
}

static void add_replicas_and_overload(struct world *world)
{
    add_replicas(world);
    overload(world);
}

TEST(streams_leave_a_worker_that_hangs_in_time)
{
    for (enum fault fault = ENGINE_HANGS; fault <= RELAY_FREEZES; fault++) {
        assert_found(fault, NULL, LONGEST_PAUSE_MS);
        assert_found(fault, overload, LONGEST_PAUSE_MS);
        assert_found(fault, hide_gauges, LONGEST_PAUSE_MS);
    }
}

/* Nearly always a prompt of up to 200 KiB is outstanding, and most come from the cache. */
static void serve_agents(struct world *world)
{
    world->fault_ms = START_MS + 120000;
    world->splits_prompts = true;
    world->bytes_per_s = draw(world, 100 * KIB, 200 * KIB);
    world->mean_gap_ms = draw(world, 500, 2000);
    world->longest_bytes = 200 * KIB;
    world->long_percent = 100;
    world->cached_percent = 70;
}

TEST(long_prompts_delay_no_move_on_an_engine_that_has_proved_fast)
{
    assert_found(ENGINE_HANGS, serve_agents, 12000);
    assert_found(RELAY_FREEZES, serve_agents, 12000);
}

TEST(another_routers_long_prompts_move_nothing_if_the_gauges_show_their_chunks)
{
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        struct world *world = create_world(seed, NO_FAULT);
        world->splits_prompts = true;
        world->bytes_per_s = draw(world, 4 * KIB, 40 * KIB);
        world->long_percent = 30;
        world->unknown_percent = 50;
        world->preempts = draw(world, 0, 1);
        run(world, 240000);
        if (world->false_count > 0)
            fail_msg("seed %d", (int)seed);
        free(world);
    }
}

TEST(counters_that_keep_moving_hide_nothing)
{
    assert_found(OUTPUT_FREEZES, NULL, LONGEST_PAUSE_MS);
}

TEST(streams_leave_one_replica_that_hangs_in_time)
{
    assert_found(REPLICA_HANGS, add_replicas, LONGEST_PAUSE_MS);
    assert_found(REPLICA_HANGS, add_replicas_and_overload, LONGEST_PAUSE_MS);
}

static void keep_a_queue(struct world *world)
{
    overload(world);
    world->slot_count = MAX_REQUESTS / 2;
}

static void decode_beside_agents_prompts(struct world *world)
{
    serve_agents(world);
    world->prefills_first = false;
}

static void keep_a_queue_and_a_full_cache(struct world *world)
{
    keep_a_queue(world);
    world->is_cache_full = true;
}

TEST(a_frozen_connection_is_found_in_time_unless_preemption_could_explain_it)
{
    assert_found(STREAM_FREEZES, NULL, LONGEST_PAUSE_MS);
    assert_found(STREAM_FREEZES, hide_gauges, LONGEST_PAUSE_MS);
    assert_found(STREAM_FREEZES, keep_a_queue, LONGEST_PAUSE_MS);
    assert_found(STREAM_FREEZES, decode_beside_agents_prompts, LONGEST_PAUSE_MS);
    assert_found(STREAM_FREEZES, keep_a_queue_and_a_full_cache, 2 * limits.abort_ms);
}

static void stream_everything(struct world *world)
{
    world->unstreamed_percent = 0;
}

TEST(lost_requests_are_found)
{
    assert_found(REQUESTS_GET_LOST, stream_everything, LONGEST_PAUSE_MS);
    assert_found(REQUESTS_GET_LOST, NULL, 4 * limits.abort_ms);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_healthy_engine_loses_a_request),
        cmocka_unit_test(streams_leave_a_worker_that_hangs_in_time),
        cmocka_unit_test(long_prompts_delay_no_move_on_an_engine_that_has_proved_fast),
        cmocka_unit_test(another_routers_long_prompts_move_nothing_if_the_gauges_show_their_chunks),
        cmocka_unit_test(counters_that_keep_moving_hide_nothing),
        cmocka_unit_test(streams_leave_one_replica_that_hangs_in_time),
        cmocka_unit_test(a_frozen_connection_is_found_in_time_unless_preemption_could_explain_it),
        cmocka_unit_test(lost_requests_are_found),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
