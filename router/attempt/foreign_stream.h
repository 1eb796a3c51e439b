/* Whether a request's answer can be continued on another engine, and on which of its workers. */
#pragma once

#include "router/attempt/attempt.h"
#include "router/engines/continuation.h"
#include "router/engines/replay.h"

/* Zeroed is closed. */
struct foreign_stream {
    /* It has at most one of these. With neither, the answer passes as it comes. */
    struct foreign_continuation *continuation; /* for a chat or a completion */
    struct foreign_replay *replay;             /* for Responses or Messages */
    struct buffer out;                         /* for that one to write into */
    uint64_t fingerprint;                      /* of the worker that began it */
    bool is_known_engine;
    bool keeps_alive;

    /* private */
    uint64_t source; /* of its model there */
    const char *obstacle;
};

/* For an answer that is to begin on the ticket's worker. It forgets any earlier one. */
void foreign_stream_open(struct foreign_stream *stream, const struct router_attempt *attempt);
void foreign_stream_close(struct foreign_stream *stream);
/* Drops the continuation or the replay. `obstacle` is a literal. */
void foreign_stream_give_up(struct foreign_stream *stream, const char *obstacle);
/* Why no other worker could continue it, as a clause; or NULL. */
const char *foreign_stream_obstacle(const struct foreign_stream *stream,
                                    const struct router_attempt *attempt);
/* Grows with what the client has been given: by tokens where they are known, or else roughly. */
size_t foreign_stream_shown(const struct foreign_stream *stream);
/* Writes the end of the answer to `out`, if that needs no worker. Returns whether it is over. */
bool foreign_stream_conclude(struct foreign_stream *stream);

/* Gets ready to go on at the ticket's worker. Returns false if that has another model. */
bool foreign_stream_resume(struct foreign_stream *stream, const struct router_attempt *attempt);
/* Whether any worker but the ticket's could continue it now. */
bool foreign_stream_has_other(const struct foreign_stream *stream,
                              const struct router_attempt *attempt);
/* Takes what follows the last empty line of the task's stream. */
void foreign_stream_take_rest(struct foreign_stream *stream, struct foreign_task *task,
                              struct str rest);
