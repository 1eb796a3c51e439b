/*
 * The retry budget, which keeps failures from multiplying the load. Each request earns a fraction
 * of a retry, and so does time, for a quiet router. Any thread may call these.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Zeroed is ready. */
struct router_budget {
    _Atomic int64_t balance; /* in thousandths of a retry */
    _Atomic int64_t paid_ms; /* up to when time has been paid for */
};

void router_budget_earn(struct router_budget *budget, double retries);
/* Whether there was a retry to spend. */
bool router_budget_spend(struct router_budget *budget, int64_t now_ms);
