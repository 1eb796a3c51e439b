/* Turns an answer's events into the items of a response, and a stream's events about them. */
#pragma once

#include "worker/dialects/responses/custom_input.h"
#include "worker/dialects/responses/stream.h"

struct response_writer {
    struct response response;
    struct response_stream stream;
    uint32_t items_begun;
    size_t tokens_used;               /* by the items so far */
    const struct toolset_entry *tool; /* of the call that is being written */
    struct custom_input input;        /* of that call */
    bool has_answer;                  /* a message or a whole call */
    bool lost_call;                   /* a custom tool's, which was taken back */
};

/* For struct dialect. */
bool response_writer_write(void *context, const struct event *event, struct buffer *out,
                           struct http_problem *problem);
