/* Reading a worker's /status. Nothing in it is trusted to have the right type or range. */
#pragma once

#include "common/base/json.h"
#include "common/http/client.h"
#include "common/wire/endpoint.h"
#include "router/fleet/peers/peer.h"

/* A set of routes has a bit for each enum wire_endpoint, and this one for other engines' own. */
#define ROUTER_ENGINE_ROUTES (1U << WIRE_ENDPOINT_COUNT)
#define ROUTER_ALL_ENDPOINTS (ROUTER_ENGINE_ROUTES - 1)
#define ROUTER_ENDPOINT(endpoint) (1U << (endpoint))

/* A worker's own count of its requests, whoever sent them. */
struct router_reading {
    uint32_t running;
    uint32_t waiting;
    float kv_usage;
    uint32_t prompt_tokens; /* still to compute; 0 if it does not say */
};

struct router_health {
    const char *engine; /* a literal, or NULL if the answer does not show it */
    bool is_not_ours;   /* something answers, but not as a Lockstep worker would */
    bool ready;         /* it says so, and speaks our wire version */
    /* A word or two for its condition. A change of this is worth a line in the log. */
    char state[32];
    struct error detail; /* more about it, or empty */
    uint64_t fingerprint;
    uint64_t numerics;     /* a hash of their text, or 0 */
    uint32_t stream_store; /* 0 if it keeps no resumable streams */
    uint32_t endpoints;    /* that a Lockstep worker serves; all, while it cannot tell yet */
    struct peer_claims claims;
    struct router_reading reading;
    json_object *status; /* NULL if it gave none. The caller releases it. */
};

struct router_health router_health_read(const struct http_result *result);
/* For a router with several keys: a worker that would give them all one cache is not ready. */
void router_health_require_tenants(struct router_health *report);
/* For a probe of `path` that got no answer, or not a 200. */
struct router_health router_health_failure(const struct http_result *result, const char *path);

/* Appends `value` as JSON that any parser accepts, whatever json-c let through when reading it. */
void router_health_write(struct buffer *out, json_object *value);
