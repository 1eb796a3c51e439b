/* The part of a plan that tells the device how an input becomes a vector. */
#pragma once

#include "worker/engine/sequence.h"
#include "worker/model/spec.h"

/* Zeroed for a model that generates. */
struct pooling {
    enum model_pooling kind;
    struct model_encoder encoder;
    /*
     * If not 0, inputs are never split between steps. A step takes as many as fit in this many
     * tokens, or one that is longer.
     */
    uint32_t whole_step_tokens;
};

/* Adds the output that ends at `row`. It reaches back only if the run is the whole input. */
void pooling_plan_output(const struct pooling *pooling, const struct sequence *sequence,
                         struct plan *plan, uint32_t row);
/* Adds the position and type of each of the input's tokens, if the model is an encoder. */
void pooling_plan_places(const struct pooling *pooling, const struct sequence *sequence,
                         struct plan *plan);
