/* A request's `instructions` and `input`, as the messages of a conversation. */
#pragma once

#include "worker/dialects/responses/toolset.h"

/* Gives the conversation its `messages`. Tools that an item declares are added to the set. */
bool input_read(const struct fields *body, struct toolset *tools, json_object *conversation);
