#include "common/http/reader.h"

#include "tests/support/unit.h"

#define OK "HTTP/1.1 200 OK\r\n"
#define CHUNKED OK "Transfer-Encoding: chunked\r\n\r\n"
#define POST "POST / HTTP/1.1\r\nHost: a\r\n"
#define POST_CHUNKED POST "Transfer-Encoding: chunked\r\n\r\n"

struct reading {
    struct http_reader reader;
    struct buffer head, body;
    size_t left_over;
};

static void read_in_pieces(struct reading *reading, struct str text, size_t piece_bytes)
{
    reading->reader.head = &reading->head;
    while (text.length > 0) {
        struct str input = str_take(text, piece_bytes);
        text = str_skip(text, piece_bytes);
        for (struct str piece; (piece = http_reader_take(&reading->reader, &input)).length > 0;)
            buffer_append(&reading->body, piece);
        reading->left_over += input.length;
    }
}

static void release(struct reading *reading)
{
    http_reader_free(&reading->reader);
    buffer_free(&reading->head);
    buffer_free(&reading->body);
}

TEST(a_response_reads_the_same_however_it_is_split)
{
    static const struct {
        const char *text, *body;
        int status;
        bool closes;
    } cases[] = {
        {OK "content-LENGTH:  5 \r\n\r\nhello", "hello", 200, false},
        {OK "Content-Length: 2\r\nContent-Length: 2\r\n\r\nhi", "hi", 200, false},
        {OK "Content-Length: 0\r\nConnection: Upgrade, Close\r\n\r\n", "", 200, true},
        {"HTTP/1.0 404\nContent-Length: 2\n\nno", "no", 404, true},
        {OK "A: b\nContent-Length: 2\r\n\r\nno", "no", 200, true},
        {CHUNKED "1 \r\nx\r\n0\r\n\r\n", "x", 200, true},
        {"HTTP/1.1 204 No Content\r\n\r\n", "", 204, false},
        {"HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n", "", 304, false},
        {"HTTP/1.1 103 Hints\r\nContent-Length: 9\r\n\r\n" OK "Content-Length: 1\r\n\r\nx", "x",
         200, false},
        {CHUNKED "2\r\n\r\n\r\nA;name=value\r\n0123456789\r\n00\r\n\r\n", "\r\n0123456789", 200,
         false},
        {CHUNKED "1\r\nx\r\n0\r\nContent-Length: junk\r\n\r\n", "x", 200, false},
        {OK "Content-Length: 99\r\nTransfer-Encoding: Chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n", "x", 200,
         true},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buffer text = {0};
        buffer_format(&text, "%sNEXT", cases[i].text);
        for (size_t piece_bytes = 1; piece_bytes <= text.length; piece_bytes++) {
            struct reading reading = {0};
            read_in_pieces(&reading, buffer_str(&text), piece_bytes);
            assert_int_equal(reading.reader.stage, HTTP_WHOLE);
            assert_int_equal(reading.reader.status, cases[i].status);
            assert_int_equal(reading.reader.closes, cases[i].closes);
            assert_str_equal(buffer_str(&reading.body), cases[i].body);
            assert_int_equal(reading.left_over, strlen("NEXT"));
            release(&reading);
        }
        for (size_t length = 0; length < strlen(cases[i].text); length++) {
            struct reading reading = {0};
            read_in_pieces(&reading, (struct str){cases[i].text, length}, SIZE_MAX);
            assert_true(reading.reader.stage < HTTP_WHOLE);
            release(&reading);
        }
        buffer_free(&text);
    }
}

TEST(the_head_is_the_final_one_without_trailers)
{
    struct reading reading = {0};
    read_in_pieces(&reading, STR("HTTP/1.1 100 Continue\r\n\r\n" CHUNKED "0\r\nA: b\r\n\r\n"), 3);
    assert_str_equal(buffer_str(&reading.head), CHUNKED);
    release(&reading);
}

TEST(a_body_with_no_length_lasts_until_the_connection_ends)
{
    struct reading reading = {0};
    read_in_pieces(&reading, STR(OK "\r\nall\r\n0\r\n\r\nof it"), 4);
    assert_int_equal(reading.reader.stage, HTTP_OPEN_BODY);
    assert_true(reading.reader.closes);
    assert_str_equal(buffer_str(&reading.body), "all\r\n0\r\n\r\nof it");
    release(&reading);
}

TEST(a_malformed_response_is_refused_with_its_cause)
{
    static const char *const cases[][2] = {
        {"SSH-2.0-OpenSSH\r\n", "not HTTP/1.1"},
        {"\r\n", "not HTTP/1.1"},
        {"HTTP/1.1 2000 OK\r\n", "not HTTP/1.1"},
        {"HTTP/1.1 099 OK\r\n", "not HTTP/1.1"},
        {"HTTP/1.1 101 Switching\r\n\r\n", "another protocol"},
        {OK "Content-Length: -1\r\n", "content-length"},
        {OK "Content-Length: 1f\r\n", "content-length"},
        {OK "Content-Length:\r\n", "content-length"},
        {OK "Content-Length: 18446744073709551617\r\n", "content-length"},
        {OK "Content-Length: 1\r\nContent-Length: 2\r\n", "content-length"},
        {OK "Content-Length : 1\r\n", "before a header's colon"},
        {OK "A: b\r\n Content-Length: 1\r\n", "folded"},
        {OK "A: b\rContent-Length: 1\r\n", "bare CR"},
        {OK "Content-Length 1\r\n", "NAME: VALUE"},
        {OK "Transfer-Encoding: gzip, chunked\r\n", "transfer-encoding"},
        {CHUNKED "\r\n", "chunk size"},
        {CHUNKED "0x1\r\n", "chunk size"},
        {CHUNKED "10000000000000001\r\n", "chunk size"},
        {CHUNKED "1\r\nxy\r\n", "longer than its size"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct reading reading = {0};
        read_in_pieces(&reading, str_from(cases[i][0]), 5);
        assert_int_equal(reading.reader.stage, HTTP_MALFORMED);
        assert_contains(reading.reader.fault, cases[i][1]);
        release(&reading);
    }
}

TEST(a_request_ends_where_its_framing_says)
{
    static const char *const cases[][2] = {
        {"GET / HTTP/1.0\r\n\r\n", ""},
        {"\r\nM-SEARCH /\xC3\xA9 HTTP/1.1\r\nHost: a\r\nX_Y.z:\r\nA:\tb\xFF \r\n\r\n", ""},
        {POST "Content-Length: 0000000000000002\r\ncontent-length: 2\r\n\r\n\n\r", "\n\r"},
        {POST_CHUNKED "1 ; a=\"\\\";\"\r\n\n\r\n000\r\nA: b\r\n\r\n", "\n"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buffer text = {0};
        buffer_format(&text, "%sNEXT", cases[i][0]);
        for (size_t piece_bytes = 1; piece_bytes <= text.length; piece_bytes++) {
            struct reading reading = {.reader.reads_request = true};
            read_in_pieces(&reading, buffer_str(&text), piece_bytes);
            assert_int_equal(reading.reader.stage, HTTP_WHOLE);
            assert_str_equal(buffer_str(&reading.body), cases[i][1]);
            assert_int_equal(reading.left_over, strlen("NEXT"));
            release(&reading);
        }
        buffer_free(&text);
    }
}

TEST(an_ambiguous_request_is_refused_at_its_line_however_it_is_split)
{
    static const struct {
        const char *before, *line, *fault;
    } cases[] = {
        {"", "\n", "bare LF"},
        {"", "GET / HTTP/1.1\n", "bare LF"},
        {"", "GET  / HTTP/1.1\r\n", "first line"},
        {"", " / HTTP/1.1\r\n", "first line"},
        {"", "GET /\tHTTP/1.0 HTTP/1.1\r\n", "first line"},
        {"", "PRI * HTTP/2.0\r\n", "first line"},
        {POST, "\n", "bare LF"},
        {POST, "A: b\n", "bare LF"},
        {POST, "A: b\r\r\n", "bare CR"},
        {POST, "Transfer-Encoding: \vchunked\r\n", "control character"},
        {POST, " A: b\r\n", "folded"},
        {POST "A: b\r\n", "\t\r\n", "folded"},
        {POST, "Content-Length\t: 1\r\n", "before a header's colon"},
        {POST, ": b\r\n", "NAME: VALUE"},
        {POST, "A\r\n", "NAME: VALUE"},
        {POST, "Content-Length\xA0: 1\r\n", "NAME: VALUE"},
        {POST, "Content-Length: +1\r\n", "bad content-length"},
        {POST, "Content-Length: 1, 1\r\n", "bad content-length"},
        {POST "Content-Length: 0\r\n", "Content-Length: 1\r\n", "two different"},
        {POST "Content-Length: 0\r\nTransfer-Encoding: chunked\r\n", "\r\n", "both"},
        {POST "Transfer-Encoding: chunked\r\nContent-Length: 5\r\n", "\r\n", "both"},
        {POST, "Transfer-Encoding: identity\r\n", "single chunked"},
        {POST, "Transfer-Encoding: chunked, chunked\r\n", "single chunked"},
        {POST "Transfer-Encoding: chunked\r\n", "Transfer-Encoding: chunked\r\n", "single chunked"},
        {"POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n", "\r\n", "HTTP/1.0"},
        {POST, "host: a\r\n", "two host"},
        {POST_CHUNKED, "1\n", "bare LF"},
        {POST_CHUNKED, "1;a\rb\r\n", "bare CR"},
        {POST_CHUNKED, "1x\r\n", "chunk size"},
        {POST_CHUNKED, "1 1\r\n", "chunk size"},
        {POST_CHUNKED, "1 \r\n", "chunk size"},
        {POST_CHUNKED, " 1;a\r\n", "chunk size"},
        {POST_CHUNKED, "1;a=\"b\\\"\r\n", "chunk size"},
        {POST_CHUNKED "1\r\nx", "\n", "bare LF"},
        {POST_CHUNKED "1\r\nx", "\r\r\n", "bare CR"},
        {POST_CHUNKED "0\r\n", "\n", "bare LF"},
        {POST_CHUNKED "0\r\n", "GET / HTTP/1.1\r\n", "NAME: VALUE"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buffer text = {0};
        buffer_format(&text, "%s%s", cases[i].before, cases[i].line);
        for (size_t piece_bytes = 1; piece_bytes <= text.length; piece_bytes++) {
            struct reading reading = {.reader.reads_request = true};
            read_in_pieces(&reading, buffer_str(&text), piece_bytes);
            assert_int_equal(reading.reader.stage, HTTP_MALFORMED);
            assert_contains(reading.reader.fault, cases[i].fault);
            assert_in_range(reading.left_over, 1, strlen(cases[i].line));
            release(&reading);
        }
        buffer_free(&text);
    }
}

TEST(a_control_character_is_found_anywhere_in_a_line_of_any_length)
{
    for (int length = 1; length <= 50; length++) {
        for (int at = 0; at < length; at++) {
            struct buffer head = {0};
            buffer_format(&head, POST "A:%0*d\r\n\r\n", length, 0);
            head.data[strlen(POST "A:") + (size_t)at] = '\r';
            struct http_reader reader = {.reads_request = true};
            struct str input = buffer_str(&head);
            http_reader_take(&reader, &input);
            assert_int_equal(reader.stage, HTTP_MALFORMED);
            http_reader_free(&reader);
            buffer_free(&head);
        }
    }
}

TEST(lines_are_bounded_except_between_chunks)
{
    static const struct {
        const char *start, *repeated;
        enum http_stage stage;
    } cases[] = {
        {"", "x", HTTP_MALFORMED},
        {"", "HTTP/1.1 100 Continue\r\n\r\n", HTTP_MALFORMED},
        {OK, "A: b\r\n", HTTP_MALFORMED},
        {CHUNKED "0\r\n", "A: b\r\n", HTTP_MALFORMED},
        {CHUNKED, "1\r\nx\r\n", HTTP_CHUNK_SIZE},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct reading reading = {0};
        read_in_pieces(&reading, str_from(cases[i].start), SIZE_MAX);
        for (size_t count = 0; count <= HTTP_MAX_HEAD_BYTES; count++)
            read_in_pieces(&reading, str_from(cases[i].repeated), SIZE_MAX);
        assert_int_equal(reading.reader.stage, cases[i].stage);
        release(&reading);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_response_reads_the_same_however_it_is_split),
        cmocka_unit_test(the_head_is_the_final_one_without_trailers),
        cmocka_unit_test(a_body_with_no_length_lasts_until_the_connection_ends),
        cmocka_unit_test(a_malformed_response_is_refused_with_its_cause),
        cmocka_unit_test(a_request_ends_where_its_framing_says),
        cmocka_unit_test(an_ambiguous_request_is_refused_at_its_line_however_it_is_split),
        cmocka_unit_test(a_control_character_is_found_anywhere_in_a_line_of_any_length),
        cmocka_unit_test(lines_are_bounded_except_between_chunks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
