/* A client's Last-Event-ID, or a router's header for a stream. Each has only one spelling. */
#include "common/wire/event_id.h"
#include "tests/fuzz/support/fuzz.h"

void fuzz_one(struct str input)
{
    struct wire_envelope envelope = {.tokens = (struct wire_token[3]){{0}}, .token_count = 3};
    struct event_id id;
    if (event_id_read(input, &id)) {
        struct buffer written = {0};
        event_id_write(&written, &id);
        assert(str_equal(buffer_str(&written), input));
        buffer_free(&written);
        (void)event_id_fits(&id, &envelope);
    }

    struct error error = {0};
    char text[WIRE_STREAM_TEXT_SIZE];
    if (wire_stream_header_read(input, &envelope, &error))
        assert(str_equal(wire_stream_header_format(&envelope, text), input));
    else
        fuzz_check_error(&error);

    if (!wire_room_header_read(input, &envelope, &error))
        fuzz_check_error(&error);
    else if (envelope.room > 0)
        assert(str_equal(wire_room_header_format(&envelope, text), input));
}
