/* A vocabulary as a tree of bytes, which finds all the tokens that a text starts with in one walk.
 */
#pragma once

#include "worker/text/tokenizer/vocabulary.h"

#define TOKENIZER_TRIE_ROOT 0
#define TOKENIZER_TRIE_NONE UINT32_MAX

/* Nodes are numbered level by level, so a node's children end where the next node's begin. */
struct tokenizer_trie_node {
    uint32_t first_child;
    int32_t id; /* of the token that ends here, or -1 */
};

/* A zeroed struct may be freed. */
struct tokenizer_trie {
    struct tokenizer_trie_node *nodes;
    struct buffer labels; /* by node, the byte that leads to it */
};

void tokenizer_trie_build(struct tokenizer_trie *trie,
                          const struct tokenizer_vocabulary *vocabulary);
void tokenizer_trie_free(struct tokenizer_trie *trie);

/* Where `byte` leads from `node`, which must exist; or TOKENIZER_TRIE_NONE. */
static inline uint32_t tokenizer_trie_step(const struct tokenizer_trie *trie, uint32_t node,
                                           char byte)
{
    uint32_t first = trie->nodes[node].first_child;
    const char *label =
        memchr(trie->labels.data + first, byte, trie->nodes[node + 1].first_child - first);
    return label ? (uint32_t)(label - trie->labels.data) : TOKENIZER_TRIE_NONE;
}
