#include "router/attempt/suspect.h"

#include "common/base/clock.h"

uint64_t router_suspect_next_failure(const struct router_worker *worker)
{
    return worker->id << 32 | worker->admissions;
}

enum suspicion router_suspect_level(struct router_attempt *attempt)
{
    enum suspicion level = router_attempt_case(attempt).suspicion;
    if (attempt->ticket.alone)
        return MAX_OF(level, SUSPICION_ISOLATED);
    return MIN_OF(level, SUSPICION_WATCHED);
}

void router_suspect_clear(struct router_attempt *attempt)
{
    if (router_attempt_case(attempt).suspicion != SUSPICION_NONE)
        poison_forget(attempt->thread->shared->poison, router_attempt_hash(attempt));
}

void router_suspect_note(struct router_attempt *attempt, uint64_t failure, uint8_t flags,
                         struct router_outcome *outcome)
{
    struct poison_list *list = attempt->thread->shared->poison;
    int64_t now_ms = clock_now_ms();
    enum router_setback setback = outcome->setback;
    if (setback == ROUTER_GROUP_FAILED || setback == ROUTER_CUT || setback == ROUTER_SILENT)
        poison_note_failure(list, failure, now_ms);
    if (!(flags & WIRE_SUSPECT))
        return;
    if (outcome->token_count >= SUSPICION_TOKENS &&
        outcome->lasted_ms >= POISON_FORGIVEN_AFTER_MS) {
        router_suspect_clear(attempt);
        flags &= (uint8_t)~WIRE_FAILED_ALONE;
    }
    struct poison_case record =
        poison_charge(list, router_attempt_hash(attempt), failure, flags, now_ms);
    attempt->ticket.alone |= record.suspicion >= SUSPICION_ISOLATED;
    /*
     * Suspects travel together. One that is likely to fail again would take the rest down with it
     * before their turns. And only arriving one by one shows whose arrival brings on a kill.
     */
    attempt->ticket.apart |=
        attempt->ticket.alone &&
        ((flags & WIRE_FAILED_ALONE) || ((flags & WIRE_KILLED) && outcome->token_count == 0));
    outcome->is_dangerous =
        (flags & WIRE_FAILED_ALONE) && (record.is_likely || !(flags & (WIRE_KILLED | WIRE_LATE)));
}
