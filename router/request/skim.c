#include "router/request/skim.h"

#include <ctype.h>

#include "common/base/utf8.h"

#define BYTE_ORDER_MARK STR("\xEF\xBB\xBF")
#define ESCAPE_BYTES 6 /* the longest spelling of an ASCII character */

static bool is_filler(char byte)
{
    return (unsigned char)byte <= ' ' || byte == ',' || byte == ':';
}

/* `at` follows an opening quote. Returns the offset after the closing one. */
static size_t skip_string(struct str text, size_t at)
{
    for (const char *quote; (quote = memchr(text.data + at, '"', text.length - at));) {
        at = (size_t)(quote - text.data) + 1;
        const char *slash = quote;
        while (slash[-1] == '\\')
            slash--;
        if ((quote - slash) % 2 == 0)
            return at;
    }
    return text.length;
}

struct str router_skim_value(struct str *rest)
{
    while (rest->length > 0 && is_filler(rest->data[0]))
        *rest = str_skip(*rest, 1);
    size_t at = 0;
    for (size_t depth = 0; at < rest->length;) {
        char byte = rest->data[at];
        bool closes = byte == '}' || byte == ']';
        if (depth == 0 && (closes || is_filler(byte)))
            break;
        at = byte == '"' ? skip_string(*rest, at + 1) : at + 1;
        depth += byte == '{' || byte == '[';
        depth -= closes;
        if (depth == 0 && (closes || byte == '"'))
            break;
    }
    struct str value = str_take(*rest, at);
    *rest = str_skip(*rest, at);
    return value;
}

struct str router_skim_inside(struct str value, char bracket)
{
    return value.length > 0 && value.data[0] == bracket ? str_skip(value, 1) : STR("");
}

struct str router_skim_object(struct str text)
{
    if (str_starts_with(text, BYTE_ORDER_MARK))
        text = str_skip(text, BYTE_ORDER_MARK.length);
    return router_skim_inside(str_trim(text), '{');
}

/* Takes a \uXXXX, or returns -1. */
static int32_t take_code_unit(struct str *rest)
{
    if (rest->length < ESCAPE_BYTES || !str_starts_with(*rest, STR("\\u")))
        return -1;
    int32_t unit = 0;
    for (size_t i = 2; i < ESCAPE_BYTES; i++) {
        int digit = tolower((unsigned char)rest->data[i]);
        if (!isxdigit(digit))
            return -1;
        unit = unit * 16 + (isdigit(digit) ? digit - '0' : digit - 'a' + 10);
    }
    *rest = str_skip(*rest, ESCAPE_BYTES);
    return unit;
}

/* `rest` begins with a backslash. */
static bool take_escape(struct str *rest, struct buffer *out)
{
    static const char letters[] = "\"\\/bfnrt";
    const char *letter =
        rest->length > 1 && rest->data[1] != '\0' ? strchr(letters, rest->data[1]) : NULL;
    if (letter) {
        buffer_append_byte(out, "\"\\/\b\f\n\r\t"[letter - letters]);
        *rest = str_skip(*rest, 2);
        return true;
    }
    int32_t unit = take_code_unit(rest);
    if (unit < 0)
        return false;
    struct str after = *rest;
    int32_t low = unit >> 10 == 0xD800 >> 10 ? take_code_unit(&after) : -1;
    if (low >= 0 && low >> 10 == 0xDC00 >> 10) {
        unit = 0x10000 + ((unit & 0x3FF) << 10) + (low & 0x3FF);
        *rest = after;
    }
    utf8_append(out, unit);
    return true;
}

struct str router_skim_string(struct str value, struct buffer *storage)
{
    if (value.length < 2 || value.data[0] != '"')
        return (struct str){0};
    struct str rest = str_take(str_skip(value, 1), value.length - 2);
    const char *slash = memchr(rest.data, '\\', rest.length);
    if (!slash)
        return rest;
    for (; slash; slash = memchr(rest.data, '\\', rest.length)) {
        size_t plain_length = (size_t)(slash - rest.data);
        buffer_append(storage, str_take(rest, plain_length));
        rest = str_skip(rest, plain_length);
        if (!take_escape(&rest, storage))
            return (struct str){0};
    }
    buffer_append(storage, rest);
    return buffer_str(storage);
}

bool router_skim_count(struct str value, uint32_t *count)
{
    uint64_t number = 0;
    for (size_t i = 0; i < value.length; i++) {
        number = number * 10 + (uint64_t)(value.data[i] - '0');
        if (value.data[i] < '0' || value.data[i] > '9' || number > UINT32_MAX)
            return false;
    }
    if (value.length > 0)
        *count = (uint32_t)number;
    return value.length > 0;
}

size_t router_skim_length(struct str list)
{
    size_t length = 0;
    for (struct str rest = router_skim_inside(list, '['); router_skim_value(&rest).length > 0;)
        length++;
    return length;
}

/* Takes one character of a string's inside, if it is `wanted`, which has no escape but \u00XX. */
static bool take_character(struct str *rest, char wanted)
{
    if (rest->length > 0 && rest->data[0] == wanted) {
        *rest = str_skip(*rest, 1);
        return true;
    }
    if (rest->length < ESCAPE_BYTES || rest->data[0] != '\\')
        return false;
    static const char digits[] = "0123456789abcdef";
    bool matches = str_starts_with(*rest, STR("\\u00")) && rest->data[4] == digits[wanted / 16] &&
                   tolower((unsigned char)rest->data[5]) == digits[wanted % 16];
    *rest = str_skip(*rest, ESCAPE_BYTES);
    return matches;
}

bool router_skim_is(struct str value, struct str name)
{
    /* Each escape adds five bytes, so the length alone rules out most. */
    if (value.length < name.length + 2 ||
        (value.length - name.length - 2) % (ESCAPE_BYTES - 1) != 0)
        return false;
    struct str rest = router_skim_inside(value, '"');
    for (size_t i = 0; i < name.length; i++)
        if (!take_character(&rest, name.data[i]))
            return false;
    return str_equal(rest, STR("\""));
}

struct str router_skim_member(struct str inside, struct str name)
{
    struct str found = {0};
    for (struct str key; (key = router_skim_value(&inside)).length > 0;) {
        struct str value = router_skim_value(&inside);
        if (router_skim_is(key, name))
            found = str_is(value, "null") ? (struct str){0} : value;
    }
    return found;
}

struct str router_skim_field(struct str object, struct str name)
{
    return router_skim_member(router_skim_inside(object, '{'), name);
}
