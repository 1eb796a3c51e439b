/* What the readers of GBNF and of Lark share: white space, names, literals and expressions. */
#pragma once

#include "worker/text/grammar/ebnf/rules.h"

struct reader;

/* Where the two spellings differ. */
struct reader_spelling {
    const char *name_marks; /* what a name may have, besides letters, digits and _ */
    bool keeps_unknown_escapes;
    /* Whether the next definition starts here. */
    bool (*sees_definition)(const struct reader *reader);
    /* Anything but a group in round brackets. Never NULL, even after a problem. */
    struct regex_node *(*read_atom)(struct reader *reader);
    void (*read_definitions)(struct reader *reader);
};

struct reader {
    const struct reader_spelling *spelling;
    struct rules *rules;
    struct str source;
    struct str rest;
    int64_t *work;
    struct error *error;
    bool failed; /* after that, there is no text left */
    uint32_t depth;
    bool is_in_terminal; /* of Lark */
};

extern const struct reader_spelling gbnf_spelling;
extern const struct reader_spelling lark_spelling;

/* Only the first problem is reported. `place` points into the source. */
void reader_fail(struct reader *reader, const char *place, const char *format, ...)
    PRINTF_LIKE(3, 4);

bool reader_sees(const struct reader *reader, const char *text);
bool reader_take(struct reader *reader, const char *text);
/* Passes over white space and comments. */
void reader_skip(struct reader *reader);
/* reader_take(), and then reader_skip(). */
bool reader_take_token(struct reader *reader, const char *text);
/* Empty if none comes. */
struct str reader_take_name(struct reader *reader);
/* One character of a literal or a class, which may be escaped. */
uint32_t reader_take_character(struct reader *reader);

struct regex_node *reader_node(struct reader *reader, enum regex_kind kind);
struct regex_node *reader_repeat(struct reader *reader, struct regex_node *node, uint32_t min,
                                 uint32_t max);
struct regex_node *reader_reference(struct reader *reader, struct str name, const char *place);
/* From its opening quote on: a sequence of sets of one character each. */
struct regex_node *reader_literal(struct reader *reader);
/* Alternatives, up to a closing bracket, the next definition or the end. */
struct regex_node *reader_choice(struct reader *reader);
/* From its opening bracket on. */
struct regex_node *reader_group(struct reader *reader, const char *closer);
/* Takes over `body`, and returns the rule's number. */
uint32_t reader_define(struct reader *reader, struct str name, const char *place,
                       struct regex_node *body);
