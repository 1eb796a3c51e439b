/* The log-probabilities of an answer's tokens, kept so that any run of them can be written. */
#pragma once

#include "worker/generation/event.h"
#include "worker/generation/request.h"

/* Tokens of the answer, counted from 0; `end` is one past the last. */
struct token_run {
    size_t first;
    size_t end;
};

/* A zeroed struct is empty. After a failover it has more tokens than entries, for a while. */
struct scores {
    struct token_list tokens;
    struct buffer entries;    /* JSON objects, each after a comma */
    struct token_list starts; /* of the entries */
};

/* Takes an EVENT_TOKEN or an EVENT_SCORE. */
void scores_take(struct scores *scores, const struct request *request, const struct event *event);
/*
 * The tokens, from `earliest` on, that spell `text`, which the latest has just let go. Those before
 * them were a thought, a call or markup.
 */
struct token_run scores_find(const struct scores *scores, const struct request *request,
                             size_t earliest, struct str text);
/* Appends `,"logprobs":` and an array. */
void scores_write(const struct scores *scores, struct token_run run, struct buffer *out);
void scores_free(struct scores *scores);
