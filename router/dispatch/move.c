#include "router/dispatch/move.h"

#include <math.h>

#include "common/base/macros.h"
#include "common/base/random.h"

#define SAMPLE_SIZE 16
#define MAX_DOUBLINGS 7
/* Prompt tokens that take as long as one decoded token. This suits a CPU; a GPU does more. */
#define PROMPT_TOKENS_PER_STEP 16
/* How fast a GPU computes a prompt. A slower worker would be worth a longer wait. */
#define PROMPT_TOKENS_PER_MS 4
#define LONGEST_CACHE_WAIT_MS 10000
/* An answer is expected to go on for as long again as it has, and at least for this many. */
#define LEAST_EXPECTED_TOKENS 256
/* How many times better than a slow worker another must be. */
#define LEAST_GAIN 1.5
/* A worker with fewer prompt tokens to compute will soon get to another request. */
#define SHORT_BACKLOG_TOKENS 1024
/* After so many times its patience, a queued request tries a worker that only used to be full. */
#define DOUBT_PATIENCES 8
/* And after so many, a changed answer is better than none. */
#define INEXACT_PATIENCES 20

static int64_t patience_ms(const struct router_stay *stay)
{
    return (int64_t)ROUTER_MOVE_PATIENCE_MS << MIN_OF(stay->move_count, MAX_DOUBLINGS);
}

/* Both costs are in a sound worker's decoding steps. A prompt in progress counts as half done. */
static bool is_worth_moving(const struct router_stay *stay)
{
    const struct router_demand *demand = &stay->demand;
    double made = (double)stay->seen.made_tokens / MAX_OF(demand->choice_count, 1);
    double rest = MAX_OF(made, LEAST_EXPECTED_TOKENS);
    if (demand->max_tokens != 0)
        rest = MIN_OF(rest, demand->max_tokens - made);
    double prefill =
        ((double)demand->prompt_tokens + (double)stay->seen.made_tokens) / PROMPT_TOKENS_PER_STEP;
    double work_here = rest + (stay->seen.fresh_tokens == 0 ? prefill / 2 : 0);
    return prefill + rest < work_here * stay->worker.slowdown;
}

enum router_urge router_move_judge(const struct router_stay *stay)
{
    if (stay->seen.is_queued && stay->now_ms > stay->deadline_ms)
        return ROUTER_URGE_TIME_OUT;
    if (!stay->seen.is_movable || stay->seen.stayed_ms < patience_ms(stay))
        return ROUTER_URGE_STAY;
    /* It waits for its cached prefix as long as another worker would take to compute that. */
    if (stay->seen.is_queued)
        return stay->seen.stayed_ms <
                       MIN_OF(stay->cached_tokens / PROMPT_TOKENS_PER_MS, LONGEST_CACHE_WAIT_MS)
                   ? ROUTER_URGE_STAY
                   : ROUTER_URGE_LEAVE_QUEUE;
    return stay->worker.slowdown > 1 && is_worth_moving(stay) ? ROUTER_URGE_LEAVE_SLOW
                                                              : ROUTER_URGE_STAY;
}

static bool has_waited(const struct router_stay *stay, double patiences)
{
    return stay->seen.is_queued &&
           (double)stay->seen.stayed_ms >= patiences * (double)patience_ms(stay);
}

static bool has_room(const struct router_stay *stay, const struct router_target *target)
{
    const struct router_load *load = &target->candidate.load;
    bool seems_full =
        target->full_at != 0 && router_policy_sequences(&target->candidate) >= target->full_at;
    return load->waiting == 0 && (!seems_full || has_waited(stay, DOUBT_PATIENCES)) &&
           load->prompt_tokens <
               MAX_OF(SHORT_BACKLOG_TOKENS, stay->worker.load.prompt_tokens / 2) &&
           target->booked_ms - stay->now_ms <=
               (int64_t)(ROUTER_MOVE_BURST - 1) * ROUTER_MOVE_INTERVAL_MS;
}

static bool is_better(const struct router_stay *stay, const struct router_target *target)
{
    const struct router_candidate *candidate = &target->candidate;
    if (!candidate->eligible || candidate->shunned || !has_room(stay, target) ||
        (target->is_inexact && !has_waited(stay, INEXACT_PATIENCES)))
        return false;
    /* A short wait for a sound worker is better than a slow one at once. */
    if (stay->seen.is_queued)
        return has_waited(stay, candidate->slowdown / MAX_OF(stay->worker.slowdown, 1));
    return candidate->slowdown <= 1 &&
           LEAST_GAIN * router_policy_cost(candidate) <= router_policy_cost(&stay->worker);
}

size_t router_move_choose(const struct router_stay *stay, const struct router_targets *targets)
{
    size_t best = ROUTER_NO_CHOICE;
    double least = INFINITY;
    bool is_inexact = true;
    size_t first = targets->count > 0 ? random_at(targets->lot, 0) % targets->count : 0;
    for (size_t i = 0; i < MIN_OF(targets->count, SAMPLE_SIZE); i++) {
        size_t index = (first + i) % targets->count;
        struct router_target target = targets->look(targets->context, index);
        if (!is_better(stay, &target))
            continue;
        double cost = router_policy_cost(&target.candidate);
        if (target.is_inexact == is_inexact ? cost < least : is_inexact) {
            best = index;
            least = cost;
            is_inexact = target.is_inexact;
        }
    }
    return best;
}

int64_t router_move_book(int64_t booked_ms, int64_t now_ms)
{
    return MAX_OF(booked_ms, now_ms) + ROUTER_MOVE_INTERVAL_MS;
}
