/* A request's `system` and `messages`, as the messages of a conversation. */
#pragma once

#include "worker/dialects/messages/toolset.h"
#include "worker/generation/conversation/chat_style.h"

/*
 * Sets the conversation's `messages`, and for a prefill `continue_final_message`. Tells `toolset`
 * of the tools that the messages load or remove.
 */
bool messages_turns_read(json_object *conversation, struct toolset *toolset,
                         const struct chat_style *style, const struct fields *body);
