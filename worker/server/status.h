/* The probes, /version and /status. Each handler's context is the worker; none of them waits. */
#pragma once

#include "common/http/server.h"

void status_handle_live(void *worker, struct http_exchange *exchange);
void status_handle_ready(void *worker, struct http_exchange *exchange);
void status_handle_version(void *worker, struct http_exchange *exchange);
void status_handle(void *context, struct http_exchange *exchange);
