/*
 * Reads the JSON object of one tool call, a byte at a time: {"name": "f", "arguments": {...}}.
 *
 * It takes the near misses whose meaning is plain. The members may come in any order, or inside a
 * `function`, which may also stand for `name`. The arguments may be called `parameters` or `args`,
 * be null or [], be JSON in a string, and have raw line breaks in their strings. Other members are
 * passed over. Anything else shows that the text is no call, as early as can be.
 */
#pragma once

#include "common/base/buffer.h"
#include "worker/text/reply/json_scan.h"

/* Set `announced` and zero the rest. */
struct call_reader {
    /*
     * Markup has said that a call comes, so it may stand in an array or in doubled braces. Without
     * markup the text may be any JSON, so only `type` and `id` can precede a call's own members.
     */
    bool announced;

    struct buffer text;      /* every byte that it has taken */
    const struct str *name;  /* one of `names`; NULL until it has been read */
    struct buffer arguments; /* empty until they begin, with `{` */
    bool arguments_ended;
    size_t members_end; /* in `text`, of the last whole one */

    int state;
    int member;
    bool is_nested;  /* within `function` */
    bool has_strays; /* members that might be arguments, were there no others */
    size_t scan_start;
    struct json_scan scan;
};

/* A byte that breaks the call is not taken. */
enum json_scan_step call_reader_take(struct call_reader *reader, const struct str *names,
                                     size_t name_count, char byte);
/* Whether it has a name, and arguments that have begun. */
bool call_reader_has_call(const struct call_reader *reader);
/* Leaves it at the start. */
void call_reader_free(struct call_reader *reader);
