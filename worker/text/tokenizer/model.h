/* The "model" of a tokenizer.json: a vocabulary, and the rules for cutting a word into tokens. */
#pragma once

#include "worker/text/tokenizer.h"
#include "worker/text/tokenizer/document.h"
#include "worker/text/tokenizer/trie.h"

enum tokenizer_model_kind {
    TOKENIZER_MODEL_OTHER,
    TOKENIZER_MODEL_BPE,
    TOKENIZER_MODEL_WORDPIECE,
    TOKENIZER_MODEL_UNIGRAM,
};

struct tokenizer_merge {
    int32_t left;
    int32_t right;
    int32_t result;
    uint32_t rank; /* from 1, lowest first; 0 stands for no merge */
};

struct tokenizer_model {
    enum tokenizer_model_kind kind;
    struct tokenizer_vocabulary vocabulary;
    int32_t byte_ids[256]; /* of <0x00> to <0xFF>; -1 without byte fallback */
    int32_t unknown_id;    /* -1 if the vocabulary lacks the token that the file names */

    /* BPE */
    struct tokenizer_merge *merges; /* open addressing, at most half full */
    unsigned merge_bits;            /* there are 2^merge_bits slots */
    int32_t character_ids[0x800];   /* by code point, to spare the common ones a look-up; or -1 */
    bool has_unknown;
    bool fuse_unknown;
    bool ignore_merges; /* a word that is in the vocabulary is taken whole */

    /* WordPiece and Unigram */
    struct tokenizer_trie trie;
    uint32_t continuation_node; /* where WordPiece's prefix, such as "##", leads in the trie */
    size_t max_word_characters; /* a longer word is unknown to WordPiece */
    double *scores;             /* Unigram's, by id */
    double unknown_score;
};

/* A vocabulary may hold control tokens, which ordinary text must not become. */
struct tokenizer_guard {
    const char *needs; /* by id, the trust that its text must have; NULL to allow any token */
    enum text_trust trust;
};

static inline bool tokenizer_guard_allows(struct tokenizer_guard guard, int32_t id)
{
    return !guard.needs || guard.needs[id] <= (char)guard.trust;
}

enum tokenizer_model_kind tokenizer_model_kind(const json_object *settings);
/* Fills a zeroed model, which is to be freed whatever the result. */
bool tokenizer_model_read(struct tokenizer_model *model, const struct tokenizer_document *document,
                          struct error *error);
void tokenizer_model_free(struct tokenizer_model *model);

/* Appends the fallback token of each byte. Returns false, and appends nothing, if one is missing.
 */
bool tokenizer_model_add_bytes(const struct tokenizer_model *model, struct str bytes,
                               struct token_list *out);

/* The slot of a pair's merge. Its rank is 0 if the pair has none. */
static inline struct tokenizer_merge *tokenizer_model_merge(const struct tokenizer_model *model,
                                                            int32_t left, int32_t right)
{
    uint64_t pair = (uint64_t)left << 32 | (uint64_t)right;
    size_t mask = ((size_t)1 << model->merge_bits) - 1;
    for (size_t i = pair * UINT64_C(0x9E3779B97F4A7C15) >> (64 - model->merge_bits);; i++) {
        struct tokenizer_merge *merge = &model->merges[i & mask];
        if (merge->rank == 0 || (merge->left == left && merge->right == right))
            return merge;
    }
}
