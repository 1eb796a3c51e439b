/*
 * A grammar's rules as automata that call one another, and what must be known of them to run them
 * from left to right: which can be empty, and which begin with which.
 */
#pragma once

#include "worker/text/grammar/ebnf/rules.h"

#define GRAPH_NONE UINT32_MAX

struct graph_rule {
    struct dfa automaton; /* it has no states if nothing leads to the rule */
    bool *is_initial;     /* by state: whether it is reached before any text */
    bool may_be_empty;

    /* A circle has the rules that can begin with one another, or else one rule alone. */
    uint32_t circle;         /* the number of its first rule */
    uint32_t next_in_circle; /* or GRAPH_NONE */
    uint32_t rank;           /* above that of every other circle that its own begins with */
    bool is_left_recursive;
    /* The rule that ends when this one does, if its circle begins with this one in no other way. */
    uint32_t whole_of;
};

struct rule_graph {
    struct graph_rule *rules;
    uint32_t count;
    uint32_t root;
};

/*
 * Fails if rules begin with one another too deeply. If `*work` runs out, the graph is of no use
 * either. The caller frees it whatever the result.
 */
bool graph_build(struct rule_graph *graph, const struct rules *rules, int64_t *work,
                 struct error *error);
void graph_free(struct rule_graph *graph);

/* An edge that stands for a rule. */
struct graph_call {
    uint32_t state;
    uint32_t callee;
    uint32_t target;
    uint32_t edge; /* where the search goes on */
    uint32_t skipped;
};

/* Goes through the calls of `call->state`. Start with the rest of `*call` zeroed. */
bool graph_next_call(const struct dfa *automaton, struct graph_call *call);

static inline bool graph_is_final(const struct dfa *automaton, uint32_t state)
{
    return automaton->states[state].distance == 0 && automaton->states[state].edge_count == 0;
}
