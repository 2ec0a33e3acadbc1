/* dnn_pool.h: max, average and global pooling in one to three dimensions, and their gradients.
 * Needs dnn__image.h and dnn_tensor.h, whose rules it keeps.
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

#include "dnn__image.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A window that holds no input has an average of 0 (in int8, the zero point), and a maximum of
 * minus infinity (the least value). */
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
    ptrdiff_t pad_begin[3], pad_end[3]; /* may be wider than the kernel, or negative to crop x */
    /* The channels of the tensor that x or y is a slice of, as in dnn_conv_desc. 0: the whole. */
    size_t ldx, ldy;
    const dnn_post_op *post_ops;
    size_t post_op_count;
    dnn_pool_kind kind;
    dnn_format format;
    dnn_type x_type, y_type;
    bool ceil_mode; /* keep a last window that overhangs the padding, if it starts before x ends */
    /* Unless all 0, adaptive pooling as in PyTorch: output o takes the inputs from o * in / out,
     * rounded down, to (o + 1) * in / out, rounded up. Leave the window and the padding 0. Only
     * sizes that divide in_size have a gradient. */
    size_t out_size[3];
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
 * each maximum came from: the first of equals, the last of NaNs, or -1 if there was none. An image
 * has below 2^31 pixels. */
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

/* =================================================================================================
 * Implementation
 *
 * Neighbouring windows that meet the padding alike share one list of taps, so a line is a long run
 * with a few short ones at its ends. Padding is never read: such a window just has fewer taps.
 *
 *     dnn__pool_kernels.h   one list of taps, in each type
 *     dnn__pool_lines.h     the lists of a line
 *     dnn__pool_grad.h      the gradient
 *
 * Offers: DNN__POOL_IMPLEMENTED, dnn__pool_axis, dnn__pooling, dnn__pool_window, dnn__window_at.
 * ============================================================================================== */
#if defined(DNN_IMPLEMENTATION) && !defined(DNN__POOL_IMPLEMENTED)
#define DNN__POOL_IMPLEMENTED

#include "dnn__image.h" /* again, in case DNN_IMPLEMENTATION was defined after the first time */

#if defined(__cplusplus) && defined(__GNUC__)
#pragma GCC system_header /* C's designated initialisers are an extension to C++ */
#endif

/* ---- Geometry -------------------------------------------------------------------------------- */

/* Keep pad_begin early: with AVX-512, gcc 12.2 stores a constant that starts with four equal words
 * as eight of them. */
typedef struct dnn__pool_axis {
    ptrdiff_t in, pad_begin, out, kernel, stride, dilation;
    ptrdiff_t reach;                  /* from the first tap to the last */
    ptrdiff_t first, end, padded_end; /* the inputs that padding does not crop; where it ends */
    bool uneven; /* adaptive windows of several sizes. `kernel` is then more than any has */
} dnn__pool_axis;

typedef struct dnn__pooling {
    dnn__pool_axis axes[3];
    dnn_pool_kind kind;
    int32_t zero_point, bounds[2]; /* of int8 */
} dnn__pooling;

/* The taps of one window along one axis. */
typedef struct dnn__pool_window {
    ptrdiff_t start, taps; /* of those that meet inputs */
    ptrdiff_t counted;     /* by an average */
} dnn__pool_window;

/* How many taps from `start` lie before `end`. */
DNN__INLINE ptrdiff_t dnn__taps_before(const dnn__pool_axis *a, ptrdiff_t start, ptrdiff_t end) {
    if (start >= end || start + a->reach < end)
        return start >= end ? 0 : a->kernel;
    return a->dilation == 1 ? end - start : (end - start - 1) / a->dilation + 1;
}

static inline dnn__pool_window dnn__uneven_window(const dnn__pool_axis *a, uint64_t o) {
    const uint64_t in = (uint64_t)a->in;
    const uint64_t out = (uint64_t)a->out;
    const ptrdiff_t start = (ptrdiff_t)(o * in / out);
    const ptrdiff_t taps = (ptrdiff_t)(((o + 1) * in + out - 1) / out) - start;
    const dnn__pool_window w = {start, taps, taps};
    return w;
}

DNN__INLINE dnn__pool_window dnn__window_at(const dnn__pooling *p, size_t axis, size_t o) {
    const dnn__pool_axis *a = &p->axes[axis];
    if (a->uneven)
        return dnn__uneven_window(a, o);
    const ptrdiff_t start = (ptrdiff_t)o * a->stride - a->pad_begin;
    const ptrdiff_t skipped = dnn__taps_before(a, start, a->first);
    const ptrdiff_t taps = dnn__taps_before(a, start, a->end) - skipped;
    dnn__pool_window w = {start + skipped * a->dilation, taps > 0 ? taps : 0, 0};
    w.counted = p->kind == DNN_POOL_AVERAGE ? dnn__taps_before(a, start, a->padded_end) : w.taps;
    return w;
}

static inline bool dnn__is_short(ptrdiff_t x) {
    return x >= -(ptrdiff_t)DNN__LONGEST_AXIS && x <= (ptrdiff_t)DNN__LONGEST_AXIS;
}

/* All but the padding. */
static inline dnn_status dnn__describe_window(dnn__pool_axis *a, const dnn_pool_desc *desc,
                                              size_t i) {
    const size_t kernel = dnn__all_zero(desc->kernel, 3) ? desc->in_size[i] : desc->kernel[i];
    const size_t stride = dnn__or_default(desc->stride[i], kernel);
    const size_t dilation = dnn__or_default(desc->dilation[i], 1);
    const size_t reach = dnn__last_offset(kernel, dilation);
    if (!kernel)
        return DNN_ERR_KERNEL;
    if (dnn__max(dnn__max(desc->in_size[i], stride), dnn__max(dilation, dnn__size_add(reach, 1))) >
        DNN__LONGEST_AXIS)
        return DNN_ERR_AXIS_LIMIT;
    a->in = (ptrdiff_t)desc->in_size[i];
    a->kernel = (ptrdiff_t)kernel;
    a->stride = (ptrdiff_t)stride;
    a->dilation = (ptrdiff_t)dilation;
    a->reach = (ptrdiff_t)reach;
    return DNN_OK;
}

static inline dnn_status dnn__describe_padding(dnn__pool_axis *a, ptrdiff_t pad_begin,
                                               ptrdiff_t pad_end, bool ceil_mode) {
    if (!dnn__is_short(pad_begin) || !dnn__is_short(pad_end) ||
        pad_begin + a->in + pad_end > (ptrdiff_t)DNN__LONGEST_AXIS)
        return DNN_ERR_AXIS_LIMIT;
    a->pad_begin = pad_begin;
    a->first = pad_begin < 0 ? -pad_begin : 0;
    a->padded_end = a->in + pad_end;
    a->end = pad_end < 0 ? a->padded_end : a->in;
    const ptrdiff_t slack = pad_begin + a->padded_end - a->reach - 1; /* beyond the first window */
    a->out = slack < 0 ? 0 : slack / a->stride + 1;
    if (ceil_mode && slack > -a->stride && slack % a->stride &&
        a->out * a->stride - pad_begin < a->end)
        a->out++;
    return a->out ? DNN_OK : DNN_ERR_NO_OUTPUT;
}

static inline dnn_status dnn__describe_adaptive(dnn__pool_axis *a, const dnn_pool_desc *desc,
                                                size_t i) {
    const size_t in = desc->in_size[i];
    const size_t out = desc->out_size[i];
    if (desc->kernel[i] || desc->stride[i] || desc->dilation[i] || desc->pad_begin[i] ||
        desc->pad_end[i])
        return DNN_ERR_ADAPTIVE;
    if (!out)
        return DNN_ERR_IN_SIZE;
    if (dnn__max(in, out) > DNN__LONGEST_AXIS - 3)
        return DNN_ERR_AXIS_LIMIT;
    a->uneven = in % out != 0;
    a->in = a->end = a->padded_end = (ptrdiff_t)in;
    a->out = (ptrdiff_t)out;
    a->kernel = a->stride = a->in / a->out + (a->uneven ? 3 : 0);
    a->reach = a->kernel - 1;
    return DNN_OK;
}

static inline dnn_status dnn__pool_rank(const dnn_pool_desc *desc, size_t *rank) {
    if (!desc)
        return DNN_ERR_NULL_DESC;
    *rank = dnn__image_rank(desc->in_size);
    for (size_t i = *rank; i < 3; i++)
        if (!i || desc->out_size[i] || desc->kernel[i] || desc->stride[i] || desc->dilation[i] ||
            desc->pad_begin[i] || desc->pad_end[i])
            return DNN_ERR_IN_SIZE;
    return DNN_OK;
}

static inline dnn_status dnn__describe_pool_axes(dnn__pool_axis axes[3], const dnn_pool_desc *desc,
                                                 size_t *rank) {
    const dnn__pool_axis absent = {
        .in = 1, .out = 1, .kernel = 1, .stride = 1, .dilation = 1, .end = 1, .padded_end = 1};
    DNN__TRY(dnn__pool_rank(desc, rank));
    for (size_t i = 0; i < 3; i++)
        axes[i] = absent;
    for (size_t i = 0; i < *rank; i++) {
        if (!dnn__all_zero(desc->out_size, 3)) {
            DNN__TRY(dnn__describe_adaptive(&axes[3 - *rank + i], desc, i));
            continue;
        }
        DNN__TRY(dnn__describe_window(&axes[3 - *rank + i], desc, i));
        DNN__TRY(dnn__describe_padding(&axes[3 - *rank + i], desc->pad_begin[i], desc->pad_end[i],
                                       desc->ceil_mode));
    }
    return DNN_OK;
}

DNN__API dnn_status dnn_pool_out_size(const dnn_pool_desc *desc, size_t out_size[3]) {
    dnn__pool_axis axes[3];
    size_t rank;
    DNN__TRY(dnn__describe_pool_axes(axes, desc, &rank));
    if (!out_size)
        return DNN_ERR_NULL_RESULT;
    for (size_t i = 0; i < 3; i++)
        out_size[i] = i < rank ? (size_t)axes[3 - rank + i].out : 0;
    return DNN_OK;
}

DNN__API dnn_status dnn_pool_pad_same(dnn_pool_desc *desc) {
    size_t rank;
    DNN__TRY(dnn__pool_rank(desc, &rank));
    dnn_pool_desc same = *desc;
    for (size_t i = 0; i < rank; i++) {
        dnn__pool_axis a;
        DNN__TRY(dnn__describe_window(&a, desc, i));
        const ptrdiff_t lacking = a.reach - (a.in - 1) % a.stride; /* for the last window */
        same.pad_begin[i] = lacking > 0 ? lacking / 2 : 0;
        same.pad_end[i] = lacking > 0 ? lacking - lacking / 2 : 0;
    }
    *desc = same;
    return DNN_OK;
}

#include "dnn__pool_kernels.h"
#include "dnn__pool_lines.h"

#include "dnn__pool_grad.h"

/* ---- Entry points ---------------------------------------------------------------------------- */

static inline dnn_status dnn__describe_pool(dnn__stencil *stencil, dnn__pool_job *job,
                                            const dnn_ctx **ctx, const dnn_pool_desc *desc) {
    size_t rank;
    DNN__TRY(dnn__use_ctx(ctx));
    DNN__TRY(dnn__describe_pool_axes(job->pooling.axes, desc, &rank));
    if ((unsigned)desc->kind > DNN_POOL_AVERAGE_WITHOUT_PADDING)
        return DNN_ERR_KIND;
    job->pooling.kind = desc->kind;
    job->integer = false;
    job->again = NULL;
    stencil->op = job;
    stencil->kernel = dnn__pool_strip;
    stencil->batch = desc->batch;
    stencil->channels = desc->channels;
    stencil->taps = 1;
    for (size_t i = 0; i < 3; i++) {
        const dnn__pool_axis *a = &job->pooling.axes[i];
        stencil->from.size[i] = (size_t)a->in;
        stencil->to.size[i] = (size_t)a->out;
        stencil->taps = dnn__size_mul(stencil->taps, (size_t)a->kernel);
    }
    DNN__TRY(dnn__describe_stencil(stencil, desc->format, desc->ldx, desc->ldy));
    /* Each tap on long pixels is a stream of its own, and a core follows only a few streams. */
    const bool many_streams = stencil->taps > DNN__TUNE_FOLLOWED_TAPS && !stencil->planar &&
                              stencil->from.ld >= DNN__TUNE_LONG_PIXEL;
    job->taps_in_list = many_streams ? DNN__TUNE_SHORT_LIST : DNN__TUNE_POOL_TAPS;
    return DNN_OK;
}

/* The kernel can store y in its own type if nothing comes back to a rounded sum. */
static inline void dnn__store_own_type_if_whole(dnn__stencil *stencil, const dnn__pool_job *job,
                                                const dnn__codec *own) {
    const dnn__pool_axis *a = job->pooling.axes;
    if (DNN__SAVE_FLASH || stencil->planar || !stencil->target.narrows)
        return;
    if (job->pooling.kind == DNN_POOL_MAX ||
        (stencil->taps <= job->taps_in_list &&
         !dnn__pools_in_two_steps(job, (float)a[0].kernel * (float)a[1].kernel)))
        dnn__use_own_type(&stencil->target, own, stencil->source.codec, stencil->channels);
}

static inline dnn_status dnn__pool(const dnn_ctx *ctx, const dnn_pool_desc *desc,
                                   const dnn__codec *own, dnn__pool_fn *max, dnn__pool_fn *sum,
                                   const void *x, void *y) {
    dnn__stencil stencil;
    dnn__pool_job job;
    DNN__TRY(dnn__describe_pool(&stencil, &job, &ctx, desc));
    dnn__set_stencil_tensors(&stencil, x, dnn__float_codec(own, desc->x_type), y,
                             dnn__float_codec(own, desc->y_type), desc->post_ops,
                             desc->post_op_count);
    if (stencil.planar || stencil.source.codec != own) {
        max = dnn__pool_max_f32;
        sum = dnn__pool_sum_f32;
    }
    job.run = desc->kind == DNN_POOL_MAX ? max : sum;
    job.again = desc->kind == DNN_POOL_MAX ? dnn__pool_max_f32 : dnn__pool_sum_f32;
    if (desc->kind != DNN_POOL_MAX) {
        job.shrunken = dnn__pool_shrunken_sum;
        stencil.kernel = dnn__sum_strip;
        stencil.sums = dnn__pool_runs;
        stencil.long_sums = stencil.taps / job.taps_in_list > DNN__TUNE_CHAIN;
    }
    dnn__store_own_type_if_whole(&stencil, &job, own);
    return dnn__stencil_forward(ctx, &stencil);
}

DNN__API dnn_status dnn_pool_f32(const dnn_ctx *ctx, const dnn_pool_desc *desc, const float *x,
                                 float *y) {
    return dnn__pool(ctx, desc, &dnn__f32_codec, dnn__pool_max_f32, dnn__pool_sum_f32, x, y);
}

DNN__API dnn_status dnn_pool_bf16(const dnn_ctx *ctx, const dnn_pool_desc *desc, const void *x,
                                  void *y) {
    return dnn__pool(ctx, desc, &dnn__bf16_codec, dnn__pool_max_bf16, dnn__pool_sum_bf16, x, y);
}

DNN__API dnn_status dnn_pool_f16(const dnn_ctx *ctx, const dnn_pool_desc *desc, const void *x,
                                 void *y) {
    return dnn__pool(ctx, desc, &dnn__f16_codec, dnn__pool_max_f16, dnn__pool_sum_f16, x, y);
}

DNN__API dnn_status dnn_pool_s8(const dnn_ctx *ctx, const dnn_pool_desc *desc,
                                const dnn_quant *quant, const void *x, void *y) {
    static dnn__pool_fn *const runs[][2] = {{dnn__pool_int_max_f32, dnn__pool_int_sum_f32},
                                            {dnn__pool_int_max_s8, dnn__pool_int_sum_s8},
                                            {dnn__pool_int_max_u8, dnn__pool_int_sum_u8}};
    dnn__stencil stencil;
    dnn__pool_job job;
    DNN__TRY(dnn__describe_pool(&stencil, &job, &ctx, desc));
    const dnn__codec *codec = dnn__byte_codec(desc->x_type);
    if (!codec || dnn__byte_codec(desc->y_type) != codec)
        return codec ? DNN_ERR_Y_TYPE : DNN_ERR_X_TYPE;
    if (desc->post_op_count)
        return DNN_ERR_NO_POST_OPS;
    if (stencil.taps > (size_t)1 << 22)
        return DNN_ERR_AXIS_LENGTH;
    job.pooling.zero_point = quant ? quant->a_zero_point : 0;
    if (!dnn__all_fit(&job.pooling.zero_point, 1, codec->type))
        return DNN_ERR_ZERO_POINT;
    DNN__TRY(dnn__byte_bounds(codec->type, quant ? quant->clamp : NULL, job.pooling.bounds));
    const size_t source = stencil.planar ? 0 : codec->type == DNN_S8 ? 1 : 2; /* f32, s8 or u8 */
    job.integer = true;
    job.run = runs[source][desc->kind != DNN_POOL_MAX];
    dnn__set_stencil_tensors(&stencil, x, codec, y, codec, NULL, 0);
    dnn__store_own_type_if_whole(&stencil, &job, codec);
    return dnn__stencil_forward(ctx, &stencil);
}

/* Only DNN_POOL_MAX has indices. */
static inline dnn_status dnn__use_indices(dnn__stencil *stencil, const dnn_pool_desc *desc,
                                          const int32_t *indices) {
    DNN__TRY(dnn__check_f32(desc->x_type, desc->y_type));
    if (desc->kind != DNN_POOL_MAX)
        return DNN_OK;
    if (stencil->from.pixels > INT32_MAX)
        return DNN_ERR_AXIS_LENGTH;
    stencil->indices = (int32_t *)(uintptr_t)indices; /* a gradient only reads them */
    return indices || !desc->batch || !desc->channels ? DNN_OK : DNN_ERR_NULL_INDICES;
}

DNN__API dnn_status dnn_pool_indices_f32(const dnn_ctx *ctx, const dnn_pool_desc *desc,
                                         const float *x, float *y, int32_t *indices) {
    dnn__stencil stencil;
    dnn__pool_job job;
    DNN__TRY(dnn__describe_pool(&stencil, &job, &ctx, desc));
    if (desc->kind != DNN_POOL_MAX)
        return DNN_ERR_KIND;
    DNN__TRY(dnn__use_indices(&stencil, desc, indices));
    if (desc->batch && desc->channels && ((const void *)indices == x || (const void *)indices == y))
        return DNN_ERR_IN_PLACE;
    dnn__set_stencil_tensors(&stencil, x, &dnn__f32_codec, y, &dnn__f32_codec, desc->post_ops,
                             desc->post_op_count);
    job.run = dnn__pool_indices_f32;
    return dnn__stencil_forward(ctx, &stencil);
}

DNN__API dnn_status dnn_pool_workspace_size(const dnn_ctx *ctx, const dnn_pool_desc *desc,
                                            size_t *size) {
    dnn__stencil stencil;
    dnn__pool_job job;
    DNN__TRY(dnn__describe_pool(&stencil, &job, &ctx, desc));
    dnn__plan_stencil(&stencil, desc->kind == DNN_POOL_MAX ? stencil.to.pixels : 0);
    return dnn__pass_workspace_size(&stencil.scratch, ctx, size);
}

DNN__API dnn_status dnn_pool_grad_f32(const dnn_ctx *ctx, const dnn_pool_desc *desc,
                                      const int32_t *indices, const float *dy, float *dx) {
    dnn__stencil stencil;
    dnn__pool_job job;
    DNN__TRY(dnn__describe_pool(&stencil, &job, &ctx, desc));
    DNN__TRY(dnn__use_indices(&stencil, desc, indices));
    if (desc->batch && desc->channels && dx && (void *)stencil.indices == dx)
        return DNN_ERR_IN_PLACE;
    bool apart = desc->kind == DNN_POOL_MAX;
    size_t terms = 1; /* of one element of dx, at most */
    for (size_t i = 0; i < 3; i++) {
        if (job.pooling.axes[i].uneven)
            return DNN_ERR_ADAPTIVE;
        apart = apart && dnn__windows_lie_apart(&job.pooling.axes[i]);
        terms = dnn__size_mul(terms, dnn__windows_on_input(&job.pooling.axes[i]));
    }
    stencil.whole_lines = true;
    stencil.sums = dnn__pool_grad_strip;
    stencil.long_sums = terms / DNN__TUNE_POOL_TAPS > DNN__TUNE_CHAIN;
    return dnn__stencil_backward(ctx, &stencil, apart ? dnn__pool_grad_apart : dnn__sum_strip, dy,
                                 dx);
}

#endif /* DNN_IMPLEMENTATION */
