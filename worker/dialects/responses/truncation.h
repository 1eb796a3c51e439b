/*
 * Shortens a conversation in steps, oldest first. A step takes a user's message with all that
 * answered it; after the user's last message, a turn of calls with their results. System messages,
 * the user's last message and the last such turn always stay.
 */
#pragma once

#include "common/base/json.h"

/* The most steps that its `messages` can lose. */
size_t truncation_limit(const json_object *conversation);
void truncation_drop(json_object *conversation, size_t steps);
