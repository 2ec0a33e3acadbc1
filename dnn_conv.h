/* dnn_conv.h: convolution and deconvolution in one to three dimensions. Needs dnn_gemm.h, dnn.h and
 * one dnn_isa_*.h beside it.
 *
 *     #define DNN_IMPLEMENTATION            // in one file of the program
 *     #include "dnn_conv.h"
 *
 *     // y = relu(conv(x, w) + bias) on channels-last images, with PyTorch's w packed once
 *     dnn_post_op post[] = {dnn_post_bias(bias), dnn_post_relu()};
 *     dnn_conv_desc layer = {.batch = 1, .in_channels = 64, .out_channels = 128,
 *                            .in_size = {56, 56}, .kernel = {3, 3},
 *                            .pad_begin = {1, 1}, .pad_end = {1, 1},
 *                            .post_ops = post, .post_op_count = 2};
 *     size_t size;
 *     dnn_conv_pack_size_f32(&layer, NULL, &size);
 *     void *packed = aligned_alloc(64, size);
 *     dnn_conv_pack_f32(&ctx, &layer, NULL, w, packed, size);
 *     dnn_conv_packed_f32(&ctx, &layer, x, packed, size, y);
 *
 * Along each axis, tap k joins input i and output o where
 *
 *     convolution      i = o * stride - pad_begin + k * dilation
 *     deconvolution    o = i * stride - pad_begin + k * dilation
 *
 *   - Functions are named for the type of the weights, as in dnn_gemm.h.
 *   - y must share no element with an input.
 *   - The bits of a result do not depend on threads, cache sizes or workspace. Except with
 *     Winograd, which runs only if asked for, they do not depend on the batch either.
 *
 * docs/conv.md says more. MIT licence; see LICENSE. */
#ifndef DNN_CONV_H
#define DNN_CONV_H

#include "dnn_gemm.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Describing a convolution ---------------------------------------------------------------- */

typedef enum dnn_format {
    DNN_CHANNELS_LAST = 0, /* [batch][pixels][channels]: NHWC */
    DNN_CHANNELS_FIRST = 1 /* [batch][channels][pixels]: NCHW */
} dnn_format;

/* `out` and `in` are channels, and `taps` is the kernel, its last axis fastest. */
typedef enum dnn_weight_order {
    DNN_WEIGHTS_PYTORCH = 0, /* [out][in / groups][taps]; transposed, [in][out / groups][taps] */
    DNN_WEIGHTS_TFLITE = 1,  /* [out][taps][in / groups] */
    DNN_WEIGHTS_TFLITE_DEPTHWISE = 2 /* [taps][in / groups][out], which is also Keras's order */
} dnn_weight_order;

/* Packed weights store these values, so they never change. */
typedef enum dnn_conv_path {
    DNN_CONV_DIRECT = 0,      /* whichever should be fastest, except Winograd */
    DNN_CONV_AUTO = 1,        /* whichever should be fastest */
    DNN_CONV_GENERAL = 2,     /* takes anything */
    DNN_CONV_GEMM = 3,        /* one tap, stride 1, no padding, one group, channels last */
    DNN_CONV_FEW_INPUTS = 4,  /* the last axis has dilation 1 and, if transposed, stride 1 */
    DNN_CONV_FEW_OUTPUTS = 5, /* takes anything; no more than 16 outputs in a group */
    DNN_CONV_DEPTHWISE = 6,   /* no more than 16 inputs in a group */
    DNN_CONV_WINOGRAD_2 = 7,  /* f32; stride and dilation 1; every axis has 3 taps, or some 1 */
    DNN_CONV_WINOGRAD_4 = 8   /* the same, with fewer multiplications and a larger error */
} dnn_conv_path;

/* There are as many axes as `kernel` has entries, outermost first: {w}, {h, w} or {d, h, w}. Leave
 * the other entries of every array 0. Channels are at most 2^31 - 1, and so is each padded axis. */
typedef struct dnn_conv_desc {
    size_t batch;                     /* 0 is an empty one */
    size_t in_channels, out_channels; /* of all groups together */
    size_t groups;                    /* 0: 1 */
    size_t in_size[3], kernel[3];
    size_t stride[3], dilation[3];      /* 0: 1 */
    ptrdiff_t pad_begin[3], pad_end[3]; /* may be negative, or wider than the kernel */
    bool transposed;                    /* deconvolution */
    size_t output_padding[3];           /* more outputs at the end of a deconvolution */
    dnn_format x_format, y_format;
    /* The channels of the tensor that x or y is a slice of, which with channels last is the stride
     * from pixel to pixel. 0: it is the whole tensor. */
    size_t ldx, ldy;
    dnn_weight_order weight_order;
    dnn_conv_path path;
    /* Applied in order. To them `batch` is the image, a row is a pixel of it, and a column is a
     * channel, in either format. */
    const dnn_post_op *post_ops;
    size_t post_op_count;
    dnn_type x_type, y_type; /* 0: the type of the weights */
} dnn_conv_desc;

/* The size of y along each axis; the other entries become 0. */
DNN__API dnn_status dnn_conv_out_size(const dnn_conv_desc *desc, size_t out_size[3]);

/* Sets pad_begin and pad_end to TensorFlow's SAME, which is ONNX's SAME_UPPER: the output is the
 * input divided by the stride and rounded up or, if transposed, multiplied by it. Where the two
 * differ, pad_end is the wider; swap them for SAME_LOWER. */
DNN__API dnn_status dnn_conv_pad_same(dnn_conv_desc *desc);

/* The path that this build takes for weights of this type, which is desc->path if that names one.
 */
DNN__API dnn_status dnn_conv_choose_path(const dnn_conv_desc *desc, dnn_type type,
                                         dnn_conv_path *path);

/* Such as "few_inputs", for logs. Never NULL. */
DNN__API const char *dnn_conv_path_name(dnn_conv_path path);

/* (y - mean) / sqrt(variance + epsilon) * gamma + beta, with one value for each channel. */
typedef struct dnn_batch_norm {
    const float *mean, *variance;
    const float *gamma, *beta; /* NULL: 1 and 0 */
    float epsilon;
} dnn_batch_norm;

/* The weights and bias of one convolution that equals this one followed by `norm`. bias may be
 * NULL, and each result may take the place of its source. */
DNN__API dnn_status dnn_conv_fold_batch_norm(const dnn_conv_desc *desc, const dnn_batch_norm *norm,
                                             const float *weights, const float *bias,
                                             float *folded_weights, float *folded_bias);

/* ---- f32 ------------------------------------------------------------------------------------- */

/* Packing keeps the channels, groups, kernel and `transposed` of desc, and chooses the path. To
 * that choice the rest is only a hint, and batch and in_size may be 0: the blob serves any batch,
 * size, padding and format. Layouts, alignment, dnn_packed_check and dnn_repack are GEMM's. */
DNN__API dnn_status dnn_conv_pack_size_f32(const dnn_conv_desc *desc, const dnn_layout *layout,
                                           size_t *size);
DNN__API dnn_status dnn_conv_pack_f32(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                      const dnn_layout *layout, const float *weights, void *packed,
                                      size_t packed_size);

/* desc->path must allow the path that the weights were packed for. */
DNN__API dnn_status dnn_conv_packed_f32(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                        const float *x, const void *packed, size_t packed_size,
                                        float *y);

/* Packs and runs in one call, to the same bits. A workspace must also hold the packed weights. */
DNN__API dnn_status dnn_conv_f32(const dnn_ctx *ctx, const dnn_conv_desc *desc, const float *x,
                                 const float *weights, float *y);

/* The ctx.workspace_size with which dnn_conv_packed_f32 runs at full speed on ctx. A smaller one
 * gives the same bits from smaller blocks. Except for Winograd 4 KB is enough, or 16 KB with
 * vectors beyond 512 bits. */
DNN__API dnn_status dnn_conv_workspace_size_f32(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                                size_t *size);

/* ---- bf16 and f16 ---------------------------------------------------------------------------- */

/* As their f32 namesakes. x and y are each f32 or the type of the weights, as desc says. Sums and
 * post-ops are f32, and a 16-bit y is rounded once. */
DNN__API dnn_status dnn_conv_pack_size_bf16(const dnn_conv_desc *desc, const dnn_layout *layout,
                                            size_t *size);
DNN__API dnn_status dnn_conv_pack_bf16(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                       const dnn_layout *layout, const dnn_bf16 *weights,
                                       void *packed, size_t packed_size);
DNN__API dnn_status dnn_conv_packed_bf16(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                         const void *x, const void *packed, size_t packed_size,
                                         void *y);
DNN__API dnn_status dnn_conv_bf16(const dnn_ctx *ctx, const dnn_conv_desc *desc, const void *x,
                                  const dnn_bf16 *weights, void *y);
DNN__API dnn_status dnn_conv_workspace_size_bf16(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                                 size_t *size);

DNN__API dnn_status dnn_conv_pack_size_f16(const dnn_conv_desc *desc, const dnn_layout *layout,
                                           size_t *size);
DNN__API dnn_status dnn_conv_pack_f16(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                      const dnn_layout *layout, const dnn_f16 *weights,
                                      void *packed, size_t packed_size);
DNN__API dnn_status dnn_conv_packed_f16(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                        const void *x, const void *packed, size_t packed_size,
                                        void *y);
DNN__API dnn_status dnn_conv_f16(const dnn_ctx *ctx, const dnn_conv_desc *desc, const void *x,
                                 const dnn_f16 *weights, void *y);
DNN__API dnn_status dnn_conv_workspace_size_f16(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                                size_t *size);

/* ---- int8 ------------------------------------------------------------------------------------ */

/* As their f32 namesakes. x is s8 or u8, and y is s8, u8, s32 or f32. In dnn_quant, x is A, the
 * weights are B, y is C, and a column is an output channel. Padding counts as x's zero point. */
DNN__API dnn_status dnn_conv_pack_size_s8(const dnn_conv_desc *desc, const dnn_layout *layout,
                                          size_t *size);
DNN__API dnn_status dnn_conv_pack_s8(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                     const dnn_layout *layout, const int8_t *weights, void *packed,
                                     size_t packed_size);
DNN__API dnn_status dnn_conv_packed_s8(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                       const dnn_quant *quant, const void *x, const void *packed,
                                       size_t packed_size, void *y);
DNN__API dnn_status dnn_conv_s8(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                const dnn_quant *quant, const void *x, const int8_t *weights,
                                void *y);
DNN__API dnn_status dnn_conv_workspace_size_s8(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                               size_t *size);

#ifdef __cplusplus
}
#endif

#endif /* DNN_CONV_H */
