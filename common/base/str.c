#include "common/base/str.h"

size_t str_find(struct str text, struct str part)
{
    if (part.length == 0)
        return 0;
    if (text.length < part.length)
        return STR_NOT_FOUND;
    const char *found = memmem(text.data, text.length, part.data, part.length);
    return found ? (size_t)(found - text.data) : STR_NOT_FOUND;
}

static bool is_space(char byte)
{
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

struct str str_trim(struct str text)
{
    while (text.length > 0 && is_space(text.data[0]))
        text = str_skip(text, 1);
    while (text.length > 0 && is_space(text.data[text.length - 1]))
        text.length--;
    return text;
}

struct str str_split(struct str *rest, char separator)
{
    const char *found = rest->length > 0 ? memchr(rest->data, separator, rest->length) : NULL;
    struct str head = found ? str_take(*rest, (size_t)(found - rest->data)) : *rest;
    *rest = str_skip(*rest, head.length + 1);
    return head;
}

void str_write_hex(char digits[32], uint64_t high, uint64_t low)
{
    for (size_t i = 16; i-- > 0; high /= 16, low /= 16) {
        digits[i] = "0123456789abcdef"[high % 16];
        digits[16 + i] = "0123456789abcdef"[low % 16];
    }
}
