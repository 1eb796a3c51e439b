/*
 * The scheduler and the watchdog together, in simulated time, under seeded requests and faults.
 *
 * The model has any mix of full, windowed and recurrent layers. All that a run reads is checked
 * against its tokens (simulated_memory.h), and each answer against one computed directly.
 */
#include "tests/support/unit.h"

#include <stdlib.h>

#include "common/base/memory.h"
#include "simulated_memory.h"
#include "simulated_ranks.h"
#include "worker/engine/scheduler.h"
#include "worker/group/verdict.h"

#define SCHEDULES 3000
#define REQUESTS 14
#define MAX_TOKENS 256
#define MAX_ANSWER 70
#define MAX_SEQUENCES 8
#define VOCAB 40
#define POISON VOCAB /* a step with this token in it crashes */
#define STALL_MS 2000
#define RESTART_MS 5000
#define MAX_TICKS 400000

struct client {
    struct sequence *sequence;
    int32_t expected[MAX_TOKENS];
    uint64_t contexts[MAX_TOKENS + 1];
    uint32_t expected_count;
    uint32_t next_position;
    uint32_t strikes;
    uint64_t spoiled_admission; /* in which a step computed values that are not finite */
    bool is_poison;
    bool left;
};

struct tally {
    uint64_t faults[FAULT_COUNT];
    uint64_t verdicts, recoveries, refused, preemptions, completed, spoiled, abandoned;
    uint64_t cached_tokens[2][2][2]; /* by whether it has full, windowed and recurrent layers */
};

struct world {
    struct ranks ranks;
    struct tally *tally;
    struct random random;
    int64_t now_ms;
    struct scheduler scheduler;
    struct plan plan;
    struct watchdog watchdog;
    struct memory memory;
    struct client clients[REQUESTS];
    uint32_t arrived;
    struct sequence_origin origin; /* of the last to arrive */
    bool in_step;
    bool judged; /* the step in hand has had a verdict */
    bool suspected;
    uint32_t faults_left;
    int64_t fault_length_ms;
};

static uint32_t between(struct world *world, uint32_t low, uint32_t high)
{
    return low + random_below(&world->random, high - low + 1);
}

static bool has_work(const struct world *world)
{
    return world->scheduler.queues.running_count + world->scheduler.queues.waiting_count > 0;
}

static int32_t pick(uint64_t context, double uniform)
{
    return (int32_t)((context + (uint64_t)(uniform * VOCAB)) % VOCAB);
}

/* Clients */

static void work_out_answer(struct world *world, struct client *client,
                            const struct sequence_spec *spec)
{
    struct plan_header header;
    struct plan_output output;
    struct plan plan = {world->plan.limits, &header, .outputs = &output};
    uint64_t context = 0;
    uint32_t count = 0;
    for (bool stopped = false; count < spec->token_limit && !stopped; count++) {
        if (count >= spec->prompt_count) {
            header = (struct plan_header){0};
            sampling_plan_output(&plan, 0, spec->sampling, &(struct sampling_history){0}, 0,
                                 count - spec->prompt_count, NULL);
            client->expected[count] = pick(context, output.uniform);
            stopped = sampling_stops_at(spec->sampling, client->expected[count]);
        }
        context = random_at(context, (uint64_t)client->expected[count]);
        client->contexts[count + 1] = context;
    }
    client->expected_count = count;
}

static void arrive(struct world *world)
{
    struct client *client = &world->clients[world->arrived++];
    uint32_t room = MIN_OF(MAX_TOKENS, cache_longest_sequence(&world->memory.config));
    uint32_t prompt_count = between(world, 2, room - 1);
    uint32_t family = between(world, 0, 2);
    uint32_t shared = between(world, 0, prompt_count);
    for (uint32_t i = 0; i < prompt_count; i++)
        client->expected[i] =
            (int32_t)(i < shared ? random_at(family, i) % VOCAB : between(world, 0, VOCAB - 1));
    /* A chat's next turn, or another choice. */
    const struct client *earlier = &world->clients[between(world, 0, world->arrived - 1)];
    if (earlier != client && !earlier->is_poison && between(world, 0, 2) == 0)
        memcpy(client->expected, earlier->expected,
               MIN_OF(prompt_count, earlier->expected_count) * sizeof(*client->expected));
    client->is_poison = between(world, 0, 60) == 0;
    if (client->is_poison)
        client->expected[between(world, 0, prompt_count - 2)] = POISON;

    if (between(world, 0, 1))
        world->origin = (struct sequence_origin){
            world->arrived, {.low = between(world, 0, 2)}, (int32_t)between(world, 0, 2) - 1};
    bool scores = between(world, 0, 4) == 0;
    struct sampling sampling = {
        .seed = random_next(&world->random), .repetition_penalty = 1, .stop_token_count = 1};
    struct sequence_spec spec = {
        .sampling = &sampling,
        .tokens = client->expected,
        .token_count = prompt_count,
        .prompt_count = prompt_count,
        .token_limit =
            between(world, prompt_count + !scores, MIN_OF(room, prompt_count + MAX_ANSWER)),
        .first_reported = scores ? 1 : prompt_count,
        .origin = world->origin,
        .resumed = between(world, 0, 9) == 0,
    };
    work_out_answer(world, client, &spec);
    if (spec.resumed && !scores) /* some of its answer was made elsewhere */
        spec.first_reported = spec.token_count =
            between(world, prompt_count, client->expected_count - 1);
    client->next_position = spec.first_reported;
    client->sequence = sequence_create(&spec);
    client->sequence->owner = client;
    scheduler_add(&world->scheduler, client->sequence);
}

static void leave(struct world *world, struct client *client)
{
    client->left |= client->sequence->state != SEQUENCE_FINISHED;
    scheduler_remove(&world->scheduler, client->sequence);
}

static void on_result(void *context, struct sequence *sequence, uint32_t position,
                      const struct plan_result *result)
{
    (void)context;
    struct client *client = sequence->owner;
    assert_false(client->left);
    assert_int_equal(position, client->next_position++);
    assert_true(position < client->expected_count);
    client->left = client->spoiled_admission == sequence->held.admission;
    assert_int_equal(result->token, client->left ? PLAN_NONE : client->expected[position]);
}

/* The model */

static void compute(struct world *world, struct plan_result *results)
{
    const struct plan *plan = &world->plan;
    struct memory_run runs[MAX_SEQUENCES];
    const struct memory_run *run_of_row[MAX_TOKENS];
    for (uint32_t i = 0; i < plan->header->sequence_count; i++) {
        const struct plan_sequence *run = &plan->sequences[i];
        const struct sequence *sequence = world->scheduler.chunks[i].sequence;
        struct client *client = sequence->owner;
        if (!client->is_poison && between(world, 0, 400) == 0) {
            client->spoiled_admission = sequence->held.admission;
            world->tally->spoiled++;
        }
        runs[i] = (struct memory_run){run, client->contexts,
                                      client->spoiled_admission == sequence->held.admission};
        assert_memory_equal(plan->tokens + run->first_row, client->expected + run->first_position,
                            run->row_count * sizeof(*plan->tokens));
        for (uint32_t row = 0; row < run->row_count; row++)
            run_of_row[run->first_row + row] = &runs[i];
        memory_write(&world->memory, plan, &runs[i]);
    }
    for (uint32_t i = 0; i < plan->header->sequence_count; i++)
        memory_read(&world->memory, plan, &runs[i]);

    for (uint32_t i = 0; i < plan->header->output_count; i++) {
        const struct plan_output *output = &plan->outputs[i];
        assert_true(output->row < plan->header->token_count);
        const struct memory_run *run = run_of_row[output->row];
        uint32_t position = run->planned->first_position + output->row - run->planned->first_row;
        results[i].token = run->is_spoiled ? PLAN_NONE
                           : output->given_token != PLAN_NONE
                               ? output->given_token
                               : pick(run->contexts[position + 1], output->uniform);
    }
}

/* Invariants of a plan */

static void count_table(uint32_t *holders, const struct page_table *table)
{
    for (uint32_t i = table->first; i < table->end; i++)
        holders[table->pages[i]]++;
}

static void check_holdings(const struct world *world)
{
    const struct cache *cache = &world->scheduler.cache;
    uint32_t holders[CACHE_KINDS][MAX_PAGES] = {0};
    for (uint32_t i = 0; i < world->arrived; i++) {
        const struct sequence *sequence = world->clients[i].sequence;
        const struct cache_holding *held = &sequence->held;
        if (sequence->state != SEQUENCE_RUNNING)
            continue;
        count_table(holders[CACHE_FULL_PAGES], &held->full);
        count_table(holders[CACHE_WINDOW_PAGES], &held->window);
        const uint32_t slots[] = {held->slot, held->starting_slot, held->snapshot_slot};
        for (size_t j = 0; j < COUNT_OF(slots); j++) {
            if (slots[j] != PAGE_NONE)
                holders[CACHE_SLOTS][slots[j]]++;
        }
        /* A window and the rows of a step, each rounded up to pages, and a page between them. */
        uint32_t rows =
            MIN_OF(sequence_goal(sequence) - sequence->computed, cache->config.step_tokens);
        assert_true(held->window.end - held->window.first <=
                    DIVIDE_UP(cache->config.window, 16) + DIVIDE_UP(rows - 1, 16) + 1);
    }
    for (size_t kind = 0; kind < CACHE_KINDS; kind++) {
        uint32_t count = 0;
        for (uint32_t page = 0; page < cache->config.counts[kind]; page++) {
            assert_int_equal(pages_holders(cache->pools[kind], page), holders[kind][page]);
            count += holders[kind][page] > 0;
        }
        assert_int_equal(cache_held(cache, kind), count);
    }
}

static bool must_decode(const struct scheduler *scheduler, const struct sequence *sequence)
{
    uint32_t short_rows = scheduler->config.cost.short_rows;
    return sequence_rows_due(sequence) == 1 &&
           (short_rows == 0 || queues_size(sequence->request) <= short_rows);
}

static void check_plan(const struct world *world)
{
    const struct scheduler *scheduler = &world->scheduler;
    const struct plan *plan = &world->plan;
    assert_in_range(plan->header->token_count, 1, plan->limits.tokens);
    assert_in_range(plan->header->sequence_count, 1, plan->limits.sequences);
    assert_true(plan->header->output_count <= plan->limits.outputs);
    memory_check_entries(&world->memory, plan);
    if (memory_has(&world->memory, CACHE_SLOTS))
        memory_check_slots(&world->memory, plan);

    uint32_t decodes = 0;
    for (uint32_t i = 0; i < scheduler->chunk_count; i++) {
        const struct sequence *sequence = scheduler->chunks[i].sequence;
        assert_int_equal(sequence_is_isolated(sequence), scheduler->step_is_isolated);
        decodes += must_decode(scheduler, sequence);
    }
    if (scheduler->step_is_isolated) {
        assert_int_equal(scheduler->chunk_count, 1);
        return;
    }
    /* No prompt has taken a decoding sequence's place, unless that is of a large request. */
    for (uint32_t i = 0; i < world->arrived; i++) {
        const struct sequence *sequence = world->clients[i].sequence;
        decodes -= sequence->state == SEQUENCE_RUNNING && !sequence_is_isolated(sequence) &&
                   must_decode(scheduler, sequence);
    }
    assert_int_equal(decodes, 0);
}

/* Faults and verdicts */

static void choose_fault(struct world *world)
{
    struct ranks *ranks = &world->ranks;
    uint32_t collectives = ranks_collectives(ranks);
    enum fault fault = FAULT_NONE;
    /* Accidents spare suspects here, so that every strike must be earned. */
    if (world->faults_left > 0 && !world->scheduler.step_is_isolated &&
        between(world, 0, 25) == 0) {
        fault = between(world, FAULT_NONE + 1, FAULT_COUNT - 1);
        world->faults_left--;
    }
    if (collectives == 0 && (fault == FAULT_SKIP || fault == FAULT_ALL_BLOCK))
        fault = FAULT_SPIN;
    for (uint32_t row = 0; row < world->plan.header->token_count; row++)
        fault = world->plan.tokens[row] == POISON ? FAULT_CRASH : fault;

    ranks->fault = fault;
    ranks->victim = between(world, 0, ranks->setup.rank_count - 1);
    ranks->fault_point = between(world, 0, collectives - (fault == FAULT_SKIP));
    ranks->cpu_share_ms = between(world, 5, WATCHDOG_TICK_MS);
    ranks->fault_ms = fault == FAULT_PAUSE ? between(world, 1, RESTART_MS - 300)
                      : fault == FAULT_STARVE
                          ? between(world, 1, WATCHDOG_MAX_EXTENSION * STALL_MS - 300)
                      : fault == FAULT_SLOW ? between(world, 1, 10 * STALL_MS)
                                            : INT32_MAX;
    world->fault_length_ms = ranks->fault_ms;
    world->tally->faults[fault]++;
}

static void check_verdict(struct world *world, const struct verdict *verdict)
{
    const struct ranks *ranks = &world->ranks;
    static const enum verdict_reason reasons[FAULT_COUNT] = {
        [FAULT_STOP] = VERDICT_RANK_STALLED,        [FAULT_PAUSE] = VERDICT_RANK_STALLED,
        [FAULT_SPIN] = VERDICT_RANK_STALLED,        [FAULT_CRASH] = VERDICT_RANK_DIED,
        [FAULT_SKIP] = VERDICT_COLLECTIVE_MISMATCH, [FAULT_ALL_BLOCK] = VERDICT_GROUP_STALLED,
    };
    assert_true(world->in_step && !world->judged);
    assert_true(ranks->fault != FAULT_NONE && ranks->fault != FAULT_STARVE &&
                ranks->fault != FAULT_SLOW);
    assert_int_equal(verdict->reason, reasons[ranks->fault]);
    assert_int_equal(verdict->rank,
                     ranks->fault == FAULT_ALL_BLOCK ? VERDICT_NO_RANK : (int32_t)ranks->victim);
    assert_int_equal(verdict->suspects_step,
                     ranks->fault != FAULT_STOP && ranks->fault != FAULT_PAUSE);
    if (ranks->fault == FAULT_CRASH || ranks->fault == FAULT_SKIP)
        assert_true(ranks->struck_ms <= WATCHDOG_TICK_MS);
    else
        assert_in_range(ranks->struck_ms, STALL_MS, STALL_MS + 250);
    world->judged = true;
    world->suspected = verdict->suspects_step;
    world->tally->verdicts++;
}

/* Such a group is restarted on the tick after its verdict. */
static bool is_flapping(const struct world *world)
{
    return world->watchdog.stall_count >= WATCHDOG_MAX_STALLS;
}

static void restart(struct world *world)
{
    struct scheduler *scheduler = &world->scheduler;
    struct client *first = scheduler->chunks[0].sequence->owner;
    assert_true(world->ranks.fault != FAULT_PAUSE || is_flapping(world));
    for (uint32_t i = 0; world->suspected && i < scheduler->chunk_count; i++)
        sequence_suspect(scheduler->chunks[i].sequence, SUSPICION_ISOLATED);
    scheduler_abandon(scheduler);
    if (world->suspected && scheduler->step_is_isolated && ++first->strikes == 2) {
        leave(world, first);
        world->tally->refused++;
    }
    scheduler_restart(scheduler);
    memory_scramble(&world->memory);
    ranks_start(&world->ranks);
    watchdog_start(&world->watchdog, world->watchdog.limits, world->now_ms);
    world->in_step = false;
}

static void watch(struct world *world)
{
    struct observation *seen = &world->ranks.seen;
    seen->has_work = has_work(world);
    enum watchdog_call call = watchdog_tick(&world->watchdog, seen, world->now_ms);
    struct verdict verdict;
    if (verdict_on_death(seen, &verdict) || verdict_on_collectives(seen, &verdict)) {
        check_verdict(world, &verdict);
        restart(world);
    } else if (call == WATCHDOG_STALLED) {
        verdict_on_stall(&world->watchdog, seen, &verdict);
        check_verdict(world, &verdict);
    } else if (call == WATCHDOG_GIVE_UP) {
        int64_t due_ms = is_flapping(world) ? STALL_MS : RESTART_MS;
        assert_in_range(world->ranks.struck_ms, due_ms,
                        due_ms + 250 + is_flapping(world) * WATCHDOG_TICK_MS);
        restart(world);
    }
    world->tally->recoveries += call == WATCHDOG_RECOVERED;
}

/* The loop */

static void start_step(struct world *world)
{
    while (world->arrived < REQUESTS && between(world, 0, 2) == 0)
        arrive(world);
    if (world->arrived > 0 && between(world, 0, 80) == 0)
        leave(world, &world->clients[between(world, 0, world->arrived - 1)]);

    world->in_step = scheduler_plan(&world->scheduler, &world->plan);
    assert_int_equal(world->in_step, has_work(world));
    check_holdings(world);
    if (!world->in_step)
        return;
    check_plan(world);
    ranks_issue(&world->ranks, world->plan.header);
    choose_fault(world);
    world->judged = false;
}

static void tick(struct world *world)
{
    if (!world->in_step)
        start_step(world);
    if (between(world, 0, 200) == 0) {
        /* The whole pod is frozen, and the watchdog is the first to wake. */
        world->now_ms += between(world, WATCHDOG_LATE_MS + 1, 100000);
        assert_int_equal(watchdog_tick(&world->watchdog, &world->ranks.seen, world->now_ms),
                         WATCHDOG_NOTHING);
    }
    world->now_ms += WATCHDOG_TICK_MS;
    ranks_run(&world->ranks, WATCHDOG_TICK_MS, &world->random);
    watch(world);
    if (!world->in_step || !observation_all_done(&world->ranks.seen))
        return;

    assert_true(world->judged || world->ranks.fault != FAULT_PAUSE ||
                world->fault_length_ms < STALL_MS + 250);
    struct plan_result results[MAX_TOKENS];
    compute(world, results);
    /* Even a step that has written all that it would may be given up. */
    if (between(world, 0, 150) == 0) {
        scheduler_abandon(&world->scheduler);
        world->tally->abandoned++;
    } else {
        scheduler_commit(&world->scheduler, results, on_result, NULL);
    }
    world->in_step = false;
}

static struct cache_config choose_cache(struct world *world, uint32_t step_tokens)
{
    uint32_t kinds = between(world, 1, 7);
    struct cache_config config = {.lacks_full_layers = !(kinds & (1 << CACHE_FULL_PAGES)),
                                  .step_tokens = step_tokens};
    config.counts[CACHE_FULL_PAGES] = between(world, 2, MAX_PAGES);
    if (kinds & (1 << CACHE_WINDOW_PAGES)) {
        config.counts[CACHE_WINDOW_PAGES] = between(world, 1, MAX_PAGES);
        config.window = between(world, 1, 70);
        config.spare_pages = between(world, 0, 1) * between(world, 0, MAX_PAGES);
        config.ends_in_window = between(world, 0, 1);
    }
    if (kinds & (1 << CACHE_SLOTS))
        config.counts[CACHE_SLOTS] = between(world, 1, MAX_SLOTS);
    config.prefix_caching = between(world, 0, 4) > 0;
    return config;
}

static void *make_world(struct world *world)
{
    struct scheduler_config config = {.limits.sequences = between(world, 1, MAX_SEQUENCES)};
    uint32_t most_tokens = between(world, 0, 1) ? 48 : MAX_TOKENS;
    config.limits.tokens = between(world, config.limits.sequences, most_tokens);
    config.limits.outputs = between(world, config.limits.sequences, config.limits.tokens);
    config.limits.page_entries = 2 * config.limits.sequences * MAX_TOKENS / PLAN_PAGE_TOKENS;
    config.cost = (struct step_cost){.per_position = between(world, 0, 2) / 100.0,
                                     .short_rows = between(world, 0, 1) * between(world, 1, 48)};
    world->memory.config = config.cache = choose_cache(world, config.limits.tokens);
    scheduler_init(&world->scheduler, &config);
    void *memory = memory_alloc(plan_size(&config.limits), 1);
    world->plan = plan_view(memory, &config.limits);

    world->ranks.setup.rank_count = between(world, 1, 5);
    world->ranks.setup.model =
        (struct model_spec){.layer_count = 2, .hidden_size = 8, .vocab_size = VOCAB};
    world->faults_left = between(world, 0, 6);
    ranks_start(&world->ranks);
    watchdog_start(&world->watchdog, (struct watchdog_limits){STALL_MS, RESTART_MS, 60000}, 0);
    return memory;
}

static void simulate(uint64_t seed, struct tally *tally)
{
    struct world *world = memory_alloc_aligned(sizeof(*world), _Alignof(struct world));
    world->random.seed = seed;
    world->tally = tally;
    void *plan_memory = make_world(world);

    const struct scheduler_counts *counts = &world->scheduler.counts;
    for (uint32_t ticks = 0; world->arrived < REQUESTS || has_work(world);) {
        assert_true(ticks++ < MAX_TICKS);
        tick(world);
    }
    check_holdings(world);
    for (struct client *client = world->clients; client < world->clients + REQUESTS; client++) {
        assert_true(client->is_poison ? client->left : client->strikes == 0);
        assert_true(client->left || client->next_position == client->expected_count);
        tally->completed += !client->left;
        sequence_destroy(client->sequence);
    }
    assert_int_equal(scheduler_count(&world->scheduler).tokens_due, 0);
    tally->preemptions += counts->preemptions;
    const struct memory *memory = &world->memory;
    tally->cached_tokens[memory_has(memory, CACHE_FULL_PAGES)]
                        [memory_has(memory, CACHE_WINDOW_PAGES)][memory_has(memory, CACHE_SLOTS)] +=
        counts->cached_tokens;
    scheduler_free(&world->scheduler);
    free(plan_memory);
    free(world);
}

TEST(invariants_hold_over_thousands_of_fault_schedules)
{
    struct tally tally = {0};
    for (uint64_t seed = 0; seed < SCHEDULES; seed++)
        simulate(seed, &tally);
    print_message("%zu answers, %zu verdicts, %zu recoveries, %zu refused, %zu preemptions\n",
                  tally.completed, tally.verdicts, tally.recoveries, tally.refused,
                  tally.preemptions);

    /* The schedules did reach what they are meant to check. */
    for (size_t fault = 0; fault < FAULT_COUNT; fault++)
        assert_true(tally.faults[fault] > 300);
    assert_true(tally.recoveries > 100 && tally.refused > 100 && tally.preemptions > 1000);
    assert_true(tally.spoiled > 300 && tally.abandoned > 300);
    for (size_t kinds = 1; kinds < 8; kinds++)
        assert_true(tally.cached_tokens[kinds & 1][kinds >> 1 & 1][kinds >> 2] > 10000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(invariants_hold_over_thousands_of_fault_schedules),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
