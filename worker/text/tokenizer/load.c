/* Puts a tokenizer together from its files. */
#include <stdlib.h>
#include <xxhash.h>

#include "common/base/memory.h"
#include "worker/text/tokenizer/amend.h"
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
        entries[token->id].content = tokenizer_vocabulary_get(&added->contents, (int32_t)i);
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
                                  tokenizer, error) ||
           error_prefix(error, "post_processor");
}

/* transformers gives a model its token types only if the tokenizer lists them among its inputs. */
static bool passes_types(const struct tokenizer_config *config)
{
    const json_object *names = json_member(config->settings, "model_input_names");
    for (size_t i = 0; i < json_count(names); i++) {
        if (str_is(json_to_str(json_object_array_get_idx(names, i)), "token_type_ids"))
            return true;
    }
    return !names && config->class == TOKENIZER_CLASS_BERT;
}

/* What transformers does around `tokenizers`, and so has no place in a tokenizer.json. */
static bool read_settings(struct tokenizer *tokenizer, const json_object *root,
                          const struct tokenizer_config *config, struct error *error)
{
    const json_object *settings = config->settings;
    struct str side = json_to_str(json_member(settings, "truncation_side"));
    struct str direction = json_to_str(json_member(json_member(root, "truncation"), "direction"));
    tokenizer->framing.truncates_left =
        side.data ? str_is(side, "left") : str_is(direction, "Left");
    tokenizer->framing.has_types &= passes_types(config);
    tokenizer->decoder.tidies_text =
        tokenizer->model.kind != TOKENIZER_MODEL_BPE &&
        json_object_get_boolean(json_member(settings, "clean_up_tokenization_spaces"));
    return tokenizer_settings_flag(settings, "split_special_tokens",
                                   &tokenizer->added.splits_special, error);
}

static bool read_files(struct tokenizer *tokenizer, const struct tokenizer_document *document,
                       const char *path, bool lower_case, struct error *error)
{
    const char *slash = strrchr(path, '/');
    char *folder = slash ? memory_copy(path, (size_t)(slash - path)) : memory_format(".");
    struct tokenizer_config config;
    bool ok = tokenizer_config_read(&config, folder, error) &&
              tokenizer_amend(document->root, &config, folder, error);
    if (ok && lower_case)
        tokenizer_amend_lower_case(document->root);
    ok = ok && (read_parts(tokenizer, document, error) || error_prefix(error, "%s", path)) &&
         (read_settings(tokenizer, document->root, &config, error) ||
          error_prefix(error, "%s/" TOKENIZER_CONFIG_FILE, folder));
    tokenizer_config_free(&config);
    free(folder);
    return ok;
}

/* Of the tokens as they came out, whichever files listed them and in whatever order. */
static uint64_t hash_added(const struct tokenizer_added *added)
{
    uint64_t sum = added->splits_special;
    for (size_t i = 0; i < added->count; i++) {
        const struct tokenizer_added_token *token = &added->tokens[i];
        const bool flags[] = {token->special, token->normalized, token->single_word,
                              token->strip_left, token->strip_right};
        uint64_t seed = XXH3_64bits_withSeed(flags, sizeof(flags), (uint64_t)token->id);
        struct str content = tokenizer_vocabulary_get(&added->contents, (int32_t)i);
        sum += XXH3_64bits_withSeed(content.data, content.length, seed);
    }
    return sum;
}

/* The amended root has all but the vocabulary and the merges. It loses its added tokens here. */
static uint64_t make_hash(const struct tokenizer *tokenizer, struct tokenizer_document *document)
{
    json_object_object_del(document->root, "added_tokens");
    const struct str parts[] = {
        str_from(json_object_to_json_string_ext(document->root, JSON_C_TO_STRING_PLAIN)),
        document->vocab,
        document->merges,
    };
    uint64_t hash = hash_added(&tokenizer->added);
    /* These matter only to encoders. Counting them always would change a decoder's hash. */
    if (tokenizer->model.kind != TOKENIZER_MODEL_BPE)
        hash += 2U * tokenizer->framing.has_types + 4U * tokenizer->framing.truncates_left;
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        hash = XXH3_64bits_withSeed(parts[i].data, parts[i].length, hash);
    return hash;
}

static struct tokenizer *load(const char *path, bool lower_case, struct error *error)
{
    struct tokenizer *tokenizer = memory_alloc(1, sizeof(*tokenizer));
    struct tokenizer_document document;
    bool ok = tokenizer_document_read(&document, path, error) &&
              read_files(tokenizer, &document, path, lower_case, error);
    tokenizer->hash = ok ? make_hash(tokenizer, &document) : 0;
    tokenizer_document_free(&document);
    if (ok)
        return tokenizer;
    tokenizer_free(tokenizer);
    return NULL;
}

struct tokenizer *tokenizer_load(const char *path, struct error *error)
{
    return load(path, false, error);
}

struct tokenizer *tokenizer_load_lower_case(const char *path, struct error *error)
{
    return load(path, true, error);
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
