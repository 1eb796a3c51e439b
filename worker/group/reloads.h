/*
 * When a group that has computed wrong values loads again, and what a router's dispute does to
 * that. Pure.
 *
 * A verdict brings a reload at once. The group is set aside if it is still wrong after that, or if
 * verdicts keep coming. It then waits before each reload, for a time that doubles.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* These count stall timeouts, which are 2 s by default. */
#define RELOADS_FIRST_DELAY 1
#define RELOADS_MAX_DELAY 300
#define RELOADS_FORGIVEN_AFTER 150 /* of serving, for each strike */
#define RELOADS_DISPUTE_HOLDS 15

#define RELOADS_STRIKES_TO_SET_ASIDE 3
/* Verdicts that disputes can cause, until every strike is forgiven. */
#define RELOADS_MAX_DISPUTED 4

/* Starts zeroed, but for the first member. */
struct reloads {
    int64_t stall_timeout_ms;
    uint32_t strikes;
    uint32_t disputed_strikes;
    int64_t struck_ms;
    int64_t ready_ms; /* the start of the service that forgives the next strike; 0 while in doubt */
    uint64_t expected; /* the answer that the last dispute asked for; or 0 */
    int64_t disputed_until_ms;
};

void reloads_note_ready(struct reloads *reloads, int64_t now_ms);
/* It has been wrong, and no ranks have served since. */
bool reloads_is_in_doubt(const struct reloads *reloads);
bool reloads_is_set_aside(const struct reloads *reloads);
/* Takes a verdict of wrong values. */
void reloads_strike(struct reloads *reloads, int64_t now_ms);
/* When new ranks may start. A dispute that is repeated can move it. */
int64_t reloads_due_ms(const struct reloads *reloads);

/* Starts or renews a dispute. False if disputes have caused all the reloads that they may. */
bool reloads_dispute(struct reloads *reloads, uint64_t expected, int64_t now_ms);
bool reloads_is_disputed(const struct reloads *reloads, int64_t now_ms);
/* The ranks have given the expected answer. */
void reloads_settle_dispute(struct reloads *reloads);
