/* Gated DeltaNet, against doubles. Every slot starts as NaN, and so do the padded rows. */
#include "tests/cuda/kernels/rig.h"
#include "tests/support/reference.h"

#define SLOTS 6
#define MAX_RUNS 3
#define PADDING 2
#define SLACK 1e-4

/* The runs of a step are all parts of the one sequence, in slots of their own. */
struct stage {
    struct rig rig;
    struct reference_delta problem;
    struct cuda_delta layer;
    double *expected;
    size_t state_bytes; /* these two in one slot */
    size_t history_bytes;
};

static const void *upload_floats(struct rig *rig, float **values, size_t count, double size)
{
    *values = rig_random(rig, count, size);
    return rig_upload(rig, *values, count * sizeof(float));
}

static void make_inputs(struct stage *stage)
{
    struct rig *rig = &stage->rig;
    struct reference_delta *problem = &stage->problem;
    uint32_t heads = problem->layer.value_heads;
    problem->qkvz = rig_random(rig, problem->length * reference_qkvz_width(&problem->layer), 2);
    problem->ba = rig_random(rig, problem->length * 2 * heads, 6);
    /* Past both ends of exp's range. */
    for (size_t i = 0; i < 2 * heads; i++)
        problem->ba[4 * heads + i] = i % 3 ? -120 : 120;
    problem->decay_rates = rig_random(rig, heads, 1);
    for (size_t i = 0; i < heads; i++)
        problem->decay_rates[i] = fabsf(problem->decay_rates[i]) * (i % 2 ? 16 : 0.05F);
}

static void open_stage(struct stage *stage, struct reference_delta given, enum element_type type)
{
    struct rig *rig = &stage->rig;
    struct reference_delta *problem = &stage->problem;
    struct delta_layer *sizes = &problem->layer;
    *problem = given;
    uint32_t heads = sizes->value_heads;
    sizes->key_heads = problem->key_head_of[heads - 1] + 1;
    sizes->norm_epsilon = 1e-3F;
    rig_open(rig, type,
             (struct plan_limits){.tokens = MAX_RUNS * problem->length + PADDING,
                                  .sequences = MAX_RUNS + PADDING,
                                  .page_entries = MAX_RUNS * problem->length});
    make_inputs(stage);
    stage->state_bytes = (size_t)reference_value_width(sizes) * sizes->key_size * sizeof(float);
    stage->history_bytes = delta_state_floats(sizes) * sizeof(float) - stage->state_bytes;
    stage->layer = (struct cuda_delta){
        .key_heads = sizes->key_heads,
        .value_heads = heads,
        .key_size = sizes->key_size,
        .value_size = sizes->value_size,
        .convolution_size = sizes->convolution_size,
        .norm_epsilon = sizes->norm_epsilon,
    };
    struct cuda_delta *layer = &stage->layer;
    layer->key_head_of = rig_upload(rig, problem->key_head_of, heads * sizeof(uint32_t));
    layer->convolution = upload_floats(rig, &problem->convolution,
                                       delta_channels(sizes) * sizes->convolution_size, 1);
    layer->decay_rates = rig_upload(rig, problem->decay_rates, heads * sizeof(float));
    layer->decay_biases = upload_floats(rig, &problem->decay_biases, heads, 2);
    layer->norm = upload_floats(rig, &problem->norm, sizes->value_size, 2);
    layer->states = rig_filled(rig, 0xFF, SLOTS * stage->state_bytes);
    layer->histories = rig_filled(rig, 0xFF, MAX_OF(SLOTS * stage->history_bytes, 1));
    stage->expected = reference_delta_rule(problem);
}

static void close_stage(struct stage *stage)
{
    free(stage->expected);
    rig_close(&stage->rig);
}

/* The rows that the plan's sequences take of `all`, and then the padding. */
static void *upload_rows(struct rig *rig, const float *all, size_t width)
{
    size_t count = (rig->plan.header->token_count + PADDING) * width;
    float *rows = memset(rig_host(rig, count * sizeof(float)), 0xFF, count * sizeof(float));
    for (uint32_t i = 0; i < rig->plan.header->sequence_count; i++) {
        const struct plan_sequence *run = &rig->plan.sequences[i];
        memcpy(rows + run->first_row * width, all + run->first_position * width,
               run->row_count * width * sizeof(float));
    }
    return rig_upload_elements(rig, rows, count);
}

static void check_outputs(struct stage *stage, const float *out)
{
    const struct rig *rig = &stage->rig;
    size_t width = reference_value_width(&stage->problem.layer);
    for (uint32_t s = 0; s < rig->plan.header->sequence_count; s++) {
        const struct plan_sequence *run = &rig->plan.sequences[s];
        const double *expected = stage->expected + run->first_position * width;
        /* q S is rounded, which moves its norm too, and so is the result. */
        for (size_t i = 0; i < run->row_count * width; i++, out++)
            assert_near(*out, expected[i], 3 * rig->roundoff * fabs(expected[i]) + SLACK);
    }
    for (size_t i = 0; i < PADDING * width; i++)
        assert_near(out[i], 0, 0);
}

/* The runs end before one with no rows. Slots that none of them names must stay as they are. */
static void run_step(struct stage *stage, const struct plan_sequence runs[MAX_RUNS])
{
    struct rig *rig = &stage->rig;
    const struct delta_layer *sizes = &stage->problem.layer;
    bool is_written[SLOTS] = {false};
    *rig->plan.header = (struct plan_header){0};
    for (size_t i = 0; i < MAX_RUNS && runs[i].row_count > 0; i++) {
        rig_add_sequence(rig, runs[i].first_position, runs[i].row_count);
        struct plan_sequence *run = &rig->plan.sequences[i];
        run->state_from = runs[i].state_from;
        run->state_to = runs[i].state_to;
        run->snapshot_rows = runs[i].snapshot_rows;
        run->snapshot_to = runs[i].snapshot_to;
        is_written[run->state_to] = true;
        is_written[run->snapshot_to] |= run->snapshot_rows > 0;
    }
    uint32_t rows = rig->plan.header->token_count + PADDING;
    size_t count = (size_t)rows * reference_value_width(sizes);
    void *out = rig_filled(rig, 0xFF, count * sizeof(uint16_t));
    const void *qkvz = upload_rows(rig, stage->problem.qkvz, reference_qkvz_width(sizes));
    const void *ba = upload_rows(rig, stage->problem.ba, 2 * sizes->value_heads);
    const void *arrays[] = {stage->layer.states, stage->layer.histories};
    const size_t bytes[] = {stage->state_bytes, stage->history_bytes};
    const char *before[] = {rig_download(rig, arrays[0], SLOTS * bytes[0]),
                            rig_download(rig, arrays[1], SLOTS * bytes[1])};
    rig_begin(rig, rows);
    assert_cuda(cuda_launch_delta_rule(&rig->step, out, qkvz, ba, &stage->layer, rows));
    check_outputs(stage, rig_download_elements(rig, out, count));
    for (size_t i = 0; i < COUNT_OF(arrays); i++) {
        const char *after = rig_download(rig, arrays[i], SLOTS * bytes[i]);
        for (size_t slot = 0; slot < SLOTS; slot++) {
            if (!is_written[slot])
                assert_memory_equal(after + slot * bytes[i], before[i] + slot * bytes[i], bytes[i]);
        }
    }
}

#define RUN(position, rows, from, to, ...)                                                         \
    {                                                                                              \
        .first_position = position, .row_count = rows, .state_from = from, .state_to = to,         \
        __VA_ARGS__                                                                                \
    }
#define STEP(stage, ...) run_step(stage, (struct plan_sequence[MAX_RUNS]){__VA_ARGS__})

TEST(heads_of_every_size_go_from_prefill_to_decode)
{
    /* Value heads, keys, values, and the convolution. */
    static const uint32_t sizes[][4] = {
        {4, 4, 1, 1}, {4, 24, 21, 2}, {2, 128, 128, 4}, {1, 132, 40, 3}, {1, 256, 256, 8}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        struct stage stage;
        open_stage(&stage,
                   (struct reference_delta){.layer = {.value_heads = sizes[i][0],
                                                      .key_size = sizes[i][1],
                                                      .value_size = sizes[i][2],
                                                      .convolution_size = sizes[i][3]},
                                            .length = 21,
                                            .key_head_of = {0, 0, 0, 1}},
                   rig_types[i % 2]);
        STEP(&stage, RUN(0, 19, 1, 1));
        STEP(&stage, RUN(19, 1, 1, 1), RUN(0, 1, 4, 4));
        STEP(&stage, RUN(1, 2, 4, 0), RUN(20, 1, 1, 5));
        close_stage(&stage);
    }
}

TEST(a_snapshot_is_the_state_after_its_rows)
{
    for (size_t i = 0; i < COUNT_OF(rig_types); i++) {
        struct stage stage;
        open_stage(
            &stage,
            (struct reference_delta){
                .layer = {.value_heads = 2, .key_size = 8, .value_size = 36, .convolution_size = 4},
                .length = 40},
            rig_types[i]);
        STEP(&stage, RUN(0, 35, 0, 0, .snapshot_rows = 16, .snapshot_to = 1),
             RUN(0, 2, 2, 2, .snapshot_rows = 1, .snapshot_to = 3));
        /* Two runs read one snapshot, and another replaces the slot that it starts from. */
        STEP(&stage, RUN(16, 5, 1, 4), RUN(16, 1, 1, 5),
             RUN(1, 2, 3, 2, .snapshot_rows = 1, .snapshot_to = 3));
        STEP(&stage, RUN(2, 4, 3, 3), RUN(3, 4, 2, 2),
             RUN(35, 2, 0, 0, .snapshot_rows = 2, .snapshot_to = 1));
        STEP(&stage, RUN(37, 3, 1, 1), RUN(37, 3, 0, 0), RUN(17, 4, 5, 5));
        close_stage(&stage);
    }
}

TEST(other_sizes_are_refused)
{
    const struct cuda_step step = {0};
    static const uint32_t sizes[][2] = {{6, 4}, {260, 4}, {8, 0}, {8, 9}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        struct cuda_delta layer = {.key_size = sizes[i][0], .convolution_size = sizes[i][1]};
        assert_int_equal(cuda_launch_delta_rule(&step, NULL, NULL, NULL, &layer, 1),
                         cudaErrorInvalidValue);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(heads_of_every_size_go_from_prefill_to_decode),
        cmocka_unit_test(a_snapshot_is_the_state_after_its_rows),
        cmocka_unit_test(other_sizes_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
