#include "kernels/weight_format.h"

#include <math.h>

#include "common/base/macros.h"
#include "kernels/element.h"

uint32_t weight_code_bits(enum weight_code code)
{
    return code == WEIGHT_INT4 || code == WEIGHT_FP4 ? 4 : 8;
}

size_t weight_scale_size(enum weight_scale scale)
{
    return scale == WEIGHT_SCALE_F32                                 ? 4
           : scale == WEIGHT_SCALE_BF16 || scale == WEIGHT_SCALE_F16 ? 2
                                                                     : 1;
}

/* A sign, an exponent and a fraction, with subnormal numbers and the usual bias. */
static float small_float(uint8_t byte, int exponent_bits, int fraction_bits)
{
    int fraction = byte & ((1 << fraction_bits) - 1);
    int exponent = (byte >> fraction_bits) & ((1 << exponent_bits) - 1);
    int bias = (1 << (exponent_bits - 1)) - 1;
    int significand = exponent > 0 ? fraction + (1 << fraction_bits) : fraction;
    float size = ldexpf((float)significand, MAX_OF(exponent, 1) - bias - fraction_bits);
    return (byte >> (exponent_bits + fraction_bits)) & 1 ? -size : size;
}

float weight_code_value(enum weight_code code, uint8_t byte)
{
    if (code == WEIGHT_FP8)
        return (byte & 0x7F) == 0x7F ? NAN : small_float(byte, 4, 3);
    return code == WEIGHT_FP4 ? small_float(byte, 2, 1) : (float)byte;
}

float weight_scale_value(enum weight_scale scale, const void *scales, size_t index)
{
    const uint8_t *bytes = (const uint8_t *)scales + index * weight_scale_size(scale);
    if (scale == WEIGHT_SCALE_E4M3)
        return weight_code_value(WEIGHT_FP8, *bytes);
    if (scale == WEIGHT_SCALE_E8M0)
        return *bytes == 0xFF ? NAN : ldexpf(1, *bytes - 127);
    enum element_type type = scale == WEIGHT_SCALE_F32    ? ELEMENT_F32
                             : scale == WEIGHT_SCALE_BF16 ? ELEMENT_BF16
                                                          : ELEMENT_F16;
    float value;
    element_convert(&value, ELEMENT_F32, bytes, type, 1);
    return value;
}

float weight_value(struct weight_format format, const struct weight_rows *rows, uint32_t row,
                   uint32_t column, uint32_t group)
{
    size_t index = row * rows->group_stride + group;
    float value = weight_code_value(format.code, rows->codes[row * rows->code_stride + column]);
    if (format.has_zeros)
        value -= (float)rows->zeros[index];
    else if (format.code == WEIGHT_INT8 || format.code == WEIGHT_INT4)
        value -= (float)(1 << (weight_code_bits(format.code) - 1));
    value *= weight_scale_value(format.scale, rows->scales, index);
    return format.has_row_scales ? value * rows->row_scales[row] : value;
}

uint64_t weight_shape_bytes(const struct weight_shape *shape)
{
    struct weight_format format = shape->format;
    uint64_t row = DIVIDE_UP((uint64_t)shape->columns * weight_code_bits(format.code), 8) +
                   shape->group_count * (weight_scale_size(format.scale) + format.has_zeros) +
                   (format.has_row_scales ? sizeof(float) : 0);
    return shape->rows * row;
}
