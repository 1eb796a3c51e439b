/* Writes one sequence's rows, and the outputs that they yield, into the scheduler's next plan. */
#pragma once

#include "worker/engine/scheduler.h"

/* Adds as many of the sequence's rows as the plan has room for, up to `most_rows`. */
void chunks_plan(struct scheduler *scheduler, struct plan *plan, struct sequence *sequence,
                 uint32_t most_rows);
/* The first position after `position` that gets an output. */
uint32_t chunks_next_output(const struct scheduler *scheduler, const struct sequence *sequence,
                            uint32_t position);
