#include "worker/generation/restrictions.h"

#include "common/base/effort.h"
#include "common/base/memory.h"

static bool read_allowed(struct request *request, const struct fields *fields,
                         const json_object *ids)
{
    uint32_t vocab_size = request->model->config->vocab_size;
    struct token_list allowed = {.count = json_count(ids)};
    allowed.ids = memory_alloc(allowed.count, sizeof(*allowed.ids));
    bool ok = fields_token_ids(fields, "allowed_token_ids", ids, vocab_size, allowed.ids);
    if (ok)
        request->rules = token_rules_create(vocab_size, allowed.count > 0 ? &allowed : NULL);
    token_list_free(&allowed);
    return ok;
}

static bool can_be_generated(const struct token_list *phrase, uint32_t vocab_size)
{
    for (size_t i = 0; i < phrase->count; i++) {
        if ((uint32_t)phrase->ids[i] >= vocab_size)
            return false;
    }
    return phrase->count > 0;
}

static bool ban_text(struct request *request, const struct fields *fields, struct str text)
{
    const struct served_model *model = request->model;
    struct token_list phrase = {0};
    struct error error;
    bool ok = tokenizer_encode_up_to(model->tokenizer, text, false, TOKEN_RULES_MAX_PHRASE_TOKENS,
                                     &phrase, &error) ||
              fields_refuse(fields, "bad_words", "cannot be tokenized: %s", error.message);
    if (ok && can_be_generated(&phrase, model->config->vocab_size) &&
        !token_rules_ban(request->rules, &phrase))
        ok = fields_refuse(fields, "bad_words",
                           "may come to %d tokens at most, with and without a space before each",
                           TOKEN_RULES_MAX_PHRASE_TOKENS);
    token_list_free(&phrase);
    return ok;
}

/* A word has other tokens after a space than at the start of a text. */
static bool ban_word(struct request *request, const struct fields *fields, struct str word)
{
    if (word.length == 0)
        return fields_refuse(fields, "bad_words", "must hold strings that are not empty");
    if (!effort_check())
        return fields_refuse(fields, "bad_words", "were given up");
    bool is_blank = str_trim(word).length == 0;
    while (!is_blank && word.data[0] == ' ')
        word = str_skip(word, 1);
    struct buffer spaced = {0};
    buffer_append_byte(&spaced, ' ');
    buffer_append(&spaced, word);
    bool ok = ban_text(request, fields, word) && ban_text(request, fields, buffer_str(&spaced));
    buffer_free(&spaced);
    return ok;
}

bool restrictions_read(struct request *request, const struct fields *fields)
{
    json_object *ids = NULL;
    json_object *words = NULL;
    if (!fields_typed(fields, "allowed_token_ids", json_type_array, &ids) ||
        !fields_typed(fields, "bad_words", json_type_array, &words))
        return false;
    if (json_count(ids) == 0 && json_count(words) == 0)
        return true;
    if (json_count(words) > TOKEN_RULES_MAX_PHRASE_TOKENS)
        return fields_refuse(fields, "bad_words", "may hold %d strings at most",
                             TOKEN_RULES_MAX_PHRASE_TOKENS);
    if (!read_allowed(request, fields, ids))
        return false;
    for (size_t i = 0; i < json_count(words); i++) {
        if (!ban_word(request, fields, json_to_str(json_object_array_get_idx(words, i))))
            return false;
    }
    return token_rules_mask(request->rules)->allowed_count > 0 ||
           fields_refuse(fields, "bad_words", "ban every token that is allowed");
}
