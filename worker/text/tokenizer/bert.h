/* How BERT's normalizer and pre-tokenizer see characters. Every text here is valid UTF-8. */
#pragma once

#include "common/base/buffer.h"

/* Drops control characters and U+FFFD, and makes each white space character a plain space. */
void tokenizer_bert_clean(struct str text, struct buffer *out);
/* Puts a space on either side of each Chinese character, which so becomes a word. */
void tokenizer_bert_space_ideographs(struct str text, struct buffer *out);
/* Drops the non-spacing marks, which in a decomposed text are its accents. */
void tokenizer_bert_drop_marks(struct str text, struct buffer *out);
/* Also true of ASCII's symbols, such as $ and +. */
bool tokenizer_bert_is_punctuation(int32_t code_point);
