#include "router/attempt/retry.h"

#include "common/base/macros.h"
#include "common/base/random.h"
#include "tests/support/unit.h"

#define SEEDS 20000
#define ANSWER_TOKENS 100
#define QUEUE_TIMEOUT_MS 30000
#define RESUME_TIMEOUT_MS 600000
#define RETURN_TIMEOUT_MS 10000
#define REVIEW_MS 500
#define MAX_ATTEMPTS 10

/* One request's life, with what the simulation has seen of it beside what the router knows. */
struct life {
    struct random random;
    struct router_history history;
    struct router_situation situation;
    bool is_streamed;
    const char *obstacle;

    size_t held_tokens;
    size_t shown_tokens;
    size_t sent_count; /* attempts that reached a worker */
    size_t spent_retries;
};

static bool chance(struct life *life, uint32_t percent)
{
    return random_below(&life->random, 100) < percent;
}

static struct life begin_life(uint64_t seed)
{
    struct life life = {
        .random = {.seed = seed},
        .history = {.deadline_ms = QUEUE_TIMEOUT_MS},
        .situation = {.resume_timeout_ms = RESUME_TIMEOUT_MS,
                      .max_attempts = MAX_ATTEMPTS,
                      .is_repeatable = true,
                      .generates = true},
    };
    life.is_streamed = chance(&life, 70);
    return life;
}

static void shuffle_fleet(struct life *life)
{
    struct router_situation *situation = &life->situation;
    situation->to_restart.has_any = chance(life, 80);
    situation->to_restart.has_untried = situation->to_restart.has_any && chance(life, 80);
    situation->to_resume.has_any = situation->to_restart.has_any && chance(life, 70);
    situation->to_resume.has_untried =
        situation->to_resume.has_any && situation->to_restart.has_untried;
    situation->has_other = situation->to_restart.has_any && chance(life, 80);
    situation->has_budget = chance(life, 80);
}

/* Only progress buys more time to wait, and time on a worker is not taken from it. */
static void check_deadline(const struct life *life, const struct router_outcome *outcome,
                           int64_t deadline_ms)
{
    int64_t kept_ms = life->history.deadline_ms + outcome->lasted_ms;
    if (outcome->token_count == 0 && (life->history.is_resume || !outcome->was_accepted))
        assert_true(deadline_ms <= kept_ms);
    if (outcome->setback == ROUTER_CUT && !outcome->was_accepted)
        assert_int_equal(deadline_ms, kept_ms);
}

/* Whether another attempt would be harmful, or could only fail as this one did. */
static bool must_end(const struct life *life, const struct router_outcome *outcome)
{
    const struct router_situation *situation = &life->situation;
    bool has_untried =
        (outcome->is_shown ? situation->to_resume : situation->to_restart).has_untried;
    if (situation->is_poison)
        return true;
    if (outcome->setback == ROUTER_BAD_LOGITS)
        return !has_untried || situation->error_count >= ROUTER_MAX_ERRORS;
    if (outcome->kind == ROUTER_NATIVE || outcome->is_shown)
        return false;
    if (outcome->setback == ROUTER_FULL)
        return !situation->generates && !situation->has_other;
    return outcome->setback == ROUTER_BAD_REPLY && !has_untried;
}

/* An attempt makes so many tokens and then fails. Checks what must hold of every decision. */
static struct router_decision suffer(struct life *life, struct router_outcome outcome)
{
    /* An unstreamed answer from another engine comes whole or not at all. */
    if (outcome.kind != ROUTER_NATIVE && !life->is_streamed)
        outcome.token_count = 0;
    life->held_tokens += outcome.token_count;
    life->shown_tokens += life->is_streamed ? outcome.token_count : 0;
    life->sent_count += outcome.setback != ROUTER_UNREACHABLE;
    life->situation.error_count += outcome.setback == ROUTER_BAD_LOGITS;
    outcome.lasted_ms = 1 + random_below(&life->random, 20000);
    life->situation.now_ms += outcome.lasted_ms;
    outcome.was_accepted |= outcome.token_count > 0;
    outcome.has_tokens = life->held_tokens > 0;
    outcome.is_shown = life->shown_tokens > 0;
    outcome.obstacle = life->obstacle;

    struct router_decision decision =
        router_retry_decide(&outcome, &life->history, &life->situation);
    bool resumes = decision.step == ROUTER_STEP_RESUME || decision.step == ROUTER_STEP_WAIT;
    assert_false(decision.step == ROUTER_STEP_RESTART && outcome.is_shown);
    assert_false(resumes && (outcome.obstacle || !outcome.has_tokens));
    assert_false(decision.spends_retry && (!life->situation.has_budget || outcome.is_shown));
    assert_false(resumes && !outcome.is_shown && !life->situation.to_resume.has_any &&
                 life->situation.to_restart.has_any);
    assert_true(decision.step == ROUTER_STEP_FAIL || !must_end(life, &outcome));
    check_deadline(life, &outcome, decision.history.deadline_ms);

    life->history = decision.history;
    life->spent_retries += decision.spends_retry;
    if (decision.step == ROUTER_STEP_RESTART)
        life->held_tokens = 0;
    return decision;
}

static struct router_outcome any_outcome(struct life *life, enum router_attempt_kind kind)
{
    static const enum router_setback relayed[] = {ROUTER_FULL,      ROUTER_UNREACHABLE,
                                                  ROUTER_CUT,       ROUTER_SILENT,
                                                  ROUTER_BAD_REPLY, ROUTER_STALLED};
    struct router_outcome outcome = {.kind = kind};
    outcome.setback = kind == ROUTER_NATIVE
                          ? (enum router_setback)random_below(&life->random, ROUTER_SETBACK_COUNT)
                          : relayed[random_below(&life->random, COUNT_OF(relayed))];
    bool is_refusal = outcome.setback == ROUTER_FULL || outcome.setback == ROUTER_UNREACHABLE;
    if (!is_refusal && chance(life, 40))
        outcome.token_count = 1 + random_below(&life->random, 8);
    if (outcome.setback == ROUTER_BAD_REPLY && kind != ROUTER_NATIVE) {
        outcome.error_status = 500;
        outcome.is_hidden = outcome.token_count > 0 || chance(life, 50);
    }
    if (kind == ROUTER_NATIVE && !is_refusal && outcome.token_count == 0) {
        outcome.was_accepted = chance(life, 50);
        outcome.error_status =
            outcome.setback == ROUTER_BAD_REPLY && !outcome.was_accepted ? 500 : 0;
    }
    return outcome;
}

TEST(whatever_fails_every_request_ends_and_no_token_is_repeated)
{
    size_t step_counts[ROUTER_STEP_FAIL + 1] = {0};
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        struct life life = begin_life(seed);
        life.obstacle = chance(&life, 20) ? "it cannot be continued" : NULL;
        life.situation.generates = life.is_streamed || chance(&life, 70);
        enum router_attempt_kind kind = ROUTER_NATIVE;
        for (int attempt = 0; life.held_tokens < ANSWER_TOKENS; attempt++) {
            assert_true(attempt < 10 * ANSWER_TOKENS);
            if (life.held_tokens == 0)
                kind = chance(&life, 50) ? ROUTER_NATIVE : ROUTER_FOREIGN;
            shuffle_fleet(&life);
            life.situation.is_poison = kind == ROUTER_NATIVE && chance(&life, 2);
            enum router_step step = suffer(&life, any_outcome(&life, kind)).step;
            step_counts[step]++;
            if (step == ROUTER_STEP_FAIL || life.situation.now_ms > life.history.deadline_ms)
                break;
        }
    }
    for (size_t step = 0; step < COUNT_OF(step_counts); step++)
        assert_true(step_counts[step] > SEEDS / 10);
}

TEST(a_stream_that_keeps_moving_survives_any_number_of_losses)
{
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        struct life life = begin_life(seed);
        life.is_streamed = true;
        enum router_attempt_kind kind = chance(&life, 50) ? ROUTER_NATIVE : ROUTER_FOREIGN;
        while (life.held_tokens < ANSWER_TOKENS) {
            shuffle_fleet(&life);
            struct router_outcome loss = {kind, chance(&life, 50) ? ROUTER_CUT : ROUTER_SILENT,
                                          .token_count = ROUTER_TELLING_TOKENS};
            assert_int_not_equal(suffer(&life, loss).step, ROUTER_STEP_FAIL);
            assert_int_equal(life.history.deadline_ms, life.situation.now_ms + RESUME_TIMEOUT_MS);
            while (chance(&life, 50)) {
                struct router_outcome refusal = {
                    kind, chance(&life, 50) ? ROUTER_FULL : ROUTER_UNREACHABLE, .token_count = 0};
                assert_int_equal(suffer(&life, refusal).step, ROUTER_STEP_RESUME);
            }
        }
    }
}

TEST(a_request_that_kills_engines_does_not_tour_the_fleet)
{
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        struct life life = begin_life(seed);
        size_t death_count = 0;
        for (bool goes_on = true; goes_on;) {
            shuffle_fleet(&life);
            struct router_outcome outcome = {ROUTER_FOREIGN, ROUTER_UNREACHABLE, .token_count = 0};
            if (chance(&life, 70)) {
                outcome.setback = chance(&life, 50) ? ROUTER_CUT : ROUTER_STALLED;
                outcome.token_count = random_below(&life.random, ROUTER_TELLING_TOKENS);
                death_count++;
            }
            goes_on = suffer(&life, outcome).step != ROUTER_STEP_FAIL;
            assert_true(death_count <= (life.shown_tokens > 0 ? 3U : 2U));
        }
    }
}

TEST(the_first_engine_that_a_request_loses_costs_it_nothing)
{
    static const struct router_outcome losses[] = {
        {ROUTER_FOREIGN, ROUTER_CUT, .token_count = 0},
        {ROUTER_FOREIGN, ROUTER_STALLED, .token_count = 0},
        {ROUTER_FOREIGN, ROUTER_BAD_REPLY, 500, .is_hidden = true},
    };
    for (size_t i = 0; i < COUNT_OF(losses); i++) {
        struct life life = begin_life(0);
        life.situation.to_restart = (struct router_choices){.has_any = true, .has_untried = true};
        assert_int_equal(suffer(&life, losses[i]).step, ROUTER_STEP_RESTART);
        assert_int_equal(suffer(&life, losses[i]).step, ROUTER_STEP_FAIL);
    }
}

TEST(errors_are_retried_only_as_the_budget_allows)
{
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        struct life life = begin_life(seed);
        struct router_outcome error = {(enum router_attempt_kind)random_below(&life.random, 3),
                                       ROUTER_BAD_REPLY, .error_status = 500};
        do
            shuffle_fleet(&life);
        while (suffer(&life, error).step != ROUTER_STEP_FAIL);
        assert_int_equal(life.sent_count, life.spent_retries + 1);
        assert_true(life.sent_count <= (error.kind == ROUTER_NATIVE ? MAX_ATTEMPTS : 3U));
    }
}

TEST(a_request_that_may_change_something_reaches_one_worker)
{
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        struct life life = begin_life(seed);
        life.situation.is_repeatable = life.is_streamed = false;
        do
            shuffle_fleet(&life);
        while (suffer(&life, any_outcome(&life, ROUTER_FOREIGN)).step != ROUTER_STEP_FAIL);
        assert_int_equal(life.sent_count, 1);
    }
}

TEST(a_stream_does_not_go_straight_back_to_the_engine_that_failed_it)
{
    struct life life = begin_life(0);
    life.is_streamed = true;
    life.situation.to_resume = (struct router_choices){.has_any = true, .has_untried = true};
    struct router_outcome error = {ROUTER_FOREIGN, ROUTER_BAD_REPLY, 500, .is_hidden = true,
                                   .token_count = 20};
    assert_int_equal(suffer(&life, error).step, ROUTER_STEP_RESUME);
    life.situation.to_resume.has_untried = false;
    assert_int_equal(suffer(&life, error).step, ROUTER_STEP_WAIT);
}

TEST(a_request_with_no_model_tries_each_model_for_its_route_at_no_cost)
{
    struct life life = begin_life(0);
    struct router_outcome not_found = {ROUTER_FOREIGN, ROUTER_OTHER_MODEL, .error_status = 404};
    life.situation.has_other_model = true;
    for (int i = 0; i < 2 * ROUTER_MAX_ERRORS; i++)
        assert_int_equal(suffer(&life, not_found).step, ROUTER_STEP_RESTART);
    assert_int_equal(life.spent_retries + life.history.relayed_count + life.history.loss_count, 0);
    life.situation.has_other_model = false;
    assert_int_equal(suffer(&life, not_found).step, ROUTER_STEP_FAIL);
}

#define HOPEFUL_FLEETS 8 /* the first of these */

/* Each state of a fleet that has no worker for a request, and whether waiting in it is of use. */
static const struct {
    struct router_outlook outlook;
    bool has_hope;
} fleets[] = {
    {{ROUTER_WAIT_ROOM, false, false}, true},
    {{ROUTER_WAIT_PAUSE, false, false}, true},
    {{ROUTER_WAIT_ISOLATION, false, false}, true},
    {{ROUTER_WAIT_RETURN, false, false}, true},
    {{ROUTER_WAIT_LISTING, false, false}, true},
    {{ROUTER_WAIT_START, false, true}, true},
    {{ROUTER_WAIT_START, true, true}, true},
    {{ROUTER_WAIT_SECOND_WORKER, false, true}, true},
    {{ROUTER_WAIT_SECOND_WORKER, false, false}, false},
    {{ROUTER_WAIT_WEIGHTS, true, false}, false},
    {{ROUTER_WAIT_REPLACED, false, false}, false},
    {{ROUTER_WAIT_MODEL, false, false}, false},
};

/* A request with tokens waits while its fleet changes. Checks what must hold of every review. */
static enum router_verdict wait_until_verdict(struct life *life)
{
    struct router_standing standing = {1, RETURN_TIMEOUT_MS, .has_tokens = true,
                                       .is_shown = life->is_streamed};
    size_t kind_count = chance(life, 20) ? HOPEFUL_FLEETS : COUNT_OF(fleets);
    size_t fleet = random_below(&life->random, kind_count);
    for (int64_t hopeless_ms = 0;; standing.now_ms += REVIEW_MS) {
        if (chance(life, 5))
            fleet = random_below(&life->random, kind_count);
        standing.outlook = fleets[fleet].outlook;
        bool may_come_back =
            standing.outlook.wait == ROUTER_WAIT_REPLACED && !life->history.is_resume;
        hopeless_ms = fleets[fleet].has_hope || may_come_back ? 0 : hopeless_ms + REVIEW_MS;
        struct router_review review = router_retry_review(&standing, &life->history);
        enum router_verdict verdict = review.verdict;
        assert_int_equal(review.history.deadline_ms, life->history.deadline_ms);
        life->history = review.history;

        assert_int_equal(verdict == ROUTER_VERDICT_TIMED_OUT,
                         standing.now_ms > life->history.deadline_ms);
        if (verdict == ROUTER_VERDICT_TIMED_OUT)
            return verdict;
        assert_int_equal(verdict == ROUTER_VERDICT_RESTART,
                         !standing.is_shown && standing.outlook.has_substitute);
        assert_int_equal(verdict == ROUTER_VERDICT_UNSERVED,
                         !standing.is_shown && (standing.outlook.wait == ROUTER_WAIT_MODEL ||
                                                (standing.outlook.wait == ROUTER_WAIT_REPLACED &&
                                                 hopeless_ms > RETURN_TIMEOUT_MS)));
        assert_false(verdict == ROUTER_VERDICT_STRANDED &&
                     (!standing.is_shown || standing.outlook.wait == ROUTER_WAIT_SECOND_WORKER));
        if (verdict == ROUTER_VERDICT_STRANDED || verdict == ROUTER_VERDICT_TAKE_LAST)
            assert_true(hopeless_ms > RETURN_TIMEOUT_MS);
        if (verdict != ROUTER_VERDICT_WAIT)
            return verdict;
        assert_true(hopeless_ms <= RETURN_TIMEOUT_MS);
    }
}

TEST(a_wait_lasts_while_there_is_hope_and_little_longer)
{
    size_t verdict_counts[ROUTER_VERDICT_UNSERVED + 1] = {0};
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        struct life life = begin_life(seed);
        life.history.deadline_ms = 2 * QUEUE_TIMEOUT_MS;
        life.history.is_resume = life.is_streamed || chance(&life, 50);
        verdict_counts[wait_until_verdict(&life)]++;
    }
    for (size_t verdict = ROUTER_VERDICT_WAIT + 1; verdict < COUNT_OF(verdict_counts); verdict++)
        assert_true(verdict_counts[verdict] > SEEDS / 100);
}

TEST(each_lost_worker_is_given_the_whole_return_timeout)
{
    struct life life = begin_life(0);
    life.is_streamed = true;
    struct router_outcome loss = {ROUTER_NATIVE, ROUTER_CUT, .token_count = 1};
    for (int i = 0; i < 3; i++) {
        life.situation.now_ms += RETURN_TIMEOUT_MS;
        suffer(&life, loss);
        struct router_standing standing = {life.situation.now_ms,
                                           RETURN_TIMEOUT_MS,
                                           {ROUTER_WAIT_WEIGHTS, true, false},
                                           true,
                                           true};
        struct router_review review = router_retry_review(&standing, &life.history);
        assert_int_equal(review.verdict, ROUTER_VERDICT_WAIT);
        life.history = review.history;
    }
}

TEST(a_request_that_whole_workers_keep_dying_under_spares_the_last)
{
    struct router_outcome cut = {ROUTER_NATIVE, ROUTER_CUT, .was_accepted = true};
    struct router_situation situation = {.max_attempts = MAX_ATTEMPTS};
    struct router_decision first =
        router_retry_decide(&cut, &(struct router_history){0}, &situation);
    assert_false(first.spares_last);
    assert_true(router_retry_decide(&cut, &first.history, &situation).spares_last);
    cut.token_count = 1;
    assert_false(router_retry_decide(&cut, &first.history, &situation).spares_last);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_request_that_whole_workers_keep_dying_under_spares_the_last),
        cmocka_unit_test(whatever_fails_every_request_ends_and_no_token_is_repeated),
        cmocka_unit_test(a_stream_that_keeps_moving_survives_any_number_of_losses),
        cmocka_unit_test(a_request_that_kills_engines_does_not_tour_the_fleet),
        cmocka_unit_test(the_first_engine_that_a_request_loses_costs_it_nothing),
        cmocka_unit_test(errors_are_retried_only_as_the_budget_allows),
        cmocka_unit_test(a_request_that_may_change_something_reaches_one_worker),
        cmocka_unit_test(a_stream_does_not_go_straight_back_to_the_engine_that_failed_it),
        cmocka_unit_test(a_request_with_no_model_tries_each_model_for_its_route_at_no_cost),
        cmocka_unit_test(a_wait_lasts_while_there_is_hope_and_little_longer),
        cmocka_unit_test(each_lost_worker_is_given_the_whole_return_timeout),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
