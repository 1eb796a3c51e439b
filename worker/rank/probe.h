/*
 * The known-answer probe: a fixed prompt, and then one decoded token, each in a step of its own.
 * It has pages and a slot beyond those that the scheduler knows, so it disturbs no request.
 */
#pragma once

#include "kernels/backend.h"
#include "worker/model/spec.h"

#define PROBE_MAX_STEPS 2
#define PROBE_MAX_TOKENS 40
#define PROBE_MAX_PAGES DIVIDE_UP(PROBE_MAX_TOKENS + 1, PLAN_PAGE_TOKENS)
#define PROBE_MAX_SUMS (2 + 3 * MODEL_MAX_LAYERS)

struct rank_setup;
struct network;
struct channel;

/* What one rank computed in one step of a probe. */
struct probe_hashes {
    uint64_t logits; /* its share of them */
    uint64_t output; /* on rank 0: the token and its log-probability, or the vector */
    bool is_finite;
    /* What it put into each all-reduce. A replayed graph shows none. */
    uint32_t sum_count;
    uint64_t sums[PROBE_MAX_SUMS];
    struct collective_tag tags[PROBE_MAX_SUMS];
};

/* The last so many of the setup's pages, of either kind, are the probe's. So is its last slot. */
uint32_t probe_page_count(const struct rank_setup *setup);
uint32_t probe_prompt_tokens(const struct rank_setup *setup);
uint32_t probe_step_count(const struct rank_setup *setup);
/* Writes all of step `index` but its number. */
void probe_plan(const struct rank_setup *setup, uint32_t index, struct plan *plan);

/* In a rank: runs the channel's plan, and writes what it computed to its record. */
bool probe_run(struct network *network, struct channel *channel, struct error *error);
/* From the forward pass, before each all-reduce, while the network has a `probe`. */
void probe_take_sum(const struct network *network, const struct backend_buffer *buffer,
                    uint32_t rows, struct collective_tag tag);
