/*
 * Products with panels: weights, keys and values all go through accumulate(). Its block of rows
 * and panels is a constant wherever it is inlined, so that the sums stay in registers.
 */
#pragma once

#include "kernels/cpu/arena.h"
#include "kernels/cpu/inner/arrays.h"
#include "kernels/plan.h"

#define F16_STEP_BYTES (CPU_LANES * sizeof(uint16_t))

_Static_assert(PLAN_PAGE_TOKENS == CPU_LANES, "a page of keys is one panel");
_Static_assert(BLOCK_ROWS <= CPU_MAX_BLOCK_ROWS && CPU_MAX_BLOCK_ROWS == 8, "see below");

#define IS_CONSTANT(value, constant, most) ((constant) <= (most) && (value) == (constant))
/* Calls function(rows, ...) with `rows` as a constant. */
#define WITH_CONSTANT_ROWS(function, rows, ...)                                                    \
    (IS_CONSTANT(rows, 8, BLOCK_ROWS)   ? function(8, __VA_ARGS__)                                 \
     : IS_CONSTANT(rows, 7, BLOCK_ROWS) ? function(7, __VA_ARGS__)                                 \
     : (rows) == 6                      ? function(6, __VA_ARGS__)                                 \
     : (rows) == 5                      ? function(5, __VA_ARGS__)                                 \
     : (rows) == 4                      ? function(4, __VA_ARGS__)                                 \
     : (rows) == 3                      ? function(3, __VA_ARGS__)                                 \
     : (rows) == 2                      ? function(2, __VA_ARGS__)                                 \
                                        : function(1, __VA_ARGS__))

struct block {
    uint32_t rows;
    uint32_t panel_count;
    enum element_type type;
};

struct operands {
    const float *in[CPU_MAX_BLOCK_ROWS];
    const char *panels[CPU_MAX_BLOCK_PANELS];
    const char *ahead[CPU_MAX_BLOCK_PANELS];
    size_t ahead_step; /* how many bytes `ahead` moves for every two k */
    bool is_far_ahead; /* so far that it should wait in the second-level cache */
};

/* Rows lie `stride` apart, and panels `columns`. `from` may be NULL, for zeros. */
INLINE void load_sums(struct lanes *sums, struct block block, const float *from, size_t stride,
                      size_t columns)
{
    UNROLL
    for (size_t i = 0; i < block.rows * block.panel_count; i++) {
        size_t offset = i / block.panel_count * stride + i % block.panel_count * columns;
        sums[i] = from ? lanes_load(from + offset) : lanes_all(0);
    }
}

INLINE void store_sums(const struct lanes *sums, struct block block, float *to, size_t stride,
                       size_t columns)
{
    UNROLL
    for (size_t i = 0; i < block.rows * block.panel_count; i++)
        lanes_store(to + i / block.panel_count * stride + i % block.panel_count * columns, sums[i]);
}

INLINE void accumulate_one(struct lanes *sums, struct block block, const struct operands *operands,
                           size_t k)
{
    struct lanes right[CPU_MAX_BLOCK_PANELS];
    size_t offset = k * CPU_LANES * element_size(block.type);
    UNROLL
    for (size_t i = 0; i < block.rows * block.panel_count; i++) {
        /* Going row by row loads each multiplier once, but keeps every panel in a register. */
        size_t row = HOLDS_PANELS ? i / block.panel_count : i % block.rows;
        size_t panel = HOLDS_PANELS ? i % block.panel_count : i / block.rows;
        if (row == 0)
            right[panel] = lanes_load_panel(operands->panels[panel] + offset, block.type);
        lanes_accumulate(&sums[row * block.panel_count + panel], operands->in[row] + k,
                         right[panel]);
    }
}

INLINE void prefetch(const struct operands *operands, size_t panel, size_t offset)
{
    if (operands->is_far_ahead)
        __builtin_prefetch(operands->ahead[panel] + offset, 0, 2);
    else
        __builtin_prefetch(operands->ahead[panel] + offset, 0, 3);
}

INLINE void accumulate(struct lanes *sums, struct block block, const struct operands *operands,
                       size_t depth)
{
    size_t k = 0;
    for (size_t ahead = 0; k + 2 <= depth; k += 2, ahead += operands->ahead_step) {
        UNROLL
        for (size_t panel = 0; panel < block.panel_count; panel++) {
            prefetch(operands, panel, ahead);
            if (block.type == ELEMENT_F32)
                prefetch(operands, panel, ahead + CPU_CACHE_LINE);
        }
        accumulate_one(sums, block, operands, k);
        accumulate_one(sums, block, operands, k + 1);
    }
    if (k < depth)
        accumulate_one(sums, block, operands, k);
}

/* Where a block lies in a product, and what it prefetches for its first panel. */
struct place {
    size_t row;
    size_t panel;
    const char *ahead;
    size_t ahead_step;
};

INLINE const float *input_row(const struct cpu_product *product, size_t row)
{
    return product->in + (product->in_rows ? product->in_rows[row] : row) * product->in_stride;
}

INLINE float *output_row(const struct cpu_product *product, size_t row)
{
    return product->out + (product->out_rows ? product->out_rows[row] : row) * product->out_stride;
}

/* Where a row's sums start from, or NULL for zeros. */
INLINE const float *start_row(const struct cpu_product *product, size_t row)
{
    return product->resumes ? output_row(product, row) : product->bias;
}

INLINE void multiply_block(struct block block, const struct cpu_product *product,
                           struct place place)
{
    struct operands operands = {.ahead_step = place.ahead_step};
    UNROLL
    for (size_t i = 0; i < block.panel_count; i++) {
        operands.panels[i] = product->panels + (place.panel + i) * product->panel_bytes;
        operands.ahead[i] = place.ahead + i * product->panel_bytes;
    }
    struct block one_row = {1, block.panel_count, block.type};
    size_t column = place.panel * product->panel_columns;
    struct lanes sums[MAX_SUMS];
    UNROLL
    for (size_t i = 0; i < block.rows; i++) {
        operands.in[i] = input_row(product, place.row + i);
        const float *start = start_row(product, place.row + i);
        load_sums(sums + i * block.panel_count, one_row, start ? start + column : NULL, 0,
                  product->panel_columns);
    }
    accumulate(sums, block, &operands, product->depth);
    UNROLL
    for (size_t i = 0; i < block.rows; i++) {
        store_sums(sums + i * block.panel_count, one_row,
                   output_row(product, place.row + i) + column, 0, product->panel_columns);
    }
}

INLINE void multiply_rows(uint32_t rows, uint32_t width, enum element_type type,
                          const struct cpu_product *product, struct place place)
{
    if (IS_CONSTANT(width, 4, BLOCK_PANELS(rows)))
        multiply_block((struct block){rows, 4, type}, product, place);
    else if (IS_CONSTANT(width, 3, BLOCK_PANELS(rows)))
        multiply_block((struct block){rows, 3, type}, product, place);
    else if (IS_CONSTANT(width, 2, BLOCK_PANELS(rows)))
        multiply_block((struct block){rows, 2, type}, product, place);
    else
        multiply_block((struct block){rows, 1, type}, product, place);
}

static uint32_t block_panels(uint32_t rows)
{
    (void)rows;
    return BLOCK_PANELS(rows);
}

/*
 * Blocks of rows take turns on a few panels, and each prefetches its share of the next few. A lone
 * block reads each weight once, so memory sets its pace, and it prefetches just ahead of itself.
 */
INLINE void multiply(enum element_type type, const struct cpu_product *product)
{
    uint32_t block_count = DIVIDE_UP(product->rows, BLOCK_ROWS);
    uint32_t least_rows = product->rows / block_count;
    uint32_t larger_count = product->rows % block_count;
    uint32_t widest = block_panels(least_rows + (larger_count > 0));
    struct place place = {.ahead_step = DIVIDE_UP(2 * CPU_LANES * element_size(type), block_count)};
    for (uint32_t width; place.panel < product->panel_count; place.panel += width) {
        uint32_t left = product->panel_count - (uint32_t)place.panel;
        width = MIN_OF(widest, left);
        const char *panels = product->panels + place.panel * product->panel_bytes;
        if (block_count == 1)
            place.ahead = panels + STREAM_AHEAD_BYTES / width;
        else
            place.ahead = width < left ? panels + width * product->panel_bytes : product->next;
        place.row = 0;
        for (uint32_t i = 0; i < block_count; i++) {
            uint32_t rows = least_rows + (i < larger_count);
            WITH_CONSTANT_ROWS(multiply_rows, rows, width, type, product, place);
            place.row += rows;
            place.ahead += product->depth / 2 * place.ahead_step;
        }
    }
}

KERNEL void multiply_bf16(const struct cpu_product *product)
{
    multiply(ELEMENT_BF16, product);
}

KERNEL void multiply_f16(const struct cpu_product *product)
{
    multiply(ELEMENT_F16, product);
}

KERNEL void multiply_f32(const struct cpu_product *product)
{
    multiply(ELEMENT_F32, product);
}

INLINE struct operands paged_operands(struct block block, const struct cpu_paged_product *product,
                                      size_t first)
{
    struct operands operands = {.ahead_step = 2 * F16_STEP_BYTES, .is_far_ahead = true};
    UNROLL
    for (size_t i = 0; i < block.rows; i++)
        operands.in[i] = product->in + i * product->in_stride + first;
    return operands;
}

/* A page of keys is one panel: its positions are the outputs, and k runs along the head. */
INLINE void score_block(struct block block, const struct cpu_paged_product *product, size_t page)
{
    struct operands operands = paged_operands(block, product, 0);
    UNROLL
    for (size_t i = 0; i < block.panel_count; i++) {
        operands.panels[i] = product->pages[page + i];
        operands.ahead[i] = product->ahead[page + i];
    }
    struct lanes sums[MAX_SUMS];
    load_sums(sums, block, NULL, 0, 0);
    accumulate(sums, block, &operands, product->head_size);
    store_sums(sums, block, product->out + page * CPU_LANES, product->out_stride, CPU_LANES);
}

INLINE void score_rows(uint32_t rows, const struct cpu_paged_product *product)
{
    size_t page = product->first / PLAN_PAGE_TOKENS;
    size_t end = DIVIDE_UP(product->end, PLAN_PAGE_TOKENS);
    uint32_t width = PAGED_PANELS(rows);
    for (; width > 1 && page + width <= end; page += width)
        score_block((struct block){rows, width, ELEMENT_F16}, product, page);
    for (; page < end; page++)
        score_block((struct block){rows, 1, ELEMENT_F16}, product, page);
}

KERNEL void score_keys(const struct cpu_paged_product *product)
{
    WITH_CONSTANT_ROWS(score_rows, product->rows, product);
}

/* A page of values is a panel for every 16 elements of the head, and k runs along positions. */
INLINE void mix_block(struct block block, const struct cpu_paged_product *product, size_t panel)
{
    float *out = product->out + panel * CPU_LANES;
    struct lanes sums[MAX_SUMS];
    load_sums(sums, block, out, product->out_stride, CPU_LANES);
    for (size_t position = product->first; position < product->end;) {
        size_t page = position / PLAN_PAGE_TOKENS;
        size_t slot = position % PLAN_PAGE_TOKENS;
        size_t depth = MIN_OF(PLAN_PAGE_TOKENS - slot, product->end - position);
        struct operands operands = paged_operands(block, product, position);
        UNROLL
        for (size_t i = 0; i < block.panel_count; i++) {
            size_t offset = ((panel + i) * PLAN_PAGE_TOKENS + slot) * F16_STEP_BYTES;
            operands.panels[i] = product->pages[page] + offset;
            operands.ahead[i] = product->ahead[page] + offset;
        }
        accumulate(sums, block, &operands, depth);
        position += depth;
    }
    store_sums(sums, block, out, product->out_stride, CPU_LANES);
}

INLINE void mix_rows(uint32_t rows, const struct cpu_paged_product *product)
{
    size_t panel = 0;
    size_t end = DIVIDE_UP(product->head_size, CPU_LANES);
    uint32_t width = PAGED_PANELS(rows);
    for (; width > 1 && panel + width <= end; panel += width)
        mix_block((struct block){rows, width, ELEMENT_F16}, product, panel);
    for (; panel < end; panel++)
        mix_block((struct block){rows, 1, ELEMENT_F16}, product, panel);
}

KERNEL void mix_values(const struct cpu_paged_product *product)
{
    WITH_CONSTANT_ROWS(mix_rows, product->rows, product);
}
