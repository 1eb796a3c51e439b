/* /tokenize and /detokenize, in vLLM's shape. */
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/memory.h"
#include "worker/dialects/dialect.h"
#include "worker/dialects/openai/unsupported.h"

static void write_tokens(const struct served_model *model, const struct token_list *tokens,
                         bool with_texts, struct buffer *reply)
{
    buffer_format(reply, "{\"count\":%zu,\"max_model_len\":%u,\"tokens\":[", tokens->count,
                  model->context_tokens);
    for (size_t i = 0; i < tokens->count; i++)
        buffer_format(reply, "%s%d", i > 0 ? "," : "", tokens->ids[i]);
    buffer_append(reply, with_texts ? STR("],\"token_strs\":[") : STR(""));
    for (size_t i = 0; with_texts && i < tokens->count; i++) {
        buffer_append(reply, i > 0 ? STR(",") : STR(""));
        json_write_string(reply, tokenizer_token_bytes(model->tokenizer, tokens->ids[i]));
    }
    buffer_append(reply, STR("]}"));
}

bool dialect_tokenize(const struct served_model *model, const struct fields *fields,
                      struct buffer *reply)
{
    json_object *text = NULL;
    bool with_texts = false;
    if (!fields_typed(fields, "prompt", json_type_string, &text) ||
        !unsupported_check(fields, !text) || !fields_bool(fields, "return_token_strs", &with_texts))
        return false;
    if (!text && !json_member(fields->object, "messages"))
        return fields_refuse(fields, "prompt", "or `messages` is required");

    struct prompt prompt = {0};
    struct tools tools;
    bool ok = tools_read(&tools, fields) &&
              (text ? prompt_from_value(model, fields, PROMPT_TO_COUNT, text, &prompt)
                    : prompt_from_messages(model, fields, &tools, PROMPT_TO_COUNT,
                                           clock_wall_ms() / 1000, &prompt));
    tools_free(&tools);
    if (ok)
        write_tokens(model, &prompt.tokens, with_texts, reply);
    prompt_free(&prompt);
    return ok;
}

bool dialect_detokenize(const struct served_model *model, const struct fields *fields,
                        struct buffer *reply)
{
    json_object *array = NULL;
    if (!fields_typed(fields, "tokens", json_type_array, &array))
        return false;
    if (!array)
        return fields_refuse(fields, "tokens", "is required");

    uint32_t vocab_size = MAX_OF(model->config->vocab_size, tokenizer_size(model->tokenizer));
    int32_t *ids = memory_alloc(json_count(array), sizeof(*ids));
    struct buffer text = {0};
    bool ok = fields_token_ids(fields, "tokens", array, vocab_size, ids);
    if (ok) {
        tokenizer_decode(model->tokenizer, ids, json_count(array), false, &text);
        buffer_append(reply, STR("{\"prompt\":"));
        json_write_string(reply, buffer_str(&text));
        buffer_append_byte(reply, '}');
    }
    buffer_free(&text);
    free(ids);
    return ok;
}
