/* The scheduler's share of formats and token rules: making masks in time, and putting them in
 * plans. */
#pragma once

#include "worker/engine/sequence.h"

#define MASKING_REMEMBERED 256

/* A zeroed struct is ready. */
struct masking {
    uint32_t unprepared; /* sequences that still lacked a mask after the last masking_prepare() */
    int64_t overrun;     /* work beyond what was given, for the plan in hand */
    int64_t debt;        /* the overruns of ponderous grammars, less what steps have repaid */
    /* Masks that the plan in hand holds, so that sequences in the same state share one. */
    bool has_placed;
    struct {
        const struct grammar_mask *mask;
        uint32_t first_word;
    } placed[MASKING_REMEMBERED];
};

/* Before each plan. Works on the masks of a scheduler's queue, for a bounded time. */
void masking_prepare(struct masking *masking, struct list *running);
/* Whether the sequence needs no mask; or else that is made, and the plan has room for it. */
bool masking_is_ready(const struct plan *plan, const struct sequence *sequence);
/* Appends the output that samples its next token from `row`, with any mask, which is ready. */
void masking_plan_output(struct masking *masking, struct plan *plan, struct sequence *sequence,
                         uint32_t row);
