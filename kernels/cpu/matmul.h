/* Products with weights: one for a dense layer, or one for each chosen expert, in a single job. */
#pragma once

#include "kernels/cpu/device.h"

/* out = in * transpose(weights) + bias, for some of the buffers' rows. */
struct cpu_matmul_part {
    const struct backend_matrix *weights;
    const float *bias; /* or NULL. It is read in whole vectors */
    uint32_t rows;     /* at least 1 */
    /* Which rows, or NULL for the first ones. */
    const uint32_t *in_rows;
    const uint32_t *out_rows;

    /* How cpu_matmul_parts() cuts it into tiles. */
    uint32_t first_tile;
    uint32_t band_rows;
    uint32_t band_tiles;
    uint32_t stretch;
    bool is_strided;
};

/* Makes the working memory for matrices that have a cpu_coding.order, unless it exists. */
bool cpu_matmul_allow_reordering(struct backend *backend, struct error *error);

/* No two parts have the same row of `out`. */
void cpu_matmul_parts(struct backend *backend, struct backend_buffer *out,
                      const struct backend_buffer *in, struct cpu_matmul_part *parts,
                      uint32_t part_count);
