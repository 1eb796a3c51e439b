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
    uint64_t failure; /* the number of the latest */
};

struct suspects *suspects_create(void);
void suspects_destroy(struct suspects *suspects);

/* Call it once for each failure, before the next two. */
void suspects_open_incident(struct suspects *suspects, const struct group_incident *incident);
/* What it means that a routed request came `age_ms` ago, in a step or not: 0, or its flags. */
uint8_t suspects_flags_by_arrival(const struct group_incident *incident, uint64_t request,
                                  int64_t age_ms);
/* What a router needs to judge a request that was last planned into `step`: 0, or its flags. */
uint8_t suspects_testify(struct suspects *suspects, const struct group_incident *incident,
                         uint64_t hash, uint64_t step, uint8_t arrival_flags);
/* For a request that no router judges, and that came `age_ms` ago. Blank if it is no suspect. */
struct poison_case suspects_judge(struct suspects *suspects, const struct group_incident *incident,
                                  uint64_t hash, uint64_t step, int64_t age_ms);
/* For a request that is cancelled, and whose last step may yet fail. */
void suspects_note_departure(struct suspects *suspects, uint64_t hash, uint64_t step);
