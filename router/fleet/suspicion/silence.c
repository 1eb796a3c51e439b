#include "router/fleet/suspicion/silence.h"

/* For tokens that nothing shows. Few engines that anybody waits for are slower. */
#define SLOWEST_TOKEN_MS 200

/* One step's view. */
struct inquiry {
    struct foreign_silence *silence;
    const struct foreign_demand *demand;
    const struct foreign_evidence *evidence;
    const struct foreign_limits *limits;
    enum foreign_queue queue;
    bool is_decoding;
    bool is_excused;
    int64_t own_prefill_ms;
};

struct foreign_silence foreign_silence_begin(bool has_begun, int64_t since_ms)
{
    return (struct foreign_silence){
        .has_begun = has_begun,
        .since_ms = since_ms,
        .may_prefill = !has_begun,
        .last_ms = since_ms,
        .first_prefill_ms = -1,
        .excused_ms = since_ms,
    };
}

static bool shows_tokens(const struct foreign_demand *demand)
{
    return demand->streamed && !demand->may_go_quiet;
}

/* A stream that stopped together with a replica is that replica's, and in no other's queue. */
static enum foreign_queue find_queue(const struct foreign_silence *silence,
                                     const struct foreign_evidence *evidence,
                                     const struct foreign_limits *limits)
{
    int64_t later_ms = evidence->stopped_ms - silence->since_ms;
    bool stopped_together = later_ms >= -limits->stall_ms / 8 && later_ms <= limits->stall_ms / 5;
    return silence->has_begun && stopped_together ? FOREIGN_QUEUE_EMPTY : evidence->queue;
}

/*
 * SGLang decodes nothing while it has anything to prefill. If the engine does decode, only the
 * request's own replica can be held up, and only by a prompt that was there when it fell silent.
 */
static bool may_wait_for_prefill(const struct inquiry *inquiry)
{
    const struct foreign_silence *silence = inquiry->silence;
    int64_t prefill_ms = inquiry->evidence->prefill_ms;
    if (inquiry->is_decoding)
        prefill_ms = MIN_OF(prefill_ms, silence->first_prefill_ms);
    return prefill_ms > 0 && silence->quiet_ms < inquiry->limits->stall_ms + prefill_ms;
}

static void run_clocks(const struct inquiry *inquiry, int64_t elapsed_ms, int64_t now_ms)
{
    struct foreign_silence *silence = inquiry->silence;
    const struct foreign_evidence *evidence = inquiry->evidence;
    /* A queue that comes and goes holds no one request all the while. */
    silence->unexcused_ms += inquiry->is_excused ? -elapsed_ms : elapsed_ms;
    silence->unexcused_ms = MAX_OF(silence->unexcused_ms, 0);
    if (inquiry->is_excused)
        silence->excused_ms = now_ms;
    silence->absent_ms = evidence->holds_only_flowing ? silence->absent_ms + elapsed_ms : 0;
    /* Requests that are sent close together may reach the engine's queue in either order. */
    if (evidence->served_sent_ms > silence->since_ms + inquiry->limits->stall_ms / 2)
        silence->overtaken_ms += elapsed_ms;
    if (inquiry->is_decoding && inquiry->queue == FOREIGN_QUEUE_EMPTY)
        silence->running_ms += elapsed_ms;
}

/* The engine shows neither the end of an unstreamed request's prefill, nor a preemption. */
static void guess_prefill(const struct inquiry *inquiry)
{
    struct foreign_silence *silence = inquiry->silence;
    int64_t served_for_ms = inquiry->evidence->decoded_ms - silence->since_ms;
    if (!inquiry->demand->streamed)
        silence->may_prefill &= silence->running_ms <= inquiry->own_prefill_ms;
    else if (inquiry->queue == FOREIGN_QUEUE_IN_USE && shows_tokens(inquiry->demand))
        silence->may_prefill |= served_for_ms > inquiry->limits->stall_ms / 10;
}

/* A canary is worth sending once a verdict is near, and lacks only the proof. */
static enum foreign_finding weigh(bool is_near, bool is_due, bool is_proven)
{
    if (is_due && is_proven)
        return FOREIGN_LEFT_BEHIND;
    return is_near && !is_proven ? FOREIGN_IN_DOUBT : FOREIGN_IN_ORDER;
}

/* A stream shows each token, so its silence needs a reason. */
static enum foreign_finding judge_stream(const struct inquiry *inquiry)
{
    const struct foreign_silence *silence = inquiry->silence;
    const struct foreign_evidence *evidence = inquiry->evidence;
    int64_t stall_ms = inquiry->limits->stall_ms;
    bool has_gauges = inquiry->queue == FOREIGN_QUEUE_EMPTY;
    /* A server with no gauges may be loading a model, or be a proxy for several engines. */
    if (!shows_tokens(inquiry->demand) || inquiry->is_excused ||
        !(has_gauges || silence->has_begun))
        return FOREIGN_IN_ORDER;
    int64_t after_ms = MAX_OF(silence->excused_ms, silence->since_ms + stall_ms / 10);
    bool is_proven = evidence->quickly_served_sent_ms > after_ms ||
                     (has_gauges && silence->has_begun && evidence->decoded_ms > after_ms);
    int64_t own_ms = silence->may_prefill ? inquiry->own_prefill_ms : 0;
    int64_t spare_ms = MIN_OF(silence->quiet_ms - stall_ms, silence->unexcused_ms - stall_ms / 2);
    return weigh(spare_ms >= own_ms - stall_ms * 2 / 5, spare_ms >= own_ms, is_proven);
}

/* Whatever its kind, a request that the engine does not count is not being worked on. */
static enum foreign_finding judge_absence(const struct inquiry *inquiry, int64_t now_ms)
{
    const struct foreign_silence *silence = inquiry->silence;
    int64_t stall_ms = inquiry->limits->stall_ms;
    int64_t own_ms = silence->may_prefill ? inquiry->own_prefill_ms : 0;
    int64_t spare_ms = MIN_OF(silence->quiet_ms - stall_ms, silence->absent_ms - stall_ms * 4 / 5);
    return weigh(spare_ms >= own_ms - stall_ms * 2 / 5, spare_ms >= own_ms,
                 inquiry->evidence->quickly_served_sent_ms > now_ms - silence->absent_ms);
}

/* Where the gauges settle nothing, it still tells that later requests have long been served. */
static bool is_long_overtaken(const struct inquiry *inquiry)
{
    const struct foreign_silence *silence = inquiry->silence;
    const struct foreign_demand *demand = inquiry->demand;
    int64_t needed_ms = inquiry->own_prefill_ms;
    if (!shows_tokens(demand)) {
        if (demand->max_tokens == 0)
            return false;
        needed_ms += (int64_t)demand->max_tokens * SLOWEST_TOKEN_MS;
    }
    int64_t abort_ms = MAX_OF(inquiry->limits->abort_ms, inquiry->limits->stall_ms);
    return silence->quiet_ms >= abort_ms + needed_ms &&
           silence->overtaken_ms >= abort_ms / 2 + needed_ms;
}

enum foreign_finding foreign_silence_step(struct foreign_silence *silence,
                                          const struct foreign_demand *demand,
                                          const struct foreign_evidence *evidence,
                                          const struct foreign_limits *limits, int64_t now_ms)
{
    int64_t elapsed_ms = foreign_elapsed_ms(silence->last_ms, now_ms);
    silence->last_ms = now_ms;
    silence->quiet_ms += elapsed_ms;
    if (now_ms - evidence->gathered_ms > FOREIGN_MAX_GAP_MS)
        return FOREIGN_IN_ORDER;
    if (silence->first_prefill_ms < 0)
        silence->first_prefill_ms = evidence->prefill_ms;

    struct inquiry inquiry = {
        .silence = silence,
        .demand = demand,
        .evidence = evidence,
        .limits = limits,
        .queue = find_queue(silence, evidence, limits),
        .is_decoding = now_ms - evidence->decoded_ms <= limits->stall_ms / 4,
    };
    if (foreign_prompt_is_long(limits, demand->prompt_bytes))
        inquiry.own_prefill_ms = foreign_prefill_ms(limits, demand->prompt_bytes);
    inquiry.is_excused = inquiry.queue == FOREIGN_QUEUE_IN_USE || may_wait_for_prefill(&inquiry);
    silence->was_queued |= inquiry.queue == FOREIGN_QUEUE_IN_USE;
    run_clocks(&inquiry, elapsed_ms, now_ms);
    guess_prefill(&inquiry);

    enum foreign_finding of_stream = judge_stream(&inquiry);
    enum foreign_finding of_absence = judge_absence(&inquiry, now_ms);
    enum foreign_finding finding = MAX_OF(of_stream, of_absence);
    if (finding != FOREIGN_LEFT_BEHIND && is_long_overtaken(&inquiry))
        return silence->was_queued ? FOREIGN_PASSED_OVER : FOREIGN_LEFT_BEHIND;
    return finding;
}
