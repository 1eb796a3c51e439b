/*
 * The router: it spreads requests over workers, and moves them when a worker fails.
 *
 * A request goes from request/ through dispatch/, which finds it a worker, to attempt/. What is
 * known of the workers is in fleet/, and what differs between other engines is in engines/.
 */
#pragma once

#include "common/http/settings.h"
#include "router/settings.h"

struct router;

/*
 * Starts serving `listen_fd` on threads of its own, with or without a worker that is ready. The
 * descriptor and both settings stay the caller's, and must last until router_stop() returns.
 */
struct router *router_start(const struct router_settings *settings,
                            const struct http_settings *http, int listen_fd, struct error *error);

/*
 * Takes new workers and tuning, all or nothing, and keeps no pointer. Keys and threads stay as they
 * were. NULL counts a file that could not be read. For the thread that started the router.
 */
bool router_reload(struct router *router, const struct router_settings *settings,
                   struct error *error);

/* Any thread may call these three. */

size_t router_routable_count(struct router *router);
/* Turns unready and closes connections after their responses, but serves for a while yet. */
void router_drain(struct router *router);
/* Whether a drain is over: no request is left, or the drain timeout has passed. */
bool router_is_finished(struct router *router);

/* Ends the remaining requests with an error, waits for the threads, and frees the router. */
void router_stop(struct router *router);
