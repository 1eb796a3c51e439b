/* The path in plain C. It is also the definition of what each operation on lanes must give. */
#include <math.h>
#include <string.h>

#include "kernels/cpu/path.h"

#define KERNEL static
#define INLINE static inline
#define UNROLL
/* The shapes of blocks (inner/products.h) change speed alone. */
#define BLOCK_ROWS 6
#define BLOCK_PANELS(rows) 1   /* of weights */
#define PAGED_PANELS(rows) 1   /* of keys or values */
#define DECODED_PANELS(rows) 1 /* of quantised weights */
#define MAX_SUMS 6             /* the most that rows times panels comes to */
#define HOLDS_PANELS false     /* whether the registers hold one k of all its panels too */
/* How far ahead of a single pass over weights to prefetch, in all its panels together. */
#define STREAM_AHEAD_BYTES 1024

struct lanes {
    float at[CPU_LANES];
};

INLINE struct lanes lanes_all(float value)
{
    struct lanes result;
    for (uint32_t i = 0; i < CPU_LANES; i++)
        result.at[i] = value;
    return result;
}

/* Reads the first `count` lanes, or all if there are fewer, and gives the rest `fill`. */
INLINE struct lanes lanes_load_first(const float *from, size_t count, float fill)
{
    struct lanes result = lanes_all(fill);
    memcpy(result.at, from, MIN_OF(count, CPU_LANES) * sizeof(float));
    return result;
}

INLINE void lanes_store_first(float *to, struct lanes a, size_t count)
{
    memcpy(to, a.at, MIN_OF(count, CPU_LANES) * sizeof(float));
}

/* One k of a panel. */
INLINE struct lanes lanes_load_panel(const char *from, enum element_type type)
{
    struct lanes slots;
    struct lanes result;
    element_convert(slots.at, ELEMENT_F32, from, type, CPU_LANES);
    for (uint32_t i = 0; i < CPU_LANES; i++)
        result.at[i] = slots.at[cpu_panel_slot(type, i)];
    return result;
}

/*
 * The values of 16 codes, from 16 bytes. Of 4-bit codes, those in the upper halves if `is_upper`.
 * An FP8 value comes divided by CPU_FP8_DIVISOR, and its NaN as a number.
 */
INLINE struct lanes lanes_load_codes(const char *from, enum weight_code code, bool is_upper)
{
    static const float fp4[] = CPU_FP4_VALUES;
    const uint8_t *bytes = (const uint8_t *)from;
    struct lanes result;
    if (code == WEIGHT_FP8) {
        uint16_t halves[CPU_LANES];
        for (uint32_t i = 0; i < CPU_LANES; i++)
            halves[i] = (uint16_t)((bytes[i] & 0x80) << 8 | (bytes[i] & 0x7F) << 7);
        element_convert(result.at, ELEMENT_F32, halves, ELEMENT_F16, CPU_LANES);
        return result;
    }
    for (uint32_t i = 0; i < CPU_LANES; i++) {
        uint8_t half = is_upper ? bytes[i] >> 4 : bytes[i] & 15;
        result.at[i] =
            code == WEIGHT_FP4 ? fp4[half] : (float)(code == WEIGHT_INT4 ? half : bytes[i]);
    }
    return result;
}

INLINE void lanes_store_f16(uint16_t *to, struct lanes a)
{
    element_convert(to, ELEMENT_F16, a.at, ELEMENT_F32, CPU_LANES);
}

#define LANEWISE(name, expression)                                                                 \
    INLINE struct lanes name(struct lanes left, struct lanes right)                                \
    {                                                                                              \
        for (uint32_t i = 0; i < CPU_LANES; i++) {                                                 \
            float a = left.at[i];                                                                  \
            float b = right.at[i];                                                                 \
            left.at[i] = (expression);                                                             \
        }                                                                                          \
        return left;                                                                               \
    }

LANEWISE(lanes_add, a + b)
LANEWISE(lanes_subtract, a - b)
LANEWISE(lanes_multiply, (a * b))
LANEWISE(lanes_divide, a / b)
/* These two give the second operand if either is NaN. */
LANEWISE(lanes_max, a > b ? a : b)
LANEWISE(lanes_min, a < b ? a : b)

INLINE float fused(float a, float b, float c)
{
#if !defined(FP_FAST_FMAF)
    /*
     * Without the instruction, fmaf() is very slow. A double holds the product exactly, and
     * rounding the sum twice is harmless unless the first lands halfway between two floats.
     */
    union {
        double value;
        uint64_t bits;
    } sum = {(double)a * b + c};
    if ((sum.bits & 0x1FFFFFFF) != 0x10000000 && (fabs(sum.value) >= 0x1p-126 || sum.value == 0))
        return (float)sum.value;
#endif
    return fmaf(a, b, c);
}

/* a * b + c, rounded once. */
INLINE struct lanes lanes_fma(struct lanes a, struct lanes b, struct lanes c)
{
    for (uint32_t i = 0; i < CPU_LANES; i++)
        c.at[i] = fused(a.at[i], b.at[i], c.at[i]);
    return c;
}

/* The step of a product: adds one float times `b`, rounding once. */
INLINE void lanes_accumulate(struct lanes *sum, const float *a, struct lanes b)
{
    *sum = lanes_fma(lanes_all(*a), b, *sum);
}

/* `a`, with zero wherever key < least. */
INLINE struct lanes lanes_zero_below(struct lanes a, struct lanes key, struct lanes least)
{
    for (uint32_t i = 0; i < CPU_LANES; i++)
        a.at[i] = key.at[i] < least.at[i] ? 0 : a.at[i];
    return a;
}

/* Bit i is set if a >= least in lane i. */
INLINE uint32_t lanes_reaching(struct lanes a, struct lanes least)
{
    uint32_t bits = 0;
    for (uint32_t i = 0; i < CPU_LANES; i++)
        bits |= (uint32_t)(a.at[i] >= least.at[i]) << i;
    return bits;
}

/* Shifts each lane's lowest bits into the place of its exponent. */
INLINE struct lanes lanes_to_exponent(struct lanes a)
{
    uint32_t bits[CPU_LANES];
    memcpy(bits, a.at, sizeof(bits));
    for (uint32_t i = 0; i < CPU_LANES; i++)
        bits[i] <<= 23;
    memcpy(a.at, bits, sizeof(bits));
    return a;
}

/* Adds the upper half to the lower until one lane is left. */
INLINE float lanes_sum(struct lanes a)
{
    for (uint32_t half = CPU_LANES / 2; half > 0; half /= 2) {
        for (uint32_t i = 0; i < half; i++)
            a.at[i] += a.at[i + half];
    }
    return a.at[0];
}

/* Folds in the same way. */
INLINE float lanes_largest(struct lanes a)
{
    for (uint32_t half = CPU_LANES / 2; half > 0; half /= 2) {
        for (uint32_t i = 0; i < half; i++)
            a.at[i] = MAX_OF(a.at[i], a.at[i + half]);
    }
    return a.at[0];
}

#include "kernels/cpu/inner/kernels.h"

static bool is_supported(void)
{
    return true;
}

const struct cpu_path cpu_path_portable = {
    .name = "portable",
    .is_supported = is_supported,
    .max_tile_cost = 2000000,
    PATH_KERNELS,
};
