/*
 * Text to token ids and back, as a Hugging Face tokenizer.json describes it: BPE of either usual
 * kind, WordPiece or Unigram. A file that asks for anything else is refused by
 * name. A tokenizer never changes after loading, so any number of threads may use it at once.
 */
#pragma once

#include "common/base/error.h"
#include "worker/text/trust.h"

/* A zeroed struct is empty. */
struct token_list {
    int32_t *ids;
    size_t count;
    size_t capacity;
};

void token_list_append(struct token_list *list, int32_t id);
void token_list_extend(struct token_list *list, const struct token_list *more);
/* Leaves an empty list. */
void token_list_free(struct token_list *list);

struct tokenizer;

/*
 * Reads a tokenizer.json, and what transformers takes from the files beside it, such as further
 * added tokens. Errors name the file and the part of it.
 */
struct tokenizer *tokenizer_load(const char *path, struct error *error);
/* The same, with a first step that puts text in lower case, as sentence-transformers may add. */
struct tokenizer *tokenizer_load_lower_case(const char *path, struct error *error);
/* Accepts NULL. */
void tokenizer_free(struct tokenizer *tokenizer);
/* Changes with anything in the files that decides ids or text. */
uint64_t tokenizer_hash(const struct tokenizer *tokenizer);

/*
 * Appends the ids of `text`. Added tokens that are spelled in it, special ones too, become their
 * ids. `add_special_tokens` adds what the post-processor puts around a text, such as BOS. Fails,
 * and leaves `out` as it was, if the text is not valid UTF-8, or if a faulty file cannot encode it.
 */
bool tokenizer_encode(const struct tokenizer *tokenizer, struct str text, bool add_special_tokens,
                      struct token_list *out, struct error *error);
/*
 * The same, but gives up soon after `out` has more than `limit` ids. That is no failure, and those
 * ids are good only for counting.
 */
bool tokenizer_encode_up_to(const struct tokenizer *tokenizer, struct str text,
                            bool add_special_tokens, size_t limit, struct token_list *out,
                            struct error *error);
/*
 * The same for a prompt whose bytes have their trust. `needs` has one enum text_trust for each id
 * below tokenizer_size(). A token that is spelled with a byte of less trust is ordinary text.
 */
bool tokenizer_encode_traced(const struct tokenizer *tokenizer, const struct traced_text *prompt,
                             const char *needs, bool add_special_tokens, size_t limit,
                             struct token_list *out, struct error *error);
/* Appends the text of `ids` as valid UTF-8. Ids that have no token add nothing. */
void tokenizer_decode(const struct tokenizer *tokenizer, const int32_t *ids, size_t count,
                      bool skip_special, struct buffer *out);

struct tokenizer_truncation {
    size_t max_tokens; /* with the special ones, which always stay; SIZE_MAX for no limit */
    bool left;         /* a text loses its start, and not its end */
};

/*
 * Appends an encoder's input: the ids of one text, or of two if `second` is not NULL, within the
 * post-processor's special tokens. The longer text is cut first, as in transformers. Returns the
 * index in `out` from which tokens have type 1, which is its count if none have.
 */
size_t tokenizer_frame(const struct tokenizer *tokenizer, const struct token_list *first,
                       const struct token_list *second, struct tokenizer_truncation truncation,
                       struct token_list *out);
/* Whether tokenizer_frame() may be given two texts. */
bool tokenizer_frames_pairs(const struct tokenizer *tokenizer);
/* How many special tokens it adds. */
size_t tokenizer_frame_length(const struct tokenizer *tokenizer, bool is_pair);
/* The side that the files name for truncation. Nothing else in them about it applies. */
bool tokenizer_truncates_left(const struct tokenizer *tokenizer);

/* The special tokens around one text, borrowed. */
struct tokenizer_frame {
    const struct token_list *before;
    const struct token_list *after;
};

struct tokenizer_frame tokenizer_frame_of(const struct tokenizer *tokenizer);

/* The highest id, plus one. */
uint32_t tokenizer_size(const struct tokenizer *tokenizer);
/* The id of a token, added or not, as the file spells it; -1 if there is none. */
int32_t tokenizer_find(const struct tokenizer *tokenizer, struct str token);
/* An added token as the file spells it, borrowed; empty for any other id. */
struct str tokenizer_added_content(const struct tokenizer *tokenizer, int32_t id);
/* False for an id that has no token. */
bool tokenizer_is_special(const struct tokenizer *tokenizer, int32_t id);
/*
 * The bytes that a token adds in the middle of a text, which may be part of a character. Empty for
 * an id that has no token. Valid as long as the tokenizer.
 */
struct str tokenizer_token_bytes(const struct tokenizer *tokenizer, int32_t id);
/* Whether decoding drops one space at the very start of a text, as SentencePiece does. */
bool tokenizer_strips_leading_space(const struct tokenizer *tokenizer);
