/* The `throttle` fault: a rank's own part of each step takes `factor` times as long. */
#pragma once

#include "kernels/progress.h"
#include "tests/faults/rules.h"

void throttle_begin_step(const struct rules *rules);
/* Sleeps, showing progress, for what the step has earned so far. */
void throttle_catch_up(struct progress_record *progress);
/* The same; what is too little to sleep for is carried over to the next step. */
void throttle_end_step(struct progress_record *progress);
