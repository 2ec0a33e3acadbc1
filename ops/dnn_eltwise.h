/* dnn_eltwise.h: element-wise functions, as post-ops and by themselves, and their gradients. Needs
 * dnn_tensor.h, whose rules it keeps.
 *
 *     #define DNN_IMPLEMENTATION            // in one file of the program
 *     #include "ops/dnn_eltwise.h"
 *
 *     dnn_post_op steps[] = {dnn_post_bias(bias), dnn_post_mish()};
 *     dnn_eltwise_desc layer = {.shape = {2, {rows, cols}}, .post_ops = steps, .post_op_count = 2};
 *     dnn_eltwise_f32(&ctx, &layer, x, y);  // y = mish(x + bias)
 *
 * docs/operators.md bounds the errors. MIT licence; see LICENSE. */
#ifndef DNN_ELTWISE_H
#define DNN_ELTWISE_H

#include "dnn_tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* More post-ops, beside those of dnn_gemm.h. Each replaces x as shown, and passes NaN on. */
DNN__API dnn_post_op dnn_post_abs(void);    /* |x| */
DNN__API dnn_post_op dnn_post_square(void); /* x * x */
DNN__API dnn_post_op dnn_post_sqrt(void);   /* sqrt(x) */
DNN__API dnn_post_op dnn_post_exp(void);    /* exp(x) */
DNN__API dnn_post_op dnn_post_log(void);    /* log(x) */
DNN__API dnn_post_op dnn_post_round(void);  /* the nearest integer, ties to even */
DNN__API dnn_post_op dnn_post_linear(float scale, float shift); /* scale * x + shift */
DNN__API dnn_post_op dnn_post_pow(float scale, float exponent); /* scale * pow(x, exponent) */
DNN__API dnn_post_op dnn_post_elu(float alpha);     /* x > 0 ? x : alpha * (exp(x) - 1) */
DNN__API dnn_post_op dnn_post_softplus(float beta); /* log(1 + exp(beta * x)) / beta */
DNN__API dnn_post_op dnn_post_swish(float beta);    /* x * sigmoid(beta * x) */
DNN__API dnn_post_op dnn_post_mish(void);           /* x * tanh(log(1 + exp(x))) */

/* slope * x + shift, held from 0 to 1; and x times that. PyTorch's take 1 / 6 and 1 / 2. */
DNN__API dnn_post_op dnn_post_hardsigmoid(float slope, float shift);
DNN__API dnn_post_op dnn_post_hardswish(float slope, float shift);

/* dnn_post_clamp, but with a slope of 1 at `high`, where a clamp's is 0. */
DNN__API dnn_post_op dnn_post_clip(float low, float high);

typedef struct dnn_eltwise_desc {
    dnn_shape shape;
    const dnn_post_op *post_ops; /* any, applied in order; none copies or converts */
    size_t post_op_count;
    dnn_type x_type, y_type;
} dnn_eltwise_desc;

/* y = post_ops(x). y may be x. */
DNN__API dnn_status dnn_eltwise_f32(const dnn_ctx *ctx, const dnn_eltwise_desc *desc,
                                    const float *x, float *y);
DNN__API dnn_status dnn_eltwise_bf16(const dnn_ctx *ctx, const dnn_eltwise_desc *desc,
                                     const void *x, void *y);
DNN__API dnn_status dnn_eltwise_f16(const dnn_ctx *ctx, const dnn_eltwise_desc *desc, const void *x,
                                    void *y);

/* dx = dy * f'(x), where desc has one post-op f, of the library's own and with no operand. Where f
 * has a corner, the slope is that of the flatter side; for leaky_relu and elu, that of the left;
 * and for abs and round, 0. dx may be x or dy. */
DNN__API dnn_status dnn_eltwise_grad_f32(const dnn_ctx *ctx, const dnn_eltwise_desc *desc,
                                         const float *x, const float *dy, float *dx);

/* The same from y = f(x), so that the forward call can run in place. For relu, clamp, sigmoid,
 * tanh, exp and sqrt, and for leaky_relu and elu with a parameter from 0 up. */
DNN__API dnn_status dnn_eltwise_grad_from_y_f32(const dnn_ctx *ctx, const dnn_eltwise_desc *desc,
                                                const float *y, const float *dy, float *dx);

#ifdef __cplusplus
}
#endif

#endif /* DNN_ELTWISE_H */
