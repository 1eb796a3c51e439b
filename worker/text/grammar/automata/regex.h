/* Regular expressions, as automata. */
#pragma once

#include "common/base/error.h"
#include "worker/text/grammar/automata/dfa.h"

/*
 * JavaScript, Python and Rust disagree on what \d, \w, \s and . match outside ASCII, and an answer
 * may be checked by any of them.
 */
enum regex_reading {
    REGEX_NARROW, /* the texts that match in all */
    REGEX_WIDE,   /* the texts that match in any */
};

/* For JSON Schema: the texts that contain a match. Fails on what is broken or has no automaton. */
bool regex_compile(struct str pattern, enum regex_reading reading, struct dfa *dfa, int64_t *work,
                   struct error *error);

struct regex_node;

/*
 * The texts that match as a whole; or with `is_shortest`, those that have no shorter match at their
 * start. Only the latter is deterministic, which can take exponentially many states.
 */
struct dfa regex_build(const struct regex_node *root, bool is_shortest, int64_t *work);
