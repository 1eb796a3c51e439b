/* Reading the small parts of a tokenizer.json, each of which is an object with a "type". */
#pragma once

#include "common/base/json.h"

/* The most steps in a normalizer, pre-tokenizer or decoder. */
#define TOKENIZER_MAX_STEPS 16

typedef bool tokenizer_step_reader(void *context, struct str type, const json_object *step,
                                   struct error *error);

/*
 * Calls `read` for `part`, or for each step of it if it is a Sequence that lists them under
 * `list_key`. A NULL part has no steps. An error gains the step's type as a prefix.
 */
bool tokenizer_settings_steps(const json_object *part, const char *list_key,
                              tokenizer_step_reader *read, void *context, struct error *error);
/* The first step of this type in a normalizer, pre-tokenizer or decoder, or NULL. */
json_object *tokenizer_settings_find(json_object *part, const char *type);
/* Leaves `*flag` alone if the member is absent or null. */
bool tokenizer_settings_flag(const json_object *object, const char *key, bool *flag,
                             struct error *error);
/* A string that must be there, borrowed from `object`. */
bool tokenizer_settings_text(const json_object *object, const char *key, struct str *text,
                             struct error *error);
/* The index in `names` of a string that must be there. */
bool tokenizer_settings_choice(const json_object *object, const char *key, const char *const *names,
                               size_t count, unsigned *choice, struct error *error);

enum tokenizer_prepend {
    TOKENIZER_PREPEND_ALWAYS,
    TOKENIZER_PREPEND_FIRST,
    TOKENIZER_PREPEND_NEVER,
};

/* What the pre-tokenizer and the decoder of this name share. */
struct tokenizer_metaspace {
    struct str mark; /* the character that stands for a space, borrowed from the step */
    enum tokenizer_prepend prepend;
};

bool tokenizer_settings_metaspace(const json_object *step, struct tokenizer_metaspace *metaspace,
                                  struct error *error);
