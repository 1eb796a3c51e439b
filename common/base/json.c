#include "common/base/json.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>

#include "common/base/file.h"
#include "common/base/utf8.h"

#define QUOTE(text) #text
#define TOO_DEEP(limit) "it nests deeper than the limit of " QUOTE(limit) " levels"
/* Makes a double of an integer, with the same value. */
#define WIDE_MARK STR("E-0")
#define ESCAPED_NUL STR("\\u0000")

/* The offset after the string that opens at `start`, or the text's length if it never closes. */
static size_t string_end(struct str text, size_t start)
{
    const char *end = text.data + text.length;
    const char *quote = text.data + start;
    while ((quote = memchr(quote + 1, '"', (size_t)(end - quote - 1)))) {
        const char *escapes = quote;
        while (escapes[-1] == '\\')
            escapes--;
        if ((quote - escapes) % 2 == 0)
            return (size_t)(quote + 1 - text.data);
    }
    return text.length;
}

static size_t leading_digits(struct str text)
{
    size_t count = 0;
    while (count < text.length && text.data[count] >= '0' && text.data[count] <= '9')
        count++;
    return count;
}

static bool continues_number(char byte)
{
    return (byte >= '0' && byte <= '9') || byte == '.' || byte == 'e' || byte == 'E' ||
           byte == '+' || byte == '-';
}

/* The offset after the string, number or other byte at `start`. */
static size_t token_end(struct str text, size_t start)
{
    char first = text.data[start];
    if (first == '"')
        return string_end(text, start);
    size_t end = start + 1;
    bool is_number = first == '-' || (first >= '0' && first <= '9');
    while (is_number && end < text.length && continues_number(text.data[end]))
        end++;
    return end;
}

static bool is_wide_integer(struct str token)
{
    if (token.length < 20)
        return false;
    bool is_negative = token.data[0] == '-';
    struct str digits = str_skip(token, is_negative);
    struct str limit = is_negative ? STR("9223372036854775808") : STR("18446744073709551615");
    return leading_digits(digits) == digits.length &&
           (digits.length > limit.length || memcmp(digits.data, limit.data, limit.length) > 0);
}

/*
 * The text for json-c, which needs two corrections. It clamps a wide integer but keeps the digits
 * of a double, so those integers get WIDE_MARK, in a copy that is otherwise left empty. And it
 * takes more than JSON even when strict: the text is cut at a single quote, which hides its shape
 * from others, and at a wide integer with a leading zero, whose digits would be passed on.
 */
static struct str prepare(struct str text, struct buffer *copy)
{
    size_t offset = 0;
    size_t copied = 0;
    for (size_t end; offset < text.length && text.data[offset] != '\''; offset = end) {
        end = token_end(text, offset);
        if (!is_wide_integer((struct str){text.data + offset, end - offset}))
            continue;
        if (text.data[offset + (text.data[offset] == '-')] == '0')
            break;
        buffer_append(copy, str_skip(str_take(text, end), copied));
        buffer_append(copy, WIDE_MARK);
        copied = end;
    }
    if (copied == 0)
        return str_take(text, offset);
    buffer_append(copy, str_skip(str_take(text, offset), copied));
    return buffer_str(copy);
}

/* From an offset in what prepare() made of `text` to the same place in `text`. */
static size_t offset_without_marks(struct str text, size_t marked)
{
    for (size_t offset = 0, end; offset < MIN_OF(marked, text.length); offset = end) {
        end = token_end(text, offset);
        if (end < marked && is_wide_integer((struct str){text.data + offset, end - offset}))
            marked -= MIN_OF(marked - end, WIDE_MARK.length);
    }
    return marked;
}

/* A wide number that was sent with that very ending loses it too, which leaves its value. */
static void remove_marks(json_object *value)
{
    struct str text = json_number_text(value);
    struct str digits = str_take(text, text.length - WIDE_MARK.length);
    if (str_ends_with(text, WIDE_MARK) && is_wide_integer(digits))
        ((char *)json_object_get_userdata(value))[digits.length] = '\0';
    for (size_t i = 0; i < json_count(value); i++)
        remove_marks(json_object_array_get_idx(value, i));
    if (!json_object_is_type(value, json_type_object))
        return;
    struct json_object_iter member;
    json_object_object_foreachC (value, member)
        remove_marks(member.val);
}

/* The offset of the first U+0000 in a name, in a trimmed text that parses; or STR_NOT_FOUND. */
static size_t find_nul_in_name(struct str text)
{
    if (str_find(text, ESCAPED_NUL) == STR_NOT_FOUND)
        return STR_NOT_FOUND;
    for (size_t offset = 0, end; offset < text.length; offset = end) {
        end = token_end(text, offset);
        if (text.data[offset] != '"' || !str_starts_with(str_trim(str_skip(text, end)), STR(":")))
            continue;
        for (size_t i = offset; i < end; i += text.data[i] == '\\' ? 2 : 1) {
            if (str_starts_with(str_skip(text, i), ESCAPED_NUL))
                return i;
        }
    }
    return STR_NOT_FOUND;
}

/* What people write that is not JSON, by the text at which parsing stopped; or NULL. */
static const char *name_mistake(struct str before, struct str rest)
{
    static const char *const mistakes[][2] = {
        {"'", "strings take double quotes"},
        {"\u201C", "strings take straight double quotes"},
        {"//", "comments are not allowed"},
        {"/*", "comments are not allowed"},
        {"#", "comments are not allowed"},
        {"```", "remove the Markdown fence"},
        {"\u00A0", "there is a no-break space; type a plain one"},
        {"<", "this looks like HTML or XML"},
    };
    for (size_t i = 0; i < COUNT_OF(mistakes); i++) {
        if (str_starts_with(rest, str_from(mistakes[i][0])))
            return mistakes[i][1];
    }
    bool closes = str_starts_with(rest, STR("}")) || str_starts_with(rest, STR("]"));
    return closes && str_ends_with(str_trim(before), STR(",")) ? "a comma follows the last item"
                                                               : NULL;
}

static json_object *refuse(struct str text, size_t offset, const char *cause, struct error *error)
{
    const char *mistake = name_mistake(str_take(text, offset), str_skip(text, offset));
    error_set(error, "invalid JSON on line %zu (byte %zu): %s", file_line_at(text, offset), offset,
              mistake ? mistake : cause);
    return NULL;
}

static json_object *parse_document(struct str text, size_t start, struct error *error)
{
    json_tokener *tokener = json_tokener_new_ex(JSON_MAX_DEPTH);
    if (!tokener) {
        error_set(error, "out of memory");
        return NULL;
    }
    json_tokener_set_flags(tokener, JSON_TOKENER_STRICT);
    struct buffer copy = {0};
    struct str document = prepare(str_skip(text, start), &copy);
    json_object *value = json_tokener_parse_ex(tokener, document.data, (int)document.length);
    enum json_tokener_error status = json_tokener_get_error(tokener);
    size_t end = json_tokener_get_parse_end(tokener);
    json_tokener_free(tokener);
    if (copy.length > 0) {
        end = offset_without_marks(str_skip(text, start), end);
        remove_marks(value);
    }
    buffer_free(&copy);
    end += start;
    if (value && str_trim(str_skip(text, end)).length == 0)
        return value;

    const char *cause = value                                ? "text after the end"
                        : status == json_tokener_continue    ? "unexpected end of data"
                        : status == json_tokener_error_depth ? TOO_DEEP(JSON_MAX_DEPTH)
                                                             : json_tokener_error_desc(status);
    json_object_put(value);
    return refuse(text, end, cause, error);
}

json_object *json_parse(struct str text, struct error *error)
{
    size_t valid = utf8_valid_length(text);
    if (valid < text.length) {
        error_set(error, "line %zu is not valid UTF-8", file_line_at(text, valid));
        return NULL;
    }
    size_t mark = str_starts_with(text, UTF8_BYTE_ORDER_MARK) ? UTF8_BYTE_ORDER_MARK.length : 0;
    struct str document = str_trim(str_skip(text, mark));
    /* json-c counts bytes in an int, and marks may lengthen the text. */
    if (document.length == 0 || text.length >= INT_MAX - INT_MAX / 4) {
        error_set(error, "expected a JSON object, but it is %s",
                  document.length == 0 ? "empty" : "too large");
        return NULL;
    }
    size_t start = (size_t)(document.data - text.data);
    if (document.data[0] != '{' && document.data[0] != '[')
        return refuse(text, start, "expected a JSON object", error);
    json_object *value = parse_document(text, start, error);
    size_t nul = value ? find_nul_in_name(document) : STR_NOT_FOUND;
    if (nul == STR_NOT_FOUND)
        return value;
    json_object_put(value);
    return refuse(text, start + nul, JSON_NUL_IN_NAME, error);
}

json_object *json_parse_file(const char *path, size_t max_bytes, struct error *error)
{
    struct buffer text = {0};
    json_object *value = NULL;
    if (file_read_text(path, max_bytes, &text, error)) {
        value = json_parse(buffer_str(&text), error);
        if (!value)
            error_prefix(error, "%s", path);
    }
    buffer_free(&text);
    if (value && !json_object_is_type(value, json_type_object)) {
        error_set(error, "%s: expected a JSON object", path);
        json_object_put(value);
        return NULL;
    }
    return value;
}

size_t json_member_line(struct str text, const char *key)
{
    size_t found = STR_NOT_FOUND;
    size_t depth = 0;
    for (size_t offset = 0, end; offset < text.length; offset = end) {
        char byte = text.data[offset];
        end = byte == '"' ? string_end(text, offset) : offset + 1;
        depth += byte == '{' || byte == '[';
        depth -= byte == '}' || byte == ']';
        if (byte == '"' && depth == 1 &&
            str_is(str_skip(str_take(text, end - 1), offset + 1), key) &&
            str_starts_with(str_trim(str_skip(text, end)), STR(":")))
            found = offset;
    }
    return found == STR_NOT_FOUND ? 0 : file_line_at(text, found);
}

json_object *json_member(const json_object *object, const char *key)
{
    json_object *member = NULL;
    json_object_object_get_ex(object, key, &member);
    return member;
}

uint64_t json_to_hash(const json_object *value)
{
    struct str text = json_to_str(value);
    bool is_hash = text.length == 2 * sizeof(uint64_t) &&
                   strspn(text.data, "0123456789abcdefABCDEF") == text.length;
    return is_hash ? strtoull(text.data, NULL, 16) : 0;
}

struct str json_to_str(const json_object *value)
{
    if (!json_object_is_type(value, json_type_string))
        return (struct str){0};
    return (struct str){json_object_get_string((json_object *)value),
                        (size_t)json_object_get_string_len(value)};
}

struct str json_number_text(const json_object *value)
{
    if (!json_object_is_type(value, json_type_double))
        return (struct str){0};
    return str_from(json_object_get_userdata((json_object *)value));
}

bool json_is_wide_integer(const json_object *value)
{
    return is_wide_integer(json_number_text(value));
}

bool json_to_number(const json_object *value, double *number)
{
    bool is_number =
        json_object_is_type(value, json_type_int) || json_object_is_type(value, json_type_double);
    if (!is_number || !isfinite(json_object_get_double(value)))
        return false;
    *number = json_object_get_double(value);
    return true;
}

/* By its digits, since a double rounds 1.00000000000000000001 and 1e-999 to whole numbers. */
static bool has_fraction(const char *number)
{
    size_t length = strcspn(number, "eE");
    size_t point = strcspn(number, ".eE");
    long exponent = number[length] ? strtol(number + length + 1, NULL, 10) : 0;
    while (length > 0 && strchr("0.-", number[length - 1]))
        length--;
    long places = (long)length - (long)point - (length > point);
    return length > 0 && places > exponent;
}

bool json_to_integer(const json_object *value, int64_t *integer)
{
    if (json_object_is_type(value, json_type_int)) {
        if (json_object_get_uint64(value) > INT64_MAX)
            return false;
        *integer = json_object_get_int64(value);
        return true;
    }
    double number;
    struct str text = json_number_text(value);
    /* From 2^53 on, a double stands for several integers. */
    if (!json_to_number(value, &number) || fabs(number) >= 0x1p53 || number != floor(number) ||
        (text.data && has_fraction(text.data)))
        return false;
    *integer = (int64_t)number;
    return true;
}

size_t json_count(const json_object *value)
{
    return json_object_is_type(value, json_type_array) ? json_object_array_length(value) : 0;
}

static void write_escape(struct buffer *out, struct str character)
{
    static const char plain[] = "\"\\\b\f\n\r\t";
    static const char letters[] = "\"\\bfnrt";
    int32_t code_point;
    utf8_decode(character, &code_point);
    const char *found = memchr(plain, character.data[0], sizeof(plain) - 1);
    if (found)
        buffer_append(out, (struct str){(char[]){'\\', letters[found - plain]}, 2});
    else
        buffer_format(out, "\\u%04x", (unsigned)code_point);
}

/*
 * The bytes of the first character if it needs an escape, or 0. JSON allows U+0085, U+2028 and
 * U+2029, but clients that read events with Python's splitlines(), as httpx does, cut there.
 */
static size_t escaped_length(struct str text)
{
    uint8_t byte = (uint8_t)text.data[0];
    if (byte < 0x80)
        return byte < 0x20 || byte == '"' || byte == '\\';
    if (str_starts_with(text, STR("\xC2\x85")))
        return 2;
    return str_starts_with(text, STR("\u2028")) || str_starts_with(text, STR("\u2029")) ? 3 : 0;
}

void json_write_string(struct buffer *out, struct str text)
{
    buffer_append_byte(out, '"');
    size_t start = 0;
    for (size_t i = 0; i < text.length; i++) {
        struct str rest = {text.data + i, text.length - i};
        size_t length = escaped_length(rest);
        if (length == 0)
            continue;
        utf8_append_lossy(out, str_skip(str_take(text, i), start));
        write_escape(out, rest);
        start = i + length;
    }
    utf8_append_lossy(out, str_skip(text, start));
    buffer_append_byte(out, '"');
}

void json_write_text_member(struct buffer *out, const char *key, const char *text)
{
    buffer_format(out, ",\"%s\":", key);
    if (text)
        json_write_string(out, str_from(text));
    else
        buffer_append(out, STR("null"));
}
