#include "worker/group/reloads.h"

#include "common/base/macros.h"

/* Enough for the longest delay. */
#define MAX_STRIKES 12

static void forgive(struct reloads *reloads, int64_t now_ms)
{
    if (reloads->ready_ms == 0)
        return;
    int64_t period_ms = RELOADS_FORGIVEN_AFTER * reloads->stall_timeout_ms;
    int64_t count = MIN_OF((now_ms - reloads->ready_ms) / period_ms, (int64_t)reloads->strikes);
    reloads->ready_ms += count * period_ms;
    reloads->strikes -= (uint32_t)count;
    if (reloads->strikes == 0)
        reloads->disputed_strikes = 0;
}

void reloads_note_ready(struct reloads *reloads, int64_t now_ms)
{
    if (reloads->ready_ms == 0)
        reloads->ready_ms = now_ms;
}

bool reloads_is_in_doubt(const struct reloads *reloads)
{
    return reloads->strikes > 0 && reloads->ready_ms == 0;
}

bool reloads_is_set_aside(const struct reloads *reloads)
{
    return reloads_is_in_doubt(reloads) && reloads->strikes >= RELOADS_STRIKES_TO_SET_ASIDE;
}

void reloads_strike(struct reloads *reloads, int64_t now_ms)
{
    forgive(reloads, now_ms);
    uint32_t least = reloads_is_in_doubt(reloads) ? RELOADS_STRIKES_TO_SET_ASIDE : 1;
    reloads->strikes = MIN_OF(MAX_OF(reloads->strikes + 1, least), MAX_STRIKES);
    reloads->disputed_strikes += reloads_is_disputed(reloads, now_ms);
    reloads->struck_ms = now_ms;
    reloads->ready_ms = 0;
}

int64_t reloads_due_ms(const struct reloads *reloads)
{
    if (reloads->strikes < RELOADS_STRIKES_TO_SET_ASIDE)
        return reloads->struck_ms;
    int64_t delay = RELOADS_FIRST_DELAY << (reloads->strikes - RELOADS_STRIKES_TO_SET_ASIDE);
    int64_t due_ms =
        reloads->struck_ms + MIN_OF(delay, RELOADS_MAX_DELAY) * reloads->stall_timeout_ms;
    /* Loading has not changed the answer, so it waits for the routers to change their minds. */
    bool is_futile = reloads->disputed_strikes >= RELOADS_MAX_DISPUTED;
    return is_futile ? MAX_OF(due_ms, reloads->disputed_until_ms) : due_ms;
}

bool reloads_dispute(struct reloads *reloads, uint64_t expected, int64_t now_ms)
{
    forgive(reloads, now_ms);
    if (!reloads_is_disputed(reloads, now_ms) && reloads->disputed_strikes >= RELOADS_MAX_DISPUTED)
        return false;
    reloads->expected = expected;
    reloads->disputed_until_ms = now_ms + RELOADS_DISPUTE_HOLDS * reloads->stall_timeout_ms;
    return true;
}

bool reloads_is_disputed(const struct reloads *reloads, int64_t now_ms)
{
    return now_ms < reloads->disputed_until_ms;
}

void reloads_settle_dispute(struct reloads *reloads)
{
    reloads->expected = 0;
    reloads->disputed_until_ms = 0;
}
