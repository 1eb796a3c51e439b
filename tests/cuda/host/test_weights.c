/* Quantised matrices and experts through the back end's table: eagerly, and from graphs. */
#include "kernels/cuda/state.h"
#include "tests/cuda/kernels/sample_weights.h"
#include "tests/cuda/standins/standin.h"
#include "tests/support/unit.h"

#define TYPE ELEMENT_BF16
#define TOKENS 70
#define SEQUENCES 44
#define VOCABULARY 50
#define HIDDEN 40
#define OUTPUTS 75
#define EXPERTS 8
#define CHOSEN 2

extern const struct gpu_module lockstep_gpu_module;
#define OPS lockstep_gpu_module.ops

static struct progress_record progress;
static struct error error;
static struct random random_numbers = {.seed = 3};
static const struct plan_limits limits = {
    .tokens = TOKENS, .sequences = SEQUENCES, .outputs = SEQUENCES, .page_entries = 8};

static struct backend *open_backend(bool eager)
{
    progress = (struct progress_record){.phase = PHASE_WARM_UP};
    struct backend_config config = {.rank_count = 1,
                                    .weight_type = TYPE,
                                    .limits = limits,
                                    .progress = &progress,
                                    .eager = eager};
    struct backend *backend = OPS->open(&config, &error);
    assert_non_null(backend);
    return backend;
}

static void *download(struct backend *backend, const void *values, size_t bytes)
{
    void *copy = cuda_context_pin(&backend->context, bytes, &error);
    assert_true(cuda_staging_send(backend, &error));
    assert_int_equal(
        cudaMemcpyAsync(copy, values, bytes, cudaMemcpyDeviceToHost, backend->context.stream),
        cudaSuccess);
    assert_true(cuda_context_wait(&backend->context, &error));
    return copy;
}

/* The caller frees them. */
static float *read_rows(struct backend *backend, const struct backend_buffer *buffer)
{
    const struct cuda_array *array = &buffer->array;
    size_t count = (size_t)array->rows * array->width;
    float *values = memory_alloc(count, sizeof(float));
    element_convert(values, ELEMENT_F32,
                    download(backend, array->values, count * element_size(array->type)),
                    array->type, count);
    return values;
}

/* Writes the later rows first. */
static struct backend_matrix *load(struct backend *backend, const struct sample_weights *sample)
{
    const struct weight_shape *shape = &sample->shape;
    if (shape->format.code == WEIGHT_PLAIN) {
        struct backend_matrix *matrix =
            OPS->matrix_create(backend, shape->rows, shape->columns, &error);
        assert_true(OPS->matrix_write(backend, matrix, 0, shape->rows, sample->values, ELEMENT_F32,
                                      shape->columns, &error));
        return matrix;
    }
    struct backend_matrix *matrix = OPS->quantised_create(backend, shape, &error);
    struct weight_rows later = sample->rows;
    later.codes += later.code_stride;
    later.scales =
        (const char *)later.scales + later.group_stride * weight_scale_size(shape->format.scale);
    later.zeros = later.zeros ? later.zeros + later.group_stride : NULL;
    later.row_scales = later.row_scales ? later.row_scales + 1 : NULL;
    assert_true(OPS->quantised_write(backend, matrix, 1, shape->rows - 1, &later, &error));
    assert_true(OPS->quantised_write(backend, matrix, 0, 1, &sample->rows, &error));
    return matrix;
}

enum {
    TABLE,
    PLAIN, /* this and the next share their buffers, as layers do that are quantised differently */
    PROJECTION,
    ROUTER,
    FIRST_EXPERT,
    MATRICES = FIRST_EXPERT + EXPERTS
};

struct model {
    struct backend *backend;
    struct sample_weights samples[MATRICES];
    struct backend_matrix *matrices[MATRICES];
    float bias_values[EXPERTS * OUTPUTS];
    struct backend_constant *biases;
    struct backend_experts *experts;
    struct backend_routes *routes;
    struct backend_buffer *embedded;
    struct backend_buffer *projected;
    struct backend_buffer *logits;
    struct backend_buffer *by_choice;
    struct backend_buffer *combined;
    uint32_t calls;
};

static void forward(void *context, struct step_shape shape)
{
    struct model *model = context;
    struct backend *backend = model->backend;
    uint32_t rows = shape.token_rows;
    model->calls++;
    OPS->embed(backend, model->embedded, model->matrices[TABLE], 0, rows);
    for (size_t i = PLAIN; i <= PROJECTION; i++)
        OPS->matmul(backend, model->projected, model->embedded, model->matrices[i], model->biases,
                    rows);
    OPS->matmul(backend, model->logits, model->embedded, model->matrices[ROUTER], model->biases,
                rows);
    OPS->route(backend, model->routes, model->logits, &(struct expert_router){true, NULL}, rows);
    OPS->expert_matmul(backend, model->by_choice, model->embedded, false, model->routes,
                       model->experts, model->biases, rows);
    OPS->mark(backend, 5, PHASE_MLP);
    OPS->combine(backend, model->combined, model->by_choice, model->routes, rows);
}

static void make_model(struct model *model, size_t format, bool eager)
{
    struct backend *backend = open_backend(eager);
    *model = (struct model){.backend = backend};
    for (size_t i = 0; i < MATRICES; i++) {
        size_t own = i == PLAIN ? 0 : i == ROUTER ? format % 2 * format : i > ROUTER ? i : format;
        uint32_t rows = i == TABLE ? VOCABULARY : i == ROUTER ? EXPERTS : OUTPUTS;
        model->samples[i] =
            sample_weights_make(sample_formats[own % COUNT_OF(sample_formats)],
                                (i + format) % GROUPS_KINDS, rows, HIDDEN, TYPE, &random_numbers);
        model->matrices[i] = load(backend, &model->samples[i]);
    }
    /* The projection then takes two parts. */
    backend->widened_bytes = 2UL * HIDDEN * (OUTPUTS - 1);
    for (size_t i = 0; i < COUNT_OF(model->bias_values); i++)
        model->bias_values[i] = (float)sample_unit(&random_numbers);
    model->biases =
        OPS->constant_create(backend, model->bias_values, sizeof(model->bias_values), &error);
    model->experts = OPS->experts_create(backend, model->matrices + FIRST_EXPERT, EXPERTS, &error);
    model->routes = OPS->routes_create(backend, EXPERTS, CHOSEN, &error);
    model->embedded = OPS->buffer_create(backend, BUFFER_ACTIVATIONS, TOKENS, HIDDEN, &error);
    model->projected = OPS->buffer_create(backend, BUFFER_ACTIVATIONS, TOKENS, OUTPUTS, &error);
    model->logits = OPS->buffer_create(backend, BUFFER_LOGITS, TOKENS, EXPERTS, &error);
    model->by_choice =
        OPS->buffer_create(backend, BUFFER_ACTIVATIONS, TOKENS * CHOSEN, OUTPUTS, &error);
    model->combined = OPS->buffer_create(backend, BUFFER_ACTIVATIONS, TOKENS, OUTPUTS, &error);
}

/* With room for rounding the product, and its sum with the bias, to `roundoff`. */
static struct sample_sum output_of(const struct model *model, size_t matrix, uint32_t output,
                                   const float *in, double roundoff)
{
    struct sample_sum sum = sample_product(&model->samples[matrix], output, in, TYPE);
    size_t expert = matrix > FIRST_EXPERT ? matrix - FIRST_EXPERT : 0;
    sum.tolerance += fabs(sum.value) * roundoff;
    sum.value += model->bias_values[expert * OUTPUTS + output];
    sum.tolerance += fabs(sum.value) * roundoff;
    return sum;
}

static void assert_is(float actual, struct sample_sum expected)
{
    assert_true(fabs(actual - expected.value) <= expected.tolerance);
}

static void check_mixture(const struct model *model, const float *in, const float *logits,
                          const float *combined)
{
    uint32_t best[CHOSEN] = {0};
    for (uint32_t expert = 0; expert < EXPERTS; expert++) {
        assert_is(logits[expert], output_of(model, ROUTER, expert, in, 1e-6));
        uint32_t place = 0;
        for (uint32_t other = 0; other < EXPERTS; other++)
            place += logits[other] > logits[expert];
        if (place < CHOSEN)
            best[place] = expert;
    }
    double first = 1 / (1 + exp((double)logits[best[1]] - logits[best[0]]));
    for (uint32_t output = 0; output < OUTPUTS; output++) {
        struct sample_sum sum = {0};
        for (size_t i = 0; i < CHOSEN; i++) {
            struct sample_sum term = output_of(model, FIRST_EXPERT + best[i], output, in, 0x1p-7);
            sum.value += (i == 0 ? first : 1 - first) * term.value;
            sum.tolerance += (i == 0 ? first : 1 - first) * term.tolerance;
        }
        assert_is(combined[output], sum);
    }
}

static void check_step(struct model *model, uint32_t sequences, uint32_t rows_each)
{
    uint32_t rows = sequences * rows_each;
    struct plan plan = plan_view(memory_alloc(plan_size(&limits), 1), &limits);
    *plan.header = (struct plan_header){7, rows, sequences, sequences, .page_entry_count = 8};
    for (uint32_t i = 0; i < sequences; i++)
        plan.sequences[i] =
            (struct plan_sequence){.first_row = i * rows_each, .row_count = rows_each};
    for (uint32_t i = 0; i < rows; i++)
        plan.tokens[i] = (int32_t)(random_next(&random_numbers) % VOCABULARY);
    struct plan_result results[SEQUENCES];
    model->calls = 0;
    progress.layer = 0;
    assert_true(OPS->run(model->backend, &plan, forward, model, results, &error));
    assert_int_equal(model->calls, rows_each > 1 || model->backend->context.config.eager);
    assert_int_equal(progress.layer, 5);

    float *embedded = read_rows(model->backend, model->embedded);
    float *projected = read_rows(model->backend, model->projected);
    float *logits = read_rows(model->backend, model->logits);
    float *combined = read_rows(model->backend, model->combined);
    for (size_t row = 0; row < rows; row++) {
        const float *in = embedded + row * HIDDEN;
        const float *entry = model->samples[TABLE].values + (size_t)plan.tokens[row] * HIDDEN;
        for (size_t i = 0; i < HIDDEN; i++)
            assert_is(in[i], (struct sample_sum){entry[i], fabsf(entry[i]) * 0x1.01p-8});
        for (uint32_t i = 0; i < OUTPUTS; i++)
            assert_is(projected[row * OUTPUTS + i], output_of(model, PROJECTION, i, in, 0x1.01p-8));
        check_mixture(model, in, logits + row * EXPERTS, combined + row * OUTPUTS);
    }
    free(embedded);
    free(projected);
    free(logits);
    free(combined);
    free(plan.header);
}

/*
 * Eagerly, and from graphs with a plain router and with a quantised one. The host's code treats all
 * quantised formats alike, and test_products.c tries each.
 */
TEST(steps_of_every_size_are_right_and_use_nothing_new)
{
    for (size_t format = 1; format <= 3; format++) {
        struct model model;
        make_model(&model, format, format == 1);
        assert_true(OPS->prepare(model.backend, forward, &model, &error));
        /* From here on, the stand-ins refuse what they have not seen. */
        progress.phase = PHASE_IDLE;
        const uint32_t steps[][2] = {{1, 1}, {3, 1}, {41, 1}, {1, 5}, {3, 17}, {1, TOKENS}};
        for (size_t i = 0; i < COUNT_OF(steps); i++)
            check_step(&model, steps[i][0], steps[i][1]);
        OPS->close(model.backend);
        for (size_t i = 0; i < MATRICES; i++)
            sample_weights_free(&model.samples[i]);
    }
}

static uint64_t hash_all(struct backend *backend)
{
    const struct slice_list *slices = OPS->slices(backend);
    uint64_t sum = 0;
    for (size_t i = 0; i < slices->count; i++) {
        uint64_t hash;
        assert_true(OPS->hash_slice(backend, slices->all[i], &hash, &error));
        sum += hash;
    }
    return sum;
}

static void assert_ends_are_hashed(struct backend *backend, const void *memory, size_t bytes)
{
    uint64_t before = hash_all(backend);
    for (size_t at = 0; at < bytes; at += bytes - 1) {
        uint8_t *address = (uint8_t *)memory + at;
        uint8_t flipped = *(uint8_t *)download(backend, address, 1) ^ 1;
        assert_true(cuda_upload(backend, address, &flipped, 1, &error));
        uint64_t after = hash_all(backend);
        assert_int_not_equal(after, before);
        before = after;
    }
}

TEST(the_slices_cover_all_that_is_read_only_and_steps_change_none)
{
    struct model model;
    make_model(&model, 3, true);
    struct backend *backend = model.backend;
    const struct backend_rotations *rotations =
        OPS->rotations_create(backend, (struct rotation){2, 1, (float[]){1, 0.5F}}, 9, &error);
    uint64_t loaded = hash_all(backend);
    check_step(&model, 3, 1);
    assert_int_equal(hash_all(backend), loaded);

    for (size_t i = 0; i < MATRICES; i++) {
        const struct cuda_weights *weights = &model.matrices[i]->weights;
        size_t map_bytes = 0;
        size_t row_bytes = weights->columns * sizeof(uint16_t);
        if (cuda_is_quantised(model.matrices[i])) {
            map_bytes = gpu_group_map_bytes(&model.samples[i].shape);
            row_bytes = weights->layout.bytes;
        }
        assert_ends_are_hashed(backend, (const char *)weights->values - map_bytes,
                               map_bytes + weights->rows * row_bytes);
        sample_weights_free(&model.samples[i]);
    }
    assert_ends_are_hashed(backend, model.biases->array.values, sizeof(model.bias_values));
    assert_ends_are_hashed(backend, rotations->array.values, sizeof(float[9][4]));
    OPS->close(backend);
}

TEST(thousands_of_matrices_take_one_allocation_and_a_few_launches)
{
    enum {
        COUNT = 5000
    };
    struct backend *backend = open_backend(true);
    struct sample_weights sample =
        sample_weights_make(sample_formats[4], GROUPS_CUT, 3, HIDDEN, TYPE, &random_numbers);
    size_t allocations = backend->context.allocation_count;
    uint64_t launches = standin_usage.launches;
    assert_true(OPS->reserve_matrices(backend, COUNT * gpu_matrix_bytes(&sample.shape), &error));
    const struct backend_matrix *first = load(backend, &sample);
    const struct backend_matrix *last = first;
    for (size_t i = 1; i < COUNT; i++)
        last = load(backend, &sample);
    assert_int_equal(backend->context.allocation_count, allocations + 1);
    assert_in_range(standin_usage.launches - launches, 1, 5);
    /* One more than was reserved has an allocation of its own. */
    const struct backend_matrix *extra = load(backend, &sample);
    assert_int_equal(backend->context.allocation_count, allocations + 2);

    uint8_t expected[3][64];
    size_t row_bytes = first->weights.layout.bytes;
    const struct backend_matrix *matrices[] = {first, last, extra};
    for (size_t i = 0; i < COUNT_OF(matrices); i++) {
        const uint8_t *rows = download(backend, matrices[i]->weights.values, 3 * row_bytes);
        for (uint32_t row = 0; row < 3; row++) {
            gpu_pack_row(expected[row], &sample.shape, &sample.rows, row);
            assert_memory_equal(rows + row * row_bytes, expected[row], row_bytes);
        }
    }
    sample_weights_free(&sample);
    OPS->close(backend);
}

TEST(a_quantised_matrix_takes_little_more_than_its_checkpoint)
{
    for (size_t i = 1; i < COUNT_OF(sample_formats); i++) {
        struct weight_shape shape = {sample_formats[i], 1536, 2048, 16, NULL};
        uint64_t stored = weight_shape_bytes(&shape);
        assert_in_range(gpu_matrix_bytes(&shape), stored, stored + stored / 100);
    }
}

TEST(the_estimate_of_overhead_covers_routes_and_widened_weights)
{
    struct backend *backend = open_backend(true);
    struct weight_shape large = {sample_formats[5], 1 << 16, 1 << 10, 1, (uint16_t[1 << 10]){0}};
    assert_non_null(OPS->quantised_create(backend, &large, &error));
    size_t before;
    size_t after;
    size_t total;
    assert_int_equal(cudaMemGetInfo(&before, &total), cudaSuccess);
    assert_non_null(OPS->routes_create(backend, BLOCK_MAX_EXPERTS, BLOCK_MAX_CHOSEN, &error));
    assert_int_equal(cudaMemGetInfo(&after, &total), cudaSuccess);

    struct gpu_workload dense = {.limits = limits};
    struct gpu_workload mixture = {
        .limits = limits, .chosen = BLOCK_MAX_CHOSEN, .is_quantised = true};
    assert_int_equal(gpu_overhead_bytes(&mixture) - gpu_overhead_bytes(&dense),
                     before - after + backend->widened_bytes);

    large.columns = CUDA_MAX_QUANTISED_COLUMNS + 1;
    assert_null(OPS->quantised_create(backend, &large, &error));
    assert_contains(error.message, "has 1048577 columns");
    OPS->close(backend);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(steps_of_every_size_are_right_and_use_nothing_new),
        cmocka_unit_test(the_slices_cover_all_that_is_read_only_and_steps_change_none),
        cmocka_unit_test(thousands_of_matrices_take_one_allocation_and_a_few_launches),
        cmocka_unit_test(a_quantised_matrix_takes_little_more_than_its_checkpoint),
        cmocka_unit_test(the_estimate_of_overhead_covers_routes_and_widened_weights),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
