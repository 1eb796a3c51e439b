/*
 * One request's life in a worker: admitted here, read by its dialect in the job pool, run by the
 * engine, and sent as frames (outlet.h). All of this is called on the loop's thread.
 */
#pragma once

#include "worker/dialects/dialect.h"
#include "worker/server/state.h"

struct job;

/* Takes over the envelope. A request is `routed` if it came in one. */
void job_start(struct worker *worker, struct http_exchange *exchange, const struct dialect *dialect,
               struct wire_envelope envelope, bool routed);
/* Ends the owner of a kept stream, because its client has come back another way. */
void job_give_up_stream(struct job *job);

/* Callbacks for the worker's results task and heartbeat timer, with the same context. */
void job_take_results(void *context);
void job_send_heartbeats(void *context);

/*
 * Routed requests go back to their routers. Direct ones have nowhere else to go, and stay for the
 * group to recover or restart, unless they have now failed alone too often.
 */
void job_handle_incident(struct worker *worker, const struct group_incident *incident);
/* Lets go of every request, because the worker is about to exit. */
void job_hand_back_all(struct worker *worker, enum wire_reason reason, const char *why);
