/*
 * Sees one streamed chat or completion through to its end, on as many of another engine's workers
 * as it takes. It says which requests to send, and turns what comes back into one answer.
 * dialect.h has the two ways to go on. This does no I/O.
 *
 * The work is done in tasks. A task makes the whole answer, or extends one choice, in moves that
 * follow one another. Tasks that extend run side by side, on one worker.
 */
#pragma once

#include "router/engines/course.h"

#define FOREIGN_MAX_TASKS 16

struct foreign_continuation;
struct foreign_task;

/*
 * For a request that is about to go to a worker with this dialect, abilities and habits. `body`
 * must outlive the result. `seed` is random, and is used only if the request needs one. Returns
 * NULL, and why as a clause, if no answer to this request could be continued.
 */
struct foreign_continuation *foreign_continuation_create(enum foreign_route route, struct str body,
                                                         const struct foreign_dialect *dialect,
                                                         uint32_t abilities,
                                                         const struct foreign_habits *habits,
                                                         uint64_t seed, const char **obstacle);
/* Harmless on NULL. */
void foreign_continuation_destroy(struct foreign_continuation *continuation);

/*
 * Call this first, and whenever a task has ended, until it returns NULL. The move is the new task's
 * first, or with NULL says how things stand. A task that regenerates has freed all the others.
 * Here and below, what is appended to `out` is for the client.
 */
struct foreign_task *foreign_continuation_start_task(struct foreign_continuation *continuation,
                                                     struct foreign_move *move, struct buffer *out);

/*
 * Frees every task, and drops what was held back; the next task is for another worker. Its context
 * holds so many tokens, or 0 if it does not say.
 */
void foreign_continuation_rewind(struct foreign_continuation *continuation,
                                 uint32_t context_tokens);
/* Ends the answer, if that needs no worker, and returns whether it is over. */
bool foreign_continuation_conclude(struct foreign_continuation *continuation, struct buffer *out);
/* Why the answer could not go on from what the client has, as a clause; or NULL. */
const char *foreign_continuation_obstacle(const struct foreign_continuation *continuation);
/* Whether another worker would go on from its very tokens, to an answer that this one could give.
 */
bool foreign_continuation_extends_exactly(const struct foreign_continuation *continuation);

/* Whether the client has been given any of the answer. */
bool foreign_continuation_is_begun(const struct foreign_continuation *continuation);
/* Grows with what the client has been given: by tokens where they are known, or else roughly. */
size_t foreign_continuation_shown(const struct foreign_continuation *continuation);
/* Whether the engine may generate for a long time and send nothing. */
bool foreign_continuation_may_go_quiet(const struct foreign_continuation *continuation);

/*
 * Call this when the task's move has ended: with a question's answer, or with the status of a
 * stream. Returns whether the task has another move. If it has none, it is freed.
 */
bool foreign_task_next(struct foreign_task *task, int status, struct str answer,
                       struct foreign_move *move, struct buffer *out);
/*
 * For a task that the worker has no room for. If others are under way, this frees it and returns
 * true; its choice then waits for one of them to end.
 */
bool foreign_task_postpone(struct foreign_task *task);
/* As foreign_part_take(). */
struct router_batch foreign_task_take(struct foreign_task *task, struct str bytes,
                                      struct buffer *out);
/* Whether its stream has sent [DONE]. */
bool foreign_task_is_stream_done(const struct foreign_task *task);
/* Whether that stream is of no use. Cancel it, and ask for the next move. */
bool foreign_task_has_misfit(const struct foreign_task *task);
/* Whether it generates the answer again from its beginning. */
bool foreign_task_is_regenerating(const struct foreign_task *task);
