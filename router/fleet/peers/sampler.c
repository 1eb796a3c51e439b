#include "router/fleet/peers/sampler.h"

#include <math.h>

#define LEAST_STEPS 4
/* With so many sequences at both ends of a second, an engine was not idle in between. */
#define STEADY_BATCH 4
#define STEADY_RANK_BATCH 2
/* Less than these makes no difference to a step, and must make none to a ratio. */
#define SLIGHT_CONTEXT_TOKENS 2048
#define SLIGHT_KV_USAGE 0.02
#define SLIGHT_KV_GROWTH 0.002
#define SLIGHT_CANARY_MS 25

/* A server that names no ranks is its own only one. */
static size_t rank_count(const struct foreign_gauges *gauges)
{
    return MAX_OF(gauges->replica_count, 1);
}

static struct foreign_replica rank_of(const struct foreign_gauges *gauges, size_t rank)
{
    if (gauges->replica_count > 1)
        return gauges->replicas[rank];
    return (struct foreign_replica){.running = gauges->running,
                                    .steps = gauges->steps,
                                    .prefilled_tokens = gauges->prefilled_tokens};
}

static bool has_counters(const struct foreign_signs *signs)
{
    return signs->gauges && signs->gauges->steps > 0;
}

static void begin(struct peer_sampler *sampler, const struct foreign_signs *signs, int64_t now_ms)
{
    sampler->began_ms = now_ms;
    sampler->window = (struct peer_window){.went_idle = !signs->has_requests};
    sampler->gauges_ms = has_counters(signs) ? signs->gauges_ms : 0;
    if (!has_counters(signs))
        return;
    sampler->kv_usage = signs->gauges->kv_usage;
    sampler->replica_count = rank_count(signs->gauges);
    for (size_t rank = 0; rank < sampler->replica_count; rank++)
        sampler->replicas[rank] = rank_of(signs->gauges, rank);
}

static double batch_of(const struct foreign_signs *signs)
{
    const struct foreign_gauges *gauges = signs->gauges;
    if (!gauges)
        return fmax(signs->request_count, 1);
    return fmax(fmax(gauges->running, signs->request_count - gauges->waiting), 1);
}

static void set_work(struct peer_sample *sample, const struct foreign_signs *signs, double batch,
                     double prompt_tokens, double context_bytes)
{
    double kv_usage = signs->gauges ? fmax(signs->gauges->kv_usage, 0) : 0;
    double context_tokens = (context_bytes + (double)signs->unstreamed_bytes) / FOREIGN_TOKEN_BYTES;
    sample->work[PEER_BATCH] = (float)batch;
    sample->work[PEER_ROWS] = (float)(batch + prompt_tokens);
    /* The engine's own figure is the better one. */
    sample->work[PEER_CONTEXT] =
        (float)(SLIGHT_CONTEXT_TOKENS + (kv_usage > 0 ? 0 : context_tokens));
    sample->work[PEER_CACHE] = (float)(SLIGHT_KV_USAGE + kv_usage);
}

static double mean_context_bytes(const struct foreign_gaps *gaps)
{
    return gaps->count > 0 ? (double)gaps->context_bytes / (double)gaps->count : 0;
}

static bool sample_streams(const struct peer_sampler *sampler, const struct foreign_signs *signs,
                           int64_t now_ms, struct peer_sample *sample)
{
    const struct peer_window *window = &sampler->window;
    if (window->gaps.count < LEAST_STEPS)
        return false;
    double batch = window->batch_sum / (double)window->gaps.count;
    double step_ms = (double)window->gaps.total_ms / (double)window->gaps.count;
    double busy_ms = fmin((double)window->gaps.total_ms, (double)(now_ms - sampler->began_ms));
    *sample = (struct peer_sample){PEER_STREAMS, PEER_NO_RANK, sampler->began_ms,
                                   .busy_ms = (float)busy_ms, .step_ms = (float)step_ms};
    set_work(sample, signs, batch,
             (double)window->begun_bytes / FOREIGN_TOKEN_BYTES * step_ms / busy_ms,
             batch * mean_context_bytes(&window->gaps));
    return true;
}

/* Of the slowest rank that had work all along. One that took no step is the watch's concern. */
static bool sample_counters(const struct peer_sampler *sampler, const struct foreign_signs *signs,
                            struct peer_sample *sample)
{
    size_t count = rank_count(signs->gauges);
    double busy_ms = (double)(signs->gauges_ms - sampler->gauges_ms);
    double least_batch = sampler->window.went_idle ? STEADY_BATCH
                         : count > 1               ? STEADY_RANK_BATCH
                                                   : 1;
    *sample = (struct peer_sample){0};
    for (size_t rank = 0; rank < count && count == sampler->replica_count; rank++) {
        struct foreign_replica then = sampler->replicas[rank];
        struct foreign_replica now = rank_of(signs->gauges, rank);
        double steps = now.steps - then.steps;
        if (fmin(then.running, now.running) < least_batch || steps < 1 ||
            busy_ms / steps <= sample->step_ms)
            continue;
        *sample = (struct peer_sample){PEER_COUNTERS, count > 1 ? (int)rank : PEER_NO_RANK,
                                       sampler->began_ms, .busy_ms = (float)busy_ms,
                                       .step_ms = (float)(busy_ms / steps)};
        double batch = (then.running + now.running) / 2;
        double prompt_tokens = now.prefilled_tokens > 0
                                   ? fmax(now.prefilled_tokens - then.prefilled_tokens, 0)
                                   : (double)sampler->window.begun_bytes / FOREIGN_TOKEN_BYTES;
        set_work(sample, signs, batch, fmin(prompt_tokens / steps, UINT32_MAX),
                 batch * mean_context_bytes(&sampler->window.gaps));
    }
    return sample->step_ms > 0;
}

static bool is_disturbed(const struct foreign_signs *signs)
{
    /* Without gauges, nothing tells how many sequences a request for several choices runs. */
    return signs->is_late || !signs->reachable || signs->has_long_prompt ||
           (signs->has_choices && !signs->gauges);
}

/* A long prompt from another router shows only as a cache that fills. */
static bool may_have_unseen_prompt(const struct peer_sampler *sampler,
                                   const struct foreign_signs *signs)
{
    return signs->gauges->running > signs->request_count + 1 &&
           signs->gauges->kv_usage > sampler->kv_usage + SLIGHT_KV_GROWTH;
}

static bool sample_window(struct peer_sampler *sampler, const struct foreign_limits *limits,
                          const struct foreign_signs *signs, int64_t now_ms,
                          struct peer_sample *sample)
{
    /* A gap is counted as it ends, which may be a tick after its cause has gone. */
    bool is_void = is_disturbed(signs) || sampler->was_disturbed || sampler->began_ms == 0;
    sampler->was_disturbed = is_disturbed(signs);
    if (is_void) {
        begin(sampler, signs, now_ms);
        sampler->gauges_ms = 0;
        return false;
    }
    struct peer_window *window = &sampler->window;
    window->gaps.count += signs->gaps.count;
    window->gaps.total_ms += signs->gaps.total_ms;
    window->gaps.context_bytes += signs->gaps.context_bytes;
    window->batch_sum += batch_of(signs) * (double)signs->gaps.count;
    window->begun_bytes += signs->begun_bytes;
    window->went_idle |= signs->went_idle || !signs->has_requests;

    /* A window ends with a reading of the counters, if those still come. */
    int64_t age_ms = now_ms - sampler->began_ms;
    bool is_old = age_ms >= limits->stall_ms / 2;
    bool is_read = has_counters(signs) && signs->gauges_ms >= sampler->began_ms &&
                   signs->gauges_ms != sampler->gauges_ms;
    if (!is_read && !is_old && (has_counters(signs) || age_ms < limits->stall_ms / 10))
        return false;
    bool is_counted = is_read && sampler->gauges_ms != 0;
    bool has_sample = (is_counted && sample_counters(sampler, signs, sample)) ||
                      sample_streams(sampler, signs, now_ms, sample);
    bool is_enough = has_sample && (sample->source == PEER_STREAMS ||
                                    sample->busy_ms >= LEAST_STEPS * sample->step_ms);
    bool may_grow = signs->has_requests && (is_counted || !is_read);
    if (!is_enough && !is_old && may_grow && (window->gaps.count > 0 || !window->went_idle))
        return false;
    has_sample &= !(is_counted && may_have_unseen_prompt(sampler, signs));
    begin(sampler, signs, now_ms);
    return has_sample;
}

static bool sample_canary(const struct foreign_signs *signs, int64_t now_ms,
                          struct peer_sample *sample)
{
    /* The gauges may or may not count the canary itself. */
    const struct foreign_gauges *gauges = signs->gauges;
    if (signs->canary_ms == 0 || is_disturbed(signs) || (gauges && gauges->waiting > 1))
        return false;
    float time_ms = (float)(signs->canary_ms + SLIGHT_CANARY_MS);
    *sample = (struct peer_sample){PEER_CANARY, PEER_NO_RANK, now_ms - signs->canary_ms,
                                   .busy_ms = time_ms, .step_ms = time_ms};
    double others = fmax(signs->request_count, gauges ? gauges->running + gauges->waiting - 1 : 0);
    for (size_t kind = 0; kind < PEER_WORK_COUNT; kind++)
        sample->work[kind] = (float)(1 + others);
    return true;
}

bool peer_sampler_step(struct peer_sampler *sampler, struct peer_slowness *slowness,
                       const struct foreign_limits *limits, const struct foreign_signs *signs,
                       bool can_time_canary, int64_t now_ms)
{
    struct peer_sample sample;
    slowness->shows_load = signs->gauges;
    if (sample_window(sampler, limits, signs, now_ms, &sample))
        peer_slowness_take(slowness, &sample, limits->stall_ms, now_ms);
    if (sample_canary(signs, now_ms, &sample))
        peer_slowness_take(slowness, &sample, limits->stall_ms, now_ms);
    return can_time_canary && signs->reachable &&
           peer_slowness_take_canary_turn(slowness, !signs->has_requests, limits->stall_ms, now_ms);
}
