/*
 * A request, and then whatever workers answer to each move, with NULs between. No answer may upset
 * the record, and the client gets whole events.
 */
#include "router/engines/continuation.h"
#include "tests/fuzz/support/fuzz.h"

/* The tasks under way, which take their answers in turn. */
struct turns {
    struct foreign_task *tasks[FOREIGN_MAX_TASKS];
    enum foreign_move_kind kinds[FOREIGN_MAX_TASKS];
    size_t count;
};

static void add_turn(struct turns *turns, struct foreign_task *task, struct foreign_move *move,
                     struct str body)
{
    if (foreign_task_is_regenerating(task))
        turns->count = 0;
    assert(turns->count < FOREIGN_MAX_TASKS);
    turns->tasks[turns->count] = task;
    turns->kinds[turns->count++] = move->kind;
    struct buffer start = {0};
    foreign_edit_apply(&move->edit, body, &start);
    buffer_free(&start);
    foreign_edit_free(&move->edit);
    *move = (struct foreign_move){0};
}

/* Returns whether the worker is lost. */
static bool take_stream(struct foreign_task *task, struct str stream, struct buffer *out)
{
    size_t piece = 1 + stream.length % 97;
    size_t taken = 0;
    for (size_t arrived = 0; arrived < stream.length;) {
        arrived += piece;
        struct router_batch batch =
            foreign_task_take(task, str_skip(str_take(stream, arrived), taken), out);
        taken += batch.length;
        assert(taken <= stream.length);
        if (batch.error.status != 0 || foreign_task_has_misfit(task))
            return batch.error.status != 0;
    }
    return !foreign_task_is_stream_done(task);
}

static void follow(struct foreign_continuation *continuation, struct str body, struct str rest)
{
    struct buffer out = {0};
    struct turns turns = {0};
    for (;;) {
        struct foreign_move move = {0};
        struct foreign_task *task;
        while ((task = foreign_continuation_start_task(continuation, &move, &out)))
            add_turn(&turns, task, &move, body);
        assert(move.kind != FOREIGN_IMPOSSIBLE || foreign_continuation_obstacle(continuation));
        assert(out.length == 0 || out.data[out.length - 1] == '\n');
        if (move.kind != FOREIGN_WAIT || rest.length == 0)
            break;

        assert(turns.count > 0);
        struct str answer = str_split(&rest, '\0');
        size_t turn = answer.length % turns.count--;
        task = turns.tasks[turn];
        bool is_stream = turns.kinds[turn] == FOREIGN_STREAM;
        turns.tasks[turn] = turns.tasks[turns.count];
        turns.kinds[turn] = turns.kinds[turns.count];
        if (answer.length == 0 && foreign_task_postpone(task))
            continue;
        if (is_stream && take_stream(task, answer, &out)) {
            if (!foreign_continuation_is_begun(continuation) ||
                foreign_continuation_conclude(continuation, &out))
                break;
            foreign_continuation_rewind(continuation, 4096);
            turns.count = 0;
        } else if (foreign_task_next(task, 200, answer, &move, &out)) {
            add_turn(&turns, task, &move, body);
        }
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
