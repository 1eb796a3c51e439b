/*
 * A request for a worker, from its arrival to its last byte. It waits for a worker, makes an
 * attempt there, does what attempt/retry.h decides if that fails, and ends once.
 */
#pragma once

#include "router/request/task.h"
#include "router/shared.h"

/* What a request's route says of it. Its body gives the rest. */
struct router_order {
    enum router_route route;
    enum router_task task;
    enum router_priority priority;
    bool is_repeatable; /* it does no harm if a worker has acted on it already */
    uint32_t routes;    /* as in the ticket */
};

void router_job_start(struct router_thread *thread, struct http_exchange *exchange,
                      struct router_order order);

/* For router_dispatcher_create(). */
void router_job_on_answer(struct router_ticket *ticket);
/* Fails the thread's jobs, and all that come later. */
void router_job_close_thread(struct router_thread *thread);
