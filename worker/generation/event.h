/*
 * An answer as one ordered stream of events, the same for every API. A choice's events come in this
 * order, and those of different choices mix only between tokens:
 *
 *     START  { TOKEN  [SCORE]  pieces  PAUSE }  TOKEN  [SCORE]  pieces  FINISH
 *
 * The pieces are any number of THOUGHT and TEXT, and of calls: CALL {ARGUMENTS} CALL_END. A call
 * may span tokens, but no other piece comes inside one. A choice that makes no token has only
 * START, its echoed TEXT and FINISH. A pooled prompt has only VECTOR. After all choices comes one
 * END.
 *
 * The scores of a prompt come before its START. Those marked `is_late` come between tokens.
 */
#pragma once

#include "common/base/str.h"
#include "kernels/plan.h"

enum event_kind {
    EVENT_START,
    EVENT_TOKEN,     /* `token` was generated. The pieces up to the next PAUSE are its doing. */
    EVENT_SCORE,     /* `token` and `score` */
    EVENT_THOUGHT,   /* `text` is the next piece: whole characters, and never empty */
    EVENT_TEXT,      /* the same, of the content */
    EVENT_CALL,      /* `call`, whose name is `text` */
    EVENT_ARGUMENTS, /* `text` is the next piece of that call's JSON object */
    EVENT_CALL_END,  /* `call`, with its outcome. `text` is all of its arguments. */
    EVENT_PAUSE,     /* the token has no more to say, and the choice goes on */
    EVENT_FINISH,    /* `finish` */
    EVENT_VECTOR,    /* `vector` */
    EVENT_END,       /* `usage` */
};

struct event_score {
    const struct plan_result *result; /* NULL for a prompt's first token, which nothing predicts */
    uint32_t position;                /* counted from the start of the prompt */
    uint32_t text_offset; /* where the token starts in the choice's text, in characters */
    bool in_prompt;
    /* Its TOKEN is long past. See `keeps_scores` in struct request. All scores come in order. */
    bool is_late;
};

enum call_outcome {
    CALL_WHOLE,
    CALL_CUT,    /* by the token limit, so that its arguments are no JSON object */
    CALL_BROKEN, /* it turned out to be no call, and all that the model wrote follows as TEXT */
};

struct event_call {
    uint32_t index; /* among the choice's calls, broken ones included */
    struct str id;
    enum call_outcome outcome;
};

enum finish_reason {
    FINISH_NONE,
    FINISH_STOP,   /* the model ended its answer, or wrote one of the request's stops */
    FINISH_LENGTH, /* the token limit */
    FINISH_CALLS,  /* as FINISH_STOP, and it has calls to make */
};

struct finish {
    enum finish_reason reason;
    struct str stop_text; /* the stop string that ended it, or empty */
    int32_t stop_token;   /* the token that did, or PLAN_NONE */
    bool fills_context;   /* the limit was the context's, and not the request's */
};

/* Summed over the choices. A prompt counts once, however many choices it has. */
struct usage {
    size_t prompt_tokens;
    size_t cached_tokens; /* of those. Show it only if the request `reports_cached_tokens`. */
    size_t generated_tokens;
    size_t thought_tokens; /* of those */
};

/* All that it points to is valid only during the call that delivers it. */
struct event {
    enum event_kind kind;
    uint32_t choice;    /* of a request's prompt p and its choice c: p * choices_per_prompt + c */
    uint32_t generated; /* the choice's tokens so far, the present one included */
    int32_t token;
    struct str text;
    struct event_score score;
    struct event_call call;
    struct finish finish;
    const float *vector; /* of the model's width */
    struct usage usage;
};

struct event_sink {
    void (*take)(void *context, const struct event *event);
    void *context;
};
