/* The memory that a rank will ask its device for, but for caches and states. */
#pragma once

#include "worker/rank/channel.h"

struct rank_needs {
    uint64_t weight_bytes;     /* as if all that is not quantised had the setup's weight_type */
    uint64_t gpu_matrix_bytes; /* the matrices alone, as a GPU lays them out */
    uint64_t activations;      /* elements, in the precision that the device computes in */
    uint64_t floats;           /* logits, a GPU's rotations, norms and biases */
    bool is_quantised;
};

/* `sources` is NULL for dummy weights. */
struct rank_needs rank_needs_of(const struct rank_setup *setup, const struct model_sources *sources,
                                uint32_t rank);
