/*
 * How a quantised matrix lies in its panels. Its columns are stored in order of their group, so
 * that each group is one run. A panel holds, one after another:
 *
 *     the rows' scales    16 floats, if the format has them
 *     the scales          16 for each group, in their stored type and in cpu_panel_slot() order
 *     the zeros           16 bytes for each group, if the format has them
 *     the codes           16 bytes for each column, or with 4 bits for each pair of columns,
 *                         whose first has the lower half of the byte
 */
#pragma once

#include "kernels/weight_format.h"

/* Paths read an FP8 code as a float16, whose exponent has another bias. */
#define CPU_FP8_DIVISOR 256
/* The value of each FP4 code, and the upper byte of that value as a float16. The lower is 0. */
#define CPU_FP4_VALUES                                                                             \
    {                                                                                              \
        0, 0.5F, 1, 1.5F, 2, 3, 4, 6, -0.0F, -0.5F, -1, -1.5F, -2, -3, -4, -6                      \
    }
#define CPU_FP4_UPPER_BYTES                                                                        \
    {                                                                                              \
        0, 0x38, 0x3C, 0x3E, 0x40, 0x42, 0x44, 0x46, 0x80, 0xB8, 0xBC, 0xBE, 0xC0, 0xC2, 0xC4,     \
            0xC6                                                                                   \
    }

struct cpu_coding {
    struct weight_format format;
    uint32_t group_count;
    uint32_t scale_bytes; /* of one group in a panel */
    /* Offsets in a panel. */
    uint32_t scales_at;
    uint32_t zeros_at;
    uint32_t codes_at;
    const uint32_t *group_ends; /* among the stored columns. A group may be empty */
    const uint32_t *order;      /* the matrix's column for each stored one, or NULL if the same */
};

/* The group of a stored column. */
static inline uint32_t cpu_coding_group(const struct cpu_coding *coding, size_t column)
{
    uint32_t group = 0;
    for (uint32_t count = coding->group_count; count > 1; count -= count / 2) {
        if (coding->group_ends[group + count / 2 - 1] <= column)
            group += count / 2;
    }
    return group;
}
