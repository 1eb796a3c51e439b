/*
 * The answer to one request, as events.
 *
 * Those are a pure function of the request and the tokens: each token yields its own events,
 * however the steps fell. That is what lets another worker replay an envelope's tokens and carry on
 * as if nothing had happened. The one exception is the count of cached tokens in the usage, which
 * tells of the worker that finishes the answer.
 */
#pragma once

#include "worker/engine/sequence.h"
#include "worker/generation/choice.h"

struct answer {
    const struct request *request;
    struct event_sink sink;
    struct choice *choices;
    /* The choices as the envelope's unseen tokens will leave them; NULL if it has none. */
    struct choice *ahead;
    uint32_t choice_count;
};

/*
 * Tells the sink again of the tokens that the client has seen. Whatever the result, release the
 * answer with answer_free(). The request is borrowed.
 */
bool answer_start(struct answer *answer, const struct request *request,
                  const struct wire_envelope *envelope, struct event_sink sink,
                  struct http_problem *problem);
void answer_free(struct answer *answer);

/* What the engine has to do for a choice, or NULL if nothing. The caller owns it. */
struct sequence *answer_make_sequence(struct answer *answer, uint32_t index,
                                      const struct wire_envelope *envelope);

struct answer_step {
    bool is_new;  /* the client has not had this token */
    bool is_last; /* the choice needs no more */
};

/* Takes the engine's result for a position of a choice's sequence. */
struct answer_step answer_take(struct answer *answer, uint32_t index,
                               const struct sequence *sequence, uint32_t position,
                               const struct plan_result *result);
/* When no choice needs more. */
void answer_finish(struct answer *answer);
