/* dnn_isa_rvv.h: the vector contract of dnn.h on the RISC-V vector extension 1.0, at any VLEN.
 *
 * dnn.h includes this file when the compiler targets that extension and has its intrinsics. Nothing
 * here is public, and on its own the file declares nothing.
 *
 * MIT licence; see LICENSE. */
#include <stddef.h>

#if defined(DNN_H) && !defined(DNN_ISA_RVV_H)
#define DNN_ISA_RVV_H

#include <riscv_vector.h>

/* ---- 16 groups of two registers
 * ------------------------------------------------------------------
 *
 * A group halves the instructions for the same work, which matters on cores that issue few. A's
 * values need no vector registers: the multiply-add takes them from scalar ones. */
#define DNN__ISA_NAME "rvv"
#define DNN__VECTOR_BYTES 32 /* the least: a group at VLEN 128 */
#define DNN__REGISTER_BYTES (dnn__lanes() * sizeof(float) / 2)
#define DNN__ACCUMULATORS 12 /* 6 rows by 2 groups, beside B; with 7, clang spills */
#define DNN__PANEL_VECTORS 2
#define DNN__MAX_ROWS 8
#define DNN__MASKS 1
#define DNN__L1_BYTES (32 * 1024)
#define DNN__L2_BYTES (256 * 1024)
typedef vfloat32m2_t dnn__vf;

DNN__INLINE size_t dnn__lanes(void) { return __riscv_vsetvlmax_e32m2(); }

/* All arithmetic runs on whole groups. So no result has a tail, which the hardware may fill with
 * anything, and the vector length changes only round a partial load or store. */
#define DNN__RVV(name, ...) __riscv_##name(__VA_ARGS__, dnn__lanes())

DNN__INLINE dnn__vf dnn__vf_set(float x) { return DNN__RVV(vfmv_v_f_f32m2, x); }
DNN__INLINE dnn__vf dnn__vf_load(const float *p) { return DNN__RVV(vle32_v_f32m2, p); }
DNN__INLINE void dnn__vf_store(float *p, dnn__vf v) { DNN__RVV(vse32_v_f32m2, p, v); }
DNN__INLINE dnn__vf dnn__vf_add(dnn__vf a, dnn__vf b) { return DNN__RVV(vfadd_vv_f32m2, a, b); }
DNN__INLINE dnn__vf dnn__vf_sub(dnn__vf a, dnn__vf b) { return DNN__RVV(vfsub_vv_f32m2, a, b); }
DNN__INLINE dnn__vf dnn__vf_mul(dnn__vf a, dnn__vf b) { return DNN__RVV(vfmul_vv_f32m2, a, b); }
DNN__INLINE dnn__vf dnn__vf_div(dnn__vf a, dnn__vf b) { return DNN__RVV(vfdiv_vv_f32m2, a, b); }
DNN__INLINE dnn__vf dnn__vf_abs(dnn__vf x) { return DNN__RVV(vfabs_v_f32m2, x); }

/* Loads over zeros, and leaves the tail undisturbed. */
DNN__INLINE dnn__vf dnn__vf_load_first(const float *p, size_t count) {
    return __riscv_vle32_v_f32m2_tu(dnn__vf_set(0), p, count);
}

DNN__INLINE void dnn__vf_store_first(float *p, dnn__vf v, size_t count) {
    __riscv_vse32_v_f32m2(p, v, count);
}

DNN__INLINE dnn__vf dnn__vf_fma(dnn__vf a, dnn__vf b, dnn__vf c) {
    return DNN__RVV(vfmacc_vv_f32m2, c, a, b);
}

DNN__INLINE dnn__vf dnn__vf_fma_n(float a, dnn__vf b, dnn__vf c) {
    return DNN__RVV(vfmacc_vf_f32m2, c, a, b);
}

#define DNN__ISA_HAS_FMA_LANE
DNN__INLINE dnn__vf dnn__vf_fma_lane(const float *four, size_t i, dnn__vf b, dnn__vf c) {
    return dnn__vf_fma_n(four[i], b, c);
}

DNN__INLINE dnn__vf dnn__vf_if_less(dnn__vf a, dnn__vf b, dnn__vf then, dnn__vf otherwise) {
    return DNN__RVV(vmerge_vvm_f32m2, otherwise, then, DNN__RVV(vmflt_vv_f32m2_b16, a, b));
}

/* vfmax and vfmin would turn a NaN into the bound. */
DNN__INLINE dnn__vf dnn__vf_at_least(dnn__vf x, dnn__vf low) {
    return dnn__vf_if_less(x, low, low, x);
}

DNN__INLINE dnn__vf dnn__vf_at_most(dnn__vf x, dnn__vf high) {
    return dnn__vf_if_less(high, x, high, x);
}

DNN__INLINE dnn__vf dnn__vf_round(dnn__vf x) {
    return DNN__RVV(vfcvt_f_x_v_f32m2, DNN__RVV(vfcvt_x_f_v_i32m2, x));
}

DNN__INLINE dnn__vf dnn__vf_pow2(dnn__vf n) {
    vint32m2_t biased = DNN__RVV(vfcvt_x_f_v_i32m2, dnn__vf_add(n, dnn__vf_set(127)));
    return __riscv_vreinterpret_v_i32m2_f32m2(DNN__RVV(vsll_vx_i32m2, biased, 23));
}

/* The CPU chooses the order of this sum, but must keep to its choice. */
DNN__INLINE float dnn__vf_sum(dnn__vf v) {
    vfloat32m1_t zero = __riscv_vfmv_s_f_f32m1(0, 1);
    return __riscv_vfmv_f_s_f32m1_f32(DNN__RVV(vfredusum_vs_f32m2_f32m1, v, zero));
}

#define DNN__SQUARE 8 /* the lanes that every CPU has */

DNN__INLINE void dnn__transpose_square(float *to, size_t ld_to, const float *from, size_t ld) {
    ptrdiff_t stride = (ptrdiff_t)(ld * sizeof(float));
    for (size_t j = 0; j < DNN__SQUARE; j++) {
        dnn__vf column = __riscv_vlse32_v_f32m2(from + j, stride, DNN__SQUARE);
        dnn__vf_store_first(to + j * ld_to, column, DNN__SQUARE);
    }
}

/* ---- The processor --------------------------------------------------------------------------- */

/* The rounding mode is all there is: RISC-V never flushes denormals. */
typedef unsigned long dnn__fp_mode;

DNN__INLINE dnn__fp_mode dnn__fp_mode_get(void) {
    dnn__fp_mode mode;
    __asm__ volatile("frrm %0" : "=r"(mode));
    return mode;
}

DNN__INLINE void dnn__fp_mode_set(dnn__fp_mode mode) {
    __asm__ volatile("fsrm %0" : : "r"(mode) : "memory");
}

/* PAUSE, spelt as the fence that it is to a CPU or an assembler without Zihintpause. */
DNN__INLINE void dnn__spin_pause(void) { __asm__ volatile(".insn i 0x0F, 0, x0, x0, 0x010"); }

/* Code that must run on any RISC-V Linux CPU, whatever the flags of the file round it. A compiler
 * with no target attribute can only be kept from vectorising it. */
#if __riscv_xlen == 64 && __has_attribute(target) &&                                               \
    (defined(__clang__) ? __clang_major__ >= 18 : __GNUC__ >= 14)
#define DNN__ANY_CPU __attribute__((noinline, unused, target("arch=rv64gc")))
#elif defined(__clang__)
#define DNN__ANY_CPU __attribute__((noinline, unused, optnone))
#else
#define DNN__ANY_CPU __attribute__((noinline, unused))
#endif

#ifdef __linux__
#include <sys/auxv.h>

/* The further extensions that this build lets the compiler use, as riscv_hwprobe numbers them. */
static const uint64_t dnn__rvv_extensions_used = 0
#ifdef __riscv_zba
                                                 | 1U << 3
#endif
#ifdef __riscv_zbb
                                                 | 1U << 4
#endif
#ifdef __riscv_zbs
                                                 | 1U << 5
#endif
#ifdef __riscv_zvbb
                                                 | 1U << 17
#endif
#ifdef __riscv_zvfh
                                                 | 1U << 30
#endif
#ifdef __riscv_zfa
                                                 | 1ULL << 32
#endif
#ifdef __riscv_zicond
                                                 | 1ULL << 35
#endif
    ;

#ifdef __cplusplus
extern "C"
#endif
    long
    dnn__system_call(long number, ...) __asm__("syscall"); /* strict C11 hides the real name */

/* Those that every core has; none if the kernel is too old to say. */
DNN__ANY_CPU static uint64_t dnn__rvv_extensions_present(void) {
    enum { riscv_hwprobe = 258, key_extensions = 4 };
    uint64_t pair[2];
    pair[0] = key_extensions;
    return dnn__system_call(riscv_hwprobe, pair, 1L, 0L, 0L, 0L) == 0 ? pair[1] : 0;
}

DNN__ANY_CPU static bool dnn__isa_identify(uint64_t *features) {
    *features = getauxval(AT_HWCAP) >> ('V' - 'A') & 1 ? DNN_CPU_RVV : 0;
    if (!*features)
        return false;
    unsigned long register_bytes;
    __asm__ volatile("csrr %0, 0xC22" : "=r"(register_bytes)); /* vlenb */
    uint64_t used = dnn__rvv_extensions_used;
    return register_bytes * 8 >= __riscv_v_min_vlen &&
           (!used || (dnn__rvv_extensions_present() & used) == used);
}

#else
/* Other systems are not asked: the build's flags are taken at their word. */
DNN__ANY_CPU static bool dnn__isa_identify(uint64_t *features) {
    *features = DNN_CPU_RVV;
    return true;
}
#endif

#endif /* DNN_ISA_RVV_H */
