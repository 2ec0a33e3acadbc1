/* dnn_isa_neon_sve.h: the vector contract of dnn.h on SVE, AArch64 NEON and ARMv7 NEON.
 *
 * dnn.h includes this file when the compiler targets Arm with NEON. Nothing here is public, and on
 * its own the file declares nothing.
 *
 * MIT licence; see LICENSE. */
#include <stddef.h>

#if defined(DNN_H) && !defined(DNN_ISA_NEON_SVE_H)
#define DNN_ISA_NEON_SVE_H

#include <arm_neon.h>

/* All three multiply by one lane of a register, so each row of a tile holds four values of A in a
 * register of its own, beside the accumulators and a row of B.
 *
 * For gcc that multiply is volatile assembly. Given the intrinsic, it loads B for all four steps at
 * once, spills to make room, and copies accumulators in the last step. */
#define DNN__ISA_HAS_FMA_LANE
#define DNN__VECTOR_BYTES 16 /* with SVE, the least */

#ifdef __aarch64__
#define DNN__ACCUMULATORS 20 /* of 32 registers: 5 rows by 4 vectors, 5 of A and 4 of B */
#define DNN__PANEL_VECTORS 4
#define DNN__MAX_ROWS 8 /* SVE takes lanes only from its first 8 registers */
#else
#define DNN__ACCUMULATORS 8 /* of 16 registers: 4 rows by 2 vectors, 4 of A and 2 of B */
#define DNN__PANEL_VECTORS 2
#ifdef __clang__
#define DNN__MAX_ROWS 3 /* it loads B several steps ahead, so a taller tile spills */
#else
#define DNN__MAX_ROWS 6
#endif
#endif

#if defined(__ARM_FEATURE_SVE)
/* ---- SVE: 32 registers of 4 to 64 lanes ------------------------------------------------------ */
#include <arm_sve.h>

#define DNN__ISA_NAME "sve"
#define DNN__REGISTER_BYTES svcntb()
#define DNN__MASKS 1
#define DNN__L1_BYTES (64 * 1024)
#define DNN__L2_BYTES (1024 * 1024)
typedef svfloat32_t dnn__vf;

DNN__INLINE svbool_t dnn__sve_all(void) { return svptrue_b32(); }
DNN__INLINE svbool_t dnn__sve_first(size_t count) { return svwhilelt_b32_u64(0, count); }

DNN__INLINE size_t dnn__lanes(void) { return svcntw(); }
DNN__INLINE dnn__vf dnn__vf_set(float x) { return svdup_n_f32(x); }
DNN__INLINE dnn__vf dnn__vf_load(const float *p) { return svld1_f32(dnn__sve_all(), p); }
DNN__INLINE void dnn__vf_store(float *p, dnn__vf v) { svst1_f32(dnn__sve_all(), p, v); }
DNN__INLINE dnn__vf dnn__vf_add(dnn__vf a, dnn__vf b) { return svadd_f32_x(dnn__sve_all(), a, b); }
DNN__INLINE dnn__vf dnn__vf_sub(dnn__vf a, dnn__vf b) { return svsub_f32_x(dnn__sve_all(), a, b); }
DNN__INLINE dnn__vf dnn__vf_mul(dnn__vf a, dnn__vf b) { return svmul_f32_x(dnn__sve_all(), a, b); }
DNN__INLINE dnn__vf dnn__vf_div(dnn__vf a, dnn__vf b) { return svdiv_f32_x(dnn__sve_all(), a, b); }
DNN__INLINE dnn__vf dnn__vf_abs(dnn__vf x) { return svabs_f32_x(dnn__sve_all(), x); }
DNN__INLINE dnn__vf dnn__vf_round(dnn__vf x) { return svrintn_f32_x(dnn__sve_all(), x); }
DNN__INLINE float dnn__vf_sum(dnn__vf v) { return svaddv_f32(dnn__sve_all(), v); }

DNN__INLINE dnn__vf dnn__vf_load_first(const float *p, size_t count) {
    return svld1_f32(dnn__sve_first(count), p);
}

DNN__INLINE void dnn__vf_store_first(float *p, dnn__vf v, size_t count) {
    svst1_f32(dnn__sve_first(count), p, v);
}

DNN__INLINE dnn__vf dnn__vf_at_least(dnn__vf x, dnn__vf low) {
    return svmax_f32_x(dnn__sve_all(), x, low);
}

DNN__INLINE dnn__vf dnn__vf_at_most(dnn__vf x, dnn__vf high) {
    return svmin_f32_x(dnn__sve_all(), x, high);
}

DNN__INLINE dnn__vf dnn__vf_if_less(dnn__vf a, dnn__vf b, dnn__vf then, dnn__vf otherwise) {
    return svsel_f32(svcmplt_f32(dnn__sve_all(), a, b), then, otherwise);
}

DNN__INLINE dnn__vf dnn__vf_pow2(dnn__vf n) {
    svint32_t biased = svcvt_s32_f32_x(dnn__sve_all(), dnn__vf_add(n, dnn__vf_set(127)));
    return svreinterpret_f32_s32(svlsl_n_s32_x(dnn__sve_all(), biased, 23));
}

DNN__INLINE dnn__vf dnn__vf_fma(dnn__vf a, dnn__vf b, dnn__vf c) {
    return svmla_f32_x(dnn__sve_all(), c, a, b);
}

/* A lane is chosen within each 128 bits, so the four values are repeated across the register. */
#ifdef __clang__
/* As plain loads: clang repeats svld1rq after each prefetch, and then spills. */
DNN__INLINE dnn__vf dnn__arm_load_four(const float *p) {
    return svdupq_n_f32(p[0], p[1], p[2], p[3]);
}
#define DNN__ARM_FMA_LANE(sum, b, four, lane) ((sum) = svmla_lane_f32(sum, b, four, lane))
#else
DNN__INLINE dnn__vf dnn__arm_load_four(const float *p) { return svld1rq_f32(svptrue_b8(), p); }
#define DNN__ARM_FMA_LANE(sum, b, four, lane)                                                      \
    __asm__ volatile("fmla %0.s, %1.s, %2.s[" #lane "]" : "+w"(sum) : "w"(b), "y"(four))
#endif

#else
/* ---- NEON: registers of 4 lanes -------------------------------------------------------------- */
#define DNN__ISA_NAME "neon"
#define DNN__MASKS 0
#define DNN__L1_BYTES (32 * 1024)
#define DNN__L2_BYTES (256 * 1024)
typedef float32x4_t dnn__vf;

DNN__INLINE size_t dnn__lanes(void) { return 4; }
DNN__INLINE dnn__vf dnn__vf_set(float x) { return vdupq_n_f32(x); }
DNN__INLINE dnn__vf dnn__vf_load(const float *p) { return vld1q_f32(p); }
DNN__INLINE void dnn__vf_store(float *p, dnn__vf v) { vst1q_f32(p, v); }
DNN__INLINE dnn__vf dnn__vf_add(dnn__vf a, dnn__vf b) { return vaddq_f32(a, b); }
DNN__INLINE dnn__vf dnn__vf_sub(dnn__vf a, dnn__vf b) { return vsubq_f32(a, b); }
DNN__INLINE dnn__vf dnn__vf_mul(dnn__vf a, dnn__vf b) { return vmulq_f32(a, b); }
DNN__INLINE dnn__vf dnn__vf_abs(dnn__vf x) { return vabsq_f32(x); }
DNN__INLINE dnn__vf dnn__arm_load_four(const float *p) { return vld1q_f32(p); }

/* ARMv7 has no vector division. It divides each lane in the scalar unit, which is slower than
 * refining a reciprocal but rounds as the other back ends do. */
DNN__INLINE dnn__vf dnn__vf_div(dnn__vf a, dnn__vf b) { return a / b; }

DNN__INLINE dnn__vf dnn__vf_load_first(const float *p, size_t count) {
    if (count == 4)
        return vld1q_f32(p);
    if (count == 1)
        return vld1q_lane_f32(p, dnn__vf_set(0), 0);
    dnn__vf pair = vcombine_f32(vld1_f32(p), vdup_n_f32(0));
    return count == 2 ? pair : vld1q_lane_f32(p + 2, pair, 2);
}

DNN__INLINE void dnn__vf_store_first(float *p, dnn__vf v, size_t count) {
    if (count == 4) {
        vst1q_f32(p, v);
    } else if (count == 1) {
        vst1q_lane_f32(p, v, 0);
    } else {
        vst1_f32(p, vget_low_f32(v));
        if (count == 3)
            vst1q_lane_f32(p + 2, v, 2);
    }
}

DNN__INLINE dnn__vf dnn__vf_if_less(dnn__vf a, dnn__vf b, dnn__vf then, dnn__vf otherwise) {
    return vbslq_f32(vcltq_f32(a, b), then, otherwise);
}

DNN__INLINE dnn__vf dnn__vf_pow2(dnn__vf n) {
    int32x4_t biased = vcvtq_s32_f32(dnn__vf_add(n, dnn__vf_set(127)));
    return vreinterpretq_f32_s32(vshlq_n_s32(biased, 23));
}

DNN__INLINE float dnn__vf_sum(dnn__vf v) {
    float32x2_t two = vadd_f32(vget_low_f32(v), vget_high_f32(v));
    return vget_lane_f32(vpadd_f32(two, two), 0);
}

#ifdef __aarch64__
DNN__INLINE dnn__vf dnn__vf_at_least(dnn__vf x, dnn__vf low) { return vmaxq_f32(x, low); }
DNN__INLINE dnn__vf dnn__vf_at_most(dnn__vf x, dnn__vf high) { return vminq_f32(x, high); }
DNN__INLINE dnn__vf dnn__vf_round(dnn__vf x) { return vrndnq_f32(x); }
DNN__INLINE dnn__vf dnn__vf_fma(dnn__vf a, dnn__vf b, dnn__vf c) { return vfmaq_f32(c, a, b); }
#ifdef __clang__
#define DNN__ARM_FMA_LANE(sum, b, four, lane) ((sum) = vfmaq_laneq_f32(sum, b, four, lane))
#else
#define DNN__ARM_FMA_LANE(sum, b, four, lane)                                                      \
    __asm__ volatile("fmla %0.4s, %1.4s, %2.s[" #lane "]" : "+w"(sum) : "w"(b), "w"(four))
#endif

#else
/* ARMv7 NEON takes a denormal for 0. Settling ties on the bits keeps ReLU exact. */
DNN__INLINE dnn__vf dnn__vf_at_least(dnn__vf x, dnn__vf low) {
    int32x4_t tie = vmaxq_s32(vreinterpretq_s32_f32(x), vreinterpretq_s32_f32(low));
    return vbslq_f32(vceqq_f32(x, low), vreinterpretq_f32_s32(tie), vmaxq_f32(x, low));
}

DNN__INLINE dnn__vf dnn__vf_at_most(dnn__vf x, dnn__vf high) {
    int32x4_t tie = vminq_s32(vreinterpretq_s32_f32(x), vreinterpretq_s32_f32(high));
    return vbslq_f32(vceqq_f32(x, high), vreinterpretq_f32_s32(tie), vminq_f32(x, high));
}

/* Adding 1.5 * 2^23 rounds away the fraction. Taking it off again as an integer is something that
 * -ffast-math cannot cancel. */
DNN__INLINE dnn__vf dnn__vf_round(dnn__vf x) {
    dnn__vf shift = dnn__vf_set(12582912.0F), shifted = dnn__vf_add(x, shift);
    return vcvtq_f32_s32(vsubq_s32(vreinterpretq_s32_f32(shifted), vreinterpretq_s32_f32(shift)));
}

/* VFPv4's fused multiply-add cannot take a lane, so ARMv7 fuses nowhere. These are assembly because
 * clang is free to fuse the intrinsic in one place and not in another. */
DNN__INLINE dnn__vf dnn__vf_fma(dnn__vf a, dnn__vf b, dnn__vf c) {
    __asm__("vmla.f32 %q0, %q1, %q2" : "+w"(c) : "w"(a), "w"(b));
    return c;
}

#define DNN__ARMV7_LANE_0 "%e2[0]"
#define DNN__ARMV7_LANE_1 "%e2[1]"
#define DNN__ARMV7_LANE_2 "%f2[0]"
#define DNN__ARMV7_LANE_3 "%f2[1]"
#define DNN__ARM_FMA_LANE(sum, b, four, lane)                                                      \
    __asm__("vmla.f32 %q0, %q1, " DNN__ARMV7_LANE_##lane : "+w"(sum) : "w"(b), "t"(four))
#endif
#endif

/* ---- The same on all three ------------------------------------------------------------------- */

DNN__INLINE dnn__vf dnn__vf_fma_n(float a, dnn__vf b, dnn__vf c) {
    return dnn__vf_fma(dnn__vf_set(a), b, c);
}

/* The lane is part of the instruction. The compiler merges the loads of the same four values. */
DNN__INLINE dnn__vf dnn__vf_fma_lane(const float *four, size_t i, dnn__vf b, dnn__vf c) {
    dnn__vf a = dnn__arm_load_four(four);
    switch (i) {
    case 0: DNN__ARM_FMA_LANE(c, b, a, 0); break;
    case 1: DNN__ARM_FMA_LANE(c, b, a, 1); break;
    case 2: DNN__ARM_FMA_LANE(c, b, a, 2); break;
    default: DNN__ARM_FMA_LANE(c, b, a, 3); break;
    }
    return c;
}

/* SVE builds use NEON here too: a square as wide as their vectors would not fit the registers. */
#define DNN__SQUARE 4

DNN__INLINE void dnn__transpose_square(float *to, size_t ld_to, const float *from, size_t ld) {
    float32x4x2_t rows02 = vzipq_f32(vld1q_f32(from), vld1q_f32(from + 2 * ld));
    float32x4x2_t rows13 = vzipq_f32(vld1q_f32(from + ld), vld1q_f32(from + 3 * ld));
    float32x4x2_t cols01 = vzipq_f32(rows02.val[0], rows13.val[0]);
    float32x4x2_t cols23 = vzipq_f32(rows02.val[1], rows13.val[1]);
    vst1q_f32(to, cols01.val[0]);
    vst1q_f32(to + ld_to, cols01.val[1]);
    vst1q_f32(to + 2 * ld_to, cols23.val[0]);
    vst1q_f32(to + 3 * ld_to, cols23.val[1]);
}

/* ---- The processor --------------------------------------------------------------------------- */

typedef uintptr_t dnn__fp_mode;

#ifdef __aarch64__
DNN__INLINE dnn__fp_mode dnn__fp_mode_get(void) {
    dnn__fp_mode fpcr;
    __asm__ volatile("mrs %0, fpcr" : "=r"(fpcr));
    return fpcr;
}

DNN__INLINE void dnn__fp_mode_set(dnn__fp_mode mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}

/* Most cores treat YIELD as no instruction at all; ISB takes about as long as x86's PAUSE. */
DNN__INLINE void dnn__spin_pause(void) { __asm__ volatile("isb"); }

#else
/* The bits of FPSCR that are not condition or sticky flags. They steer only scalar arithmetic:
 * ARMv7 NEON always rounds to nearest and flushes denormals. */
#define DNN__ARMV7_MODE_BITS 0x07FF9F00U

DNN__INLINE uintptr_t dnn__armv7_fpscr(void) {
    uintptr_t fpscr;
    __asm__ volatile("vmrs %0, fpscr" : "=r"(fpscr));
    return fpscr;
}

DNN__INLINE dnn__fp_mode dnn__fp_mode_get(void) {
    return dnn__armv7_fpscr() & DNN__ARMV7_MODE_BITS;
}

DNN__INLINE void dnn__fp_mode_set(dnn__fp_mode mode) {
    uintptr_t flags = dnn__armv7_fpscr() & ~DNN__ARMV7_MODE_BITS;
    __asm__ volatile("vmsr fpscr, %0" : : "r"(mode | flags) : "memory");
}

DNN__INLINE void dnn__spin_pause(void) { __asm__ volatile("yield"); }
#endif

/* Code that must run on any Arm CPU, whatever the flags of the file round it. Older clangs cannot
 * take an extension away from one function, but unoptimised integer code uses none. */
#if defined(__clang__)
#define DNN__ANY_CPU __attribute__((noinline, unused, optnone))
#elif defined(__aarch64__)
#define DNN__ANY_CPU __attribute__((noinline, unused, target("arch=armv8-a")))
#else
#define DNN__ANY_CPU __attribute__((noinline, unused, target("fpu=vfpv3-d16")))
#endif

/* Each extension that the library or the compiler may use: whether this build does (the compiler
 * defines its macro), its bit in Linux's AT_HWCAP or, from 32 up, AT_HWCAP2, and its DNN_CPU_*. */
#define DNN__ARM_TEXT(macro) #macro
#define DNN__ARM_USES(macro) (sizeof DNN__ARM_TEXT(macro) != sizeof #macro)
static const struct dnn__arm_extension {
    bool used;
    unsigned char bit;
    unsigned features;
} dnn__arm_extensions[] = {
#ifdef __aarch64__
    {true, 1, DNN_CPU_NEON},
    {DNN__ARM_USES(__ARM_FEATURE_ATOMICS), 8, 0},
    {DNN__ARM_USES(__ARM_FEATURE_FP16_VECTOR_ARITHMETIC), 10, 0},
    {DNN__ARM_USES(__ARM_FEATURE_QRDMX), 12, 0},
    {DNN__ARM_USES(__ARM_FEATURE_COMPLEX), 14, 0},
    {DNN__ARM_USES(__ARM_FEATURE_RCPC), 15, 0},
    {DNN__ARM_USES(__ARM_FEATURE_SHA3), 17, 0},
    {DNN__ARM_USES(__ARM_FEATURE_DOTPROD), 20, DNN_CPU_ARM_DOTPROD},
    {DNN__ARM_USES(__ARM_FEATURE_SVE), 22, DNN_CPU_SVE},
    {DNN__ARM_USES(__ARM_FEATURE_FP16_FML), 23, 0},
    {DNN__ARM_USES(__ARM_FEATURE_SVE2), 32 + 1, 0},
    {DNN__ARM_USES(__ARM_FEATURE_FRINT), 32 + 8, 0},
    {DNN__ARM_USES(__ARM_FEATURE_MATMUL_INT8), 32 + 13, DNN_CPU_ARM_I8MM},
    {DNN__ARM_USES(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC), 32 + 14, DNN_CPU_ARM_BF16},
#else
    {true, 12, DNN_CPU_NEON},
    {DNN__ARM_USES(__ARM_FEATURE_FMA), 16, 0},
    {DNN__ARM_USES(__ARM_FEATURE_IDIV), 17, 0},
    {DNN__ARM_USES(__ARM_FEATURE_DOTPROD), 24, DNN_CPU_ARM_DOTPROD},
#endif
};

#ifdef __linux__
#include <sys/auxv.h>
#include <sys/prctl.h>

DNN__ANY_CPU static bool dnn__arm_has(const struct dnn__arm_extension *extension) {
    return getauxval(extension->bit < 32 ? AT_HWCAP : AT_HWCAP2) >> extension->bit % 32 & 1;
}
#else
/* Other systems are not asked: the build's flags are taken at their word. */
DNN__ANY_CPU static bool dnn__arm_has(const struct dnn__arm_extension *extension) {
    return extension->used;
}
#endif

/* Whether this thread's SVE vector length is one that the compiler allowed for. */
DNN__ANY_CPU static bool dnn__arm_length_suits(void) {
#if defined(__linux__) && defined(__ARM_FEATURE_SVE_BITS) && __ARM_FEATURE_SVE_BITS > 0
    return (prctl(PR_SVE_GET_VL) & PR_SVE_VL_LEN_MASK) == __ARM_FEATURE_SVE_BITS / 8;
#elif defined(__linux__) && defined(__ARM_FEATURE_SVE) && defined(__clang__)
    int bytes = prctl(PR_SVE_GET_VL) & PR_SVE_VL_LEN_MASK;
    return (bytes & (bytes - 1)) == 0; /* clang divides by the length with shifts and masks */
#else
    return true;
#endif
}

DNN__ANY_CPU static bool dnn__isa_identify(uint64_t *features) {
    bool supported = true;
    *features = 0;
    for (size_t i = 0; i < sizeof dnn__arm_extensions / sizeof *dnn__arm_extensions; i++) {
        if (dnn__arm_has(&dnn__arm_extensions[i]))
            *features |= dnn__arm_extensions[i].features;
        else if (dnn__arm_extensions[i].used)
            supported = false;
    }
    return supported && dnn__arm_length_suits();
}

#endif /* DNN_ISA_NEON_SVE_H */
