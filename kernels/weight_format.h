/*
 * Quantised weights, as back ends know them. Every checkpoint format is read into one of these.
 *
 * Each column of a matrix belongs to a group, and each row has a scale for each group. A weight is
 *
 *     (its code's value - the zero) * the scale * the row's scale
 *
 * Integer codes are unsigned. Their zero is stored for each row and group, or else is the middle of
 * their range: 8 or 128. The zero of a floating-point code is 0.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define WEIGHT_MAX_GROUPS 65536

enum weight_code {
    WEIGHT_PLAIN, /* not quantised: the elements have the back end's weight_type */
    WEIGHT_FP8,   /* E4M3, without infinities */
    WEIGHT_INT8,
    WEIGHT_INT4,
    WEIGHT_FP4, /* E2M1 */
};

/* Scales stay in their stored type. Widened, they would add up to a third to 4-bit weights. */
enum weight_scale {
    WEIGHT_SCALE_F32,
    WEIGHT_SCALE_BF16,
    WEIGHT_SCALE_F16,
    WEIGHT_SCALE_E4M3,
    WEIGHT_SCALE_E8M0, /* 2 to the power of the byte minus 127 */
};

struct weight_format {
    enum weight_code code;
    enum weight_scale scale;
    bool has_zeros;
    bool has_row_scales; /* otherwise they are 1 */
};

struct weight_shape {
    struct weight_format format;
    uint32_t rows;
    uint32_t columns;
    uint32_t group_count;
    /*
     * Each column's group. Groups are mostly long runs of columns, but a shard may start or end in
     * the middle of one, and GPTQ's activation order scatters them.
     */
    const uint16_t *group_of;
};

/* Rows of a quantised matrix in host memory. */
struct weight_rows {
    const uint8_t *codes;    /* a byte each, also when they have 4 bits */
    size_t code_stride;      /* from one row to the next */
    const void *scales;      /* in the format's type */
    const uint8_t *zeros;    /* NULL unless the format has them */
    size_t group_stride;     /* in elements, for both scales and zeros */
    const float *row_scales; /* NULL unless the format has them */
};

uint32_t weight_code_bits(enum weight_code code);
size_t weight_scale_size(enum weight_scale scale);
/* Before the zero is taken off. */
float weight_code_value(enum weight_code code, uint8_t byte);
float weight_scale_value(enum weight_scale scale, const void *scales, size_t index);
/* The definition above, one weight at a time: what the kernels are checked against. */
float weight_value(struct weight_format format, const struct weight_rows *rows, uint32_t row,
                   uint32_t column, uint32_t group);
/* The memory that a quantised matrix takes, but for a back end's padding. */
uint64_t weight_shape_bytes(const struct weight_shape *shape);
