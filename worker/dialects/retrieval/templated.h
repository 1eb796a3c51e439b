/* A pair that --chat-template frames, as two messages with the roles "query" and "document". */
#pragma once

#include "worker/dialects/retrieval/inputs.h"

struct templated_text {
    struct str text;
    const struct input *input; /* its tokens, which a limit on its length may have cut */
};

/* Adds the pair's prompt. Truncation takes from the two texts, and never from the template's. */
bool templated_add(struct inputs *inputs, struct templated_text query,
                   struct templated_text document);
