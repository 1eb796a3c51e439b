/* One choice's way from tokens to events: stop conditions, whole characters, and text offsets. */
#pragma once

#include "worker/generation/pieces.h"
#include "worker/generation/request.h"
#include "worker/text/text_stream.h"

#define CHOICE_NOT_RUN UINT32_MAX

struct choice {
    const struct request *request;
    const struct prompt *prompt;
    uint32_t index;
    struct event_sink sink;
    uint32_t token_limit;     /* the prompt's tokens included */
    struct token_list tokens; /* those that were generated */
    struct finish finish;
    struct grammar_matcher *matcher; /* until its sequence takes it over */
    uint32_t thought_tokens;
    uint32_t cached_tokens; /* of its prompt; CHOICE_NOT_RUN until this worker has run it */

    struct text_stream stream;
    struct buffer text; /* made, and not yet told or given to the reply */
    struct reply reply;
    struct pieces told;

    /* Where each token starts in the text, in characters; kept only if there are scores. */
    struct token_list prompt_offsets;
    struct token_list offsets;
    uint32_t characters;
};

/* The request is borrowed. */
void choice_start(struct choice *choice, const struct request *request, uint32_t index,
                  struct event_sink sink);
void choice_free(struct choice *choice);

/* Adds a generated token, which may finish the choice. `score` is NULL if there is none. */
void choice_add_token(struct choice *choice, int32_t token, const struct plan_result *score);
/* For a position whose token it has. */
void choice_add_score(struct choice *choice, uint32_t position, const struct plan_result *score);
/* Tells of a choice that was to make no token. */
void choice_end_empty(struct choice *choice);

bool choice_scores_prompt(const struct choice *choice);

static inline bool choice_is_finished(const struct choice *choice)
{
    return choice->finish.reason != FINISH_NONE;
}

static inline uint32_t choice_length(const struct choice *choice)
{
    return (uint32_t)(choice->prompt->tokens.count + choice->tokens.count);
}
