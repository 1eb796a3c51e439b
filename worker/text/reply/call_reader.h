/*
 * Reads one tool call, a byte at a time, into a name and JSON arguments.
 *
 * Each format has a function that does so. It takes the near misses whose meaning is plain.
 * Anything else shows that the text is no call, as early as can be.
 */
#pragma once

#include "common/base/buffer.h"
#include "worker/text/notation.h"
#include "worker/text/reply/json_scan.h"

/* The functions that may be called. */
struct call_targets {
    const struct str *names;
    const struct parameter_types *types; /* of each, if its arguments come in NOTATION_XML */
    size_t count;
};

struct call_reader;

/* Reads `byte`, which is the last of the reader's `text`. */
typedef enum json_scan_step call_read(struct call_reader *reader, char byte);

/* Set the first four fields, and zero the rest. */
struct call_reader {
    call_read *read;
    const struct call_targets *targets;
    /*
     * Markup has said that a call comes, so its JSON may stand in an array or in doubled braces.
     * Without markup the text may be any JSON, so only `type` and `id` can precede a call's own.
     */
    bool announced;
    bool starts_at_name;

    struct buffer text;      /* every byte that it has taken */
    const struct str *name;  /* one of the targets'; NULL until it has been read */
    struct buffer arguments; /* empty until they begin, with `{` */
    bool arguments_ended;
    size_t members_end; /* in `text`, of the last whole one */
    bool is_closed;     /* no closer is due after it */

    int state;
    size_t start; /* in `text`, of the name, key, value or marker in hand */
    struct json_scan scan;
    /* For JSON. */
    int member;
    bool is_nested;  /* within `function` */
    bool has_strays; /* members that might be arguments, were there no others */
    /* For XML. */
    unsigned json_types; /* of the parameter in hand */
    size_t settled;      /* in `text`: what comes before is known not to end the parameter */
    /* For Gemma. */
    bool has_parentheses; /* for the outer braces */
    bool is_rereading;
    size_t open_brackets; /* in the text in hand */
};

/* A byte that breaks the call is not taken. */
enum json_scan_step call_reader_take(struct call_reader *reader, char byte);
/* Whether it has a name, and arguments that have begun. */
bool call_reader_has_call(const struct call_reader *reader);
/* Leaves it zeroed. */
void call_reader_free(struct call_reader *reader);

/* {"name": "f", "arguments": {"x": 1}} */
call_read call_read_json;
/* <function=f><parameter=x>1</parameter></function> */
call_read call_read_xml;
/* call:f{x:1} */
call_read call_read_gemma;
/* f[ARGS]{"x": 1}, or a list as for call_read_json() */
call_read call_read_mistral;
/* {"x": 1}, for a reader that has its name */
call_read call_read_arguments;

/* For those functions. */

/* The text from `start` on. */
struct str call_reader_in_hand(const struct call_reader *reader);
/* Enters a state, with nothing in hand. */
enum json_scan_step call_reader_enter(struct call_reader *reader, int state);
/* False unless it is a target's. */
bool call_reader_set_name(struct call_reader *reader, struct str name);
/* Whether some target's name starts with the text in hand. */
bool call_reader_may_be_name(const struct call_reader *reader);
/* Scans a byte and copies it to `out`, if there is one. A raw line break or tab gets its escape. */
enum json_scan_step call_reader_scan(struct json_scan *scan, char byte, struct buffer *out);
/* The same for a text that must be all of one value. What it adds to `out` otherwise is of no use.
 */
bool call_reader_scan_whole(struct str text, struct buffer *out);
/* Adds bytes to a string that is open in the arguments. */
void call_reader_add_to_string(struct call_reader *reader, struct str text);
/* Fills `json` from a value that is spelled as in JSON, or as Python prints it. False if neither.
 */
bool call_reader_read_literal(struct str text, struct buffer *json);
