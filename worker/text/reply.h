/*
 * Sorts the text of a chat's reply into reasoning, content and tool calls, as it arrives.
 *
 * It reads a byte at a time and only ever appends to its results. So they do not depend on how the
 * text was split, and whatever they hold can be streamed at once. Only markup is dropped, with the
 * white space around it: text that began like a call and was none becomes content, verbatim.
 */
#pragma once

#include "worker/text/reply/formats.h"

#define REPLY_EXACT_OPENING "{\"name\":"
/* Before content that a format holds, only so many bytes of white space after a thought are markup.
 */
#define REPLY_MAX_GAPS 2

enum reply_thinking {
    REPLY_NO_THINKING,
    REPLY_MAY_THINK,   /* if it starts with the opener */
    REPLY_IS_THINKING, /* the prompt has opened it */
};

struct reply_syntax {
    enum reply_thinking thinking;
    enum reply_thought_format thought;
    bool thought_is_content; /* verbatim, with its tags */
    /* Otherwise a thought that is never closed, and ends with calls, gives them to the answer. */
    bool thought_must_close;
    enum reply_call_format calls;
    struct call_targets targets;
    bool has_format; /* a grammar holds the content, so nothing in it is a call */
    bool only_calls; /* a grammar forces them, so one that ends before it is listed is dropped */
    bool one_call;   /* the reply ends with its first */
    bool exact; /* a call starts with REPLY_EXACT_OPENING, by which a grammar has known it too */
};

/* A call is listed once its name is known and its arguments have begun. */
struct reply_call {
    struct str name;
    struct buffer arguments; /* a JSON object, or the beginning of one */
    bool broken;             /* they never became one, and all of its text went to the content */
    bool cut;                /* the token limit came before they ended */
    size_t content_before;   /* the length of the content when it was listed */
};

/* Set `syntax`, which is borrowed, and zero the rest. */
struct reply {
    const struct reply_syntax *syntax;
    struct buffer reasoning;
    struct buffer content;
    struct reply_call *calls;
    size_t call_count;
    bool ended; /* further text is ignored */

    int state;
    struct buffer held;    /* white space and the start of a marker, or all that led up to a call */
    size_t matched;        /* bytes of that marker */
    size_t closer_matched; /* bytes of the answer's closer, which are held apart */
    size_t gap_count;      /* since the thought */
    struct call_reader reader;
    bool call_is_listed;
    bool tag_is_open; /* a call's closing tag is due */
    size_t call_capacity;
    struct reply_draft *draft; /* the end of the thought so far, if that may be calls */
};

/* Given whole characters, the results hold whole characters. */
void reply_push(struct reply *reply, struct str text);
/* For a token that reply_syntax_has_token(). */
void reply_push_token(struct reply *reply, struct str token);
/* Lets go of what was held. With `cut`, by the token limit, a thought or call might go on. */
void reply_finish(struct reply *reply, bool cut);
void reply_free(struct reply *reply);

bool reply_is_thinking(const struct reply *reply);
/* Whether what comes next says only what kind of message follows, and is no part of the answer. */
bool reply_is_in_header(const struct reply *reply);
/* Whether a listed call may still grow or break. */
bool reply_is_in_call(const struct reply *reply, size_t index);
/* Whether any call is not broken. */
bool reply_has_calls(const struct reply *reply);
/* Whether a token with this text is markup, which the parser needs even if it is special. */
bool reply_syntax_has_marker(const struct reply_syntax *syntax, struct str text);
/* Whether a special token with this text is markup that the same text in other tokens is not. */
bool reply_syntax_has_token(const struct reply_syntax *syntax, struct str text);
