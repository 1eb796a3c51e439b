/*
 * Takes an HTTP/1.1 message apart as it arrives, with no I/O. A zeroed struct awaits a response.
 *
 * It refuses framing that two programs could read in two ways (RFC 9112, section 11). Where the RFC
 * gives such framing one meaning, as it does a bare LF, a response is read so and `closes` is set.
 */
#pragma once

#include "common/base/buffer.h"

#define HTTP_MAX_HEAD_BYTES (64 * KIB)

enum http_stage {
    HTTP_START_LINE,
    HTTP_FIELD_LINE,
    HTTP_SIZED_BODY,
    HTTP_OPEN_BODY, /* it ends with the connection */
    HTTP_CHUNK_SIZE,
    HTTP_CHUNK,
    HTTP_CHUNK_END,
    HTTP_TRAILER_LINE,
    HTTP_WHOLE,
    HTTP_MALFORMED,
};

struct http_reader {
    bool reads_request;  /* set it to read a request */
    bool answers_head;   /* set it for a HEAD request, whose response has no body */
    struct buffer *head; /* set it to collect the lines of the head */

    enum http_stage stage;
    bool has_head;     /* all of it */
    int status;        /* a response's; 0 until the whole head is there */
    bool closes;       /* the connection cannot carry another request */
    const char *fault; /* with HTTP_MALFORMED: what the message has, such as "a folded header" */
    bool is_too_large; /* that fault is the size of its lines */

    /* Private. */
    int pending_status;
    bool is_old, has_host, is_sized, is_chunked;
    uint64_t bytes_left; /* of the body or the chunk */
    size_t line_bytes;   /* in all lines since the last byte of the body */
    struct buffer line;  /* the start of one that has not ended */
};

/*
 * Moves `input` past the next piece of the body and returns that piece, which points into it. It
 * is empty only if the input is used up, or the stage is HTTP_WHOLE or HTTP_MALFORMED. After
 * a fault, `input` starts with the part that it held of the line at fault.
 */
struct str http_reader_take(struct http_reader *reader, struct str *input);
void http_reader_free(struct http_reader *reader);
