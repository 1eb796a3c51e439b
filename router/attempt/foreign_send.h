/* Sends a client's request to the ticket's worker, with the changes that it needs. */
#pragma once

#include "router/attempt/attempt.h"
#include "router/engines/edit.h"

/* Set the callbacks and their context. All else in `request` is filled in. */
struct foreign_sending {
    struct http_request request;
    const char *path;                /* in place of the client's path and query; or NULL */
    const struct foreign_edit *edit; /* or NULL */
    /* From foreign_send_salt(). It must last as long as the call. */
    const struct buffer *salted_body;
};

/*
 * Writes the body with the tenant's salt, if it needs one for this worker. Returns why the engine
 * could not keep this request apart from other tenants', or NULL.
 */
const char *foreign_send_salt(struct router_attempt *attempt, struct buffer *salted_body);
struct http_call *foreign_send(struct router_attempt *attempt, struct foreign_sending sending,
                               size_t *body_bytes);
/* The same for a small request of the router's own: a POST of JSON, or with no body a GET. */
struct http_call *foreign_send_question(struct router_attempt *attempt, const char *path,
                                        struct str body, struct http_request request);
