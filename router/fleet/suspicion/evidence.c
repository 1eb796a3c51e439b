#include "router/fleet/suspicion/evidence.h"

/* An engine preempts when its KV cache is full. That frees some, and a reading may miss the peak.
 */
#define ROOMY_KV_USAGE 0.75

static void note_decoding(struct foreign_evidence *evidence, int64_t since_ms)
{
    if (since_ms > evidence->decoded_ms)
        evidence->decoded_ms = since_ms;
}

static void take_reading(struct foreign_evidence *evidence, struct foreign_gathering *gathering,
                         const struct foreign_gauges *gauges, int64_t read_ms)
{
    if (gauges->decoding != gathering->decoding) {
        note_decoding(evidence, gathering->gauges_ms);
        evidence->batch_ms = gathering->gauges_ms;
    }
    for (size_t i = 0; i < gauges->replica_count; i++) {
        const struct foreign_replica *replica = &gauges->replicas[i];
        if (gathering->gauges_ms == 0 || replica->activity != gathering->replicas[i].activity ||
            replica->running + replica->waiting == 0)
            gathering->replicas[i].moved_ms = read_ms;
        gathering->replicas[i].activity = replica->activity;
    }
    /* Its count of preemptions is no use: vLLM adds one only when the request runs again. */
    if (!gauges->never_preempts && (gauges->kv_usage < 0 || gauges->kv_usage > ROOMY_KV_USAGE))
        evidence->roomy_ms = 0;
    else if (evidence->roomy_ms == 0)
        evidence->roomy_ms = read_ms;
    gathering->decoding = gauges->decoding;
    gathering->gauges_ms = read_ms;
}

/* The gauges of a data-parallel replica that hangs stay as they were, so they are left out. */
static void count_requests(struct foreign_evidence *evidence,
                           const struct foreign_gathering *gathering,
                           const struct foreign_limits *limits, const struct foreign_signs *signs)
{
    const struct foreign_gauges *gauges = signs->gauges;
    double running = gauges->running;
    double waiting = gauges->waiting;
    int64_t stopped_ms = 0;
    for (size_t i = 0; gauges->replica_count > 1 && i < gauges->replica_count; i++) {
        int64_t moved_ms = gathering->replicas[i].moved_ms;
        if (!gauges->is_live || gathering->gauges_ms - moved_ms < foreign_recent_ms(limits))
            continue;
        stopped_ms = MAX_OF(stopped_ms, moved_ms);
        if (evidence->prefill_ms == 0) {
            running -= gauges->replicas[i].running;
            waiting -= gauges->replicas[i].waiting;
        }
    }
    evidence->stopped_ms = stopped_ms;
    evidence->has_replicas = gauges->replica_count > 1;
    evidence->queue = waiting > 0 ? FOREIGN_QUEUE_IN_USE : FOREIGN_QUEUE_EMPTY;
    /* A replica counts a request only once the step is over in which it arrived. */
    bool may_lag = evidence->has_replicas && evidence->prefill_ms > 0;
    evidence->runs_unseen = running > signs->flowing_count;
    evidence->holds_only_flowing = !may_lag && waiting <= 0 && !evidence->runs_unseen;
}

void foreign_evidence_gather(struct foreign_evidence *evidence, struct foreign_gathering *gathering,
                             const struct foreign_watch *watch, const struct foreign_limits *limits,
                             const struct foreign_signs *signs, int64_t now_ms)
{
    evidence->stuck = watch->stuck;
    evidence->abandoned = watch->abandoned;
    evidence->one_token_count = signs->one_token_count;
    if (signs->canary == FOREIGN_CANARY_PASSED)
        foreign_evidence_note_served(evidence, gathering->canary_sent_ms,
                                     now_ms - gathering->canary_sent_ms <=
                                         foreign_quick_ms(limits));
    gathering->canary_sent_ms = watch->canary_sent_ms;
    evidence->prefill_ms = foreign_watch_prefill_ms(limits, signs);
    if (signs->decoded)
        note_decoding(evidence, evidence->gathered_ms);
    if (!signs->gauges)
        gathering->gauges_ms = 0;
    else if (signs->gauges_ms != gathering->gauges_ms)
        take_reading(evidence, gathering, signs->gauges, signs->gauges_ms);

    if (signs->gauges && now_ms - signs->gauges_ms <= foreign_recent_ms(limits)) {
        count_requests(evidence, gathering, limits, signs);
    } else {
        evidence->queue = FOREIGN_QUEUE_UNKNOWN;
        evidence->holds_only_flowing = false;
        evidence->stopped_ms = evidence->roomy_ms = 0;
    }
    evidence->gathered_ms = now_ms;
}

void foreign_evidence_note_served(struct foreign_evidence *evidence, int64_t sent_ms,
                                  bool was_quick)
{
    /* A race can leave the earlier of two times, which only delays a verdict. */
    if (sent_ms > evidence->served_sent_ms)
        evidence->served_sent_ms = sent_ms;
    if (was_quick && sent_ms > evidence->quickly_served_sent_ms)
        evidence->quickly_served_sent_ms = sent_ms;
}
