/* The path for x86-64 with AVX2, FMA and F16C: 16 lanes are two registers. */
#include "kernels/cpu/path.h"

#if defined(__x86_64__)

#include <cpuid.h>
#include <immintrin.h>

#define KERNEL static __attribute__((target("avx2,fma,f16c")))
#define INLINE KERNEL inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 8")
/* Eight independent sums hide the latency of a multiply-add; twelve fill the registers. */
#define BLOCK_ROWS 6
#define BLOCK_PANELS(rows) ((rows) == 1 ? 4 : (rows) <= 3 ? 2 : 1)
#define PAGED_PANELS(rows) BLOCK_PANELS(rows)
#define DECODED_PANELS(rows) ((rows) <= 2 ? 2 : 1)
#define MAX_SUMS 6
#define HOLDS_PANELS false
#define STREAM_AHEAD_BYTES 1024

struct lanes {
    __m256 low;
    __m256 high;
};

INLINE struct lanes lanes_all(float value)
{
    __m256 all = _mm256_set1_ps(value);
    return (struct lanes){all, all};
}

INLINE __m256i mask_first(int count)
{
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

INLINE __m256 load_masked(const float *from, __m256i mask, float fill)
{
    return _mm256_blendv_ps(_mm256_set1_ps(fill), _mm256_maskload_ps(from, mask),
                            _mm256_castsi256_ps(mask));
}

INLINE struct lanes lanes_load_first(const float *from, size_t count, float fill)
{
    if (__builtin_expect(count >= CPU_LANES, 1))
        return (struct lanes){_mm256_loadu_ps(from), _mm256_loadu_ps(from + 8)};
    return (struct lanes){load_masked(from, mask_first((int)count), fill),
                          load_masked(from + 8, mask_first((int)count - 8), fill)};
}

INLINE void lanes_store_first(float *to, struct lanes a, size_t count)
{
    if (__builtin_expect(count >= CPU_LANES, 1)) {
        _mm256_storeu_ps(to, a.low);
        _mm256_storeu_ps(to + 8, a.high);
    } else {
        _mm256_maskstore_ps(to, mask_first((int)count), a.low);
        _mm256_maskstore_ps(to + 8, mask_first((int)count - 8), a.high);
    }
}

INLINE struct lanes lanes_load_panel(const char *from, enum element_type type)
{
    if (type == ELEMENT_F32)
        return lanes_load_first((const float *)from, CPU_LANES, 0);
    if (type == ELEMENT_F16) {
        return (struct lanes){_mm256_cvtph_ps(_mm_load_si128((const __m128i *)from)),
                              _mm256_cvtph_ps(_mm_load_si128((const __m128i *)from + 1))};
    }
    __m256i pairs = _mm256_load_si256((const __m256i *)from);
    return (struct lanes){_mm256_castsi256_ps(_mm256_slli_epi32(pairs, 16)),
                          _mm256_castsi256_ps(_mm256_and_si256(pairs, _mm256_set1_epi32(~0xFFFF)))};
}

INLINE __m256 load_eight_integers(const char *from, enum weight_code code, bool is_upper)
{
    __m256i words = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)from));
    if (code == WEIGHT_INT4)
        words =
            is_upper ? _mm256_srli_epi32(words, 4) : _mm256_and_si256(words, _mm256_set1_epi32(15));
    return _mm256_cvtepi32_ps(words);
}

INLINE struct lanes lanes_load_codes(const char *from, enum weight_code code, bool is_upper)
{
    static const uint8_t fp4[] = CPU_FP4_UPPER_BYTES;
    if (code == WEIGHT_INT8 || code == WEIGHT_INT4) {
        return (struct lanes){load_eight_integers(from, code, is_upper),
                              load_eight_integers(from + 8, code, is_upper)};
    }
    __m128i bytes = _mm_load_si128((const __m128i *)from);
    if (code == WEIGHT_FP8) {
        __m256i halves = _mm256_slli_epi16(_mm256_cvtepi8_epi16(bytes), 7);
        halves = _mm256_and_si256(halves, _mm256_set1_epi16(~0x4000));
        return (struct lanes){_mm256_cvtph_ps(_mm256_castsi256_si128(halves)),
                              _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1))};
    }
    __m128i codes = _mm_and_si128(is_upper ? _mm_srli_epi16(bytes, 4) : bytes, _mm_set1_epi8(15));
    __m128i upper = _mm_shuffle_epi8(_mm_loadu_si128((const __m128i *)fp4), codes);
    return (struct lanes){_mm256_cvtph_ps(_mm_unpacklo_epi8(_mm_setzero_si128(), upper)),
                          _mm256_cvtph_ps(_mm_unpackhi_epi8(_mm_setzero_si128(), upper))};
}

INLINE void lanes_store_f16(uint16_t *to, struct lanes a)
{
    _mm_storeu_si128((__m128i *)to, _mm256_cvtps_ph(a.low, _MM_FROUND_TO_NEAREST_INT));
    _mm_storeu_si128((__m128i *)to + 1, _mm256_cvtps_ph(a.high, _MM_FROUND_TO_NEAREST_INT));
}

#define LANEWISE(name, instruction)                                                                \
    INLINE struct lanes name(struct lanes a, struct lanes b)                                       \
    {                                                                                              \
        return (struct lanes){instruction(a.low, b.low), instruction(a.high, b.high)};             \
    }

LANEWISE(lanes_add, _mm256_add_ps)
LANEWISE(lanes_subtract, _mm256_sub_ps)
LANEWISE(lanes_multiply, _mm256_mul_ps)
LANEWISE(lanes_divide, _mm256_div_ps)
LANEWISE(lanes_max, _mm256_max_ps)
LANEWISE(lanes_min, _mm256_min_ps)

INLINE struct lanes lanes_fma(struct lanes a, struct lanes b, struct lanes c)
{
    return (struct lanes){_mm256_fmadd_ps(a.low, b.low, c.low),
                          _mm256_fmadd_ps(a.high, b.high, c.high)};
}

/* With intrinsics, GCC hoists the broadcasts and moves twelve sums about until some spill. */
INLINE void lanes_accumulate(struct lanes *sum, const float *a, struct lanes b)
{
    __m256 all;
    __asm__("vbroadcastss %[a], %[all]\n\t"
            "vfmadd231ps %[b_low], %[all], %[low]\n\t"
            "vfmadd231ps %[b_high], %[all], %[high]"
            : [low] "+x"(sum->low), [high] "+x"(sum->high), [all] "=&x"(all)
            : [a] "m"(*a), [b_low] "x"(b.low), [b_high] "x"(b.high));
}

INLINE struct lanes lanes_zero_below(struct lanes a, struct lanes key, struct lanes least)
{
    return (struct lanes){
        _mm256_andnot_ps(_mm256_cmp_ps(key.low, least.low, _CMP_LT_OQ), a.low),
        _mm256_andnot_ps(_mm256_cmp_ps(key.high, least.high, _CMP_LT_OQ), a.high)};
}

INLINE uint32_t lanes_reaching(struct lanes a, struct lanes least)
{
    return (uint32_t)_mm256_movemask_ps(_mm256_cmp_ps(a.low, least.low, _CMP_GE_OQ)) |
           (uint32_t)_mm256_movemask_ps(_mm256_cmp_ps(a.high, least.high, _CMP_GE_OQ)) << 8;
}

INLINE struct lanes lanes_to_exponent(struct lanes a)
{
    return (struct lanes){_mm256_castsi256_ps(_mm256_slli_epi32(_mm256_castps_si256(a.low), 23)),
                          _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_castps_si256(a.high), 23))};
}

INLINE float lanes_sum(struct lanes a)
{
    __m256 eight = _mm256_add_ps(a.low, a.high);
    __m128 four = _mm_add_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));
    __m128 two = _mm_add_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)));
}

INLINE float lanes_largest(struct lanes a)
{
    __m256 eight = _mm256_max_ps(a.low, a.high);
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));
    __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)));
}

#include "kernels/cpu/inner/kernels.h"

static bool is_supported(void)
{
    /* The built-in also checks that the system saves these registers, but may not know F16C. */
    unsigned eax, ebx, ecx, edx;
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}

const struct cpu_path cpu_path_avx2 = {
    .name = "avx2",
    .is_supported = is_supported,
    .max_tile_cost = 64000000,
    PATH_KERNELS,
};

#endif
