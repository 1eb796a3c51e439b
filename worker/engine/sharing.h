/*
 * How many rows of a step each running sequence gets.
 *
 * A step has a budget of cost (step_cost.h) as well as of rows. A small request needs many steps
 * and little of each, so while one runs, it gets all that it needs and the budget of the rest is
 * short. A large request's decodes then take turns.
 *
 * Half of the prompts' budget goes to them in their order, and half to the shortest request. Where
 * prompts are equal, that is the same one, so they finish one after another.
 */
#pragma once

#include "worker/engine/queues.h"
#include "worker/engine/step_cost.h"

struct sharing {
    struct sequence **decodes; /* those of large requests, while they are being sorted */
    struct sequence **in_order;
    struct sequence **by_size;
    uint64_t rounds;
};

struct sharing_limits {
    const struct step_cost *cost;
    uint32_t rows;
    bool keeps_inputs_whole; /* one that is longer than `rows` then has a step to itself */
};

void sharing_init(struct sharing *sharing, uint32_t sequences);
void sharing_free(struct sharing *sharing);

/*
 * Sets `rows_allowed` of each running sequence; a suspect gets none. Returns the prompts, in the
 * order in which to plan them and ended by NULL, until the next call.
 */
struct sequence **sharing_divide(struct sharing *sharing, struct queues *queues,
                                 struct sharing_limits limits);

/* Negative if `a` comes sooner among the shortest: small requests, then by rank, then by size. */
int sharing_compare_sizes(const struct step_cost *cost, const struct sequence *a,
                          const struct sequence *b);
