/* The GEMM that flash.sh weighs. Every argument comes from outside, so no path can be dropped. */
#define DNN_STATIC
#include "dnn_gemm.h"

dnn_status gemm_both_ways(const dnn_ctx *ctx, dnn_gemm_desc d, float alpha, const float *a,
                          const float *b, const void *packed, size_t packed_size, const float *bias,
                          float beta, float *c) {
    if (!packed)
        return dnn_sgemm(ctx, d.trans_a, d.trans_b, d.m, d.n, d.k, alpha, a, d.lda, b, d.ldb, beta,
                         c, d.ldc);
    dnn_post_op post[] = {dnn_post_bias(bias), dnn_post_relu()};
    d.post_ops = post;
    d.post_op_count = 2;
    return dnn_gemm_packed_f32(ctx, &d, alpha, a, packed, packed_size, beta, c);
}
