/* `truncate_prompt_tokens` and `truncation_side`, for prompts that the model is to go on from. */
#pragma once

#include "worker/generation/prompt.h"

struct truncation {
    uint32_t limit; /* 0 if prompts stay whole */
    bool keeps_start;
};

/* A limit of -1 leaves `max_tokens` of `room` free, if it has more, and else one token. */
bool truncation_read(struct truncation *truncation, const struct fields *fields, uint32_t room,
                     uint32_t max_tokens);
void truncation_apply(struct truncation truncation, const struct served_model *model,
                      struct prompt *prompt);

static inline enum prompt_use truncation_use(struct truncation truncation)
{
    return truncation.limit > 0 ? PROMPT_TO_RUN_UNBOUNDED : PROMPT_TO_RUN;
}
