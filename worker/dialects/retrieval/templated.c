#include "worker/dialects/retrieval/templated.h"

#include <stdio.h>

#define MAX_BYTES_PER_TOKEN 64

/* What is left of a text. */
struct part {
    struct str text;
    struct token_list tokens; /* borrowed */
    bool may_be_cut;
    bool is_cut; /* so the tokens count, and not the text */
};

static json_object *message_of(const struct tokenizer *tokenizer, const char *role,
                               const struct part *part)
{
    struct buffer decoded = {0};
    if (part->is_cut)
        tokenizer_decode(tokenizer, part->tokens.ids, part->tokens.count, false, &decoded);
    struct str text = part->is_cut ? buffer_str(&decoded) : part->text;
    json_object *message = json_object_new_object();
    json_object_object_add(message, "role", json_object_new_string(role));
    json_object_object_add(message, "content",
                           json_object_new_string_len(text.data, (int)text.length));
    buffer_free(&decoded);
    return message;
}

static bool render(const struct inputs *inputs, const struct part parts[2], struct input *whole)
{
    const struct served_model *model = inputs->request->model;
    struct chat_template_input chat = {json_object_new_array(),
                                       .now_s = inputs->request->created_s};
    json_object_array_add(chat.messages, message_of(model->tokenizer, "query", &parts[0]));
    json_object_array_add(chat.messages, message_of(model->tokenizer, "document", &parts[1]));
    struct traced_text prompt = {0};
    struct error error;
    whole->tokens.count = 0;
    bool ok = chat_template_trace(model->chat, &chat, &prompt, &error) &&
              (model->allows_special_tokens
                   ? tokenizer_encode(model->tokenizer, buffer_str(&prompt.text), false,
                                      &whole->tokens, &error)
                   : tokenizer_encode_traced(model->tokenizer, &prompt, model->markup, false,
                                             SIZE_MAX, &whole->tokens, &error));
    traced_text_free(&prompt);
    json_object_put(chat.messages);
    return ok || fields_refuse(inputs->body, whole->name, "cannot go through the template: %s",
                               error.message);
}

/* The longer text loses its tokens first, and each keeps one. Returns whether any were lost. */
static bool cut(struct part parts[2], size_t excess, bool from_left)
{
    size_t lost = 0;
    for (; lost < excess; lost++) {
        size_t counts[] = {parts[0].may_be_cut ? parts[0].tokens.count : 0,
                           parts[1].may_be_cut ? parts[1].tokens.count : 0};
        if (MAX_OF(counts[0], counts[1]) <= 1)
            break;
        struct part *longer = &parts[counts[1] >= counts[0]];
        longer->tokens.ids += from_left;
        longer->tokens.count--;
        longer->is_cut = true;
    }
    return lost > 0;
}

/* A query is rendered once for each document, so it sheds at once what cannot count. */
static struct part part_of(const struct inputs *inputs, struct templated_text from, size_t most)
{
    bool truncates = inputs->truncation.max_tokens != SIZE_MAX;
    struct part part = {from.text, from.input->tokens, from.input->is_cut_to_fit || truncates,
                        from.input->max_tokens > 0 &&
                            from.input->tokens.count == from.input->max_tokens};
    part.is_cut |= part.text.length / MAX_BYTES_PER_TOKEN > part.tokens.count;
    if (part.may_be_cut && part.tokens.count > most) {
        part.tokens.ids += truncates && inputs->truncation.left ? part.tokens.count - most : 0;
        part.tokens.count = most;
        part.is_cut = true;
    }
    return part;
}

bool templated_add(struct inputs *inputs, struct templated_text query,
                   struct templated_text document)
{
    const struct served_model *model = inputs->request->model;
    bool truncates = inputs->truncation.max_tokens != SIZE_MAX;
    size_t most = MIN_OF(inputs->truncation.max_tokens, model->context_tokens);
    most -= MIN_OF(most, tokenizer_frame_length(model->tokenizer, false));
    struct part parts[] = {part_of(inputs, query, most), part_of(inputs, document, most)};
    struct input whole = {0};
    snprintf(whole.name, sizeof(whole.name), "%s", document.input->name);

    /* Tokens join at a text's ends, so a cut may fall short. Doubling keeps the rounds few. */
    bool ok = render(inputs, parts, &whole);
    for (size_t least = 1; ok && whole.tokens.count > most; least *= 2) {
        if (!cut(parts, MAX_OF(whole.tokens.count - most, least),
                 truncates && inputs->truncation.left))
            break;
        ok = render(inputs, parts, &whole);
    }
    if (ok && truncates && whole.tokens.count > most)
        ok = fields_refuse(inputs->body, "truncate_prompt_tokens",
                           "leaves no room for text beside the template's own tokens");
    ok = ok && inputs_add(inputs, &whole, NULL);
    token_list_free(&whole.tokens);
    return ok;
}
