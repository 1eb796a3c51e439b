#include "router/fleet/suspicion/watch.h"

/* Prompts that arrive later than this into a silence cannot be its cause. */
#define SIZING_MS 600
/* Engines take short prompts into one step up to some 8,192 tokens. */
#define STEP_BYTES (32 * KIB)
#define UNSEEN_TOKEN_MS 50
#define TELLING_CANARY_FAILURES 2
/* An idle worker gets a canary once in so many stall timeouts. */
#define IDLE_STALL_TIMEOUTS 6

/* The signs, with what the gauges add to them. */
struct reading {
    bool has_work;
    bool has_queue;
    bool counted;           /* a counter has moved, */
    int64_t counted_age_ms; /* at most this long ago */
    bool is_uncapped;
    int64_t unseen_ms;
};

static struct reading read_signs(struct foreign_watch *watch, const struct foreign_limits *limits,
                                 const struct foreign_signs *signs, int64_t now_ms)
{
    const struct foreign_gauges *gauges = signs->gauges;
    struct reading reading = {.has_work = signs->has_requests};
    if (!gauges || !gauges->is_live) {
        reading.is_uncapped = signs->is_uncapped;
        reading.unseen_ms = (int64_t)signs->unseen_tokens * UNSEEN_TOKEN_MS;
    }
    /* SGLang's counters go on when its detokenizer hangs, and its /health knows. */
    if (gauges && signs->reachable && now_ms - signs->gauges_ms < limits->stall_ms) {
        reading.has_work |= gauges->running + gauges->waiting > 0;
        reading.has_queue = gauges->waiting > 0;
        reading.counted = watch->had_gauges && gauges->activity != watch->activity;
        /* llama.cpp answers only as a step ends, so a reading that was slow is news of now. */
        reading.counted_age_ms = now_ms - watch->gauges_ms;
        if (reading.counted_age_ms > limits->stall_ms / 4)
            reading.counted_age_ms = 0;
    }
    watch->had_gauges = gauges != NULL;
    watch->activity = gauges ? gauges->activity : 0;
    watch->gauges_ms = signs->gauges_ms;
    return reading;
}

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

int64_t foreign_watch_prefill_ms(const struct foreign_limits *limits,
                                 const struct foreign_signs *signs)
{
    int64_t step_ms = foreign_prefill_ms(limits, MIN_OF(signs->prompt_bytes, STEP_BYTES));
    return signs->has_long_prompt || step_ms >= limits->stall_ms
               ? foreign_prefill_ms(limits, signs->prompt_bytes)
               : 0;
}

/* How long they may keep the engine from showing any progress at all. */
static int64_t silent_prefill_ms(const struct foreign_watch *watch,
                                 const struct foreign_limits *limits,
                                 const struct foreign_signs *signs)
{
    int64_t slowest_ms = foreign_watch_prefill_ms(limits, signs);
    if (watch->pace.bytes_per_s <= limits->prefill_bytes_per_s)
        return slowest_ms;
    /* Longer prompts than were measured are slower, so there must be time for twice as much. */
    int64_t twice_ms = (int64_t)signs->prompt_bytes * 2000 / watch->pace.bytes_per_s;
    return MIN_OF(MAX_OF(twice_ms - limits->stall_ms, 0), slowest_ms);
}

static void allow(struct foreign_clock *clock, int64_t prefill_ms, int64_t unseen_ms)
{
    if (clock->sizing_ms > SIZING_MS && !clock->stays_open)
        return;
    int64_t needed_ms = MIN_OF(prefill_ms + unseen_ms, FOREIGN_MAX_ALLOWANCE_MS);
    clock->allowance_ms = MAX_OF(clock->allowance_ms, needed_ms);
    /* A silence that unstreamed requests explain can hide the start of a long prefill. */
    clock->stays_open = unseen_ms > 0;
}

/* Such a stream would show whatever the engine decodes for anybody. */
static bool shows_every_step(const struct foreign_signs *signs, const struct reading *reading)
{
    return signs->has_steady_stream && !reading->has_queue;
}

static void size_allowances(struct foreign_watch *watch, const struct foreign_limits *limits,
                            const struct foreign_signs *signs, const struct reading *reading)
{
    if (reading->has_work && !watch->had_work)
        watch->stall.sizing_ms = watch->abort.sizing_ms = 0;
    /* Or each request that a wedged worker is still sent would excuse it anew. */
    if (!watch->stuck)
        allow(&watch->stall, silent_prefill_ms(watch, limits, signs),
              shows_every_step(signs, reading) ? 0 : reading->unseen_ms);
    watch->abort.stays_open = reading->unseen_ms > 0;
    if (watch->abort.quiet_ms - watch->abort.allowance_ms < limits->stall_ms)
        allow(&watch->abort, foreign_prefill_ms(limits, signs->prompt_bytes), reading->unseen_ms);
}

static void run_clocks(struct foreign_watch *watch, int64_t elapsed_ms)
{
    watch->stall.quiet_ms += elapsed_ms;
    watch->stall.sizing_ms += elapsed_ms;
    watch->abort.quiet_ms += elapsed_ms;
    watch->abort.sizing_ms += elapsed_ms;
    watch->canary_quiet_ms += elapsed_ms;
    watch->undelivered_ms += elapsed_ms;
}

/* The progress was made up to `age_ms` ago. */
static void reset_clocks(struct foreign_watch *watch, int64_t age_ms)
{
    watch->stall = (struct foreign_clock){.quiet_ms = MIN_OF(watch->stall.quiet_ms, age_ms)};
    watch->abort = (struct foreign_clock){0};
    watch->canary_quiet_ms = 0;
    watch->stuck = false;
}

static void take_progress(struct foreign_watch *watch, const struct foreign_limits *limits,
                          const struct foreign_signs *signs, const struct reading *reading,
                          int64_t now_ms)
{
    bool has_delivered = signs->moved || signs->canary == FOREIGN_CANARY_PASSED;
    if (signs->moved)
        watch->canary_failures = 0;
    if (has_delivered)
        watch->has_erred = false;
    if (has_delivered || reading->has_queue || watch->canary_unsupported ||
        signs->canary == FOREIGN_CANARY_TURNED_AWAY)
        watch->undelivered_ms = 0;

    bool is_past_testing = watch->canary_unsupported || !signs->reachable;
    if (has_delivered) {
        watch->proven_ms = now_ms;
        reset_clocks(watch, 0);
    } else if (reading->counted && watch->undelivered_ms < limits->abort_ms) {
        /* The first poll after a hang counts the tokens that came before it. */
        struct foreign_clock before = watch->stall;
        watch->proven_ms = now_ms;
        reset_clocks(watch, reading->counted_age_ms);
        if (before.quiet_ms <= reading->counted_age_ms && shows_every_step(signs, reading))
            watch->stall = before;
    } else if (is_past_testing && !reading->has_work && !watch->canary_out) {
        reset_clocks(watch, 0);
    }
}

static void judge(struct foreign_watch *watch, const struct foreign_limits *limits,
                  const struct foreign_signs *signs, const struct reading *reading, int64_t now_ms)
{
    watch->stuck = watch->stall.quiet_ms - watch->stall.allowance_ms >= limits->stall_ms;
    /* A guess is good enough for moving requests, but not for ending them. */
    int64_t grace_ms = reading->is_uncapped ? FOREIGN_MAX_ALLOWANCE_MS : watch->abort.allowance_ms;
    watch->abandoned = watch->stuck && watch->abort.quiet_ms - grace_ms >=
                                           MAX_OF(limits->abort_ms, limits->stall_ms);
    if (watch->stuck || watch->canary_failures >= TELLING_CANARY_FAILURES) {
        watch->suspected = true;
        watch->suspected_ms = now_ms;
    } else if (watch->canary_unsupported &&
               (signs->moved || now_ms - watch->suspected_ms >= limits->abort_ms)) {
        watch->suspected = false; /* only real requests can try it */
    }
}

static bool is_canary_due(const struct foreign_watch *watch, const struct foreign_limits *limits,
                          const struct foreign_signs *signs, int64_t now_ms)
{
    /* Only a quick answer shows that a request is left behind. The last may be lost as well. */
    if (signs->wants_canary && !watch->canary_unsupported &&
        now_ms - watch->canary_sent_ms > foreign_quick_ms(limits) &&
        (!watch->canary_out || watch->proven_ms > watch->canary_sent_ms))
        return true;
    /* An engine that recovers may have lost the requests that it had. */
    if (watch->canary_out)
        return watch->suspected && watch->canary_quiet_ms >= limits->stall_ms;
    if (now_ms - watch->proven_ms >= IDLE_STALL_TIMEOUTS * limits->stall_ms)
        return true;
    if (now_ms - watch->canary_ended_ms < limits->stall_ms / 10)
        return false;
    bool is_in_doubt = watch->suspected || watch->stall.quiet_ms >= limits->stall_ms / 2 ||
                       watch->undelivered_ms >= limits->abort_ms / 2;
    return watch->wants_canary || (is_in_doubt && !watch->canary_unsupported);
}

bool foreign_watch_step(struct foreign_watch *watch, const struct foreign_limits *limits,
                        const struct foreign_signs *signs, int64_t now_ms)
{
    struct reading reading = read_signs(watch, limits, signs, now_ms);
    if (watch->had_work || watch->canary_out)
        run_clocks(watch, foreign_elapsed_ms(watch->last_ms, now_ms));
    watch->wants_canary |= watch->last_ms == 0 || signs->erring;
    watch->has_erred |= signs->erring;
    watch->last_ms = now_ms;
    take_canary(watch, signs->canary, now_ms);
    foreign_pace_step(&watch->pace, limits, signs, watch->stall.quiet_ms);
    take_progress(watch, limits, signs, &reading, now_ms);
    size_allowances(watch, limits, signs, &reading);
    watch->had_work = reading.has_work;
    judge(watch, limits, signs, &reading, now_ms);

    if (!signs->reachable || !is_canary_due(watch, limits, signs, now_ms))
        return false;
    watch->canary_out = true;
    watch->canary_sent_ms = now_ms;
    watch->canary_quiet_ms = 0;
    watch->wants_canary = false;
    return true;
}
