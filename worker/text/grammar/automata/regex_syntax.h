/* A parsed regular expression. */
#pragma once

#include "worker/text/grammar/automata/charset.h"
#include "worker/text/grammar/automata/regex.h"

#define REGEX_UNBOUNDED UINT32_MAX

enum regex_kind {
    REGEX_SET,
    REGEX_START,
    REGEX_END,
    REGEX_SEQUENCE,
    REGEX_CHOICE,
    REGEX_REPEAT,
    REGEX_AHEAD,
    REGEX_NOT_AHEAD,
    REGEX_RULE, /* of a grammar: its `body` if that is set, or else the one symbol in `set` */
};

struct regex_node {
    enum regex_kind kind;
    struct charset set; /* sorted */
    uint32_t min;
    uint32_t max;
    bool is_lazy;
    const struct regex_node *body; /* borrowed */
    struct regex_node *last;       /* children run backwards, as the automaton is built */
    struct regex_node *previous;
};

/* Python's, in the order of REGEX_FLAG_LETTERS. */
enum regex_flags {
    REGEX_ASCII = 1,
    REGEX_IGNORE_CASE = 2,
    REGEX_MULTILINE = 4,
    REGEX_DOT_ALL = 8,
    REGEX_UNICODE = 16,
    REGEX_VERBOSE = 32,
    REGEX_TERMINAL = 64, /* it is part of a grammar, so it cannot see what is around it */
};

#define REGEX_FLAG_LETTERS "aimsux"

/* In JSON Schema's syntax. */
struct regex_node *regex_parse(struct str pattern, enum regex_reading reading, int64_t *work,
                               struct error *error);
/* In Python's. On failure, `*place` is the offset of the construct that is to blame. */
struct regex_node *regex_parse_python(struct str pattern, unsigned flags, int64_t *work,
                                      size_t *place, struct error *error);
/* The flag that a letter stands for, or 0. */
unsigned regex_flag(char letter);

/* It takes its cost from `*work`, which the caller checks. */
struct regex_node *regex_node_create(enum regex_kind kind, int64_t *work);
/* Adds a last child, and returns the parent. */
struct regex_node *regex_node_adopt(struct regex_node *parent, struct regex_node *child);
/* Accepts NULL. */
void regex_node_free(struct regex_node *node);
