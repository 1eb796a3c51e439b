/* Fits a conversation and its tools to what the model's chat template can take. */
#pragma once

#include "worker/api/chat_style.h"
#include "worker/api/request/tools.h"

/*
 * Sets the messages and the tools of an `input` that has been through messages_read(). They stay
 * borrowed from the request's JSON, which this changes.
 */
void fit_conversation(const struct chat_style *style, const struct fields *fields,
                      const struct tools *tools, struct chat_template_input *input);
