/*
 * SentencePiece's compiled normalization rules, which a tokenizer.json calls "Precompiled": a
 * double-array trie of the texts to replace, whose leaves point at their replacements.
 */
#pragma once

#include "common/base/buffer.h"
#include "common/base/error.h"

/* A zeroed struct may be freed. */
struct tokenizer_charsmap {
    uint32_t *units;
    size_t unit_count;
    struct buffer replacements; /* valid UTF-8, with a NUL after each */
};

bool tokenizer_charsmap_read(struct tokenizer_charsmap *map, struct str base64,
                             struct error *error);
void tokenizer_charsmap_free(struct tokenizer_charsmap *map);

/* Appends what `text`, which is valid UTF-8, becomes. */
void tokenizer_charsmap_apply(const struct tokenizer_charsmap *map, struct str text,
                              struct buffer *out);
