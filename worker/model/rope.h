/* Rotary position embeddings: default, linear, llama3 and yarn. */
#pragma once

#include "worker/model/spec.h"

/* The result points into `rope`. */
struct rotation model_rope_rotation(const struct model_rope *rope);
bool model_rope_equals(const struct model_rope *a, const struct model_rope *b);
