/*
 * The Responses or Messages streams that workers send for one answer, with NULs between. The client
 * gets whole events, the same however the bytes arrive, and a failure can be added to any of them.
 */
#include "common/wire/failure.h"
#include "router/engines/replay.h"
#include "tests/fuzz/support/fuzz.h"

static void take_stream(struct foreign_replay *replay, struct str stream, size_t piece,
                        struct buffer *out)
{
    size_t taken = 0;
    for (size_t arrived = 0; arrived < stream.length;) {
        arrived += piece;
        struct router_batch batch =
            foreign_replay_take(replay, str_skip(str_take(stream, arrived), taken), out);
        taken += batch.length;
        assert(taken <= stream.length);
        if (batch.error.status != 0 || foreign_replay_has_misfit(replay))
            return;
    }
    foreign_replay_end(replay, str_skip(stream, taken), out);
}

static struct buffer follow(struct str streams, size_t piece)
{
    struct buffer out = {0};
    struct foreign_replay *replay = NULL;
    while (streams.length > 0) {
        if (out.length == 0) {
            foreign_replay_destroy(replay);
            replay = foreign_replay_create(WIRE_RESPONSES, STR("{}"), &foreign_vllm, 0, 1, NULL);
        } else if (foreign_replay_is_over(replay) || foreign_replay_obstacle(replay)) {
            break;
        }
        struct foreign_edit edit = {0};
        foreign_replay_begin(replay, &edit);
        foreign_edit_free(&edit);
        take_stream(replay, str_split(&streams, '\0'), piece, &out);
        assert(out.length == 0 || out.data[out.length - 1] == '\n');
    }
    foreign_replay_destroy(replay);
    return out;
}

void fuzz_one(struct str input)
{
    struct buffer whole = follow(input, input.length);
    struct buffer pieces = follow(input, 1 + input.length % 7);
    assert(str_equal(buffer_str(&whole), buffer_str(&pieces)));

    struct failure_context context = {0};
    failure_context_note(&context, buffer_str(&whole));
    failure_write_responses(&whole, &(struct http_error){500, .message = STR("lost")}, &context, 0);
    failure_context_free(&context);
    buffer_free(&whole);
    buffer_free(&pieces);
}
