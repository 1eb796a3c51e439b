#include "worker/text/tokenizer/document.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

#include "common/base/file.h"
#include "common/base/utf8.h"

#define MAX_FILE_BYTES (256 * MIB)

static void skip_space(struct str *rest)
{
    size_t i = 0;
    while (i < rest->length && (rest->data[i] == ' ' || rest->data[i] == '\n' ||
                                rest->data[i] == '\t' || rest->data[i] == '\r'))
        i++;
    *rest = str_skip(*rest, i);
}

bool tokenizer_document_take(struct str *rest, char punctuation)
{
    skip_space(rest);
    if (rest->length == 0 || rest->data[0] != punctuation)
        return false;
    *rest = str_skip(*rest, 1);
    return true;
}

bool tokenizer_document_take_number(struct str *rest, uint32_t highest, uint32_t *number)
{
    skip_space(rest);
    uint64_t value = 0;
    size_t i = 0;
    for (; i < rest->length && isdigit((uint8_t)rest->data[i]) && value <= highest; i++)
        value = value * 10 + (uint64_t)(rest->data[i] - '0');
    *rest = str_skip(*rest, i);
    *number = (uint32_t)value;
    return i > 0 && value <= highest;
}

bool tokenizer_document_take_real(struct str *rest, double *number)
{
    skip_space(rest);
    char digits[64] = {0};
    memcpy(digits, rest->data, MIN_OF(rest->length, sizeof(digits) - 1));
    digits[strspn(digits, "0123456789+-.eE")] = '\0';
    char *end;
    *number = strtod(digits, &end);
    *rest = str_skip(*rest, (size_t)(end - digits));
    return end > digits && isfinite(*number);
}

/* The UTF-16 unit of a \uXXXX escape, or -1. */
static int32_t take_unit(struct str *rest)
{
    if (rest->length < 6 || !str_starts_with(*rest, STR("\\u")))
        return -1;
    char digits[5] = {0};
    memcpy(digits, rest->data + 2, 4);
    if (strspn(digits, "0123456789abcdefABCDEF") != 4)
        return -1;
    *rest = str_skip(*rest, 6);
    return (int32_t)strtol(digits, NULL, 16);
}

static bool take_escape(struct str *rest, struct buffer *out)
{
    static const char letters[] = "\"\\/bfnrt";
    static const char meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter =
        rest->length > 1 ? memchr(letters, rest->data[1], sizeof(letters) - 1) : NULL;
    if (letter) {
        buffer_append_byte(out, meanings[letter - letters]);
        *rest = str_skip(*rest, 2);
        return true;
    }

    int32_t unit = take_unit(rest);
    if (unit < 0 || (unit >= 0xDC00 && unit <= 0xDFFF))
        return false;
    if (unit >= 0xD800 && unit <= 0xDBFF) {
        int32_t low = take_unit(rest);
        if (low < 0xDC00 || low > 0xDFFF)
            return false;
        unit = 0x10000 + ((unit - 0xD800) << 10) + (low - 0xDC00);
    }
    utf8_append(out, unit);
    return true;
}

bool tokenizer_document_take_string(struct str *rest, struct buffer *out)
{
    if (!tokenizer_document_take(rest, '"'))
        return false;
    for (;;) {
        size_t plain = 0;
        while (plain < rest->length && rest->data[plain] != '"' && rest->data[plain] != '\\')
            plain++;
        buffer_append(out, str_take(*rest, plain));
        *rest = str_skip(*rest, plain);
        if (rest->length == 0)
            return false;
        if (tokenizer_document_take(rest, '"'))
            return true;
        if (!take_escape(rest, out))
            return false;
    }
}

/* Takes a member's value by counting brackets. Whoever reads the value checks its syntax. */
static struct str take_value(struct str *rest)
{
    size_t depth = 0;
    size_t i = 0;
    for (; i < rest->length; i++) {
        char byte = rest->data[i];
        if (byte == '"') {
            for (i++; i < rest->length && rest->data[i] != '"'; i++)
                i += rest->data[i] == '\\';
        } else if (byte == '{' || byte == '[') {
            depth++;
        } else if (byte == '}' || byte == ']' || byte == ',') {
            if (depth == 0)
                break;
            depth -= byte != ',';
        }
    }
    struct str value = str_take(*rest, i);
    *rest = str_skip(*rest, i);
    return value;
}

/* Moves `rest` to the value of an object's next member, and gives its name. */
static bool take_key(struct str *rest, struct buffer *key)
{
    buffer_truncate(key, 0);
    return tokenizer_document_take_string(rest, key) && tokenizer_document_take(rest, ':');
}

/* Notes where the two large members are, and copies the text with null in their place. */
static void set_tables_aside(struct tokenizer_document *document, struct buffer *remainder)
{
    struct str uncopied = buffer_str(&document->text);
    struct str rest = uncopied;
    struct buffer key = {0};
    bool more = tokenizer_document_take(&rest, '{');
    while (more && take_key(&rest, &key) && !str_is(buffer_str(&key), "model")) {
        take_value(&rest);
        more = tokenizer_document_take(&rest, ',');
    }

    more = more && tokenizer_document_take(&rest, '{');
    while (more && take_key(&rest, &key)) {
        struct str value = take_value(&rest);
        bool is_vocab = str_is(buffer_str(&key), "vocab");
        if (is_vocab || str_is(buffer_str(&key), "merges")) {
            *(is_vocab ? &document->vocab : &document->merges) = str_trim(value);
            buffer_append(remainder, str_take(uncopied, (size_t)(value.data - uncopied.data)));
            buffer_append(remainder, STR("null"));
            uncopied = rest;
        }
        more = tokenizer_document_take(&rest, ',');
    }
    buffer_append(remainder, uncopied);
    buffer_free(&key);
}

bool tokenizer_document_read(struct tokenizer_document *document, const char *path,
                             struct error *error)
{
    *document = (struct tokenizer_document){0};
    if (!file_read_text(path, MAX_FILE_BYTES, &document->text, error))
        return !file_exists(path) &&
               error_set(error,
                         "%s; to make it from a tokenizer.model or a vocab.json, load the "
                         "tokenizer with transformers and call save_pretrained()",
                         error->message);

    struct buffer remainder = {0};
    set_tables_aside(document, &remainder);
    document->root = json_parse(buffer_str(&remainder), error);
    buffer_free(&remainder);
    if (!document->root) {
        /* Fail again on the whole text, for a message with the true line and offset. */
        json_object_put(json_parse(buffer_str(&document->text), error));
        return error_prefix(error, "%s", path);
    }
    return true;
}

void tokenizer_document_free(struct tokenizer_document *document)
{
    json_object_put(document->root);
    buffer_free(&document->text);
}
