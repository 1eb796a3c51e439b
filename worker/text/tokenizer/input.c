/* What an encoder reads: one text or two, cut to fit, with the special tokens around them. */
#include "worker/text/tokenizer/parts.h"

struct tokenizer_frame tokenizer_frame_of(const struct tokenizer *tokenizer)
{
    const struct tokenizer_template *single = &tokenizer->framing.single;
    return (struct tokenizer_frame){&single->before, &single->after};
}

bool tokenizer_frames_pairs(const struct tokenizer *tokenizer)
{
    return tokenizer->framing.has_pair;
}

size_t tokenizer_frame_length(const struct tokenizer *tokenizer, bool is_pair)
{
    const struct tokenizer_framing *framing = &tokenizer->framing;
    const struct tokenizer_template *template = is_pair ? &framing->pair : &framing->single;
    return template->before.count + template->between.count + template->after.count;
}

bool tokenizer_truncates_left(const struct tokenizer *tokenizer)
{
    return tokenizer->framing.truncates_left;
}

/* The shorter text keeps up to half of the room. If they are as long, that is the first. */
static void share_room(size_t room, size_t *first, size_t *second)
{
    size_t *shorter = *first <= *second ? first : second;
    size_t *longer = *first <= *second ? second : first;
    *shorter = MIN_OF(*shorter, room / 2);
    *longer = MIN_OF(*longer, room - *shorter);
}

static void append_part(struct token_list *out, const struct token_list *list, size_t count,
                        bool drops_start)
{
    size_t start = drops_start ? list->count - count : 0;
    for (size_t i = 0; i < count; i++)
        token_list_append(out, list->ids[start + i]);
}

size_t tokenizer_frame(const struct tokenizer *tokenizer, const struct token_list *first,
                       const struct token_list *second, struct tokenizer_truncation truncation,
                       struct token_list *out)
{
    const struct tokenizer_framing *framing = &tokenizer->framing;
    const struct tokenizer_template *template = second ? &framing->pair : &framing->single;
    size_t frame_length = tokenizer_frame_length(tokenizer, second != NULL);
    size_t first_count = first->count;
    size_t second_count = second ? second->count : 0;
    share_room(MAX_OF(truncation.max_tokens, frame_length) - frame_length, &first_count,
               &second_count);

    token_list_extend(out, &template->before);
    append_part(out, first, first_count, truncation.left);
    size_t second_start = out->count + framing->between_of_first;
    token_list_extend(out, &template->between);
    if (second)
        append_part(out, second, second_count, truncation.left);
    token_list_extend(out, &template->after);
    return second && framing->has_types ? second_start : out->count;
}
