/* One choice's way from tokens to text: stop conditions, whole characters, and text offsets. */
#pragma once

#include "worker/generation/logprobs.h"
#include "worker/generation/message.h"
#include "worker/text/text_stream.h"

#define CHOICE_NOT_RUN UINT32_MAX

struct choice {
    const struct prompt *prompt;
    uint32_t token_limit;      /* the prompt's tokens included */
    struct token_list tokens;  /* those that were generated */
    const char *finish_reason; /* NULL until it has finished */
    struct text_stream stream;
    struct grammar_matcher *matcher; /* until its sequence takes it over */
    uint32_t reasoning_tokens;
    uint32_t cached_tokens; /* of its prompt; CHOICE_NOT_RUN until this worker has run it */

    /* Made, and not yet written for the client. */
    struct buffer text; /* a completion's; a chat's goes on to its message */
    struct message message;
    struct logprobs logprobs;

    /* Where each reported token starts in the text, in characters; kept only for logprobs. */
    struct token_list offsets;
    uint32_t first_offset_position;
    uint32_t characters;
};

/* Starts with the prompt's text if the request wants it echoed. The arguments are borrowed. */
void choice_start(struct choice *choice, const struct request *request,
                  const struct served_model *model, const char *request_id, uint32_t index);
void choice_free(struct choice *choice);

/* Adds a generated token's text, and decides whether that finishes the choice. */
void choice_add_token(struct choice *choice, const struct request *request,
                      const struct tokenizer *tokenizer, int32_t token);
/* Adds the log-probabilities of a position whose token it has. Returns the bytes added. */
size_t choice_add_logprobs(struct choice *choice, const struct request *request,
                           const struct tokenizer *tokenizer, uint32_t position,
                           const struct plan_result *result);

static inline uint32_t choice_length(const struct choice *choice)
{
    return (uint32_t)(choice->prompt->tokens.count + choice->tokens.count);
}
