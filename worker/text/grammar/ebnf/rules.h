/* A context-free grammar as it was read: each rule is a regular expression that may name rules. */
#pragma once

#include "worker/text/grammar/automata/regex_syntax.h"
#include "worker/text/grammar/intern.h"

/* In a set or on an edge, this plus a rule's number stands for that rule. */
#define RULES_FIRST_SYMBOL 0x200000

struct rule {
    struct regex_node *body; /* NULL until it is defined */
    size_t first_mention;    /* an offset in the source */
    bool is_shortest;        /* it ends at its first match */
};

/* A zeroed struct is empty. */
struct rules {
    struct rule *at;
    size_t capacity;
    struct intern names; /* a rule has the number of its name */
    uint32_t root;
};

/* The number of the rule of that name, which is added if it is new. `at` may move. */
uint32_t rules_mention(struct rules *rules, struct str name, size_t offset);
/* Gives references to small rules their bodies. If all fit into the root, no symbol is left. */
void rules_inline(struct rules *rules);
void rules_free(struct rules *rules);

/* These two fill empty rules, which the caller frees whatever the result. Errors give the place. */
bool rules_read_regex(struct rules *rules, struct str source, int64_t *work, struct error *error);
/* GBNF if the first rule has ::=, and otherwise Lark. */
bool rules_read_ebnf(struct rules *rules, struct str source, int64_t *work, struct error *error);
/* For those two: ends an error's message with the text at `offset`. Evaluates to false. */
bool rules_blame(struct error *error, struct str source, size_t offset);
