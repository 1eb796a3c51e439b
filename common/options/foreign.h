/*
 * Flags that people bring from vLLM and SGLang, and what becomes of them. One is ignored only with
 * a value that changes no answer and lets no more clients in. The nearest spelling is often a trap:
 * --pp-size is one letter from --tp-size.
 */
#pragma once

#include "common/base/str.h"

enum option_foreign_kind {
    FOREIGN_SWITCH,
    FOREIGN_VALUE,
    FOREIGN_NUMBERS, /* one or more */
    FOREIGN_SYNONYM, /* another name for `own` */
    FOREIGN_ANTONYM, /* the opposite of the switch `own` */
};

struct option_foreign {
    const char *names; /* with a space between them */
    enum option_foreign_kind kind;
    const char *own;      /* the row holds for commands that have this option */
    const char *harmless; /* the values that are ignored, with a space between them; * is any */
    const char *advice;   /* why those are, and what to do without the others */
};

/* `name` has no leading dashes. Returns NULL if nothing is known about it. */
const struct option_foreign *option_foreign_find(struct str name);
/* Whether the value asks for nothing at all. In these two, a switch's is "true" or "false". */
bool option_foreign_is_unset(const struct option_foreign *flag, struct str value);
bool option_foreign_is_harmless(const struct option_foreign *flag, struct str value);
