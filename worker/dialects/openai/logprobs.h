/* Log-probabilities in the shapes of the OpenAI API, written as they arrive. */
#pragma once

#include "common/base/buffer.h"
#include "worker/generation/event.h"
#include "worker/text/tokenizer.h"

struct logprobs_style {
    const struct tokenizer *tokenizer;
    uint32_t top_count; /* the alternatives to show */
    bool tokens_as_ids; /* tokens are named "token_id:N" */
    bool is_columnar;   /* as a completion's, with an array for each property */
};

/* The comma-separated elements of each JSON array. A zeroed struct is empty. */
struct logprobs {
    size_t count;
    struct buffer entries; /* the only one, unless they are columnar */
    struct buffer tokens;
    struct buffer values;
    struct buffer tops;
    struct buffer offsets;
};

/* Takes an EVENT_SCORE, and returns the bytes added. */
size_t logprobs_add(struct logprobs *logprobs, const struct logprobs_style *style,
                    const struct event *event);
/* Writes the value of a choice's "logprobs", and empties it. */
void logprobs_write(struct logprobs *logprobs, const struct logprobs_style *style,
                    struct buffer *out);
void logprobs_free(struct logprobs *logprobs);

/* Appends an element of `prompt_logprobs`, in vLLM's shape, for an EVENT_SCORE of a prompt. */
void logprobs_add_prompt(struct buffer *elements, const struct tokenizer *tokenizer,
                         uint32_t top_count, const struct event *event);

/* One token as a chat shows it: {"token", "logprob", "bytes", "top_logprobs"}. */
void logprobs_write_entry(struct buffer *out, const struct logprobs_style *style,
                          const struct plan_result *result);
