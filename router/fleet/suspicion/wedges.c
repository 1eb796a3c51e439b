#include "router/fleet/suspicion/wedges.h"

#define TELLING_WEDGES 3
#define MAX_DOUBLINGS 4
/* In stall timeouts. Each return costs some requests one of those, so a penalty lasts several. */
#define FIRST_PENALTY 6
#define MEMORY 30

struct foreign_reproach foreign_wedges_step(struct foreign_wedges *wedges,
                                            const struct foreign_limits *limits, uint32_t new_count,
                                            bool is_penalised, bool can_spare, int64_t now_ms)
{
    struct foreign_reproach reproach = {0};
    wedges->unreported += new_count;
    if (wedges->unreported > 0 && now_ms - wedges->reported_ms >= limits->stall_ms) {
        reproach.reported_count = wedges->unreported;
        wedges->unreported = 0;
        wedges->reported_ms = now_ms;
    }

    if (now_ms - wedges->watched_ms >= MEMORY * limits->stall_ms)
        wedges->count = wedges->penalty_count = 0;
    if (new_count > 0 || is_penalised)
        wedges->watched_ms = now_ms;
    wedges->count = MIN_OF(wedges->count + new_count, TELLING_WEDGES);
    if (new_count > 0 && wedges->count == TELLING_WEDGES && !is_penalised && can_spare) {
        reproach.penalty_ms = (FIRST_PENALTY * limits->stall_ms) << wedges->penalty_count;
        wedges->penalty_count += wedges->penalty_count < MAX_DOUBLINGS;
    }
    return reproach;
}
