/*
 * Deterministic automata over code points, for what a string or a number may be. State 0 is the
 * start. No edge leads to a state that cannot reach an accepting one, and none holds a surrogate.
 *
 * One from regex_build() need not be deterministic: its edges are in no order, and may overlap.
 * Such a one can be spelled, or be the first of the two in an intersection or a subtraction.
 *
 * Whatever makes one takes its cost from `*work`. If that runs out, or there are too many states,
 * `*work` is left negative and the automaton accepts nothing.
 */
#pragma once

#include "common/base/str.h"

#define DFA_NONE UINT32_MAX

struct dfa_edge {
    uint32_t low;
    uint32_t high;
    uint32_t target;
};

struct dfa_state {
    uint32_t first_edge; /* its edges are in order of code point */
    uint32_t edge_count;
    uint32_t distance; /* the fewest characters to an accepting state, or DFA_NONE */
};

struct dfa {
    struct dfa_state *states;
    uint32_t state_count;
    struct dfa_edge *edges;
};

struct dfa_builder;

/* Adds the edges of the state that `key` describes, in order, and returns whether it accepts. */
typedef bool dfa_expand(struct dfa_builder *builder, void *context, struct str key);
void dfa_add_edge(struct dfa_builder *builder, uint32_t low, uint32_t high, struct str target);
/* Makes a state for each distinct key that can be reached from `start`. Keys are aligned to 8. */
struct dfa dfa_explore(struct str start, dfa_expand *expand, void *context, int64_t *work);

/* Every text of at least `length` characters. */
struct dfa dfa_at_least(uint32_t length, int64_t *work);
/* Exactly these texts, which are valid UTF-8. Sorts them. */
struct dfa dfa_of_texts(struct str *texts, size_t count, int64_t *work);
/* These three replace `dfa`. */
void dfa_unite(struct dfa *dfa, const struct dfa *other, int64_t *work);
void dfa_intersect(struct dfa *dfa, const struct dfa *other, int64_t *work);
void dfa_subtract(struct dfa *dfa, const struct dfa *other, int64_t *work);
/* As dfa_subtract(), but it leaves `dfa` as it is. */
struct dfa dfa_difference(const struct dfa *dfa, const struct dfa *other, int64_t *work);

bool dfa_matches(const struct dfa *dfa, struct str text);
/* How many texts of `min` to `max` characters it accepts, counting no further than `enough`. */
uint32_t dfa_count(const struct dfa *dfa, uint32_t min, uint32_t max, uint32_t enough,
                   int64_t *work);
void dfa_free(struct dfa *dfa);
