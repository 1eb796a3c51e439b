#include "worker/text/reply/json_scan.h"

enum state {
    VALUE,
    VALUE_OR_CLOSE,
    KEY,
    KEY_OR_CLOSE,
    COLON,
    COMMA_OR_CLOSE,
    STRING,
    ESCAPE,
    HEX_DIGITS,
    WORD,
    /* Within a number, named for what was last read. */
    MINUS,
    ZERO,
    INTEGER,
    POINT,
    FRACTION,
    EXPONENT_MARK,
    EXPONENT_SIGN,
    EXPONENT,
};

static bool is_one_of(char byte, const char *bytes)
{
    return byte != '\0' && strchr(bytes, byte);
}

static enum json_scan_step enter(struct json_scan *scan, enum state state)
{
    scan->state = state;
    return JSON_SCAN_MORE;
}

static enum json_scan_step end_value(struct json_scan *scan)
{
    return scan->depth == 0 ? JSON_SCAN_DONE : enter(scan, COMMA_OR_CLOSE);
}

static enum json_scan_step begin_value(struct json_scan *scan, char byte)
{
    if ((byte == '{' || byte == '[') && scan->depth < JSON_SCAN_MAX_DEPTH) {
        scan->closers[scan->depth++] = byte == '{' ? '}' : ']';
        return enter(scan, byte == '{' ? KEY_OR_CLOSE : VALUE_OR_CLOSE);
    }
    if (is_one_of(byte, "tfn")) {
        scan->word = byte == 't' ? "rue" : byte == 'f' ? "alse" : "ull";
        return enter(scan, WORD);
    }
    if (is_one_of(byte, "-0123456789"))
        return enter(scan, byte == '-' ? MINUS : byte == '0' ? ZERO : INTEGER);
    scan->in_key = false;
    return byte == '"' ? enter(scan, STRING) : JSON_SCAN_BROKEN;
}

static enum json_scan_step scan_structure(struct json_scan *scan, char byte)
{
    enum state state = scan->state;
    if (json_scan_is_space(byte))
        return JSON_SCAN_MORE;
    bool may_close = state == VALUE_OR_CLOSE || state == KEY_OR_CLOSE || state == COMMA_OR_CLOSE;
    if (may_close && byte == scan->closers[scan->depth - 1]) {
        scan->depth--;
        return end_value(scan);
    }
    if (state == VALUE || state == VALUE_OR_CLOSE)
        return begin_value(scan, byte);
    if (state == COLON)
        return byte == ':' ? enter(scan, VALUE) : JSON_SCAN_BROKEN;
    if (state == COMMA_OR_CLOSE)
        return byte == ',' ? enter(scan, scan->closers[scan->depth - 1] == '}' ? KEY : VALUE)
                           : JSON_SCAN_BROKEN;
    scan->in_key = true;
    return byte == '"' ? enter(scan, STRING) : JSON_SCAN_BROKEN;
}

static enum json_scan_step scan_string(struct json_scan *scan, char byte)
{
    if (scan->state == HEX_DIGITS) {
        if (!is_one_of(byte, "0123456789abcdefABCDEF"))
            return JSON_SCAN_BROKEN;
        return enter(scan, --scan->hex_digits_due > 0 ? HEX_DIGITS : STRING);
    }
    if (scan->state == ESCAPE) {
        scan->hex_digits_due = 4;
        return is_one_of(byte, "u\"\\/bfnrt") ? enter(scan, byte == 'u' ? HEX_DIGITS : STRING)
                                              : JSON_SCAN_BROKEN;
    }
    if (byte == '"')
        return scan->in_key ? enter(scan, COLON) : end_value(scan);
    return (uint8_t)byte < ' ' ? JSON_SCAN_BROKEN : enter(scan, byte == '\\' ? ESCAPE : STRING);
}

static bool number_may_end(enum state state)
{
    return state == ZERO || state == INTEGER || state == FRACTION || state == EXPONENT;
}

static enum json_scan_step scan_number(struct json_scan *scan, char byte)
{
    enum state state = scan->state;
    bool is_whole = state == ZERO || state == INTEGER;
    if (byte >= '0' && byte <= '9' && state != ZERO) {
        if (state == MINUS && byte == '0')
            return enter(scan, ZERO);
        return enter(scan, state <= INTEGER ? INTEGER : state <= FRACTION ? FRACTION : EXPONENT);
    }
    if (byte == '.' && is_whole)
        return enter(scan, POINT);
    if (is_one_of(byte, "eE") && (is_whole || state == FRACTION))
        return enter(scan, EXPONENT_MARK);
    if (is_one_of(byte, "+-") && state == EXPONENT_MARK)
        return enter(scan, EXPONENT_SIGN);
    if (!number_may_end(state) || scan->depth == 0)
        return JSON_SCAN_BROKEN;
    scan->state = COMMA_OR_CLOSE;
    return scan_structure(scan, byte);
}

enum json_scan_step json_scan_byte(struct json_scan *scan, char byte)
{
    if (scan->state < STRING)
        return scan_structure(scan, byte);
    if (scan->state < WORD)
        return scan_string(scan, byte);
    if (scan->state > WORD)
        return scan_number(scan, byte);
    if (byte != *scan->word++)
        return JSON_SCAN_BROKEN;
    return *scan->word == '\0' ? end_value(scan) : JSON_SCAN_MORE;
}

bool json_scan_ends_before(const struct json_scan *scan, char byte)
{
    return scan->depth == 0 && number_may_end(scan->state) && !is_one_of(byte, "0123456789.eE");
}

bool json_scan_in_string(const struct json_scan *scan)
{
    return scan->state == STRING;
}

bool json_scan_awaits_key(const struct json_scan *scan)
{
    return scan->state == KEY || scan->state == KEY_OR_CLOSE;
}

bool json_scan_awaits_value(const struct json_scan *scan)
{
    return scan->state == VALUE || scan->state == VALUE_OR_CLOSE;
}

struct str json_scan_trim(struct str text)
{
    while (text.length > 0 && json_scan_is_space(text.data[text.length - 1]))
        text.length--;
    while (text.length > 0 && json_scan_is_space(text.data[0]))
        text = str_skip(text, 1);
    return text;
}
