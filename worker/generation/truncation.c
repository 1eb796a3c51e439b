#include "worker/generation/truncation.h"

#include "common/base/memory.h"

bool truncation_read(struct truncation *truncation, const struct fields *fields, uint32_t room,
                     uint32_t max_tokens)
{
    const char *name = "truncate_prompt_tokens";
    int64_t limit = 0;
    struct str side = STR("left");
    if (!fields_integer(fields, name, -1, INT64_MAX, &limit) ||
        !fields_string(fields, "truncation_side", &side))
        return false;
    if (limit == 0 && json_member(fields->object, name))
        return fields_refuse(fields, name, "must be at least 1, or -1 for as many as fit");
    if (!str_is(side, "left") && !str_is(side, "right"))
        return fields_refuse(fields, "truncation_side", "must be left or right");
    if (limit == -1)
        limit = room - (max_tokens < room ? max_tokens : 1);
    *truncation = (struct truncation){(uint32_t)MIN_OF(limit, UINT32_MAX), str_is(side, "right")};
    return true;
}

/* The tokens at the start that the tokenizer puts before every text, such as BOS. */
static size_t count_opening(const struct served_model *model, const struct token_list *tokens)
{
    struct token_list framing = {0};
    struct error unused;
    size_t count = 0;
    tokenizer_encode(model->tokenizer, STR(""), true, &framing, &unused);
    while (count < MIN_OF(framing.count, tokens->count) && framing.ids[count] == tokens->ids[count])
        count++;
    token_list_free(&framing);
    return count;
}

void truncation_apply(struct truncation truncation, const struct served_model *model,
                      struct prompt *prompt)
{
    struct token_list *tokens = &prompt->tokens;
    size_t limit = truncation.limit;
    if (limit == 0 || tokens->count <= limit)
        return;
    if (truncation.keeps_start) {
        /* What opened the answer is gone. */
        prompt->thinking =
            prompt->thinking == REPLY_NO_THINKING ? REPLY_NO_THINKING : REPLY_MAY_THINK;
    } else {
        size_t opening = prompt->text.data ? count_opening(model, tokens) : 0;
        size_t kept = limit - MIN_OF(opening, limit - 1);
        memmove(tokens->ids + limit - kept, tokens->ids + tokens->count - kept,
                kept * sizeof(*tokens->ids));
    }
    tokens->count = tokens->capacity = limit;
    tokens->ids = memory_resize(tokens->ids, limit, sizeof(*tokens->ids));
    buffer_free(&prompt->text);
}
