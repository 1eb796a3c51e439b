/* The added tokens that the files beside a tokenizer.json bring, in the order of transformers. */
#include <stdlib.h>

#include "common/base/memory.h"
#include "worker/text/tokenizer/amend.h"
#include "worker/text/tokenizer/settings.h"
#include "worker/text/tokenizer/vocabulary.h"

#define OLDER_FILE "added_tokens.json"

struct numbered {
    int64_t id;
    json_object *token;
};

struct amending {
    const struct tokenizer_config *config;
    json_object *list;                   /* "added_tokens", which grows */
    struct tokenizer_vocabulary listed;  /* each content, with the index of its first entry */
    struct tokenizer_vocabulary special; /* those of the config: the named ones, then the extra */
    uint32_t named_count;
    size_t numbered_count; /* entries in the list before the config's special tokens are added */
};

static void note(struct tokenizer_vocabulary *contents, const json_object *token, size_t index)
{
    struct str content = tokenizer_config_content(token);
    if (content.length > 0 && tokenizer_vocabulary_find(contents, content) < 0)
        tokenizer_vocabulary_add(contents, content, (int32_t)index);
}

static json_object *find_listed(const struct amending *amending, struct str content)
{
    int32_t index = tokenizer_vocabulary_find(&amending->listed, content);
    return index < 0 ? NULL : json_object_array_get_idx(amending->list, (size_t)index);
}

static bool is_named(const struct amending *amending, struct str content)
{
    return (uint32_t)tokenizer_vocabulary_find(&amending->special, content) < amending->named_count;
}

/* The entry has the token's flags, if it is an object with any. */
static bool append(struct amending *amending, const json_object *token, bool make_special,
                   struct error *error)
{
    static const char *const flag_names[] = {"special", "normalized", "single_word", "lstrip",
                                             "rstrip"};
    struct str content = tokenizer_config_content(token);
    json_object *entry = json_object_new_object();
    json_object_object_add(entry, "content",
                           json_object_new_string_len(content.data, (int)content.length));
    note(&amending->listed, token, json_count(amending->list));
    json_object_array_add(amending->list, entry);
    for (size_t i = 0; i < COUNT_OF(flag_names); i++) {
        bool flag;
        if (!tokenizer_settings_flag(token, flag_names[i], &flag, error))
            return error_prefix(error, "the token \"%.*s\"", STR_ARG(str_take(content, 100)));
        json_object_object_add(entry, flag_names[i],
                               json_object_get(json_member(token, flag_names[i])));
    }
    if (make_special)
        json_object_object_add(entry, "special", json_object_new_boolean(true));
    return true;
}

/* A token that was special once stays so, unless the class never reads tokenizer.json's entry. */
static bool add_in_place_of_listed(struct amending *amending, const json_object *token,
                                   struct error *error)
{
    struct str content = tokenizer_config_content(token);
    json_object *listed = find_listed(amending, content);
    if (listed && amending->config->class != TOKENIZER_CLASS_PLAIN)
        json_object_object_del(listed, "special");
    return append(amending, token, is_named(amending, content), error);
}

static int compare_ids(const void *left, const void *right)
{
    const struct numbered *a = left;
    const struct numbered *b = right;
    return (a->id > b->id) - (a->id < b->id);
}

/* "added_tokens_decoder" maps ids to tokens. */
static bool read_newer(const struct amending *amending, const char *key, json_object *value,
                       struct numbered *numbered, struct error *error)
{
    (void)amending;
    char *end;
    *numbered = (struct numbered){strtoll(key, &end, 10), json_object_get(value)};
    if (end == key || *end)
        return error_set(error, "\"%.100s\" is not a token id", key);
    return json_to_str(json_member(value, "content")).data ||
           error_set(error, "token %.100s must be an object with a string as its content", key);
}

/* added_tokens.json maps texts to ids. It knows no flags, so tokenizer.json's entry stands. */
static bool read_older(const struct amending *amending, const char *key, json_object *value,
                       struct numbered *numbered, struct error *error)
{
    if (!json_to_integer(value, &numbered->id))
        return error_set(error, "the id of \"%.100s\" must be a whole number", key);
    if (find_listed(amending, str_from(key)))
        return true;
    bool is_special = tokenizer_vocabulary_find(&amending->special, str_from(key)) >= 0;
    numbered->token = json_object_new_object();
    json_object_object_add(numbered->token, "content", json_object_new_string(key));
    json_object_object_add(numbered->token, "special", json_object_new_boolean(is_special));
    return true;
}

/* The stated ids decide only the order, as they do in tokenizer.json. */
static bool add_numbered(struct amending *amending, const json_object *table, struct error *error)
{
    if (!json_object_is_type(table, json_type_object))
        return !table || error_set(error, "expected an object");
    const struct tokenizer_config *config = amending->config;
    struct numbered *tokens =
        memory_alloc((size_t)json_object_object_length(table), sizeof(*tokens));
    size_t count = 0;
    bool ok = true;
    struct json_object_iter member;
    json_object_object_foreachC (table, member) {
        ok = ok && (config->is_older ? read_older : read_newer)(amending, member.key, member.val,
                                                                &tokens[count++], error);
    }
    qsort(tokens, count, sizeof(*tokens), compare_ids);
    for (size_t i = 0; i < count; i++) {
        json_object *token = tokens[i].token;
        ok = ok && (!token || add_in_place_of_listed(amending, token, error));
        json_object_put(token);
    }
    free(tokens);
    return ok;
}

static bool add_numbered_from_files(struct amending *amending, const char *folder,
                                    struct error *error)
{
    const struct tokenizer_config *config = amending->config;
    if (!config->is_older)
        return add_numbered(amending, json_member(config->settings, "added_tokens_decoder"),
                            error) ||
               error_prefix(error, "%s/" TOKENIZER_CONFIG_FILE ": added_tokens_decoder", folder);
    json_object *table;
    bool ok =
        tokenizer_config_read_file(folder, OLDER_FILE, &table, error) &&
        (add_numbered(amending, table, error) || error_prefix(error, "%s/" OLDER_FILE, folder));
    json_object_put(table);
    return ok;
}

/*
 * A token that a file gives a number keeps its flags, except that Qwen2Tokenizer clears them. Any
 * other has those of its last mention.
 */
static bool add_special(struct amending *amending, const json_object *token, bool has_name,
                        struct error *error)
{
    const struct tokenizer_config *config = amending->config;
    if (config->class == TOKENIZER_CLASS_QWEN2) {
        const json_object *content = json_member(token, "content");
        return append(amending, content ? content : token, true, error);
    }
    struct str content = tokenizer_config_content(token);
    /* A token that the config saves with a "__type" says itself whether it is special. */
    if ((size_t)tokenizer_vocabulary_find(&amending->listed, content) >= amending->numbered_count)
        return append(amending, token, has_name || !json_member(token, "__type"), error);
    return !has_name || !config->is_older ||
           append(amending, find_listed(amending, content), true, error);
}

static bool add_specials(struct amending *amending, struct error *error)
{
    const struct tokenizer_config *config = amending->config;
    amending->numbered_count = json_count(amending->list);
    struct json_object_iter member;
    json_object_object_foreachC (config->named, member) {
        if (!add_special(amending, member.val, true, error))
            return false;
    }
    for (size_t i = 0; i < json_count(config->extra); i++) {
        if (!add_special(amending, json_object_array_get_idx(config->extra, i), false, error))
            return false;
    }
    return true;
}

bool tokenizer_amend_tokens(json_object *root, const struct tokenizer_config *config,
                            const char *folder, struct error *error)
{
    if (!json_member(root, "added_tokens"))
        json_object_object_add(root, "added_tokens", json_object_new_array());
    struct amending amending = {.config = config, .list = json_member(root, "added_tokens")};
    if (!json_object_is_type(amending.list, json_type_array))
        return true;
    for (size_t i = 0; i < json_count(amending.list); i++)
        note(&amending.listed, json_member(json_object_array_get_idx(amending.list, i), "content"),
             i);
    struct json_object_iter member;
    json_object_object_foreachC (config->named, member)
        note(&amending.special, member.val, amending.special.count);
    amending.named_count = amending.special.count;
    for (size_t i = 0; i < json_count(config->extra); i++)
        note(&amending.special, json_object_array_get_idx(config->extra, i),
             amending.special.count);

    bool ok = add_numbered_from_files(&amending, folder, error) &&
              (add_specials(&amending, error) || error_prefix(error, "%s", folder));
    tokenizer_vocabulary_free(&amending.listed);
    tokenizer_vocabulary_free(&amending.special);
    return ok;
}
