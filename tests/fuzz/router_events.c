/* Another engine's event stream: what reaches the client must not depend on how it is cut up. */
#include "router/engines/events.h"
#include "tests/fuzz/support/fuzz.h"

static size_t relay(struct str stream, size_t piece, struct router_events *events)
{
    size_t sent = 0;
    for (size_t arrived = 0; arrived < stream.length;) {
        arrived += piece;
        struct router_batch batch =
            router_events_take(events, str_skip(str_take(stream, arrived), sent));
        sent += batch.length;
        assert(sent == 0 || (sent <= stream.length && stream.data[sent - 1] == '\n'));
        if (batch.error.status != 0) {
            assert(batch.error.status >= 400 && batch.error.status <= 599);
            break;
        }
    }
    return sent;
}

void fuzz_one(struct str input)
{
    struct router_events whole = {0};
    struct router_events pieces = {0};
    size_t sent = relay(input, input.length, &whole);
    size_t sent_in_pieces = relay(input, 1 + input.length % 7, &pieces);
    assert(sent == sent_in_pieces && whole.done == pieces.done);
    (void)sent, (void)sent_in_pieces;
}
