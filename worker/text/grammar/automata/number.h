/* The spellings of the numbers in a range, as an automaton. */
#pragma once

#include "worker/text/grammar/automata/dfa.h"

/* On each side of the point, so that a model cannot go on for ever. */
#define NUMBER_MAX_DIGITS 20
#define NUMBER_TOO_LARGE 1e20L /* the least with more */
#define NUMBER_MAX_MODULUS 1000

struct number_bound {
    long double value; /* which, unlike a double, holds every 64-bit integer; may be infinite */
    bool is_exclusive;
    const char *digits; /* of a larger integer, without its sign; otherwise NULL */
};

struct number_range {
    struct number_bound low;
    struct number_bound high;
    bool is_integer;
    /* Unless the modulus is 0, numbers are multiples of modulus / 10^scale. */
    uint32_t modulus;
    uint32_t scale;
};

/* False if the step is not positive, or would need too large a modulus or scale. */
bool number_set_step(struct number_range *range, double step);
/* Of the step, which must have been set. */
bool number_is_multiple(const struct number_range *range, long double value);
/* Without exponents. The numbers are still in range after a reader has rounded them to doubles. */
struct dfa number_automaton(const struct number_range *range, int64_t *work);
