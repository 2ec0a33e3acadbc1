/* dnn_isa_x86.h: the vector contract of dnn.h on AVX-512, AVX2 with FMA, and SSE2.
 *
 * dnn.h includes this file when the compiler targets x86. Under DNN_NO_SIMD all that is left is the
 * check of the CPU, which comes last. Nothing here is public, and on its own the file declares
 * nothing.
 *
 * Offers: DNN__ISA_HAS_LOAD_OR_NAN, DNN__ISA_HAS_LOAD_PART, DNN__ISA_FUSES,
 * DNN__ISA_HAS_ACCUMULATE, DNN__ISA_HOLDS_CONSTANTS, DNN__ISA_STREAMS, DNN__ISA_HAS_FOUR_SUMS,
 * DNN__ISA_HAS_ANY_LESS, DNN__F16_KERNEL, DNN__ISA_HAS_FROM_F16, DNN__BF16_KERNEL,
 * DNN__ISA_HAS_BF16_STORE, DNN__ISA_HAS_BF16_LOAD, DNN__ISA_HAS_BYTE_SHUFFLE,
 * DNN__ISA_HAS_TWO_SQUARES, DNN__ISA_KNOWS_CACHES, dnn__isa_caches. The rest of the contract has a
 * portable version, which dnn.h offers.
 *
 * MIT licence; see LICENSE. */
#include <stddef.h>

#if defined(DNN_H) && !defined(DNN_ISA_X86_H)
#define DNN_ISA_X86_H

#ifdef DNN__SIMD
#if defined(__AVX512F__)
/* ---- AVX-512: 32 registers of 16 lanes ------------------------------------------------------- */
#include <immintrin.h>

#define DNN__ISA_NAME "avx512"
#define DNN__VECTOR_BYTES 64
#define DNN__ACCUMULATORS 24 /* 6 rows by 4 vectors, beside 4 vectors of B and one of A */
#define DNN__PANEL_VECTORS 4
#define DNN__MASKS 1
#define DNN__L2_BYTES (1024 * 1024)
#define DNN__X86(name) _mm512_##name
typedef __m512 dnn__vf;

DNN__INLINE __mmask16 dnn__x86_first(size_t count) { return (__mmask16)((1U << count) - 1); }

DNN__INLINE dnn__vf dnn__vf_load_first(const float *p, size_t count) {
    return _mm512_maskz_loadu_ps(dnn__x86_first(count), p);
}

#define DNN__ISA_HAS_LOAD_OR_NAN
DNN__INLINE dnn__vf dnn__vf_load_first_or_nan(const float *p, size_t count) {
    return _mm512_mask_loadu_ps(_mm512_castsi512_ps(_mm512_set1_epi32(-1)), dnn__x86_first(count),
                                p);
}

#define DNN__ISA_HAS_LOAD_PART
DNN__INLINE dnn__vf dnn__vf_load_part(const float *p, size_t count) {
    if (DNN__IS_LITERAL(count) && count == 16)
        return _mm512_loadu_ps(p);
    return _mm512_mask_loadu_ps(_mm512_set1_ps(*p), dnn__x86_first(count), p);
}

DNN__INLINE void dnn__vf_store_first(float *p, dnn__vf v, size_t count) {
    _mm512_mask_storeu_ps(p, dnn__x86_first(count), v);
}

DNN__INLINE dnn__vf dnn__vf_abs(dnn__vf x) { return _mm512_abs_ps(x); }

DNN__INLINE dnn__vf dnn__vf_if_less(dnn__vf a, dnn__vf b, dnn__vf then, dnn__vf otherwise) {
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), otherwise, then);
}

DNN__INLINE dnn__vf dnn__vf_if_equal(dnn__vf a, dnn__vf b, dnn__vf then, dnn__vf otherwise) {
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ), otherwise, then);
}

DNN__INLINE dnn__vf dnn__x86_nan_or(dnn__vf x, dnn__vf otherwise) {
    return _mm512_mask_mov_ps(x, _mm512_cmp_ps_mask(x, x, _CMP_ORD_Q), otherwise);
}

DNN__INLINE __m128 dnn__x86_greatest_4(dnn__vf v) {
    __m256 high = _mm256_castpd_ps(_mm512_extractf64x4_pd(_mm512_castps_pd(v), 1));
    __m256 eight = _mm256_max_ps(_mm512_castps512_ps256(v), high);
    return _mm_max_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));
}

DNN__INLINE __m128 dnn__x86_fold_to_4(dnn__vf v) {
    __m256 high = _mm256_castpd_ps(_mm512_extractf64x4_pd(_mm512_castps_pd(v), 1));
    __m256 eight = _mm256_add_ps(_mm512_castps512_ps256(v), high);
    return _mm_add_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));
}

#else
/* ---- Partial vectors without masks, for AVX2 and SSE2 ---------------------------------------- */
#ifdef __FMA__
#include <immintrin.h>
#else
#include <emmintrin.h> /* which is much quicker to compile */
#endif

DNN__INLINE __m128 dnn__x86_load_first_of_4(const float *p, size_t count) {
    if (count == 4)
        return _mm_loadu_ps(p);
    if (count == 1)
        return _mm_load_ss(p);
    __m128 pair = _mm_castsi128_ps(_mm_loadl_epi64((const __m128i *)(const void *)p));
    return count == 2 ? pair : _mm_movelh_ps(pair, _mm_load_ss(p + 2));
}

/* Once clang knows that only some lanes of v are stored, it computes the others from whatever is at
 * hand, which can raise an exception that no real lane does. This makes it compute them all. It
 * does not branch on a count that is not a literal, which would slow the narrowest tiles. */
#ifdef __clang__
#define DNN__X86_USE_ALL_LANES(v, count)                                                           \
    do {                                                                                           \
        if (!DNN__IS_LITERAL(count) || (count) != sizeof(v) / sizeof(float))                       \
            __asm__("" : "+x"(v));                                                                 \
    } while (0)
#else
#define DNN__X86_USE_ALL_LANES(v, count) ((void)0)
#endif

DNN__INLINE void dnn__x86_store_first_of_4(float *p, __m128 v, size_t count) {
    if (count == 4) {
        _mm_storeu_ps(p, v);
    } else if (count == 1) {
        _mm_store_ss(p, v);
    } else {
        _mm_storel_epi64((__m128i *)(void *)p, _mm_castps_si128(v));
        if (count == 3)
            _mm_store_ss(p + 2, _mm_movehl_ps(v, v));
    }
}

#define DNN__ACCUMULATORS 12 /* 6 rows by 2 vectors, beside 2 vectors of B and one of A */
#define DNN__PANEL_VECTORS 2
#define DNN__MASKS 0
#define DNN__L2_BYTES (256 * 1024)

#if defined(__AVX2__) && defined(__FMA__)
/* ---- AVX2: 16 registers of 8 lanes ----------------------------------------------------------- */
#define DNN__ISA_NAME "avx2"
#define DNN__VECTOR_BYTES 32
#define DNN__X86(name) _mm256_##name
typedef __m256 dnn__vf;

DNN__INLINE dnn__vf dnn__vf_load_first(const float *p, size_t count) {
    if (count == 8)
        return _mm256_loadu_ps(p);
    if (count <= 4)
        return _mm256_insertf128_ps(_mm256_setzero_ps(), dnn__x86_load_first_of_4(p, count), 0);
    return _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(p)),
                                dnn__x86_load_first_of_4(p + 4, count - 4), 1);
}

/* In pieces, because a masked store takes a dozen cycles on AMD. */
DNN__INLINE void dnn__vf_store_first(float *p, dnn__vf v, size_t count) {
    DNN__X86_USE_ALL_LANES(v, count);
    if (count == 8) {
        _mm256_storeu_ps(p, v);
    } else if (count <= 4) {
        dnn__x86_store_first_of_4(p, _mm256_castps256_ps128(v), count);
    } else {
        _mm_storeu_ps(p, _mm256_castps256_ps128(v));
        dnn__x86_store_first_of_4(p + 4, _mm256_extractf128_ps(v, 1), count - 4);
    }
}

DNN__INLINE dnn__vf dnn__vf_abs(dnn__vf x) {
    return _mm256_and_ps(x, _mm256_castsi256_ps(_mm256_set1_epi32(INT32_MAX)));
}

DNN__INLINE dnn__vf dnn__vf_if_less(dnn__vf a, dnn__vf b, dnn__vf then, dnn__vf otherwise) {
    return _mm256_blendv_ps(otherwise, then, _mm256_cmp_ps(a, b, _CMP_LT_OQ));
}

DNN__INLINE dnn__vf dnn__vf_if_equal(dnn__vf a, dnn__vf b, dnn__vf then, dnn__vf otherwise) {
    return _mm256_blendv_ps(otherwise, then, _mm256_cmp_ps(a, b, _CMP_EQ_OQ));
}

/* A true comparison is all ones, which is a NaN. */
DNN__INLINE dnn__vf dnn__x86_nan_or(dnn__vf x, dnn__vf otherwise) {
    return _mm256_or_ps(_mm256_cmp_ps(x, x, _CMP_UNORD_Q), otherwise);
}

DNN__INLINE __m128 dnn__x86_greatest_4(dnn__vf v) {
    return _mm_max_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1));
}

DNN__INLINE __m128 dnn__x86_fold_to_4(dnn__vf v) {
    return _mm_add_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1));
}

#else
/* ---- SSE2: 16 registers of 4 lanes ----------------------------------------------------------- */
#define DNN__ISA_NAME "sse2"
#define DNN__VECTOR_BYTES 16
#define DNN__X86(name) _mm_##name
typedef __m128 dnn__vf;

DNN__INLINE dnn__vf dnn__vf_load_first(const float *p, size_t count) {
    return dnn__x86_load_first_of_4(p, count);
}

DNN__INLINE void dnn__vf_store_first(float *p, dnn__vf v, size_t count) {
    DNN__X86_USE_ALL_LANES(v, count);
    dnn__x86_store_first_of_4(p, v, count);
}

DNN__INLINE dnn__vf dnn__vf_abs(dnn__vf x) {
    return _mm_and_ps(x, _mm_castsi128_ps(_mm_set1_epi32(INT32_MAX)));
}

DNN__INLINE dnn__vf dnn__vf_if_less(dnn__vf a, dnn__vf b, dnn__vf then, dnn__vf otherwise) {
    __m128 less = _mm_cmplt_ps(a, b);
    return _mm_or_ps(_mm_and_ps(less, then), _mm_andnot_ps(less, otherwise));
}

DNN__INLINE dnn__vf dnn__vf_if_equal(dnn__vf a, dnn__vf b, dnn__vf then, dnn__vf otherwise) {
    __m128 equal = _mm_cmpeq_ps(a, b);
    return _mm_or_ps(_mm_and_ps(equal, then), _mm_andnot_ps(equal, otherwise));
}

DNN__INLINE dnn__vf dnn__x86_nan_or(dnn__vf x, dnn__vf otherwise) {
    return _mm_or_ps(_mm_cmpunord_ps(x, x), otherwise);
}

DNN__INLINE __m128 dnn__x86_greatest_4(dnn__vf v) { return v; }
DNN__INLINE __m128 dnn__x86_fold_to_4(dnn__vf v) { return v; }
#endif
#endif

/* ---- The same at every width ----------------------------------------------------------------- */
#define DNN__MAX_ROWS 8 /* more would run out of registers for pointers into A */
#define DNN__L1_BYTES (32 * 1024)

DNN__INLINE size_t dnn__lanes(void) { return DNN__VECTOR_BYTES / sizeof(float); }
DNN__INLINE dnn__vf dnn__vf_set(float x) { return DNN__X86(set1_ps)(x); }
DNN__INLINE dnn__vf dnn__vf_load(const float *p) { return DNN__X86(loadu_ps)(p); }
DNN__INLINE void dnn__vf_store(float *p, dnn__vf v) { DNN__X86(storeu_ps)(p, v); }
DNN__INLINE dnn__vf dnn__vf_add(dnn__vf a, dnn__vf b) { return DNN__X86(add_ps)(a, b); }
DNN__INLINE dnn__vf dnn__vf_sub(dnn__vf a, dnn__vf b) { return DNN__X86(sub_ps)(a, b); }
DNN__INLINE dnn__vf dnn__vf_mul(dnn__vf a, dnn__vf b) { return DNN__X86(mul_ps)(a, b); }
DNN__INLINE dnn__vf dnn__vf_sqrt(dnn__vf x) { return DNN__X86(sqrt_ps)(x); }

/* -ffast-math would refine a reciprocal instead, and so round 3 / 2 down on the way to an integer.
 */
DNN__INLINE dnn__vf dnn__vf_div(dnn__vf a, dnn__vf b) {
#if defined(__FAST_MATH__) && defined(__AVX__)
    __asm__("vdivps {%1, %0, %0|%0, %0, %1}" : "+v"(a) : "v"(b));
#elif defined(__FAST_MATH__)
    __asm__("divps {%1, %0|%0, %1}" : "+x"(a) : "x"(b));
#else
    a = DNN__X86(div_ps)(a, b);
#endif
    return a;
}

/* These two instructions return their second operand when it is NaN. */
DNN__INLINE dnn__vf dnn__vf_at_least(dnn__vf x, dnn__vf low) { return DNN__X86(max_ps)(low, x); }
DNN__INLINE dnn__vf dnn__vf_at_most(dnn__vf x, dnn__vf high) { return DNN__X86(min_ps)(high, x); }

DNN__INLINE dnn__vf dnn__vf_max(dnn__vf a, dnn__vf b) {
    return dnn__x86_nan_or(a, dnn__vf_at_least(b, a));
}
DNN__INLINE dnn__vf dnn__vf_min(dnn__vf a, dnn__vf b) {
    return dnn__x86_nan_or(a, dnn__vf_at_most(b, a));
}

DNN__INLINE dnn__vf dnn__vf_fma(dnn__vf a, dnn__vf b, dnn__vf c) {
#if defined(__AVX512F__) || defined(__FMA__)
#define DNN__ISA_FUSES
    return DNN__X86(fmadd_ps)(a, b, c);
#elif defined(__FMA4__) /* left alone, the compiler would fuse in some places and not in others */
#define DNN__ISA_FUSES
    __asm__("vfmaddps {%0, %2, %1, %0|%0, %1, %2, %0}" : "+x"(c) : "x"(a), "x"(b));
    return c;
#else
    return dnn__vf_add(dnn__vf_mul(a, b), c);
#endif
}

DNN__INLINE dnn__vf dnn__vf_fma_n(float a, dnn__vf b, dnn__vf c) {
    return dnn__vf_fma(dnn__vf_set(a), b, c);
}

/* sum += a * b, by the name of the instruction. */
#define DNN__X86_MULTIPLY_ADD(instruction, registers, sum, a, b)                                   \
    __asm__(instruction " {%2, %1, %0|%0, %1, %2}"                                                 \
            : "+" registers(sum)                                                                   \
            : registers(a), registers(b))

/* Unless told that a and b outlive the instruction, gcc loads them again for each use, or writes
 * the sum over one of them and copies it back. */
#ifndef __clang__
#define DNN__ISA_HAS_ACCUMULATE
DNN__INLINE dnn__vf dnn__vf_accumulate(dnn__vf a, dnn__vf b, dnn__vf sum) {
#if defined(__AVX512F__) || defined(__FMA__)
    DNN__X86_MULTIPLY_ADD("vfmadd231ps", "v", sum, a, b);
#else
    sum = dnn__vf_fma(a, b, sum);
    __asm__("" : "+v"(sum) : "v"(a), "v"(b));
#endif
    return sum;
}
#endif

/* With 16 registers clang broadcasts a constant anew in every turn of a loop, unless it is held.
 * Where there are too many to hold, two vectors to a turn share the broadcasts. */
#if defined(__clang__) && DNN__VECTOR_BYTES == 32
#ifdef __OPTIMIZE__
#define DNN__PAIRED() _Pragma("clang loop unroll_count(2) vectorize(disable)")
#endif
#define DNN__ISA_HOLDS_CONSTANTS
DNN__INLINE dnn__vf dnn__vf_constant(bool held, float value) {
    dnn__vf v = dnn__vf_set(value);
    if (held)
        __asm__("" : "+x"(v));
    return v;
}
#endif

/* Wide vectors would otherwise each straddle two cache lines of an array on the stack. */
#define DNN__ALIGNED __attribute__((aligned(DNN__VECTOR_BYTES)))

#define DNN__ISA_STREAMS
DNN__INLINE void dnn__vf_stream(float *p, dnn__vf v) { DNN__X86(stream_ps)(p, v); }
DNN__INLINE void dnn__stream_fence(void) { _mm_sfence(); }

DNN__INLINE float dnn__vf_sum(dnn__vf v) {
    __m128 four = dnn__x86_fold_to_4(v);
    __m128 two = _mm_add_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_add_ss(two, _mm_shuffle_ps(two, two, 1)));
}

/* The lanes are added in the same order as above. */
#define DNN__ISA_HAS_FOUR_SUMS
DNN__INLINE void dnn__add_four_sums(float *to, dnn__vf *const *v) {
#if DNN__VECTOR_BYTES == 64
    const dnn__vf ab = _mm512_add_ps(_mm512_shuffle_f32x4(*v[0], *v[1], 0x44),
                                     _mm512_shuffle_f32x4(*v[0], *v[1], 0xEE));
    const dnn__vf cd = _mm512_add_ps(_mm512_shuffle_f32x4(*v[2], *v[3], 0x44),
                                     _mm512_shuffle_f32x4(*v[2], *v[3], 0xEE));
    const dnn__vf fours =
        _mm512_add_ps(_mm512_shuffle_f32x4(ab, cd, 0x88), _mm512_shuffle_f32x4(ab, cd, 0xDD));
    const dnn__vf twos = _mm512_add_ps(fours, _mm512_shuffle_ps(fours, fours, 0x4E));
    const dnn__vf ones = _mm512_add_ps(twos, _mm512_shuffle_ps(twos, twos, 0xB1));
    const __m128 sums =
        _mm512_castps512_ps128(_mm512_permutexvar_ps(_mm512_set4_epi32(12, 8, 4, 0), ones));
#else
    const __m128 a = dnn__x86_fold_to_4(*v[0]);
    const __m128 b = dnn__x86_fold_to_4(*v[1]);
    const __m128 c = dnn__x86_fold_to_4(*v[2]);
    const __m128 d = dnn__x86_fold_to_4(*v[3]);
    const __m128 ab = _mm_add_ps(_mm_movelh_ps(a, b), _mm_movehl_ps(b, a));
    const __m128 cd = _mm_add_ps(_mm_movelh_ps(c, d), _mm_movehl_ps(d, c));
    const __m128 sums = _mm_add_ps(_mm_shuffle_ps(ab, cd, 0x88), _mm_shuffle_ps(ab, cd, 0xDD));
#endif
    _mm_storeu_ps(to, _mm_add_ps(_mm_loadu_ps(to), sums));
}

DNN__INLINE float dnn__vf_greatest(dnn__vf v) {
    __m128 four = dnn__x86_greatest_4(v);
    __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_max_ss(two, _mm_shuffle_ps(two, two, 1)));
}

#if DNN__VECTOR_BYTES == 16
#define DNN__SQUARE 4

DNN__INLINE void dnn__transpose_square(float *to, size_t ld_to, const float *from, size_t ld) {
    __m128 r0 = _mm_loadu_ps(from);
    __m128 r1 = _mm_loadu_ps(from + ld);
    __m128 r2 = _mm_loadu_ps(from + 2 * ld);
    __m128 r3 = _mm_loadu_ps(from + 3 * ld);
    _MM_TRANSPOSE4_PS(r0, r1, r2, r3);
    _mm_storeu_ps(to, r0);
    _mm_storeu_ps(to + ld_to, r1);
    _mm_storeu_ps(to + 2 * ld_to, r2);
    _mm_storeu_ps(to + 3 * ld_to, r3);
}
#else
#define DNN__SQUARE 8

/* Pairing rows i and i + 4 as they load leaves only shuffles within 128 bits, the cheap kind. */
DNN__INLINE __m256 dnn__x86_load_rows(const float *p, size_t ld) {
    return _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(p)), _mm_loadu_ps(p + 4 * ld),
                                1);
}

DNN__INLINE void dnn__x86_transpose_8x4(float *to, size_t ld_to, const float *from, size_t ld) {
    __m256 r0 = dnn__x86_load_rows(from, ld);
    __m256 r1 = dnn__x86_load_rows(from + ld, ld);
    __m256 r2 = dnn__x86_load_rows(from + 2 * ld, ld);
    __m256 r3 = dnn__x86_load_rows(from + 3 * ld, ld);
    __m256 low01 = _mm256_unpacklo_ps(r0, r1);
    __m256 high01 = _mm256_unpackhi_ps(r0, r1);
    __m256 low23 = _mm256_unpacklo_ps(r2, r3);
    __m256 high23 = _mm256_unpackhi_ps(r2, r3);
    _mm256_storeu_ps(to, _mm256_shuffle_ps(low01, low23, 0x44));
    _mm256_storeu_ps(to + ld_to, _mm256_shuffle_ps(low01, low23, 0xEE));
    _mm256_storeu_ps(to + 2 * ld_to, _mm256_shuffle_ps(high01, high23, 0x44));
    _mm256_storeu_ps(to + 3 * ld_to, _mm256_shuffle_ps(high01, high23, 0xEE));
}

DNN__INLINE void dnn__transpose_square(float *to, size_t ld_to, const float *from, size_t ld) {
    dnn__x86_transpose_8x4(to, ld_to, from, ld);
    dnn__x86_transpose_8x4(to + 4 * ld_to, ld_to, from + 4, ld);
}
#endif

#if DNN__VECTOR_BYTES == 64
/* Each half of a register holds a row. Shuffles within 128 bits transpose pieces of 4 x 4, and the
 * last shuffle puts the pieces of a column together. */
#define DNN__ISA_HAS_TWO_SQUARES
DNN__INLINE void dnn__transpose_two_squares(float *to, size_t ld_to, const float *from, size_t ld) {
    __m512 r[8], t[8];
    DNN__UNROLL
    for (size_t i = 0; i < 8; i++) {
        const size_t row = i % 4 + i / 4 * 8;
        const __m256d upper = _mm256_castps_pd(_mm256_loadu_ps(from + row * ld));
        const __m256d lower = _mm256_castps_pd(_mm256_loadu_ps(from + (row + 4) * ld));
        r[i] = _mm512_castpd_ps(_mm512_insertf64x4(_mm512_castpd256_pd512(upper), lower, 1));
    }
    DNN__UNROLL
    for (size_t i = 0; i < 8; i += 4) {
        const __m512 low01 = _mm512_unpacklo_ps(r[i], r[i + 1]);
        const __m512 high01 = _mm512_unpackhi_ps(r[i], r[i + 1]);
        const __m512 low23 = _mm512_unpacklo_ps(r[i + 2], r[i + 3]);
        const __m512 high23 = _mm512_unpackhi_ps(r[i + 2], r[i + 3]);
        t[i] = _mm512_shuffle_ps(low01, low23, 0x44);
        t[i + 1] = _mm512_shuffle_ps(low01, low23, 0xEE);
        t[i + 2] = _mm512_shuffle_ps(high01, high23, 0x44);
        t[i + 3] = _mm512_shuffle_ps(high01, high23, 0xEE);
    }
    DNN__UNROLL
    for (size_t j = 0; j < 4; j++) {
        _mm512_storeu_ps(to + j * ld_to, _mm512_shuffle_f32x4(t[j], t[j + 4], 0x88));
        _mm512_storeu_ps(to + (j + 4) * ld_to, _mm512_shuffle_f32x4(t[j], t[j + 4], 0xDD));
    }
}
#endif

/* ---- Integers -------------------------------------------------------------------------------- */

/* With lanes of the right size, the compiler's own operators serve at every width. */
typedef int32_t dnn__vi __attribute__((vector_size(DNN__VECTOR_BYTES)));
typedef uint32_t dnn__x86_unsigned __attribute__((vector_size(DNN__VECTOR_BYTES)));
typedef int16_t dnn__x86_halves __attribute__((vector_size(DNN__VECTOR_BYTES)));
typedef long long dnn__x86_int
    __attribute__((vector_size(DNN__VECTOR_BYTES))); /* as intrinsics take */
#define DNN__X86_INT(name, a, b) ((dnn__vi)DNN__X86(name)((dnn__x86_int)(a), (dnn__x86_int)(b)))
#define DNN__X86_WRAPPING(a, op, b) ((dnn__vi)((dnn__x86_unsigned)(a)op(dnn__x86_unsigned)(b)))

DNN__INLINE dnn__vi dnn__vi_set(int32_t x) { return (dnn__vi)DNN__X86(set1_epi32)(x); }
DNN__INLINE dnn__vi dnn__vi_add(dnn__vi a, dnn__vi b) { return DNN__X86_WRAPPING(a, +, b); }
DNN__INLINE dnn__vi dnn__vi_sub(dnn__vi a, dnn__vi b) { return DNN__X86_WRAPPING(a, -, b); }
DNN__INLINE dnn__vi dnn__vi_mul(dnn__vi a, dnn__vi b) { return DNN__X86_WRAPPING(a, *, b); }
DNN__INLINE dnn__vi dnn__vi_and(dnn__vi a, dnn__vi b) { return a & b; }
DNN__INLINE dnn__vi dnn__vi_or(dnn__vi a, dnn__vi b) { return a | b; }
DNN__INLINE dnn__vi dnn__vi_xor(dnn__vi a, dnn__vi b) { return a ^ b; }
DNN__INLINE dnn__vi dnn__vi_left(dnn__vi v, int n) { return (dnn__vi)((dnn__x86_unsigned)v << n); }
DNN__INLINE dnn__vi dnn__vi_right(dnn__vi v, int n) { return v >> n; }
DNN__INLINE dnn__vi dnn__vi_right_unsigned(dnn__vi v, int n) {
    return (dnn__vi)((dnn__x86_unsigned)v >> n);
}
DNN__INLINE dnn__vi dnn__vi_bits(dnn__vf f) { return (dnn__vi)f; }
DNN__INLINE dnn__vf dnn__vf_from_bits(dnn__vi v) { return (dnn__vf)v; }
DNN__INLINE dnn__vf dnn__vf_from_int(dnn__vi v) { return DNN__X86(cvtepi32_ps)((dnn__x86_int)v); }
DNN__INLINE dnn__vi dnn__vi_from_float(dnn__vf f) { return (dnn__vi)DNN__X86(cvtps_epi32)(f); }

DNN__INLINE dnn__vi dnn__vi_if_less(dnn__vi a, dnn__vi b, dnn__vi then, dnn__vi otherwise) {
#if DNN__VECTOR_BYTES == 64
    __mmask16 less = _mm512_cmplt_epi32_mask((__m512i)a, (__m512i)b);
    return (dnn__vi)_mm512_mask_blend_epi32(less, (__m512i)otherwise, (__m512i)then);
#else
    dnn__vi less = a < b;
    return (less & then) | (~less & otherwise);
#endif
}

#define DNN__ISA_HAS_ANY_LESS
DNN__INLINE bool dnn__any_less(dnn__vi a, dnn__vi b) {
#if DNN__VECTOR_BYTES == 64
    return _mm512_cmplt_epi32_mask((__m512i)a, (__m512i)b) != 0;
#else
    return DNN__X86(movemask_ps)((dnn__vf)(a < b)) != 0;
#endif
}

DNN__INLINE dnn__vi dnn__vi_lane_numbers(void) {
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    dnn__vi v;
    memcpy(&v, numbers, sizeof v);
    return v;
}

DNN__INLINE int32_t dnn__vi_sum(dnn__vi v) {
    uint32_t sum = 0;
    for (size_t i = 0; i < dnn__lanes(); i++)
        sum += (uint32_t)v[i];
    return (int32_t)sum;
}

#if DNN__VECTOR_BYTES > 16
#define DNN__HAS_PERMUTE 1
DNN__INLINE dnn__vi dnn__vi_permute(dnn__vi v, dnn__vi places) {
#if DNN__VECTOR_BYTES == 64
    return DNN__X86_INT(permutexvar_epi32, places, v);
#else
    return DNN__X86_INT(permutevar8x32_epi32, v, places);
#endif
}
#endif

/* The unsigned product, of even lanes and then of odd, less what the signs added to it. */
DNN__INLINE dnn__vi dnn__vi_mul_high(dnn__vi a, dnn__vi b) {
    dnn__x86_int even = (dnn__x86_int)DNN__X86_INT(mul_epu32, a, b);
    dnn__x86_int odd = DNN__X86(mul_epu32)(DNN__X86(srli_epi64)((dnn__x86_int)a, 32),
                                           DNN__X86(srli_epi64)((dnn__x86_int)b, 32));
    dnn__vi high = (dnn__vi)(DNN__X86(srli_epi64)(even, 32) | (odd & -4294967296LL));
    return dnn__vi_sub(high, dnn__vi_add(a >> 31 & b, b >> 31 & a));
}

#if DNN__VECTOR_BYTES > 16
DNN__INLINE dnn__vi dnn__vi_min(dnn__vi a, dnn__vi b) { return DNN__X86_INT(min_epi32, a, b); }
DNN__INLINE dnn__vi dnn__vi_max(dnn__vi a, dnn__vi b) { return DNN__X86_INT(max_epi32, a, b); }
DNN__INLINE dnn__vi dnn__vi_left_each(dnn__vi v, dnn__vi n) {
    return DNN__X86_INT(sllv_epi32, v, n);
}
DNN__INLINE dnn__vi dnn__vi_right_each(dnn__vi v, dnn__vi n) {
    return DNN__X86_INT(srav_epi32, v, n);
}
#else
DNN__INLINE dnn__vi dnn__vi_min(dnn__vi a, dnn__vi b) { return dnn__vi_if_less(a, b, a, b); }
DNN__INLINE dnn__vi dnn__vi_max(dnn__vi a, dnn__vi b) { return dnn__vi_if_less(a, b, b, a); }

/* SSE2 shifts all lanes alike, so this shifts four times and keeps a lane of each. */
DNN__INLINE dnn__vi dnn__x86_shift_each(dnn__vi v, dnn__vi n, bool left) {
    dnn__vi shifted = v;
    DNN__UNROLL
    for (int i = 0; i < 4; i++) {
        const dnn__vi lane = {0, 1, 2, 3};
        shifted = dnn__vi_if_less(lane, dnn__vi_set(i), shifted,
                                  left ? dnn__vi_left(v, n[i]) : v >> n[i]);
    }
    return shifted;
}

DNN__INLINE dnn__vi dnn__vi_left_each(dnn__vi v, dnn__vi n) {
    return dnn__x86_shift_each(v, n, true);
}
DNN__INLINE dnn__vi dnn__vi_right_each(dnn__vi v, dnn__vi n) {
    return dnn__x86_shift_each(v, n, false);
}
#endif

#if DNN__VECTOR_BYTES > 16
/* Even and odd lanes are multiplied apart, into 64 bits. There one constant does both roundings,
 * and the upper halves are then shifted the rest of the way. Only the lines with x are done for
 * each row of a tile. */
#define DNN__ISA_HAS_SCALE_DOWN
DNN__INLINE dnn__vi dnn__vi_scale_down(dnn__vi x, dnn__vi multiplier, dnn__vi shift,
                                       dnn__ties ties) {
    const dnn__x86_int zero = {0};
    const dnn__x86_int half_place = (dnn__x86_int)(30 - shift);
    const long long first_half = ties == DNN__ONCE ? 0 : 1 << 30;
    const dnn__x86_int odd_x = DNN__X86(srli_epi64)((dnn__x86_int)x, 32);
    dnn__x86_int even = DNN__X86(sllv_epi64)(zero + 1, half_place & 63) + first_half;
    dnn__x86_int odd =
        DNN__X86(sllv_epi64)(zero + 1, DNN__X86(srli_epi64)(half_place, 32)) + first_half;
#if DNN__VECTOR_BYTES == 32 || defined(__AVX512BW__)
    __asm__("" : "+v"(even), "+v"(odd)); /* or first_half would be added to each row */
#endif
    even += DNN__X86(mul_epi32)((dnn__x86_int)x, (dnn__x86_int)multiplier);
    odd += DNN__X86(mul_epi32)(odd_x, DNN__X86(srli_epi64)((dnn__x86_int)multiplier, 32));
    if (ties == DNN__TWICE) { /* a negative x loses 1 before the shift, which is its own sign bit */
        even -= (dnn__x86_int)x & 0x80000000;
        odd -= odd_x & 0x80000000;
    }
#if DNN__VECTOR_BYTES == 64
    const __m512i upper = _mm512_mask_shuffle_epi32(odd, 0x5555, even, _MM_PERM_DDBB);
#else
    const __m256i upper = _mm256_blend_epi32(odd, _mm256_shuffle_epi32(even, 0xF5), 0x55);
#endif
    return dnn__vi_right_each((dnn__vi)upper, ~shift);
}
#endif

/* ---- Narrow loads and stores ----------------------------------------------------------------- */

#if defined(__AVX512BW__) && defined(__AVX512VL__)
#define DNN__X86_BYTE_MASKS
#endif

/* Up to 8 bytes, as the low end of an integer. Without byte masks, the end of a row is read and
 * written in such pieces. Going by way of the stack would stall the core, and spill a tile. */
DNN__INLINE uint64_t dnn__x86_read_8(const char *p, size_t bytes) {
    uint64_t x = 0;
    uint16_t pair;
    if (DNN__LIKELY(bytes == 8)) {
        memcpy(&x, p, 8);
        return x;
    }
    if (bytes & 1)
        x = (unsigned char)p[bytes - 1];
    if (bytes & 2) {
        memcpy(&pair, p + (bytes & 4), 2);
        x = x << 16 | pair;
    }
    return bytes & 4 ? x << 32 | (uint32_t)dnn__word(p) : x;
}

DNN__INLINE void dnn__x86_write_8(char *p, size_t bytes, uint64_t x) {
    if (DNN__LIKELY(bytes == 8)) {
        memcpy(p, &x, 8);
        return;
    }
    if (bytes & 4) {
        const uint32_t word = (uint32_t)x;
        memcpy(p, &word, 4);
        x >>= 32;
    }
    if (bytes & 2) {
        const uint16_t pair = (uint16_t)x;
        memcpy(p + (bytes & 4), &pair, 2);
        x >>= 16;
    }
    if (bytes & 1)
        p[bytes - 1] = (char)x;
}

/* The first bytes of a register of 16, of which there are at most `most`, a literal. */
DNN__INLINE __m128i dnn__x86_read_16(const void *from, size_t bytes, size_t most) {
    const char *p = (const char *)from;
    if (DNN__LIKELY(bytes == most) && most >= 8)
        return most == 8 ? _mm_loadl_epi64((const __m128i *)from)
                         : _mm_loadu_si128((const __m128i *)from);
#ifdef DNN__X86_BYTE_MASKS
    return _mm_maskz_loadu_epi8((__mmask16)((1U << bytes) - 1), p);
#else
    const bool has_two = most > 8 && bytes > 8;
    const long long last =
        (long long)dnn__x86_read_8(has_two ? p + 8 : p, has_two ? bytes - 8 : bytes);
    return has_two ? _mm_set_epi64x(last, (long long)dnn__x86_read_8(p, 8))
                   : _mm_set_epi64x(0, last);
#endif
}

DNN__INLINE void dnn__x86_write_16(void *to, size_t bytes, size_t most, __m128i x) {
    char *p = (char *)to;
    if (DNN__LIKELY(bytes == most) && most >= 8) {
        if (most == 8)
            _mm_storel_epi64((__m128i *)to, x);
        else
            _mm_storeu_si128((__m128i *)to, x);
        return;
    }
#ifdef DNN__X86_BYTE_MASKS
    _mm_mask_storeu_epi8(p, (__mmask16)((1U << bytes) - 1), x);
#else
    if (most > 8 && bytes > 8) {
        _mm_storel_epi64((__m128i *)to, x);
        x = _mm_unpackhi_epi64(x, x);
        p += 8;
        bytes -= 8;
    }
    dnn__x86_write_8(p, bytes, (uint64_t)x[0]);
#endif
}

#if DNN__VECTOR_BYTES > 16
/* The same for a register of 32. */
DNN__INLINE __m256i dnn__x86_read_32(const void *from, size_t bytes) {
    if (DNN__LIKELY(bytes == 32))
        return _mm256_loadu_si256((const __m256i *)from);
#ifdef DNN__X86_BYTE_MASKS
    return _mm256_maskz_loadu_epi8((1U << bytes) - 1, from);
#else
    const size_t first = bytes > 16 ? 16 : 0;
    const __m128i last = dnn__x86_read_16((const char *)from + first, bytes - first, 16);
    return first ? _mm256_set_m128i(last, dnn__x86_read_16(from, 16, 16))
                 : _mm256_set_m128i(_mm_setzero_si128(), last);
#endif
}

DNN__INLINE void dnn__x86_write_32(void *to, size_t bytes, __m256i x) {
    if (DNN__LIKELY(bytes == 32)) {
        _mm256_storeu_si256((__m256i *)to, x);
        return;
    }
#ifdef DNN__X86_BYTE_MASKS
    _mm256_mask_storeu_epi8(to, (1U << bytes) - 1, x);
#else
    const size_t first = bytes > 16 ? 16 : 0;
    if (first)
        dnn__x86_write_16(to, 16, 16, _mm256_castsi256_si128(x));
    dnn__x86_write_16((char *)to + first, bytes - first, 16,
                      first ? _mm256_extracti128_si256(x, 1) : _mm256_castsi256_si128(x));
#endif
}
#endif

/* A vector's lanes at 16 bits each. */
#if DNN__VECTOR_BYTES == 64
typedef __m256i dnn__x86_half;
#else
typedef __m128i dnn__x86_half;
#endif

DNN__INLINE dnn__x86_half dnn__x86_load_16(const void *p, size_t count) {
#if DNN__VECTOR_BYTES == 64
    return dnn__x86_read_32(p, 2 * count);
#else
    return dnn__x86_read_16(p, 2 * count, 2 * dnn__lanes());
#endif
}

DNN__INLINE void dnn__x86_store_16(void *p, dnn__x86_half x, size_t count) {
#if DNN__VECTOR_BYTES == 64
    dnn__x86_write_32(p, 2 * count, x);
#else
    dnn__x86_write_16(p, 2 * count, 2 * dnn__lanes(), x);
#endif
}

DNN__INLINE dnn__vi dnn__x86_widen_8(const void *p, size_t count, bool is_signed) {
    const __m128i x = dnn__x86_read_16(p, count, dnn__lanes());
#if DNN__VECTOR_BYTES > 16
    return (dnn__vi)(is_signed ? DNN__X86(cvtepi8_epi32)(x) : DNN__X86(cvtepu8_epi32)(x));
#else
    const __m128i twice = _mm_unpacklo_epi8(x, x);
    const dnn__vi high = (dnn__vi)_mm_unpacklo_epi16(twice, twice);
    return is_signed ? high >> 24 : dnn__vi_right_unsigned(high, 24);
#endif
}

DNN__INLINE dnn__vi dnn__vi_load_u8(const void *p, size_t count) {
    return dnn__x86_widen_8(p, count, false);
}
DNN__INLINE dnn__vi dnn__vi_load_s8(const void *p, size_t count) {
    return dnn__x86_widen_8(p, count, true);
}

DNN__INLINE dnn__vi dnn__vi_load_u16(const void *p, size_t count) {
#if DNN__VECTOR_BYTES == 16
    return (dnn__vi)_mm_unpacklo_epi16(dnn__x86_load_16(p, count), _mm_setzero_si128());
#else
    return (dnn__vi)DNN__X86(cvtepu16_epi32)(dnn__x86_load_16(p, count));
#endif
}

#if DNN__VECTOR_BYTES == 64
DNN__INLINE dnn__vi dnn__vi_load(const void *p, size_t count) {
    if (DNN__IS_LITERAL(count) && count == 16)
        return (dnn__vi)_mm512_loadu_si512(p);
    if (DNN__IS_LITERAL(count) && count == 8) /* a masked load would cross more cache lines */
        return (dnn__vi)_mm512_zextsi256_si512(_mm256_loadu_si256((const __m256i *)p));
    return (dnn__vi)_mm512_maskz_loadu_epi32(dnn__x86_first(count), p);
}

DNN__INLINE void dnn__vi_store(void *p, dnn__vi v, size_t count) {
    if (DNN__IS_LITERAL(count) && count == 16)
        _mm512_storeu_si512(p, (__m512i)v);
    else
        _mm512_mask_storeu_epi32(p, dnn__x86_first(count), (__m512i)v);
}
#elif DNN__VECTOR_BYTES == 32
DNN__INLINE dnn__vi dnn__vi_load(const void *p, size_t count) {
    return (dnn__vi)dnn__x86_read_32(p, 4 * count);
}

DNN__INLINE void dnn__vi_store(void *p, dnn__vi v, size_t count) {
    dnn__x86_write_32(p, 4 * count, (__m256i)v);
}
#else
DNN__INLINE dnn__vi dnn__vi_load(const void *p, size_t count) {
    return (dnn__vi)dnn__x86_read_16(p, 4 * count, 16);
}

DNN__INLINE void dnn__vi_store(void *p, dnn__vi v, size_t count) {
    dnn__x86_write_16(p, 4 * count, 16, (__m128i)v);
}
#endif

#if DNN__VECTOR_BYTES == 64
DNN__INLINE void dnn__vi_store_16(void *p, dnn__vi v, size_t count) {
    dnn__x86_store_16(p, _mm512_cvtepi32_epi16((__m512i)v), count);
}

DNN__INLINE void dnn__vi_store_8(void *p, dnn__vi v, size_t count) {
    dnn__x86_write_16(p, count, 16, _mm512_cvtepi32_epi8((__m512i)v));
}
#else
/* Packing saturates, so the lanes must first fit. */
DNN__INLINE __m128i dnn__x86_pack_16(dnn__vi v) {
#if DNN__VECTOR_BYTES == 32
    return _mm_packs_epi32(_mm256_castsi256_si128((__m256i)v),
                           _mm256_extracti128_si256((__m256i)v, 1));
#else
    return _mm_packs_epi32((__m128i)v, (__m128i)v);
#endif
}

DNN__INLINE void dnn__vi_store_16(void *p, dnn__vi v, size_t count) {
    dnn__x86_store_16(p, dnn__x86_pack_16(dnn__vi_left(v, 16) >> 16), count);
}

DNN__INLINE void dnn__vi_store_8(void *p, dnn__vi v, size_t count) {
    const __m128i halves = dnn__x86_pack_16(v & 255);
    dnn__x86_write_16(p, count, dnn__lanes(), _mm_packus_epi16(halves, halves));
}
#endif

#if DNN__VECTOR_BYTES < 64 || defined(DNN__X86_BYTE_MASKS)
#define DNN__ISA_HAS_BYTES

/* Packing works within each 128 bits, so the words are then put back in order. */
DNN__INLINE dnn__vi dnn__vi_pack_bytes(dnn__vi a, dnn__vi b, dnn__vi c, dnn__vi d, dnn__vi pairs) {
    const dnn__vi first = DNN__X86_INT(adds_epi16, DNN__X86_INT(packs_epi32, a, b), pairs);
    const dnn__vi second = DNN__X86_INT(adds_epi16, DNN__X86_INT(packs_epi32, c, d), pairs);
    const dnn__vi bytes = DNN__X86_INT(packus_epi16, first, second);
#if DNN__VECTOR_BYTES == 64
    const dnn__vi order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    return DNN__X86_INT(permutexvar_epi32, order, bytes);
#elif DNN__VECTOR_BYTES == 32
    const dnn__vi order = {0, 4, 1, 5, 2, 6, 3, 7};
    return DNN__X86_INT(permutevar8x32_epi32, bytes, order);
#else
    return bytes;
#endif
}

DNN__INLINE dnn__vi dnn__vi_bound_bytes(dnn__vi v, dnn__vi low, dnn__vi high) {
    return DNN__X86_INT(min_epu8, DNN__X86_INT(max_epu8, v, low), high);
}

/* The 16 bytes of v that start at a literal multiple of 16. */
DNN__INLINE __m128i dnn__x86_sixteen_at(dnn__vi v, size_t first) {
#if DNN__VECTOR_BYTES == 64
    switch (first / 16) {
    case 0: return _mm512_castsi512_si128((__m512i)v);
    case 1: return _mm512_extracti32x4_epi32((__m512i)v, 1);
    case 2: return _mm512_extracti32x4_epi32((__m512i)v, 2);
    default: return _mm512_extracti32x4_epi32((__m512i)v, 3);
    }
#elif DNN__VECTOR_BYTES == 32
    return first ? _mm256_extracti128_si256((__m256i)v, 1) : _mm256_castsi256_si128((__m256i)v);
#else
    (void)first;
    return (__m128i)v;
#endif
}

DNN__INLINE void dnn__vi_store_part(void *p, dnn__vi v, size_t part, size_t parts, size_t bytes) {
    const size_t size = DNN__VECTOR_BYTES / parts;
    const size_t first = part * size;
    if (parts == 1) {
        dnn__vi_store(p, v, dnn__lanes());
        return;
    }
#if DNN__VECTOR_BYTES == 64
    if (parts == 2) {
        dnn__x86_write_32(p, bytes,
                          part ? _mm512_extracti64x4_epi64((__m512i)v, 1)
                               : _mm512_castsi512_si256((__m512i)v));
        return;
    }
#endif
    __m128i x = dnn__x86_sixteen_at(v, first - first % 16);
    if (first & 8)
        x = _mm_unpackhi_epi64(x, x);
    if (first & 4)
        x = _mm_srli_epi64(x, 32);
    dnn__x86_write_16(p, bytes, size, x);
}
#endif

#define DNN__ISA_HAS_HALVES
typedef uint16_t dnn__x86_unsigned_halves __attribute__((vector_size(DNN__VECTOR_BYTES)));

DNN__INLINE dnn__vi dnn__vi_add_halves(dnn__vi a, dnn__vi b) {
    return (dnn__vi)((dnn__x86_unsigned_halves)a + (dnn__x86_unsigned_halves)b);
}

DNN__INLINE dnn__vi dnn__vi_sub_halves(dnn__vi a, dnn__vi b) {
    return (dnn__vi)((dnn__x86_unsigned_halves)a - (dnn__x86_unsigned_halves)b);
}

DNN__INLINE dnn__vi dnn__vi_load_halves(const void *p, bool is_signed) {
    const dnn__x86_half bytes = dnn__x86_load_16(p, dnn__lanes());
#if DNN__VECTOR_BYTES == 16
    const __m128i twice = _mm_unpacklo_epi8(bytes, bytes);
    return (dnn__vi)(is_signed ? _mm_srai_epi16(twice, 8) : _mm_srli_epi16(twice, 8));
#elif DNN__VECTOR_BYTES == 64 && !defined(__AVX512BW__)
    const __m512i low = _mm512_castsi256_si512(_mm256_cvtepi8_epi16(_mm256_castsi256_si128(bytes)));
    const dnn__vi all = (dnn__vi)_mm512_inserti64x4(
        low, _mm256_cvtepi8_epi16(_mm256_extracti128_si256(bytes, 1)), 1);
    return is_signed ? all : all & 0x00FF00FF;
#else
    return (dnn__vi)(is_signed ? DNN__X86(cvtepi8_epi16)(bytes) : DNN__X86(cvtepu8_epi16)(bytes));
#endif
}

#if DNN__VECTOR_BYTES == 32 || (DNN__VECTOR_BYTES == 64 && defined(DNN__ISA_HAS_BYTES))
/* A shuffle looks in 16 bytes, and gives 0 for an index from 128 up. So each sixteenth of the table
 * has a turn, in which only its own bytes are brought below that. */
#define DNN__ISA_HAS_LOOKUP
static inline size_t dnn__isa_look_up(uint8_t *to, const uint8_t *from, size_t count,
                                      const uint8_t *table) {
    const size_t whole = count - count % DNN__VECTOR_BYTES;
    for (size_t i = 0; i < whole; i += DNN__VECTOR_BYTES) {
        dnn__vi bytes = dnn__vi_load(from + i, dnn__lanes());
        dnn__vi found = dnn__vi_set(0);
        DNN__UNROLL
        for (size_t first = 0; first < 256; first += 16) {
            const __m128i sixteen = dnn__x86_read_16(table + first, 16, 16);
#if DNN__VECTOR_BYTES == 64
            const dnn__vi part = (dnn__vi)_mm512_broadcast_i32x4(sixteen);
#else
            const dnn__vi part = (dnn__vi)_mm256_broadcastsi128_si256(sixteen);
#endif
            const dnn__vi index = DNN__X86_INT(adds_epu8, bytes, dnn__vi_set(0x70707070));
            found |= DNN__X86_INT(shuffle_epi8, part, index);
            bytes = DNN__X86_INT(sub_epi8, bytes, dnn__vi_set(0x10101010));
            __asm__("" : "+v"(bytes), "+v"(found)); /* or each turn would have its own constant */
        }
        dnn__vi_store(to + i, found, dnn__lanes());
    }
    return whole;
}
#endif

#if DNN__VECTOR_BYTES == 64 || defined(__F16C__)
#include <immintrin.h>
#define DNN__F16_KERNEL "f16c"

DNN__INLINE dnn__vf dnn__vf_load_f16(const void *p, size_t count) {
    return DNN__X86(cvtph_ps)(dnn__x86_load_16(p, count));
}

#define DNN__ISA_HAS_FROM_F16
DNN__INLINE dnn__vf dnn__vf_from_f16(dnn__vi half) {
#if DNN__VECTOR_BYTES == 64
    return _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)half));
#else
    return DNN__X86(cvtph_ps)(dnn__x86_pack_16(dnn__vi_left(half, 16) >> 16));
#endif
}

DNN__INLINE dnn__x86_half dnn__x86_to_f16(dnn__vf v) {
#if DNN__VECTOR_BYTES == 64 /* the plain form is a macro that some compilers warn about */
    return _mm512_maskz_cvtps_ph((__mmask16)0xFFFF, v, _MM_FROUND_TO_NEAREST_INT);
#else
    return DNN__X86(cvtps_ph)(v, _MM_FROUND_TO_NEAREST_INT);
#endif
}

DNN__INLINE void dnn__vf_store_f16(void *p, dnn__vf v, size_t count) {
    dnn__x86_store_16(p, dnn__x86_to_f16(v), count);
}
#endif

/* ---- Dot products ---------------------------------------------------------------------------- */

/* The sum of each lane's two products of s16. */
DNN__INLINE dnn__vi dnn__x86_dot_16(dnn__vi a, dnn__vi b) {
#if DNN__VECTOR_BYTES == 64 && !defined(__AVX512BW__)
    dnn__vi low = dnn__vi_mul(dnn__vi_left(a, 16) >> 16, dnn__vi_left(b, 16) >> 16);
    return dnn__vi_add(low, dnn__vi_mul(a >> 16, b >> 16));
#else
    return DNN__X86_INT(madd_epi16, a, b);
#endif
}

#if DNN__VECTOR_BYTES == 64 ? defined(__AVX512VNNI__)                                              \
                            : DNN__VECTOR_BYTES == 32 && defined(__AVXVNNI__)
#define DNN__INT_KERNEL (DNN__VECTOR_BYTES == 64 ? "avx512-vnni" : "avx-vnni")
#define DNN__INT_A DNN_U8
#define DNN__INT_GROUP 4

DNN__INLINE dnn__vi dnn__x86_dot_8(dnn__vi unsigned_bytes, dnn__vi signed_bytes, dnn__vi sum) {
#if defined(__clang__) && DNN__VECTOR_BYTES == 64
    sum =
        (dnn__vi)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)unsigned_bytes, (__m512i)signed_bytes);
#elif defined(__clang__)
    sum = (dnn__vi)_mm256_dpbusd_avx_epi32((__m256i)sum, (__m256i)unsigned_bytes,
                                           (__m256i)signed_bytes);
#elif DNN__VECTOR_BYTES == 64
    DNN__X86_MULTIPLY_ADD("vpdpbusd", "v", sum, unsigned_bytes, signed_bytes);
#else
    DNN__X86_MULTIPLY_ADD("%{vex%} vpdpbusd", "x", sum, unsigned_bytes, signed_bytes);
#endif
    return sum;
}

DNN__INLINE dnn__vi dnn__vi_load_weights(const void *p) { return dnn__vi_load(p, dnn__lanes()); }

DNN__INLINE dnn__vi dnn__vi_dot(const float *words, size_t i, bool four, dnn__vi b, dnn__vi sum) {
    (void)four;
    return dnn__x86_dot_8(dnn__vi_set(dnn__word(words + i)), b, sum);
}

DNN__INLINE dnn__vi dnn__vi_dot_codes(const void *word, bool nibbles, dnn__vi codes, dnn__vi sum) {
    (void)nibbles;
    return dnn__x86_dot_8(codes, dnn__vi_set(dnn__word(word)), sum);
}

#else
/* pmaddubsw would take bytes as they are, but it saturates. Both sides are widened instead. */
#define DNN__INT_KERNEL "pmaddwd"
#define DNN__INT_A DNN__S16
#define DNN__INT_GROUP 2

DNN__INLINE dnn__vi dnn__vi_load_weights(const void *p) { return dnn__vi_load_halves(p, true); }

/* Left alone, a compiler gathers many products before it adds any, and has no room for them. */
DNN__INLINE dnn__vi dnn__vi_dot(const float *words, size_t i, bool four, dnn__vi b, dnn__vi sum) {
    dnn__vi a = dnn__vi_set(dnn__word(words + i));
    (void)four;
#if DNN__VECTOR_BYTES == 32 || defined(__AVX512BW__)
    dnn__vi product;
    __asm__("vpmaddwd {%3, %2, %1|%1, %2, %3}\n\tvpaddd {%1, %0, %0|%0, %0, %1}"
            : "+v"(sum), "=&v"(product)
            : "v"(a), "v"(b));
#else
    sum = dnn__vi_add(sum, dnn__x86_dot_16(a, b));
#if DNN__VECTOR_BYTES < 64
    __asm__ volatile("" : "+x"(sum));
#endif
#endif
    return sum;
}

DNN__INLINE dnn__vi dnn__vi_dot_codes(const void *word, bool nibbles, dnn__vi codes, dnn__vi sum) {
    dnn__vi a = dnn__vi_set(dnn__word(word));
#if DNN__VECTOR_BYTES == 32 || defined(__AVX512BW__)
    if (nibbles) /* too small to saturate */
        return dnn__vi_add(
            sum, dnn__x86_dot_16(DNN__X86_INT(maddubs_epi16, codes, a), dnn__vi_set(0x10001)));
#endif
    dnn__x86_halves even = (dnn__x86_halves)dnn__vi_left(a, 8) >> 8;
    dnn__x86_halves odd = (dnn__x86_halves)a >> 8;
    (void)nibbles;
    sum = dnn__vi_add(sum, dnn__x86_dot_16((dnn__vi)even, codes & 0x00FF00FF));
    return dnn__vi_add(sum, dnn__x86_dot_16((dnn__vi)odd, codes >> 8 & 0x00FF00FF));
}
#endif
#define DNN__CODE_OFFSET 0

#ifdef DNN__ISA_HAS_BYTES
#define DNN__LANE_GROUP DNN__INT_GROUP
#define DNN__LANE_A DNN_U8

DNN__INLINE dnn__vi dnn__vi_dot_lanes(dnn__vi a, dnn__vi b, dnn__vi sum) {
#if DNN__LANE_GROUP == 4
    return dnn__x86_dot_8(a, b, sum);
#else
    sum = dnn__vi_add(sum, dnn__x86_dot_16(a, b));
    __asm__("" : "+v"(sum)); /* or the products would be added to one another, and spilled */
    return sum;
#endif
}

/* Unpacking works within each 128 bits, so the words of a row are first dealt out among those. */
DNN__INLINE dnn__vi dnn__x86_deal_words(dnn__vi row) {
#if DNN__VECTOR_BYTES == 64
    const dnn__vi order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    return DNN__X86_INT(permutexvar_epi32, order, row);
#elif DNN__VECTOR_BYTES == 32
    const dnn__vi order = {0, 2, 4, 6, 1, 3, 5, 7};
    return DNN__X86_INT(permutevar8x32_epi32, row, order);
#else
    return row;
#endif
}

/* The bytes of two rows in turn, from the lower or the upper half of each 128 bits. */
DNN__INLINE dnn__vi dnn__x86_zip_bytes(dnn__vi a, dnn__vi b, size_t half) {
    return half ? DNN__X86_INT(unpackhi_epi8, a, b) : DNN__X86_INT(unpacklo_epi8, a, b);
}

DNN__INLINE void dnn__vi_interleave(dnn__vi *const *words, dnn__vi *const *rows, bool is_signed) {
    DNN__UNROLL
    for (size_t v = 0; v < 4; v++) {
        const dnn__vi pairs =
            dnn__x86_zip_bytes(dnn__x86_deal_words(*rows[0]), dnn__x86_deal_words(*rows[1]), v / 2);
#if DNN__LANE_GROUP == 4
        const dnn__vi others =
            dnn__x86_zip_bytes(dnn__x86_deal_words(*rows[2]), dnn__x86_deal_words(*rows[3]), v / 2);
        (void)is_signed;
        *words[v] = v % 2 ? DNN__X86_INT(unpackhi_epi16, pairs, others)
                          : DNN__X86_INT(unpacklo_epi16, pairs, others);
#else
        *words[v] = is_signed
                        ? (dnn__vi)((dnn__x86_halves)dnn__x86_zip_bytes(pairs, pairs, v % 2) >> 8)
                        : dnn__x86_zip_bytes(pairs, dnn__vi_set(0), v % 2);
#endif
    }
}
#endif

#if DNN__VECTOR_BYTES == 64 && defined(__AVX512BF16__)
#define DNN__BF16_KERNEL "avx512-bf16"

DNN__INLINE dnn__vf dnn__vf_dot_bf16(const float *words, size_t i, bool four, dnn__vi b,
                                     dnn__vf sum) {
    dnn__vi a = dnn__vi_set(dnn__word(words + i));
    (void)four;
    DNN__X86_MULTIPLY_ADD("vdpbf16ps", "v", sum, a, b);
    return sum;
}

#define DNN__ISA_HAS_BF16_STORE
DNN__INLINE void dnn__vf_store_normal_bf16(void *p, dnn__vf v, size_t count) {
    const __m256i x = (__m256i)_mm512_cvtneps_pbh(v);
    dnn__x86_store_16(p, x, count);
}
#endif

#if DNN__VECTOR_BYTES >= 32
#define DNN__ISA_HAS_BYTE_SHUFFLE
DNN__INLINE void dnn__isa_shuffle_runs(void *to, const char *from, size_t step, size_t runs,
                                       const dnn__byte_shuffle *shuffle) {
    const __m128i places = _mm_loadu_si128((const __m128i *)(const void *)shuffle->places);
    const __m128i flips = _mm_loadu_si128((const __m128i *)(const void *)shuffle->flips);
    const __m128i taken = shuffle->takes_flips_off ? flips : _mm_setzero_si128();
    for (size_t r = 0; r < runs; r++) {
        const __m128i run = _mm_loadu_si128((const __m128i *)(const void *)(from + r * step));
        const __m128i flipped = _mm_xor_si128(_mm_shuffle_epi8(run, places), flips);
        _mm_storeu_si128((__m128i *)to + r, _mm_sub_epi16(flipped, taken));
    }
}
#endif

/* ---- 16-bit floats, in few steps ------------------------------------------------------------- */

/* One shuffle puts each bf16 in the upper half of its lane, where widening and shifting take two
 * steps. Before the cores that have bf16, a shuffle of 512 bits by halves is itself two steps. */
#if DNN__VECTOR_BYTES == 32 || (defined(__AVX512BF16__) && defined(DNN__X86_BYTE_MASKS))
#define DNN__ISA_HAS_BF16_LOAD
DNN__INLINE dnn__vf dnn__vf_load_bf16(const void *p, size_t count) {
    const dnn__x86_half halves = dnn__x86_load_16(p, count);
#if DNN__VECTOR_BYTES == 64
    const __m512i places = (__m512i)dnn__vi_left(dnn__vi_lane_numbers(), 16);
    return (dnn__vf)_mm512_maskz_permutexvar_epi16(0xAAAAAAAA, places,
                                                   _mm512_castsi256_si512(halves));
#else
    const dnn__vi places = {0x01008080, 0x03028080, 0x05048080, 0x07068080,
                            0x09088080, 0x0B0A8080, 0x0D0C8080, 0x0F0E8080};
    return (dnn__vf)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(halves), (__m256i)places);
#endif
}
#endif

#if DNN__VECTOR_BYTES < 64 || (defined(DNN__X86_BYTE_MASKS) && defined(__AVX512DQ__))
#ifdef DNN__F16_KERNEL
#define DNN__PAIRED_TYPES (1U << DNN_BF16 | 1U << DNN_F16)
#else
#define DNN__PAIRED_TYPES (1U << DNN_BF16)
#endif

/* The upper half of each lane of a, and then of b. */
DNN__INLINE dnn__vi dnn__x86_upper_halves(dnn__vi a, dnn__vi b) {
#if DNN__VECTOR_BYTES == 64
    const dnn__vi odd_halves = dnn__vi_lane_numbers() * 0x40004 + 0x30001;
    return (dnn__vi)_mm512_permutex2var_epi16((__m512i)a, (__m512i)odd_halves, (__m512i)b);
#elif DNN__VECTOR_BYTES == 32
    return (dnn__vi)_mm256_permute4x64_epi64((__m256i)DNN__X86_INT(packs_epi32, a >> 16, b >> 16),
                                             0xD8);
#else
    return DNN__X86_INT(packs_epi32, a >> 16, b >> 16);
#endif
}

#if DNN__VECTOR_BYTES == 64 && defined(__AVX512BF16__)
/* The CPU's own conversion is right for all but subnormals. */
DNN__INLINE bool dnn__x86_can_pack_bf16(unsigned how, dnn__vf a, dnn__vf b) {
    enum { subnormal = 0x20 };
    return how & DNN__STORE_NORMAL ||
           DNN__LIKELY(_kortestz_mask16_u8(_mm512_fpclass_ps_mask(a, subnormal),
                                           _mm512_fpclass_ps_mask(b, subnormal)));
}

DNN__INLINE dnn__vi dnn__x86_pack_bf16(dnn__vf a, dnn__vf b) {
    return (dnn__vi)_mm512_cvtne2ps_pbh(b, a);
}
#else
/* Rounding the bits as integers is right for all but NaN. */
DNN__INLINE bool dnn__x86_can_pack_bf16(unsigned how, dnn__vf a, dnn__vf b) {
    (void)how;
#if DNN__VECTOR_BYTES == 64
    return DNN__LIKELY(!_mm512_cmp_ps_mask(a, b, _CMP_UNORD_Q));
#elif DNN__VECTOR_BYTES == 32
    return DNN__LIKELY(!_mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_UNORD_Q)));
#else
    return DNN__LIKELY(!_mm_movemask_ps(_mm_cmpunord_ps(a, b)));
#endif
}

/* The nearest bf16, with ties to even, in the upper half of each lane. */
DNN__INLINE dnn__vi dnn__x86_round_to_bf16(dnn__vf v) {
    const dnn__vi bits = dnn__vi_bits(v);
    return dnn__vi_add(dnn__vi_add(bits, dnn__vi_set(0x7FFF)), bits >> 16 & 1);
}

DNN__INLINE dnn__vi dnn__x86_pack_bf16(dnn__vf a, dnn__vf b) {
    return dnn__x86_upper_halves(dnn__x86_round_to_bf16(a), dnn__x86_round_to_bf16(b));
}
#endif

#ifdef DNN__F16_KERNEL
DNN__INLINE dnn__vi dnn__x86_pack_f16(dnn__vf a, dnn__vf b) {
    const dnn__x86_half first = dnn__x86_to_f16(a);
    const dnn__x86_half second = dnn__x86_to_f16(b);
#if DNN__VECTOR_BYTES == 64
    return (dnn__vi)_mm512_inserti64x4(_mm512_castsi256_si512(first), second, 1);
#elif DNN__VECTOR_BYTES == 32
    return (dnn__vi)_mm256_set_m128i(second, first);
#else
    return (dnn__vi)_mm_unpacklo_epi64(first, second);
#endif
}
#endif

DNN__INLINE bool dnn__vf_try_store_pair(dnn_type type, unsigned how, void *p, dnn__vf a,
                                        dnn__vf b) {
    dnn__vi packed;
    if (type == DNN_BF16 && how & DNN__STORE_EXACT)
        packed = dnn__x86_upper_halves(dnn__vi_bits(a), dnn__vi_bits(b));
    else if (type == DNN_BF16 && dnn__x86_can_pack_bf16(how, a, b))
        packed = dnn__x86_pack_bf16(a, b);
#ifdef DNN__F16_KERNEL
    else if (type == DNN_F16)
        packed = dnn__x86_pack_f16(a, b);
#endif
    else
        return false;
    if (DNN__LIKELY(!(how & DNN__STORE_STREAMS)))
        dnn__vi_store(p, packed, dnn__lanes());
    else
        dnn__vf_stream((float *)p, dnn__vf_from_bits(packed));
    return true;
}

DNN__INLINE bool dnn__vf_try_store_bf16(void *p, dnn__vf v, size_t count) {
    if (!dnn__x86_can_pack_bf16(0, v, v))
        return false;
#if DNN__VECTOR_BYTES == 64 && defined(__AVX512BF16__)
    dnn__vf_store_normal_bf16(p, v, count);
#elif DNN__VECTOR_BYTES == 64
    dnn__vi_store_16(p, dnn__x86_round_to_bf16(v) >> 16, count);
#else
    dnn__x86_store_16(p, dnn__x86_pack_16(dnn__x86_round_to_bf16(v) >> 16), count);
#endif
    return true;
}
#endif

/* ---- The processor --------------------------------------------------------------------------- */

/* MXCSR without its sticky exception flags. */
typedef unsigned dnn__fp_mode;
DNN__INLINE dnn__fp_mode dnn__fp_mode_get(void) { return _mm_getcsr() & ~0x3FU; }
DNN__INLINE void dnn__fp_mode_set(dnn__fp_mode mode) { _mm_setcsr(mode | (_mm_getcsr() & 0x3FU)); }

DNN__INLINE void dnn__spin_pause(void) { _mm_pause(); }
#endif /* DNN__SIMD */

/* ---- Whether this CPU can run the build ------------------------------------------------------ */

/* Code that must run on any x86 CPU, whatever the flags of the file round it. Taking SSE3 away also
 * takes every later vector extension. */
#define DNN__X86_PLAIN "no-sse3,no-bmi,no-bmi2,no-tbm,no-lzcnt,no-popcnt,no-movbe"
#if defined(__APX_F__) && defined(__clang__)
#define DNN__X86_NO_APX ",no-egpr,no-push2pop2,no-ppx,no-ndd,no-ccmp,no-nf,no-cf,no-zu"
#else
#define DNN__X86_NO_APX ""
#endif
#define DNN__ANY_CPU __attribute__((unused, target(DNN__X86_PLAIN DNN__X86_NO_APX)))

typedef struct dnn__x86_leaf {
    unsigned a, b, c, d;
} dnn__x86_leaf;

/* CPUID writes to ebx, which the compiler may have reserved, so that is swapped out and back. */
DNN__ANY_CPU static dnn__x86_leaf dnn__x86_cpuid_unchecked(unsigned number, unsigned subleaf) {
    dnn__x86_leaf leaf;
    uintptr_t b;
#ifdef __x86_64__
#define DNN__X86_SWAP_B "xchg {%%rbx, %q1|%q1, rbx}\n\t"
#else
#define DNN__X86_SWAP_B "xchg {%%ebx, %1|%1, ebx}\n\t"
#endif
    __asm__ volatile(DNN__X86_SWAP_B "cpuid\n\t" DNN__X86_SWAP_B
                     : "=a"(leaf.a), "=&r"(b), "=c"(leaf.c), "=d"(leaf.d)
                     : "0"(number), "2"(subleaf));
    leaf.b = (unsigned)b;
    return leaf;
}

/* Zeros for a leaf that the CPU lacks. The first leaf of each range gives the number of its last.
 */
DNN__ANY_CPU static dnn__x86_leaf dnn__x86_cpuid(unsigned number, unsigned subleaf) {
    const dnn__x86_leaf none = {0, 0, 0, 0};
    const unsigned last = dnn__x86_cpuid_unchecked(number & 0x80000000U, 0).a;
    return number <= last ? dnn__x86_cpuid_unchecked(number, subleaf) : none;
}

/* The CPUID words that hold features: leaf, subleaf, register. The last is the version of AVX10, as
 * one bit for each version that the CPU has. */
enum {
    DNN__X86_1_C,
    DNN__X86_7_B,
    DNN__X86_7_C,
    DNN__X86_7_D,
    DNN__X86_71_A,
    DNN__X86_71_D,
    DNN__X86_EXT_C,
    DNN__X86_AVX10,
    DNN__X86_WORDS
};

/* The register state that the system must save for an extension to be usable (XCR0). */
enum { DNN__X86_XMM = 0, DNN__X86_YMM = 0x06, DNN__X86_ZMM = 0xE6, DNN__X86_R16_TO_R31 = 1 << 19 };

/* Each extension that the library uses or that a compiler may emit unasked: whether this build
 * allows it (the compiler defines its macro as 1), where CPUID reports it, and the DNN_CPU_* bits
 * that depend on it. */
#define DNN__X86_TEXT(macro) #macro
#define DNN__X86_USES(macro) (sizeof DNN__X86_TEXT(macro) == sizeof "1")
struct dnn__x86_extension {
    bool used;
    unsigned char word, bit;
    unsigned state, features;
};

static const struct dnn__x86_extension dnn__x86_extensions[] = {
    {DNN__X86_USES(__SSE3__), DNN__X86_1_C, 0, DNN__X86_XMM, 0},
    {DNN__X86_USES(__SSSE3__), DNN__X86_1_C, 9, DNN__X86_XMM, 0},
    {DNN__X86_USES(__SSE4_1__), DNN__X86_1_C, 19, DNN__X86_XMM, 0},
    {DNN__X86_USES(__SSE4_2__), DNN__X86_1_C, 20, DNN__X86_XMM, 0},
    {DNN__X86_USES(__SSE4A__), DNN__X86_EXT_C, 6, DNN__X86_XMM, 0},
    {DNN__X86_USES(__LAHF_SAHF__), DNN__X86_EXT_C, 0, DNN__X86_XMM, 0},
    {DNN__X86_USES(__PCLMUL__), DNN__X86_1_C, 1, DNN__X86_XMM, 0},
    {DNN__X86_USES(__MOVBE__), DNN__X86_1_C, 22, DNN__X86_XMM, 0},
    {DNN__X86_USES(__POPCNT__), DNN__X86_1_C, 23, DNN__X86_XMM, 0},
    {DNN__X86_USES(__LZCNT__), DNN__X86_EXT_C, 5, DNN__X86_XMM, 0},
    {DNN__X86_USES(__BMI__), DNN__X86_7_B, 3, DNN__X86_XMM, 0},
    {DNN__X86_USES(__BMI2__), DNN__X86_7_B, 8, DNN__X86_XMM, 0},
    {DNN__X86_USES(__TBM__), DNN__X86_EXT_C, 21, DNN__X86_XMM, 0},
    {DNN__X86_USES(__GFNI__), DNN__X86_7_C, 8, DNN__X86_XMM, 0},
    {DNN__X86_USES(__APX_F__), DNN__X86_71_D, 21, DNN__X86_R16_TO_R31, 0},
    {DNN__X86_USES(__AVX__), DNN__X86_1_C, 28, DNN__X86_YMM, DNN_CPU_AVX2},
    {DNN__X86_USES(__FMA__), DNN__X86_1_C, 12, DNN__X86_YMM, DNN_CPU_AVX2},
    {DNN__X86_USES(__AVX2__), DNN__X86_7_B, 5, DNN__X86_YMM, DNN_CPU_AVX2},
    {DNN__X86_USES(__F16C__), DNN__X86_1_C, 29, DNN__X86_YMM, DNN_CPU_F16C},
    {DNN__X86_USES(__FMA4__), DNN__X86_EXT_C, 16, DNN__X86_YMM, 0},
    {DNN__X86_USES(__XOP__), DNN__X86_EXT_C, 11, DNN__X86_YMM, 0},
    {DNN__X86_USES(__AVXVNNI__), DNN__X86_71_A, 4, DNN__X86_YMM, DNN_CPU_AVX_VNNI},
    {DNN__X86_USES(__AVXVNNIINT8__), DNN__X86_71_D, 4, DNN__X86_YMM, 0},
    {DNN__X86_USES(__AVXVNNIINT16__), DNN__X86_71_D, 10, DNN__X86_YMM, 0},
    {DNN__X86_USES(__AVXNECONVERT__), DNN__X86_71_D, 5, DNN__X86_YMM, 0},
    {DNN__X86_USES(__AVXIFMA__), DNN__X86_71_A, 23, DNN__X86_YMM, 0},
    {DNN__X86_USES(__AVX512F__), DNN__X86_7_B, 16, DNN__X86_ZMM, DNN_CPU_AVX512},
    {DNN__X86_USES(__AVX512DQ__), DNN__X86_7_B, 17, DNN__X86_ZMM, DNN_CPU_AVX512},
    {DNN__X86_USES(__AVX512BW__), DNN__X86_7_B, 30, DNN__X86_ZMM, DNN_CPU_AVX512},
    {DNN__X86_USES(__AVX512VL__), DNN__X86_7_B, 31, DNN__X86_ZMM, DNN_CPU_AVX512},
    {DNN__X86_USES(__AVX512CD__), DNN__X86_7_B, 28, DNN__X86_ZMM, 0},
    {DNN__X86_USES(__AVX512ER__), DNN__X86_7_B, 27, DNN__X86_ZMM, 0},
    {DNN__X86_USES(__AVX512IFMA__), DNN__X86_7_B, 21, DNN__X86_ZMM, 0},
    {DNN__X86_USES(__AVX512VBMI__), DNN__X86_7_C, 1, DNN__X86_ZMM, 0},
    {DNN__X86_USES(__AVX512VBMI2__), DNN__X86_7_C, 6, DNN__X86_ZMM, 0},
    {DNN__X86_USES(__AVX512BITALG__), DNN__X86_7_C, 12, DNN__X86_ZMM, 0},
    {DNN__X86_USES(__AVX512VPOPCNTDQ__), DNN__X86_7_C, 14, DNN__X86_ZMM, 0},
    {DNN__X86_USES(__AVX512VNNI__), DNN__X86_7_C, 11, DNN__X86_ZMM, DNN_CPU_AVX512_VNNI},
    {DNN__X86_USES(__AVX512BF16__), DNN__X86_71_A, 5, DNN__X86_ZMM, DNN_CPU_AVX512_BF16},
    {DNN__X86_USES(__AVX512FP16__), DNN__X86_7_D, 23, DNN__X86_ZMM, 0},
    {DNN__X86_USES(__AVX10_2__), DNN__X86_AVX10, 2, DNN__X86_ZMM, 0},
};

DNN__ANY_CPU static void dnn__x86_read_features(unsigned words[DNN__X86_WORDS]) {
    const dnn__x86_leaf seven = dnn__x86_cpuid(7, 0);
    dnn__x86_leaf more = {0, 0, 0, 0};
    if (seven.a >= 1)
        more = dnn__x86_cpuid_unchecked(7, 1);
    const bool has_avx10 = more.d >> 19 & 1;
    const unsigned avx10_version = has_avx10 ? dnn__x86_cpuid(0x24, 0).b & 255 : 0;
    words[DNN__X86_1_C] = dnn__x86_cpuid_unchecked(1, 0).c;
    words[DNN__X86_7_B] = seven.b;
    words[DNN__X86_7_C] = seven.c;
    words[DNN__X86_7_D] = seven.d;
    words[DNN__X86_71_A] = more.a;
    words[DNN__X86_71_D] = more.d;
    words[DNN__X86_EXT_C] = dnn__x86_cpuid(0x80000001, 0).c;
    words[DNN__X86_AVX10] = avx10_version < 31 ? (2U << avx10_version) - 1 : ~0U;
}

DNN__ANY_CPU __attribute__((noinline)) static bool dnn__x86_identify(uint64_t *features) {
    unsigned words[DNN__X86_WORDS];
    unsigned saved = 0;
    dnn__x86_read_features(words);
    if (words[DNN__X86_1_C] >> 27 & 1) /* OSXSAVE: the system has turned XGETBV on */
        __asm__ volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
#ifdef __APPLE__
    saved |= DNN__X86_ZMM; /* macOS turns it on at a thread's first AVX-512 instruction */
#endif

    bool supported = true;
    unsigned known = DNN_CPU_SSE2;
    unsigned missing = 0;
    for (size_t i = 0; i < sizeof dnn__x86_extensions / sizeof *dnn__x86_extensions; i++) {
        const struct dnn__x86_extension *e = &dnn__x86_extensions[i];
        known |= e->features;
        if (!(words[e->word] >> e->bit & 1) || (saved & e->state) != e->state) {
            missing |= e->features;
            supported = supported && !e->used;
        }
    }
    *features = known & ~missing;
    return supported;
}

/* No attribute keeps gcc from using APX in the functions above. So with that compiler, assembly
 * first finds out whether the CPU has APX and the system saves its registers. */
DNN__ANY_CPU static bool dnn__isa_identify(uint64_t *features) {
#if defined(__APX_F__) && !defined(__clang__)
    *features = 0;
    __asm__ goto("{|.att_syntax\n\t}mov %%rbx, %%r8\n\t"
                 "mov $1, %%eax; cpuid; mov %%r8, %%rbx\n\t"
                 "bt $27, %%ecx; jnc 1f\n\t" /* OSXSAVE */
                 "xor %%ecx, %%ecx; xgetbv\n\t"
                 "bt $19, %%eax\n" /* which the system can only set on a CPU with APX */
                 "1:{|\n\t.intel_syntax noprefix}\n\tjnc %l[no_apx]"
                 :
                 :
                 : "rax", "rcx", "rdx", "r8", "cc"
                 : no_apx);
    return dnn__x86_identify(features);
no_apx:
    return false;
#else
    return dnn__x86_identify(features);
#endif
}

#ifdef DNN__SIMD
/* ---- Caches ---------------------------------------------------------------------------------- */

typedef dnn__x86_leaf dnn__x86_cpuid_fn(unsigned number, unsigned subleaf);

/* Levels 1 to 3 as dnn_hardware counts them. Intel lists caches in leaf 4, and AMD in the same form
 * in leaf 0x8000001D. The threads that share a level 1 are one core; any others that share a level
 * 2 are its neighbours. */
static inline void dnn__x86_read_caches(dnn__x86_cpuid_fn *cpuid, size_t bytes[3]) {
    const unsigned number = cpuid(4, 0).a & 31 ? 4 : 0x8000001D;
    size_t threads[3] = {1, 1, 1};
    for (unsigned i = 0; i < 8; i++) {
        const dnn__x86_leaf cache = cpuid(number, i);
        const unsigned type = cache.a & 31; /* 0 ends the list, and 2 holds only instructions */
        const unsigned level = cache.a >> 5 & 7;
        if (type == 0)
            break;
        if (type == 2 || level < 1 || level > 3)
            continue;
        const size_t ways = (cache.b >> 22) + 1;
        const size_t partitions = (cache.b >> 12 & 1023) + 1;
        const size_t line = (cache.b & 4095) + 1;
        bytes[level - 1] = ways * partitions * line * ((size_t)cache.c + 1);
        threads[level - 1] = (cache.a >> 14 & 4095) + 1;
    }
    bytes[2] = bytes[2] ? bytes[2] : bytes[1];
    /* Intel counts the thread numbers that are set aside for a cache, and sets as many aside for
     * the private level 2 of a performance core as for that of four efficient cores. */
    const bool is_performance_core = cpuid(0x1A, 0).a >> 24 == 0x40;
    if (!is_performance_core && threads[1] > threads[0])
        bytes[1] /= threads[1] / threads[0];
}

#define DNN__ISA_KNOWS_CACHES
static inline void dnn__isa_caches(size_t bytes[3]) { dnn__x86_read_caches(dnn__x86_cpuid, bytes); }
#endif

#endif /* DNN_ISA_X86_H */
