/*
 * Lets work whose cost cannot be told from its input take turns with other work. Its loops call
 * effort_check(), and whoever runs the thread decides when it pauses and when it is given up. On a
 * thread with no such owner, work always goes on.
 *
 * What comes of work that was given up means nothing: the owner discards it, and nobody caches it.
 */
#pragma once

#include <stdbool.h>

struct effort_owner {
    /* False once the turn is used up, and from then on until a wait has succeeded. */
    bool (*has_time)(struct effort_owner *owner);
    /* For a longer turn; or, unless it is NULL, for `*event`. False if the work is given up. */
    bool (*wait)(struct effort_owner *owner, const _Atomic bool *event);
    bool is_urgent; /* a stream that has begun depends on it */
};

/* For this thread. NULL for none. */
void effort_set_owner(struct effort_owner *owner);
bool effort_is_urgent(void);

/* Cheap enough for inner loops. It may pause. If it returns false, unwind. */
bool effort_check(void);

/*
 * For work that holds too much memory to pause. When a turn ends, effort_check() fails in `attempt`
 * instead. Then `discard` frees what it made, and it starts again in a longer turn. Returns false
 * if the work was given up. Calls do not nest.
 */
bool effort_run_whole(void (*attempt)(void *), void (*discard)(void *), void *context);

/* Whether effort_wait_for() may be called. */
bool effort_can_wait(void);
/* Stands aside until work of the same owner has set `*event`. False if this work is given up. */
bool effort_wait_for(const _Atomic bool *event);
