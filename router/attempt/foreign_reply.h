/* The forms in which another engine's answer reaches the client. */
#pragma once

#include "router/attempt/foreign_state.h"
#include "router/engines/errors.h"

/* Sends a piece of a stream. `head` is the worker's, and is passed on before the first piece. */
void foreign_reply_bytes(struct router_foreign *foreign, struct str head, bool are_events,
                         struct str bytes);
/* The same for what the continuation or the replay has written. */
void foreign_reply_output(struct router_foreign *foreign, struct str head);

/* These end the exchange, and finish the attempt. */
void foreign_reply_end(struct router_attempt *attempt);
void foreign_reply_json(struct router_attempt *attempt, int status, struct str body);
void foreign_reply_whole(struct router_attempt *attempt, const struct http_result *result);
void foreign_reply_error(struct router_attempt *attempt, const struct foreign_error *error);
