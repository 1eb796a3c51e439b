/*
 * Qwen's calls: <function=NAME>, then <parameter=KEY>VALUE</parameter> for each argument, and then
 * </function>. One line break at each end of a value is markup.
 *
 * A string has no escapes, so a closing tag ends it only if the next tag follows. Strings are
 * passed on as they come. A value that may be of another type is judged once it is whole.
 */
#include "worker/text/grammar/schema/keywords.h"
#include "worker/text/reply/call_reader.h"

#define FUNCTION_OPEN "<function="
#define FUNCTION_CLOSE "</function>"
#define CALL_CLOSE "</tool_call>"
#define MAX_GAP 64

enum state {
    BEFORE_FUNCTION,
    NAME,
    BEFORE_ARGUMENTS,
    KEY,
    BEFORE_VALUE,
    UNTYPED_VALUE, /* only white space so far */
    JSON_VALUE,    /* the beginning of JSON so far */
    HELD_VALUE,    /* past the end of that, or not quite JSON */
    STRING_VALUE,
    JSON_ARGUMENTS,
    AFTER_JSON,
};

enum match {
    MATCH_NONE,
    MATCH_SO_FAR,
    MATCH_WHOLE,
};

/* What ends a value. Models sometimes leave out a closing tag, as in the last three. */
static const struct ending {
    const char *pattern;
    bool has_more;
    bool closes_call;
} endings[] = {
    {"?" NOTATION_XML_CLOSE " " NOTATION_XML_OPEN, .has_more = true},
    {"?" NOTATION_XML_CLOSE " " FUNCTION_CLOSE, .has_more = false},
    {"?" NOTATION_XML_CLOSE " " CALL_CLOSE, .closes_call = true},
    {"\n" NOTATION_XML_OPEN, .has_more = true},
    {"\n" FUNCTION_CLOSE "\n" CALL_CLOSE, .closes_call = true},
};

/* In a pattern, ? is a line break or nothing, and a space is a little white space or none. */
static enum match match(const char *pattern, struct str text)
{
    size_t at = 0;
    for (; *pattern && at < text.length; pattern++) {
        if (*pattern == '?') {
            at += text.data[at] == '\n';
        } else if (*pattern == ' ') {
            for (size_t end = MIN_OF(at + MAX_GAP, text.length);
                 at < end && json_scan_is_space(text.data[at]);)
                at++;
        } else if (*pattern != text.data[at++]) {
            return MATCH_NONE;
        }
    }
    return *pattern ? MATCH_SO_FAR : MATCH_WHOLE;
}

static enum match match_tag(const struct call_reader *reader, const char *pattern)
{
    return match(pattern, call_reader_in_hand(reader));
}

static enum json_scan_step close_arguments(struct call_reader *reader)
{
    buffer_append(&reader->arguments, reader->arguments.length > 0 ? STR("}") : STR("{}"));
    return JSON_SCAN_DONE;
}

/* Values */

/* Of the JSON that a text may be, to judge by its first byte. */
static unsigned type_starting_with(char byte)
{
    static const struct {
        const char *bytes;
        unsigned type;
    } starts[] = {
        {"nN", TYPE_NULL}, {"tTfF", TYPE_BOOLEAN}, {"-0123456789", TYPE_NUMBER},
        {"[", TYPE_ARRAY}, {"{", TYPE_OBJECT},
    };
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        if (byte != '\0' && strchr(starts[i].bytes, byte))
            return starts[i].type;
    }
    return 0;
}

static struct str value_so_far(const struct call_reader *reader)
{
    return str_skip(str_take(buffer_str(&reader->text), reader->settled), reader->start);
}

static void begin_string(struct call_reader *reader)
{
    reader->state = STRING_VALUE;
    buffer_append_byte(&reader->arguments, '"');
    call_reader_add_to_string(reader, value_so_far(reader));
}

static void add_to_value(struct call_reader *reader)
{
    const char *byte = &reader->text.data[reader->settled++];
    if (reader->state == STRING_VALUE)
        call_reader_add_to_string(reader, (struct str){byte, 1});
    else if (reader->state == UNTYPED_VALUE && (type_starting_with(*byte) & reader->json_types))
        reader->state = JSON_VALUE;
    else if (reader->state == UNTYPED_VALUE && !json_scan_is_space(*byte))
        begin_string(reader);
    if (reader->state == JSON_VALUE && json_scan_byte(&reader->scan, *byte) != JSON_SCAN_MORE)
        reader->state = HELD_VALUE;
}

static bool add_as_json(struct call_reader *reader)
{
    struct str text = json_scan_trim(value_so_far(reader));
    bool is_number = type_starting_with(text.data[0]) == TYPE_NUMBER;
    for (size_t i = 0; is_number && !(reader->json_types & TYPE_FRACTION) && i < text.length; i++) {
        if (type_starting_with(text.data[i]) != TYPE_NUMBER)
            return false;
    }
    struct buffer json = {0};
    bool ok = call_reader_read_literal(text, &json) &&
              call_reader_scan_whole(buffer_str(&json), &reader->arguments);
    buffer_free(&json);
    return ok;
}

static enum json_scan_step end_value(struct call_reader *reader, const struct ending *ending)
{
    bool is_held = reader->state == JSON_VALUE || reader->state == HELD_VALUE;
    if (!is_held || !add_as_json(reader)) {
        if (reader->state != STRING_VALUE)
            begin_string(reader);
        buffer_append_byte(&reader->arguments, '"');
    }
    reader->is_closed = ending->closes_call;
    return ending->has_more ? call_reader_enter(reader, KEY) : close_arguments(reader);
}

static enum json_scan_step read_value(struct call_reader *reader)
{
    while (reader->settled < reader->text.length) {
        struct str rest = str_skip(buffer_str(&reader->text), reader->settled);
        /* A string inside JSON may hold any tag, though no line break. */
        bool is_quoted = reader->state == JSON_VALUE && json_scan_in_string(&reader->scan) &&
                         rest.data[0] != '\n';
        bool may_end = false;
        for (size_t i = 0; !is_quoted && i < COUNT_OF(endings); i++) {
            enum match found = match(endings[i].pattern, rest);
            if (found == MATCH_WHOLE)
                return end_value(reader, &endings[i]);
            may_end |= found == MATCH_SO_FAR;
        }
        if (may_end)
            break;
        add_to_value(reader);
    }
    return JSON_SCAN_MORE;
}

static enum json_scan_step begin_value(struct call_reader *reader, char byte)
{
    reader->state = UNTYPED_VALUE;
    reader->scan = (struct json_scan){0};
    reader->start = reader->settled = reader->text.length - (byte != '\n');
    return read_value(reader);
}

/* Tags */

static enum json_scan_step read_key(struct call_reader *reader, char byte)
{
    if (byte != '>')
        return byte == '<' || byte == '\n' ? JSON_SCAN_BROKEN : JSON_SCAN_MORE;
    struct str key = call_reader_in_hand(reader);
    key = json_scan_trim(str_take(key, key.length - 1));
    const struct call_targets *targets = reader->targets;
    reader->json_types = parameter_types_of(&targets->types[reader->name - targets->names], key);
    buffer_append(&reader->arguments, reader->arguments.length > 0 ? STR(", \"") : STR("{\""));
    call_reader_add_to_string(reader, key);
    buffer_append(&reader->arguments, STR("\": "));
    return call_reader_enter(reader, BEFORE_VALUE);
}

static enum json_scan_step read_json_arguments(struct call_reader *reader, char byte)
{
    reader->state = JSON_ARGUMENTS;
    enum json_scan_step step = call_read_arguments(reader, byte);
    if (step != JSON_SCAN_DONE)
        return step;
    reader->arguments_ended = true;
    reader->members_end = reader->text.length;
    return call_reader_enter(reader, AFTER_JSON);
}

static bool is_first_mark(const struct call_reader *reader, char byte, char mark)
{
    return byte == mark && json_scan_trim(call_reader_in_hand(reader)).length == 1;
}

static enum json_scan_step read_before_arguments(struct call_reader *reader, char byte)
{
    enum match parameter = match_tag(reader, " " NOTATION_XML_OPEN);
    enum match close = match_tag(reader, " " FUNCTION_CLOSE);
    if (parameter == MATCH_WHOLE)
        return call_reader_enter(reader, KEY);
    if (close == MATCH_WHOLE)
        return close_arguments(reader);
    if (is_first_mark(reader, byte, '{'))
        return read_json_arguments(reader, byte);
    return parameter || close ? JSON_SCAN_MORE : JSON_SCAN_BROKEN;
}

static enum json_scan_step read_name(struct call_reader *reader, char byte)
{
    struct str text = call_reader_in_hand(reader);
    reader->state = NAME;
    if (byte != '>')
        return call_reader_may_be_name(reader) ? JSON_SCAN_MORE : JSON_SCAN_BROKEN;
    return call_reader_set_name(reader, str_take(text, text.length - 1))
               ? call_reader_enter(reader, BEFORE_ARGUMENTS)
               : JSON_SCAN_BROKEN;
}

/* These models have also seen their forerunners' format, and may fall back on it. */
static enum json_scan_step read_before_function(struct call_reader *reader, char byte)
{
    enum match found = match_tag(reader, " " FUNCTION_OPEN);
    if (found == MATCH_WHOLE)
        return call_reader_enter(reader, NAME);
    if (!is_first_mark(reader, byte, '{'))
        return found ? JSON_SCAN_MORE : JSON_SCAN_BROKEN;
    reader->read = call_read_json;
    return call_read_json(reader, byte);
}

enum json_scan_step call_read_xml(struct call_reader *reader, char byte)
{
    enum match found;
    switch (reader->state) {
    case BEFORE_FUNCTION:
        return (reader->starts_at_name ? read_name : read_before_function)(reader, byte);
    case NAME:
        return read_name(reader, byte);
    case BEFORE_ARGUMENTS:
        return read_before_arguments(reader, byte);
    case KEY:
        return read_key(reader, byte);
    case BEFORE_VALUE:
        return begin_value(reader, byte);
    case JSON_ARGUMENTS:
        return read_json_arguments(reader, byte);
    case AFTER_JSON:
        found = match_tag(reader, " " FUNCTION_CLOSE);
        return found == MATCH_WHOLE ? JSON_SCAN_DONE : found ? JSON_SCAN_MORE : JSON_SCAN_BROKEN;
    default:
        return read_value(reader);
    }
}
