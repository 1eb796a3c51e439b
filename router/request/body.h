/*
 * The little that routing needs from a request's body, found in one pass with no tree. It checks
 * nothing: whatever it cannot make out is absent, and the worker will say what is wrong.
 */
#pragma once

#include "common/http/tenant.h"
#include "router/dispatch/policy.h"

struct router_body {
    uint64_t model;                  /* router_model_hash() of its name, or 0 if it names none */
    struct tenant tenant;            /* of key and salt */
    struct router_affinity affinity; /* tenants share no cache, so each has its own */
    int64_t priority;                /* lower is sooner */
    struct router_demand demand;
    bool has_salt;
    bool has_prompt; /* or messages, or input */
    bool streamed;
    bool may_go_quiet; /* an engine may hold back a tool call, or hide its reasoning */
};

/* For JSON. Of a multipart form it finds the model alone. */
struct router_body router_body_read(struct str content_type, struct str body,
                                    struct tenant key_tenant);
/* Whether a request for /v1/responses asks the server to keep something, or to run a tool. */
bool router_body_needs_hosting(struct str body);
/* Never 0, unless the name is empty. */
uint64_t router_model_hash(struct str name);
