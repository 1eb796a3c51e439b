/*
 * One completion request's life in a worker: admitted here, prepared in the pool (answer.h), run
 * by the engine, and sent as frames (outlet.h). All of this is called on the loop's thread.
 */
#pragma once

#include "worker/server/state.h"

/* The routes; their context is the worker. */
void generation_handle_chat(void *worker, struct http_exchange *exchange);
void generation_handle_completion(void *worker, struct http_exchange *exchange);
void generation_handle_envelope(void *worker, struct http_exchange *exchange);
void generation_handle_claim(void *context, struct http_exchange *exchange);

/* Callbacks for the worker's results task and heartbeat timer, with the same context. */
void generation_take_results(void *context);
void generation_send_heartbeats(void *context);

/*
 * Routed requests go back to their routers. Direct ones have nowhere else to go, and stay for the
 * group to recover or restart, unless they have now failed alone too often.
 */
void generation_handle_incident(struct worker *worker, const struct group_incident *incident);
/* Lets go of every request, because the worker is about to exit. */
void generation_hand_back_all(struct worker *worker, enum wire_reason reason, const char *why);
