/*
 * Stands in for the compiler's header, so that path_avx512.c runs on a processor with AVX2 and FMA
 * alone. SIMDe does the work, except for the intrinsics that Debian 12's version lacks.
 */
#ifndef LOCKSTEP_SIMDE_IMMINTRIN
#define LOCKSTEP_SIMDE_IMMINTRIN

#include_next <immintrin.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

union halves {
    simde__m512 whole;
    __m256 half[2];
    float at[16];
};

static inline simde__m512 emulated_mask_loadu_ps(simde__m512 fill, unsigned mask, const float *from)
{
    union halves result = {fill};
    for (int i = 0; i < 16; i++) {
        if (mask >> i & 1)
            result.at[i] = from[i];
    }
    return result.whole;
}

static inline void emulated_mask_storeu_ps(float *to, unsigned mask, simde__m512 values)
{
    for (int i = 0; i < 16; i++) {
        if (mask >> i & 1)
            to[i] = (union halves){values}.at[i];
    }
}

static inline simde__m512 emulated_cvtph_ps(__m256i narrow)
{
    return (union halves){.half = {_mm256_cvtph_ps(_mm256_castsi256_si128(narrow)),
                                   _mm256_cvtph_ps(_mm256_extracti128_si256(narrow, 1))}}
        .whole;
}

static inline simde__m512i emulated_cvtepu8_epi32(__m128i bytes)
{
    return simde_mm512_inserti64x4(simde_mm512_castsi256_si512(_mm256_cvtepu8_epi32(bytes)),
                                   _mm256_cvtepu8_epi32(_mm_srli_si128(bytes, 8)), 1);
}

static inline simde__m512 emulated_cvtepi32_ps(simde__m512i words)
{
    return (union halves){.half = {_mm256_cvtepi32_ps(simde_mm512_castsi512_si256(words)),
                                   _mm256_cvtepi32_ps(simde_mm512_extracti64x4_epi64(words, 1))}}
        .whole;
}

#undef _mm512_cvtepu8_epi32
#undef _mm512_cvtepi32_ps
#undef _mm512_mask_loadu_ps
#undef _mm512_mask_storeu_ps
#undef _mm512_cvtph_ps
#undef _mm512_cvtps_ph
#define _mm512_cvtepu8_epi32 emulated_cvtepu8_epi32
#define _mm512_cvtepi32_ps emulated_cvtepi32_ps
#define _mm512_mask_loadu_ps emulated_mask_loadu_ps
#define _mm512_mask_storeu_ps emulated_mask_storeu_ps
#define _mm512_cvtph_ps emulated_cvtph_ps
#define _mm512_cvtps_ph(values, rounding)                                                          \
    _mm256_set_m128i(_mm256_cvtps_ph((union halves){values}.half[1], rounding),                    \
                     _mm256_cvtps_ph((union halves){values}.half[0], rounding))

#endif
