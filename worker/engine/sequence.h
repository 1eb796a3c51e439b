/*
 * One choice of one request, as the engine sees it. A sequence is its tokens: what it holds can be
 * taken away at any time and computed again, with the same result.
 */
#pragma once

#include "common/base/list.h"
#include "common/suspicion/suspicion.h"
#include "worker/engine/cache.h"
#include "worker/engine/sampling.h"
#include "worker/engine/token_rules.h"

/* Whose it is. A zeroed one stands for a request with one sequence. */
struct sequence_origin {
    uint64_t request; /* the same for all of a request's sequences, and for no others */
    struct page_hash tenant;
    int32_t priority; /* lower goes first */
};

/* An input to a model that embeds or scores. */
struct sequence_input {
    const int32_t *tokens; /* copied; special tokens included */
    uint32_t token_count;  /* at least 1 */
    /* The tokens from here on have type 1, as the second text of a pair may; 0 if none has. */
    uint32_t first_of_type_1;
    /* So many at the start are a prompt that pooling leaves out. Under token_count. */
    uint32_t skipped_count;
    struct page_hash root_hash; /* these four are as below */
    struct sequence_origin origin;
    bool resumed;
    enum suspicion suspicion;
};

/* All of it is copied, but for the matcher and the rules. */
struct sequence_spec {
    const struct sampling *sampling;
    const struct token_bias *biases;
    size_t bias_count;
    struct grammar_matcher *matcher; /* taken over, having seen what was generated; or NULL */
    struct token_rules *rules;       /* or NULL */
    uint32_t choice;
    const int32_t *tokens; /* the prompt, then what was generated elsewhere before a resume */
    uint32_t token_count;
    uint32_t prompt_count;
    uint32_t token_limit; /* the most tokens in all; token_count to generate none */
    /*
     * The first position to report, from 1 to token_count. Known tokens from there on are scored
     * and later ones sampled. It must be under token_limit, so that there is something to do.
     */
    uint32_t first_reported;
    /* What its first page's hash follows. Only sequences with the same one share pages. */
    struct page_hash root_hash;
    struct sequence_origin origin;
    bool resumed; /* it waits ahead of new work */
    enum suspicion suspicion;
};

enum sequence_state {
    SEQUENCE_NEW,
    SEQUENCE_WAITING,
    SEQUENCE_RUNNING,
    SEQUENCE_FINISHED,
};

/* What left no token that could come next. */
enum sequence_dead_end {
    DEAD_END_NONE,
    DEAD_END_RULES,   /* token rules, alone or with a format */
    DEAD_END_FORMAT,  /* the matcher by itself */
    DEAD_END_CROWDED, /* the memory that all matchers take */
};

struct sequence {
    struct sampling sampling;
    struct sampling_history history;
    struct grammar_matcher *matcher;
    struct token_rules *rules;
    enum sequence_dead_end dead_end; /* the consumer may read it with a result of no token */
    uint32_t choice;
    int32_t *tokens;
    size_t token_capacity;
    uint32_t token_count;
    uint32_t prompt_count;
    uint32_t token_limit;
    uint32_t next_reported;
    struct page_hash root_hash;
    struct sequence_origin origin;
    bool resumed;
    enum suspicion suspicion;
    uint32_t tokens_as_suspect; /* sampled since that was last set */

    /* If it is pooled, its one result is at position token_count, and stands for `vector`. */
    bool is_pooled;
    uint32_t first_of_type_1;
    uint32_t skipped_count;
    float *vector; /* the consumer may read it from that result until the release */

    /* The scheduler's. */
    struct list queue;
    struct queued_request *request; /* while it waits or runs */
    uint64_t arrival;
    uint64_t first_tried; /* when it could first have been admitted, by the same clock */
    uint64_t last_round;  /* in which it was allowed to decode */
    enum sequence_state state;
    uint32_t tokens_due;       /* 0 while it decodes; an estimate while it waits */
    uint32_t rows_allowed;     /* in the step that is being planned */
    bool has_passed;           /* it was admitted out of turn */
    bool has_sampled;          /* since it was last admitted */
    _Atomic bool was_admitted; /* the consumer may read it */
    uint32_t cached_tokens;    /* of its prompt, when it was first admitted */
    uint32_t computed;         /* positions that the cache holds for it */
    struct cache_holding held;

    /* The engine's. */
    struct list inbox;
    bool released;
    enum suspicion new_suspicion; /* on its way to the scheduler */
    _Atomic uint64_t last_step;   /* the last one that it was planned into */
    void *owner;                  /* only the submitting thread touches this */
};

struct sequence *sequence_create(const struct sequence_spec *spec);
struct sequence *sequence_create_pooled(const struct sequence_input *input);
void sequence_destroy(struct sequence *sequence);
/* It starts its tokens as a suspect anew. */
void sequence_suspect(struct sequence *sequence, enum suspicion suspicion);
/* Adds a sampled token, and returns whether it is the last. */
bool sequence_append(struct sequence *sequence, int32_t token);

/* What it adds to the work ahead while it waits. A prompt counts once, with its first choice. */
uint32_t sequence_waiting_tokens(const struct sequence *sequence);

static inline bool sequence_is_isolated(const struct sequence *sequence)
{
    return sequence->tokens_as_suspect < suspicion_tokens_alone(sequence->suspicion);
}

/* The positions to compute before it can go on: the last token's only if one follows it. */
static inline uint32_t sequence_goal(const struct sequence *sequence)
{
    return MIN_OF(sequence->token_count, sequence->token_limit - 1);
}

static inline uint32_t sequence_rows_due(const struct sequence *sequence)
{
    return sequence_goal(sequence) - sequence->computed;
}
