/*
 * Gemma 4's calls: call:NAME{city:<|"|>Oslo<|"|>,days:[1,2]}.
 *
 * The arguments are translated piece by piece, and the JSON that comes of them is scanned, so the
 * scanner keeps track of their structure. A bare value that is no JSON is a string.
 *
 * The models often leave out a string's opening quote, and also fall back on the quotes of JSON and
 * of Python.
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
    PYTHON_STRING,
    WORD,
    UNQUOTED, /* a bare value that is no JSON, and all that follows until a quote shows its end */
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
    reader->state = byte == QUOTE.data[0] ? OPENING_QUOTE : byte == '\'' ? PYTHON_STRING : WORD;
    reader->start--;
    return json_scan_awaits_key(&reader->scan) || json_scan_awaits_value(&reader->scan)
               ? JSON_SCAN_MORE
               : JSON_SCAN_BROKEN;
}

static enum json_scan_step read_name(struct call_reader *reader, char byte)
{
    struct str text = call_reader_in_hand(reader);
    if (byte != '{' && call_reader_may_be_name(reader))
        return JSON_SCAN_MORE;
    if (byte != '{' && byte != '(')
        return JSON_SCAN_BROKEN;
    reader->has_parentheses = byte == '(';
    return call_reader_set_name(reader, str_take(text, text.length - 1))
               ? read_between_values(reader, '{')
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

static void pass_string(struct call_reader *reader, struct str text)
{
    pass_on(reader, STR("\""));
    call_reader_add_to_string(reader, text);
    pass_on(reader, STR("\""));
}

static bool pass_literal(struct call_reader *reader, struct str text)
{
    struct buffer json = {0};
    bool is_literal = call_reader_read_literal(text, &json);
    if (is_literal)
        pass_on(reader, buffer_str(&json));
    buffer_free(&json);
    return is_literal;
}

static enum json_scan_step read_python_string(struct call_reader *reader, char byte)
{
    struct str text = call_reader_in_hand(reader);
    size_t backslashes = 0;
    while (byte == '\'' && text.data[text.length - 2 - backslashes] == '\\')
        backslashes++;
    if (byte != '\'' || backslashes % 2 == 1)
        return JSON_SCAN_MORE;
    return pass_literal(reader, text) ? call_reader_enter(reader, BETWEEN_VALUES)
                                      : JSON_SCAN_BROKEN;
}

/* No quote has closed the text in hand, so it is bare words with punctuation between them. */
static enum json_scan_step read_again_as_words(struct call_reader *reader)
{
    size_t length = reader->text.length;
    enum json_scan_step step = JSON_SCAN_MORE;
    reader->state = WORD;
    reader->is_rereading = true;
    for (size_t at = reader->start; at < length && step == JSON_SCAN_MORE; at++) {
        reader->text.length = at + 1;
        step = call_read_gemma(reader, reader->text.data[at]);
    }
    reader->text.length = length;
    reader->is_rereading = false;
    return step;
}

static bool may_precede_value(struct str text)
{
    static const char marks[] = {':', ',', '[', '{'};
    text = json_scan_trim(text);
    return text.length > 0 && memchr(marks, text.data[text.length - 1], sizeof(marks));
}

static enum json_scan_step read_unquoted(struct call_reader *reader, char byte)
{
    struct str text = call_reader_in_hand(reader);
    bool is_gemmas = str_ends_with(text, QUOTE);
    struct str before = str_take(text, text.length - (is_gemmas ? QUOTE.length : 1));
    if ((is_gemmas || byte == '"' || byte == '\'') && may_precede_value(before))
        return read_again_as_words(reader);
    if (is_gemmas) {
        pass_string(reader, before);
        return call_reader_enter(reader, BETWEEN_VALUES);
    }
    reader->open_brackets += byte == '{' || byte == '[';
    if ((byte == '}' || byte == ']') && reader->open_brackets-- == 0)
        return read_again_as_words(reader);
    return JSON_SCAN_MORE;
}

static enum json_scan_step begin_unquoted(struct call_reader *reader, char byte)
{
    if (reader->is_rereading || reader->has_parentheses || json_scan_awaits_key(&reader->scan))
        return JSON_SCAN_BROKEN;
    reader->state = UNQUOTED;
    reader->open_brackets = 0;
    return read_unquoted(reader, byte);
}

static enum json_scan_step read_word(struct call_reader *reader, char byte)
{
    bool is_key = json_scan_awaits_key(&reader->scan);
    if (byte == '\0' || !strchr(is_key ? ":,{}[]<\"" : ",{}[]<\"", byte))
        return JSON_SCAN_MORE;
    if (is_key ? byte != ':' : !strchr(",}]", byte))
        return begin_unquoted(reader, byte);
    struct str text = call_reader_in_hand(reader);
    text = json_scan_trim(str_take(text, text.length - 1));
    if (is_key || !pass_literal(reader, text)) {
        if (!is_key && (reader->has_parentheses || (byte == ',' && !reader->is_rereading)))
            return begin_unquoted(reader, byte);
        pass_string(reader, text);
    }
    return read_between_values(reader, byte);
}

/* What a byte of call:NAME(a=1) stands for. */
static char as_in_braces(const struct call_reader *reader, char byte)
{
    if (reader->scan.depth != 1 || (reader->state != BETWEEN_VALUES && reader->state != WORD))
        return byte;
    if (byte == '=' && (reader->state != WORD || json_scan_awaits_key(&reader->scan)))
        return ':';
    return (char)(byte == ')' ? '}' : byte);
}

enum json_scan_step call_read_gemma(struct call_reader *reader, char byte)
{
    enum json_scan_step step;
    if (reader->has_parentheses)
        byte = as_in_braces(reader, byte);
    switch (reader->state) {
    case BEFORE_NAME:
        return read_lead(reader, byte);
    case NAME:
        return read_name(reader, byte);
    case OPENING_QUOTE:
        if (str_equal(call_reader_in_hand(reader), QUOTE))
            return pass_quote(reader, STRING);
        return str_starts_with(QUOTE, call_reader_in_hand(reader)) ? JSON_SCAN_MORE
                                                                   : begin_unquoted(reader, byte);
    case STRING:
        return read_string(reader);
    case JSON_STRING:
        step = pass_on(reader, (struct str){&byte, 1});
        if (byte == '"' && !json_scan_in_string(&reader->scan))
            reader->state = BETWEEN_VALUES;
        return step;
    case PYTHON_STRING:
        return read_python_string(reader, byte);
    case WORD:
        return read_word(reader, byte);
    case UNQUOTED:
        return read_unquoted(reader, byte);
    default:
        return read_between_values(reader, byte);
    }
}
