/* What the router says of itself. The context of each handler is a struct router_thread. */
#pragma once

#include "common/http/server.h"

void router_report_live(void *context, struct http_exchange *exchange);
void router_report_ready(void *context, struct http_exchange *exchange);
void router_report_status(void *context, struct http_exchange *exchange);
void router_report_metrics(void *context, struct http_exchange *exchange);
