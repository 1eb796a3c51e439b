/* Quantised matrices, against weight_value(). */
#include "rig.h"

#define PADDING 3 /* between the rows that are written */

enum grouping {
    ONE_GROUP,
    RUNS_OF_16,
    RUNS_FROM_MIDDLE, /* of 7 columns, and the first and last groups have none */
    SCATTERED,
    GROUPING_COUNT,
};

struct sample {
    struct weight_shape shape;
    struct weight_rows rows;
    uint16_t *group_of;
    uint8_t *codes, *scales, *zeros;
    float *row_scales;
};

struct call {
    struct backend *backend;
    struct backend_buffer *out, *in, *logits;
    struct backend_matrix *matrix;
    struct backend_constant *bias;
    struct backend_routes *routes;
    struct backend_experts *experts;
};

static uint8_t *random_bytes(uint64_t seed, size_t count, uint8_t mask)
{
    uint8_t *bytes = memory_alloc(count, 1);
    struct random random = {.seed = seed};
    for (size_t i = 0; i < count; i++)
        bytes[i] = (uint8_t)random_next(&random) & mask;
    return bytes;
}

static uint8_t *random_scales(enum weight_scale type, size_t count)
{
    uint8_t *scales = random_bytes(1, count * 4, type == WEIGHT_SCALE_E4M3 ? 0xBF : 3);
    float *values = rig_random(2, count, 1);
    if (weight_scale_size(type) > 1) {
        enum element_type element = type == WEIGHT_SCALE_F32   ? ELEMENT_F32
                                    : type == WEIGHT_SCALE_F16 ? ELEMENT_F16
                                                               : ELEMENT_BF16;
        element_convert(scales, element, values, ELEMENT_F32, count);
    }
    for (size_t i = 0; type == WEIGHT_SCALE_E8M0 && i < count; i++)
        scales[i] += 125;
    free(values);
    return scales;
}

static struct sample sample_create(struct weight_format format, enum grouping grouping,
                                   uint32_t rows, uint32_t columns)
{
    uint32_t counts[] = {1, DIVIDE_UP(columns, 16), columns / 7 + 4, columns / 30 + 2};
    size_t code_count = (size_t)rows * (columns + PADDING);
    size_t scale_count = (size_t)rows * (counts[grouping] + PADDING);
    uint8_t mask = (uint8_t)((1 << weight_code_bits(format.code)) - 1);
    struct sample s = {.group_of = memory_alloc(columns, sizeof(uint16_t)),
                       .codes = random_bytes(3, code_count, mask),
                       .scales = random_scales(format.scale, scale_count),
                       .zeros = format.has_zeros ? random_bytes(4, scale_count, mask) : NULL,
                       .row_scales = format.has_row_scales ? rig_random(5, rows, 2) : NULL};
    struct random random = {.seed = 6};
    for (uint32_t k = 0; k < columns; k++) {
        uint64_t groups[] = {0, k / 16, 1 + (k + 4) / 7, random_next(&random) % counts[SCATTERED]};
        s.group_of[k] = (uint16_t)groups[grouping];
    }
    for (size_t i = 0; format.code == WEIGHT_FP8 && i < code_count; i++)
        s.codes[i] -= (s.codes[i] & 0x7F) == 0x7F;
    s.shape = (struct weight_shape){format, rows, columns, counts[grouping], s.group_of};
    s.rows = (struct weight_rows){s.codes, columns + PADDING,          s.scales,
                                  s.zeros, counts[grouping] + PADDING, s.row_scales};
    return s;
}

static void sample_free(struct sample *s)
{
    void *arrays[] = {s->group_of, s->codes, s->scales, s->zeros, s->row_scales};
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        free(arrays[i]);
}

static float weight_at(const struct sample *s, uint32_t row, uint32_t column)
{
    return weight_value(s->shape.format, &s->rows, row, column, s->group_of[column]);
}

/* How far a weight may be from its definition: a few roundings at the size of its group's codes. */
static double slack_at(const struct sample *s, uint32_t row, uint32_t column)
{
    struct weight_format format = s->shape.format;
    double scale = weight_scale_value(format.scale, s->scales,
                                      row * s->rows.group_stride + s->group_of[column]);
    if (!format.has_row_scales && !(format.has_zeros && format.scale == WEIGHT_SCALE_F32))
        return 0;
    scale *= format.has_row_scales ? s->row_scales[row] : 1;
    return 0x1p-22 * fabs(scale) * (weight_code_bits(format.code) == 4 ? 16 : 448);
}

/* Writes the last rows first, in two pieces that share a panel. */
static struct backend_matrix *pack(struct rig *rig, const struct sample *s)
{
    struct backend_matrix *matrix = ops->quantised_create(rig->backend, &s->shape, &rig->error);
    assert_non_null(matrix);
    uint32_t cut = s->shape.rows / 3;
    struct weight_rows rest = s->rows;
    rest.codes += cut * rest.code_stride;
    rest.scales = s->scales + cut * rest.group_stride * weight_scale_size(s->shape.format.scale);
    rest.zeros = s->zeros ? s->zeros + cut * rest.group_stride : NULL;
    rest.row_scales = s->row_scales ? s->row_scales + cut : NULL;
    assert_true(
        ops->quantised_write(rig->backend, matrix, cut, s->shape.rows - cut, &rest, &rig->error));
    assert_true(ops->quantised_write(rig->backend, matrix, 0, cut, &s->rows, &rig->error));
    return matrix;
}

static void embed(void *context, struct step_shape shape)
{
    struct call *call = context;
    ops->embed(call->backend, call->out, call->matrix, 0, shape.token_rows);
}

static void multiply(void *context, struct step_shape shape)
{
    struct call *call = context;
    ops->matmul(call->backend, call->out, call->in, call->matrix, call->bias, shape.token_rows);
}

static void multiply_experts(void *context, struct step_shape shape)
{
    struct call *call = context;
    ops->route(call->backend, call->routes, call->logits, &(struct expert_router){0},
               shape.token_rows);
    ops->expert_matmul(call->backend, call->out, call->in, false, call->routes, call->experts, NULL,
                       shape.token_rows);
}

/* The whole matrix, as `embed` gives it. */
static float *read_back(const struct sample *s, struct variant variant)
{
    struct rig rig;
    rig_open(&rig, variant, ELEMENT_BF16);
    uint32_t rows = s->shape.rows;
    struct call call = {.backend = rig.backend,
                        .out = rig_buffer(&rig, BUFFER_ACTIVATIONS, rows, s->shape.columns, NULL),
                        .matrix = pack(&rig, s)};
    assert_true(rig.progress.work > 0);
    rig_add_sequence(&rig, 0, rows, 0);
    for (uint32_t row = 0; row < rows; row++)
        rig.plan.tokens[row] = (int32_t)row;
    rig_run(&rig, embed, &call, NULL);
    float *weights = memory_alloc((size_t)rows * s->shape.columns, sizeof(float));
    rig_read(call.out, 0, rows, weights);
    rig_close(&rig);
    return weights;
}

static float *solve(const struct sample *s, const float *in, uint32_t rows, const float *bias,
                    struct variant variant, uint32_t batch)
{
    struct rig rig;
    rig_open(&rig, variant, ELEMENT_BF16);
    struct call call = {.backend = rig.backend,
                        .out = rig_buffer(&rig, BUFFER_ACTIVATIONS, batch, s->shape.rows, NULL),
                        .in = rig_buffer(&rig, BUFFER_ACTIVATIONS, batch, s->shape.columns, NULL),
                        .matrix = pack(&rig, s),
                        .bias = bias ? rig_constant(&rig, bias, s->shape.rows) : NULL};
    float *result = memory_alloc((size_t)rows * s->shape.rows, sizeof(float));
    for (uint32_t row = 0; row < rows; row += batch) {
        uint32_t count = MIN_OF(batch, rows - row);
        *rig.plan.header = (struct plan_header){0};
        rig_add_sequence(&rig, 0, count, 0);
        rig_write(call.in, 0, count, in + (size_t)row * s->shape.columns);
        rig_run(&rig, multiply, &call, NULL);
        rig_read(call.out, 0, count, result + (size_t)row * s->shape.rows);
    }
    rig_close(&rig);
    return result;
}

static void check(struct sample s, uint32_t rows, bool has_bias)
{
    uint32_t outputs = s.shape.rows;
    uint32_t depth = s.shape.columns;
    float *weights = read_back(&s, variants[1]);
    for (uint32_t i = 0; i < outputs * depth; i++) {
        assert_near(weights[i], weight_at(&s, i / depth, i % depth),
                    slack_at(&s, i / depth, i % depth));
    }
    float *in = rig_random(7, (size_t)rows * depth, 1);
    float *bias = has_bias ? rig_random(8, outputs, 1) : NULL;
    float *first = solve(&s, in, rows, bias, variants[0], rows);
    for (size_t i = 0; i < rows * outputs; i++) {
        double sum = bias ? bias[i % outputs] : 0;
        double size = fabs(sum);
        for (size_t k = 0; k < depth; k++) {
            double term = (double)in[i / outputs * depth + k] * weights[i % outputs * depth + k];
            sum += term;
            size += fabs(term);
        }
        assert_near(first[i], sum, 1e-6 * size);
    }
    const uint32_t batches[] = {rows, 1, 2, 3, 4, 5, rows};
    for (size_t i = 0; i < COUNT_OF(batches); i++) {
        float *other = solve(&s, in, rows, bias, variants[i == 0 ? 3 : 1 + i % 2], batches[i]);
        assert_memory_equal(other, first, rows * outputs * sizeof(float));
        free(other);
    }
    float *arrays[] = {weights, in, bias, first};
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        free(arrays[i]);
    sample_free(&s);
}

TEST(every_format_is_right_and_has_the_same_bits_however_it_is_run)
{
    uint32_t turn = 0;
    for (enum weight_code code = WEIGHT_FP8; code <= WEIGHT_FP4; code++) {
        for (enum weight_scale scale = 0; scale <= WEIGHT_SCALE_E8M0; scale++) {
            for (enum grouping grouping = 0; grouping < GROUPING_COUNT; grouping++, turn++) {
                bool is_integer = code == WEIGHT_INT4 || code == WEIGHT_INT8;
                struct weight_format format = {code, scale, is_integer && (scale + grouping) % 2,
                                               turn % 3 == 0};
                check(sample_create(format, grouping, 17 + turn % 7 * 9, 33 + turn % 5 * 29), 6,
                      turn % 5 < 2);
            }
        }
    }
}

TEST(any_size_is_right)
{
    static const uint32_t shapes[][3] = {{1, 1, 1},     {7, 17, 0},     {2, 16, 2},  {9, 215, 67},
                                         {151, 37, 45}, {72, 19, 1821}, {2, 3, 9001}};
    for (size_t i = 0; i < COUNT_OF(shapes) * 3; i++) {
        const uint32_t *shape = shapes[i / 3];
        struct weight_format format = {i % 3 ? WEIGHT_INT4 : WEIGHT_FP8, WEIGHT_SCALE_F16, i % 3,
                                       false};
        check(sample_create(format, RUNS_OF_16 + i % 3, shape[1], shape[2]), shape[0], i % 2);
    }
}

TEST(every_byte_of_a_scale_or_an_fp8_code_has_its_value)
{
    static const enum weight_scale types[] = {WEIGHT_SCALE_E4M3, WEIGHT_SCALE_E8M0,
                                              WEIGHT_SCALE_F32};
    for (size_t i = 0; i < COUNT_OF(types) * COUNT_OF(variants); i++) {
        enum weight_scale type = types[i % COUNT_OF(types)];
        bool tries_codes = type == WEIGHT_SCALE_F32;
        struct weight_format format = {tries_codes ? WEIGHT_FP8 : WEIGHT_FP4, type, false, false};
        struct sample s = sample_create(format, ONE_GROUP, 256, 1);
        for (size_t row = 0; row < 256; row++) {
            s.codes[row * s.rows.code_stride] = tries_codes ? (uint8_t)row : 2;
            if (!tries_codes)
                s.scales[row * s.rows.group_stride] = (uint8_t)row;
        }
        float *weights = read_back(&s, variants[i / COUNT_OF(types)]);
        for (uint32_t row = 0; row < 256; row++) {
            float expected = weight_at(&s, row, 0);
            assert_true(isnan(expected) ? isnan(weights[row]) : weights[row] == expected);
        }
        free(weights);
        sample_free(&s);
    }
}

TEST(experts_of_different_formats_give_what_matmul_gives)
{
    enum {
        ROWS = 23,
        OUTPUTS = 50,
        DEPTH = 139,
        EXPERTS = 3
    };
    struct sample samples[EXPERTS] = {
        sample_create((struct weight_format){WEIGHT_INT4, WEIGHT_SCALE_F16, true, false}, SCATTERED,
                      OUTPUTS, DEPTH),
        sample_create((struct weight_format){WEIGHT_FP4, WEIGHT_SCALE_E4M3, false, true},
                      RUNS_OF_16, OUTPUTS, DEPTH),
        sample_create((struct weight_format){WEIGHT_INT8, WEIGHT_SCALE_BF16, false, false},
                      SCATTERED, OUTPUTS, DEPTH)};
    float *in = rig_random(9, ROWS * DEPTH, 1);
    float logits[ROWS][EXPERTS] = {{0}};
    /* The last expert gets few rows, and the others many. */
    for (size_t row = 0; row < ROWS; row++)
        logits[row][row % 10 == 5 ? 2 : row % 2] = 1;
    struct rig rig;
    rig_open(&rig, variants[1], ELEMENT_BF16);
    struct backend_matrix *matrices[EXPERTS];
    for (size_t i = 0; i < EXPERTS; i++)
        matrices[i] = pack(&rig, &samples[i]);
    struct call call = {.backend = rig.backend,
                        .out = rig_buffer(&rig, BUFFER_ACTIVATIONS, ROWS, OUTPUTS, NULL),
                        .in = rig_buffer(&rig, BUFFER_ACTIVATIONS, ROWS, DEPTH, in),
                        .logits = rig_buffer(&rig, BUFFER_LOGITS, ROWS, EXPERTS, logits[0]),
                        .routes = ops->routes_create(rig.backend, EXPERTS, 1, &rig.error),
                        .experts = ops->experts_create(rig.backend, matrices, EXPERTS, &rig.error)};
    rig_add_sequence(&rig, 0, ROWS, 0);
    rig_run(&rig, multiply_experts, &call, NULL);
    for (size_t i = 0; i < EXPERTS; i++) {
        float *alone = solve(&samples[i], in, ROWS, NULL, variants[0], ROWS);
        for (size_t row = 0; row < ROWS; row++) {
            if (logits[row][i] == 1) {
                assert_memory_equal(cpu_buffer_row(call.out, row), alone + row * OUTPUTS,
                                    OUTPUTS * sizeof(float));
            }
        }
        free(alone);
        sample_free(&samples[i]);
    }
    rig_close(&rig);
    free(in);
}

TEST(a_small_expert_takes_little_more_memory_than_it_stores)
{
    struct weight_format format = {WEIGHT_FP4, WEIGHT_SCALE_E4M3, false, true};
    for (enum grouping grouping = 0; grouping < GROUPING_COUNT; grouping++) {
        struct sample s = sample_create(format, grouping, 256, 512);
        struct rig rig;
        rig_open(&rig, variants[0], ELEMENT_BF16);
        pack(&rig, &s);
        size_t left = rig.backend->weights.left + rig.backend->memory.left;
        pack(&rig, &s);
        size_t taken = left - rig.backend->weights.left - rig.backend->memory.left;
        assert_in_range(taken, weight_shape_bytes(&s.shape), weight_shape_bytes(&s.shape) * 1.04);
        rig_close(&rig);
        sample_free(&s);
    }
}

TEST(misfits_are_refused)
{
    struct sample s = sample_create((struct weight_format){.code = WEIGHT_INT8}, ONE_GROUP, 2, 3);
    struct rig rig;
    rig_open(&rig, variants[0], ELEMENT_BF16);
    struct backend_matrix *matrix = pack(&rig, &s);
    assert_false(ops->quantised_write(rig.backend, matrix, 1, 2, &s.rows, &rig.error));
    assert_string_equal(rig.error.message, "cannot write 2 rows from row 1 of a matrix that has 2");
    assert_false(ops->matrix_write(rig.backend, matrix, 0, 1, s.codes, ELEMENT_F16, 3, &rig.error));
    matrix = ops->matrix_create(rig.backend, 2, 3, &rig.error);
    assert_false(ops->quantised_write(rig.backend, matrix, 0, 2, &s.rows, &rig.error));
    s.group_of[2] = 1;
    assert_null(ops->quantised_create(rig.backend, &s.shape, &rig.error));
    assert_string_equal(rig.error.message, "column 2 is in group 1, but the matrix has 1 groups");
    rig_close(&rig);
    sample_free(&s);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_format_is_right_and_has_the_same_bits_however_it_is_run),
        cmocka_unit_test(any_size_is_right),
        cmocka_unit_test(every_byte_of_a_scale_or_an_fp8_code_has_its_value),
        cmocka_unit_test(experts_of_different_formats_give_what_matmul_gives),
        cmocka_unit_test(a_small_expert_takes_little_more_memory_than_it_stores),
        cmocka_unit_test(misfits_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
