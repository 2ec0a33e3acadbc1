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

/* The path that this build takes for weights of this type; desc->path, if that names one. */
DNN__API dnn_status dnn_conv_choose_path(const dnn_conv_desc *desc, dnn_type type,
                                         dnn_conv_path *path);

/* Such as "few_inputs", for logs. Never NULL. */
DNN__API const char *dnn_conv_path_name(dnn_conv_path path);

/* (y - mean) / sqrt(variance + epsilon) * gamma + beta, with one value for each channel. */
typedef struct dnn_batch_norm {
    const float *mean, *variance;
    const float *gamma, *beta; /* NULL: 1 and 0 */
    float epsilon;             /* 0: 1e-5 */
} dnn_batch_norm;

/* The weights and bias of one convolution that equals this one followed by `norm`. bias may be
 * NULL, and each result may take the place of its source. */
DNN__API dnn_status dnn_conv_fold_batch_norm_f32(const dnn_conv_desc *desc,
                                                 const dnn_batch_norm *norm, const float *weights,
                                                 const float *bias, float *folded_weights,
                                                 float *folded_bias);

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

/* Packs and runs in one call, to the same bits. Its workspace also holds the packed weights. */
DNN__API dnn_status dnn_conv_f32(const dnn_ctx *ctx, const dnn_conv_desc *desc, const float *x,
                                 const float *weights, float *y);

/* The ctx.workspace_size with which dnn_conv_packed_f32 runs at full speed on ctx. It is enough for
 * any blob that desc allows. A smaller one gives the same bits from smaller blocks. Except for
 * Winograd 4 KB is enough, or 16 KB with vectors beyond 512 bits. */
DNN__API dnn_status dnn_conv_workspace_size_f32(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                                size_t *size);

/* The same for dnn_conv_f32. */
DNN__API dnn_status dnn_conv_unpacked_workspace_size_f32(const dnn_ctx *ctx,
                                                         const dnn_conv_desc *desc, size_t *size);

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
DNN__API dnn_status dnn_conv_unpacked_workspace_size_bf16(const dnn_ctx *ctx,
                                                          const dnn_conv_desc *desc, size_t *size);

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
DNN__API dnn_status dnn_conv_unpacked_workspace_size_f16(const dnn_ctx *ctx,
                                                         const dnn_conv_desc *desc, size_t *size);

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
DNN__API dnn_status dnn_conv_unpacked_workspace_size_s8(const dnn_ctx *ctx,
                                                        const dnn_conv_desc *desc, size_t *size);

#ifdef __cplusplus
}
#endif

#endif /* DNN_CONV_H */

/* =================================================================================================
 * Everything below is private. docs/internals.md introduces it.
 *
 *      1. A problem and its plan
 *      2. The outer loops     from a task to blocks of taps and channels, and on to y
 *      3. Regions and lines   from a block to small matrix products
 *      4. Staging inputs
 *      5. The general path    also few inputs: a block product with a term for each tap
 *      6. Lane by lane        the kernels for channels that meet only their own weights
 *      7. Depthwise
 *      8. Depthwise bytes     several taps in each dot product
 *      9. Few outputs
 *     10. Winograd
 *     11. Channels first      one tap on such tensors, as the transposed product
 *     12. Planning            block sizes, threads and scratch
 *     13. Choosing a path
 *     14. Packing
 *     15. Checking and running
 *     16. Entry points
 *
 * Chapters 1 to 5 are the lesson. They stand on the block product and the sink, so read the opening
 * and chapter 1 of dnn_gemm.h's private part first. Each chapter lists the names that it "offers",
 * which are those that other files may use.
 *
 *     filter   the weights' window. A "tap" is one point of it; a "kernel" here is always code
 *     depth    what GEMM calls K: the taps in order and, for each, the input channels
 *     box      some pixels, as a range along each axis
 *     chain    a run of the depth that is summed in one go, from 0. An f32 sum drifts as it grows,
 *              so a long depth has several, whose sums are added in a fixed tree. They depend on
 *              the shape alone. A chain is whole taps or, if one tap is too long, some channels of
 *              one
 *     block    the part of a chain whose weights the cache holds. The next block takes up its sums
 *              exactly as they were, in the same order, so no choice of blocks changes a bit
 *     product  one call of the block product, on a dnn__block
 *     stage    a copy in scratch: of x on the way in, or of the sums on their way to y
 * ============================================================================================== */
#if defined(DNN_IMPLEMENTATION) && !defined(DNN__CONV_IMPLEMENTED)
#define DNN__CONV_IMPLEMENTED

#include "dnn_gemm.h" /* again, in case DNN_IMPLEMENTATION was defined after the first time */
#include <math.h>

#if defined(__cplusplus) && defined(__GNUC__)
#pragma GCC system_header /* C's designated initialisers are an extension to C++ */
#endif

/* =================================================================================================
 * 1. A problem and its plan
 *
 * Offers: DNN__MOST_FEW_CHANNELS, DNN__AXES, DNN__W, dnn__window, dnn__tensor, dnn__conv_type,
 * dnn__conv, dnn__box, dnn__volume, dnn__offset, dnn__dense_strides, dnn__advance, dnn__steps_in,
 * dnn__input_at, dnn__has_adjacent_channels.
 * ============================================================================================== */

/* The most outputs of a group on the path of few outputs, and inputs on the depthwise one. */
#define DNN__MOST_FEW_CHANNELS ((size_t)16)

/* Every problem has four axes: the batch, which has one tap, and then d, h and w. */
enum { DNN__AXES = 4, DNN__W = 3 };

/* How the filter slides along one axis. A deconvolution is a convolution, with the taps reversed,
 * of an input that has up - 1 gaps between its pixels. So for both, tap k of output o reads the
 * input, if there is one, at
 *
 *     (o * stride - pad + k * dilation) / up
 */
typedef struct dnn__window {
    size_t in, out, taps;
    size_t stride, up, dilation;
    ptrdiff_t pad;
    /* Of the taps that meet inputs for one output, how far each is from the last, and how far its
     * input is. In a convolution that is 1 and the dilation; in a deconvolution with a stride of 2,
     * 2 and 1. */
    size_t tap_step, tap_gap;
} dnn__window;

/* x or y. Its strides count bytes, and either its channels or its pixels along w are adjacent. */
typedef struct dnn__tensor {
    const dnn__codec *codec;
    char *data;
    size_t stride[DNN__AXES], channel_bytes;
} dnn__tensor;

/* Weights as the caller has them. These strides count elements. */
typedef struct dnn__filter {
    const char *data;
    size_t group_stride, out_stride, in_stride, tap_stride;
} dnn__filter;

typedef struct dnn__conv_type dnn__conv_type;

/* A checked problem (chapter 15). */
typedef struct dnn__conv {
    const dnn__conv_type *type;
    dnn__window axes[DNN__AXES];
    size_t groups;
    size_t inputs, outputs; /* the input and output channels of one group */
    size_t taps;
    bool transposed, channels_last;
    dnn_conv_path path; /* as asked for */
    dnn__tensor x, y;
    dnn__filter w;
    dnn__epilogue epilogue;
    dnn__sink sink; /* its rows are the pixels of all images, and its columns all output channels */
} dnn__conv;

/* Some outputs, inputs or taps. */
typedef struct dnn__box {
    size_t first[DNN__AXES], count[DNN__AXES];
} dnn__box;

/* Pixels whose channels are adjacent. Strides count bytes. */
typedef struct dnn__array {
    char *data;
    size_t stride[DNN__AXES];
} dnn__array;

/* A part of the depth. */
typedef struct dnn__depth {
    dnn__box taps;
    size_t channel, channels;
} dnn__depth;

/* The size of such parts. */
typedef struct dnn__depth_size {
    size_t taps[DNN__AXES], channels;
} dnn__depth_size;

/* The axes that the scheduler cuts. The first four are y's in reverse: w, h, d and the batch. */
enum {
    DNN__CONV_COLS = DNN__AXES, /* the output channels of a task */
    DNN__CONV_GROUPS,
    DNN__CONV_DEPTH, /* the most in a block. A task always goes through all of it by itself */
    DNN__CONV_NC,    /* likewise, the output channels that it takes at a time */
    DNN__CONV_AXES
};

/* Each task's buffers. */
enum {
    DNN__CONV_INPUTS,   /* x, staged */
    DNN__CONV_SPREAD,   /* that, spread into planes or taken to Winograd's positions */
    DNN__CONV_WEIGHTS,  /* widened to 32 bits */
    DNN__CONV_PRODUCTS, /* which a path with two passes has yet to combine */
    DNN__CONV_SUMS,
    DNN__CONV_OFFSETS, /* for zero points */
    DNN__CONV_PATCH    /* one of Winograd's tiles on its way */
};

/* The sizes of a plan's blocks, and what follows from them. */
typedef struct dnn__conv_blocks {
    size_t side[DNN__AXES];   /* of a task's box of outputs */
    size_t nc;                /* output channels in a block */
    dnn__depth_size depth;    /* of a block */
    bool prepares_once;       /* a task prepares its inputs for all blocks at once */
    dnn__depth_size prepared; /* the depth that it prepares them for at a time */
    bool splits_chains;       /* the sums of a chain must wait between blocks */
    bool stage_y;             /* the sums go to y by way of scratch */
} dnn__conv_blocks;

typedef struct dnn__conv_method dnn__conv_method;

/* How a problem is to be run (chapter 12). */
typedef struct dnn__conv_plan {
    const dnn__conv *conv;
    const dnn__blob *blob;
    const char *packed;
    dnn_conv_path path;
    const dnn__conv_method *method;
    const dnn__kernel *kernel;
    dnn__depth_size chain; /* it depends on the shape alone, and no block crosses its ends */
    size_t chains, chain_group;
    size_t most_depth;                       /* of a block, in taps times channels */
    bool stage_x;                            /* the kernels cannot read x where it lies */
    bool prefetch_weights, prefetch_tensors; /* these lie beyond level 2 */
    bool slides_in_bands;                    /* see "Sliding"; x and y are surely in a cache */
    bool streams_lines;                      /* they are surely not */
    size_t fold;            /* the pixels that a row of a depthwise product takes together */
    size_t weight_parts;    /* see dnn__parts_of_weights */
    size_t group_words;     /* of a narrow group's inputs, if a kernel permutes them; otherwise 0 */
    dnn__sink in_registers; /* the sink, less its part that works in memory */
    dnn__conv_blocks blocks;
    dnn__schedule schedule;
} dnn__conv_plan;

/* One task's share of one group. */
typedef struct dnn__conv_piece {
    const dnn__conv_plan *plan;
    dnn__box outputs;
    size_t group, col, cols;
    char *const *buffers;
} dnn__conv_piece;

/* Inputs that are ready for a kernel: every step-th pixel from the first of a box, from some
 * channel on. */
typedef struct dnn__inputs {
    dnn__box box;
    size_t step[DNN__AXES];
    size_t channel;
    dnn__array array;
} dnn__inputs;

/* Where the sums of a piece's box go, for one block of output channels. Each pixel is a row of
 * these matrices, which lie in y or else in scratch. */
typedef struct dnn__target {
    size_t col, cols;
    size_t row_stride[DNN__AXES];
    dnn__matrix result;
    const dnn__sink *sink;     /* NULL if the result is a stage for the sums as they are */
    size_t sink_row, sink_col; /* of the box's first pixel and channel */
} dnn__target;

/* One block: some taps and input channels, for every pixel and output channel of a target. */
typedef struct dnn__conv_block {
    const dnn__conv_piece *piece;
    const dnn__target *target;
    dnn__depth depth;
    dnn__sum_place place;
    dnn__partial_sums sums;
    /* A chain's blocks make a grid, of taps by channels. These say whether this one has the first
     * taps, and the first and the last channels. Zero points and the paths with two passes need to
     * know. */
    bool first_taps, first_channels, last_channels;
} dnn__conv_block;

/* What the outer loops need to know about a path. */
struct dnn__conv_method {
    /* Sizes the blocks for the caches. */
    void (*plan)(dnn__conv_plan *plan, size_t l2_bytes);
    /* Gives the bytes of the buffers that only this path has. */
    void (*measure)(const dnn__conv_plan *plan, const dnn__conv_blocks *blocks,
                    size_t bytes[DNN__BUFFERS]);
    /* Makes the inputs for some depth ready: finds them in x and, if need be, stages or transforms
     * them. */
    void (*prepare)(dnn__inputs *inputs, const dnn__conv_piece *piece, const dnn__depth *depth);
    /* Adds one block to the sums. */
    void (*multiply)(const dnn__conv_block *block, const dnn__inputs *inputs);
};

typedef struct dnn__lane_kernels dnn__lane_kernels;
typedef struct dnn__pass dnn__pass;
typedef void dnn__pass_fn(const dnn__pass *pass);

/* Everything about one type of weights. A program links only those that it names. */
struct dnn__conv_type {
    const dnn__gemm_type *gemm;
    /* NULL if GEMM's will do. That of f32 has no stage, which channels first needs. */
    dnn_status (*make_sink)(dnn__sink *sink, const dnn__result *result);
    const dnn__lane_kernels *lanes_of_x, *lanes_of_words;       /* for x as it is, and widened */
    const dnn__lane_kernels *permuting_words, *permuting_bytes; /* for narrow groups; may be NULL */
    const dnn__conv_method *interleaved, *stacked, *winograd;   /* each NULL if the type has none */
    dnn__pass_fn *const (*passes)[3]; /* Winograd's, for m = 2 and 4, and by what they map */
};

static inline size_t dnn__volume(const size_t count[DNN__AXES]) {
    return dnn__size_mul(dnn__size_mul(count[0], count[1]), dnn__size_mul(count[2], count[3]));
}

static inline size_t dnn__offset(const size_t at[DNN__AXES], const size_t stride[DNN__AXES]) {
    return at[0] * stride[0] + at[1] * stride[1] + at[2] * stride[2] + at[3] * stride[3];
}

/* The strides of a box without gaps, whose pixels lie `step` apart. */
static inline void dnn__dense_strides(size_t stride[DNN__AXES], const size_t count[DNN__AXES],
                                      size_t step) {
    for (size_t a = DNN__AXES; a--;) {
        stride[a] = step;
        step = dnn__size_mul(step, count[a]);
    }
}

/* Counts through the first `axes` coordinates like an odometer; false when it has gone round. */
static inline bool dnn__advance(size_t at[DNN__AXES], const size_t count[DNN__AXES], size_t axes) {
    while (axes--) {
        if (++at[axes] < count[axes])
            return true;
        at[axes] = 0;
    }
    return false;
}

/* length / step, rounded up. Most steps are 1, and a division takes as long as a small region. */
DNN__INLINE size_t dnn__steps_in(size_t length, size_t step) {
    return !DNN__SAVE_FLASH && DNN__LIKELY(step == 1) ? length : dnn__divide_up(length, step);
}

/* Where a tap of an output falls on the input, which has its gaps if it is a deconvolution's. */
static inline ptrdiff_t dnn__input_at(const dnn__window *axis, size_t out, size_t tap) {
    return (ptrdiff_t)(out * axis->stride + tap * axis->dilation) - axis->pad;
}

/* The number of a tap in the filter, with the last axis fastest. */
static inline size_t dnn__tap_index(const dnn__conv *c, const size_t tap[DNN__AXES]) {
    return (tap[1] * c->axes[2].taps + tap[2]) * c->axes[3].taps + tap[3];
}

/* Of one image of y. */
static inline size_t dnn__pixels(const dnn__conv *c) {
    return c->axes[1].out * c->axes[2].out * c->axes[3].out;
}

static inline dnn__depth dnn__whole_depth(const dnn__conv *c) {
    const dnn__depth depth = {
        {{0, 0, 0, 0}, {1, c->axes[1].taps, c->axes[2].taps, c->axes[3].taps}}, 0, c->inputs};
    return depth;
}

static inline bool dnn__has_adjacent_channels(const dnn__tensor *t) {
    return t->channel_bytes == t->codec->bytes;
}

static inline bool dnn__sums_ints(const dnn__conv_plan *plan) {
    return plan->kernel->add_offsets != NULL;
}

/* =================================================================================================
 * 2. The outer loops
 *
 * Offers: dnn__walk, dnn__join_axes.
 *
 * Every path but GEMM runs in the same loops:
 *
 *     1  for each task, and each of its groups     a "piece": a box of y, and some output channels
 *     2    for its output channels, nc at a time   a "target"; the box's inputs stay in level 2
 *     3      for each chain, and each block of it  so do the block's weights
 *     4        for each region of the box          pixels that use the same taps
 *     5          for each line of the region       a product, with a term for each tap
 *
 * Loop 1 is the scheduler's and dnn__conv_task, loop 2 is dnn__convolve_piece, and loop 3 is
 * dnn__convolve_target and dnn__convolve_chain. Loops 4 and 5 are in the next chapter.
 *
 * Padding is never stored or multiplied: a region at the border just has fewer taps. The same goes
 * for the zeros that a deconvolution would insert. A region may have none of a block's taps. Its
 * product then has a depth of 0, and still starts its sums, or takes them through the sink.
 * ============================================================================================== */

/* Some of the parts that a depth is cut into. They are numbered with the channels fastest. */
typedef struct dnn__depth_range {
    size_t first, end;
    size_t across; /* the parts of each box of taps */
} dnn__depth_range;

static inline dnn__depth_range dnn__parts_in_reach(const dnn__conv_piece *piece,
                                                   const dnn__depth *whole,
                                                   const dnn__depth_size *size);
static inline dnn__depth dnn__part_of_depth(const dnn__depth *whole, const dnn__depth_size *size,
                                            size_t index);
static inline void dnn__find_target(dnn__target *target, const dnn__conv_piece *piece, size_t col,
                                    size_t cols);
static inline dnn__partial_sums dnn__sums_of_target(const dnn__conv_piece *piece,
                                                    const dnn__target *target, size_t chains);
static inline void dnn__finish_target(const dnn__conv_piece *piece, const dnn__target *target);

/* The blocks of one chain. `block` has all that they share, and `prepared` is NULL if each must
 * prepare its own inputs. */
static inline void dnn__convolve_chain(dnn__conv_block block, const dnn__depth *chain,
                                       const dnn__inputs *prepared) {
    const dnn__conv_plan *plan = block.piece->plan;
    const dnn__depth_range parts = dnn__parts_in_reach(block.piece, chain, &plan->blocks.depth);
    for (size_t part = parts.first; part < parts.end; part++) {
        dnn__inputs own;
        block.depth = dnn__part_of_depth(chain, &plan->blocks.depth, part);
        block.place.opens = part == parts.first;
        block.place.closes = part + 1 == parts.end;
        block.first_taps = part < parts.first + parts.across;
        block.first_channels = block.depth.channel == chain->channel;
        block.last_channels =
            block.depth.channel + block.depth.channels == chain->channel + chain->channels;
        if (!prepared)
            plan->method->prepare(&own, block.piece, &block.depth);
        plan->method->multiply(&block, prepared ? prepared : &own);
    }
}

/* Loop 3. A filter may be far larger than the image, so it leaves out most chains that meet only
 * padding, in a way that changes no bit. It keeps one at either end, since adding its 0 would turn
 * a sum of -0 into +0. And it starts at a multiple of chain_group, so that the tree stays the same;
 * after that first 0, more would change nothing.
 */
static inline void dnn__convolve_target(const dnn__conv_piece *piece, const dnn__target *target,
                                        const dnn__inputs *prepared) {
    const dnn__conv_plan *plan = piece->plan;
    const dnn__depth whole = dnn__whole_depth(plan->conv);
    const dnn__depth_range chains = dnn__parts_in_reach(piece, &whole, &plan->chain);
    const size_t before = chains.first ? chains.first - 1 : 0;
    const size_t first = before ? before - before % plan->chain_group : 0;
    const size_t end = dnn__min(chains.end + 1, plan->chains);
    dnn__conv_block block;
    block.piece = piece;
    block.target = target;
    block.place.chains = end - first;
    block.place.group = plan->chain_group;
    block.sums = dnn__sums_of_target(piece, target, block.place.chains);
    for (size_t index = first; index < end; index = dnn__max(index + 1, before)) {
        const dnn__depth chain = dnn__part_of_depth(&whole, &plan->chain, index);
        block.place.chain = index - first;
        dnn__convolve_chain(block, &chain, prepared);
    }
}

/* Loop 2. */
static inline void dnn__convolve_piece(const dnn__conv_piece *piece) {
    const dnn__conv_plan *plan = piece->plan;
    const dnn__depth whole = dnn__whole_depth(plan->conv);
    const size_t end = piece->col + piece->cols;
    dnn__inputs inputs;
    if (plan->blocks.prepares_once)
        plan->method->prepare(&inputs, piece, &whole);
    for (size_t col = piece->col; col < end; col += plan->blocks.nc) {
        dnn__target target;
        dnn__find_target(&target, piece, col, dnn__min(plan->blocks.nc, end - col));
        dnn__convolve_target(piece, &target, plan->blocks.prepares_once ? &inputs : NULL);
        dnn__finish_target(piece, &target);
    }
}

/* One turn of loop 1. */
static inline void dnn__conv_task(const void *job, const dnn__task *task) {
    dnn__conv_piece piece;
    piece.plan = (const dnn__conv_plan *)job;
    const size_t end = task->first[DNN__CONV_COLS] + task->count[DNN__CONV_COLS];
    /* Depthwise channels share no inputs, so each block of them is a piece of its own. */
    const size_t most = piece.plan->path == DNN_CONV_DEPTHWISE ? piece.plan->blocks.nc : end;
    piece.buffers = task->buffers;
    for (size_t a = 0; a < DNN__AXES; a++) {
        piece.outputs.first[a] = task->first[DNN__W - a];
        piece.outputs.count[a] = task->count[DNN__W - a];
    }
    for (size_t i = 0; i < task->count[DNN__CONV_GROUPS]; i++) {
        piece.group = task->first[DNN__CONV_GROUPS] + i;
        for (piece.col = task->first[DNN__CONV_COLS]; piece.col < end; piece.col += most) {
            piece.cols = dnn__min(most, end - piece.col);
            dnn__convolve_piece(&piece);
        }
    }
}

/* ---- Cutting the depth ----------------------------------------------------------------------- */

static inline size_t dnn__parts_along(size_t length, size_t side) {
    return side < length ? dnn__divide_up(length, side) : 1;
}

static inline dnn__depth dnn__part_of_depth(const dnn__depth *whole, const dnn__depth_size *size,
                                            size_t index) {
    dnn__depth part = *whole;
    if (size->channels < whole->channels) {
        const size_t across = dnn__divide_up(whole->channels, size->channels);
        const size_t skipped = index % across * size->channels;
        part.channel += skipped;
        part.channels = dnn__min(size->channels, whole->channels - skipped);
        index /= across;
    }
    for (size_t a = DNN__W; a > 0; a--) {
        if (size->taps[a] >= whole->taps.count[a])
            continue;
        const size_t parts = dnn__divide_up(whole->taps.count[a], size->taps[a]);
        const size_t skipped = index % parts * size->taps[a];
        part.taps.first[a] += skipped;
        part.taps.count[a] = dnn__min(size->taps[a], whole->taps.count[a] - skipped);
        index /= parts;
    }
    return part;
}

/* Along one axis, `taps` taps from `first` on are cut into parts of this side. This gives the part
 * that holds, or is nearest to, the tap that lies `distance` inputs from the start of the filter.
 */
static inline size_t dnn__part_nearest(const dnn__window *axis, ptrdiff_t distance, size_t first,
                                       size_t taps, size_t side) {
    const size_t tap = distance > 0 ? (size_t)distance / axis->dilation : 0;
    return dnn__min(tap - dnn__min(tap, first), taps - 1) / side;
}

/* Leaves out the parts at either end whose taps meet only padding, for every output of the piece.
 * At least one is left. The lowest tap that matters is the one with which the piece's last output
 * meets the first input, and the highest is the one with which its first output meets the last
 * input. */
static inline dnn__depth_range dnn__parts_in_reach(const dnn__conv_piece *piece,
                                                   const dnn__depth *whole,
                                                   const dnn__depth_size *size) {
    const dnn__box *out = &piece->outputs;
    size_t first = 0;
    size_t last = 0;
    for (size_t a = 1; a < DNN__AXES; a++) {
        const dnn__window *axis = &piece->plan->conv->axes[a];
        const size_t taps = whole->taps.count[a];
        if (size->taps[a] >= taps)
            continue;
        const size_t parts = dnn__divide_up(taps, size->taps[a]);
        if (DNN__SAVE_FLASH) { /* leaves none out */
            last = (last + 1) * parts - 1;
            continue;
        }
        const ptrdiff_t to_first = -dnn__input_at(axis, out->first[a] + out->count[a] - 1, 0);
        const ptrdiff_t to_last =
            (ptrdiff_t)((axis->in - 1) * axis->up) - dnn__input_at(axis, out->first[a], 0);
        first = first * parts +
                dnn__part_nearest(axis, to_first, whole->taps.first[a], taps, size->taps[a]);
        last = last * parts +
               dnn__part_nearest(axis, to_last, whole->taps.first[a], taps, size->taps[a]);
    }
    const size_t across = dnn__parts_along(whole->channels, size->channels);
    const dnn__depth_range range = {first * across, (last + 1) * across, across};
    return range;
}

/* ---- Where the sums go ----------------------------------------------------------------------- */

/* Two arrays to go through side by side, in lines along the last axis. */
typedef struct dnn__walk {
    size_t count[DNN__AXES];
    size_t from[DNN__AXES], to[DNN__AXES]; /* strides */
} dnn__walk;

/* Makes lines longer, by joining axes wherever one carries on from another in both arrays. */
static inline void dnn__join_axes(dnn__walk *walk) {
    size_t inner = DNN__W;
    for (size_t a = DNN__W; a--;) {
        if (walk->from[a] == walk->count[inner] * walk->from[inner] &&
            walk->to[a] == walk->count[inner] * walk->to[inner]) {
            walk->count[inner] *= walk->count[a];
            walk->count[a] = 1;
        } else if (walk->count[a] > 1) {
            inner = a;
        }
    }
}

/* From one pixel of y to the next along each axis, in rows of the sink. */
static inline void dnn__rows_of_y(size_t stride[DNN__AXES], const dnn__conv *c) {
    const size_t count[DNN__AXES] = {1, c->axes[1].out, c->axes[2].out, c->axes[3].out};
    dnn__dense_strides(stride, count, 1);
}

/* From one pixel's staged words to the next, with so many in each. Folded pixels have no gaps. */
static inline size_t dnn__staged_words_bytes(const dnn__conv_plan *plan, size_t cols) {
    if (plan->fold > 1)
        return cols * sizeof(float);
    return dnn__packed_row_bytes(dnn__round_up(cols, dnn__lanes()) * sizeof(float));
}

/* The same for sums. If they have all the channels of y, whose pixels have no gaps, then neither do
 * theirs: the sink's part for memory then takes a band of them as one run. */
static inline size_t dnn__staged_sums_bytes(const dnn__conv_plan *plan) {
    const dnn__view *y = &plan->conv->sink.output;
    const size_t cols = plan->blocks.nc;
    const bool is_dense = y->row_bytes == cols * y->codec->bytes && y->cols == cols;
    return is_dense && cols < dnn__nr() ? cols * sizeof(float)
                                        : dnn__staged_words_bytes(plan, cols);
}

/* Complete sums take one of three ways to y:
 *
 *   - Through the sink's part for registers, straight into y.
 *   - The same into a stage, if the sink has a `store` to take them on from there.
 *   - Into a stage as they are, and through the whole sink later. That is for a sink that stores
 *     narrow values, which the stage cannot hold, or adds matrices, whose rows are not the stage's.
 */
static inline void dnn__find_target(dnn__target *target, const dnn__conv_piece *piece, size_t col,
                                    size_t cols) {
    const dnn__conv_plan *plan = piece->plan;
    target->col = col;
    target->cols = cols;
    dnn__rows_of_y(target->row_stride, plan->conv);
    target->sink_row = dnn__offset(piece->outputs.first, target->row_stride);
    target->sink_col = piece->group * plan->conv->outputs + col;
    target->sink = &plan->in_registers;
    if (plan->blocks.stage_y) {
        const dnn__sink *sink = &plan->conv->sink;
        dnn__dense_strides(target->row_stride, piece->outputs.count, 1);
        target->result =
            dnn__matrix_of(piece->buffers[DNN__CONV_SUMS], dnn__staged_sums_bytes(plan));
        if (!sink->store || sink->addend_count)
            target->sink = NULL;
    } else {
        target->result = dnn__sink_target(target->sink, target->sink_row, target->sink_col);
    }
}

/* Between blocks, sums wait in up to three buffers (see dnn__partial_sums). The first is the
 * target's result. If more are needed the result is a stage, and they follow it in scratch. */
static inline dnn__partial_sums dnn__sums_of_target(const dnn__conv_piece *piece,
                                                    const dnn__target *target, size_t chains) {
    const dnn__conv_plan *plan = piece->plan;
    const size_t bytes =
        plan->blocks.stage_y ? dnn__volume(piece->outputs.count) * target->result.row_bytes : 0;
    return dnn__partial_sums_of(chains, plan->chain_group, plan->blocks.splits_chains,
                                target->result, dnn__matrix_at(target->result, 0, bytes), bytes);
}

/* Does what the kernels have left of the sink, which is all of it or the part that works in memory.
 * It goes in bands that stay in level 1. */
static inline void dnn__finish_target(const dnn__conv_piece *piece, const dnn__target *target) {
    const dnn__conv_plan *plan = piece->plan;
    const dnn__sink *sink = &plan->conv->sink;
    if (target->sink && !dnn__works_in_memory(sink))
        return;
    const size_t unit = target->sink ? DNN__CHUNK_ROWS : 3 * DNN__CHUNK_ROWS; /* whole tiles too */
    const size_t band =
        unit * dnn__max(1, DNN__TUNE_BAND_BYTES / sizeof(float) / unit / target->cols);
    size_t at[DNN__AXES] = {0};
    dnn__walk walk;
    memcpy(walk.count, piece->outputs.count, sizeof walk.count);
    memcpy(walk.from, target->row_stride, sizeof walk.from);
    dnn__rows_of_y(walk.to, plan->conv);
    dnn__join_axes(&walk);
    do {
        for (size_t i = 0; i < walk.count[DNN__W]; i += band) {
            const dnn__matrix sums =
                dnn__matrix_at(target->result, dnn__offset(at, walk.from) + i, 0);
            const dnn__span span = {target->sink_row + dnn__offset(at, walk.to) + i,
                                    dnn__min(band, walk.count[DNN__W] - i), target->sink_col,
                                    target->cols};
            if (target->sink)
                dnn__sink_finish(plan->kernel, sink, sums, span);
            else
                dnn__sink_sums(plan->kernel, sink, sums, span);
        }
    } while (dnn__advance(at, walk.count, DNN__W));
}

/* =================================================================================================
 * 3. Regions and lines
 *
 * Offers: dnn__stretch, dnn__stretch_from, dnn__list_rows.
 *
 * Along an axis the outputs fall into stretches that use the same taps, and a stretch from each
 * axis makes a region. A filter of 3 taps with a padding of 1 has three stretches:
 *
 *     output       0      1      2      3      4
 *     its taps     1,2    0,1,2  0,1,2  0,1,2  0,1
 *     stretch      a      b      b      b      c
 *
 * Transposed, with a stride of 2, it has two, each of which takes every other output:
 *
 *     output       0      1      2      3      4
 *     its taps     1      0,2    1      0,2    1
 *     stretch      a      b      a      b      a
 *
 * Within a region every tap is a matrix product, whose A has a row for each pixel. A line is some
 * pixels that are evenly spaced, and so can be the rows of a block.
 * ============================================================================================== */

typedef struct dnn__stretch {
    size_t out, count; /* its outputs, which lie axis.up apart */
    size_t tap, taps;  /* which lie axis.tap_step apart */
    size_t in;         /* that the first tap of the first output reads */
} dnn__stretch;

/* A region, and how to find the next. */
typedef struct dnn__region {
    dnn__stretch along[DNN__AXES];
    size_t phase[DNN__AXES]; /* how far the stretch starts into the box, modulo axis.up */
} dnn__region;

/* What a block multiplies, and how. */
typedef struct dnn__operands dnn__operands;
struct dnn__operands {
    const dnn__conv_block *block;
    const dnn__inputs *inputs;
    /* A and B for the block's first tap and channel. Each further tap moves A to another pixel, and
     * B on by b_tap_bytes. a_tap_bytes moves A within that pixel; it is 0 but on the path of few
     * outputs. */
    const char *a;
    size_t a_k_bytes, a_tap_bytes;
    dnn__panels b;
    size_t b_tap_bytes;
    size_t depth; /* of one tap */
    /* Unless NULL, it gives a region's product the offsets that integer sums start from. */
    void (*add_offsets)(dnn__block *product, const dnn__operands *operands,
                        const dnn__region *region);
    void (*multiply)(const dnn__operands *operands, const dnn__block *product,
                     dnn__prefetch *prefetch);
    /* Unless NULL, this stands in for loop 5 and `multiply`. It goes along all the taps of w by
     * itself, and allows for their padding. So it is given whole lines of the box, with A at the
     * first of the inputs along w. */
    void (*slide)(const dnn__operands *operands, const dnn__block *first, const dnn__walk *walk);
    void *context; /* for those functions */
};

static inline void dnn__first_region(dnn__region *region, const dnn__operands *operands);
static inline bool dnn__next_region(dnn__region *region, const dnn__operands *operands);
static inline void dnn__list_terms(dnn__block *product, dnn__term *terms,
                                   const dnn__operands *operands, const dnn__region *region);

static inline bool dnn__has_taps(const dnn__region *region) {
    return region->along[1].taps && region->along[2].taps && region->along[3].taps;
}

/* Makes `line` the block that lies so many bytes along A, and so many rows down, from `first`. */
DNN__INLINE void dnn__move_block(dnn__block *line, const dnn__block *first, size_t a_bytes,
                                 size_t rows) {
    line->a.data = first->a.data + a_bytes;
    line->start = dnn__matrix_at(first->start, rows, 0);
    for (size_t e = 0; e < first->earlier_count; e++)
        line->earlier[e] = dnn__matrix_at(first->earlier[e], rows, 0);
    line->to = dnn__matrix_at(first->to, rows, 0);
    line->row = first->row + rows;
}

/* Loop 5. `first` is the block of the first line. */
static inline void dnn__multiply_lines(const dnn__operands *operands, const dnn__block *first,
                                       const dnn__walk *walk, dnn__prefetch *prefetch) {
    size_t at[DNN__AXES] = {0};
    operands->multiply(operands, first, prefetch);
    if (!dnn__advance(at, walk->count, DNN__W))
        return;
    dnn__block line = *first;
    do {
        dnn__move_block(&line, first, dnn__offset(at, walk->from), dnn__offset(at, walk->to));
        operands->multiply(operands, &line, prefetch);
    } while (dnn__advance(at, walk->count, DNN__W));
}

/* Lists the next rows of a walk from `at` on, and moves that past them. */
static inline void dnn__list_rows(dnn__row_place *table, size_t rows, const dnn__walk *walk,
                                  size_t at[DNN__AXES]) {
    for (size_t i = 0; i < rows;) {
        dnn__row_place place = {dnn__offset(at, walk->from), dnn__offset(at, walk->to)};
        const size_t run = dnn__min(rows - i, walk->count[DNN__W] - at[DNN__W]);
        DNN__ROLLED
        for (const size_t end = i + run; i < end; i++) {
            table[i] = place;
            place.a += walk->from[DNN__W];
            place.row += walk->to[DNN__W];
        }
        at[DNN__W] += run - 1;
        dnn__advance(at, walk->count, DNN__AXES);
    }
}

/* Short lines would make tiles of few rows, which are slow. So in their place a table lists the
 * pixels of many lines. If it must be filled several times, the last time has at least half of it.
 */
static inline void dnn__multiply_by_table(const dnn__operands *operands, const dnn__block *first,
                                          const dnn__walk *walk, dnn__prefetch *prefetch) {
    dnn__row_place table[DNN__TUNE_TABLE_ROWS];
    dnn__block listed = *first;
    size_t at[DNN__AXES] = {0};
    listed.row_table = table;
    for (size_t left = dnn__volume(walk->count); left; left -= listed.rows) {
        listed.rows = left <= DNN__TUNE_TABLE_ROWS
                          ? left
                          : DNN__TUNE_TABLE_ROWS / (left < 2 * DNN__TUNE_TABLE_ROWS ? 2 : 1);
        dnn__list_rows(table, listed.rows, walk, at);
        operands->multiply(operands, &listed, prefetch);
    }
}

/* Whether a product that has nothing to multiply would only copy its sums onto themselves. Adding
 * earlier sums to its 0 is no copy, since it turns -0 into +0. */
static inline bool dnn__changes_nothing(const dnn__block *product) {
    return !product->sink && !product->earlier_count && product->start.data == product->to.data;
}

/* The product of a walk's first line, which starts at this row of the target. Its depth is 0. */
DNN__INLINE dnn__block dnn__product_of_line(const dnn__operands *operands, const dnn__walk *walk,
                                            size_t row) {
    const dnn__conv_block *block = operands->block;
    const dnn__target *target = block->target;
    const dnn__rows a = {operands->a, walk->from[DNN__W], operands->a_k_bytes};
    dnn__block product = dnn__block_of(walk->count[DNN__W], target->cols, 0, a, operands->b,
                                       dnn__matrix_at(target->result, row, 0));
    product.row_step = walk->to[DNN__W];
    product.sink = target->sink;
    product.row = target->sink_row + row;
    product.col = target->sink_col;
    /* Unless the block ends the sum, this takes the sink away and sends `to` where the sums wait.
     */
    dnn__route_sums(&product, &block->place, &block->sums, row, 0);
    return product;
}

static inline void dnn__multiply_region(const dnn__operands *operands, const dnn__region *region,
                                        dnn__prefetch *prefetch) {
    const dnn__conv_block *block = operands->block;
    const dnn__conv_piece *piece = block->piece;
    const dnn__target *target = block->target;
    const dnn__inputs *inputs = operands->inputs;
    const bool has_taps = dnn__has_taps(region);

    /* How its pixels lie in A, in bytes, and in the target, in rows. */
    dnn__walk walk;
    size_t row = 0;
    for (size_t a = 0; a < DNN__AXES; a++) {
        const dnn__window *axis = &piece->plan->conv->axes[a];
        walk.count[a] = region->along[a].count;
        walk.from[a] =
            has_taps ? dnn__steps_in(axis->stride, inputs->step[a]) * inputs->array.stride[a] : 0;
        walk.to[a] = axis->up * target->row_stride[a];
        row += (region->along[a].out - piece->outputs.first[a]) * target->row_stride[a];
    }
    if (!operands->slide)
        dnn__join_axes(&walk);

    dnn__term terms[DNN__TUNE_CONV_TERMS];
    dnn__block product = dnn__product_of_line(operands, &walk, row);
    if (has_taps)
        dnn__list_terms(&product, terms, operands, region);
    else if (dnn__changes_nothing(&product))
        return;
    if (operands->add_offsets)
        operands->add_offsets(&product, operands, region);

    const size_t short_line = piece->plan->fold > 1 ? 2 : DNN__TUNE_SHORT_LINE;
    if (!DNN__SAVE_FLASH && operands->slide)
        operands->slide(operands, &product, &walk);
    else if (!DNN__SAVE_FLASH && product.rows < short_line &&
             product.rows < dnn__volume(walk.count))
        dnn__multiply_by_table(operands, &product, &walk, prefetch);
    else
        dnn__multiply_lines(operands, &product, &walk, prefetch);
}

/* Loop 4. `prefetch` may be NULL. */
static inline void dnn__multiply_regions(const dnn__operands *operands, dnn__prefetch *prefetch) {
    dnn__region region;
    dnn__first_region(&region, operands);
    do
        dnn__multiply_region(operands, &region, prefetch);
    while (dnn__next_region(&region, operands));
}

/* Gives a product a term for each of its region's taps, and moves its A and B to the first of them.
 * The taps along w make a single term if they carry on from one another. dnn__block_of_chain
 * sees to it that the terms fit their list. */
static inline void dnn__list_terms(dnn__block *product, dnn__term *terms,
                                   const dnn__operands *operands, const dnn__region *region) {
    const dnn__conv *c = operands->block->piece->plan->conv;
    const dnn__inputs *inputs = operands->inputs;
    dnn__walk taps;   /* from is in A, and to in B */
    size_t apart = 1; /* in taps, of neighbours along this axis */
    for (size_t a = DNN__AXES; a--;) {
        const dnn__window *axis = &c->axes[a];
        const dnn__stretch *stretch = &region->along[a];
        const size_t skipped = (stretch->tap - operands->block->depth.taps.first[a]) * apart;
        const size_t pixel = dnn__steps_in(stretch->in - inputs->box.first[a], inputs->step[a]);
        product->a.data += pixel * inputs->array.stride[a] + skipped * operands->a_tap_bytes;
        product->b.data += skipped * operands->b_tap_bytes;
        taps.count[a] = stretch->taps;
        taps.from[a] = axis->tap_gap * inputs->array.stride[a] +
                       axis->tap_step * apart * operands->a_tap_bytes;
        taps.to[a] = axis->tap_step * apart * operands->b_tap_bytes;
        apart *= axis->taps;
    }
    product->depth = operands->depth;
    /* With one channel, the taps along w can be the K loop, however far apart they are. */
    if (product->depth == 1 && taps.count[DNN__W] > 1) {
        product->a.k_bytes = taps.from[DNN__W];
        product->b.k_bytes = taps.to[DNN__W];
    }
    if (taps.from[DNN__W] == product->depth * product->a.k_bytes &&
        taps.to[DNN__W] == product->depth * product->b.k_bytes) {
        product->depth *= taps.count[DNN__W];
        taps.count[DNN__W] = 1;
    }
    size_t at[DNN__AXES] = {0};
    size_t count = 0;
    do {
        terms[count].a = (ptrdiff_t)dnn__offset(at, taps.from);
        terms[count].b = (ptrdiff_t)dnn__offset(at, taps.to);
        count++;
    } while (dnn__advance(at, taps.count, DNN__AXES));
    if (count > 1) {
        product->terms = terms;
        product->term_count = count;
    }
}

/* ---- Finding the regions --------------------------------------------------------------------- */

/* The stretch that starts at `out`, for outputs before `end` and taps from `tap` to `tap_end`. As
 * the output moves on, so does the filter. The stretch ends when a tap moves from the padding onto
 * the first input, or off the last input into the padding. */
static inline dnn__stretch dnn__stretch_from(const dnn__window *axis, size_t out, size_t end,
                                             size_t tap, size_t tap_end) {
    dnn__stretch s = {out, dnn__steps_in(end - out, axis->up), 0, 0, 0};
    ptrdiff_t in = dnn__input_at(axis, out, tap);
    if (axis->up > 1) { /* pass over the taps that fall in gaps, and then count real inputs */
        for (; tap < tap_end && in % (ptrdiff_t)axis->up; tap++)
            in += (ptrdiff_t)axis->dilation;
        in /= (ptrdiff_t)axis->up;
    }
    size_t taps = dnn__steps_in(tap_end - tap, axis->tap_step);
    if (in < 0 && taps) { /* some taps are in the padding before the first input */
        const size_t before = dnn__min(taps, dnn__steps_in((size_t)-in, axis->tap_gap));
        const size_t distance = (size_t)-in - (before - 1) * axis->tap_gap;
        s.count = dnn__min(s.count, dnn__steps_in(distance, axis->stride));
        in += (ptrdiff_t)(before * axis->tap_gap);
        tap += before * axis->tap_step;
        taps -= before;
    }
    if (taps && (size_t)in < axis->in) { /* some meet inputs */
        s.in = (size_t)in;
        s.tap = tap;
        s.taps = dnn__min(taps, dnn__steps_in(axis->in - s.in, axis->tap_gap));
        const size_t distance = axis->in - s.in - (s.taps - 1) * axis->tap_gap;
        s.count = dnn__min(s.count, dnn__steps_in(distance, axis->stride));
    }
    return s;
}

/* Moves axis a to the stretch that starts `from` the box's first output, if that is in the box. */
static inline bool dnn__enter_stretch(dnn__region *region, const dnn__operands *operands, size_t a,
                                      size_t from) {
    const dnn__conv_piece *piece = operands->block->piece;
    const dnn__box *taps = &operands->block->depth.taps;
    const size_t first = piece->outputs.first[a];
    const size_t count = piece->outputs.count[a];
    if (from >= count)
        return false;
    const dnn__stretch whole_line = {first, count, taps->first[a], 1,
                                     operands->inputs->box.first[a]};
    if (a == DNN__W && operands->slide)
        region->along[a] = whole_line;
    else
        region->along[a] =
            dnn__stretch_from(&piece->plan->conv->axes[a], first + from, first + count,
                              taps->first[a], taps->first[a] + taps->count[a]);
    return true;
}

static inline void dnn__first_region(dnn__region *region, const dnn__operands *operands) {
    for (size_t a = 0; a < DNN__AXES; a++) {
        region->phase[a] = 0;
        dnn__enter_stretch(region, operands, a, 0);
    }
}

/* Along each axis it goes through the stretches of one phase, and then of the next. */
static inline bool dnn__next_region(dnn__region *region, const dnn__operands *operands) {
    const dnn__conv_piece *piece = operands->block->piece;
    for (size_t a = DNN__W; a > 0; a--) {
        const size_t up = piece->plan->conv->axes[a].up;
        const size_t from = region->along[a].out - piece->outputs.first[a];
        if (dnn__enter_stretch(region, operands, a, from + region->along[a].count * up))
            return true;
        if (++region->phase[a] < up && dnn__enter_stretch(region, operands, a, region->phase[a]))
            return true;
        region->phase[a] = 0;
        if (from)
            dnn__enter_stretch(region, operands, a, 0);
    }
    return false;
}

/* =================================================================================================
 * 4. Staging inputs
 *
 * Offers nothing.
 *
 * A kernel reads x where it lies if its channels are adjacent and of the right type. Otherwise the
 * pixels that a task reads are first converted into scratch, which is called staging.
 * ============================================================================================== */

/* A single tap with a stride reads only some inputs, and only those need staging. */
static inline size_t dnn__input_step(const dnn__conv *c, const dnn__depth_size *size, size_t a) {
    const bool runs_along_pixels = a == DNN__W && !dnn__has_adjacent_channels(&c->x);
    return size->taps[a] > 1 || runs_along_pixels ? 1 : c->axes[a].stride;
}

/* The most pixels that a box of outputs reads through a box of taps. */
static inline size_t dnn__input_pixels(const dnn__conv *c, const size_t side[DNN__AXES],
                                       const dnn__depth_size *size) {
    size_t count[DNN__AXES];
    for (size_t a = 0; a < DNN__AXES; a++) {
        const dnn__window *axis = &c->axes[a];
        const size_t reach =
            (side[a] - 1) * axis->stride + (size->taps[a] - 1) * axis->dilation + 1;
        count[a] = dnn__steps_in(dnn__min(dnn__steps_in(reach, axis->up), axis->in),
                                 dnn__input_step(c, size, a));
    }
    return dnn__volume(count);
}

/* Finds the pixels that a piece reads through some taps, and points the array at them in x, from
 * `channel` on. */
static inline void dnn__find_inputs(dnn__inputs *inputs, const dnn__conv_piece *piece,
                                    const dnn__depth *depth, size_t channel) {
    const dnn__conv *c = piece->plan->conv;
    const dnn__box *out = &piece->outputs;
    const dnn__box *taps = &depth->taps;
    for (size_t a = 0; a < DNN__AXES; a++) {
        const dnn__window *axis = &c->axes[a];
        const size_t step = dnn__input_step(c, &piece->plan->blocks.prepared, a);
        const ptrdiff_t low = dnn__input_at(axis, out->first[a], taps->first[a]);
        const ptrdiff_t high = dnn__input_at(axis, out->first[a] + out->count[a] - 1,
                                             taps->first[a] + taps->count[a] - 1);
        const size_t inside =
            (size_t)low + (low < 0 ? dnn__steps_in((size_t)-low, step) * step : 0);
        const size_t first = dnn__steps_in(inside, axis->up);
        const size_t end =
            high < 0 ? 0 : dnn__min(dnn__steps_in((size_t)high + 1, axis->up), axis->in);
        inputs->box.first[a] = first < end ? first : 0;
        inputs->box.count[a] = first < end ? dnn__steps_in(end - first, step) : 0;
        inputs->step[a] = step;
        inputs->array.stride[a] = c->x.stride[a] * step;
    }
    inputs->channel = depth->channel;
    inputs->array.data =
        c->x.data + dnn__offset(inputs->box.first, c->x.stride) + channel * c->x.channel_bytes;
}

/* Converts so many channels of inputs that lie in x into `to`, and points the array there. */
static inline void dnn__stage_inputs(dnn__inputs *inputs, const dnn__tensor *x, size_t channels,
                                     dnn__pack_fn *convert, char *to, size_t pixel_bytes) {
    const dnn__array from = inputs->array;
    inputs->array.data = to;
    dnn__dense_strides(inputs->array.stride, inputs->box.count, pixel_bytes);
    if (!dnn__volume(inputs->box.count))
        return;
    DNN__NOTE_COPY(dnn__volume(inputs->box.count) * channels);
    size_t at[DNN__AXES] = {0};
    dnn__walk walk;
    memcpy(walk.count, inputs->box.count, sizeof walk.count);
    memcpy(walk.from, from.stride, sizeof walk.from);
    memcpy(walk.to, inputs->array.stride, sizeof walk.to);
    dnn__join_axes(&walk);
    do {
        const dnn__view line = {x->codec,           from.data + dnn__offset(at, walk.from),
                                walk.count[DNN__W], channels,
                                walk.from[DNN__W],  x->channel_bytes};
        convert(to + dnn__offset(at, walk.to), pixel_bytes, &line);
    } while (dnn__advance(at, walk.count, DNN__W));
}

/* So many channels as the plan's kernel takes them, which is in whole groups. */
static inline size_t dnn__padded_channels(const dnn__conv_plan *plan, size_t channels) {
    return dnn__steps_in(channels, plan->kernel->k_group) * plan->kernel->k_group;
}

/* The bytes of a pixel that is staged for that kernel. With few inputs, pixels have no gaps. */
static inline size_t dnn__staged_pixel_bytes(const dnn__conv_plan *plan, size_t channels) {
    const size_t bytes = dnn__padded_channels(plan, channels) * plan->kernel->a_bytes;
    return plan->path == DNN_CONV_FEW_INPUTS ? bytes : dnn__packed_row_bytes(bytes);
}

/* The `prepare` of a path that multiplies by block products. */
static inline void dnn__prepare_rows(dnn__inputs *inputs, const dnn__conv_piece *piece,
                                     const dnn__depth *depth) {
    const dnn__conv_plan *plan = piece->plan;
    dnn__find_inputs(inputs, piece, depth, piece->group * plan->conv->inputs + depth->channel);
    if (plan->stage_x)
        dnn__stage_inputs(inputs, &plan->conv->x, depth->channels, plan->kernel->pack_a,
                          piece->buffers[DNN__CONV_INPUTS],
                          dnn__staged_pixel_bytes(plan, depth->channels));
}

/* =================================================================================================
 * 5. The general path
 *
 * Offers nothing.
 *
 * A row of A is a pixel's channels, and each tap is one term of a product. The blob has a matrix
 * for each group, and in each panel of that a "segment" for each tap, which has a row for each
 * channel.
 *
 * With few channels such a term would be short. But if x holds nothing between one pixel's channels
 * and the next pixel's, all the taps along w make one longer term. Other groups' channels, or
 * padding to whole words, would be in the way. So the path of few inputs stages x wherever they
 * are, and is otherwise the same.
 * ============================================================================================== */

/* The weights of a block's channels in the blob, from a segment and from the start of a panel on.
 */
static inline dnn__panels dnn__packed_weights(const dnn__conv_piece *piece, size_t segment,
                                              size_t channel, size_t col) {
    const dnn__conv_plan *plan = piece->plan;
    const dnn__panels all = dnn__blob_panels(plan->blob, plan->packed, piece->group, segment);
    return dnn__panels_at(plan->kernel, all, channel, col);
}

/* `depth` rows of those, as the kernel reads them: where they lie, or widened into scratch. */
static inline dnn__panels dnn__prepare_weights(const dnn__conv_piece *piece, dnn__panels packed,
                                               size_t depth, size_t cols) {
    const dnn__kernel *kernel = piece->plan->kernel;
    if (!kernel->expand_b)
        return packed;
    const size_t k_bytes = dnn__kernel_nr(kernel) * kernel->b_bytes;
    const dnn__panels wide = {piece->buffers[DNN__CONV_WEIGHTS], k_bytes, depth * k_bytes, 0};
    DNN__NOTE_COPY(depth * cols);
    kernel->expand_b(piece->buffers[DNN__CONV_WEIGHTS], wide.panel_bytes, packed, depth, cols);
    return wide;
}

static inline size_t dnn__widened_weights_bytes(const dnn__kernel *kernel, size_t depth,
                                                size_t cols) {
    if (!kernel->expand_b)
        return 0;
    return dnn__size_mul(depth, dnn__round_up(cols, dnn__kernel_nr(kernel)) * kernel->b_bytes);
}

/* Whether a block is the very first of its sums, which is the one that adds an integer bias. */
static inline bool dnn__starts_sums(const dnn__conv_block *block) {
    return block->place.chain == 0 && block->place.opens;
}

/* The sum of each column of the weights over a region's taps. The blob has each tap's. */
static inline void dnn__sum_weights(char *to, const dnn__conv_block *block,
                                    const dnn__region *region) {
    const dnn__conv_plan *plan = block->piece->plan;
    const dnn__conv *c = plan->conv;
    const size_t tap_bytes = c->outputs * sizeof(int32_t);
    const size_t first[DNN__AXES] = {0, region->along[1].tap, region->along[2].tap,
                                     region->along[3].tap};
    const size_t w_bytes = c->axes[3].tap_step * tap_bytes;
    const size_t h_bytes = c->axes[2].tap_step * c->axes[3].taps * tap_bytes;
    const size_t d_bytes = c->axes[1].tap_step * c->axes[2].taps * c->axes[3].taps * tap_bytes;
    const char *corner = plan->packed + dnn__blob_sums(plan->blob, block->piece->group, 0) +
                         block->target->col * sizeof(int32_t) +
                         dnn__tap_index(c, first) * tap_bytes;
    DNN__EACH_VECTOR(j, n, block->target->cols, {
        dnn__vi sum = dnn__vi_set(0);
        for (size_t d = 0; d < region->along[1].taps; d++) {
            for (size_t h = 0; h < region->along[2].taps; h++) {
                const char *line = corner + d * d_bytes + h * h_bytes + 4 * j;
                for (size_t w = 0; w < region->along[3].taps; w++)
                    sum = dnn__vi_add(sum, dnn__vi_load(line + w * w_bytes, n));
            }
        }
        dnn__vi_store(to + 4 * j, sum, dnn__lanes());
    });
}

/* The bytes that the next function needs: a row of column sums, and the kernel's own two. */
static inline size_t dnn__offsets_bytes(size_t cols) {
    return 3 * dnn__round_up(cols, dnn__lanes()) * sizeof(int32_t);
}

/* Zero points are allowed for as in GEMM, but only over the taps that a region has. Padding counts
 * as x's zero point, and so adds nothing. */
static inline void dnn__add_region_offsets(dnn__block *product, const dnn__operands *operands,
                                           const dnn__region *region) {
    const dnn__conv_block *block = operands->block;
    const dnn__conv *c = block->piece->plan->conv;
    const size_t taps = region->along[1].taps * region->along[2].taps * region->along[3].taps;
    char *sums = block->piece->buffers[DNN__CONV_OFFSETS];
    dnn_quant quant = *c->sink.quant;
    quant.bias = dnn__starts_sums(block) ? quant.bias : NULL;
    if (block->first_channels && dnn__needs_column_sums(&quant, c->x.codec->type))
        dnn__sum_weights(sums, block, region);
    const dnn__zero_points zero_points = {&quant,
                                          c->x.codec->type,
                                          block->first_channels,
                                          taps * c->inputs,
                                          sums,
                                          sums + dnn__offsets_bytes(product->cols) / 3};
    block->piece->plan->kernel->add_offsets(product, &zero_points);
}

static inline void dnn__multiply_pixels(const dnn__operands *operands, const dnn__block *product,
                                        dnn__prefetch *prefetch) {
    const dnn__conv_plan *plan = operands->block->piece->plan;
    const size_t row_bytes = product->depth * product->term_count * plan->kernel->a_bytes;
    if (DNN__SAVE_FLASH || !plan->prefetch_tensors || product->row_table) {
        dnn__block_product(plan->kernel, product, prefetch);
        return;
    }
    dnn__block distant = *product;
    distant.prefetch_a = !plan->stage_x && product->depth &&
                         operands->block->target->col == operands->block->piece->col;
    distant.prefetch_to = product->sink && row_bytes > DNN__TUNE_SHORT_K_BYTES;
    dnn__block_product(plan->kernel, &distant, prefetch);
}

/* The queue that fetches the next block of weights, a panel at a time. It follows this one along K
 * or, at the end of K, starts the next columns. */
static inline dnn__prefetch dnn__next_weights(const dnn__conv_block *block, dnn__panels own,
                                              size_t depth,
                                              dnn__prefetch queue[DNN__TUNE_CONV_PANELS]) {
    const dnn__conv_plan *plan = block->piece->plan;
    const dnn__conv *c = plan->conv;
    const size_t nr = dnn__kernel_nr(plan->kernel);
    const size_t panels = dnn__divide_up(block->target->cols, nr);
    const size_t bytes = depth * own.k_bytes;
    size_t rows =
        dnn__volume(block->piece->outputs.count) * 3 / 4; /* the borders have fewer taps */
    for (size_t a = 1; a < DNN__AXES; a++)
        rows = dnn__steps_in(rows, c->axes[a].up);
    if (bytes == own.panel_bytes)
        return dnn__prefetch_run(plan->kernel, (uintptr_t)own.data + panels * bytes, panels * bytes,
                                 rows, panels * nr, depth);
    uintptr_t next = (uintptr_t)own.data + bytes;
    if (block->place.closes && block->place.chain + 1 == block->place.chains)
        next += (panels - 1) * own.panel_bytes;
    const size_t count = dnn__min(panels, DNN__TUNE_CONV_PANELS);
    for (size_t i = 0; i < count; i++) {
        queue[i] =
            dnn__prefetch_run(plan->kernel, next + i * own.panel_bytes, bytes, rows, nr, depth);
        queue[i].next = i + 1 < count ? &queue[i + 1] : NULL;
    }
    return queue[0];
}

static inline void dnn__multiply_general(const dnn__conv_block *block, const dnn__inputs *inputs) {
    const dnn__conv_piece *piece = block->piece;
    const dnn__conv_plan *plan = piece->plan;
    const dnn__depth *depth = &block->depth;
    const size_t tap_depth = dnn__padded_channels(plan, depth->channels);
    const size_t block_depth = dnn__volume(depth->taps.count) * tap_depth;
    const dnn__panels packed = dnn__packed_weights(
        piece, dnn__tap_index(plan->conv, depth->taps.first), depth->channel, block->target->col);
    const bool has_inputs = dnn__volume(inputs->box.count) != 0;
    const dnn__panels b =
        has_inputs ? dnn__prepare_weights(piece, packed, block_depth, block->target->cols) : packed;
    const size_t a_bytes = plan->kernel->a_bytes;
    const dnn__operands operands = {
        .block = block,
        .inputs = inputs,
        .a = inputs->array.data + (depth->channel - inputs->channel) * a_bytes,
        .a_k_bytes = a_bytes,
        .b = b,
        .b_tap_bytes = tap_depth * b.k_bytes,
        .depth = tap_depth,
        .add_offsets = dnn__sums_ints(plan) ? dnn__add_region_offsets : NULL,
        .multiply = dnn__multiply_pixels};
    if (DNN__SAVE_FLASH || !plan->prefetch_weights) {
        dnn__multiply_regions(&operands, NULL);
        return;
    }
    dnn__prefetch queue[DNN__TUNE_CONV_PANELS];
    dnn__prefetch prefetch = dnn__next_weights(block, packed, block_depth, queue);
    dnn__multiply_regions(&operands, &prefetch);
}

static inline void dnn__measure_general(const dnn__conv_plan *plan, const dnn__conv_blocks *blocks,
                                        size_t bytes[DNN__BUFFERS]) {
    const size_t depth =
        dnn__volume(blocks->depth.taps) * dnn__padded_channels(plan, blocks->depth.channels);
    bytes[DNN__CONV_WEIGHTS] = dnn__widened_weights_bytes(plan->kernel, depth, blocks->nc);
    if (dnn__sums_ints(plan))
        bytes[DNN__CONV_OFFSETS] = dnn__offsets_bytes(blocks->nc);
}

/* =================================================================================================
 * 6. Lane by lane
 *
 * Offers: dnn__prefetch_pixels.
 *
 * Where a channel meets only its own weights, nothing is broadcast: each lane is a channel. These
 * kernels take a block as the block product does, and finish their tiles in the same way, but both
 * A and B have a value for each column:
 *
 *     for each p:  sum(pixel i, channel j) += A(i, p, j) * B(p, j)
 *
 * p goes along the depth of a term. Tiles, strips and variants are those of dnn_gemm.h, chapter 3.
 * A is read in its own type, and B has 32 bits. With integers both are words, which hold either one
 * s32 less its zero point, or a group of DNN_S8 for a dot product (chapter 8).
 * ============================================================================================== */

/* What these kernels need beside a block. */
typedef struct dnn__lane_options {
    const dnn__lane_kernels *kernels;
    const dnn__kernel *finisher; /* of the tiles that are handed over */
    bool has_narrow_sink;        /* it adds or stores 16-bit floats, which kernels for f32 cannot */

    const dnn_quant *quant;
    const dnn__sink *folded_sink;
    /* For sliding. The line's first output has its first tap on input `start`, of so many. */
    ptrdiff_t start;
    size_t inputs, taps, stride, dilation;
    size_t pixel_bytes, tap_bytes;
    /* A product is the first of so many lines, each so many bytes of A and rows after the last. */
    size_t lines, line_bytes, line_rows;
    size_t fetched_terms; /* of a tile's terms, the last so many fetch their next line of x */
    /* For permuting. A vector of columns has so many words of A, of which each lane first takes the
     * one in `places`. That moves on by `place_step` with each p. */
    size_t words;
    int32_t places[DNN__MOST_LANES], place_step;
    bool broadcasts; /* all lanes take the same word */
} dnn__lane_options;

/* Covers a span with tiles of one size, as dnn__run_tiles does. */
typedef void dnn__lane_fn(const dnn__block *product, const dnn__span *span,
                          const dnn__lane_options *options);

enum { DNN__SLIDING_HEIGHTS = 3 };

/* For one type of A. Each is by height, from low to tall, and by width, one vector and then more.
 */
struct dnn__lane_kernels {
    dnn__lane_fn *plain[2][2];
    dnn__lane_fn *sliding[DNN__SLIDING_HEIGHTS][2]; /* may be NULL */
};

DNN__INLINE bool dnn__lanes_are_ints(dnn_type type) { return !dnn__type_is_float(type); }

/* Integers have so much to their finishing that only the tiles of groups have their own copy. */
DNN__INLINE dnn__variant dnn__lane_variant(dnn_type type, size_t rows, size_t vectors) {
    dnn__variant variant = dnn__variant_for(type, rows, vectors);
    if (type == DNN_S32 || DNN__SAVE_FLASH)
        variant.types = 0;
    return variant;
}

DNN__INLINE void dnn__finish_lane_tile(dnn__variant variant, dnn__tile tile,
                                       const dnn__block *product, dnn__tile_place place,
                                       const dnn__lane_options *options) {
    if (variant.types && (variant.types != DNN__BIT(DNN_F32) || !options->has_narrow_sink))
        dnn__finish_tile(variant, tile, product, place);
    else
        dnn__hand_tile_to(options->finisher, variant, tile, product, place);
}

/* The bytes of A from one column to the next. */
DNN__INLINE size_t dnn__lane_bytes(dnn_type type) {
    return dnn__lanes_are_ints(type) ? sizeof(int32_t) : dnn__type_bytes(type);
}

/* How the lanes of a vector get their values of A. */
typedef enum dnn__lane_load { DNN__OWN_LANES, DNN__PERMUTED, DNN__BROADCAST } dnn__lane_load;

/* A row of a tile += its row of A * the weights. Unless its lanes are its own, each vector has so
 * many words of A. */
DNN__INLINE void dnn__lane_row(dnn_type type, dnn__lane_load load, dnn__tile tile, size_t i,
                               const char *a, dnn__vi *const *weights, const dnn__vi *places,
                               size_t words) {
    DNN__8_VECTORS(dnn__vi, x);
    DNN__UNROLL
    for (size_t v = 0; v < tile.vectors; v++) {
        const char *own = a + dnn__tile_col(tile, v) * dnn__lane_bytes(type);
        if (load == DNN__BROADCAST)
            *x[v] = dnn__vi_set(dnn__word(a + 4 * v * words));
        else if (load == DNN__PERMUTED)
            *x[v] = dnn__vi_permute(
                dnn__vi_load(a + 4 * v * words, DNN__MASKS ? words : dnn__lanes()), *places);
        else if (dnn__lanes_are_ints(type))
            *x[v] = dnn__vi_load(own, dnn__tile_lanes(tile, v));
        else
            *x[v] = dnn__vi_bits(dnn__vf_load_as(type, own, dnn__tile_lanes(tile, v)));
    }
    DNN__UNROLL
    for (size_t v = 0; v < tile.vectors; v++) {
        const size_t at = i * tile.vectors + v;
        if (type == DNN_S8)
            *tile.ints[at] = dnn__vi_dot_lanes(*x[v], *weights[v], *tile.ints[at]);
        else if (type == DNN_S32)
            *tile.ints[at] = dnn__vi_add(*tile.ints[at], dnn__vi_mul(*x[v], *weights[v]));
        else
            *tile.sums[at] = dnn__vf_accumulate(dnn__vf_from_bits(*x[v]),
                                                dnn__vf_from_bits(*weights[v]), *tile.sums[at]);
    }
}

/* tile += A * B for one term. The tile's columns start `offset` bytes along each of its rows of A.
 */
DNN__INLINE void dnn__lane_term(dnn_type type, dnn__tile tile, const dnn__block *product,
                                const char *const *rows, size_t offset, const char *b,
                                dnn__lane_load load, const dnn__lane_options *options) {
    DNN__8_VECTORS(dnn__vi, weights);
    const bool permutes = load != DNN__OWN_LANES;
    dnn__vi places = permutes ? dnn__vi_load(options->places, dnn__lanes()) : dnn__vi_set(0);
    const size_t words = permutes ? options->words : 0;
    DNN__ROLLED
    for (size_t left = type == DNN_S8 && !permutes ? 1 : product->depth; left; left--) {
        DNN__UNROLL
        for (size_t v = 0; v < tile.vectors; v++)
            *weights[v] = dnn__vi_load(b + 4 * dnn__tile_col(tile, v), dnn__tile_lanes(tile, v));
        DNN__UNROLL
        for (size_t i = 0; i < tile.rows; i++)
            dnn__lane_row(type, load, tile, i, dnn__indexed(rows[i], offset), weights, &places,
                          words);
        offset += load == DNN__BROADCAST ? sizeof(int32_t) : product->a.k_bytes;
        b = dnn__own_register(b + product->b.k_bytes, product->b.k_bytes);
        if (permutes)
            places = dnn__vi_plus(places, options->place_step);
    }
}

/* The same for every term, of a tile that starts at column j. */
DNN__INLINE void dnn__lane_terms(dnn_type type, bool permutes, dnn__tile tile,
                                 const dnn__block *product, const char *const *rows, size_t offset,
                                 size_t j, const dnn__lane_options *options) {
    DNN__ROLLED
    for (size_t t = 0; t < product->term_count; t++) {
        const dnn__term term = product->terms[t];
        const size_t own = (size_t)term.a + offset;
        const char *b = dnn__indexed(product->b.data + 4 * j, (size_t)term.b);
        if (!permutes)
            dnn__lane_term(type, tile, product, rows, own, b, DNN__OWN_LANES, options);
        else if (type == DNN_S8 && options->broadcasts)
            dnn__lane_term(type, tile, product, rows, own, b, DNN__BROADCAST, options);
        else
            dnn__lane_term(type, tile, product, rows, own, b, DNN__PERMUTED, options);
    }
}

/* Where a span ends within a tile, the tile's other rows repeat the last one. Interleaved bytes
 * always have a table of rows. */
DNN__INLINE void dnn__run_lanes(dnn_type type, bool permutes, size_t rows, size_t vectors,
                                const dnn__block *product, dnn__span span,
                                const dnn__lane_options *options) {
    DNN__24_VECTORS(dnn__vf, sums);
    DNN__24_VECTORS(dnn__vi, ints);
    const dnn__variant variant = dnn__lane_variant(type, rows, vectors);
    const size_t width = vectors * dnn__lanes();
    const bool is_interleaved = type == DNN_S8 && !permutes;
    const bool has_no_edge = permutes || (is_interleaved && vectors > 1);
    const dnn__tile tile = dnn__edge_tile_of(
        rows, vectors, has_no_edge ? width : dnn__min(width, span.cols), sums, ints);
    DNN__ROLLED
    for (size_t i = span.row; i < span.row + span.rows; i += rows) {
        const char *a[DNN__TALLEST_TILE];
        size_t row_index[DNN__TALLEST_TILE];
        DNN__UNROLL
        for (size_t r = 0; r < rows; r++) {
            const size_t row = dnn__min(i + r, span.row + span.rows - 1);
            const dnn__row_place even = {row * product->a.row_bytes, row * product->row_step};
            const dnn__row_place place =
                is_interleaved || product->row_table ? product->row_table[row] : even;
            a[r] = dnn__own_register(product->a.data + place.a, place.a);
            row_index[r] = place.row;
        }
        DNN__ROLLED
        for (size_t j = span.col; j < span.col + span.cols; j += width) {
            const dnn__tile_place place = {i, j, row_index};
            const size_t offset =
                permutes ? j / dnn__lanes() * 4 * options->words : j * dnn__lane_bytes(type);
            dnn__start_tile(variant, tile, product, place);
            dnn__lane_terms(type, permutes, tile, product, a, offset, j, options);
            dnn__finish_lane_tile(variant, tile, product, place, options);
        }
    }
}

DNN__INLINE void dnn__run_lane_tiles(dnn_type type, size_t rows, size_t vectors,
                                     const dnn__block *product, dnn__span span,
                                     const dnn__lane_options *options) {
    dnn__run_lanes(type, false, rows, vectors, product, span, options);
}

DNN__INLINE void dnn__run_permuting_tiles(dnn_type type, size_t rows, size_t vectors,
                                          const dnn__block *product, dnn__span span,
                                          const dnn__lane_options *options) {
    dnn__run_lanes(type, true, rows, vectors, product, span, options);
}

/* The `multiply` of operands whose context is a dnn__lane_options. */
static inline void dnn__multiply_lanes(const dnn__operands *operands, const dnn__block *product,
                                       dnn__prefetch *prefetch) {
    const dnn__lane_options *options = (const dnn__lane_options *)operands->context;
    const size_t wide = DNN__TUNE_LANE_VECTORS * dnn__lanes();
    const size_t tall_rows = product->rows - product->rows % DNN__TUNE_LANE_ROWS;
    (void)prefetch;
    for (size_t col = 0; col < product->cols;) {
        const size_t left = product->cols - col;
        const bool is_wide = left > wide - dnn__lanes();
        const size_t width = is_wide ? wide : dnn__lanes();
        const size_t cols = left < width ? left : left - left % width;
        const dnn__span tall = {0, tall_rows, col, cols};
        const dnn__span low = {tall_rows, product->rows - tall_rows, col, cols};
        if (tall.rows)
            options->kernels->plain[1][is_wide](product, &tall, options);
        if (low.rows)
            options->kernels->plain[0][is_wide](product, &low, options);
        col += cols;
    }
}

/* ---- Sliding ------------------------------------------------------------------------------------
 *
 * Neighbours along w share most of their inputs. So here the weights of two or three taps wait in
 * registers, and each input is loaded once for all the outputs that it reaches through them. A term
 * is a row of the filter. Inputs that would be padding are passed over.
 *
 * Neighbours along h share inputs too, but whole lines of x may not fit level 1. So a strip of a
 * few pixels goes down a band of lines before the next strip starts. Memory is several times slower
 * in that order, so larger tensors go a line at a time. In the largest, each line fetches the next.
 */

/* Some taps of one row of the filter, and the inputs under them. */
typedef struct dnn__slide {
    uintptr_t x;  /* where the first output's first input would be */
    size_t input; /* and its number, which wraps round if it is before the first */
    size_t inputs, pixel_bytes;
    const char *weights;
    size_t tap_bytes;
} dnn__slide;

/* For literal taps, and a literal stride. One tap can take any stride, as `spacing`. If `inside`,
 * only the first and the last input may be padding. */
DNN__INLINE void dnn__slide_taps(dnn_type type, dnn__tile tile, size_t taps, size_t stride,
                                 size_t spacing, bool inside, dnn__slide at) {
    DNN__8_VECTORS(dnn__vf, weights);
    DNN__ASSUME(tile.vectors > 0);
    const size_t pixels = (tile.rows - 1) * stride + taps;
    DNN__UNROLL
    for (size_t w = 0; w < taps * tile.vectors; w++)
        *weights[w] = dnn__tile_read(
            tile, (const float *)(const void *)(at.weights + w / tile.vectors * at.tap_bytes),
            w % tile.vectors);
    DNN__UNROLL
    for (size_t pixel = 0; pixel < pixels; pixel++) {
        if ((inside && pixel > 0 && pixel + 1 < pixels) ||
            DNN__LIKELY(at.input + pixel * spacing < at.inputs)) {
            DNN__UNROLL
            for (size_t v = 0; v < tile.vectors; v++) {
                const char *from =
                    (const char *)at.x + dnn__tile_col(tile, v) * dnn__type_bytes(type);
                const dnn__vf x = dnn__vf_load_as(type, from, dnn__lanes());
                DNN__UNROLL
                for (size_t tap = 0; tap < taps; tap++) {
                    const size_t i = (pixel - tap) / stride;
                    if (pixel >= tap && (pixel - tap) % stride == 0 && i < tile.rows)
                        *tile.sums[i * tile.vectors + v] = dnn__vf_accumulate(
                            x, *weights[tap * tile.vectors + v], *tile.sums[i * tile.vectors + v]);
                }
            }
        }
        at.x = (uintptr_t)dnn__own_register((const char *)(at.x + spacing * at.pixel_bytes),
                                            at.pixel_bytes);
    }
}

/* The same place, so many taps further along the filter. */
DNN__INLINE dnn__slide dnn__slide_on(dnn__slide at, size_t taps, size_t dilation) {
    at.x += taps * dilation * at.pixel_bytes;
    at.input += taps * dilation;
    at.weights += taps * at.tap_bytes;
    return at;
}

/* The same place in another row of the kernel. */
DNN__INLINE dnn__slide dnn__slide_of_term(dnn__slide at, const dnn__block *product, size_t term) {
    at.x += (uintptr_t)product->terms[term].a;
    at.weights += product->terms[term].b;
    return at;
}

/* All the terms of a tile. A literal stride of 1 or 2 takes the taps in threes and then in twos. 0
 * stands for any other stride or a dilation, which take them one at a time. */
DNN__INLINE void dnn__slide_terms(dnn_type type, dnn__tile tile, size_t stride,
                                  const dnn__block *product, const dnn__lane_options *options,
                                  dnn__slide first) {
    DNN__ROLLED
    for (size_t t = 0; t < product->term_count; t++) {
        dnn__slide at = dnn__slide_of_term(first, product, t);
        size_t left = options->taps;
        if (!stride) {
            DNN__ROLLED
            for (; left; left--) {
                dnn__slide_taps(type, tile, 1, 1, options->stride, false, at);
                at = dnn__slide_on(at, 1, options->dilation);
            }
            continue;
        }
        DNN__ROLLED
        for (; (left > 4) | (left == 3); left -= 3) {
            dnn__slide_taps(type, tile, 3, stride, 1, false, at);
            at = dnn__slide_on(at, 3, 1);
        }
        DNN__ROLLED
        for (; left; left -= 2) {
            dnn__slide_taps(type, tile, 2, stride, 1, false, at);
            at = dnn__slide_on(at, 2, 1);
        }
    }
}

/* Asks for a literal number of bytes in each of some pixels. */
DNN__INLINE void dnn__prefetch_pixels(uintptr_t first, size_t stride, size_t count, size_t bytes) {
    DNN__ROLLED
    for (; count; count--) {
        DNN__UNROLL
        for (size_t at = 0; at < bytes; at += DNN__LINE_BYTES)
            DNN__PREFETCH(first + at);
        first += stride;
    }
}

/* Asks for what the tile under this one will be the first to read, and for its results. This one
 * starts at `x`, and at `y` in the product's output. */
DNN__INLINE void dnn__prefetch_tile_below(dnn_type type, dnn__tile tile, const dnn__block *product,
                                          const dnn__lane_options *options, uintptr_t x,
                                          uintptr_t y) {
    const size_t bytes = tile.vectors * dnn__lanes() * dnn__type_bytes(type);
    if (DNN__LIKELY(!options->fetched_terms))
        return;
    DNN__ROLLED
    for (size_t t = dnn__min(options->fetched_terms, product->term_count); t; t--) {
        const uintptr_t line = x + (uintptr_t)product->terms[product->term_count - t].a;
        dnn__prefetch_pixels(line + options->line_bytes, options->pixel_bytes,
                             tile.rows * options->stride, bytes);
    }
    dnn__prefetch_pixels(y + options->line_rows * product->to.row_bytes,
                         product->row_step * product->to.row_bytes, tile.rows, bytes);
}

/* Three taps are the usual case, and have the least work to hide anything else in. So this takes a
 * strip of those that is `inside` down its lines, for a sink with no addends. It works on copies,
 * which the compiler knows that no store can change. */
DNN__INLINE void dnn__slide_three_taps(dnn_type type, dnn__variant variant, dnn__tile tile,
                                       size_t stride, const dnn__block *product, dnn__span strip,
                                       const dnn__lane_options *options, dnn__slide first) {
    const size_t width = tile.vectors * dnn__lanes();
    const dnn__term *const terms = product->terms;
    const dnn__term *const end = terms + product->term_count;
    const dnn__matrix to = dnn__matrix_at(product->to, strip.row * product->row_step, 0);
    dnn__block own = dnn__block_of(0, 0, 0, product->a, product->b,
                                   dnn__matrix_of(to.data, product->row_step * to.row_bytes));
    dnn__sink sink;
    sink.alpha = 1;
    sink.bias = product->sink && product->sink->bias ? product->sink->bias + product->col : NULL;
    sink.bias_is_by_rows = false;
    sink.addend_count = 0;
    sink.bounds = product->sink ? product->sink->bounds : 0;
    sink.low = sink.bounds ? product->sink->low : 0;
    sink.high = sink.bounds > 1 ? product->sink->high : 0;
    sink.type = product->sink ? product->sink->type : DNN_F32;
    own.sink = &sink;
    DNN__ROLLED
    for (size_t line = 0; line < options->lines; line++) {
        own.to.data = to.data + line * options->line_rows * to.row_bytes;
        DNN__ROLLED
        for (size_t next = strip.col; next < strip.col + strip.cols; next += width) {
            static const size_t rows[] = {0, 1, 2, 3, 4, 5, 6, 7};
            const size_t j = dnn__min(next, strip.col + strip.cols - width);
            const dnn__tile_place place = {0, j, rows};
            dnn__prefetch_tile_below(type, tile, product, options,
                                     first.x + j * dnn__type_bytes(type),
                                     (uintptr_t)own.to.data + j * dnn__type_bytes(type));
            dnn__tile_zero(tile);
            DNN__ROLLED
            for (const dnn__term *term = terms; term != end; term++) {
                dnn__slide at = first;
                at.x += (uintptr_t)term->a + j * dnn__type_bytes(type);
                at.weights += term->b + (ptrdiff_t)(4 * j);
                dnn__slide_taps(type, tile, 3, stride, 1, true, at);
            }
            dnn__finish_tile(variant, tile, &own, place);
        }
        first.x += options->line_bytes;
    }
}

/* The same for any strip. */
DNN__INLINE void dnn__slide_any_taps(dnn_type type, dnn__variant variant, dnn__tile tile,
                                     size_t stride, const dnn__block *product, dnn__span strip,
                                     const dnn__lane_options *options, dnn__slide first) {
    const size_t width = tile.vectors * dnn__lanes();
    DNN__ROLLED
    for (size_t line = 0; line < options->lines; line++) {
        size_t rows[DNN__TALLEST_TILE];
        DNN__UNROLL
        for (size_t r = 0; r < tile.rows; r++)
            rows[r] = (strip.row + r) * product->row_step + line * options->line_rows;
        DNN__ROLLED
        for (size_t next = strip.col; next < strip.col + strip.cols; next += width) {
            const size_t j = dnn__min(next, strip.col + strip.cols - width);
            const dnn__tile_place place = {strip.row, j, rows};
            dnn__slide at = first;
            at.x += j * dnn__type_bytes(type);
            at.weights += 4 * j;
            dnn__prefetch_tile_below(type, tile, product, options, at.x,
                                     (uintptr_t)product->to.data + rows[0] * product->to.row_bytes +
                                         j * dnn__type_bytes(type));
            dnn__tile_zero(tile);
            if (stride == 1)
                dnn__slide_terms(type, tile, 1, product, options, at);
            else if (stride == 2)
                dnn__slide_terms(type, tile, 2, product, options, at);
            else
                dnn__slide_terms(type, tile, 0, product, options, at);
            dnn__finish_lane_tile(variant, tile, product, place, options);
        }
        first.x += options->line_bytes;
    }
}

/* Covers a span, whose rows are a multiple of the tile's. The last tile of each strip steps back to
 * end at the edge. */
DNN__INLINE void dnn__run_sliding_tiles(dnn_type type, size_t rows, size_t vectors,
                                        const dnn__block *product, dnn__span span,
                                        const dnn__lane_options *options) {
    DNN__24_VECTORS(dnn__vf, sums);
    const dnn__variant variant = dnn__lane_variant(type, rows, vectors);
    const dnn__tile tile = dnn__tile_of(rows, vectors, dnn__lanes(), sums);
    const size_t stride = options->dilation == 1 && options->taps > 1 ? options->stride : 0;
    const bool is_usual = options->taps == 3 && (stride == 1 || stride == 2) &&
                          !(type == DNN_F32 && options->has_narrow_sink) &&
                          !(product->sink && product->sink->addend_count);
    DNN__ROLLED
    for (size_t i = span.row; i < span.row + span.rows; i += rows) {
        const size_t input = (size_t)options->start + i * options->stride;
        const size_t inputs = product->depth ? options->inputs : 0;
        const dnn__slide strip = {(uintptr_t)product->a.data + input * options->pixel_bytes,
                                  input,
                                  inputs,
                                  options->pixel_bytes,
                                  product->b.data,
                                  options->tap_bytes};
        const dnn__span own = {i, rows, span.col, span.cols};
        const bool is_inside =
            input + 1 < strip.inputs && input + (rows - 1) * stride + 1 < strip.inputs;
        if (!is_usual || !is_inside)
            dnn__slide_any_taps(type, variant, tile, stride, product, own, options, strip);
        else if (stride == 1)
            dnn__slide_three_taps(type, variant, tile, 1, product, own, options, strip);
        else
            dnn__slide_three_taps(type, variant, tile, 2, product, own, options, strip);
    }
}

/* The height of the next sliding tile, as an index of the kernels, with so many pixels done and
 * left. It takes the lowest that covers the rest, by itself or with a second like it, and a last
 * tile may step back. */
static inline size_t dnn__next_sliding_height(const size_t heights[DNN__SLIDING_HEIGHTS],
                                              size_t done, size_t left) {
    for (size_t tiles = 1; tiles <= 2; tiles++) {
        for (size_t h = 0; h < DNN__SLIDING_HEIGHTS; h++) {
            if (tiles * heights[h] >= left && heights[h] <= done + left)
                return h;
        }
    }
    return DNN__SLIDING_HEIGHTS - 1;
}

/* A band of lines, which fill at least a low tile of one vector. Tiles overlap at its end, so its
 * sums must start from nothing. */
static inline void dnn__slide_band(const dnn__block *product, const dnn__lane_options *options) {
    static const size_t heights[DNN__SLIDING_HEIGHTS] = {
        DNN__TUNE_LOW_SLIDING_ROWS, DNN__TUNE_MIDDLE_SLIDING_ROWS, DNN__TUNE_SLIDING_ROWS};
    const size_t edge = product->cols % (2 * dnn__lanes());
    const bool ends_narrow = edge && (edge <= dnn__lanes() || edge == product->cols);
    const size_t wide_cols = ends_narrow ? product->cols - edge : product->cols;
    const size_t narrow_col = dnn__min(wide_cols, product->cols - dnn__lanes());
    /* A second width should find its inputs in level 1. */
    const size_t strip_bytes = (options->lines + product->term_count) * DNN__TUNE_SLIDING_ROWS *
                               product->cols * sizeof(float);
    const size_t near_strips = ends_narrow ? dnn__max(1, DNN__TUNE_BAND_BYTES / strip_bytes) : 1;
    for (size_t done = 0; done < product->rows;) {
        const size_t left = product->rows - done;
        const size_t h = dnn__next_sliding_height(heights, done, left);
        size_t strips = left > 3 * heights[h] ? left / DNN__TUNE_SLIDING_ROWS - 1 : 1;
        if (wide_cols && ends_narrow)
            strips = dnn__min(strips, near_strips);
        const size_t rows = strips * heights[h];
        const size_t row = dnn__min(done, product->rows - rows);
        const dnn__span wide = {row, rows, 0, wide_cols};
        const dnn__span narrow = {row, rows, narrow_col, product->cols - narrow_col};
        if (wide_cols)
            options->kernels->sliding[h][1](product, &wide, options);
        if (ends_narrow)
            options->kernels->sliding[h][0](product, &narrow, options);
        done += rows;
    }
}

/* The same for any dilation. With a stride of 1, the outputs that lie a dilation apart
 * make a line of their own, whose taps are neighbours among the inputs that it reads. */
static inline void dnn__slide_phases(const dnn__block *product, const dnn__lane_options *options) {
    const size_t apart = options->dilation;
    if (apart == 1 || options->stride > 1 || product->rows / apart < DNN__TUNE_LOW_SLIDING_ROWS) {
        dnn__slide_band(product, options);
        return;
    }
    dnn__block line = *product;
    dnn__lane_options own = *options;
    line.row_step = apart;
    own.dilation = 1;
    own.pixel_bytes *= apart;
    for (size_t phase = 0; phase < apart; phase++) {
        const ptrdiff_t start = options->start + (ptrdiff_t)phase;
        const ptrdiff_t rest = start % (ptrdiff_t)apart;
        const size_t first = (size_t)(rest < 0 ? rest + (ptrdiff_t)apart : rest);
        own.start = (start - (ptrdiff_t)first) / (ptrdiff_t)apart;
        own.inputs = first < options->inputs ? dnn__divide_up(options->inputs - first, apart) : 0;
        line.rows = dnn__divide_up(product->rows - phase, apart);
        dnn__move_block(&line, product, own.inputs ? first * options->pixel_bytes : 0, phase);
        dnn__slide_band(&line, &own);
    }
}

/* The `slide` of operands whose context is a dnn__lane_options. */
static inline void dnn__slide_region(const dnn__operands *operands, const dnn__block *first,
                                     const dnn__walk *walk) {
    const dnn__conv_plan *plan = operands->block->piece->plan;
    const size_t most = plan->slides_in_bands ? DNN__TUNE_SLIDING_LINES : 1;
    dnn__lane_options *options = (dnn__lane_options *)operands->context;
    dnn__block band = *first;
    size_t at[DNN__AXES] = {0};
    options->line_bytes = walk->from[2];
    options->line_rows = walk->to[2];
    options->fetched_terms = plan->streams_lines ? plan->conv->axes[2].stride : 0;
    do {
        for (at[2] = 0; at[2] < walk->count[2]; at[2] += options->lines) {
            options->lines = dnn__min(most, walk->count[2] - at[2]);
            dnn__move_block(&band, first, dnn__offset(at, walk->from), dnn__offset(at, walk->to));
            dnn__slide_phases(&band, options);
        }
    } while (dnn__advance(at, walk->count, 2));
}

/* ---- The kernels for each type --------------------------------------------------------------- */

/* As with GEMM's tiles, clang needs the second round of inlining. */
#define DNN__DEFINE_LANE_FN(name, exists, run, type, rows, vectors)                                \
    DNN__INLINE void name##_body(const dnn__block *product, const dnn__span *span,                 \
                                 const dnn__lane_options *options) {                               \
        if (exists)                                                                                \
            run(type, rows, vectors, product, *span, options);                                     \
    }                                                                                              \
    static inline void name(const dnn__block *product, const dnn__span *span,                      \
                            const dnn__lane_options *options) {                                    \
        name##_body(product, span, options);                                                       \
    }

/* Both widths of one height. */
#define DNN__DEFINE_LANE_FNS(name, exists, run, type, rows, wide)                                  \
    DNN__DEFINE_LANE_FN(name##_narrow, exists, run, type, rows, 1)                                 \
    DNN__DEFINE_LANE_FN(name##_wide, exists, run, type, rows, wide)
#define DNN__LIST_LANE_FNS(name, exists)                                                           \
    { (exists) ? name##_narrow : NULL, (exists) ? name##_wide : NULL }
/* The same for a height that may not exist. The functions of a lower one then serve. */
#define DNN__LIST_HIGHER_LANE_FNS(name, exists, lower)                                             \
    { (exists) ? name##_narrow : lower##_narrow, (exists) ? name##_wide : lower##_wide }

#define DNN__HAS_MIDDLE_SLIDING (DNN__TUNE_MIDDLE_SLIDING_ROWS > DNN__TUNE_LOW_SLIDING_ROWS)
#define DNN__HAS_TALL_SLIDING (DNN__TUNE_SLIDING_ROWS > DNN__TUNE_LOW_SLIDING_ROWS)

#define DNN__LANE_KERNELS(name, type, slides)                                                      \
    DNN__DEFINE_LANE_FNS(name##_plain_low, true, dnn__run_lane_tiles, type, 1,                     \
                         DNN__TUNE_LANE_VECTORS)                                                   \
    DNN__DEFINE_LANE_FNS(name##_plain_tall, DNN__TUNE_LANE_ROWS > 1, dnn__run_lane_tiles, type,    \
                         DNN__TUNE_LANE_ROWS, DNN__TUNE_LANE_VECTORS)                              \
    DNN__DEFINE_LANE_FNS(name##_sliding_low, slides, dnn__run_sliding_tiles, type,                 \
                         DNN__TUNE_LOW_SLIDING_ROWS, 2)                                            \
    DNN__DEFINE_LANE_FNS(name##_sliding_middle, (slides) && DNN__HAS_MIDDLE_SLIDING,               \
                         dnn__run_sliding_tiles, type, DNN__TUNE_MIDDLE_SLIDING_ROWS, 2)           \
    DNN__DEFINE_LANE_FNS(name##_sliding_tall, (slides) && DNN__HAS_TALL_SLIDING,                   \
                         dnn__run_sliding_tiles, type, DNN__TUNE_SLIDING_ROWS, 2)                  \
    static const dnn__lane_kernels name = {                                                        \
        {DNN__LIST_LANE_FNS(name##_plain_low, true),                                               \
         DNN__LIST_HIGHER_LANE_FNS(name##_plain_tall, DNN__TUNE_LANE_ROWS > 1, name##_plain_low)}, \
        {DNN__LIST_LANE_FNS(name##_sliding_low, slides),                                           \
         DNN__LIST_HIGHER_LANE_FNS(name##_sliding_middle, DNN__HAS_MIDDLE_SLIDING,                 \
                                   name##_sliding_low),                                            \
         DNN__LIST_HIGHER_LANE_FNS(name##_sliding_tall, DNN__HAS_TALL_SLIDING,                     \
                                   name##_sliding_low)}}

DNN__LANE_KERNELS(dnn__lanes_f32, DNN_F32, !DNN__SAVE_FLASH);
DNN__LANE_KERNELS(dnn__lanes_bf16, DNN_BF16, !DNN__SAVE_FLASH);
DNN__LANE_KERNELS(dnn__lanes_f16, DNN_F16, !DNN__SAVE_FLASH);
DNN__LANE_KERNELS(dnn__lanes_s32, DNN_S32, false);

#define DNN__PERMUTING_KERNELS(name, exists, type)                                                 \
    DNN__DEFINE_LANE_FNS(name##_low, exists, dnn__run_permuting_tiles, type, 1,                    \
                         DNN__TUNE_LANE_VECTORS)                                                   \
    DNN__DEFINE_LANE_FNS(name##_tall, exists, dnn__run_permuting_tiles, type, DNN__TUNE_LANE_ROWS, \
                         DNN__TUNE_LANE_VECTORS)                                                   \
    static const dnn__lane_kernels name = {.plain = {DNN__LIST_LANE_FNS(name##_low, exists),       \
                                                     DNN__LIST_LANE_FNS(name##_tall, exists)}}

/* Whether bytes that have been packed for GEMM's dot products suit those of lanes too. */
#define DNN__PERMUTES_BYTES (DNN__HAS_PERMUTE && DNN__LANE_GROUP > 1)

DNN__PERMUTING_KERNELS(dnn__permuting_f32, DNN__HAS_PERMUTE, DNN_F32);
DNN__PERMUTING_KERNELS(dnn__permuting_s32, DNN__HAS_PERMUTE, DNN_S32);
DNN__PERMUTING_KERNELS(dnn__permuting_s8, DNN__PERMUTES_BYTES, DNN_S8);

/* The options that every use of these kernels has. */
static inline dnn__lane_options dnn__lane_options_of(const dnn__conv_plan *plan,
                                                     const dnn__lane_kernels *kernels) {
    const dnn__sink *sink = &plan->in_registers;
    dnn__lane_options options = {
        .kernels = kernels, .finisher = plan->kernel, .quant = sink->quant};
    options.has_narrow_sink = sink->type != DNN_F32;
    for (size_t t = 0; t < sink->addend_count; t++)
        options.has_narrow_sink = options.has_narrow_sink || sink->addends[t].type != DNN_F32;
    return options;
}

/* For integers whose zero points have been taken off, so that only the bias is left to add. */
static inline void dnn__add_int_bias(dnn__block *product, const dnn__operands *operands,
                                     const dnn__region *region) {
    const int32_t *bias = ((const dnn__lane_options *)operands->context)->quant->bias;
    (void)region;
    if (bias && dnn__starts_sums(operands->block))
        dnn__add_to_each_row(product, bias + product->col);
}

/* =================================================================================================
 * 7. Depthwise
 *
 * Offers: dnn__plane_bytes, dnn__spread_plane, dnn__groups_fill_vectors.
 *
 * The columns are the output channels of all groups, and the weights are a plain matrix with a row
 * for each tap and input channel. This path also takes narrow groups, which have a few channels
 * each. Then input channel p of every group is first spread into plane p, once for each output
 * channel of the group. With two groups, a and b, that have two channels in and two out:
 *
 *     a pixel of x    a0 a1 b0 b1     ->     plane 0: a0 a0 b0 b0     plane 1: a1 a1 b1 b1
 *
 * Where whole groups fill a vector, the kernel does that in registers, by permuting what it loads.
 * A word may then hold several bytes for a dot product.
 * ============================================================================================== */

static inline bool dnn__spreads(const dnn__conv *c) { return c->inputs > 1 || c->outputs > 1; }

/* Whether one permutation spreads a plane over a vector of so many lanes. */
static inline bool dnn__groups_fill_vectors(size_t inputs, size_t outputs, size_t lanes) {
    return DNN__HAS_PERMUTE && outputs > 1 && inputs <= outputs && lanes % outputs == 0;
}

/* That permutation, for the first plane. Returns how many words it spans. */
static inline size_t dnn__list_places(int32_t *places, size_t inputs, size_t outputs) {
    size_t words = 0;
    for (size_t lane = 0; lane < dnn__lanes(); words += inputs)
        for (size_t j = 0; j < outputs; j++)
            places[lane++] = (int32_t)words;
    return words;
}

static inline bool dnn__permutes(const dnn__conv_plan *plan) {
    return DNN__HAS_PERMUTE && plan->group_words;
}

static inline bool dnn__permutes_bytes(const dnn__conv_plan *plan) {
    return dnn__permutes(plan) && plan->group_words < plan->conv->inputs;
}

/* Where a group of bytes fills a whole vector, each lane takes the same word, which a load can
 * broadcast with no permutation. Floats are better off on the general path then. */
static inline bool dnn__broadcasts(const dnn__conv *c, size_t lanes, size_t group_words) {
    return c->outputs == lanes && group_words > 1 && group_words < c->inputs;
}

/* The bytes of so many words, in whole vectors. */
static inline size_t dnn__plane_bytes(size_t cols) {
    return dnn__round_up(cols, dnn__lanes()) * sizeof(float);
}

/* The kernels that read what dnn__prepare_depthwise leaves. */
static inline const dnn__lane_kernels *dnn__depthwise_kernels(const dnn__conv_plan *plan) {
    const dnn__conv *c = plan->conv;
    if (dnn__permutes(plan))
        return dnn__permutes_bytes(plan) ? c->type->permuting_bytes : c->type->permuting_words;
    const bool is_wide = plan->stage_x || c->x.codec->bytes == sizeof(float);
    return is_wide ? c->type->lanes_of_words : c->type->lanes_of_x;
}

/* Flipping the top bit of an s8 gives a u8 that is 128 more. */
static inline int32_t dnn__flip_of(dnn_type type) { return type == DNN_S8 ? 128 : 0; }

/* Takes zero points, one for all columns or one for each, off rows of bytes that have been widened
 * without their sign. */
static inline void dnn__centre(dnn__matrix rows, size_t count, size_t cols, dnn_type type,
                               int32_t zero, const int32_t *zeros) {
    const dnn__vi flip = dnn__vi_set(dnn__flip_of(type));
    if (!zeros && rows.row_bytes == cols * sizeof(int32_t)) {
        cols *= count;
        count = 1;
    }
    for (size_t j = 0; j < cols; j += dnn__lanes()) {
        const size_t lanes = dnn__min(dnn__lanes(), cols - j);
        const dnn__vi own =
            dnn__vi_add(zeros ? dnn__vi_load(zeros + j, lanes) : dnn__vi_set(zero), flip);
        for (size_t i = 0; i < count; i++) {
            char *words = rows.data + i * rows.row_bytes + 4 * j;
            dnn__vi_store(words, dnn__vi_sub(dnn__vi_xor(dnn__vi_load(words, lanes), flip), own),
                          lanes);
        }
    }
}

/* One plane of one pixel, whose first group has `skipped` outputs before the plane's first. Whole
 * vectors are stored, in order, so that each covers what the last wrote too far. */
DNN__INLINE void dnn__spread_pixel(char *to, const char *from, size_t inputs, size_t outputs,
                                   size_t skipped, size_t cols) {
    size_t j = 0;
    DNN__ROLLED
    for (size_t end = outputs - skipped; j < cols; end += outputs) {
        const dnn__vi input = dnn__vi_set(dnn__word(from));
        dnn__vi_store(to + 4 * j, input, dnn__lanes());
        if (!DNN__LIKELY(outputs <= dnn__lanes())) {
            DNN__ROLLED
            for (j += dnn__lanes(); j < dnn__min(end, cols); j += dnn__lanes())
                dnn__vi_store(to + 4 * j, input, dnn__lanes());
        }
        j = end;
        from += 4 * inputs;
    }
}

/* The same for each row of a view, whose columns are that plane's words in each group. */
static inline void dnn__spread_plane(dnn__matrix to, const dnn__view *from, size_t outputs,
                                     size_t skipped) {
    const dnn__view rows = *from;
    const size_t inputs = rows.col_bytes / sizeof(float);
    if (skipped || rows.cols % dnn__lanes() ||
        !dnn__groups_fill_vectors(inputs, outputs, dnn__lanes())) {
        for (size_t i = 0; i < rows.rows; i++)
            dnn__spread_pixel(to.data + i * to.row_bytes, dnn__view_at(&rows, i, 0), inputs,
                              outputs, skipped, rows.cols);
        return;
    }
    int32_t places[DNN__MOST_LANES];
    const size_t words = dnn__list_places(places, inputs, outputs);
    const dnn__vi own = dnn__vi_load(places, dnn__lanes());
    for (size_t i = 0; i < rows.rows; i++) {
        const char *next = dnn__view_at(&rows, i, 0);
        char *row = to.data + i * to.row_bytes;
        for (size_t j = 0; j < rows.cols; j += dnn__lanes()) {
            /* Only the last vector could read past the pixel. */
            const bool is_last = j + dnn__lanes() == rows.cols || words < dnn__lanes();
            const dnn__vi loaded = dnn__vi_load(next, is_last ? words - inputs + 1 : dnn__lanes());
            dnn__vi_store(row + 4 * j, dnn__vi_permute(loaded, own), dnn__lanes());
            next += 4 * words;
        }
    }
}

static inline void dnn__spread_inputs(dnn__inputs *inputs, const dnn__conv_piece *piece) {
    const dnn__conv *c = piece->plan->conv;
    const dnn__array from = inputs->array;
    const size_t plane = dnn__plane_bytes(piece->cols);
    const size_t skipped = piece->col % c->outputs;
    size_t at[DNN__AXES] = {0};
    DNN__NOTE_COPY(dnn__volume(inputs->box.count) * c->inputs * piece->cols);
    inputs->array.data = piece->buffers[DNN__CONV_SPREAD];
    dnn__dense_strides(inputs->array.stride, inputs->box.count, c->inputs * plane);
    for (bool more = dnn__volume(inputs->box.count) != 0; more;
         more = dnn__advance(at, inputs->box.count, DNN__AXES)) {
        char *to = inputs->array.data + dnn__offset(at, inputs->array.stride);
        const char *pixel = from.data + dnn__offset(at, from.stride);
        for (size_t p = 0; p < c->inputs; p++)
            dnn__spread_pixel(to + p * plane, pixel + 4 * p, c->inputs, c->outputs, skipped,
                              piece->cols);
    }
}

/* A dnn__pack_fn for any view, whose elements become words. */
static inline void dnn__widen_rows(char *to, size_t row_bytes, const dnn__view *from) {
    dnn__read_view((float *)(void *)to, row_bytes / sizeof(float), from);
}

static inline void dnn__prepare_depthwise(dnn__inputs *inputs, const dnn__conv_piece *piece,
                                          const dnn__depth *depth) {
    const dnn__conv *c = piece->plan->conv;
    const size_t group = c->outputs > 1 ? piece->col / c->outputs : piece->col;
    const size_t channels =
        (dnn__steps_in(piece->col + piece->cols, c->outputs) - group) * c->inputs;
    dnn__find_inputs(inputs, piece, depth, group * c->inputs);
    if (piece->plan->stage_x && dnn__permutes_bytes(piece->plan)) {
        const dnn__kernel *kernel = piece->plan->kernel;
        dnn__stage_inputs(inputs, &c->x, channels, kernel->pack_a, piece->buffers[DNN__CONV_INPUTS],
                          channels * kernel->a_bytes);
    } else if (piece->plan->stage_x) {
        const dnn__matrix stage = dnn__matrix_of(piece->buffers[DNN__CONV_INPUTS],
                                                 dnn__staged_words_bytes(piece->plan, channels));
        dnn__stage_inputs(inputs, &c->x, channels, dnn__widen_rows, stage.data, stage.row_bytes);
        if (dnn__sums_ints(piece->plan))
            dnn__centre(stage, dnn__volume(inputs->box.count), channels, c->x.codec->type,
                        c->sink.quant->a_zero_point, NULL);
    }
    if (dnn__spreads(c) && !dnn__permutes(piece->plan))
        dnn__spread_inputs(inputs, piece);
}

static inline dnn__panels dnn__interleave_weights(char *to, const dnn__view *weights);
static inline void dnn__add_lane_offsets(dnn__block *product, const dnn__operands *operands,
                                         const dnn__region *region);

/* Writes `count` words so many times over. `to` may be where they are. */
static inline void *dnn__repeat_words(void *to, const void *from, size_t count, size_t times) {
    const size_t bytes = count * sizeof(int32_t);
    memmove(to, from, bytes);
    for (size_t done = 1; done < times; done *= 2)
        memcpy((char *)to + done * bytes, to, dnn__min(done, times - done) * bytes);
    return to;
}

/* A block's weights as words: where they lie, or widened into scratch. */
static inline dnn__panels dnn__depthwise_weights(const dnn__conv_block *block) {
    const dnn__conv_piece *piece = block->piece;
    const dnn__conv *c = piece->plan->conv;
    const dnn__codec *codec = c->type->gemm->codecs[0];
    const size_t channels = c->groups * c->outputs;
    const dnn__view all = {
        codec,
        (char *)dnn__blob_panels(piece->plan->blob, piece->plan->packed, 0, 0).data,
        c->taps * c->inputs,
        channels,
        channels * codec->bytes,
        codec->bytes};
    const dnn__view own =
        dnn__view_part(&all, dnn__tap_index(c, block->depth.taps.first) * c->inputs, piece->col,
                       dnn__volume(block->depth.taps.count) * c->inputs, piece->cols);
    if (dnn__permutes_bytes(piece->plan))
        return dnn__interleave_weights(piece->buffers[DNN__CONV_WEIGHTS], &own);
    const size_t fold = piece->plan->fold;
    dnn__matrix words = dnn__matrix_of(own.data, own.row_bytes);
    if (codec->widen || fold > 1) {
        words =
            dnn__matrix_of(piece->buffers[DNN__CONV_WEIGHTS], dnn__plane_bytes(fold * own.cols));
        DNN__NOTE_COPY(own.rows * own.cols);
        dnn__widen_rows(words.data, words.row_bytes, &own);
    }
    if (dnn__sums_ints(piece->plan)) {
        const dnn_quant *quant = c->sink.quant;
        dnn__centre(words, own.rows, own.cols, DNN_S8, quant->b_zero_point,
                    quant->b_zero_points ? quant->b_zero_points + piece->col : NULL);
    }
    for (size_t i = 0; DNN__HAS_LANES && fold > 1 && i < own.rows; i++) {
        char *row = words.data + i * words.row_bytes;
        dnn__repeat_words(row, row, own.cols, fold);
    }
    const dnn__panels weights = {words.data, words.row_bytes, 0, 0};
    return weights;
}

/* ---- Folding ------------------------------------------------------------------------------------
 *
 * A few channels would fill only a few lanes. But with a stride of 1, a line of x is one run of
 * numbers, each of which meets its taps at the same distances. So a row of the product takes
 * several pixels together, and the weights are repeated to match. With one channel, the vectors
 * simply run along the pixels. */

/* The `multiply` of operands whose weights and sink have been repeated. */
static inline void dnn__multiply_folded(const dnn__operands *operands, const dnn__block *product,
                                        dnn__prefetch *prefetch) {
    const dnn__lane_options *options = (const dnn__lane_options *)operands->context;
    const size_t fold = operands->block->piece->plan->fold;
    dnn__block folded = *product;
    folded.sink = product->sink ? options->folded_sink : NULL;
    if (product->row_table || product->row_step > 1) { /* its pixels are not neighbours */
        dnn__multiply_lanes(operands, &folded, prefetch);
        return;
    }
    const size_t whole = product->rows - product->rows % fold;
    folded.rows = whole / fold;
    folded.cols = fold * product->cols;
    folded.row_step = fold;
    folded.a.row_bytes = fold * product->a.row_bytes;
    if (whole)
        dnn__multiply_lanes(operands, &folded, prefetch);
    if (whole == product->rows)
        return;
    dnn__move_block(&folded, product, whole * product->a.row_bytes, whole);
    folded.rows = 1;
    folded.cols = (product->rows - whole) * product->cols;
    dnn__multiply_lanes(operands, &folded, prefetch);
}

/* A copy of a sink, with all that it has for each column repeated in scratch. */
typedef struct dnn__folded_sink {
    dnn__sink sink;
    dnn_quant quant;
} dnn__folded_sink;

enum { DNN__FOLDED_ARRAYS = 3 };

static inline void dnn__fold_sink(dnn__folded_sink *to, const dnn__conv_piece *piece) {
    const size_t fold = piece->plan->fold;
    const size_t cols = piece->cols;
    dnn__sink *sink = &to->sink;
    dnn_quant *quant = &to->quant;
    int32_t *first = (int32_t *)(void *)piece->buffers[DNN__CONV_OFFSETS];
    int32_t *second = first + fold * cols;
    int32_t *third = second + fold * cols;
    *sink = piece->plan->in_registers;
    *quant = *sink->quant;
    sink->quant = quant;
    if (quant->bias)
        quant->bias = (const int32_t *)dnn__repeat_words(first, quant->bias, cols, fold);
    if (sink->bias)
        sink->bias = (const float *)dnn__repeat_words(second, sink->bias, cols, fold);
    if (quant->per_column && quant->scales)
        sink->scales = (const float *)dnn__repeat_words(third, quant->scales, cols, fold);
    if (quant->per_column && quant->multipliers) { /* there are then no post-ops or scales */
        quant->multipliers =
            (const int32_t *)dnn__repeat_words(second, quant->multipliers, cols, fold);
        quant->shifts = (const int32_t *)dnn__repeat_words(third, quant->shifts, cols, fold);
    }
}

/* The pixels to take together, which is 1 unless every matrix that a tile meets is without gaps. */
static inline size_t dnn__fold_of(const dnn__conv *c) {
    if (!DNN__HAS_LANES)
        return 1;
    const dnn__window *w = &c->axes[DNN__W];
    const size_t channels = c->groups;
    const bool wastes_lanes =
        channels < dnn__lanes() || 2 * dnn__round_up(channels, dnn__lanes()) >= 3 * channels;
    if (dnn__spreads(c) || w->stride > 1 || w->up > 1 || !wastes_lanes)
        return 1;
    bool dense = c->sink.store || c->sink.output.row_bytes == channels * c->y.codec->bytes;
    for (size_t t = 0; t < c->sink.addend_count; t++)
        dense = dense &&
                c->sink.addends[t].row_bytes == channels * dnn__type_bytes(c->sink.addends[t].type);
    return dense ? dnn__min(w->out, DNN__TUNE_FOLDED_VECTORS * dnn__lanes() / channels) : 1;
}

/* ---- Choosing among the kernels -------------------------------------------------------------- */

/* See dnn__slide_band for what it needs. */
static inline bool dnn__can_slide(const dnn__conv_block *block, const dnn__lane_kernels *kernels) {
    const dnn__conv *c = block->piece->plan->conv;
    return !DNN__SAVE_FLASH && kernels->sliding[0][0] && block->piece->plan->fold == 1 &&
           c->inputs == 1 && c->axes[DNN__W].up == 1 && block->piece->plan->chains == 1 &&
           block->place.opens && block->piece->cols >= dnn__lanes() &&
           block->piece->outputs.count[DNN__W] >= DNN__TUNE_LOW_SLIDING_ROWS;
}

static inline void dnn__multiply_depthwise(const dnn__conv_block *block,
                                           const dnn__inputs *inputs) {
    const dnn__conv_plan *plan = block->piece->plan;
    const dnn__conv *c = plan->conv;
    const dnn__window *w = &c->axes[DNN__W];
    const dnn__panels weights = dnn__depthwise_weights(block);
    const ptrdiff_t place =
        dnn__input_at(w, block->piece->outputs.first[DNN__W], block->depth.taps.first[DNN__W]);
    dnn__lane_options options = dnn__lane_options_of(plan, dnn__depthwise_kernels(plan));
    options.start =
        (place - (ptrdiff_t)inputs->box.first[DNN__W]) / (ptrdiff_t)inputs->step[DNN__W];
    options.inputs = inputs->box.count[DNN__W];
    options.taps = block->depth.taps.count[DNN__W];
    options.stride = dnn__steps_in(w->stride, inputs->step[DNN__W]);
    options.dilation = w->dilation;
    options.pixel_bytes = inputs->array.stride[DNN__W];
    options.tap_bytes = weights.k_bytes;
    const bool slides = dnn__can_slide(block, options.kernels);
    dnn__operands operands = {.block = block,
                              .inputs = inputs,
                              .a = inputs->array.data,
                              .a_k_bytes = dnn__plane_bytes(block->piece->cols),
                              .b = weights,
                              .b_tap_bytes = c->inputs * weights.k_bytes,
                              .depth = c->inputs,
                              .add_offsets = dnn__sums_ints(plan) ? dnn__add_int_bias : NULL,
                              .multiply = dnn__multiply_lanes,
                              .slide = slides ? dnn__slide_region : NULL,
                              .context = &options};
    if (dnn__permutes(plan)) {
        options.words = dnn__list_places(options.places, plan->group_words, c->outputs);
        options.place_step = plan->group_words > 1; /* or p goes along the taps */
        options.broadcasts = dnn__broadcasts(c, dnn__lanes(), plan->group_words);
        operands.a_k_bytes = 0;
        operands.b_tap_bytes = plan->group_words * weights.k_bytes;
        operands.depth = plan->group_words;
    }
    if (dnn__permutes_bytes(plan))
        operands.add_offsets = dnn__add_lane_offsets;
    dnn__folded_sink folded;
    if (DNN__HAS_LANES && plan->fold > 1) {
        dnn__fold_sink(&folded, block->piece);
        options.quant = &folded.quant;
        options.folded_sink = &folded.sink;
        operands.multiply = dnn__multiply_folded;
    }
    dnn__multiply_regions(&operands, NULL);
}

/* The last plane spills over by a vector. */
static inline size_t dnn__spread_bytes(size_t pixels, size_t planes, size_t cols) {
    return dnn__size_add(dnn__size_mul(pixels, planes * dnn__plane_bytes(cols)),
                         dnn__plane_bytes(1));
}

static inline void dnn__measure_depthwise(const dnn__conv_plan *plan,
                                          const dnn__conv_blocks *blocks,
                                          size_t bytes[DNN__BUFFERS]) {
    const dnn__conv *c = plan->conv;
    const size_t pixels = dnn__input_pixels(c, blocks->side, &blocks->prepared);
    const size_t groups = dnn__min(c->groups, dnn__steps_in(blocks->nc - 1, c->outputs) + 1);
    if (plan->stage_x)
        bytes[DNN__CONV_INPUTS] =
            dnn__size_mul(pixels, dnn__staged_words_bytes(plan, groups * c->inputs));
    if (plan->stage_x && dnn__permutes(plan)) /* whole vectors may be read */
        bytes[DNN__CONV_INPUTS] = dnn__size_add(bytes[DNN__CONV_INPUTS], dnn__plane_bytes(1));
    if (dnn__spreads(c) && !dnn__permutes(plan))
        bytes[DNN__CONV_SPREAD] = dnn__spread_bytes(pixels, c->inputs, blocks->nc);
    if (dnn__permutes_bytes(plan))
        bytes[DNN__CONV_OFFSETS] = dnn__plane_bytes(blocks->nc);
    if (c->type->gemm->codecs[0]->widen || plan->fold > 1)
        bytes[DNN__CONV_WEIGHTS] = dnn__size_mul(dnn__volume(blocks->depth.taps) * c->inputs,
                                                 dnn__plane_bytes(plan->fold * blocks->nc));
    if (plan->fold > 1)
        bytes[DNN__CONV_OFFSETS] = DNN__FOLDED_ARRAYS * plan->fold * blocks->nc * sizeof(int32_t);
}

/* =================================================================================================
 * 8. Depthwise bytes
 *
 * Offers nothing.
 *
 * One instruction can multiply a group of two or four bytes in each lane, and add them up. A lane
 * is a channel, so that group must be neighbours along w. This method first interleaves the pixels
 * of each line into such words, with x's zero point for padding. The kernels of chapter 6 then take
 * several taps in a step. With groups of four, and three taps a, b and c:
 *
 *     words of x            x0 x1 x2 x3     x2 x3 x4 x5     x4 x5 x6 x7
 *     times  a  b  c  0     y0              y2              y4              the first phase
 *     times  0  a  b  c     y1              y3              y5              the second phase
 *
 * So with a stride of 1, only every other pixel starts a word. Each "phase" is a product of its
 * own. A longer filter takes several steps, each with later words.
 * ============================================================================================== */

/* The channels that are interleaved at a time. */
DNN__INLINE size_t dnn__interleaved_cols(void) { return 4 * dnn__lanes(); }

/* How a plan lays out a line. Unless its outputs have words of their own, word k starts at input
 * k * pitch. */
typedef struct dnn__interleaving {
    size_t phases, pitch;
    size_t steps; /* for the most taps that a block has */
    bool own_words;
    size_t output_words, step_words; /* from an output to the next of its phase, and from a step */
} dnn__interleaving;

static inline size_t dnn__gcd(size_t a, size_t b);

/* The words that so many outputs read. */
static inline size_t dnn__words_in_line(const dnn__interleaving *line, size_t outputs) {
    return dnn__size_add(
        dnn__size_mul(dnn__steps_in(outputs, line->phases) - 1, line->output_words),
        (line->steps - 1) * line->step_words + 1);
}

/* Outputs share words, unless a stride or a dilation would leave most of those unread. */
static inline dnn__interleaving dnn__interleaving_of(const dnn__conv *c,
                                                     const dnn__conv_blocks *blocks) {
    const dnn__window *w = &c->axes[DNN__W];
    const size_t taps = blocks->depth.taps[DNN__W];
    const size_t outputs = blocks->side[DNN__W];
    const size_t steps = dnn__divide_up(taps, DNN__LANE_GROUP);
    if (w->stride == 1 && w->dilation == 1 && taps > 1) {
        const dnn__interleaving in_phases = {2,     2, dnn__divide_up(taps + 1, DNN__LANE_GROUP),
                                             false, 1, DNN__LANE_GROUP / 2};
        return in_phases;
    }
    const dnn__interleaving apart = {1, w->stride, steps, true, steps, 1};
    if (steps == 1 || w->dilation >= outputs)
        return apart;
    const size_t reach = DNN__LANE_GROUP * w->dilation;
    const size_t pitch = dnn__gcd(w->stride, reach);
    const dnn__interleaving shared = {1, pitch, steps, false, w->stride / pitch, reach / pitch};
    const bool saves = dnn__words_in_line(&shared, outputs) < dnn__words_in_line(&apart, outputs);
    return saves ? shared : apart;
}

/* The lines that a box of outputs reads through a box of taps, padding and all. */
static inline size_t dnn__padded_lines(const dnn__conv *c, const dnn__conv_blocks *blocks, size_t a,
                                       size_t outputs, size_t taps) {
    const dnn__window *axis = &c->axes[a];
    return dnn__steps_in((outputs - 1) * axis->stride + (taps - 1) * axis->dilation + 1,
                         dnn__input_step(c, &blocks->prepared, a));
}

/* The bytes of a word for each of so many channels. */
static inline size_t dnn__word_row_bytes(size_t cols) {
    return dnn__packed_row_bytes(dnn__plane_bytes(cols));
}

/* ---- Interleaving ---------------------------------------------------------------------------- */

/* Makes the words for up to dnn__interleaved_cols() columns, from column j on. */
DNN__INLINE void dnn__interleave_columns(bool is_signed, char *to, const char *const *rows,
                                         size_t j, size_t cols, int32_t flip) {
    DNN__8_VECTORS(dnn__vi, bytes);
    DNN__8_VECTORS(dnn__vi, words);
    DNN__UNROLL
    for (size_t g = 0; g < DNN__LANE_GROUP; g++) {
        *bytes[g] = dnn__vi_load(rows[g] + j, cols / 4);
        if (flip)
            *bytes[g] = dnn__vi_xor(*bytes[g], dnn__vi_set(flip));
    }
    dnn__vi_interleave(words, bytes, is_signed);
    to = (char *)dnn__indexed(to, 4 * j);
    DNN__UNROLL
    for (size_t v = 0; v < 4; v++)
        if (v * dnn__lanes() < cols)
            dnn__vi_store(to + 4 * v * dnn__lanes(), *words[v], dnn__lanes());
}

/* The same for a few columns that are no whole number of words, which are widened and joined. */
DNN__NOINLINE void dnn__interleave_odd_columns(bool is_signed, char *to, const char *const *rows,
                                               size_t cols, int32_t flip) {
    const size_t bits = 32 / DNN__LANE_GROUP;
    const int32_t sign = is_signed && bits > 8 ? 128 : 0;
    DNN__EACH_VECTOR(j, n, cols, {
        dnn__vi word = dnn__vi_set(0);
        DNN__UNROLL
        for (size_t g = 0; g < DNN__LANE_GROUP; g++) {
            dnn__vi own = dnn__vi_load_u8(rows[g] + j, n);
            own = dnn__vi_plus(dnn__vi_xor(own, dnn__vi_set((flip & 128) ^ sign)), -sign);
            own = dnn__vi_mask(own, (int32_t)(UINT32_MAX >> (32 - bits)));
            word = dnn__vi_or(word, dnn__vi_left(own, dnn__shift_of(g, DNN__LANE_GROUP, bits)));
        }
        dnn__vi_store(to + 4 * j, word, dnn__lanes());
    });
}

/* Makes one word for each column of some rows of bytes. If `flip` is not 0, it gives them the other
 * sign first. */
DNN__INLINE void dnn__interleave_rows(bool is_signed, char *to, const char *const *rows,
                                      size_t cols, int32_t flip) {
    const size_t width = dnn__interleaved_cols();
    if (DNN__LIKELY(cols >= width)) {
        DNN__ROLLED
        for (size_t j = 0; j < cols - width; j += width)
            dnn__interleave_columns(is_signed, to, rows, j, width, flip);
        dnn__interleave_columns(is_signed, to, rows, cols - width, width, flip);
    } else if (cols % 4 == 0) {
        dnn__interleave_columns(is_signed, to, rows, 0, cols, flip);
    } else {
        dnn__interleave_odd_columns(is_signed, to, rows, cols, flip);
    }
}

/* One line of x on its way to the stage. */
typedef struct dnn__byte_line {
    const char *pixels, *padding;
    size_t count, pixel_bytes; /* `count` is 0 if the whole line is padding */
    size_t channels;
    /* In pixels. The first wraps round if it lies before the line. */
    size_t first, pitch, dilation;
    size_t words, word_bytes;
} dnn__byte_line;

DNN__INLINE void dnn__interleave_line(char *to, dnn__byte_line line, int32_t flip) {
    DNN__ROLLED
    for (size_t k = 0; k < line.words; k++) {
        const char *rows[DNN__LANE_GROUP];
        DNN__UNROLL
        for (size_t g = 0; g < DNN__LANE_GROUP; g++) {
            const size_t pixel = line.first + g * line.dilation;
            rows[g] = pixel < line.count ? line.pixels + pixel * line.pixel_bytes : line.padding;
        }
        dnn__interleave_rows(dnn__least_of(DNN__LANE_A) < 0, to, rows, line.channels, flip);
        line.first += line.pitch;
        to += line.word_bytes;
    }
}

DNN__NOINLINE void dnn__interleave_line_of(dnn_type type, char *to, const dnn__byte_line *line) {
    if (type == DNN__LANE_A)
        dnn__interleave_line(to, *line, 0);
    else
        dnn__interleave_line(to, *line, ~0x7F7F7F7F);
}

/* Interleaves every line of a padded box, whose first input along each axis is `low`. */
static inline void dnn__interleave_box(const dnn__inputs *to, const dnn__inputs *x,
                                       const dnn__conv_piece *piece, const ptrdiff_t low[DNN__AXES],
                                       size_t channels) {
    const dnn__conv *c = piece->plan->conv;
    const dnn__interleaving layout = dnn__interleaving_of(c, &piece->plan->blocks);
    const size_t runs = layout.own_words ? layout.steps : 1; /* each is one step's words */
    const size_t step = x->step[DNN__W];
    char *padding = piece->buffers[DNN__CONV_OFFSETS];
    size_t before[DNN__AXES]; /* the padding that comes first, in the pixels of `x` */
    size_t at[DNN__AXES] = {0};
    for (size_t a = 0; a < DNN__AXES; a++)
        before[a] = (size_t)(((ptrdiff_t)x->box.first[a] - low[a]) / (ptrdiff_t)x->step[a]);
    memset(padding, (int)c->sink.quant->a_zero_point, channels);
    dnn__byte_line line = {.padding = padding,
                           .pixel_bytes = x->array.stride[DNN__W],
                           .channels = channels,
                           .pitch = dnn__steps_in(layout.pitch, step),
                           .dilation = c->axes[DNN__W].dilation,
                           .words = dnn__steps_in(to->box.count[DNN__W], runs),
                           .word_bytes = runs * to->array.stride[DNN__W]};
    do {
        size_t offset = 0;
        line.count = x->box.count[DNN__W];
        for (size_t a = 0; a < DNN__W; a++) {
            offset += (at[a] - before[a]) * x->array.stride[a];
            line.count = at[a] - before[a] < x->box.count[a] ? line.count : 0;
        }
        line.pixels = line.count ? x->array.data + offset : NULL;
        for (size_t run = 0; run < runs; run++) {
            line.first = run * DNN__LANE_GROUP * line.dilation - before[DNN__W];
            dnn__interleave_line_of(c->x.codec->type,
                                    to->array.data + dnn__offset(at, to->array.stride) +
                                        run * to->array.stride[DNN__W],
                                    &line);
        }
    } while (dnn__advance(at, to->box.count, DNN__W));
}

/* Afterwards the box of `inputs` counts lines and words, from the first that the piece reads. */
static inline void dnn__prepare_interleaved(dnn__inputs *inputs, const dnn__conv_piece *piece,
                                            const dnn__depth *depth) {
    const dnn__conv_plan *plan = piece->plan;
    const dnn__conv *c = plan->conv;
    const dnn__box *out = &piece->outputs;
    const dnn__interleaving layout = dnn__interleaving_of(c, &plan->blocks);
    const size_t group = piece->col / c->outputs;
    const size_t channels = dnn__steps_in(piece->col + piece->cols, c->outputs) - group;
    ptrdiff_t low[DNN__AXES];
    dnn__inputs x;
    dnn__find_inputs(&x, piece, depth, group);
    if (plan->stage_x)
        dnn__stage_inputs(&x, &c->x, channels, dnn__transpose_bytes,
                          piece->buffers[DNN__CONV_PATCH], dnn__round_up(channels, 4));
    *inputs = x;
    for (size_t a = 0; a < DNN__AXES; a++) {
        low[a] = dnn__input_at(&c->axes[a], out->first[a], depth->taps.first[a]);
        inputs->box.count[a] = a == DNN__W ? dnn__words_in_line(&layout, out->count[a])
                                           : dnn__padded_lines(c, &plan->blocks, a, out->count[a],
                                                               depth->taps.count[a]);
    }
    inputs->array.data = piece->buffers[DNN__CONV_INPUTS];
    dnn__dense_strides(inputs->array.stride, inputs->box.count, dnn__word_row_bytes(channels));
    DNN__NOTE_COPY(dnn__volume(inputs->box.count) * channels);
    dnn__interleave_box(inputs, &x, piece, low, dnn__round_up(channels, plan->stage_x ? 4 : 1));
    if (dnn__spreads(c))
        dnn__spread_inputs(inputs, piece);
}

/* ---- The weights --------------------------------------------------------------------------------
 *
 * A weight less its zero point may not fit in a byte. So each step is repeated, with the negated
 * zero point in place of the weights, and once more if that is 128. These are its "parts". */

static inline size_t dnn__parts_of_weights(const dnn__conv *c) {
    const dnn_quant *quant = c->sink.quant;
    const int32_t *zeros = quant->b_zero_points ? quant->b_zero_points : &quant->b_zero_point;
    const size_t count = quant->b_zero_points ? c->groups * c->outputs : 1;
    if (count == 1 ? *zeros == 0 : dnn__all_within(zeros, count, -1, 0, 0))
        return 1;
    return dnn__all_within(zeros, count, -1, -127, 127) ? 2 : 3;
}

/* Fills a row of bytes for each part: zeros for the first, and then the negated zero points. */
static inline void dnn__fill_parts(char *rows, const dnn__conv_piece *piece) {
    const dnn_quant *quant = piece->plan->conv->sink.quant;
    memset(rows, 0, piece->cols);
    for (size_t part = 1; part < piece->plan->weight_parts; part++) {
        for (size_t j = 0; j < piece->cols; j++) {
            const int32_t zero =
                quant->b_zero_points ? quant->b_zero_points[piece->col + j] : quant->b_zero_point;
            const int32_t beyond = zero == -128;
            rows[part * piece->cols + j] = (char)(part == 1 ? -zero - beyond : beyond);
        }
    }
}

/* The steps of one phase: a term for each, and a row of B with its weights. Returns their count. */
static inline size_t dnn__list_steps(dnn__term *terms, dnn__matrix b, const dnn__conv_block *block,
                                     const dnn__inputs *inputs, const char *parts, size_t phase) {
    const dnn__conv_piece *piece = block->piece;
    const dnn__conv_plan *plan = piece->plan;
    const dnn__conv *c = plan->conv;
    const dnn__box *taps = &block->depth.taps;
    const size_t step_words = dnn__interleaving_of(c, &plan->blocks).step_words;
    const size_t steps = dnn__divide_up(taps->count[DNN__W] + phase, DNN__LANE_GROUP);
    const size_t tap_bytes = c->groups * c->outputs;
    const char *weights = dnn__blob_panels(plan->blob, plan->packed, 0, 0).data + piece->col;
    size_t at[DNN__AXES] = {0};
    size_t count = 0;
    do {
        size_t tap[DNN__AXES];
        size_t line = 0;
        for (size_t a = 0; a < DNN__AXES; a++) {
            tap[a] = taps->first[a] + at[a];
            line += at[a] * c->axes[a].dilation * inputs->array.stride[a];
        }
        for (size_t part = 0; part < plan->weight_parts; part++) {
            for (size_t step = 0; step < steps; step++) {
                const char *rows[DNN__LANE_GROUP];
                for (size_t g = 0; g < DNN__LANE_GROUP; g++) {
                    const size_t k = step * DNN__LANE_GROUP + g - phase;
                    rows[g] = parts + (k < taps->count[DNN__W] ? part * piece->cols : 0);
                    if (k < taps->count[DNN__W] && part == 0)
                        rows[g] = weights + (dnn__tap_index(c, tap) + k) * tap_bytes;
                }
                dnn__interleave_rows(true, b.data + count * b.row_bytes, rows, piece->cols, 0);
                terms[count].a =
                    (ptrdiff_t)(line + step * step_words * inputs->array.stride[DNN__W]);
                terms[count].b = (ptrdiff_t)(count * b.row_bytes);
                count++;
            }
        }
    } while (dnn__advance(at, taps->count, DNN__W));
    return count;
}

/* The words for a narrow group: each has a column's weights from several rows. */
static inline dnn__panels dnn__interleave_weights(char *to, const dnn__view *weights) {
    const dnn__panels words = {to, dnn__plane_bytes(weights->cols), 0, 0};
    DNN__NOTE_COPY(weights->rows * weights->cols);
    for (size_t p = 0; p < weights->rows; p += DNN__LANE_GROUP) {
        const char *rows[DNN__LANE_GROUP];
        for (size_t g = 0; g < DNN__LANE_GROUP; g++)
            rows[g] = dnn__view_at(weights, p + g, 0);
        dnn__interleave_rows(true, to + p / DNN__LANE_GROUP * words.k_bytes, rows, weights->cols,
                             0);
    }
    return words;
}

/* x's zero point as a kernel sees it, which takes bytes as this type. */
static inline int32_t dnn__zero_point_as(const dnn__conv *c, dnn_type type) {
    const int32_t zero_point = c->sink.quant->a_zero_point;
    if (!dnn__type_is_byte(type))
        return zero_point;
    return zero_point - dnn__least_of(c->x.codec->type) + dnn__least_of(type);
}

/* Each column's bias, less what the weights of a product would make of nothing but a zero point.
 * Only its B, its depth and its terms count. */
static inline void dnn__find_offsets(char *to, const dnn__conv_block *block,
                                     const dnn__block *product, int32_t zero_point) {
    const dnn_quant *quant = block->piece->plan->conv->sink.quant;
    const int32_t *bias = quant->bias && dnn__starts_sums(block) ? quant->bias : NULL;
    const dnn__vi ones = dnn__vi_set(DNN__LANE_GROUP == 4 ? 0x01010101 : 0x00010001);
    DNN__EACH_VECTOR(j, n, block->piece->cols, {
        dnn__vi sum = dnn__vi_set(0);
        for (size_t t = 0; zero_point && t < product->term_count; t++) {
            const char *b = product->b.data + product->terms[t].b + 4 * j;
            for (size_t p = 0; p < product->depth; p++)
                sum = dnn__vi_dot_lanes(ones, dnn__vi_load(b + p * product->b.k_bytes, n), sum);
        }
        const dnn__vi own = bias ? dnn__vi_load(bias + block->piece->col + j, n) : dnn__vi_set(0);
        dnn__vi_store(to + 4 * j, dnn__vi_sub(own, dnn__vi_mul(sum, dnn__vi_set(zero_point))), n);
    });
}

/* The `add_offsets` of narrow groups, whose x is as GEMM's kernel takes it. */
static inline void dnn__add_lane_offsets(dnn__block *product, const dnn__operands *operands,
                                         const dnn__region *region) {
    const dnn__conv_piece *piece = operands->block->piece;
    (void)region;
    dnn__find_offsets(piece->buffers[DNN__CONV_OFFSETS], operands->block, product,
                      dnn__zero_point_as(piece->plan->conv, piece->plan->kernel->a_type));
    dnn__add_to_each_row(product, piece->buffers[DNN__CONV_OFFSETS]);
}

/* ---- Multiplying ----------------------------------------------------------------------------- */

#define DNN__DEFINE_GROUP_TILES(vectors)                                                           \
    DNN__DEFINE_LANE_FN(dnn__group_tiles_##vectors, (vectors) <= DNN__PANEL_VECTORS,               \
                        dnn__run_lane_tiles, DNN_S8, DNN__TUNE_GROUP_ROWS(vectors), vectors)
DNN__DEFINE_GROUP_TILES(1)
DNN__DEFINE_GROUP_TILES(2)
DNN__DEFINE_GROUP_TILES(4)

/* Covers the columns with the widest tiles that they fill. */
static inline void dnn__multiply_groups(const dnn__operands *operands, const dnn__block *product,
                                        dnn__prefetch *prefetch) {
    static dnn__lane_fn *const by_vectors[] = {NULL, dnn__group_tiles_1, dnn__group_tiles_2, NULL,
                                               dnn__group_tiles_4};
    size_t vectors = DNN__PANEL_VECTORS;
    (void)operands;
    (void)prefetch;
    for (size_t col = 0; col < product->cols; vectors -= vectors / 2) {
        const size_t left = product->cols - col;
        const size_t whole = left - left % (vectors * dnn__lanes());
        const dnn__span span = {0, product->rows, col, vectors > 1 || whole ? whole : left};
        if (span.cols)
            by_vectors[vectors](product, &span, NULL);
        col += span.cols;
    }
}

static inline void dnn__multiply_interleaved(const dnn__conv_block *block,
                                             const dnn__inputs *inputs) {
    const dnn__conv_piece *piece = block->piece;
    const dnn__conv *c = piece->plan->conv;
    const dnn__interleaving layout = dnn__interleaving_of(c, &piece->plan->blocks);
    const dnn__matrix b =
        dnn__matrix_of(piece->buffers[DNN__CONV_WEIGHTS], dnn__word_row_bytes(piece->cols));
    dnn__term *terms = (dnn__term *)(void *)piece->buffers[DNN__CONV_PRODUCTS];
    char *offsets = piece->buffers[DNN__CONV_OFFSETS];
    char *parts = offsets + dnn__plane_bytes(piece->cols);
    const dnn__operands operands = {.block = block,
                                    .a = inputs->array.data,
                                    .b = {b.data, 0, 0, 0},
                                    .multiply = dnn__multiply_groups};
    dnn__fill_parts(parts, piece);
    for (size_t phase = 0; phase < dnn__min(layout.phases, piece->outputs.count[DNN__W]); phase++) {
        dnn__walk walk;
        for (size_t a = 0; a < DNN__AXES; a++) {
            walk.count[a] = piece->outputs.count[a];
            walk.from[a] =
                dnn__steps_in(c->axes[a].stride, inputs->step[a]) * inputs->array.stride[a];
            walk.to[a] = block->target->row_stride[a];
        }
        const size_t row = phase * walk.to[DNN__W];
        walk.count[DNN__W] = dnn__steps_in(walk.count[DNN__W] - phase, layout.phases);
        walk.from[DNN__W] = layout.output_words * inputs->array.stride[DNN__W];
        walk.to[DNN__W] *= layout.phases;
        dnn__block product = dnn__product_of_line(&operands, &walk, row);
        product.depth = 1;
        product.terms = terms;
        product.term_count = dnn__list_steps(terms, b, block, inputs, parts, phase);
        if (phase == 0) /* both have the same weights */
            dnn__find_offsets(offsets, block, &product, dnn__zero_point_as(c, DNN__LANE_A));
        dnn__add_to_each_row(&product, offsets);
        dnn__multiply_by_table(&operands, &product, &walk, NULL);
    }
}

static inline void dnn__measure_interleaved(const dnn__conv_plan *plan,
                                            const dnn__conv_blocks *blocks,
                                            size_t bytes[DNN__BUFFERS]) {
    const dnn__conv *c = plan->conv;
    const dnn__interleaving layout = dnn__interleaving_of(c, blocks);
    const size_t *taps = blocks->depth.taps;
    const size_t channels = dnn__min(c->groups, dnn__steps_in(blocks->nc - 1, c->outputs) + 1);
    const size_t terms = taps[1] * taps[2] * layout.steps * plan->weight_parts;
    size_t words = dnn__words_in_line(&layout, blocks->side[DNN__W]);
    for (size_t a = 0; a < DNN__W; a++)
        words = dnn__size_mul(words, dnn__padded_lines(c, blocks, a, blocks->side[a], taps[a]));
    if (plan->stage_x)
        bytes[DNN__CONV_PATCH] = dnn__size_mul(
            dnn__input_pixels(c, blocks->side, &blocks->prepared), dnn__round_up(channels, 4));
    bytes[DNN__CONV_INPUTS] = dnn__size_mul(words, dnn__word_row_bytes(channels));
    if (dnn__spreads(c))
        bytes[DNN__CONV_SPREAD] = dnn__spread_bytes(words, 1, blocks->nc);
    bytes[DNN__CONV_WEIGHTS] = dnn__size_mul(terms, dnn__word_row_bytes(blocks->nc));
    bytes[DNN__CONV_PRODUCTS] = dnn__size_mul(terms, sizeof(dnn__term));
    bytes[DNN__CONV_OFFSETS] = dnn__plane_bytes(blocks->nc) + plan->weight_parts * blocks->nc;
}

/* ---- Stacking lines -----------------------------------------------------------------------------
 *
 * With groups of four and registers to spare, x needs no stage. A word then holds one pixel from
 * each of four lines, a "stack". It is made in registers as a kernel slides along them, and serves
 * three taps along w. With a stride of 1 it also serves two lines of y:
 *
 *     lines of x    0  1  2  3
 *     times         a  b  c  0      line 0 of y, the first phase
 *     times         0  a  b  c      line 1 of y, the second phase
 *
 * a, b and c are a column of the filter. A larger filter takes several "passes", each with a stack
 * and three taps. The sums of a band of pixels wait in level 1, and are then finished as those of a
 * tile that GEMM hands over. */

#define DNN__STACKS_LINES (DNN__LANE_GROUP == 4 && DNN__PANEL_VECTORS == 4 && !DNN__SAVE_FLASH)
#define DNN__PASS_TAPS ((size_t)3)

/* Four lines of x, from the first pixel of the inputs on. A line that is padding reads any other,
 * and its byte of each word is then replaced: the word becomes (word & kept) ^ changed. */
typedef struct dnn__stack {
    const char *line[4];
    int32_t kept, changed;
} dnn__stack;

/* What all the passes over a band share. */
typedef struct dnn__stacked_band {
    const dnn__stack *stacks; /* for each pass in turn, one for each line of the first phase */
    size_t lines;             /* of the first phase */
    size_t outputs;           /* in a line */
    size_t inputs, pixel_bytes;
    int32_t padding; /* a word of x's zero point, as the kernel sees it */
    size_t weight_bytes;
} dnn__stacked_band;

/* to = from + one pass. A row of `to` is a pixel, with the phases side by side and then the pixels
 * of each line in order. `from` is the same, or has just one row. */
typedef struct dnn__stack_pass {
    const dnn__stack *stacks;
    size_t col, cols;    /* of x */
    size_t input;        /* the first to read, which may wrap round */
    const char *weights; /* a row for each tap and phase */
    dnn__matrix from, to;
} dnn__stack_pass;

/* The words of a stack at input number `input`, which lies `offset` bytes along its lines. */
DNN__INLINE void dnn__load_words(dnn__vi *const *words, dnn__tile tile,
                                 const dnn__stacked_band *band, const dnn__stack *stack,
                                 size_t input, size_t offset) {
    DNN__8_VECTORS(dnn__vi, bytes);
    if (!DNN__LIKELY(input < band->inputs)) {
        DNN__UNROLL
        for (size_t v = 0; v < tile.vectors; v++)
            *words[v] = dnn__vi_set(band->padding);
        return;
    }
    if (tile.vectors == 1) { /* it may have any number of columns */
        *bytes[4] = dnn__vi_set(0);
        DNN__UNROLL
        for (size_t g = 0; g < 4; g++) {
            const dnn__vi own = dnn__vi_load_u8(stack->line[g] + offset, tile.last_lanes);
            *bytes[4] = dnn__vi_or(*bytes[4], dnn__vi_left(own, dnn__shift_of(g, 4, 8)));
        }
    } else {
        DNN__UNROLL
        for (size_t g = 0; g < 4; g++)
            *bytes[g] = dnn__vi_load(stack->line[g] + offset, tile.vectors * dnn__lanes() / 4);
        dnn__vi_interleave(bytes + 4, bytes, dnn__least_of(DNN__LANE_A) < 0);
    }
    DNN__UNROLL
    for (size_t v = 0; v < tile.vectors; v++)
        *words[v] =
            dnn__vi_xor(dnn__vi_mask(*bytes[4 + v], stack->kept), dnn__vi_set(stack->changed));
}

/* Two phases have a stride of 1, and one has a stride of 2. The weights stay in registers, and so
 * do the words under the three taps. It works on copies, which no store can change. */
DNN__INLINE void dnn__slide_stacks(size_t phases, size_t vectors, dnn__stacked_band band,
                                   dnn__stack_pass pass) {
    DNN__24_VECTORS(dnn__vi, held);
    dnn__vi *const *words = held;
    dnn__vi *const *weights = held + DNN__PASS_TAPS * vectors;
    const size_t shared = phases == 2 ? 2 : 1; /* the words that the next output needs too */
    const dnn__tile tile = dnn__tile_of(1, vectors, vectors > 1 ? dnn__lanes() : pass.cols, NULL);
    DNN__UNROLL
    for (size_t at = 0; at < DNN__PASS_TAPS * phases * vectors; at++)
        *weights[at] = dnn__vi_load(pass.weights + at / vectors * band.weight_bytes +
                                        4 * (at % vectors) * dnn__lanes(),
                                    dnn__lanes());
    DNN__ROLLED
    for (size_t line = 0; line < band.lines; line++) {
        const dnn__stack stack = pass.stacks[line];
        size_t input = pass.input;
        size_t offset = input * band.pixel_bytes + pass.col;
        DNN__UNROLL
        for (size_t tap = 0; tap < shared; tap++) {
            dnn__load_words(words + tap * vectors, tile, &band, &stack, input++, offset);
            offset += band.pixel_bytes;
        }
        DNN__ROLLED
        for (size_t left = band.outputs; left; left--) {
            DNN__UNROLL
            for (size_t tap = shared; tap < DNN__PASS_TAPS; tap++) {
                dnn__load_words(words + tap * vectors, tile, &band, &stack, input++, offset);
                offset += band.pixel_bytes;
            }
            DNN__UNROLL
            for (size_t at = 0; at < phases * vectors; at++) {
                const size_t v = at % vectors;
                dnn__vi sum = dnn__vi_load(pass.from.data + 4 * v * dnn__lanes(), dnn__lanes());
                DNN__UNROLL
                for (size_t tap = 0; tap < DNN__PASS_TAPS; tap++)
                    sum = dnn__vi_dot_lanes(*words[tap * vectors + v],
                                            *weights[tap * phases * vectors + at], sum);
                dnn__vi_store(pass.to.data + 4 * v * dnn__lanes(), sum, dnn__lanes());
                if (v + 1 == vectors) {
                    pass.from.data += pass.from.row_bytes;
                    pass.to.data += pass.to.row_bytes;
                }
            }
            DNN__UNROLL
            for (size_t at = 0; at < shared * vectors; at++)
                *words[at] = *words[at + (DNN__PASS_TAPS - shared) * vectors];
        }
    }
}

typedef void dnn__stack_fn(const dnn__stacked_band *band, const dnn__stack_pass *pass);

#define DNN__DEFINE_STACK_FN(name, phases, vectors)                                                \
    static inline void name(const dnn__stacked_band *band, const dnn__stack_pass *pass) {          \
        if (DNN__STACKS_LINES)                                                                     \
            dnn__slide_stacks(phases, vectors, *band, *pass);                                      \
    }
DNN__DEFINE_STACK_FN(dnn__one_phase_by_1, 1, 1)
DNN__DEFINE_STACK_FN(dnn__one_phase_by_2, 1, 2)
DNN__DEFINE_STACK_FN(dnn__one_phase_by_4, 1, 4)
DNN__DEFINE_STACK_FN(dnn__two_phases_by_1, 2, 1)
DNN__DEFINE_STACK_FN(dnn__two_phases_by_2, 2, 2)

/* How a block is cut into passes, and a box into bands. */
typedef struct dnn__stacking {
    size_t phases;
    size_t passes[DNN__AXES]; /* by part of the weights, by taps along w, and by stack; then 1 */
    size_t width, lines;      /* of a band, in each phase */
} dnn__stacking;

static inline size_t dnn__stacked_phases(const dnn__conv *c) {
    return c->axes[DNN__W].stride == 1 ? 2 : 1;
}

/* The bytes of a pixel's sums in a band, which has up to dnn__interleaved_cols() of these. */
static inline size_t dnn__band_row_bytes(size_t cols) {
    return dnn__plane_bytes(dnn__min(cols, dnn__interleaved_cols()));
}

static inline dnn__stacking dnn__stacking_of(const dnn__conv_plan *plan,
                                             const dnn__conv_blocks *blocks,
                                             const size_t taps[DNN__AXES]) {
    const size_t phases = dnn__stacked_phases(plan->conv);
    const size_t pixels =
        dnn__min(DNN__TUNE_STACKED_PIXELS, DNN__TUNE_BAND_BYTES / dnn__band_row_bytes(blocks->nc)) /
        phases;
    const size_t width = dnn__even_block(blocks->side[DNN__W], pixels, 1);
    const dnn__stacking stacking = {
        phases,
        {plan->weight_parts, dnn__divide_up(taps[DNN__W], DNN__PASS_TAPS),
         dnn__divide_up(taps[1] * (taps[2] + phases - 1), 4), 1},
        width,
        dnn__min(pixels / width, dnn__steps_in(blocks->side[2], phases))};
    return stacking;
}

/* Lists the stacks that the line of y at `out` reads, with the next line if there are two phases.
 * They go `step` places apart. */
static inline void dnn__list_stacks(dnn__stack *stack, size_t step, const dnn__stacking *stacking,
                                    const dnn__conv_block *block, const dnn__inputs *inputs,
                                    const size_t out[DNN__AXES]) {
    const dnn__conv *c = block->piece->plan->conv;
    const dnn__box *taps = &block->depth.taps;
    const uint32_t zero_point = (uint8_t)c->sink.quant->a_zero_point * 0x01010101U;
    const uint32_t flip = c->x.codec->type == DNN__LANE_A ? 0 : 0x80808080U;
    const size_t height = taps->count[2] + stacking->phases - 1;
    const size_t image = (out[0] - inputs->box.first[0]) * inputs->array.stride[0];
    size_t at[DNN__AXES] = {0};
    for (size_t s = 0; s < stacking->passes[2]; s++) {
        uint32_t kept = 0;
        for (size_t g = 0; g < 4; g++) {
            size_t offset = image;
            bool inside = at[1] < taps->count[1];
            for (size_t a = 1; a < DNN__W; a++) {
                const size_t input =
                    (size_t)dnn__input_at(&c->axes[a], out[a], taps->first[a] + at[a]);
                const size_t line = dnn__steps_in(input - inputs->box.first[a], inputs->step[a]);
                inside = inside && input >= inputs->box.first[a] && line < inputs->box.count[a];
                offset += line * inputs->array.stride[a];
            }
            stack->line[g] = inputs->array.data + (inside ? offset : 0);
            kept |= inside ? 0xFFU << dnn__shift_of(g, 4, 8) : 0;
            at[2] = at[2] + 1 < height ? at[2] + 1 : 0;
            at[1] += at[2] == 0;
        }
        stack->kept = (int32_t)kept;
        stack->changed = (int32_t)((zero_point & ~kept) ^ flip);
        stack += s + 1 < stacking->passes[2] ? step : 0;
    }
}

/* The words of weights for one pass, as dnn__stack_pass has them. */
static inline void dnn__stack_weights(dnn__matrix to, const dnn__stacking *stacking,
                                      const dnn__conv_block *block, const char *parts,
                                      const size_t pass[DNN__AXES]) {
    const dnn__conv_piece *piece = block->piece;
    const dnn__conv *c = piece->plan->conv;
    const dnn__box *taps = &block->depth.taps;
    const size_t height = taps->count[2] + stacking->phases - 1;
    const char *weights =
        dnn__blob_panels(piece->plan->blob, piece->plan->packed, 0, 0).data + piece->col;
    for (size_t phase = 0; phase < stacking->phases; phase++) {
        for (size_t k = 0; k < DNN__PASS_TAPS; k++) {
            size_t at[DNN__AXES] = {0, 4 * pass[2] / height, 4 * pass[2] % height,
                                    pass[1] * DNN__PASS_TAPS + k};
            const char *rows[4];
            for (size_t g = 0; g < 4; g++) {
                const size_t tap[DNN__AXES] = {0, taps->first[1] + at[1],
                                               taps->first[2] + at[2] - phase,
                                               taps->first[3] + at[3]};
                const bool is_tap = at[1] < taps->count[1] && at[2] - phase < taps->count[2] &&
                                    at[3] < taps->count[3];
                rows[g] = parts + (is_tap ? pass[0] * piece->cols : 0);
                if (is_tap && pass[0] == 0)
                    rows[g] = weights + dnn__tap_index(c, tap) * c->groups;
                at[2] = at[2] + 1 < height ? at[2] + 1 : 0;
                at[1] += at[2] == 0;
            }
            dnn__interleave_rows(true, to.data + (k * stacking->phases + phase) * to.row_bytes,
                                 rows, piece->cols, 0);
        }
    }
}

/* Makes the weights of every pass, and the offsets that the sums start from. */
static inline void dnn__prepare_passes(const dnn__stacking *stacking,
                                       const dnn__conv_block *block) {
    const dnn__conv_piece *piece = block->piece;
    const dnn__matrix weights =
        dnn__matrix_of(piece->buffers[DNN__CONV_WEIGHTS], dnn__word_row_bytes(piece->cols));
    char *offsets = piece->buffers[DNN__CONV_OFFSETS];
    char *parts = offsets + dnn__plane_bytes(piece->cols);
    size_t pass[DNN__AXES] = {0};
    size_t rows = 0;
    dnn__fill_parts(parts, piece);
    do {
        dnn__stack_weights(dnn__matrix_at(weights, rows, 0), stacking, block, parts, pass);
        rows += DNN__PASS_TAPS * stacking->phases;
    } while (dnn__advance(pass, stacking->passes, DNN__AXES));
    const dnn__rows no_a = {NULL, 0, 0};
    const dnn__panels first_phase = {weights.data, stacking->phases * weights.row_bytes, 0, 0};
    const dnn__block product =
        dnn__block_of(0, piece->cols, rows / stacking->phases, no_a, first_phase, weights);
    dnn__find_offsets(offsets, block, &product, dnn__zero_point_as(piece->plan->conv, DNN__LANE_A));
}

/* Takes some columns of a band through every pass, by one kernel. Its first output has its first
 * tap on this input. */
static inline void dnn__run_passes(dnn__stack_fn *kernel, const dnn__stacking *stacking,
                                   const dnn__conv_piece *piece, const dnn__stacked_band *band,
                                   size_t input, dnn__span span, dnn__matrix to) {
    size_t at[DNN__AXES] = {0};
    dnn__stack_pass pass = {.col = span.col,
                            .cols = span.cols,
                            .weights = piece->buffers[DNN__CONV_WEIGHTS] + 4 * span.col,
                            .from = {piece->buffers[DNN__CONV_OFFSETS] + 4 * span.col, 0},
                            .to = to};
    do {
        pass.stacks = band->stacks + at[2] * band->lines;
        pass.input = input + at[1] * DNN__PASS_TAPS;
        kernel(band, &pass);
        pass.weights += DNN__PASS_TAPS * stacking->phases * band->weight_bytes;
        pass.from = to;
    } while (dnn__advance(at, stacking->passes, DNN__W));
}

/* Sums up to dnn__interleaved_cols() columns of a band, and leaves them as a tile hands over its
 * sums. A kernel that is too wide for the last of them steps back, if it can. */
static inline void dnn__sum_band(dnn__matrix sums, const dnn__stacking *stacking,
                                 const dnn__conv_piece *piece, const dnn__stacked_band *band,
                                 size_t input, dnn__span span) {
    static dnn__stack_fn *const kernels[2][3] = {
        {dnn__one_phase_by_1, dnn__one_phase_by_2, dnn__one_phase_by_4},
        {dnn__two_phases_by_1, dnn__two_phases_by_2, NULL}};
    const size_t lanes = dnn__lanes();
    for (size_t done = 0; done < span.cols;) {
        size_t vectors = stacking->phases == 2 ? 2 : 4;
        while (vectors > 1 &&
               (vectors * lanes > span.cols || vectors / 2 * lanes >= span.cols - done))
            vectors /= 2;
        const size_t cols = dnn__min(vectors * lanes, span.cols - (vectors > 1 ? 0 : done));
        const size_t j = dnn__min(done, span.cols - cols);
        const dnn__span own = {0, span.rows, span.col + j, cols};
        dnn__run_passes(kernels[stacking->phases - 1][vectors / 2], stacking, piece, band, input,
                        own, dnn__matrix_at(sums, 0, 4 * j));
        done = j + cols;
    }
    for (size_t i = 0; span.cols > lanes && span.cols % lanes && i < span.rows; i++) {
        char *row = sums.data + i * sums.row_bytes;
        dnn__vi_store(row + sums.row_bytes - 4 * lanes,
                      dnn__vi_load(row + 4 * (span.cols - lanes), lanes), lanes);
    }
}

/* Lists the row of the target that each of a band's sums belongs to, counted from the first. Only a
 * band with one line in each phase can be narrower than the rest, so the list serves that too. */
static inline void dnn__list_band_rows(size_t *rows, const dnn__stacking *stacking, size_t lines,
                                       size_t line_stride) {
    for (size_t line = 0; line < lines; line += stacking->phases) {
        const bool has_two = stacking->phases == 2 && line + 1 < lines;
        for (size_t i = 0; i < stacking->width; i++) {
            *rows++ = line * line_stride + i;
            if (has_two)
                *rows++ = (line + 1) * line_stride + i;
        }
    }
}

/* Closes up the first phase of a band's last line, where the second lies beyond the box. */
static inline void dnn__drop_second_phase(dnn__matrix sums, const dnn__stacked_band *band) {
    char *line = sums.data + 2 * (band->lines - 1) * band->outputs * sums.row_bytes;
    for (size_t i = 1; i < band->outputs; i++)
        dnn__copy_rows(line + i * sums.row_bytes, 0, line + 2 * i * sums.row_bytes, 0, 1,
                       sums.row_bytes / sizeof(int32_t));
}

/* Sums a band that has so many lines of y, and finishes it as the product's first rows. */
static inline void dnn__multiply_stacked_band(const dnn__stacking *stacking,
                                              const dnn__conv_piece *piece,
                                              const dnn__stacked_band *band, size_t input,
                                              size_t lines, const dnn__block *product,
                                              const size_t *rows) {
    for (size_t col = 0; col < piece->cols; col += dnn__interleaved_cols()) {
        const size_t cols = dnn__min(dnn__interleaved_cols(), piece->cols - col);
        const dnn__span span = {0, band->lines * stacking->phases * band->outputs, col, cols};
        const dnn__matrix sums =
            dnn__matrix_of(piece->buffers[DNN__CONV_SPREAD], dnn__band_row_bytes(cols));
        const dnn__tile_place place = {0, col, rows};
        dnn__sum_band(sums, stacking, piece, band, input, span);
        if (lines < band->lines * stacking->phases)
            dnn__drop_second_phase(sums, band);
        piece->plan->kernel->tiles->finish[(cols - 1) / dnn__lanes()](
            product, &place, lines * band->outputs, cols, (const float *)(const void *)sums.data);
    }
}

/* The bands of so many lines of y, from `at` in the piece's box on. `first` is the box's product.
 */
static inline void dnn__multiply_stacked_lines(const dnn__stacking *stacking,
                                               const dnn__conv_block *block,
                                               const dnn__inputs *inputs, const dnn__block *first,
                                               const size_t at[DNN__AXES], size_t lines,
                                               const size_t *rows) {
    const dnn__conv_piece *piece = block->piece;
    const dnn__conv *c = piece->plan->conv;
    const dnn__box *box = &piece->outputs;
    const size_t pixels = dnn__volume(inputs->box.count) ? inputs->box.count[DNN__W] : 0;
    dnn__stack *stacks = (dnn__stack *)(void *)piece->buffers[DNN__CONV_PRODUCTS];
    dnn__stacked_band band = {
        .stacks = stacks,
        .lines = dnn__steps_in(lines, stacking->phases),
        .inputs = pixels ? (pixels - 1) * inputs->step[DNN__W] + 1 : 0,
        .pixel_bytes = dnn__steps_in(inputs->array.stride[DNN__W], inputs->step[DNN__W]),
        .padding = (int32_t)((uint8_t)dnn__zero_point_as(c, DNN__LANE_A) * 0x01010101U),
        .weight_bytes = dnn__word_row_bytes(piece->cols)};
    dnn__block product = *first;
    for (size_t line = 0; line < band.lines; line++) {
        const size_t out[DNN__AXES] = {box->first[0] + at[0], box->first[1] + at[1],
                                       box->first[2] + at[2] + line * stacking->phases, 0};
        dnn__list_stacks(stacks + line, band.lines, stacking, block, inputs, out);
    }
    for (size_t i = 0; i < box->count[DNN__W]; i += stacking->width) {
        const ptrdiff_t input = dnn__input_at(&c->axes[DNN__W], box->first[DNN__W] + i,
                                              block->depth.taps.first[DNN__W]);
        band.outputs = dnn__min(stacking->width, box->count[DNN__W] - i);
        dnn__move_block(&product, first, 0, dnn__offset(at, block->target->row_stride) + i);
        dnn__multiply_stacked_band(stacking, piece, &band,
                                   (size_t)input - inputs->box.first[DNN__W], lines, &product,
                                   rows);
    }
}

static inline void dnn__multiply_stacked(const dnn__conv_block *block, const dnn__inputs *inputs) {
    const dnn__conv_plan *plan = block->piece->plan;
    const size_t *count = block->piece->outputs.count;
    dnn__stacking stacking = dnn__stacking_of(plan, &plan->blocks, block->depth.taps.count);
    const size_t most = stacking.lines * stacking.phases;
    const size_t bands[DNN__AXES] = {count[0], count[1], dnn__divide_up(count[2], most), 1};
    const dnn__operands operands = {.block = block, .a = inputs->array.data};
    const dnn__walk nowhere = {{0}, {0}, {0}};
    dnn__block first = dnn__product_of_line(&operands, &nowhere, 0);
    size_t rows[DNN__TUNE_STACKED_PIXELS];
    size_t listed = 0;
    size_t band[DNN__AXES] = {0};
    stacking.width = dnn__min(stacking.width, count[DNN__W]);
    if (first.start.data) /* integer sums may be added in any order */
        first.earlier[first.earlier_count++] = first.start;
    dnn__prepare_passes(&stacking, block);
    do {
        const size_t at[DNN__AXES] = {band[0], band[1], band[2] * most, 0};
        const size_t lines = dnn__min(most, count[2] - at[2]);
        if (lines != listed)
            dnn__list_band_rows(rows, &stacking, lines, block->target->row_stride[2]);
        listed = lines;
        dnn__multiply_stacked_lines(&stacking, block, inputs, &first, at, lines, rows);
    } while (dnn__advance(band, bands, DNN__W));
}

static inline void dnn__prepare_stacked(dnn__inputs *inputs, const dnn__conv_piece *piece,
                                        const dnn__depth *depth) {
    dnn__find_inputs(inputs, piece, depth, piece->col);
    if (piece->plan->stage_x)
        dnn__stage_inputs(inputs, &piece->plan->conv->x, piece->cols, dnn__transpose_bytes,
                          piece->buffers[DNN__CONV_INPUTS], dnn__round_up(piece->cols, 4));
}

static inline void dnn__measure_stacked(const dnn__conv_plan *plan, const dnn__conv_blocks *blocks,
                                        size_t bytes[DNN__BUFFERS]) {
    const dnn__stacking stacking = dnn__stacking_of(plan, blocks, blocks->depth.taps);
    const size_t pixels = dnn__input_pixels(plan->conv, blocks->side, &blocks->prepared);
    const size_t rows =
        dnn__size_mul(dnn__volume(stacking.passes), DNN__PASS_TAPS * stacking.phases);
    bytes[DNN__CONV_INPUTS] =
        plan->stage_x ? dnn__size_mul(pixels, dnn__round_up(blocks->nc, 4)) : 0;
    bytes[DNN__CONV_SPREAD] =
        stacking.phases * stacking.lines * stacking.width * dnn__band_row_bytes(blocks->nc);
    bytes[DNN__CONV_WEIGHTS] = dnn__size_mul(rows, dnn__word_row_bytes(blocks->nc));
    bytes[DNN__CONV_PRODUCTS] =
        dnn__size_mul(stacking.passes[2], stacking.lines * sizeof(dnn__stack));
    bytes[DNN__CONV_OFFSETS] = dnn__plane_bytes(blocks->nc) + plan->weight_parts * blocks->nc;
}

/* =================================================================================================
 * 9. Few outputs
 *
 * Offers nothing.
 *
 * Three output channels would fill only three lanes. So this path has two passes. First a block
 * product, whose columns are every tap's outputs, finds what each input pixel gives through each
 * tap. Then each output adds up the partial sums that are meant for it.
 * ============================================================================================== */

/* The columns that cover so many taps from any start, since a product starts at a panel. */
static inline size_t dnn__tap_columns(const dnn__conv_plan *plan, const dnn__depth_size *size) {
    const size_t cols = dnn__volume(size->taps) * plan->conv->outputs;
    return dnn__min(cols + dnn__kernel_nr(plan->kernel) - 1, (size_t)plan->blob->n);
}

/* Has the first pass allow for zero points, in columns from `col` of the blob on. */
static inline void dnn__add_tap_offsets(dnn__block *product, const dnn__conv_block *block,
                                        size_t col) {
    const dnn__conv_piece *piece = block->piece;
    const dnn__conv_plan *plan = piece->plan;
    const dnn__conv *c = plan->conv;
    char *buffer = piece->buffers[DNN__CONV_OFFSETS];
    dnn_quant quant = *c->sink.quant;
    quant.bias = NULL;
    if (quant.b_zero_points) {
        int32_t *repeated = (int32_t *)(void *)buffer;
        for (size_t j = 0; j < product->cols; j++)
            repeated[j] = quant.b_zero_points[piece->group * c->outputs + (col + j) % c->outputs];
        quant.b_zero_points = repeated;
    }
    const char *sums =
        plan->packed + dnn__blob_sums(plan->blob, piece->group, 0) + col * sizeof(int32_t);
    const dnn__zero_points zero_points = {&quant,
                                          c->x.codec->type,
                                          block->first_channels,
                                          c->inputs,
                                          sums,
                                          buffer + dnn__offsets_bytes(product->cols) / 3};
    plan->kernel->add_offsets(product, &zero_points);
}

static inline void dnn__multiply_plainly(const dnn__operands *operands, const dnn__block *product,
                                         dnn__prefetch *prefetch) {
    dnn__block_product(operands->block->piece->plan->kernel, product, prefetch);
}

/* The first pass, for some columns of the blob. `to` has a row for each input pixel. */
static inline void dnn__find_tap_sums(dnn__matrix to, const dnn__conv_block *block,
                                      const dnn__inputs *inputs, size_t col, size_t cols) {
    const dnn__conv_piece *piece = block->piece;
    const dnn__conv_plan *plan = piece->plan;
    const size_t depth = dnn__padded_channels(plan, block->depth.channels);
    const dnn__panels b = dnn__prepare_weights(
        piece, dnn__packed_weights(piece, 0, block->depth.channel, col), depth, cols);
    const dnn__operands operands = {.block = block, .multiply = dnn__multiply_plainly};
    dnn__walk walk;
    memcpy(walk.count, inputs->box.count, sizeof walk.count);
    memcpy(walk.from, inputs->array.stride, sizeof walk.from);
    dnn__dense_strides(walk.to, walk.count, 1);
    dnn__join_axes(&walk);
    DNN__NOTE_COPY(dnn__volume(walk.count) * cols);
    const dnn__rows a = {inputs->array.data, walk.from[DNN__W], plan->kernel->a_bytes};
    dnn__block product = dnn__block_of(walk.count[DNN__W], cols, depth, a, b, to);
    product.prefetch_a = plan->prefetch_tensors && !plan->stage_x;
    if (!block->first_channels)
        product.start = to;
    if (dnn__sums_ints(plan))
        dnn__add_tap_offsets(&product, block, col);
    dnn__multiply_lines(&operands, &product, &walk, NULL);
}

static inline void dnn__multiply_few_outputs(const dnn__conv_block *block,
                                             const dnn__inputs *inputs) {
    const dnn__conv_plan *plan = block->piece->plan;
    const dnn__conv *c = plan->conv;
    const size_t first = dnn__tap_index(c, block->depth.taps.first) * c->outputs;
    const size_t skipped = first % dnn__kernel_nr(plan->kernel);
    const size_t cols = skipped + dnn__volume(block->depth.taps.count) * c->outputs;
    const dnn__matrix tap_sums =
        dnn__matrix_of(block->piece->buffers[DNN__CONV_PRODUCTS], dnn__plane_bytes(cols));
    if (dnn__volume(inputs->box.count))
        dnn__find_tap_sums(tap_sums, block, inputs, first - skipped, cols);
    if (!block->last_channels) /* the second pass waits for all of the chain's channels */
        return;

    /* The second pass is a depthwise convolution of those sums, with weights of 1. */
    int32_t ones[DNN__MOST_FEW_CHANNELS];
    for (size_t j = 0; j < DNN__MOST_FEW_CHANNELS; j++)
        ones[j] = dnn__sums_ints(plan) ? 1 : 0x3F800000; /* the bits of 1.0F */
    dnn__conv_block second = *block;
    dnn__inputs sums = *inputs;
    second.place.opens = block->first_taps; /* the blocks of its earlier channels added nothing */
    dnn__dense_strides(sums.array.stride, sums.box.count, tap_sums.row_bytes);
    dnn__lane_options options = dnn__lane_options_of(plan, c->type->lanes_of_words);
    const dnn__operands operands = {.block = &second,
                                    .inputs = &sums,
                                    .a = tap_sums.data + skipped * sizeof(float),
                                    .a_tap_bytes = c->outputs * sizeof(float),
                                    .b = {(const char *)ones, 0, 0, 0},
                                    .depth = 1,
                                    .add_offsets = dnn__sums_ints(plan) ? dnn__add_int_bias : NULL,
                                    .multiply = dnn__multiply_lanes,
                                    .context = &options};
    dnn__multiply_regions(&operands, NULL);
}

static inline void dnn__measure_few_outputs(const dnn__conv_plan *plan,
                                            const dnn__conv_blocks *blocks,
                                            size_t bytes[DNN__BUFFERS]) {
    const size_t cols = dnn__tap_columns(plan, &blocks->depth);
    const size_t pixels = dnn__input_pixels(plan->conv, blocks->side, &blocks->prepared);
    bytes[DNN__CONV_WEIGHTS] = dnn__widened_weights_bytes(
        plan->kernel, dnn__padded_channels(plan, blocks->depth.channels), cols);
    bytes[DNN__CONV_PRODUCTS] = dnn__size_mul(pixels, dnn__plane_bytes(cols));
    if (dnn__sums_ints(plan))
        bytes[DNN__CONV_OFFSETS] = dnn__offsets_bytes(cols);
}

/* =================================================================================================
 * 10. Winograd
 *
 * Offers nothing.
 *
 * m outputs of 3 taps need only m + 2 multiplications, if inputs and weights are first taken to
 * m + 2 positions by fixed linear maps, and the products taken back. The maps apply along each
 * axis in turn. Across channels, the products at one position are then a block product:
 *
 *     V[position][tile][input] * U[position][input][output] = M[position][tile][output]
 *
 * A tile here is the m outputs a side that one patch of inputs gives. For m = 4 the positions are
 * the polynomials' values at 0, +-a, +-b and infinity. The usual a = 1 and b = 2 would lose more
 * bits.
 *
 * With m = 2 the maps only add, subtract and halve, so on integers they are exact. They take bytes
 * to s16, which costs nothing where the multiply is that wide anyway.
 * ============================================================================================== */
#define DNN__POINT_A 0.625F
#define DNN__POINT_B 1.5F

typedef enum dnn__mapped { DNN__MAP_INPUTS, DNN__MAP_WEIGHTS, DNN__MAP_PRODUCTS } dnn__mapped;

/* Wherever this is an argument, it is a literal. */
typedef struct dnn__map {
    dnn__mapped of;
    size_t m;
    bool ints; /* the vectors then hold the bits of s16 or, for products, of s32 */
} dnn__map;

static inline bool dnn__is_winograd(dnn_conv_path path) {
    return path == DNN_CONV_WINOGRAD_2 || path == DNN_CONV_WINOGRAD_4;
}

static inline size_t dnn__winograd_m(dnn_conv_path path) {
    return path == DNN_CONV_WINOGRAD_4 ? 4 : 2;
}

/* The positions along each axis, and in all. An axis of one tap has one. */
static inline size_t dnn__positions(const dnn__conv *c, dnn_conv_path path,
                                    size_t side[DNN__AXES]) {
    for (size_t a = 0; a < DNN__AXES; a++)
        side[a] = c->axes[a].taps == 3 ? dnn__winograd_m(path) + 2 : 1;
    return dnn__volume(side);
}

/* The outputs of a tile, along an axis that has so many positions. */
static inline size_t dnn__outputs_of_positions(size_t positions) {
    return positions > 1 ? positions - 2 : 1;
}

/* ---- The maps, each of which replaces the first few of v ---------------------------------------
 */

DNN__INLINE dnn__vf dnn__map_add(dnn__map map, dnn__vf a, dnn__vf b) {
    if (!map.ints)
        return dnn__vf_add(a, b);
    if (map.of == DNN__MAP_PRODUCTS)
        return dnn__vf_from_bits(dnn__vi_add(dnn__vi_bits(a), dnn__vi_bits(b)));
    return dnn__vf_from_bits(dnn__vi_add_halves(dnn__vi_bits(a), dnn__vi_bits(b)));
}

DNN__INLINE dnn__vf dnn__map_sub(dnn__map map, dnn__vf a, dnn__vf b) {
    if (!map.ints)
        return dnn__vf_sub(a, b);
    if (map.of == DNN__MAP_PRODUCTS)
        return dnn__vf_from_bits(dnn__vi_sub(dnn__vi_bits(a), dnn__vi_bits(b)));
    return dnn__vf_from_bits(dnn__vi_sub_halves(dnn__vi_bits(a), dnn__vi_bits(b)));
}

/* Integer weights cannot be halved. So they come out twice too large, and the results are halved.
 */
DNN__INLINE void dnn__map_2(dnn__map map, dnn__vf *const *v) {
    const dnn__vf v0 = *v[0];
    const dnn__vf v1 = *v[1];
    const dnn__vf v2 = *v[2];
    if (map.of == DNN__MAP_INPUTS) {
        *v[0] = dnn__map_sub(map, v0, v2);
        *v[1] = dnn__map_add(map, v1, v2);
        *v[2] = dnn__map_sub(map, v2, v1);
        *v[3] = dnn__map_sub(map, *v[3], v1);
    } else if (map.of == DNN__MAP_PRODUCTS) {
        *v[0] = dnn__map_add(map, v0, dnn__map_add(map, v1, v2));
        *v[1] = dnn__map_add(map, dnn__map_sub(map, v1, v2), *v[3]);
        if (map.ints) {
            *v[0] = dnn__vf_from_bits(dnn__vi_right(dnn__vi_bits(*v[0]), 1));
            *v[1] = dnn__vf_from_bits(dnn__vi_right(dnn__vi_bits(*v[1]), 1));
        }
    } else if (map.ints) {
        const dnn__vf ends = dnn__map_add(map, v0, v2);
        *v[0] = dnn__map_add(map, v0, v0);
        *v[1] = dnn__map_add(map, ends, v1);
        *v[2] = dnn__map_sub(map, ends, v1);
        *v[3] = dnn__map_add(map, v2, v2);
    } else {
        const dnn__vf ends = dnn__vf_scale(dnn__vf_add(v0, v2), 0.5F);
        *v[1] = dnn__vf_fma_n(0.5F, v1, ends);
        *v[2] = dnn__vf_fma_n(-0.5F, v1, ends);
        *v[3] = v2;
    }
}

/* A pair of opposite points shares its even and its odd part. */
DNN__INLINE void dnn__opposite_points(dnn__vf *const *pair, float point, dnn__vf even,
                                      dnn__vf odd) {
    *pair[0] = dnn__vf_fma_n(point, odd, even);
    *pair[1] = dnn__vf_fma_n(-point, odd, even);
}

DNN__INLINE void dnn__map_4(dnn__map map, dnn__vf *const *v) {
    const float a = DNN__POINT_A;
    const float b = DNN__POINT_B;
    const float aa = a * a;
    const float bb = b * b;
    const dnn__vf v0 = *v[0];
    const dnn__vf v1 = *v[1];
    const dnn__vf v2 = *v[2];
    if (map.of == DNN__MAP_INPUTS) {
        const dnn__vf v3 = *v[3];
        const dnn__vf v4 = *v[4];
        *v[0] = dnn__vf_fma_n(aa * bb, v0, dnn__vf_fma_n(-aa - bb, v2, v4));
        dnn__opposite_points(v + 1, a, dnn__vf_fma_n(-bb, v2, v4), dnn__vf_fma_n(-bb, v1, v3));
        dnn__opposite_points(v + 3, b, dnn__vf_fma_n(-aa, v2, v4), dnn__vf_fma_n(-aa, v1, v3));
        *v[5] = dnn__vf_fma_n(aa * bb, v1, dnn__vf_fma_n(-aa - bb, v3, *v[5]));
    } else if (map.of == DNN__MAP_WEIGHTS) {
        const float at_a = 0.5F / (aa * (aa - bb));
        const float at_b = 0.5F / (bb * (bb - aa));
        *v[0] = dnn__vf_scale(v0, 1 / (aa * bb));
        dnn__opposite_points(v + 1, a * at_a, dnn__vf_scale(dnn__vf_fma_n(aa, v2, v0), at_a), v1);
        dnn__opposite_points(v + 3, b * at_b, dnn__vf_scale(dnn__vf_fma_n(bb, v2, v0), at_b), v1);
        *v[5] = v2;
    } else {
        const dnn__vf even_a = dnn__vf_add(v1, v2);
        const dnn__vf even_b = dnn__vf_add(*v[3], *v[4]);
        const dnn__vf odd_a = dnn__vf_sub(v1, v2);
        const dnn__vf odd_b = dnn__vf_sub(*v[3], *v[4]);
        *v[0] = dnn__vf_add(v0, dnn__vf_add(even_a, even_b));
        *v[1] = dnn__vf_fma_n(a, odd_a, dnn__vf_scale(odd_b, b));
        *v[2] = dnn__vf_fma_n(aa, even_a, dnn__vf_scale(even_b, bb));
        *v[3] = dnn__vf_fma_n(aa * a, odd_a, dnn__vf_fma_n(bb * b, odd_b, *v[5]));
    }
}

DNN__INLINE void dnn__map_vectors(dnn__map map, dnn__vf *const *v) {
    if (map.m == 2)
        dnn__map_2(map, v);
    else
        dnn__map_4(map, v);
}

DNN__INLINE size_t dnn__map_reads(dnn__map map) {
    return map.of == DNN__MAP_WEIGHTS ? 3 : map.m + 2;
}
DNN__INLINE size_t dnn__map_writes(dnn__map map) {
    return map.of == DNN__MAP_PRODUCTS ? map.m : map.m + 2;
}

/* ---- A map along one axis of a patch --------------------------------------------------------- */

/* It goes along the last axis of the walk, on `floats` channels of each point. Of a line's inputs
 * only `reads` exist, after `skipped` of padding, and only `writes` of its results are wanted. */
struct dnn__pass {
    dnn__walk walk;
    const char *from;
    char *to;
    size_t floats, skipped, reads, writes;
    /* Unless NULL, the results are complete sums of this block. `to` is then not used, and the
     * walk's strides for it count rows from `row`, in columns from `col`. */
    const dnn__block *block;
    size_t row, col;
};

/* Stores `count` results, a literal, from the line's result i on. */
DNN__INLINE void dnn__store_mapped(dnn__map map, const dnn__pass *pass, dnn__tile results,
                                   size_t line, size_t i, size_t j) {
    const size_t step = pass->walk.to[DNN__W];
    if (map.of != DNN__MAP_PRODUCTS || !pass->block) {
        dnn__tile_store(results, (float *)(void *)(pass->to + line + i * step) + j,
                        step / sizeof(float));
        return;
    }
    DNN__8_VECTORS(dnn__vi, ints);
    const dnn__variant variant =
        dnn__variant_for(map.ints ? DNN_S8 : DNN_F32, results.rows, results.vectors);
    results.ints = ints;
    DNN__UNROLL
    for (size_t at = 0; at < results.rows * results.vectors; at++)
        *ints[at] = dnn__vi_bits(*results.sums[at]);
    size_t rows[4];
    DNN__UNROLL
    for (size_t r = 0; r < results.rows; r++)
        rows[r] = pass->row + line + (i + r) * step;
    const dnn__tile_place place = {0, pass->col + j, rows};
    dnn__finish_tile(variant, results, pass->block, place);
}

/* A literal count of whole vectors from channel j on, of a line that meets no border. */
DNN__INLINE void dnn__map_whole_vectors(dnn__map map, size_t vectors, const dnn__pass *pass,
                                        const char *from, size_t line, size_t j) {
    DNN__8_VECTORS(dnn__vf, v);
    DNN__24_VECTORS(dnn__vf, mapped);
    const dnn__tile points = dnn__tile_of(dnn__map_reads(map), 1, dnn__lanes(), v);
    const dnn__tile results = dnn__tile_of(dnn__map_writes(map), vectors, dnn__lanes(), mapped);
    DNN__UNROLL
    for (size_t column = 0; column < vectors; column++) {
        dnn__tile_load(points, (const float *)(const void *)from + j + column * dnn__lanes(),
                       pass->walk.from[DNN__W] / sizeof(float));
        dnn__map_vectors(map, v);
        DNN__UNROLL
        for (size_t i = 0; i < results.rows; i++)
            *mapped[i * vectors + column] = *v[i];
    }
    dnn__store_mapped(map, pass, results, line, 0, j);
}

/* Such a line. Two vectors share the work of finishing. */
DNN__INLINE void dnn__map_line(dnn__map map, const dnn__pass *pass, const char *from, size_t line) {
    size_t j = 0;
    if (map.of == DNN__MAP_PRODUCTS && pass->block) {
        DNN__ROLLED
        for (; j + 2 * dnn__lanes() <= pass->floats; j += 2 * dnn__lanes())
            dnn__map_whole_vectors(map, 2, pass, from, line, j);
    }
    DNN__ROLLED
    for (; j < pass->floats; j += dnn__lanes())
        dnn__map_whole_vectors(map, 1, pass, from, line, j);
}

/* Any line. */
DNN__INLINE void dnn__map_edge(dnn__map map, const dnn__pass *pass, const char *from, size_t line) {
    DNN__8_VECTORS(dnn__vf, v);
    DNN__ROLLED
    for (size_t j = 0; j < pass->floats; j += dnn__lanes()) {
        const size_t lanes = dnn__min(dnn__lanes(), pass->floats - j);
        DNN__UNROLL
        for (size_t i = 0; i < dnn__map_reads(map); i++) {
            const size_t at = map.of == DNN__MAP_INPUTS ? i - pass->skipped : i;
            if (map.of != DNN__MAP_INPUTS || at < pass->reads)
                *v[i] =
                    dnn__vf_load_as(DNN_F32, from + at * pass->walk.from[DNN__W] + 4 * j, lanes);
            else
                *v[i] = dnn__vf_set(0);
        }
        dnn__map_vectors(map, v);
        DNN__UNROLL
        for (size_t i = 0; i < dnn__map_writes(map); i++)
            if (map.of != DNN__MAP_PRODUCTS || i < pass->writes)
                dnn__store_mapped(map, pass, dnn__tile_of(1, 1, lanes, v + i), line, i, j);
    }
}

DNN__INLINE void dnn__map_pass(dnn__map map, const dnn__pass *pass) {
    const dnn__walk *walk = &pass->walk;
    const bool whole = !DNN__SAVE_FLASH && (map.ints || map.of != DNN__MAP_WEIGHTS) &&
                       pass->floats % dnn__lanes() == 0 && pass->reads == dnn__map_reads(map) &&
                       pass->writes == dnn__map_writes(map);
    for (size_t outer = 0; outer < walk->count[1]; outer++) {
        const char *from = pass->from + outer * walk->from[1];
        const size_t line = outer * walk->to[1];
        for (size_t inner = 0; whole && inner < walk->count[2]; inner++)
            dnn__map_line(map, pass, from + inner * walk->from[2], line + inner * walk->to[2]);
        for (size_t inner = 0; !whole && inner < walk->count[2]; inner++)
            dnn__map_edge(map, pass, from + inner * walk->from[2], line + inner * walk->to[2]);
    }
}

/* Each is a function of its own, to have the registers to itself. */
#define DNN__DEFINE_PASS(name, of, m, ints)                                                        \
    DNN__NOINLINE void name(const dnn__pass *__restrict pass) {                                    \
        const dnn__map map = {of, m, ints};                                                        \
        if (!(ints) || DNN__HAS_S16_DOTS)                                                          \
            dnn__map_pass(map, pass);                                                              \
    }
#define DNN__DEFINE_PASSES(name, m, ints)                                                          \
    DNN__DEFINE_PASS(dnn__map_inputs_##name, DNN__MAP_INPUTS, m, ints)                             \
    DNN__DEFINE_PASS(dnn__map_weights_##name, DNN__MAP_WEIGHTS, m, ints)                           \
    DNN__DEFINE_PASS(dnn__map_products_##name, DNN__MAP_PRODUCTS, m, ints)
#define DNN__LIST_PASSES(name)                                                                     \
    { dnn__map_inputs_##name, dnn__map_weights_##name, dnn__map_products_##name }

DNN__DEFINE_PASSES(2, 2, false)
DNN__DEFINE_PASSES(4, 4, false)
DNN__DEFINE_PASSES(of_ints, 2, true)

/* For a type's `passes`. */
static dnn__pass_fn *const dnn__float_passes[][3] = {DNN__LIST_PASSES(2), DNN__LIST_PASSES(4)};
static dnn__pass_fn *const dnn__int_passes[][3] = {DNN__LIST_PASSES(of_ints)};

/* ---- A whole patch --------------------------------------------------------------------------- */

/* Some channels of a patch, which go from one array, by way of a second, to a third. */
typedef struct dnn__patch {
    const dnn__conv_type *type;
    size_t m;
    const size_t *positions;
    /* The part of it that lies in the image, which is all that is read of x or written of y. An
     * array of x starts there. */
    dnn__box inside;
    dnn__array from, between, to;
    size_t floats;
    const dnn__block *block; /* these three are as in dnn__pass */
    size_t row, col;
} dnn__patch;

/* Maps it along each axis that has several positions. */
DNN__INLINE void dnn__map_patch(dnn__mapped of, const dnn__patch *patch) {
    const dnn__array *from = &patch->from;
    size_t count[DNN__AXES];
    size_t last = DNN__W;
    for (size_t a = 0; a < DNN__AXES; a++)
        count[a] = of == DNN__MAP_PRODUCTS ? patch->positions[a] : patch->inside.count[a];
    while (patch->positions[last] == 1)
        last--;
    DNN__ROLLED
    for (size_t a = 1; a <= last; a++) {
        if (patch->positions[a] == 1)
            continue;
        const dnn__array *to = a == last ? &patch->to : &patch->between;
        const size_t outer = a == 1 ? 2 : 1;
        const size_t inner = a == DNN__W ? 2 : DNN__W;
        const dnn__pass pass = {
            .walk = {{1, count[outer], count[inner], 1},
                     {0, from->stride[outer], from->stride[inner], from->stride[a]},
                     {0, to->stride[outer], to->stride[inner], to->stride[a]}},
            .from = from->data,
            .to = to->data,
            .floats = patch->floats,
            .skipped = patch->inside.first[a],
            .reads = count[a],
            .writes = of == DNN__MAP_PRODUCTS ? patch->inside.count[a] : patch->m + 2,
            .block = a == last ? patch->block : NULL,
            .row = patch->row,
            .col = patch->col};
        patch->type->passes[patch->m == 4][of](&pass);
        count[a] = pass.writes;
        from = to;
    }
}

/* Before the weights are mapped, each tap waits at the position that has its own coordinates. */
static inline size_t dnn__position_of_tap(dnn_conv_path path, size_t tap) {
    const size_t side = dnn__winograd_m(path) + 2;
    return tap % 3 + side * (tap / 3 % 3 + side * (tap / 9));
}

/* Maps so many words at each position, in place. */
static inline void dnn__transform_weights(const dnn__conv *c, dnn_conv_path path, char *weights,
                                          size_t position_bytes, size_t floats) {
    size_t positions[DNN__AXES];
    dnn__positions(c, path, positions);
    dnn__patch patch = {.type = c->type,
                        .m = dnn__winograd_m(path),
                        .positions = positions,
                        .inside = dnn__whole_depth(c).taps};
    dnn__dense_strides(patch.from.stride, positions, position_bytes);
    for (size_t j = 0; j < floats; j += patch.floats) {
        patch.from.data = weights + j * sizeof(float);
        patch.between = patch.from;
        patch.to = patch.from;
        patch.floats = dnn__min(DNN__TUNE_PATCH_FLOATS / 16, floats - j);
        dnn__map_patch(DNN__MAP_WEIGHTS, &patch);
    }
}

/* ---- The path -------------------------------------------------------------------------------- */

/* How a box is cut into tiles, and how V, M and a patch lie in scratch. */
typedef struct dnn__winograd {
    size_t positions[DNN__AXES], tiles[DNN__AXES];
    size_t v_tile_bytes, m_tile_bytes;         /* from one tile to the next */
    size_t v_position_bytes, m_position_bytes; /* and from one position to the next */
    size_t u_position_bytes;                   /* for integers, whose U lies there too */
    size_t run;                                /* words in a patch, which stays in level 1 */
} dnn__winograd;

/* An odd number of lines, or of vectors, keeps positions out of the same sets of the cache. */
static inline size_t dnn__odd_lines(size_t bytes) {
    const size_t line = dnn__max(DNN__LINE_BYTES, dnn__plane_bytes(1));
    return (dnn__divide_up(bytes, line) | 1) * line;
}

/* The words that so many channels of V take. */
static inline size_t dnn__words_of_channels(const dnn__conv_plan *plan, size_t channels) {
    return dnn__padded_channels(plan, channels) * plan->kernel->a_bytes / sizeof(float);
}

static inline dnn__winograd dnn__winograd_of(const dnn__conv_plan *plan,
                                             const dnn__conv_blocks *blocks,
                                             const size_t side[DNN__AXES]) {
    dnn__winograd w;
    const size_t positions = dnn__positions(plan->conv, plan->path, w.positions);
    const size_t words = dnn__words_of_channels(plan, blocks->prepared.channels);
    for (size_t a = 0; a < DNN__AXES; a++)
        w.tiles[a] = dnn__steps_in(side[a], dnn__outputs_of_positions(w.positions[a]));
    w.v_tile_bytes = dnn__plane_bytes(words);
    if (w.v_tile_bytes % (DNN__TUNE_ALIASING_BYTES / 4) == 0)
        w.v_tile_bytes = dnn__odd_lines(w.v_tile_bytes);
    w.m_tile_bytes = dnn__plane_bytes(blocks->nc);
    w.v_position_bytes = dnn__odd_lines(dnn__size_mul(dnn__volume(w.tiles), w.v_tile_bytes));
    w.m_position_bytes = dnn__odd_lines(dnn__size_mul(dnn__volume(w.tiles), w.m_tile_bytes));
    w.u_position_bytes = dnn__odd_lines(dnn__words_of_channels(plan, blocks->depth.channels) *
                                        dnn__nr() * sizeof(float));
    w.run = DNN__TUNE_PATCH_FLOATS / (positions > 64 ? 256 : 64);
    w.run = dnn__round_up(dnn__min(w.run, dnn__max(words, blocks->nc)), dnn__lanes());
    return w;
}

static inline void dnn__measure_winograd(const dnn__conv_plan *plan, const dnn__conv_blocks *blocks,
                                         size_t bytes[DNN__BUFFERS]) {
    const dnn__winograd w = dnn__winograd_of(plan, blocks, blocks->side);
    const size_t positions = dnn__volume(w.positions);
    bytes[DNN__CONV_SPREAD] = dnn__size_mul(positions, w.v_position_bytes);
    bytes[DNN__CONV_PRODUCTS] = dnn__size_mul(positions, w.m_position_bytes);
    bytes[DNN__CONV_PATCH] = positions * w.run * sizeof(float);
    if (dnn__sums_ints(plan))
        bytes[DNN__CONV_WEIGHTS] = positions * w.u_position_bytes;
}

static inline dnn__patch dnn__patch_of(const dnn__conv_piece *piece, const dnn__winograd *w) {
    dnn__patch patch = {.type = piece->plan->conv->type,
                        .m = dnn__winograd_m(piece->plan->path),
                        .positions = w->positions};
    patch.between.data = piece->buffers[DNN__CONV_PATCH];
    dnn__dense_strides(patch.between.stride, w->positions, w->run * sizeof(float));
    return patch;
}

/* Finds the part of a tile's patch that lies among the inputs, and gives its offset in their array.
 */
static inline size_t dnn__find_patch(dnn__box *inside, const dnn__conv_piece *piece,
                                     const dnn__inputs *x, const size_t positions[DNN__AXES],
                                     const size_t tile[DNN__AXES]) {
    size_t offset = 0;
    for (size_t a = 0; a < DNN__AXES; a++) {
        const size_t out =
            piece->outputs.first[a] + tile[a] * dnn__outputs_of_positions(positions[a]);
        const ptrdiff_t start =
            dnn__input_at(&piece->plan->conv->axes[a], out, 0) - (ptrdiff_t)x->box.first[a];
        const size_t first = start < 0 ? 0 : dnn__min((size_t)start, x->box.count[a]);
        inside->first[a] = start < 0 ? dnn__min((size_t)-start, positions[a]) : 0;
        inside->count[a] = dnn__min(positions[a] - inside->first[a], x->box.count[a] - first);
        offset += first * x->array.stride[a];
    }
    return offset;
}

/* Takes the zero point off staged s16, so that padding is 0. */
static inline void dnn__centre_halves(const dnn__inputs *inputs, int32_t zero_point) {
    const dnn__vi pair = dnn__vi_set((int32_t)((uint16_t)zero_point * 0x10001U));
    const size_t words = inputs->box.count[0] * inputs->array.stride[0] / sizeof(int32_t);
    char *stage = inputs->array.data;
    DNN__EACH_VECTOR(
        j, n, words,
        dnn__vi_store(stage + 4 * j, dnn__vi_sub_halves(dnn__vi_load(stage + 4 * j, n), pair), n));
}

/* Takes the inputs to V, which takes their place. */
static inline void dnn__prepare_winograd(dnn__inputs *inputs, const dnn__conv_piece *piece,
                                         const dnn__depth *depth) {
    const dnn__winograd w =
        dnn__winograd_of(piece->plan, &piece->plan->blocks, piece->outputs.count);
    dnn__patch patch = dnn__patch_of(piece, &w);
    char *v = piece->buffers[DNN__CONV_SPREAD];
    size_t tile[DNN__AXES] = {0};
    const size_t words = dnn__words_of_channels(piece->plan, depth->channels);
    dnn__prepare_rows(inputs, piece, depth);
    if (dnn__sums_ints(piece->plan) && piece->plan->conv->sink.quant->a_zero_point)
        dnn__centre_halves(inputs, piece->plan->conv->sink.quant->a_zero_point);
    patch.from = inputs->array;
    dnn__dense_strides(patch.to.stride, w.positions, w.v_position_bytes);
    do {
        char *x =
            inputs->array.data + dnn__find_patch(&patch.inside, piece, inputs, w.positions, tile);
        const bool is_all_padding = !dnn__volume(patch.inside.count);
        for (size_t p = 0; is_all_padding && p < dnn__volume(w.positions); p++)
            memset(v + p * w.v_position_bytes, 0, words * sizeof(float));
        for (size_t j = 0; !is_all_padding && j < words; j += w.run) {
            patch.from.data = x + j * sizeof(float);
            patch.to.data = v + j * sizeof(float);
            patch.floats = dnn__min(w.run, words - j);
            dnn__map_patch(DNN__MAP_INPUTS, &patch);
        }
        v += w.v_tile_bytes;
    } while (dnn__advance(tile, w.tiles, DNN__AXES));
    inputs->array.data = piece->buffers[DNN__CONV_SPREAD];
}

/* M = V * U for the panel of U at column j of the target, at every position. Its "panels" are
 * those positions. Each is on its way while the one before is at work. */
static inline void dnn__multiply_positions(const dnn__conv_block *block, const dnn__inputs *inputs,
                                           const dnn__winograd *w, const dnn__kernel *kernel,
                                           dnn__panels u, size_t j, size_t cols) {
    const dnn__conv_piece *piece = block->piece;
    const dnn__conv_plan *plan = piece->plan;
    const size_t tiles = dnn__volume(w->tiles);
    const size_t depth = dnn__padded_channels(plan, block->depth.channels);
    const dnn__rows v = {inputs->array.data +
                             (block->depth.channel - inputs->channel) * kernel->a_bytes,
                         w->v_tile_bytes, kernel->a_bytes};
    const dnn__matrix m =
        dnn__matrix_of(piece->buffers[DNN__CONV_PRODUCTS] + j * sizeof(float), w->m_tile_bytes);
    const size_t bytes = plan->prefetch_weights ? depth * u.k_bytes : 0;
    const dnn__prefetch ahead = dnn__prefetch_run(kernel, 0, bytes, tiles, dnn__nr(), depth);
    dnn__block product = dnn__block_of(tiles, cols, depth, v, u, m);
    for (size_t p = 0; p < dnn__volume(w->positions); p++) {
        dnn__prefetch prefetch = ahead;
        product.a.data = v.data + p * w->v_position_bytes;
        product.b.data = u.data + p * u.panel_bytes;
        product.to.data = m.data + p * w->m_position_bytes;
        if (!block->first_channels)
            product.start = product.to;
        prefetch.address = (uintptr_t)product.b.data + u.panel_bytes;
        dnn__block_product(kernel, &product, &prefetch);
    }
}

/* Takes M back to the outputs, which are the sums of one chain. */
static inline void dnn__transform_products(const dnn__conv_block *block, const dnn__winograd *w) {
    const dnn__conv_piece *piece = block->piece;
    const dnn__target *target = block->target;
    const dnn__rows no_a = {NULL, 0, 0};
    const dnn__panels no_b = {NULL, 0, 0, 0};
    dnn__block sums = dnn__block_of(0, target->cols, 0, no_a, no_b, target->result);
    dnn__sum_place place = block->place;
    sums.sink = target->sink;
    sums.row = target->sink_row;
    sums.col = target->sink_col;
    place.opens = true;
    dnn__route_sums(&sums, &place, &block->sums, 0, 0);
    const dnn_quant *quant = piece->plan->conv->sink.quant;
    if (dnn__sums_ints(piece->plan) && quant->bias)
        sums.earlier[sums.earlier_count++] = dnn__matrix_of((void *)(quant->bias + sums.col), 0);

    dnn__patch patch = dnn__patch_of(piece, w);
    char *m = piece->buffers[DNN__CONV_PRODUCTS];
    size_t tile[DNN__AXES] = {0};
    patch.block = &sums;
    dnn__dense_strides(patch.from.stride, w->positions, w->m_position_bytes);
    memcpy(patch.to.stride, target->row_stride, sizeof patch.to.stride);
    do {
        patch.row = 0;
        for (size_t a = 0; a < DNN__AXES; a++) {
            const size_t side = dnn__outputs_of_positions(w->positions[a]);
            patch.inside.count[a] = dnn__min(side, piece->outputs.count[a] - tile[a] * side);
            patch.row += tile[a] * side * target->row_stride[a];
        }
        for (patch.col = 0; patch.col < target->cols; patch.col += w->run) {
            patch.from.data = m + patch.col * sizeof(float);
            patch.floats = dnn__min(w->run, target->cols - patch.col);
            dnn__map_patch(DNN__MAP_PRODUCTS, &patch);
        }
        m += w->m_tile_bytes;
    } while (dnn__advance(tile, w->tiles, DNN__AXES));
}

static inline void dnn__multiply_winograd(const dnn__conv_block *block, const dnn__inputs *inputs) {
    const dnn__conv_plan *plan = block->piece->plan;
    const dnn__winograd w = dnn__winograd_of(plan, &plan->blocks, block->piece->outputs.count);
    for (size_t j = 0; j < block->target->cols; j += dnn__nr()) {
        dnn__panels u =
            dnn__packed_weights(block->piece, 0, block->depth.channel, block->target->col + j);
        u.panel_bytes = plan->conv->inputs * u.k_bytes;
        dnn__multiply_positions(block, inputs, &w, plan->kernel, u, j,
                                dnn__min(dnn__nr(), block->target->cols - j));
    }
    if (block->last_channels)
        dnn__transform_products(block, &w);
}

/* ---- Integers -----------------------------------------------------------------------------------
 *
 * Their blob is the general path's, which suits every machine and is under a third of the size of
 * U. So each box makes U for itself, a panel at a time. */

/* The panel at column j of the target. It goes in runs that stay in level 1. */
static inline dnn__panels dnn__make_int_weights(const dnn__conv_block *block,
                                                const dnn__winograd *w, size_t j) {
    const dnn__conv_piece *piece = block->piece;
    const dnn__conv *c = piece->plan->conv;
    const size_t words = dnn__words_of_channels(piece->plan, block->depth.channels) * dnn__nr();
    const size_t run = dnn__round_up(DNN__TUNE_PATCH_FLOATS / 16, dnn__nr());
    const dnn__panels first =
        dnn__packed_weights(piece, 0, block->depth.channel, block->target->col + j);
    const size_t tap_bytes = dnn__padded_channels(piece->plan, c->inputs) * first.k_bytes;
    char *u = piece->buffers[DNN__CONV_WEIGHTS];
    DNN__NOTE_COPY(2 * words * c->taps);
    for (size_t done = 0; done < words; done += run) {
        const size_t count = dnn__min(run, words - done);
        for (size_t tap = 0; tap < c->taps; tap++) {
            const char *from = first.data + tap * tap_bytes + 2 * done;
            char *to =
                u + dnn__position_of_tap(DNN_CONV_WINOGRAD_2, tap) * w->u_position_bytes + 4 * done;
            for (size_t i = 0; i < count; i += dnn__lanes())
                dnn__vi_store(to + 4 * i, dnn__vi_load_weights(from + 2 * i), dnn__lanes());
        }
        dnn__transform_weights(c, DNN_CONV_WINOGRAD_2, u + 4 * done, w->u_position_bytes, count);
    }
    const dnn__panels panels = {u, dnn__nr() * sizeof(int16_t), w->u_position_bytes, 0};
    return panels;
}

static inline void dnn__multiply_int_winograd(const dnn__conv_block *block,
                                              const dnn__inputs *inputs) {
    const dnn__conv_plan *plan = block->piece->plan;
    const dnn__winograd w = dnn__winograd_of(plan, &plan->blocks, block->piece->outputs.count);
    const size_t cols = dnn__round_up(block->target->cols, dnn__lanes());
    for (size_t j = 0; j < cols; j += dnn__nr())
        dnn__multiply_positions(block, inputs, &w, &dnn__kernel_s16,
                                dnn__make_int_weights(block, &w, j), j,
                                dnn__min(dnn__nr(), cols - j));
    if (block->last_channels)
        dnn__transform_products(block, &w);
}

/* =================================================================================================
 * 11. Channels first
 *
 * Offers nothing.
 *
 * With one tap, an image whose channels come first is a row-major matrix, and
 *
 *     y(outputs x pixels) = transpose(weights) * x(inputs x pixels)
 *
 * So the factors change places, and nothing needs transposing: x is packed as B, and a panel of the
 * blob is an A whose rows lie side by side. Each sum is the same chain as on the general path.
 * ============================================================================================== */

enum { DNN__PLANAR_PIXELS, DNN__PLANAR_OUTPUTS, DNN__PLANAR_IMAGES, DNN__PLANAR_AXES };

typedef struct dnn__planar {
    const dnn__conv *conv;
    const dnn__kernel *kernel;
    dnn__panels weights;
    size_t depth;                                    /* the inputs, in the kernel's groups */
    dnn_post_op post_ops[DNN__TUNE_PLANAR_POST_OPS]; /* with their operands transposed */
    dnn__sink sink;                                  /* whose rows are channels */
    dnn__schedule schedule;
} dnn__planar;

static inline void dnn__measure_planar(const void *job, size_t bytes[DNN__BUFFERS]) {
    const dnn__planar *p = (const dnn__planar *)job;
    const size_t nr = dnn__kernel_nr(p->kernel);
    const size_t pixels = dnn__round_up(p->schedule.axes[DNN__PLANAR_PIXELS].block, nr);
    bytes[DNN__CONV_INPUTS] = pixels * p->depth * p->kernel->b_bytes;
    bytes[DNN__CONV_WEIGHTS] = dnn__widened_weights_bytes(p->kernel, p->depth, nr);
    if (p->sink.store)
        bytes[DNN__CONV_SUMS] = p->kernel->mr * pixels * sizeof(float);
}

/* So many output channels from `first` on, which lie in one panel of the weights. */
static inline dnn__rows dnn__weights_as_rows(const dnn__planar *p, char *scratch, size_t first,
                                             size_t count) {
    const dnn__kernel *kernel = p->kernel;
    const dnn__panels panel = dnn__panels_at(kernel, p->weights, 0, first);
    dnn__rows rows = {panel.data, sizeof(float), panel.k_bytes};
    if (kernel->expand_b) {
        kernel->expand_b(scratch, 0, panel, p->depth, count);
        rows.data = scratch;
        rows.k_bytes = dnn__kernel_nr(kernel) * kernel->b_bytes;
    }
    return rows;
}

static inline void dnn__multiply_planes(const dnn__planar *p, const dnn__task *task, size_t image) {
    const dnn__tensor *x = &p->conv->x;
    const size_t nr = dnn__kernel_nr(p->kernel);
    const size_t pixel = task->first[DNN__PLANAR_PIXELS];
    const size_t pixels = task->count[DNN__PLANAR_PIXELS];
    const size_t end = task->first[DNN__PLANAR_OUTPUTS] + task->count[DNN__PLANAR_OUTPUTS];
    const size_t k_bytes = nr * p->kernel->b_bytes;
    const dnn__panels b = {task->buffers[DNN__CONV_INPUTS], k_bytes, p->depth * k_bytes, 0};
    const dnn__view planes = {
        x->codec,         x->data + image * x->stride[0] + pixel * x->codec->bytes,
        p->conv->inputs,  pixels,
        x->channel_bytes, x->codec->bytes};
    dnn__sink sink;
    dnn__sink_for_batch(&sink, &p->sink, image);
    DNN__NOTE_COPY(planes.rows * planes.cols);
    p->kernel->pack_b(task->buffers[DNN__CONV_INPUTS], b.panel_bytes, &planes);
    for (size_t first = task->first[DNN__PLANAR_OUTPUTS]; first < end; first += nr) {
        const size_t count = dnn__min(nr, end - first);
        const dnn__rows a = dnn__weights_as_rows(p, task->buffers[DNN__CONV_WEIGHTS], first, count);
        dnn__block product =
            dnn__block_of(count, pixels, p->depth, a, b, dnn__sink_target(&sink, first, pixel));
        product.sink = &sink;
        product.row = first;
        product.col = pixel;
        if (sink.store) {
            product.to = dnn__matrix_of(task->buffers[DNN__CONV_SUMS], pixels * sizeof(float));
            product.stage_rows = p->kernel->mr;
        }
        dnn__block_product(p->kernel, &product, NULL);
    }
}

static inline void dnn__planar_task(const void *job, const dnn__task *task) {
    for (size_t i = 0; i < task->count[DNN__PLANAR_IMAGES]; i++)
        dnn__multiply_planes((const dnn__planar *)job, task, task->first[DNN__PLANAR_IMAGES] + i);
}

static inline bool dnn__is_pointwise(const dnn__conv *c);

/* Whether a problem suits that. Its pixels must fill the lanes no worse than its channels would. A
 * post-op of the user's own must see its blocks the usual way round. */
static inline bool dnn__suits_planar(const dnn__conv *c, const dnn__blob *blob) {
    if (!DNN__HAS_LANES || blob->type == DNN_S8 || blob->tag != DNN_CONV_GENERAL ||
        !dnn__is_pointwise(c) || c->x.codec->type != (dnn_type)blob->type ||
        dnn__has_adjacent_channels(&c->x) || dnn__has_adjacent_channels(&c->y) ||
        c->inputs > DNN__TUNE_CHAIN || c->epilogue.count > DNN__TUNE_PLANAR_POST_OPS)
        return false;
    for (size_t i = 0; i < c->epilogue.count; i++)
        if (!c->epilogue.ops[i].def->apply_from_)
            return false;
    const size_t pixels = dnn__pixels(c);
    return (float)dnn__round_up(pixels, dnn__lanes()) * (float)c->outputs <=
           DNN__TUNE_PLANAR_WASTE * (float)dnn__round_up(c->outputs, dnn__lanes()) * (float)pixels;
}

/* Kernels for 16-bit floats can add a bias to each row, in place of one to each column. Otherwise
 * it stays a post-op. */
static inline void dnn__transpose_sink(dnn__planar *p, const dnn__conv *c) {
    const dnn__epilogue all = c->epilogue;
    const bool takes_bias = c->sink.bias && c->x.codec->widen &&
                            (all.count == 1 || !all.ops[1].operand || all.ops[1].col_stride);
    const dnn__result result = {.output = {c->y.codec, c->y.data, c->outputs, dnn__pixels(c),
                                           c->y.channel_bytes, c->y.codec->bytes},
                                .batches = c->axes[0].out,
                                .batch_bytes = c->y.stride[0],
                                .alpha = 1,
                                .epilogue = {p->post_ops + takes_bias, all.count - takes_bias},
                                .types = c->type->gemm->c_types};
    for (size_t i = 0; i < all.count; i++) {
        p->post_ops[i] = all.ops[i];
        p->post_ops[i].row_stride = all.ops[i].col_stride;
        p->post_ops[i].col_stride = all.ops[i].row_stride;
    }
    dnn__float_sink(&p->sink, &result);
    if (takes_bias) {
        p->sink.bias = c->sink.bias;
        p->sink.bias_batch_stride = c->sink.bias_batch_stride;
        p->sink.bias_is_by_rows = true;
        p->sink.keeps_sums = false;
    }
}

/* The plan for at most `limit` bytes of scratch, which it may not manage. `packed` is NULL for a
 * size query. */
static inline void dnn__plan_planar(dnn__planar *p, const dnn_ctx *ctx, const dnn__conv *c,
                                    const dnn__blob *blob, const char *packed, size_t limit) {
    const size_t pixels = dnn__pixels(c);
    dnn__transpose_sink(p, c);
    p->conv = c;
    p->kernel = c->type->gemm->kernel_for_panels(c->x.codec->type, SIZE_MAX);
    p->depth = dnn__round_up(c->inputs, p->kernel->k_group);
    if (packed)
        p->weights = dnn__blob_panels(blob, packed, 0, 0);

    const size_t nr = dnn__kernel_nr(p->kernel);
    const size_t pixel_bytes = p->depth * p->kernel->b_bytes;
    const size_t most = dnn__min(DNN__TUNE_PLANAR_PIXELS, dnn__l2_bytes(ctx) / 4 / pixel_bytes);
    dnn__axis *axes = p->schedule.axes;
    dnn__schedule_init(&p->schedule, p, DNN__PLANAR_AXES, dnn__measure_planar);
    axes[DNN__PLANAR_PIXELS] = dnn__axis_of(pixels, nr);
    axes[DNN__PLANAR_PIXELS].block = dnn__even_block(pixels, most, nr);
    axes[DNN__PLANAR_PIXELS].cost = DNN__TUNE_COST_OF_PACKING_A / (float)pixels;
    axes[DNN__PLANAR_OUTPUTS] = dnn__axis_of(c->outputs, nr);
    axes[DNN__PLANAR_OUTPUTS].cost = DNN__TUNE_COST_OF_PACKING_B / (float)c->outputs;
    axes[DNN__PLANAR_IMAGES] = dnn__axis_of(c->axes[0].out, 1);
    p->schedule.begin = p->kernel->begin;
    p->schedule.end = p->kernel->end;
    p->schedule.work =
        dnn__size_mul(c->axes[0].out * dnn__divide_up(pixels, dnn__lanes()),
                      (c->outputs + DNN__TUNE_COST_OF_PACKING_B) * (pixel_bytes / sizeof(float)));
    dnn__schedule_plan(&p->schedule, ctx, limit);
}

/* Runs a problem that suits, unless the workspace is too small. Returns whether it tried. */
DNN__NOINLINE bool dnn__try_planar(dnn_status *status, const dnn_ctx *ctx, const dnn__conv *c,
                                   const dnn__blob *blob, const char *packed) {
    dnn__planar p;
    const size_t limit = dnn__scratch_limit(ctx);
    dnn__plan_planar(&p, ctx, c, blob, packed, limit);
    if (dnn__schedule_bytes(&p.schedule) > limit)
        return false;
    *status = dnn__schedule_take(&p.schedule, ctx);
    if (*status == DNN_OK) {
        dnn__schedule_run(&p.schedule, ctx, dnn__planar_task);
        dnn__schedule_return(&p.schedule, ctx);
    }
    return true;
}

/* =================================================================================================
 * 12. Planning
 *
 * Offers nothing.
 *
 * Each path first sizes its blocks for the caches. The scheduler then cuts them further for
 * threads, or to fit a workspace. None of this changes a bit of the result, which only the chains
 * decide.
 * ============================================================================================== */

/* The scheduler's axis for one of y. */
DNN__INLINE dnn__axis *dnn__axis_of_y(dnn__conv_plan *plan, size_t a) {
    return &plan->schedule.axes[DNN__W - a];
}

static inline size_t dnn__task_cols(const dnn__conv_plan *plan) {
    const dnn__axis *cols = &plan->schedule.axes[DNN__CONV_COLS];
    return dnn__min(cols->block, cols->extent);
}

/* ---- Chains and blocks along the depth ------------------------------------------------------- */

/* A size with at most so many taps, or else one. Outer axes are cut first, so that each part is a
 * run of the filter's taps, and the order of summation stays the same. */
static inline dnn__depth_size dnn__with_fewer_taps(dnn__depth_size size, size_t most) {
    for (size_t a = 1; a < DNN__AXES && dnn__volume(size.taps) > dnn__max(most, 1); a++) {
        const size_t others = dnn__volume(size.taps) / size.taps[a];
        DNN__ASSUME(others > 0);
        size.taps[a] = dnn__even_block(size.taps[a], most / others, 1);
    }
    return size;
}

static inline dnn__depth_size dnn__size_of_whole_depth(const dnn__conv *c) {
    const dnn__depth_size size = {{1, c->axes[1].taps, c->axes[2].taps, c->axes[3].taps},
                                  c->inputs};
    return size;
}

static inline size_t dnn__count_parts(const dnn__depth_size *whole, const dnn__depth_size *size) {
    size_t parts = dnn__parts_along(whole->channels, size->channels);
    for (size_t a = 1; a < DNN__AXES; a++)
        parts *= dnn__parts_along(whole->taps[a], size->taps[a]);
    return parts;
}

/* A chain of whole taps. Only those that one output meets count towards its length, which in a
 * deconvolution are few. */
static inline dnn__depth_size dnn__chain_of_taps(const dnn__conv *c) {
    dnn__depth_size size = dnn__size_of_whole_depth(c);
    for (size_t a = 1; a < DNN__AXES; a++)
        size.taps[a] = dnn__steps_in(size.taps[a], c->axes[a].tap_step);
    size = dnn__with_fewer_taps(size, DNN__TUNE_CHAIN_OF_TAPS / c->inputs);
    for (size_t a = 1; a < DNN__AXES; a++)
        size.taps[a] = dnn__min(size.taps[a] * c->axes[a].tap_step, c->axes[a].taps);
    return size;
}

/* The channels of one tap are cut into chains as GEMM cuts K. If they make only one, a chain takes
 * several taps. A path with two passes sums channels in the first, and taps only in the second. */
static inline void dnn__plan_chains(dnn__conv_plan *plan) {
    const dnn__depth_size whole = dnn__size_of_whole_depth(plan->conv);
    const size_t most = plan->kernel->chain;
    plan->chain = whole;
    plan->chains = 1;
    plan->chain_group = DNN__TUNE_GROUP;
    if (!most || plan->conv->taps * whole.channels <= most)
        return;
    const dnn__sum_tree tree =
        dnn__sum_tree_of(dnn__padded_channels(plan, whole.channels), 1, most);
    plan->chain.channels = dnn__min(whole.channels, tree.chain);
    if (plan->path == DNN_CONV_FEW_OUTPUTS)
        plan->chain = dnn__with_fewer_taps(plan->chain, most);
    else if (!dnn__is_winograd(plan->path) && tree.chains > 1)
        plan->chain = dnn__with_fewer_taps(plan->chain, 1);
    else if (!dnn__is_winograd(plan->path))
        plan->chain = dnn__chain_of_taps(plan->conv);
    plan->chains = dnn__count_parts(&whole, &plan->chain);
    plan->chain_group = dnn__max(DNN__TUNE_GROUP, dnn__divide_up(plan->chains, DNN__TUNE_CHAIN));
}

/* The largest part of a chain within so many taps times channels. Channels are cut only once it is
 * down to one tap, which keeps the order of summation. Its terms must fit their list; on the paths
 * named here, dnn__path_fits or the single channel sees to it that the taps along w always make
 * one. */
static inline dnn__depth_size dnn__block_of_chain(const dnn__conv_plan *plan, size_t most) {
    const dnn__conv *c = plan->conv;
    const bool rows_are_terms = plan->path == DNN_CONV_FEW_INPUTS ||
                                plan->path == DNN_CONV_FEW_OUTPUTS ||
                                (plan->path == DNN_CONV_DEPTHWISE && c->inputs == 1);
    const size_t most_taps =
        dnn__size_mul(DNN__TUNE_CONV_TERMS, rows_are_terms ? c->axes[DNN__W].taps : 1);
    dnn__depth_size size = plan->chain;
    if (dnn__volume(size.taps) <= most_taps && dnn__volume(size.taps) * size.channels <= most)
        return size;
    if (dnn__is_winograd(plan->path))
        most /= c->taps;
    else
        size = dnn__with_fewer_taps(size, dnn__min(most_taps, most / size.channels));
    if (most < size.channels && plan->path != DNN_CONV_DEPTHWISE) {
        const size_t least = most >= 2 * DNN__TUNE_CHAIN_GRAIN ? DNN__TUNE_CHAIN_GRAIN : 2;
        size.channels = dnn__min(
            size.channels, dnn__even_block(size.channels, most, dnn__padded_channels(plan, least)));
    }
    return size;
}

/* Whether preparing costs time for every pixel within a block's reach, whether it is read or not.
 */
static inline bool dnn__works_on_inputs(const dnn__conv_plan *plan) {
    return plan->stage_x || plan->path == DNN_CONV_FEW_OUTPUTS ||
           plan->method == plan->conv->type->interleaved ||
           (plan->path == DNN_CONV_DEPTHWISE && dnn__spreads(plan->conv) && !dnn__permutes(plan));
}

/* The pixels that a box prepares, over all its taps in parts of this size. */
static inline float dnn__pixels_prepared(const dnn__conv *c, const size_t side[DNN__AXES],
                                         dnn__depth_size size) {
    const dnn__depth_size whole = dnn__size_of_whole_depth(c);
    size.channels = whole.channels;
    return (float)dnn__count_parts(&whole, &size) * (float)dnn__input_pixels(c, side, &size);
}

/* Preparing takes in every pixel from the first tap to the last. Once the taps lie further apart
 * than the box is long, most of those pixels are never read, and each tap is better off in a block
 * of its own. */
static inline void dnn__separate_distant_taps(dnn__conv_blocks *blocks, const dnn__conv *c) {
    dnn__depth_size trial = blocks->depth;
    for (size_t a = 1; a < DNN__AXES; a++) {
        trial.taps[a] = 1;
        if (c->axes[a].dilation > 1 &&
            dnn__pixels_prepared(c, blocks->side, trial) <
                dnn__pixels_prepared(c, blocks->side, blocks->prepared)) {
            blocks->depth = trial;
            blocks->prepared = trial;
            blocks->prepares_once = false;
        }
    }
}

/* The buffers that a box's sums take, counting that of the result. */
static inline size_t dnn__conv_sum_buffers(const dnn__conv_plan *plan,
                                           const dnn__conv_blocks *blocks) {
    return dnn__sum_buffer_count(plan->chains, plan->chain_group, blocks->splits_chains);
}

/* The blocks as they now stand in the schedule. While its axis of depth is whole, a task prepares
 * all its inputs at once, if its path can use them so. */
static inline void dnn__find_blocks(dnn__conv_blocks *blocks, const dnn__conv_plan *plan) {
    const dnn__conv *c = plan->conv;
    const dnn__axis *axes = plan->schedule.axes;
    const dnn__axis *depth = &axes[DNN__CONV_DEPTH];
    const size_t nt = dnn__task_cols(plan);
    for (size_t a = 0; a < DNN__AXES; a++)
        blocks->side[a] = dnn__min(axes[DNN__W - a].block, axes[DNN__W - a].extent);
    blocks->nc =
        nt <= axes[DNN__CONV_NC].block
            ? nt
            : dnn__min(nt, dnn__even_block(nt, axes[DNN__CONV_NC].block, axes[DNN__CONV_NC].grain));
    blocks->depth = dnn__block_of_chain(plan, dnn__min(plan->most_depth, depth->block));
    const bool is_whole = dnn__volume(blocks->depth.taps) * blocks->depth.channels == depth->extent;
    const bool shares_inputs =
        plan->path != DNN_CONV_FEW_OUTPUTS && plan->path != DNN_CONV_DEPTHWISE;
    blocks->prepares_once = is_whole || (shares_inputs && depth->block >= depth->extent);
    blocks->prepared = blocks->prepares_once ? dnn__size_of_whole_depth(c) : blocks->depth;
    if (dnn__works_on_inputs(plan))
        dnn__separate_distant_taps(blocks, c);

    const bool has_two_passes = plan->path == DNN_CONV_FEW_OUTPUTS || dnn__is_winograd(plan->path);
    blocks->splits_chains = dnn__volume(blocks->depth.taps) < dnn__volume(plan->chain.taps) ||
                            (!has_two_passes && blocks->depth.channels < plan->chain.channels);
    const size_t room_in_y = c->y.codec->bytes == sizeof(float) ? 1 : 0;
    blocks->stage_y = c->sink.store || dnn__conv_sum_buffers(plan, blocks) > room_in_y;
}

/* One task's scratch. */
static inline void dnn__measure_conv(const void *job, size_t bytes[DNN__BUFFERS]) {
    const dnn__conv_plan *plan = (const dnn__conv_plan *)job;
    dnn__conv_blocks blocks;
    dnn__find_blocks(&blocks, plan);
    if (plan->stage_x)
        bytes[DNN__CONV_INPUTS] =
            dnn__size_mul(dnn__input_pixels(plan->conv, blocks.side, &blocks.prepared),
                          dnn__staged_pixel_bytes(plan, blocks.prepared.channels));
    if (blocks.stage_y)
        bytes[DNN__CONV_SUMS] = dnn__size_mul(dnn__volume(blocks.side),
                                              dnn__max(1, dnn__conv_sum_buffers(plan, &blocks)) *
                                                  dnn__staged_words_bytes(plan, blocks.nc));
    plan->method->measure(plan, &blocks, bytes);
}

/* ---- Boxes for the caches -------------------------------------------------------------------- */

/* Halves the box where that adds the least halo, which is the inputs that its neighbours read too.
 * Images go first, and lines along w stay long. False if it cannot. It leaves plan->blocks up to
 * date. */
static inline bool dnn__halve_box(dnn__conv_plan *plan) {
    size_t best = 0;
    float most = 0;
    for (size_t a = 0; a < DNN__AXES && (a == 0 || best || most == 0); a++) {
        const dnn__window *axis = &plan->conv->axes[a];
        const size_t reach =
            (plan->blocks.prepared.taps[a] - 1) * axis->dilation + axis->up * axis->stride;
        const float halo =
            (float)reach / (float)axis->stride * (a == DNN__W ? DNN__TUNE_LINE_OVER_HALO : 1);
        const float slack = (float)plan->blocks.side[a] / halo;
        if (plan->blocks.side[a] > dnn__axis_of_y(plan, a)->grain && slack > most) {
            most = slack;
            best = a;
        }
    }
    if (most == 0)
        return false;
    dnn__axis *axis = dnn__axis_of_y(plan, best);
    axis->block = dnn__round_up(dnn__divide_up(plan->blocks.side[best], 2), axis->grain);
    dnn__find_blocks(&plan->blocks, plan);
    return true;
}

/* What a task comes back to, or passes through the cache meanwhile, with so many bytes in each
 * input. */
static inline size_t dnn__box_bytes(const dnn__conv_plan *plan, size_t input_bytes) {
    const dnn__conv_blocks *blocks = &plan->blocks;
    const size_t inputs =
        dnn__size_mul(dnn__input_pixels(plan->conv, blocks->side, &blocks->prepared), input_bytes);
    const size_t outputs = dnn__size_mul(dnn__volume(blocks->side), blocks->nc * sizeof(float));
    return dnn__size_mul(dnn__size_add(inputs, outputs),
                         plan->schedule.axes[DNN__CONV_GROUPS].block);
}

/* Shrinks the box to so many bytes, or to so many pixels if that comes first. A microcontroller has
 * no caches, so there only the scheduler shrinks it, to bound the scratch. */
static inline void dnn__fit_box(dnn__conv_plan *plan, size_t input_bytes, size_t bytes,
                                size_t least_pixels) {
    while (!DNN__SAVE_FLASH && dnn__box_bytes(plan, input_bytes) > bytes &&
           dnn__volume(plan->blocks.side) > least_pixels && dnn__halve_box(plan))
        continue;
}

/* The same where preparing the inputs is much of the work. Those of the halo are prepared again by
 * the next box, so a box may stay several times too large rather than be mostly halo. */
static inline void dnn__fit_costly_box(dnn__conv_plan *plan, size_t input_bytes, size_t bytes) {
    for (size_t now; !DNN__SAVE_FLASH && (now = dnn__box_bytes(plan, input_bytes)) > bytes;) {
        const dnn__conv_blocks before = plan->blocks;
        if (!dnn__halve_box(plan))
            return;
        const float inputs =
            dnn__pixels_prepared(plan->conv, plan->blocks.side, plan->blocks.prepared) /
            dnn__pixels_prepared(plan->conv, before.side, before.prepared);
        const float outputs =
            (float)dnn__volume(plan->blocks.side) / (float)dnn__volume(before.side);
        if (now / DNN__TUNE_OVERSIZE <= bytes && inputs > DNN__TUNE_MORE_HALO * outputs) {
            for (size_t a = 0; a < DNN__AXES; a++)
                dnn__axis_of_y(plan, a)->block = before.side[a];
            return;
        }
    }
}

/* ---- Each path ------------------------------------------------------------------------------- */

/* Level 2 holds a box, a block of weights, and the next block on its way. */
static inline void dnn__plan_general(dnn__conv_plan *plan, size_t l2_bytes) {
    const dnn__conv *c = plan->conv;
    const dnn__kernel *kernel = plan->kernel;
    const size_t nr = dnn__kernel_nr(kernel);
    const size_t row_bytes =
        dnn__min(nr, dnn__round_up(c->outputs, dnn__lanes())) * kernel->b_bytes;
    plan->prefetch_weights = !DNN__SAVE_FLASH && plan->blob->size > l2_bytes / 2;
    const size_t share = plan->prefetch_weights ? l2_bytes / 16 * 5 : l2_bytes / 2;
    plan->most_depth = dnn__max(1, share / row_bytes);
    dnn__find_blocks(&plan->blocks, plan);
    const size_t depth = dnn__volume(plan->blocks.depth.taps) * plan->blocks.depth.channels;
    DNN__ASSUME(depth > 0);
    size_t panels = dnn__max(1, plan->most_depth / depth);
    if (plan->prefetch_weights && depth < c->taps * c->inputs)
        panels = dnn__min(panels, DNN__TUNE_CONV_PANELS);
    if (dnn__volume(plan->blocks.side) <= DNN__TUNE_FEW_PIXELS)
        panels = dnn__max(panels, DNN__TUNE_CONV_PANELS);
    plan->schedule.axes[DNN__CONV_NC] = dnn__serial_axis_of(c->outputs, nr);
    plan->schedule.axes[DNN__CONV_NC].block = panels * nr;
    /* Narrow groups share lines of x and y, which should come from memory only once. */
    if (!DNN__SAVE_FLASH && !plan->prefetch_weights && plan->prefetch_tensors)
        plan->schedule.axes[DNN__CONV_GROUPS].block = dnn__even_block(
            c->groups, DNN__TUNE_GROUPED_CHANNELS / dnn__min(c->inputs, c->outputs), 1);
    dnn__find_blocks(&plan->blocks, plan);

    /* If nothing comes back to x or to y, a small box would only add halo. */
    const size_t input_bytes = dnn__padded_channels(plan, c->inputs) * kernel->a_bytes;
    const bool streams = depth == c->taps * c->inputs && plan->blocks.nc == c->outputs &&
                         !plan->blocks.stage_y && !c->sink.post_op_count && !c->sink.after_store &&
                         (!plan->stage_x || input_bytes <= DNN__LINE_BYTES);
    size_t least_pixels = plan->prefetch_weights ? DNN__TUNE_PIXELS_ON_FAR_WEIGHTS : 0;
    if (streams)
        least_pixels = DNN__TUNE_STREAMED_PIXELS;
    dnn__fit_box(plan, input_bytes, l2_bytes / 8 * 3, least_pixels);
}

/* The sums of each tap stay in level 2. */
static inline void dnn__plan_few_outputs(dnn__conv_plan *plan, size_t l2_bytes) {
    const dnn__conv *c = plan->conv;
    plan->schedule.axes[DNN__CONV_COLS].grain = c->outputs;
    plan->most_depth = dnn__max(1, l2_bytes / 2 / sizeof(float) / c->outputs);
    dnn__find_blocks(&plan->blocks, plan);
    const size_t sums_bytes = dnn__tap_columns(plan, &plan->blocks.depth) * sizeof(float);
    const size_t input_bytes = plan->blocks.depth.channels * plan->kernel->a_bytes;
    dnn__fit_costly_box(plan, sums_bytes + dnn__min(input_bytes, 2 * sums_bytes), l2_bytes / 4);
}

/* On the depthwise path, the columns are the channels of all groups. With channels last a task has
 * all of them if it can, since threads that share a pixel take its lines from one another. */
static inline void dnn__cut_channels(dnn__conv_plan *plan, size_t most, size_t grain) {
    const size_t channels = plan->conv->groups * plan->conv->outputs;
    dnn__axis *axes = plan->schedule.axes;
    axes[DNN__CONV_GROUPS] = dnn__axis_of(1, 1);
    axes[DNN__CONV_NC] = dnn__serial_axis_of(channels, grain);
    axes[DNN__CONV_NC].block = dnn__even_block(channels, most, grain);
    axes[DNN__CONV_COLS] = dnn__axis_of(channels, grain);
    if (!dnn__has_adjacent_channels(&plan->conv->y))
        axes[DNN__CONV_COLS].block = axes[DNN__CONV_NC].block;
    dnn__find_blocks(&plan->blocks, plan);
}

/* The words in which a kernel that permutes takes a group's inputs, with so many lanes and values
 * in a word; or 0 if it cannot. A single input is better spread once, for the sliding kernels. */
static inline size_t dnn__words_to_permute(const dnn__conv *c, size_t lanes, size_t per_word) {
    const size_t words = c->inputs % per_word ? c->inputs : c->inputs / per_word;
    const bool can = c->inputs > 1 && c->groups * c->outputs % lanes == 0 &&
                     dnn__groups_fill_vectors(words, c->outputs, lanes);
    return can ? words : 0;
}

/* Without masks whole vectors are read, which only a stage has room for. */
static inline void dnn__plan_permuting(dnn__conv_plan *plan, size_t l2_bytes) {
    const dnn__conv *c = plan->conv;
    const bool is_ready = dnn__permutes_bytes(plan) ? c->x.codec->type == plan->kernel->a_type
                                                    : c->x.codec->type == DNN_F32;
    plan->stage_x = !is_ready || !dnn__has_adjacent_channels(&c->x) ||
                    (!DNN__MASKS && plan->group_words < c->outputs);
    dnn__cut_channels(plan, DNN__TUNE_PERMUTED_WEIGHTS / c->taps / plan->group_words,
                      dnn__lanes() * DNN__TUNE_LANE_VECTORS);
    const size_t input_bytes = plan->blocks.nc / c->outputs * plan->group_words * sizeof(float);
    dnn__fit_box(plan, input_bytes, l2_bytes / 2, 0);
}

/* In place, whole pixels stream best. What is staged should still be near when it is used. */
static inline void dnn__plan_depthwise(dnn__conv_plan *plan, size_t l2_bytes) {
    const dnn__conv *c = plan->conv;
    const bool by_dots = c->type->permuting_bytes && dnn__parts_of_weights(c) == 1;
    plan->group_words =
        dnn__words_to_permute(c, dnn__lanes(), dnn__max((size_t)by_dots * DNN__LANE_GROUP, 1));
    if (dnn__permutes(plan)) {
        dnn__plan_permuting(plan, l2_bytes);
        return;
    }
    const bool transposes =
        !dnn__has_adjacent_channels(&c->x) || !dnn__has_adjacent_channels(&c->y);
    plan->fold = dnn__fold_of(c);
    plan->stage_x = !dnn__has_adjacent_channels(&c->x) || dnn__sums_ints(plan) ||
                    (dnn__spreads(c) && c->x.codec->widen) ||
                    (plan->fold > 1 && c->x.stride[DNN__W] != c->groups * c->x.codec->bytes);
    const bool staged = plan->stage_x || dnn__spreads(c) || c->sink.store;
    plan->slides_in_bands = plan->slides_in_bands || (plan->stage_x && c->sink.store);
    plan->streams_lines = plan->streams_lines && !staged;
    const size_t run = DNN__TUNE_STREAMED_BYTES / c->x.codec->bytes;
    size_t most = c->groups > 2 * run ? run : 2 * run;
    if (staged)
        most = DNN__TUNE_STAGED_CHANNELS;
    if (transposes)
        most = DNN__TUNE_TRANSPOSED_CHANNELS;
    const dnn__window *w = &c->axes[DNN__W];
    if (w->taps > DNN__TUNE_STREAMED_TAPS) { /* the pixels under a strip, and its weights */
        const size_t lines = c->taps / w->taps;
        const size_t width =
            lines > 1 ? dnn__min(w->in, DNN__TUNE_SLIDING_ROWS * w->stride) : w->in;
        const size_t pixels = dnn__size_mul(lines, width + w->taps);
        DNN__ASSUME(pixels);
        most = dnn__min(
            most, dnn__max(DNN__TUNE_LEAST_STREAMED_BYTES, 2 * DNN__TUNE_BAND_BYTES / pixels) /
                      sizeof(float));
    }
    dnn__cut_channels(plan, most / c->inputs,
                      dnn__lanes() * (c->inputs > 1 ? 1 : DNN__TUNE_LANE_VECTORS));
    const size_t input_bytes = plan->blocks.nc * c->inputs * sizeof(float);
    if (dnn__spreads(c))
        dnn__fit_costly_box(plan, input_bytes, l2_bytes / 8);
    else if (staged)
        dnn__fit_box(plan, input_bytes, l2_bytes / 8, 0);
    else
        dnn__fit_box(plan, input_bytes, c->sink.post_op_count ? l2_bytes / 2 : l2_bytes / 2 * 3,
                     DNN__TUNE_LEAST_DEPTHWISE_PIXELS);
}

/* The stage is written once and read a few times, so it should be near. */
static inline void dnn__plan_interleaved(dnn__conv_plan *plan, size_t l2_bytes) {
    const dnn__conv *c = plan->conv;
    plan->stage_x = !dnn__has_adjacent_channels(&c->x);
    plan->weight_parts = dnn__parts_of_weights(c);
    dnn__cut_channels(plan, DNN__TUNE_INTERLEAVED_CHANNELS, dnn__interleaved_cols());
    dnn__fit_costly_box(plan, plan->blocks.nc * sizeof(int32_t) / 2,
                        l2_bytes / DNN__TUNE_INTERLEAVED_SHARE);
}

/* A task's weights stay in level 1, and its stages, if it has any, in level 2. */
static inline void dnn__plan_stacked(dnn__conv_plan *plan, size_t l2_bytes) {
    const dnn__conv *c = plan->conv;
    plan->stage_x = !dnn__has_adjacent_channels(&c->x);
    plan->weight_parts = dnn__parts_of_weights(c);
    dnn__cut_channels(plan, DNN__TUNE_STAGED_CHANNELS, dnn__interleaved_cols());
    dnn__axis_of_y(plan, 2)->grain = dnn__stacked_phases(c);
    if (plan->stage_x || dnn__works_in_memory(&c->sink))
        dnn__fit_box(plan, plan->blocks.nc, l2_bytes / DNN__TUNE_INTERLEAVED_SHARE, 0);
}

/* V and M should stay in level 2. But U passes once for each box, so a box needs some tiles, and
 * more if U comes from memory or must be made. */
static inline void dnn__plan_winograd(dnn__conv_plan *plan, size_t l2_bytes) {
    const size_t nr = dnn__kernel_nr(plan->kernel);
    size_t enough =
        DNN__TUNE_WINOGRAD_TILES * (plan->blob->size > DNN__TUNE_WEIGHTS_IN_CACHE ? 2 : 1);
    if (dnn__sums_ints(plan))
        enough = DNN__TUNE_INT_WINOGRAD_TILES;
    for (size_t a = 0; a < DNN__AXES; a++)
        dnn__axis_of_y(plan, a)->grain =
            plan->conv->axes[a].taps == 3 ? dnn__winograd_m(plan->path) : 1;
    plan->schedule.axes[DNN__CONV_NC] = dnn__serial_axis_of(plan->conv->outputs, nr);
    plan->schedule.axes[DNN__CONV_NC].block = dnn__round_up(DNN__TUNE_WINOGRAD_COLUMNS, nr);
    plan->schedule.least_bytes = DNN__TUNE_WINOGRAD_SCRATCH;
    plan->prefetch_weights = plan->blob->size > l2_bytes / 4 && !dnn__sums_ints(plan);
    dnn__find_blocks(&plan->blocks, plan);
    while (dnn__task_bytes(&plan->schedule) > l2_bytes / 2 &&
           dnn__volume(dnn__winograd_of(plan, &plan->blocks, plan->blocks.side).tiles) > enough &&
           dnn__halve_box(plan))
        continue;
}

static const dnn__conv_method dnn__general_method = {dnn__plan_general, dnn__measure_general,
                                                     dnn__prepare_rows, dnn__multiply_general};
static const dnn__conv_method dnn__few_outputs_method = {
    dnn__plan_few_outputs, dnn__measure_few_outputs, dnn__prepare_rows, dnn__multiply_few_outputs};
static const dnn__conv_method dnn__depthwise_method = {
    dnn__plan_depthwise, dnn__measure_depthwise, dnn__prepare_depthwise, dnn__multiply_depthwise};
static const dnn__conv_method dnn__interleaved_method = {
    dnn__plan_interleaved, dnn__measure_interleaved, dnn__prepare_interleaved,
    dnn__multiply_interleaved};
static const dnn__conv_method dnn__stacked_method = {dnn__plan_stacked, dnn__measure_stacked,
                                                     dnn__prepare_stacked, dnn__multiply_stacked};
static const dnn__conv_method dnn__winograd_method = {
    dnn__plan_winograd, dnn__measure_winograd, dnn__prepare_winograd, dnn__multiply_winograd};
static const dnn__conv_method dnn__int_winograd_method = {
    dnn__plan_winograd, dnn__measure_winograd, dnn__prepare_winograd, dnn__multiply_int_winograd};

static inline float dnn__pairs_along(const dnn__window *axis);

/* Interleaving stages the padding, so most of a filter must not fall there, or in the gaps of a
 * deconvolution. */
static inline bool dnn__can_interleave(const dnn__conv *c) {
    float padded = 1;
    if (!c->type->interleaved || c->inputs > 1 || dnn__fold_of(c) > 1)
        return false;
    for (size_t a = 1; a < DNN__AXES; a++) {
        const dnn__window *axis = &c->axes[a];
        padded *= (float)axis->out * (float)axis->taps / dnn__pairs_along(axis);
        if (axis->up > 1)
            return false;
    }
    return padded <= (dnn__spreads(c) ? DNN__TUNE_PADDED_SPREAD_TAPS : DNN__TUNE_PADDED_TAPS);
}

/* Stacks need several lines and several taps along them. */
static inline bool dnn__can_stack(const dnn__conv *c) {
    const dnn__window *h = &c->axes[2];
    const dnn__window *w = &c->axes[DNN__W];
    const bool has_two_phases = w->stride == 1 && h->stride == 1 && h->dilation == 1;
    return c->type->stacked && c->outputs == 1 && (has_two_phases || w->stride == 2) &&
           h->taps > 1 && w->taps > 1 && w->dilation == 1;
}

static inline const dnn__conv_method *dnn__method_of(const dnn__conv *c, dnn_conv_path path) {
    if (path == DNN_CONV_FEW_OUTPUTS)
        return &dnn__few_outputs_method;
    if (path == DNN_CONV_DEPTHWISE && !dnn__can_interleave(c))
        return &dnn__depthwise_method;
    if (path == DNN_CONV_DEPTHWISE)
        return dnn__can_stack(c) ? c->type->stacked : c->type->interleaved;
    return dnn__is_winograd(path) ? c->type->winograd : &dnn__general_method;
}

/* ---- The whole plan -------------------------------------------------------------------------- */

/* The share of all the work that it takes to bring in and prepare x once. */
static inline float dnn__share_of_preparing(const dnn__conv_plan *plan) {
    const dnn__conv *c = plan->conv;
    float uses = (float)c->outputs * (float)c->taps;
    for (size_t a = 1; a < DNN__AXES; a++)
        uses *= (float)c->axes[a].out / (float)c->axes[a].in / (float)c->axes[a].up;
    float columns = plan->stage_x ? DNN__TUNE_COST_OF_PACKING_A : DNN__TUNE_COST_OF_READING_A;
    if (dnn__is_winograd(plan->path))
        columns += DNN__TUNE_COST_OF_MAPPING_INPUTS * (float)c->taps;
    return plan->path == DNN_CONV_FEW_OUTPUTS || columns > uses ? 1 : columns / uses;
}

/* What one more cut along each axis costs, as a share of all the work. Each box prepares its halo
 * again and brings in the weights again, and each range of columns brings in the inputs again. */
static inline void dnn__price_conv_axes(dnn__conv_plan *plan) {
    const dnn__conv *c = plan->conv;
    dnn__axis *axes = plan->schedule.axes;
    const float preparing = dnn__share_of_preparing(plan);
    float rows = (float)c->axes[0].out;
    for (size_t a = 1; a < DNN__AXES; a++) {
        const dnn__window *axis = &c->axes[a];
        const size_t halo = dnn__min((axis->taps - 1) * axis->dilation / axis->up, axis->in);
        dnn__axis_of_y(plan, a)->cost = preparing * (float)halo / (float)axis->in;
        rows *= (float)dnn__steps_in(axis->out, dnn__axis_of_y(plan, a)->grain);
    }
    dnn__axis_of_y(plan, DNN__W)->cost += DNN__TUNE_COST_OF_A_LINE / (float)c->axes[DNN__W].out;
    float weights = plan->prefetch_weights ? DNN__TUNE_COST_OF_FAR_B : DNN__TUNE_COST_OF_READING_B;
    weights += plan->kernel->expand_b ? DNN__TUNE_COST_OF_PACKING_B : 0;
    if (dnn__is_winograd(plan->path) && dnn__sums_ints(plan))
        weights += DNN__TUNE_COST_OF_MAPPING_WEIGHTS;
    dnn__axis_of_y(plan, 0)->cost = weights / rows;
    dnn__axis_of_y(plan, 0)->cost_axes = (1U << DNN__W) - 1;

    const float steps = (float)(c->taps * c->inputs * plan->kernel->a_bytes) / sizeof(float);
    const float sharing = DNN__TUNE_COST_OF_SHARING_A_ROW * (float)dnn__lanes() / steps /
                          (float)(c->groups * c->outputs);
    const bool shares_lines = !DNN__SAVE_FLASH && dnn__has_adjacent_channels(&c->y);
    const bool is_depthwise = plan->path == DNN_CONV_DEPTHWISE;
    const size_t col_bytes = axes[DNN__CONV_COLS].grain * c->y.codec->bytes;
    axes[DNN__CONV_COLS].cost = is_depthwise ? DNN__TUNE_COST_OF_PART_PIXELS : preparing;
    if (is_depthwise && shares_lines)
        axes[DNN__CONV_COLS].cost = DNN__TUNE_COST_OF_SHARED_PIXELS;
    if (shares_lines && (c->y.stride[DNN__W] | col_bytes) % DNN__LINE_BYTES)
        axes[DNN__CONV_COLS].cost += sharing;
    if (shares_lines && c->outputs * c->y.codec->bytes % DNN__LINE_BYTES)
        axes[DNN__CONV_GROUPS].cost = sharing;
    axes[DNN__CONV_NC].cost = DNN__TUNE_COST_OF_READING_A / (float)c->outputs;
    axes[DNN__CONV_DEPTH].cost = DNN__TUNE_COST_OF_A_PASS / steps + preparing / (float)c->taps;
    if (plan->path == DNN_CONV_FEW_OUTPUTS) /* on average, a block starts half a panel early */
        axes[DNN__CONV_DEPTH].cost +=
            (float)dnn__min(dnn__kernel_nr(plan->kernel), (size_t)plan->blob->n) / 2 /
            (float)plan->blob->n;
}

/* Whether a kernel can read x where it lies. */
static inline bool dnn__x_is_ready(const dnn__conv_plan *plan) {
    const dnn__tensor *x = &plan->conv->x;
    const size_t inputs = plan->conv->inputs;
    return x->codec->type == plan->kernel->a_type && dnn__has_adjacent_channels(x) &&
           dnn__padded_channels(plan, inputs) == inputs &&
           ((uintptr_t)x->data | x->stride[0] | x->stride[DNN__W]) % sizeof(float) == 0 &&
           (plan->path != DNN_CONV_FEW_INPUTS || x->stride[DNN__W] == inputs * x->codec->bytes);
}

/* 16-bit weights are worth widening in scratch only for many rows and more than a vector of
 * columns. */
static inline const dnn__kernel *dnn__conv_kernel(const dnn__conv *c, const dnn__blob *blob,
                                                  dnn_conv_path path) {
    const size_t rows = blob->n > dnn__lanes() ? c->axes[0].out * dnn__pixels(c) : 1;
    const dnn__kernel *kernel = c->type->gemm->kernel_for_panels(c->x.codec->type, rows);
    return path == DNN_CONV_DEPTHWISE ? dnn__finisher_of(kernel) : kernel;
}

static inline size_t dnn__conv_work(const dnn__conv_plan *plan);

/* Guesses from their size how far away x and y lie. */
static inline void dnn__locate_tensors(dnn__conv_plan *plan, const dnn_ctx *ctx) {
    const dnn__conv *c = plan->conv;
    const size_t mean_bytes = c->axes[0].out * (c->x.stride[0] / 2 + c->y.stride[0] / 2);
    const size_t l2_bytes = dnn__l2_bytes(ctx);
    const size_t near_bytes =
        dnn__min(DNN__TUNE_NEAR_LINES * l2_bytes,
                 dnn__max(l2_bytes, ctx->hardware.l3_bytes / DNN__TUNE_NEAR_LINES));
    plan->prefetch_tensors = !DNN__SAVE_FLASH && mean_bytes > l2_bytes / 2;
    plan->slides_in_bands = !DNN__SAVE_FLASH && mean_bytes <= near_bytes / 2;
    plan->streams_lines = !DNN__SAVE_FLASH && mean_bytes > DNN__TUNE_FAR_LINES * (l2_bytes / 2);
}

/* Completes a plan that has its problem, blob, path and method. */
static inline void dnn__plan_by_method(dnn__conv_plan *plan, const dnn_ctx *ctx, size_t limit) {
    const dnn__conv *c = plan->conv;
    const size_t l2_bytes = dnn__l2_bytes(ctx);
    dnn__schedule *schedule = &plan->schedule;
    plan->kernel = dnn__conv_kernel(c, plan->blob, plan->path);
    plan->most_depth = SIZE_MAX;
    plan->fold = 1;
    plan->group_words = 0;
    plan->stage_x = !dnn__x_is_ready(plan);
    plan->prefetch_weights = false;
    dnn__locate_tensors(plan, ctx);
    plan->in_registers = c->sink;
    plan->in_registers.post_op_count = 0;
    plan->in_registers.store = NULL;
    plan->in_registers.after_store = NULL;
    dnn__plan_chains(plan);

    dnn__schedule_init(schedule, plan, DNN__CONV_AXES, dnn__measure_conv);
    for (size_t a = 0; a < DNN__AXES; a++)
        *dnn__axis_of_y(plan, a) = dnn__axis_of(c->axes[a].out, 1);
    schedule->axes[DNN__CONV_COLS] = dnn__axis_of(c->outputs, dnn__kernel_nr(plan->kernel));
    schedule->axes[DNN__CONV_GROUPS] = dnn__axis_of(c->groups, 1);
    schedule->axes[DNN__CONV_GROUPS].block = 1;
    schedule->axes[DNN__CONV_DEPTH] = dnn__serial_axis_of(c->taps * c->inputs, 1);
    schedule->axes[DNN__CONV_NC] = dnn__serial_axis_of(c->outputs, c->outputs);
    schedule->most_bytes = DNN__TUNE_MOST_CONV_SCRATCH;
    schedule->begin = plan->kernel->begin;
    schedule->end = plan->kernel->end;
    plan->method->plan(plan, l2_bytes);

    dnn__price_conv_axes(plan);
    if (ctx->threads > 1)
        schedule->work = dnn__conv_work(plan);
    if (!plan->prefetch_weights && schedule->axes[DNN__CONV_GROUPS].cost > 0 &&
        dnn__threads_for(ctx, schedule->work) > 1)
        schedule->axes[DNN__CONV_GROUPS].block =
            c->groups; /* threads would fight over the lines of y */
    dnn__schedule_plan(schedule, ctx, limit);
    dnn__find_blocks(&plan->blocks, plan);
}

/* The plan for at most `limit` bytes of scratch. It points into itself, so it must not be copied.
 */
static inline void dnn__plan_conv(dnn__conv_plan *plan, const dnn_ctx *ctx, const dnn__conv *c,
                                  const dnn__blob *blob, dnn_conv_path path, size_t limit) {
    plan->conv = c;
    plan->blob = blob;
    plan->path = path;
    plan->method = dnn__method_of(c, path);
    dnn__plan_by_method(plan, ctx, limit);
    if (DNN__STACKS_LINES && plan->method == c->type->stacked &&
        dnn__schedule_bytes(&plan->schedule) > limit) {
        plan->method = c->type->interleaved; /* its least blocks are smaller */
        dnn__plan_by_method(plan, ctx, limit);
    }
}

/* =================================================================================================
 * 13. Choosing a path
 *
 * Offers nothing. docs/conv.md states the rule.
 * ============================================================================================== */

static inline bool dnn__has_unit_steps(const dnn__window *axis) {
    return axis->stride == 1 && axis->up == 1 && axis->dilation == 1;
}

/* Whether each pixel of y is one matrix times the same pixel of x. */
static inline bool dnn__is_pointwise(const dnn__conv *c) {
    for (size_t a = 1; a < DNN__AXES; a++)
        if (!dnn__has_unit_steps(&c->axes[a]) || c->axes[a].pad || c->axes[a].in != c->axes[a].out)
            return false;
    return c->taps == 1 && c->groups == 1;
}

static inline bool dnn__path_fits(const dnn__conv *c, dnn_type type, dnn_conv_path path) {
    bool threes = c->taps > 1;
    for (size_t a = 1; a < DNN__AXES; a++) {
        const dnn__window *axis = &c->axes[a];
        threes = threes && (axis->taps == 1 || axis->taps == 3) && dnn__has_unit_steps(axis);
    }
    switch (path) {
    case DNN_CONV_GENERAL: return true;
    case DNN_CONV_GEMM: return c->channels_last && dnn__is_pointwise(c);
    case DNN_CONV_FEW_INPUTS: return c->axes[DNN__W].dilation == 1 && c->axes[DNN__W].up == 1;
    case DNN_CONV_FEW_OUTPUTS: return c->outputs <= DNN__MOST_FEW_CHANNELS;
    case DNN_CONV_DEPTHWISE: return c->inputs <= DNN__MOST_FEW_CHANNELS;
    default: return dnn__is_winograd(path) && type == DNN_F32 && threes;
    }
}

/* The machine that a path is chosen for: the lanes of a vector, and the values along K in each. */
typedef struct dnn__machine {
    size_t lanes, per_word;
    size_t permuted; /* the values in a word that its kernels permute; 0 if they cannot */
} dnn__machine;

/* That for this build's weights of a type. */
static inline size_t dnn__values_permuted(dnn_type type) {
    return DNN__PERMUTES_BYTES && type == DNN_S8 ? DNN__LANE_GROUP : DNN__HAS_PERMUTE;
}

/* The pairs of an output and a tap along an axis, less about those that meet padding. */
static inline float dnn__pairs_along(const dnn__window *axis) {
    const float least = (float)dnn__max(1, dnn__min(axis->in, axis->out));
    if (axis->taps == 1)
        return least;
    const float taps = (float)axis->taps;
    const float dilation = (float)axis->dilation;
    const float stride = (float)axis->stride;
    const float up = (float)axis->up;
    const float reach = (float)(axis->out - 1) * stride + (taps - 1) * dilation;
    const float padding[2] = {(float)axis->pad,
                              reach - (float)axis->pad - (float)(axis->in - 1) * up};
    const float most = (float)axis->in * taps;
    float pairs = (float)axis->out * taps / up;
    for (size_t end = 0; end < 2; end++) /* those that meet it make a triangle */
        if (padding[end] > 0)
            pairs -= (padding[end] + stride - 1) * (padding[end] + dilation) /
                     (2 * stride * dilation * up);
    return pairs < least ? least : pairs < most ? pairs : most;
}

/* Besides its products, Winograd maps every position of every tile twice, and must fetch weights
 * that are several times as large. */
static inline float dnn__winograd_cost(const dnn__conv *c, dnn_conv_path path,
                                       dnn__machine machine) {
    const size_t lanes = machine.lanes;
    const size_t words = dnn__divide_up(c->inputs, machine.per_word);
    size_t side[DNN__AXES];
    const float positions = (float)dnn__positions(c, path, side);
    const float images = (float)c->axes[0].out;
    const float in = (float)dnn__divide_up(words, lanes);
    const float out = (float)dnn__divide_up(c->outputs, lanes);
    const float weights = positions * (float)words * out;
    float tiles = images;
    for (size_t a = 1; a < DNN__AXES; a++)
        tiles *= (float)dnn__divide_up(c->axes[a].out, dnn__outputs_of_positions(side[a]));
    const bool distant =
        weights * (float)(c->groups * lanes * sizeof(float)) > DNN__TUNE_FAR_WEIGHT_BYTES;
    const float fetch =
        distant ? DNN__TUNE_COST_OF_FAR_WEIGHTS(lanes) : DNN__TUNE_COST_OF_NEAR_WEIGHTS(lanes);
    float products = weights * (tiles > fetch ? tiles + fetch / 2 : fetch + tiles / 2);
    if (machine.per_word > 1)
        products = weights * (tiles + DNN__TUNE_COST_OF_MAPPING_WEIGHTS *
                                          (1 + 2 * tiles / DNN__TUNE_INT_WINOGRAD_TILES));
    const float maps = positions * (DNN__TUNE_COST_OF_MAPPING_INPUTS * in +
                                    DNN__TUNE_COST_OF_MAPPING_PRODUCTS * out);
    return (float)c->groups * (products + tiles * (maps + DNN__TUNE_COST_OF_A_PATCH)) / images;
}

/* The time for one image, in vector multiply-adds. Only Winograd's depends on the batch. */
static inline float dnn__path_cost(const dnn__conv *c, dnn_conv_path path, dnn__machine machine) {
    if (dnn__is_winograd(path))
        return dnn__winograd_cost(c, path, machine);
    const float groups = (float)c->groups;
    const float steps = (float)dnn__divide_up(c->inputs, machine.per_word);
    const float vectors = (float)dnn__divide_up(c->outputs, machine.lanes);
    float pairs = 1;
    float in = 1;
    float out = 1;
    float regions = 1;
    for (size_t a = 1; a < DNN__AXES; a++) {
        const dnn__window *axis = &c->axes[a];
        pairs *= dnn__pairs_along(axis);
        in *= (float)axis->in;
        out *= (float)axis->out;
        regions *= (float)dnn__min(axis->out, dnn__steps_in(axis->taps, axis->stride));
    }
    if (path == DNN_CONV_DEPTHWISE) {
        const float all = (float)dnn__divide_up(c->groups * c->outputs, machine.lanes);
        if (!dnn__spreads(c))
            return all * (DNN__TUNE_DEPTHWISE_PAIR * pairs + DNN__TUNE_DEPTHWISE_OUTPUT * out);
        const size_t words =
            machine.permuted ? dnn__words_to_permute(c, machine.lanes, machine.permuted) : 0;
        const float step = dnn__broadcasts(c, machine.lanes, words)
                               ? DNN__TUNE_BROADCAST_STEP
                               : DNN__TUNE_PERMUTED_STEP(machine.lanes);
        if (words)
            return all * (step * pairs * (float)words + DNN__TUNE_PERMUTED_OUTPUT * out);
        return all * (DNN__TUNE_SPREAD_PAIR * pairs * (float)c->inputs +
                      DNN__TUNE_SPREAD_OUTPUT * out) +
               DNN__TUNE_SPREAD_INPUT * in * groups * (float)c->inputs * vectors;
    }
    /* The other paths take the groups one by one, and each reads its inputs and finds its regions.
     */
    const float each = in * steps / (float)machine.lanes +
                       (c->groups > 1 ? DNN__TUNE_COST_OF_A_REGION * regions : 0);
    if (path == DNN_CONV_FEW_OUTPUTS) {
        const float tap_vectors = (float)dnn__divide_up(c->taps * c->outputs, machine.lanes);
        return groups * (in * tap_vectors *
                             (DNN__TUNE_FEW_OUTPUTS_STEP * steps + DNN__TUNE_FEW_OUTPUTS_VECTOR) +
                         DNN__TUNE_FEW_OUTPUTS_VECTOR * vectors * pairs +
                         DNN__TUNE_FEW_OUTPUTS_PIXEL * out + each);
    }
    /* Each further chain of a long sum finds them again. */
    const size_t chains = c->taps * c->inputs / DNN__TUNE_CHAIN_OF_TAPS;
    /* A region of a few pixels has too few sums in flight, and waits for each multiply-add. */
    const float waiting = steps < DNN__TUNE_LONE_DEPTH ? 0 : DNN__TUNE_LONE_STEP * regions / out;
    const float step = vectors + DNN__TUNE_GENERAL_STEP;
    return groups * (pairs * (steps * (step > waiting ? step : waiting) + DNN__TUNE_GENERAL_PAIR) +
                     out * (DNN__TUNE_GENERAL_VECTOR * vectors + DNN__TUNE_GENERAL_PIXEL) + each +
                     DNN__TUNE_COST_OF_A_REGION / 4 * regions * (float)chains);
}

/* The vector operations of a whole plan, up to far more than any machine has threads for. */
static inline size_t dnn__conv_work(const dnn__conv_plan *plan) {
    const dnn__machine own = {dnn__lanes(), sizeof(float) / plan->kernel->a_bytes,
                              dnn__values_permuted((dnn_type)plan->blob->type)};
    const dnn__conv *c = plan->conv;
    if (DNN__SAVE_FLASH) /* the multiply-adds alone */
        return dnn__size_mul(c->axes[0].out * dnn__pixels(c),
                             c->taps * c->inputs * c->outputs * c->groups);
    const float work = dnn__path_cost(c, plan->path, own) * (float)c->axes[0].out;
    return work < 1e9F ? (size_t)work : 1000000000;
}

/* Three paths run on the same packed weights, which record the first. */
static inline dnn_conv_path dnn__stored_path(dnn_conv_path path) {
    return path == DNN_CONV_GEMM || path == DNN_CONV_FEW_INPUTS ? DNN_CONV_GENERAL : path;
}

/* The best of the paths that can run on what was stored. */
static inline dnn_conv_path dnn__refined_path(const dnn__conv *c, dnn_type type,
                                              dnn_conv_path stored) {
    if (stored != DNN_CONV_GENERAL)
        return stored;
    if (dnn__path_fits(c, type, DNN_CONV_GEMM))
        return DNN_CONV_GEMM;
    /* Few inputs stages a group's inputs, which in f32 the general path need not. Reuse must repay
     * that. */
    const size_t skipped = c->axes[1].stride * c->axes[2].stride * c->axes[DNN__W].stride;
    const bool repays =
        c->groups == 1 || type != DNN_F32 || c->taps >= DNN__TUNE_USES_TO_REPAY_STAGING * skipped;
    const bool few =
        c->axes[DNN__W].taps > 1 && c->inputs * dnn__type_bytes(type) <= DNN__TUNE_FEW_INPUT_BYTES;
    return few && repays && dnn__path_fits(c, type, DNN_CONV_FEW_INPUTS) ? DNN_CONV_FEW_INPUTS
                                                                         : DNN_CONV_GENERAL;
}

/* Two paths gain by filling lanes with other taps or other groups, so there must be some. */
static inline bool dnn__could_gain(const dnn__conv *c, dnn_conv_path path, dnn__machine machine) {
    if (path == DNN_CONV_FEW_OUTPUTS)
        return c->taps > 1 && machine.lanes > 1;
    return path != DNN_CONV_DEPTHWISE || c->groups > 1 || !dnn__spreads(c);
}

static inline dnn_status dnn__choose_path(const dnn__conv *c, dnn_type type,
                                          const dnn_layout *layout, dnn_conv_path *path) {
    if (c->path != DNN_CONV_DIRECT && c->path != DNN_CONV_AUTO) {
        *path = c->path;
        return dnn__path_fits(c, type, c->path) ? DNN_OK : DNN_ERR_PATH;
    }
    const dnn_layout own = layout ? *layout : dnn_layout_native(type);
    const dnn__machine machine = {layout ? dnn__max(layout->panel / 4, 1) : dnn__lanes(),
                                  dnn__max(dnn__min(own.k_group, 4), 1),
                                  layout ? 0 : dnn__values_permuted(type)};
    const int last = c->path == DNN_CONV_AUTO ? DNN_CONV_WINOGRAD_4 : DNN_CONV_DEPTHWISE;
    dnn_conv_path best = DNN_CONV_GENERAL;
    for (int i = DNN_CONV_FEW_OUTPUTS; i <= last; i++) {
        const dnn_conv_path other = (dnn_conv_path)i;
        if (dnn__could_gain(c, other, machine) && dnn__path_fits(c, type, other) &&
            dnn__path_cost(c, other, machine) < dnn__path_cost(c, best, machine))
            best = other;
    }
    *path = dnn__refined_path(c, type, best);
    return DNN_OK;
}

/* Whether integers on this path should go by Winograd after all. That is exact as long as s32 holds
 * the sums, which are twice too large for each axis of 3 taps. Zero points of the weights would
 * halve the room, and are rare. */
static inline bool dnn__gains_by_int_winograd(const dnn__conv *c, const dnn__blob *blob,
                                              dnn_conv_path path) {
    if (!DNN__HAS_S16_DOTS || blob->type != DNN_S8 || dnn__stored_path(path) != DNN_CONV_GENERAL ||
        (c->path != DNN_CONV_DIRECT && c->path != DNN_CONV_AUTO) || blob->panel != dnn__nr() ||
        !dnn__path_fits(c, DNN_F32, DNN_CONV_WINOGRAD_2))
        return false;
    size_t most_inputs = (size_t)INT32_MAX / 255 / 128;
    for (size_t taps = c->taps; taps > 1; taps /= 3)
        most_inputs /= (size_t)3 * 2;
    const dnn__machine own = {dnn__lanes(), 2, 0};
    return c->inputs <= most_inputs && !c->sink.quant->b_zero_point &&
           !c->sink.quant->b_zero_points &&
           DNN__TUNE_LEAST_WINOGRAD_GAIN * dnn__path_cost(c, DNN_CONV_WINOGRAD_2, own) <
               dnn__path_cost(c, DNN_CONV_GENERAL, own);
}

/* The path on which a problem can run a blob that was made for its filter. */
static inline dnn_status dnn__path_for_blob(const dnn__conv *c, const dnn__blob *blob,
                                            dnn_conv_path *path) {
    const dnn_type type = (dnn_type)blob->type;
    const dnn_conv_path stored = (dnn_conv_path)blob->tag;
    const bool named = c->path != DNN_CONV_DIRECT && c->path != DNN_CONV_AUTO;
    *path = named ? c->path : dnn__refined_path(c, type, stored);
    if (named && !dnn__path_fits(c, type, c->path))
        return DNN_ERR_PATH;
    if (dnn__stored_path(*path) != stored || !dnn__path_fits(c, type, *path) ||
        (dnn__is_winograd(stored) && c->path == DNN_CONV_DIRECT))
        return DNN_ERR_PACKED_PATH;
    return DNN_OK;
}

/* =================================================================================================
 * 14. Packing
 *
 * Offers nothing. docs/packed-format.md gives the matrices, segments and columns of each path.
 * ============================================================================================== */

/* A header, less its layout and sizes. */
static inline dnn__blob dnn__blob_for(const dnn__conv *c, dnn_type type, dnn_conv_path path) {
    dnn__blob blob = dnn__blob_of(DNN__BLOB_STACK, type, c->outputs, c->inputs);
    size_t side[DNN__AXES];
    blob.matrices = c->groups;
    blob.segments = dnn__is_winograd(path) ? dnn__positions(c, path, side) : c->taps;
    blob.tag = (uint32_t)dnn__stored_path(path);
    blob.of.conv.transposed = c->transposed;
    blob.of.conv.groups = (uint32_t)c->groups;
    blob.of.conv.inputs = (uint32_t)c->inputs;
    blob.of.conv.outputs = (uint32_t)c->outputs;
    for (size_t a = 1; a < DNN__AXES; a++)
        blob.of.conv.kernel[a - 1] = (uint32_t)c->axes[a].taps;
    if (path == DNN_CONV_FEW_OUTPUTS) {
        blob.segments = 1;
        blob.n = (uint64_t)c->taps * c->outputs;
    } else if (path == DNN_CONV_DEPTHWISE) {
        blob.plain = 1;
        blob.matrices = (uint64_t)c->taps * c->inputs;
        blob.segments = 1;
        blob.n = (uint64_t)c->groups * c->outputs;
        blob.k = 1;
    }
    return blob;
}

static inline dnn_status dnn__choose_blob(const dnn__conv *c, dnn_type type,
                                          const dnn_layout *layout, dnn__blob *blob) {
    dnn_conv_path path;
    DNN__TRY(dnn__choose_path(c, type, layout, &path));
    *blob = dnn__blob_for(c, type, path);
    const dnn_status status = dnn__blob_lay_out(blob, layout);
    return status == DNN_ERR_OVERFLOW_B ? DNN_ERR_OVERFLOW_WEIGHTS : status;
}

/* The caller's number for a tap. A deconvolution's are reversed. */
static inline size_t dnn__own_tap(const dnn__conv *c, size_t tap) {
    return c->transposed ? c->taps - 1 - tap : tap;
}

/* One tap of one group of the caller's weights: a row for each input, and a column for each output.
 */
static inline dnn__view dnn__tap_of_filter(const dnn__conv *c, size_t group, size_t tap) {
    const dnn__codec *codec = c->type->gemm->codecs[0];
    const size_t first = group * c->w.group_stride + dnn__own_tap(c, tap) * c->w.tap_stride;
    const dnn__view view = {codec,
                            (char *)c->w.data + first * codec->bytes,
                            c->inputs,
                            c->outputs,
                            c->w.in_stride * codec->bytes,
                            c->w.out_stride * codec->bytes};
    return view;
}

static inline size_t dnn__segment_of_tap(const dnn__blob *blob, size_t tap) {
    const dnn_conv_path path = (dnn_conv_path)blob->tag;
    return dnn__is_winograd(path) ? dnn__position_of_tap(path, tap) : tap;
}

/* In PyTorch's order the taps are adjacent, so no tap is a matrix that runs either way. But some
 * inputs with all their taps are, and transposing those makes a row of each. This does `inputs` of
 * them from the first on, in one panel. */
static inline void dnn__fill_by_transposing(const dnn__conv *c, const dnn__blob_piece *piece,
                                            size_t first, size_t inputs, size_t col, size_t cols) {
    float rows[DNN__TUNE_TRANSPOSED_WEIGHTS];
    const dnn__view tap_0 = dnn__tap_of_filter(c, piece->matrix, dnn__own_tap(c, 0));
    const size_t bytes = tap_0.codec->bytes;
    const size_t run = tap_0.row_bytes == c->taps * bytes ? inputs : 1;
    const dnn__codec *bits = dnn__bits_codec(bytes);
    for (size_t p = 0; p < inputs; p += run) {
        const dnn__view all = {bits,          dnn__view_at(&tap_0, first + p, col),
                               run * c->taps, cols,
                               bytes,         tap_0.col_bytes};
        dnn__read_view(rows + p * c->taps * cols, cols, &all);
    }
    if (bits->narrow)
        bits->narrow(rows, rows, inputs * c->taps * cols);
    for (size_t tap = 0; tap < c->taps; tap++) {
        const dnn__view own = {tap_0.codec,
                               (char *)rows + dnn__own_tap(c, tap) * cols * bytes,
                               inputs,
                               cols,
                               c->taps * cols * bytes,
                               bytes};
        dnn__blob_fill(piece, dnn__segment_of_tap(piece->blob, tap), first, col, &own,
                       c->type->gemm->pack_natively);
    }
}

/* For the paths that have a segment for each tap. */
static inline void dnn__fill_taps(const void *job, const dnn__blob_piece *piece) {
    const dnn__conv *c = (const dnn__conv *)job;
    const dnn__blob *blob = piece->blob;
    const size_t end = piece->col + piece->cols;
    size_t run = DNN__TUNE_TRANSPOSED_WEIGHTS / c->taps / dnn__min(blob->panel, piece->cols);
    run -= run % blob->k_group;
    if (!DNN__SAVE_FLASH && run && c->taps > 1 && c->w.tap_stride == 1) {
        for (size_t col = piece->col; col < end; col += blob->panel)
            for (size_t p = 0; p < c->inputs; p += run)
                dnn__fill_by_transposing(c, piece, p, dnn__min(run, c->inputs - p), col,
                                         dnn__min(blob->panel, end - col));
    } else {
        for (size_t tap = 0; tap < c->taps; tap++) {
            const dnn__view all = dnn__tap_of_filter(c, piece->matrix, tap);
            const dnn__view own = dnn__view_part(&all, 0, piece->col, c->inputs, piece->cols);
            dnn__blob_fill(piece, dnn__segment_of_tap(blob, tap), 0, piece->col, &own,
                           c->type->gemm->pack_natively);
        }
    }
    const dnn_conv_path path = (dnn_conv_path)blob->tag;
    const size_t floats = dnn__round_up(c->inputs, blob->k_group) * blob->panel;
    for (size_t col = piece->col; dnn__is_winograd(path) && col < end; col += blob->panel)
        dnn__transform_weights(c, path,
                               piece->packed + dnn__blob_offset(blob, piece->matrix, 0, 0, col),
                               floats * sizeof(float), floats);
}

static inline void dnn__fill_few_outputs(const void *job, const dnn__blob_piece *piece) {
    const dnn__conv *c = (const dnn__conv *)job;
    for (size_t col = piece->col, cols; col < piece->col + piece->cols; col += cols) {
        const dnn__view all = dnn__tap_of_filter(c, piece->matrix, col / c->outputs);
        cols = dnn__min(c->outputs - col % c->outputs, piece->col + piece->cols - col);
        const dnn__view own = dnn__view_part(&all, 0, col % c->outputs, c->inputs, cols);
        dnn__blob_fill(piece, 0, 0, col, &own, c->type->gemm->pack_natively);
    }
}

/* Each matrix is one row, for a tap and an input. */
static inline void dnn__fill_depthwise(const void *job, const dnn__blob_piece *piece) {
    const dnn__conv *c = (const dnn__conv *)job;
    const dnn__view tap = dnn__tap_of_filter(c, 0, piece->matrix / c->inputs);
    const size_t bytes = tap.codec->bytes;
    const size_t group_bytes = c->w.group_stride * bytes;
    const char *from = dnn__view_at(&tap, piece->matrix % c->inputs, 0);
    char *to = piece->packed + dnn__blob_offset(piece->blob, piece->matrix, 0, 0, piece->col);
    size_t group = piece->col / c->outputs;
    size_t out = piece->col % c->outputs;
    for (size_t j = 0; j < piece->cols; j++) {
        const char *own = from + group * group_bytes + out * tap.col_bytes;
        if (bytes == sizeof(float))
            memcpy(to + j * sizeof(float), own, sizeof(float));
        else if (bytes == 2)
            memcpy(to + 2 * j, own, 2);
        else
            to[j] = *own;
        out = out + 1 < c->outputs ? out + 1 : 0;
        group += out == 0;
    }
}

/* All of a blob but its header. */
static inline void dnn__pack_filter(const dnn_ctx *ctx, const dnn__conv *c, const dnn__blob *blob,
                                    void *packed) {
    dnn__fill_fn *fill = dnn__fill_taps;
    if (blob->tag == DNN_CONV_FEW_OUTPUTS)
        fill = dnn__fill_few_outputs;
    else if (blob->tag == DNN_CONV_DEPTHWISE)
        fill = dnn__fill_depthwise;
    dnn__blob_pack(ctx, blob, packed, fill, c);
}

/* Whether a blob, whose header is sound, is what this build would make of this filter. */
static inline dnn_status dnn__check_filter_blob(const dnn__conv *c, const dnn__blob *blob) {
    const dnn_type type = c->type->gemm->codecs[0]->type;
    if (blob->type != (unsigned)type || blob->tag >= DNN__RNN_TAGS)
        return DNN_ERR_PACKED_TYPE;
    if (blob->tag > DNN_CONV_WINOGRAD_4)
        return DNN_ERR_PACKED_PATH;
    const dnn__blob own = dnn__blob_for(c, type, (dnn_conv_path)blob->tag);
    const size_t shape_bytes = offsetof(dnn__blob, stack_checksum) - offsetof(dnn__blob, matrices);
    if (own.n != blob->n || own.k != blob->k ||
        memcmp((const char *)&own + offsetof(dnn__blob, matrices),
               (const char *)blob + offsetof(dnn__blob, matrices), shape_bytes) != 0)
        return DNN_ERR_PACKED_SHAPE;
    if (blob->plain)
        return blob->panel == 1 && blob->k_group == 1 ? DNN_OK : DNN_ERR_PACKED_LAYOUT;
    return dnn__blob_is_native(blob) || dnn__blob_has_narrow_panel(blob) ? DNN_OK
                                                                         : DNN_ERR_PACKED_LAYOUT;
}

/* =================================================================================================
 * 15. Checking and running
 *
 * Offers: dnn__reach, dnn__rank, dnn__describe_filter, dnn__describe_conv, dnn__check_tensors,
 * dnn__conv_unpacked, dnn__unpacked_conv_workspace.
 * ============================================================================================== */

static inline size_t dnn__magnitude(ptrdiff_t x) { return x < 0 ? 0 - (size_t)x : (size_t)x; }

/* The distance from the first of `count` points to just past the last. */
static inline size_t dnn__reach(size_t count, size_t step) {
    return dnn__size_add(dnn__last_offset(count, step), 1);
}

static inline size_t dnn__gcd(size_t a, size_t b) {
    while (b) {
        const size_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

static inline size_t dnn__rank(const dnn_conv_desc *desc) {
    size_t rank = 0;
    while (rank < 3 && desc->kernel[rank])
        rank++;
    return rank;
}

static inline dnn_status dnn__check_rank(const dnn_conv_desc *d) {
    if (!d)
        return DNN_ERR_NULL_DESC;
    for (size_t i = dnn__rank(d); i < 3; i++)
        if (!i || d->kernel[i] || d->in_size[i] || d->stride[i] || d->dilation[i] ||
            d->pad_begin[i] || d->pad_end[i] || d->output_padding[i])
            return DNN_ERR_KERNEL;
    return DNN_OK;
}

/* All of axis i of desc that does not depend on the image or its padding. */
static inline dnn_status dnn__describe_taps(dnn__window *axis, const dnn_conv_desc *d, size_t i) {
    const size_t stride = dnn__or_default(d->stride[i], 1);
    const size_t dilation = dnn__or_default(d->dilation[i], 1);
    if (dnn__max(dnn__reach(d->kernel[i], dilation), dnn__max(stride, dilation)) >
        DNN__LONGEST_AXIS)
        return DNN_ERR_AXIS_LIMIT;
    axis->taps = d->kernel[i];
    axis->dilation = axis->taps > 1 ? dilation : 1;
    axis->stride = d->transposed ? 1 : stride;
    axis->up = d->transposed ? stride : 1;
    const size_t common = axis->up > 1 ? dnn__gcd(axis->dilation, axis->up) : 1;
    axis->tap_step = dnn__steps_in(axis->up, common);
    axis->tap_gap = dnn__steps_in(axis->dilation, common);
    return d->output_padding[i] && !d->transposed ? DNN_ERR_OUTPUT_PADDING : DNN_OK;
}

static inline dnn_status dnn__describe_extent(dnn__window *axis, const dnn_conv_desc *d, size_t i) {
    const size_t spread = dnn__reach(d->in_size[i], axis->up);
    const size_t pads =
        dnn__size_add(dnn__magnitude(d->pad_begin[i]), dnn__magnitude(d->pad_end[i]));
    if (!d->in_size[i])
        return DNN_ERR_IN_SIZE;
    if (dnn__size_add(dnn__size_add(spread, pads), d->output_padding[i]) > DNN__LONGEST_AXIS)
        return DNN_ERR_AXIS_LIMIT;
    const ptrdiff_t overhang = (ptrdiff_t)((axis->taps - 1) * axis->dilation);
    const ptrdiff_t widening = d->pad_begin[i] + d->pad_end[i] - overhang;
    const ptrdiff_t places =
        (ptrdiff_t)(spread + d->output_padding[i]) + (d->transposed ? -widening : widening);
    axis->in = d->in_size[i];
    axis->pad = d->transposed ? overhang - d->pad_begin[i] : d->pad_begin[i];
    axis->out = places > 0 ? dnn__steps_in((size_t)places, axis->stride) : 0;
    return axis->out ? DNN_OK : DNN_ERR_NO_OUTPUT;
}

/* If the sizes are only a `hint`, an axis whose size is not given is taken to be a long one. */
static inline dnn_status dnn__describe_axes(dnn__window axes[DNN__AXES], const dnn_conv_desc *desc,
                                            bool hint) {
    const dnn__window point = {1, 1, 1, 1, 1, 1, 0, 1, 1};
    DNN__TRY(dnn__check_rank(desc));
    const size_t first = DNN__AXES - dnn__rank(desc);
    for (size_t a = 0; a < DNN__AXES; a++) {
        dnn__window *axis = &axes[a];
        *axis = point;
        if (a < first)
            continue;
        DNN__TRY(dnn__describe_taps(axis, desc, a - first));
        if (hint && !desc->in_size[a - first]) {
            axis->in = dnn__size_mul(DNN__TUNE_HINTED_SIDE, axis->stride);
            axis->out = dnn__size_mul(DNN__TUNE_HINTED_SIDE, axis->up);
        } else {
            DNN__TRY(dnn__describe_extent(axis, desc, a - first));
        }
    }
    axes[0].in = hint ? dnn__max(desc->batch, 1) : desc->batch;
    axes[0].out = axes[0].in;
    return DNN_OK;
}

static inline dnn_status dnn__order_weights(dnn__conv *c, dnn_weight_order order) {
    const size_t in = c->inputs;
    const size_t out = c->outputs;
    const size_t taps = c->taps;
    const dnn__filter pytorch = {NULL, out * in * taps, in * taps, taps, 1};
    const dnn__filter pytorch_transposed = {NULL, in * out * taps, taps, out * taps, 1};
    const dnn__filter tflite = {NULL, out * taps * in, taps * in, 1, in};
    const dnn__filter tflite_depthwise = {NULL, out, 1, c->groups * out, in * c->groups * out};
    switch (order) {
    case DNN_WEIGHTS_PYTORCH: c->w = c->transposed ? pytorch_transposed : pytorch; break;
    case DNN_WEIGHTS_TFLITE: c->w = tflite; break;
    case DNN_WEIGHTS_TFLITE_DEPTHWISE: c->w = tflite_depthwise; break;
    default: return DNN_ERR_WEIGHT_ORDER;
    }
    return DNN_OK;
}

/* The axes and the weights, which is all that choosing a path and packing need. */
static inline dnn_status dnn__describe_filter(dnn__conv *c, const dnn_conv_desc *desc, bool hint) {
    DNN__TRY(dnn__describe_axes(c->axes, desc, hint));
    if (desc->in_channels - 1 >= INT32_MAX || desc->out_channels - 1 >= INT32_MAX)
        return DNN_ERR_CHANNELS;
    c->groups = dnn__or_default(desc->groups, 1);
    c->inputs = dnn__steps_in(desc->in_channels, c->groups);
    c->outputs = dnn__steps_in(desc->out_channels, c->groups);
    if (c->groups * c->inputs != desc->in_channels || c->groups * c->outputs != desc->out_channels)
        return DNN_ERR_GROUPS;
    c->taps = dnn__size_mul(dnn__size_mul(c->axes[1].taps, c->axes[2].taps), c->axes[3].taps);
    if (!dnn__addressable(dnn__size_mul(dnn__size_mul(c->taps, c->inputs), desc->out_channels),
                          sizeof(float)))
        return DNN_ERR_OVERFLOW_WEIGHTS;
    if ((unsigned)desc->x_format > DNN_CHANNELS_FIRST ||
        (unsigned)desc->y_format > DNN_CHANNELS_FIRST)
        return DNN_ERR_FORMAT;
    c->channels_last = desc->x_format == DNN_CHANNELS_LAST && desc->y_format == DNN_CHANNELS_LAST;
    c->transposed = desc->transposed;
    c->path = desc->path;
    return dnn__order_weights(c, desc->weight_order);
}

/* Finds the strides of a tensor that has its codec. False if it would overflow the address space.
 */
static inline bool dnn__describe_tensor(dnn__tensor *t, dnn_format format,
                                        const size_t size[DNN__AXES], size_t ld) {
    const size_t bytes = t->codec->bytes;
    const size_t all_channels = dnn__size_mul(ld, bytes);
    dnn__dense_strides(t->stride, size, format == DNN_CHANNELS_LAST ? all_channels : bytes);
    t->channel_bytes = format == DNN_CHANNELS_LAST || ld == 1 ? bytes : t->stride[0];
    if (format == DNN_CHANNELS_FIRST)
        t->stride[0] = dnn__size_mul(t->stride[0], ld);
    return dnn__addressable(dnn__size_mul(dnn__max(size[0], 1), t->stride[0]), 1);
}

static inline dnn_status dnn__describe_tensors(dnn__conv *c, const dnn_conv_desc *desc) {
    const dnn__gemm_type *types = c->type->gemm;
    const size_t ldx = dnn__or_default(desc->ldx, desc->in_channels);
    const size_t ldy = dnn__or_default(desc->ldy, desc->out_channels);
    const size_t in[DNN__AXES] = {c->axes[0].in, c->axes[1].in, c->axes[2].in, c->axes[3].in};
    const size_t out[DNN__AXES] = {c->axes[0].out, c->axes[1].out, c->axes[2].out, c->axes[3].out};
    c->x.codec = dnn__codec_among(types, desc->x_type, types->a_types);
    c->y.codec = dnn__codec_among(types, desc->y_type, types->c_types);
    if (!c->x.codec || !c->y.codec)
        return c->x.codec ? DNN_ERR_Y_TYPE : DNN_ERR_X_TYPE;
    if (ldx < desc->in_channels || ldy < desc->out_channels)
        return ldx < desc->in_channels ? DNN_ERR_LDX : DNN_ERR_LDY;
    if (!dnn__describe_tensor(&c->x, desc->x_format, in, ldx))
        return DNN_ERR_OVERFLOW_X;
    return dnn__describe_tensor(&c->y, desc->y_format, out, ldy) ? DNN_OK : DNN_ERR_OVERFLOW_Y;
}

/* Everything but the weights' address. x and y are NULL until they are known. */
DNN__NOINLINE dnn_status dnn__describe_conv(dnn__conv *c, const dnn__conv_type *type,
                                            const dnn_conv_desc *desc, const dnn_quant *quant,
                                            const void *x, void *y) {
    static const dnn_quant no_quant = {0};
    DNN__TRY(dnn__describe_filter(c, desc, false));
    c->type = type;
    c->x.data = (char *)x;
    c->y.data = (char *)y;
    DNN__TRY(dnn__describe_tensors(c, desc));
    const size_t pixels = dnn__pixels(c);
    const size_t row_bytes = pixels > 1 ? c->y.stride[DNN__W] : c->y.stride[0];
    const dnn__result result = {.output = {c->y.codec, c->y.data, pixels, desc->out_channels,
                                           row_bytes, c->y.channel_bytes},
                                .batches = desc->batch,
                                .batch_bytes = c->y.stride[0],
                                .joins_batches = true,
                                .alpha = 1,
                                .epilogue = {desc->post_ops, desc->post_op_count},
                                .quant = quant ? quant : &no_quant,
                                .types = type->gemm->c_types & ~DNN__BIT(DNN_S32)};
    c->epilogue = result.epilogue;
    DNN__TRY(dnn__epilogue_check(result.epilogue, desc->batch, pixels, desc->out_channels, y));
    if (quant && !dnn__all_fit(&quant->a_zero_point, 1, c->x.codec->type))
        return DNN_ERR_ZERO_POINT;
    return (type->make_sink ? type->make_sink : type->gemm->make_sink)(&c->sink, &result);
}

static inline dnn_status dnn__check_tensors(const dnn__conv *c, const void *weights) {
    if (!c->axes[0].out)
        return DNN_OK;
    if (!c->x.data)
        return DNN_ERR_NULL_X;
    if (!c->y.data || !weights)
        return c->y.data ? DNN_ERR_NULL_WEIGHTS : DNN_ERR_NULL_Y;
    return c->y.data == c->x.data || c->y.data == weights ? DNN_ERR_IN_PLACE : DNN_OK;
}

/* ---- Running --------------------------------------------------------------------------------- */

/* A convolution with one tap is a product whose rows are the pixels of all images. `packed` need
 * only be non-NULL for a size query. */
static inline void dnn__conv_as_gemm(dnn__gemm *g, const dnn__conv *c, const dnn__blob *blob,
                                     const char *packed) {
    const dnn__view x = {
        c->x.codec,        NULL, c->axes[0].out * dnn__pixels(c), c->inputs, c->x.stride[DNN__W],
        c->x.channel_bytes};
    dnn__gemm_on_blob(g, c->type->gemm, &x, c->x.data ? &c->x.data : NULL, blob, packed, &c->sink);
}

static inline dnn_status dnn__run_conv(const dnn_ctx *ctx, const dnn__conv *c,
                                       const dnn__blob *blob, const char *packed) {
    dnn_conv_path path;
    DNN__TRY(dnn__path_for_blob(c, blob, &path));
    if (!c->axes[0].out)
        return DNN_OK;
    if (path == DNN_CONV_GEMM) {
        dnn__gemm g;
        dnn__conv_as_gemm(&g, c, blob, packed);
        return dnn__run_gemm(ctx, &g);
    }
    dnn_status status;
    if (dnn__suits_planar(c, blob) && dnn__try_planar(&status, ctx, c, blob, packed))
        return status;
    dnn__conv_plan plan;
    const size_t limit = dnn__scratch_limit(ctx);
    const bool tries_winograd = dnn__gains_by_int_winograd(c, blob, path);
    if (tries_winograd)
        dnn__plan_conv(&plan, ctx, c, blob, DNN_CONV_WINOGRAD_2, SIZE_MAX / 2);
    if (!tries_winograd || dnn__schedule_bytes(&plan.schedule) > limit)
        dnn__plan_conv(&plan, ctx, c, blob, path, limit);
    plan.packed = packed;
    DNN__TRY(dnn__schedule_take(&plan.schedule, ctx));
    dnn__schedule_run(&plan.schedule, ctx, dnn__conv_task);
    dnn__schedule_return(&plan.schedule, ctx);
    return DNN_OK;
}

/* Packs c->w into the start of the scratch, and runs in the rest. */
static inline dnn_status dnn__conv_unpacked(const dnn_ctx *ctx, const dnn__conv *c) {
    dnn__blob blob;
    dnn__scratch scratch;
    dnn_ctx rest = *ctx;
    DNN__TRY(dnn__choose_blob(c, c->type->gemm->codecs[0]->type, NULL, &blob));
    if (!c->axes[0].out)
        return DNN_OK;
    DNN__TRY(dnn__scratch_take(ctx, (size_t)blob.size, &scratch));
    DNN__ASSUME(scratch.data);
    if (ctx->workspace) {
        rest.workspace = scratch.data + blob.size;
        rest.workspace_size -= (size_t)((char *)rest.workspace - (char *)ctx->workspace);
    }
    dnn__pack_filter(ctx, c, &blob, scratch.data);
    const dnn_status status = dnn__run_conv(&rest, c, &blob, scratch.data);
    dnn__scratch_return(ctx, &scratch);
    return status;
}

static inline dnn_status dnn__conv_packed(const dnn_ctx *ctx, const dnn__conv_type *type,
                                          const dnn_conv_desc *desc, const dnn_quant *quant,
                                          const void *x, const void *packed, size_t packed_size,
                                          void *y) {
    dnn__conv c;
    dnn__blob blob;
    DNN__TRY(dnn__use_ctx(&ctx));
    DNN__TRY(dnn__describe_conv(&c, type, desc, quant, x, y));
    DNN__TRY(dnn__blob_open(&blob, packed, packed_size, DNN__BIT(DNN__BLOB_STACK)));
    DNN__TRY(dnn__check_filter_blob(&c, &blob));
    DNN__TRY(dnn__check_tensors(&c, packed));
    return dnn__run_conv(ctx, &c, &blob, (const char *)packed);
}

static inline dnn_status dnn__conv_at_once(const dnn_ctx *ctx, const dnn__conv_type *type,
                                           const dnn_conv_desc *desc, const dnn_quant *quant,
                                           const void *x, const void *weights, void *y) {
    dnn__conv c;
    DNN__TRY(dnn__use_ctx(&ctx));
    DNN__TRY(dnn__describe_conv(&c, type, desc, quant, x, y));
    DNN__TRY(dnn__check_tensors(&c, weights));
    c.w.data = (const char *)weights;
    return dnn__conv_unpacked(ctx, &c);
}

static inline dnn_status dnn__conv_pack_size(dnn_type type, const dnn_conv_desc *desc,
                                             const dnn_layout *layout, size_t *size) {
    dnn__conv c;
    dnn__blob blob;
    DNN__TRY(dnn__describe_filter(&c, desc, true));
    DNN__TRY(dnn__choose_blob(&c, type, layout, &blob));
    if (!size)
        return DNN_ERR_NULL_RESULT;
    *size = (size_t)blob.size;
    return DNN_OK;
}

static inline dnn_status dnn__conv_pack(const dnn_ctx *ctx, const dnn__conv_type *type,
                                        const dnn_conv_desc *desc, const dnn_layout *layout,
                                        const void *weights, void *packed, size_t packed_size) {
    dnn__conv c;
    dnn__blob blob;
    DNN__TRY(dnn__use_ctx(&ctx));
    DNN__TRY(dnn__describe_filter(&c, desc, true));
    DNN__TRY(dnn__choose_blob(&c, type->gemm->codecs[0]->type, layout, &blob));
    DNN__TRY(dnn__check_blob_buffer(packed, packed_size, blob.size));
    if (!weights || weights == packed)
        return weights ? DNN_ERR_IN_PLACE : DNN_ERR_NULL_WEIGHTS;
    c.type = type;
    c.w.data = (const char *)weights;
    dnn__pack_filter(ctx, &c, &blob, packed);
    dnn__blob_seal(&blob, packed);
    return DNN_OK;
}

/* ---- Workspace ------------------------------------------------------------------------------- */

static inline size_t dnn__planned_workspace(const dnn_ctx *ctx, const dnn__conv *c,
                                            const dnn__blob *blob, dnn_conv_path path) {
    if (path == DNN_CONV_GEMM) {
        dnn__gemm g;
        dnn__conv_as_gemm(&g, c, blob, NULL);
        return dnn__gemm_workspace(ctx, &g);
    }
    dnn__conv_plan plan;
    dnn__plan_conv(&plan, ctx, c, blob, path, SIZE_MAX / 2);
    const size_t size = dnn__schedule_workspace(&plan.schedule);
    if (dnn__suits_planar(c, blob)) {
        dnn__planar planar;
        dnn__plan_planar(&planar, ctx, c, blob, NULL, SIZE_MAX / 2);
        return dnn__max(size, dnn__schedule_workspace(&planar.schedule));
    }
    if (!dnn__gains_by_int_winograd(c, blob, path))
        return size;
    dnn__plan_conv(&plan, ctx, c, blob, DNN_CONV_WINOGRAD_2, SIZE_MAX / 2);
    return dnn__max(size, dnn__schedule_workspace(&plan.schedule));
}

/* The workspace for a described problem, beside the blob that it would be packed into. */
static inline dnn_status dnn__conv_workspace(const dnn_ctx *ctx, const dnn__conv *c,
                                             dnn__blob *blob, size_t *size) {
    dnn_conv_path path;
    DNN__TRY(dnn__choose_blob(c, c->type->gemm->codecs[0]->type, NULL, blob));
    DNN__TRY(dnn__path_for_blob(c, blob, &path));
    *size = DNN__LEAST_WORKSPACE; /* for an x that turns out to be misaligned, or another blob */
    if (!c->axes[0].out)
        return DNN_OK;
    *size = dnn__max(*size, dnn__planned_workspace(ctx, c, blob, path));
    /* The query does not see dnn_quant. Its multipliers may call for a stage, and its zero points
     * for more parts of the weights. */
    for (unsigned form = 1; blob->type == DNN_S8 && form < 4; form++) {
        const dnn_quant quant = {.b_zero_point = form & 2 ? -128 : 0};
        dnn__conv other = *c;
        other.sink.quant = &quant;
        if (form & 1)
            dnn__assume_stage(&other.sink);
        *size = dnn__max(*size, dnn__planned_workspace(ctx, &other, blob, path));
    }
    return DNN_OK;
}

/* The same for a call that packs the weights into it. */
static inline dnn_status dnn__unpacked_conv_workspace(const dnn_ctx *ctx, const dnn__conv *c,
                                                      size_t *size) {
    dnn__blob blob;
    size_t for_running;
    DNN__TRY(dnn__conv_workspace(ctx, c, &blob, &for_running));
    *size = dnn__size_add(for_running, (size_t)blob.size + DNN__LINE_BYTES);
    return DNN_OK;
}

/* Under DNN_CONV_AUTO the weights may have been packed with another hint, and so for either kind of
 * Winograd. The direct paths can all make do with the least workspace. */
static inline dnn_status dnn__conv_workspace_size(const dnn_ctx *ctx, const dnn__conv_type *type,
                                                  const dnn_conv_desc *desc, size_t *size) {
    dnn__conv c;
    dnn__blob blob;
    DNN__TRY(dnn__use_ctx(&ctx));
    DNN__TRY(dnn__describe_conv(&c, type, desc, NULL, NULL, NULL));
    if (!size)
        return DNN_ERR_NULL_RESULT;
    DNN__TRY(dnn__conv_workspace(ctx, &c, &blob, size));
    for (int path = DNN_CONV_WINOGRAD_2; path <= DNN_CONV_WINOGRAD_4; path++) {
        size_t bytes;
        c.path = (dnn_conv_path)path;
        if (desc->path == DNN_CONV_AUTO && dnn__conv_workspace(ctx, &c, &blob, &bytes) == DNN_OK)
            *size = dnn__max(*size, bytes);
    }
    return DNN_OK;
}

static inline dnn_status dnn__conv_unpacked_workspace_size(const dnn_ctx *ctx,
                                                           const dnn__conv_type *type,
                                                           const dnn_conv_desc *desc,
                                                           size_t *size) {
    dnn__conv c;
    DNN__TRY(dnn__use_ctx(&ctx));
    DNN__TRY(dnn__describe_conv(&c, type, desc, NULL, NULL, NULL));
    return size ? dnn__unpacked_conv_workspace(ctx, &c, size) : DNN_ERR_NULL_RESULT;
}

/* =================================================================================================
 * 16. Entry points
 *
 * Offers: dnn__padded_variance, dnn__batch_norm_scale, dnn__conv_f32, dnn__conv_bf16.
 * ============================================================================================== */

DNN__API dnn_status dnn_conv_out_size(const dnn_conv_desc *desc, size_t out_size[3]) {
    dnn__window axes[DNN__AXES];
    DNN__TRY(dnn__describe_axes(axes, desc, false));
    if (!out_size)
        return DNN_ERR_NULL_RESULT;
    const size_t rank = dnn__rank(desc);
    for (size_t i = 0; i < 3; i++)
        out_size[i] = i < rank ? axes[DNN__AXES - rank + i].out : 0;
    return DNN_OK;
}

DNN__API dnn_status dnn_conv_pad_same(dnn_conv_desc *desc) {
    DNN__TRY(dnn__check_rank(desc));
    dnn_conv_desc same = *desc;
    for (size_t i = 0; i < dnn__rank(desc); i++) {
        dnn__window axis;
        DNN__TRY(dnn__describe_taps(&axis, desc, i));
        if (desc->in_size[i] - 1 >= DNN__LONGEST_AXIS ||
            desc->output_padding[i] > DNN__LONGEST_AXIS)
            return desc->in_size[i] ? DNN_ERR_AXIS_LIMIT : DNN_ERR_IN_SIZE;
        /* The last window starts so far from the end, and needs this much more. */
        size_t left = desc->transposed ? axis.up : (desc->in_size[i] - 1) % axis.stride + 1;
        ptrdiff_t total =
            (ptrdiff_t)(dnn__reach(axis.taps, axis.dilation) + desc->output_padding[i]) -
            (ptrdiff_t)left;
        same.pad_begin[i] = total > 0 ? total / 2 : 0;
        same.pad_end[i] = total > 0 || desc->transposed ? total - same.pad_begin[i] : 0;
    }
    *desc = same;
    return DNN_OK;
}

DNN__API dnn_status dnn_conv_choose_path(const dnn_conv_desc *desc, dnn_type type,
                                         dnn_conv_path *path) {
    dnn__conv c;
    dnn_conv_path chosen;
    DNN__TRY(dnn__describe_filter(&c, desc, true));
    if (type != DNN_F32 && type != DNN_BF16 && type != DNN_F16 && type != DNN_S8)
        return DNN_ERR_TYPE;
    DNN__TRY(dnn__choose_path(&c, type, NULL, &chosen));
    if (!path)
        return DNN_ERR_NULL_RESULT;
    *path = chosen;
    return DNN_OK;
}

DNN__API const char *dnn_conv_path_name(dnn_conv_path path) {
    static const char *const names[] = {"direct",    "auto",       "general",
                                        "gemm",      "few_inputs", "few_outputs",
                                        "depthwise", "winograd_2", "winograd_4"};
    return (size_t)path < sizeof names / sizeof *names ? names[path] : "unknown";
}

static inline float dnn__padded_variance(const dnn_batch_norm *norm, size_t channel) {
    return norm->variance[channel] + (norm->epsilon != 0 ? norm->epsilon : 1e-5F);
}

static inline float dnn__batch_norm_scale(const dnn_batch_norm *norm, size_t channel) {
    return (norm->gamma ? norm->gamma[channel] : 1) / sqrtf(dnn__padded_variance(norm, channel));
}

static inline dnn_status dnn__check_batch_norm(const dnn_batch_norm *norm, size_t channels) {
    if (!norm || !norm->mean || !norm->variance)
        return DNN_ERR_BATCH_NORM;
    for (size_t j = 0; j < channels; j++)
        if (!(dnn__padded_variance(norm, j) > 0))
            return DNN_ERR_BATCH_NORM;
    return DNN_OK;
}

DNN__API dnn_status dnn_conv_fold_batch_norm_f32(const dnn_conv_desc *desc,
                                                 const dnn_batch_norm *norm, const float *weights,
                                                 const float *bias, float *folded_weights,
                                                 float *folded_bias) {
    dnn__conv c;
    DNN__TRY(dnn__describe_filter(&c, desc, true));
    DNN__TRY(dnn__check_batch_norm(norm, desc->out_channels));
    if (!weights || !folded_weights || !folded_bias)
        return weights ? DNN_ERR_NULL_RESULT : DNN_ERR_NULL_WEIGHTS;
    for (size_t j = 0; j < desc->out_channels; j++) {
        const float scale = dnn__batch_norm_scale(norm, j);
        const size_t first = j / c.outputs * c.w.group_stride + j % c.outputs * c.w.out_stride;
        for (size_t p = 0; p < c.inputs; p++) {
            for (size_t tap = 0; tap < c.taps; tap++) {
                size_t at = first + p * c.w.in_stride + tap * c.w.tap_stride;
                folded_weights[at] = weights[at] * scale;
            }
        }
        float centred = (bias ? bias[j] : 0) - norm->mean[j];
        folded_bias[j] = centred * scale + (norm->beta ? norm->beta[j] : 0);
    }
    return DNN_OK;
}

/* ---- Each type, so that the linker can drop the others ------------------------------------- */

static const dnn__conv_type dnn__conv_f32 = {.gemm = &dnn__gemm_f32,
                                             .make_sink = dnn__float_sink,
                                             .lanes_of_x = &dnn__lanes_f32,
                                             .lanes_of_words = &dnn__lanes_f32,
                                             .permuting_words = &dnn__permuting_f32,
                                             .winograd = &dnn__winograd_method,
                                             .passes = dnn__float_passes};
static const dnn__conv_type dnn__conv_bf16 = {.gemm = &dnn__gemm_bf16,
                                              .lanes_of_x = &dnn__lanes_bf16,
                                              .lanes_of_words = &dnn__lanes_f32,
                                              .permuting_words = &dnn__permuting_f32};
static const dnn__conv_type dnn__conv_f16 = {.gemm = &dnn__gemm_f16,
                                             .lanes_of_x = &dnn__lanes_f16,
                                             .lanes_of_words = &dnn__lanes_f32,
                                             .permuting_words = &dnn__permuting_f32};
static const dnn__conv_type dnn__conv_s8 = {
    .gemm = &dnn__gemm_s8,
    .lanes_of_words = &dnn__lanes_s32,
    .permuting_words = &dnn__permuting_s32,
    .permuting_bytes = DNN__PERMUTES_BYTES ? &dnn__permuting_s8 : NULL,
    .interleaved = DNN__LANE_GROUP > 1 ? &dnn__interleaved_method : NULL,
    .stacked = DNN__STACKS_LINES ? &dnn__stacked_method : NULL,
    .winograd = DNN__HAS_S16_DOTS ? &dnn__int_winograd_method : NULL,
    .passes = DNN__HAS_S16_DOTS ? dnn__int_passes : NULL};

DNN__API dnn_status dnn_conv_pack_size_f32(const dnn_conv_desc *desc, const dnn_layout *layout,
                                           size_t *size) {
    return dnn__conv_pack_size(DNN_F32, desc, layout, size);
}

DNN__API dnn_status dnn_conv_pack_f32(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                      const dnn_layout *layout, const float *weights, void *packed,
                                      size_t packed_size) {
    return dnn__conv_pack(ctx, &dnn__conv_f32, desc, layout, weights, packed, packed_size);
}

DNN__API dnn_status dnn_conv_packed_f32(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                        const float *x, const void *packed, size_t packed_size,
                                        float *y) {
    return dnn__conv_packed(ctx, &dnn__conv_f32, desc, NULL, x, packed, packed_size, y);
}

DNN__API dnn_status dnn_conv_f32(const dnn_ctx *ctx, const dnn_conv_desc *desc, const float *x,
                                 const float *weights, float *y) {
    return dnn__conv_at_once(ctx, &dnn__conv_f32, desc, NULL, x, weights, y);
}

DNN__API dnn_status dnn_conv_workspace_size_f32(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                                size_t *size) {
    return dnn__conv_workspace_size(ctx, &dnn__conv_f32, desc, size);
}

DNN__API dnn_status dnn_conv_unpacked_workspace_size_f32(const dnn_ctx *ctx,
                                                         const dnn_conv_desc *desc, size_t *size) {
    return dnn__conv_unpacked_workspace_size(ctx, &dnn__conv_f32, desc, size);
}

DNN__API dnn_status dnn_conv_pack_size_bf16(const dnn_conv_desc *desc, const dnn_layout *layout,
                                            size_t *size) {
    return dnn__conv_pack_size(DNN_BF16, desc, layout, size);
}

DNN__API dnn_status dnn_conv_pack_bf16(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                       const dnn_layout *layout, const dnn_bf16 *weights,
                                       void *packed, size_t packed_size) {
    return dnn__conv_pack(ctx, &dnn__conv_bf16, desc, layout, weights, packed, packed_size);
}

DNN__API dnn_status dnn_conv_packed_bf16(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                         const void *x, const void *packed, size_t packed_size,
                                         void *y) {
    return dnn__conv_packed(ctx, &dnn__conv_bf16, desc, NULL, x, packed, packed_size, y);
}

DNN__API dnn_status dnn_conv_bf16(const dnn_ctx *ctx, const dnn_conv_desc *desc, const void *x,
                                  const dnn_bf16 *weights, void *y) {
    return dnn__conv_at_once(ctx, &dnn__conv_bf16, desc, NULL, x, weights, y);
}

DNN__API dnn_status dnn_conv_workspace_size_bf16(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                                 size_t *size) {
    return dnn__conv_workspace_size(ctx, &dnn__conv_bf16, desc, size);
}

DNN__API dnn_status dnn_conv_unpacked_workspace_size_bf16(const dnn_ctx *ctx,
                                                          const dnn_conv_desc *desc, size_t *size) {
    return dnn__conv_unpacked_workspace_size(ctx, &dnn__conv_bf16, desc, size);
}

DNN__API dnn_status dnn_conv_pack_size_f16(const dnn_conv_desc *desc, const dnn_layout *layout,
                                           size_t *size) {
    return dnn__conv_pack_size(DNN_F16, desc, layout, size);
}

DNN__API dnn_status dnn_conv_pack_f16(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                      const dnn_layout *layout, const dnn_f16 *weights,
                                      void *packed, size_t packed_size) {
    return dnn__conv_pack(ctx, &dnn__conv_f16, desc, layout, weights, packed, packed_size);
}

DNN__API dnn_status dnn_conv_packed_f16(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                        const void *x, const void *packed, size_t packed_size,
                                        void *y) {
    return dnn__conv_packed(ctx, &dnn__conv_f16, desc, NULL, x, packed, packed_size, y);
}

DNN__API dnn_status dnn_conv_f16(const dnn_ctx *ctx, const dnn_conv_desc *desc, const void *x,
                                 const dnn_f16 *weights, void *y) {
    return dnn__conv_at_once(ctx, &dnn__conv_f16, desc, NULL, x, weights, y);
}

DNN__API dnn_status dnn_conv_workspace_size_f16(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                                size_t *size) {
    return dnn__conv_workspace_size(ctx, &dnn__conv_f16, desc, size);
}

DNN__API dnn_status dnn_conv_unpacked_workspace_size_f16(const dnn_ctx *ctx,
                                                         const dnn_conv_desc *desc, size_t *size) {
    return dnn__conv_unpacked_workspace_size(ctx, &dnn__conv_f16, desc, size);
}

DNN__API dnn_status dnn_conv_pack_size_s8(const dnn_conv_desc *desc, const dnn_layout *layout,
                                          size_t *size) {
    return dnn__conv_pack_size(DNN_S8, desc, layout, size);
}

DNN__API dnn_status dnn_conv_pack_s8(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                     const dnn_layout *layout, const int8_t *weights, void *packed,
                                     size_t packed_size) {
    return dnn__conv_pack(ctx, &dnn__conv_s8, desc, layout, weights, packed, packed_size);
}

DNN__API dnn_status dnn_conv_packed_s8(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                       const dnn_quant *quant, const void *x, const void *packed,
                                       size_t packed_size, void *y) {
    return dnn__conv_packed(ctx, &dnn__conv_s8, desc, quant, x, packed, packed_size, y);
}

DNN__API dnn_status dnn_conv_s8(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                const dnn_quant *quant, const void *x, const int8_t *weights,
                                void *y) {
    return dnn__conv_at_once(ctx, &dnn__conv_s8, desc, quant, x, weights, y);
}

DNN__API dnn_status dnn_conv_workspace_size_s8(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                               size_t *size) {
    return dnn__conv_workspace_size(ctx, &dnn__conv_s8, desc, size);
}

DNN__API dnn_status dnn_conv_unpacked_workspace_size_s8(const dnn_ctx *ctx,
                                                        const dnn_conv_desc *desc, size_t *size) {
    return dnn__conv_unpacked_workspace_size(ctx, &dnn__conv_s8, desc, size);
}

#endif /* DNN_IMPLEMENTATION */
