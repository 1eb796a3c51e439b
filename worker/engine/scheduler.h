/*
 * Decides what each step computes. It has no clock, no I/O and no device: it writes plans and
 * takes their results.
 *
 * Each step, admission.h decides which sequences have a place, sharing.h how many rows each of
 * those gets, and chunks.h writes them into the plan. All three are fair among requests, however
 * many sequences each has. Suspects take every other step, one at a time, so that a failure in that
 * step can only be theirs.
 *
 * Masks are made before a step, with a bounded amount of work. A sequence whose mask takes more
 * sits the step out.
 *
 * An input that is pooled runs as a prompt does, and has a vector where a prompt has its next
 * token.
 */
#pragma once

#include "worker/engine/masking.h"
#include "worker/engine/pooling.h"
#include "worker/engine/sharing.h"

struct scheduler_config {
    struct plan_limits limits;
    struct cache_config cache;
    struct pooling pooling;
    struct step_cost cost;
};

struct scheduler_counts {
    /* Only scheduler_count() fills these four in. */
    uint32_t running;
    uint32_t waiting;
    uint32_t held[CACHE_KINDS];
    uint64_t tokens_due; /* of prompts, running or waiting, that are still to compute */

    uint64_t steps;
    uint64_t preemptions;
    uint64_t prompt_tokens; /* of the sequences admitted, each counted once */
    uint64_t cached_tokens; /* those of them that the prefix cache had */
    uint64_t prompt_runs;   /* parts of prompts that have been computed */
    uint64_t generated_tokens;
};

/* One sequence's share of a step. */
struct scheduler_chunk {
    struct sequence *sequence;
    uint32_t row_count;
    uint32_t output_count;
};

struct scheduler {
    struct scheduler_config config;
    struct cache cache;
    struct queues queues;
    struct sharing sharing;
    uint32_t passes; /* places given to others since the request that has waited longest got one */
    struct scheduler_counts counts;
    struct masking masking;

    /* The step that was planned last. */
    struct scheduler_chunk *chunks;
    uint32_t chunk_count;
    bool step_is_isolated;
};

/* Gets each position's result, in order. A token of PLAN_NONE has ended the sequence. */
typedef void scheduler_report(void *context, struct sequence *sequence, uint32_t position,
                              const struct plan_result *result);

/* What a step is filled to. Only one whole input, alone in its step, may have more. */
uint32_t scheduler_step_tokens(const struct scheduler_config *config);

void scheduler_init(struct scheduler *scheduler, const struct scheduler_config *config);
/* Does not free the sequences. */
void scheduler_free(struct scheduler *scheduler);
struct scheduler_counts scheduler_count(const struct scheduler *scheduler);

/*
 * Borrows the sequence until it is finished. All its positions must fit in the KV cache. A
 * request's sequences must come one after another.
 */
void scheduler_add(struct scheduler *scheduler, struct sequence *sequence);
/* Finishes it early; harmless if it has finished. Not between planning a step and its end. */
void scheduler_remove(struct scheduler *scheduler, struct sequence *sequence);

/* Writes the next step. False if none is running, or all are still waiting for their masks. */
bool scheduler_plan(struct scheduler *scheduler, struct plan *plan);
/* Of the step that was planned last, until it ends. */
enum step_company scheduler_company(const struct scheduler *scheduler);
/* Ends the step with its results. Until then, nothing that it computes is relied on. */
void scheduler_commit(struct scheduler *scheduler, const struct plan_result *results,
                      scheduler_report *report, void *context);
/* Ends the step without them. Sequences with a slot wait again, since it may be half changed. */
void scheduler_abandon(struct scheduler *scheduler);
/* The ranks are new, and the KV cache is empty: everything is computed again. */
void scheduler_restart(struct scheduler *scheduler);
