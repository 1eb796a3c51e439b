#include "worker/text/reply/call_reader.h"

enum json_scan_step call_reader_take(struct call_reader *reader, char byte)
{
    buffer_append_byte(&reader->text, byte);
    enum json_scan_step step = reader->read(reader, byte);
    if (step == JSON_SCAN_BROKEN)
        buffer_truncate(&reader->text, reader->text.length - 1);
    return step;
}

bool call_reader_has_call(const struct call_reader *reader)
{
    return reader->name && reader->arguments.length > 0;
}

void call_reader_free(struct call_reader *reader)
{
    buffer_free(&reader->text);
    buffer_free(&reader->arguments);
    *reader = (struct call_reader){0};
}

enum json_scan_step call_read_arguments(struct call_reader *reader, char byte)
{
    if (reader->arguments.length == 0 && byte != '{')
        return json_scan_is_space(byte) ? JSON_SCAN_MORE : JSON_SCAN_BROKEN;
    return call_reader_scan(&reader->scan, byte, &reader->arguments);
}

struct str call_reader_in_hand(const struct call_reader *reader)
{
    return str_skip(buffer_str(&reader->text), reader->start);
}

enum json_scan_step call_reader_enter(struct call_reader *reader, int state)
{
    reader->state = state;
    reader->start = reader->text.length;
    return JSON_SCAN_MORE;
}

bool call_reader_set_name(struct call_reader *reader, struct str name)
{
    for (size_t i = 0; i < reader->targets->count; i++) {
        if (str_equal(reader->targets->names[i], name))
            reader->name = &reader->targets->names[i];
    }
    return reader->name;
}

bool call_reader_may_be_name(const struct call_reader *reader)
{
    for (size_t i = 0; i < reader->targets->count; i++) {
        if (str_starts_with(reader->targets->names[i], call_reader_in_hand(reader)))
            return true;
    }
    return false;
}

enum json_scan_step call_reader_scan(struct json_scan *scan, char byte, struct buffer *out)
{
    struct str escape = byte == '\n' ? STR("\\n") : byte == '\r' ? STR("\\r") : STR("\\t");
    bool needs_escape = byte != ' ' && json_scan_is_space(byte) && json_scan_in_string(scan);
    enum json_scan_step step = needs_escape ? JSON_SCAN_MORE : json_scan_byte(scan, byte);
    if (out && step != JSON_SCAN_BROKEN)
        buffer_append(out, needs_escape ? escape : (struct str){&byte, 1});
    return step;
}

bool call_reader_scan_whole(struct str text, struct buffer *out)
{
    struct json_scan scan = {0};
    enum json_scan_step step = JSON_SCAN_MORE;
    for (; step == JSON_SCAN_MORE && text.length > 0; text = str_skip(text, 1))
        step = call_reader_scan(&scan, text.data[0], out);
    if (step == JSON_SCAN_MORE)
        return json_scan_ends_before(&scan, ' ');
    return step == JSON_SCAN_DONE && text.length == 0;
}

/* Byte by byte, since the text may end inside a character. */
void call_reader_add_to_string(struct call_reader *reader, struct str text)
{
    static const char meanings[] = "\"\\\n\r\t";
    static const char letters[] = "\"\\nrt";
    for (size_t i = 0; i < text.length; i++) {
        const char *meaning = memchr(meanings, text.data[i], sizeof(meanings) - 1);
        if (meaning)
            buffer_append(&reader->arguments,
                          (struct str){(char[]){'\\', letters[meaning - meanings]}, 2});
        else if ((uint8_t)text.data[i] < ' ')
            buffer_format(&reader->arguments, "\\u%04x", (uint8_t)text.data[i]);
        else
            buffer_append_byte(&reader->arguments, text.data[i]);
    }
}

/* The start of `*text` in JSON's spelling. `*quote` is that of the string which is open, or 0. */
static struct str take_python(struct str *text, char *quote)
{
    static const struct {
        bool is_quoted;
        const char *python;
        const char *json;
    } spellings[] = {
        {false, "True", "true"}, {false, "False", "false"}, {false, "None", "null"},
        {true, "\\'", "'"},      {true, "\\x", "\\u00"},    {true, "\"", "\\\""},
    };
    struct str rest = *text;
    struct str piece = str_take(rest, rest.data[0] == '\\' ? 2 : 1);
    *text = str_skip(rest, piece.length);
    if (*quote ? rest.data[0] == *quote : rest.data[0] == '\'' || rest.data[0] == '"') {
        *quote = (char)(*quote ? 0 : rest.data[0]);
        return STR("\"");
    }
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        struct str python = str_from(spellings[i].python);
        if (spellings[i].is_quoted == (*quote != 0) && str_starts_with(rest, python)) {
            *text = str_skip(rest, python.length);
            return str_from(spellings[i].json);
        }
    }
    return piece;
}

bool call_reader_read_literal(struct str text, struct buffer *json)
{
    char quote = 0;
    while (text.length > 0)
        buffer_append(json, take_python(&text, &quote));
    return call_reader_scan_whole(buffer_str(json), NULL);
}
