/* A problem with the conversation, reworded for the request that the client sent. */
#pragma once

#include "worker/dialects/messages/toolset.h"
#include "worker/generation/request.h"

/* Makes the problem of `body` name its own fields. */
void messages_problem_rename(const struct fields *body, const struct toolset *toolset);
/* Puts a prompt that is too long in the words by which this API's clients know it. */
void messages_problem_word_overflow(struct http_problem *problem, const struct request *request);
