/* What the tokenizer needs to know of characters. Every text here is valid UTF-8. */
#pragma once

#include "common/base/buffer.h"

typedef bool tokenizer_character_test(int32_t code_point);

/* Where the first character that passes the test starts, or the text's length. */
size_t tokenizer_unicode_find(struct str text, tokenizer_character_test *test);
bool tokenizer_unicode_is_space(int32_t code_point);
/* The bytes of Unicode white space at the start of a text, and at its end. */
size_t tokenizer_unicode_leading_space(struct str text);
size_t tokenizer_unicode_trailing_space(struct str text);
/* Whether the first or last character is one of a word, as \w has it in Unicode's UTS #18. */
bool tokenizer_unicode_starts_with_word(struct str text);
bool tokenizer_unicode_ends_with_word(struct str text);

struct tokenizer_form {
    bool compatibility; /* the K of NFKC and NFKD */
    bool composed;      /* the C of NFC and NFKC */
};

void tokenizer_unicode_normalize(struct str text, struct tokenizer_form form, struct buffer *out);
/* Character by character, so a sigma never takes its final form. */
void tokenizer_unicode_lowercase(struct str text, struct buffer *out);

/* Byte-level vocabularies spell each byte as one printable character. */
void tokenizer_unicode_spell_bytes(struct str bytes, struct buffer *out);
/* The reverse. Returns false, and appends nothing, if some character stands for no byte. */
bool tokenizer_unicode_unspell_bytes(struct str text, struct buffer *out);
