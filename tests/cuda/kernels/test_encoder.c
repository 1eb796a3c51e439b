/* The kernels of encoders, and of outputs that are vectors, against doubles. */
#include "tests/cuda/kernels/rig.h"
#include "tests/support/reference.h"

#define TOKENS 11
#define ROWS ((size_t)12) /* with padding */
/* For float arithmetic, and the spacing of float16's smallest values. */
#define SLACK 2e-6

typedef void check(struct rig *rig, uint32_t width);

static void open_encoder(struct rig *rig, enum element_type type, const uint32_t *lengths,
                         uint32_t count)
{
    const uint32_t most = 400;
    rig_open(
        rig, type,
        (struct plan_limits){.tokens = most, .sequences = count, .outputs = 3, .places = most});
    struct plan_header *header = rig->plan.header;
    for (; header->sequence_count < count; header->sequence_count++) {
        /* The run's other fields stay stale. */
        struct plan_sequence *run = &rig->plan.sequences[header->sequence_count];
        run->first_row = header->token_count;
        run->row_count = lengths[header->sequence_count];
        header->token_count += run->row_count;
    }
}

static void for_each_shape(check *run)
{
    static const uint32_t widths[] = {1, 37, 384, 2056};
    for (size_t i = 0; i < COUNT_OF(rig_types) * COUNT_OF(widths); i++) {
        struct rig rig;
        open_encoder(&rig, rig_types[i % 2], (uint32_t[]){1, TOKENS - 1}, 2);
        run(&rig, widths[i / 2]);
        rig_close(&rig);
    }
}

static void assert_rounded(const struct rig *rig, float actual, double expected)
{
    if (isnan(expected))
        assert_true(isnan(actual));
    else
        assert_near(actual, expected, fabs(expected) * (rig->roundoff + SLACK) + SLACK);
}

static float *upload_floats(struct rig *rig, const float *values, size_t count)
{
    return rig_upload(rig, values, count * sizeof(float));
}

static void check_places(struct rig *rig, uint32_t width)
{
    const float *values = rig_random(rig, ROWS * width, 1);
    const float *positions = rig_random(rig, 7 * width, 1);
    const float *types = rig_random(rig, 2 * width, 1);
    rig->plan.header->place_count = TOKENS;
    for (uint32_t row = 0; row < TOKENS; row++)
        rig->plan.places[row] = (struct plan_place){.position = row * 5 % 7, .type = row % 3 == 0};
    rig_begin(rig, ROWS);
    void *out = rig_upload_elements(rig, values, ROWS * width);
    assert_cuda(cuda_launch_add_places(&rig->step, out, upload_floats(rig, positions, 7 * width),
                                       upload_floats(rig, types, 2 * width), width, ROWS));
    const float *actual = rig_download_elements(rig, out, ROWS * width);
    for (size_t i = 0; i < ROWS * width; i++) {
        double expected = values[i];
        if (i / width < TOKENS) {
            struct plan_place place = rig->plan.places[i / width];
            expected += (double)types[(size_t)place.type * width + i % width] +
                        positions[(size_t)place.position * width + i % width];
        }
        assert_rounded(rig, actual[i], expected);
    }
}

TEST(add_places_follows_the_plan)
{
    for_each_shape(check_places);
}

/* Row 0 has a NaN, and row 1 is constant but for its delta. */
static void check_norm_with(struct rig *rig, uint32_t width, const float *delta)
{
    const size_t rows = 3;
    const float epsilon = 1e-12F;
    float *values = rig_random(rig, rows * width, 3);
    const float *weight = rig_random(rig, width, 2);
    const float *bias = rig_random(rig, width, 1);
    values[width / 2] = NAN;
    for (size_t i = 0; i < width; i++)
        values[width + i] = 2;
    void *device = rig_upload_elements(rig, values, rows * width);
    assert_cuda(cuda_launch_add_layer_norm(
        &rig->step, device, delta ? rig_upload_elements(rig, delta, rows * width) : NULL,
        upload_floats(rig, weight, width), upload_floats(rig, bias, width), epsilon, width, rows));
    const float *actual = rig_download_elements(rig, device, rows * width);
    double *expected = rig_host(rig, width * sizeof(*expected));
    for (size_t row = 0; row < rows * width; row += width) {
        for (size_t i = 0; i < width; i++)
            expected[i] = (double)values[row + i] + (delta ? delta[row + i] : 0);
        reference_layer_norm(expected, weight, bias, epsilon, width);
        for (size_t i = 0; i < width; i++)
            assert_rounded(rig, actual[row + i], expected[i]);
    }
}

static void check_norm(struct rig *rig, uint32_t width)
{
    check_norm_with(rig, width, NULL);
    check_norm_with(rig, width, rig_random(rig, ROWS * width, 1));
}

TEST(add_layer_norm_rounds_only_its_result)
{
    for_each_shape(check_norm);
}

static void check_activations(struct rig *rig, uint32_t width)
{
    const size_t rows = 3;
    float *values = rig_random(rig, rows * width, 7);
    const float *bias = rig_random(rig, width, 1);
    memcpy(values, (float[]){NAN, 32768, -32768}, 3 * sizeof(float));
    for (size_t trial = 0; trial < 2 * COUNT_OF(reference_plain_activations); trial++) {
        enum plain_activation activation = reference_plain_activations[trial / 2];
        const float *device_bias = trial % 2 ? upload_floats(rig, bias, width) : NULL;
        void *device = rig_upload_elements(rig, values, rows * width);
        assert_cuda(
            cuda_launch_activate_plain(&rig->step, device, device_bias, activation, width, rows));
        const float *actual = rig_download_elements(rig, device, rows * width);
        for (size_t i = 0; i < rows * width; i++) {
            double x = (double)values[i] + (device_bias ? bias[i % width] : 0);
            assert_rounded(rig, actual[i], reference_activate_plain(activation, x));
        }
    }
}

TEST(plain_activations_come_after_the_bias)
{
    for_each_shape(check_activations);
}

static void check_pool_with(struct rig *rig, uint32_t width, const float *in, enum pool_kind kind,
                            enum element_type type)
{
    const size_t rows = 3;
    void *pooled = rig_filled(rig, 0xFF, rows * width * element_size(type));
    float *vectors = rig_filled(rig, 0xFF, rows * width * sizeof(float));
    assert_cuda(cuda_launch_pool(&rig->step, pooled, type,
                                 rig_upload_elements(rig, in, TOKENS * width), kind, width, rows));
    assert_cuda(cuda_launch_emit(&rig->step, vectors, pooled, type, width, rows));
    const float *actual = rig_download(rig, vectors, rows * width * sizeof(float));
    for (size_t i = 0; i < 2 * (size_t)width; i++) {
        const struct plan_output *output = &rig->plan.outputs[i / width];
        double expected = reference_pool(kind, in + (size_t)output->row * width + i % width, width,
                                         output->pooled_rows);
        if (type == ELEMENT_F32 && !isnan(expected))
            assert_near(actual[i], expected, SLACK);
        else
            assert_rounded(rig, actual[i], expected);
    }
    assert_true(isnan(actual[2 * (size_t)width]));
}

static void check_pool(struct rig *rig, uint32_t width)
{
    float *in = rig_random(rig, TOKENS * width, 2);
    /* In a row that is left out; then first, and later, among rows that are pooled. */
    in[width] = NAN;
    if (width > 1)
        in[2 * width] = in[5 * width + 1] = NAN;
    rig->plan.header->output_count = 2;
    rig->plan.outputs[0] = (struct plan_output){.row = 2, .pooled_rows = TOKENS - 2};
    rig->plan.outputs[1] = (struct plan_output){.row = 0, .pooled_rows = 1};
    rig_begin(rig, ROWS);
    for (size_t i = 0; i < 2 * COUNT_OF(reference_pool_kinds); i++)
        check_pool_with(rig, width, in, reference_pool_kinds[i / 2],
                        i % 2 ? ELEMENT_F32 : rig->step.type);
}

TEST(vectors_pool_the_rows_that_their_outputs_name)
{
    for_each_shape(check_pool);
}

/* Runs of 3 rows hold NaN, which must reach no other, and so does the padded row. */
static void check_attention(enum element_type type, uint32_t heads, uint32_t head_size,
                            const uint32_t *lengths, uint32_t count)
{
    struct rig rig;
    open_encoder(&rig, type, lengths, count);
    struct attention_layer layer = {
        .query_heads = heads, .head_size = head_size, .scale = 1 / sqrtf((float)head_size)};
    size_t width = (size_t)heads * head_size;
    uint32_t rows = rig.plan.header->token_count + 1;
    const double size = 2;
    float *qkv = rig_random(&rig, 3 * width * rows, size);
    memset(qkv + 3 * width * (rows - 1), 0xFF, 3 * width * sizeof(float));
    for (uint32_t i = 0; i < count; i++) {
        if (lengths[i] == 3)
            memset(qkv + 3 * width * rig.plan.sequences[i].first_row, 0xFF,
                   9 * width * sizeof(float));
    }
    void *out = rig_filled(&rig, 0, width * rows * sizeof(uint16_t));
    rig_begin(&rig, rows);
    assert_cuda(cuda_launch_attend_whole(&rig.step, out,
                                         rig_upload_elements(&rig, qkv, 3 * width * rows), heads,
                                         head_size, layer.scale, rows));
    const float *actual = rig_download_elements(&rig, out, width * rows);
    double *expected = rig_host(&rig, width * sizeof(*expected));
    for (uint32_t run = 0; run < count; qkv += 3 * width * lengths[run++]) {
        for (size_t row = 0; row < lengths[run]; row++, actual += width) {
            reference_attend_whole(expected, qkv, &layer, row, lengths[run]);
            /* The weights are rounded, and then the result. */
            for (size_t i = 0; i < width && lengths[run] != 3; i++)
                assert_near(actual[i], expected[i], rig.roundoff * (size + fabs(expected[i])));
            assert_int_equal(isnan(actual[0]) != 0, lengths[run] == 3);
        }
    }
    assert_near(actual[0], 0, 0);
    rig_close(&rig);
}

TEST(every_row_attends_to_its_whole_run)
{
    static const uint32_t lengths[] = {1, 17, 3, 65, 64, 3, 131};
    check_attention(ELEMENT_F16, 2, 32, lengths, 7);
    check_attention(ELEMENT_BF16, 2, 64, lengths, 4);
    check_attention(ELEMENT_BF16, 3, 24, lengths, 3);
    check_attention(ELEMENT_F16, 1, 80, lengths, 4);
    check_attention(ELEMENT_F16, 1, 256, lengths, 3);
    check_attention(ELEMENT_BF16, 1, 504, lengths, 2);
}

TEST(blocks_take_several_tiles_when_runs_are_short)
{
    uint32_t lengths[40];
    for (uint32_t i = 0; i < COUNT_OF(lengths); i++)
        lengths[i] = 1 + i % 5;
    check_attention(ELEMENT_F16, 1, 32, lengths, COUNT_OF(lengths));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(add_places_follows_the_plan),
        cmocka_unit_test(add_layer_norm_rounds_only_its_result),
        cmocka_unit_test(plain_activations_come_after_the_bias),
        cmocka_unit_test(vectors_pool_the_rows_that_their_outputs_name),
        cmocka_unit_test(every_row_attends_to_its_whole_run),
        cmocka_unit_test(blocks_take_several_tiles_when_runs_are_short),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
