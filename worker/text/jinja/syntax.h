/* The tree that a template compiles to. */
#pragma once

#include "worker/text/jinja/function.h"

/* Each kind with the fields that it uses. Those in [] may be NULL. */
enum jinja_node_kind {
    JINJA_NODE_CONSTANT,    /* value */
    JINJA_NODE_NAME,        /* symbol, value */
    JINJA_NODE_LIST,        /* [list] */
    JINJA_NODE_TUPLE,       /* [list] */
    JINJA_NODE_DICT,        /* [list] of key, value, key, value... */
    JINJA_NODE_ATTRIBUTE,   /* subject.value */
    JINJA_NODE_ITEM,        /* subject[operand] */
    JINJA_NODE_SLICE,       /* subject[list], of three */
    JINJA_NODE_CALL,        /* subject([list]) */
    JINJA_NODE_FILTER,      /* subject | value([list]); [function] */
    JINJA_NODE_TEST,        /* subject is value([list]); [function] */
    JINJA_NODE_KEYWORD,     /* an argument value=subject */
    JINJA_NODE_SPREAD,      /* an argument *subject, or with `operation` set **subject */
    JINJA_NODE_NOT,         /* subject */
    JINJA_NODE_SIGN,        /* subject, times `operation` */
    JINJA_NODE_AND,         /* subject, operand */
    JINJA_NODE_OR,          /* subject, operand */
    JINJA_NODE_ARITHMETIC,  /* subject, operation, operand */
    JINJA_NODE_COMPARE,     /* subject, then a list of comparands */
    JINJA_NODE_COMPARAND,   /* operation, subject */
    JINJA_NODE_CONDITIONAL, /* subject if condition else [operand] */
    JINJA_NODE_CAPTURE,     /* the text that [body] writes */
    JINJA_NODE_MACRO,     /* value([list] of parameters) [body]; `operation` has JINJA_USES bits */
    JINJA_NODE_PARAMETER, /* symbol, value = [subject] */

    JINJA_NODE_OUTPUT, /* subject */
    JINJA_NODE_IF,     /* a list of branches */
    JINJA_NODE_BRANCH, /* [condition], [body] */
    JINJA_NODE_FOR,    /* target in subject if [condition]: [body] else [otherwise];
                          `operation` is set if it is recursive */
    JINJA_NODE_SET,    /* target = subject */
    JINJA_NODE_WITH,   /* [list] of sets, [body] */
    JINJA_NODE_BREAK,
    JINJA_NODE_CONTINUE,
};

struct jinja_node {
    enum jinja_node_kind kind;
    uint32_t line;
    int operation;
    uint32_t symbol;
    struct jinja_value value;
    const struct jinja_function *function;
    struct jinja_node *subject;
    struct jinja_node *operand;
    struct jinja_node *condition;
    struct jinja_node *target;
    struct jinja_node *list;
    struct jinja_node *body;
    struct jinja_node *otherwise;
    struct jinja_node *next; /* in a list or body */
};

/* Every name in a template has a number. These have theirs in all templates. */
enum {
    JINJA_SYMBOL_LOOP,
    JINJA_SYMBOL_CALLER,
    JINJA_SYMBOL_VARARGS,
    JINJA_SYMBOL_KWARGS
};

/* A macro takes a caller or extra arguments only if its body mentions them. */
#define JINJA_USES(symbol) (1 << (symbol))

struct jinja_template {
    const char *name;
    struct jinja_node *body;
    struct jinja_dict *symbols;  /* from name to number, in that order */
    struct jinja_dict *literals; /* its keys are the strings in the template */
    struct jinja_list constants; /* those, and the text outside tags */
    /* By symbol: the template sets it before reading it, which hides a variable of that name. */
    bool *is_own;
    struct jinja_chunk *chunks; /* holds all of this, the struct included */
};

/* Fills in `body`, `symbols`, `literals` and `constants`. */
void jinja_parse(struct jinja_run *run, struct str source, struct jinja_template *template);
/* Then looks up filters and tests, fills in `is_own`, and checks what the grammar cannot. */
void jinja_resolve(struct jinja_run *run, struct jinja_template *template);
