/* A chat or text completion request, checked and tokenized. Nothing invalid gets past this. */
#pragma once

#include "common/wire/wire.h"
#include "worker/engine/sampling.h"
#include "worker/generation/prompt.h"

#define REQUEST_MAX_CHOICES 128
#define REQUEST_MAX_STOPS 64
#define REQUEST_MAX_STOP_BYTES 1024
#define REQUEST_MAX_ID_BYTES 256

struct request {
    enum wire_endpoint endpoint;
    struct tenant tenant;
    struct prompt *prompts;
    uint32_t prompt_count;
    uint32_t choices_per_prompt;
    uint32_t max_tokens;

    struct sampling sampling;
    struct token_bias *biases;
    size_t bias_count;
    struct str stops[REQUEST_MAX_STOPS]; /* owned */
    size_t stop_count;
    struct grammar *grammar;    /* NULL if the answer is free */
    struct reply_syntax syntax; /* of a chat's answer; its targets are owned */

    struct buffer id; /* the answer's */
    bool stream;
    bool include_usage;
    bool reports_cached_tokens;
    bool usage_in_every_event;
    bool include_reasoning;
    bool echo;
    bool keep_stop;
    bool skip_special_tokens;
    bool tokens_as_ids; /* log-probabilities name tokens "token_id:N" */
};

/* Whatever the result, release the request with request_free(). */
bool request_read(struct request *request, const struct served_model *model,
                  const struct wire_envelope *envelope, struct http_problem *problem);
void request_free(struct request *request);

static inline bool request_wants_logprobs(const struct request *request)
{
    return request->sampling.top_count != PLAN_NONE;
}
