/* Gated DeltaNet, and its slots. */
#include <sys/resource.h>

#include "rig.h"
#include "tests/support/reference.h"

#define SLOTS 5
#define NEIGHBOUR_SLOT 4
#define NEIGHBOUR_ROWS 3

/* Every step starts with another sequence, whose rows are NaN. */
struct bench {
    struct rig rig;
    const struct reference_delta *problem;
    struct delta_layer layer;
    struct backend_buffer *out;
    struct backend_buffer *qkvz;
    struct backend_buffer *ba;
};

static void prepare(struct reference_delta *problem)
{
    struct delta_layer *layer = &problem->layer;
    layer->key_heads = problem->key_head_of[layer->value_heads - 1] + 1;
    layer->norm_epsilon = 1e-3F;
    problem->convolution = rig_random(1, delta_channels(layer) * layer->convolution_size, 1);
    problem->decay_rates = rig_random(2, layer->value_heads, 1);
    for (size_t i = 0; i < layer->value_heads; i++)
        problem->decay_rates[i] = fabsf(problem->decay_rates[i]) * (i % 2 ? 16 : 0.05F);
    problem->decay_biases = rig_random(3, layer->value_heads, 2);
    problem->norm = rig_random(4, layer->value_size, 2);
    problem->qkvz = rig_random(5, problem->length * reference_qkvz_width(layer), 2);
    problem->ba = rig_random(6, problem->length * 2 * layer->value_heads, 6);
    /* Past both ends of exp's range. */
    for (size_t i = 0; i < 2 * layer->value_heads; i++)
        problem->ba[4 * layer->value_heads + i] = i % 3 ? -120 : 120;
}

static void release(struct reference_delta *problem)
{
    free(problem->convolution);
    free(problem->decay_rates);
    free(problem->decay_biases);
    free(problem->norm);
    free(problem->qkvz);
    free(problem->ba);
}

static void open_bench(struct bench *bench, const struct reference_delta *problem,
                       struct variant variant, uint32_t slot_count)
{
    struct rig *rig = &bench->rig;
    struct delta_layer *layer = &bench->layer;
    rig_open(rig, variant, ELEMENT_BF16);
    bench->problem = problem;
    *layer = problem->layer;
    layer->key_head_of = rig_constant(rig, problem->key_head_of, layer->value_heads);
    layer->convolution =
        rig_constant(rig, problem->convolution, delta_channels(layer) * layer->convolution_size);
    layer->decay_rates = rig_constant(rig, problem->decay_rates, layer->value_heads);
    layer->decay_biases = rig_constant(rig, problem->decay_biases, layer->value_heads);
    layer->norm = rig_constant(rig, problem->norm, layer->value_size);
    layer->state = ops->state_create(rig->backend, slot_count, layer, &rig->error);
    assert_non_null(layer->state);
    uint32_t rows = NEIGHBOUR_ROWS + problem->length;
    bench->out = rig_buffer(rig, BUFFER_ACTIVATIONS, rows, reference_value_width(layer), NULL);
    bench->qkvz = rig_buffer(rig, BUFFER_ACTIVATIONS, rows, reference_qkvz_width(layer), NULL);
    bench->ba = rig_buffer(rig, BUFFER_ACTIVATIONS, rows, 2 * layer->value_heads, NULL);
}

static void forward(void *context, struct step_shape shape)
{
    struct bench *bench = context;
    ops->delta_rule(bench->rig.backend, bench->out, bench->qkvz, bench->ba, &bench->layer,
                    shape.token_rows);
}

/* Runs some of the problem's positions, and puts their rows in their place in `result`. */
static void run(struct bench *bench, struct plan_sequence run, uint32_t neighbour_slot,
                float *result)
{
    struct plan *plan = &bench->rig.plan;
    *plan->header =
        (struct plan_header){.token_count = NEIGHBOUR_ROWS + run.row_count, .sequence_count = 2};
    run.first_row = NEIGHBOUR_ROWS;
    plan->sequences[0] =
        (struct plan_sequence){.row_count = NEIGHBOUR_ROWS, .state_to = neighbour_slot};
    plan->sequences[1] = run;
    size_t position = run.first_position;
    rig_write(bench->qkvz, run.first_row, run.row_count,
              bench->problem->qkvz + position * bench->qkvz->width);
    rig_write(bench->ba, run.first_row, run.row_count,
              bench->problem->ba + position * bench->ba->width);
    rig_run(&bench->rig, forward, bench, NULL);
    rig_read(bench->out, run.first_row, run.row_count, result + position * bench->out->width);
}

static size_t result_floats(const struct reference_delta *problem)
{
    return (size_t)problem->length * reference_value_width(&problem->layer);
}

/* The state stays in its slot for every other step. Each slot that it moves to holds NaN. */
static float *solve(const struct reference_delta *problem, struct variant variant, uint32_t chunk)
{
    struct bench bench;
    open_bench(&bench, problem, variant, SLOTS);
    float *result = memory_alloc(result_floats(problem), sizeof(float));
    for (uint32_t position = 0, step = 0; position < problem->length; position += chunk, step++) {
        uint32_t slot = (step + 1) / 2 % SLOTS;
        run(&bench,
            (struct plan_sequence){.row_count = MIN_OF(chunk, problem->length - position),
                                   .first_position = position,
                                   .state_from = step / 2 % SLOTS,
                                   .state_to = slot},
            (slot + 1) % SLOTS, result);
    }
    rig_close(&bench.rig);
    return result;
}

static void check(struct reference_delta problem)
{
    prepare(&problem);
    float *first = solve(&problem, variants[0], problem.length);
    double *expected = reference_delta_rule(&problem);
    for (size_t i = 0; i < result_floats(&problem); i++)
        assert_near(first[i], expected[i], 1e-5);
    static const uint32_t chunks[COUNT_OF(variants)] = {1, 2, 19, 7};
    for (size_t i = 0; i < COUNT_OF(variants); i++) {
        float *other = solve(&problem, variants[i], chunks[i]);
        assert_memory_equal(other, first, result_floats(&problem) * sizeof(float));
        free(other);
    }
    free(expected);
    free(first);
    release(&problem);
}

TEST(rows_are_right_and_have_the_same_bits_however_they_are_run)
{
    /* Keys, values, and the convolution. */
    static const uint32_t sizes[][3] = {{1, 1, 1}, {7, 21, 2}, {24, 16, 4}, {33, 5, 8}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        check((struct reference_delta){.layer = {.value_heads = 4,
                                                 .key_size = sizes[i][0],
                                                 .value_size = sizes[i][1],
                                                 .convolution_size = sizes[i][2]},
                                       .length = 150,
                                       .key_head_of = {0, 1, 1, 1}});
    }
}

TEST(the_largest_heads)
{
    check((struct reference_delta){.layer = {.value_heads = 1,
                                             .key_size = BLOCK_MAX_DELTA_HEAD_SIZE,
                                             .value_size = BLOCK_MAX_DELTA_HEAD_SIZE,
                                             .convolution_size = BLOCK_MAX_CONVOLUTION},
                                   .length = 18});
}

/* Runs on from `position` to the end, and leaves the slot as it was. */
static void check_slot(struct bench *bench, uint32_t slot, uint32_t position, const float *whole)
{
    size_t floats = result_floats(bench->problem);
    size_t first = position * bench->out->width;
    for (int again = 0; again < 2; again++) {
        float *result = memory_alloc(floats, sizeof(float));
        run(bench,
            (struct plan_sequence){.row_count = bench->problem->length - position,
                                   .first_position = position,
                                   .state_from = slot,
                                   .state_to = 3},
            NEIGHBOUR_SLOT, result);
        assert_memory_equal(result + first, whole + first, (floats - first) * sizeof(float));
        free(result);
    }
}

TEST(a_snapshot_is_the_state_after_its_rows)
{
    struct reference_delta problem = {
        .layer = {.value_heads = 2, .key_size = 6, .value_size = 18, .convolution_size = 4},
        .length = 50};
    prepare(&problem);
    float *whole = solve(&problem, variants[0], problem.length);
    float *result = memory_alloc(result_floats(&problem), sizeof(float));
    /* The run's rows and the snapshot's, and the slots that they go to. All start from slot 0. */
    static const uint32_t cases[][4] = {{2, 1, 0, 1},   {2, 1, 1, 0},   {2, 2, 0, 1},
                                        {40, 16, 0, 2}, {40, 21, 1, 2}, {40, 40, 1, 0}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct bench bench;
        open_bench(&bench, &problem, variants[i % COUNT_OF(variants)], SLOTS);
        run(&bench, (struct plan_sequence){.row_count = 5}, NEIGHBOUR_SLOT, result);
        struct plan_sequence middle = {.first_position = 5,
                                       .row_count = cases[i][0],
                                       .snapshot_rows = cases[i][1],
                                       .state_to = cases[i][2],
                                       .snapshot_to = cases[i][3]};
        run(&bench, middle, NEIGHBOUR_SLOT, result);
        assert_memory_equal(result, whole,
                            (5 + middle.row_count) * bench.out->width * sizeof(float));
        check_slot(&bench, middle.snapshot_to, 5 + middle.snapshot_rows, whole);
        check_slot(&bench, middle.state_to, 5 + middle.row_count, whole);
        rig_close(&bench.rig);
    }
    free(result);
    free(whole);
    release(&problem);
}

TEST(one_long_tile_shows_progress_on_its_way)
{
    struct reference_delta problem = {
        .layer = {.value_heads = 1, .key_size = 2, .value_size = 2, .convolution_size = 2},
        .length = 1000};
    prepare(&problem);
    float *result = memory_alloc(result_floats(&problem), sizeof(float));
    struct bench bench;
    open_bench(&bench, &problem, variants[0], SLOTS);
    run(&bench, (struct plan_sequence){.row_count = 1}, NEIGHBOUR_SLOT, result);
    uint64_t short_work = bench.rig.progress.work;
    run(&bench, (struct plan_sequence){.row_count = 1000}, NEIGHBOUR_SLOT, result);
    assert_true(bench.rig.progress.work >= 2 * short_work + 7);
    rig_close(&bench.rig);
    free(result);
    release(&problem);
}

static size_t most_resident_bytes(void)
{
    struct rusage usage;
    assert_int_equal(getrusage(RUSAGE_SELF, &usage), 0);
    return (size_t)usage.ru_maxrss * KIB;
}

TEST(unused_slots_take_no_memory)
{
    struct reference_delta problem = {
        .layer = {.value_heads = 8, .key_size = 128, .value_size = 128, .convolution_size = 4},
        .length = 3};
    prepare(&problem);
    float *result = memory_alloc(result_floats(&problem), sizeof(float));
    size_t before = most_resident_bytes();
    struct bench bench;
    open_bench(&bench, &problem, variants[0], 2000); /* a gibibyte */
    run(&bench, (struct plan_sequence){.row_count = 3, .state_to = 1999}, 0, result);
    assert_true(most_resident_bytes() < before + 64 * MIB);
    rig_close(&bench.rig);
    free(result);
    release(&problem);
}

TEST(sizes_past_the_limits_are_refused)
{
    struct rig rig;
    rig_open(&rig, variants[0], ELEMENT_BF16);
    struct delta_layer layer = {
        .key_heads = 1, .value_heads = 1, .key_size = 257, .value_size = 8, .convolution_size = 4};
    assert_null(ops->state_create(rig.backend, 1, &layer, &rig.error));
    assert_contains(rig.error.message, "heads of 257 and 8");
    rig_close(&rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(unused_slots_take_no_memory),
        cmocka_unit_test(rows_are_right_and_have_the_same_bits_however_they_are_run),
        cmocka_unit_test(the_largest_heads),
        cmocka_unit_test(a_snapshot_is_the_state_after_its_rows),
        cmocka_unit_test(one_long_tile_shows_progress_on_its_way),
        cmocka_unit_test(sizes_past_the_limits_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
