#include "worker/generation/prompt.h"

#include "common/base/memory.h"
#include "worker/generation/conversation/fit.h"
#include "worker/generation/conversation/messages.h"

/* A prompt that is too long is told its length, unless it exceeds the context by more tokens. */
#define MAX_COUNTED_EXCESS 65536

void prompt_free(struct prompt *prompt)
{
    token_list_free(&prompt->tokens);
    buffer_free(&prompt->text);
}

/*
 * Some clients know an overflow only by its words. LangChain and LiteLLM look for "prompt is too
 * long", and inside a stream LangChain looks for "exceeds the context window".
 */
#define OVERFLOW "; the prompt is too long and exceeds the context window"

bool prompt_check_length(const struct served_model *model, const struct fields *fields,
                         const char *name, size_t count, uint32_t room)
{
    const char *why = room > 0 ? ", for the prompt and its answer" : "";
    if (count == 0)
        return fields_refuse(fields, name, "comes to no tokens");
    if (count + room > model->context_tokens)
        fields_refuse(fields, name,
                      "comes to %zu tokens, and this model's maximum context length is %u "
                      "tokens%s" OVERFLOW,
                      count, model->context_tokens, why);
    else if (count + room > model->cache_tokens)
        fields_refuse(fields, name,
                      "comes to %zu tokens, and the KV cache holds %u tokens%s" OVERFLOW, count,
                      model->cache_tokens, why);
    else
        return true;
    fields->problem->code = "context_length_exceeded";
    return false;
}

/* In a text that comes without its trust, as a raw prompt does, every spelled token counts. */
static bool encode(const struct served_model *model, const struct fields *fields, const char *name,
                   enum prompt_use use, const struct traced_text *text, bool add_special_tokens,
                   struct token_list *tokens)
{
    struct error error;
    if (!fields_bool(fields, "add_special_tokens", &add_special_tokens))
        return false;
    /* Not this worker's own context, since truncation must come out the same on each. */
    size_t limit =
        use == PROMPT_TO_RUN ? model->setup.asked_positions + MAX_COUNTED_EXCESS : SIZE_MAX;
    bool ok = text->trust.length > 0
                  ? tokenizer_encode_traced(model->tokenizer, text, model->markup,
                                            add_special_tokens, limit, tokens, &error)
                  : tokenizer_encode_up_to(model->tokenizer, buffer_str(&text->text),
                                           add_special_tokens, limit, tokens, &error);
    if (!ok)
        return fields_refuse(fields, name, "cannot be tokenized: %s", error.message);
    if (tokens->count > limit)
        return http_problem_set(fields->problem, 400, "context_length_exceeded", name,
                                "`%s` comes to more than %zu tokens, and this model's maximum "
                                "context length is %u tokens" OVERFLOW,
                                name, limit, model->context_tokens);
    for (size_t i = 0; use != PROMPT_TO_COUNT && i < tokens->count; i++) {
        if ((uint32_t)tokens->ids[i] >= model->config->vocab_size)
            return fields_refuse(fields, name, "has token %d, which the model has no weights for",
                                 tokens->ids[i]);
    }
    return true;
}

bool prompt_from_value(const struct served_model *model, const struct fields *fields,
                       enum prompt_use use, json_object *value, struct prompt *prompt)
{
    struct token_list *tokens = &prompt->tokens;
    if (json_object_is_type(value, json_type_string)) {
        buffer_append(&prompt->text, json_to_str(value));
        return encode(model, fields, "prompt", use, &(struct traced_text){.text = prompt->text},
                      true, tokens);
    }
    if (!json_object_is_type(value, json_type_array))
        return fields_refuse(fields, "prompt", "must be a string or an array of token ids");
    tokens->count = tokens->capacity = json_count(value);
    tokens->ids = memory_alloc(tokens->count, sizeof(*tokens->ids));
    return fields_token_ids(fields, "prompt", value, model->config->vocab_size, tokens->ids);
}

/* The text of the last message, if the answer is to go on with it. */
struct begun {
    struct str text;
    bool may_think; /* its tags count, which those of a user do not */
    const struct thought_format *format;
};

static struct begun find_begun(const struct served_model *model,
                               const struct chat_template_input *input)
{
    const struct thought_format *format = &thought_formats[model->style.thought];
    if (!input->continue_final_message)
        return (struct begun){STR(""), false, format};
    json_object *last = json_object_array_get_idx(input->messages, json_count(input->messages) - 1);
    bool is_assistant = str_is(json_to_str(json_member(last, "role")), "assistant");
    return (struct begun){str_trim(json_to_str(json_member(last, "content"))),
                          model->style.thinking != REPLY_NO_THINKING && format->opener.length > 0 &&
                              (is_assistant || model->allows_special_tokens),
                          format};
}

static bool is_more_than_a_thought(struct begun begun)
{
    if (!begun.may_think)
        return begun.text.length > 0;
    size_t close = str_find(begun.text, begun.format->closer);
    if (close != STR_NOT_FOUND)
        return close + begun.format->closer.length < begun.text.length;
    return begun.text.length > 0 && !str_starts_with(begun.text, begun.format->opener);
}

/* Whether the template or an assistant wrote this tag and label last, white space aside. */
static bool ends_with_tag(const struct traced_text *prompt, struct str tag, struct str label)
{
    struct str text = str_trim(buffer_str(&prompt->text));
    if (tag.length == 0 || !str_ends_with(text, label))
        return false;
    text.length -= label.length;
    if (!str_ends_with(text, tag))
        return false;
    size_t start = (size_t)(text.data - prompt->text.data) + text.length - tag.length;
    return prompt->trust.length == 0 ||
           trust_lowest(prompt->trust.data + start, tag.length) >= TRUST_ASSISTANT;
}

static enum reply_thinking thinking_after(const struct chat_style *style,
                                          const struct chat_template_input *input,
                                          const struct traced_text *prompt, struct begun begun)
{
    const struct thought_format *format = begun.format;
    if (style->thinking == REPLY_NO_THINKING)
        return REPLY_NO_THINKING;
    if (ends_with_tag(prompt, format->opener, format->label))
        return REPLY_IS_THINKING;
    if (input->continue_final_message) {
        bool is_open = begun.may_think && str_starts_with(begun.text, format->opener) &&
                       str_find(begun.text, format->closer) == STR_NOT_FOUND;
        return is_open ? REPLY_IS_THINKING : REPLY_NO_THINKING;
    }
    /* A model that thinks when it is asked to has been told how to end the thought. */
    bool is_unasked =
        format->variable && str_find(buffer_str(&prompt->text), format->closer) == STR_NOT_FOUND;
    return is_unasked || ends_with_tag(prompt, format->closer, STR("")) ? REPLY_NO_THINKING
                                                                        : style->thinking;
}

/*
 * The first error is the one to report, since it speaks of the conversation as it was sent. One
 * that is only too long is not fitted further: that would cost as much again, and change its form.
 */
static bool render(const struct served_model *model, const struct fields *fields,
                   const struct tools *tools, struct chat_template_input *input,
                   struct traced_text *text)
{
    struct error error;
    struct error later_error;
    bool is_too_long = false;
    input->is_too_long = &is_too_long;
    fit_conversation(&model->style, fields, tools, input);
    bool ok = chat_template_trace(model->chat, input, text, &error);
    while (!ok && !is_too_long && fit_further(&model->style, fields, tools, input)) {
        ok = chat_template_trace(model->chat, input, text, &later_error);
        if (!ok && is_too_long)
            error = later_error;
    }
    input->is_too_long = NULL;
    return ok ||
           fields_refuse(fields, "messages", "do not suit the chat template: %s", error.message);
}

bool prompt_from_messages(const struct served_model *model, const struct fields *fields,
                          const struct tools *tools, enum prompt_use use, int64_t now_s,
                          struct prompt *prompt)
{
    struct chat_template_input input = {.now_s = now_s};
    if (!messages_read(model, fields, &input))
        return false;
    if (!chat_template_exists(model->chat))
        return fields_refuse(fields, "messages",
                             "need a chat template, and this model has none; use /v1/completions, "
                             "or start the server with --chat-template");

    struct traced_text text = {0};
    bool ok = render(model, fields, tools, &input, &text);
    if (model->allows_special_tokens)
        buffer_free(&text.trust);
    /* The template writes the special tokens itself; adding them again would double the BOS. */
    ok = ok && encode(model, fields, "messages", use, &text, false, &prompt->tokens);
    struct begun begun = find_begun(model, &input);
    prompt->thinking = thinking_after(&model->style, &input, &text, begun);
    prompt->begins_answer = ok && is_more_than_a_thought(begun);
    traced_text_free(&text);
    return ok;
}

bool prompt_count_conversation(const struct served_model *model, const struct fields *fields,
                               enum prompt_use use, int64_t now_s, size_t *count)
{
    struct tools tools;
    struct prompt prompt = {0};
    bool ok = tools_read(&tools, fields) &&
              prompt_from_messages(model, fields, &tools, use, now_s, &prompt);
    *count = prompt.tokens.count;
    tools_free(&tools);
    prompt_free(&prompt);
    return ok;
}
