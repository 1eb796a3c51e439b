/* How values are written: white space, strings with their escapes, and given values. */
#pragma once

#include "common/base/json.h"
#include "worker/text/grammar/automata/dfa.h"
#include "worker/text/grammar/intern.h"
#include "worker/text/grammar/program.h"

#define SPELLING_MAX_INDENT 40

/* Only JSON's have escapes between them. */
enum spelling_quotes {
    SPELLING_JSON_QUOTES,
    SPELLING_GEMMA_QUOTES,
    SPELLING_NO_QUOTES,
};

/* Set `program`, and `gemma_quote` if there is one, and zero the rest. */
struct spelling {
    struct program *program;
    uint32_t gemma_quote; /* the symbol of that special token */
    uint32_t space_rule;
    struct intern character_rules; /* by their ranges */
    struct intern unescaped_rules; /* the same */
};

void spelling_free(struct spelling *spelling);

/* Nothing, one space, or a line feed and its indent. */
uint32_t spelling_space(struct spelling *spelling, uint32_t next);
/* A comma or a colon, and white space. */
uint32_t spelling_separator(struct spelling *spelling, char separator, uint32_t next);
uint32_t spelling_quoted(struct spelling *spelling, struct str text, uint32_t next);
/* That value and no other. Fails if it holds a number that JSON cannot carry. */
uint32_t spelling_value(struct spelling *spelling, json_object *value, uint32_t next);

/* What opens or closes a string. */
uint32_t spelling_quote(struct spelling *spelling, enum spelling_quotes quotes, uint32_t next);
/* One character of any of these edges, between such quotes. Their targets play no part. */
uint32_t spelling_character(struct spelling *spelling, const struct dfa_edge *edges, size_t count,
                            enum spelling_quotes quotes, uint32_t next);

/* These two make rules. The first is for ASCII that stands bare, as a number does. */
uint32_t spelling_bare_rule(struct spelling *spelling, const struct dfa *dfa);
/* A string of `min` to `max` characters. `min` is 0 unless the text may always end or go on. */
uint32_t spelling_string_rule(struct spelling *spelling, const struct dfa *dfa, uint32_t min,
                              uint32_t max, enum spelling_quotes quotes);
