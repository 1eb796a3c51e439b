/*
 * What a client asks of the model, checked and tokenized, in the same form for every API. A dialect
 * fills it in, with the readers here and in parameters.h. Nothing invalid gets past them.
 */
#pragma once

#include "common/wire/wire.h"
#include "worker/engine/sequence.h"
#include "worker/generation/prompt.h"

#define REQUEST_MAX_CHOICES WIRE_MAX_CHOICES
#define REQUEST_MAX_STOPS 64
#define REQUEST_MAX_STOP_BYTES 1024

enum request_kind {
    REQUEST_CONTINUE, /* each prompt's text goes on */
    REQUEST_REPLY,    /* a conversation gets a reply, which may have a thought and calls */
    REQUEST_POOL,     /* each prompt becomes a vector */
};

/* Which choices of a prompt report the scores of its tokens. */
enum prompt_scoring {
    PROMPT_UNSCORED,
    PROMPT_SCORED_ONCE, /* the first */
    PROMPT_SCORED_EACH,
};

struct request {
    const struct served_model *model;
    /* These four and the seed are the same on every worker that the request comes to. */
    char id[WIRE_ID_SIZE];
    int64_t created_s;
    struct tenant tenant;
    uint32_t room; /* the tokens that truncation fits a prompt and its answer to */

    struct sequence_origin origin; /* the tenant there is the key's alone, whatever the salt */

    enum request_kind kind;
    struct prompt *prompts; /* owned */
    uint32_t prompt_count;
    uint32_t choices_per_prompt;
    uint32_t max_tokens;

    struct sampling sampling;
    struct token_bias *biases; /* owned */
    size_t bias_count;
    struct token_rules *rules;           /* NULL if every token is allowed */
    struct str stops[REQUEST_MAX_STOPS]; /* owned */
    size_t stop_count;
    struct grammar *grammar;    /* NULL if the answer is free */
    struct reply_syntax syntax; /* of a reply; its targets are owned */

    bool stream; /* the client gets bytes before the END */
    bool echo;   /* a choice's text starts with its prompt's */
    bool keep_stop;
    bool skip_special_tokens;
    bool reports_cached_tokens;
    bool counts_overflow; /* a conversation is tokenized to its end, however far that is */

    /* With either of these, set sampling.top_count to the alternatives wanted, from 0. */
    bool scores_answer;
    enum prompt_scoring prompt_scoring;
    /* A stream shows scores again at its end, so it needs them all, as an unstreamed answer does.
     */
    bool keeps_scores;
};

/* One choice, with the model's own defaults for a reply. Release it with request_free(). */
void request_start(struct request *request, const struct served_model *model,
                   const struct wire_envelope *envelope);
void request_free(struct request *request);

/*
 * Call one of these two last, since only they cost much, and they depend on the rest.
 *
 * A conversation has the form that chat templates take, which is that of a chat completion:
 * `messages`, and perhaps `tools`, `tool_choice`, `parallel_tool_calls`, `response_format`,
 * `reasoning_effort`, `chat_template_kwargs`, `continue_final_message` and
 * `truncate_prompt_tokens`. Its JSON gets rewritten. A dialect that made it from other fields
 * passes a problem through fields_rename_problem().
 */
bool request_read_conversation(struct request *request, const struct fields *conversation);
/* `prompt`, which may be a batch, and perhaps a format. */
bool request_read_texts(struct request *request, const struct fields *fields);

/* A prompt counts once, however many choices it has. */
size_t request_prompt_tokens(const struct request *request);

static inline uint32_t request_choice_count(const struct request *request)
{
    return request->prompt_count * request->choices_per_prompt;
}

static inline const struct prompt *request_prompt_of(const struct request *request, uint32_t choice)
{
    return &request->prompts[choice / request->choices_per_prompt];
}
