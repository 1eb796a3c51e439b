/* A message's content, which clients send as a string, a list of parts, or null. */
#pragma once

#include "worker/generation/conversation/chat_style.h"
#include "worker/generation/fields.h"

/* Makes the content one string. An assistant's thoughts go where the template has a place. */
bool content_flatten(const struct chat_style *style, const struct fields *message);
