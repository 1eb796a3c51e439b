/* /tokenize and /detokenize, in vLLM's shape. Their context is the worker. */
#pragma once

#include "common/http/server.h"

void tokenize_handle_encode(void *worker, struct http_exchange *exchange);
void tokenize_handle_decode(void *worker, struct http_exchange *exchange);
