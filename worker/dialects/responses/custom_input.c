#include "worker/dialects/responses/custom_input.h"

#include <stdlib.h>

#include "common/base/utf8.h"
#include "worker/generation/conversation/tools.h"

#define QUOTES_BEFORE_TEXT 3
#define UNIT_LENGTH 6 /* of \uXXXX */

static int32_t unit_of(const char *escape)
{
    char digits[5] = {0};
    memcpy(digits, escape + 2, 4);
    return (int32_t)strtol(digits, NULL, 16);
}

static bool is_surrogate(int32_t unit, int32_t first)
{
    return unit >= first && unit < first + 0x400;
}

static char unescape(char letter)
{
    static const char letters[] = "bfnrt";
    const char *found = memchr(letters, letter, sizeof(letters) - 1);
    if (!found)
        return letter;
    return "\b\f\n\r\t"[found - letters];
}

/* Appends what the start of `held` stands for and returns its length, or 0 if more must come. */
static size_t decode(struct str held, struct buffer *text)
{
    if (held.data[0] != '\\' || (held.length > 1 && held.data[1] != 'u')) {
        bool is_escape = held.data[0] == '\\';
        buffer_append_byte(text, (char)(is_escape ? unescape(held.data[1]) : held.data[0]));
        return is_escape ? 2 : 1;
    }
    if (held.length < UNIT_LENGTH)
        return 0;
    int32_t unit = unit_of(held.data);
    struct str next = str_skip(held, UNIT_LENGTH);
    if (is_surrogate(unit, 0xD800) && str_starts_with(STR("\\u"), str_take(next, 2))) {
        if (next.length < UNIT_LENGTH)
            return 0;
        int32_t low = unit_of(next.data);
        if (is_surrogate(low, 0xDC00)) {
            utf8_append(text, 0x10000 + ((unit - 0xD800) << 10) + (low - 0xDC00));
            return held.length;
        }
    }
    utf8_append(text, unit);
    return UNIT_LENGTH;
}

void custom_input_push(struct custom_input *input, struct str arguments, struct buffer *text)
{
    for (size_t i = 0; i < arguments.length; i++) {
        if (input->quotes != QUOTES_BEFORE_TEXT) {
            input->quotes += arguments.data[i] == '"';
            continue;
        }
        input->escape[input->escape_length++] = arguments.data[i];
        for (size_t used = 1; used > 0 && input->escape_length > 0;) {
            bool is_end = input->escape[0] == '"';
            input->quotes += is_end;
            used = is_end ? 1 : decode((struct str){input->escape, input->escape_length}, text);
            input->escape_length -= used;
            memmove(input->escape, input->escape + used, input->escape_length);
        }
    }
}

bool custom_input_is_all(struct str arguments, struct str text)
{
    struct error unused;
    json_object *object = json_parse(arguments, &unused);
    struct str whole = json_to_str(json_member(object, TOOL_INPUT));
    bool is_all = whole.data && str_equal(whole, text);
    json_object_put(object);
    return is_all;
}
