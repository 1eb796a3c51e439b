/*
 * Who wrote each byte of a prompt. The template keeps track of it, and the tokenizer makes a
 * control token only of bytes that are trusted enough for that token.
 */
#pragma once

#include "common/base/json.h"

enum text_trust {
    TRUST_CLIENT,    /* what a request brought, and anything whose source is not known */
    TRUST_ASSISTANT, /* the text of an assistant's turn, which may hold thoughts and calls */
    TRUST_SERVER,    /* what the template, the model's files, the flags or Lockstep supplied */
};

/* A text, with one enum text_trust for each of its bytes. A zeroed struct is empty. */
struct traced_text {
    struct buffer text;
    struct buffer trust;
};

void traced_text_append(struct traced_text *traced, struct str text, enum text_trust trust);
void traced_text_truncate(struct traced_text *traced, size_t length);
/* Leaves an empty text. */
void traced_text_free(struct traced_text *traced);
/* A new JSON string that carries the trust along. A copy of it does not. */
json_object *traced_text_to_json(const struct traced_text *traced);
/* The trust of each byte of such a string, borrowed; NULL for any other value. */
const char *trust_of_json(json_object *json);
/* Appends a JSON string with the trust that it carries, or else with `trust`. */
void traced_text_append_json(struct traced_text *traced, json_object *string,
                             enum text_trust trust);

/* The lowest of `count` levels; TRUST_SERVER if there are none. */
enum text_trust trust_lowest(const char *levels, size_t count);
