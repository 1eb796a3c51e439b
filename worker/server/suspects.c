#include "worker/server/suspects.h"

#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/memory.h"

struct suspects *suspects_create(void)
{
    struct suspects *suspects = memory_alloc(1, sizeof(*suspects));
    suspects->list = poison_create();
    return suspects;
}

void suspects_destroy(struct suspects *suspects)
{
    poison_destroy(suspects->list);
    free(suspects);
}

uint8_t suspects_blame(struct suspects *suspects, const struct group_incident *incident,
                       uint64_t hash, uint64_t step)
{
    if (!incident->verdict.suspects_step || step == 0 || step != incident->step)
        return 0;
    if (!incident->step_was_alone) {
        poison_suspect(suspects->list, hash, clock_now_ms());
        return WIRE_SUSPECT;
    }
    poison_strike(suspects->list, hash, clock_now_ms());
    return WIRE_SUSPECT | WIRE_FAILED_ALONE;
}

void suspects_note_departure(struct suspects *suspects, uint64_t hash, uint64_t step)
{
    size_t slot = suspects->departure_count++ % SUSPECTS_KEPT_DEPARTURES;
    suspects->departures[slot].hash = hash;
    suspects->departures[slot].step = step;
}

void suspects_blame_departed(struct suspects *suspects, const struct group_incident *incident)
{
    for (size_t i = 0; i < SUSPECTS_KEPT_DEPARTURES; i++)
        suspects_blame(suspects, incident, suspects->departures[i].hash,
                       suspects->departures[i].step);
}
