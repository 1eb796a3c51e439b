/*
 * The sampler's first pass. It checks the logits, finds the best ones and the softmax's total, and
 * applies repeats, adjustments and mask to a copy, since the scores are of the logits as they came.
 */
#include "kernels/cuda/device/sample.cuh"

namespace
{

/* Higher for a better token: by value, and then by lower id. Never 0. */
DEVICE wide rank_of(float value, uint32_t token)
{
    return (wide)key_of(value) << 32 | ~token;
}

DEVICE float value_of_rank(wide rank)
{
    return value_of_key((uint32_t)(rank >> 32));
}

DEVICE int32_t token_of_rank(wide rank)
{
    return (int32_t) ~(uint32_t)rank;
}

DEVICE uint32_t token_of_thread(uint32_t i)
{
    return blockIdx.x * SLICE_TOKENS + i * SAMPLE_THREADS + threadIdx.x;
}

DEVICE uint32_t alternatives_wanted(const sample_job &job, const plan_output &output)
{
    return min((uint32_t)min(max(output.top_count, 0), PLAN_MAX_TOP), job.vocabulary);
}

/* The slice's best rank below `limit`. */
DEVICE wide best_below(piece<THREAD_TOKENS> values, wide limit)
{
    wide best = 0;
#pragma unroll
    for (uint32_t i = 0; i < THREAD_TOKENS; i++) {
        wide rank = rank_of(values.at[i], token_of_thread(i));
        if (rank < limit && rank > best)
            best = rank;
    }
    return block_reduce(best, larger());
}

DEVICE bool wants_rank(const plan_output &output)
{
    return output.given_token != PLAN_NONE && output.top_count != PLAN_NONE;
}

DEVICE uint32_t count_ahead(const sample_job &job, piece<THREAD_TOKENS> values, uint32_t token)
{
    wide own = rank_of(logits_of_row(job)[token], token);
    uint32_t count = 0;
#pragma unroll
    for (uint32_t i = 0; i < THREAD_TOKENS; i++)
        count += rank_of(values.at[i], token_of_thread(i)) > own;
    return block_reduce(count, add());
}

/* An extreme penalty or bias must neither ban a token nor make the row's softmax NaN. */
DEVICE float kept_finite(float logit)
{
    return fminf(fmaxf(logit, -FLT_MAX), FLT_MAX);
}

DEVICE float penalized(float logit, float penalty)
{
    return kept_finite(logit > 0 ? logit / penalty : logit * penalty);
}

DEVICE float adjusted(float logit, float bias)
{
    return bias == -INFINITY ? -INFINITY : kept_finite(logit + bias);
}

DEVICE piece<THREAD_TOKENS> restrict_slice(const plan &plan, const sample_job &job,
                                           const plan_output &output, piece<THREAD_TOKENS> values)
{
    __shared__ float slice[SLICE_TOKENS];
#pragma unroll
    for (uint32_t i = 0; i < THREAD_TOKENS; i++)
        slice[i * SAMPLE_THREADS + threadIdx.x] = values.at[i];
    __syncthreads();
    for (uint32_t i = threadIdx.x; i < output.repeat_count; i += SAMPLE_THREADS) {
        uint32_t token = (uint32_t)plan.repeats[output.first_repeat + i];
        uint32_t index = token - blockIdx.x * SLICE_TOKENS;
        if (index < SLICE_TOKENS)
            slice[index] = penalized(slice[index], output.repeat_penalty);
    }
    __syncthreads();
    for (uint32_t i = threadIdx.x; i < output.adjustment_count; i += SAMPLE_THREADS) {
        plan_adjustment adjustment = plan.adjustments[output.first_adjustment + i];
        uint32_t index = (uint32_t)adjustment.token - blockIdx.x * SLICE_TOKENS;
        if (index < SLICE_TOKENS)
            slice[index] = adjusted(slice[index], adjustment.bias);
    }
    __syncthreads();
#pragma unroll
    for (uint32_t i = 0; i < THREAD_TOKENS; i++) {
        uint32_t token = token_of_thread(i);
        if (token >= job.vocabulary)
            continue;
        bool is_allowed = output.first_mask_word == PLAN_NONE ||
                          (plan.mask_words[output.first_mask_word + token / 32] >> token % 32 & 1);
        values.at[i] = is_allowed ? slice[i * SAMPLE_THREADS + threadIdx.x] : -INFINITY;
        job.restricted[(size_t)blockIdx.y * job.vocabulary + token] = values.at[i];
    }
    return values;
}

DEVICE void survey_slice(const plan &plan, const sample_job &job, const plan_output &output)
{
    sample_slice &slice = slices_of_row(job)[blockIdx.x];
    piece<THREAD_TOKENS> logits =
        load_tokens(job, logits_of_row(job), token_of_thread(0), SAMPLE_THREADS);
    bool is_broken = false;
#pragma unroll
    for (uint32_t i = 0; i < THREAD_TOKENS; i++)
        is_broken |= token_of_thread(i) < job.vocabulary && !(fabsf(logits.at[i]) <= FLT_MAX);
    is_broken = __syncthreads_or(is_broken);
    wide best = best_below(logits, ~0ULL);

    float total = 0;
    if (output.top_count != PLAN_NONE) {
#pragma unroll
        for (uint32_t i = 0; i < THREAD_TOKENS; i++)
            total += weight_of(logits.at[i], value_of_rank(best), LOG2_E);
        total = block_reduce(total, add());
    }
    if (wants_rank(output)) {
        uint32_t ahead = count_ahead(job, logits, (uint32_t)output.given_token);
        if (threadIdx.x == 0)
            slice.ahead = ahead;
    }
    wide rank = best;
    for (uint32_t i = 0; i < alternatives_wanted(job, output); i++) {
        if (i > 0)
            rank = best_below(logits, rank);
        if (threadIdx.x == 0)
            slice.top[i] = rank;
    }
    wide best_allowed = best;
    if (is_restricted(output))
        best_allowed = best_below(restrict_slice(plan, job, output, logits), ~0ULL);
    if (threadIdx.x == 0) {
        slice.best_allowed = best_allowed;
        slice.best = best;
        slice.total = total;
        slice.is_broken = is_broken;
    }
}

/* Merges the slices' lists, each of which is in order. Thread i is left with the i-th best. */
DEVICE wide merge_alternatives(const sample_slice *slice, uint32_t count)
{
    wide own = 0;
    uint32_t taken = 0;
    wide next = slice && count > 0 ? __ldcg(&slice->top[0]) : 0;
    for (uint32_t i = 0; i < count; i++) {
        wide best = block_reduce(next, larger());
        if (threadIdx.x == i)
            own = best;
        if (slice && next == best && ++taken < count)
            next = __ldcg(&slice->top[taken]);
    }
    return own;
}

DEVICE void sum_up(const sample_job &job, const plan_output &output)
{
    const sample_slice *slice =
        threadIdx.x < gridDim.x ? slices_of_row(job) + threadIdx.x : nullptr;
    wide own_best = slice ? __ldcg(&slice->best) : 0;
    wide own_allowed = slice ? __ldcg(&slice->best_allowed) : 0;
    float own_total = slice ? __ldcg(&slice->total) : 0;
    bool is_broken = __syncthreads_or(slice && __ldcg(&slice->is_broken));
    wide best_allowed = block_reduce(own_allowed, larger());
    float best = 0;
    float log_total = 0;
    if (output.top_count != PLAN_NONE) {
        best = value_of_rank(block_reduce(own_best, larger()));
        float share = slice ? own_total * weight_of(value_of_rank(own_best), best, LOG2_E) : 0;
        log_total = logf(block_reduce(share, add()));
    }

    bool is_given = output.given_token != PLAN_NONE;
    bool has_token = !is_broken && (is_given || value_of_rank(best_allowed) > -INFINITY);
    uint32_t rank = 0;
    if (has_token && wants_rank(output))
        rank = 1 + block_reduce(slice ? __ldcg(&slice->ahead) : 0, add());
    uint32_t count = has_token ? alternatives_wanted(job, output) : 0;
    wide alternative = merge_alternatives(slice, count);
    plan_result &result = job.results[blockIdx.y];
    if (threadIdx.x < PLAN_MAX_TOP) {
        bool is_listed = threadIdx.x < count;
        result.top_tokens[threadIdx.x] = is_listed ? token_of_rank(alternative) : 0;
        result.top_logprobs[threadIdx.x] =
            is_listed ? logprob_of(value_of_rank(alternative), best, log_total) : 0;
    }
    if (threadIdx.x != 0)
        return;

    result.rank = rank;
    result.top_count = count;
    sample_row &row = job.rows[blockIdx.y];
    row.best = best;
    row.log_total = log_total;
    row.best_allowed = value_of_rank(best_allowed);
    row.least_value = -FLT_MAX;
    /* The best token's weight is 1, so min-p is itself a weight. */
    row.least_weight = fminf(fmaxf(output.min_p, FLT_MIN), 1);
    row.needs_draw = has_token && !is_given && output.temperature != 0;
    if (!has_token)
        report_token(job, output, PLAN_NONE);
    else if (!row.needs_draw)
        report_token(job, output, is_given ? output.given_token : token_of_rank(best_allowed));
}

/* Left to itself, ptxas spills a few registers in order to fit more than four blocks. */
__global__ void __launch_bounds__(SAMPLE_THREADS, 4) sample_survey(cuda_step step, sample_job job)
{
    send_signal(step);
    if (blockIdx.y >= step.plan.header->output_count)
        return;
    plan_output output = step.plan.outputs[blockIdx.y];
    survey_slice(step.plan, job, output);
    if (is_last_to_arrive(&job.rows[blockIdx.y].arrivals, gridDim.x))
        sum_up(job, output);
}

} // namespace

cudaError_t cuda_sample_survey(const cuda_step &step, const sample_job &job, dim3 grid)
{
    return launch(sample_survey, grid, SAMPLE_THREADS, step, job);
}
