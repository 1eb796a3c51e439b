/* The path for x86-64 with AVX-512 F and BW: 16 lanes are one of 32 registers. */
#include "kernels/cpu/path.h"

#if defined(__x86_64__)

#include <immintrin.h>

/* tests/paths emulates the instructions with SIMDe, on processors that lack them. */
#ifdef SIMDE_VERSION
#define KERNEL static
#else
#define KERNEL static __attribute__((target("avx512f,avx512bw")))
#endif
/* Emulated, or with a check on every access, all the blocks would take minutes to compile. */
#if defined(SIMDE_VERSION) || defined(LOCKSTEP_SANITIZED)
#define INLINE KERNEL inline
#define UNROLL
#else
#define INLINE KERNEL inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 32")
#endif
#define BLOCK_ROWS 8
#define BLOCK_PANELS(rows) 3
#define PAGED_PANELS(rows) ((rows) <= 6 ? 4 : 2)
#define DECODED_PANELS(rows) 3
#define MAX_SUMS 24
#define HOLDS_PANELS true
/* Zen 4 decodes up to a fifth faster with the short distance. The long one is from Zen 5. */
#define STREAM_AHEAD_BYTES (__builtin_cpu_is("amdfam19h") ? 1024 : 8192)

struct lanes {
    __m512 all;
};

INLINE struct lanes lanes_all(float value)
{
    return (struct lanes){_mm512_set1_ps(value)};
}

INLINE __mmask16 mask_first(size_t count)
{
    return (__mmask16)((1U << count) - 1);
}

INLINE struct lanes lanes_load_first(const float *from, size_t count, float fill)
{
    if (__builtin_expect(count >= CPU_LANES, 1))
        return (struct lanes){_mm512_loadu_ps(from)};
    return (struct lanes){_mm512_mask_loadu_ps(_mm512_set1_ps(fill), mask_first(count), from)};
}

INLINE void lanes_store_first(float *to, struct lanes a, size_t count)
{
    if (__builtin_expect(count >= CPU_LANES, 1))
        _mm512_storeu_ps(to, a.all);
    else
        _mm512_mask_storeu_ps(to, mask_first(count), a.all);
}

/* The bytes that a shuffle picks to widen the bfloat16 at byte `at`: two zeros, then its own. */
#define WIDEN(at) (0x01008080 + 0x01010000 * (at))
#define WIDEN_FOUR(at) WIDEN(at), WIDEN((at) + 4), WIDEN((at) + 8), WIDEN((at) + 12)

INLINE struct lanes lanes_load_panel(const char *from, enum element_type type)
{
    if (type == ELEMENT_F32)
        return lanes_load_first((const float *)from, CPU_LANES, 0);
    __m256i narrow = _mm256_load_si256((const __m256i *)from);
    if (type == ELEMENT_F16)
        return (struct lanes){_mm512_cvtph_ps(narrow)};
    /* The load fills both halves for free; each then keeps one bfloat16 of every pair. */
    static const int32_t picks[] = {WIDEN_FOUR(0), WIDEN_FOUR(0), WIDEN_FOUR(2), WIDEN_FOUR(2)};
    __m512i wide = _mm512_shuffle_epi8(_mm512_broadcast_i64x4(narrow), _mm512_loadu_si512(picks));
    return (struct lanes){_mm512_castsi512_ps(wide)};
}

INLINE struct lanes lanes_load_codes(const char *from, enum weight_code code, bool is_upper)
{
    static const float fp4[] = CPU_FP4_VALUES;
    static const float int4[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    __m128i bytes = _mm_load_si128((const __m128i *)from);
    if (code == WEIGHT_FP8) {
        __m256i shifted = _mm256_slli_epi16(_mm256_cvtepi8_epi16(bytes), 7);
        return (struct lanes){
            _mm512_cvtph_ps(_mm256_and_si256(shifted, _mm256_set1_epi16(~0x4000)))};
    }
    __m512i words = _mm512_cvtepu8_epi32(bytes);
    if (code == WEIGHT_INT8)
        return (struct lanes){_mm512_cvtepi32_ps(words)};
    /* The permutation reads four bits of each index. */
    return (struct lanes){_mm512_permutexvar_ps(is_upper ? _mm512_srli_epi32(words, 4) : words,
                                                _mm512_loadu_ps(code == WEIGHT_FP4 ? fp4 : int4))};
}

INLINE void lanes_store_f16(uint16_t *to, struct lanes a)
{
    _mm256_storeu_si256((__m256i *)to, _mm512_cvtps_ph(a.all, _MM_FROUND_TO_NEAREST_INT));
}

#define LANEWISE(name, instruction)                                                                \
    INLINE struct lanes name(struct lanes a, struct lanes b)                                       \
    {                                                                                              \
        return (struct lanes){instruction(a.all, b.all)};                                          \
    }

LANEWISE(lanes_add, _mm512_add_ps)
LANEWISE(lanes_subtract, _mm512_sub_ps)
LANEWISE(lanes_multiply, _mm512_mul_ps)
LANEWISE(lanes_divide, _mm512_div_ps)
LANEWISE(lanes_max, _mm512_max_ps)
LANEWISE(lanes_min, _mm512_min_ps)

INLINE struct lanes lanes_fma(struct lanes a, struct lanes b, struct lanes c)
{
    return (struct lanes){_mm512_fmadd_ps(a.all, b.all, c.all)};
}

INLINE void lanes_accumulate(struct lanes *sum, const float *a, struct lanes b)
{
    *sum = lanes_fma(lanes_all(*a), b, *sum);
}

INLINE struct lanes lanes_zero_below(struct lanes a, struct lanes key, struct lanes least)
{
    __mmask16 kept = _mm512_cmp_ps_mask(key.all, least.all, _CMP_NLT_UQ);
    return (struct lanes){_mm512_maskz_mov_ps(kept, a.all)};
}

INLINE uint32_t lanes_reaching(struct lanes a, struct lanes least)
{
    return _mm512_cmp_ps_mask(a.all, least.all, _CMP_GE_OQ);
}

INLINE struct lanes lanes_to_exponent(struct lanes a)
{
    return (struct lanes){_mm512_castsi512_ps(_mm512_slli_epi32(_mm512_castps_si512(a.all), 23))};
}

INLINE __m256 upper_half(struct lanes a)
{
    return _mm256_castpd_ps(_mm512_extractf64x4_pd(_mm512_castps_pd(a.all), 1));
}

INLINE float lanes_sum(struct lanes a)
{
    __m256 eight = _mm256_add_ps(_mm512_castps512_ps256(a.all), upper_half(a));
    __m128 four = _mm_add_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));
    __m128 two = _mm_add_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)));
}

INLINE float lanes_largest(struct lanes a)
{
    __m256 eight = _mm256_max_ps(_mm512_castps512_ps256(a.all), upper_half(a));
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));
    __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)));
}

#include "kernels/cpu/inner/kernels.h"

static bool is_supported(void)
{
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw");
}

const struct cpu_path cpu_path_avx512 = {
    .name = "avx512",
    .is_supported = is_supported,
    .max_tile_cost = 128000000,
    PATH_KERNELS,
};

#endif
