/*
 * Sees one streamed chat or completion through to its end, on as many of another engine's workers
 * as it takes. It says which request to send next, and turns what comes back into one answer.
 * dialect.h has the two ways to go on. This does no I/O.
 */
#pragma once

#include "router/engines/course.h"

struct foreign_continuation;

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
 * Call this first, and whenever a move has ended: with a question's answer, or with the status of a
 * stream. Here and below, what is appended to `out` is for the client.
 */
void foreign_continuation_next(struct foreign_continuation *continuation, int status,
                               struct str answer, struct foreign_move *move, struct buffer *out);
/* As foreign_part_take(). */
struct router_batch foreign_continuation_take(struct foreign_continuation *continuation,
                                              struct str bytes, struct buffer *out);
/* Whether the stream under way has sent [DONE]. */
bool foreign_continuation_is_stream_done(const struct foreign_continuation *continuation);
/* Whether that stream is of no use. Cancel it, and ask for the next move. */
bool foreign_continuation_has_misfit(const struct foreign_continuation *continuation);

/*
 * Drops what was held back; the next move is for another worker. Its context holds so many tokens,
 * or 0 if it does not say.
 */
void foreign_continuation_rewind(struct foreign_continuation *continuation,
                                 uint32_t context_tokens);
/* Ends the answer, if that needs no worker, and returns whether it is over. */
bool foreign_continuation_conclude(struct foreign_continuation *continuation, struct buffer *out);
/* Why the answer could not go on from what the client has, as a clause; or NULL. */
const char *foreign_continuation_obstacle(const struct foreign_continuation *continuation);

/* Whether the client has been given any of the answer. */
bool foreign_continuation_is_begun(const struct foreign_continuation *continuation);
/* Grows with what the client has been given: by tokens where they are known, or else roughly. */
size_t foreign_continuation_shown(const struct foreign_continuation *continuation);
/* Whether the engine may generate for a long time and send nothing. */
bool foreign_continuation_may_go_quiet(const struct foreign_continuation *continuation);
/* Whether the stream under way generates the answer again from its beginning. */
bool foreign_continuation_is_regenerating(const struct foreign_continuation *continuation);
