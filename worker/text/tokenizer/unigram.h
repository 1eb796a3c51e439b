/*
 * Unigram: of all the ways to cut a word into tokens, take the one whose scores have the highest
 * sum. One pass from the left finds the best way to reach each byte (Viterbi's algorithm).
 */
#pragma once

#include "worker/text/tokenizer.h"
#include "worker/text/tokenizer/model.h"

/* Working memory that one thread reuses from word to word. A zeroed struct is ready. */
struct tokenizer_unigram {
    struct tokenizer_unigram_path *paths;
    size_t capacity;
};

/* Appends the ids of `word`, which is valid UTF-8. It may stop once `out` has over `limit`. */
bool tokenizer_unigram_encode(struct tokenizer_unigram *unigram,
                              const struct tokenizer_model *model, struct str word,
                              struct tokenizer_guard guard, size_t limit, struct token_list *out,
                              struct error *error);
void tokenizer_unigram_free(struct tokenizer_unigram *unigram);
