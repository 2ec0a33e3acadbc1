/* dnn_softmax.h: softmax and log-softmax along any axis, their gradients, and TFLite's int8
 * softmax. Needs dnn_tensor.h, whose rules it keeps.
 *
 *     #define DNN_IMPLEMENTATION            // in one file of the program
 *     #include "ops/dnn_softmax.h"
 *
 *     dnn_softmax_desc layer = {.shape = {2, {batch, classes}}};
 *     dnn_softmax_f32(&ctx, &layer, -1, logits, probabilities);
 *
 * MIT licence; see LICENSE. */
#ifndef DNN_SOFTMAX_H
#define DNN_SOFTMAX_H

#include "dnn_tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct dnn_softmax_desc {
    dnn_shape shape;
    float scale; /* multiplies x first: 1 / temperature, finite and above 0; 0: 1 */
    bool log;    /* log-softmax */
    const dnn_post_op *post_ops;
    size_t post_op_count;
    dnn_type x_type, y_type;
} dnn_softmax_desc;

/* y = exp(x) / sum(exp(x)) along the axis. Minus infinity gets 0. A line that holds NaN or plus
 * infinity, or only minus infinity, becomes NaN, as in PyTorch. y may be x. */
DNN__API dnn_status dnn_softmax_f32(const dnn_ctx *ctx, const dnn_softmax_desc *desc, int axis,
                                    const float *x, float *y);
DNN__API dnn_status dnn_softmax_bf16(const dnn_ctx *ctx, const dnn_softmax_desc *desc, int axis,
                                     const void *x, void *y);
DNN__API dnn_status dnn_softmax_f16(const dnn_ctx *ctx, const dnn_softmax_desc *desc, int axis,
                                    const void *x, void *y);

/* From the forward call's result. dx may be y or dy. */
DNN__API dnn_status dnn_softmax_grad_f32(const dnn_ctx *ctx, const dnn_softmax_desc *desc, int axis,
                                         const float *y, const float *dy, float *dx);

/* In integers, to the bit as in TFLite's reference kernel, whose beta is desc->scale. x and y are
 * each s8 or u8. x has the scale x_scale and any zero point; y counts in 1 / 256 from the least
 * value of its type. The axis is at most 2^24 long, and there is no log and no post-op. y may be x.
 */
DNN__API dnn_status dnn_softmax_s8(const dnn_ctx *ctx, const dnn_softmax_desc *desc, int axis,
                                   float x_scale, const void *x, void *y);

#ifdef __cplusplus
}
#endif

#endif /* DNN_SOFTMAX_H */
