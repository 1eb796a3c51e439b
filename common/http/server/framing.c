/*
 * h2o accepts framing that a proxy in front may read in another way, which would let one client put
 * a request into another's connection. So a strict reader sees each byte first. At a fault the
 * input is cut short: h2o answers the requests before it, and then waits for the rest of this one,
 * which intake.c refuses.
 */
#include "common/http/server/private.h"

void http_framing_check(struct http_connection *connection, size_t count)
{
    h2o_buffer_t *input = connection->socket->input;
    struct http_reader *reader = &connection->framing;
    if (count == 0)
        return;
    struct str unread = {input->bytes + input->size - count, count};
    while (unread.length > 0 && reader->stage != HTTP_MALFORMED) {
        http_reader_take(reader, &unread);
        if (reader->stage == HTTP_WHOLE)
            *reader = (struct http_reader){.reads_request = true};
    }
    input->size -= unread.length;
}
