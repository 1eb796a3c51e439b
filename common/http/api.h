/* Whose conventions a request's errors follow. The path decides, even one that nobody serves. */
#pragma once

#include "common/base/str.h"

enum http_api {
    HTTP_API_OPENAI,
    HTTP_API_ANTHROPIC,
};

/* The one code that Anthropic's errors carry. On it, their SDK goes on without a stored thread. */
#define HTTP_CODE_NO_THREADS "thread_unsupported_request"

static inline enum http_api http_api_of_path(struct str path)
{
    return str_is(path, "/v1/messages") || str_starts_with(path, STR("/v1/messages/"))
               ? HTTP_API_ANTHROPIC
               : HTTP_API_OPENAI;
}
