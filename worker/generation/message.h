/* A chat choice's message as JSON: whole, or as the deltas that add up to it. */
#pragma once

#include "worker/text/reply.h"

/* Set the first four fields (of `reply`, its syntax) and zero the rest. */
struct message {
    struct reply reply;
    const char *request_id; /* with `choice`, what its calls' ids derive from */
    uint32_t choice;
    bool shows_reasoning;

    size_t reasoning_sent;
    size_t content_sent;
    size_t calls_sent;     /* those whose id and name have been */
    size_t arguments_sent; /* of the last of those */
};

void message_write(const struct message *message, struct buffer *out);
/* Writes the next piece that has not been sent, which then has. False if there is none. */
bool message_write_delta(struct message *message, struct buffer *out);
