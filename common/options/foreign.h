/*
 * Flags that people bring from vLLM and SGLang, and what becomes of them. One has no effect only
 * with a value that changes no answer and lets no more clients in. The nearest spelling is often a
 * trap: --pp-size is one letter from --tp-size.
 */
#pragma once

#include "common/base/str.h"

enum option_foreign_kind {
    FOREIGN_SWITCH, /* its value is "true" or "false" */
    FOREIGN_VALUE,
    FOREIGN_NUMBERS, /* any number of them */
    FOREIGN_WORDS,   /* any number of them */
    FOREIGN_REFUSED, /* of any form; it passes only if it is off or empty */
    FOREIGN_COPY,    /* it passes only with the value that `own` has */
    FOREIGN_SYNONYM, /* another name for `own` */
    FOREIGN_ANTONYM, /* the opposite of the switch `own` */
};

struct option_foreign {
    enum option_foreign_kind kind;
    const char *own;      /* the row holds for commands that have this option */
    const char *harmless; /* the only values that pass, with a space between them; NULL is any */
    const char *reason;   /* why it has no effect, if any value passes; or else what to do */
    /* With a space between them. Only a refused flag may be a pattern, such as hicache-*. */
    const char *names;
};

/* Ends in a row with no names. */
extern const struct option_foreign option_foreign_flags[];

/* `name` has no leading dashes. These two return NULL if nothing is known about it. */
const struct option_foreign *option_foreign_find(struct str name);
const struct option_foreign *option_foreign_find_pattern(struct str name);

/* Whether the value passes. `name` is the flag's, and `member` what follows its dot, if any. */
bool option_foreign_is_harmless(const struct option_foreign *flag, struct str name,
                                struct str member, struct str value);
