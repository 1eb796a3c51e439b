/*
 * The ways in which models mark their calls and their thoughts: a row for each.
 *
 * A row is all that finds the format in a chat template, reads it in a reply, holds a reply to it,
 * and writes it. Only Harmony, whose replies are messages rather than tagged text, has more code.
 */
#pragma once

#include "worker/text/notation.h"
#include "worker/text/reply/call_reader.h"

#define CALL_FORMAT_MAX_END_TOKENS 2

enum reply_call_format {
    REPLY_NO_CALLS,
    REPLY_HERMES,
    REPLY_LLAMA,
    REPLY_QWEN_XML,
    REPLY_GEMMA,
    REPLY_GRANITE,
    REPLY_MISTRAL_LIST,
    REPLY_MISTRAL_NAMED,
    REPLY_HARMONY,
    REPLY_CALL_FORMAT_COUNT,
};

/*
 * A call is: opener, before_name, the name, before_arguments, the arguments, end, closer. Where
 * calls form a list, they share one opener, "[" and closer. A zeroed text is none.
 *
 * No marker, here or in a thought's format, has the first byte of any marker further on in it.
 */
struct call_format {
    struct str opener;
    struct str before_name;
    struct str before_arguments;
    struct str end;
    struct str closer;
    struct str separator;    /* between two calls */
    struct str other_opener; /* that models write too */
    struct str inner_markers[2];
    struct str end_tokens[CALL_FORMAT_MAX_END_TOKENS]; /* that end an answer */

    call_read *read; /* for what follows the opener */
    enum notation notation;
    bool is_list;
    bool other_opens_name; /* that opener stands for `before_name` as well */
    bool has_bare_names;   /* which no quotes set off */
    bool has_short_ids;    /* of nine letters and digits */
};

enum reply_thought_format {
    REPLY_THINK_TAGS,
    REPLY_MISTRAL_THOUGHT,
    REPLY_GEMMA_THOUGHT,
    REPLY_GRANITE_PHRASES,
    REPLY_GRANITE_TAGS,
    REPLY_HARMONY_THOUGHT,
    REPLY_THOUGHT_FORMAT_COUNT,
};

/* A reply is: opener, label, the thought, closer, answer_opener, the answer, answer_closer. */
struct thought_format {
    struct str opener;
    struct str label;
    struct str closer;
    struct str answer_opener;
    struct str answer_closer;
    struct str other_opener;
    struct str other_closer;
    const char *gaps; /* the white space that belongs to the markers */

    struct str sign;      /* a template that has this text uses the format */
    const char *variable; /* NULL, or the one for which a template asks for a thought, in words */
    bool may_reopen; /* the model may think anywhere, even after a prompt that closes a thought */
};

#define HARMONY_START "<|start|>"
#define HARMONY_CHANNEL "<|channel|>"
#define HARMONY_CONSTRAIN "<|constrain|>"
#define HARMONY_MESSAGE "<|message|>"
#define HARMONY_END "<|end|>"
#define HARMONY_CALL "<|call|>"
#define HARMONY_RETURN "<|return|>"
#define HARMONY_NAMESPACE "functions."

extern const struct call_format call_formats[REPLY_CALL_FORMAT_COUNT];
extern const struct thought_format thought_formats[REPLY_THOUGHT_FORMAT_COUNT];

bool call_format_has_marker(const struct call_format *format, struct str text);
bool thought_format_has_marker(const struct thought_format *format, struct str text);
