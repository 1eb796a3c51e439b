/* Every route of a worker. */
#pragma once

#include "common/http/server.h"

/* An http_handler whose context is the worker. */
void endpoints_handle(void *worker, struct http_exchange *exchange);
