/* The members of a response that repeat its request. */
#pragma once

#include "worker/generation/request.h"

/* Appends each after a comma. Checks the types of those that are only labels. */
bool echo_write(struct buffer *out, const struct request *request, const struct fields *body);
