/* Mistral's calls: a list of JSON objects, or NAME[ARGS]{...}, which may have [CALL_ID]ID in it. */
#include "worker/text/reply/call_reader.h"

#define ID_MARKER "[CALL_ID]"
#define ARGUMENTS_MARKER "[ARGS]"

enum state {
    BEFORE_NAME,
    NAME,
    MARKER,
    ID,
};

static enum json_scan_step hand_over(struct call_reader *reader, call_read *read, char byte)
{
    reader->read = read;
    reader->state = 0;
    reader->start = 0;
    return read(reader, byte);
}

static enum json_scan_step begin_marker(struct call_reader *reader)
{
    reader->state = MARKER;
    reader->start = reader->text.length - 1;
    return JSON_SCAN_MORE;
}

static enum json_scan_step read_name(struct call_reader *reader, char byte)
{
    struct str text = call_reader_in_hand(reader);
    if (byte != '[' && byte != '{')
        return call_reader_may_be_name(reader) ? JSON_SCAN_MORE : JSON_SCAN_BROKEN;
    if (!call_reader_set_name(reader, str_take(text, text.length - 1)))
        return JSON_SCAN_BROKEN;
    reader->is_closed = true;
    return byte == '[' ? begin_marker(reader) : hand_over(reader, call_read_arguments, byte);
}

static enum json_scan_step read_marker(struct call_reader *reader)
{
    struct str text = call_reader_in_hand(reader);
    if (str_is(text, ID_MARKER))
        return call_reader_enter(reader, ID);
    if (str_is(text, ARGUMENTS_MARKER))
        reader->read = call_read_arguments;
    bool fits =
        str_starts_with(STR(ID_MARKER), text) || str_starts_with(STR(ARGUMENTS_MARKER), text);
    return fits ? JSON_SCAN_MORE : JSON_SCAN_BROKEN;
}

enum json_scan_step call_read_mistral(struct call_reader *reader, char byte)
{
    switch (reader->state) {
    case BEFORE_NAME:
        if (json_scan_is_space(byte))
            return call_reader_enter(reader, BEFORE_NAME);
        if (byte == '[' || byte == '{')
            return hand_over(reader, call_read_json, byte);
        reader->state = NAME;
        return read_name(reader, byte);
    case NAME:
        return read_name(reader, byte);
    case MARKER:
        return read_marker(reader);
    default:
        if (byte == '[')
            return begin_marker(reader);
        return json_scan_is_space(byte) || byte == '{' ? JSON_SCAN_BROKEN : JSON_SCAN_MORE;
    }
}
