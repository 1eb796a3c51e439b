/*
 * Fetches a kept stream from the worker that has it. The worker that the id names is asked first.
 * If the stream has moved, or this router does not know that worker's number yet, the rest of the
 * roster is asked, a few at a time, within search_limit.h. Nothing in an id can lead a call
 * anywhere else.
 */
#pragma once

#include "common/wire/event_id.h"
#include "router/shared.h"

struct router_claim;

struct router_claim_result {
    struct router_worker *keeper;  /* valid during the callback; NULL if no worker has the stream */
    struct wire_envelope envelope; /* with a keeper. It has no body, and the callback frees it. */
    bool is_in_doubt;              /* without: a worker that may have it could not be asked */
    bool is_over_limit;            /* without: the rest of the roster was not asked */
};

/* Runs once, from the loop. It may destroy the claim. */
typedef void router_claim_done(void *context, const struct router_claim_result *result);

/* `id` has the stream's name, not its secret. The exchange must outlast the claim. */
struct router_claim *router_claim_start(struct router_thread *thread,
                                        const struct http_exchange *exchange,
                                        const struct event_id *id, router_claim_done *done,
                                        void *context);
/* Cancels what is left of it. Harmless on NULL. */
void router_claim_destroy(struct router_claim *claim);
