/* Which tokens are a chat's markup, and so whose text may become them. */
#pragma once

#include "worker/generation/served_model.h"

/*
 * The trust that each id below tokenizer_size() needs, for tokenizer_encode_traced(). Special
 * tokens, and added tokens that the template or Lockstep uses as markup, need TRUST_SERVER. Those
 * with which an assistant marks its thoughts and calls need TRUST_ASSISTANT. The caller frees it.
 */
char *chat_markup_find(const struct served_model *model);
