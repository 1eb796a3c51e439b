/*
 * The sizes that CUDA's kernels take, beyond the limits of all back ends (kernels/blocks.h). This
 * needs no CUDA header, so that a worker can refuse a model before it downloads the weights.
 */
#pragma once

#include "kernels/blocks.h"

#define CUDA_MAX_VOCABULARY 524288
/* Both are read 16 bytes at a time. */
#define CUDA_HEAD_SIZE_MULTIPLE 8
#define CUDA_DELTA_KEY_MULTIPLE 4

static inline bool cuda_head_size_is_supported(uint32_t head_size)
{
    return head_size > 0 && head_size % CUDA_HEAD_SIZE_MULTIPLE == 0 &&
           head_size <= BLOCK_MAX_HEAD_SIZE;
}
