#pragma once

#include "worker/model/fields.h"
#include "worker/model/spec.h"

/* Sets `rope` from config.json, and lengthens `max_positions` as the scaling allows. */
void model_rope_configure(struct model_fields *file, uint32_t head_size, uint32_t *max_positions,
                          struct model_rope *rope);
