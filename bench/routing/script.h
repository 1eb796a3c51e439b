/*
 * What the load generator asks and the mock worker answers.
 *
 * A prompt ends in its own script, since some proxies rewrite the JSON round it. The answer is a
 * function of the whole prompt, so a client that gets the bytes it expects knows that nothing was
 * lost in either direction.
 */
#pragma once

#include "common/base/buffer.h"

#define SCRIPT_MODEL "mock"
#define SCRIPT_LAST_EVENT STR("data: [DONE]\n\n")
#define SCRIPT_MIN_BODY_BYTES 200

struct script {
    uint32_t token_count;
    uint32_t interval_ms; /* before each token; with 0, all come at once */
    bool streamed;
    uint64_t hash;       /* of the prompt */
    size_t prompt_bytes; /* 0 if the body had no script; only a reader sets it */
};

/*
 * Appends a chat request of exactly `body_bytes`, and sets the script's hash. Requests share a few
 * long beginnings, and end in their `number`.
 */
void script_write_request(struct buffer *out, struct script *script, uint64_t number,
                          size_t body_bytes);
/* A body without a script, such as a router's canary, gets one token. */
struct script script_read_request(struct str body);

/* The event with which a plain server begins a chat, before any token. */
void script_write_opening(struct buffer *out, const struct script *script);
void script_write_event(struct buffer *out, const struct script *script, uint32_t position);
/* The body of an answer that is not streamed. */
void script_write_answer(struct buffer *out, const struct script *script);
