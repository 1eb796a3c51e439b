/*
 * A request for a worker, from its arrival to its last byte. It waits for a worker, makes an
 * attempt there, does what attempt/retry.h decides if that fails, and ends once.
 */
#pragma once

#include "router/shared.h"

/* `needs` has the ticket's priority and preferences; the body gives the rest. */
void router_job_start(struct router_thread *thread, struct http_exchange *exchange,
                      enum router_route route, struct router_ticket needs, bool is_repeatable);

/* For router_dispatcher_create(). */
void router_job_on_answer(struct router_ticket *ticket);
/* Fails the thread's jobs, and all that come later. */
void router_job_close_thread(struct router_thread *thread);
