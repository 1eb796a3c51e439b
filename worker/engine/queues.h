/*
 * Who is in a scheduler: its sequences by state, the requests that they belong to, and the tenants
 * of those. It only keeps the books; admission.h, preemption.h and sharing.h decide by them.
 */
#pragma once

#include "worker/engine/sequence.h"

struct queued_tenant {
    struct list link;
    struct page_hash name;
    uint32_t request_count;
    uint32_t running;
    int32_t first_priority; /* the lowest of its requests', or 0 if that is lower */
    uint64_t turn;          /* when it was last given a place */
};

struct queued_request {
    struct list link;
    struct queued_tenant *tenant;
    uint64_t id;
    int32_t priority;
    struct list waiting; /* its sequences that have begun, here or elsewhere; then by arrival */
    uint32_t running;
    uint32_t sequence_count; /* running or waiting */
    uint64_t tokens_due;
    uint64_t first_turn; /* when it came */
    uint64_t turn;       /* since when it has waited for its next place */
    bool has_waited;     /* it has lost a place, here or elsewhere, or was long passed over */
    struct list *next;   /* admission's position in `waiting` */
};

struct queues {
    struct list running; /* sequences, by arrival */
    struct list requests;
    struct list tenants;
    uint32_t running_count;
    uint32_t waiting_count;
    uint64_t tokens_due; /* of prompts, running or waiting, that are still to compute */
    uint64_t clock;      /* counts arrivals and admissions */
};

#define SEQUENCE_AT(node) CONTAINER_OF(node, struct sequence, queue)
#define REQUEST_AT(node) CONTAINER_OF(node, struct queued_request, link)

void queues_init(struct queues *queues);
/* Does not free the sequences. */
void queues_free(struct queues *queues);

/* The sequence waits. Those of one request must be added one after another. */
void queues_add(struct queues *queues, struct sequence *sequence, uint32_t tokens_due);
void queues_run(struct queues *queues, struct sequence *sequence);
/* A running sequence waits again, ahead of those that came later. */
void queues_send_back(struct queues *queues, struct sequence *sequence, uint32_t tokens_due);
/* Harmless if it has finished. */
void queues_finish(struct queues *queues, struct sequence *sequence);
/* What the prefix cache has of a waiting sequence has changed. */
void queues_set_due(struct queues *queues, struct sequence *sequence, uint32_t tokens_due);
/* After a running sequence's `computed` or tokens have changed. */
void queues_recount(struct queues *queues, struct sequence *sequence);

/*
 * Lower goes first. A tenant's priorities are shifted so that none is under 0. It can thus order
 * its own requests, and give way to other tenants, but cannot get ahead of them.
 */
static inline int64_t queues_priority(const struct queued_request *request)
{
    return (int64_t)request->priority - request->tenant->first_priority;
}

/* The same for computing a prompt. One whose client has seen its answer begin goes before all. */
static inline int64_t queues_rank(const struct sequence *sequence)
{
    return sequence->resumed && sequence->token_count > sequence->prompt_count
               ? -1
               : queues_priority(sequence->request);
}

/* The rows that would give each of its sequences a token. */
static inline uint64_t queues_size(const struct queued_request *request)
{
    return request->tokens_due + request->sequence_count;
}
