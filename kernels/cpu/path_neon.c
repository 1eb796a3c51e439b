/* The path for 64-bit Arm, where NEON is always present: 16 lanes are four of 32 registers. */
#include "kernels/cpu/path.h"

#if defined(__aarch64__)

#include <arm_neon.h>
#include <string.h>

#define KERNEL static
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 8")
/* Six sums take 24 registers, and leave room for one k of a panel and its multipliers. */
#define BLOCK_ROWS 6
#define BLOCK_PANELS(rows) ((rows) == 1 ? 4 : (rows) <= 3 ? 2 : 1)
#define PAGED_PANELS(rows) BLOCK_PANELS(rows)
#define DECODED_PANELS(rows) ((rows) == 1 ? 2 : 1)
#define MAX_SUMS 6
#define HOLDS_PANELS false
#define STREAM_AHEAD_BYTES 2048

struct lanes {
    float32x4_t q0, q1, q2, q3;
};

/* The lanes whose quarters are each(q0) to each(q3). */
#define QUARTERS(each) ((struct lanes){each(q0), each(q1), each(q2), each(q3)})

INLINE struct lanes lanes_all(float value)
{
    float32x4_t all = vdupq_n_f32(value);
    return (struct lanes){all, all, all, all};
}

INLINE struct lanes load_whole(const float *from)
{
    return (struct lanes){vld1q_f32(from), vld1q_f32(from + 4), vld1q_f32(from + 8),
                          vld1q_f32(from + 12)};
}

INLINE void store_whole(float *to, struct lanes a)
{
    vst1q_f32(to, a.q0);
    vst1q_f32(to + 4, a.q1);
    vst1q_f32(to + 8, a.q2);
    vst1q_f32(to + 12, a.q3);
}

/* NEON has no masks, so the end of an array goes through the stack. */
INLINE struct lanes lanes_load_first(const float *from, size_t count, float fill)
{
    if (__builtin_expect(count >= CPU_LANES, 1))
        return load_whole(from);
    float padded[CPU_LANES];
    store_whole(padded, lanes_all(fill));
    memcpy(padded, from, count * sizeof(float));
    return load_whole(padded);
}

INLINE void lanes_store_first(float *to, struct lanes a, size_t count)
{
    if (__builtin_expect(count >= CPU_LANES, 1)) {
        store_whole(to, a);
        return;
    }
    float padded[CPU_LANES];
    store_whole(padded, a);
    memcpy(to, padded, count * sizeof(float));
}

INLINE struct lanes widen_f16(float16x8_t low, float16x8_t high)
{
    return (struct lanes){vcvt_f32_f16(vget_low_f16(low)), vcvt_high_f32_f16(low),
                          vcvt_f32_f16(vget_low_f16(high)), vcvt_high_f32_f16(high)};
}

INLINE struct lanes lanes_load_panel(const char *from, enum element_type type)
{
    if (type == ELEMENT_F32)
        return load_whole((const float *)from);
    uint32x4_t first = vld1q_u32((const uint32_t *)from);
    uint32x4_t second = vld1q_u32((const uint32_t *)from + 4);
    if (type == ELEMENT_F16)
        return widen_f16(vreinterpretq_f16_u32(first), vreinterpretq_f16_u32(second));
    uint32x4_t upper = vdupq_n_u32(0xFFFF0000);
    return (struct lanes){vreinterpretq_f32_u32(vshlq_n_u32(first, 16)),
                          vreinterpretq_f32_u32(vshlq_n_u32(second, 16)),
                          vreinterpretq_f32_u32(vandq_u32(first, upper)),
                          vreinterpretq_f32_u32(vandq_u32(second, upper))};
}

INLINE float16x8_t widen_fp8(int8x8_t bytes)
{
    return vreinterpretq_f16_s16(vbicq_s16(vshll_n_s8(bytes, 7), vdupq_n_s16(0x4000)));
}

INLINE struct lanes lanes_load_codes(const char *from, enum weight_code code, bool is_upper)
{
    static const uint8_t fp4[] = CPU_FP4_UPPER_BYTES;
    uint8x16_t bytes = vld1q_u8((const uint8_t *)from);
    if (code == WEIGHT_FP8) {
        int8x16_t all = vreinterpretq_s8_u8(bytes);
        return widen_f16(widen_fp8(vget_low_s8(all)), widen_fp8(vget_high_s8(all)));
    }
    if (code != WEIGHT_INT8)
        bytes = is_upper ? vshrq_n_u8(bytes, 4) : vandq_u8(bytes, vdupq_n_u8(15));
    if (code == WEIGHT_FP4) {
        uint8x16_t upper = vqtbl1q_u8(vld1q_u8(fp4), bytes);
        return widen_f16(vreinterpretq_f16_u8(vzip1q_u8(vdupq_n_u8(0), upper)),
                         vreinterpretq_f16_u8(vzip2q_u8(vdupq_n_u8(0), upper)));
    }
    uint16x8_t low = vmovl_u8(vget_low_u8(bytes));
    uint16x8_t high = vmovl_high_u8(bytes);
    return (struct lanes){
        vcvtq_f32_u32(vmovl_u16(vget_low_u16(low))), vcvtq_f32_u32(vmovl_high_u16(low)),
        vcvtq_f32_u32(vmovl_u16(vget_low_u16(high))), vcvtq_f32_u32(vmovl_high_u16(high))};
}

INLINE void lanes_store_f16(uint16_t *to, struct lanes a)
{
    vst1q_u16(to, vreinterpretq_u16_f16(vcvt_high_f16_f32(vcvt_f16_f32(a.q0), a.q1)));
    vst1q_u16(to + 8, vreinterpretq_u16_f16(vcvt_high_f16_f32(vcvt_f16_f32(a.q2), a.q3)));
}

/* Arm's own maximum and minimum treat NaN and signed zeros otherwise than the portable path. */
INLINE float32x4_t larger(float32x4_t a, float32x4_t b)
{
    return vbslq_f32(vcgtq_f32(a, b), a, b);
}

INLINE float32x4_t smaller(float32x4_t a, float32x4_t b)
{
    return vbslq_f32(vcltq_f32(a, b), a, b);
}

#define LANEWISE(name, operation)                                                                  \
    INLINE struct lanes name(struct lanes a, struct lanes b)                                       \
    {                                                                                              \
        return (struct lanes){operation(a.q0, b.q0), operation(a.q1, b.q1), operation(a.q2, b.q2), \
                              operation(a.q3, b.q3)};                                              \
    }

LANEWISE(lanes_add, vaddq_f32)
LANEWISE(lanes_subtract, vsubq_f32)
LANEWISE(lanes_multiply, vmulq_f32)
LANEWISE(lanes_divide, vdivq_f32)
LANEWISE(lanes_max, larger)
LANEWISE(lanes_min, smaller)

INLINE struct lanes lanes_fma(struct lanes a, struct lanes b, struct lanes c)
{
#define FUSED(q) vfmaq_f32(c.q, a.q, b.q)
    return QUARTERS(FUSED);
}

/* Unless it is volatile, GCC moves the loads of later steps up until sums spill. */
INLINE void lanes_accumulate(struct lanes *sum, const float *a, struct lanes b)
{
    float32x4_t one;
    __asm__ volatile("ldr %s[one], %[a]\n\t"
                     "fmla %[s0].4s, %[b0].4s, %[one].s[0]\n\t"
                     "fmla %[s1].4s, %[b1].4s, %[one].s[0]\n\t"
                     "fmla %[s2].4s, %[b2].4s, %[one].s[0]\n\t"
                     "fmla %[s3].4s, %[b3].4s, %[one].s[0]"
                     : [s0] "+w"(sum->q0), [s1] "+w"(sum->q1), [s2] "+w"(sum->q2),
                       [s3] "+w"(sum->q3), [one] "=&w"(one)
                     : [a] "m"(*a), [b0] "w"(b.q0), [b1] "w"(b.q1), [b2] "w"(b.q2), [b3] "w"(b.q3));
}

INLINE struct lanes lanes_zero_below(struct lanes a, struct lanes key, struct lanes least)
{
#define KEPT(q)                                                                                    \
    vreinterpretq_f32_u32(vbicq_u32(vreinterpretq_u32_f32(a.q), vcltq_f32(key.q, least.q)))
    return QUARTERS(KEPT);
}

INLINE uint16x8_t reaching_eight(float32x4_t a, float32x4_t least_a, float32x4_t b,
                                 float32x4_t least_b)
{
    return vcombine_u16(vmovn_u32(vcgeq_f32(a, least_a)), vmovn_u32(vcgeq_f32(b, least_b)));
}

INLINE uint32_t lanes_reaching(struct lanes a, struct lanes least)
{
    static const uint16_t bits[CPU_LANES] = {0x1,    0x2,    0x4,    0x8,   0x10,  0x20,
                                             0x40,   0x80,   0x100,  0x200, 0x400, 0x800,
                                             0x1000, 0x2000, 0x4000, 0x8000};
    uint16x8_t low = vandq_u16(reaching_eight(a.q0, least.q0, a.q1, least.q1), vld1q_u16(bits));
    uint16x8_t high =
        vandq_u16(reaching_eight(a.q2, least.q2, a.q3, least.q3), vld1q_u16(bits + 8));
    return vaddvq_u16(vorrq_u16(low, high));
}

INLINE struct lanes lanes_to_exponent(struct lanes a)
{
#define SHIFTED(q) vreinterpretq_f32_u32(vshlq_n_u32(vreinterpretq_u32_f32(a.q), 23))
    return QUARTERS(SHIFTED);
}

/* Arm's own reductions pair neighbours, which is another order. */
INLINE float lanes_sum(struct lanes a)
{
    float32x4_t four = vaddq_f32(vaddq_f32(a.q0, a.q2), vaddq_f32(a.q1, a.q3));
    float32x4_t two = vaddq_f32(four, vextq_f32(four, four, 2));
    return vgetq_lane_f32(two, 0) + vgetq_lane_f32(two, 1);
}

INLINE float lanes_largest(struct lanes a)
{
    float32x4_t four = larger(larger(a.q0, a.q2), larger(a.q1, a.q3));
    float32x4_t two = larger(four, vextq_f32(four, four, 2));
    return vgetq_lane_f32(larger(two, vextq_f32(two, two, 1)), 0);
}

#include "kernels/cpu/inner/kernels.h"

static bool is_supported(void)
{
    return true;
}

const struct cpu_path cpu_path_neon = {
    .name = "neon",
    .is_supported = is_supported,
    .max_tile_cost = 32000000,
    PATH_KERNELS,
};

#endif
