/*
 * The "decoder" of a tokenizer.json. Streaming needs each token to stand for fixed bytes, so the
 * steps must come in an order that allows this, each at most once: Replace or Metaspace, then
 * ByteFallback or ByteLevel, then Fuse, then a Strip of one leading space. WordPiece stands alone.
 */
#pragma once

#include "common/base/json.h"

struct tokenizer_decoder {
    struct buffer pattern; /* a literal to replace in each token; empty for none */
    struct buffer replacement;
    bool drops_first_marks; /* Metaspace: in a text's first token, the pattern is just dropped */
    bool byte_fallback;     /* <0x41> stands for that byte */
    bool byte_level;        /* every character stands for a byte */
    bool adds_space;        /* with no decoder at all, spaces go between tokens */
    bool is_wordpiece;      /* a token follows a space, unless it has the prefix */
    struct buffer prefix;
    bool tidies_tokens; /* WordPiece then takes the space from before "." and the like */
    bool tidies_text;   /* transformers does that again, over the whole text */
    bool strips_space;  /* one, at the start of the text */
};

/* Fills a zeroed decoder, which is to be freed whatever the result. `part` may be NULL. */
bool tokenizer_decoder_read(struct tokenizer_decoder *decoder, const json_object *part,
                            struct error *error);
void tokenizer_decoder_free(struct tokenizer_decoder *decoder);

/* Takes out the spaces that English does not put before punctuation and contractions. */
void tokenizer_decoder_tidy(struct buffer *text, bool is_one_token);
/* Appends the bytes of a token, and says whether it is a fallback for one byte. */
bool tokenizer_decoder_apply(const struct tokenizer_decoder *decoder, struct str spelling,
                             bool is_first, struct buffer *out);
