/* Takes a custom tool's text out of the arguments {"input": "..."}, while they are written. */
#pragma once

#include "common/base/buffer.h"

/* A zeroed struct is at the start. */
struct custom_input {
    int quotes;      /* so far; the text lies between the third and the fourth */
    char escape[12]; /* one that is unfinished, or half of a surrogate pair */
    size_t escape_length;
};

/* Given whole characters of JSON, appends whole characters. */
void custom_input_push(struct custom_input *input, struct str arguments, struct buffer *text);
/* Whether `text` is exactly what these finished arguments hold. */
bool custom_input_is_all(struct str arguments, struct str text);
