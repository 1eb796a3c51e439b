/* Server-sent events from another engine, read only as far as relaying them needs. */
#pragma once

#include "router/engines/errors.h"

/* Zeroed is the start of a stream. */
struct router_events {
    bool begun; /* an event has carried more than the opening of an answer */
    bool done;  /* the last event was [DONE] */

    /* private */
    size_t opening_count;
    size_t held;
    size_t scanned;
};

struct router_batch {
    size_t length; /* of the whole events that may go to the client now */
    bool has_data; /* they are not all comments */
    /* If its status is set, the stream has failed, and `error_event` says so. Take no more. */
    struct foreign_error error;
    struct str error_event;
};

/*
 * `bytes` is all that has arrived and has not gone to the client. Nothing may go before the stream
 * has begun: an engine that is wedged can still open an answer, and the request can still move.
 */
struct router_batch router_events_take(struct router_events *events, struct str bytes);

/* The offset after the first empty line ending at or after `from`, or 0. `bytes` starts a line. */
size_t router_events_find_end(struct str bytes, size_t from);
bool router_event_has_data(struct str event);
bool router_event_is_done(struct str event);
