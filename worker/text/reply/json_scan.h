/*
 * Checks a JSON value a byte at a time, so that the first byte that is not JSON is
 * known as it arrives. json-c cannot tell that: even when strict, it takes NaN, single quotes and
 * raw newlines, which clients' parsers refuse.
 */
#pragma once

#include "common/base/str.h"

#define JSON_SCAN_MAX_DEPTH 256

/* A zeroed struct is at the start. */
struct json_scan {
    int state;
    bool in_key;
    const char *word; /* the rest of true, false or null */
    int hex_digits_due;
    size_t depth;
    char closers[JSON_SCAN_MAX_DEPTH];
};

enum json_scan_step {
    JSON_SCAN_MORE,
    JSON_SCAN_DONE, /* this byte was the last */
    JSON_SCAN_BROKEN,
};

enum json_scan_step json_scan_byte(struct json_scan *scan, char byte);
/* A number has no last byte of its own: whether the value is one, and `byte` comes after it. */
bool json_scan_ends_before(const struct json_scan *scan, char byte);
/* Whether it is between the characters of a string. */
bool json_scan_in_string(const struct json_scan *scan);
/* Whether a member's name may come next; and whether a value may. */
bool json_scan_awaits_key(const struct json_scan *scan);
bool json_scan_awaits_value(const struct json_scan *scan);
/* Without JSON's white space at either end. */
struct str json_scan_trim(struct str text);

static inline bool json_scan_is_space(char byte)
{
    return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}
