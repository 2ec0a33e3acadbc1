/* dnn_lrn.h: local response normalisation, and its gradient. Needs dnn_tensor.h, whose rules it
 * keeps.
 *
 *     #define DNN_IMPLEMENTATION            // in one file of the program
 *     #include "ops/dnn_lrn.h"
 *
 *     dnn_lrn_desc layer = {.shape = {4, {batch, h, w, channels}}, .size = 5,
 *                           .alpha = 1e-4F, .beta = 0.75F, .k = 2};
 *     dnn_lrn_f32(&ctx, &layer, x, y);      // x / (k + alpha * mean(x^2 over a window))^beta
 *
 * MIT licence; see LICENSE. */
#ifndef DNN_LRN_H
#define DNN_LRN_H

#include "dnn_tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* As in PyTorch, a window runs from size / 2 before an element to (size - 1) / 2 after it, and what
 * lies outside the tensor counts as 0. */
typedef struct dnn_lrn_desc {
    dnn_shape
        shape;   /* axis 0 is the batch, the format places the channels, and the rest are pixels */
    size_t size; /* from 1 up */
    dnn_format format;
    bool
        within_channel; /* the window is `size` pixels along each of their axes, and not channels */
    float alpha, beta;  /* finite, and alpha from 0 up; these have no defaults */
    float k;            /* finite and above 0; 0: 1 */
    dnn_type x_type, y_type;
} dnn_lrn_desc;

/* y may be x. */
DNN__API dnn_status dnn_lrn_f32(const dnn_ctx *ctx, const dnn_lrn_desc *desc, const float *x,
                                float *y);
DNN__API dnn_status dnn_lrn_bf16(const dnn_ctx *ctx, const dnn_lrn_desc *desc, const void *x,
                                 void *y);
DNN__API dnn_status dnn_lrn_f16(const dnn_ctx *ctx, const dnn_lrn_desc *desc, const void *x,
                                void *y);

/* dx may be x or dy. */
DNN__API dnn_status dnn_lrn_grad_f32(const dnn_ctx *ctx, const dnn_lrn_desc *desc, const float *x,
                                     const float *dy, float *dx);

/* The ctx.workspace_size with which any of these runs on all of ctx's threads. The size for a NULL
 * ctx also serves any other. */
DNN__API dnn_status dnn_lrn_workspace_size(const dnn_ctx *ctx, const dnn_lrn_desc *desc,
                                           size_t *size);

#ifdef __cplusplus
}
#endif

#endif /* DNN_LRN_H */
