/*
 * The "pre_tokenizer" of a tokenizer.json: steps that cut a text into the words that tokens stay
 * within. Each piece goes through the later steps as soon as it is cut, so no list is ever built.
 */
#pragma once

#include "worker/text/tokenizer/normalizer.h"

enum tokenizer_split_behavior {
    TOKENIZER_SPLIT_ISOLATED,
    TOKENIZER_SPLIT_REMOVED,
    TOKENIZER_SPLIT_CONTIGUOUS,
    TOKENIZER_SPLIT_MERGED_WITH_PREVIOUS,
    TOKENIZER_SPLIT_MERGED_WITH_NEXT,
};

struct tokenizer_splitter_step {
    enum {
        TOKENIZER_SPLITTER_CUT,
        TOKENIZER_SPLITTER_MARK_SPACES,
        TOKENIZER_SPLITTER_SPELL_BYTES,
    } kind;
    struct tokenizer_pattern pattern; /* where to cut; or, as a literal, the mark for a space */
    enum tokenizer_split_behavior behavior;
    bool invert;
    enum tokenizer_prepend prepend; /* when to start a piece with the mark */
};

/* A ByteLevel in the file makes up to three steps here. */
#define TOKENIZER_MAX_SPLITTER_STEPS (3 * TOKENIZER_MAX_STEPS)

struct tokenizer_splitter {
    struct tokenizer_splitter_step steps[TOKENIZER_MAX_SPLITTER_STEPS];
    size_t step_count;
};

/* Where one thread's words go, and its working memory, which starts zeroed. */
struct tokenizer_splitter_run {
    bool (*take_word)(struct tokenizer_splitter_run *run, struct str word, struct error *error);
    struct tokenizer_matcher matcher;
    struct buffer texts[TOKENIZER_MAX_SPLITTER_STEPS];
};

/* Fills a zeroed splitter, which is to be freed whatever the result. `part` may be NULL. */
bool tokenizer_splitter_read(struct tokenizer_splitter *splitter, const json_object *part,
                             const struct tokenizer_normalizer *normalizer, struct error *error);
void tokenizer_splitter_free(struct tokenizer_splitter *splitter);

/* Hands over each word, none empty. `at_start` says that `text` begins the user's whole text. */
bool tokenizer_splitter_apply(const struct tokenizer_splitter *splitter,
                              struct tokenizer_splitter_run *run, struct str text, bool at_start,
                              struct error *error);
void tokenizer_splitter_run_free(struct tokenizer_splitter_run *run);
