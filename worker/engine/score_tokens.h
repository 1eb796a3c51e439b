/* Joins a text generator that scores with the tokenizer, which knows its two tokens. */
#pragma once

#include "worker/model/overrides.h"

/* Sets the ids in an output that has a `token_head`, and leaves any other as it is. */
bool score_tokens_find(const char *folder, const struct model_overrides *overrides,
                       struct model_spec *spec, struct error *error);
