/* A template's rules for turns, calls and results. All messages have been through messages_read().
 */
#pragma once

#include "worker/generation/conversation/chat_style.h"

/*
 * The messages of `input`, rearranged by the rules in `style`. They may be changed on the way. The
 * caller releases the result.
 */
json_object *fit_turns(const struct chat_style *style, const struct chat_template_input *input);
/* Gives each result that lacks one the `name` of its call's function. False if none changed. */
bool fit_turns_name_results(const json_object *messages);

bool fit_turns_has_calls(const json_object *messages);
bool fit_turns_has_text_beside_calls(const json_object *messages);
bool fit_turns_has_system(const json_object *messages);
