/* The texts that an embedding model's author puts before an input, such as "query: ". */
#pragma once

#include "common/base/str.h"

struct model_prompt {
    char *name;
    char *text;
};

struct model_prompts {
    struct model_prompt *items;
    size_t count;
    const struct model_prompt *standard; /* for a request that names none; or NULL */
};

/* NULL if there is none of that name. */
const struct model_prompt *model_prompts_find(const struct model_prompts *prompts, struct str name);
