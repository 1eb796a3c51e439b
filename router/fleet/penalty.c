#include "router/fleet/penalty.h"

#include "common/base/macros.h"

#define TELLING_DEMERITS 12
#define ERROR_DEMERITS 4

bool router_penalty_charge(struct router_penalty *penalty, enum router_fault fault, bool may_begin,
                           int64_t now_ms)
{
    uint32_t demerits =
        penalty->demerits + (fault == ROUTER_FAULT_ERROR ? ERROR_DEMERITS : TELLING_DEMERITS);
    penalty->demerits = MIN_OF(demerits, TELLING_DEMERITS);
    if (demerits < TELLING_DEMERITS || penalty->is_running || !may_begin)
        return false;
    int64_t length_ms = MAX_OF(2 * penalty->length_ms, ROUTER_FIRST_PENALTY_MS);
    penalty->length_ms = MIN_OF(length_ms, ROUTER_LONGEST_PENALTY_MS);
    router_penalty_impose(penalty, now_ms + penalty->length_ms);
    return true;
}

void router_penalty_impose(struct router_penalty *penalty, int64_t ends_ms)
{
    penalty->ends_ms = ends_ms;
    penalty->is_running = true;
}

void router_penalty_credit(struct router_penalty *penalty)
{
    if (penalty->demerits > 0 && --penalty->demerits == 0)
        penalty->length_ms = 0;
}

bool router_penalty_expire(struct router_penalty *penalty, int64_t now_ms)
{
    if (!penalty->is_running || now_ms < penalty->ends_ms)
        return false;
    penalty->is_running = false;
    return true;
}
