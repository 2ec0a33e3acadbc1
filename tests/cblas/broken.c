/* Preloaded in front of the library, this drops the last term of every long sum. A check that still
 * passes is not looking. */
#define _GNU_SOURCE
#include "ops/dnn_cblas.h"
#include <dlfcn.h>

#define NEXT(name) (__extension__(__typeof__(name) *) dlsym(RTLD_NEXT, #name))

static int shorten(int k) { return k > 16 ? k - 1 : k; }

void cblas_sgemm(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE transa, CBLAS_TRANSPOSE transb, int m, int n,
                 int k, float alpha, const float *a, int lda, const float *b, int ldb, float beta,
                 float *c, int ldc) {
    NEXT(cblas_sgemm)
    (layout, transa, transb, m, n, shorten(k), alpha, a, lda, b, ldb, beta, c, ldc);
}

void sgemm_(const char *transa, const char *transb, const int *m, const int *n, const int *k,
            const float *alpha, const float *a, const int *lda, const float *b, const int *ldb,
            const float *beta, float *c, const int *ldc) {
    const int fewer = shorten(*k);
    NEXT(sgemm_)(transa, transb, m, n, &fewer, alpha, a, lda, b, ldb, beta, c, ldc);
}

void cblas_sgemv(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans, int m, int n, float alpha,
                 const float *a, int lda, const float *x, int incx, float beta, float *y,
                 int incy) {
    NEXT(cblas_sgemv)(layout, trans, shorten(m), shorten(n), alpha, a, lda, x, incx, beta, y, incy);
}

void cblas_ssyrk(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, CBLAS_TRANSPOSE trans, int n, int k,
                 float alpha, const float *a, int lda, float beta, float *c, int ldc) {
    NEXT(cblas_ssyrk)(layout, uplo, trans, n, shorten(k), alpha, a, lda, beta, c, ldc);
}
