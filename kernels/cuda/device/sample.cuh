/*
 * Sampling as plan.h defines it, with nothing sorted. Each row is cut into slices, a block to a
 * slice, and in every pass the last block of a row to finish sums up for it:
 *
 *   sample_survey.cu  restricts and scores the logits, and settles greedy and given tokens
 *   sample_cutoff.cu  finds where top-k and top-p cut
 *   sample_draw.cu    picks among the tokens that are left
 *
 * A graph holds every pass. Blocks leave at once from those that their row does not need.
 */
#pragma once

#include <float.h>

#include "kernels/cuda/device/block.cuh"
#include "kernels/cuda/device/step.cuh"

constexpr uint32_t SAMPLE_THREADS = 256;
constexpr uint32_t THREAD_TOKENS = 8;
constexpr uint32_t SLICE_TOKENS = SAMPLE_THREADS * THREAD_TOKENS;
constexpr uint32_t DIGIT_BITS = 11;
constexpr uint32_t DIGITS = 1 << DIGIT_BITS;
static_assert(CUDA_MAX_VOCABULARY <= SAMPLE_THREADS * SLICE_TOKENS, "a thread sums up a slice");

/* CUDA's atomics and shuffles know 64 bits by this name. */
using wide = unsigned long long;

/* Ranks are made by rank_of(). */
struct sample_slice {
    wide best_allowed;
    wide best;
    wide top[PLAN_MAX_TOP];
    double kept_weight;
    float total; /* of exp(logit - the slice's best) */
    uint32_t is_broken;
    uint32_t ahead; /* its tokens that are better than the given one */
};

struct sample_row {
    wide histogram[DIGITS]; /* zero between passes */
    wide wanted;            /* the mass still to be found among the keys that start with `prefix` */
    uint32_t prefix;
    uint32_t arrivals;
    uint32_t needs_draw;
    float best;
    float log_total;
    float best_allowed;
    /* A token is kept if it reaches both. */
    float least_value;
    float least_weight;
};

struct sample_job {
    plan_result *results;
    const float *logits;
    uint32_t vocabulary;
    sample_row *rows;
    sample_slice *slices; /* [row][slice] */
    float *restricted;    /* [row][token], filled for rows that are restricted */
};

/* The passes. Their grid is slices x rows. */
cudaError_t cuda_sample_survey(const cuda_step &step, const sample_job &job, dim3 grid);
cudaError_t cuda_sample_cut(const cuda_step &step, const sample_job &job, dim3 grid);
cudaError_t cuda_sample_draw(const cuda_step &step, const sample_job &job, dim3 grid);

/* Keys order as the values do. Adding zero makes the two zeros one. */
DEVICE uint32_t key_of(float value)
{
    uint32_t bits = __float_as_uint(value + 0.0F);
    return bits >> 31 ? ~bits : bits | 1U << 31;
}

DEVICE float value_of_key(uint32_t key)
{
    return __uint_as_float(key >> 31 ? key & ~(1U << 31) : ~key);
}

DEVICE bool is_restricted(const plan_output &output)
{
    return output.repeat_count > 0 || output.adjustment_count > 0 ||
           output.first_mask_word != PLAN_NONE;
}

DEVICE const float *logits_of_row(const sample_job &job)
{
    return job.logits + (size_t)blockIdx.y * job.vocabulary;
}

/* The block's row after repeats, adjustments and mask. */
DEVICE const float *values_of_row(const sample_job &job, const plan_output &output)
{
    return (is_restricted(output) ? job.restricted : job.logits) +
           (size_t)blockIdx.y * job.vocabulary;
}

DEVICE sample_slice *slices_of_row(const sample_job &job)
{
    return job.slices + blockIdx.y * gridDim.x;
}

/* Takes every `stride`-th value from token `first` on; minus infinity past the last. */
DEVICE piece<THREAD_TOKENS> load_tokens(const sample_job &job, const float *row, uint32_t first,
                                        uint32_t stride)
{
    piece<THREAD_TOKENS> values;
#pragma unroll
    for (uint32_t i = 0; i < THREAD_TOKENS; i++)
        values.at[i] = first + i * stride < job.vocabulary ? row[first + i * stride] : -INFINITY;
    return values;
}

DEVICE bool needs_draw(const cuda_step &step, const sample_job &job)
{
    return blockIdx.y < step.plan.header->output_count && job.rows[blockIdx.y].needs_draw;
}

/* What turns a difference of values into a power of two. */
DEVICE float scale_of(const plan_output &output)
{
    return fminf(fmaxf(LOG2_E / output.temperature, FLT_MIN), FLT_MAX);
}

/* 1 for the best token. */
DEVICE float weight_of(float value, float best, float scale)
{
    return fast_exp2((value - best) * scale);
}

DEVICE float logprob_of(float logit, float best, float log_total)
{
    return fmaxf(logit - best - log_total, -FLT_MAX);
}

/* For one thread, once the row's scores are known. */
DEVICE void report_token(const sample_job &job, const plan_output &output, int32_t token)
{
    const sample_row &row = job.rows[blockIdx.y];
    bool is_scored = token != PLAN_NONE && output.top_count != PLAN_NONE;
    job.results[blockIdx.y].token = token;
    job.results[blockIdx.y].logprob =
        is_scored ? logprob_of(logits_of_row(job)[token], row.best, row.log_total) : 0;
}
