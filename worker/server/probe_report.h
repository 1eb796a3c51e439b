/* What a worker says of its probes, and what routers say back. */
#pragma once

#include "worker/server/state.h"

/* Appends the member `probe` of /status, after a comma. */
void probe_report_status(struct buffer *out, const struct worker *worker);
void probe_report_metrics(struct buffer *out, const struct group_status *group);
void probe_report_handle_dispute(void *worker, struct http_exchange *exchange);
