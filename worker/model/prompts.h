/* The texts that an embedding model's author puts before an input, such as "query: ". */
#pragma once

#include "common/base/error.h"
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

/* From config_sentence_transformers.json, if the folder has it. Free them whatever the result. */
bool model_prompts_load(const char *folder, struct model_prompts *prompts, struct error *error);
void model_prompts_free(struct model_prompts *prompts);
/* NULL if there is none of that name. */
const struct model_prompt *model_prompts_find(const struct model_prompts *prompts, struct str name);
