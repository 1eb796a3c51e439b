/* Random matrices of every format, each with the values that weight_value() gives it. */
#pragma once

#include <math.h>
#include <stdlib.h>

#include "common/base/macros.h"
#include "common/base/memory.h"
#include "common/base/random.h"
#include "kernels/element.h"
#include "kernels/weight_format.h"

#define SAMPLE_GROUP_COLUMNS 32

enum sample_groups {
    GROUPS_ONE,
    GROUPS_RUNS,
    GROUPS_CUT, /* runs, of which the first lacks its start */
    GROUPS_SCATTERED,
    GROUPS_KINDS,
};

/* The first is plain. Each code, scale type and optional part is there, as checkpoints pair them.
 */
static const struct weight_format sample_formats[] = {
    {WEIGHT_PLAIN, WEIGHT_SCALE_F32, false, false}, {WEIGHT_FP8, WEIGHT_SCALE_F32, false, false},
    {WEIGHT_INT8, WEIGHT_SCALE_BF16, false, false}, {WEIGHT_INT8, WEIGHT_SCALE_F32, true, true},
    {WEIGHT_INT4, WEIGHT_SCALE_F16, true, false},   {WEIGHT_INT4, WEIGHT_SCALE_BF16, false, false},
    {WEIGHT_FP4, WEIGHT_SCALE_E8M0, false, false},  {WEIGHT_FP4, WEIGHT_SCALE_E4M3, false, true},
};

struct sample_weights {
    struct weight_shape shape;
    struct weight_rows rows; /* their strides are longer than they need be */
    float *values;           /* [rows][columns], of a size below about 2 */
};

static inline double sample_unit(struct random *random)
{
    return random_unit(random_next(random));
}

static inline float sample_rounded(float value, enum element_type type)
{
    float stored;
    element_convert(&stored, type, &value, ELEMENT_F32, 1);
    element_convert(&value, ELEMENT_F32, &stored, type, 1);
    return value;
}

static inline void sample_scale(void *scale, struct weight_format format, struct random *random)
{
    static const enum element_type types[] = {ELEMENT_F32, ELEMENT_BF16, ELEMENT_F16};
    int power = format.code == WEIGHT_FP8 || format.code == WEIGHT_INT8 ? -8 : -4;
    float value = ldexpf(0.3F + (float)sample_unit(random), power);
    if (format.scale == WEIGHT_SCALE_E8M0)
        *(uint8_t *)scale = (uint8_t)(127 + power - random_next(random) % 3);
    else if (format.scale == WEIGHT_SCALE_E4M3)
        *(uint8_t *)scale =
            (uint8_t)(1 + random_next(random) % (format.code == WEIGHT_FP4 ? 31 : 3));
    else
        element_convert(scale, types[format.scale], &value, ELEMENT_F32, 1);
}

static inline void sample_group_map(struct weight_shape *shape, enum sample_groups groups,
                                    struct random *random)
{
    uint32_t cut = groups == GROUPS_CUT ? 11 : 0;
    uint16_t *group_of = memory_alloc(shape->columns, sizeof(*group_of));
    shape->group_of = group_of;
    shape->group_count =
        groups == GROUPS_ONE ? 1 : DIVIDE_UP(cut + shape->columns, SAMPLE_GROUP_COLUMNS);
    for (uint32_t i = 0; groups != GROUPS_ONE && i < shape->columns; i++)
        group_of[i] =
            (uint16_t)(groups == GROUPS_SCATTERED ? random_next(random) % shape->group_count
                                                  : (cut + i) / SAMPLE_GROUP_COLUMNS);
}

/* Plain values are exact in `type`. Release with sample_weights_free(). */
static inline struct sample_weights sample_weights_make(struct weight_format format,
                                                        enum sample_groups groups, uint32_t rows,
                                                        uint32_t columns, enum element_type type,
                                                        struct random *random)
{
    struct sample_weights made = {.shape = {.format = format, .rows = rows, .columns = columns}};
    sample_group_map(&made.shape, groups, random);
    size_t code_stride = columns + 3;
    size_t group_stride = made.shape.group_count + 1;
    size_t scale_size = weight_scale_size(format.scale);
    uint32_t code_count = 1U << weight_code_bits(format.code);
    uint8_t *codes = memory_alloc(rows, code_stride);
    uint8_t *scales = memory_alloc(rows * group_stride, scale_size);
    uint8_t *zeros = format.has_zeros ? memory_alloc(rows, group_stride) : NULL;
    float *row_scales = format.has_row_scales ? memory_alloc(rows, sizeof(float)) : NULL;
    for (size_t i = 0; i < rows * code_stride; i++) {
        do
            codes[i] = (uint8_t)(random_next(random) % code_count);
        while (format.code == WEIGHT_FP8 && (codes[i] & 0x7F) == 0x7F);
    }
    for (size_t i = 0; i < rows * group_stride; i++) {
        sample_scale(scales + i * scale_size, format, random);
        if (zeros)
            zeros[i] = (uint8_t)(random_next(random) % code_count);
    }
    for (size_t i = 0; row_scales && i < rows; i++)
        row_scales[i] = 0.5F + (float)sample_unit(random);
    made.rows = (struct weight_rows){codes, code_stride, scales, zeros, group_stride, row_scales};

    made.values = memory_alloc((size_t)rows * columns, sizeof(float));
    for (uint32_t i = 0; i < rows * columns; i++)
        made.values[i] = format.code == WEIGHT_PLAIN
                             ? sample_rounded(2 * (float)sample_unit(random) - 1, type)
                             : weight_value(format, &made.rows, i / columns, i % columns,
                                            made.shape.group_of[i % columns]);
    return made;
}

static inline void sample_weights_free(struct sample_weights *weights)
{
    const struct weight_rows *rows = &weights->rows;
    const void *arrays[] = {weights->shape.group_of, rows->codes,    rows->scales, rows->zeros,
                            rows->row_scales,        weights->values};
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        free((void *)arrays[i]);
}

struct sample_sum {
    double value;
    double tolerance;
};

/*
 * One output of a product whose weights are rounded to `type`. The tolerance is for float sums, and
 * for the rare weight that lies so near a tie that the order of its two scales decides its
 * rounding.
 */
static inline struct sample_sum sample_product(const struct sample_weights *weights, uint32_t row,
                                               const float *in, enum element_type type)
{
    struct sample_sum sum = {0, 1e-7};
    for (uint32_t i = 0; i < weights->shape.columns; i++) {
        float weight = weights->values[(size_t)row * weights->shape.columns + i];
        double term = (double)sample_rounded(weight, type) * in[i];
        sum.value += term;
        sum.tolerance += fabs(term) * 2e-6;
        if (weights->shape.format.has_row_scales)
            sum.tolerance += fabsf(in[i] * (sample_rounded(weight * (1 + 0x1p-21F), type) -
                                            sample_rounded(weight * (1 - 0x1p-21F), type)));
    }
    return sum;
}
