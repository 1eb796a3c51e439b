/* A problem with the conversation, reworded for the request that the client sent. */
#pragma once

#include "worker/dialects/messages/toolset.h"
#include "worker/generation/request.h"

/* Makes it name the request's own fields. */
void messages_problem_rename(struct http_problem *problem, const struct toolset *toolset);
/* Puts a prompt that is too long in the words by which this API's clients know it. */
void messages_problem_word_overflow(struct http_problem *problem, const struct request *request);
