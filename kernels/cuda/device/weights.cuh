/*
 * Reads a matrix in runs of 8 columns, as 16-bit elements, whatever its format. The format is the
 * same for a whole block, so no branch on it splits a warp.
 */
#pragma once

#include "kernels/cuda/device/elements.cuh"
#include "kernels/cuda/device/products.h"

constexpr uint32_t RUN = 8;

/* A run of a dense row, with zeros past its end. `column` is within the row. */
DEVICE uint4 load_run(const uint16_t *row, uint32_t column, uint32_t width)
{
    if (width % RUN == 0)
        return *(const uint4 *)(row + column);
    uint64_t low = 0;
    uint64_t high = 0;
#pragma unroll 1
    for (uint32_t i = min(column + RUN, width); i > column; i--) {
        high = high << 16 | low >> 48;
        low = low << 16 | row[i - 1];
    }
    return {(uint32_t)low, (uint32_t)(low >> 32), (uint32_t)high, (uint32_t)(high >> 32)};
}

DEVICE const uint8_t *row_of(const cuda_weights &weights, uint32_t row)
{
    size_t bytes = weights.format.code == WEIGHT_PLAIN ? weights.columns * sizeof(uint16_t)
                                                       : weights.layout.bytes;
    return (const uint8_t *)weights.values + row * bytes;
}

/* A run as it is stored. This is apart from decode_run() so that several loads can be in flight. */
DEVICE uint4 load_codes(const cuda_weights &weights, const uint8_t *row, uint32_t column)
{
    weight_code code = weights.format.code;
    if (code == WEIGHT_PLAIN)
        return load_run((const uint16_t *)row, column, weights.columns);
    if (code == WEIGHT_INT4 || code == WEIGHT_FP4)
        return {*(const uint32_t *)(row + column / 2), 0, 0, 0};
    uint2 bytes = *(const uint2 *)(row + column);
    return {bytes.x, bytes.y, 0, 0};
}

/* Moved into a float16, a small float keeps its digits, subnormal or not. Only the bias differs. */
DEVICE float fp8_value(uint32_t byte)
{
    float value = widen<__half>((byte & 0x80) << 8 | (byte & 0x7F) << 7) * 0x1p8F;
    return (byte & 0x7F) == 0x7F ? NAN : value;
}

DEVICE float fp4_value(uint32_t nibble)
{
    return widen<__half>((nibble & 8) << 12 | (nibble & 7) << 9) * 0x1p14F;
}

/* The last bits of 2^23 count in ones. This is quicker than the conversion's own instruction. */
DEVICE float integer_value(uint32_t bits)
{
    return __uint_as_float(0x4B000000 | bits) - 0x1p23F;
}

DEVICE piece<RUN> code_values(weight_code code, uint4 codes)
{
    piece<RUN> values;
    if (code == WEIGHT_INT4) {
#pragma unroll
        for (uint32_t i = 0; i < RUN; i++)
            values.at[i] = integer_value(codes.x >> 4 * i & 0xF);
    } else if (code == WEIGHT_FP4) {
#pragma unroll
        for (uint32_t i = 0; i < RUN; i++)
            values.at[i] = fp4_value(codes.x >> 4 * i);
    } else if (code == WEIGHT_INT8) {
#pragma unroll
        for (uint32_t i = 0; i < RUN; i++)
            values.at[i] = integer_value((i < 4 ? codes.x : codes.y) >> i % 4 * 8 & 0xFF);
    } else {
#pragma unroll
        for (uint32_t i = 0; i < RUN; i++)
            values.at[i] = fp8_value((i < 4 ? codes.x : codes.y) >> i % 4 * 8);
    }
    return values;
}

DEVICE float scale_of(const cuda_weights &weights, const uint8_t *row, uint32_t group)
{
    const uint8_t *scales = row + weights.layout.scales;
    weight_scale type = weights.format.scale;
    if (type == WEIGHT_SCALE_F32)
        return ((const float *)scales)[group];
    if (type == WEIGHT_SCALE_BF16 || type == WEIGHT_SCALE_F16) {
        uint32_t bits = ((const uint16_t *)scales)[group];
        return type == WEIGHT_SCALE_BF16 ? widen<__nv_bfloat16>(bits) : widen<__half>(bits);
    }
    uint32_t byte = scales[group];
    if (type == WEIGHT_SCALE_E4M3)
        return fp8_value(byte);
    return byte == 0xFF ? NAN : byte == 0 ? 0x1p-127F : __uint_as_float(byte << 23);
}

DEVICE float zero_of(const cuda_weights &weights, const uint8_t *row, uint32_t group)
{
    weight_code code = weights.format.code;
    if (weights.format.has_zeros)
        return integer_value(row[weights.layout.zeros + group]);
    return code == WEIGHT_INT4 ? 8.0F : code == WEIGHT_INT8 ? 128.0F : 0.0F;
}

/* The weights of a quantised run. Most runs lie within one group, and look that up once. */
DEVICE piece<RUN> weight_values(const cuda_weights &weights, const uint8_t *row, uint32_t column,
                                uint4 codes)
{
    piece<RUN> values = code_values(weights.format.code, codes);
    float row_scale =
        weights.format.has_row_scales ? *(const float *)(row + weights.layout.row_scale) : 1.0F;
    uint4 pairs = *(const uint4 *)(weights.group_of + column);
    uint32_t first = pairs.x & 0xFFFF;
    if (pairs.x >> 16 == first && pairs.y == pairs.x && pairs.z == pairs.x && pairs.w == pairs.x) {
        float zero = zero_of(weights, row, first);
        float scale = scale_of(weights, row, first) * row_scale;
#pragma unroll
        for (uint32_t i = 0; i < RUN; i++)
            values.at[i] = (values.at[i] - zero) * scale;
        return values;
    }
    /* The values pass through the front of the piece, since registers cannot be indexed. */
#pragma unroll 1
    for (uint32_t done = 0; done < RUN; done++) {
        uint32_t group = weights.group_of[column + done];
        float value = (values.at[0] - zero_of(weights, row, group)) *
                      (scale_of(weights, row, group) * row_scale);
#pragma unroll
        for (uint32_t i = 1; i < RUN; i++)
            values.at[i - 1] = values.at[i];
        values.at[RUN - 1] = value;
    }
    return values;
}

template <typename T>
DEVICE uint4 decode_run(const cuda_weights &weights, const uint8_t *row, uint32_t column,
                        uint4 codes)
{
    if (weights.format.code == WEIGHT_PLAIN)
        return codes;
    piece<RUN> values = weight_values(weights, row, column, codes);
    const float *at = values.at;
    return {pack<T>(at[0], at[1]), pack<T>(at[2], at[3]), pack<T>(at[4], at[5]),
            pack<T>(at[6], at[7])};
}
