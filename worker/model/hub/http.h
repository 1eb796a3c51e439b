/* One request to the hub, seen through its redirects, retries and resumptions. */
#pragma once

#include <curl/curl.h>
#include <stdatomic.h>

#include "common/base/str.h"
#include "worker/model/hub/settings.h"

#define HUB_ATTEMPTS 5

struct hub_http {
    const struct hub_settings *settings;
    const _Atomic bool *cancel; /* or NULL */
    CURL *curl;                 /* keeps connections between requests */
};

struct hub_sink {
    /* `offset` continues the previous call, or is 0 when the body starts over. */
    bool (*write)(void *context, uint64_t offset, struct str bytes, struct error *error);
    void *context;
};

struct hub_call {
    const char *url;
    struct hub_sink sink; /* with no sink, the request is a HEAD */
    uint64_t size;        /* of a file, which makes it resumable; 0 for an API call */
    uint64_t offset;      /* the bytes of the file that the sink already has */
    bool is_start;        /* the file goes on after `size`, and the rest is not wanted */
    unsigned attempts;    /* in a row, without getting further */
};

struct hub_reply {
    long status;
    int64_t size;        /* of the file that a HEAD describes, or -1 */
    char etag[96];       /* the same file's, without quotes */
    char error_code[48]; /* such as "GatedRepo" */
    char error_text[256];
    bool from_hub; /* and not from a host that it redirected to */
};

/* Call hub_http_close() whatever the result. */
bool hub_http_open(struct hub_http *http, const struct hub_settings *settings,
                   const _Atomic bool *cancel, struct error *error);
void hub_http_close(struct hub_http *http);

/*
 * True once there is an answer that trying again would not change, which may be a 404. The sink
 * gets only a successful body. The token goes to the endpoint's own scheme, host and port alone.
 */
bool hub_http_send(struct hub_http *http, const struct hub_call *call, struct hub_reply *reply,
                   struct error *error);

/* Fails if the caller has cancelled, before or during the pause. */
bool hub_pause(const _Atomic bool *cancel, int64_t duration_ms, struct error *error);
