/*
 * An API, as a reader of requests and a writer of events.
 *
 * A dialect knows nothing of engines or failover. It needs only to be a pure function: the same
 * body, id, time and events give the same bytes. When a worker takes an answer over, a new writer
 * is given the events so far, and what it writes for them is thrown away. Those events lack their
 * scores, so a score must not decide how many objects a stream has, if the stream numbers them.
 */
#pragma once

#include "worker/generation/event.h"
#include "worker/generation/request.h"

/* The most that a writer may hold back. It is sent from the HTTP loop, where probes wait. */
#define DIALECT_MAX_HELD_BYTES (32 * MIB)

struct dialect {
    size_t writer_size; /* of its state for one request, which starts zeroed */
    /*
     * On a thread of the job pool. The body is an object whose `model` has been checked. It is
     * released after this, and the request outlives the writer.
     */
    bool (*read)(void *writer, struct request *request, const struct fields *body);
    /*
     * Appends whole server-sent events; or, unless the request is a stream, the body at EVENT_END.
     * It fails only if the answer has grown too large.
     */
    bool (*write)(void *writer, const struct event *event, struct buffer *out,
                  struct http_problem *problem);
    /* Releases what the writer holds, whether or not `read` succeeded. */
    void (*free)(void *writer);
};

extern const struct dialect dialect_chat;
extern const struct dialect dialect_completions;
extern const struct dialect dialect_responses;
extern const struct dialect dialect_messages;
extern const struct dialect dialect_embeddings;
extern const struct dialect dialect_rerank;
extern const struct dialect dialect_score;

/* Returns the writer, or NULL. Either way, release the request after any writer. */
void *dialect_open(const struct dialect *dialect, struct request *request, struct str body,
                   struct http_problem *problem);
/* Accepts NULL for the writer. */
void dialect_close(const struct dialect *dialect, void *writer);

/* A route that needs the model's tokenizer, but no engine. It too runs in the job pool. */
typedef bool dialect_query(const struct served_model *model, const struct fields *body,
                           struct buffer *reply);

dialect_query dialect_tokenize;
dialect_query dialect_detokenize;
dialect_query dialect_responses_count;
dialect_query dialect_count_tokens;
