#include "worker/text/tokenizer/amend.h"

#include <stdlib.h>

#include "common/base/buffer.h"
#include "worker/text/tokenizer/model.h"
#include "worker/text/tokenizer/settings.h"

#define SPACE_MARK "\u2581"
#define CLEAN_UP "clean_up_tokenization_spaces"
#define FORCE_CLEAN_UP CLEAN_UP "_for_bpe_even_though_it_will_corrupt_output"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
/* How Mistral's Tekken tokenizer cuts words. */
#define TEKKEN_WORDS                                                                               \
    LEAD UPPER "*" LOWER "+|" LEAD UPPER "+" LOWER                                                 \
               "*|\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
/* Unlike Qwen2's, its words take in combining marks. */
#define QWEN3_5_WORDS                                                                              \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|" LEAD "[\\p{L}\\p{M}]+|\\p{N}|"                                 \
    " ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

PRINTF_LIKE(1, 2) static json_object *make_part(const char *format, ...)
{
    struct buffer text = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_format_list(&text, format, arguments);
    va_end(arguments);
    struct error unused;
    json_object *part = json_parse(buffer_str(&text), &unused);
    buffer_free(&text);
    return part;
}

static json_object *make_split(const char *expression)
{
    json_object *split = make_part("{\"type\": \"Split\", \"behavior\": \"Isolated\", "
                                   "\"pattern\": {}}");
    json_object_object_add(json_member(split, "pattern"), "Regex",
                           json_object_new_string(expression));
    return split;
}

static json_object *make_sentencepiece_decoder(bool strips_space)
{
    const char *strip = ", {\"type\": \"Strip\", \"content\": \" \", \"start\": 1, \"stop\": 0}";
    return make_part("{\"type\": \"Sequence\", \"decoders\": [{\"type\": \"Replace\", \"pattern\": "
                     "{\"String\": \"" SPACE_MARK "\"}, \"content\": \" \"}, "
                     "{\"type\": \"ByteFallback\"}, {\"type\": \"Fuse\"}%s]}",
                     strips_space ? strip : "");
}

/* LlamaTokenizer takes only the vocabulary, the merges and the post-processor from the file. */
static bool amend_llama(json_object *root, const json_object *settings, struct error *error)
{
    bool adds_space = true;
    bool is_legacy = false;
    if (!tokenizer_settings_flag(settings, "add_prefix_space", &adds_space, error) ||
        !tokenizer_settings_flag(settings, "legacy", &is_legacy, error))
        return false;
    const char *scheme = !adds_space ? "never" : is_legacy ? "always" : "first";
    json_object_object_del(root, "normalizer");
    json_object_object_add(root, "pre_tokenizer",
                           make_part("{\"type\": \"Metaspace\", \"replacement\": \"" SPACE_MARK
                                     "\", \"prepend_scheme\": \"%s\", \"split\": false}",
                                     scheme));
    json_object_object_add(root, "decoder", make_sentencepiece_decoder(adds_space));
    return true;
}

/* So does GemmaTokenizer. It splits at spaces, of which its normalizer has left none. */
static void amend_gemma(json_object *root)
{
    json_object_object_add(root, "normalizer",
                           make_part("{\"type\": \"Replace\", \"pattern\": {\"String\": \" \"}, "
                                     "\"content\": \"" SPACE_MARK "\"}"));
    json_object_object_del(root, "pre_tokenizer");
    json_object_object_add(root, "decoder", make_sentencepiece_decoder(false));
}

/* So does Qwen3_5Tokenizer. A copy that was saved through Qwen2's class has Qwen2's expression. */
static void amend_qwen3_5(json_object *root)
{
    json_object *steps = make_part("{\"type\": \"Sequence\", \"pretokenizers\": [null, "
                                   "{\"type\": \"ByteLevel\", \"use_regex\": false}]}");
    json_object_array_put_idx(json_member(steps, "pretokenizers"), 0, make_split(QWEN3_5_WORDS));
    json_object_object_add(root, "normalizer", make_part("{\"type\": \"NFC\"}"));
    json_object_object_add(root, "pre_tokenizer", steps);
    json_object_object_add(root, "decoder", make_part("{\"type\": \"ByteLevel\"}"));
}

static bool amend_prefix_space(json_object *byte_level, const json_object *settings,
                               struct error *error)
{
    bool adds_space = false;
    if (!tokenizer_settings_flag(settings, "add_prefix_space", &adds_space, error))
        return false;
    json_object_object_add(byte_level, "add_prefix_space", json_object_new_boolean(adds_space));
    return true;
}

/* Mistral's large tokenizers were saved with a wrong expression before transformers 5. */
static bool amend_mistral(json_object *root, const struct tokenizer_config *config,
                          struct error *error)
{
    bool is_wanted = false;
    if (!tokenizer_settings_flag(config->settings, "fix_mistral_regex", &is_wanted, error))
        return false;
    const char *version = json_to_str(json_member(config->model, "transformers_version")).data;
    json_object *steps = json_member(json_member(root, "pre_tokenizer"), "pretokenizers");
    bool is_mistral = tokenizer_config_is_model(config, "mistral") ||
                      tokenizer_config_is_model(config, "mistral3") ||
                      tokenizer_config_is_model(config, "ministral");
    if (!is_wanted || !is_mistral || (version && strtol(version, NULL, 10) >= 5) ||
        json_count(steps) == 0)
        return true;
    json_object_array_put_idx(steps, 0, make_split(TEKKEN_WORDS));
    return true;
}

/* Adds [token] under `key`, for the config's token of that name. */
static void add_named(json_object *part, const char *key, const struct tokenizer_config *config,
                      const char *name)
{
    struct str token = tokenizer_config_content(json_member(config->named, name));
    json_object *entry = json_object_new_array();
    if (token.data)
        json_object_array_add(entry, json_object_new_string_len(token.data, (int)token.length));
    json_object_object_add(part, key, entry);
}

static void set_framing(json_object *root, const struct tokenizer_config *config, const char *type,
                        const char *first_name, const char *separator_name)
{
    json_object *part = make_part("{\"type\": \"%s\"}", type);
    add_named(part, "cls", config, first_name);
    add_named(part, "sep", config, separator_name);
    json_object_object_add(root, "post_processor", part);
}

/* BertTokenizer takes only the vocabulary from the file. */
static bool amend_bert(json_object *root, const struct tokenizer_config *config,
                       struct error *error)
{
    static const char *const flags[][2] = {{"do_lower_case", "lowercase"},
                                           {"tokenize_chinese_chars", "handle_chinese_chars"},
                                           {"strip_accents", "strip_accents"}};
    json_object *normalizer = make_part("{\"type\": \"BertNormalizer\"}");
    json_object_object_add(root, "normalizer", normalizer);
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        if (!tokenizer_settings_flag(config->settings, flags[i][0], &(bool){false}, error))
            return false;
        json_object_object_add(normalizer, flags[i][1],
                               json_object_get(json_member(config->settings, flags[i][0])));
    }
    json_object_object_add(root, "pre_tokenizer", make_part("{\"type\": \"BertPreTokenizer\"}"));
    json_object_object_add(root, "decoder",
                           make_part("{\"type\": \"WordPiece\", \"prefix\": \"##\"}"));
    set_framing(root, config, "BertProcessing", "cls_token", "sep_token");

    json_object *model = json_member(root, "model");
    struct str unknown = tokenizer_config_content(json_member(config->named, "unk_token"));
    if (unknown.data)
        json_object_object_add(model, "unk_token",
                               json_object_new_string_len(unknown.data, (int)unknown.length));
    json_object_object_add(model, "continuing_subword_prefix", json_object_new_string("##"));
    json_object_object_add(model, "max_input_chars_per_word", json_object_new_int(100));
    return true;
}

/* XLMRobertaTokenizer takes only the vocabulary and the Precompiled normalizer. */
static bool amend_xlm_roberta(json_object *root, const struct tokenizer_config *config,
                              struct error *error)
{
    bool adds_space = true;
    if (!tokenizer_settings_flag(config->settings, "add_prefix_space", &adds_space, error))
        return false;
    json_object *charsmap = tokenizer_settings_find(json_member(root, "normalizer"), "Precompiled");
    json_object_object_add(root, "normalizer", json_object_get(charsmap));
    json_object *metaspace = make_part("{\"type\": \"Metaspace\", \"replacement\": \"" SPACE_MARK
                                       "\", \"prepend_scheme\": \"%s\"}",
                                       adds_space ? "always" : "never");
    json_object *steps = make_part("{\"type\": \"Sequence\", \"pretokenizers\": "
                                   "[{\"type\": \"WhitespaceSplit\"}]}");
    json_object_array_add(json_member(steps, "pretokenizers"), json_object_get(metaspace));
    json_object_object_add(root, "pre_tokenizer", steps);
    json_object_object_add(root, "decoder", metaspace);
    set_framing(root, config, "RobertaProcessing", "bos_token", "eos_token");
    json_object_object_add(json_member(root, "model"), "unk_id", json_object_new_int(3));
    json_object_object_del(json_member(root, "model"), "byte_fallback");
    return true;
}

static bool amend_steps(json_object *root, const struct tokenizer_config *config,
                        struct error *error)
{
    const json_object *settings = config->settings;
    if (json_object_get_boolean(json_member(settings, CLEAN_UP)) &&
        json_object_get_boolean(json_member(settings, FORCE_CLEAN_UP)))
        return error_set(error, "\"" FORCE_CLEAN_UP "\" is not supported");

    /* A file with another kind of model than its class has is loaded as it is. */
    enum tokenizer_model_kind kind = tokenizer_model_kind(json_member(root, "model"));
    if (config->class == TOKENIZER_CLASS_BERT)
        return kind != TOKENIZER_MODEL_WORDPIECE || amend_bert(root, config, error);
    if (config->class == TOKENIZER_CLASS_XLM_ROBERTA)
        return kind != TOKENIZER_MODEL_UNIGRAM || amend_xlm_roberta(root, config, error);
    if (config->class == TOKENIZER_CLASS_ROBERTA && kind == TOKENIZER_MODEL_BPE)
        set_framing(root, config, "RobertaProcessing", "cls_token", "sep_token");
    if (config->class == TOKENIZER_CLASS_GEMMA)
        amend_gemma(root);
    if (config->class == TOKENIZER_CLASS_QWEN3_5)
        amend_qwen3_5(root);
    json_object *byte_level =
        tokenizer_settings_find(json_member(root, "pre_tokenizer"), "ByteLevel");
    if (config->class == TOKENIZER_CLASS_LLAMA)
        return amend_llama(root, settings, error);
    if (config->class == TOKENIZER_CLASS_PLAIN)
        return amend_mistral(root, config, error);
    return !byte_level || amend_prefix_space(byte_level, settings, error);
}

bool tokenizer_amend(json_object *root, const struct tokenizer_config *config, const char *folder,
                     struct error *error)
{
    if (!json_object_is_type(root, json_type_object))
        return true;
    if (!amend_steps(root, config, error))
        return error_prefix(error, "%s/" TOKENIZER_CONFIG_FILE, folder);
    return tokenizer_amend_tokens(root, config, folder, error);
}

void tokenizer_amend_lower_case(json_object *root)
{
    json_object *rest = json_member(root, "normalizer");
    if (!json_object_is_type(root, json_type_object) || tokenizer_settings_find(rest, "Lowercase"))
        return;
    json_object *steps =
        make_part("{\"type\": \"Sequence\", \"normalizers\": [{\"type\": \"Lowercase\"}]}");
    if (rest)
        json_object_array_add(json_member(steps, "normalizers"), json_object_get(rest));
    json_object_object_add(root, "normalizer", steps);
}
