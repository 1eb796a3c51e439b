/*
 * How a matrix lies in a GPU's memory. It needs no module, so a memory plan can be exact.
 *
 * A plain matrix is a dense array of 16-bit elements. A quantised one is its map of groups, and
 * then its rows, each with its own scales and zeros. Map and codes are padded to a multiple of 8
 * columns by repeating the last, so the padding is no larger than a real weight.
 */
#pragma once

#include "kernels/weight_format.h"

/*
 * Where the parts of a quantised row lie, in bytes from its start. The codes come first, with the
 * earlier column in the low half of a shared byte.
 */
struct gpu_row_layout {
    uint32_t row_scale;
    uint32_t scales;
    uint32_t zeros;
    uint32_t bytes; /* a multiple of 8 */
};

/* All that a matrix takes, quantised or WEIGHT_PLAIN. These three do not read `group_of`. */
uint64_t gpu_matrix_bytes(const struct weight_shape *shape);
size_t gpu_group_map_bytes(const struct weight_shape *shape);
struct gpu_row_layout gpu_row_layout_of(const struct weight_shape *shape);

void gpu_pack_group_map(uint16_t *packed, const struct weight_shape *shape);
void gpu_pack_row(uint8_t *packed, const struct weight_shape *shape,
                  const struct weight_rows *source, uint32_t row);
