#include "router/fleet/peers/flapping.h"

#include "common/base/macros.h"

#define LONGEST_FIRST_WAIT_MS 2000
#define MAX_DOUBLINGS 7
/* Service for so many first waits clears the record. */
#define CLEARING_WAITS 60

bool peer_flapping_step(struct peer_flapping *flapping, enum peer_presence presence,
                        int64_t stall_ms, int64_t now_ms)
{
    int64_t first_wait_ms = MIN_OF(stall_ms, LONGEST_FIRST_WAIT_MS);
    int64_t served_ms = now_ms - flapping->up_since_ms - flapping->wait_ms;
    if (flapping->is_up && served_ms >= CLEARING_WAITS * first_wait_ms) {
        flapping->failure_count = 0;
        flapping->wait_ms = 0;
    }
    /* One failure is no pattern. */
    if (flapping->is_up && presence == PEER_FAILED && ++flapping->failure_count > 1)
        flapping->wait_ms = first_wait_ms << MIN_OF(flapping->failure_count - 2, MAX_DOUBLINGS);
    if (!flapping->is_up)
        flapping->up_since_ms = now_ms;
    if (presence != PEER_IN_DOUBT)
        flapping->is_up = presence == PEER_UP;
    if (!flapping->is_up)
        return flapping->wait_ms > 0;
    return now_ms - flapping->up_since_ms < flapping->wait_ms;
}
