#include "router/dispatch/budget.h"

#include "common/base/macros.h"

#define RETRY INT64_C(1000)
/* Time earns one retry a second. Requests, and time, can save up no more than these. */
#define MAX_SAVED_BY_REQUESTS (100 * RETRY)
#define MAX_SAVED_BY_TIME (10 * RETRY)

static void deposit(struct router_budget *budget, int64_t amount, int64_t ceiling)
{
    int64_t balance = budget->balance;
    while (balance < ceiling && !atomic_compare_exchange_weak(&budget->balance, &balance,
                                                              MIN_OF(balance + amount, ceiling)))
        continue;
}

void router_budget_earn(struct router_budget *budget, double retries)
{
    deposit(budget, (int64_t)(retries * (double)RETRY), MAX_SAVED_BY_REQUESTS);
}

bool router_budget_spend(struct router_budget *budget, int64_t now_ms)
{
    int64_t elapsed_ms = now_ms - atomic_exchange(&budget->paid_ms, now_ms);
    deposit(budget, MAX_OF(elapsed_ms, 0), MAX_SAVED_BY_TIME);
    int64_t balance = budget->balance;
    while (balance >= RETRY)
        if (atomic_compare_exchange_weak(&budget->balance, &balance, balance - RETRY))
            return true;
    return false;
}
