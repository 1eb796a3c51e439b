/* Puts a tokenizer together from its file. */
#include <stdlib.h>
#include <xxhash.h>

#include "common/base/memory.h"
#include "worker/text/tokenizer/parts.h"

static void build_entries(struct tokenizer *tokenizer)
{
    const struct tokenizer_added *added = &tokenizer->added;
    tokenizer->size = tokenizer->model.vocabulary.size;
    for (size_t i = 0; i < added->count; i++)
        tokenizer->size = MAX_OF(tokenizer->size, (uint32_t)added->tokens[i].id + 1);

    struct tokenizer_entry *entries = memory_alloc(tokenizer->size, sizeof(*entries));
    tokenizer->entries = entries;
    for (uint32_t id = 0; id < tokenizer->size; id++)
        entries[id].spelling = tokenizer_vocabulary_get(&tokenizer->model.vocabulary, (int32_t)id);
    for (size_t i = 0; i < added->count; i++) {
        const struct tokenizer_added_token *token = &added->tokens[i];
        entries[token->id].spelling = buffer_str(&token->spelling);
        entries[token->id].is_special = token->special;
    }

    for (struct tokenizer_entry *entry = entries; entry < entries + tokenizer->size; entry++) {
        if (!entry->spelling.data)
            continue;
        size_t offset = tokenizer->bytes.length;
        entry->is_byte =
            tokenizer_decoder_apply(&tokenizer->decoder, entry->spelling, false, &tokenizer->bytes);
        entry->bytes =
            (struct tokenizer_span){(uint32_t)offset, (uint32_t)(tokenizer->bytes.length - offset)};
    }
}

/* "truncation" and "padding" are left unread: `transformers` too applies them only on request. */
static bool read_parts(struct tokenizer *tokenizer, const struct tokenizer_document *document,
                       struct error *error)
{
    const json_object *root = document->root;
    struct str version = json_to_str(json_member(root, "version"));
    if (version.data && !str_is(version, "1.0"))
        return error_set(error, "version %.*s is not supported, only 1.0", STR_ARG(version));

    if (!tokenizer_model_read(&tokenizer->model, document, error))
        return error_prefix(error, "model");
    if (!tokenizer_normalizer_read(&tokenizer->normalizer, json_member(root, "normalizer"), error))
        return error_prefix(error, "normalizer");
    if (!tokenizer_splitter_read(&tokenizer->splitter, json_member(root, "pre_tokenizer"),
                                 &tokenizer->normalizer, error))
        return error_prefix(error, "pre_tokenizer");
    if (!tokenizer_added_read(&tokenizer->added, json_member(root, "added_tokens"),
                              &tokenizer->model.vocabulary, &tokenizer->normalizer, error))
        return error_prefix(error, "added_tokens");
    if (!tokenizer_decoder_read(&tokenizer->decoder, json_member(root, "decoder"), error))
        return error_prefix(error, "decoder");
    build_entries(tokenizer);
    return tokenizer_framing_read(&tokenizer->framing, json_member(root, "post_processor"),
                                  tokenizer->size, error) ||
           error_prefix(error, "post_processor");
}

struct tokenizer *tokenizer_load(const char *path, struct error *error)
{
    struct tokenizer *tokenizer = memory_alloc(1, sizeof(*tokenizer));
    struct tokenizer_document document;
    bool ok = tokenizer_document_read(&document, path, error) &&
              (read_parts(tokenizer, &document, error) || error_prefix(error, "%s", path));
    tokenizer->hash = XXH3_64bits(document.text.data, document.text.length);
    tokenizer_document_free(&document);
    if (ok)
        return tokenizer;
    tokenizer_free(tokenizer);
    return NULL;
}

void tokenizer_free(struct tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    tokenizer_added_free(&tokenizer->added);
    tokenizer_normalizer_free(&tokenizer->normalizer);
    tokenizer_splitter_free(&tokenizer->splitter);
    tokenizer_model_free(&tokenizer->model);
    tokenizer_framing_free(&tokenizer->framing);
    tokenizer_decoder_free(&tokenizer->decoder);
    free(tokenizer->entries);
    buffer_free(&tokenizer->bytes);
    free(tokenizer);
}

uint64_t tokenizer_hash(const struct tokenizer *tokenizer)
{
    return tokenizer->hash;
}
