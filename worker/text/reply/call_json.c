/*
 * A call as a JSON object: {"name": "f", "arguments": {...}}.
 *
 * The members may come in any order, or inside a `function`, which may also stand for `name`. The
 * arguments may be called `parameters` or `args`, be null or [], be JSON in a string, and have raw
 * line breaks in their strings. Other members are passed over.
 */
#include "common/base/json.h"
#include "worker/text/reply/call_reader.h"

enum state {
    BEFORE_OBJECT,
    BEFORE_KEY,
    IN_KEY,
    BEFORE_COLON,
    BEFORE_VALUE,
    IN_VALUE,
    AFTER_VALUE,
};

enum member {
    MEMBER_NAME,
    MEMBER_FUNCTION,
    MEMBER_ARGUMENTS,     /* an object, which is passed on as it comes */
    MEMBER_ODD_ARGUMENTS, /* any other value, which is judged once it is whole */
    MEMBER_OTHER,
};

/* Appends what a whole JSON string stands for. */
static void unquote(struct str quoted, struct buffer *out)
{
    struct buffer list = {0};
    struct error unused;
    buffer_append_byte(&list, '[');
    buffer_append(&list, quoted);
    buffer_append_byte(&list, ']');
    json_object *parsed = json_parse(buffer_str(&list), &unused);
    buffer_append(out, parsed ? json_to_str(json_object_array_get_idx(parsed, 0)) : quoted);
    json_object_put(parsed);
    buffer_free(&list);
}

static bool end_key(struct call_reader *reader)
{
    struct str key = call_reader_in_hand(reader);
    reader->state = BEFORE_COLON;
    reader->member = MEMBER_OTHER;
    if (str_is(key, "\"name\"")) {
        reader->member = MEMBER_NAME;
        return !reader->name;
    }
    if (call_reader_has_call(reader) || str_is(key, "\"type\"") || str_is(key, "\"id\""))
        return true;
    if (str_is(key, "\"function\"")) {
        reader->member = MEMBER_FUNCTION;
        return !reader->is_nested;
    }
    if (str_is(key, "\"arguments\"") || str_is(key, "\"parameters\"") || str_is(key, "\"args\"")) {
        reader->member = MEMBER_ARGUMENTS;
        return reader->arguments.length == 0;
    }
    reader->has_strays = true;
    return reader->announced;
}

static bool read_name(struct call_reader *reader)
{
    struct buffer name = {0};
    unquote(call_reader_in_hand(reader), &name);
    bool is_known = call_reader_set_name(reader, buffer_str(&name));
    buffer_free(&name);
    return is_known;
}

static bool means_no_arguments(struct str value)
{
    return value.length == 0 || str_is(value, "null") ||
           (value.data[0] == '[' && str_is(str_trim(str_skip(value, 1)), "]"));
}

static bool read_odd_arguments(struct call_reader *reader)
{
    struct buffer inside = {0};
    struct str value = call_reader_in_hand(reader);
    if (value.data[0] == '"') {
        unquote(value, &inside);
        value = str_trim(buffer_str(&inside));
    }
    if (means_no_arguments(value))
        value = STR("{}");
    bool is_whole = value.data[0] == '{' && call_reader_scan_whole(value, &reader->arguments);
    buffer_free(&inside);
    return is_whole;
}

static bool end_value(struct call_reader *reader)
{
    if ((reader->member == MEMBER_NAME && !read_name(reader)) ||
        (reader->member == MEMBER_ODD_ARGUMENTS && !read_odd_arguments(reader)))
        return false;
    reader->state = AFTER_VALUE;
    reader->members_end = reader->text.length;
    reader->arguments_ended = reader->arguments.length > 0;
    return true;
}

static bool begin_scan(struct call_reader *reader, enum state state, char byte)
{
    reader->state = state;
    reader->scan = (struct json_scan){0};
    reader->start = reader->text.length - 1;
    return json_scan_byte(&reader->scan, byte) == JSON_SCAN_MORE;
}

static bool begin_value(struct call_reader *reader, char byte)
{
    if (reader->member == MEMBER_FUNCTION && byte == '{') {
        reader->is_nested = true;
        reader->state = BEFORE_KEY;
        return true;
    }
    /* {"function": "f"} and {"id": 7, "name": "f"} are as likely to be answers. */
    if (reader->member == MEMBER_FUNCTION || (reader->member == MEMBER_OTHER && byte != '"'))
        reader->has_strays |= !reader->announced;
    if (reader->member == MEMBER_FUNCTION)
        reader->member = MEMBER_NAME;
    if (reader->member == MEMBER_NAME && (byte != '"' || reader->name))
        return false;
    if (reader->member == MEMBER_ARGUMENTS && byte == '{')
        buffer_append_byte(&reader->arguments, byte);
    else if (reader->member == MEMBER_ARGUMENTS)
        reader->member = MEMBER_ODD_ARGUMENTS;
    return begin_scan(reader, IN_VALUE, byte);
}

static bool expect(struct call_reader *reader, char byte, char wanted, enum state next)
{
    reader->state = next;
    return byte == wanted;
}

static bool take_punctuation(struct call_reader *reader, char byte)
{
    bool may_wrap = reader->announced && reader->start == 0;
    switch (reader->state) {
    case BEFORE_OBJECT:
        return (may_wrap && byte == '[') || expect(reader, byte, '{', BEFORE_KEY);
    case BEFORE_KEY:
        return (may_wrap && byte == '{') || (byte == '"' && begin_scan(reader, IN_KEY, byte));
    case BEFORE_COLON:
        return expect(reader, byte, ':', BEFORE_VALUE);
    case BEFORE_VALUE:
        return begin_value(reader, byte);
    default:
        return expect(reader, byte, ',', BEFORE_KEY);
    }
}

static enum json_scan_step close_object(struct call_reader *reader)
{
    if (reader->is_nested) {
        reader->is_nested = false;
        reader->state = AFTER_VALUE;
        return JSON_SCAN_MORE;
    }
    if (reader->name && reader->arguments.length == 0 && !reader->has_strays)
        buffer_append(&reader->arguments, STR("{}"));
    return call_reader_has_call(reader) ? JSON_SCAN_DONE : JSON_SCAN_BROKEN;
}

enum json_scan_step call_read_json(struct call_reader *reader, char byte)
{
    if (reader->state == IN_VALUE && json_scan_ends_before(&reader->scan, byte)) {
        if (reader->member != MEMBER_OTHER)
            return JSON_SCAN_BROKEN;
        reader->state = AFTER_VALUE;
        reader->members_end = reader->text.length - 1;
    }
    bool fits;
    if (reader->state == IN_KEY || reader->state == IN_VALUE) {
        bool is_passed_on = reader->state == IN_VALUE && reader->member == MEMBER_ARGUMENTS;
        enum json_scan_step step =
            call_reader_scan(&reader->scan, byte, is_passed_on ? &reader->arguments : NULL);
        fits = step == JSON_SCAN_MORE;
        if (step == JSON_SCAN_DONE)
            fits = reader->state == IN_KEY ? end_key(reader) : end_value(reader);
    } else if (byte == '}' && (reader->state == AFTER_VALUE || reader->state == BEFORE_KEY)) {
        return close_object(reader);
    } else {
        fits = json_scan_is_space(byte) || take_punctuation(reader, byte);
    }
    return fits ? JSON_SCAN_MORE : JSON_SCAN_BROKEN;
}
