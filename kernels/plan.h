/*
 * A step plan: everything that one forward pass needs, as flat arrays with no pointers inside.
 * The scheduler writes it into shared memory, every rank reads the same one, and a GPU back end
 * uploads it with one copy.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define PLAN_PAGE_TOKENS 16 /* positions in a page of the KV cache */
#define PLAN_MAX_TOP 20     /* alternatives that an output can report */
#define PLAN_NONE (-1)

/* The most that any plan of a group holds. Fixed at start-up, so that buffers are too. */
struct plan_limits {
    uint32_t tokens;
    uint32_t sequences;
    uint32_t outputs;
    uint32_t page_entries;
    uint32_t repeats;
    uint32_t adjustments;
    uint32_t mask_words;
    uint32_t places;       /* as many as tokens for an encoder, and otherwise 0 */
    uint32_t vector_width; /* not 0 if outputs are vectors, and nothing is sampled */
};

enum plan_kind {
    PLAN_SERVE,
    PLAN_PROBE, /* worker/rank/probe.h */
};

struct plan_header {
    uint64_t step; /* from 1; 0 is the warm-up */
    uint32_t token_count;
    uint32_t sequence_count;
    uint32_t output_count;
    uint32_t page_entry_count;
    uint32_t repeat_count;
    uint32_t adjustment_count;
    uint32_t mask_word_count;
    uint32_t place_count;
    enum plan_kind kind;
};

/* The rows of an encoder's two small tables that are added to a token's embedding. */
struct plan_place {
    uint32_t position;
    uint32_t type;
};

/*
 * A run of consecutive positions of one sequence: a prefill chunk, or one decoded token. An
 * encoder's run is a whole input, and has only the first two fields.
 */
struct plan_sequence {
    uint32_t first_row; /* sequences lie in row order, with no gaps */
    uint32_t row_count;
    uint32_t first_position; /* the cache already holds every earlier position */
    /* Position p lives in page page_entries[first_page_entry + p / PLAN_PAGE_TOKENS]. */
    uint32_t first_page_entry;
    /*
     * The same for layers with a window, which have pages of their own. Only the pages that the
     * run's rows see are listed, so the entry of position 0 may lie before the array.
     */
    int32_t first_window_entry;
    /*
     * For recurrent layers. The run starts from the state in slot `state_from`, or from zeros at
     * position 0, and leaves its own in `state_to`, which may be the same slot. If `snapshot_rows`
     * is not 0, the state after that many rows goes to `snapshot_to` as well. No other run of the
     * step reads or writes a slot that this one writes.
     */
    uint32_t state_from;
    uint32_t state_to;
    uint32_t snapshot_rows;
    uint32_t snapshot_to;
};

/*
 * A row whose next token is wanted. In order: repeats, adjustments, mask, temperature, top-k, top-p
 * (of what top-k left), min-p; then the kept tokens, in order of id, share [0, 1) by probability
 * and `uniform` picks one. Tokens that tie at a cut-off are all kept.
 *
 * Where outputs are vectors, one has only `row` and `pooled_rows`.
 */
struct plan_output {
    double uniform;
    uint32_t row;
    int32_t given_token; /* score this token and sample nothing, or PLAN_NONE */
    float temperature;   /* 0 takes the best token, the lowest id among equals */
    float top_p;         /* 1 keeps all */
    float min_p;         /* 0 keeps all */
    uint32_t top_k;      /* 0 keeps all */
    int32_t top_count;   /* alternatives to report; PLAN_NONE wants no log-probability at all */
    /*
     * The logits of these distinct tokens are divided by the penalty, or multiplied if negative.
     * They are bare ids, since a whole context of them is copied at each step.
     */
    float repeat_penalty;
    uint32_t first_repeat;
    uint32_t repeat_count;
    uint32_t first_adjustment;
    uint32_t adjustment_count;
    /* Token t is allowed if bit t % 32 of mask_words[first_mask_word + t / 32] is set. */
    int32_t first_mask_word; /* or PLAN_NONE */
    uint32_t pooled_rows;    /* at least 1, from `row` on, all of one run */
};

/* Added to a token's logit, at most once for an output. A bias of minus infinity bans it. */
struct plan_adjustment {
    int32_t token;
    float bias;
};

/* Log-probabilities are the model's own: before repeats, adjustments, mask and temperature. */
struct plan_result {
    int32_t token; /* PLAN_NONE if a logit was not finite, or no token was allowed */
    float logprob;
    uint32_t
        rank; /* of a given token that is scored, from 1, in the order of the list below; or 0 */
    uint32_t top_count;
    int32_t top_tokens[PLAN_MAX_TOP]; /* best first, the lowest id among equals */
    float top_logprobs[PLAN_MAX_TOP];
};

/* A view of a plan's memory. */
struct plan {
    struct plan_limits limits;
    struct plan_header *header;
    int32_t *tokens; /* one per row */
    struct plan_sequence *sequences;
    struct plan_output *outputs;
    uint32_t *page_entries;
    int32_t *repeats;
    struct plan_adjustment *adjustments;
    uint32_t *mask_words;
    struct plan_place *places; /* one per row, or none */
};

size_t plan_size(const struct plan_limits *limits);
/* Lays a plan over plan_size() bytes that are aligned to 8. */
struct plan plan_view(void *memory, const struct plan_limits *limits);
