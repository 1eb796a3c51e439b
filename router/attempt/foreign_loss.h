/*
 * What becomes of a request whose worker fails it: it moves, or it ends. Either frees all the
 * attempt's calls, and may free the attempt, so use neither afterwards. A function that returns
 * false has left the request where it is.
 */
#pragma once

#include "router/attempt/foreign_call.h"
#include "router/attempt/foreign_state.h"

static inline bool foreign_status_is_full(int status)
{
    return status == 429 || status == 503;
}

static inline bool foreign_status_is_failure(int status)
{
    return status >= 500 && status != 501 && !foreign_status_is_full(status);
}

/* The attempt is over, whether or not the request can move. */
void foreign_loss_suffer(struct router_foreign *foreign, enum router_setback setback);
bool foreign_loss_try_to_move(struct router_foreign *foreign, enum router_setback setback);
/* Also notes what the status says of the worker. It is hidden if it came under a 200. */
bool foreign_loss_follow_status(struct foreign_call *call, int status, bool is_hidden);
/* For any verdict but FOREIGN_STAY. A request that cannot move stays, unless it is abandoned. */
void foreign_loss_follow_verdict(struct router_foreign *foreign, enum foreign_verdict verdict);
/* `obstacle` is a clause that says why no worker can continue the answer. */
void foreign_loss_give_up(struct router_foreign *foreign, const char *obstacle);
