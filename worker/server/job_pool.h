/*
 * Threads for the work that would hold up the HTTP loop: JSON, templates and tokenizing. A task
 * runs on one of them, and is then finished on the loop's thread.
 */
#pragma once

#include "common/base/list.h"
#include "common/base/loop.h"

struct job_pool;

/* Embedded in its owner. Set the first five fields, and zero the rest. */
struct job_pool_task {
    void (*work)(void *context);
    void (*finish)(void *context); /* always runs, and may free the task */
    void *context;
    size_t bytes;           /* of its input */
    bool urgent;            /* it goes to the front */
    _Atomic bool abandoned; /* set it to skip `work`, if that has not begun */
    struct list queue;      /* private */
    struct loop_task task;  /* private */
};

struct job_pool *job_pool_create(struct loop *loop, struct error *error);
/* Waits for the tasks. Their `finish` calls are left on the loop, for one more turn. */
void job_pool_destroy(struct job_pool *pool);
/* False if too many tasks, or too many bytes, are waiting. */
bool job_pool_submit(struct job_pool *pool, struct job_pool_task *task);
