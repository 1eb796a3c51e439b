/* What a worker says of its model. Each handler's context is the worker. */
#pragma once

#include "common/http/server.h"

/* /v1/models, and /v1/models/NAME. */
void models_handle(void *context, struct http_exchange *exchange);
/* /tokenizer_info, with the members of vLLM's that evaluation harnesses read. */
void models_handle_tokenizer(void *context, struct http_exchange *exchange);
