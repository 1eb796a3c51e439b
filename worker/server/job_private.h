/* Private to job.c, job_start.c, job_waiting.c, job_results.c and job_failures.c. */
#pragma once

#include "worker/generation/answer.h"
#include "worker/server/backlog.h"
#include "worker/server/job.h"
#include "worker/server/outlet.h"

/* A choice's sequence. Its address is the owner that the engine reports results to. */
struct strand {
    struct job *job;
    struct sequence *sequence; /* NULL if it needs the engine no more */
    int64_t token_ns;          /* when its last new token came; 0 before the first */
};

struct job {
    struct worker *worker;
    struct list link;
    struct outlet outlet;
    uint64_t number; /* from 1 */
    int64_t started_ns;
    bool has_begun;               /* one of its sequences has joined the batch */
    size_t load;                  /* its share of the worker's */
    size_t sequence_count;        /* those that the engine has */
    struct stream_record *record; /* NULL unless its tokens are being kept */
    struct backlog *backlog;      /* NULL unless its client is catching up */

    /* While `preparing`, the pool's thread owns all that follows. */
    bool preparing;
    struct job_pool_task task;
    struct wire_envelope envelope;
    char *body;
    uint64_t body_hash;
    bool failed; /* for the reason in `problem` */
    struct http_problem problem;
    struct request request;
    const struct dialect *dialect;
    void *writer;
    struct buffer bytes; /* written for the client, and not yet sent */
    struct answer answer;
    struct strand *strands;
};

void job_set_load(struct job *job, size_t load);
/* However many sequences it has, it leaves half of the queue to others. */
size_t job_places_for(const struct job *job, size_t sequences);
/* One of its sequences has joined the batch. */
void job_note_begun(struct job *job);
/* The last step that any of its sequences was planned into. */
uint64_t job_last_step(const struct job *job);

/* The job may be gone after any of the rest. */

/* Sets its load by its sequences, and finishes it if none is left. */
void job_count_places(struct job *job);
void job_fail(struct job *job, const struct http_problem *problem);
/* Another worker may take it. Returns false. */
bool job_refuse(struct job *job, enum wire_reason reason, const struct http_problem *problem);
void job_cancel(struct job *job);
/* After its response has ended, one way or another. */
void job_close_as(struct job *job, enum request_outcome outcome);
/* For one that was closed while the pool had it. */
void job_destroy(struct job *job);
