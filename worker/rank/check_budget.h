/*
 * How often a worker may check itself, as a pure function of what the checks have cost. Probes and
 * re-hashing have one budget each, so that neither starves the other. Together they take under 1%
 * of a busy worker's time.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* After a check, the next of its kind waits this many times as long as that one took. */
#define CHECK_REST_WHEN_BUSY 220
/* An idle worker rests less if it must, to check everything in so many intervals; down to this. */
#define CHECK_IDLE_INTERVALS 3
#define CHECK_LEAST_REST_WHEN_IDLE 20
/* A shorter pause between steps is part of being busy. */
#define CHECK_IDLE_AFTER_MS 1000

/* Starts zeroed, but for the first member. */
struct check_budget {
    int64_t interval_ns; /* from one whole check to the next, at least */
    int64_t whole_ns;    /* what a whole check costs: a probe, or a pass over the weights */
    int64_t spent_ns;    /* by all checks so far */
    int64_t cost_ns;     /* of the last */
    int64_t ended_ns;
    int64_t repaid_ns; /* when a busy worker has rested enough for all of them */
};

/* When the next check may start. `served_ns` is when the worker last ran a step for a request. */
int64_t check_budget_due_ns(const struct check_budget *budget, int64_t served_ns);
/* The same for one that cannot wait. It may be one check early, which later ones make up for. */
int64_t check_budget_urgent_ns(const struct check_budget *budget, int64_t served_ns);
void check_budget_charge(struct check_budget *budget, int64_t served_ns, int64_t start_ns,
                         int64_t end_ns);
