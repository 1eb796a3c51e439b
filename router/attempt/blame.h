/*
 * Whose fault a failed attempt was. An error may be the request's own doing, so it is held against
 * a worker only once another has served the same request, or if no other could be asked.
 */
#pragma once

#include "router/shared.h"

/* The ticket's worker has failed it. From now on the ticket goes to others, while there are any. */
void router_blame_note(struct router_ticket *ticket, enum router_fault fault);
/* The ticket's worker has done what those that were noted could not. They are charged. */
void router_blame_settle(struct router_thread *thread, struct router_ticket *ticket);
/* Charges the ticket's worker at once, for an answer that broke off and cannot go elsewhere. */
void router_blame_at_once(struct router_thread *thread, const struct router_ticket *ticket);
/* Lets go of the workers that were noted, with no charge. Every ticket needs this at its end. */
void router_blame_drop(struct router_ticket *ticket);
