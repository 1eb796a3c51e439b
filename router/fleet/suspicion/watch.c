#include "router/fleet/suspicion/watch.h"

#include "common/base/macros.h"

/* A longer gap between steps shows that the router was not running, and does not count. */
#define MAX_GAP_MS 2000
/* Prompts that arrive later than this into a silence cannot be its cause. */
#define SIZING_MS 500
#define UNSEEN_TOKEN_MS 50
#define MAX_ALLOWANCE_MS 300000
#define TELLING_CANARY_FAILURES 2
/* An idle worker gets a canary once in so many stall timeouts. */
#define IDLE_STALL_TIMEOUTS 6

static void take_canary(struct foreign_watch *watch, enum foreign_canary_result result,
                        int64_t now_ms)
{
    if (result == FOREIGN_CANARY_NONE)
        return;
    /* Some engines answer 500 to a kind of request that their model does not serve. */
    if (result == FOREIGN_CANARY_FAILED && !watch->canary_has_passed && !watch->has_erred)
        result = FOREIGN_CANARY_UNSUPPORTED;
    watch->canary_has_passed |= result == FOREIGN_CANARY_PASSED;
    watch->canary_out = false;
    watch->canary_ended_ms = watch->proven_ms = now_ms;
    watch->canary_unsupported = result == FOREIGN_CANARY_UNSUPPORTED;
    if (result == FOREIGN_CANARY_FAILED) {
        watch->canary_failures++;
        watch->wants_canary = true;
    } else if (result != FOREIGN_CANARY_TURNED_AWAY) {
        watch->canary_failures = 0;
    }
    if (result == FOREIGN_CANARY_PASSED)
        watch->suspected = false;
}

static void reset_clock(struct foreign_watch *watch)
{
    watch->quiet_ms = watch->canary_quiet_ms = watch->allowance_ms = watch->sizing_ms = 0;
}

static void run_clock(struct foreign_watch *watch, const struct foreign_limits *limits,
                      const struct foreign_signs *signs, int64_t elapsed_ms)
{
    if (signs->has_work && !watch->had_work)
        watch->sizing_ms = 0;
    /* A silence that unstreamed requests explain can hide the start of a long prefill. */
    if (watch->sizing_ms <= SIZING_MS || signs->unseen_tokens > 0) {
        uint64_t needed_ms = signs->prompt_bytes * 1000 / (uint64_t)limits->prefill_bytes_per_s +
                             signs->unseen_tokens * UNSEEN_TOKEN_MS;
        int64_t allowance_ms = (int64_t)MIN_OF(needed_ms, MAX_ALLOWANCE_MS);
        /* Or each request that a wedged worker is still sent would excuse it anew. */
        if (!watch->stuck)
            watch->allowance_ms = MAX_OF(watch->allowance_ms, allowance_ms);
    }
    if (watch->had_work || watch->canary_out) {
        watch->quiet_ms += elapsed_ms;
        watch->sizing_ms += elapsed_ms;
        watch->canary_quiet_ms += elapsed_ms;
    }
    watch->had_work = signs->has_work;
}

static void judge(struct foreign_watch *watch, const struct foreign_limits *limits,
                  const struct foreign_signs *signs, int64_t now_ms)
{
    int64_t overdue_ms = watch->quiet_ms - watch->allowance_ms;
    watch->stuck = overdue_ms >= limits->stall_ms;
    /* A guess is good enough for moving requests, but not for ending them. */
    int64_t grace_ms = signs->is_uncapped ? MAX_ALLOWANCE_MS : watch->allowance_ms;
    watch->abandoned = watch->stuck && watch->quiet_ms - grace_ms >= limits->abort_ms;
    if (watch->stuck || watch->canary_failures >= TELLING_CANARY_FAILURES) {
        watch->suspected = true;
        watch->suspected_ms = now_ms;
    } else if (watch->canary_unsupported &&
               (signs->moved || now_ms - watch->suspected_ms >= limits->abort_ms)) {
        watch->suspected = false; /* only real requests can try it */
    }
}

static bool is_canary_due(const struct foreign_watch *watch, const struct foreign_limits *limits,
                          int64_t now_ms)
{
    /* An engine that recovers may have lost the requests that it had. */
    if (watch->canary_out)
        return watch->suspected && watch->canary_quiet_ms >= limits->stall_ms;
    if (now_ms - watch->proven_ms >= IDLE_STALL_TIMEOUTS * limits->stall_ms)
        return true;
    if (now_ms - watch->canary_ended_ms < limits->stall_ms / 10)
        return false;
    bool is_in_doubt = watch->suspected || watch->quiet_ms >= limits->stall_ms / 2 ||
                       watch->undelivered_ms >= limits->abort_ms / 2;
    return watch->wants_canary || (is_in_doubt && !watch->canary_unsupported);
}

static bool has_progressed(struct foreign_watch *watch, const struct foreign_limits *limits,
                           const struct foreign_signs *signs)
{
    bool has_delivered = signs->moved || signs->canary == FOREIGN_CANARY_PASSED;
    if (signs->moved)
        watch->canary_failures = 0;
    if (has_delivered)
        watch->has_erred = false;
    if (has_delivered || signs->has_queue || watch->canary_unsupported ||
        signs->canary == FOREIGN_CANARY_TURNED_AWAY)
        watch->undelivered_ms = 0;
    return has_delivered || (signs->counted && watch->undelivered_ms < limits->abort_ms);
}

bool foreign_watch_step(struct foreign_watch *watch, const struct foreign_limits *limits,
                        const struct foreign_signs *signs, int64_t now_ms)
{
    int64_t elapsed_ms = now_ms - watch->last_ms <= MAX_GAP_MS ? now_ms - watch->last_ms : 0;
    if (watch->had_work || watch->canary_out)
        watch->undelivered_ms += elapsed_ms;
    watch->wants_canary |= watch->last_ms == 0 || signs->erring;
    watch->has_erred |= signs->erring;
    watch->last_ms = now_ms;
    take_canary(watch, signs->canary, now_ms);

    bool moved = has_progressed(watch, limits, signs);
    bool is_past_testing = watch->canary_unsupported || !signs->reachable;
    if (moved)
        watch->proven_ms = now_ms;
    if (moved || (is_past_testing && !signs->has_work && !watch->canary_out)) {
        reset_clock(watch);
        watch->stuck = false;
        elapsed_ms = 0;
    }
    run_clock(watch, limits, signs, elapsed_ms);
    judge(watch, limits, signs, now_ms);

    if (!signs->reachable || !is_canary_due(watch, limits, now_ms))
        return false;
    watch->canary_out = true;
    watch->canary_quiet_ms = 0;
    watch->wants_canary = false;
    return true;
}
