/*
 * Decides which ranks are slow, and which crawl, from the times of steps. Pure: the caller gives
 * the time and all that was measured.
 *
 * Work is cut into spells of a quarter of the stall timeout, and the last 12 are kept. A verdict
 * needs both halves of those to agree, and most of the spells, so one pause is never enough. Rests
 * do not count.
 */
#pragma once

#include "worker/rank/channel.h"

#define SPEED_SLOW_FACTOR 2.25 /* so that a third of the speed is named despite noise */
#define SPEED_CRAWL_FACTOR 40

struct speed;

/* Of a step so far. */
struct step_times {
    bool finished;
    int64_t sampling_ns; /* see struct tally */
    struct step_time {
        int64_t own_ns;
        int64_t paced_ns;
        double part_done; /* at most this much of the step, from 0 to 1 */
    } ranks[BACKEND_MAX_RANKS];
};

/* The kernel's counters, which only grow. All are 0 if it has none. */
struct speed_usage {
    uint64_t machine_ns; /* the time of all cores */
    uint64_t busy_ns;
    uint64_t stolen_ns; /* by a hypervisor */
    struct rank_usage {
        uint64_t ran_ns; /* by all its threads */
        uint64_t led_ns; /* by the first */
        uint64_t queued_ns;
        bool is_apart; /* it has other cores, priority or limits than the rest of the worker */
    } ranks[BACKEND_MAX_RANKS];
};

struct speed_finding {
    enum {
        SPEED_NOTHING,
        SPEED_SLOW,
        SPEED_WELL, /* again */
        SPEED_CRAWLS,
    } kind;
    uint32_t rank;
    double factor;
};

/* `setup` must outlive it. */
struct speed *speed_create(const struct rank_setup *setup, int64_t stall_timeout_ms);
void speed_destroy(struct speed *speed);

/* For a new set of ranks. It ends all verdicts, and keeps the record. */
void speed_reset(struct speed *speed);
/* Each rank's own time for a step of one token. */
void speed_note_warm_up(struct speed *speed, const double *own_ns);

/* `rested_ns` is how long the ranks have had no step. */
void speed_begin_step(struct speed *speed, const struct plan *plan, int64_t rested_ns);
/* When the step has finished, and now and then before, so that a long one is judged as it runs. */
void speed_note_step(struct speed *speed, const struct step_times *times);
/* Drops the spell, and the step so far, whose times a stall or a freeze has spoilt. */
void speed_discard(struct speed *speed);
/* Drops the earlier spells too: they may hold the start of a pause that has become a stall. */
void speed_note_stall(struct speed *speed);

bool speed_spell_is_over(const struct speed *speed, int64_t now_ms);
void speed_end_spell(struct speed *speed, const struct speed_usage *usage, int64_t now_ms);
/*
 * After a spell, until it finds nothing. Unless `may_stall`, a rank that crawls is only slow. So is
 * one that crawls on after it has been taken out once, since it is better than no capacity at all.
 */
struct speed_finding speed_next_finding(struct speed *speed, bool may_stall);

/* 1, or the factor while a verdict stands. */
double speed_slowdown(const struct speed *speed, uint32_t rank);
bool speed_is_crawling(const struct speed *speed);
/* Whether an idle worker should run some step, since only work can show that a verdict is over. */
bool speed_wants_work(const struct speed *speed);
/* What a step of one token takes now, whatever the steps that have run; 0 until that is known. */
double speed_token_ms(const struct speed *speed);
