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
    bool stopped_with_replica;
    bool is_excused;
    int64_t own_prefill_ms;
};

struct foreign_silence foreign_silence_begin(uint32_t event_count, int64_t since_ms)
{
    return (struct foreign_silence){
        .has_begun = event_count > 0,
        .has_one_token = event_count == 1,
        .since_ms = since_ms,
        .may_prefill = event_count == 0,
        .last_ms = since_ms,
        .excused_ms = since_ms,
        .lined_up_ms = since_ms,
    };
}

static bool shows_tokens(const struct foreign_demand *demand)
{
    return demand->streamed && !demand->may_go_quiet;
}

static bool stopped_with_replica(const struct foreign_silence *silence,
                                 const struct foreign_evidence *evidence,
                                 const struct foreign_limits *limits)
{
    int64_t later_ms = evidence->stopped_ms - silence->since_ms;
    return silence->has_begun && later_ms >= -limits->stall_ms / 8 &&
           later_ms <= limits->stall_ms / 5;
}

/* One token is not enough, as a prefill on another machine may have sent that. */
static bool keeps_its_place(const struct inquiry *inquiry)
{
    const struct foreign_silence *silence = inquiry->silence;
    int64_t roomy_ms = inquiry->evidence->roomy_ms;
    return silence->has_begun && !silence->has_one_token && !inquiry->demand->has_choices &&
           !inquiry->evidence->has_replicas && roomy_ms != 0 && roomy_ms <= silence->since_ms;
}

/* Such a stream has a share in every step that decodes, whatever else the engine has to do. */
static bool is_skipped(const struct inquiry *inquiry)
{
    return keeps_its_place(inquiry) && shows_tokens(inquiry->demand) &&
           inquiry->evidence->batch_ms >
               inquiry->silence->since_ms + inquiry->limits->stall_ms / 10;
}

/* A request that has long been in no queue is not in one that has only just formed. */
static bool may_be_queued(const struct inquiry *inquiry, int64_t elapsed_ms)
{
    struct foreign_silence *silence = inquiry->silence;
    int64_t stall_ms = inquiry->limits->stall_ms;
    bool is_in_use = inquiry->queue == FOREIGN_QUEUE_IN_USE;
    silence->was_queued |= is_in_use;
    silence->queued_ms = is_in_use ? silence->queued_ms + elapsed_ms : 0;
    silence->unqueued_ms = is_in_use ? 0 : silence->unqueued_ms + elapsed_ms;
    bool was_long_out = MIN_OF(silence->running_ms, silence->unexcused_ms) >= stall_ms / 2 &&
                        inquiry->is_decoding && !inquiry->evidence->has_replicas;
    return is_in_use && (!was_long_out || silence->queued_ms > stall_ms / 3);
}

/*
 * SGLang decodes nothing while it has anything to prefill, so each long prompt adds its time. But a
 * prompt that arrives late is no excuse if the engine decodes, unless another replica does that.
 */
static bool may_wait_for_prefill(const struct inquiry *inquiry, bool is_first_step)
{
    struct foreign_silence *silence = inquiry->silence;
    const struct foreign_evidence *evidence = inquiry->evidence;
    int64_t prefill_ms = evidence->prefill_ms;
    bool may_be_new_cause = is_first_step || !inquiry->is_decoding ||
                            (evidence->has_replicas && !inquiry->stopped_with_replica);
    if (may_be_new_cause && prefill_ms > silence->prefill_ms)
        silence->allowance_ms = MIN_OF(silence->allowance_ms + prefill_ms - silence->prefill_ms,
                                       FOREIGN_MAX_ALLOWANCE_MS);
    silence->prefill_ms = may_be_new_cause ? prefill_ms : MIN_OF(prefill_ms, silence->prefill_ms);
    if (silence->prefill_ms > 0 &&
        silence->quiet_ms < inquiry->limits->stall_ms + silence->allowance_ms)
        return true;
    /* With no gauges, a run of short prefills shows only in streams that stop after one token. */
    return inquiry->queue == FOREIGN_QUEUE_UNKNOWN && !inquiry->is_decoding &&
           evidence->one_token_count > silence->has_one_token;
}

/* Whether the engine has begun a later request, and is now doing what would move this one too. */
static bool is_overtaken(const struct inquiry *inquiry, int64_t now_ms)
{
    const struct foreign_evidence *evidence = inquiry->evidence;
    int64_t stall_ms = inquiry->limits->stall_ms;
    /* Requests that are sent close together may reach the engine's queue in either order. */
    if (evidence->served_sent_ms <= inquiry->silence->lined_up_ms + stall_ms / 2)
        return false;
    /* Each replica has a queue of its own, and a busy engine is slow with unseen tokens. */
    if ((evidence->has_replicas || !shows_tokens(inquiry->demand)) &&
        (inquiry->queue == FOREIGN_QUEUE_IN_USE || evidence->prefill_ms > 0))
        return false;
    return inquiry->is_decoding || now_ms - evidence->quickly_served_sent_ms <= stall_ms;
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
    /* A stream that prefills have paused may be preempted as they end. */
    if (silence->has_begun && inquiry->is_excused && !inquiry->is_decoding)
        silence->lined_up_ms = now_ms;
    if (is_overtaken(inquiry, now_ms))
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
    else if (inquiry->queue == FOREIGN_QUEUE_IN_USE && shows_tokens(inquiry->demand) &&
             !keeps_its_place(inquiry))
        silence->may_prefill |= served_for_ms > inquiry->limits->stall_ms / 10;
    else if (silence->has_begun &&
             silence->unqueued_ms > inquiry->own_prefill_ms + inquiry->limits->stall_ms)
        silence->may_prefill = false;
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
    bool has_gauges = inquiry->queue != FOREIGN_QUEUE_UNKNOWN;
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
    bool is_first_step = silence->last_ms == silence->since_ms;
    silence->last_ms = now_ms;
    silence->quiet_ms += elapsed_ms;
    if (now_ms - evidence->gathered_ms > FOREIGN_MAX_GAP_MS)
        return FOREIGN_IN_ORDER;

    struct inquiry inquiry = {
        .silence = silence,
        .demand = demand,
        .evidence = evidence,
        .limits = limits,
        .queue = evidence->queue,
        .is_decoding = now_ms - evidence->decoded_ms <= foreign_recent_ms(limits),
        .stopped_with_replica = stopped_with_replica(silence, evidence, limits),
    };
    /* It is then that replica's, and in no other's queue. */
    if (inquiry.stopped_with_replica)
        inquiry.queue = FOREIGN_QUEUE_EMPTY;
    if (foreign_prompt_is_long(limits, demand->prompt_bytes))
        inquiry.own_prefill_ms = foreign_prefill_ms(limits, demand->prompt_bytes);
    inquiry.is_excused = may_be_queued(&inquiry, elapsed_ms);
    inquiry.is_excused |= may_wait_for_prefill(&inquiry, is_first_step);
    bool had_excuse = inquiry.is_excused;
    inquiry.is_excused &= !is_skipped(&inquiry);
    run_clocks(&inquiry, elapsed_ms, now_ms);
    guess_prefill(&inquiry);

    enum foreign_finding of_stream = judge_stream(&inquiry);
    enum foreign_finding of_absence = judge_absence(&inquiry, now_ms);
    enum foreign_finding finding = MAX_OF(of_stream, of_absence);
    /* An engine that serves by priority may preempt with room to spare. */
    if (finding == FOREIGN_LEFT_BEHIND && had_excuse && !inquiry.is_excused &&
        inquiry.queue == FOREIGN_QUEUE_IN_USE)
        return FOREIGN_PASSED_OVER;
    if (finding != FOREIGN_LEFT_BEHIND && is_long_overtaken(&inquiry))
        return silence->was_queued ? FOREIGN_PASSED_OVER : FOREIGN_LEFT_BEHIND;
    return finding;
}
