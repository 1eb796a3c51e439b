/*
 * Products with quantised panels. A weight is its code times a factor, plus an offset, rounded
 * once; it then meets the inputs as any other weight does. One block of rows takes the weights as
 * they are decoded. More rows share a piece that is unpacked into the first-level cache. Both give
 * the same bits, since each output still has one accumulator that runs down k.
 */
#pragma once

#include "kernels/cpu/inner/products.h"

#define PIECE_DEPTH 128
#define CODES_AHEAD_BYTES 512
#define SCALES_AHEAD_BYTES 256

/* What turns the codes of one group of a panel into weights. */
struct terms {
    struct lanes factor;
    struct lanes offset;
};

/* A pass down some panels. It adds to the sums of `rows` rows, or with none it fills `unpacked`. */
struct pass {
    uint32_t rows;
    uint32_t panel_count;
    size_t first; /* the column that `in` and `unpacked` begin with */
    size_t ahead_bytes;
    const char *panels[CPU_MAX_BLOCK_PANELS];
    const float *in[CPU_MAX_BLOCK_ROWS];
    float *unpacked;
};

INLINE bool is_narrow(enum weight_code code)
{
    return code == WEIGHT_INT4 || code == WEIGHT_FP4;
}

/* `a`, or NaN wherever `key` is infinite. */
INLINE struct lanes nan_if_infinite(struct lanes a, struct lanes key)
{
    return lanes_fma(key, lanes_all(0), a);
}

INLINE struct lanes load_scales(const char *scales, enum weight_scale type, size_t group)
{
    if (type == WEIGHT_SCALE_F32)
        return lanes_load_panel(scales + group * 4 * CPU_LANES, ELEMENT_F32);
    if (type == WEIGHT_SCALE_BF16)
        return lanes_load_panel(scales + group * 2 * CPU_LANES, ELEMENT_BF16);
    if (type == WEIGHT_SCALE_F16)
        return lanes_load_panel(scales + group * 2 * CPU_LANES, ELEMENT_F16);
    if (type == WEIGHT_SCALE_E4M3) {
        struct lanes scale = lanes_load_codes(scales + group * CPU_LANES, WEIGHT_FP8, false);
        scale = lanes_multiply(scale, lanes_all(CPU_FP8_DIVISOR));
        /* NaN has been read as 480. This overflows with that, and not with the largest, 448. */
        return nan_if_infinite(scale, lanes_multiply(scale, lanes_all(0x1.1ap119F)));
    }
    struct lanes byte = lanes_load_codes(scales + group * CPU_LANES, WEIGHT_INT8, false);
    struct lanes power = lanes_to_exponent(lanes_add(byte, lanes_all(0x1p23F)));
    return nan_if_infinite(lanes_max(power, lanes_all(0x1p-127F)), power);
}

INLINE struct terms load_terms(const struct cpu_coding *coding, const char *panel, size_t group)
{
    enum weight_code code = coding->format.code;
    const char *scales = panel + coding->scales_at;
    __builtin_prefetch(scales + group * coding->scale_bytes + SCALES_AHEAD_BYTES);
    struct lanes factor = load_scales(scales, coding->format.scale, group);
    if (coding->format.has_row_scales)
        factor = lanes_multiply(factor, lanes_load((const float *)panel));
    if (code == WEIGHT_FP8)
        return (struct terms){lanes_multiply(factor, lanes_all(CPU_FP8_DIVISOR)), lanes_all(0)};
    if (code == WEIGHT_FP4)
        return (struct terms){factor, lanes_all(0)};
    struct lanes zero = lanes_all(code == WEIGHT_INT4 ? 8 : 128);
    if (coding->format.has_zeros)
        zero = lanes_load_codes(panel + coding->zeros_at + group * CPU_LANES, WEIGHT_INT8, false);
    return (struct terms){factor, lanes_multiply(zero, lanes_multiply(factor, lanes_all(-1)))};
}

/* Takes column `pair` + `is_odd`, where `pair` is even and its codes lie `at` bytes into a panel.
 */
INLINE void take_column(enum weight_code code, struct lanes *sums, const struct pass *pass,
                        const struct terms *terms, size_t at, size_t pair, bool is_odd)
{
    bool is_integer = code == WEIGHT_INT4 || code == WEIGHT_INT8;
    size_t k = pair + is_odd - pass->first;
    UNROLL
    for (size_t i = 0; i < pass->panel_count; i++) {
        const char *codes = pass->panels[i] + at + (is_odd && !is_narrow(code) ? CPU_LANES : 0);
        if (!is_odd)
            __builtin_prefetch(codes + pass->ahead_bytes);
        struct lanes weights = lanes_load_codes(codes, code, is_odd);
        weights = is_integer ? lanes_fma(weights, terms[i].factor, terms[i].offset)
                             : lanes_multiply(weights, terms[i].factor);
        if (pass->rows == 0)
            lanes_store(pass->unpacked + k * CPU_LANES, weights);
        UNROLL
        for (size_t row = 0; row < pass->rows; row++)
            lanes_accumulate(&sums[row * pass->panel_count + i], pass->in[row] + k, weights);
    }
}

/* The columns from `k` to `end`, which share their terms. `code` is a constant. */
INLINE void take_run(enum weight_code code, struct lanes *sums, const struct pass *pass,
                     const struct terms *terms, size_t codes_at, size_t k, size_t end)
{
    size_t pair_bytes = is_narrow(code) ? CPU_LANES : 2 * CPU_LANES;
    size_t at = codes_at + k / 2 * pair_bytes;
    if (k % 2 == 1) {
        take_column(code, sums, pass, terms, at, k - 1, true);
        at += pair_bytes;
        k++;
    }
    for (; k + 2 <= end; k += 2, at += pair_bytes) {
        take_column(code, sums, pass, terms, at, k, false);
        take_column(code, sums, pass, terms, at, k, true);
    }
    if (k < end)
        take_column(code, sums, pass, terms, at, k, false);
}

INLINE void take_groups(struct lanes *sums, const struct pass *pass,
                        const struct cpu_coding *coding, size_t depth)
{
    size_t k = pass->first;
    for (size_t group = cpu_coding_group(coding, k); k < pass->first + depth; group++) {
        size_t end = MIN_OF(coding->group_ends[group], pass->first + depth);
        if (end == k)
            continue;
        struct terms terms[CPU_MAX_BLOCK_PANELS];
        UNROLL
        for (size_t i = 0; i < pass->panel_count; i++)
            terms[i] = load_terms(coding, pass->panels[i], group);
        if (coding->format.code == WEIGHT_INT4)
            take_run(WEIGHT_INT4, sums, pass, terms, coding->codes_at, k, end);
        else if (coding->format.code == WEIGHT_FP4)
            take_run(WEIGHT_FP4, sums, pass, terms, coding->codes_at, k, end);
        else if (coding->format.code == WEIGHT_INT8)
            take_run(WEIGHT_INT8, sums, pass, terms, coding->codes_at, k, end);
        else
            take_run(WEIGHT_FP8, sums, pass, terms, coding->codes_at, k, end);
        k = end;
    }
}

KERNEL void unpack(float *out, const struct cpu_coding *coding, const char *panel, uint32_t first,
                   uint32_t depth)
{
    struct pass pass = {.panel_count = 1, .first = first, .panels = {panel}};
    pass.unpacked = out;
    /* The next piece, which is read once this one has been multiplied. */
    pass.ahead_bytes = depth * (is_narrow(coding->format.code) ? CPU_LANES / 2 : CPU_LANES);
    take_groups(NULL, &pass, coding, depth);
}

/* A block that lacks panels does its last one again, which spares a loop for each width. */
INLINE void decode_block(uint32_t rows, const struct cpu_product *product,
                         const struct cpu_coding *coding, uint32_t first, size_t first_panel)
{
    uint32_t width = DECODED_PANELS(rows);
    struct pass pass = {
        .rows = rows, .panel_count = width, .first = first, .ahead_bytes = CODES_AHEAD_BYTES};
    size_t columns[CPU_MAX_BLOCK_PANELS];
    UNROLL
    for (size_t i = 0; i < width; i++) {
        size_t panel = MIN_OF(first_panel + i, product->panel_count - 1);
        pass.panels[i] = product->panels + panel * product->panel_bytes;
        columns[i] = panel * product->panel_columns;
    }
    struct lanes sums[MAX_SUMS];
    UNROLL
    for (size_t i = 0; i < rows * width; i++) {
        const float *start = start_row(product, i / width);
        sums[i] = start ? lanes_load(start + columns[i % width]) : lanes_all(0);
        pass.in[i / width] = input_row(product, i / width);
    }
    take_groups(sums, &pass, coding, product->depth);
    UNROLL
    for (size_t i = 0; i < rows * width; i++)
        lanes_store(output_row(product, i / width) + columns[i % width], sums[i]);
}

KERNEL void multiply_pieces(const struct cpu_product *product, const struct cpu_coding *coding,
                            uint32_t first)
{
    _Alignas(CPU_CACHE_LINE) float unpacked[CPU_MAX_BLOCK_PANELS][PIECE_DEPTH * CPU_LANES];
    uint32_t widest = block_panels(DIVIDE_UP(product->rows, DIVIDE_UP(product->rows, BLOCK_ROWS)));
    for (size_t panel = 0; panel < product->panel_count; panel += widest) {
        struct cpu_product piece = *product;
        piece.out += panel * product->panel_columns;
        piece.bias = product->bias ? product->bias + panel * product->panel_columns : NULL;
        piece.panels = piece.next = (const char *)unpacked;
        piece.panel_bytes = sizeof(unpacked[0]);
        piece.panel_count = MIN_OF(widest, product->panel_count - (uint32_t)panel);
        uint32_t done = 0;
        do {
            piece.depth = MIN_OF(PIECE_DEPTH, product->depth - done);
            for (size_t i = 0; i < piece.panel_count; i++) {
                unpack(unpacked[i], coding, product->panels + (panel + i) * product->panel_bytes,
                       first + done, piece.depth);
            }
            multiply_f32(&piece);
            piece.resumes = true;
            piece.in += piece.depth;
            done += piece.depth;
        } while (done < product->depth);
    }
}

KERNEL void multiply_codes(const struct cpu_product *product, const struct cpu_coding *coding,
                           uint32_t first)
{
    if (product->rows > BLOCK_ROWS) {
        multiply_pieces(product, coding, first);
        return;
    }
    for (size_t panel = 0; panel < product->panel_count; panel += DECODED_PANELS(product->rows))
        WITH_CONSTANT_ROWS(decode_block, product->rows, product, coding, first, panel);
}
