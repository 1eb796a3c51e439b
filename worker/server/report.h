/* What a worker says about itself. Each handler's context is the worker; none of them waits. */
#pragma once

#include "common/http/server.h"

void report_live(void *worker, struct http_exchange *exchange);
void report_ready(void *worker, struct http_exchange *exchange);
void report_status(void *context, struct http_exchange *exchange);
void report_metrics(void *context, struct http_exchange *exchange);
/* /v1/models, and /v1/models/NAME. */
void report_models(void *context, struct http_exchange *exchange);
