#include "common/http/reader.h"

#include <strings.h>

/* Few enough that no length can overflow. */
#define MAX_LENGTH_DIGITS 15
#define BLOCK_BYTES 16
/* The server's own limit leaves out what stands between the names and values. */
#define MAX_REQUEST_LINE_BYTES (2 * HTTP_MAX_HEAD_BYTES)

static bool refuse(struct http_reader *reader, const char *fault)
{
    reader->stage = HTTP_MALFORMED;
    reader->fault = fault;
    return false;
}

/* For framing that has one meaning, but that something on the way may have given another. */
static bool doubt(struct http_reader *reader, const char *fault)
{
    reader->closes = true;
    return !reader->reads_request || refuse(reader, fault);
}

static bool is_word(struct str text, struct str word)
{
    return text.length == word.length && strncasecmp(text.data, word.data, word.length) == 0;
}

static bool is_token(struct str text)
{
    /* The space and the delimiters of RFC 9110, section 5.6.2. */
    static const bool delimits[UINT8_MAX + 1] = {
        [' '] = true, ['"'] = true, ['('] = true,  [')'] = true, [','] = true, ['/'] = true,
        [':'] = true, [';'] = true, ['<'] = true,  ['='] = true, ['>'] = true, ['?'] = true,
        ['@'] = true, ['['] = true, ['\\'] = true, [']'] = true, ['{'] = true, ['}'] = true,
    };
    for (size_t i = 0; i < text.length; i++) {
        uint8_t byte = (uint8_t)text.data[i];
        if (byte < ' ' || byte > '~' || delimits[byte])
            return false;
    }
    return text.length > 0;
}

static bool is_control(char byte)
{
    return (((uint8_t)byte < ' ') & (byte != '\t')) | (byte == 0x7F);
}

/* Every byte of every head comes this way, and compilers vectorise a loop of a fixed length. */
static bool has_control_character(struct str line)
{
    char padded[BLOCK_BYTES];
    if (line.length < BLOCK_BYTES) {
        memset(padded, ' ', BLOCK_BYTES);
        memcpy(padded, line.data, line.length);
        line = (struct str){padded, BLOCK_BYTES};
    }
    uint8_t found = 0;
    for (size_t start = 0; start < line.length; start += BLOCK_BYTES) {
        /* The last block may overlap the one before it. */
        const char *block = line.data + MIN_OF(start, line.length - BLOCK_BYTES);
        for (size_t i = 0; i < BLOCK_BYTES; i++)
            found |= is_control(block[i]);
    }
    return found;
}

static bool read_number(struct str text, unsigned base, uint64_t *number)
{
    *number = 0;
    while (text.length > 1 && text.data[0] == '0')
        text = str_skip(text, 1);
    for (size_t i = 0; i < text.length; i++) {
        unsigned byte = (unsigned char)text.data[i], letter = (byte | 0x20) - 'a';
        unsigned digit = byte - '0' < 10 ? byte - '0' : letter < 6 ? letter + 10 : base;
        if (digit >= base)
            return false;
        *number = *number * base + digit;
    }
    return text.length > 0 && text.length <= MAX_LENGTH_DIGITS;
}

static bool start_fields(struct http_reader *reader, struct str version)
{
    reader->is_old = str_equal(version, STR("HTTP/1.0"));
    reader->closes |= reader->is_old;
    reader->is_sized = reader->is_chunked = false;
    reader->stage = HTTP_FIELD_LINE;
    return reader->is_old || str_equal(version, STR("HTTP/1.1")) ||
           refuse(reader, "a first line that is not HTTP/1.1");
}

static bool take_request_line(struct http_reader *reader, struct str line)
{
    /* Some clients send an empty line after a body. */
    if (line.length == 0)
        return true;
    struct str method = str_split(&line, ' '), target = str_split(&line, ' ');
    bool is_valid =
        is_token(method) && target.length > 0 && !memchr(target.data, '\t', target.length);
    return start_fields(reader, is_valid ? line : STR(""));
}

static bool take_status_line(struct http_reader *reader, struct str line)
{
    struct str version = str_split(&line, ' '), code = str_split(&line, ' ');
    uint64_t status;
    bool is_valid = code.length == 3 && read_number(code, 10, &status) && status >= 100;
    reader->pending_status = is_valid ? (int)status : 0;
    return start_fields(reader, is_valid ? version : STR(""));
}

/* Leaves the field's value in `line`. */
static bool take_name(struct http_reader *reader, struct str *line, struct str *name)
{
    if (line->data[0] == ' ' || line->data[0] == '\t')
        return refuse(reader, "a folded header");
    size_t length = line->length;
    *name = str_split(line, ':');
    if (name->length < length && is_token(*name))
        return true;
    return refuse(reader, name->length < length && str_trim(*name).length < name->length
                              ? "white space before a header's colon"
                              : "a header line that is not NAME: VALUE");
}

static bool take_field(struct http_reader *reader, struct str line)
{
    struct str name;
    if (!take_name(reader, &line, &name))
        return false;
    if (is_word(name, STR("content-length"))) {
        uint64_t length;
        if (!read_number(str_trim(line), 10, &length))
            return refuse(reader, "a bad content-length");
        if (reader->is_sized && length != reader->bytes_left)
            return refuse(reader, "two different content-lengths");
        reader->is_sized = true;
        reader->bytes_left = length;
    } else if (is_word(name, STR("transfer-encoding"))) {
        if (reader->is_chunked || !is_word(str_trim(line), STR("chunked")))
            return refuse(reader, "a transfer-encoding other than a single chunked");
        reader->is_chunked = true;
    } else if (reader->reads_request && is_word(name, STR("host"))) {
        if (reader->has_host)
            return refuse(reader, "two host headers");
        reader->has_host = true;
    } else if (is_word(name, STR("connection"))) {
        while (line.length > 0)
            reader->closes |= is_word(str_trim(str_split(&line, ',')), STR("close"));
    }
    return true;
}

static bool end_head(struct http_reader *reader)
{
    int status = reader->pending_status;
    if (status == 101)
        return refuse(reader, "a switch to another protocol");
    if (!reader->reads_request && status < 200) {
        if (reader->head)
            buffer_truncate(reader->head, 0);
        reader->stage = HTTP_START_LINE;
        return true;
    }
    if (reader->is_chunked &&
        ((reader->is_sized && !doubt(reader, "both content-length and transfer-encoding")) ||
         (reader->is_old && !doubt(reader, "a transfer-encoding, which HTTP/1.0 lacks"))))
        return false;
    reader->has_head = true;
    reader->status = status;
    reader->line_bytes = 0;
    if (reader->answers_head || status == 204 || status == 304)
        reader->stage = HTTP_WHOLE;
    else if (reader->is_chunked)
        reader->stage = HTTP_CHUNK_SIZE;
    else if (reader->is_sized || reader->reads_request)
        reader->stage = reader->bytes_left > 0 ? HTTP_SIZED_BODY : HTTP_WHOLE;
    else
        reader->stage = HTTP_OPEN_BODY;
    reader->closes |= reader->stage == HTTP_OPEN_BODY;
    return true;
}

/* Some readers would let an open quote run on past the end of the line. */
static bool has_open_quote(struct str extensions)
{
    bool is_open = false;
    for (size_t i = 0; i < extensions.length; i++) {
        if (extensions.data[i] == '"')
            is_open = !is_open;
        else if (is_open && extensions.data[i] == '\\')
            i++;
    }
    return is_open;
}

static bool take_chunk_size(struct http_reader *reader, struct str line)
{
    size_t length = line.length;
    struct str padded = str_split(&line, ';'), digits = str_trim(padded);
    if (!read_number(digits, 16, &reader->bytes_left) || has_open_quote(line))
        return refuse(reader, "a chunked body with a bad chunk size line");
    /* White space may stand only before an extension. */
    if ((digits.data != padded.data || (padded.length == length && digits.length < length)) &&
        !doubt(reader, "white space around a chunk size"))
        return false;
    reader->stage = reader->bytes_left > 0 ? HTTP_CHUNK : HTTP_TRAILER_LINE;
    return true;
}

/* `line` has its line feed. */
static bool take_line(struct http_reader *reader, struct str line)
{
    if (reader->head && reader->stage <= HTTP_FIELD_LINE)
        buffer_append(reader->head, line);
    bool has_return = str_ends_with(line, STR("\r\n"));
    line.length -= has_return ? 2 : 1;
    if (!has_return && !doubt(reader, "a line that ends in a bare LF"))
        return false;
    if (has_control_character(line))
        return refuse(reader, "a bare CR or another control character in a line");

    struct str name;
    switch (reader->stage) {
    case HTTP_START_LINE:
        return reader->reads_request ? take_request_line(reader, line)
                                     : take_status_line(reader, line);
    case HTTP_FIELD_LINE:
        return line.length > 0 ? take_field(reader, line) : end_head(reader);
    case HTTP_CHUNK_SIZE:
        return take_chunk_size(reader, line);
    case HTTP_CHUNK_END:
        reader->stage = HTTP_CHUNK_SIZE;
        return line.length == 0 || refuse(reader, "a chunk that is longer than its size");
    default:
        reader->stage = line.length > 0 ? HTTP_TRAILER_LINE : HTTP_WHOLE;
        return line.length == 0 || take_name(reader, &line, &name);
    }
}

static void gather_line(struct http_reader *reader, struct str *input)
{
    const char *end = memchr(input->data, '\n', input->length);
    struct str part = str_take(*input, end ? (size_t)(end - input->data) + 1 : input->length);
    reader->line_bytes += part.length;
    if (reader->line_bytes >
        (reader->reads_request ? MAX_REQUEST_LINE_BYTES : HTTP_MAX_HEAD_BYTES)) {
        reader->is_too_large = true;
        refuse(reader,
               reader->has_head ? "chunk lines that are too large" : "headers that are too large");
    } else if (end && reader->line.length == 0) {
        take_line(reader, part);
    } else {
        buffer_append(&reader->line, part);
        if (end) {
            take_line(reader, buffer_str(&reader->line));
            buffer_free(&reader->line);
        }
    }
    if (reader->stage != HTTP_MALFORMED)
        *input = str_skip(*input, part.length);
}

static struct str take_body(struct http_reader *reader, struct str *input)
{
    struct str piece = *input;
    if (reader->stage != HTTP_OPEN_BODY) {
        piece.length = MIN_OF(piece.length, reader->bytes_left);
        reader->bytes_left -= piece.length;
        if (reader->bytes_left == 0)
            reader->stage = reader->stage == HTTP_CHUNK ? HTTP_CHUNK_END : HTTP_WHOLE;
    }
    reader->line_bytes = 0;
    *input = str_skip(*input, piece.length);
    return piece;
}

struct str http_reader_take(struct http_reader *reader, struct str *input)
{
    while (input->length > 0 && reader->stage < HTTP_WHOLE) {
        enum http_stage stage = reader->stage;
        if (stage == HTTP_CHUNK || stage == HTTP_SIZED_BODY || stage == HTTP_OPEN_BODY)
            return take_body(reader, input);
        gather_line(reader, input);
    }
    return (struct str){0};
}

void http_reader_free(struct http_reader *reader)
{
    buffer_free(&reader->line);
}
