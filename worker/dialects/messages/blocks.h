/* Content, which is a string or an array of blocks, and the text that the model is shown for it. */
#pragma once

#include "worker/generation/fields.h"

/* One block, or one element of any array of objects. It refers to itself, so do not copy it. */
struct block {
    struct fields fields;
    struct str type; /* data is NULL if it has none */
    char prefix[sizeof(((struct http_problem *)0)->param)];
};

/* Opens the element `index` of the array that is the member `name` of `parent`. */
bool messages_block_open(struct block *block, const struct fields *parent, const char *name,
                         size_t index);
/* The 400 for a block that is not among those `expected` in its place. Returns false. */
bool messages_block_refuse(const struct block *block, const char *expected);

/* As fields_string() and fields_typed(), for a member that must be there. */
bool messages_need_string(const struct fields *fields, const char *name, struct str *value);
bool messages_need_typed(const struct fields *fields, const char *name, json_type type,
                         json_object **value);

/* Appends a text that is not empty, on a line of its own. */
void messages_text_join(struct buffer *text, struct str part);

/* Reads one block. A string is given as a text block. */
typedef bool messages_block_reader(void *context, const struct block *block);
/* Reads each block of the content that is the member `name`. Absent content has none. */
bool messages_blocks_read(const struct fields *parent, const char *name,
                          messages_block_reader *read, void *context);

/* Whether it is text, a document or a search result. */
bool messages_block_has_text(const struct block *block);
/* Joins such a block to `text`. */
bool messages_block_join(struct buffer *text, const struct block *block);
