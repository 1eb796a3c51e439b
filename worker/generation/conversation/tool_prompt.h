/* Tools for a model whose chat template knows nothing of them. */
#pragma once

#include "worker/generation/conversation/chat_style.h"
#include "worker/generation/conversation/tools.h"

#define TOOL_PROMPT_RESULT_OPEN "<tool_response>"
#define TOOL_PROMPT_RESULT_CLOSE "</tool_response>"

/*
 * The conversation with the tools, the earlier calls and their results written into the text of
 * ordinary turns, whose content carries the trust of each byte. `messages` have been through
 * messages_read(), and may be changed. The caller releases the result.
 */
json_object *tool_prompt_rewrite(json_object *messages, const struct tools *tools,
                                 enum reply_call_format calls);
