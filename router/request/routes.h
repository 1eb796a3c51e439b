/* The router's HTTP interface. */
#pragma once

#include "common/http/server.h"

/* An http_handler whose context is a struct router_thread. */
void router_routes_handle(void *context, struct http_exchange *exchange);
