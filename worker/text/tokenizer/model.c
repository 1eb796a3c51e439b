#include "worker/text/tokenizer/model.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/file.h"
#include "common/base/memory.h"
#include "common/base/utf8.h"
#include "worker/text/tokenizer/settings.h"

/* How far Unigram puts an unknown character below its rarest token. */
#define UNKNOWN_PENALTY 10

struct reader {
    struct tokenizer_model *model;
    struct str rest;
    struct buffer token;
    struct tokenizer_merge *merges; /* in the file's order */
    size_t merge_count;
    size_t merge_capacity;
    size_t score_capacity;
};

static bool add_token(struct reader *reader, uint32_t id, struct error *error)
{
    struct tokenizer_vocabulary *vocabulary = &reader->model->vocabulary;
    struct str token = buffer_str(&reader->token);
    if (tokenizer_vocabulary_find(vocabulary, token) >= 0)
        return error_set(error, "\"%.*s\" is listed twice", STR_ARG(token));
    if (tokenizer_vocabulary_get(vocabulary, (int32_t)id).data)
        return error_set(error, "two tokens have id %u", id);
    tokenizer_vocabulary_add(vocabulary, token, (int32_t)id);
    return true;
}

static bool read_token(struct reader *reader, struct error *error)
{
    if (!tokenizer_document_take_string(&reader->rest, &reader->token) ||
        !tokenizer_document_take(&reader->rest, ':'))
        return error_set(error, "expected a token and a colon");
    struct str token = buffer_str(&reader->token);
    uint32_t id;
    if (!tokenizer_document_take_number(&reader->rest, TOKENIZER_MAX_ID, &id))
        return error_set(error, "the id of \"%.*s\" must be from 0 to %d", STR_ARG(token),
                         TOKENIZER_MAX_ID);
    return add_token(reader, id, error);
}

/* Reads ["token", score], whose id is its place in the list. */
static bool read_scored_token(struct reader *reader, struct error *error)
{
    struct tokenizer_model *model = reader->model;
    struct str *rest = &reader->rest;
    double score;
    if (!tokenizer_document_take(rest, '[') ||
        !tokenizer_document_take_string(rest, &reader->token) ||
        !tokenizer_document_take(rest, ',') || !tokenizer_document_take_real(rest, &score) ||
        !tokenizer_document_take(rest, ']'))
        return error_set(error, "expected [\"token\", score]");
    uint32_t id = model->vocabulary.count;
    if (id > TOKENIZER_MAX_ID)
        return error_set(error, "more than %d tokens", TOKENIZER_MAX_ID + 1);
    model->scores = memory_grow(model->scores, &reader->score_capacity, id + 1, sizeof(score));
    model->scores[id] = score;
    return add_token(reader, id, error);
}

/* Reads "a b" or ["a", "b"], and leaves "ab" in the reader's token. */
static bool take_pair(struct reader *reader, size_t *left_length)
{
    struct str *rest = &reader->rest;
    struct buffer *joined = &reader->token;
    if (tokenizer_document_take(rest, '[')) {
        bool has_left = tokenizer_document_take_string(rest, joined);
        *left_length = joined->length;
        return has_left && tokenizer_document_take(rest, ',') &&
               tokenizer_document_take_string(rest, joined) && tokenizer_document_take(rest, ']');
    }

    if (!tokenizer_document_take_string(rest, joined))
        return false;
    struct str right = buffer_str(joined);
    *left_length = str_split(&right, ' ').length;
    if (*left_length == joined->length || str_find(right, STR(" ")) != STR_NOT_FOUND)
        return false;
    memmove(joined->data + *left_length, right.data, right.length);
    buffer_truncate(joined, joined->length - 1);
    return true;
}

static bool read_merge(struct reader *reader, struct error *error)
{
    /* Files converted from a merges.txt may have kept its first line. */
    if (str_starts_with(str_trim(reader->rest), STR("\"#version")))
        return tokenizer_document_take_string(&reader->rest, &reader->token) ||
               error_set(error, "expected a string");

    size_t left_length;
    if (!take_pair(reader, &left_length))
        return error_set(error, "expected \"a b\" or [\"a\", \"b\"]");
    struct str joined = buffer_str(&reader->token);
    struct str tokens[] = {str_take(joined, left_length), str_skip(joined, left_length), joined};
    int32_t ids[COUNT_OF(tokens)];
    for (size_t i = 0; i < COUNT_OF(tokens); i++) {
        ids[i] = tokenizer_vocabulary_find(&reader->model->vocabulary, tokens[i]);
        if (ids[i] < 0)
            return error_set(error, "\"%.*s\" is not in the vocabulary", STR_ARG(tokens[i]));
    }

    size_t count = ++reader->merge_count;
    reader->merges =
        memory_grow(reader->merges, &reader->merge_capacity, count, sizeof(*reader->merges));
    reader->merges[count - 1] = (struct tokenizer_merge){ids[0], ids[1], ids[2], (uint32_t)count};
    return true;
}

/* Reads all that is left: entries with commas between them, within the two `brackets`. */
static bool read_entries(struct reader *reader, const char *brackets,
                         bool (*read_entry)(struct reader *, struct error *), struct error *error)
{
    if (!tokenizer_document_take(&reader->rest, brackets[0]))
        return error_set(error, "expected %c", brackets[0]);
    for (bool first = true; !tokenizer_document_take(&reader->rest, brackets[1]); first = false) {
        if (!first && !tokenizer_document_take(&reader->rest, ','))
            return error_set(error, "expected a comma or %c", brackets[1]);
        buffer_truncate(&reader->token, 0);
        if (!read_entry(reader, error))
            return false;
    }
    return reader->rest.length == 0 || error_set(error, "text after the end");
}

static void index_merges(struct tokenizer_model *model, const struct tokenizer_merge *merges,
                         size_t count)
{
    model->merge_bits = 1;
    while ((size_t)1 << model->merge_bits < 2 * count)
        model->merge_bits++;
    model->merges = memory_alloc((size_t)1 << model->merge_bits, sizeof(*merges));
    for (size_t i = 0; i < count; i++)
        *tokenizer_model_merge(model, merges[i].left, merges[i].right) = merges[i];
}

static bool read_tables(struct tokenizer_model *model, const struct tokenizer_document *document,
                        struct error *error)
{
    bool has_merges = model->kind == TOKENIZER_MODEL_BPE;
    if (document->vocab.length == 0 || (has_merges && document->merges.length == 0))
        return error_set(error, "\"%s\" is missing", document->vocab.length ? "merges" : "vocab");

    struct reader reader = {.model = model, .rest = document->vocab};
    const char *table = "vocab";
    bool ok = model->kind == TOKENIZER_MODEL_UNIGRAM
                  ? read_entries(&reader, "[]", read_scored_token, error)
                  : read_entries(&reader, "{}", read_token, error);
    if (ok && has_merges) {
        table = "merges";
        reader.rest = document->merges;
        ok = read_entries(&reader, "[]", read_merge, error);
    }
    if (ok && has_merges) {
        index_merges(model, reader.merges, reader.merge_count);
    } else if (ok) {
        tokenizer_trie_build(&model->trie, &model->vocabulary);
    } else {
        size_t offset = (size_t)(reader.rest.data - document->text.data);
        error_prefix(error, "%s, line %zu", table,
                     file_line_at(buffer_str(&document->text), offset));
    }
    buffer_free(&reader.token);
    free(reader.merges);
    return ok && (model->vocabulary.count > 0 || error_set(error, "the vocabulary is empty"));
}

static bool check_bpe(const json_object *settings, struct error *error)
{
    const json_object *dropout = json_member(settings, "dropout");
    double rate;
    if (dropout && !(json_to_number(dropout, &rate) && rate == 0))
        return error_set(error, "\"dropout\" is not supported");
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < COUNT_OF(affixes); i++) {
        if (json_to_str(json_member(settings, affixes[i])).length > 0)
            return error_set(error, "\"%s\" is not supported", affixes[i]);
    }
    return true;
}

static void index_characters(struct tokenizer_model *model)
{
    struct buffer token = {0};
    for (size_t i = 0; i < COUNT_OF(model->character_ids); i++) {
        buffer_truncate(&token, 0);
        utf8_append(&token, (int32_t)i);
        model->character_ids[i] = tokenizer_vocabulary_find(&model->vocabulary, buffer_str(&token));
    }
    buffer_free(&token);
}

static bool read_byte_fallback(struct tokenizer_model *model, const json_object *settings,
                               struct error *error)
{
    bool byte_fallback = false;
    if (!tokenizer_settings_flag(settings, "byte_fallback", &byte_fallback, error))
        return false;
    for (size_t i = 0; i < COUNT_OF(model->byte_ids); i++) {
        char token[sizeof("<0x00>")];
        snprintf(token, sizeof(token), "<0x%02zX>", i);
        model->byte_ids[i] =
            byte_fallback ? tokenizer_vocabulary_find(&model->vocabulary, str_from(token)) : -1;
    }
    return true;
}

static bool read_bpe(struct tokenizer_model *model, const struct tokenizer_document *document,
                     const json_object *settings, struct error *error)
{
    struct str unknown = {0};
    model->has_unknown = json_member(settings, "unk_token") != NULL;
    if (!check_bpe(settings, error) ||
        !tokenizer_settings_flag(settings, "fuse_unk", &model->fuse_unknown, error) ||
        !tokenizer_settings_flag(settings, "ignore_merges", &model->ignore_merges, error) ||
        (model->has_unknown && !tokenizer_settings_text(settings, "unk_token", &unknown, error)) ||
        !read_tables(model, document, error))
        return false;
    model->unknown_id = tokenizer_vocabulary_find(&model->vocabulary, unknown);
    index_characters(model);
    return read_byte_fallback(model, settings, error);
}

static bool read_wordpiece(struct tokenizer_model *model, const json_object *settings,
                           struct error *error)
{
    struct str unknown;
    struct str prefix;
    int64_t longest;
    if (!tokenizer_settings_text(settings, "unk_token", &unknown, error) ||
        !tokenizer_settings_text(settings, "continuing_subword_prefix", &prefix, error))
        return false;
    if (!json_to_integer(json_member(settings, "max_input_chars_per_word"), &longest) ||
        longest < 0)
        return error_set(error, "\"max_input_chars_per_word\" must be a whole number");
    model->max_word_characters = (size_t)longest;
    model->unknown_id = tokenizer_vocabulary_find(&model->vocabulary, unknown);
    uint32_t node = TOKENIZER_TRIE_ROOT;
    for (size_t i = 0; i < prefix.length && node != TOKENIZER_TRIE_NONE; i++)
        node = tokenizer_trie_step(&model->trie, node, prefix.data[i]);
    model->continuation_node = node;
    return true;
}

static bool read_unigram(struct tokenizer_model *model, const json_object *settings,
                         struct error *error)
{
    const json_object *unknown = json_member(settings, "unk_id");
    uint32_t count = model->vocabulary.count;
    int64_t id = -1;
    if (unknown && (!json_to_integer(unknown, &id) || id < 0 || id >= count))
        return error_set(error, "\"unk_id\" must be from 0 to %u", count - 1);
    model->unknown_id = (int32_t)id;
    double lowest = INFINITY;
    for (uint32_t i = 0; i < count; i++)
        lowest = MIN_OF(lowest, model->scores[i]);
    model->unknown_score = lowest - UNKNOWN_PENALTY;
    return read_byte_fallback(model, settings, error);
}

enum tokenizer_model_kind tokenizer_model_kind(const json_object *settings)
{
    /* The oldest files have no type, and are known by a member. */
    static const char *const signs[][2] = {
        [TOKENIZER_MODEL_BPE] = {"BPE", "merges"},
        [TOKENIZER_MODEL_WORDPIECE] = {"WordPiece", "max_input_chars_per_word"},
        [TOKENIZER_MODEL_UNIGRAM] = {"Unigram", "unk_id"},
    };
    struct str type = json_to_str(json_member(settings, "type"));
    for (size_t kind = TOKENIZER_MODEL_BPE; kind < COUNT_OF(signs); kind++) {
        if (type.data ? str_is(type, signs[kind][0])
                      : json_object_object_get_ex(settings, signs[kind][1], NULL))
            return (enum tokenizer_model_kind)kind;
    }
    return TOKENIZER_MODEL_OTHER;
}

bool tokenizer_model_read(struct tokenizer_model *model, const struct tokenizer_document *document,
                          struct error *error)
{
    const json_object *settings = json_member(document->root, "model");
    if (!json_object_is_type(settings, json_type_object))
        return error_set(error, "expected an object");
    model->kind = tokenizer_model_kind(settings);
    if (model->kind == TOKENIZER_MODEL_BPE)
        return read_bpe(model, document, settings, error);
    if (model->kind == TOKENIZER_MODEL_WORDPIECE)
        return (read_tables(model, document, error) && read_wordpiece(model, settings, error)) ||
               error_prefix(error, "WordPiece");
    if (model->kind == TOKENIZER_MODEL_UNIGRAM)
        return (read_tables(model, document, error) && read_unigram(model, settings, error)) ||
               error_prefix(error, "Unigram");
    const char *type = json_to_str(json_member(settings, "type")).data;
    return error_set(error, "%s is not supported, only BPE, WordPiece and Unigram",
                     type ? type : "a model without merges");
}

void tokenizer_model_free(struct tokenizer_model *model)
{
    tokenizer_vocabulary_free(&model->vocabulary);
    tokenizer_trie_free(&model->trie);
    free(model->merges);
    free(model->scores);
}

bool tokenizer_model_add_bytes(const struct tokenizer_model *model, struct str bytes,
                               struct token_list *out)
{
    for (size_t i = 0; i < bytes.length; i++) {
        if (model->byte_ids[(uint8_t)bytes.data[i]] < 0)
            return false;
    }
    for (size_t i = 0; i < bytes.length; i++)
        token_list_append(out, model->byte_ids[(uint8_t)bytes.data[i]]);
    return true;
}
