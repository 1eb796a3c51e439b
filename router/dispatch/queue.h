/*
 * Gives requests their workers, and holds them while there is none. All loops share one queue, so
 * that its order and bound are the router's; while it is empty, a request takes no lock.
 *
 * Resumes go first, and then requests that generate nothing. line.h orders the rest.
 *
 * Suspects run on at most a third of the workers that could take them, or on one.
 *
 * When clients give up waiting, serving in order would spend all the workers' time on requests that
 * are about to be abandoned. So while they do, the newest goes first and the oldest is shed, and
 * the workers' own queues, whose order is not ours to change, are kept short.
 */
#pragma once

#include "common/base/loop.h"
#include "router/dispatch/ticket.h"
#include "router/fleet/fleet.h"
#include "router/tuning.h"

struct router_queue;
/* One loop's way into the queue. Only that loop's thread may use it and its tickets. */
struct router_dispatcher;

typedef void router_answer(struct router_ticket *ticket);
typedef void router_visitor(void *context, const struct router_ticket *ticket, int64_t entered_ms);

struct router_queue *router_queue_create(struct router_fleet *fleet,
                                         const struct router_tuning *tuning);
/* After its dispatchers. */
void router_queue_destroy(struct router_queue *queue);
/* For any thread, when a worker may have become able to take more. */
void router_queue_advance(struct router_queue *queue);
size_t router_queue_length(const struct router_queue *queue);
/* Tickets that have a worker. */
size_t router_queue_in_flight(const struct router_queue *queue);
/* Shows each waiting ticket. The queue is locked meanwhile, so `visit` must be quick. */
void router_queue_visit(struct router_queue *queue, router_visitor *visit, void *context);

/* A client has left after spending most of its time in this queue or a worker's. */
void router_queue_note_abandoned(struct router_queue *queue, int64_t now_ms);
/* How many may wait at a worker that runs so many; ROUTER_NO_LIMIT while clients are patient. */
uint32_t router_queue_allowed_waiting(const struct router_queue *queue, uint32_t running);

struct router_dispatcher *router_dispatcher_create(struct router_queue *queue, struct loop *loop,
                                                   router_answer *answer);
/* Once its loop has stopped for good. Harmless on NULL. */
void router_dispatcher_destroy(struct router_dispatcher *dispatcher);

/* The set of workers, valid until the dispatcher is next used. */
const struct router_snapshot *router_dispatcher_view(struct router_dispatcher *dispatcher);
/* Whether a routable worker serves the ticket's model, other than the one that it has. */
bool router_dispatcher_has_other(struct router_dispatcher *dispatcher,
                                 const struct router_ticket *ticket);
/* Whether a worker could take the ticket, now or once it has room, and has not failed it yet. */
bool router_dispatcher_has_untried(struct router_dispatcher *dispatcher,
                                   const struct router_ticket *ticket);

/*
 * Gives up the ticket's worker, if any, and asks for one. `answer` runs once, before this returns
 * or later from the loop. A ticket that enters again keeps its place among those of its priority,
 * unless it has just had a worker as a suspect.
 */
void router_dispatcher_enter(struct router_dispatcher *dispatcher, struct router_ticket *ticket);
/*
 * Gives up the ticket's worker for `target`. `answer` runs from the loop. Returns false for a
 * suspect that may not go there, which is left with no worker and no answer. It will not rejoin
 * the suspects that it has left, so they can all go elsewhere once the last has.
 */
bool router_dispatcher_move(struct router_dispatcher *dispatcher, struct router_ticket *ticket,
                            struct router_worker *target);
/* Its worker has computed its prompt, which no longer counts as load. */
void router_ticket_end_prompt(struct router_ticket *ticket);
/* The suspect has made enough tokens: it is one no longer. */
void router_dispatcher_acquit(struct router_dispatcher *dispatcher, struct router_ticket *ticket);
/* Gives up the ticket's place or worker. `answer` does not run after this. */
void router_dispatcher_leave(struct router_dispatcher *dispatcher, struct router_ticket *ticket);
