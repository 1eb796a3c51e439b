/*
 * Writes events as a message: one object, or the stream of content blocks that adds up to it.
 *
 * A call is held back until it is whole. A block cannot be taken back, and clients run a tool_use
 * block as soon as it stops, with whatever part of its input they could parse.
 */
#pragma once

#include "worker/dialects/dialect.h"

enum thought_display {
    THOUGHT_SHOWN,
    THOUGHT_OMITTED, /* its block is empty, and the signature carries it */
    THOUGHT_DROPPED, /* it has no block */
};

enum open_block {
    BLOCK_NONE,
    BLOCK_THINKING,
    BLOCK_TEXT
};

/* Set the first three fields and zero the rest. */
struct messages_writer {
    const struct request *request;
    enum thought_display display;
    bool only_fills_cache; /* the client asked for no token, and is told of none */

    enum open_block open;
    uint32_t block_count;    /* of those that have stopped */
    struct buffer held;      /* the open block's text, less what has been streamed */
    struct buffer content;   /* unless it is a stream, the blocks that have stopped */
    struct buffer call_name; /* of the call that is being made */
    bool has_calls;
    const char *stop_reason;
    struct buffer stop_sequence;
};

bool messages_writer_write(void *context, const struct event *event, struct buffer *out,
                           struct http_problem *problem);
void messages_writer_free(void *context);
