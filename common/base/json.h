/* Strict JSON reading on top of json-c, and helpers for writing JSON straight into a buffer. */
#pragma once

#include <json-c/json.h>

#include "common/base/buffer.h"
#include "common/base/error.h"

#define JSON_MAX_DEPTH 128
/* JSON allows that, but json-c would cut the name there, and so take it for another. */
#define JSON_NUL_IN_NAME "a member's name may not hold U+0000"

/*
 * Parses a text that must be one object or array, in valid UTF-8. The caller releases the result
 * with json_object_put(). As in Python, a byte-order mark is skipped, and NaN and Infinity are read
 * as numbers, which json_to_number() refuses. No number loses a digit: an integer outside -2^63 to
 * 2^64 - 1 is "wide", and becomes a json_type_double; and every double serializes as it was sent.
 */
json_object *json_parse(struct str text, struct error *error);
/* The same for a file, which must hold an object. Errors name the file and the line. */
json_object *json_parse_file(const char *path, size_t max_bytes, struct error *error);
/* The line on which a text that parses sets a member of its outermost object, or 0. */
size_t json_member_line(struct str text, const char *key);

/* The member, borrowed; NULL if it is absent or null, or `object` is not an object. */
json_object *json_member(const json_object *object, const char *key);
/* A string's bytes, borrowed; data is NULL if `value` is not a string. */
struct str json_to_str(const json_object *value);
/* A parsed double's text as it was sent, borrowed; data is NULL for NaN, Infinity and all else. */
struct str json_number_text(const json_object *value);
/* Such a value's double is only the nearest one, or infinite: json_number_text() has its digits. */
bool json_is_wide_integer(const json_object *value);
/* A string of 16 hexadecimal digits, as a number; 0 for anything else. */
uint64_t json_to_hash(const json_object *value);
/* The nearest double. False unless `value` is a number and that double is finite. */
bool json_to_number(const json_object *value, double *number);
/* False unless `value` is exactly a whole number that 64 signed bits hold; as 3.0 or 3e2, 53 bits.
 */
bool json_to_integer(const json_object *value, int64_t *integer);
/* The elements of an array; 0 for anything else. */
size_t json_count(const json_object *value);

/* Appends a quoted string, with every sort of line break escaped. Broken UTF-8 becomes U+FFFD. */
void json_write_string(struct buffer *out, struct str text);
/* Appends `,"key":` and the text as a string, or null for NULL. `key` must need no escaping. */
void json_write_text_member(struct buffer *out, const char *key, const char *text);
