/* The kernels for quantised weights and for experts, against doubles. */
#include "kernels/cuda/device/products.h"
#include "tests/cuda/kernels/rig.h"
#include "tests/cuda/kernels/sample_weights.h"

static void open_step(struct rig *rig, size_t variant, uint32_t tokens, uint32_t rows)
{
    rig_open(rig, rig_types[variant % 2],
             (struct plan_limits){.tokens = rows, .sequences = 1, .page_entries = 64});
    rig_add_sequence(rig, 0, tokens);
    rig_begin(rig, rows);
}

static struct cuda_weights upload_weights(struct rig *rig, const struct sample_weights *sample)
{
    const struct weight_shape *shape = &sample->shape;
    struct cuda_weights weights = {
        .format = shape->format, .rows = shape->rows, .columns = shape->columns};
    if (shape->format.code == WEIGHT_PLAIN) {
        weights.values =
            rig_upload_elements(rig, sample->values, (size_t)shape->rows * shape->columns);
        return weights;
    }
    weights.layout = gpu_row_layout_of(shape);
    size_t bytes = (size_t)shape->rows * weights.layout.bytes;
    uint8_t *rows = rig_host(rig, bytes);
    for (uint32_t row = 0; row < shape->rows; row++)
        gpu_pack_row(rows + (size_t)row * weights.layout.bytes, shape, &sample->rows, row);
    uint16_t *map = rig_host(rig, gpu_group_map_bytes(shape));
    gpu_pack_group_map(map, shape);
    weights.values = rig_upload(rig, rows, bytes);
    weights.group_of = rig_upload(rig, map, gpu_group_map_bytes(shape));
    return weights;
}

/* Each row must be row sources[i] of the matrix, or zeros if that is negative. */
static void assert_widened(struct rig *rig, const void *out, const struct sample_weights *sample,
                           const int *sources, size_t rows)
{
    size_t width = sample->shape.columns;
    const float *actual = rig_download_elements(rig, out, rows * width);
    for (size_t i = 0; i < rows * width; i++) {
        int source = sources[i / width];
        float weight = source < 0 ? 0 : sample->values[(size_t)source * width + i % width];
        if (isnan(weight))
            assert_true(isnan(actual[i]));
        else if (sample->shape.format.has_row_scales)
            assert_near(actual[i], weight, fabsf(weight) * (rig->roundoff + 1e-6) + 1e-7);
        else
            assert_true(actual[i] == sample_rounded(weight, rig->step.type));
    }
}

static void check_widening(struct weight_format format, enum sample_groups groups, size_t variant)
{
    static const uint32_t widths[] = {1, 37, 96, 1100, 1048};
    uint32_t width = widths[variant % COUNT_OF(widths)];
    struct rig rig;
    open_step(&rig, variant, 3, 4);
    struct sample_weights sample =
        sample_weights_make(format, groups, 3, width, rig.step.type, &rig.random);
    struct cuda_weights weights = upload_weights(&rig, &sample);
    void *out = rig_filled(&rig, 0xFF, 4UL * width * 2);
    assert_cuda(cuda_launch_dequantise(&rig.step, out, &weights, 1, 2));
    assert_widened(&rig, out, &sample, (int[]){1, 2}, 2);

    memcpy(rig.plan.tokens, (int32_t[]){12, 9, 13, 10}, 4 * sizeof(int32_t));
    rig_begin(&rig, 4);
    assert_cuda(cuda_launch_embed_quantised(&rig.step, out, &weights, 10, 4));
    assert_widened(&rig, out, &sample, (int[]){2, -1, -1, -1}, 4);
    sample_weights_free(&sample);
    rig_close(&rig);
}

TEST(every_format_widens_to_its_definition)
{
    size_t variant = 0;
    for (int code = WEIGHT_FP8; code <= WEIGHT_FP4; code++) {
        bool is_integer = code == WEIGHT_INT8 || code == WEIGHT_INT4;
        for (int scale = WEIGHT_SCALE_F32; scale <= WEIGHT_SCALE_E8M0; scale++) {
            for (int parts = 0; parts < (is_integer ? 4 : 2); parts++, variant++) {
                for (int groups = 0; groups < GROUPS_KINDS; groups++)
                    check_widening((struct weight_format){code, scale, parts / 2, parts % 2},
                                   groups, variant++);
                variant += 2;
            }
        }
    }
}

TEST(every_byte_of_a_small_float_keeps_its_meaning)
{
    static const struct weight_format formats[] = {{WEIGHT_FP8, WEIGHT_SCALE_F32, false, false},
                                                   {WEIGHT_INT8, WEIGHT_SCALE_E4M3, false, false},
                                                   {WEIGHT_INT8, WEIGHT_SCALE_E8M0, false, false}};
    uint8_t counting[256];
    uint8_t ones[256];
    uint16_t own_group[256];
    for (int i = 0; i < 256; i++)
        own_group[i] = counting[i] = (uint8_t)i, ones[i] = 129;
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        struct rig rig;
        open_step(&rig, 0, 1, 1);
        float values[256];
        float *unit_scales = rig_host(&rig, sizeof(values));
        struct sample_weights sample = {
            {formats[i], 1, 256, 256, own_group},
            {.codes = i == 0 ? counting : ones, .scales = i == 0 ? (void *)unit_scales : counting},
            values};
        for (uint32_t column = 0; column < 256; column++) {
            unit_scales[column] = 1;
            values[column] = weight_value(formats[i], &sample.rows, 0, column, column);
        }
        struct cuda_weights weights = upload_weights(&rig, &sample);
        void *out = rig_filled(&rig, 0, 256UL * 2);
        assert_cuda(cuda_launch_dequantise(&rig.step, out, &weights, 0, 1));
        assert_widened(&rig, out, &sample, (int[]){0}, 1);
        rig_close(&rig);
    }
}

static void assert_output(const struct rig *rig, float actual, struct sample_sum sum, double bias,
                          bool is_float)
{
    double expected = sum.value + bias;
    assert_near(actual, expected,
                sum.tolerance + fabs(expected) * (is_float ? 1e-6 : 1.01 * rig->roundoff));
}

struct product_shape {
    uint32_t rows;
    uint32_t outputs;
    uint32_t columns;
};

static void check_product(struct weight_format format, enum sample_groups groups,
                          struct product_shape shape, size_t variant)
{
    struct rig rig;
    open_step(&rig, variant, shape.rows, shape.rows);
    bool is_float = variant % 3 == 0;
    size_t count = (size_t)shape.rows * shape.outputs;
    struct sample_weights sample = sample_weights_make(format, groups, shape.outputs, shape.columns,
                                                       rig.step.type, &rig.random);
    struct cuda_weights weights = upload_weights(&rig, &sample);
    const float *in = rig_random(&rig, (size_t)shape.rows * shape.columns, 1);
    const float *bias = variant % 5 < 2 ? rig_random(&rig, shape.outputs, 1) : NULL;
    void *out = rig_filled(&rig, 0xFF, count * (is_float ? 4 : 2));
    assert_cuda(cuda_launch_multiply(
        &rig.step, out, is_float ? ELEMENT_F32 : rig.step.type,
        rig_upload_elements(&rig, in, (size_t)shape.rows * shape.columns), &weights,
        bias ? rig_upload(&rig, bias, shape.outputs * sizeof(float)) : NULL, shape.rows));
    const float *actual =
        is_float ? rig_download(&rig, out, count * 4) : rig_download_elements(&rig, out, count);
    for (uint32_t i = 0; i < count; i++) {
        const float *row = in + (size_t)(i / shape.outputs) * shape.columns;
        assert_output(&rig, actual[i],
                      sample_product(&sample, i % shape.outputs, row, rig.step.type),
                      bias ? bias[i % shape.outputs] : 0, is_float);
    }
    sample_weights_free(&sample);
    rig_close(&rig);
}

TEST(few_rows_are_multiplied_with_every_format)
{
    static const struct product_shape shapes[] = {
        {1, 1, 1}, {3, 17, 75}, {9, 40, 264}, {CUDA_FEW_ROWS, 16, 96}, {2, 9, 1317}};
    size_t variant = 0;
    for (size_t format = 0; format < COUNT_OF(sample_formats); format++) {
        for (int groups = 0; groups < GROUPS_KINDS; groups++, variant += 2) {
            for (size_t i = 0; i < COUNT_OF(shapes); i++)
                check_product(sample_formats[format], groups, shapes[i], variant++);
        }
    }
}

struct mixture {
    uint32_t expert_count;
    uint32_t chosen;
    uint32_t tokens;
    uint32_t rows; /* with padding */
};

/* Everything starts out of range. */
static struct cuda_routes make_routes(struct rig *rig, struct mixture mixture)
{
    size_t bytes = (size_t)mixture.rows * mixture.chosen * 4;
    struct cuda_routes routes = {mixture.expert_count, mixture.chosen, rig_filled(rig, 0x7F, bytes),
                                 rig_filled(rig, 0xFF, bytes),
                                 .order = rig_filled(rig, 0x7F, bytes)};
    routes.tiles =
        rig_filled(rig, 0x7F, cuda_most_tiles(&routes, mixture.rows) * sizeof(*routes.tiles));
    return routes;
}

static void route(struct rig *rig, const struct cuda_routes *routes, struct mixture mixture,
                  const float *logits, bool among_chosen, const float *scales)
{
    size_t row_bytes = mixture.expert_count * sizeof(float);
    assert_cuda(cuda_launch_route(
        &rig->step, routes, rig_upload(rig, logits, mixture.rows * row_bytes), among_chosen,
        scales ? rig_upload(rig, scales, row_bytes) : NULL, mixture.rows));
}

/* Every real choice must be in one tile, which is of its expert. */
static void assert_tiled(struct rig *rig, const struct cuda_routes *routes, struct mixture mixture)
{
    size_t choices = (size_t)mixture.tokens * mixture.chosen;
    uint32_t tile_count = cuda_most_tiles(routes, mixture.rows);
    const uint32_t *experts = rig_download(rig, routes->experts, choices * 4);
    const uint32_t *order = rig_download(rig, routes->order, choices * 4);
    const struct cuda_tile *tiles = rig_download(rig, routes->tiles, tile_count * sizeof(*tiles));
    bool *is_seen = rig_host(rig, choices);
    uint32_t *partial_tiles = rig_host(rig, mixture.expert_count * sizeof(uint32_t));
    size_t seen = 0;
    for (const struct cuda_tile *tile = tiles; tile < tiles + tile_count; tile++) {
        assert_in_range(tile->count, 0, cuda_tile_rows(routes, mixture.rows));
        for (uint32_t i = 0; i < tile->count; i++, seen++) {
            uint32_t choice = order[tile->first + i];
            assert_true(choice < choices && !is_seen[choice]);
            assert_int_equal(experts[choice], tile->expert);
            is_seen[choice] = true;
        }
        if (tile->count % cuda_tile_rows(routes, mixture.rows) != 0)
            assert_int_equal(partial_tiles[tile->expert]++, 0);
    }
    assert_int_equal(seen, choices);
}

static void assert_routed(struct mixture mixture, const float *logits, const uint32_t *experts,
                          const float *weights, bool among_chosen, const float *scales)
{
    double total = 0;
    for (uint32_t expert = 0; expert < mixture.expert_count; expert++) {
        uint32_t place = 0;
        for (uint32_t other = 0; other < mixture.expert_count; other++)
            place += logits[other] > logits[expert] ||
                     (logits[other] == logits[expert] && other < expert);
        if (place < mixture.chosen)
            assert_int_equal(experts[place], expert);
        if (place < mixture.chosen || !among_chosen)
            total += exp((double)logits[expert]);
    }
    for (uint32_t i = 0; i < mixture.chosen; i++) {
        double weight = exp((double)logits[experts[i]]) / total * (scales ? scales[experts[i]] : 1);
        assert_near(weights[i], weight, fabs(weight) * 1e-5);
    }
}

TEST(rows_go_to_their_best_experts_and_are_tiled_by_expert)
{
    static const struct mixture mixtures[] = {
        {1, 1, 1, 1},  {7, 7, 3, 4},     {8, 2, 300, 320},
        {33, 4, 5, 8}, {300, 8, 40, 40}, {BLOCK_MAX_EXPERTS, BLOCK_MAX_CHOSEN, 3, 4}};
    for (size_t variant = 0; variant < 2 * COUNT_OF(mixtures); variant++) {
        struct mixture mixture = mixtures[variant / 2];
        size_t count = mixture.expert_count;
        struct rig rig;
        open_step(&rig, 0, mixture.tokens, mixture.rows);
        /* Steps of a half make ties, also of 0 with -0. Around 100, exp() overflows a float. */
        float *logits = rig_random(&rig, mixture.rows * count, 3);
        for (size_t i = 0; i < mixture.rows * count; i++)
            logits[i] = i / count % 2 ? logits[i] + 100
                                      : roundf(logits[i] * 2 - (i < count ? 0.0F : 3.0F)) / 2;
        logits[0] = count > mixture.chosen ? -INFINITY : logits[0];
        const float *scales = variant % 3 ? rig_random(&rig, count, 2) : NULL;
        struct cuda_routes routes = make_routes(&rig, mixture);
        route(&rig, &routes, mixture, logits, variant % 2, scales);

        size_t bytes = (size_t)mixture.tokens * mixture.chosen * 4;
        const uint32_t *experts = rig_download(&rig, routes.experts, bytes);
        const float *weights = rig_download(&rig, routes.weights, bytes);
        for (size_t row = 0; row < mixture.tokens; row++)
            assert_routed(mixture, logits + row * count, experts + row * mixture.chosen,
                          weights + row * mixture.chosen, variant % 2, scales);
        assert_tiled(&rig, &routes, mixture);
        rig_close(&rig);
    }
}

TEST(logits_that_are_no_numbers_still_give_distinct_experts)
{
    const struct mixture mixture = {4, 3, 4, 4};
    const float logits[][4] = {{NAN, NAN, NAN, NAN},
                               {1, -NAN, 2, 0},
                               {-INFINITY, -INFINITY, -INFINITY, -INFINITY},
                               {-0.0F, 0, -0.0F, 0}};
    const uint32_t expected[] = {0, 1, 2, 1, 2, 0, 0, 1, 2, 0, 1, 2};
    struct rig rig;
    open_step(&rig, 0, mixture.tokens, mixture.rows);
    struct cuda_routes routes = make_routes(&rig, mixture);
    route(&rig, &routes, mixture, (const float *)logits, true, NULL);
    assert_memory_equal(rig_download(&rig, routes.experts, sizeof(expected)), expected,
                        sizeof(expected));
    const float *weights = rig_download(&rig, routes.weights, sizeof(expected));
    assert_true(isnan(weights[0]) && isnan(weights[3]));
    assert_tiled(&rig, &routes, mixture);
    rig_close(&rig);
}

TEST(the_grid_holds_the_most_tiles_that_choices_can_make)
{
    /* All experts but one get a tile with a single row, and the last ends with one too. */
    for (uint32_t tile_rows = CUDA_FEW_ROWS; tile_rows <= CUDA_TILE_ROWS; tile_rows *= 2) {
        uint32_t rows = tile_rows == CUDA_FEW_ROWS ? 5 + tile_rows : 5 + 3 * tile_rows;
        struct mixture mixture = {5, 1, rows, rows};
        struct rig rig;
        open_step(&rig, 0, rows, rows);
        float *logits = rig_host(&rig, rows * sizeof(float[5]));
        for (uint32_t row = 0; row < rows; row++)
            logits[row * 5 + MIN_OF(row, 4)] = 1;
        struct cuda_routes routes = make_routes(&rig, mixture);
        assert_int_equal(cuda_tile_rows(&routes, rows), tile_rows);
        route(&rig, &routes, mixture, logits, true, NULL);
        assert_tiled(&rig, &routes, mixture);
        rig_close(&rig);
    }
}

static void check_combine(struct rig *rig, const struct cuda_routes *routes, struct mixture mixture,
                          const void *in, uint32_t width)
{
    size_t choices = (size_t)mixture.tokens * mixture.chosen;
    const float *values = rig_download_elements(rig, in, choices * width);
    const float *weights = rig_download(rig, routes->weights, choices * 4);
    void *out = rig_filled(rig, 0xFF, (size_t)mixture.rows * width * 2);
    assert_cuda(cuda_launch_combine(&rig->step, out, in, routes, width, mixture.rows));
    const float *actual = rig_download_elements(rig, out, (size_t)mixture.rows * width);
    for (size_t i = 0; i < (size_t)mixture.rows * width; i++) {
        struct sample_sum sum = {0, 1e-7};
        for (size_t c = 0; i / width < mixture.tokens && c < mixture.chosen; c++) {
            size_t choice = i / width * mixture.chosen + c;
            double term = (double)weights[choice] * values[choice * width + i % width];
            sum.value += term;
            sum.tolerance += fabs(term) * 1e-6;
        }
        assert_output(rig, actual[i], sum, 0, false);
    }
}

/* Each expert has another format. */
static void check_experts(struct mixture mixture, uint32_t outputs, uint32_t columns,
                          size_t variant)
{
    struct rig rig;
    open_step(&rig, variant, mixture.tokens, mixture.rows);
    struct sample_weights *samples = rig_host(&rig, mixture.expert_count * sizeof(*samples));
    struct cuda_weights *matrices = rig_host(&rig, mixture.expert_count * sizeof(*matrices));
    for (size_t i = 0; i < mixture.expert_count; i++) {
        samples[i] = sample_weights_make(sample_formats[i % COUNT_OF(sample_formats)],
                                         (i + variant) % GROUPS_KINDS, outputs, columns,
                                         rig.step.type, &rig.random);
        matrices[i] = upload_weights(&rig, &samples[i]);
    }
    struct cuda_routes routes = make_routes(&rig, mixture);
    float *logits = rig_random(&rig, (size_t)mixture.rows * mixture.expert_count, 2);
    for (size_t row = 0; row < mixture.rows; row++)
        logits[row * mixture.expert_count + 1] += 3; /* so that one expert has several tiles */
    route(&rig, &routes, mixture, logits, true, NULL);

    bool by_choice = variant / 2 % 2;
    size_t choices = (size_t)mixture.rows * mixture.chosen;
    size_t real = (size_t)mixture.tokens * mixture.chosen;
    /* There is no input for the padded rows, so reading one is out of bounds. */
    size_t in_count = (by_choice ? real : mixture.tokens) * columns;
    const float *in = rig_random(&rig, in_count, 1);
    size_t bias_count = (size_t)mixture.expert_count * outputs;
    const float *biases = variant % 3 ? rig_random(&rig, bias_count, 1) : NULL;
    struct cuda_expert_product product = {
        rig_filled(&rig, 0xFF, choices * outputs * 2),
        rig_upload_elements(&rig, in, in_count),
        by_choice,
        rig_upload(&rig, matrices, mixture.expert_count * sizeof(*matrices)),
        biases ? rig_upload(&rig, biases, bias_count * sizeof(float)) : NULL,
        outputs};
    assert_cuda(cuda_launch_multiply_experts(&rig.step, &product, &routes, mixture.rows));

    const uint32_t *experts = rig_download(&rig, routes.experts, real * 4);
    const float *actual = rig_download_elements(&rig, product.out, choices * outputs);
    for (size_t i = 0; i < real * outputs; i++) {
        size_t choice = i / outputs;
        const float *row = in + (by_choice ? choice : choice / mixture.chosen) * columns;
        assert_output(&rig, actual[i],
                      sample_product(&samples[experts[choice]], i % outputs, row, rig.step.type),
                      biases ? biases[(size_t)experts[choice] * outputs + i % outputs] : 0, false);
    }
    for (size_t i = real * outputs; i < choices * outputs; i++)
        assert_true(isnan(actual[i]));
    check_combine(&rig, &routes, mixture, product.out, outputs);
    for (size_t i = 0; i < mixture.expert_count; i++)
        sample_weights_free(&samples[i]);
    rig_close(&rig);
}

TEST(each_choice_is_multiplied_with_its_expert_and_combined)
{
    for (size_t variant = 0; variant < 4; variant++) {
        check_experts((struct mixture){8, 8, 1, 2}, 24, 300, variant);
        check_experts((struct mixture){9, 2, 50, 56}, 19, 72, variant);
        check_experts((struct mixture){8, 3, 90, 96}, variant % 2 ? 136 : 21,
                      variant < 2 ? 75 : 104, variant);
    }
}

TEST(every_launch_carries_its_signal_once)
{
    const struct mixture mixture = {1, 1, 2, 2};
    struct rig rig;
    open_step(&rig, 0, mixture.tokens, mixture.rows);
    const struct cuda_step *step = &rig.step;
    struct sample_weights sample =
        sample_weights_make(sample_formats[1], GROUPS_ONE, 20, 8, step->type, &rig.random);
    struct cuda_weights weights = upload_weights(&rig, &sample);
    struct cuda_routes routes = make_routes(&rig, mixture);
    void *in = rig_filled(&rig, 0, KIB);
    void *out = rig_filled(&rig, 0, KIB);
    struct cuda_expert_product product = {
        out, in, .matrices = rig_upload(&rig, &weights, sizeof(weights)), .width = 20};

    rig.step.signal.actions = CUDA_SIGNAL_LEAVE;
    assert_cuda(cuda_launch_dequantise(step, out, &weights, 0, 2));
    assert_cuda(cuda_launch_embed_quantised(step, out, &weights, 0, 2));
    assert_cuda(cuda_launch_multiply(step, out, step->type, in, &weights, NULL, 2));
    assert_cuda(cuda_launch_add_bias(step, out, ELEMENT_F32, in, 8, 2));
    assert_cuda(cuda_launch_route(step, &routes, in, true, NULL, 2));
    assert_cuda(cuda_launch_multiply_experts(step, &product, &routes, 2));
    assert_cuda(cuda_launch_combine(step, in, out, &routes, 20, 2));
    struct progress_record shown;
    assert_cuda(cudaMemcpy(&shown, step->progress, sizeof(shown), cudaMemcpyDeviceToHost));
    assert_int_equal(shown.collectives_left, 7);
    sample_weights_free(&sample);
    rig_close(&rig);
}

TEST(copies_of_any_alignment_arrive_and_touch_nothing_else)
{
    struct rig rig;
    open_step(&rig, 0, 1, 1);
    const size_t bytes = 8192;
    const uint8_t *values = (const uint8_t *)rig_random(&rig, bytes / sizeof(float), 1);
    const uint8_t *source = rig_upload(&rig, values, bytes);
    uint8_t *target = rig_filled(&rig, 0, bytes);
    uint8_t *expected = rig_host(&rig, bytes);
    const size_t parts[][3] = {{8, 16, 4104}, {4200, 0, 7}, {4302, 8, 1024}, {6000, 3, 8}};
    struct cuda_copy copies[COUNT_OF(parts)];
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        copies[i] = (struct cuda_copy){target + parts[i][0], source + parts[i][1], parts[i][2]};
        memcpy(expected + parts[i][0], values + parts[i][1], parts[i][2]);
    }
    assert_cuda(
        cuda_launch_copy(&rig.step, rig_upload(&rig, copies, sizeof(copies)), COUNT_OF(copies)));
    assert_memory_equal(rig_download(&rig, target, bytes), expected, bytes);
    rig_close(&rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_format_widens_to_its_definition),
        cmocka_unit_test(every_byte_of_a_small_float_keeps_its_meaning),
        cmocka_unit_test(few_rows_are_multiplied_with_every_format),
        cmocka_unit_test(rows_go_to_their_best_experts_and_are_tiled_by_expert),
        cmocka_unit_test(logits_that_are_no_numbers_still_give_distinct_experts),
        cmocka_unit_test(the_grid_holds_the_most_tiles_that_choices_can_make),
        cmocka_unit_test(each_choice_is_multiplied_with_its_expert_and_combined),
        cmocka_unit_test(every_launch_carries_its_signal_once),
        cmocka_unit_test(copies_of_any_alignment_arrive_and_touch_nothing_else),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
