/* A borrowed run of bytes. It may hold NULs and need not end in one. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct str {
    const char *data;
    size_t length;
};

#define STR(literal) ((struct str){"" literal, sizeof(literal) - 1})
/* The two arguments for "%.*s". */
#define STR_ARG(text) (int)(text).length, (text).data ? (text).data : ""
#define STR_NOT_FOUND SIZE_MAX

static inline struct str str_from(const char *text)
{
    return (struct str){text, text ? strlen(text) : 0};
}

static inline bool str_equal(struct str a, struct str b)
{
    return a.length == b.length && (a.length == 0 || memcmp(a.data, b.data, a.length) == 0);
}

static inline bool str_is(struct str text, const char *other)
{
    return str_equal(text, str_from(other));
}

/* At most the first `count` bytes. */
static inline struct str str_take(struct str text, size_t count)
{
    return (struct str){text.data, count < text.length ? count : text.length};
}

/* What follows the first `count` bytes. */
static inline struct str str_skip(struct str text, size_t count)
{
    count = count < text.length ? count : text.length;
    return count ? (struct str){text.data + count, text.length - count} : text;
}

static inline bool str_starts_with(struct str text, struct str prefix)
{
    return str_equal(str_take(text, prefix.length), prefix);
}

static inline bool str_ends_with(struct str text, struct str suffix)
{
    return text.length >= suffix.length &&
           str_equal(str_skip(text, text.length - suffix.length), suffix);
}

/* The offset of the first `part` in `text`, or STR_NOT_FOUND. */
size_t str_find(struct str text, struct str part);
/* Without leading and trailing ASCII white space. */
struct str str_trim(struct str text);
/* Returns what precedes the first `separator` (or all), and leaves what follows in `*rest`. */
struct str str_split(struct str *rest, char separator);
/* Adds no NUL. It is for the ids that every request has, where printf would cost too much. */
void str_write_hex(char digits[32], uint64_t high, uint64_t low);
