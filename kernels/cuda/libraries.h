/*
 * The calls into cuBLAS and NCCL that a step makes. Trials go through the same functions, so that
 * they try what serving uses. Each only enqueues work in the context's stream.
 *
 * NCCL runs without its support for mixing graphs and eager calls. So no eager collective may be
 * enqueued while a graph is in flight: wait for the stream first.
 */
#pragma once

#include "kernels/cuda/context.h"

struct cuda_array {
    void *values; /* on the device, dense */
    uint32_t rows;
    uint32_t width;
    enum element_type type;
};

/* The first `rows` rows of out = in * transpose(weights). Further columns are left alone. */
bool cuda_multiply(const struct cuda_context *context, const struct cuda_array *out,
                   const struct cuda_array *in, const struct cuda_array *weights, uint32_t rows,
                   struct error *error);

/* Sums over the ranks. `out` may be `in`. */
bool cuda_sum(const struct cuda_context *context, void *out, const void *in, size_t count,
              enum element_type type, struct error *error);

/*
 * Each rank r but the first sends bytes[r] from the start of its `slots`. Rank 0 receives them at
 * slots + (r - 1) * stride_bytes.
 */
bool cuda_collect(const struct cuda_context *context, void *slots, size_t stride_bytes,
                  const size_t *bytes, struct error *error);
