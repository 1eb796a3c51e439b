#include "worker/rank/check_budget.h"

#include "common/base/clock.h"
#include "common/base/macros.h"

static int64_t idle_rest_ns(const struct check_budget *budget)
{
    int64_t times = CHECK_IDLE_INTERVALS * budget->interval_ns / MAX_OF(budget->whole_ns, 1);
    return budget->cost_ns *
           MIN_OF(MAX_OF(times, CHECK_LEAST_REST_WHEN_IDLE), CHECK_REST_WHEN_BUSY);
}

static int64_t idle_due_ns(const struct check_budget *budget, int64_t served_ns)
{
    int64_t pause_ns =
        MAX_OF(budget->cost_ns * CHECK_LEAST_REST_WHEN_IDLE, CHECK_IDLE_AFTER_MS * NS_PER_MS);
    return MAX_OF(budget->ended_ns + idle_rest_ns(budget), served_ns + pause_ns);
}

int64_t check_budget_due_ns(const struct check_budget *budget, int64_t served_ns)
{
    return MIN_OF(budget->repaid_ns, idle_due_ns(budget, served_ns));
}

int64_t check_budget_urgent_ns(const struct check_budget *budget, int64_t served_ns)
{
    return MIN_OF(budget->repaid_ns - budget->cost_ns * CHECK_REST_WHEN_BUSY,
                  idle_due_ns(budget, served_ns));
}

void check_budget_charge(struct check_budget *budget, int64_t served_ns, int64_t start_ns,
                         int64_t end_ns)
{
    /* Idle time costs no request anything, so no debt is carried through it. */
    bool was_idle = start_ns >= idle_due_ns(budget, served_ns);
    int64_t owed_ns = was_idle ? 0 : MAX_OF(budget->repaid_ns - start_ns, 0);
    budget->cost_ns = end_ns - start_ns;
    budget->spent_ns += budget->cost_ns;
    budget->ended_ns = end_ns;
    budget->repaid_ns = end_ns + owed_ns + budget->cost_ns * CHECK_REST_WHEN_BUSY;
}
