/* What /status and /metrics say of the worker's speed. */
#pragma once

#include "worker/server/state.h"

#define SPEED_FACTOR_FORMAT "%.3g"

/* Members of /status, each after a comma. */
void speed_report_status(struct buffer *out, const struct worker *worker);
void speed_report_metrics(struct buffer *out, const struct group_status *group);
