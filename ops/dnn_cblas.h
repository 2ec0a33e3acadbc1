/* dnn_cblas.h: the GEMM calls of CBLAS, MKL and oneDNN, under their own names. Needs
 * dnn_cblas_kernels.h beside it. Include it in place of cblas.h, mkl.h or dnnl.h; or keep those,
 * and link or preload the library that `make cblas` builds (docs/cblas.md).
 *
 *     #define DNN_IMPLEMENTATION            // in one file of the program
 *     #include "ops/dnn_cblas.h"
 *
 *     cblas_sgemm(CblasColMajor, CblasNoTrans, CblasTrans, m, n, k, 1, a, m, b, n, 0, c, m);
 *
 *   - These calls take no context, so they share one pool, which the first large call starts. Its
 *     size is DNN_NUM_THREADS, else OMP_NUM_THREADS, else the usable cores. Any thread may call,
 *     and a forked child starts a pool of its own. Threads never change the bits of a result.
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
    CblasConjTrans = 113
} CBLAS_TRANSPOSE;

typedef enum CBLAS_UPLO { CblasUpper = 121, CblasLower = 122 } CBLAS_UPLO;

/* C = alpha * op(A) * op(B) + beta * C, where C is m x n and the product is k deep. */
DNN__CBLAS_API void cblas_sgemm(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE transa, CBLAS_TRANSPOSE transb,
                                int m, int n, int k, float alpha, const float *a, int lda,
                                const float *b, int ldb, float beta, float *c, int ldc);

/* The same for Fortran: column-major, with 'N', 'T' or 'C' in either case. */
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

#include "dnn_cblas_kernels.h"
#include <stdio.h>
#include <stdlib.h>

#if defined(__cplusplus) && defined(__GNUC__)
#pragma GCC system_header /* C's designated initialisers are an extension to C++ */
#endif

/* ---- The shared pool ----------------------------------------------------------------------------
 *
 * No caller ever waits for it, so there is no lock for a fork to leave locked: while one thread
 * starts the pool, the others work alone. */
#if !defined(DNN_NO_THREADS) && !defined(DNN_NO_MALLOC)
enum { DNN__CBLAS_STOPPED, DNN__CBLAS_STARTING, DNN__CBLAS_STARTED };

static struct {
    int state, watches_forks;
    dnn_ctx ctx;
} dnn__cblas_pool;

/* The count in a variable, or the first of a list such as "4,2"; 0 if there is none to use. */
static inline size_t dnn__cblas_threads_in(const char *variable) {
    const char *text = getenv(variable);
    char *end;
    if (!text)
        return 0;
    long count = strtol(text, &end, 10);
    while (*end == ' ')
        end++;
    return (!*end || *end == ',') && count > 0 && count <= DNN_MAX_THREADS ? (size_t)count : 0;
}

/* The workers did not come along, and another thread may have been changing their pool. */
static inline void dnn__cblas_after_fork(void) {
    __atomic_store_n(&dnn__cblas_pool.state, DNN__CBLAS_STOPPED, __ATOMIC_RELAXED);
}

DNN__NOINLINE bool dnn__cblas_start_pool(void) {
    int stopped = DNN__CBLAS_STOPPED;
    /* First, so that no fork falls between. If several threads do it, no harm is done. */
    if (!__atomic_load_n(&dnn__cblas_pool.watches_forks, __ATOMIC_ACQUIRE) &&
        pthread_atfork(NULL, NULL, dnn__cblas_after_fork) == 0)
        __atomic_store_n(&dnn__cblas_pool.watches_forks, 1, __ATOMIC_RELEASE);
    if (!__atomic_compare_exchange_n(&dnn__cblas_pool.state, &stopped, DNN__CBLAS_STARTING, false,
                                     __ATOMIC_ACQUIRE, __ATOMIC_ACQUIRE))
        return false;
    const dnn_ctx wanted = {.threads = dnn__or_default(dnn__cblas_threads_in("DNN_NUM_THREADS"),
                                                       dnn__cblas_threads_in("OMP_NUM_THREADS"))};
    dnn__cblas_pool.ctx = wanted;
    bool started = dnn_ctx_init(&dnn__cblas_pool.ctx) == DNN_OK;
    __atomic_store_n(&dnn__cblas_pool.state, started ? DNN__CBLAS_STARTED : DNN__CBLAS_STOPPED,
                     __ATOMIC_RELEASE);
    return started;
}
#endif

/* The context for work of so many vector operations. Never NULL. */
DNN__INLINE const dnn_ctx *dnn__cblas_ctx(size_t work) {
    static const dnn_ctx alone = {0};
#if !defined(DNN_NO_THREADS) && !defined(DNN_NO_MALLOC)
    if (work >= 16384 &&
        (__atomic_load_n(&dnn__cblas_pool.state, __ATOMIC_ACQUIRE) == DNN__CBLAS_STARTED ||
         dnn__cblas_start_pool()))
        return &dnn__cblas_pool.ctx;
#endif
    (void)work;
    return &alone;
}

typedef dnn_status dnn__cblas_fn(const dnn_ctx *ctx, const void *job);

DNN__NOINLINE dnn_status dnn__cblas_on_stack(dnn__cblas_fn *run, const void *job) {
    float workspace[DNN__VECTOR_BYTES > 4 ? 4096 : 1024];
    const dnn_ctx ctx = {.workspace = workspace, .workspace_size = sizeof workspace};
    return run(&ctx, job);
}

/* BLAS has no way to say that memory ran out. A call that lacked it has written nothing, so it can
 * run again. */
DNN__INLINE dnn_status dnn__cblas_run(dnn__cblas_fn *run, const void *job, size_t work) {
    dnn_status status = run(dnn__cblas_ctx(work), job);
    bool lacked = status == DNN_ERR_NO_MEMORY || status == DNN_ERR_WORKSPACE;
    return lacked ? dnn__cblas_on_stack(run, job) : status;
}

/* ---- Reporting errors ---------------------------------------------------------------------------
 *
 * A check gives the name of the first argument at fault, or NULL. Its place among the routine's
 * arguments is the number that BLAS reports. */
#define DNN__CBLAS_GEMM_ARGUMENTS "transa transb m n k alpha a lda b ldb beta c ldc"

#if defined(__GNUC__) && defined(__ELF__)
/* Their addresses are NULL unless the program, or a library of it, defines them. */
static void dnn__cblas_mkl_handler(const char *routine, const int *position, int length)
    __attribute__((weakref("xerbla")));
static void dnn__cblas_c_handler(int position, const char *routine, const char *format, ...)
    __attribute__((weakref("cblas_xerbla")));
static void dnn__cblas_fortran_handler(const char *routine, const int *position, size_t length)
    __attribute__((weakref("xerbla_")));
static int dnn__cblas_row_major_flag __attribute__((weakref("RowMajorStrg")));

/* MKL's handler comes before CBLAS's, since MKL has a cblas_xerbla that takes other arguments. */
static inline bool dnn__cblas_call_handler(const char *routine, int position) {
    const bool from_c = strncmp(routine, "cblas_", 6) == 0;
    if (dnn__cblas_mkl_handler && (from_c || !dnn__cblas_fortran_handler)) {
        dnn__cblas_mkl_handler(routine, &position, (int)strlen(routine));
    } else if (dnn__cblas_c_handler && from_c) {
        if (&dnn__cblas_row_major_flag) /* set, it has Netlib's handler swap m with n, and so on */
            dnn__cblas_row_major_flag = 0;
        dnn__cblas_c_handler(position, routine, "");
    } else if (dnn__cblas_fortran_handler) {
        dnn__cblas_fortran_handler(routine, &position, strlen(routine));
    } else {
        return false;
    }
    return true;
}
#else
static inline bool dnn__cblas_call_handler(const char *routine, int position) {
    return (void)routine, (void)position, false;
}
#endif

DNN__NOINLINE void dnn__cblas_report(const char *routine, const char *arguments,
                                     const char *fault) {
    const size_t length = strlen(fault);
    int position = 1;
    for (const char *at = arguments; *at; position += *at++ == ' ')
        if ((at == arguments || at[-1] == ' ') && strncmp(at, fault, length) == 0 &&
            (at[length] == ' ' || !at[length]))
            break;
    if (!dnn__cblas_call_handler(routine, position))
        fprintf(stderr, "%s: argument %d (%s) is invalid\n", routine, position, fault);
}

/* ---- GEMM as the caller gave it, and as the library takes it --------------------------------- */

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
    return trans >= CblasNoTrans && trans <= CblasConjTrans;
}

DNN__INLINE bool dnn__cblas_is_size(int64_t size) {
    return size >= 0 && (uint64_t)size <= (size_t)PTRDIFF_MAX;
}

/* Whether the rows of op(X) are its stored lines. */
DNN__INLINE bool dnn__cblas_by_rows(int layout, int trans) {
    return (layout == CblasRowMajor) == (trans == CblasNoTrans);
}

/* For an op(X) of rows x cols. Even an empty matrix needs 1. */
DNN__INLINE bool dnn__cblas_is_ld(int layout, int trans, int64_t rows, int64_t cols, int64_t ld) {
    return ld >= 1 && dnn__cblas_is_size(ld) &&
           ld >= (dnn__cblas_by_rows(layout, trans) ? cols : rows);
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
    const dnn__cblas_input left = same ? x->a : x->b, right = same ? x->b : x->a;
    const dnn__cblas_gemm g = {{left.trans == CblasNoTrans ? DNN_NO_TRANS : DNN_TRANS,
                                right.trans == CblasNoTrans ? DNN_NO_TRANS : DNN_TRANS,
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

/* About what dnn__gemm_threads counts. */
DNN__INLINE size_t dnn__cblas_work(const dnn_gemm_desc *d) {
    return dnn__size_mul(dnn__size_mul(d->m + 2, d->n / dnn__lanes() + 1), d->k + 4);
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
    bool conjugate = takes_conjugate && (letter == 'C' || letter == 'c');
    return letter == 'T' || letter == 't' || conjugate ? CblasTrans : 0;
}

/* ---- GEMM in floats -------------------------------------------------------------------------- */

static inline dnn_status dnn__cblas_f32(const dnn_ctx *ctx, const void *job) {
    const dnn__cblas_gemm *g = (const dnn__cblas_gemm *)job;
    return dnn__cblas_run_f32(ctx, &g->desc, g->alpha, (const float *)g->a, (const float *)g->b,
                              g->beta, (float *)g->c);
}

DNN__NOINLINE const char *dnn__cblas_multiply_in_full(dnn__cblas_args x) {
    return dnn__cblas_multiply(dnn__cblas_f32, &x, NULL);
}

/* The smallest products take dnn_sgemm's short way, whose test also proves them valid. */
DNN__INLINE const char *dnn__cblas_multiply_f32(dnn__cblas_args x) {
    const dnn__cblas_gemm g = dnn__cblas_to_row_major(&x);
    const uint64_t all = (uint64_t)(x.m | x.n | x.k | x.a.ld | x.b.ld | x.ldc);
    if (all < 4096 && dnn__cblas_is_layout(x.layout) && g.a && g.b && g.c && g.a != g.c &&
        g.b != g.c && g.alpha != 0 && dnn__goes_straight(NULL, &g.desc) &&
        g.desc.m * g.desc.n * g.desc.k < 32768 * dnn__lanes()) {
        dnn__multiply_straight(&g.desc, g.alpha, (const float *)g.a, (const float *)g.b, g.beta,
                               (float *)g.c);
        return NULL;
    }
    return dnn__cblas_multiply_in_full(x);
}

DNN__CBLAS_API void cblas_sgemm(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE transa, CBLAS_TRANSPOSE transb,
                                int m, int n, int k, float alpha, const float *a, int lda,
                                const float *b, int ldb, float beta, float *c, int ldc) {
    const dnn__cblas_args x = dnn__cblas_args_of((int)layout, (int)transa, (int)transb, m, n, k,
                                                 alpha, a, lda, b, ldb, beta, c, ldc);
    const char *fault = dnn__cblas_multiply_f32(x);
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
    const char *fault = dnn__cblas_multiply_f32(x);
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
    bool refused = !a || !b || !c || dnn__cblas_multiply_f32(x);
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

DNN__CBLAS_API void cblas_sgemm_batch_strided(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE transa,
                                              CBLAS_TRANSPOSE transb, int m, int n, int k,
                                              float alpha, const float *a, int lda, int stridea,
                                              const float *b, int ldb, int strideb, float beta,
                                              float *c, int ldc, int stridec, int batch_size) {
    const dnn__cblas_args x = dnn__cblas_args_of((int)layout, (int)transa, (int)transb, m, n, k,
                                                 alpha, a, lda, b, ldb, beta, c, ldc);
    const char *fault = dnn__cblas_multiply_batch(&x, stridea, strideb, stridec, batch_size);
    if (fault)
        dnn__cblas_report("cblas_sgemm_batch_strided",
                          "layout transa transb m n k alpha a lda stridea b ldb strideb beta c ldc "
                          "stridec batch_size",
                          fault);
}

/* ---- A matrix by a vector, and by its own transpose ------------------------------------------ */

DNN__INLINE bool dnn__cblas_fits(size_t lines, size_t length, size_t ld) {
    return dnn__addressable(dnn__span(lines, length, ld), sizeof(float));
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
    if (!dnn__cblas_is_ld(layout, CblasNoTrans, m, n, lda))
        return "lda";
    if (!incx)
        return "incx";
    return incy ? NULL : "incy";
}

DNN__INLINE const char *dnn__cblas_multiply_vector(dnn__cblas_gemv *job) {
    if (!job->outputs || !job->depth || (job->alpha == 0 && job->beta == 1))
        return NULL;
    if (!dnn__cblas_fits(job->trans ? job->depth : job->outputs,
                         job->trans ? job->outputs : job->depth, job->lda))
        return "lda";
    if (!dnn__cblas_fits(job->depth, 1, dnn__cblas_distance(job->x_step)))
        return "incx";
    if (!dnn__cblas_fits(job->outputs, 1, dnn__cblas_distance(job->y_step)))
        return "incy";
    if (job->alpha == 0)
        job->depth = 0;
    else if (!job->a || !job->x)
        return job->a ? "x" : "a";
    else
        job->x += dnn__cblas_start(job->depth, job->x_step);
    if (!job->y)
        return "y";
    job->y += dnn__cblas_start(job->outputs, job->y_step);
    dnn__cblas_run_gemv(dnn__cblas_ctx(dnn__cblas_gemv_work(job)), job);
    return NULL;
}

DNN__CBLAS_API void cblas_sgemv(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans, int m, int n,
                                float alpha, const float *a, int lda, const float *x, int incx,
                                float beta, float *y, int incy) {
    dnn__cblas_gemv job = {.trans = !dnn__cblas_by_rows((int)layout, (int)trans),
                           .outputs = (size_t)(trans == CblasNoTrans ? m : n),
                           .depth = (size_t)(trans == CblasNoTrans ? n : m),
                           .lda = (size_t)lda};
    job.a = a, job.x = x, job.y = y, job.x_step = incx, job.y_step = incy;
    job.alpha = alpha, job.beta = beta;
    const char *fault = dnn__cblas_check_gemv((int)layout, (int)trans, m, n, lda, incx, incy);
    fault = fault ? fault : dnn__cblas_multiply_vector(&job);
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
    if (!dnn__cblas_is_ld(layout, trans, n, k, lda))
        return "lda";
    return dnn__cblas_is_ld(layout, CblasNoTrans, n, n, ldc) ? NULL : "ldc";
}

static inline const char *dnn__cblas_multiply_own(const dnn__cblas_syrk *job) {
    const bool reads_a = job->k && job->alpha != 0;
    if (!job->n)
        return NULL;
    if (!dnn__cblas_fits(job->trans ? job->k : job->n, job->trans ? job->n : job->k, job->lda))
        return "lda";
    if (!dnn__cblas_fits(job->n, job->n, job->ldc))
        return "ldc";
    if (reads_a && !job->a)
        return "a";
    if (!job->c || (reads_a && job->c == job->a))
        return "c";
    dnn__cblas_run(dnn__cblas_run_syrk, job, dnn__cblas_syrk_work(job));
    return NULL;
}

DNN__CBLAS_API void cblas_ssyrk(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, CBLAS_TRANSPOSE trans, int n,
                                int k, float alpha, const float *a, int lda, float beta, float *c,
                                int ldc) {
    dnn__cblas_syrk job = {.upper = (uplo == CblasUpper) == (layout == CblasRowMajor),
                           .trans = !dnn__cblas_by_rows((int)layout, (int)trans)};
    job.n = (size_t)n, job.k = (size_t)k, job.lda = (size_t)lda, job.ldc = (size_t)ldc;
    job.a = a, job.c = c, job.alpha = alpha, job.beta = beta;
    const char *fault = dnn__cblas_check_syrk((int)layout, (int)uplo, (int)trans, n, k, lda, ldc);
    fault = fault ? fault : dnn__cblas_multiply_own(&job);
    if (fault)
        dnn__cblas_report("cblas_ssyrk", "layout uplo trans n k alpha a lda beta c ldc", fault);
}

/* ---- Packed operands ----------------------------------------------------------------------------
 *
 * Either operand becomes a blob whose columns run along K. The one that ends up on the right of the
 * row-major product gets this build's panels. The one on the left gets panels of one column, which
 * are the rows of a plain matrix, since that is how the kernels read it. */

typedef struct dnn__cblas_packing {
    dnn__pack_job job;
    float alpha;
} dnn__cblas_packing;

static inline void dnn__cblas_pack_piece(const void *arg, size_t thread, size_t piece) {
    const dnn__cblas_packing *work = (const dnn__cblas_packing *)arg;
    const dnn__pack_job *job = &work->job;
    const size_t k = (size_t)job->header.k, panel = job->header.panel, first = piece * job->cols;
    const size_t cols = dnn__min(job->cols, (size_t)job->header.n - first);
    float *to = (float *)(void *)(job->packed + sizeof job->header) + first * k;
    if (work->alpha == 0) {
        memset(to, 0, dnn__round_up(cols, panel) * k * sizeof(float));
    } else if (panel == 1) {
        const dnn__operand turned = {
            .row_stride = job->b.col_stride, .col_stride = job->b.row_stride, .bytes = sizeof *to};
        const dnn__part rows = {&turned, job->source, first, 0, cols, k};
        dnn__pack_rows(to, k, &rows);
        dnn__scale_output(1, cols * k, work->alpha, to, 0);
    } else {
        dnn__pack_piece(job, thread, piece);
        for (size_t j = 0; j < cols; j += panel)
            dnn__scale_output(k, dnn__min(panel, cols - j), work->alpha, to + j * k, panel);
    }
}

/* dnn_gemm_pack_f32, with alpha. */
static inline const char *dnn__cblas_pack(const dnn_gemm_desc *desc, bool on_the_right, float alpha,
                                          const float *src, float *dest) {
    const dnn_layout plain = {1, 1};
    const bool any = desc->n && desc->k;
    dnn__cblas_packing work = {.alpha = alpha};
    dnn__pack_job *job = &work.job;
    if (dnn__describe_pack(DNN_F32, desc, on_the_right ? NULL : &plain, job) != DNN_OK)
        return "ld";
    if (any && alpha != 0 && !src)
        return "src";
    if (dnn__check_blob_buffer(dest, 0, 0) != DNN_OK || dest == src)
        return "dest";
    const size_t size = (size_t)job->header.size, vectors = size / DNN__VECTOR_BYTES;
    const dnn_ctx *ctx = dnn__cblas_ctx(vectors);
    job->source = (const char *)src, job->packed = (char *)dest;
    job->pack_natively = dnn__pack_panels, job->cols = dnn__round_up(128, job->header.panel);
    memset(job->packed + size - DNN__LINE_BYTES, 0, DNN__LINE_BYTES); /* the final padding */
    dnn__parallel(ctx, dnn__threads_for(ctx, vectors), any ? dnn__divide_up(desc->n, job->cols) : 0,
                  dnn__cblas_pack_piece, &work);
    dnn__seal(dest, &job->header);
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

/* Whether an input that claims to be packed is a blob of this shape. One that is no blob at all may
 * be shorter than a header, so its first word is tried first. */
static inline bool dnn__cblas_holds(const dnn__cblas_input *x, int64_t columns, int64_t k,
                                    bool on_the_right) {
    dnn__header header;
    if (x->trans != CblasPacked)
        return true;
    return x->data && (uint32_t)dnn__word(x->data) == DNN__PACKED_MAGIC &&
           dnn__read_header(x->data, SIZE_MAX, &header) == DNN_OK && header.type == DNN_F32 &&
           header.n == (uint64_t)columns && header.k == (uint64_t)k &&
           (on_the_right || (header.panel == 1 && header.k_group == 1));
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
    if (!dnn__cblas_holds(&x->a, x->m, x->k, !same))
        return "a";
    if (!dnn__cblas_holds(&x->b, x->n, x->k, same))
        return "b";
    dnn__cblas_gemm g = dnn__cblas_to_row_major(x);
    if ((same ? x->a.trans : x->b.trans) == CblasPacked) {
        if (g.a == g.c)
            return "c";
        g.a = (const char *)g.a + sizeof(dnn__header);
        g.desc.trans_a = DNN_NO_TRANS, g.desc.lda = g.desc.k;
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

typedef struct dnn__cblas_ints {
    dnn_type a_type;
    dnn__cblas_scaling how;
} dnn__cblas_ints;

static inline dnn_status dnn__cblas_s8(const dnn_ctx *ctx, const void *job) {
    const dnn__cblas_gemm *g = (const dnn__cblas_gemm *)job;
    const dnn__cblas_ints *ints = (const dnn__cblas_ints *)g->more;
    dnn_gemm_desc desc = g->desc;
    desc.a_type = ints->a_type, desc.c_type = DNN_S32;
    return dnn__cblas_run_ints(ctx, &desc, &ints->how, g->a, g->b, g->c);
}

static inline dnnl_status_t dnn__cblas_multiply_ints(const dnn__cblas_args *x, dnn_type a_type,
                                                     int32_t ao, int32_t bo, char offsetc,
                                                     const int32_t *co) {
    dnn__cblas_ints ints = {a_type, {.alpha = x->alpha, .beta = x->beta, .offsets = co}};
    ints.how.quant.a_zero_point = ao, ints.how.quant.b_zero_point = bo;
    ints.how.row_step = offsetc == 'C' || offsetc == 'c';
    ints.how.col_step = offsetc == 'R' || offsetc == 'r';
    bool known = ints.how.row_step || ints.how.col_step || offsetc == 'F' || offsetc == 'f';
    bool refused = !known || !x->a.data || !x->b.data || !x->c || !co ||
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
