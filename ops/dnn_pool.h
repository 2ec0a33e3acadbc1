/* dnn_pool.h: max, average and global pooling in one to three dimensions, and their gradients.
 * Needs dnn_image.h and dnn_tensor.h, whose rules it keeps.
 *
 *     #define DNN_IMPLEMENTATION            // in one file of the program
 *     #include "ops/dnn_pool.h"
 *
 *     dnn_pool_desc layer = {.kind = DNN_POOL_MAX, .batch = 1, .channels = 64,
 *                            .in_size = {112, 112}, .kernel = {3, 3}, .stride = {2, 2},
 *                            .pad_begin = {1, 1}, .pad_end = {1, 1}};
 *     dnn_pool_f32(&ctx, &layer, x, y);
 *
 * Along each axis, tap k of output o reads input o * stride - pad_begin + k * dilation.
 *
 * MIT licence; see LICENSE. */
#ifndef DNN_POOL_H
#define DNN_POOL_H

#include "dnn_tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A window that holds no input has an average of 0, and a maximum of minus infinity. */
typedef enum dnn_pool_kind {
    DNN_POOL_MAX = 0,     /* passes NaN on */
    DNN_POOL_AVERAGE = 1, /* counts padding, but not what ceil_mode adds to it: PyTorch's default */
    DNN_POOL_AVERAGE_WITHOUT_PADDING = 2 /* counts only inputs, as in ONNX and TFLite */
} dnn_pool_kind;

/* There are as many axes as `in_size` has entries, outermost first: {w}, {h, w} or {d, h, w}. Leave
 * the other entries of every array 0. A padded axis is at most 2^31 - 1 long. */
typedef struct dnn_pool_desc {
    size_t batch, channels;
    size_t in_size[3];
    size_t kernel[3];                   /* all 0: in_size, which is global pooling */
    size_t stride[3];                   /* 0: the kernel, as in PyTorch */
    size_t dilation[3];                 /* 0: 1 */
    ptrdiff_t pad_begin[3], pad_end[3]; /* may be negative, or wider than the kernel */
    /* The channels of the tensor that x or y is a slice of, as in dnn_conv_desc. 0: the whole. */
    size_t ldx, ldy;
    const dnn_post_op *post_ops;
    size_t post_op_count;
    dnn_pool_kind kind;
    dnn_format format;
    dnn_type x_type, y_type;
    bool ceil_mode; /* keep a last window that overhangs the padding, if it starts before x ends */
} dnn_pool_desc;

/* The size of y along each axis; the other entries become 0. */
DNN__API dnn_status dnn_pool_out_size(const dnn_pool_desc *desc, size_t out_size[3]);

/* Sets pad_begin and pad_end as dnn_conv_pad_same does. */
DNN__API dnn_status dnn_pool_pad_same(dnn_pool_desc *desc);

DNN__API dnn_status dnn_pool_f32(const dnn_ctx *ctx, const dnn_pool_desc *desc, const float *x,
                                 float *y);
DNN__API dnn_status dnn_pool_bf16(const dnn_ctx *ctx, const dnn_pool_desc *desc, const void *x,
                                  void *y);
DNN__API dnn_status dnn_pool_f16(const dnn_ctx *ctx, const dnn_pool_desc *desc, const void *x,
                                 void *y);

/* x and y are both s8 or both u8, with one scaling, and there are no post-ops. Of quant, which may
 * be NULL, this reads only clamp, and a_zero_point as the value of padding that counts. Averages
 * round ties away from 0, as TFLite's do. A window has at most 2^22 taps. */
DNN__API dnn_status dnn_pool_s8(const dnn_ctx *ctx, const dnn_pool_desc *desc,
                                const dnn_quant *quant, const void *x, void *y);

/* DNN_POOL_MAX for training. `indices` is laid out like y, and gets the pixel of its image that
 * each maximum came from: the first of equals, or -1 if there was none. An image has below 2^31
 * pixels. */
DNN__API dnn_status dnn_pool_indices_f32(const dnn_ctx *ctx, const dnn_pool_desc *desc,
                                         const float *x, float *y, int32_t *indices);

/* Overwrites dx. Only DNN_POOL_MAX reads indices. */
DNN__API dnn_status dnn_pool_grad_f32(const dnn_ctx *ctx, const dnn_pool_desc *desc,
                                      const int32_t *indices, const float *dy, float *dx);

/* The ctx.workspace_size with which any of these runs on all of ctx's threads. The size for a NULL
 * ctx also serves any other. Channels last needs none. */
DNN__API dnn_status dnn_pool_workspace_size(const dnn_ctx *ctx, const dnn_pool_desc *desc,
                                            size_t *size);

#ifdef __cplusplus
}
#endif

#endif /* DNN_POOL_H */
