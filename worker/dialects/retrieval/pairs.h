/*
 * A score for each pair of a query and a document. A cross-encoder reads the two together. With an
 * embedding model each is embedded alone, and the score is the cosine of their vectors.
 */
#pragma once

#include "worker/dialects/retrieval/inputs.h"
#include "worker/generation/event.h"

/* Start with a zeroed one, and release it with pairs_free() whatever the result. */
struct pairs {
    const struct request *request;
    size_t query_count; /* 1, or one for each document */
    size_t count;
    bool activates;
    float *vectors; /* by prompt. With an embedding model, those of the queries come first. */
};

bool pairs_read(struct pairs *pairs, struct request *request, const struct fields *body,
                const struct input_list *queries, const struct input_list *documents);
void pairs_free(struct pairs *pairs);

/* Takes an EVENT_VECTOR. */
void pairs_take(struct pairs *pairs, const struct event *event);
/* Once all have come. */
float pairs_score(const struct pairs *pairs, size_t index);
