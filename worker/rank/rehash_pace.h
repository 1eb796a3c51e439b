/*
 * When a rank hashes its weights again, and for how long: pure functions of what it has done and
 * of a given time. It hashes in turns of a few slices each.
 *
 * A step waits for its slowest rank, so ranks that took turns at different times would each delay
 * the group. A busy rank therefore takes its turn after the first step that starts in each period
 * of the clock, which all ranks share.
 */
#pragma once

#include "worker/rank/check_budget.h"

#define REHASH_PERIOD_MS 100

/* Starts zeroed but for the budget's interval, which lies between the starts of passes. */
struct rehash_pace {
    int64_t spent_before_pass_ns;
    int64_t next_pass_ns; /* in the past while a pass is under way */
    struct check_budget budget;
    int64_t step_started_ns;
    int64_t step_ended_ns;
    int64_t served_ns; /* when the last step for requests ended */
};

/* Notes a step. Returns the length of the turn to take now, whoever waits for it; or 0. */
int64_t rehash_pace_after_step(struct rehash_pace *pace, bool was_served, int64_t start_ns,
                               int64_t end_ns);
/* When a rank that is still waiting for a step takes a turn, which any step cuts short. */
int64_t rehash_pace_due_ns(const struct rehash_pace *pace);
void rehash_pace_note_turn(struct rehash_pace *pace, int64_t start_ns, int64_t end_ns);
/* The pass that began at `start_ns` is complete. */
void rehash_pace_note_pass(struct rehash_pace *pace, int64_t start_ns);
