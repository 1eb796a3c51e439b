#include "kernels/gpu_weights.h"

#include <string.h>

#include "common/base/macros.h"

#define RUN_COLUMNS 8
/* As cudaMalloc() aligns, which cuBLAS's fastest kernels want. */
#define ALIGNMENT 256

uint64_t gpu_matrix_bytes(const struct weight_shape *shape)
{
    if (shape->format.code == WEIGHT_PLAIN)
        return ROUND_UP((uint64_t)shape->rows * shape->columns * sizeof(uint16_t), ALIGNMENT);
    return gpu_group_map_bytes(shape) +
           ROUND_UP((uint64_t)shape->rows * gpu_row_layout_of(shape).bytes, ALIGNMENT);
}

size_t gpu_group_map_bytes(const struct weight_shape *shape)
{
    return ROUND_UP(shape->columns * sizeof(*shape->group_of), ALIGNMENT);
}

struct gpu_row_layout gpu_row_layout_of(const struct weight_shape *shape)
{
    struct weight_format format = shape->format;
    struct gpu_row_layout layout;
    layout.row_scale = ROUND_UP(shape->columns, RUN_COLUMNS) * weight_code_bits(format.code) / 8;
    layout.scales = layout.row_scale + (format.has_row_scales ? sizeof(float) : 0);
    layout.zeros = layout.scales + shape->group_count * (uint32_t)weight_scale_size(format.scale);
    layout.bytes = ROUND_UP(layout.zeros + (format.has_zeros ? shape->group_count : 0), 8);
    return layout;
}

void gpu_pack_group_map(uint16_t *packed, const struct weight_shape *shape)
{
    for (size_t i = 0; i < gpu_group_map_bytes(shape) / sizeof(*packed); i++)
        packed[i] = shape->group_of[MIN_OF(i, shape->columns - 1)];
}

static void pack_codes(uint8_t *restrict packed, const uint8_t *restrict codes, size_t columns,
                       uint32_t bits)
{
    size_t padded = ROUND_UP(columns, RUN_COLUMNS);
    uint8_t last = codes[columns - 1];
    if (bits == 8) {
        memcpy(packed, codes, columns);
        memset(packed + columns, last, padded - columns);
        return;
    }
    for (size_t i = 0; i < columns / 2; i++)
        packed[i] = (uint8_t)(codes[2 * i] | codes[2 * i + 1] << 4);
    memset(packed + columns / 2, last | last << 4, padded / 2 - columns / 2);
}

void gpu_pack_row(uint8_t *packed, const struct weight_shape *shape,
                  const struct weight_rows *source, uint32_t row)
{
    struct weight_format format = shape->format;
    struct gpu_row_layout layout = gpu_row_layout_of(shape);
    size_t first_group = row * source->group_stride;
    pack_codes(packed, source->codes + row * source->code_stride, shape->columns,
               weight_code_bits(format.code));
    if (format.has_row_scales)
        memcpy(packed + layout.row_scale, source->row_scales + row, sizeof(float));
    memcpy(packed + layout.scales,
           (const char *)source->scales + first_group * weight_scale_size(format.scale),
           layout.zeros - layout.scales);
    memset(packed + layout.zeros, 0, layout.bytes - layout.zeros);
    if (format.has_zeros)
        memcpy(packed + layout.zeros, source->zeros + first_group, shape->group_count);
}
