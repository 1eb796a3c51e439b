/* The description of the API, openapi.yaml, which routers and workers both serve. */
#pragma once

#include "common/http/server.h"

#define OPENAPI_PATH "/openapi.json"

/* Answers a request for that path, with the document as JSON. Any thread may call it. */
void openapi_serve(struct http_exchange *exchange);
