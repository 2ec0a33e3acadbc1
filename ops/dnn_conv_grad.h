/* dnn_conv_grad.h: gradients of convolution, deconvolution and inner product. */
#ifndef DNN_CONV_GRAD_H
#define DNN_CONV_GRAD_H

#include "../dnn_conv.h"

#ifdef __cplusplus
extern "C" {
#endif

/* desc is the forward call's, and its post-ops are not read. dx is laid out and typed as x, dy as
 * y, and dweights is in desc->weight_order. */

/* The convolution that takes dy to dx with the same weights, for those who would pack them once. */
DNN__API dnn_status dnn_conv_adjoint(const dnn_conv_desc *desc, dnn_conv_desc *adjoint);

DNN__API dnn_status dnn_conv_grad_x_f32(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                        const float *dy, const float *weights, float *dx);
/* dweights = gradient + beta * dweights, and so for dbias. Either may be NULL. */
DNN__API dnn_status dnn_conv_grad_weights_f32(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                              const float *x, const float *dy, float beta,
                                              float *dweights, float *dbias);
DNN__API dnn_status dnn_conv_grad_workspace_size_f32(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                                     size_t *size);

/* dweights is of dweights_type, bf16 or f32; dbias is always f32. */
DNN__API dnn_status dnn_conv_grad_x_bf16(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                         const void *dy, const dnn_bf16 *weights, void *dx);
DNN__API dnn_status dnn_conv_grad_weights_bf16(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                               const void *x, const void *dy, float beta,
                                               dnn_type dweights_type, void *dweights,
                                               float *dbias);
DNN__API dnn_status dnn_conv_grad_workspace_size_bf16(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                                      size_t *size);

/* Inner product: C = op(A) * op(B) + bias, as the forward desc has it. da is stored as a, db as b.
 */
DNN__API dnn_status dnn_gemm_grad_a_f32(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                        const float *dc, const float *b, float *da);
DNN__API dnn_status dnn_gemm_grad_b_f32(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                        const float *a, const float *dc, float beta, float *db,
                                        float *dbias);
DNN__API dnn_status dnn_gemm_grad_a_bf16(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                         const void *dc, const dnn_bf16 *b, void *da);
DNN__API dnn_status dnn_gemm_grad_b_bf16(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                         const void *a, const void *dc, float beta,
                                         dnn_type db_type, void *db, float *dbias);

#ifdef __cplusplus
}
#endif

#endif /* DNN_CONV_GRAD_H */
