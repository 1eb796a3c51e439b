/* The form that an answer's content must have, under any of the names that servers give it. */
#pragma once

#include "worker/generation/fields.h"

#define FORMAT_MAX_CHOICES 1024
#define FORMAT_MAX_CHOICE_BYTES (64 * KIB) /* of all of them together */

enum format_kind {
    FORMAT_TEXT,
    FORMAT_OBJECT, /* any JSON object */
    FORMAT_SCHEMA,
    FORMAT_CHOICE, /* one of an array of strings */
    FORMAT_REGEX,
    FORMAT_EBNF,
};

struct format {
    enum format_kind kind;
    json_object *value;    /* the schema, the array or the source; owned */
    char param[48];        /* the field that asked for it */
    bool continues_prompt; /* for the caller to set: no leading space is dropped from the answer */
};

/* Whatever the result, release it with format_free(). */
bool format_read(struct format *format, const struct fields *fields);
void format_free(struct format *format);
