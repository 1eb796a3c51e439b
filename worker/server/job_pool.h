/*
 * Threads for the work that would hold up the HTTP loop: JSON, templates and tokenizing. A job
 * runs on one of them, and is then finished on the loop's thread.
 */
#pragma once

#include "common/base/list.h"
#include "common/base/loop.h"

struct pool;

/* Embedded in its owner. Set the first five fields, and zero the rest. */
struct pool_job {
    void (*work)(void *context);
    void (*finish)(void *context); /* always runs, and may free the job */
    void *context;
    size_t bytes;           /* of its input */
    bool urgent;            /* it goes to the front */
    _Atomic bool abandoned; /* set it to skip `work`, if that has not begun */
    struct list queue;      /* private */
    struct loop_task task;  /* private */
};

struct pool *pool_create(struct loop *loop, struct error *error);
/* Waits for the jobs. Their `finish` calls are left on the loop, for one more turn. */
void pool_destroy(struct pool *pool);
/* False if too many jobs, or too many bytes, are waiting. */
bool pool_submit(struct pool *pool, struct pool_job *job);
