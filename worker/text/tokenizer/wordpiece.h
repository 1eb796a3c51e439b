/* WordPiece: a word is cut from the left, each time into the longest token that fits. */
#pragma once

#include "worker/text/tokenizer.h"
#include "worker/text/tokenizer/model.h"

/* Appends the ids of `word`, which is valid UTF-8; or the unknown token, if any part has none. */
bool tokenizer_wordpiece_encode(const struct tokenizer_model *model, struct str word,
                                struct tokenizer_guard guard, struct token_list *out,
                                struct error *error);
