#include "router/attempt/search_limit.h"

#include "common/base/macros.h"

/* 500 calls a second, and 1,000 at once. */
#define CALL_MS 2
#define CREDIT_MS 2000

bool router_search_limit_spend(struct router_search_limit *limit, struct tenant tenant,
                               size_t call_count, int64_t now_ms)
{
    _Atomic int64_t *slot = &limit->paid_ms[tenant.low % ROUTER_SEARCH_SLOTS];
    int64_t cost_ms = (int64_t)call_count * CALL_MS;
    /* The last search may overdraw, so that a fleet of any size can be searched. */
    for (int64_t paid_ms = *slot; paid_ms < now_ms + CREDIT_MS;)
        if (atomic_compare_exchange_weak(slot, &paid_ms, MAX_OF(paid_ms, now_ms) + cost_ms))
            return true;
    return false;
}
