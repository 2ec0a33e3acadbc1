/* dnn_image.h: the loops that pooling and resampling share. Their headers include it, and nothing
 * here is public. Needs dnn_tensor.h.
 *
 * MIT licence; see LICENSE. */
#ifndef DNN__IMAGE_H
#define DNN__IMAGE_H

#include "dnn_tensor.h"

#endif /* DNN__IMAGE_H */

/* =================================================================================================
 * Implementation
 *
 * Both operators make each pixel of a target from a few pixels of a source, and treat all channels
 * alike. So their kernels take channels last, with vectors along the channels. For channels first,
 * a slab of channels is transposed into scratch, and the result is transposed back.
 * ============================================================================================== */
#if defined(DNN_IMPLEMENTATION) && !defined(DNN__IMAGE_IMPLEMENTED)
#define DNN__IMAGE_IMPLEMENTED

#include "dnn_tensor.h" /* again, in case DNN_IMPLEMENTATION was defined after the first time */

#if defined(__cplusplus) && defined(__GNUC__)
#pragma GCC system_header /* C's designated initialisers are an extension to C++ */
#endif

/* One of the two tensors. There are always three axes; those that a descriptor lacks come first. */
typedef struct dnn__images {
    size_t size[3], pixels, ld;
} dnn__images;

/* What a kernel makes: some channels of some neighbouring pixels in one line. */
typedef struct dnn__strip {
    const char *source; /* the first of those channels, at pixel 0 of the image */
    size_t source_ld;
    float *target; /* at the strip's first pixel */
    size_t target_ld;
    int32_t *indices; /* beside the target going forward, and beside the source going backward */
    size_t at[3], pixels, channels;
} dnn__strip;

typedef struct dnn__stencil dnn__stencil;
typedef void dnn__strip_fn(const dnn__stencil *job, const dnn__strip *strip);

struct dnn__stencil {
    const void *op;        /* for the kernels */
    dnn__strip_fn *kernel; /* with channels first, its source has become f32 */
    bool backward;         /* from dy to dx, and only in whole lines */
    bool planar;
    bool streams, far; /* the kernel may stream to the target; the source is beyond level 2 */
    size_t batch, channels, taps; /* taps is about how many pixels of the source make one */
    dnn__images from, to;
    dnn__input source;
    dnn__output target;
    int32_t *indices;
    size_t slab, run;   /* the channels and the pixels of a strip */
    size_t slabs, runs; /* in a line */
    dnn__room room;
};

/* Takes a strip through the post-ops. */
static inline void dnn__post_strip(const dnn__stencil *job, const dnn__strip *s, size_t image,
                                   size_t pixel, size_t channel) {
    const dnn_block block = {s->target, s->target_ld, s->pixels, s->channels,
                             image,     pixel,        channel};
    dnn__epilogue_apply(job->target.epilogue, &block);
}

/* ---- Channels last --------------------------------------------------------------------------- */

/* The items are strips: [image][line][run][slab]. */
static inline void dnn__stencil_strips(const void *arg, size_t thread, size_t first, size_t end) {
    const dnn__stencil *job = (const dnn__stencil *)arg;
    const dnn__images *to = &job->to;
    const bool staged = dnn__has_stage(&job->target);
    const size_t counts[5] = {job->slabs, job->runs, to->size[1], to->size[0], job->batch};
    size_t index[5] = {0};
    DNN__ALIGNED float stage[DNN__RUN];
    (void)thread;
    for (size_t i = 0, rest = first; rest && i < 5; rest /= counts[i++])
        index[i] = rest % counts[i];
    for (; first < end; first++) {
        const size_t image = index[4], channel = index[0] * job->slab, w = index[1] * job->run;
        const size_t pixel = (index[3] * to->size[1] + index[2]) * to->size[2] + w;
        const size_t from = image * job->from.pixels * job->from.ld + channel,
                     at = (image * to->pixels + pixel) * to->ld + channel;
        dnn__strip s = {(const char *)job->source.data + from * job->source.codec->bytes,
                        job->from.ld,
                        dnn__place_of(&job->target, at, stage),
                        to->ld,
                        job->indices ? job->indices + (job->backward ? from : at) : NULL,
                        {index[3], index[2], w},
                        dnn__min(job->run, to->size[2] - w),
                        dnn__min(job->slab, job->channels - channel)};
        s.target_ld = staged ? s.channels : to->ld;
        job->kernel(job, &s);
        dnn__post_strip(job, &s, image, pixel, channel);
        const size_t joined = s.channels == to->ld ? s.pixels : 1;
        for (size_t i = 0; staged && i < s.pixels; i += joined)
            dnn__write(&job->target, at + i * to->ld, joined * s.channels, stage + i * s.channels);
        for (size_t i = 0; i < 5 && ++index[i] == counts[i]; i++)
            index[i] = 0;
    }
}

/* Whole lines, unless they must fit a stage or are too few for the threads. Returns how many. */
static inline size_t dnn__cut_strips(dnn__stencil *job, size_t threads) {
    const size_t width = job->to.size[2], lines = job->batch * job->to.size[0] * job->to.size[1];
    job->slab = job->channels, job->run = width;
    DNN__ASSUME(width && lines && job->channels);
    if (threads > 1 && lines < 4 * threads) {
        const size_t wanted = dnn__divide_up(4 * threads, lines); /* from each */
        job->run = job->backward ? width : dnn__divide_up(width, wanted);
        const size_t slabs = dnn__divide_up(wanted, dnn__divide_up(width, job->run));
        job->slab = dnn__min(job->slab, dnn__round_up(dnn__divide_up(job->slab, slabs), 64));
    }
    if (dnn__has_stage(&job->target)) {
        job->slab = dnn__min(job->slab, DNN__RUN);
        job->run = dnn__min(job->run, DNN__RUN / job->slab);
    } else if (job->target.epilogue.count) {
        job->run = dnn__min(job->run, dnn__divide_up(4 * DNN__RUN, job->slab));
    }
    job->runs = job->run < width ? dnn__divide_up(width, job->run) : 1;
    job->slabs = job->slab < job->channels ? dnn__divide_up(job->channels, job->slab) : 1;
    return lines * job->runs * job->slabs;
}

/* ---- Channels first -------------------------------------------------------------------------- */

/* From [channels][pixels] at x's element `at` to [pixels][channels] in f32. */
static inline void dnn__interleave(float *to, dnn__input x, size_t at, size_t channels,
                                   size_t pixels) {
    const size_t run = DNN__RUN / channels;
    DNN__ALIGNED float stage[DNN__RUN];
    for (size_t p = 0; p < pixels; p += run) {
        const size_t count = dnn__min(run, pixels - p);
        const dnn__rows planes = dnn__read_rows(x, at + p, pixels, 1, channels, count, stage);
        dnn__transpose_tile(to + p * channels, channels, planes.data, planes.ld, channels, count);
    }
}

/* And back, into y's type. */
static inline void dnn__separate(const dnn__output *y, size_t at, const float *from,
                                 size_t channels, size_t pixels) {
    const size_t run = DNN__RUN / channels;
    DNN__ALIGNED float stage[DNN__RUN];
    for (size_t p = 0; p < pixels; p += run) {
        const size_t count = dnn__min(run, pixels - p);
        dnn__transpose_tile(dnn__place_of(y, at + p, stage), y->codec->narrow ? count : pixels,
                            from + p * channels, channels, count, channels);
        for (size_t c = 0; y->codec->narrow && c < channels; c++)
            y->codec->narrow((char *)y->data + (at + c * pixels + p) * y->codec->bytes,
                             stage + c * count, count);
    }
}

static inline void dnn__stencil_slab(const dnn__stencil *job, size_t image, size_t channel,
                                     float *source) {
    const dnn__images *from = &job->from, *to = &job->to;
    const size_t channels = dnn__min(job->slab, job->channels - channel);
    const size_t from_at = (image * from->ld + channel) * from->pixels,
                 to_at = (image * to->ld + channel) * to->pixels;
    const dnn__input indices_in = {job->indices, &dnn__f32_codec};
    const dnn__output indices_out = dnn__f32_output(job->indices);
    float *target = source + from->pixels * job->slab, *indices = target + to->pixels * job->slab;
    dnn__strip s = {(const char *)source, channels, target, channels, NULL, {0},
                    to->size[2],          channels};
    dnn__interleave(source, job->source, from_at, channels, from->pixels);
    if (job->indices && job->backward)
        dnn__interleave(indices, indices_in, from_at, channels, from->pixels);
    size_t pixel = 0;
    for (s.at[0] = 0; s.at[0] < to->size[0]; s.at[0]++) {
        for (s.at[1] = 0; s.at[1] < to->size[1]; s.at[1]++, pixel += s.pixels) {
            s.target = target + pixel * channels;
            s.indices = job->indices
                            ? (int32_t *)(void *)(indices + (job->backward ? 0 : pixel * channels))
                            : NULL;
            job->kernel(job, &s);
            dnn__post_strip(job, &s, image, pixel, channel);
        }
    }
    dnn__separate(&job->target, to_at, target, channels, to->pixels);
    if (job->indices && !job->backward)
        dnn__separate(&indices_out, to_at, indices, channels, to->pixels);
}

static inline void dnn__stencil_slabs(const void *arg, size_t thread, size_t first, size_t end) {
    const dnn__stencil *job = (const dnn__stencil *)arg;
    const size_t slabs = dnn__divide_up(job->channels, job->slab);
    for (; first < end; first++)
        dnn__stencil_slab(job, first / slabs, first % slabs * job->slab,
                          dnn__room_of(&job->room, thread));
}

/* ---- Describing and running ------------------------------------------------------------------ */

/* The entries of a size before its first 0, or 0 if more follow. */
static inline size_t dnn__image_rank(const size_t size[3]) {
    size_t rank = 0;
    while (rank < 3 && size[rank])
        rank++;
    return dnn__all_zero(size + rank, 3 - rank) ? rank : 0;
}

static inline dnn_status dnn__describe_images(dnn__images *images, const dnn__stencil *job,
                                              size_t ld, bool is_x) {
    images->pixels = dnn__dims_product(images->size, 0, 3);
    images->ld = dnn__or_default(ld, job->channels);
    if (images->ld < job->channels)
        return is_x ? DNN_ERR_LDX : DNN_ERR_LDY;
    const size_t count = dnn__size_mul(dnn__size_mul(job->batch, images->ld), images->pixels);
    return dnn__addressable(count, sizeof(float)) ? DNN_OK
           : is_x                                 ? DNN_ERR_OVERFLOW_X
                                                  : DNN_ERR_OVERFLOW_Y;
}

/* Once the job has its batch, its channels, and the sizes of x in `from` and of y in `to`. */
static inline dnn_status dnn__describe_stencil(dnn__stencil *job, dnn_format format, size_t ldx,
                                               size_t ldy) {
    if ((unsigned)format > DNN_CHANNELS_FIRST)
        return DNN_ERR_FORMAT;
    job->planar = format == DNN_CHANNELS_FIRST, job->backward = false, job->indices = NULL;
    DNN__TRY(dnn__describe_images(&job->from, job, ldx, true));
    return dnn__describe_images(&job->to, job, ldy, false);
}

/* Returns the threads to use. `indexed` is the pixels that have indices. A slab is a vector wide,
 * or more while it stays in level 1. */
static inline size_t dnn__plan_stencil(const dnn_ctx *ctx, dnn__stencil *job, size_t indexed) {
    const size_t planes = job->batch * job->channels,
                 pixels = dnn__size_add(job->from.pixels, job->to.pixels);
    const size_t reads =
        dnn__size_mul(job->backward ? job->from.pixels : job->to.pixels, job->taps);
    const size_t threads =
        dnn__threads_for_pass(ctx, dnn__size_mul(planes, dnn__size_add(pixels, reads / 4) / 2));
    dnn__room_plan(&job->room, 0, 0, 1);
    if (job->planar && planes) {
        job->slab = dnn__min(dnn__min(dnn__max(pixels <= 128 ? 64 : 16, dnn__lanes()), DNN__RUN),
                             job->channels);
        dnn__room_plan(&job->room, 0, dnn__size_mul(dnn__size_add(pixels, indexed), job->slab),
                       dnn__min(threads, job->batch * dnn__divide_up(job->channels, job->slab)));
    }
    return threads;
}

static inline dnn_status dnn__run_stencil(const dnn_ctx *ctx, dnn__stencil *job) {
    if (!job->batch || !job->channels)
        return DNN_OK;
    const size_t indexed = !job->indices ? 0 : job->backward ? job->from.pixels : job->to.pixels;
    const size_t threads = dnn__plan_stencil(ctx, job, indexed),
                 elements = job->batch * job->channels * dnn__max(job->from.pixels, job->to.pixels);
    DNN__TRY(dnn__room_take(ctx, &job->room));
    const size_t items = job->planar ? job->batch * dnn__divide_up(job->channels, job->slab)
                                     : dnn__cut_strips(job, threads);
    dnn__parallel_ranges(ctx, job->planar ? job->room.threads : threads, items,
                         elements / items + 1,
                         job->planar ? dnn__stencil_slabs : dnn__stencil_strips, job);
    dnn__scratch_return(ctx, &job->room.taken);
    return DNN_OK;
}

static inline void dnn__plan_stencil_stores(const dnn_ctx *ctx, dnn__stencil *job) {
    dnn__plan_stores(ctx, &job->target, job->batch * job->channels * job->to.pixels, dnn__no_input,
                     dnn__no_input, 0);
    job->streams = !job->planar && dnn__can_stream_rows(&job->target, job->to.ld);
    job->target.streams =
        job->target.streams && !job->streams && !job->planar && job->to.ld == job->channels;
}

/* The job has its source, and its target's data, codec and post-ops. */
static inline dnn_status dnn__stencil_forward(const dnn_ctx *ctx, dnn__stencil *job) {
    const size_t planes = job->batch * job->channels;
    job->target.rows = job->to.pixels, job->target.cols = job->channels,
    job->target.transposed = false;
    DNN__TRY(dnn__check_apart(job->source, planes * job->from.pixels, &job->target,
                              planes * job->to.pixels));
    dnn__plan_stencil_stores(ctx, job);
    job->far = !job->planar &&
               planes * job->from.pixels * job->source.codec->bytes > 2 * dnn__l2_bytes(ctx);
    return dnn__run_stencil(ctx, job);
}

static inline dnn_status dnn__stencil_backward(const dnn_ctx *ctx, dnn__stencil *job,
                                               dnn__strip_fn *kernel, const float *dy, float *dx) {
    const dnn__images x = job->from;
    if (job->batch && job->channels && (!dy || !dx || dy == dx))
        return !dy ? DNN_ERR_NULL_Y : !dx ? DNN_ERR_NULL_X : DNN_ERR_IN_PLACE;
    job->from = job->to, job->to = x, job->backward = true;
    job->source = dnn__f32_input(dy), job->target = dnn__f32_output(dx);
    job->kernel = kernel;
    dnn__plan_stencil_stores(ctx, job);
    job->target.streams = false; /* whole lines do not fit a stage */
    return dnn__run_stencil(ctx, job);
}

#endif /* DNN_IMPLEMENTATION */
