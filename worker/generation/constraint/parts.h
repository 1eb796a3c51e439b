/* What the grammars of all formats are put together from. */
#pragma once

#include "worker/generation/constraint/constraint.h"

/* Owns the memory of a tree of parts. A zeroed struct is empty. */
struct tree {
    void **blocks;
    size_t count;
    size_t capacity;
};

void tree_free(struct tree *tree);
struct grammar_part *tree_alloc(struct tree *tree, size_t count);
struct grammar_part tree_group(struct tree *tree, enum grammar_kind kind,
                               const struct grammar_part *parts, size_t count);

#define GROUP(tree, kind, ...)                                                                     \
    tree_group(tree, kind, (struct grammar_part[]){__VA_ARGS__},                                   \
               COUNT_OF(((struct grammar_part[]){__VA_ARGS__})))

/* The part, and then any more of it after separators, unless `only_one`. */
struct grammar_part tree_several(struct tree *tree, struct grammar_part part,
                                 struct grammar_part separator, bool only_one);
/* They follow the tool's grammar; or its schema, if it asks for that or the call is `required`. */
struct grammar_part tree_arguments(struct tree *tree, const struct tool *tool, bool required,
                                   enum notation notation);
/* For any format but FORMAT_TEXT. */
struct grammar_part tree_content(struct tree *tree, const struct format *format);

/* A whole reply in Harmony. */
struct grammar_part constraint_harmony(struct tree *tree, const struct format *format,
                                       const struct tools *tools,
                                       const struct reply_syntax *syntax);

static inline struct grammar_part leaf(enum grammar_kind kind, struct str text)
{
    return (struct grammar_part){.kind = kind, .text = text};
}

/* An empty one is nothing. */
static inline struct grammar_part marker(struct str text)
{
    return leaf(text.length > 0 ? GRAMMAR_MARKER : GRAMMAR_TEXT, text);
}
