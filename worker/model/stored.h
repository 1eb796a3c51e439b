/*
 * How one of a model's parts lies in its files. Each format (formats/) describes its tensors in
 * these terms, and unpack.h reads any such description. It holds no pointers.
 */
#pragma once

#include "kernels/element.h"
#include "kernels/weight_format.h"

/* How an array holds codes or zeros. The lowest bits of a byte or a word come first. */
enum model_packing {
    PACKING_ALONG_ROWS,   /* unsigned, as many to a byte as fit */
    PACKING_SIGNED_BYTES, /* one to a byte, with the middle of their range taken off */
    /* In the others, a line is made of 32-bit words that each hold a column of several rows. */
    PACKING_ACROSS_ROWS,
    PACKING_ACROSS_EVEN_ROWS_FIRST,
    PACKING_ACROSS_ROWS_LESS_ONE,  /* one was taken off each, so 0 became the largest */
    PACKING_ACROSS_ROWS_BORROWING, /* likewise, but a 0 also took one off the next in its word */
};

/* A tensor, or one expert's share of it, as lines of elements. */
struct model_array {
    uint64_t offset;
    uint32_t file;
    uint32_t lines; /* 0 if there is no such array */
    uint32_t width;
    uint8_t element_size;
    uint8_t packing; /* enum model_packing */
    bool transposed; /* the file has each line as a column */
};

/* Row r of a part is row first + r / run * stride + r % run of what is stored. */
struct model_row_map {
    uint32_t first;
    uint32_t run;
    uint32_t stride;
};

struct model_stored {
    struct weight_format format;
    enum element_type type; /* of a plain part */
    struct model_row_map rows;
    uint32_t columns;
    uint32_t group_size; /* in columns; the last group may be smaller */
    uint32_t block_rows; /* that share a line of scales, and of zeros */

    struct model_array values; /* a plain part's elements, or the codes */
    struct model_array scales;
    struct model_array zeros;  /* if the format has none, these must all be the middle code */
    struct model_array groups; /* each column's, as int32; optional */
    struct model_array factor; /* one float32, which is every row's scale */
    bool factor_divides;
    bool middle_may_be_one_more; /* in such zeros, if their writer did not take one off */
    bool is_scattered;           /* otherwise the groups are runs of columns, in order */
};

static inline uint32_t model_stored_group_count(const struct model_stored *stored)
{
    return stored->format.code == WEIGHT_PLAIN ? 0 : (stored->columns - 1) / stored->group_size + 1;
}
