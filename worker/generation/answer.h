/*
 * The answer to one request, as bytes for its client.
 *
 * Those bytes are a pure function of the envelope and the tokens: each token yields its own
 * events, however the steps fell. That is what lets another worker replay an envelope's tokens
 * and carry on as if nothing had happened. The one exception is the count of cached tokens in the
 * usage, which tells of the worker that finishes the answer.
 */
#pragma once

#include "worker/engine/sequence.h"
#include "worker/generation/choice.h"

struct answer {
    const struct served_model *model;
    struct request request;
    char request_id[WIRE_ID_SIZE];
    struct choice *choices;
    /* The choices as the envelope's unseen tokens will leave them; NULL if it has none. */
    struct choice *ahead;
    uint32_t choice_count;
    struct buffer opening; /* what every object of the answer starts with, up to its choices */
    size_t unsent_bytes;   /* of log-probabilities */
};

/*
 * Reads the request and replays the envelope's tokens. This is the costly part. Whatever the
 * result, release the answer with answer_free().
 */
bool answer_start(struct answer *answer, const struct served_model *model,
                  const struct wire_envelope *envelope, struct http_problem *problem);
void answer_free(struct answer *answer);

/* What the engine has to do for a choice, or NULL if nothing. The caller owns it. */
struct sequence *answer_make_sequence(struct answer *answer, uint32_t index,
                                      const struct wire_envelope *envelope);

enum answer_step {
    ANSWER_SCORED,    /* a token that the client has had */
    ANSWER_GENERATED, /* a new or unseen one; `events` has its events, if the answer is streamed */
    ANSWER_TOO_LARGE,
};

/* Takes the engine's result for a position. `last` says that the choice needs no more. */
enum answer_step answer_take(struct answer *answer, uint32_t index, uint32_t position,
                             const struct plan_result *result, struct buffer *events, bool *last);
/* When no choice needs more: a streamed answer's last events, or an unstreamed one's body. */
void answer_finish(struct answer *answer, struct buffer *out);
