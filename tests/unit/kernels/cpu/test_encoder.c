/* The operations of encoders, and of outputs that are vectors. */
#include <float.h>

#include "rig.h"
#include "tests/support/reference.h"

#define ROWS ((size_t)23)
#define EPSILON 1e-12F

/* What an operation is given. Each test sets the fields that its own reads. */
struct problem {
    backend_forward *forward;
    uint32_t in_width;
    uint32_t out_width;
    const float *in;
    const float *start; /* what `out` holds at first, or NULL */
    const uint32_t *lengths;
    uint32_t run_count;
    const float *tables[2];
    size_t table_floats[2];
    int kind;
    struct attention_layer layer;
};

struct call {
    const struct problem *problem;
    struct backend *backend;
    struct backend_buffer *in;
    struct backend_buffer *out;
    struct backend_constant *tables[2];
};

struct solution {
    float *out;
    float *vectors;
    uint64_t work;
};

static struct plan_place place_of(size_t row)
{
    return (struct plan_place){.position = row * 5 % 7, .type = row % 3 == 0};
}

static uint32_t row_count_of(const struct problem *problem)
{
    uint32_t rows = 0;
    for (uint32_t i = 0; i < problem->run_count; i++)
        rows += problem->lengths[i];
    return rows;
}

/* Output i pools run i but for its first i % 2 rows, as when a prompt is left out. */
static void fill_plan(struct rig *rig, const struct problem *problem)
{
    struct plan_header *header = rig->plan.header;
    for (uint32_t i = 0; i < problem->run_count; i++) {
        rig->plan.outputs[header->output_count++] = (struct plan_output){
            .row = header->token_count + i % 2, .pooled_rows = problem->lengths[i] - i % 2};
        rig_add_sequence(rig, 0, problem->lengths[i], 0);
    }
    for (; header->place_count < header->token_count; header->place_count++)
        rig->plan.places[header->place_count] = place_of(header->place_count);
}

static struct solution solve(const struct problem *problem, struct variant variant)
{
    uint32_t rows = row_count_of(problem);
    struct solution solution = {
        .out = memory_alloc((size_t)rows * problem->out_width, sizeof(float)),
        .vectors = memory_alloc((size_t)problem->run_count * problem->out_width, sizeof(float))};
    struct rig rig;
    rig_open_with(&rig, variant.path,
                  (struct backend_config){.rank_count = 1,
                                          .thread_count = variant.thread_count,
                                          .vectors = solution.vectors,
                                          .limits = {.tokens = rows,
                                                     .places = rows,
                                                     .sequences = problem->run_count,
                                                     .outputs = problem->run_count,
                                                     .vector_width = problem->out_width}});
    assert_non_null(rig.backend);
    struct call call = {
        .problem = problem,
        .backend = rig.backend,
        .in = rig_buffer(&rig, BUFFER_ACTIVATIONS, rows, problem->in_width, problem->in),
        .out = rig_buffer(&rig, BUFFER_ACTIVATIONS, rows, problem->out_width, problem->start)};
    for (size_t i = 0; i < COUNT_OF(call.tables); i++)
        call.tables[i] = rig_constant(&rig, problem->tables[i], problem->table_floats[i]);
    fill_plan(&rig, problem);
    rig_run(&rig, problem->forward, &call, NULL);
    rig_read(call.out, 0, rows, solution.out);
    solution.work = PROGRESS_LOAD(rig.progress.work);
    rig_close(&rig);
    return solution;
}

static void solution_free(struct solution solution)
{
    free(solution.out);
    free(solution.vectors);
}

static void assert_same(const float *actual, const float *expected, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (!isnan(actual[i]) || !isnan(expected[i]))
            assert_memory_equal(&actual[i], &expected[i], sizeof(float));
    }
}

static struct solution solve_on_every_variant(const struct problem *problem)
{
    struct solution first = solve(problem, variants[0]);
    for (size_t i = 1; i < COUNT_OF(variants); i++) {
        struct solution other = solve(problem, variants[i]);
        assert_same(other.out, first.out, (size_t)row_count_of(problem) * problem->out_width);
        solution_free(other);
    }
    return first;
}

static struct problem rows_problem(backend_forward *forward, uint32_t width, const float *start)
{
    static const uint32_t lengths[] = {1, 3, ROWS - 4};
    return (struct problem){.forward = forward,
                            .in_width = width,
                            .out_width = width,
                            .start = start,
                            .lengths = lengths,
                            .run_count = COUNT_OF(lengths)};
}

static const uint32_t widths[] = {1, 7, 16, 384, 1003};

static void add_places(void *context, struct step_shape shape)
{
    struct call *call = context;
    ops->add_places(call->backend, call->out, call->tables[0], call->tables[1], shape.token_rows);
}

TEST(a_row_gets_its_type_and_then_its_position)
{
    for (size_t trial = 0; trial < COUNT_OF(widths); trial++) {
        size_t width = widths[trial];
        float *values = rig_random(1, (ROWS + 9) * width, 1);
        struct problem problem = rows_problem(add_places, widths[trial], values);
        const float *positions = problem.tables[0] = values + ROWS * width;
        const float *types = problem.tables[1] = positions + 7 * width;
        problem.table_floats[0] = 7 * width;
        problem.table_floats[1] = 2 * width;
        struct solution solution = solve_on_every_variant(&problem);
        for (size_t i = 0; i < ROWS * width; i++) {
            struct plan_place place = place_of(i / width);
            float typed = values[i] + types[place.type * width + i % width];
            assert_near(solution.out[i], typed + positions[place.position * width + i % width], 0);
        }
        solution_free(solution);
        free(values);
    }
}

static void add_layer_norm(void *context, struct step_shape shape)
{
    struct call *call = context;
    struct layer_norm norm = {call->tables[0], call->tables[1], EPSILON};
    ops->add_layer_norm(call->backend, call->out, call->problem->in ? call->in : NULL, &norm,
                        shape.token_rows);
}

/* Row 0 is NaN, row 1 is constant, and row 2 lies far from zero. */
static void check_layer_norm(uint32_t width, bool has_delta)
{
    float *values = rig_random(1, ROWS * width, 3);
    float *delta = rig_random(2, ROWS * width, has_delta);
    float *weights = rig_random(3, 2 * (size_t)width, 2);
    values[width / 2] = NAN;
    for (size_t i = 0; i < width; i++) {
        values[width + i] = 0.5F;
        delta[width + i] = 0;
        values[2 * width + i] += 1000;
    }
    struct problem problem = rows_problem(add_layer_norm, width, values);
    problem.in = has_delta ? delta : NULL;
    problem.tables[0] = weights;
    problem.tables[1] = weights + width;
    problem.table_floats[0] = problem.table_floats[1] = width;
    struct solution solution = solve_on_every_variant(&problem);
    assert_true(isnan(solution.out[0]));
    double *expected = memory_alloc(width, sizeof(*expected));
    for (size_t row = 1; row < ROWS; row++) {
        for (size_t i = 0; i < width; i++)
            expected[i] = values[row * width + i] + delta[row * width + i];
        reference_layer_norm(expected, weights, weights + width, EPSILON, width);
        for (size_t i = 0; i < width; i++)
            assert_near(solution.out[row * width + i], expected[i], row == 2 ? 3e-4 : 2e-6);
    }
    solution_free(solution);
    free(expected);
    free(values);
    free(delta);
    free(weights);
}

TEST(layer_norm_centres_scales_and_shifts)
{
    for (size_t i = 0; i < 2 * COUNT_OF(widths); i++)
        check_layer_norm(widths[i / 2], i % 2);
}

static void activate_plain(void *context, struct step_shape shape)
{
    struct call *call = context;
    ops->activate_plain(call->backend, call->out, (enum plain_activation)call->problem->kind,
                        shape.token_rows);
}

TEST(plain_activations_are_right_over_the_whole_range)
{
    static const float odd[] = {NAN, 0, 1e-30F, -1e-30F, 90, -90, 1e10F, -1e10F, FLT_MAX, -FLT_MAX};
    const uint32_t width = 1003;
    float *values = rig_random(1, ROWS * width, 14);
    memcpy(values, odd, sizeof(odd));
    for (size_t kind = 0; kind < COUNT_OF(reference_plain_activations); kind++) {
        enum plain_activation activation = reference_plain_activations[kind];
        struct problem problem = rows_problem(activate_plain, width, values);
        problem.kind = (int)activation;
        struct solution solution = solve_on_every_variant(&problem);
        assert_true(isnan(solution.out[0]));
        for (size_t i = 1; i < ROWS * width; i++) {
            double expected = reference_activate_plain(activation, values[i]);
            /* Below zero, rounding x^2 costs the exact GELU a few more of its own digits. */
            double exact = (8e-7 + 4e-8 * pow(fmin(values[i], 0), 2)) * fabs(expected) + 1e-37;
            assert_near(solution.out[i], expected,
                        activation == PLAIN_GELU ? exact : 5e-7 * fabs(expected) + 2e-7);
        }
        solution_free(solution);
    }
    free(values);
}

static void pool_and_emit(void *context, struct step_shape shape)
{
    struct call *call = context;
    ops->pool(call->backend, call->out, call->in, (enum pool_kind)call->problem->kind,
              shape.output_rows);
    ops->emit(call->backend, call->out, shape.output_rows);
}

TEST(vectors_pool_the_rows_that_their_outputs_name)
{
    static const uint32_t firsts[] = {0, 2, 4};
    static const uint32_t counts[] = {1, 2, ROWS - 4};
    for (size_t trial = 0; trial < COUNT_OF(widths) * COUNT_OF(reference_pool_kinds); trial++) {
        size_t width = widths[trial % COUNT_OF(widths)];
        enum pool_kind kind = reference_pool_kinds[trial / COUNT_OF(widths)];
        float *in = rig_random(1, ROWS * width, 2);
        /* In a row that is left out; then first, and later, among rows that are pooled. */
        in[width] = NAN;
        if (width > 1)
            in[4 * width] = in[9 * width + 1] = NAN;
        struct problem problem = rows_problem(pool_and_emit, (uint32_t)width, NULL);
        problem.in = in;
        problem.kind = (int)kind;
        struct solution solution = solve_on_every_variant(&problem);
        for (size_t i = 0; i < COUNT_OF(firsts) * width; i++) {
            uint32_t count = counts[i / width];
            double expected =
                reference_pool(kind, in + firsts[i / width] * width + i % width, width, count);
            if (isnan(expected))
                assert_true(isnan(solution.vectors[i]));
            else
                assert_near(solution.vectors[i], expected, count > 1 ? 2e-6 : 0);
        }
        solution_free(solution);
        free(in);
    }
}

static void attend_whole(void *context, struct step_shape shape)
{
    struct call *call = context;
    ops->attend_whole(call->backend, call->out, call->in, &call->problem->layer, shape.token_rows);
}

static struct problem attention_problem(uint32_t heads, uint32_t head_size, const uint32_t *lengths,
                                        uint32_t run_count)
{
    return (struct problem){.forward = attend_whole,
                            .in_width = 3 * heads * head_size,
                            .out_width = heads * head_size,
                            .lengths = lengths,
                            .run_count = run_count,
                            .layer = {.query_heads = heads,
                                      .kv_heads = heads,
                                      .head_size = head_size,
                                      .scale = 1 / sqrtf((float)head_size)}};
}

/* Of every `step`th row, back from each run's last. */
static void check_attention(const struct problem *problem, const float *out, uint32_t step,
                            double tolerance)
{
    double *expected = memory_alloc(problem->out_width, sizeof(*expected));
    const float *qkv = problem->in;
    for (uint32_t run = 0; run < problem->run_count; run++) {
        size_t length = problem->lengths[run];
        for (size_t row = (length - 1) % step; row < length; row += step) {
            reference_attend_whole(expected, qkv, &problem->layer, row, length);
            for (size_t i = 0; i < problem->out_width; i++)
                assert_near(out[row * problem->out_width + i], expected[i], tolerance);
        }
        qkv += length * problem->in_width;
        out += length * problem->out_width;
    }
    free(expected);
}

TEST(every_row_attends_to_its_whole_run)
{
    static const uint32_t lengths[] = {1, 2, 16, 17, 1, 48, 49, 101};
    /* The last has scores so far apart that exp would overflow without the best one taken off. */
    static const struct {
        uint32_t heads;
        uint32_t head_size;
        double size;
        uint32_t run_count;
    } shapes[] = {{3, 32, 2, 8}, {1, 64, 2, 8}, {2, 5, 2, 8}, {1, 512, 2, 4}, {1, 26, 16, 8}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        struct problem problem =
            attention_problem(shapes[i].heads, shapes[i].head_size, lengths, shapes[i].run_count);
        float *qkv =
            rig_random(i, (size_t)row_count_of(&problem) * problem.in_width, shapes[i].size);
        problem.in = qkv;
        struct solution solution = solve_on_every_variant(&problem);
        check_attention(&problem, solution.out, 1, 4e-7 * pow(shapes[i].size, 3));
        solution_free(solution);
        free(qkv);
    }
}

TEST(a_run_has_the_same_bits_alone_and_between_runs_of_nan)
{
    static const uint32_t lengths[] = {50, 70, 9};
    struct problem problem = attention_problem(2, 32, lengths, COUNT_OF(lengths));
    size_t width = problem.in_width;
    float *qkv = rig_random(1, row_count_of(&problem) * width, 2);
    memset(qkv, 0xFF, 50 * width * sizeof(float));
    memset(qkv + 120 * width, 0xFF, 9 * width * sizeof(float));
    problem.in = qkv;
    struct solution packed = solve_on_every_variant(&problem);
    problem = attention_problem(2, 32, lengths + 1, 1);
    problem.in = qkv + 50 * width;
    struct solution alone = solve(&problem, variants[0]);
    check_attention(&problem, alone.out, 7, 4e-6);
    assert_same(packed.out + 50 * (size_t)problem.out_width, alone.out,
                70 * (size_t)problem.out_width);
    assert_true(isnan(packed.out[0]));
    solution_free(packed);
    solution_free(alone);
    free(qkv);
}

TEST(a_long_run_is_right_and_shows_progress_within_its_tiles)
{
    static const uint32_t length = 2000;
    struct problem problem = attention_problem(1, 8, &length, 1);
    float *qkv = rig_random(1, (size_t)length * problem.in_width, 3);
    problem.in = qkv;
    struct solution solution = solve(&problem, variants[1]);
    check_attention(&problem, solution.out, 97, 1e-5);
    assert_true(solution.work >= 2 * DIVIDE_UP(length, CPU_BAND_QUERIES));
    solution_free(solution);
    free(qkv);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_row_gets_its_type_and_then_its_position),
        cmocka_unit_test(layer_norm_centres_scales_and_shifts),
        cmocka_unit_test(plain_activations_are_right_over_the_whole_range),
        cmocka_unit_test(vectors_pool_the_rows_that_their_outputs_name),
        cmocka_unit_test(every_row_attends_to_its_whole_run),
        cmocka_unit_test(a_run_has_the_same_bits_alone_and_between_runs_of_nan),
        cmocka_unit_test(a_long_run_is_right_and_shows_progress_within_its_tiles),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
