/* For templates that have one place for a system or developer message: the start. */
#pragma once

#include "worker/generation/conversation/chat_style.h"

bool fit_system_is_one(const json_object *message);
/* Whether the template would take these messages, and leave a system message out. */
bool fit_system_would_be_lost(const struct chat_style *style, const json_object *messages);
/*
 * The messages of `input` with all system messages made into one, which comes first. NULL if they
 * are like that already. The caller releases the result.
 */
json_object *fit_system_merge(const struct chat_template_input *input);
