#include "router/fleet/suspicion/progress.h"

#define CHECK_MS 250
#define FLOWING_CHECK_MS 1000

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
    };
    count_prompt(progress, true, foreign_prompt_is_long(limits, demand.prompt_bytes));
    if (!demand.streamed)
        foreign_traffic_count_unstreamed(traffic, demand.max_tokens, 1);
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
    if (!progress->demand.streamed)
        foreign_traffic_count_unstreamed(traffic, progress->demand.max_tokens, -1);
    traffic->requests--;
    *progress = (struct foreign_progress){0};
}

static void count_early_event(struct foreign_progress *progress, int64_t now_ms)
{
    struct foreign_traffic *traffic = progress->traffic;
    bool is_first = ++progress->event_count == 1;
    bool is_steady = progress->demand.streamed && !progress->demand.may_go_quiet;
    if (is_first)
        foreign_evidence_note_served(&traffic->evidence, progress->moved_ms,
                                     now_ms - progress->moved_ms <= progress->quick_ms);
    count(&traffic->steady_streams, &progress->counts_steady, is_steady);
    count(&traffic->one_token_streams, &progress->counts_one_token, is_steady && is_first);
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
