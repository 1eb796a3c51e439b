/*
 * A request, and then whatever workers answer to each move, with NULs between. No answer may upset
 * the record, and the client gets whole events.
 */
#include "router/engines/continuation.h"
#include "tests/fuzz/support/fuzz.h"

static void take_stream(struct foreign_continuation *continuation, struct str stream,
                        struct buffer *out, bool *is_lost)
{
    size_t piece = 1 + stream.length % 97;
    size_t taken = 0;
    for (size_t arrived = 0; arrived < stream.length && !*is_lost;) {
        arrived += piece;
        struct router_batch batch = foreign_continuation_take(
            continuation, str_skip(str_take(stream, arrived), taken), out);
        taken += batch.length;
        assert(taken <= stream.length);
        *is_lost = batch.error.status != 0;
        if (foreign_continuation_has_misfit(continuation))
            return;
    }
    *is_lost |= !foreign_continuation_is_stream_done(continuation);
}

static void follow(struct foreign_continuation *continuation, struct str body, struct str rest)
{
    struct buffer out = {0};
    struct str answer = {0};
    for (bool is_open = true; is_open;) {
        struct foreign_move move = {0};
        foreign_continuation_next(continuation, 200, answer, &move, &out);
        is_open = rest.length > 0 && (move.kind == FOREIGN_STREAM || move.kind == FOREIGN_QUESTION);
        assert(move.kind != FOREIGN_IMPOSSIBLE || foreign_continuation_obstacle(continuation));
        answer = str_split(&rest, '\0');
        struct buffer start = {0};
        foreign_edit_apply(&move.edit, body, &start);
        buffer_free(&start);
        foreign_edit_free(&move.edit);

        bool is_lost = false;
        if (move.kind == FOREIGN_STREAM)
            take_stream(continuation, answer, &out, &is_lost);
        if (is_lost && (!foreign_continuation_is_begun(continuation) ||
                        foreign_continuation_conclude(continuation, &out)))
            break;
        if (is_lost)
            foreign_continuation_rewind(continuation, 4096);
        assert(out.length == 0 || out.data[out.length - 1] == '\n');
    }
    buffer_free(&out);
}

void fuzz_one(struct str input)
{
    static const char *const engines[] = {"vllm", "sglang", "llama.cpp", "other"};
    if (input.length < 2)
        return;
    unsigned form = (unsigned char)input.data[0];
    const struct foreign_dialect *dialect = foreign_dialect_find(engines[form / 2 % 4]);
    uint32_t abilities = FOREIGN_EXTENDS_CHAT | FOREIGN_EXTENDS_COMPLETIONS | FOREIGN_TAKES_SEED |
                         (unsigned char)input.data[1] * FOREIGN_OWN_ABILITY;
    struct str rest = str_skip(input, 2);
    struct str body = str_split(&rest, '\0');
    struct foreign_habits habits = {.max_tokens = form & 8 ? 3 : 0};
    foreign_habits_read_usage(&habits, FOREIGN_CHAT, rest);
    const char *obstacle = NULL;
    struct foreign_continuation *continuation =
        foreign_continuation_create(form % 2 ? FOREIGN_COMPLETIONS : FOREIGN_CHAT, body, dialect,
                                    dialect->prepare ? abilities : 0, &habits, 1, &obstacle);
    assert(continuation || obstacle);
    if (continuation)
        follow(continuation, body, rest);
    foreign_continuation_destroy(continuation);
}
