/*
 * Inputs that come as token ids. LangChain's OpenAIEmbeddings sends tiktoken's ids by default, and
 * their embedding would look like any other and mean nothing. So ids are taken only if they show
 * that the model's own tokenizer made them, or if the request says how to frame them.
 */
#pragma once

#include "worker/dialects/retrieval/inputs.h"

/* Adds the prompt for `array`. Set the input's name, and release its tokens. */
bool token_ids_add(struct inputs *inputs, const json_object *array, struct input *input);
