/*
 * A tokenizer.json in memory. json-c parses all but the model's vocabulary and merges, which are
 * read in place with a cursor. json-c would cut a key at a NUL, which a vocabulary may hold, and
 * would spend most of the loading time on making an object of every token.
 */
#pragma once

#include "common/base/json.h"

struct tokenizer_document {
    struct buffer text;
    json_object *root; /* with null for the two members below */
    struct str vocab;  /* the JSON text of model.vocab; empty if it is absent */
    struct str merges;
};

/* Errors name the file. The document is to be freed whatever the result. */
bool tokenizer_document_read(struct tokenizer_document *document, const char *path,
                             struct error *error);
void tokenizer_document_free(struct tokenizer_document *document);

/* Each of these skips white space, then takes one thing off the front of `rest` if it is there. */
bool tokenizer_document_take(struct str *rest, char punctuation);
/* Appends the string, with its escapes resolved. */
bool tokenizer_document_take_string(struct str *rest, struct buffer *out);
bool tokenizer_document_take_real(struct str *rest, double *number);
/* A whole number from 0 to `highest`. */
bool tokenizer_document_take_number(struct str *rest, uint32_t highest, uint32_t *number);
