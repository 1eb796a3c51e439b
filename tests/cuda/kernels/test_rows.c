/* The kernels that work row by row, against doubles. */
#include "kernels/hash.h"
#include "tests/cuda/kernels/rig.h"
#include "tests/support/reference.h"

#define TOKENS 3
#define ROWS ((size_t)5) /* with padding */
/* For float arithmetic, and the spacing of float16's smallest values. */
#define SLACK 2e-6

typedef void check(struct rig *rig, uint32_t width);

static void for_each_shape(check *run)
{
    static const uint32_t widths[] = {1, 8, 37, 264, 1031, 4096, 8200};
    for (size_t i = 0; i < COUNT_OF(rig_types) * COUNT_OF(widths); i++) {
        struct rig rig;
        rig_open(
            &rig, rig_types[i % 2],
            (struct plan_limits){.tokens = 8, .sequences = 2, .outputs = 8, .page_entries = 2});
        rig_add_sequence(&rig, 0, TOKENS);
        run(&rig, widths[i / 2]);
        rig_close(&rig);
    }
}

static void assert_rounded(const struct rig *rig, float actual, double expected, int roundings)
{
    assert_near(actual, expected, fabs(expected) * (roundings * rig->roundoff + SLACK) + SLACK);
}

/* Row i must be row sources[i] of the table, or zeros if that is negative. */
static void assert_rows(struct rig *rig, const void *out, const float *table, const int *sources,
                        uint32_t width)
{
    const float *actual = rig_download_elements(rig, out, ROWS * width);
    for (size_t i = 0; i < ROWS * width; i++) {
        int source = sources[i / width];
        assert_near(actual[i], source < 0 ? 0 : table[(size_t)source * width + i % width], 0);
    }
}

static void check_embed(struct rig *rig, uint32_t width)
{
    const float *table = rig_random(rig, 4 * width, 1);
    const void *device_table = rig_upload_elements(rig, table, 4 * width);
    void *out = rig_filled(rig, 0xFF, ROWS * width * 2);
    memcpy(rig->plan.tokens, (int32_t[]){13, 9, 10, 11}, 4 * sizeof(int32_t));
    rig_begin(rig, ROWS);
    assert_cuda(cuda_launch_embed(&rig->step, out, device_table, 10, 4, width, ROWS));
    assert_rows(rig, out, table, (int[]){3, -1, 0, -1, -1}, width);
    assert_cuda(cuda_launch_embed(&rig->step, out, device_table, 9, 4, width, ROWS));
    assert_rows(rig, out, table, (int[]){-1, 0, 1, -1, -1}, width);
}

TEST(embed_copies_its_own_tokens_and_clears_the_rest)
{
    for_each_shape(check_embed);
}

static void check_select(struct rig *rig, uint32_t width)
{
    const float *in = rig_random(rig, TOKENS * width, 1);
    void *out = rig_filled(rig, 0xFF, ROWS * width * 2);
    rig->plan.header->output_count = 2;
    rig->plan.outputs[0].row = 2;
    rig->plan.outputs[1].row = 0;
    rig_begin(rig, ROWS);
    assert_cuda(cuda_launch_select_outputs(
        &rig->step, out, rig_upload_elements(rig, in, TOKENS * width), width, ROWS));
    assert_rows(rig, out, in, (int[]){2, 0, -1, -1, -1}, width);
}

TEST(select_outputs_follows_the_plan)
{
    for_each_shape(check_select);
}

static void check_norm_with(struct rig *rig, uint32_t width, const float *delta, bool in_place)
{
    const float epsilon = 0.25F;
    const float *residual = rig_random(rig, ROWS * width, 3);
    const float *weight = rig_random(rig, width, 2);
    void *device_residual = rig_upload_elements(rig, residual, ROWS * width);
    void *out = in_place ? device_residual : rig_filled(rig, 0xFF, ROWS * width * 2);
    assert_cuda(cuda_launch_add_norm(&rig->step, out, device_residual,
                                     delta ? rig_upload_elements(rig, delta, ROWS * width) : NULL,
                                     rig_upload(rig, weight, width * sizeof(float)), epsilon, width,
                                     ROWS));
    const float *summed = rig_download_elements(rig, device_residual, ROWS * width);
    const float *normed = rig_download_elements(rig, out, ROWS * width);
    double *sums = rig_host(rig, width * sizeof(*sums));
    for (size_t row = 0; row < ROWS * width; row += width) {
        double squares = 0;
        for (size_t i = 0; i < width; i++) {
            sums[i] = (double)residual[row + i] + (delta ? delta[row + i] : 0);
            squares += sums[i] * sums[i];
        }
        for (size_t i = 0; i < width; i++) {
            if (!in_place)
                assert_rounded(rig, summed[row + i], sums[i], delta ? 1 : 0);
            assert_rounded(rig, normed[row + i],
                           sums[i] * weight[i] / sqrt(squares / width + epsilon), delta ? 2 : 1);
        }
    }
}

static void check_norm(struct rig *rig, uint32_t width)
{
    for (int in_place = 0; in_place < 2; in_place++) {
        check_norm_with(rig, width, NULL, in_place);
        check_norm_with(rig, width, rig_random(rig, ROWS * width, 1), in_place);
    }
}

TEST(add_norm_adds_and_normalises)
{
    for_each_shape(check_norm);
}

static void check_bias(struct rig *rig, uint32_t width)
{
    const float *values = rig_random(rig, ROWS * width, 3);
    const float *bias = rig_random(rig, width, 1);
    void *device = rig_upload_elements(rig, values, ROWS * width);
    assert_cuda(cuda_launch_add_bias(&rig->step, device, rig->step.type,
                                     rig_upload(rig, bias, width * sizeof(float)), width, ROWS));
    const float *actual = rig_download_elements(rig, device, ROWS * width);
    for (size_t i = 0; i < ROWS * width; i++)
        assert_rounded(rig, actual[i], (double)values[i] + bias[i % width], 1);

    device = rig_upload(rig, values, ROWS * width * sizeof(float));
    assert_cuda(cuda_launch_add_bias(&rig->step, device, ELEMENT_F32,
                                     rig_upload(rig, bias, width * sizeof(float)), width, ROWS));
    actual = rig_download(rig, device, ROWS * width * sizeof(float));
    for (size_t i = 0; i < ROWS * width; i++)
        assert_near(actual[i], values[i] + bias[i % width], 0);
}

TEST(add_bias_reaches_every_row)
{
    for_each_shape(check_bias);
}

static void assert_gated(struct rig *rig, float actual, struct activation function, double gate,
                         double up)
{
    if (isnan(gate))
        assert_true(isnan(actual));
    else
        assert_rounded(rig, actual, reference_activate(function, gate, up), 1);
}

static void check_activate(struct rig *rig, uint32_t width)
{
    float *in = rig_random(rig, 2 * ROWS * width, 8);
    in[0] = -1024; /* whose exponential overflows */
    in[2 * width] = 1024;
    in[4 * width] = NAN;
    const void *gate_up = rig_upload_elements(rig, in, 2 * ROWS * width);
    for (size_t f = 0; f < COUNT_OF(reference_activations); f++) {
        struct activation function = reference_activations[f];
        void *out = rig_filled(rig, 0xFF, ROWS * width * 2);
        assert_cuda(cuda_launch_activate(&rig->step, out, gate_up, function, width, ROWS));
        const float *actual = rig_download_elements(rig, out, ROWS * width);
        for (size_t i = 0; i < ROWS * width; i++) {
            const float *gate = in + i / width * 2 * width + i % width;
            assert_gated(rig, actual[i], function, *gate, gate[width]);
        }
    }
}

TEST(activate_gates_the_second_half)
{
    for_each_shape(check_activate);
}

static void check_gate(struct rig *rig, uint32_t width)
{
    const float *ups = rig_random(rig, ROWS * width, 8);
    for (int one_gate = 0; one_gate < 2; one_gate++) {
        struct activation function = reference_activations[1 + one_gate];
        uint32_t gate_width = one_gate ? 1 : width;
        const float *gates = rig_random(rig, ROWS * gate_width, 4);
        void *values = rig_upload_elements(rig, ups, ROWS * width);
        assert_cuda(cuda_launch_gate(&rig->step, values,
                                     rig_upload_elements(rig, gates, ROWS * gate_width), gate_width,
                                     function, width, ROWS));
        const float *actual = rig_download_elements(rig, values, ROWS * width);
        for (size_t i = 0; i < ROWS * width; i++)
            assert_gated(rig, actual[i], function, gates[one_gate ? i / width : i], ups[i]);
    }
}

TEST(gate_takes_a_gate_for_each_value_or_for_each_row)
{
    for_each_shape(check_gate);
}

static void check_add_scale(struct rig *rig, uint32_t width)
{
    const float *values = rig_random(rig, ROWS * width, 3);
    const float *added = rig_random(rig, ROWS * width, 1);
    for (int adds = 0; adds < 2; adds++) {
        void *out = rig_upload_elements(rig, values, ROWS * width);
        assert_cuda(cuda_launch_add_scale(
            &rig->step, out, adds ? rig_upload_elements(rig, added, ROWS * width) : NULL, 0.22F,
            width, ROWS));
        const float *actual = rig_download_elements(rig, out, ROWS * width);
        for (size_t i = 0; i < ROWS * width; i++)
            assert_rounded(rig, actual[i], (values[i] + (adds ? added[i] : 0)) * 0.22, 1);
    }
}

TEST(add_scale_adds_first)
{
    for_each_shape(check_add_scale);
}

static void check_copy_columns(struct rig *rig, uint32_t width)
{
    const uint32_t first = 3;
    const uint32_t wider = width + 5;
    const float *wide = rig_random(rig, ROWS * wider, 1);
    void *device_wide = rig_upload_elements(rig, wide, ROWS * wider);
    void *narrow = rig_filled(rig, 0xFF, ROWS * width * 2);
    assert_cuda(
        cuda_launch_copy_columns(&rig->step, narrow, width, device_wide, wider, first, ROWS));
    assert_cuda(
        cuda_launch_copy_columns(&rig->step, device_wide, wider, narrow, width, first + 1, ROWS));
    const float *actual = rig_download_elements(rig, device_wide, ROWS * wider);
    for (size_t i = 0; i < ROWS * wider; i++) {
        bool has_moved = i % wider > first && i % wider <= first + width;
        assert_near(actual[i], wide[i - has_moved], 0);
    }
}

TEST(copy_columns_goes_both_ways)
{
    for_each_shape(check_copy_columns);
}

static void check_soft_cap(struct rig *rig, uint32_t width)
{
    const float *logits = rig_random(rig, ROWS * width, 100);
    float *device = rig_upload(rig, logits, ROWS * width * sizeof(float));
    assert_cuda(cuda_launch_soft_cap(&rig->step, device, 30, width, ROWS));
    const float *actual = rig_download(rig, device, ROWS * width * sizeof(float));
    for (size_t i = 0; i < ROWS * width; i++)
        assert_rounded(rig, actual[i], 30 * tanh(logits[i] / 30.0), 0);
}

TEST(soft_cap_bends_every_logit)
{
    for_each_shape(check_soft_cap);
}

/* Packs all shards but the first, which start `stride` apart, and joins them. */
static const float *join(struct rig *rig, const float *shards, size_t stride,
                         const uint32_t *widths, uint32_t count)
{
    size_t stride_bytes = cuda_packed_shard_bytes((uint32_t)(stride / ROWS), ROWS);
    char *packed = rig_filled(rig, 0xFF, (count - 1) * stride_bytes);
    size_t total = widths[0];
    for (uint32_t i = 1; i < count; total += widths[i++]) {
        const float *shard = rig_upload(rig, shards + i * stride, ROWS * widths[i] * sizeof(float));
        assert_cuda(cuda_launch_pack_shard(&rig->step, packed + (i - 1) * stride_bytes, shard,
                                           widths[i], ROWS));
    }
    float *whole = rig_filled(rig, 0xFF, ROWS * total * sizeof(float));
    const float *own = rig_upload(rig, shards, ROWS * widths[0] * sizeof(float));
    assert_cuda(
        cuda_launch_join_shards(&rig->step, whole, own, packed, stride_bytes, widths, count, ROWS));
    return rig_download(rig, whole, ROWS * total * sizeof(float));
}

static void check_join(struct rig *rig, uint32_t width)
{
    const uint32_t widths[] = {width + 1, width + 16, 1, width};
    size_t stride = ROWS * (width + 16);
    /* In one of the two rounds they all lie beyond what float16 can hold. */
    float offset = rig->step.type == ELEMENT_F16 ? 70000 : 0;
    float *shards = rig_host(rig, 4 * stride * sizeof(float));
    for (size_t i = 0; i < 4 * stride; i++)
        shards[i] = offset + (float)(60 * random_unit(random_next(&rig->random)) - 30);
    const float *actual = join(rig, shards, stride, widths, 4);
    for (size_t row = 0; row < ROWS; row++) {
        for (size_t shard = 0; shard < 4; actual += widths[shard++]) {
            const float *expected = shards + shard * stride + row * widths[shard];
            float best = -INFINITY;
            for (uint32_t i = 0; i < widths[shard]; i++)
                best = fmaxf(best, expected[i]);
            for (uint32_t i = 0; i < widths[shard]; i++) {
                bool is_exact = shard == 0 || expected[i] == best;
                double bound = (best - expected[i]) / 2048 + fabsf(best) * 0x1p-22;
                assert_near(actual[i], expected[i], is_exact ? 0 : bound);
            }
        }
    }
}

TEST(uneven_shards_are_joined_with_the_best_logits_exact_and_the_rest_near)
{
    for_each_shape(check_join);
}

TEST(packing_neither_hides_nor_makes_a_logit_that_is_not_finite)
{
    const float shards[2][ROWS][3] = {
        {{0}},
        {{1, NAN, 2}, {1, -INFINITY, 2}, {1, INFINITY, 2}, {1, -1e9F, 2}, {3e38F, -3e38F, 0}}};
    struct rig rig;
    rig_open(&rig, ELEMENT_F16, (struct plan_limits){.tokens = 1, .sequences = 1});
    const float *actual = join(&rig, &shards[0][0][0], ROWS * 3, (uint32_t[]){3, 3}, 2);
    for (size_t row = 0; row < ROWS; row++)
        assert_int_equal(isfinite(actual[6 * row + 4]) != 0, row >= 3);
    assert_memory_equal(actual + 6 * 3 + 3, ((float[]){1, 2 - 65504, 2}), 3 * sizeof(float));
    rig_close(&rig);
}

TEST(packing_neither_makes_nor_breaks_a_tie_for_the_best_logit)
{
    const float bests[ROWS] = {1, -1, 16, 23.456F, -70000};
    float shards[2][ROWS][3] = {{{0}}};
    for (size_t row = 0; row < ROWS; row++) {
        shards[1][row][0] = nextafterf(bests[row], -INFINITY);
        shards[1][row][1] = shards[1][row][2] = bests[row];
    }
    struct rig rig;
    rig_open(&rig, ELEMENT_F16, (struct plan_limits){.tokens = 1, .sequences = 1});
    const float *actual = join(&rig, &shards[0][0][0], ROWS * 3, (uint32_t[]){3, 3}, 2);
    for (size_t row = 0; row < ROWS; row++)
        assert_memory_equal(actual + 6 * row + 3, shards[1][row], sizeof(shards[1][row]));
    rig_close(&rig);
}

TEST(sum_words_reads_each_word_once)
{
    const size_t bytes = (size_t)3 * CUDA_SUM_UNIT_BYTES;
    struct rig rig;
    rig_open(&rig, ELEMENT_BF16, (struct plan_limits){.tokens = 1, .sequences = 1});
    uint32_t *words = rig_host(&rig, bytes);
    uint32_t expected = 0;
    for (size_t i = 0; i < bytes / sizeof(*words); i++) {
        words[i] = (uint32_t)random_next(&rig.random);
        expected += words[i];
    }
    const void *device = rig_upload(&rig, words, bytes);
    uint32_t *total = rig_filled(&rig, 0, sizeof(*total));
    assert_cuda(cuda_launch_sum_words(&rig.step, total, device, bytes));
    assert_int_equal(*(uint32_t *)rig_download(&rig, total, sizeof(*total)), expected);
    assert_int_equal(cuda_launch_sum_words(&rig.step, total, device, bytes - 16),
                     cudaErrorInvalidValue);
    rig_close(&rig);
}

static void hash_has_a_term_for_each_word_of_any_length(void **state)
{
    (void)state;
    struct rig rig;
    rig_open(&rig, ELEMENT_BF16, (struct plan_limits){.tokens = 1, .sequences = 1, .outputs = 1});
    const size_t lengths[] = {0, 2, 8, 14, 16, 4102, 100 * KIB + 10, 20};
    uint8_t *bytes = rig_host(&rig, 101 * KIB);
    for (size_t i = 0; i < 101 * KIB; i++)
        bytes[i] = (uint8_t)random_next(&rig.random);
    uint64_t *hash = rig_filled(&rig, 0xFF, sizeof(*hash));
    const void *device = rig_upload(&rig, bytes, 101 * KIB);
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        uint64_t expected = 0;
        for (size_t at = 0; at < lengths[i]; at += 8)
            expected += hash_last_term(bytes + at, MIN_OF(lengths[i] - at, 8), at / 8);
        assert_cuda(cuda_launch_hash(&rig.step, hash, device, lengths[i]));
        assert_int_equal(*(uint64_t *)rig_download(&rig, hash, sizeof(*hash)), expected);
    }
    rig_close(&rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(embed_copies_its_own_tokens_and_clears_the_rest),
        cmocka_unit_test(select_outputs_follows_the_plan),
        cmocka_unit_test(add_norm_adds_and_normalises),
        cmocka_unit_test(add_bias_reaches_every_row),
        cmocka_unit_test(activate_gates_the_second_half),
        cmocka_unit_test(gate_takes_a_gate_for_each_value_or_for_each_row),
        cmocka_unit_test(add_scale_adds_first),
        cmocka_unit_test(copy_columns_goes_both_ways),
        cmocka_unit_test(soft_cap_bends_every_logit),
        cmocka_unit_test(uneven_shards_are_joined_with_the_best_logits_exact_and_the_rest_near),
        cmocka_unit_test(packing_neither_hides_nor_makes_a_logit_that_is_not_finite),
        cmocka_unit_test(packing_neither_makes_nor_breaks_a_tie_for_the_best_logit),
        cmocka_unit_test(sum_words_reads_each_word_once),
        cmocka_unit_test(hash_has_a_term_for_each_word_of_any_length),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
