/*
 * The files beside a tokenizer.json, as the transformers library reads them: tokenizer_config.json,
 * and for the older layout, which has no "added_tokens_decoder" there, special_tokens_map.json.
 */
#pragma once

#include "common/base/json.h"

#define TOKENIZER_CONFIG_FILE "tokenizer_config.json"

/* The classes of transformers that build a tokenizer of their own, and so read more settings. */
enum tokenizer_class {
    TOKENIZER_CLASS_PLAIN,
    TOKENIZER_CLASS_LLAMA,
    TOKENIZER_CLASS_GPT2,
    TOKENIZER_CLASS_QWEN2,
    TOKENIZER_CLASS_QWEN3_5,
    TOKENIZER_CLASS_GEMMA,
    TOKENIZER_CLASS_BERT,
    TOKENIZER_CLASS_ROBERTA,
    TOKENIZER_CLASS_XLM_ROBERTA,
};

/* A token is a string, or an object with a string as its "content", and perhaps flags. */
struct tokenizer_config {
    json_object *settings; /* tokenizer_config.json, or NULL */
    json_object *map;      /* special_tokens_map.json, or NULL */
    json_object *model;    /* config.json, or NULL */
    bool is_older;
    enum tokenizer_class class;
    json_object *named; /* tokens by names such as "eos_token", in the order that they are added */
    json_object *extra; /* an array of the special tokens that have no name */
    json_object *control; /* the strings that `settings` lists as a chat's markup, or NULL */
};

/* Any of the files may be missing. The struct is to be freed whatever the result. */
bool tokenizer_config_read(struct tokenizer_config *config, const char *folder,
                           struct error *error);
void tokenizer_config_free(struct tokenizer_config *config);

/* Leaves `*json` NULL if the file is not there. The caller releases it. */
bool tokenizer_config_read_file(const char *folder, const char *name, json_object **json,
                                struct error *error);
/* A token's text; data is NULL if it is no token. */
struct str tokenizer_config_content(const json_object *token);
bool tokenizer_config_is_model(const struct tokenizer_config *config, const char *type);
