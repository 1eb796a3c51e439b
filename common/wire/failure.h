/*
 * The events that end a stream which has failed, as each API's clients expect them.
 *
 * - Chats and completions: `data: {"error":…}`, with no [DONE] after it.
 * - Messages: `event: error`.
 * - Responses: `error`, and then `response.failed`. It takes both. The openai SDK raises only for
 * an event with an `error` member, and Codex reports only what a failed response says.
 */
#pragma once

#include "common/http/reply.h"
#include "common/wire/endpoint.h"

/* What those last events need from the earlier ones of a Responses stream. Zeroed is none. */
struct failure_context {
    struct buffer first; /* the data of the first event */
    struct buffer last;  /* and of the last so far */
};

/* Takes whole events, as they go to the client. */
void failure_context_note(struct failure_context *context, struct str events);
void failure_context_free(struct failure_context *context);

/* The client has `earlier_count` events from another exchange, which the context lacks. */
void failure_write_responses(struct buffer *out, const struct http_error *error,
                             const struct failure_context *context, uint32_t earlier_count);
void failure_write_messages(struct buffer *out, const struct http_error *error,
                            struct str request_id);
