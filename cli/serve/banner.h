#pragma once

#include "common/base/buffer.h"
#include "worker/model/spec.h"

/* What a user sees once the model is served: its URL, and a command for any POSIX shell. */
void serve_write_banner(struct buffer *out, const char *model_name, enum model_task task,
                        const char *url, bool has_key);
