/*
 * Writes into a tokenizer.json what the transformers library takes from the files beside it: more
 * added tokens, other flags for them, and how a text's first word gets its space.
 */
#pragma once

#include "worker/text/tokenizer/config.h"

/* `root` is the parsed tokenizer.json in `folder`. Its own faults are left for its readers. */
bool tokenizer_amend(json_object *root, const struct tokenizer_config *config, const char *folder,
                     struct error *error);

/* Starts the normalizer with a Lowercase, unless it has one. */
void tokenizer_amend_lower_case(json_object *root);

/* The part of that in amend_tokens.c. It only appends to "added_tokens", where a later entry wins.
 */
bool tokenizer_amend_tokens(json_object *root, const struct tokenizer_config *config,
                            const char *folder, struct error *error);
