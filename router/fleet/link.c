#include "router/fleet/link.h"

struct http_call *router_link_call(const struct router_link *link, const char *target,
                                   struct http_request request)
{
    struct buffer url = {0};
    buffer_append(&url, str_from(link->worker->url));
    buffer_append(&url, str_from(target));
    struct http_tls tls = {.authority = buffer_str(&link->shared->worker_authority)};
    request.url = url.data;
    request.api_key = link->shared->worker_api_key;
    request.tls = tls.authority.length > 0 ? &tls : NULL;
    struct http_call *call = http_call_start(link->client, &request);
    buffer_free(&url);
    return call;
}
