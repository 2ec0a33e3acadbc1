/* All that a program adds to call dnn_sgemm; scripts/code_size.sh weighs it. */
#define DNN_STATIC
#include "dnn_gemm.h"

/* Every argument comes from outside, so the compiler can drop no path. */
dnn_status only_sgemm(const dnn_ctx *ctx, const dnn_gemm_desc *d, float alpha, const float *a,
                      const float *b, float beta, float *c) {
    return dnn_sgemm(ctx, d->trans_a, d->trans_b, d->m, d->n, d->k, alpha, a, d->lda, b, d->ldb,
                     beta, c, d->ldc);
}
