/* `allowed_token_ids` and `bad_words`, as vLLM has them. */
#pragma once

#include "worker/generation/request.h"

bool restrictions_read(struct request *request, const struct fields *fields);
