#include "router/attempt/foreign_stay.h"

#include "common/base/clock.h"

/* By then the gauges have been read since the request arrived, and the reading judged. */
#define GAUGE_LAG_MS 500

/* An answer that is not streamed may be nearly done, and nothing shows it. */
static bool shows_progress(const struct router_attempt *attempt)
{
    return router_attempt_generates(attempt) && attempt->body.streamed;
}

/* Its answer need not move, so it does only if it will go on just as it would have here. */
static bool is_movable(const struct router_foreign *foreign)
{
    const struct foreign_continuation *continuation = foreign->stream.continuation;
    if (!foreign->is_shown)
        return !foreign->has_data && foreign->attempt->is_repeatable;
    if (!foreign->has_data)
        return !foreign_stream_obstacle(&foreign->stream, foreign->attempt);
    return continuation && foreign_continuation_extends_exactly(continuation);
}

void foreign_stay_review(struct router_foreign *foreign, const struct foreign_limits *limits)
{
    struct router_attempt *attempt = foreign->attempt;
    const struct router_worker *worker = attempt->ticket.worker;
    const struct foreign_evidence *evidence = &worker->traffic.evidence;
    int64_t stayed_ms = clock_now_ms() - foreign->started_ms;
    /* The part of a silence that the request's own prompt cannot explain. */
    int64_t waited_ms =
        stayed_ms - GAUGE_LAG_MS - foreign_prefill_ms(limits, http_body(attempt->exchange).length);
    bool has_queue = evidence->queue == FOREIGN_QUEUE_IN_USE;
    if (!shows_progress(attempt)) {
        if (!has_queue && (waited_ms > 0 || evidence->decoded_ms > foreign->started_ms))
            router_ticket_end_prompt(&attempt->ticket);
        return;
    }
    /* An engine that has stopped is the guard's matter. */
    if (!foreign->is_foreign || limits->observe_only || evidence->stuck || worker->suspected)
        return;
    bool is_silent = !foreign->has_data;
    if (is_silent && attempt->body.may_go_quiet)
        return;
    bool is_queued = is_silent && has_queue && waited_ms > 0;
    if (!is_queued && worker->slowdown <= 1)
        return;
    size_t shown = foreign_stream_shown(&foreign->stream);
    struct router_sighting seen = {
        .is_queued = is_queued,
        .may_be_running = evidence->runs_unseen,
        .is_movable = is_movable(foreign),
        .is_begun = foreign->is_shown,
        .stayed_ms = is_queued ? waited_ms : stayed_ms,
        .made_tokens = shown,
        .fresh_tokens = shown - MIN_OF(shown, foreign->shown_before),
    };
    attempt->hooks->reconsider(attempt, &seen);
}
