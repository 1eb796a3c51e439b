/*
 * Sees one Responses or Messages stream through to its end, on as many of another engine's workers
 * as it takes. This does no I/O.
 *
 * On these routes no engine gives token ids or counts as it goes, so an answer cannot be extended.
 * It is generated again, checked against what the client has, and passed on from there under the
 * ids and numbers of the first stream.
 *
 * What the client has always ends with some text. All else is held back until more text follows,
 * and a tool call until the answer ends. So a call, with its random id, comes from one worker.
 */
#pragma once

#include "common/wire/endpoint.h"
#include "router/engines/dialect.h"
#include "router/engines/events.h"

struct foreign_replay;

/*
 * For a request that is about to go to a worker with this dialect and abilities. `seed` is random.
 * With an `obstacle`, a literal, the answer only passes: all that is held back is its opening.
 */
struct foreign_replay *foreign_replay_create(enum wire_endpoint endpoint, struct str body,
                                             const struct foreign_dialect *dialect,
                                             uint32_t abilities, uint64_t seed,
                                             const char *obstacle);
/* Harmless on NULL. */
void foreign_replay_destroy(struct foreign_replay *replay);

/* Call this for each request that is to be sent. It adds what that request needs to `edit`. */
void foreign_replay_begin(struct foreign_replay *replay, struct foreign_edit *edit);
/* As foreign_part_take(). */
struct router_batch foreign_replay_take(struct foreign_replay *replay, struct str bytes,
                                        struct buffer *out);
/* Whether the stream is not the client's answer. Cancel it, and begin again if nothing obstructs.
 */
bool foreign_replay_has_misfit(const struct foreign_replay *replay);
/* Ends the answer, if that needs no worker, and returns whether it is over. */
bool foreign_replay_conclude(struct foreign_replay *replay, struct buffer *out);
/*
 * The stream has ended neatly, with `rest` after its last empty line. Returns whether the answer is
 * whole. A stream that has never spoken either API is taken at its word.
 */
bool foreign_replay_end(struct foreign_replay *replay, struct str rest, struct buffer *out);

bool foreign_replay_is_over(const struct foreign_replay *replay);
/* Why the answer could not go on from what the client has, as a clause; or NULL. */
const char *foreign_replay_obstacle(const struct foreign_replay *replay);
/* Whether it is greedy or seeded. If not, it comes out the same only by chance. */
bool foreign_replay_is_repeatable(const struct foreign_replay *replay);
/* Roughly, the tokens that the client has been given. */
size_t foreign_replay_shown(const struct foreign_replay *replay);
