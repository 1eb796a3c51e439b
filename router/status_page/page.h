/* The status page. It holds no data: its script polls /status, with the API key if one is set. */
#pragma once

#include "common/http/server.h"

/* A handler for GET /. It does not use `context`. */
void router_page_handle(void *context, struct http_exchange *exchange);
