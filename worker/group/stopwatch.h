/*
 * Measures a group's steps for speed.h, which decides. The engine's thread times each step, and the
 * group's thread ticks. It has a lock of its own, which it never holds across I/O.
 */
#pragma once

#include "worker/group/processes.h"
#include "worker/group/speed.h"
#include "worker/group/watchdog.h"

struct stopwatch;

struct stopwatch *stopwatch_create(struct channel_header *header, int64_t stall_timeout_ms);
void stopwatch_destroy(struct stopwatch *stopwatch);

/* On the group's thread. No step may begin between these two. */
void stopwatch_forget_ranks(struct stopwatch *stopwatch);
void stopwatch_meet_ranks(struct stopwatch *stopwatch); /* once they have all warmed up */

/* After the watchdog's tick. Returns whether there may be findings, or a new wish for work. */
bool stopwatch_tick(struct stopwatch *stopwatch, const struct rank_processes *processes,
                    const struct watchdog *watchdog, const struct observation *seen);
struct speed_finding stopwatch_next_finding(struct stopwatch *stopwatch, bool may_stall);

/* On the engine's thread: before the step is issued, once the ranks are woken, and at its end. */
void stopwatch_begin_step(struct stopwatch *stopwatch, const struct plan *plan);
void stopwatch_note_issued(struct stopwatch *stopwatch);
void stopwatch_end_step(struct stopwatch *stopwatch);

/* On any thread. See speed.h. */
struct stopwatch_reading {
    double slowdowns[BACKEND_MAX_RANKS];
    double token_ms;
    bool is_crawling;
};

void stopwatch_read(struct stopwatch *stopwatch, struct stopwatch_reading *reading);
bool stopwatch_wants_work(struct stopwatch *stopwatch);
