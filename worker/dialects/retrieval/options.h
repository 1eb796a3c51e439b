/* The parameters that embeddings, reranking and scoring share, under each server's name for them.
 */
#pragma once

#include "worker/generation/fields.h"
#include "worker/generation/served_model.h"

/* Refuses, by name, what would change the answer and is not implemented. */
bool retrieval_check_unsupported(const struct fields *body);
/* Leaves the limit at SIZE_MAX unless truncation is asked for, and else within the context. */
bool retrieval_read_truncation(const struct served_model *model, const struct fields *body,
                               struct tokenizer_truncation *truncation);
/* The prompt that the request names, else the checkpoint's default, else NULL. */
bool retrieval_read_prompt(const struct served_model *model, const struct fields *body,
                           const struct model_prompt **prompt);
/* Whether to normalise a vector, or to apply a score's activation. Left alone if nothing is said.
 */
bool retrieval_read_activation(const struct fields *body, bool *activates);
