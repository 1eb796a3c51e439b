/* Tells of a reply as it grows, in the pieces of event.h: thought, text and calls. */
#pragma once

#include "worker/generation/event.h"
#include "worker/text/reply.h"

/* How much has been told. A zeroed struct is at the start. */
struct pieces {
    size_t thought_bytes;
    size_t text_bytes;
    uint32_t ended_calls;
    bool is_in_call;       /* the next one */
    size_t argument_bytes; /* of that one */
};

/*
 * Tells what is new. `event` has the choice and its count of tokens. The ids of calls derive from
 * that choice and `request_id`.
 */
void pieces_tell(struct pieces *told, const struct reply *reply, const char *request_id,
                 struct event event, struct event_sink sink);
