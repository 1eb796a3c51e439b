/* A response, and a request too, must read the same whole as it does a byte at a time. */
#include "common/http/reader.h"
#include "tests/fuzz/support/fuzz.h"

struct reading {
    struct http_reader reader;
    struct buffer head, body;
};

static void read_in_pieces(struct reading *reading, struct str text, size_t piece_bytes)
{
    struct http_reader *reader = &reading->reader;
    reader->head = &reading->head;
    for (; text.length > 0; text = str_skip(text, piece_bytes)) {
        struct str input = str_take(text, piece_bytes);
        for (struct str piece; (piece = http_reader_take(reader, &input)).length > 0;)
            buffer_append(&reading->body, piece);
        assert(input.length == 0 || reader->stage >= HTTP_WHOLE);
    }
    assert((reader->stage == HTTP_MALFORMED) == (reader->fault != NULL));
    assert(reader->has_head || (reader->stage != HTTP_WHOLE && reading->body.length == 0));
    assert(reader->reads_request || reader->has_head == (reader->status >= 200));
    assert(reading->head.length <= (reader->reads_request ? 2 : 1) * HTTP_MAX_HEAD_BYTES);
}

static void compare(struct str input, bool as_request)
{
    struct reading readings[2] = {0}, *whole = &readings[0], *split = &readings[1];
    whole->reader.reads_request = split->reader.reads_request = as_request;
    read_in_pieces(whole, input, input.length);
    read_in_pieces(split, input, 1);
    assert(whole->reader.stage == split->reader.stage);
    assert(whole->reader.status == split->reader.status);
    assert(whole->reader.closes == split->reader.closes);
    assert(str_equal(buffer_str(&whole->head), buffer_str(&split->head)));
    assert(str_equal(buffer_str(&whole->body), buffer_str(&split->body)));
    for (size_t i = 0; i < COUNT_OF(readings); i++) {
        http_reader_free(&readings[i].reader);
        buffer_free(&readings[i].head);
        buffer_free(&readings[i].body);
    }
}

void fuzz_one(struct str input)
{
    compare(input, false);
    compare(input, true);
}
