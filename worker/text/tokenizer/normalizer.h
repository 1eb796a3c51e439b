/* The "normalizer" of a tokenizer.json: steps that rewrite a text before it is cut into words. */
#pragma once

#include "worker/text/tokenizer/charsmap.h"
#include "worker/text/tokenizer/pattern.h"
#include "worker/text/tokenizer/settings.h"
#include "worker/text/tokenizer/unicode.h"
#include "worker/text/trust.h"

struct tokenizer_normalizer_step {
    enum {
        TOKENIZER_NORMALIZE_FORM,
        TOKENIZER_NORMALIZE_CHARSMAP,
        TOKENIZER_NORMALIZE_CHARACTERS,
        TOKENIZER_NORMALIZE_PREPEND,
        TOKENIZER_NORMALIZE_REPLACE,
        TOKENIZER_NORMALIZE_STRIP,
    } kind;
    struct tokenizer_form form;
    struct tokenizer_charsmap charsmap;
    void (*convert_characters)(struct str text, struct buffer *out);
    struct tokenizer_pattern pattern; /* what to replace */
    struct buffer content;            /* what to put in its place, or in front */
    bool strip_left;
    bool strip_right;
};

struct tokenizer_normalizer {
    /* A BertNormalizer in the file makes up to five steps here. */
    struct tokenizer_normalizer_step steps[5 * TOKENIZER_MAX_STEPS];
    size_t step_count;
    bool may_drop_start; /* the result need not begin with what the first character became */
};

/* Working memory that one thread reuses from text to text. A zeroed struct is ready. */
struct tokenizer_normalizer_memory {
    struct tokenizer_matcher matcher;
    struct traced_text texts[2];
    struct buffer run;
};

/* Fills a zeroed normalizer, which is to be freed whatever the result. `part` may be NULL. */
bool tokenizer_normalizer_read(struct tokenizer_normalizer *normalizer, const json_object *part,
                               struct error *error);
void tokenizer_normalizer_free(struct tokenizer_normalizer *normalizer);

/*
 * Replaces `*text` by a result that is valid until `memory` is next used. Likewise `*trust`, which
 * has that of each byte, unless it is NULL.
 */
bool tokenizer_normalizer_apply(const struct tokenizer_normalizer *normalizer,
                                struct tokenizer_normalizer_memory *memory, struct str *text,
                                const char **trust, struct error *error);
void tokenizer_normalizer_memory_free(struct tokenizer_normalizer_memory *memory);
