/*
 * A model's tokens, arranged for making masks. Nearly all of them are plain: a few whole
 * characters that any notation's string holds as they are. Inside a string those are allowed in one
 * go, and only the others need trying.
 */
#pragma once

#include "worker/text/tokenizer.h"

#define VOCABULARY_PLAIN_LENGTH 16 /* the most characters in a plain token */

enum vocabulary_role {
    VOCABULARY_UNUSED, /* it spells nothing */
    VOCABULARY_TEXT,
    VOCABULARY_SPECIAL,
    VOCABULARY_END,
};

/* A trie's nodes lie in depth-first order. */
struct vocabulary_node {
    int32_t token;  /* that ends here, or -1 */
    uint32_t after; /* the first node that is not below this one */
    uint32_t depth : 23;
    uint32_t leads_to_comma : 1; /* its byte is one, or that of a node below it */
    uint32_t byte : 8;
};

struct vocabulary_trie {
    struct vocabulary_node *nodes;
    uint32_t count;
};

struct vocabulary {
    const struct tokenizer *tokenizer;
    uint32_t size;
    uint32_t word_count; /* of a mask */
    int32_t *end_tokens;
    size_t end_count;

    /* From vocabulary_index(). */
    struct vocabulary_trie plain;
    struct vocabulary_trie others;
    uint32_t *plain_mask;
    size_t longest; /* in bytes */
};

void vocabulary_init(struct vocabulary *vocabulary, const struct tokenizer *tokenizer,
                     uint32_t size, const int32_t *end_tokens, size_t end_count);
void vocabulary_index(struct vocabulary *vocabulary);
void vocabulary_free(struct vocabulary *vocabulary);

/* Any id will do. */
enum vocabulary_role vocabulary_role(const struct vocabulary *vocabulary, int32_t token);
/* The first plain character from `point` on. */
uint32_t vocabulary_next_plain(uint32_t point);

static inline void vocabulary_allow(uint32_t *words, int32_t token)
{
    words[(uint32_t)token / 32] |= 1u << (uint32_t)token % 32;
}
