/*
 * Byte-pair encoding of one word: start from its characters, and keep joining the neighbours whose
 * merge ranks lowest, leftmost first, by a heap of candidates. A SentencePiece-style "word" is the
 * whole text, so a long one is merged in windows, which gives the same tokens in linear time.
 */
#pragma once

#include "worker/text/tokenizer.h"
#include "worker/text/tokenizer/model.h"

/* Working memory that one thread reuses from word to word. A zeroed struct is ready. */
struct tokenizer_bpe {
    struct token_list characters; /* the word's tokens before any merge */
    struct tokenizer_bpe_symbol *symbols;
    size_t symbol_count;
    size_t symbol_capacity;
    uint64_t *heap; /* a merge's rank in the high half, its left symbol's index in the low */
    size_t heap_count;
    size_t heap_capacity;
    struct tokenizer_guard guard; /* of the word at hand */
};

/* Appends the ids of `word`, which is valid UTF-8. It may stop once `out` has over `limit`. */
bool tokenizer_bpe_encode(struct tokenizer_bpe *bpe, const struct tokenizer_model *model,
                          struct str word, struct tokenizer_guard guard, size_t limit,
                          struct token_list *out, struct error *error);
void tokenizer_bpe_free(struct tokenizer_bpe *bpe);
