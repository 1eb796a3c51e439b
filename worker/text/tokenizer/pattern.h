/* A string, a regular expression or a kind of character to look for. None matches nothing. */
#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "common/base/json.h"
#include "worker/text/tokenizer/unicode.h"

/* A zeroed struct may be freed. */
struct tokenizer_pattern {
    struct buffer literal;
    /* Both are NULL for a literal. */
    pcre2_code *expression;
    tokenizer_character_test *character;
};

/* Working memory that one thread reuses from search to search. A zeroed struct is ready. */
struct tokenizer_matcher {
    pcre2_match_data *data;
    pcre2_match_context *limits;
};

struct tokenizer_match {
    size_t start;
    size_t end;
};

/* From a step's "pattern": {"String": ...} or {"Regex": ...}. */
bool tokenizer_pattern_read(struct tokenizer_pattern *pattern, const json_object *step,
                            struct error *error);
/* From an expression in Oniguruma's syntax. */
bool tokenizer_pattern_compile(struct tokenizer_pattern *pattern, struct str expression,
                               struct error *error);
void tokenizer_pattern_free(struct tokenizer_pattern *pattern);

/*
 * Finds the first match at or after `offset` in valid UTF-8. With none, the match is empty and lies
 * at the end of the text. Fails only if an expression backtracks far more than the text is long.
 */
bool tokenizer_pattern_find(const struct tokenizer_pattern *pattern,
                            struct tokenizer_matcher *matcher, struct str text, size_t offset,
                            struct tokenizer_match *match, struct error *error);
void tokenizer_matcher_free(struct tokenizer_matcher *matcher);

/* Appends `text` with `replacement` in place of each `part`, which is not empty. */
void tokenizer_pattern_replace_literal(struct str text, struct str part, struct str replacement,
                                       struct buffer *out);
