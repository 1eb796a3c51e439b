/* A group's ranks as speed.h sees them, in simulated time: seeded devices, traffic and faults. */
#pragma once

#include "tests/support/unit.h"

#include <math.h>

#include "worker/group/speed.h"
#include "worker/model/layout.h"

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
