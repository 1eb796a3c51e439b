/* Which of a pool's workers may have a ticket. The policy picks among those. */
#pragma once

#include "router/dispatch/move.h"
#include "router/dispatch/ticket.h"
#include "router/fleet/pools.h"
#include "router/tuning.h"

/* The workers of the ticket's model, or NULL if it is not served. */
struct router_pool *router_choice_pool(const struct router_pools *pools,
                                       const struct router_ticket *ticket);
/* The worker for a ticket, or NULL if none suits it now. The pool may be NULL. */
struct router_worker *router_choice_make(const struct router_tuning *tuning,
                                         struct router_pool *pool,
                                         const struct router_ticket *ticket, int64_t now_ms);
/* The ticket's own worker, as it would be without the ticket. */
struct router_candidate router_choice_look_back(const struct router_ticket *ticket);
/* The worker that a ticket should move to from its own, or NULL. The pool may be NULL. */
struct router_worker *router_choice_find_target(const struct router_tuning *tuning,
                                                const struct router_pool *pool,
                                                const struct router_ticket *ticket,
                                                const struct router_stay *stay);
/* Whether a worker could take the ticket, now or once it has room, and has not failed it yet. */
bool router_choice_has_untried(const struct router_pool *pool, const struct router_ticket *ticket);

/* Whether it is routable and has what the ticket needs, be it full or not. */
bool router_choice_could_take(const struct router_worker *worker,
                              const struct router_ticket *ticket);
/* Whether its engine, routes and role are right for the ticket, whatever its state and weights. */
bool router_choice_is_of_kind(const struct router_worker *worker,
                              const struct router_ticket *ticket);
/* Whether it is the pool's last ready worker, and the ticket is to be kept from it. */
bool router_choice_spares(const struct router_pool *pool, const struct router_worker *worker,
                          const struct router_ticket *ticket);
/* Whether the bounds on where suspects run let this one go to the worker. */
bool router_choice_may_expose(const struct router_pool *pool, const struct router_worker *worker,
                              const struct router_ticket *ticket);
