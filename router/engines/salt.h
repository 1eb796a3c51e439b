/*
 * Keeps tenants apart in another engine's prefix cache. The engine sees only the router's key, so
 * the tenant goes into the request's body, as the `cache_salt` that vLLM and SGLang read.
 */
#pragma once

#include "common/base/buffer.h"
#include "common/http/tenant.h"

/*
 * Appends `body` with the tenant as its only `cache_salt`. Returns false if it is not a JSON
 * object. `forbids_reuse` is for llama.cpp, which has no salt, and must be told to use no cached
 * prompt.
 */
bool foreign_salt_write(struct buffer *out, struct str body, struct tenant tenant,
                        bool forbids_reuse);
