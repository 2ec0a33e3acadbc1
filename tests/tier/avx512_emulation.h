/* Forced into the avx512-emulated tier. Clang turns most AVX-512 intrinsics into generic IR that
 * compiles for any CPU; these are the ones it does not, spelled out lane by lane. If the tier
 * stops with "Cannot select" or "Do not know how to split", an intrinsic is missing here. */
#ifndef TIER_AVX512_EMULATION_H
#define TIER_AVX512_EMULATION_H

#include <immintrin.h>

static inline __m512 emulated_max_ps(__m512 a, __m512 b) {
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_GT_OQ), b, a);
}

static inline __m512 emulated_min_ps(__m512 a, __m512 b) {
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), b, a);
}

static inline __m512i emulated_cvtps_epi32(__m512 x) {
    __v16si rounded = {0};
    for (int lane = 0; lane < 16; lane++)
        rounded[lane] = _mm_cvtss_si32(_mm_set_ss(x[lane]));
    return (__m512i)rounded;
}

#define _mm512_max_ps emulated_max_ps
#define _mm512_min_ps emulated_min_ps
#define _mm512_cvtps_epi32 emulated_cvtps_epi32

#endif
