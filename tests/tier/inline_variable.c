/* Compiled at -O0: with no size known, an optimiser would take half a minute over every kernel. */
#include "tier/inline_gemm.h"

void variable_inline_gemm(const dnn_gemm_desc *desc, float alpha, const float *a, const float *b,
                          float beta, float *c) {
    dnn_sgemm_inline(desc->trans_a, desc->trans_b, desc->m, desc->n, desc->k, alpha, a, desc->lda,
                     b, desc->ldb, beta, c, desc->ldc);
}
