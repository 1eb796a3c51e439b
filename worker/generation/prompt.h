/* From a request's `messages` or `prompt` to tokens that the model has. */
#pragma once

#include "worker/generation/conversation/tools.h"
#include "worker/generation/served_model.h"

/* Start with a zeroed one, and release it with prompt_free() whatever the result. */
struct prompt {
    struct token_list tokens;
    struct buffer text; /* as the request gave it; data is NULL for messages and for token ids */
    enum reply_thinking thinking; /* how it leaves the answer */
    bool begins_answer;           /* it continues a message that has more than a thought */
    uint32_t first_of_type_1;     /* these two are for pooling, as in struct sequence_input */
    uint32_t skipped_count;
};

void prompt_free(struct prompt *prompt);

/* How a prompt will be used decides whether it has to fit. */
enum prompt_use {
    PROMPT_TO_RUN,
    PROMPT_TO_RUN_UNBOUNDED, /* all of it is tokenized, as for truncating it */
    PROMPT_TO_COUNT,
};

/* Renders `messages`, and `tools` unless none may be called, through the chat template, as of
 * `now_s`. */
bool prompt_from_messages(const struct served_model *model, const struct fields *fields,
                          const struct tools *tools, enum prompt_use use, int64_t now_s,
                          struct prompt *prompt);
/* The length of that prompt, with the conversation's own `tools`. */
bool prompt_count_conversation(const struct served_model *model, const struct fields *fields,
                               enum prompt_use use, int64_t now_s, size_t *count);
/* `value` is a string or an array of token ids, from the member `prompt`. */
bool prompt_from_value(const struct served_model *model, const struct fields *fields,
                       enum prompt_use use, json_object *value, struct prompt *prompt);
/* A 400 unless `count` tokens and `room` more fit both the context and the KV cache. */
bool prompt_check_length(const struct served_model *model, const struct fields *fields,
                         const char *name, size_t count, uint32_t room);
