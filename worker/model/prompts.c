#include "worker/model/prompts.h"

const struct model_prompt *model_prompts_find(const struct model_prompts *prompts, struct str name)
{
    for (size_t i = 0; i < prompts->count; i++) {
        if (str_equal(name, str_from(prompts->items[i].name)))
            return &prompts->items[i];
    }
    return NULL;
}
