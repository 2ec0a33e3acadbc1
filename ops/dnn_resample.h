/* dnn_resample.h: nearest and linear resampling in one to three dimensions, and its gradient. Needs
 * dnn_image.h and dnn_tensor.h, whose rules it keeps.
 *
 *     #define DNN_IMPLEMENTATION            // in one file of the program
 *     #include "ops/dnn_resample.h"
 *
 *     dnn_resample_desc layer = {.method = DNN_RESAMPLE_LINEAR, .batch = 1, .channels = 64,
 *                                .in_size = {28, 28}, .out_size = {56, 56}};
 *     dnn_resample_f32(&ctx, &layer, x, y);
 *
 * MIT licence; see LICENSE. */
#ifndef DNN_RESAMPLE_H
#define DNN_RESAMPLE_H

#include "dnn_tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum dnn_resample_method {
    DNN_RESAMPLE_NEAREST = 0,
    DNN_RESAMPLE_LINEAR = 1
} dnn_resample_method;

/* Where output o stands among the inputs. It is worked out exactly, and held within them. Nearest
 * rounds ties up, except that with DNN_ALIGN_STARTS it rounds everything down. */
typedef enum dnn_alignment {
    DNN_ALIGN_CENTRES = 0, /* (o + 1/2) * in / out - 1/2: PyTorch's linear and nearest-exact */
    DNN_ALIGN_CORNERS = 1, /* o * (in - 1) / (out - 1), or 0 for a single output */
    DNN_ALIGN_STARTS = 2   /* o * in / out: PyTorch's nearest */
} dnn_alignment;

/* There are as many axes as `in_size` has entries, outermost first, each below 2^31. Leave the
 * other entries 0. */
typedef struct dnn_resample_desc {
    size_t batch, channels;
    size_t in_size[3], out_size[3];
    /* The channels of the tensor that x or y is a slice of, as in dnn_conv_desc. 0: the whole. */
    size_t ldx, ldy;
    const dnn_post_op *post_ops;
    size_t post_op_count;
    dnn_resample_method method;
    dnn_alignment alignment;
    dnn_format format;
    dnn_type x_type, y_type;
} dnn_resample_desc;

DNN__API dnn_status dnn_resample_f32(const dnn_ctx *ctx, const dnn_resample_desc *desc,
                                     const float *x, float *y);
DNN__API dnn_status dnn_resample_bf16(const dnn_ctx *ctx, const dnn_resample_desc *desc,
                                      const void *x, void *y);
DNN__API dnn_status dnn_resample_f16(const dnn_ctx *ctx, const dnn_resample_desc *desc,
                                     const void *x, void *y);

/* Overwrites dx. */
DNN__API dnn_status dnn_resample_grad_f32(const dnn_ctx *ctx, const dnn_resample_desc *desc,
                                          const float *dy, float *dx);

/* The ctx.workspace_size with which any of these runs on all of ctx's threads. The size for a NULL
 * ctx also serves any other. Channels last needs none. */
DNN__API dnn_status dnn_resample_workspace_size(const dnn_ctx *ctx, const dnn_resample_desc *desc,
                                                size_t *size);

#ifdef __cplusplus
}
#endif

#endif /* DNN_RESAMPLE_H */
