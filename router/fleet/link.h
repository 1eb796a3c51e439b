/* One thread's way to one worker. Every call to a worker goes through here. */
#pragma once

#include "router/shared.h"

struct router_link {
    struct router_shared *shared;
    struct http_client *client;
    struct router_worker *worker; /* borrowed */
};

/* Adds the URL, the workers' key and their authority to `request`, and starts it. */
struct http_call *router_link_call(const struct router_link *link, const char *target,
                                   struct http_request request);
