#include "router/attempt/retry.h"

/* Another engine has answered with a 404 or the like. */
static bool lacks_route(const struct router_outcome *outcome)
{
    return outcome->kind != ROUTER_NATIVE && outcome->setback == ROUTER_OTHER_MODEL;
}

/* The worker has done nothing with the request. */
static bool is_refusal(const struct router_outcome *outcome)
{
    return outcome->setback == ROUTER_UNREACHABLE ||
           (outcome->setback == ROUTER_FULL && !outcome->is_hidden);
}

/* A Lockstep worker that hands a request back says why. The deadline and poison.h bound those. */
static bool is_fruitless(const struct router_outcome *outcome)
{
    if (outcome->kind == ROUTER_NATIVE)
        return outcome->setback == ROUTER_CUT || outcome->setback == ROUTER_SILENT ||
               outcome->setback == ROUTER_BAD_REPLY;
    return outcome->is_shown && !is_refusal(outcome);
}

/* An engine that dies says so in all its streams at once, so a first hidden error is a loss too. */
static bool is_loss(const struct router_outcome *outcome, uint32_t earlier_losses)
{
    if (outcome->kind != ROUTER_FOREIGN || outcome->setback == ROUTER_UNREACHABLE ||
        outcome->setback == ROUTER_FULL)
        return false;
    return outcome->error_status == 0 ||
           (outcome->is_hidden && (outcome->is_shown || earlier_losses == 0));
}

static struct router_history record(const struct router_outcome *outcome,
                                    struct router_history history,
                                    const struct router_situation *situation)
{
    if (outcome->token_count > 0)
        history.fruitless_count = 0;
    if (outcome->token_count >= ROUTER_TELLING_TOKENS)
        history.loss_count = 0;
    history.fruitless_count += is_fruitless(outcome);
    history.loss_count += is_loss(outcome, history.loss_count);

    bool is_relayed = outcome->kind != ROUTER_NATIVE && outcome->setback != ROUTER_UNREACHABLE &&
                      !lacks_route(outcome);
    history.relayed_count += is_relayed && !outcome->is_shown;

    if (outcome->was_accepted && (!history.is_resume || outcome->token_count > 0))
        history.deadline_ms = situation->now_ms + situation->resume_timeout_ms;
    else if (!outcome->was_accepted &&
             (is_fruitless(outcome) || (is_relayed && !outcome->is_shown)))
        history.deadline_ms += outcome->lasted_ms; /* that was no time spent waiting */
    history.is_resume |= outcome->was_accepted;
    history.vain_since_ms = 0;
    return history;
}

static struct router_decision take(enum router_step step)
{
    return (struct router_decision){.step = step};
}

static struct router_decision fail(enum router_dead_end dead_end)
{
    return (struct router_decision){.step = ROUTER_STEP_FAIL, .dead_end = dead_end};
}

static struct router_decision restart_on_budget(const struct router_situation *situation)
{
    if (!situation->has_budget)
        return fail(ROUTER_NO_BUDGET);
    return (struct router_decision){.step = ROUTER_STEP_RESTART, .spends_retry = true};
}

/* Tokens that nobody has seen are worth keeping, but not worth waiting for. */
static struct router_decision go_on(const struct router_outcome *outcome, bool can_resume,
                                    bool can_restart)
{
    if (outcome->is_shown)
        return outcome->obstacle ? fail(ROUTER_OBSTACLE) : take(ROUTER_STEP_RESUME);
    bool keeps_tokens = outcome->has_tokens && !outcome->obstacle && (can_resume || !can_restart);
    return take(keeps_tokens ? ROUTER_STEP_RESUME : ROUTER_STEP_RESTART);
}

/* Damaged weights have a fingerprint of their own, so only a restart may find sound ones. */
static struct router_decision after_bad_logits(const struct router_outcome *outcome,
                                               const struct router_situation *situation)
{
    bool can_resume = situation->to_resume.has_untried;
    bool can_restart = situation->to_restart.has_untried && !outcome->is_shown;
    if (situation->error_count >= ROUTER_MAX_ERRORS || !(can_resume || can_restart))
        return fail(ROUTER_NO_RETRY);
    return go_on(outcome, can_resume, can_restart);
}

static struct router_decision after_native(const struct router_outcome *outcome,
                                           const struct router_history *history,
                                           const struct router_situation *situation)
{
    if (outcome->setback == ROUTER_BAD_LOGITS)
        return after_bad_logits(outcome, situation);
    if (outcome->is_tainted && !outcome->is_shown)
        return take(ROUTER_STEP_RESTART);
    if (outcome->error_status != 0 && !history->is_resume)
        return restart_on_budget(situation);
    return go_on(outcome, situation->to_resume.has_any, situation->to_restart.has_any);
}

/*
 * The client can no longer try for itself, so this needs no budget. A second failure may have the
 * same cause as the first, and the pause keeps one dead engine from using up every attempt.
 */
static struct router_decision after_begun_foreign(const struct router_outcome *outcome,
                                                  const struct router_history *history,
                                                  const struct router_situation *situation)
{
    if (outcome->obstacle)
        return fail(ROUTER_OBSTACLE);
    if (history->loss_count >= ROUTER_MAX_LATE_LOSSES)
        return fail(ROUTER_NO_PROGRESS);
    bool is_in_doubt = history->fruitless_count > 1 || !situation->to_resume.has_untried;
    return take(is_in_doubt && !is_refusal(outcome) ? ROUTER_STEP_WAIT : ROUTER_STEP_RESUME);
}

/*
 * A refusal has cost nothing. Nor does it multiply the load to move once from an engine that is
 * then out of use. Any other retry must be affordable.
 */
static struct router_decision after_unbegun_relay(const struct router_outcome *outcome,
                                                  const struct router_history *before,
                                                  const struct router_history *history,
                                                  const struct router_situation *situation)
{
    if (outcome->setback == ROUTER_UNREACHABLE)
        return take(ROUTER_STEP_RESTART);
    if (lacks_route(outcome))
        return situation->has_other_model ? take(ROUTER_STEP_RESTART) : fail(ROUTER_NO_RETRY);
    if (!situation->is_repeatable || history->relayed_count >= ROUTER_MAX_ERRORS)
        return fail(ROUTER_NO_RETRY);
    if (outcome->setback == ROUTER_FULL)
        return situation->generates || situation->has_other ? take(ROUTER_STEP_RESTART)
                                                            : fail(ROUTER_NO_RETRY);
    if (outcome->error_status != 0 && !situation->to_restart.has_untried)
        return fail(ROUTER_NO_RETRY);
    if (history->loss_count == before->loss_count)
        return restart_on_budget(situation);
    return history->loss_count < ROUTER_MAX_EARLY_LOSSES ? take(ROUTER_STEP_RESTART)
                                                         : fail(ROUTER_NO_RETRY);
}

/* The kernel may kill a whole pod that runs out of memory, and then nobody is left to say why. */
static bool may_kill_workers(const struct router_outcome *outcome,
                             const struct router_history *history)
{
    return outcome->is_dangerous ||
           (outcome->kind == ROUTER_NATIVE && outcome->was_accepted &&
            outcome->setback == ROUTER_CUT && history->fruitless_count > 1);
}

struct router_decision router_retry_decide(const struct router_outcome *outcome,
                                           const struct router_history *history,
                                           const struct router_situation *situation)
{
    struct router_history after = record(outcome, *history, situation);
    struct router_decision decision;
    if (situation->is_poison)
        decision = fail(ROUTER_POISON);
    else if (after.fruitless_count >= situation->max_attempts)
        decision = fail(ROUTER_NO_PROGRESS);
    else if (outcome->kind == ROUTER_NATIVE)
        decision = after_native(outcome, &after, situation);
    else if (outcome->is_shown)
        decision = after_begun_foreign(outcome, &after, situation);
    else
        decision = after_unbegun_relay(outcome, history, &after, situation);
    decision.spares_last = may_kill_workers(outcome, &after);
    decision.history = after;
    return decision;
}

/*
 * Silence alone is no sign, since a sole worker's replacement may be pending, or loading behind a
 * closed port. It is one once other workers are ready and serve in the lost one's place.
 * A new request for a replaced model keeps its own short deadline, in case the model comes back.
 */
static bool is_in_vain(const struct router_outlook *outlook, const struct router_history *history)
{
    return !outlook->has_starter &&
           (outlook->wait == ROUTER_WAIT_WEIGHTS || outlook->wait == ROUTER_WAIT_MODEL ||
            outlook->wait == ROUTER_WAIT_SECOND_WORKER ||
            (outlook->wait == ROUTER_WAIT_REPLACED && history->is_resume));
}

static enum router_verdict judge(const struct router_standing *standing,
                                 const struct router_history *history)
{
    enum router_wait wait = standing->outlook.wait;
    if (standing->now_ms > history->deadline_ms)
        return ROUTER_VERDICT_TIMED_OUT;
    if (!standing->is_shown && standing->has_tokens && standing->outlook.has_substitute)
        return ROUTER_VERDICT_RESTART;
    if (!standing->is_shown && wait == ROUTER_WAIT_MODEL)
        return ROUTER_VERDICT_UNSERVED;
    if (history->vain_since_ms == 0 ||
        standing->now_ms - history->vain_since_ms < standing->return_timeout_ms)
        return ROUTER_VERDICT_WAIT;
    if (wait == ROUTER_WAIT_SECOND_WORKER)
        return ROUTER_VERDICT_TAKE_LAST;
    return standing->is_shown ? ROUTER_VERDICT_STRANDED : ROUTER_VERDICT_UNSERVED;
}

struct router_review router_retry_review(const struct router_standing *standing,
                                         const struct router_history *history)
{
    struct router_history after = *history;
    if (!is_in_vain(&standing->outlook, history))
        after.vain_since_ms = 0;
    else if (after.vain_since_ms == 0)
        after.vain_since_ms = standing->now_ms;
    return (struct router_review){judge(standing, &after), after};
}
