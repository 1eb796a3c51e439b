/* A message's `content`, which is a string or a list of parts. */
#pragma once

#include "worker/api/request/fields.h"

/*
 * Replaces it by one string. With `has_thoughts`, the parts of type `thinking` become the message's
 * `reasoning_content` instead, unless it has reasoning already.
 */
bool content_flatten(const struct fields *message, bool may_be_absent, bool has_thoughts);
