/*
 * What differs between engines in continuing an answer. There are two ways to continue.
 *
 * To *extend* a choice is to send its prompt and all that it has generated as a new prompt. That
 * costs one prefill and suits any sampling, but each engine has its own way to be told.
 *
 * To *regenerate* is to send the request again, check that the answer begins as before, and pass
 * on the rest. That suits any request and any engine, if sampling is greedy or seeded.
 *
 * A dialect does no I/O. Where it needs a worker's answer, it fills in a question and is called
 * again.
 */
#pragma once

#include "router/engines/choice.h"
#include "router/engines/edit.h"
#include "router/engines/habits.h"

/* What a probe has found that a worker can do. */
enum foreign_ability {
    FOREIGN_EXTENDS_CHAT = 1 << 0,
    FOREIGN_EXTENDS_COMPLETIONS = 1 << 1,
    FOREIGN_TAKES_SEED = 1 << 2,  /* so the router may add one, to be able to regenerate */
    FOREIGN_OWN_ABILITY = 1 << 8, /* this bit and those above are the dialect's */
};

/* A small request to the worker, and then its answer. */
struct foreign_question {
    unsigned round;     /* how many have been answered */
    const char *path;   /* a literal */
    struct buffer body; /* is empty at each call; left so, it makes a GET */
    int status;         /* of the last answer. Outages and 5xx never get here. */
    struct str answer;  /* its whole body, even if that was a stream */
};

struct foreign_findings {
    struct str model;        /* the name to ask for, as a JSON string; or empty */
    uint32_t context_tokens; /* that model's, or 0 */
    uint32_t abilities;
    struct foreign_habits habits;
    /* Add what tells models apart and is the same on every replica, such as a text's ids. */
    struct foreign_digest identity;
    struct foreign_ids ids; /* the dialect's, between rounds */
    unsigned stage;         /* likewise */
};

/* How a stream is to be read, given what the dialect has added to its request. */
struct foreign_reading {
    bool has_ids;             /* as `token_ids` and `prompt_token_ids` */
    bool has_running_usage;   /* each event's `usage` counts its own choice's tokens */
    bool hides_ids;           /* these three are what the client did not ask for */
    bool hides_running_usage; /* of events that have a choice */
    bool hides_usage;
    bool keeps_text;        /* in foreign_choice, for an engine that gives no ids */
    bool resumes_grammar;   /* a schema goes on from where the prompt leaves it */
    bool resumes_penalties; /* they count the prompt's tokens too */
    bool resets_penalty;    /* this request has one that does not, though it would elsewhere */
    bool holds_finish;      /* until the usage, which alone counts a choice's last tokens */
    bool has_null_thought;  /* every delta has `reasoning_content`, and clients count on it */
    bool needs_seed;        /* extending may well fail, so be ready to regenerate */
    bool has_timings;       /* see timings.h; each choice then has a final usage of its own */
    bool hides_timings;     /* but for a choice's last */
    uint32_t max_tokens;    /* if the engine's limit is not simply the request's; else 0 */
};

/* Where one choice is to go on. */
struct foreign_seam {
    const struct foreign_request *request;
    const struct foreign_choice *choice;
    uint32_t abilities;
    bool is_last_resort; /* the answer cannot be regenerated */

    /* How many generated tokens go into the prompt. It starts as `choice->shown.tokens`. */
    uint32_t tokens;
    /* If that is fewer, the shown text that the engine will write again. It is checked. */
    struct buffer repeated;
    /* Or else that text in other ids, which take the place of those that were left out. */
    struct foreign_ids respelled;
    /*
     * For an engine whose ids run ahead of its text: how the text of those tokens ends, and how
     * many of its last bytes the client has not seen. The router sends those, and watches for a
     * stop string that begins in this text, adding to `tokens` as it does so.
     */
    struct buffer ending;
    size_t unsent;
    /*
     * The tokens end inside a character, which `ending` leaves out. The router has one more token
     * made, ignores the engine's text for it, and has the seam studied again, with its notes.
     */
    bool splits_character;
    size_t token_bytes; /* once that is over, those of `ending` that the last token has finished */
    /* The engine's parser is known to be in the thought, if the choice is. Else that is checked. */
    bool resumes_thought;
    bool is_past_thought;   /* so what the engine's usage counts as a thought is none */
    uint32_t prompt_tokens; /* that the engine must then report, if it is not 0 */
    struct buffer notes;    /* the dialect's own */
    unsigned stage;         /* likewise */
    const char *obstacle;   /* with FOREIGN_UNCLEAR, a clause that says why; or NULL */
};

/* Whether the rest must come out as it would have, or else the answer be regenerated. */
static inline bool foreign_seam_is_exact(const struct foreign_seam *seam)
{
    return (seam->request->is_greedy || seam->request->has_seed) && !seam->is_last_resort;
}

enum foreign_study {
    FOREIGN_ASK,     /* the question is filled in */
    FOREIGN_SETTLED, /* nothing more to ask */
    FOREIGN_UNCLEAR, /* this choice cannot be extended */
};

struct foreign_dialect {
    const char *engine;
    uint32_t default_completion_tokens; /* for a completion with no max_tokens; 0 for no limit */
    /* Members, each with a comma after it, by which no cache could change a probe's answer. */
    const char *uncached;
    bool seeds_responses; /* /v1/responses obeys a `seed`, if chats do */
    bool names_responses; /* it takes a `request_id`, and stores the response under that */

    /* Returns whether it has asked something. Engines ignore unknown members, so try each way. */
    bool (*probe)(struct foreign_findings *findings, struct foreign_question *question);
    /*
     * Adds what the engine needs to report its progress, to the first request and to every later
     * one. Returns NULL, or why this request cannot be extended; it then changes nothing. It is
     * called only if the worker extends on the request's route, and the request has no obstacle.
     */
    const char *(*prepare)(const struct foreign_request *request, uint32_t abilities,
                           struct foreign_edit *edit, struct foreign_reading *reading);
    /* Optional. Fills in the seam, with the help of the worker that is to go on. */
    enum foreign_study (*study)(struct foreign_seam *seam, struct foreign_question *question);
    /*
     * Needed if `study` gives an ending. Settles that the text of the choice's first so many tokens
     * ends with `text`, with at most one question.
     */
    enum foreign_study (*spells)(const struct foreign_seam *seam, uint32_t tokens, struct str text,
                                 struct foreign_question *question);
    /*
     * Turns the request into one that goes on from the seam, and returns its route. The router has
     * set n, the limits, a list's prompt and the seed. A completion's events can serve a chat.
     */
    enum foreign_route (*extend)(const struct foreign_seam *seam, struct foreign_edit *edit);
    /* Optional. The seed for one choice by itself, after so many tokens. */
    int64_t (*seed)(int64_t seed, uint32_t choice, uint32_t tokens);
    /* Optional. Adds what else it takes for the router's own seed to give the same sample twice. */
    void (*steady_seed)(const struct foreign_request *request, uint32_t abilities,
                        struct foreign_edit *edit);
};

extern const struct foreign_dialect foreign_vllm;
extern const struct foreign_dialect foreign_llama_cpp;
extern const struct foreign_dialect foreign_sglang;

/* For NULL or an unknown engine, a dialect with no functions: it can only regenerate. */
const struct foreign_dialect *foreign_dialect_find(const char *engine);
