/* How a chat's reply is to be read, given the model's style and the request's tools. */
#pragma once

#include "worker/generation/conversation/chat_style.h"
#include "worker/generation/conversation/tools.h"

/* Copies what it needs of the tools. Whatever the result, release the syntax with syntax_free(). */
bool syntax_set_calls(struct reply_syntax *syntax, const struct chat_style *style,
                      const struct fields *fields, const struct tools *tools);
/* For a free answer: lets it start with a thought that the prompt has closed, if this model does.
 */
void syntax_allow_late_thought(struct reply_syntax *syntax, const struct chat_style *style);
void syntax_free(struct reply_syntax *syntax);
