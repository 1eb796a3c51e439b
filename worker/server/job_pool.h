/*
 * Threads for the work that would hold up the HTTP loop: JSON, templates, tokenizing and grammars.
 * A task runs on one of them, and is then finished on the loop's thread. One that proves costly
 * pauses in effort_check(), keeping its thread, and goes on when turns.h says so.
 */
#pragma once

#include "common/base/loop.h"
#include "common/http/reply.h"
#include "worker/server/turns.h"

struct job_pool;

enum job_pool_refusal {
    JOB_POOL_NOT_REFUSED,
    JOB_POOL_FULL,
    JOB_POOL_OVERDUE,
    JOB_POOL_STOPPING,
};

/* Embedded in its owner. Set the first six fields, and zero the rest. */
struct job_pool_task {
    void (*work)(void *context);
    void (*finish)(void *context); /* always runs, and may free the task */
    void *context;
    size_t bytes;                  /* of its input */
    uint64_t tenant;               /* tenants take turns for costly work */
    bool urgent;                   /* it goes first, and is not refused for its cost */
    _Atomic bool abandoned;        /* set it to skip `work`, or to cut that short */
    enum job_pool_refusal refusal; /* private, as is the rest */
    struct turn turn;
    struct job_pool_run *run;
    struct loop_task task;
};

struct job_pool_counts {
    size_t paused;
    uint64_t refused;
    int64_t costly_ns; /* processor time beyond the tasks' first turns */
};

struct job_pool *job_pool_create(struct loop *loop, struct error *error);
/* Waits for the tasks. Their `finish` calls are left on the loop, for one more turn. */
void job_pool_destroy(struct job_pool *pool);
/* False if too many tasks, or too many bytes, are waiting. */
bool job_pool_submit(struct job_pool *pool, struct job_pool_task *task);
/* For `finish`. If so, `work` was cut short, and what it left is good only for freeing. */
bool job_pool_was_refused(const struct job_pool_task *task, struct http_problem *problem);
struct job_pool_counts job_pool_counts(struct job_pool *pool);
