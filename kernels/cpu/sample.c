/*
 * Sampling as plan.h defines it, a row to a tile. Every filter comes down to a cut-off, so nothing
 * is sorted and the tokens stay in order of id. The logits stay as they are, for the scores.
 */
#include <assert.h>
#include <float.h>
#include <math.h>
#include <string.h>

#include "kernels/cpu/cutoff.h"
#include "kernels/cpu/device.h"

/* Weights are summed as floats within a chunk, and as doubles over the chunks. */
#define CHUNK 256
#define COST_PER_TOKEN 32

struct sample_job {
    const struct backend *backend;
    const struct backend_buffer *logits;
};

struct sampler {
    const struct cpu_path *path;
    const struct plan *plan;
    const struct plan_output *output;
    const float *logits;
    uint32_t vocabulary;
    /* Scratch, each as long as the vocabulary. */
    float *weights;
    uint32_t *tokens;
    uint32_t *indices;
};

static size_t scratch_words(uint32_t vocabulary)
{
    return 3 * ROUND_UP((size_t)vocabulary, CPU_LANES);
}

void *cpu_sampler_scratch_create(struct backend *backend, uint32_t vocabulary, struct error *error)
{
    return cpu_arena_take(&backend->memory, backend->config.thread_count,
                          scratch_words(vocabulary) * sizeof(uint32_t), "sampling", error);
}

/* An extreme penalty or bias must neither ban a token nor make the row's softmax NaN. */
static float keep_finite(float logit)
{
    return MIN_OF(MAX_OF(logit, -FLT_MAX), FLT_MAX);
}

static void apply_repeats(float *values, const struct sampler *sampler)
{
    const struct plan *plan = sampler->plan;
    const struct plan_output *output = sampler->output;
    float penalty = output->repeat_penalty;
    assert((size_t)output->first_repeat + output->repeat_count <= plan->limits.repeats);
    for (uint32_t i = 0; i < output->repeat_count; i++) {
        int32_t token = plan->repeats[output->first_repeat + i];
        assert((uint32_t)token < sampler->vocabulary);
        float logit = values[token];
        values[token] = keep_finite(logit > 0 ? logit / penalty : logit * penalty);
    }
}

static void apply_adjustments(float *values, const struct sampler *sampler)
{
    const struct plan *plan = sampler->plan;
    const struct plan_output *output = sampler->output;
    assert((size_t)output->first_adjustment + output->adjustment_count <= plan->limits.adjustments);
    for (uint32_t i = 0; i < output->adjustment_count; i++) {
        struct plan_adjustment adjustment = plan->adjustments[output->first_adjustment + i];
        assert((uint32_t)adjustment.token < sampler->vocabulary);
        float *logit = &values[adjustment.token];
        *logit = adjustment.bias == -INFINITY ? -INFINITY : keep_finite(*logit + adjustment.bias);
    }
}

static void apply_mask(float *values, const uint32_t *words, uint32_t count)
{
    for (uint32_t first = 0; first < count; first += 32) {
        /* Most words of a grammar's mask allow nothing. */
        if (words[first / 32] == 0 && count - first >= 32) {
            for (size_t i = 0; i < 32; i++)
                (values + first)[i] = -INFINITY;
            continue;
        }
        for (uint32_t banned = ~words[first / 32]; banned; banned &= banned - 1) {
            uint32_t token = first + (uint32_t)__builtin_ctz(banned);
            if (token < count)
                values[token] = -INFINITY;
        }
    }
}

/* The logits after repeats, adjustments and mask: the logits themselves, or a copy in `weights`. */
static const float *restrict_logits(const struct sampler *sampler)
{
    const struct plan *plan = sampler->plan;
    const struct plan_output *output = sampler->output;
    if (output->repeat_count == 0 && output->adjustment_count == 0 &&
        output->first_mask_word == PLAN_NONE)
        return sampler->logits;

    float *values = memcpy(sampler->weights, sampler->logits, sampler->vocabulary * sizeof(float));
    apply_repeats(values, sampler);
    apply_adjustments(values, sampler);
    if (output->first_mask_word != PLAN_NONE) {
        size_t first = (uint32_t)output->first_mask_word;
        assert(first + DIVIDE_UP(sampler->vocabulary, 32) <= plan->limits.mask_words);
        apply_mask(values, plan->mask_words + first, sampler->vocabulary);
    }
    return values;
}

/* Fills `weights` with exp((value - best) * scale) and returns their sum. */
static double weigh(const struct sampler *sampler, const float *values, uint32_t count, float best,
                    float scale)
{
    double total = 0;
    for (uint32_t i = 0; i < count; i += CHUNK) {
        total += sampler->path->exponentiate(sampler->weights + i, values + i, best, scale,
                                             MIN_OF(CHUNK, count - i));
    }
    return total;
}

/* The index that `uniform` picks among the weights that reach `least`, of which there is one. */
static uint32_t draw(const struct sampler *sampler, uint32_t count, float least)
{
    const float *weights = sampler->weights;
    double total = 0;
    for (uint32_t i = 0; i < count; i += CHUNK)
        total += sampler->path->sum_from(weights + i, least, MIN_OF(CHUNK, count - i));

    /* If rounding carries the target past the end, the last kept chunk and token take it. */
    double target = sampler->output->uniform * total;
    double reached = 0;
    double before = 0;
    uint32_t first = 0;
    for (uint32_t i = 0; i < count && reached <= target; i += CHUNK) {
        float sum = sampler->path->sum_from(weights + i, least, MIN_OF(CHUNK, count - i));
        if (sum > 0) {
            first = i;
            before = reached;
            reached += sum;
        }
    }
    uint32_t picked = first;
    for (uint32_t i = first; i < MIN_OF(first + CHUNK, count) && before <= target; i++) {
        if (weights[i] >= least) {
            picked = i;
            before += weights[i];
        }
    }
    return picked;
}

static int32_t pick_token(const struct sampler *sampler, float best_logit)
{
    const struct cpu_path *path = sampler->path;
    const struct plan_output *output = sampler->output;
    uint32_t count = sampler->vocabulary;
    const float *values = restrict_logits(sampler);
    float best = values == sampler->logits ? best_logit : path->maximum(values, count);
    if (best == -INFINITY)
        return PLAN_NONE;
    if (output->temperature == 0) {
        path->find_from(sampler->tokens, values, best, count);
        return (int32_t)sampler->tokens[0];
    }

    bool is_shortlist = output->top_k > 0 && output->top_k < count;
    if (is_shortlist) {
        count = cpu_cutoff_top_k(path, sampler->tokens, values, count, best, output->top_k);
        for (uint32_t i = 0; i < count; i++)
            sampler->weights[i] = values[sampler->tokens[i]];
        values = sampler->weights;
    }
    float scale = fminf(fmaxf(1 / output->temperature, FLT_MIN), FLT_MAX);
    double total = weigh(sampler, values, count, best, scale);
    /* The best token's weight is 1, so min-p is itself a weight. */
    float least = fminf(fmaxf(output->min_p, FLT_MIN), 1);
    if (output->top_p < 1) {
        least = fmaxf(least, cpu_cutoff_top_p(path, sampler->indices, sampler->weights, count,
                                              total, output->top_p));
    }
    uint32_t index = draw(sampler, count, least);
    return (int32_t)(is_shortlist ? sampler->tokens[index] : index);
}

static void list_alternatives(const struct sampler *sampler, float best, struct plan_result *result)
{
    const float *logits = sampler->logits;
    uint32_t wanted = MIN_OF((uint32_t)sampler->output->top_count, PLAN_MAX_TOP);
    uint32_t found =
        cpu_cutoff_top_k(sampler->path, sampler->tokens, logits, sampler->vocabulary, best, wanted);
    int32_t *top = result->top_tokens;
    for (uint32_t i = 0; i < found; i++) {
        uint32_t token = sampler->tokens[i];
        uint32_t place = result->top_count;
        for (; place > 0 && logits[top[place - 1]] < logits[token]; place--) {
            if (place < wanted)
                top[place] = top[place - 1];
        }
        if (place < wanted)
            top[place] = (int32_t)token;
        result->top_count = MIN_OF(result->top_count + 1, wanted);
    }
}

static float logprob_of(float logit, float best, double log_total)
{
    return (float)fmax((double)logit - best - log_total, -FLT_MAX);
}

static uint32_t rank_of(const struct sampler *sampler, uint32_t token)
{
    const float *logits = sampler->logits;
    uint32_t rank = 1;
    for (uint32_t i = 0; i < token; i++)
        rank += logits[i] >= logits[token];
    for (uint32_t i = token; i < sampler->vocabulary; i++)
        rank += logits[i] > logits[token];
    return rank;
}

static void score(const struct sampler *sampler, float best, struct plan_result *result)
{
    const float *logits = sampler->logits;
    double log_total = log(weigh(sampler, logits, sampler->vocabulary, best, 1));
    result->logprob = logprob_of(logits[result->token], best, log_total);
    if (sampler->output->given_token != PLAN_NONE)
        result->rank = rank_of(sampler, (uint32_t)result->token);
    if (sampler->output->top_count > 0)
        list_alternatives(sampler, best, result);
    for (uint32_t i = 0; i < result->top_count; i++)
        result->top_logprobs[i] = logprob_of(logits[result->top_tokens[i]], best, log_total);
}

static void sample_row(const void *context, uint32_t row, uint32_t thread)
{
    const struct sample_job *job = context;
    const struct backend *backend = job->backend;
    uint32_t vocabulary = job->logits->width;
    size_t words = scratch_words(vocabulary);
    uint32_t *scratch = (uint32_t *)job->logits->sampler_scratch + thread * words;
    struct sampler sampler = {
        .path = backend->path,
        .plan = backend->plan,
        .output = &backend->plan->outputs[row],
        .logits = cpu_buffer_row(job->logits, row),
        .vocabulary = vocabulary,
        .weights = (float *)scratch,
        .tokens = scratch + words / 3,
        .indices = scratch + words / 3 * 2,
    };
    struct plan_result *result = &backend->results[row];
    *result = (struct plan_result){.token = PLAN_NONE};
    if (!sampler.path->all_finite(sampler.logits, vocabulary))
        return;

    float best = sampler.path->maximum(sampler.logits, vocabulary);
    int32_t given = sampler.output->given_token;
    assert(given == PLAN_NONE || (uint32_t)given < vocabulary);
    result->token = given == PLAN_NONE ? pick_token(&sampler, best) : given;
    if (result->token != PLAN_NONE && sampler.output->top_count != PLAN_NONE)
        score(&sampler, best, result);
}

void cpu_sample(struct backend *backend, struct backend_buffer *logits, uint32_t rows)
{
    assert(rows <= logits->rows && rows <= backend->plan->header->output_count);
    assert(logits->sampler_scratch && (backend->results || rows == 0));
    struct sample_job job = {backend, logits};
    cpu_pool_run(backend->pool, (struct cpu_job){sample_row, &job, rows,
                                                 (uint64_t)logits->width * COST_PER_TOKEN});
}
