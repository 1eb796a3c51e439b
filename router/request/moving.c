#include "router/request/moving.h"

#include "common/base/clock.h"
#include "common/base/log.h"
#include "router/dispatch/choice.h"

/* Under the time between two heartbeats, so that each brings a review. */
#define REVIEW_MS 200

/* A queue that is served steadily is a batch, and loses nothing. But every wait has an end. */
int64_t router_moving_deadline_ms(const struct router_attempt *attempt,
                                  const struct router_sighting *seen, int64_t deadline_ms)
{
    const struct router_tuning *tuning = &attempt->thread->shared->tuning;
    int64_t still_ms = attempt->ticket.worker->began_ms + tuning->queue_timeout_ms;
    int64_t last_ms = attempt->arrived_ns / NS_PER_MS + tuning->resume_timeout_ms;
    return MAX_OF(deadline_ms, seen->may_be_running ? last_ms : MIN_OF(still_ms, last_ms));
}

struct router_plan router_moving_plan(struct router_moving *moving, struct router_attempt *attempt,
                                      const struct router_sighting *seen, int64_t deadline_ms)
{
    int64_t now_ms = clock_now_ms();
    if (now_ms < moving->next_review_ms)
        return (struct router_plan){ROUTER_URGE_STAY, NULL};
    moving->next_review_ms = now_ms + REVIEW_MS;

    struct router_ticket needs = attempt->ticket;
    if (!seen->is_begun)
        router_ticket_drop_token_needs(&needs);
    struct router_stay stay = {
        .seen = *seen,
        .demand = needs.demand,
        .worker = router_choice_look_back(&needs),
        .move_count = moving->count,
        .now_ms = now_ms,
        .deadline_ms = deadline_ms,
        .cached_tokens = router_ticket_cached_tokens(&needs),
    };
    /* A suspect's trial, once begun, is short. */
    stay.seen.is_movable &= !needs.alone || stay.seen.is_queued;
    enum router_urge urge = router_move_judge(&stay);
    if (urge == ROUTER_URGE_STAY || urge == ROUTER_URGE_TIME_OUT)
        return (struct router_plan){urge, NULL};

    const struct router_pools *pools = &router_dispatcher_view(attempt->thread->dispatcher)->pools;
    struct router_worker *target = router_choice_find_target(
        &attempt->thread->shared->tuning, router_choice_pool(pools, &needs), &needs, &stay);
    return (struct router_plan){target ? urge : ROUTER_URGE_STAY, target};
}

bool router_moving_follow(struct router_moving *moving, struct router_attempt *attempt,
                          const struct router_sighting *seen, const struct router_plan *plan)
{
    const struct router_worker *worker = attempt->ticket.worker;
    bool is_slow = plan->urge == ROUTER_URGE_LEAVE_SLOW;
    struct error story;
    if (is_slow)
        error_set(&story, "that worker is %.1f times slower than it should be",
                  (double)worker->slowdown);
    else
        error_set(&story, "it has been queued there for %.1f s", (double)seen->stayed_ms / 1000);
    error_prefix(&story, "moves from %s to %s", worker->url, plan->target->url);

    moving->count++;
    if (!router_dispatcher_move(attempt->thread->dispatcher, &attempt->ticket, plan->target))
        return false;
    log_info("request %.*s %s", STR_ARG(http_request_id(attempt->exchange)), story.message);
    struct router_stats *stats = &attempt->thread->shared->stats;
    (*(is_slow ? &stats->slow_moves : &stats->queued_moves))++;
    return true;
}
