/*
 * What steps have cost each rank when it was well. Every step that has run sets an upper limit on
 * the cost of every other (see step_size.h), and a step's usual cost is the lowest of those limits.
 * So a new shape is never expected to be faster than it can be, and a slow step raises nothing.
 */
#pragma once

#include "worker/group/step_size.h"

struct step_record;

struct step_record *step_record_create(uint32_t rank_count);
void step_record_destroy(struct step_record *record);

/*
 * Fills in each rank's usual time, which is infinite while the record is empty. Returns whether a
 * step much like this one is on record; if not, the times may be far too high.
 */
bool step_record_usual(const struct step_record *record, const struct step_size *size,
                       double *usual_ns);
/* `own_ns` has each rank's time for a step of this size. */
void step_record_learn(struct step_record *record, const struct step_size *size,
                       const double *own_ns);
