/* dnn_lrn.h: local response normalisation, and its gradient. Needs dnn_eltwise.h and dnn_tensor.h,
 * whose rules it keeps.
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

#include "dnn_eltwise.h"

#ifdef __cplusplus
extern "C" {
#endif

/* As in PyTorch, a window runs from size / 2 before an element to (size - 1) / 2 after it, and what
 * lies outside the tensor counts as 0. */
typedef struct dnn_lrn_desc {
    dnn_shape shape; /* the batch, then channels and pixels as `format` orders them */
    size_t size;     /* from 1 up */
    dnn_format format;
    bool within_channel; /* the window is `size` pixels along each axis, and not channels */
    float alpha, beta;   /* finite, and alpha from 0 up; these have no defaults */
    float k;             /* finite and above 0; 0: 1 */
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

/* =================================================================================================
 * Implementation
 *
 * The tensor is [outer][the axes of the window][inner]. A block of it, with those axes whole, is
 * copied to scratch and summed along each in turn. With t = k + alpha * mean(x^2),
 *
 *     y = x * t^-beta        dx = dy * t^-beta - 2 * alpha * beta * x * mean'(dy * y / t)
 *
 * where mean' takes the mirror image of the window.
 * ============================================================================================== */
#if defined(DNN_IMPLEMENTATION) && !defined(DNN__LRN_IMPLEMENTED)
#define DNN__LRN_IMPLEMENTED

#include "dnn_eltwise.h" /* again, in case DNN_IMPLEMENTATION was defined after the first time */

#if defined(__cplusplus) && defined(__GNUC__)
#pragma GCC system_header /* C's designated initialisers are an extension to C++ */
#endif

typedef struct dnn__lrn_job {
    const dnn_lrn_desc *desc;
    dnn__input x;
    dnn__output y; /* or dx */
    const float *dy;
    const size_t *dims; /* of the window's axes */
    size_t axes;
    dnn__fibres lines; /* their length is all of those axes together */
    /* A block's outer and inner indices. It has several outer ones only if it has all the inner. */
    size_t height, width;
    float k, weight; /* t = k + weight * sum(x^2) */
    dnn__room room;
} dnn__lrn_job;

/* Window sums along the middle axis of [count / length / inner][length][inner]. Each tap is the
 * whole line, moved along. */
static inline void dnn__window_sums(float *to, const float *from, size_t count, size_t length,
                                    size_t inner, size_t before, size_t after) {
    const size_t line = length * inner;
    memcpy(to, from, count * sizeof(float));
    for (size_t gap = 1; gap < length && gap <= dnn__max(before, after); gap++) {
        for (size_t at = 0; gap <= before && at < count; at += line)
            dnn__add_run(to + at + gap * inner, from + at, line - gap * inner);
        for (size_t at = 0; gap <= after && at < count; at += line)
            dnn__add_run(to + at, from + at + gap * inner, line - gap * inner);
    }
}

/* Sums `values` over the window, to and fro between them and `spare`. Returns the sums. */
static inline float *dnn__lrn_sums(const dnn__lrn_job *job, float *values, float *spare,
                                   size_t count, size_t inner, bool mirrored) {
    const size_t longer = job->desc->size / 2, shorter = (job->desc->size - 1) / 2;
    for (size_t i = job->axes; i-- > 0; inner *= job->dims[i]) {
        float *sums = spare;
        dnn__window_sums(sums, values, count, job->dims[i], inner, mirrored ? shorter : longer,
                         mirrored ? longer : shorter);
        spare = values, values = sums;
    }
    return values;
}

/* Of `rows` runs of `cols` elements from `at` on, each a step of lines.inner from the last. */
typedef struct dnn__lrn_block {
    size_t at, rows, cols, width;
} dnn__lrn_block;

static inline void dnn__lrn_load(const dnn__lrn_job *job, float *to, dnn__input from,
                                 dnn__lrn_block b) {
    for (size_t i = 0; i < b.rows; i++)
        dnn__read_into(to + i * b.cols, from, b.at + i * job->lines.inner, 1, b.cols);
}

static inline void dnn__multiply_runs(float *to, const float *a, const float *b, size_t count) {
    dnn__pairs pairs = {NULL, a, b, 0, 0, 0, 1, count, false};
    pairs.to = to;
    dnn__mul_def_pairs(&pairs);
}

/* Leaves dx in `x`. */
static inline void dnn__lrn_backward(const dnn__lrn_job *job, dnn__lrn_block b, float *x, float *t,
                                     float *spare, float *power) {
    const size_t count = b.rows * b.cols;
    const float slope = -2 * job->weight * job->desc->beta;
    dnn__lrn_load(job, spare, dnn__f32_input(job->dy), b);
    DNN__EACH_VECTOR(j, n, count, {
        dnn__vf direct =
            dnn__vf_mul(dnn__vf_load_first(spare + j, n), dnn__vf_load_first(power + j, n));
        dnn__vf_store_first(power + j, direct, n);
        dnn__vf_store_first(t + j,
                            dnn__vf_div(dnn__vf_mul(direct, dnn__vf_load_first(x + j, n)),
                                        dnn__vf_load_first(t + j, n)),
                            n);
    });
    const float *sums = dnn__lrn_sums(job, t, spare, count, b.width, true);
    DNN__EACH_VECTOR(
        j, n, count,
        dnn__vf_store_first(x + j,
                            dnn__vf_fma(dnn__vf_scale(dnn__vf_load_first(x + j, n), slope),
                                        dnn__vf_load_first(sums + j, n),
                                        dnn__vf_load_first(power + j, n)),
                            n));
}

static inline void dnn__lrn_one_block(const dnn__lrn_job *job, dnn__lrn_block b, float *x) {
    const size_t count = b.rows * b.cols, pitch = job->room.each / 4;
    const float weight = job->weight, k = job->k;
    float *one = x + pitch, *other = one + pitch, *power = other + pitch;
    dnn__lrn_load(job, x, job->x, b);
    dnn__multiply_runs(one, x, x, count);
    float *t = dnn__lrn_sums(job, one, other, count, b.width, false);
    DNN__EACH_VECTOR(
        j, n, count,
        dnn__vf_store_first(t + j, dnn__vf_linear(dnn__vf_load_first(t + j, n), weight, k), n));
    dnn__raise(power, t, count, 1, -job->desc->beta);
    if (job->dy)
        dnn__lrn_backward(job, b, x, t, t == one ? other : one, power);
    else
        dnn__multiply_runs(x, x, power, count);
    for (size_t i = 0; i < b.rows; i++) {
        const size_t at = b.at + i * job->lines.inner;
        if (job->y.codec->narrow)
            dnn__finish(&job->y, at, b.cols, x + i * b.cols);
        else
            memcpy(dnn__place_of(&job->y, at, NULL), x + i * b.cols, b.cols * sizeof(float));
    }
}

static inline size_t dnn__lrn_blocks(const dnn__lrn_job *job) {
    return dnn__divide_up(job->lines.outer, job->height) *
           dnn__divide_up(job->lines.inner, job->width);
}

static inline void dnn__lrn_range(const void *arg, size_t thread, size_t first, size_t end) {
    const dnn__lrn_job *job = (const dnn__lrn_job *)arg;
    const dnn__fibres *lines = &job->lines;
    const size_t across = dnn__divide_up(lines->inner, job->width);
    for (; first < end; first++) {
        const size_t outer = first / across * job->height, inner = first % across * job->width;
        dnn__lrn_block b = {outer * lines->length * lines->inner + inner,
                            dnn__min(job->height, lines->outer - outer) * lines->length, 0,
                            dnn__min(job->width, lines->inner - inner)};
        b.cols = across == 1 ? b.rows * b.width : b.width;
        b.rows = across == 1 ? 1 : b.rows;
        dnn__lrn_one_block(job, b, dnn__room_of(&job->room, thread));
    }
}

/* The four arrays of a block stay in level 1, if that leaves its rows a few cache lines long. */
static inline void dnn__plan_lrn(const dnn_ctx *ctx, dnn__lrn_job *job) {
    const dnn_lrn_desc *desc = job->desc;
    const dnn_shape *shape = &desc->shape;
    const bool planar = desc->format == DNN_CHANNELS_FIRST;
    const size_t first = desc->within_channel ? 1U + planar : planar ? 1 : shape->rank - 1;
    dnn__fibres *lines = &job->lines;
    job->dims = shape->dims + first, job->axes = desc->within_channel ? shape->rank - 2 : 1;
    lines->outer = dnn__dims_product(shape->dims, 0, first);
    lines->length = dnn__dims_product(job->dims, 0, job->axes);
    lines->inner = dnn__dims_product(shape->dims, first + job->axes, shape->rank);
    job->weight = desc->alpha;
    for (size_t i = 0; i < job->axes; i++)
        job->weight /= (float)desc->size;
    job->width = dnn__min(lines->inner, dnn__max(DNN__RUN / lines->length / 32, 1) * 32);
    job->height =
        job->width < lines->inner
            ? 1
            : dnn__min(dnn__max(DNN__RUN / (lines->length * job->width), 1), lines->outer);
    dnn__room_plan(
        &job->room, 0,
        dnn__size_mul(4, dnn__round_up(job->height * lines->length * job->width, 16)),
        dnn__min(dnn__threads_for_pass(ctx, dnn__size_mul(lines->count, 6)), dnn__lrn_blocks(job)));
}

static inline dnn_status dnn__describe_lrn(dnn__lrn_job *job, const dnn_ctx **ctx,
                                           const dnn_lrn_desc *desc) {
    DNN__TRY(dnn__use_ctx(ctx));
    if (!desc)
        return DNN_ERR_NULL_DESC;
    DNN__TRY(dnn__count_elements(&desc->shape, &job->lines.count));
    if (desc->shape.rank < 2)
        return DNN_ERR_RANK;
    if ((unsigned)desc->format > DNN_CHANNELS_FIRST)
        return DNN_ERR_FORMAT;
    job->desc = desc, job->k = dnn__float_or(desc->k, 1);
    if (!desc->size || !dnn__is_positive(job->k) || !dnn__is_finite(desc->alpha) ||
        desc->alpha < 0 || !dnn__is_finite(desc->beta))
        return DNN_ERR_PARAMETER;
    dnn__room_plan(&job->room, 0, 0, 1);
    if (job->lines.count)
        dnn__plan_lrn(*ctx, job);
    return DNN_OK;
}

static inline dnn_status dnn__run_lrn(const dnn_ctx *ctx, dnn__lrn_job *job, const dnn__codec *own,
                                      const void *x, void *y) {
    job->x.data = x, job->x.codec = dnn__float_codec(own, job->desc->x_type);
    job->y =
        dnn__output_of(y, dnn__float_codec(own, job->desc->y_type), &job->desc->shape, NULL, 0);
    DNN__TRY(dnn__check_map(job->x, &job->y, job->lines.count));
    if (!job->lines.count)
        return DNN_OK;
    DNN__TRY(dnn__room_take(ctx, &job->room));
    dnn__parallel_ranges(ctx, job->room.threads, dnn__lrn_blocks(job), job->room.each / 4,
                         dnn__lrn_range, job);
    dnn__scratch_return(ctx, &job->room.taken);
    return DNN_OK;
}

static inline dnn_status dnn__lrn(const dnn_ctx *ctx, const dnn_lrn_desc *desc,
                                  const dnn__codec *own, const void *x, void *y) {
    dnn__lrn_job job;
    DNN__TRY(dnn__describe_lrn(&job, &ctx, desc));
    job.dy = NULL;
    return dnn__run_lrn(ctx, &job, own, x, y);
}

DNN__API dnn_status dnn_lrn_f32(const dnn_ctx *ctx, const dnn_lrn_desc *desc, const float *x,
                                float *y) {
    return dnn__lrn(ctx, desc, &dnn__f32_codec, x, y);
}

DNN__API dnn_status dnn_lrn_bf16(const dnn_ctx *ctx, const dnn_lrn_desc *desc, const void *x,
                                 void *y) {
    return dnn__lrn(ctx, desc, &dnn__bf16_codec, x, y);
}

DNN__API dnn_status dnn_lrn_f16(const dnn_ctx *ctx, const dnn_lrn_desc *desc, const void *x,
                                void *y) {
    return dnn__lrn(ctx, desc, &dnn__f16_codec, x, y);
}

DNN__API dnn_status dnn_lrn_grad_f32(const dnn_ctx *ctx, const dnn_lrn_desc *desc, const float *x,
                                     const float *dy, float *dx) {
    dnn__lrn_job job;
    DNN__TRY(dnn__describe_lrn(&job, &ctx, desc));
    if (job.lines.count && (!x || !dy || !dx))
        return x && dx ? DNN_ERR_NULL_Y : DNN_ERR_NULL_X;
    job.dy = dy;
    return dnn__run_lrn(ctx, &job, &dnn__f32_codec, x, dx);
}

DNN__API dnn_status dnn_lrn_workspace_size(const dnn_ctx *ctx, const dnn_lrn_desc *desc,
                                           size_t *size) {
    dnn__lrn_job job;
    DNN__TRY(dnn__describe_lrn(&job, &ctx, desc));
    return dnn__room_size(&job.room, size);
}

#endif /* DNN_IMPLEMENTATION */
