#include "router/fleet/suspicion/progress.h"

#define CHECK_MS 250
#define FLOWING_CHECK_MS 1000
#define OWN_GAP_STEPS 4
#define GUESSED_TOKEN_MS 20

static void count(_Atomic uint32_t *total, bool *counts, bool should_count)
{
    if (*counts != should_count)
        *total += should_count ? 1 : UINT32_MAX;
    *counts = should_count;
}

static void count_prompt(struct foreign_progress *progress, bool should_count, bool as_long)
{
    if (progress->counts_prompt != should_count)
        foreign_traffic_count_prompt(progress->traffic, progress->demand.prompt_bytes,
                                     should_count ? 1 : -1);
    progress->counts_prompt = should_count;
    count(&progress->traffic->long_prompts, &progress->counts_long_prompt, as_long);
}

void foreign_progress_start(struct foreign_progress *progress, struct foreign_traffic *traffic,
                            const struct foreign_limits *limits, struct foreign_demand demand,
                            int64_t now_ms)
{
    *progress = (struct foreign_progress){
        .traffic = traffic,
        .demand = demand,
        .silence = foreign_silence_begin(0, now_ms),
        .quick_ms = foreign_quick_ms(limits),
        .moved_ms = now_ms,
        .context_bytes = demand.prompt_bytes,
    };
    count_prompt(progress, true, foreign_prompt_is_long(limits, demand.prompt_bytes));
    if (!demand.streamed) {
        foreign_traffic_count_unstreamed(traffic, demand.max_tokens, 1);
        traffic->begun_bytes += demand.prompt_bytes;
        traffic->unstreamed_bytes += demand.prompt_bytes;
    }
    traffic->requests_with_choices += demand.has_choices;
    traffic->requests++;
}

void foreign_progress_stop(struct foreign_progress *progress)
{
    struct foreign_traffic *traffic = progress->traffic;
    if (!traffic)
        return;
    count_prompt(progress, false, false);
    count(&traffic->steady_streams, &progress->counts_steady, false);
    count(&traffic->flowing_streams, &progress->counts_flowing, false);
    count(&traffic->one_token_streams, &progress->counts_one_token, false);
    if (!progress->demand.streamed) {
        foreign_traffic_count_unstreamed(traffic, progress->demand.max_tokens, -1);
        traffic->unstreamed_bytes -= progress->context_bytes;
    }
    traffic->requests_with_choices -= progress->demand.has_choices;
    if (--traffic->requests == 0)
        traffic->went_idle = true;
    *progress = (struct foreign_progress){0};
}

static void count_early_event(struct foreign_progress *progress, int64_t now_ms)
{
    struct foreign_traffic *traffic = progress->traffic;
    bool is_first = ++progress->event_count == 1;
    bool is_steady = progress->demand.streamed && !progress->demand.may_go_quiet;
    if (is_first && progress->demand.streamed)
        traffic->begun_bytes += progress->demand.prompt_bytes;
    if (is_first)
        foreign_evidence_note_served(&traffic->evidence, progress->moved_ms,
                                     now_ms - progress->moved_ms <= progress->quick_ms);
    count(&traffic->steady_streams, &progress->counts_steady, is_steady);
    count(&traffic->one_token_streams, &progress->counts_one_token, is_steady && is_first);
}

/*
 * Events that come together are of one step, as with speculation. A gap in which the other streams
 * went on is this request's own: it was preempted, say, or its text was held back.
 */
static void count_gap(struct foreign_progress *progress, int64_t now_ms)
{
    struct foreign_traffic *traffic = progress->traffic;
    progress->context_bytes += FOREIGN_TOKEN_BYTES;
    uint64_t others = traffic->gap_count - progress->gaps_before;
    if (progress->event_count == 2 && now_ms > progress->moved_ms &&
        others <= OWN_GAP_STEPS * (uint64_t)traffic->steady_streams) {
        traffic->gap_total_ms += (uint64_t)(now_ms - progress->moved_ms);
        traffic->gap_context_bytes += progress->context_bytes;
        traffic->gap_count++;
    }
    progress->gaps_before = traffic->gap_count;
}

/* An engine's counters show the steps of an unstreamed request, whose context grows unseen. */
static void guess_context(struct foreign_progress *progress, int64_t now_ms)
{
    uint64_t tokens = (uint64_t)(now_ms - progress->moved_ms) / GUESSED_TOKEN_MS;
    if (progress->demand.max_tokens > 0)
        tokens = MIN_OF(tokens, progress->demand.max_tokens);
    uint64_t bytes = progress->demand.prompt_bytes + tokens * FOREIGN_TOKEN_BYTES;
    progress->traffic->unstreamed_bytes += bytes - progress->context_bytes;
    progress->context_bytes = bytes;
}

void foreign_progress_note(struct foreign_progress *progress, int64_t now_ms)
{
    struct foreign_traffic *traffic = progress->traffic;
    if (!traffic)
        return;
    /* Reading first keeps the threads from fighting over the line at every event. */
    if (!traffic->moved)
        traffic->moved = true;
    if (traffic->errors_in_a_row)
        traffic->errors_in_a_row = 0;
    if (progress->event_count > 0 && !traffic->decoded)
        traffic->decoded = true;
    if (progress->counts_steady)
        count_gap(progress, now_ms);
    if (progress->event_count < 2)
        count_early_event(progress, now_ms);
    if (progress->counts_prompt)
        count_prompt(progress, false, false);
    progress->moved_ms = now_ms;
}

void foreign_progress_error(struct foreign_progress *progress)
{
    if (progress->traffic)
        progress->traffic->errors_in_a_row++;
}

static enum foreign_finding step_silence(struct foreign_progress *progress,
                                         const struct foreign_limits *limits, int64_t now_ms)
{
    struct foreign_traffic *traffic = progress->traffic;
    struct foreign_silence *silence = &progress->silence;
    bool has_begun = progress->event_count > 0;
    if (silence->since_ms != progress->moved_ms || silence->has_begun != has_begun) {
        *silence = foreign_silence_begin(progress->event_count, progress->moved_ms);
        progress->is_reported = false;
    }
    enum foreign_finding finding =
        foreign_silence_step(silence, &progress->demand, &traffic->evidence, limits, now_ms);
    count(&traffic->flowing_streams, &progress->counts_flowing,
          has_begun && now_ms - progress->moved_ms < limits->stall_ms / 10);
    count_prompt(progress, silence->may_prefill || !has_begun,
                 silence->may_prefill &&
                     foreign_prompt_is_long(limits, progress->demand.prompt_bytes));
    return finding;
}

enum foreign_verdict foreign_progress_check(struct foreign_progress *progress,
                                            const struct foreign_limits *limits, int64_t now_ms)
{
    struct foreign_traffic *traffic = progress->traffic;
    if (!traffic)
        return FOREIGN_STAY;
    enum foreign_finding finding = step_silence(progress, limits, now_ms);
    if (!progress->demand.streamed)
        guess_context(progress, now_ms);
    if (finding == FOREIGN_IN_DOUBT)
        traffic->wants_canary = true;
    if (finding == FOREIGN_LEFT_BEHIND && !progress->is_reported) {
        progress->is_reported = true;
        traffic->wedged_count++;
    }
    if (limits->observe_only)
        return FOREIGN_STAY;

    /* The monitor has yet to hear of an event that ended the worker's silence just now. */
    const struct foreign_evidence *evidence = &traffic->evidence;
    if (evidence->stuck && !traffic->moved)
        return evidence->abandoned && now_ms - progress->moved_ms >= limits->abort_ms
                   ? FOREIGN_ABANDONED
                   : FOREIGN_STALLED;
    return finding >= FOREIGN_PASSED_OVER ? FOREIGN_WEDGED : FOREIGN_STAY;
}

int64_t foreign_progress_delay_ms(const struct foreign_progress *progress)
{
    return progress->counts_flowing ? MAX_OF(CHECK_MS, MIN_OF(progress->quick_ms, FLOWING_CHECK_MS))
                                    : CHECK_MS;
}
