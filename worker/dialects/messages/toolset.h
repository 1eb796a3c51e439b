/* A request's `tools` and `tool_choice`, as those of a conversation. */
#pragma once

#include "worker/generation/conversation/tools.h"

/* Start with a zeroed one, and release it with messages_toolset_free(). */
struct toolset {
    json_object *changes;        /* by name, whether the messages last loaded or removed a tool */
    uint32_t origins[TOOLS_MAX]; /* for each of the conversation's tools, its index in `tools` */
    size_t count;
};

/* `name` must end in a NUL, as JSON's strings do. */
void messages_toolset_change(struct toolset *toolset, struct str name, bool is_offered);
/* Sets the conversation's `tools`, `tool_choice` and `parallel_tool_calls`. */
bool messages_toolset_read(struct toolset *toolset, json_object *conversation,
                           const struct fields *body);
void messages_toolset_free(struct toolset *toolset);
