/* dnn_cblas.h: the GEMM calls of CBLAS, MKL and oneDNN, under their own names. Needs its
 * parts, dnn__cblas_*.h, beside it. Include it in place of cblas.h, mkl.h or dnnl.h; or keep those,
 * and link or preload the library that `make cblas` builds (docs/cblas.md).
 *
 *     #define DNN_IMPLEMENTATION            // in one file of the program
 *     #include "ops/dnn_cblas.h"
 *
 *     cblas_sgemm(CblasColMajor, CblasNoTrans, CblasTrans, m, n, k, 1, a, m, b, n, 0, c, m);
 *
 *   - These calls take no context, so they share one pool, which the first large call starts. Any
 *     thread may call, and a forked child starts a pool of its own.
 *   - Threads and memory never change the bits of a result.
 *   - They use the threads that the program has set through OpenBLAS, MKL or OpenMP; else the first
 *     of DNN_, OPENBLAS_, MKL_ and OMP_NUM_THREADS; else the usable cores.
 *   - A bad argument goes to the program's xerbla, cblas_xerbla or xerbla_, or else is named on
 *     stderr. The dnnl_ calls return a status instead. A refused call has written nothing.
 *   - Where malloc fails, a call runs on the stack.
 *   - beta == 0 never reads C; alpha == 0 never reads A or B.
 *
 * MIT licence; see LICENSE. */
#ifndef DNN_CBLAS_H
#define DNN_CBLAS_H

#include "../dnn_gemm.h"

/* `make cblas` sets this, to export these names while DNN_STATIC hides the rest. */
#ifndef DNN__CBLAS_API
#define DNN__CBLAS_API DNN__API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- BLAS ------------------------------------------------------------------------------------ */

typedef enum CBLAS_LAYOUT { CblasRowMajor = 101, CblasColMajor = 102 } CBLAS_LAYOUT;
#define CBLAS_ORDER CBLAS_LAYOUT /* its older name; a macro, so that `enum CBLAS_ORDER` works */

typedef enum CBLAS_TRANSPOSE {
    CblasNoTrans = 111,
    CblasTrans = 112,
    CblasConjTrans = 113,
    CblasConjNoTrans = 114
} CBLAS_TRANSPOSE;

typedef enum CBLAS_UPLO { CblasUpper = 121, CblasLower = 122 } CBLAS_UPLO;

/* C = alpha * op(A) * op(B) + beta * C, where C is m x n and the product is k deep. */
DNN__CBLAS_API void cblas_sgemm(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE transa, CBLAS_TRANSPOSE transb,
                                int m, int n, int k, float alpha, const float *a, int lda,
                                const float *b, int ldb, float beta, float *c, int ldc);

/* The same for Fortran: column-major, with 'N', 'T', 'C' or 'R' in either case. */
DNN__CBLAS_API void sgemm_(const char *transa, const char *transb, const int *m, const int *n,
                           const int *k, const float *alpha, const float *a, const int *lda,
                           const float *b, const int *ldb, const float *beta, float *c,
                           const int *ldc);

/* Product i takes a + i * stridea, b + i * strideb and c + i * stridec. A stride of 0 shares an
 * input; the outputs must not overlap. */
DNN__CBLAS_API void cblas_sgemm_batch_strided(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE transa,
                                              CBLAS_TRANSPOSE transb, int m, int n, int k,
                                              float alpha, const float *a, int lda, int stridea,
                                              const float *b, int ldb, int strideb, float beta,
                                              float *c, int ldc, int stridec, int batch_size);

/* y = alpha * op(A) * x + beta * y, where A is m x n. A negative increment runs from the far end of
 * its array. If m or n is 0, y stays as it is. */
DNN__CBLAS_API void cblas_sgemv(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans, int m, int n,
                                float alpha, const float *a, int lda, const float *x, int incx,
                                float beta, float *y, int incy);

/* C = alpha * op(A) * transpose(op(A)) + beta * C, where op(A) is n x k. The triangle that uplo
 * does not name is neither read nor written. */
DNN__CBLAS_API void cblas_ssyrk(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, CBLAS_TRANSPOSE trans, int n,
                                int k, float alpha, const float *a, int lda, float beta, float *c,
                                int ldc);

/* ---- MKL ------------------------------------------------------------------------------------- */

typedef enum CBLAS_STORAGE { CblasPacked = 151 } CBLAS_STORAGE;
typedef enum CBLAS_IDENTIFIER { CblasAMatrix = 161, CblasBMatrix = 162 } CBLAS_IDENTIFIER;

/* The bytes that cblas_sgemm_pack needs, or 0 for bad arguments. */
DNN__CBLAS_API size_t cblas_sgemm_pack_get_size(CBLAS_IDENTIFIER identifier, int m, int n, int k);

/* dest = alpha * op(src), as a blob of docs/packed-format.md. A packed A serves any n, and a packed
 * B any m. */
DNN__CBLAS_API void cblas_sgemm_pack(CBLAS_LAYOUT layout, CBLAS_IDENTIFIER identifier,
                                     CBLAS_TRANSPOSE trans, int m, int n, int k, float alpha,
                                     const float *src, int ld, float *dest);

/* C = op(A) * op(B) + beta * C. transa and transb are each a CBLAS_TRANSPOSE, or CblasPacked for an
 * operand that was packed under the same layout; its leading dimension is then ignored. */
DNN__CBLAS_API void cblas_sgemm_compute(CBLAS_LAYOUT layout, int transa, int transb, int m, int n,
                                        int k, const float *a, int lda, const float *b, int ldb,
                                        float beta, float *c, int ldc);

/* cblas_sgemm on 16-bit types, which are MKL_F16 and MKL_BF16. Both sum in f32. */
DNN__CBLAS_API void cblas_hgemm(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE transa, CBLAS_TRANSPOSE transb,
                                int m, int n, int k, dnn_f16 alpha, const dnn_f16 *a, int lda,
                                const dnn_f16 *b, int ldb, dnn_f16 beta, dnn_f16 *c, int ldc);
DNN__CBLAS_API void cblas_gemm_bf16bf16f32(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE transa,
                                           CBLAS_TRANSPOSE transb, int m, int n, int k, float alpha,
                                           const dnn_bf16 *a, int lda, const dnn_bf16 *b, int ldb,
                                           float beta, float *c, int ldc);

/* ---- oneDNN ---------------------------------------------------------------------------------- */

typedef int64_t dnnl_dim_t;

/* Those of oneDNN's codes that its GEMM calls may give. */
typedef enum dnnl_status_t {
    dnnl_success = 0,
    dnnl_out_of_memory = 1,
    dnnl_invalid_arguments = 2,
    dnnl_unimplemented = 3
} dnnl_status_t;

/* Row-major, with 'N' or 'T' in either case. No pointer may be NULL, even in an empty product. */
DNN__CBLAS_API dnnl_status_t dnnl_sgemm(char transa, char transb, dnnl_dim_t m, dnnl_dim_t n,
                                        dnnl_dim_t k, float alpha, const float *a, dnnl_dim_t lda,
                                        const float *b, dnnl_dim_t ldb, float beta, float *c,
                                        dnnl_dim_t ldc);

/* C = alpha * (op(A) - ao) * (op(B) - bo) + beta * C + offset, where the offset of element (i, j)
 * is co[0], co[i] or co[j] for an offsetc of 'F', 'C' or 'R'. The product is exact modulo 2^32. The
 * rest is done in f64, rounded to nearest even, and saturated. */
DNN__CBLAS_API dnnl_status_t dnnl_gemm_u8s8s32(char transa, char transb, char offsetc, dnnl_dim_t m,
                                               dnnl_dim_t n, dnnl_dim_t k, float alpha,
                                               const uint8_t *a, dnnl_dim_t lda, uint8_t ao,
                                               const int8_t *b, dnnl_dim_t ldb, int8_t bo,
                                               float beta, int32_t *c, dnnl_dim_t ldc,
                                               const int32_t *co);
DNN__CBLAS_API dnnl_status_t dnnl_gemm_s8s8s32(char transa, char transb, char offsetc, dnnl_dim_t m,
                                               dnnl_dim_t n, dnnl_dim_t k, float alpha,
                                               const int8_t *a, dnnl_dim_t lda, int8_t ao,
                                               const int8_t *b, dnnl_dim_t ldb, int8_t bo,
                                               float beta, int32_t *c, dnnl_dim_t ldc,
                                               const int32_t *co);

#ifdef __cplusplus
}
#endif

#endif /* DNN_CBLAS_H */

/* =================================================================================================
 * Implementation
 * ============================================================================================== */
#if defined(DNN_IMPLEMENTATION) && !defined(DNN__CBLAS_IMPLEMENTED)
#define DNN__CBLAS_IMPLEMENTED

#include "dnn__cblas_gemv.h"
#include "dnn__cblas_host.h"
#include "dnn__cblas_int8.h"
#include "dnn__cblas_syrk.h"
#include "dnn__cblas_threads.h"

#if defined(__cplusplus) && defined(__GNUC__)
#pragma GCC system_header /* C's designated initialisers are an extension to C++ */
#endif

/* ---- GEMM as the caller gave it, and as the library takes it --------------------------------- */

#define DNN__CBLAS_GEMM_ARGUMENTS "transa transb m n k alpha a lda b ldb beta c ldc"

typedef struct dnn__cblas_input {
    int trans;
    const void *data;
    int64_t ld;
} dnn__cblas_input;

typedef struct dnn__cblas_args {
    int layout;
    int64_t m, n, k;
    float alpha;
    dnn__cblas_input a, b;
    float beta;
    void *c;
    int64_t ldc;
} dnn__cblas_args;

DNN__INLINE dnn__cblas_args dnn__cblas_args_of(int layout, int transa, int transb, int64_t m,
                                               int64_t n, int64_t k, float alpha, const void *a,
                                               int64_t lda, const void *b, int64_t ldb, float beta,
                                               void *c, int64_t ldc) {
    const dnn__cblas_args x = {layout,           m,    n, k,  alpha, {transa, a, lda},
                               {transb, b, ldb}, beta, c, ldc};
    return x;
}

typedef struct dnn__cblas_gemm {
    dnn_gemm_desc desc;
    float alpha, beta;
    const void *a, *b;
    void *c;
    const void *more; /* what only one routine needs */
} dnn__cblas_gemm;

DNN__INLINE bool dnn__cblas_is_layout(int layout) {
    return layout == CblasRowMajor || layout == CblasColMajor;
}

DNN__INLINE bool dnn__cblas_is_trans(int trans) {
    return trans >= CblasNoTrans && trans <= CblasConjNoTrans;
}

/* A real number is its own conjugate. */
DNN__INLINE bool dnn__cblas_is_plain(int trans) {
    return trans == CblasNoTrans || trans == CblasConjNoTrans;
}

DNN__INLINE bool dnn__cblas_is_size(int64_t size) {
    return size >= 0 && (uint64_t)size <= (size_t)PTRDIFF_MAX;
}

/* Whether the rows of op(X) are its stored lines. */
DNN__INLINE bool dnn__cblas_by_rows(int layout, int trans) {
    return (layout == CblasRowMajor) == dnn__cblas_is_plain(trans);
}

/* For an op(X) of rows x cols. OpenBLAS's GEMM takes 0 where the lines are empty, so ours does. */
DNN__INLINE bool dnn__cblas_is_ld(int layout, int trans, int64_t rows, int64_t cols, int64_t ld) {
    return dnn__cblas_is_size(ld) && ld >= (dnn__cblas_by_rows(layout, trans) ? cols : rows);
}

DNN__INLINE const char *dnn__cblas_check_sizes(int64_t m, int64_t n, int64_t k) {
    if (!dnn__cblas_is_size(m))
        return "m";
    if (!dnn__cblas_is_size(n))
        return "n";
    return dnn__cblas_is_size(k) ? NULL : "k";
}

DNN__INLINE const char *dnn__cblas_check(const dnn__cblas_args *x, bool takes_packed) {
    const bool packed_a = takes_packed && x->a.trans == CblasPacked;
    const bool packed_b = takes_packed && x->b.trans == CblasPacked;
    const char *size = dnn__cblas_check_sizes(x->m, x->n, x->k);
    if (!dnn__cblas_is_layout(x->layout))
        return "layout";
    if (!packed_a && !dnn__cblas_is_trans(x->a.trans))
        return "transa";
    if (!packed_b && !dnn__cblas_is_trans(x->b.trans))
        return "transb";
    if (size)
        return size;
    if (!packed_a && !dnn__cblas_is_ld(x->layout, x->a.trans, x->m, x->k, x->a.ld))
        return "lda";
    if (!packed_b && !dnn__cblas_is_ld(x->layout, x->b.trans, x->k, x->n, x->b.ld))
        return "ldb";
    return dnn__cblas_is_ld(x->layout, CblasNoTrans, x->m, x->n, x->ldc) ? NULL : "ldc";
}

/* The argument behind a refusal of the library's. */
DNN__NOINLINE const char *dnn__cblas_blame(dnn_status status, int layout) {
    const bool same = layout == CblasRowMajor;
    switch (status) {
    case DNN_ERR_NULL_A: return same ? "a" : "b";
    case DNN_ERR_NULL_B:
    case DNN_ERR_PACKED_LAYOUT: return same ? "b" : "a";
    case DNN_ERR_OVERFLOW_A: return same ? "lda" : "ldb";
    case DNN_ERR_OVERFLOW_B: return same ? "ldb" : "lda";
    case DNN_ERR_OVERFLOW_C: return "ldc";
    case DNN_ERR_STRIDE_C: return "stridec";
    default: return "c"; /* NULL, or also an input */
    }
}

/* A column-major matrix is the row-major one of its transpose, and the transpose of A * B is the
 * product of theirs the other way round: so the operands change places, and nothing is copied. */
DNN__INLINE dnn__cblas_gemm dnn__cblas_to_row_major(const dnn__cblas_args *x) {
    const bool same = x->layout == CblasRowMajor;
    const dnn__cblas_input left = same ? x->a : x->b;
    const dnn__cblas_input right = same ? x->b : x->a;
    const dnn__cblas_gemm g = {{dnn__cblas_is_plain(left.trans) ? DNN_NO_TRANS : DNN_TRANS,
                                dnn__cblas_is_plain(right.trans) ? DNN_NO_TRANS : DNN_TRANS,
                                (size_t)(same ? x->m : x->n), (size_t)(same ? x->n : x->m),
                                (size_t)x->k, (size_t)left.ld, (size_t)right.ld, (size_t)x->ldc,
                                NULL, 0, DNN_TYPE_DEFAULT, DNN_TYPE_DEFAULT},
                               x->alpha,
                               x->beta,
                               left.data,
                               right.data,
                               x->c,
                               NULL};
    return g;
}

/* About the vector operations that GEMM's planner will count. */
DNN__INLINE size_t dnn__cblas_work(const dnn_gemm_desc *d) {
    return dnn__size_mul(dnn__size_mul(d->m + DNN__TUNE_COST_OF_READING_B, d->n / dnn__lanes() + 1),
                         d->k + DNN__TUNE_COST_OF_FINISHING);
}

/* Checks a product and runs it, and gives the argument at fault. */
DNN__INLINE const char *dnn__cblas_multiply(dnn__cblas_fn *run, const dnn__cblas_args *x,
                                            const void *more) {
    const char *fault = dnn__cblas_check(x, false);
    if (fault)
        return fault;
    dnn__cblas_gemm g = dnn__cblas_to_row_major(x);
    g.more = more;
    dnn_status status = dnn__cblas_run(run, &g, dnn__cblas_work(&g.desc));
    return status == DNN_OK ? NULL : dnn__cblas_blame(status, x->layout);
}

/* An option that Fortran or oneDNN gives as a letter; 0 for a bad one. */
DNN__INLINE int dnn__cblas_trans_of(char letter, bool takes_conjugate) {
    if (letter == 'N' || letter == 'n')
        return CblasNoTrans;
    if (takes_conjugate && (letter == 'R' || letter == 'r'))
        return CblasNoTrans;
    bool conjugate = takes_conjugate && (letter == 'C' || letter == 'c');
    return letter == 'T' || letter == 't' || conjugate ? CblasTrans : 0;
}

/* oneDNN is stricter than BLAS about empty matrices. */
DNN__INLINE bool dnn__cblas_onednn_refuses(const dnn__cblas_args *x) {
    return !x->a.data || !x->b.data || !x->c || !x->a.ld || !x->b.ld || !x->ldc;
}

/* ---- What only OpenBLAS accepts -----------------------------------------------------------------
 *
 * BLAS forbids a result to overlap an input or another result, and we refuse what we can see of
 * that. OpenBLAS does not look, and a program that ran on it may have a handler that stops at any
 * error. So beside OpenBLAS such a call is carried out: on a copy of the input, or one product
 * after another. */

/* A copy of so many floats from the heap, or NULL. */
static inline void *dnn__cblas_duplicate(const void *floats, size_t count) {
    const dnn_allocator heap = {NULL, NULL, NULL};
    if (!floats || !dnn__has_heap(&heap) || !dnn__addressable(count, sizeof(float)))
        return NULL;
    void *copy = dnn__allocate(&heap, dnn__max(count, 1) * sizeof(float));
    return copy ? memcpy(copy, floats, count * sizeof(float)) : NULL;
}

static inline void dnn__cblas_release(void *copy) {
    const dnn_allocator heap = {NULL, NULL, NULL};
    dnn__release(&heap, copy);
}

/* The floats from the start of an op(X) of rows x cols to its end, if it is at C; otherwise 0. */
static inline size_t dnn__cblas_floats_at_c(const dnn__cblas_args *x, const dnn__cblas_input *input,
                                            int64_t rows, int64_t cols) {
    const bool by_rows = dnn__cblas_by_rows(x->layout, input->trans);
    if (input->data != x->c)
        return 0;
    return dnn__matrix_extent((size_t)(by_rows ? rows : cols), (size_t)(by_rows ? cols : rows),
                              (size_t)input->ld);
}

/* ---- GEMM in floats -------------------------------------------------------------------------- */

static inline dnn_status dnn__cblas_f32(const dnn_ctx *ctx, const void *job) {
    const dnn__cblas_gemm *g = (const dnn__cblas_gemm *)job;
    return dnn_gemm_f32(ctx, &g->desc, g->alpha, (const float *)g->a, (const float *)g->b, g->beta,
                        (float *)g->c);
}

DNN__NOINLINE const char *dnn__cblas_multiply_in_full(dnn__cblas_args x) {
    return dnn__cblas_multiply(dnn__cblas_f32, &x, NULL);
}

/* The smallest products take dnn_sgemm's short way, whose test proves the rest valid. */
DNN__INLINE const char *dnn__cblas_multiply_f32(dnn__cblas_args x,
                                                const char *long_way(dnn__cblas_args x)) {
    const dnn__cblas_gemm g = dnn__cblas_to_row_major(&x);
    const uint64_t all = (uint64_t)(x.m | x.n | x.k | x.a.ld | x.b.ld | x.ldc);
    const bool known = dnn__cblas_is_layout(x.layout) && dnn__cblas_is_trans(x.a.trans) &&
                       dnn__cblas_is_trans(x.b.trans);
    if (all <= INT32_MAX && known &&
        dnn__try_tiny(NULL, &g.desc, g.alpha, (const float *)g.a, (const float *)g.b, g.beta,
                      (float *)g.c))
        return NULL;
    return long_way(x);
}

/* Another try at a product that was refused for `fault`. Gives the fault that remains. */
DNN__NOINLINE const char *dnn__cblas_multiply_as_openblas(dnn__cblas_args x, const char *fault) {
    if (strcmp(fault, "c") != 0 || !dnn__cblas_beside_openblas())
        return fault;
    if ((x.alpha == 0 || x.k == 0) && x.beta == 1) /* C is not touched, so it may be NULL */
        return NULL;
    void *copy = dnn__cblas_duplicate(x.c, dnn__max(dnn__cblas_floats_at_c(&x, &x.a, x.m, x.k),
                                                    dnn__cblas_floats_at_c(&x, &x.b, x.k, x.n)));
    if (!copy)
        return fault;
    x.a.data = x.a.data == x.c ? copy : x.a.data;
    x.b.data = x.b.data == x.c ? copy : x.b.data;
    fault = dnn__cblas_multiply_in_full(x);
    dnn__cblas_release(copy);
    return fault;
}

DNN__NOINLINE const char *dnn__cblas_multiply_as_blas(dnn__cblas_args x) {
    const char *fault = dnn__cblas_multiply(dnn__cblas_f32, &x, NULL);
    return fault ? dnn__cblas_multiply_as_openblas(x, fault) : NULL;
}

DNN__CBLAS_API void cblas_sgemm(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE transa, CBLAS_TRANSPOSE transb,
                                int m, int n, int k, float alpha, const float *a, int lda,
                                const float *b, int ldb, float beta, float *c, int ldc) {
    const dnn__cblas_args x = dnn__cblas_args_of((int)layout, (int)transa, (int)transb, m, n, k,
                                                 alpha, a, lda, b, ldb, beta, c, ldc);
    const char *fault = dnn__cblas_multiply_f32(x, dnn__cblas_multiply_as_blas);
    if (fault)
        dnn__cblas_report("cblas_sgemm", "layout " DNN__CBLAS_GEMM_ARGUMENTS, fault);
}

DNN__CBLAS_API void sgemm_(const char *transa, const char *transb, const int *m, const int *n,
                           const int *k, const float *alpha, const float *a, const int *lda,
                           const float *b, const int *ldb, const float *beta, float *c,
                           const int *ldc) {
    const dnn__cblas_args x = dnn__cblas_args_of(CblasColMajor, dnn__cblas_trans_of(*transa, true),
                                                 dnn__cblas_trans_of(*transb, true), *m, *n, *k,
                                                 *alpha, a, *lda, b, *ldb, *beta, c, *ldc);
    const char *fault = dnn__cblas_multiply_f32(x, dnn__cblas_multiply_as_blas);
    if (fault) /* handlers in Fortran may read six letters */
        dnn__cblas_report("SGEMM ", DNN__CBLAS_GEMM_ARGUMENTS, fault);
}

DNN__CBLAS_API dnnl_status_t dnnl_sgemm(char transa, char transb, dnnl_dim_t m, dnnl_dim_t n,
                                        dnnl_dim_t k, float alpha, const float *a, dnnl_dim_t lda,
                                        const float *b, dnnl_dim_t ldb, float beta, float *c,
                                        dnnl_dim_t ldc) {
    const dnn__cblas_args x = dnn__cblas_args_of(CblasRowMajor, dnn__cblas_trans_of(transa, false),
                                                 dnn__cblas_trans_of(transb, false), m, n, k, alpha,
                                                 a, lda, b, ldb, beta, c, ldc);
    bool refused =
        dnn__cblas_onednn_refuses(&x) || dnn__cblas_multiply_f32(x, dnn__cblas_multiply_in_full);
    return refused ? dnnl_invalid_arguments : dnnl_success;
}

static inline dnn_status dnn__cblas_f16(const dnn_ctx *ctx, const void *job) {
    const dnn__cblas_gemm *g = (const dnn__cblas_gemm *)job;
    return dnn_gemm_f16(ctx, &g->desc, g->alpha, g->a, (const dnn_f16 *)g->b, g->beta, g->c);
}

DNN__CBLAS_API void cblas_hgemm(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE transa, CBLAS_TRANSPOSE transb,
                                int m, int n, int k, dnn_f16 alpha, const dnn_f16 *a, int lda,
                                const dnn_f16 *b, int ldb, dnn_f16 beta, dnn_f16 *c, int ldc) {
    dnn__cblas_args x = dnn__cblas_args_of((int)layout, (int)transa, (int)transb, m, n, k, 0, a,
                                           lda, b, ldb, 0, c, ldc);
    dnn_f32_from_f16(&x.alpha, &alpha, 1);
    dnn_f32_from_f16(&x.beta, &beta, 1);
    const char *fault = dnn__cblas_multiply(dnn__cblas_f16, &x, NULL);
    if (fault)
        dnn__cblas_report("cblas_hgemm", "layout " DNN__CBLAS_GEMM_ARGUMENTS, fault);
}

static inline dnn_status dnn__cblas_bf16(const dnn_ctx *ctx, const void *job) {
    const dnn__cblas_gemm *g = (const dnn__cblas_gemm *)job;
    dnn_gemm_desc desc = g->desc;
    desc.c_type = DNN_F32;
    return dnn_gemm_bf16(ctx, &desc, g->alpha, g->a, (const dnn_bf16 *)g->b, g->beta, g->c);
}

DNN__CBLAS_API void cblas_gemm_bf16bf16f32(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE transa,
                                           CBLAS_TRANSPOSE transb, int m, int n, int k, float alpha,
                                           const dnn_bf16 *a, int lda, const dnn_bf16 *b, int ldb,
                                           float beta, float *c, int ldc) {
    const dnn__cblas_args x = dnn__cblas_args_of((int)layout, (int)transa, (int)transb, m, n, k,
                                                 alpha, a, lda, b, ldb, beta, c, ldc);
    const char *fault = dnn__cblas_multiply(dnn__cblas_bf16, &x, NULL);
    if (fault)
        dnn__cblas_report("cblas_gemm_bf16bf16f32", "layout " DNN__CBLAS_GEMM_ARGUMENTS, fault);
}

/* ---- Batches --------------------------------------------------------------------------------- */

static inline dnn_status dnn__cblas_batch(const dnn_ctx *ctx, const void *job) {
    const dnn__cblas_gemm *g = (const dnn__cblas_gemm *)job;
    return dnn_gemm_batch_f32(ctx, &g->desc, (const dnn_batch *)g->more, g->alpha,
                              (const float *)g->a, (const float *)g->b, g->beta, (float *)g->c);
}

static inline const char *dnn__cblas_multiply_batch(const dnn__cblas_args *x, int stridea,
                                                    int strideb, int stridec, int count) {
    const char *fault = dnn__cblas_check(x, false);
    if (fault)
        return fault;
    if (stridea < 0 || strideb < 0)
        return stridea < 0 ? "stridea" : "strideb";
    if (stridec < 0 || count < 0)
        return stridec < 0 ? "stridec" : "batch_size";
    const bool same = x->layout == CblasRowMajor;
    const dnn_batch batch = {(size_t)count, (size_t)(same ? stridea : strideb),
                             (size_t)(same ? strideb : stridea), (size_t)stridec};
    dnn__cblas_gemm g = dnn__cblas_to_row_major(x);
    g.more = &batch;
    dnn_status status =
        dnn__cblas_run(dnn__cblas_batch, &g, dnn__size_mul(dnn__cblas_work(&g.desc), batch.count));
    return status == DNN_OK ? NULL : dnn__cblas_blame(status, x->layout);
}

static inline float *dnn__cblas_step(const void *matrix, int stride) {
    return matrix ? (float *)(uintptr_t)matrix + stride : NULL;
}

/* As OpenBLAS does, this takes any strides, and checks nothing of an empty batch. */
DNN__NOINLINE const char *dnn__cblas_multiply_in_turn(dnn__cblas_args x, int stridea, int strideb,
                                                      int stridec, int count) {
    for (int i = 0; i < count; i++) {
        if (i > 0) {
            x.a.data = dnn__cblas_step(x.a.data, stridea);
            x.b.data = dnn__cblas_step(x.b.data, strideb);
            x.c = dnn__cblas_step(x.c, stridec);
        }
        const char *fault = dnn__cblas_multiply_as_blas(x);
        if (fault)
            return fault;
    }
    return NULL;
}

DNN__CBLAS_API void cblas_sgemm_batch_strided(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE transa,
                                              CBLAS_TRANSPOSE transb, int m, int n, int k,
                                              float alpha, const float *a, int lda, int stridea,
                                              const float *b, int ldb, int strideb, float beta,
                                              float *c, int ldc, int stridec, int batch_size) {
    const dnn__cblas_args x = dnn__cblas_args_of((int)layout, (int)transa, (int)transb, m, n, k,
                                                 alpha, a, lda, b, ldb, beta, c, ldc);
    const char *fault = dnn__cblas_multiply_batch(&x, stridea, strideb, stridec, batch_size);
    if (fault && dnn__cblas_beside_openblas())
        fault = dnn__cblas_multiply_in_turn(x, stridea, strideb, stridec, batch_size);
    if (fault)
        dnn__cblas_report("cblas_sgemm_batch_strided",
                          "layout transa transb m n k alpha a lda stridea b ldb strideb beta c ldc "
                          "stridec batch_size",
                          fault);
}

/* ---- A matrix by a vector, and by its own transpose ------------------------------------------ */

DNN__INLINE bool dnn__cblas_fits(size_t lines, size_t length, size_t ld) {
    return dnn__addressable(dnn__matrix_extent(lines, length, ld), sizeof(float));
}

DNN__INLINE size_t dnn__cblas_distance(ptrdiff_t step) {
    return step < 0 ? 0 - (size_t)step : (size_t)step;
}

/* Where element 0 of a vector is. */
DNN__INLINE size_t dnn__cblas_start(size_t length, ptrdiff_t step) {
    return step < 0 ? (length - 1) * dnn__cblas_distance(step) : 0;
}

DNN__INLINE const char *dnn__cblas_check_gemv(int layout, int trans, int m, int n, int lda,
                                              int incx, int incy) {
    if (!dnn__cblas_is_layout(layout))
        return "layout";
    if (!dnn__cblas_is_trans(trans))
        return "trans";
    if (m < 0 || n < 0)
        return m < 0 ? "m" : "n";
    if (!lda || !dnn__cblas_is_ld(layout, CblasNoTrans, m, n, lda))
        return "lda";
    if (!incx)
        return "incx";
    return incy ? NULL : "incy";
}

/* Checks the addresses of a job whose vectors are as the caller gave them, and runs it. */
DNN__INLINE const char *dnn__cblas_multiply_vector(dnn__cblas_gemv job, bool transposed,
                                                   size_t lda) {
    dnn__gemv *v = &job.product;
    if (!v->rows || !v->depth || (job.alpha == 0 && job.beta == 1))
        return NULL;
    if (!dnn__cblas_fits(transposed ? v->depth : v->rows, transposed ? v->rows : v->depth, lda))
        return "lda";
    if (!dnn__cblas_fits(v->depth, 1, dnn__cblas_distance(v->x_step)))
        return "incx";
    if (!dnn__cblas_fits(v->rows, 1, dnn__cblas_distance(job.y_step)))
        return "incy";
    if (job.alpha != 0 && (!v->a.data || !v->x))
        return v->a.data ? "x" : "a";
    if (!job.y)
        return "y";
    v->a.row_bytes = (transposed ? 1 : lda) * sizeof(float);
    v->a.k_bytes = (transposed ? lda : 1) * sizeof(float);
    if (job.alpha != 0)
        v->x += dnn__cblas_start(v->depth, v->x_step);
    job.y += dnn__cblas_start(v->rows, job.y_step);
    dnn__cblas_run_gemv(&job);
    return NULL;
}

DNN__CBLAS_API void cblas_sgemv(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans, int m, int n,
                                float alpha, const float *a, int lda, const float *x, int incx,
                                float beta, float *y, int incy) {
    const bool plain = dnn__cblas_is_plain((int)trans);
    const dnn__gemv product = {
        (size_t)(plain ? m : n), (size_t)(plain ? n : m), {(const char *)a, 0, 0}, x, incx};
    dnn__cblas_gemv job = {.product = product, .y_step = incy, .alpha = alpha, .beta = beta};
    job.y = y;
    const char *fault = dnn__cblas_check_gemv((int)layout, (int)trans, m, n, lda, incx, incy);
    if (!fault)
        fault = dnn__cblas_multiply_vector(job, !dnn__cblas_by_rows((int)layout, (int)trans),
                                           (size_t)lda);
    if (fault)
        dnn__cblas_report("cblas_sgemv", "layout trans m n alpha a lda x incx beta y incy", fault);
}

static inline const char *dnn__cblas_check_syrk(int layout, int uplo, int trans, int n, int k,
                                                int lda, int ldc) {
    if (!dnn__cblas_is_layout(layout))
        return "layout";
    if (uplo != CblasUpper && uplo != CblasLower)
        return "uplo";
    if (!dnn__cblas_is_trans(trans))
        return "trans";
    if (n < 0 || k < 0)
        return n < 0 ? "n" : "k";
    if (!lda || !dnn__cblas_is_ld(layout, trans, n, k, lda))
        return "lda";
    return ldc && dnn__cblas_is_ld(layout, CblasNoTrans, n, n, ldc) ? NULL : "ldc";
}

static inline const char *dnn__cblas_multiply_own(dnn__cblas_syrk job) {
    const bool reads_a = job.k && job.alpha != 0;
    if (!job.n || (!reads_a && job.beta == 1))
        return NULL;
    const size_t lines = job.transposed ? job.k : job.n;
    const size_t length = job.transposed ? job.n : job.k;
    if (!dnn__cblas_fits(lines, length, job.lda))
        return "lda";
    if (!dnn__cblas_fits(job.n, job.n, job.ldc))
        return "ldc";
    if (reads_a && !job.a)
        return "a";
    if (!job.c)
        return "c";
    void *copy = NULL;
    if (reads_a && job.c == job.a) {
        const size_t floats = dnn__matrix_extent(lines, length, job.lda);
        copy = dnn__cblas_beside_openblas() ? dnn__cblas_duplicate(job.a, floats) : NULL;
        if (!copy)
            return "c";
        job.a = (const float *)copy;
    }
    dnn__cblas_run(dnn__cblas_run_syrk, &job, dnn__cblas_syrk_work(&job));
    dnn__cblas_release(copy);
    return NULL;
}

DNN__CBLAS_API void cblas_ssyrk(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, CBLAS_TRANSPOSE trans, int n,
                                int k, float alpha, const float *a, int lda, float beta, float *c,
                                int ldc) {
    dnn__cblas_syrk job = {.upper = (uplo == CblasUpper) == (layout == CblasRowMajor),
                           .transposed = !dnn__cblas_by_rows((int)layout, (int)trans),
                           .n = (size_t)n,
                           .k = (size_t)k,
                           .lda = (size_t)lda,
                           .ldc = (size_t)ldc,
                           .a = a,
                           .alpha = alpha,
                           .beta = beta};
    job.c = c;
    const char *fault = dnn__cblas_check_syrk((int)layout, (int)uplo, (int)trans, n, k, lda, ldc);
    fault = fault ? fault : dnn__cblas_multiply_own(job);
    if (fault)
        dnn__cblas_report("cblas_ssyrk", "layout uplo trans n k alpha a lda beta c ldc", fault);
}

/* ---- Packed operands ----------------------------------------------------------------------------
 *
 * Either operand becomes a blob whose columns run along K. The one that ends up on the right of the
 * row-major product gets this build's panels. The one on the left gets panels of one column, which
 * are the rows of a plain matrix, since that is how the kernels read it. */

typedef struct dnn__cblas_source {
    dnn__view columns;
    float alpha;
} dnn__cblas_source;

static inline void dnn__cblas_fill_scaled(const void *arg, const dnn__blob_piece *piece) {
    const dnn__cblas_source *source = (const dnn__cblas_source *)arg;
    const size_t k = source->columns.rows;
    const size_t panel = piece->blob->panel;
    float *to =
        (float *)(void *)(piece->packed + dnn__blob_offset(piece->blob, 0, 0, 0, piece->col));
    if (source->alpha == 0) {
        memset(to, 0, dnn__round_up(piece->cols, panel) * k * sizeof(float));
        return;
    }
    const dnn__view part = dnn__view_part(&source->columns, 0, piece->col, k, piece->cols);
    if (panel == 1) {
        const dnn__view rows = dnn__view_transposed(&part);
        dnn__read_view(to, k, &rows);
        dnn__scale_output(1, piece->cols * k, source->alpha, to, 0);
        return;
    }
    dnn__blob_fill(piece, 0, 0, piece->col, &part, dnn__gemm_f32.pack_natively);
    for (size_t j = 0; j < piece->cols; j += panel)
        dnn__scale_output(k, dnn__min(panel, piece->cols - j), source->alpha, to + j * k, panel);
}

/* dnn_gemm_pack_f32, with alpha. */
static inline const char *dnn__cblas_pack(const dnn_gemm_desc *desc, bool on_the_right, float alpha,
                                          const float *src, float *dest) {
    const dnn_layout plain = {1, 1};
    const dnn_layout *layout = on_the_right ? NULL : &plain;
    size_t size;
    dnn__blob blob = dnn__blob_of(DNN__BLOB_MATRIX, DNN_F32, desc->n, desc->k);
    if (dnn_gemm_pack_size_f32(desc, layout, &size) != DNN_OK ||
        dnn__blob_lay_out(&blob, layout) != DNN_OK)
        return "ld";
    if (desc->n && desc->k && alpha != 0 && !src)
        return "src";
    if (dnn__check_blob_buffer(dest, size, size) != DNN_OK || dest == src)
        return "dest";
    const size_t line_bytes = desc->ldb * sizeof(float);
    const dnn__cblas_source source = {{&dnn__f32_codec, (char *)src, desc->k, desc->n,
                                       desc->trans_b ? sizeof(float) : line_bytes,
                                       desc->trans_b ? line_bytes : sizeof(float)},
                                      alpha};
    dnn_ctx room;
    const dnn_ctx *ctx = dnn__cblas_ctx(size / sizeof(float) / dnn__lanes(), &room);
    dnn__blob_pack(ctx, &blob, dest, dnn__cblas_fill_scaled, &source);
    dnn__blob_seal(&blob, dest);
    return NULL;
}

static inline const char *dnn__cblas_check_identifier(int identifier) {
    return identifier == CblasAMatrix || identifier == CblasBMatrix ? NULL : "identifier";
}

/* The layout is not known yet, so this is the size in panels, which is the larger. */
DNN__CBLAS_API size_t cblas_sgemm_pack_get_size(CBLAS_IDENTIFIER identifier, int m, int n, int k) {
    const dnn_layout panels = dnn_layout_native(DNN_F32);
    const dnn_gemm_desc desc = {.n = (size_t)(identifier == CblasAMatrix ? m : n), .k = (size_t)k};
    size_t size = 0;
    const char *fault = dnn__cblas_check_identifier((int)identifier);
    fault = fault ? fault : dnn__cblas_check_sizes(m, n, k);
    if (fault || dnn_gemm_pack_size_f32(&desc, &panels, &size) != DNN_OK)
        dnn__cblas_report("cblas_sgemm_pack_get_size", "identifier m n k", fault ? fault : "k");
    return size;
}

static inline const char *dnn__cblas_check_pack(int layout, int identifier, int trans, int m, int n,
                                                int k, int ld) {
    const char *size = dnn__cblas_check_sizes(m, n, k);
    const bool is_a = identifier == CblasAMatrix;
    if (!dnn__cblas_is_layout(layout))
        return "layout";
    if (dnn__cblas_check_identifier(identifier))
        return "identifier";
    if (!dnn__cblas_is_trans(trans))
        return "trans";
    if (size)
        return size;
    return dnn__cblas_is_ld(layout, trans, is_a ? m : k, is_a ? k : n, ld) ? NULL : "ld";
}

DNN__CBLAS_API void cblas_sgemm_pack(CBLAS_LAYOUT layout, CBLAS_IDENTIFIER identifier,
                                     CBLAS_TRANSPOSE trans, int m, int n, int k, float alpha,
                                     const float *src, int ld, float *dest) {
    const bool is_a = identifier == CblasAMatrix;
    const bool along_k = dnn__cblas_by_rows((int)layout, (int)trans) == is_a;
    const dnn_gemm_desc desc = {.trans_b = along_k ? DNN_TRANS : DNN_NO_TRANS,
                                .n = (size_t)(is_a ? m : n),
                                .k = (size_t)k,
                                .ldb = (size_t)ld};
    const char *fault =
        dnn__cblas_check_pack((int)layout, (int)identifier, (int)trans, m, n, k, ld);
    if (!fault)
        fault = dnn__cblas_pack(&desc, is_a == (layout == CblasColMajor), alpha, src, dest);
    if (fault)
        dnn__cblas_report("cblas_sgemm_pack", "layout identifier trans m n k alpha src ld dest",
                          fault);
}

/* Opens an input that claims to be packed, if it is a blob of this shape. */
static inline bool dnn__cblas_open(dnn__blob *blob, const void *data, int64_t columns, int64_t k,
                                   bool on_the_right) {
    if (dnn__blob_open(blob, data, SIZE_MAX, DNN__BIT(DNN__BLOB_MATRIX)) != DNN_OK)
        return false;
    return blob->type == DNN_F32 && blob->n == (uint64_t)columns && blob->k == (uint64_t)k &&
           (on_the_right || (blob->panel == 1 && blob->k_group == 1));
}

static inline dnn_status dnn__cblas_packed(const dnn_ctx *ctx, const void *job) {
    const dnn__cblas_gemm *g = (const dnn__cblas_gemm *)job;
    return dnn_gemm_packed_f32(ctx, &g->desc, 1, (const float *)g->a, g->b, SIZE_MAX, g->beta,
                               (float *)g->c);
}

static inline const char *dnn__cblas_compute(const dnn__cblas_args *x) {
    const bool same = x->layout == CblasRowMajor;
    const char *fault = dnn__cblas_check(x, true);
    if (fault)
        return fault;
    dnn__blob a, b;
    if (x->a.trans == CblasPacked && !dnn__cblas_open(&a, x->a.data, x->m, x->k, !same))
        return "a";
    if (x->b.trans == CblasPacked && !dnn__cblas_open(&b, x->b.data, x->n, x->k, same))
        return "b";
    dnn__cblas_gemm g = dnn__cblas_to_row_major(x);
    if ((same ? x->a.trans : x->b.trans) == CblasPacked) {
        if (g.a == g.c)
            return "c";
        g.a = dnn__blob_panels(same ? &a : &b, g.a, 0, 0).data;
        g.desc.trans_a = DNN_NO_TRANS;
        g.desc.lda = g.desc.k;
    }
    const bool in_panels = (same ? x->b.trans : x->a.trans) == CblasPacked;
    dnn_status status = dnn__cblas_run(in_panels ? dnn__cblas_packed : dnn__cblas_f32, &g,
                                       dnn__cblas_work(&g.desc));
    return status == DNN_OK ? NULL : dnn__cblas_blame(status, x->layout);
}

DNN__CBLAS_API void cblas_sgemm_compute(CBLAS_LAYOUT layout, int transa, int transb, int m, int n,
                                        int k, const float *a, int lda, const float *b, int ldb,
                                        float beta, float *c, int ldc) {
    const dnn__cblas_args x =
        dnn__cblas_args_of((int)layout, transa, transb, m, n, k, 1, a, lda, b, ldb, beta, c, ldc);
    const char *fault = dnn__cblas_compute(&x);
    if (fault)
        dnn__cblas_report("cblas_sgemm_compute",
                          "layout transa transb m n k a lda b ldb beta c ldc", fault);
}

/* ---- int8 ------------------------------------------------------------------------------------ */

static inline dnn_status dnn__cblas_s8(const dnn_ctx *ctx, const void *job) {
    const dnn__cblas_gemm *g = (const dnn__cblas_gemm *)job;
    return dnn__cblas_run_ints(ctx, g->desc, (const dnn__cblas_ints *)g->more, g->a, g->b, g->c);
}

static inline dnnl_status_t dnn__cblas_multiply_ints(const dnn__cblas_args *x, dnn_type a_type,
                                                     int32_t ao, int32_t bo, char offsetc,
                                                     const int32_t *co) {
    const dnn__cblas_ints ints = {.a_type = a_type,
                                  .a_zero_point = ao,
                                  .b_zero_point = bo,
                                  .alpha = x->alpha,
                                  .beta = x->beta,
                                  .offsets = co,
                                  .row_step = offsetc == 'C' || offsetc == 'c',
                                  .col_step = offsetc == 'R' || offsetc == 'r'};
    const bool known = ints.row_step || ints.col_step || offsetc == 'F' || offsetc == 'f';
    bool refused = !known || !co || dnn__cblas_onednn_refuses(x) ||
                   dnn__cblas_multiply(dnn__cblas_s8, x, &ints);
    return refused ? dnnl_invalid_arguments : dnnl_success;
}

DNN__CBLAS_API dnnl_status_t dnnl_gemm_u8s8s32(char transa, char transb, char offsetc, dnnl_dim_t m,
                                               dnnl_dim_t n, dnnl_dim_t k, float alpha,
                                               const uint8_t *a, dnnl_dim_t lda, uint8_t ao,
                                               const int8_t *b, dnnl_dim_t ldb, int8_t bo,
                                               float beta, int32_t *c, dnnl_dim_t ldc,
                                               const int32_t *co) {
    const dnn__cblas_args x = dnn__cblas_args_of(CblasRowMajor, dnn__cblas_trans_of(transa, false),
                                                 dnn__cblas_trans_of(transb, false), m, n, k, alpha,
                                                 a, lda, b, ldb, beta, c, ldc);
    return dnn__cblas_multiply_ints(&x, DNN_U8, ao, bo, offsetc, co);
}

DNN__CBLAS_API dnnl_status_t dnnl_gemm_s8s8s32(char transa, char transb, char offsetc, dnnl_dim_t m,
                                               dnnl_dim_t n, dnnl_dim_t k, float alpha,
                                               const int8_t *a, dnnl_dim_t lda, int8_t ao,
                                               const int8_t *b, dnnl_dim_t ldb, int8_t bo,
                                               float beta, int32_t *c, dnnl_dim_t ldc,
                                               const int32_t *co) {
    const dnn__cblas_args x = dnn__cblas_args_of(CblasRowMajor, dnn__cblas_trans_of(transa, false),
                                                 dnn__cblas_trans_of(transb, false), m, n, k, alpha,
                                                 a, lda, b, ldb, beta, c, ldc);
    return dnn__cblas_multiply_ints(&x, DNN_S8, ao, bo, offsetc, co);
}

#endif /* DNN_IMPLEMENTATION */
