/* /v1/models, and /v1/models/NAME. */
#pragma once

#include "common/http/server.h"

/* Its context is the worker. */
void models_handle(void *context, struct http_exchange *exchange);
