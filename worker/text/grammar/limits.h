/* What one request's grammar may cost. docs/structured-output.md states these. */
#pragma once

#include "common/base/macros.h"

#define GRAMMAR_MAX_SOURCE_BYTES MIB /* schemas without white space, and literal text */
#define GRAMMAR_MAX_NUMBER_BYTES 1000
#define GRAMMAR_MAX_DEPTH 64      /* of references and unions in one value; of a pattern's groups */
#define GRAMMAR_MAX_CASES 256     /* that conditions and negations split one value into */
#define GRAMMAR_MAX_STATES 250000 /* of the automaton for one string or number */
#define GRAMMAR_MAX_NODES 2000000 /* of the whole program */
#define GRAMMAR_MAX_RANK 1000     /* rules of EBNF, each of which begins with the next */
#define GRAMMAR_MAX_READINGS 32   /* of an answer so far, that lead to one place in EBNF */
#define GRAMMAR_MAX_COMPILE_WORK 50000000
#define GRAMMAR_MAX_REPLAY_WORK 1000000000
#define GRAMMAR_MAX_MASK_WORK 1000000000     /* for one token of one answer */
#define GRAMMAR_MAX_BYTE_WORK 10000000       /* to take one byte, which nothing can interrupt */
#define GRAMMAR_MAX_SEARCH_WORK 20000000     /* for one way to finish an item that is no repeat */
#define GRAMMAR_MAX_STATE_BYTES (8 * MIB)    /* one answer's place, with all that is open */
#define GRAMMAR_MAX_WALK_BYTES (32 * MIB)    /* the same, and the places within one token */
#define GRAMMAR_MAX_CHOICES_BYTES (32 * MIB) /* a request's choices, each at a wide place */
#define GRAMMAR_MAX_REQUEST_BYTES GIB /* its choices have equal shares of this, as they grow */

/* Of all a worker's grammars and matchers. Past the first, only small and resumed ones are taken
 * on. Past the second, a matcher with more than an equal share of it is ended. */
#define GRAMMAR_CROWDED_BYTES GIB
#define GRAMMAR_FULL_BYTES (2 * GIB)
#define GRAMMAR_SMALL_BYTES MIB

#define GRAMMAR_CACHE_BYTES (64 * MIB)
#define GRAMMAR_MASK_CACHE_BYTES (64 * MIB)
