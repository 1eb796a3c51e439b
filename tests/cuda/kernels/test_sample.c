/* The sampler, against the CPU back end's. */
#include <float.h>

#include "kernels/cpu/device.h"
#include "tests/cuda/kernels/rig.h"

#define ROWS 16
/* The two samplers round differently, which moves the borders between tokens by less than this. */
#define UNIFORM_SLACK 2e-6

struct table {
    struct rig rig;
    uint32_t vocabulary;
    float *logits;
    void *scratch;
};

static void open_table(struct table *table, uint32_t vocabulary)
{
    struct plan_limits limits = {.tokens = 1,
                                 .sequences = 1,
                                 .outputs = ROWS + 1,
                                 .page_entries = 1,
                                 .repeats = ROWS * 700,
                                 .adjustments = ROWS * 700,
                                 .mask_words = ROWS * DIVIDE_UP(vocabulary, 32)};
    rig_open(&table->rig, ELEMENT_BF16, limits);
    table->vocabulary = vocabulary;
    table->logits = rig_host(&table->rig, (size_t)ROWS * vocabulary * sizeof(float));
    table->scratch = rig_filled(&table->rig, 0, cuda_sample_scratch_bytes(&limits, vocabulary));
}

static double unit(struct table *table)
{
    return random_unit(random_next(&table->rig.random));
}

static float *last_logits(const struct table *table)
{
    return table->logits + (size_t)(table->rig.plan.header->output_count - 1) * table->vocabulary;
}

/* Adds a row that samples freely, from logits with a long tail. A `grain` makes them tie. */
static struct plan_output *add_row(struct table *table, float grain)
{
    struct plan_output *output = &table->rig.plan.outputs[table->rig.plan.header->output_count++];
    *output = (struct plan_output){.uniform = unit(table),
                                   .given_token = PLAN_NONE,
                                   .temperature = 1,
                                   .top_p = 1,
                                   .top_count = PLAN_NONE,
                                   .first_mask_word = PLAN_NONE};
    float *logits = last_logits(table);
    for (uint32_t i = 0; i < table->vocabulary; i++) {
        float logit = (float)(-1.2 * log(1 - unit(table)) - 4);
        logits[i] = grain > 0 ? roundf(logit / grain) * grain : logit;
    }
    return output;
}

static void add_repeat(struct table *table, struct plan_output *output, uint32_t token)
{
    struct plan *plan = &table->rig.plan;
    if (output->repeat_count++ == 0)
        output->first_repeat = plan->header->repeat_count;
    plan->repeats[plan->header->repeat_count++] = (int32_t)token;
}

static void add_adjustment(struct table *table, struct plan_output *output,
                           struct plan_adjustment adjustment)
{
    struct plan *plan = &table->rig.plan;
    if (output->adjustment_count++ == 0)
        output->first_adjustment = plan->header->adjustment_count;
    plan->adjustments[plan->header->adjustment_count++] = adjustment;
}

/* Adds a mask that allows nothing yet. */
static uint32_t *add_mask(struct table *table, struct plan_output *output)
{
    struct plan *plan = &table->rig.plan;
    uint32_t words = DIVIDE_UP(table->vocabulary, 32);
    output->first_mask_word = (int32_t)plan->header->mask_word_count;
    plan->header->mask_word_count += words;
    return memset(plan->mask_words + output->first_mask_word, 0, words * sizeof(uint32_t));
}

struct cpu_sampler {
    struct backend *backend;
    struct backend_buffer *logits;
};

static void enqueue_on_cpu(void *context, struct step_shape shape)
{
    const struct cpu_sampler *cpu = context;
    cpu_backend.sample(cpu->backend, cpu->logits, shape.output_rows);
}

static void sample_on_cpu(struct table *table, double shift, struct plan_result *results)
{
    static struct progress_record progress;
    struct plan plan = table->rig.plan;
    struct plan_output outputs[ROWS];
    struct error error = {0};
    struct backend_config config = {
        .rank_count = 1, .thread_count = 1, .limits = plan.limits, .progress = &progress};
    struct cpu_sampler cpu = {.backend = cpu_backend.open(&config, &error)};
    assert_non_null(cpu.backend);
    cpu.logits =
        cpu_backend.buffer_create(cpu.backend, BUFFER_LOGITS, ROWS, table->vocabulary, &error);
    assert_non_null(cpu.logits);
    for (uint32_t row = 0; row < plan.header->output_count; row++) {
        memcpy(cpu_buffer_row(cpu.logits, row), table->logits + (size_t)row * table->vocabulary,
               table->vocabulary * sizeof(float));
        outputs[row] = plan.outputs[row];
        outputs[row].uniform = fmin(fmax(outputs[row].uniform + shift, 0), 1 - 0x1p-53);
    }
    plan.outputs = outputs;
    assert_true(cpu_backend.run(cpu.backend, &plan, enqueue_on_cpu, &cpu, results, &error));
    cpu_backend.close(cpu.backend);
}

static void assert_logprob(float actual, float expected)
{
    assert_near(actual, expected, 1e-5 + 1e-6 * fabsf(expected));
}

/* Samples the rows that were added and a padded one, compares, and clears the plan. */
static const struct plan_result *compare(struct table *table)
{
    struct rig *rig = &table->rig;
    uint32_t rows = rig->plan.header->output_count;
    rig_add_sequence(rig, 0, 1);
    struct plan_result low[ROWS];
    struct plan_result high[ROWS];
    sample_on_cpu(table, -UNIFORM_SLACK, low);
    sample_on_cpu(table, UNIFORM_SLACK, high);

    size_t bytes = (rows + 1) * sizeof(struct plan_result);
    void *device = rig_filled(rig, 0x55, bytes);
    const float *logits =
        rig_upload(rig, table->logits, (size_t)rows * table->vocabulary * sizeof(float));
    rig_begin(rig, 1);
    assert_cuda(cuda_launch_sample(&rig->step, device, logits, table->scratch, table->vocabulary,
                                   rows + 1));
    const struct plan_result *results = rig_download(rig, device, bytes);
    assert_int_equal(results[rows].token, 0x55555555);
    for (uint32_t row = 0; row < rows; row++) {
        const struct plan_result *actual = &results[row];
        const struct plan_result *expected =
            actual->token == low[row].token ? &low[row] : &high[row];
        if (actual->token < low[row].token || actual->token > high[row].token)
            fail_msg("row %u of %u tokens gave %d, not %d", row, table->vocabulary, actual->token,
                     expected->token);
        if (actual->token == expected->token)
            assert_logprob(actual->logprob, expected->logprob);
        assert_int_equal(actual->rank, expected->rank);
        assert_int_equal(actual->top_count, expected->top_count);
        for (uint32_t i = 0; i < expected->top_count; i++) {
            assert_int_equal(actual->top_tokens[i], expected->top_tokens[i]);
            assert_logprob(actual->top_logprobs[i], expected->top_logprobs[i]);
        }
    }
    *rig->plan.header = (struct plan_header){0};
    return results;
}

static void add_random_row(struct table *table)
{
    struct random *random = &table->rig.random;
    struct plan_output *output = add_row(table, (float[]){0, 0, 0.5F}[random_below(random, 3)]);
    output->temperature = (float[]){0, 0.3F, 0.8F, 1, 1, 2.5F}[random_below(random, 6)];
    output->top_k = (uint32_t[]){0, 0, 0, 1, 5, 40, 3000, 1000000}[random_below(random, 8)];
    output->top_p = (float[]){1, 1, 0.01F, 0.53F, 0.91F}[random_below(random, 5)];
    output->min_p = (float[]){0, 0, 0, 0.01F, 0.3F}[random_below(random, 5)];
    output->top_count = (int32_t[]){PLAN_NONE, PLAN_NONE, 0, 3, 20}[random_below(random, 5)];
    if (random_below(random, 10) == 0)
        output->given_token = (int32_t)random_below(random, table->vocabulary);
    uint32_t stride = table->vocabulary / 600 + 1;
    if (random_below(random, 2) == 0) {
        /* Backwards, so that a token's penalty and its bias fall to different threads. */
        output->repeat_penalty = (float)(0.5 + unit(table));
        for (uint32_t i = random_below(random, stride); i < table->vocabulary; i += stride)
            add_repeat(table, output, table->vocabulary - 1 - i);
    }
    if (random_below(random, 3) == 0) {
        for (uint32_t i = random_below(random, stride); i < table->vocabulary; i += stride) {
            float bias = random_below(random, 8) ? (float)(6 * unit(table) - 3) : -INFINITY;
            add_adjustment(table, output, (struct plan_adjustment){(int32_t)i, bias});
        }
    }
    if (random_below(random, 3) == 0) {
        uint32_t *words = add_mask(table, output);
        for (uint32_t i = 0; i < DIVIDE_UP(table->vocabulary, 32); i++)
            words[i] = (uint32_t)random_next(random);
    }
}

TEST(mixed_settings_match_the_cpu)
{
    static const uint32_t vocabularies[] = {1, 7, 300, 2048, 2049, 6151};
    for (size_t i = 0; i < COUNT_OF(vocabularies); i++) {
        struct table table;
        open_table(&table, vocabularies[i]);
        for (int step = 0; step < 4; step++) {
            for (int row = 0; row < ROWS - step; row++)
                add_random_row(&table);
            compare(&table);
        }
        rig_close(&table.rig);
    }
}

TEST(a_real_vocabulary_matches_the_cpu)
{
    struct table table;
    open_table(&table, 128256);
    add_row(&table, 0)->temperature = 0;
    add_row(&table, 0)->top_count = 5;
    struct plan_output *output = add_row(&table, 0);
    output->top_k = 50;
    output->top_p = 0.9F;
    add_row(&table, 0)->top_p = 0.6F;
    compare(&table);
    rig_close(&table.rig);
}

/* The draws at the two ends give the first and last kept token, which here show the cut-off. */
TEST(cut_offs_fall_exactly_and_keep_ties)
{
    struct table table;
    open_table(&table, 5000);
    static const uint32_t tokens[] = {2500, 2400, 4100, 10, 4999, 5};
    static const float shares[] = {0.4F, 0.2F, 0.15F, 0.1F, 0.1F, 0.05F};
    static const struct {
        uint32_t top_k;
        float top_p;
        float min_p;
        int32_t first;
        int32_t last;
    } cases[] = {
        {2, 1, 0, 2400, 2500},     {3, 1, 0, 2400, 4100},     {4, 1, 0, 10, 4999},
        {0, 0.59F, 0, 2400, 2500}, {0, 0.61F, 0, 2400, 4100}, {0, 0.76F, 0, 10, 4999},
        {3, 0.79F, 0, 2400, 2500}, {0, 1, 0.3F, 2400, 4100},
    };
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        struct plan_output *output = add_row(&table, 0);
        for (uint32_t token = 0; token < table.vocabulary; token++)
            last_logits(&table)[token] -= 60;
        for (size_t j = 0; j < COUNT_OF(tokens); j++)
            last_logits(&table)[tokens[j]] = logf(shares[j]);
        output->top_k = cases[i / 2].top_k;
        output->top_p = cases[i / 2].top_p;
        output->min_p = cases[i / 2].min_p;
        output->uniform = i % 2 ? 1 - 0x1p-53 : 0;
    }
    const struct plan_result *results = compare(&table);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(results[2 * i].token, cases[i].first);
        assert_int_equal(results[2 * i + 1].token, cases[i].last);
    }
    rig_close(&table.rig);
}

TEST(the_last_bit_decides_a_cut_off)
{
    struct table table;
    open_table(&table, 4500);
    struct plan_output *output = add_row(&table, 0);
    output->top_k = 2300;
    output->uniform = 0;
    float logit = 1;
    for (uint32_t i = 0; i < table.vocabulary; i++)
        last_logits(&table)[i] = logit = nextafterf(logit, 2);
    assert_int_equal(compare(&table)[0].token, 4500 - 2300);
    rig_close(&table.rig);
}

TEST(broken_and_empty_rows_give_no_token)
{
    struct table table;
    open_table(&table, 2100);
    const float broken[] = {NAN, INFINITY, -INFINITY};
    for (size_t i = 0; i < COUNT_OF(broken); i++) {
        add_row(&table, 0)->top_count = 2;
        last_logits(&table)[i * 1049] = broken[i];
    }
    add_mask(&table, add_row(&table, 0));
    struct plan_output *output = add_row(&table, 0);
    add_mask(&table, output)[0] = 1;
    add_adjustment(&table, output, (struct plan_adjustment){0, -INFINITY});
    const struct plan_result *results = compare(&table);
    for (size_t i = 0; i < 5; i++)
        assert_int_equal(results[i].token, PLAN_NONE);
    rig_close(&table.rig);
}

TEST(extremes_match_the_cpu)
{
    struct table table;
    open_table(&table, 4096);
    add_row(&table, 0)->temperature = 1e-44F;
    add_row(&table, 0)->temperature = FLT_MAX;
    add_row(&table, 0)->top_p = 0;
    add_row(&table, 0)->min_p = 1;
    add_row(&table, 100)->top_p = 0.5F; /* all equal, with zeros of both signs */
    add_row(&table, 100)->top_k = 1;
    struct plan_output *output = add_row(&table, 100);
    output->temperature = 0;
    output->top_count = 20;
    add_row(&table, 0)->top_count = 20;
    last_logits(&table)[7] = FLT_MAX;
    output = add_row(&table, 0);
    last_logits(&table)[4095] = 3;
    output->repeat_penalty = 1e-44F;
    add_repeat(&table, output, 4095);
    output = add_row(&table, 0);
    output->top_k = 50; /* more than are allowed */
    add_mask(&table, output)[100] = 0x111;
    compare(&table);
    assert_int_equal(
        cuda_launch_sample(&table.rig.step, NULL, NULL, NULL, CUDA_MAX_VOCABULARY + 1, 1),
        cudaErrorInvalidValue);
    rig_close(&table.rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(mixed_settings_match_the_cpu),
        cmocka_unit_test(a_real_vocabulary_matches_the_cpu),
        cmocka_unit_test(cut_offs_fall_exactly_and_keep_ties),
        cmocka_unit_test(the_last_bit_decides_a_cut_off),
        cmocka_unit_test(broken_and_empty_rows_give_no_token),
        cmocka_unit_test(extremes_match_the_cpu),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
