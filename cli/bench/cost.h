/* The least work that a model needs for a batch, whatever the kernels do. */
#pragma once

#include "cli/bench/batch.h"

struct batch_cost {
    double prefill_flops; /* for all the prompts */
    /* For the decode step in the middle of the answers. */
    double step_flops;
    double step_bytes;
};

/*
 * A step reads each weight that it uses once, in the form in which it is held. Each token is taken
 * to choose its experts at random.
 */
struct batch_cost batch_cost_of(const struct engine_setup *setup, struct batch_shape shape);
