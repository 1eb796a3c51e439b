/* Private to this module: one option's value, to and from the text that a user types. */
#pragma once

#include "common/options/options.h"

/* Each kind uses one member. Switches and choices use `integer`; a list's value is one item. */
struct option_value {
    int64_t integer;
    double number;
    struct str text; /* borrowed */
};

static inline bool option_is_secret(const struct option_spec *spec)
{
    return spec->is_secret || spec->variable != NULL;
}

static inline bool option_is_switch(const struct option_spec *spec)
{
    return spec->kind == OPTION_SWITCH;
}

/* The error is the rest of a sentence that starts with the option's name: "must be ...". */
bool option_value_parse(const struct option_spec *spec, struct str text, struct option_value *value,
                        struct error *error);
/* The default; zero if the option has none. */
struct option_value option_value_fallback(const struct option_spec *spec);

/* Replaces the value in a group's struct, or adds to it if it is a list. */
void option_value_store(const struct option_spec *spec, void *values, struct option_value value);
void option_value_free(const struct option_spec *spec, void *values);

bool option_parse_switch(struct str text, int64_t *truth);
/* Whether it is one JSON value of any type. */
bool option_is_json(struct str text);

/* Appends a user's text in quotes, shortened and on one line. */
void option_value_quote(struct buffer *out, struct str text);

/* In names and choices, case does not matter, and `_` is `-`. These compare so. */
int option_fold(char letter);
bool option_has_prefix(struct str name, struct str prefix);
bool option_is_word(struct str text, const char *word);
/* `words` has a space between them. */
bool option_is_among(struct str text, const char *words);
