/* What the model is shown of a request, in the form that request_read_conversation() takes. */
#pragma once

#include "worker/dialects/responses/toolset.h"
#include "worker/generation/served_model.h"

/* Start with a zeroed one. */
struct conversation {
    struct fields fields; /* it borrows from the body */
    struct toolset tools;
};

/*
 * With `truncation: auto`, old turns are left out until an answer of `max_tokens` fits `room` too.
 * Whatever the result, release it with conversation_free().
 */
bool conversation_read(struct conversation *conversation, const struct served_model *model,
                       const struct fields *body, int64_t now_s, uint32_t room,
                       uint32_t max_tokens);
/* Counts its prompt's tokens. That rewrites it, so it is then good for nothing else. */
bool conversation_count(const struct conversation *conversation, const struct served_model *model,
                        int64_t now_s, size_t *count);
/* Makes a problem with the conversation name the field that the client sent. Returns false. */
bool conversation_blame(const struct conversation *conversation, const struct fields *body);
void conversation_free(struct conversation *conversation);
