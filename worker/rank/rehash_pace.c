#include "worker/rank/rehash_pace.h"

#include "common/base/clock.h"
#include "common/base/macros.h"

#define PERIOD_NS (REHASH_PERIOD_MS * NS_PER_MS)
/* A turn is this part of a period or of a longer step. Its last slice may take it to the budget. */
#define TURN_DIVISOR (CHECK_REST_WHEN_BUSY + 30)
/* A step's time includes any stall in it, which must not make the next token late as well. */
#define MAX_TURN_NS (20 * NS_PER_MS)
/* A longer turn was held up by something else, and paying for that would stop hashing for long. */
#define MAX_COST_NS (2 * MAX_TURN_NS)

int64_t rehash_pace_after_step(struct rehash_pace *pace, bool was_served, int64_t start_ns,
                               int64_t end_ns)
{
    bool is_first_of_period = start_ns / PERIOD_NS != pace->step_started_ns / PERIOD_NS;
    pace->step_started_ns = start_ns;
    pace->step_ended_ns = end_ns;
    if (was_served)
        pace->served_ns = end_ns;
    /* A turn may come early, since one that was a little late would lose its whole period. */
    if (!is_first_of_period || end_ns < pace->next_pass_ns ||
        end_ns < check_budget_urgent_ns(&pace->budget, pace->served_ns))
        return 0;
    return MIN_OF(MAX_OF(end_ns - start_ns, PERIOD_NS) / TURN_DIVISOR, MAX_TURN_NS);
}

int64_t rehash_pace_due_ns(const struct rehash_pace *pace)
{
    int64_t allowed_ns = check_budget_due_ns(&pace->budget, pace->served_ns);
    return MAX_OF(MAX_OF(allowed_ns, pace->next_pass_ns), pace->step_ended_ns + PERIOD_NS);
}

void rehash_pace_note_turn(struct rehash_pace *pace, int64_t start_ns, int64_t end_ns)
{
    check_budget_charge(&pace->budget, pace->served_ns, MAX_OF(start_ns, end_ns - MAX_COST_NS),
                        end_ns);
}

void rehash_pace_note_pass(struct rehash_pace *pace, int64_t start_ns)
{
    pace->next_pass_ns = start_ns + pace->budget.interval_ns;
    pace->budget.whole_ns = pace->budget.spent_ns - pace->spent_before_pass_ns;
    pace->spent_before_pass_ns = pace->budget.spent_ns;
}
