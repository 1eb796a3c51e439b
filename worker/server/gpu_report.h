/* The parts of /status and /metrics that tell of devices. The JSON members start with a comma. */
#pragma once

#include "worker/engine/setup.h"

void report_rank_device(struct buffer *out, const struct group_config *group, uint32_t rank);
/* These write nothing where there is no transport, or no GPU. */
void report_transport(struct buffer *out, const struct ladder *ladder);
void report_gpu_metrics(struct buffer *out, const struct engine_setup *setup);
