/* /metrics. */
#pragma once

#include "common/http/server.h"

/* Its context is the worker. */
void worker_metrics_handle(void *context, struct http_exchange *exchange);
