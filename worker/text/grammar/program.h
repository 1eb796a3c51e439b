/*
 * A grammar as a program for a nondeterministic pushdown machine (machine.h). A thread of it has a
 * node, a counter, and the places that its rule returns to. It is built backwards: each function
 * takes the node that follows, and returns the node to start at.
 */
#pragma once

#include "common/base/str.h"

/* Symbols are bytes, and then this plus the id of a special token. */
#define PROGRAM_FIRST_TOKEN 256
#define PROGRAM_UNBOUNDED UINT32_MAX

enum program_operation {
    PROGRAM_FAIL, /* the first three are also the numbers of the only nodes that have them */
    PROGRAM_RETURN,
    PROGRAM_ACCEPT,
    PROGRAM_SYMBOL, /* takes one from `low` to `high` */
    PROGRAM_FORK,   /* also goes to node `low` */
    PROGRAM_CALL,   /* runs the rule at node `low`, with a counter of its own that starts at 0 */
    PROGRAM_GUARD,  /* goes on if the counter is from `low` to `high` */
    PROGRAM_COUNT,  /* adds one to the counter, up to `high` */
    PROGRAM_PLAIN,  /* promises that plain text may follow until the counter is `high` */
    PROGRAM_COMMIT, /* a thread that a symbol leads straight here ends all that it leads elsewhere
                     */

    /* For what must not repeat, which the machine cannot tell by itself; see distinct.h. */
    PROGRAM_CALL_DISTINCT, /* calls the rule for all that follows the [ or { of such a value */
    PROGRAM_SYMBOL_IF_NEW, /* takes a , or ], unless the item before it is a repeat */
};

struct program_node {
    enum program_operation operation;
    uint32_t next;
    uint32_t low;
    uint32_t high;
};

struct program {
    struct program_node *nodes;
    size_t count;
    size_t capacity;
    bool is_full; /* nodes were left out, so it is of no use */
    bool has_distinct;
    bool is_ambiguous; /* it may read a text in ever more ways, so threads must be thinned out */
    /* If so, from program_prune(): by node, the symbols on one way to the end of its rule. */
    uint32_t *distances;
    uint32_t start;
};

void program_init(struct program *program);
void program_free(struct program *program);

uint32_t program_add(struct program *program, struct program_node node);
uint32_t program_symbols(struct program *program, uint32_t low, uint32_t high, uint32_t next);
uint32_t program_text(struct program *program, struct str text, uint32_t next);
uint32_t program_fork(struct program *program, uint32_t one, uint32_t other);
uint32_t program_call(struct program *program, uint32_t rule, uint32_t next);
/*
 * Calls are made in falling order of rank. If each rule outranks those that it begins with, all its
 * callers at one place share a frame. Other calls have rank 0.
 */
uint32_t program_ranked_call(struct program *program, uint32_t rule, uint32_t rank, uint32_t next);
/* An array or object whose items or names all differ. `rest` is a rule for what follows `opener`.
 */
uint32_t program_distinct(struct program *program, struct str opener, uint32_t rest);
uint32_t program_guard(struct program *program, uint32_t low, uint32_t high, uint32_t next);
/* Counts nothing if `high` is 0. */
uint32_t program_count(struct program *program, uint32_t high, uint32_t next);
/* A node that can be named before program_define() says where it leads, for loops. */
uint32_t program_label(struct program *program);
void program_define(struct program *program, uint32_t label, uint32_t node);

/*
 * Makes every node fail from which no end can be reached, so that a thread that lives can finish.
 * Guards are taken to pass: whoever adds one sees to that. Returns whether `start` is left.
 */
bool program_prune(struct program *program);
/* The most ways that a tree of forks leads. A fork that several share counts in only one. */
size_t program_widest_fork(const struct program *program);
