/* Characters, as Python's str sees them. */
#pragma once

#include "worker/text/jinja/value.h"

enum jinja_side {
    JINJA_LEFT = 1,
    JINJA_RIGHT = 2,
    JINJA_BOTH_SIDES = 3
};

enum jinja_case {
    JINJA_LOWER,
    JINJA_UPPER,
    JINJA_CAPITALIZE,
    JINJA_TITLE,       /* str.title(): a word is a run of cased letters */
    JINJA_TITLE_WORDS, /* the filter: words start after space, hyphen or an opening bracket */
};

enum jinja_class {
    JINJA_SPACE,
    JINJA_LETTER,
    JINJA_DIGIT,
    JINJA_ALPHANUMERIC,
    JINJA_PRINTABLE
};

/* These take one character off a text that is not empty. */
int32_t jinja_pop_first(struct str *text);
int32_t jinja_pop_last(struct str *text);
struct str jinja_pop_text(struct str *text);

bool jinja_is_in_class(int32_t code_point, enum jinja_class class);
/* Without white space at the given sides. */
struct str jinja_strip_space(struct str text, enum jinja_side sides);
/* str_find(), paying for the bytes that it passes. */
size_t jinja_find(struct jinja_run *run, struct str text, struct str part);

struct jinja_value jinja_change_case(struct jinja_run *run, struct jinja_value string,
                                     enum jinja_case wanted);
/* Whether there are cased letters and all are JINJA_LOWER, or all JINJA_UPPER. */
bool jinja_has_case(struct jinja_run *run, struct str text, enum jinja_case wanted);
