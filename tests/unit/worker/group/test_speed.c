/* The verdicts on speed, in simulated time: seeded devices, traffic, machines and faults. */
#include "tests/support/unit.h"

#include <math.h>

#include "worker/group/speed.h"
#include "worker/model/layout.h"

#define SEEDS 24
#define STALL_MS 2000
#define TICK_NS (50 * 1e6)
#define SECOND 1e9
#define MAX_RANKS 8
#define MAX_SEQUENCES 32
#define MAX_ROWS 2048

enum traffic {
    DECODES,
    MIXED,       /* batches and prompts of every size */
    LONE_CLIENT, /* with a rest after every few steps */
    LONG_PROMPTS,
    NO_TRAFFIC,
};

struct world {
    uint64_t random;
    struct rank_setup setup;
    struct speed *speed;
    double now_ns;
    double ticked_ns;
    double ended_ns;
    double worked_ns;
    struct speed_usage usage;

    /* The device. It charges for the larger of its arithmetic and its reading. */
    double product_ns;
    double read_ns;
    double attention_cost; /* in products */
    double fixed_ns;

    /* What is wrong. */
    double throttles[MAX_RANKS]; /* its clock is this many times slower */
    double duty;                 /* the part of each period in which the victim runs */
    double period_ns;
    uint32_t victim;
    double crowding;   /* every rank waits for a core for this many times as long as it runs */
    double contention; /* and runs this many times slower */
    double waking_ns;  /* what a stop adds to the victim's waiting for a core, in each step */

    uint32_t findings[SPEED_CRAWLS + 1];
    struct speed_finding last;
    double found_after_ns; /* worked_ns at that one */
};

static double uniform(struct world *world, double low, double high)
{
    world->random = world->random * 6364136223846793005U + 1442695040888963407U;
    return low + (high - low) * (double)(world->random >> 11) / 0x1p53;
}

static uint32_t up_to(struct world *world, uint32_t most)
{
    return (uint32_t)exp(uniform(world, 0, log(most + 1)));
}

static double share(const struct world *world, uint32_t rank, enum model_axis axis)
{
    struct model_shard shard = {&world->setup.model, rank, world->setup.rank_count};
    return model_shard_range(shard, axis, 0).count;
}

/* A healthy rank's time, worked out apart from step_size.c. Rank 0 samples as well. */
static double true_ns(const struct world *world, const struct plan *plan, uint32_t rank)
{
    const struct model_spec *spec = &world->setup.model;
    double queries = share(world, rank, AXIS_QUERIES) * spec->layer_count;
    double keys = share(world, rank, AXIS_KEYS) * spec->layer_count;
    double units = share(world, rank, AXIS_MLP_UNITS) * spec->layer_count;
    double weights = spec->hidden_size * (2 * queries + 2 * keys + 3 * units);
    double head = spec->hidden_size * share(world, rank, AXIS_VOCAB);
    double outputs = plan->header->output_count;
    double ns = world->fixed_ns;
    ns += fmax((weights * plan->header->token_count + head * outputs) * world->product_ns,
               (weights + (outputs > 0 ? head : 0)) * world->read_ns);
    for (uint32_t i = 0; i < plan->header->sequence_count; i++) {
        const struct plan_sequence *run = &plan->sequences[i];
        double seen = run->first_position + run->row_count / 2.0;
        ns += fmax(2 * queries * seen * run->row_count * world->product_ns * world->attention_cost,
                   2 * keys * seen * world->read_ns);
    }
    return ns;
}

static double sampling_ns(const struct world *world, const struct plan *plan)
{
    double each = plan->outputs[0].temperature > 0 ? 200 : 8;
    return plan->header->output_count * each * world->setup.model.vocab_size * world->product_ns;
}

static void tick(struct world *world)
{
    world->ticked_ns = world->now_ns;
    int64_t now_ms = (int64_t)(world->now_ns / 1e6);
    if (!speed_spell_is_over(world->speed, now_ms))
        return;
    speed_end_spell(world->speed, &world->usage, now_ms);
    for (struct speed_finding found; (found = speed_next_finding(world->speed, true)).kind;) {
        world->findings[found.kind]++;
        world->last = found;
        world->found_after_ns = world->worked_ns;
    }
}

static void pass(struct world *world, double ns)
{
    world->now_ns += ns;
    world->usage.machine_ns += (uint64_t)(ns * 64);
    world->usage.busy_ns += (uint64_t)(ns * (world->contention > 1 ? 64 : 1));
}

/* How long the victim takes over `ns` of running, from now. */
static double with_stops(const struct world *world, double ns)
{
    double on_ns = world->duty * world->period_ns;
    double into_ns = fmod(world->now_ns, world->period_ns);
    double total_ns = fmin(into_ns, on_ns) + ns;
    return floor(total_ns / on_ns) * world->period_ns + fmod(total_ns, on_ns) - into_ns;
}

static void run_step(struct world *world, const struct plan *plan)
{
    uint32_t rank_count = world->setup.rank_count;
    double own_ns[MAX_RANKS];
    double ran_ns[MAX_RANKS];
    double step_ns = 0;
    double rested_ns = world->now_ns - world->ended_ns;
    double cold = rested_ns > 0.1 * SECOND ? 2 : 1;
    for (uint32_t rank = 0; rank < rank_count; rank++) {
        double ns = true_ns(world, plan, rank) + (rank == 0 ? sampling_ns(world, plan) : 0);
        ns = fmin(ns * cold, ns + 20e6) * uniform(world, 0.95, 1.15);
        ran_ns[rank] = ns * world->throttles[rank] * world->contention;
        own_ns[rank] = ran_ns[rank] * (1 + world->crowding);
        if (rank == world->victim && world->duty < 1)
            own_ns[rank] = with_stops(world, own_ns[rank]) + world->waking_ns;
        step_ns = fmax(step_ns, own_ns[rank]);
    }

    speed_begin_step(world->speed, plan, (int64_t)rested_ns);
    int parts = (int)ceil(step_ns / TICK_NS);
    double layers = world->setup.model.layer_count;
    for (int part = 1; part <= parts; part++) {
        double done = (double)part / parts;
        struct step_times times;
        times.finished = part == parts;
        times.sampling_ns = times.finished && rank_count > 1
                                ? (int64_t)(sampling_ns(world, plan) * world->throttles[0])
                                : 0;
        for (uint32_t rank = 0; rank < rank_count; rank++) {
            struct rank_usage *usage = &world->usage.ranks[rank];
            times.ranks[rank] = (struct step_time){(int64_t)(own_ns[rank] * done),
                                                   .part_done = ceil(done * layers) / layers};
            usage->led_ns = usage->ran_ns += (uint64_t)(ran_ns[rank] / parts);
            usage->queued_ns += (uint64_t)(ran_ns[rank] * world->crowding / parts);
        }
        world->usage.ranks[world->victim].queued_ns += (uint64_t)(world->waking_ns / parts);
        pass(world, step_ns / parts);
        world->worked_ns += step_ns / parts;
        speed_note_step(world->speed, &times);
        if (world->now_ns - world->ticked_ns >= TICK_NS * 0.9)
            tick(world);
    }
    world->ended_ns = world->now_ns;
}

struct batch {
    uint32_t decodes;
    uint32_t position;
    uint32_t prompt_rows;
    uint32_t prompt_position;
    float temperature;
};

static void with_plan(struct world *world, struct batch batch,
                      void (*use)(struct world *, const struct plan *))
{
    static int32_t tokens[MAX_ROWS + MAX_SEQUENCES];
    struct plan_sequence sequences[MAX_SEQUENCES + 1];
    struct plan_output outputs[MAX_SEQUENCES + 1];
    uint32_t count = batch.decodes + (batch.prompt_rows > 0);
    for (uint32_t i = 0; i < count; i++) {
        bool is_prompt = i == batch.decodes;
        sequences[i] = (struct plan_sequence){
            .row_count = is_prompt ? batch.prompt_rows : 1,
            .first_position = is_prompt ? batch.prompt_position : batch.position,
        };
        outputs[i] = (struct plan_output){.temperature = batch.temperature, .top_count = PLAN_NONE};
    }
    struct plan_header header = {.token_count = batch.decodes + batch.prompt_rows,
                                 .sequence_count = count,
                                 .output_count = count};
    use(world,
        &(struct plan){
            .header = &header, .tokens = tokens, .sequences = sequences, .outputs = outputs});
}

static void warm_up(struct world *world, const struct plan *plan)
{
    double own_ns[MAX_RANKS];
    for (uint32_t rank = 0; rank < world->setup.rank_count; rank++)
        own_ns[rank] = true_ns(world, plan, rank) + (rank == 0 ? sampling_ns(world, plan) : 0);
    speed_note_warm_up(world->speed, own_ns);
}

static void begin_step(struct world *world, const struct plan *plan)
{
    speed_begin_step(world->speed, plan, 0);
}

static const struct batch probe = {.prompt_rows = 16};

static void rest(struct world *world, double ns)
{
    for (int ticks = (int)ceil(ns / TICK_NS); ticks > 0; ticks--) {
        pass(world, TICK_NS);
        tick(world);
    }
}

static void serve_some(struct world *world, enum traffic traffic)
{
    struct batch batch = {.decodes = 1, .position = up_to(world, 200)};
    if (traffic == NO_TRAFFIC) {
        if (speed_wants_work(world->speed))
            with_plan(world, probe, run_step);
        else
            rest(world, TICK_NS);
        return;
    }
    if (traffic == MIXED)
        batch = (struct batch){up_to(world, MAX_SEQUENCES), up_to(world, 8000),
                               .temperature = uniform(world, 0, 1) < 0.5 ? 1.0f : 0.0f};
    if (traffic == LONG_PROMPTS)
        batch = (struct batch){.prompt_rows = MAX_ROWS, .prompt_position = 4000};
    if (traffic == LONE_CLIENT)
        rest(world, uniform(world, 0, SECOND));
    for (uint32_t steps = traffic == LONG_PROMPTS ? 1 : up_to(world, 16); steps > 0; steps--) {
        struct batch step = batch;
        if (traffic == MIXED && uniform(world, 0, 1) < 0.05)
            step.prompt_rows = up_to(world, 512);
        with_plan(world, step, run_step);
        batch.position++;
    }
}

static void serve(struct world *world, enum traffic traffic, double work_s)
{
    for (double end_ns = world->worked_ns + work_s * SECOND; world->worked_ns < end_ns;)
        serve_some(world, traffic);
}

/* The seconds of work before the finding, which is `world->last`. */
static double serve_until(struct world *world, enum traffic traffic, int kind)
{
    double start_ns = world->worked_ns;
    for (uint32_t before = world->findings[kind]; world->findings[kind] == before;) {
        assert_true(world->worked_ns - start_ns < 60 * SECOND);
        serve_some(world, traffic);
    }
    return (world->found_after_ns - start_ns) / SECOND;
}

/* SmolLM2's shape, whose 9 heads and 3 KV heads share out unevenly. It has only just started. */
static struct world *start(uint32_t seed)
{
    static struct world world;
    if (world.speed)
        speed_destroy(world.speed);
    world = (struct world){.random = seed, .duty = 1, .contention = 1};
    world.setup.rank_count = 1U << seed % 4;
    world.setup.on_gpu = seed / 4 % 2;
    struct model_spec *spec = &world.setup.model;
    spec->vocab_size = 49152;
    spec->hidden_size = 576;
    spec->layer_count = 30;
    spec->attentions[MODEL_FULL_ATTENTION].query_heads = 9;
    spec->attentions[MODEL_FULL_ATTENTION].kv_heads = 3;
    spec->attentions[MODEL_FULL_ATTENTION].head_size = 64;
    for (uint32_t layer = 0; layer < spec->layer_count; layer++)
        spec->layers[layer].mlp_units = 1536;

    world.read_ns = uniform(&world, 0.03, 0.1) * world.setup.rank_count;
    world.product_ns = world.read_ns / uniform(&world, 2, world.setup.on_gpu ? 100 : 10);
    world.attention_cost = uniform(&world, 1, 6);
    world.fixed_ns = uniform(&world, 0, 300e3);
    world.victim = (uint32_t)uniform(&world, 0, world.setup.rank_count);
    for (uint32_t rank = 0; rank < MAX_RANKS; rank++)
        world.throttles[rank] = 1;
    world.speed = speed_create(&world.setup, STALL_MS);
    with_plan(&world, (struct batch){.decodes = 1}, warm_up);
    tick(&world);
    with_plan(&world, probe, run_step);
    return &world;
}

static void assert_findings(const struct world *world, uint32_t slow, uint32_t well,
                            uint32_t crawls)
{
    assert_int_equal(world->findings[SPEED_SLOW], slow);
    assert_int_equal(world->findings[SPEED_WELL], well);
    assert_int_equal(world->findings[SPEED_CRAWLS], crawls);
}

static void assert_named(struct world *world, enum traffic traffic, double factor)
{
    assert_true(serve_until(world, traffic, SPEED_SLOW) <= 10);
    assert_int_equal(world->last.rank, world->victim);
    assert_true(world->last.factor > factor / 1.5 && world->last.factor < factor * 1.5);
}

TEST(healthy_ranks_raise_nothing_whatever_comes_next)
{
    for (uint32_t seed = 0; seed < SEEDS; seed++) {
        struct world *world = start(seed);
        serve(world, DECODES, 7);
        serve(world, LONG_PROMPTS, 20);
        serve(world, LONE_CLIENT, 7);
        serve(world, MIXED, 60);
        /* One pause, just short of a stall. */
        world->period_ns = world->now_ns + 1.9 * SECOND;
        world->duty = (world->now_ns + 1) / world->period_ns;
        serve(world, DECODES, 7);
        assert_findings(world, 0, 0, 0);
    }
}

TEST(a_third_of_the_speed_is_named_once_and_never_learnt)
{
    for (uint32_t seed = 0; seed < SEEDS; seed++) {
        struct world *world = start(seed);
        serve(world, MIXED, 60);
        serve(world, DECODES, 3);
        world->throttles[world->victim] = 3;
        assert_named(world, DECODES, 3);
        serve(world, MIXED, 120);
        assert_true(speed_slowdown(world->speed, world->victim) > 2);
        world->throttles[world->victim] = 1;
        assert_true(serve_until(world, MIXED, SPEED_WELL) <= 10);
        serve(world, MIXED, 10);
        assert_findings(world, 1, 1, 0);
    }
}

TEST(so_it_is_under_mixed_traffic)
{
    for (uint32_t seed = 0; seed < SEEDS; seed++) {
        struct world *world = start(seed);
        serve(world, MIXED, 120);
        world->throttles[world->victim] = 3;
        assert_named(world, MIXED, 3);
    }
}

TEST(so_it_is_when_the_worker_has_served_nothing)
{
    for (uint32_t seed = 0; seed < SEEDS; seed++) {
        struct world *world = start(seed);
        world->throttles[world->victim] = 3;
        assert_named(world, DECODES, 3);
    }
}

TEST(a_rank_that_runs_a_tenth_of_the_time_is_named_by_a_lone_client_and_cleared_by_none)
{
    for (uint32_t seed = 0; seed < SEEDS; seed++) {
        struct world *world = start(seed);
        world->duty = 0.1;
        world->period_ns = SECOND;
        assert_true(serve_until(world, LONE_CLIENT, SPEED_SLOW) <= 10);
        assert_int_equal(world->last.rank, world->victim);
        serve(world, NO_TRAFFIC, 30);
        assert_findings(world, 1, 0, 0);
        world->duty = 1;
        double mended_ns = world->now_ns;
        serve_until(world, NO_TRAFFIC, SPEED_WELL);
        assert_true(world->now_ns - mended_ns <= 10 * SECOND);
        assert_false(speed_wants_work(world->speed));
    }
}

TEST(a_long_step_is_judged_before_it_ends)
{
    struct world *world = start(0);
    serve_some(world, LONG_PROMPTS);
    double began_ns = world->now_ns;
    serve_some(world, LONG_PROMPTS);
    assert_true(world->now_ns - began_ns > 4 * SECOND);
    world->throttles[0] = 6;
    assert_true(serve_until(world, LONG_PROMPTS, SPEED_SLOW) <= 10);
    assert_true(world->worked_ns - world->found_after_ns > 10 * SECOND);
}

TEST(a_machine_that_is_busy_all_over_names_nobody_but_hides_no_stopped_rank)
{
    for (uint32_t seed = 0; seed < SEEDS; seed++) {
        struct world *world = start(seed);
        serve(world, DECODES, 7);
        double quiet_ms = speed_token_ms(world->speed);
        world->crowding = uniform(world, 0, 8);
        world->contention = world->setup.on_gpu ? 1 : 3;
        serve(world, MIXED, 20);
        serve(world, DECODES, 10);
        assert_findings(world, 0, 0, 0);
        assert_true(speed_token_ms(world->speed) < 1.5 * quiet_ms);
        world->duty = 0.25;
        world->period_ns = 0.4 * SECOND;
        /* A part of its waiting for a core now counts against it. */
        assert_named(world, DECODES, 1 + 3 * (1 + world->crowding) / (1 + world->crowding / 4));
    }
}

TEST(nor_one_that_waits_for_a_core_each_time_that_it_wakes)
{
    for (uint32_t seed = 0; seed < SEEDS; seed++) {
        struct world *world = start(seed);
        serve(world, DECODES, 7);
        world->duty = 1.0 / 3;
        world->period_ns = 1e6;
        world->waking_ns = speed_token_ms(world->speed) * 1e6;
        assert_named(world, DECODES, 3);
    }
}

/* On a busy machine the watchdog's ticks come late, and a pause can outlast the stall timeout. */
TEST(one_pause_of_any_length_raises_nothing_and_leaves_the_cost_of_a_token)
{
    for (uint32_t seed = 0; seed < SEEDS; seed++) {
        struct world *world = start(seed);
        world->crowding = seed % 3 * 10;
        serve(world, DECODES, 20);
        double well_ms = speed_token_ms(world->speed);
        double pause_ns = (seed + 1) * 0.4 * SECOND;
        with_plan(world, (struct batch){.decodes = 1}, begin_step);
        struct step_times times = {.finished = true};
        times.ranks[world->victim] = (struct step_time){(int64_t)pause_ns, .part_done = 1};
        speed_note_step(world->speed, &times);
        pass(world, pause_ns);
        tick(world);
        if (world->setup.on_gpu && world->crowding > 0)
            assert_true(well_ms == 0);
        else
            assert_true(speed_token_ms(world->speed) < 1.5 * well_ms);
        serve(world, DECODES, 10);
        assert_findings(world, 0, 0, 0);
    }
}

TEST(a_start_on_a_busy_machine_does_not_raise_the_cost_of_a_token)
{
    struct world *world = start(0);
    serve(world, DECODES, 7);
    double quiet_ms = speed_token_ms(world->speed);
    speed_destroy(world->speed);
    world->speed = speed_create(&world->setup, STALL_MS);
    world->crowding = 8;
    with_plan(world, (struct batch){.decodes = 1}, run_step);
    serve(world, DECODES, 7);
    assert_true(speed_token_ms(world->speed) > quiet_ms / 1.5);
    assert_true(speed_token_ms(world->speed) < quiet_ms * 1.5);
}

static void run_probe(struct world *world, const struct plan *plan)
{
    plan->header->kind = PLAN_PROBE;
    run_step(world, plan);
}

TEST(probes_alone_give_no_cost_of_a_token)
{
    struct world *world = start(0);
    speed_reset(world->speed);
    while (world->worked_ns < 10 * SECOND)
        with_plan(world, probe, run_probe);
    assert_true(speed_token_ms(world->speed) == 0);
    serve(world, DECODES, 1);
    assert_true(speed_token_ms(world->speed) > 0);
}

/* One endless step, in which the whole worker is frozen for the first minute. */
TEST(a_step_that_crawls_on_after_a_freeze_is_judged_without_it)
{
    struct world *world = start(0);
    with_plan(world, (struct batch){.decodes = 1}, begin_step);
    pass(world, 60 * SECOND);
    speed_discard(world->speed);
    double own_ns = 60 * SECOND;
    while (!speed_is_crawling(world->speed) && own_ns < 70 * SECOND) {
        tick(world);
        pass(world, TICK_NS);
        own_ns += TICK_NS;
        speed_note_step(world->speed,
                        &(struct step_times){.ranks = {{(int64_t)own_ns, .part_done = 0.1}}});
    }
    assert_findings(world, 0, 0, 1);
    assert_true(own_ns >= 64 * SECOND);
}

TEST(a_rank_that_is_starved_alone_is_named)
{
    struct world *world = start(0);
    world->crowding = 3;
    world->usage.ranks[0].is_apart = true;
    assert_named(world, DECODES, 4);
}

TEST(ranks_that_are_slow_alike_show_only_in_the_cost_of_a_token)
{
    for (uint32_t seed = 1; seed < 8; seed += 2) {
        struct world *world = start(seed);
        serve(world, DECODES, 7);
        double well_ms = speed_token_ms(world->speed);
        for (uint32_t rank = 0; rank < MAX_RANKS; rank++)
            world->throttles[rank] = 5;
        serve(world, DECODES, 30);
        assert_findings(world, 0, 0, 0);
        assert_true(well_ms > 0 && speed_token_ms(world->speed) > 4 * well_ms);
    }
}

TEST(ranks_that_crawl_alike_are_taken_out_once)
{
    for (uint32_t seed = 1; seed < 8; seed += 2) {
        struct world *world = start(seed);
        serve(world, DECODES, 7);
        for (uint32_t rank = 0; rank < MAX_RANKS; rank++)
            world->throttles[rank] = 100;
        assert_true(serve_until(world, DECODES, SPEED_CRAWLS) <= 10);
        serve(world, NO_TRAFFIC, 20);
        assert_true(speed_is_crawling(world->speed));
        speed_reset(world->speed);
        serve(world, DECODES, 60);
        assert_findings(world, 0, 0, 1);
    }
}

static void start_again_slow(struct world *world)
{
    speed_destroy(world->speed);
    world->speed = speed_create(&world->setup, STALL_MS);
    world->throttles[world->victim] = 4;
    with_plan(world, (struct batch){.decodes = 1}, run_step);
}

TEST(a_rank_that_was_always_slow_is_named_by_its_peers_unless_its_card_is_another)
{
    struct world *world = start(5);
    start_again_slow(world);
    serve_until(world, DECODES, SPEED_SLOW);
    assert_int_equal(world->last.rank, world->victim);

    world = start(5);
    world->setup.gpus[world->victim].device.name[0] = 'A';
    start_again_slow(world);
    serve(world, DECODES, 30);
    assert_findings(world, 0, 0, 0);
}

TEST(a_crawl_outlasts_its_trickles_and_takes_a_group_out_only_once)
{
    for (uint32_t seed = 0; seed < SEEDS; seed++) {
        struct world *world = start(seed);
        world->period_ns = 1.8 * SECOND;
        world->duty = 0.01 / 1.8;
        while (!speed_is_crawling(world->speed) && world->worked_ns < 10 * SECOND)
            with_plan(world, (struct batch){.decodes = 1}, run_step);
        assert_findings(world, 0, 0, 1);
        assert_int_equal(world->last.rank, world->victim);
        serve(world, NO_TRAFFIC, 20);
        assert_true(speed_is_crawling(world->speed));

        speed_reset(world->speed);
        serve(world, DECODES, 30);
        assert_findings(world, 1, 0, 1);
        assert_false(speed_is_crawling(world->speed));

        /* Once it has been well, a crawl is news again. */
        double duty = world->duty;
        world->duty = 1;
        serve(world, DECODES, 10);
        world->duty = duty;
        serve_until(world, DECODES, SPEED_CRAWLS);
        serve(world, NO_TRAFFIC, 10);
        world->duty = 1;
        for (double end_ns = world->now_ns + 3 * SECOND; world->now_ns < end_ns;)
            serve_some(world, NO_TRAFFIC);
        assert_false(speed_is_crawling(world->speed));
        assert_true(speed_token_ms(world->speed) == 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(healthy_ranks_raise_nothing_whatever_comes_next),
        cmocka_unit_test(a_third_of_the_speed_is_named_once_and_never_learnt),
        cmocka_unit_test(so_it_is_under_mixed_traffic),
        cmocka_unit_test(so_it_is_when_the_worker_has_served_nothing),
        cmocka_unit_test(
            a_rank_that_runs_a_tenth_of_the_time_is_named_by_a_lone_client_and_cleared_by_none),
        cmocka_unit_test(a_long_step_is_judged_before_it_ends),
        cmocka_unit_test(a_machine_that_is_busy_all_over_names_nobody_but_hides_no_stopped_rank),
        cmocka_unit_test(nor_one_that_waits_for_a_core_each_time_that_it_wakes),
        cmocka_unit_test(one_pause_of_any_length_raises_nothing_and_leaves_the_cost_of_a_token),
        cmocka_unit_test(a_start_on_a_busy_machine_does_not_raise_the_cost_of_a_token),
        cmocka_unit_test(probes_alone_give_no_cost_of_a_token),
        cmocka_unit_test(a_step_that_crawls_on_after_a_freeze_is_judged_without_it),
        cmocka_unit_test(a_rank_that_is_starved_alone_is_named),
        cmocka_unit_test(ranks_that_are_slow_alike_show_only_in_the_cost_of_a_token),
        cmocka_unit_test(
            a_rank_that_was_always_slow_is_named_by_its_peers_unless_its_card_is_another),
        cmocka_unit_test(ranks_that_crawl_alike_are_taken_out_once),
        cmocka_unit_test(a_crawl_outlasts_its_trickles_and_takes_a_group_out_only_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
