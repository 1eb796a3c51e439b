/* The answer to /v1/models, which OpenAI's clients and Anthropic's both ask of that one path. */
#pragma once

#include "common/http/server.h"

/*
 * Sends `json`, which is a list of models or one model's card in OpenAI's shape. A request with the
 * header anthropic-version also gets the members of Anthropic's shape.
 */
void model_list_reply(struct http_exchange *exchange, struct str json);
