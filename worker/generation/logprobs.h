/* Log-probabilities in the two shapes of the OpenAI API, written as they arrive. */
#pragma once

#include "worker/generation/request.h"

/* The comma-separated elements of each JSON array. A zeroed struct is empty. */
struct logprobs {
    size_t count;
    struct buffer content; /* a chat's only one */
    struct buffer tokens;
    struct buffer values;
    struct buffer tops;
    struct buffer offsets;
};

/* `result` is NULL for a prompt's first token, which nothing predicts. Returns the bytes added. */
size_t logprobs_add(struct logprobs *logprobs, const struct request *request,
                    const struct tokenizer *tokenizer, int32_t token,
                    const struct plan_result *result, uint32_t text_offset);
/* Writes the value of a choice's "logprobs", and empties it. */
void logprobs_write(struct logprobs *logprobs, const struct request *request, struct buffer *out);
void logprobs_free(struct logprobs *logprobs);
