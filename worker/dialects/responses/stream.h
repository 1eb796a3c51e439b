/* The numbered events that tell a client how a response grows. Each is about its last item. */
#pragma once

#include "worker/dialects/responses/response.h"

struct response_stream {
    const struct response *response;
    struct buffer *out; /* NULL if the client wants no stream */
    uint32_t sequence_number;
};

/* An event with the whole response, such as "completed". */
void stream_send_response(struct response_stream *stream, const char *name);
void stream_open_item(struct response_stream *stream);
void stream_send_delta(struct response_stream *stream, struct str text, struct token_run tokens);
void stream_close_item(struct response_stream *stream);
