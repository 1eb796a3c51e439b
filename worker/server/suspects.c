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

static uint8_t flags_by_step(const struct group_incident *incident, uint64_t step)
{
    if (!incident->verdict.suspects_step || step == 0 || step != incident->step)
        return 0;
    uint8_t flags = WIRE_SUSPECT;
    if (incident->company != COMPANY_SHARED)
        flags |= WIRE_FAILED_ALONE;
    if (incident->company == COMPANY_SUSPECT_LATE)
        flags |= WIRE_LATE;
    if (incident->verdict.is_from_outside)
        flags |= WIRE_KILLED;
    /* It weighs as little as evidence can. */
    if (incident->is_tolerated)
        flags |= WIRE_LATE | WIRE_UNSTEADY;
    return flags;
}

uint8_t suspects_flags_by_arrival(const struct group_incident *incident, uint64_t request,
                                  int64_t age_ms)
{
    if (request == incident->newcomer)
        return WIRE_SUSPECT | WIRE_KILLED | WIRE_FAILED_ALONE;
    bool is_suspect = incident->verdict.is_from_outside && age_ms < GROUP_ARRIVAL_MS;
    return is_suspect ? WIRE_SUSPECT | WIRE_KILLED : 0;
}

uint8_t suspects_testify(struct suspects *suspects, const struct group_incident *incident,
                         uint64_t hash, uint64_t step, uint8_t arrival_flags)
{
    uint8_t flags = flags_by_step(incident, step) | arrival_flags;
    if (flags == 0)
        return 0;
    if (poison_is_unsteady(suspects->list, hash, suspects->failure, clock_now_ms()))
        flags |= WIRE_UNSTEADY;
    poison_witness(suspects->list, hash, suspects->failure, flags, clock_now_ms());
    return flags;
}

struct poison_case suspects_judge(struct suspects *suspects, const struct group_incident *incident,
                                  uint64_t hash, uint64_t step, int64_t age_ms)
{
    uint8_t flags = flags_by_step(incident, step);
    if (flags == 0)
        return (struct poison_case){0};
    if ((incident->company == COMPANY_SHARED || incident->company == COMPANY_SUSPECT_LATE) &&
        MIN_OF(age_ms, incident->served_ms) >= POISON_FORGIVEN_AFTER_MS) {
        poison_forget(suspects->list, hash);
        flags &= (uint8_t)~WIRE_FAILED_ALONE;
    }
    return poison_charge(suspects->list, hash, suspects->failure, flags, clock_now_ms());
}

void suspects_note_departure(struct suspects *suspects, uint64_t hash, uint64_t step)
{
    size_t slot = suspects->departure_count++ % SUSPECTS_KEPT_DEPARTURES;
    suspects->departures[slot].hash = hash;
    suspects->departures[slot].step = step;
}

void suspects_open_incident(struct suspects *suspects, const struct group_incident *incident)
{
    poison_note_failure(suspects->list, ++suspects->failure, clock_now_ms());
    for (size_t i = 0; i < SUSPECTS_KEPT_DEPARTURES; i++)
        suspects_judge(suspects, incident, suspects->departures[i].hash,
                       suspects->departures[i].step, 0);
}
