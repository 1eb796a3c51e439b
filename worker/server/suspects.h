/*
 * A worker's own memory of which request bodies were in steps that failed. Routers keep one too,
 * but they never learn of a request whose client gave up before the verdict and sends it again.
 */
#pragma once

#include "common/wire/poison.h"
#include "worker/group/group.h"

#define SUSPECTS_KEPT_DEPARTURES 256

struct suspects {
    struct poison_list *list; /* any thread may use it; the rest is the loop's */
    struct {
        uint64_t hash;
        uint64_t step;
    } departures[SUSPECTS_KEPT_DEPARTURES];
    size_t departure_count;
};

struct suspects *suspects_create(void);
void suspects_destroy(struct suspects *suspects);

/* Records the blame of a request that was last planned into `step`, and returns it as flags. */
uint8_t suspects_blame(struct suspects *suspects, const struct group_incident *incident,
                       uint64_t hash, uint64_t step);
/* For a request that is cancelled, and whose last step may yet fail. */
void suspects_note_departure(struct suspects *suspects, uint64_t hash, uint64_t step);
void suspects_blame_departed(struct suspects *suspects, const struct group_incident *incident);
