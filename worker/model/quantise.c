/* The inner loops have a fixed length and no branches, so that compilers vectorise them. */
#include "worker/model/quantise.h"

#include <math.h>
#include <string.h>

#include "common/base/macros.h"

#define INT4_GROUP 32
#define INT8_GROUP 128
#define BLOCK 32
#define FP8_LARGEST 448
/* A group of smaller weights becomes zeros, since the inverse of its scale could overflow. */
#define NEGLIGIBLE 0x1p-100F
/* What a group's extreme weight becomes in the search for its scale. */
#define UNIT 16384

union word {
    int32_t bits;
    float value;
};

struct weight_format quantise_format(enum weight_code code)
{
    return (struct weight_format){
        .code = code, .scale = code == WEIGHT_FP8 ? WEIGHT_SCALE_F32 : WEIGHT_SCALE_BF16};
}

uint32_t quantise_group_size(enum weight_code code, uint32_t columns)
{
    return MIN_OF(columns, code == WEIGHT_INT4   ? INT4_GROUP
                           : code == WEIGHT_INT8 ? INT8_GROUP
                                                 : columns);
}

/* A whole block of the weights from `first` on; the last is filled up with zeros, in `spare`. */
static const float *block_at(const float *weights, uint32_t count, uint32_t first,
                             float spare[BLOCK])
{
    if (count - first >= BLOCK)
        return weights + first;
    memset(spare, 0, BLOCK * sizeof(*spare));
    return memcpy(spare, weights + first, (count - first) * sizeof(*spare));
}

/* The weight of the largest size, with its sign. It is not finite if any is not. */
static float find_extreme(const float *weights, uint32_t count)
{
    int32_t largest = 0; /* the size, with the sign in place of its last bit */
    for (uint32_t first = 0; first < count; first += BLOCK) {
        float spare[BLOCK];
        uint32_t bits[BLOCK];
        memcpy(bits, block_at(weights, count, first, spare), sizeof(bits));
        for (int i = 0; i < BLOCK; i++) {
            int32_t key = (int32_t)((bits[i] & 0x7FFFFFFE) | bits[i] >> 31);
            largest = key > largest ? key : largest;
        }
    }
    union word size = {.bits = largest & ~1};
    return largest & 1 ? -size.value : size.value;
}

/*
 * The scale that leaves a group of 4-bit codes the least squared error, among eight. The extreme
 * weight goes to the negative end, which has one more code, so the scale may be negative.
 */
static float search_scale(const float weights[INT4_GROUP], float extreme)
{
    int16_t units[INT4_GROUP];
    float to_units = -UNIT / extreme;
    for (int i = 0; i < INT4_GROUP; i++)
        units[i] = (int16_t)(int32_t)(weights[i] * to_units);

    float best_gain = 0;
    float best_step = 0;
    /* The extreme's distance from the zero, from 6.75 to 8.5 codes. */
    static const int16_t sixty_fourths[] = {432, 448, 464, 480, 496, 512, 528, 544};
    for (size_t k = 0; k < COUNT_OF(sixty_fourths); k++) {
        int32_t products = 0;
        int32_t squares = 0;
        for (int i = 0; i < INT4_GROUP; i++) {
            int16_t sixteenths = (int16_t)(units[i] * sixty_fourths[k] >> 16);
            int16_t code = (int16_t)((int16_t)(sixteenths + 8) >> 4);
            code = (int16_t)(code > 7 ? 7 : code);
            products += code * units[i];
            squares += code * code;
        }
        /* The step that fits these codes best, and how much it takes off the squared error. */
        float step = (float)products / (float)squares;
        float gain = step * (float)products;
        best_step = gain > best_gain ? step : best_step;
        best_gain = gain > best_gain ? gain : best_gain;
    }
    return best_step / to_units;
}

static void round_to_integers(const float *restrict weights, float factor, int16_t middle,
                              uint8_t *restrict codes)
{
    int16_t top = (int16_t)(2 * middle - 1);
    float offset = (float)middle + 0.5F;
    for (int i = 0; i < BLOCK; i++) {
        int16_t code = (int16_t)(int32_t)(weights[i] * factor + offset);
        code = (int16_t)(code > top ? top : code);
        codes[i] = (uint8_t)(code < 0 ? 0 : code);
    }
}

/* To the nearest, and at a tie to the even one. No size may be more than a little over 448. */
static void round_to_fp8(const float *restrict weights, float factor, uint8_t *restrict codes)
{
    for (int i = 0; i < BLOCK; i++) {
        union word scaled = {.value = weights[i] * factor};
        union word size = {.bits = scaled.bits & INT32_MAX};
        /* Floats from 2^14 up are spaced as E4M3's subnormals are, so the addition rounds. */
        union word subnormal = {.value = size.value + 0x1p14F};
        int32_t normal = (size.bits - (120 << 23) + 0x7FFFF + (size.bits >> 20 & 1)) >> 20;
        int32_t is_normal = -(size.bits >= 121 << 23);
        codes[i] = (uint8_t)((scaled.bits >> 24 & 0x80) | (normal & is_normal) |
                             (subnormal.bits & 0xF & ~is_normal));
    }
}

/* Returns the scale as it is stored. */
static float store_scale(enum weight_code code, const float *weights, uint32_t count, float extreme,
                         void *stored)
{
    float spare[BLOCK];
    float scale = fabsf(extreme) < NEGLIGIBLE ? 0
                  : code == WEIGHT_FP8        ? fabsf(extreme) / FP8_LARGEST
                  : code == WEIGHT_INT8       ? fabsf(extreme) / INT8_MAX
                                        : search_scale(block_at(weights, count, 0, spare), extreme);
    if (code == WEIGHT_FP8) {
        memcpy(stored, &scale, sizeof(scale));
        return scale;
    }
    /* element_convert() would take longer over one number than all the rest over the group. */
    union word rounded = {.value = scale};
    rounded.bits = (rounded.bits + 0x8000) & ~0xFFFF;
    uint16_t half = (uint16_t)(rounded.bits >> 16);
    memcpy(stored, &half, sizeof(half));
    return rounded.value;
}

static bool quantise_group(enum weight_code code, const float *weights, uint32_t count,
                           uint8_t *codes, void *stored_scale)
{
    float extreme = find_extreme(weights, count);
    if (!isfinite(extreme))
        return false;
    float scale = store_scale(code, weights, count, extreme, stored_scale);
    float factor = scale != 0 ? 1 / scale : 0;
    for (uint32_t first = 0; first < count; first += BLOCK) {
        float spare[BLOCK];
        uint8_t last[BLOCK];
        const float *block = block_at(weights, count, first, spare);
        uint8_t *rounded = block == spare ? last : codes + first;
        if (code == WEIGHT_FP8)
            round_to_fp8(block, factor, rounded);
        else
            round_to_integers(block, factor, code == WEIGHT_INT4 ? 8 : 128, rounded);
        if (block == spare)
            memcpy(codes + first, last, count - first);
    }
    return true;
}

bool quantise_row(enum weight_code code, const float *weights, uint32_t columns, uint8_t *codes,
                  void *scales)
{
    uint32_t size = quantise_group_size(code, columns);
    size_t scale_size = weight_scale_size(quantise_format(code).scale);
    uint8_t *scale = scales;
    for (uint32_t first = 0; first < columns; first += size, scale += scale_size) {
        if (!quantise_group(code, weights + first, MIN_OF(size, columns - first), codes + first,
                            scale))
            return false;
    }
    return true;
}
