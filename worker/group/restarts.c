#include "worker/group/restarts.h"

#include "common/base/macros.h"

void restarts_note_service(struct restarts *restarts, int64_t served_ms)
{
    if (served_ms >= RESTARTS_FORGIVEN_AFTER_MS)
        restarts->used = 0;
}

bool restarts_are_plenty(const struct restarts *restarts)
{
    return restarts->used < restarts->budget / 2;
}

bool restarts_allow(struct restarts *restarts, bool by_suspect, int64_t *delay_ms)
{
    *delay_ms = 0;
    if (by_suspect) {
        /*
         * The failure that made it a suspect is refunded too. But a group that fails every step
         * would blame each request in turn for ever, so it has to have served one first.
         */
        if (restarts->has_served && restarts->used > 0) {
            restarts->used--;
            restarts->has_served = false;
        }
        return true;
    }
    if (restarts->used >= restarts->budget)
        return false;
    if (restarts->used > 0) {
        int64_t doubled_ms = (int64_t)RESTARTS_FIRST_DELAY_MS << MIN_OF(restarts->used - 1, 16);
        *delay_ms = MIN_OF(doubled_ms, RESTARTS_MAX_DELAY_MS);
    }
    restarts->used++;
    return true;
}
