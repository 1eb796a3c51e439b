/* The host code's own logic: uploads, buckets, warm-up and refusals. */
#include <math.h>
#include <stdlib.h>

#include "common/base/memory.h"
#include "common/base/random.h"
#include "kernels/cuda/state.h"
#include "tests/cuda/standins/standin.h"
#include "tests/support/unit.h"

extern const struct gpu_module lockstep_gpu_module;
#define OPS lockstep_gpu_module.ops

static struct progress_record progress;
static struct error error;

static struct backend_config make_config(void)
{
    progress = (struct progress_record){.phase = PHASE_WARM_UP};
    return (struct backend_config){
        .rank_count = 1,
        .weight_type = ELEMENT_BF16,
        .limits = {40, 20, 20, 100000, 100000, 100000, .mask_words = 1000},
        .progress = &progress,
    };
}

static struct backend *open_backend(struct backend_config config)
{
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

/* `count` sequences of `rows` rows each. The caller frees the header. */
static struct plan make_plan(const struct plan_limits *limits, uint32_t count, uint32_t rows)
{
    struct plan plan = plan_view(memory_alloc(plan_size(limits), 1), limits);
    *plan.header = (struct plan_header){7, count * rows, count, count, .page_entry_count = 3};
    for (uint32_t i = 0; i < count; i++)
        plan.sequences[i] = (struct plan_sequence){.first_row = i * rows, .row_count = rows};
    return plan;
}

struct witness {
    struct backend *backend;
    uint32_t calls;
};

/* Has the device show the rows that were enqueued, in place of a layer. */
static void show_rows(void *context, struct step_shape shape)
{
    struct witness *witness = context;
    witness->calls++;
    OPS->mark(witness->backend, (int32_t)shape.token_rows, PHASE_MLP);
}

static bool run(struct witness *witness, struct plan plan)
{
    struct plan_result results[40];
    witness->calls = 0;
    bool ok = OPS->run(witness->backend, &plan, show_rows, witness, results, &error);
    free(plan.header);
    return ok;
}

TEST(weights_larger_than_both_slabs_arrive_converted)
{
    enum {
        ROWS = 7000,
        COLUMNS = 1999,
        STRIDE = 2048,
        FIRST = 4500
    };
    struct backend *backend = open_backend(make_config());
    float *source = memory_alloc((size_t)ROWS * STRIDE, sizeof(float));
    uint16_t *expected = memory_alloc((size_t)ROWS * COLUMNS, sizeof(uint16_t));
    for (size_t i = 0; i < (size_t)ROWS * STRIDE; i++)
        source[i] = (float)random_unit(random_at(1, i));
    for (size_t row = 0; row < ROWS; row++)
        element_convert(expected + row * COLUMNS, ELEMENT_BF16, source + row * STRIDE, ELEMENT_F32,
                        COLUMNS);

    /* One write that spans slabs, then many that share them. */
    struct backend_matrix *matrix = OPS->matrix_create(backend, ROWS, COLUMNS, &error);
    for (uint32_t row = 0, count = FIRST; row < ROWS; row += count, count = 100)
        assert_true(OPS->matrix_write(backend, matrix, row, count, source + (size_t)row * STRIDE,
                                      ELEMENT_F32, STRIDE, &error));
    free(source);
    size_t bytes = (size_t)ROWS * COLUMNS * sizeof(uint16_t);
    struct backend_constant *constant = OPS->constant_create(backend, expected, bytes, &error);

    assert_int_equal(memcmp(download(backend, matrix->weights.values, bytes), expected, bytes), 0);
    assert_int_equal(memcmp(download(backend, constant->array.values, bytes), expected, bytes), 0);
    free(expected);
    OPS->close(backend);
}

TEST(the_rotations_of_every_position_arrive)
{
    enum {
        POSITIONS = 4500,
        PAIRS = BLOCK_MAX_HEAD_SIZE / 2
    }; /* more than a slab */
    float frequencies[PAIRS];
    for (size_t i = 0; i < PAIRS; i++)
        frequencies[i] = 1 / (float)(i + 1);
    struct rotation rotation = {PAIRS, 2, frequencies};
    struct backend *backend = open_backend(make_config());
    struct backend_rotations *made = OPS->rotations_create(backend, rotation, POSITIONS, &error);
    float row[2 * PAIRS];
    const char *table = download(backend, made->array.values, POSITIONS * sizeof(row));
    for (uint32_t position = 0; position < POSITIONS; position++) {
        rotation_fill(rotation, position, row);
        assert_memory_equal(table + position * sizeof(row), row, sizeof(row));
    }
    OPS->close(backend);
}

TEST(only_the_used_parts_of_a_plan_are_sent)
{
    struct backend_config config = make_config();
    struct witness witness = {.backend = open_backend(config)};
    struct plan plan = make_plan(&config.limits, 2, 3);
    plan.header->repeat_count = 4;
    plan.header->adjustment_count = 2;
    plan.header->mask_word_count = 5;
    plan.tokens[5] = 11;
    plan.page_entries[2] = 12;
    plan.repeats[3] = 16;
    plan.adjustments[1].token = 13;
    plan.mask_words[4] = 14;
    plan.page_entries[50000] = witness.backend->pinned_plan.page_entries[50000] = 15;
    assert_true(run(&witness, plan));

    void *copy =
        download(witness.backend, witness.backend->step.plan.header, plan_size(&config.limits));
    struct plan sent = plan_view(copy, &config.limits);
    assert_int_equal(sent.tokens[5], 11);
    assert_int_equal(sent.page_entries[2], 12);
    assert_int_equal(sent.repeats[3], 16);
    assert_int_equal(sent.adjustments[1].token, 13);
    assert_int_equal(sent.mask_words[4], 14);
    assert_int_equal(sent.page_entries[50000], 0);
    assert_int_equal(progress.step, 7);

    assert_false(run(&witness, make_plan(&config.limits, 1, 41)));
    assert_string_equal(error.message, "the plan has 41 tokens, but the limit is 40");
    OPS->close(witness.backend);
}

TEST(decode_steps_replay_the_next_bucket_up)
{
    struct backend_config config = make_config();
    struct witness witness = {.backend = open_backend(config)};
    uint64_t work = progress.work;
    assert_true(OPS->prepare(witness.backend, show_rows, &witness, &error));
    assert_int_equal(progress.phase, PHASE_WARM_UP);
    assert_true(progress.work > work);

    const uint32_t buckets[][2] = {{1, 1}, {2, 2},  {3, 4},   {4, 4},   {5, 8},
                                   {8, 8}, {9, 16}, {16, 16}, {17, 20}, {20, 20}};
    for (size_t i = 0; i < COUNT_OF(buckets); i++) {
        assert_true(run(&witness, make_plan(&config.limits, buckets[i][0], 1)));
        assert_int_equal(witness.calls, 0);
        assert_int_equal(progress.layer, buckets[i][1]);
    }

    assert_true(run(&witness, make_plan(&config.limits, 3, 2)));
    assert_int_equal(witness.calls, 1);
    assert_int_equal(progress.layer, 6);
    /* A graph gathers logits, and a step with no outputs must not. */
    struct plan silent = make_plan(&config.limits, 3, 1);
    silent.header->output_count = 0;
    assert_true(run(&witness, silent));
    assert_int_equal(witness.calls, 1);
    OPS->close(witness.backend);
}

TEST(steps_beyond_the_largest_graph_are_eager)
{
    struct backend_config config = make_config();
    config.limits.tokens = config.limits.sequences = config.limits.outputs = 600;
    struct witness witness = {.backend = open_backend(config)};
    assert_true(OPS->prepare(witness.backend, show_rows, &witness, &error));
    for (uint32_t count = CUDA_MAX_GRAPH_ROWS; count <= CUDA_MAX_GRAPH_ROWS + 1; count++) {
        struct plan plan = make_plan(&config.limits, count, 1);
        plan.header->output_count = 1;
        assert_true(run(&witness, plan));
        assert_int_equal(witness.calls, count > CUDA_MAX_GRAPH_ROWS);
        assert_int_equal(progress.layer, count);
    }
    OPS->close(witness.backend);
}

TEST(buckets_are_few_and_waste_little_of_a_long_prompt)
{
    uint32_t count = 0;
    for (uint32_t rows = 1; rows <= 1 << 17; rows++) {
        uint32_t bucket = cuda_bucket_of(rows);
        uint32_t most_waste = rows > 1024 ? rows / 16 : MIN_OF(MAX_OF(rows / 4, 7), 63);
        assert_in_range(bucket, rows, rows + most_waste);
        assert_int_equal(cuda_bucket_of(bucket), bucket);
        count += bucket == rows && rows <= 8192;
    }
    assert_int_equal(count, 79);
}

/* Rows of one element. Each layer multiplies them by 1, and adds `ones` unless that is NULL. */
struct deep_model {
    struct backend *backend;
    struct backend_matrix *identity;
    struct backend_constant *ones;
    struct backend_buffer *buffers[2];
    struct backend_buffer *logits;
    uint32_t layers;
};

static void multiply_deeply(void *context, struct step_shape shape)
{
    const struct deep_model *model = context;
    for (uint32_t i = 0; i < model->layers; i++)
        OPS->matmul(model->backend, model->buffers[!(i % 2)], model->buffers[i % 2],
                    model->identity, model->ones, shape.token_rows);
    OPS->matmul(model->backend, model->logits, model->buffers[0], model->identity, NULL,
                shape.output_rows);
}

static struct deep_model make_deep_model(struct backend_config config, uint32_t layers)
{
    struct backend *backend = open_backend(config);
    struct deep_model model = {
        backend, OPS->matrix_create(backend, 1, 1, &error), .layers = layers,
        .logits = OPS->buffer_create(backend, BUFFER_LOGITS, config.limits.outputs, 1, &error)};
    assert_true(
        OPS->matrix_write(backend, model.identity, 0, 1, &(float){1}, ELEMENT_F32, 1, &error));
    for (size_t i = 0; i < COUNT_OF(model.buffers); i++)
        model.buffers[i] =
            OPS->buffer_create(backend, BUFFER_ACTIVATIONS, config.limits.tokens, 1, &error);
    return model;
}

TEST(no_product_is_new_in_serving_and_padding_leaves_no_trace)
{
    struct backend_config config = make_config();
    config.limits.tokens = 70;
    struct deep_model model = make_deep_model(config, 2);
    struct backend *backend = model.backend;
    model.ones = OPS->constant_create(backend, &(float){1}, sizeof(float), &error);
    assert_true(OPS->prepare(backend, multiply_deeply, &model, &error));
    /* From here on, the stand-in refuses what it has not seen. */
    progress.phase = PHASE_IDLE;
    for (uint32_t rows = 2; rows <= config.limits.tokens; rows++) {
        /* Zeros in the step's rows, and NaN in the padding. */
        void *values = model.buffers[0]->array.values;
        cudaStream_t stream = backend->context.stream;
        assert_int_equal(cudaMemsetAsync(values, 0xFF, 2UL * config.limits.tokens, stream), 0);
        assert_int_equal(cudaMemsetAsync(values, 0, 2UL * rows, stream), 0);
        struct plan plan = make_plan(&config.limits, 1, rows);
        struct plan_result results[20];
        uint32_t outputs = plan.header->output_count = 1 + (rows - 2) % config.limits.outputs;
        assert_true(OPS->run(backend, &plan, multiply_deeply, &model, results, &error));
        const float *logits =
            download(backend, model.logits->array.values, outputs * sizeof(float));
        for (uint32_t i = 0; i < outputs; i++)
            assert_true(logits[i] == 2);
        free(plan.header);
    }
    OPS->close(backend);
}

TEST(warming_up_multiplies_less_than_three_full_steps)
{
    struct backend_config config = make_config();
    config.limits.tokens = 2048;
    struct deep_model model = make_deep_model(config, 32);
    uint64_t before = standin_usage.product_rows;
    assert_true(OPS->prepare(model.backend, multiply_deeply, &model, &error));
    uint64_t full_step = (uint64_t)model.layers * config.limits.tokens;
    assert_in_range(standin_usage.product_rows - before, full_step, 3 * full_step);
    OPS->close(model.backend);
}

struct two_layers {
    struct backend *backend;
    struct backend_buffer *qkv;
    struct backend_buffer *out;
    struct attention_layer layer;
    uint32_t windows[2];
};

static void attend_twice(void *context, struct step_shape shape)
{
    struct two_layers *model = context;
    for (size_t i = 0; i < COUNT_OF(model->windows); i++) {
        model->layer.window = model->windows[i];
        OPS->attend(model->backend, model->out, model->qkv, &model->layer, shape.token_rows);
    }
}

TEST(splits_are_dealt_again_for_a_new_step_or_window)
{
    struct backend_config config = make_config();
    struct backend *backend = open_backend(config);
    struct backend_constant *zero = OPS->constant_create(backend, &(uint32_t){0}, 4, &error);
    struct two_layers model = {
        backend, OPS->buffer_create(backend, BUFFER_ACTIVATIONS, 1, 24, &error),
        OPS->buffer_create(backend, BUFFER_ACTIVATIONS, 1, 8, &error),
        .layer = {.query_heads = 1,
                  .kv_heads = 1,
                  .head_size = 8,
                  .kv_head_of = zero,
                  .rotations = OPS->rotations_create(backend, (struct rotation){1, 1, &(float){1}},
                                                     48, &error),
                  .cache = OPS->cache_create(backend, false, 1, 1, 8, &error)}};
    const struct {
        uint32_t position;
        uint32_t windows[2];
        uint32_t first_page;
    } steps[] = {{47, {0, 16}, 2}, {31, {16, 16}, 1}, {47, {16, 0}, 0}};
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        struct plan plan = make_plan(&config.limits, 1, 1);
        struct plan_result result;
        plan.sequences[0].first_position = steps[i].position;
        memcpy(model.windows, steps[i].windows, sizeof(model.windows));
        assert_true(OPS->run(backend, &plan, attend_twice, &model, &result, &error));
        const struct cuda_attention_kind *kind = &backend->attention_kinds[steps[i].windows[1] > 0];
        assert_int_equal(kind->window, steps[i].windows[1]);
        const struct cuda_split *split = download(backend, kind->scratch.memory, sizeof(*split));
        assert_int_equal(split->first_page, steps[i].first_page);
        free(plan.header);
    }
    OPS->close(backend);
}

static struct {
    uint32_t pending;
    uint32_t most_pending;
    uint64_t hangs_until_heartbeat;
} launches;

static bool end_launch(void *arguments)
{
    if (progress.heartbeat < launches.hangs_until_heartbeat)
        return false;
    launches.pending -= *(bool *)arguments;
    return true;
}

static void launch_deep_model(void *context, struct step_shape shape)
{
    (void)shape;
    struct backend *backend = ((struct witness *)context)->backend;
    for (int32_t i = 0; i < 80 * 20; i++) {
        OPS->mark(backend, i / 20, PHASE_MLP);
        bool is_eager = !standin_is_capturing(backend->step.stream);
        assert_int_equal(standin_enqueue(backend->step.stream, end_launch, &is_eager, 1), 0);
        launches.pending += is_eager;
        launches.most_pending = MAX_OF(launches.most_pending, launches.pending);
    }
}

TEST(an_eager_step_waits_with_a_heartbeat_before_its_stream_is_full)
{
    struct backend_config config = make_config();
    struct witness witness = {.backend = open_backend(config)};
    /* The stand-in breaks a capture that waits. */
    assert_true(OPS->prepare(witness.backend, launch_deep_model, &witness, &error));
    assert_in_range(launches.most_pending, 1, 500);

    struct plan plan = make_plan(&config.limits, 1, 2);
    struct plan_result result;
    for (int step = 0; step < 2; step++) {
        launches.most_pending = 0;
        launches.hangs_until_heartbeat = progress.heartbeat + 50;
        assert_true(OPS->run(witness.backend, &plan, launch_deep_model, &witness, &result, &error));
        /* The lower bound shows that the device was left work to go on with. */
        assert_in_range(launches.most_pending, 300, 500);
        assert_int_equal(launches.pending, 0);
    }
    free(plan.header);
    OPS->close(witness.backend);
}

TEST(what_a_device_cannot_do_is_refused_by_name)
{
    struct backend_config config = make_config();
    config.weight_type = ELEMENT_F32;
    assert_null(OPS->open(&config, &error));
    assert_contains(error.message, "not float32");
    config = make_config();
    config.device = 8;
    assert_null(OPS->open(&config, &error));
    assert_contains(error.message, "no GPU 8, since only 8");
    config = make_config();
    setenv("STANDIN_CAPABILITY", "75", 1);
    assert_null(OPS->open(&config, &error));
    unsetenv("STANDIN_CAPABILITY");
    assert_contains(error.message, "compute capability 7.5");

    struct backend *backend = open_backend(config);
    assert_null(OPS->cache_create(backend, false, 1, 1, 100, &error));
    assert_contains(error.message, "size 100");
    struct delta_layer delta = {1, 1, .key_size = 6, .value_size = 8, .convolution_size = 4};
    assert_null(OPS->state_create(backend, 1, &delta, &error));
    assert_contains(error.message, "keys have size 6");
    assert_null(OPS->buffer_create(backend, BUFFER_LOGITS, 1, CUDA_MAX_VOCABULARY + 1, &error));
    assert_contains(error.message, "vocabulary");
    assert_null(OPS->matrix_create(backend, 1 << 16, 1 << 16, &error));
    assert_contains(error.message, "cannot give 8192 MiB for weights");
    assert_contains(error.message, "of its 2048 MiB are free");
    OPS->close(backend);
}

TEST(the_bandwidth_probe_runs_from_a_graph)
{
    double bytes_per_s = 0;
    assert_true(lockstep_gpu_module.measure_bandwidth(0, &bytes_per_s, &error));
    assert_true(isfinite(bytes_per_s) && bytes_per_s > 0);
}

TEST(the_estimate_of_overhead_grows_as_fast_as_the_scratch_memory)
{
    struct gpu_workload none = {0};
    /* Llama-3.1-8B, on a device with more multiprocessors than any has. */
    struct gpu_workload workload = {{8192, 256, 256, 1 << 21, 1 << 20, .adjustments = 1 << 20},
                                    .query_heads = 32,
                                    .head_size = 128,
                                    .vocab_size = 128256};
    const struct plan_limits *limits = &workload.limits;
    size_t gathered = cuda_packed_shard_bytes(workload.vocab_size, limits->outputs);
    size_t scratch = plan_size(limits) + cuda_tables_bytes(limits) + gathered +
                     2 * cuda_attention_scratch_bytes(limits, 256, 32, 1, 128) +
                     cuda_sample_scratch_bytes(limits, workload.vocab_size);
    assert_in_range(gpu_overhead_bytes(&workload) - gpu_overhead_bytes(&none), scratch,
                    2 * scratch);
}

struct encoder {
    struct backend *backend;
    struct backend_constant *table;
    struct backend_matrix *head;
    struct backend_buffer *hidden;
    struct backend_buffer *pooled;
    struct backend_buffer *scores;
};

/* The head's weights are all 1, and the table's first value is also its bias. */
static void encode(void *context, struct step_shape shape)
{
    struct encoder *model = context;
    struct backend *backend = model->backend;
    OPS->embed(backend, model->hidden, model->head, 1, shape.token_rows);
    OPS->add_places(backend, model->hidden, model->table, model->table, shape.token_rows);
    OPS->pool(backend, model->pooled, model->hidden, POOL_MEAN, shape.output_rows);
    OPS->matmul(backend, model->scores, model->pooled, model->head, model->table,
                shape.output_rows);
    OPS->activate_plain(backend, model->scores, PLAIN_TANH, shape.output_rows);
    OPS->emit(backend, model->scores, shape.output_rows);
}

TEST(an_encoder_warms_up_without_pages_or_graphs_and_returns_vectors)
{
    static const float table[] = {0.25F, -0.5F, 0.125F};
    float vectors[3] = {0, 0, 7};
    struct backend_config config = make_config();
    config.limits = (struct plan_limits){
        .tokens = 8, .sequences = 3, .outputs = 3, .places = 8, .vector_width = 1};
    config.vectors = vectors;
    struct backend *backend = open_backend(config);
    struct encoder model = {backend,
                            OPS->constant_create(backend, table, sizeof(table), &error),
                            OPS->matrix_create(backend, 1, 1, &error),
                            OPS->buffer_create(backend, BUFFER_ACTIVATIONS, 8, 1, &error),
                            OPS->buffer_create(backend, BUFFER_ACTIVATIONS, 3, 1, &error),
                            OPS->buffer_create(backend, BUFFER_ACTIVATIONS, 3, 1, &error)};
    assert_true(OPS->matrix_write(backend, model.head, 0, 1, &(float){1}, ELEMENT_F32, 1, &error));
    assert_true(OPS->prepare(backend, encode, &model, &error));
    assert_int_equal(backend->graph_count, 0);

    struct plan plan = make_plan(&config.limits, 2, 2);
    plan.header->page_entry_count = 0;
    plan.header->place_count = 4;
    memcpy(plan.places, (struct plan_place[]){{0, 0}, {1, 0}, {1, 1}, {2, 1}},
           4 * sizeof(*plan.places));
    plan.outputs[0] = (struct plan_output){.row = 0, .pooled_rows = 2};
    plan.outputs[1] = (struct plan_output){.row = 3, .pooled_rows = 1};
    assert_true(OPS->run(backend, &plan, encode, &model, NULL, &error));
    assert_true(fabs(vectors[0] - tanh(0.125 + 0.25)) < 0x1p-9);
    assert_true(fabs(vectors[1] - tanh(-0.375 + 0.25)) < 0x1p-9);
    assert_true(vectors[2] == 7);
    free(plan.header);
    OPS->close(backend);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(weights_larger_than_both_slabs_arrive_converted),
        cmocka_unit_test(the_rotations_of_every_position_arrive),
        cmocka_unit_test(only_the_used_parts_of_a_plan_are_sent),
        cmocka_unit_test(decode_steps_replay_the_next_bucket_up),
        cmocka_unit_test(steps_beyond_the_largest_graph_are_eager),
        cmocka_unit_test(buckets_are_few_and_waste_little_of_a_long_prompt),
        cmocka_unit_test(no_product_is_new_in_serving_and_padding_leaves_no_trace),
        cmocka_unit_test(warming_up_multiplies_less_than_three_full_steps),
        cmocka_unit_test(splits_are_dealt_again_for_a_new_step_or_window),
        cmocka_unit_test(an_eager_step_waits_with_a_heartbeat_before_its_stream_is_full),
        cmocka_unit_test(what_a_device_cannot_do_is_refused_by_name),
        cmocka_unit_test(an_encoder_warms_up_without_pages_or_graphs_and_returns_vectors),
        cmocka_unit_test(the_bandwidth_probe_runs_from_a_graph),
        cmocka_unit_test(the_estimate_of_overhead_grows_as_fast_as_the_scratch_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
