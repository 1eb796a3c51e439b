/*
 * Fits a conversation and its tools to what the model's chat template can take. Whatever the
 * template accepts and shows is left as it is, so that the prompt is the one transformers makes.
 */
#pragma once

#include "worker/generation/conversation/chat_style.h"
#include "worker/generation/conversation/tools.h"

/*
 * Sets the messages and the tools of an `input` that has been through messages_read(). They stay
 * borrowed from the request's JSON, which this changes.
 */
void fit_conversation(const struct chat_style *style, const struct fields *fields,
                      const struct tools *tools, struct chat_template_input *input);
/*
 * For when the template has refused `input` all the same. Makes the next of these changes, from
 * the mildest: merges the system messages; fills in what the API leaves optional; spells defaults
 * as strings; writes the calls as text; writes the tools as text. False if none is left to make.
 */
bool fit_further(const struct chat_style *style, const struct fields *fields,
                 const struct tools *tools, struct chat_template_input *input);
