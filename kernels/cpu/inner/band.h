/*
 * Attention with a query in each lane (struct cpu_band). Keys and values are the single numbers
 * that multiply whole vectors, so they are read where the projection left them, and a softmax runs
 * down the lanes and never across them.
 */
#pragma once

#include "kernels/cpu/inner/products.h"

/* out[row][query] = start + the sum over k of left[row][k] * right[k][query]. */
struct band_product {
    float *out;
    const float *kept; /* the start is `out` times this, for each query; or NULL for zeros */
    const float *left;
    size_t row_step; /* in `left` */
    size_t k_step;
    const float *right;
    uint32_t rows;
    uint32_t depth;
};

INLINE void band_block(struct block block, const struct band_product *product, size_t first_row,
                       size_t first_query)
{
    float *out = product->out + first_row * CPU_BAND_QUERIES + first_query;
    struct lanes sums[MAX_SUMS];
    load_sums(sums, block, product->kept ? out : NULL, CPU_BAND_QUERIES, CPU_LANES);
    if (product->kept) {
        UNROLL
        for (size_t i = 0; i < block.rows * block.panel_count; i++) {
            const float *kept = product->kept + first_query + i % block.panel_count * CPU_LANES;
            sums[i] = lanes_multiply(sums[i], lanes_load(kept));
        }
    }
    const float *left = product->left + first_row * product->row_step;
    const float *right = product->right + first_query;
    for (size_t k = 0; k < product->depth; k++) {
        struct operands operands;
        UNROLL
        for (size_t i = 0; i < block.rows; i++)
            operands.in[i] = left + i * product->row_step;
        UNROLL
        for (size_t i = 0; i < block.panel_count; i++)
            operands.panels[i] = (const char *)(right + i * CPU_LANES);
        accumulate_one(sums, block, &operands, 0);
        left += product->k_step;
        right += CPU_BAND_QUERIES;
    }
    store_sums(sums, block, out, CPU_BAND_QUERIES, CPU_LANES);
}

INLINE void band_rows(uint32_t rows, uint32_t width, const struct band_product *product,
                      size_t first_row, size_t first_query)
{
    if (IS_CONSTANT(width, 3, BLOCK_PANELS(BLOCK_ROWS)))
        band_block((struct block){rows, 3, ELEMENT_F32}, product, first_row, first_query);
    else if (IS_CONSTANT(width, 2, BLOCK_PANELS(BLOCK_ROWS)))
        band_block((struct block){rows, 2, ELEMENT_F32}, product, first_row, first_query);
    else
        band_block((struct block){rows, 1, ELEMENT_F32}, product, first_row, first_query);
}

KERNEL void band_multiply(struct band_product product, uint32_t panel_count)
{
    for (uint32_t row = 0; row < product.rows; row += BLOCK_ROWS) {
        uint32_t rows = MIN_OF(BLOCK_ROWS, product.rows - row);
        for (uint32_t panel = 0; panel < panel_count; panel += BLOCK_PANELS(BLOCK_ROWS)) {
            uint32_t width = MIN_OF(BLOCK_PANELS(BLOCK_ROWS), panel_count - panel);
            WITH_CONSTANT_ROWS(band_rows, rows, width, &product, row, panel * CPU_LANES);
        }
    }
}

/* Turns scores into weights. Returns the factor that brings earlier ones to the new best score. */
INLINE struct lanes band_weigh(struct cpu_band *band, size_t first_query, uint32_t key_count)
{
    struct lanes earlier = lanes_load(band->best + first_query);
    struct lanes best = earlier;
    for (size_t key = 0; key < key_count; key++)
        best = lanes_max(lanes_load(band->scores[key] + first_query), best);
    struct lanes kept = lanes_exp(lanes_subtract(earlier, best));
    struct lanes total = lanes_all(0);
    for (size_t key = 0; key < key_count; key++) {
        float *scores = band->scores[key] + first_query;
        struct lanes weight = lanes_exp(lanes_subtract(lanes_load(scores), best));
        lanes_store(scores, weight);
        total = lanes_add(total, weight);
    }
    lanes_store(band->best + first_query, best);
    total = lanes_fma(lanes_load(band->totals + first_query), kept, total);
    lanes_store(band->totals + first_query, total);
    return kept;
}

KERNEL void attend_band(struct cpu_band *band, const struct cpu_keys *keys)
{
    uint32_t panel_count = DIVIDE_UP(band->query_count, CPU_LANES);
    band_multiply((struct band_product){.out = band->scores[0],
                                        .left = keys->keys,
                                        .row_step = keys->stride,
                                        .k_step = 1,
                                        .right = band->queries[0],
                                        .rows = keys->count,
                                        .depth = band->head_size},
                  panel_count);
    float kept[CPU_BAND_QUERIES];
    for (size_t query = 0; query < band->query_count; query += CPU_LANES)
        lanes_store(kept + query, band_weigh(band, query, keys->count));
    band_multiply((struct band_product){.out = band->sums[0],
                                        .kept = keys->are_first ? NULL : kept,
                                        .left = keys->values,
                                        .row_step = 1,
                                        .k_step = keys->stride,
                                        .right = band->scores[0],
                                        .rows = band->head_size,
                                        .depth = keys->count},
                  panel_count);
}
