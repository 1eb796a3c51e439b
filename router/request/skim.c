#include "router/request/skim.h"

#include <ctype.h>

#include "common/base/json.h"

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

struct str router_skim_string(struct str value, struct buffer *storage)
{
    if (value.length < 2 || value.data[0] != '"')
        return (struct str){0};
    if (!memchr(value.data, '\\', value.length))
        return str_take(str_skip(value, 1), value.length - 2);
    buffer_format(storage, "[%.*s]", STR_ARG(value));
    struct error ignored;
    json_object *array = json_parse(buffer_str(storage), &ignored);
    bool is_valid = json_count(array) > 0;
    buffer_truncate(storage, 0);
    if (is_valid)
        buffer_append(storage, json_to_str(json_object_array_get_idx(array, 0)));
    json_object_put(array);
    return is_valid ? buffer_str(storage) : (struct str){0};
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
