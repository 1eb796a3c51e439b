/* The "added_tokens" of a tokenizer.json: strings that become one id wherever they are spelled. */
#pragma once

#include "worker/text/tokenizer/normalizer.h"
#include "worker/text/tokenizer/vocabulary.h"

struct tokenizer_added_token {
    int32_t id;
    struct buffer spelling; /* what is looked for: the content, normalized if the token is */
    bool special;
    bool normalized;  /* looked for after normalizing, not before */
    bool single_word; /* only with no word character on either side */
    bool strip_left;  /* takes the white space before it along */
    bool strip_right;
};

/* A trie of spellings. Node 0 is unused, so that 0 can stand for none. */
struct tokenizer_added_trie {
    uint32_t roots[256]; /* by first byte */
    struct tokenizer_added_node *nodes;
    size_t node_count;
    size_t node_capacity;
};

struct tokenizer_added {
    struct tokenizer_vocabulary contents; /* its ids are indexes into `tokens` */
    struct tokenizer_added_token *tokens;
    size_t count;
    struct tokenizer_added_trie raw;
    struct tokenizer_added_trie normalized;
    bool splits_special; /* special tokens are ordinary text, whoever spells them */
};

/*
 * Fills a zeroed struct, which is to be freed whatever the result. As in `tokenizers`, a token has
 * its id in the model's vocabulary or else the next one after it, whatever id the list states.
 */
bool tokenizer_added_read(struct tokenizer_added *added, const json_object *list,
                          const struct tokenizer_vocabulary *vocabulary,
                          const struct tokenizer_normalizer *normalizer, struct error *error);
void tokenizer_added_free(struct tokenizer_added *added);

/* A search through valid UTF-8, leftmost and longest first. Set the first five members. */
struct tokenizer_added_scan {
    const struct tokenizer_added_trie *trie;
    bool skips_special;
    struct str text;
    const char *trust; /* of each byte; with NULL, any token is found wherever it is spelled */
    const char *needs; /* by id, the trust that all of a token's bytes must have */
    size_t position;   /* where the search goes on */
    size_t taken;      /* where the text that was handed out ends */
    size_t space_end;  /* where the last run of white space that a token took ends */
};

/*
 * Gives the text up to the next token, which may be empty, and that token's id. At the end it gives
 * the rest of the text and -1.
 */
int32_t tokenizer_added_next(struct tokenizer_added_scan *scan, struct str *before);
