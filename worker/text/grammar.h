/*
 * Structured output: what an answer may say, as a mask of the tokens that may come next.
 *
 * A request describes its answer as a tree of parts, which is compiled once into a grammar. Each
 * choice follows that grammar with a matcher. Whatever a mask allows can be completed, and an
 * end-of-sequence token is allowed only once the text is complete.
 */
#pragma once

#include "common/base/json.h"
#include "worker/text/notation.h"
#include "worker/text/tokenizer.h"

enum grammar_kind {
    GRAMMAR_TEXT,   /* `text`, by any tokens that spell it */
    GRAMMAR_MARKER, /* the same, or the special token that is spelled `text` */
    GRAMMAR_TOKEN,  /* that special token alone */
    GRAMMAR_UNTIL,  /* free text, up to and including the first marker: `text`, or one of `parts` */
    GRAMMAR_TRIGGER,  /* free text, in which `parts` follow each marker `text` */
    GRAMMAR_TRIGGERS, /* free text, which keeps to all the GRAMMAR_TRIGGERs in `parts`, if any */
    GRAMMAR_SPACE,    /* up to GRAMMAR_MAX_SPACE spaces and line feeds, or none */
    GRAMMAR_JSON,     /* a value that `schema` admits */
    GRAMMAR_REGEX,    /* a text that the whole of `text`, in Python's syntax, matches */
    GRAMMAR_EBNF,     /* a text of the grammar `text`, in GBNF or Lark */
    GRAMMAR_COMMIT,   /* straight after a text or marker: what came is read in no other way */
    GRAMMAR_SEQUENCE, /* all of `parts`, in order */
    GRAMMAR_CHOICE,   /* one of `parts` */
    GRAMMAR_OPTIONAL, /* all of `parts`, or nothing */
    GRAMMAR_REPEAT,   /* all of `parts`, once or more */
};

#define GRAMMAR_MAX_SPACE 4

/* Everything in it is borrowed, for the call to grammar_compile() alone. */
struct grammar_part {
    enum grammar_kind kind;
    struct str text;
    const struct grammar_part *parts;
    size_t part_count;

    json_object *schema; /* NULL admits every value */
    const char *name;    /* what errors call the schema, such as "tools[2].function.parameters" */
    bool object_only;    /* of the schema's values, only the objects */
    bool lenient; /* what cannot be enforced, a keyword or the whole schema, is passed over */
    enum notation notation; /* NOTATION_XML needs `object_only` */
    /* Unless empty, a regex or EBNF is for a call's only argument, a string of this name. */
    struct str argument;

    /* Of the root. Tenants share no cached grammar or mask, whose speed would reveal a schema. */
    uint64_t tenant;
    bool keeps_leading_space; /* also of the root: decoding drops none from the answer */
};

/* One model's vocabulary, and the grammars and masks that were last made for it. */
struct grammar_library;

/*
 * Returns at once: the vocabulary is indexed by the first grammar_compile(). Masks have a bit for
 * each of the model's `vocab_size` tokens. The tokenizer must outlive the library, and the library
 * its grammars and matchers.
 */
struct grammar_library *grammar_library_create(const struct tokenizer *tokenizer,
                                               uint32_t vocab_size, const int32_t *eos_tokens,
                                               size_t eos_count);
/* Accepts NULL. */
void grammar_library_free(struct grammar_library *library);

struct grammar_counts {
    uint64_t compiled; /* to the end, whether accepted or refused */
    uint64_t recalled; /* from the cache, likewise */
    size_t bytes;      /* of grammars and matchers */
};

/* On any thread. */
struct grammar_counts grammar_library_counts(struct grammar_library *library);

/* It never changes, so any thread may use it. */
struct grammar;

/*
 * On any thread. An error is the request's fault, and names the keyword and its place; unless the
 * thread's owner gave the work up (effort.h). Equal grammars, and their refusals, are made once.
 */
struct grammar *grammar_compile(struct grammar_library *library, const struct grammar_part *root,
                                struct error *error);
/* Accepts NULL. Matchers keep their grammar alive. */
void grammar_release(struct grammar *grammar);

/* Fails, stating the limit, if so many matchers would take more memory than one request may. */
bool grammar_check_matcher_count(const struct grammar *grammar, size_t count, struct error *error);
/* Whether the worker can spare the memory for the grammar and so many matchers just now. Urgent
 * work (effort.h) always has room. */
bool grammar_has_room(const struct grammar *grammar, size_t count);

/* One answer's place in a grammar. One thread at a time may use it. */
struct grammar_matcher;

/*
 * On any thread. Replays what the answer has generated so far; fails if a mask forbade any of it.
 * The request's `choice_count` matchers share its memory. One that outgrows its share, or the limit
 * for one answer, gets an empty mask.
 */
struct grammar_matcher *grammar_matcher_create(struct grammar *grammar, size_t choice_count,
                                               const int32_t *tokens, size_t token_count,
                                               struct error *error);
/* On any thread. Accepts NULL. */
void grammar_matcher_free(struct grammar_matcher *matcher);

/* The rest is for one thread of each library: the engine's. */

/* Token t is allowed if bit t % 32 of words[t / 32] is set. Equal masks mostly share an address. */
struct grammar_mask {
    const uint32_t *words;
    uint32_t word_count;
    uint32_t allowed_count;
};

/* Work is counted and not timed, so that a scheduler needs no clock. This is roughly its rate. */
#define GRAMMAR_WORK_PER_US 200

/*
 * Works towards the next token's mask, and takes what that cost from `*work`. Returns false if the
 * work ran out first; the next call goes on from there. One byte's work cannot be split, so
 * `*work` may end up negative; the grammar's matchers then pay that off before they do anything.
 */
bool grammar_matcher_prepare(struct grammar_matcher *matcher, int64_t *work);
/* Whether one byte of its grammar has taken milliseconds, or looks as if it will. */
bool grammar_matcher_is_ponderous(const struct grammar_matcher *matcher);
size_t grammar_matcher_choice_count(const struct grammar_matcher *matcher);
/* Whether its mask is empty because the worker's matchers together took too much memory. */
bool grammar_matcher_was_crowded_out(const struct grammar_matcher *matcher);
/* Whether `other` is in the middle of making the very mask that `matcher` needs next. */
bool grammar_matcher_can_wait_for(const struct grammar_matcher *matcher,
                                  const struct grammar_matcher *other);
/* NULL until it is prepared. Valid until the matcher next advances. */
const struct grammar_mask *grammar_matcher_mask(const struct grammar_matcher *matcher);
/* Moves past a token that the prepared mask allows. */
void grammar_matcher_advance(struct grammar_matcher *matcher, int32_t token);

static inline bool grammar_mask_allows(const struct grammar_mask *mask, int32_t token)
{
    uint32_t word = (uint32_t)token / 32;
    return word < mask->word_count && (mask->words[word] >> (uint32_t)token % 32 & 1);
}
