/*
 * The scheduler and the watchdog together, in simulated time, under seeded requests and faults.
 *
 * The simulated model keeps, in each slot of its KV cache, a hash of all the tokens up to there,
 * and picks tokens from that hash. So a page that is lost, stale or shared wrongly changes an
 * answer, and each answer is compared with one computed directly.
 */
#include "tests/support/unit.h"

#include <stdlib.h>

#include "common/base/memory.h"
#include "simulated_ranks.h"
#include "worker/engine/scheduler.h"
#include "worker/group/verdict.h"

#define SCHEDULES 3000
#define REQUESTS 14
#define MAX_TOKENS 96
#define MAX_PAGES 30
#define VOCAB 40
#define POISON VOCAB /* a step with this token in it crashes */
#define STALL_MS 2000
#define RESTART_MS 5000
#define MAX_TICKS 400000

struct client {
    struct sequence *sequence;
    int32_t expected[MAX_TOKENS];
    uint32_t expected_count;
    uint32_t next_position;
    uint32_t strikes;
    bool is_poison;
    bool left;
};

struct tally {
    uint64_t faults[FAULT_COUNT];
    uint64_t verdicts, recoveries, refused, preemptions, cached_tokens, completed;
};

struct world {
    struct tally *tally;
    struct random random;
    int64_t now_ms;
    struct scheduler scheduler;
    struct plan plan;
    struct watchdog watchdog;
    struct ranks ranks;
    uint64_t cache[MAX_PAGES][PLAN_PAGE_TOKENS];
    struct client clients[REQUESTS];
    uint32_t arrived;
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
    }
    client->expected_count = count;
}

static void arrive(struct world *world)
{
    struct client *client = &world->clients[world->arrived++];
    uint32_t room = MIN_OF(MAX_TOKENS, world->scheduler.config.page_count * PLAN_PAGE_TOKENS);
    uint32_t prompt_count = between(world, 2, room - 1);
    uint32_t family = between(world, 0, 2);
    uint32_t shared = between(world, 0, prompt_count);
    for (uint32_t i = 0; i < prompt_count; i++)
        client->expected[i] =
            (int32_t)(i < shared ? random_at(family, i) % VOCAB : between(world, 0, VOCAB - 1));
    client->is_poison = between(world, 0, 60) == 0;
    if (client->is_poison)
        client->expected[between(world, 0, prompt_count - 2)] = POISON;

    bool scores = between(world, 0, 4) == 0;
    struct sampling sampling = {
        .seed = random_next(&world->random), .repetition_penalty = 1, .stop_token_count = 1};
    struct sequence_spec spec = {
        .sampling = &sampling,
        .tokens = client->expected,
        .token_count = prompt_count,
        .prompt_count = prompt_count,
        .token_limit = between(world, prompt_count + !scores, room),
        .first_reported = scores ? 1 : prompt_count,
        .resumed = between(world, 0, 9) == 0,
    };
    work_out_answer(world, client, &spec);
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
    assert_int_equal(result->token, client->expected[position]);
}

/* The model */

static uint64_t *slot(struct world *world, const struct plan_sequence *run, uint32_t position)
{
    uint32_t page = world->plan.page_entries[run->first_page_entry + position / PLAN_PAGE_TOKENS];
    return &world->cache[page][position % PLAN_PAGE_TOKENS];
}

static void compute(struct world *world, struct plan_result *results)
{
    const struct plan *plan = &world->plan;
    uint64_t contexts[MAX_TOKENS];
    for (uint32_t i = 0; i < plan->header->sequence_count; i++) {
        const struct plan_sequence *run = &plan->sequences[i];
        for (uint32_t row = 0; row < run->row_count; row++) {
            uint32_t position = run->first_position + row;
            uint64_t before = position > 0 ? *slot(world, run, position - 1) : 0;
            contexts[run->first_row + row] = *slot(world, run, position) =
                random_at(before, (uint64_t)plan->tokens[run->first_row + row]);
        }
    }
    /* After all the writes, every slot that attention would read must be the sequence's own. */
    for (uint32_t i = 0; i < plan->header->sequence_count; i++) {
        const struct plan_sequence *run = &plan->sequences[i];
        const struct client *client = world->scheduler.chunks[i].sequence->owner;
        uint64_t context = 0;
        for (uint32_t position = 0; position < run->first_position + run->row_count; position++) {
            context = random_at(context, (uint64_t)client->expected[position]);
            assert_true(*slot(world, run, position) == context);
        }
    }
    for (uint32_t i = 0; i < plan->header->output_count; i++) {
        const struct plan_output *output = &plan->outputs[i];
        bool is_given = output->given_token != PLAN_NONE;
        assert_true(output->row < plan->header->token_count);
        results[i].token =
            is_given ? output->given_token : pick(contexts[output->row], output->uniform);
    }
}

/* Invariants of a plan */

static void check_pages(const struct world *world)
{
    const struct scheduler *scheduler = &world->scheduler;
    uint32_t holders[MAX_PAGES] = {0};
    uint32_t held = 0;
    for (uint32_t i = 0; i < world->arrived; i++) {
        const struct sequence *sequence = world->clients[i].sequence;
        assert_true(sequence->state == SEQUENCE_RUNNING || sequence->page_count == 0);
        for (uint32_t page = 0; page < sequence->page_count; page++)
            held += holders[sequence->pages[page]]++ == 0;
    }
    for (uint32_t page = 0; page < scheduler->config.page_count; page++)
        assert_int_equal(pages_holders(scheduler->pool, page), holders[page]);
    assert_int_equal(scheduler->counts.pages_held, held);
}

static void check_plan(const struct world *world)
{
    const struct scheduler *scheduler = &world->scheduler;
    const struct plan *plan = &world->plan;
    assert_in_range(plan->header->token_count, 1, plan->limits.tokens);
    assert_in_range(plan->header->sequence_count, 1, plan->limits.sequences);
    assert_true(plan->header->output_count <= plan->limits.outputs);

    uint32_t decodes = 0;
    for (uint32_t i = 0; i < scheduler->chunk_count; i++) {
        const struct sequence *sequence = scheduler->chunks[i].sequence;
        assert_int_equal(sequence->alone, scheduler->step_is_alone);
        decodes += sequence_goal(sequence) - sequence->computed == 1;
    }
    if (scheduler->step_is_alone) {
        assert_int_equal(scheduler->chunk_count, 1);
        return;
    }
    /* No prompt has taken a decoding sequence's place. */
    for (uint32_t i = 0; i < world->arrived; i++) {
        const struct sequence *sequence = world->clients[i].sequence;
        decodes -= sequence->state == SEQUENCE_RUNNING && !sequence->alone &&
                   sequence_goal(sequence) - sequence->computed == 1;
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
    if (world->faults_left > 0 && !world->scheduler.step_is_alone && between(world, 0, 25) == 0) {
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

static void restart(struct world *world)
{
    struct scheduler *scheduler = &world->scheduler;
    struct client *first = scheduler->chunks[0].sequence->owner;
    assert_true(world->ranks.fault != FAULT_PAUSE);
    scheduler_abandon(scheduler, world->suspected);
    if (world->suspected && scheduler->step_is_alone && ++first->strikes == 2) {
        leave(world, first);
        world->tally->refused++;
    }
    scheduler_restart(scheduler);
    memset(world->cache, 0xA5, sizeof(world->cache));
    ranks_start(&world->ranks);
    watchdog_start(&world->watchdog, world->watchdog.limits, world->now_ms);
    world->in_step = false;
}

static void watch(struct world *world)
{
    const struct scheduler_counts *counts = &world->scheduler.counts;
    struct observation *seen = &world->ranks.seen;
    seen->has_work = counts->running + counts->waiting > 0;
    enum watchdog_call call = watchdog_tick(&world->watchdog, seen, world->now_ms);
    struct verdict verdict;
    if (verdict_on_death(seen, &verdict) || verdict_on_collectives(seen, &verdict)) {
        check_verdict(world, &verdict);
        restart(world);
    } else if (call == WATCHDOG_STALLED) {
        verdict_on_stall(&world->watchdog, seen, &verdict);
        check_verdict(world, &verdict);
    } else if (call == WATCHDOG_GIVE_UP) {
        assert_in_range(world->ranks.struck_ms, RESTART_MS, RESTART_MS + 250);
        restart(world);
    }
    world->tally->recoveries += call == WATCHDOG_RECOVERED;
}

/* The loop */

static void start_step(struct world *world)
{
    const struct scheduler_counts *counts = &world->scheduler.counts;
    while (world->arrived < REQUESTS && between(world, 0, 2) == 0)
        arrive(world);
    if (world->arrived > 0 && between(world, 0, 80) == 0)
        leave(world, &world->clients[between(world, 0, world->arrived - 1)]);

    world->in_step = scheduler_plan(&world->scheduler, &world->plan);
    assert_int_equal(world->in_step, counts->running + counts->waiting > 0);
    check_pages(world);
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
    scheduler_commit(&world->scheduler, results, on_result, NULL);
    world->in_step = false;
}

static void *make_world(struct world *world)
{
    struct scheduler_config config = {
        .limits.sequences = between(world, 1, 8),
        .page_count = between(world, 2, MAX_PAGES),
        .prefix_caching = between(world, 0, 4) > 0,
    };
    config.limits.tokens = between(world, config.limits.sequences, MAX_TOKENS);
    config.limits.outputs = between(world, config.limits.sequences, config.limits.tokens);
    config.limits.page_entries = config.limits.sequences * MAX_TOKENS / PLAN_PAGE_TOKENS;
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
    for (uint32_t ticks = 0; world->arrived < REQUESTS || counts->running + counts->waiting > 0;) {
        assert_true(ticks++ < MAX_TICKS);
        tick(world);
    }
    assert_int_equal(pages_available(world->scheduler.pool), world->scheduler.config.page_count);
    for (struct client *client = world->clients; client < world->clients + REQUESTS; client++) {
        assert_true(client->is_poison ? client->left : client->strikes == 0);
        assert_true(client->left || client->next_position == client->expected_count);
        tally->completed += !client->left;
        sequence_destroy(client->sequence);
    }
    tally->preemptions += counts->preemptions;
    tally->cached_tokens += counts->cached_tokens;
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
    assert_true(tally.cached_tokens > 10000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(invariants_hold_over_thousands_of_fault_schedules),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
