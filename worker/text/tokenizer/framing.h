/* The "post_processor" of a tokenizer.json: the special ids that go around one text, or two. */
#pragma once

#include "common/base/json.h"
#include "worker/text/tokenizer.h"

/* For one text, `between` is empty. */
struct tokenizer_template {
    struct token_list before;
    struct token_list between;
    struct token_list after;
};

struct tokenizer_framing {
    struct tokenizer_template single;
    struct tokenizer_template pair;
    bool has_pair;           /* false if the file's template for a pair has some other form */
    bool has_types;          /* the second text has token type 1, as has all that follows it... */
    size_t between_of_first; /* ...and all of `between` but this many */
    bool truncates_left;
};

/* Fills a zeroed struct, which is to be freed whatever the result. `part` may be NULL. */
bool tokenizer_framing_read(struct tokenizer_framing *framing, const json_object *part,
                            const struct tokenizer *tokenizer, struct error *error);
void tokenizer_framing_free(struct tokenizer_framing *framing);
