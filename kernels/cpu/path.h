/*
 * A path is the inner loops, compiled for one instruction set. They are written once, in inner/,
 * against a vector of 16 floats; a path only defines that vector (path_portable.c says how). So
 * every path makes the same roundings in the same order, and gives the same bits.
 *
 * A panel is the right-hand side of a product: 16 outputs side by side, for one k after another.
 * Each output has one accumulator that runs down k, whichever rows and panels it is grouped with.
 */
#pragma once

#include "common/base/error.h"
#include "kernels/blocks.h"
#include "kernels/cpu/coding.h"
#include "kernels/element.h"

#define CPU_LANES 16
/* A block is the rows and panels whose sums stay in registers. No path has a larger one. */
#define CPU_MAX_BLOCK_ROWS 8
#define CPU_MAX_BLOCK_PANELS 4

/* Where output `lane` lies among its 16. Two bfloat16 in one word widen by a shift and a mask. */
static inline uint32_t cpu_panel_slot(enum element_type type, uint32_t lane)
{
    return type == ELEMENT_BF16 ? lane % 8 * 2 + lane / 8 : lane;
}

/* out = bias + in * panels. Strides of float arrays count floats. */
struct cpu_product {
    float *out;
    size_t out_stride;
    const float *bias; /* one row, or NULL for zeros */
    bool resumes;      /* the sums go on from `out`, and not from the bias */
    const float *in;
    size_t in_stride;
    /* Which rows of `in` and `out`, or NULL for the first ones. */
    const uint32_t *in_rows;
    const uint32_t *out_rows;
    const char *panels;
    const char *next;     /* the panels to be read after these, to prefetch; any address will do */
    size_t panel_bytes;   /* from one panel to the next */
    size_t panel_columns; /* the same in `out` and `bias` */
    uint32_t panel_count;
    uint32_t rows;
    uint32_t depth;
};

/* A product of at most a block of rows with float16 panels that lie in cache pages. */
struct cpu_paged_product {
    float *out;
    size_t out_stride;
    const float *in;
    size_t in_stride;
    const char *const *pages;
    const char *const *ahead; /* for each page, as many bytes to prefetch while reading it */
    uint32_t rows;
    uint32_t head_size;
    uint32_t first; /* positions, counted from the start of pages[0] */
    uint32_t end;
};

/*
 * Rows of one DeltaNet head (struct delta_layer), in dense arrays. S is a panel of floats for every
 * CPU_LANES columns, with k along the keys.
 */
struct cpu_recurrence {
    const float *from; /* S before the rows */
    float *to;         /* S after them, which may be the same memory */
    const float *queries;
    const float *keys;
    float *values; /* each becomes its row's q S */
    const float *decays;
    const float *strengths;
    uint32_t rows;
    uint32_t key_size;
    uint32_t value_size;
};

#define CPU_BAND_QUERIES (3 * CPU_LANES)
#define CPU_BAND_KEYS 48

/*
 * Some queries of one head, side by side, part of the way through the keys that they all see. The
 * lanes past `query_count` may hold anything.
 */
struct cpu_band {
    _Alignas(
        CPU_LANES *
        sizeof(float)) float best[CPU_BAND_QUERIES]; /* score so far; it starts at minus infinity */
    float totals[CPU_BAND_QUERIES]; /* of the weights, exp(score - best); they start at 0 */
    float scores[CPU_BAND_KEYS][CPU_BAND_QUERIES];
    float queries[BLOCK_MAX_HEAD_SIZE][CPU_BAND_QUERIES]; /* scaled already */
    float sums[BLOCK_MAX_HEAD_SIZE][CPU_BAND_QUERIES];    /* of the values, by their weights */
    uint32_t query_count;
    uint32_t head_size;
};

/* One head's keys and values for up to CPU_BAND_KEYS positions, which lie `stride` floats apart. */
struct cpu_keys {
    const float *keys;
    const float *values;
    size_t stride;
    uint32_t count;
    bool are_first; /* so the band's sums start from zero */
};

struct cpu_path {
    const char *name;
    bool (*is_supported)(void);
    /* The multiply-adds that a tile may hold and still end within milliseconds. */
    uint64_t max_tile_cost;
    uint32_t block_rows;
    /* How many panels a block of so many rows takes at once. */
    uint32_t (*block_panels)(uint32_t rows);

    /* Indexed by the panels' element type. */
    void (*multiply[3])(const struct cpu_product *product);
    /* The same with quantised panels, from their stored column `first`. `in` begins with it. */
    void (*multiply_codes)(const struct cpu_product *product, const struct cpu_coding *coding,
                           uint32_t first);
    /* The weights of `depth` stored columns from `first`, as a panel of float32. */
    void (*unpack)(float *out, const struct cpu_coding *coding, const char *panel, uint32_t first,
                   uint32_t depth);
    /* out[r][position] = in[r] . key[position]. The rest of the pages' positions get rubbish. */
    void (*score_keys)(const struct cpu_paged_product *product);
    /* out[r] += in[r][position] * value[position], for one position after another. */
    void (*mix_values)(const struct cpu_paged_product *product);
    void (*attend_band)(struct cpu_band *band, const struct cpu_keys *keys);

    /* The arrays below have any length and alignment, and `out` may be an input. */

    void (*add)(float *out, const float *a, const float *b, size_t count);
    /* out = a * a_scale + b * b_scale. */
    void (*blend)(float *out, const float *a, float a_scale, const float *b, float b_scale,
                  size_t count);
    void (*scale)(float *out, const float *in, float factor, size_t count);
    void (*rms_norm)(float *out, const float *in, const float *weight, float epsilon, size_t count);
    void (*layer_norm)(float *out, const float *in, const float *weight, const float *bias,
                       float epsilon, size_t count);
    /* Turns element i with element i + gap, by `pairs` cosines and then `pairs` sines. */
    void (*rotate)(float *head, const float *rotation, size_t pairs, size_t gap);
    /* Clamps to the finite range, but keeps NaN. Writes whole vectors of CPU_LANES. */
    void (*to_f16)(uint16_t *out, const float *in, size_t count);
    /* If `one_gate`, gates[0] serves all the values. */
    void (*activate)(float *out, const float *gates, bool one_gate, const float *up,
                     struct activation activation, size_t count);
    void (*activate_plain)(float *values, enum plain_activation activation, size_t count);
    /* out = cap * tanh(in / cap). */
    void (*soft_cap)(float *out, const float *in, float cap, size_t count);

    bool (*all_finite)(const float *values, size_t count);
    /* Ignores NaN. */
    float (*maximum)(const float *values, size_t count);
    /* out = exp((in - shift) * scale), for a positive scale. Returns their sum. */
    float (*exponentiate)(float *out, const float *in, float shift, float scale, size_t count);
    /* The sum of the values that reach `least`. */
    float (*sum_from)(const float *values, float least, size_t count);
    /* Lists, in order, where the values reach `least`, and returns how many do. */
    uint32_t (*find_from)(uint32_t *indices, const float *values, float least, uint32_t count);

    /* For DeltaNet. out = SiLU(the sum of inputs[tap] * weights[tap]), each `count` long. */
    void (*convolve)(float *out, const float *const *inputs, const float *weights, uint32_t taps,
                     size_t count);
    /* Scales the values, as one vector, to that length. */
    void (*set_length)(float *values, float length, size_t count);
    /* Turns each b into its row's strength, and each a into its decay. */
    void (*delta_gates)(float *b, float *a, float rate, float bias, size_t count);
    void (*recur)(const struct cpu_recurrence *run);

    /* For limits.h. Reads `bytes` as 1, 2, 4 or 8 equal streams of whole cache lines. */
    float (*probe_memory)(const char *memory, size_t bytes, uint32_t streams, size_t ahead_bytes);
    /* Does at least `count` multiply-adds. */
    float (*probe_fma)(float seed, uint64_t count);
};

extern const struct cpu_path cpu_path_portable;
#if defined(__x86_64__)
extern const struct cpu_path cpu_path_avx2;
extern const struct cpu_path cpu_path_avx512;
#elif defined(__aarch64__)
extern const struct cpu_path cpu_path_neon;
#endif

/* The path that LOCKSTEP_CPU_PATH names, or else the fastest that this processor supports. */
const struct cpu_path *cpu_path_choose(struct error *error);
