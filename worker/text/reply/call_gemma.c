/*
 * Gemma 4's calls: call:NAME{city:<|"|>Oslo<|"|>,days:[1,2]}.
 *
 * The arguments are translated piece by piece, and the JSON that comes of them is scanned, so the
 * scanner keeps track of their structure. A bare value that is no JSON is a string.
 */
#include "worker/text/reply/call_reader.h"

#define LEAD "call:"
#define QUOTE STR(NOTATION_GEMMA_QUOTE)

enum state {
    BEFORE_NAME,
    NAME,
    BETWEEN_VALUES,
    OPENING_QUOTE,
    STRING, /* what is in hand may be the start of its closing quote */
    JSON_STRING,
    WORD,
};

static enum json_scan_step pass_on(struct call_reader *reader, struct str json)
{
    enum json_scan_step step = JSON_SCAN_MORE;
    for (size_t i = 0; i < json.length && step == JSON_SCAN_MORE; i++)
        step = call_reader_scan(&reader->scan, json.data[i], &reader->arguments);
    return step;
}

/* Some checkpoints write only the colon. */
static enum json_scan_step read_lead(struct call_reader *reader, char byte)
{
    struct str text = call_reader_in_hand(reader);
    if (text.length == 1 && json_scan_is_space(byte))
        return call_reader_enter(reader, BEFORE_NAME);
    if (str_is(text, LEAD) || str_is(text, ":"))
        return call_reader_enter(reader, NAME);
    return str_starts_with(STR(LEAD), text) ? JSON_SCAN_MORE : JSON_SCAN_BROKEN;
}

static enum json_scan_step read_between_values(struct call_reader *reader, char byte)
{
    call_reader_enter(reader, BETWEEN_VALUES);
    if (json_scan_is_space(byte))
        return JSON_SCAN_MORE;
    if (byte == ',' || byte == ':')
        return pass_on(reader, byte == ',' ? STR(", ") : STR(": "));
    if (byte == '"')
        reader->state = JSON_STRING;
    if (byte != '\0' && strchr("{}[]\"", byte))
        return pass_on(reader, (struct str){&byte, 1});
    reader->state = byte == QUOTE.data[0] ? OPENING_QUOTE : WORD;
    reader->start--;
    return json_scan_awaits_key(&reader->scan) || json_scan_awaits_value(&reader->scan)
               ? JSON_SCAN_MORE
               : JSON_SCAN_BROKEN;
}

static enum json_scan_step read_name(struct call_reader *reader, char byte)
{
    struct str text = call_reader_in_hand(reader);
    if (byte != '{')
        return call_reader_may_be_name(reader) ? JSON_SCAN_MORE : JSON_SCAN_BROKEN;
    return call_reader_set_name(reader, str_take(text, text.length - 1))
               ? read_between_values(reader, byte)
               : JSON_SCAN_BROKEN;
}

static enum json_scan_step pass_quote(struct call_reader *reader, enum state next)
{
    call_reader_enter(reader, next);
    return pass_on(reader, STR("\""));
}

static enum json_scan_step read_string(struct call_reader *reader)
{
    for (; !str_starts_with(QUOTE, call_reader_in_hand(reader)); reader->start++)
        call_reader_add_to_string(reader, str_take(call_reader_in_hand(reader), 1));
    return str_equal(call_reader_in_hand(reader), QUOTE) ? pass_quote(reader, BETWEEN_VALUES)
                                                         : JSON_SCAN_MORE;
}

static enum json_scan_step read_word(struct call_reader *reader, char byte)
{
    bool is_key = json_scan_awaits_key(&reader->scan);
    if (byte == '\0' || !strchr(is_key ? ":,{}[]<\"" : ",{}[]<\"", byte))
        return JSON_SCAN_MORE;
    if (is_key ? byte != ':' : !strchr(",}]", byte))
        return JSON_SCAN_BROKEN;
    struct str text = call_reader_in_hand(reader);
    text = json_scan_trim(str_take(text, text.length - 1));
    if (!is_key && call_reader_scan_whole(call_reader_json_word(text), NULL)) {
        pass_on(reader, call_reader_json_word(text));
    } else {
        pass_on(reader, STR("\""));
        call_reader_add_to_string(reader, text);
        pass_on(reader, STR("\""));
    }
    return read_between_values(reader, byte);
}

enum json_scan_step call_read_gemma(struct call_reader *reader, char byte)
{
    enum json_scan_step step;
    switch (reader->state) {
    case BEFORE_NAME:
        return read_lead(reader, byte);
    case NAME:
        return read_name(reader, byte);
    case OPENING_QUOTE:
        if (str_equal(call_reader_in_hand(reader), QUOTE))
            return pass_quote(reader, STRING);
        return str_starts_with(QUOTE, call_reader_in_hand(reader)) ? JSON_SCAN_MORE
                                                                   : JSON_SCAN_BROKEN;
    case STRING:
        return read_string(reader);
    case JSON_STRING:
        step = pass_on(reader, (struct str){&byte, 1});
        if (byte == '"' && !json_scan_in_string(&reader->scan))
            reader->state = BETWEEN_VALUES;
        return step;
    case WORD:
        return read_word(reader, byte);
    default:
        return read_between_values(reader, byte);
    }
}
