/*
 * Whose turn it is in the job pool. A small body can be costly, so a task is judged by what it has
 * cost so far: it starts in the quick lane, and moves down a lane whenever it uses up a turn. Each
 * lane has places of its own, so no task waits for one that has proved costlier. Beyond the quick
 * lane, tenants take turns.
 *
 * These are pure decisions, with no clock, thread or lock.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/base/list.h"

#define TURNS_MAX_PAUSED 256
/* Tasks that wait for what another is working on. They add no work, so many more may wait. */
#define TURNS_MAX_FOLLOWING 2048
#define TURNS_MAX_WAIT_S 30

enum turn_lane {
    LANE_QUICK,
    LANE_SHORT,
    LANE_LONG, /* whose turn lasts until the task is done */
    LANE_COUNT,
};

/* A task's. Set the first three fields, and zero the rest. */
struct turn {
    size_t bytes; /* of its input */
    uint64_t tenant;
    bool urgent; /* it goes first, and once it has begun it is never refused */
    bool has_begun;
    bool follows; /* set it before turns_has_room() and turns_pause() */
    enum turn_lane lane;
    int64_t order_ns;
    int64_t deadline_ns; /* of its pauses; 0 before the first */
    struct list link;
    struct list paused_link;
};

struct turns_tally {
    size_t count;
    size_t bytes;
};

struct turns {
    struct {
        struct list waiting;
        uint32_t running;
        uint32_t places;
    } lanes[LANE_COUNT];
    uint32_t large_running; /* in the quick lane */
    struct turns_tally fresh;
    struct turns_tally paused;
    struct turns_tally following; /* paused too, but counted apart */
    struct list paused_turns;     /* in the order in which they paused */
    double share;                 /* of processors, for all but the quick lane */
    int64_t paid_until_ns;        /* when that share will have covered what they have used */
};

void turns_init(struct turns *turns, uint32_t cpu_count);

/* Queues a new task. False if too many tasks, or too many bytes, are waiting. */
bool turns_add(struct turns *turns, struct turn *turn, int64_t now_ns);
/* The task that may run now in this lane, or NULL. */
struct turn *turns_next(const struct turns *turns, enum turn_lane lane);
void turns_begin(struct turns *turns, struct turn *turn);
/* The processor time that its turn lasts. */
int64_t turns_length_ns(const struct turn *turn);
/* Takes note of processor time that it has used. Returns how long it must now rest. */
int64_t turns_charge(struct turns *turns, const struct turn *turn, int64_t used_ns, int64_t now_ns);
/* A running task is done. */
void turns_end(struct turns *turns, struct turn *turn);

/* Whether a running task may pause. */
bool turns_has_room(const struct turns *turns, const struct turn *turn);
/*
 * The paused task to refuse for the sake of this one, or NULL. It is of the tenant that has the
 * most room; or else this one is cheaper, or urgent.
 */
struct turn *turns_choose_refused(const struct turns *turns, const struct turn *turn);
/* A running task gives up its place. It gets another only after turns_queue(). */
void turns_pause(struct turns *turns, struct turn *turn, int64_t now_ns);
void turns_queue(struct turns *turns, struct turn *turn, enum turn_lane lane, int64_t now_ns);
bool turns_is_overdue(const struct turn *turn, int64_t now_ns);
/* A paused task is refused, or is wanted no more. */
void turns_drop(struct turns *turns, struct turn *turn);
