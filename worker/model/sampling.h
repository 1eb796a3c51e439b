/* The defaults for requests, as generation_config.json spells them. */
#pragma once

#include "worker/model/fields.h"
#include "worker/model/spec.h"

#define MODEL_NEUTRAL_SAMPLING                                                                     \
    ((struct model_sampling){.temperature = 1, .top_p = 1, .repetition_penalty = 1})

/* What the fields lack stays as it is. */
void model_sampling_read(struct model_fields *fields, struct model_sampling *sampling);
