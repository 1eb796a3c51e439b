#include "worker/text/tokenizer/config.h"

#include <stdlib.h>

#include "common/base/file.h"
#include "common/base/memory.h"
#include "worker/text/tokenizer/document.h"
#include "worker/text/tokenizer/settings.h"

#define MAX_FILE_BYTES (64 * MIB)
#define MAP_FILE "special_tokens_map.json"
#define EXTRA "extra_special_tokens"
#define ADDITIONAL "additional_special_tokens" /* its older name */
#define CONTROL "chat_control_tokens"
#define END_OF_TEXT "<|endoftext|>"
#define ROBERTA_TOKENS "<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>"

static const char *const usual_names[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                          "pad_token", "cls_token", "mask_token"};

static const struct {
    const char *name;
    const char *defaults[COUNT_OF(usual_names)];
} classes[] = {
    [TOKENIZER_CLASS_PLAIN] = {"TokenizersBackend", {NULL}},
    [TOKENIZER_CLASS_LLAMA] = {"LlamaTokenizer", {"<s>", "</s>", "<unk>"}},
    [TOKENIZER_CLASS_GPT2] = {"GPT2Tokenizer", {END_OF_TEXT, END_OF_TEXT, END_OF_TEXT}},
    [TOKENIZER_CLASS_QWEN2] = {"Qwen2Tokenizer",
                               {NULL, END_OF_TEXT, END_OF_TEXT, NULL, END_OF_TEXT}},
    [TOKENIZER_CLASS_QWEN3_5] = {"Qwen3_5Tokenizer",
                                 {NULL, END_OF_TEXT, END_OF_TEXT, NULL, END_OF_TEXT}},
    [TOKENIZER_CLASS_GEMMA] = {"GemmaTokenizer",
                               {"<bos>", "<eos>", "<unk>", NULL, "<pad>", NULL, "<mask>"}},
    [TOKENIZER_CLASS_BERT] = {"BertTokenizer",
                              {NULL, NULL, "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"}},
    [TOKENIZER_CLASS_ROBERTA] = {"RobertaTokenizer", {ROBERTA_TOKENS}},
    [TOKENIZER_CLASS_XLM_ROBERTA] = {"XLMRobertaTokenizer", {ROBERTA_TOKENS}},
};

/* The class that AutoTokenizer takes for a type of model if the files name none. */
static const struct {
    const char *type;
    enum tokenizer_class class;
    bool overrules; /* it is taken whatever they name */
} model_classes[] = {
    {"bert", TOKENIZER_CLASS_BERT, false},
    {"gemma3", TOKENIZER_CLASS_GEMMA, false},
    {"gemma3_text", TOKENIZER_CLASS_GEMMA, false},
    {"granite", TOKENIZER_CLASS_PLAIN, true},
    {"granitemoe", TOKENIZER_CLASS_PLAIN, true},
    {"granitemoehybrid", TOKENIZER_CLASS_PLAIN, true},
    {"granitemoeshared", TOKENIZER_CLASS_PLAIN, true},
    {"llava_next", TOKENIZER_CLASS_PLAIN, true},
    {"ministral", TOKENIZER_CLASS_PLAIN, true},
    {"ministral3", TOKENIZER_CLASS_PLAIN, true},
    {"mistral", TOKENIZER_CLASS_PLAIN, true},
    {"mistral3", TOKENIZER_CLASS_PLAIN, true},
    {"mixtral", TOKENIZER_CLASS_PLAIN, true},
    {"qwen2", TOKENIZER_CLASS_QWEN2, true},
    {"qwen3", TOKENIZER_CLASS_QWEN2, false},
    {"qwen3_moe", TOKENIZER_CLASS_QWEN2, false},
    {"qwen3_vl", TOKENIZER_CLASS_QWEN2, false},
    {"qwen3_vl_moe", TOKENIZER_CLASS_QWEN2, false},
    {"qwen3_5", TOKENIZER_CLASS_QWEN3_5, true},
    {"qwen3_5_moe", TOKENIZER_CLASS_QWEN3_5, true},
    {"qwen3_5_moe_text", TOKENIZER_CLASS_QWEN3_5, true},
    {"qwen3_5_text", TOKENIZER_CLASS_QWEN3_5, false},
    {"roberta", TOKENIZER_CLASS_ROBERTA, false},
    {"xlm-roberta", TOKENIZER_CLASS_XLM_ROBERTA, false},
};

bool tokenizer_config_read_file(const char *folder, const char *name, json_object **json,
                                struct error *error)
{
    char *path = memory_format("%s/%s", folder, name);
    bool exists = file_exists(path);
    *json = exists ? json_parse_file(path, MAX_FILE_BYTES, error) : NULL;
    free(path);
    return !exists || *json;
}

struct str tokenizer_config_content(const json_object *token)
{
    const json_object *content = json_member(token, "content");
    return json_to_str(content ? content : token);
}

bool tokenizer_config_is_model(const struct tokenizer_config *config, const char *type)
{
    return str_is(json_to_str(json_member(config->model, "model_type")), type);
}

static enum tokenizer_class find_class(const struct tokenizer_config *config)
{
    struct str name = json_to_str(json_member(config->settings, "tokenizer_class"));
    name = name.data ? name : json_to_str(json_member(config->model, "tokenizer_class"));
    for (size_t i = 0; i < COUNT_OF(model_classes); i++) {
        if (tokenizer_config_is_model(config, model_classes[i].type) &&
            (model_classes[i].overrules || !name.data))
            return model_classes[i].class;
    }
    name.length -= str_ends_with(name, STR("Fast")) ? strlen("Fast") : 0;
    for (size_t i = 0; i < COUNT_OF(classes); i++) {
        if (str_is(name, classes[i].name))
            return (enum tokenizer_class)i;
    }
    return TOKENIZER_CLASS_PLAIN;
}

/* Many byte-level tokenizers name LlamaTokenizer by mistake, and are loaded as they are. */
static bool is_byte_level(const char *folder)
{
    char *path = memory_format("%s/tokenizer.json", folder);
    struct tokenizer_document document;
    struct error unused;
    tokenizer_document_read(&document, path, &unused);
    bool found =
        tokenizer_settings_find(json_member(document.root, "pre_tokenizer"), "ByteLevel") ||
        tokenizer_settings_find(json_member(document.root, "decoder"), "ByteLevel");
    tokenizer_document_free(&document);
    free(path);
    return found;
}

static bool check_token(const json_object *token, const char *name, struct error *error)
{
    return tokenizer_config_content(token).data ||
           error_set(error,
                     "the tokenizer's %s must be a string, or an object with a string as its "
                     "content",
                     name);
}

static bool add_named(struct tokenizer_config *config, const char *name, json_object *token,
                      struct error *error)
{
    if (!token)
        return true;
    json_object_object_add(config->named, name, json_object_get(token));
    return check_token(token, name, error);
}

static bool add_usual(struct tokenizer_config *config, size_t index, struct error *error)
{
    const char *name = usual_names[index];
    const char *fallback = classes[config->class].defaults[index];
    json_object *token = NULL;
    if ((config->is_older && json_object_object_get_ex(config->map, name, &token)) ||
        json_object_object_get_ex(config->settings, name, &token))
        return add_named(config, name, token, error);
    if (fallback)
        json_object_object_add(config->named, name, json_object_new_string(fallback));
    return true;
}

/* A model may name more tokens, such as "image_token". Flags such as "add_bos_token" are none. */
static void add_unusual(struct tokenizer_config *config, const json_object *file)
{
    if (!file)
        return;
    struct json_object_iter member;
    json_object_object_foreachC (file, member) {
        bool is_usual = false;
        for (size_t i = 0; i < COUNT_OF(usual_names); i++)
            is_usual |= strcmp(member.key, usual_names[i]) == 0;
        if (!is_usual && str_ends_with(str_from(member.key), STR("_token")) &&
            tokenizer_config_content(member.val).data && !json_member(config->named, member.key))
            json_object_object_add(config->named, member.key, json_object_get(member.val));
    }
}

/* Takes a list of tokens, or an object that names them. */
static bool add_extra(struct tokenizer_config *config, const json_object *file, const char *key,
                      struct error *error)
{
    const json_object *tokens = json_member(file, key);
    if (json_object_is_type(tokens, json_type_object)) {
        struct json_object_iter member;
        json_object_object_foreachC (tokens, member) {
            if (!add_named(config, member.key, member.val, error))
                return false;
        }
    } else if (tokens && !json_object_is_type(tokens, json_type_array)) {
        return error_set(error, "the tokenizer's %s must be a list of tokens", key);
    }
    for (size_t i = 0; i < json_count(tokens); i++) {
        json_object *token = json_object_array_get_idx(tokens, i);
        if (!tokenizer_config_content(token).data)
            return error_set(error, "the tokenizer's %s: entry %zu is not a token", key, i);
        json_object_array_add(config->extra, json_object_get(token));
    }
    return true;
}

static bool collect_tokens(struct tokenizer_config *config, struct error *error)
{
    const json_object *settings = config->settings;
    const json_object *map = config->is_older ? config->map : NULL;
    for (size_t i = 0; i < COUNT_OF(usual_names); i++) {
        if (!add_usual(config, i, error))
            return false;
    }
    add_unusual(config, settings);
    add_unusual(config, map);

    /* A list under the older name counts only if there is no other. */
    bool has_list = json_count(json_member(settings, EXTRA)) > 0;
    if (!add_extra(config, settings, EXTRA, error) ||
        (!has_list && !add_extra(config, settings, ADDITIONAL, error)))
        return false;
    has_list |= json_member(settings, ADDITIONAL) || json_count(json_member(map, EXTRA)) > 0;
    return add_extra(config, map, EXTRA, error) &&
           (has_list || add_extra(config, map, ADDITIONAL, error));
}

static bool read_control(struct tokenizer_config *config, struct error *error)
{
    config->control = json_member(config->settings, CONTROL);
    bool ok = !config->control || json_object_is_type(config->control, json_type_array);
    for (size_t i = 0; ok && i < json_count(config->control); i++)
        ok = json_to_str(json_object_array_get_idx(config->control, i)).data;
    return ok || error_set(error, "the tokenizer's " CONTROL " must be a list of strings");
}

bool tokenizer_config_read(struct tokenizer_config *config, const char *folder, struct error *error)
{
    *config = (struct tokenizer_config){.named = json_object_new_object(),
                                        .extra = json_object_new_array()};
    if (!tokenizer_config_read_file(folder, TOKENIZER_CONFIG_FILE, &config->settings, error) ||
        !tokenizer_config_read_file(folder, MAP_FILE, &config->map, error) ||
        !tokenizer_config_read_file(folder, "config.json", &config->model, error))
        return false;
    config->is_older = !json_member(config->settings, "added_tokens_decoder");
    config->class = find_class(config);
    if (config->class == TOKENIZER_CLASS_LLAMA && is_byte_level(folder))
        config->class = TOKENIZER_CLASS_PLAIN;
    return (collect_tokens(config, error) && read_control(config, error)) ||
           error_prefix(error, "%s", folder);
}

void tokenizer_config_free(struct tokenizer_config *config)
{
    json_object_put(config->settings);
    json_object_put(config->map);
    json_object_put(config->model);
    json_object_put(config->named);
    json_object_put(config->extra);
}
