/* The parameters that chats and text completions have in common. */
#pragma once

#include "worker/dialects/openai/writer.h"

/* Call it once the request has its default token limit, which may be as low as `fewest_tokens`. */
bool openai_read_options(struct openai_writer *writer, struct request *request,
                         const struct fields *body, int64_t fewest_tokens);
/* `top_count` is the alternatives to show with each token, or PLAN_NONE for no log-probabilities.
 */
void openai_want_logprobs(struct openai_writer *writer, struct request *request, int64_t top_count);

/* Some clients turn off with false what takes a number. */
static inline bool openai_is_false(const json_object *value)
{
    return json_object_is_type(value, json_type_boolean) && !json_object_get_boolean(value);
}
