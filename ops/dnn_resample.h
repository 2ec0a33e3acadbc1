/* dnn_resample.h: nearest and linear resampling in one to three dimensions, and its gradient. Needs
 * dnn__image.h and dnn_tensor.h, whose rules it keeps.
 *
 *     #define DNN_IMPLEMENTATION            // in one file of the program
 *     #include "ops/dnn_resample.h"
 *
 *     dnn_resample_desc layer = {.kind = DNN_RESAMPLE_LINEAR, .batch = 1, .channels = 64,
 *                                .in_size = {28, 28}, .out_size = {56, 56}};
 *     dnn_resample_f32(&ctx, &layer, x, y);
 *
 * MIT licence; see LICENSE. */
#ifndef DNN_RESAMPLE_H
#define DNN_RESAMPLE_H

#include "dnn__image.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum dnn_resample_kind {
    DNN_RESAMPLE_NEAREST = 0,
    DNN_RESAMPLE_LINEAR = 1
} dnn_resample_kind;

/* Where output o stands among the inputs. It is worked out exactly, and held within them.  */
typedef enum dnn_resample_alignment {
    DNN_ALIGN_CENTERS = 0, /* (o + 1/2) * in / out - 1/2: PyTorch's linear and nearest-exact */
    DNN_ALIGN_CORNERS = 1, /* o * (in - 1) / (out - 1), or 0 for a single output */
    DNN_ALIGN_STARTS = 2   /* o * in / out: PyTorch's nearest */
} dnn_resample_alignment;

/* Which input is the nearest. */
typedef enum dnn_resample_rounding {
    DNN_NEAREST_DEFAULT =
        0, /* DNN_NEAREST_DOWN with DNN_ALIGN_STARTS, otherwise DNN_NEAREST_TIES_UP */
    DNN_NEAREST_TIES_DOWN = 1,
    DNN_NEAREST_TIES_UP = 2,
    DNN_NEAREST_DOWN = 3,
    DNN_NEAREST_UP = 4
} dnn_resample_rounding;

/* There are as many axes as `in_size` has entries, outermost first, each below 2^31. Leave the
 * other entries 0. */
typedef struct dnn_resample_desc {
    size_t batch, channels;
    size_t in_size[3], out_size[3];
    /* The channels of the tensor that x or y is a slice of, as in dnn_conv_desc. 0: the whole. */
    size_t ldx, ldy;
    const dnn_post_op *post_ops;
    size_t post_op_count;
    dnn_resample_kind kind;
    dnn_resample_alignment alignment;
    dnn_format format;
    dnn_type x_type, y_type;
    dnn_resample_rounding rounding;
    /* The factor that stands for out / in, where out_size is its product rounded. It is from 1/128
     * to below 2^24, and DNN_ALIGN_CORNERS ignores it; 0: none. */
    float scales[3];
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

/* =================================================================================================
 * Implementation
 *
 * Places are fractions of integers, so no rounding can pick another input than the exact one. The
 * lines of x round a line of y are first blended into one, in a stage, and y is read off that.
 *
 * dnn__resample_grad.h has the gradient.
 *
 * Offers: DNN__RESAMPLE_IMPLEMENTED, dnn__resample_axis, dnn__between, DNN__PLACES,
 * dnn__resampling, dnn__inputs_at, dnn__places_from.
 * ============================================================================================== */
#if defined(DNN_IMPLEMENTATION) && !defined(DNN__RESAMPLE_IMPLEMENTED)
#define DNN__RESAMPLE_IMPLEMENTED

#include "dnn__image.h" /* again, in case DNN_IMPLEMENTATION was defined after the first time */

#if defined(__cplusplus) && defined(__GNUC__)
#pragma GCC system_header /* C's designated initialisers are an extension to C++ */
#endif

/* ---- Places ---------------------------------------------------------------------------------- */

/* Output o stands at (start + o * step) / unit - 1. The 1 keeps the fraction positive. */
typedef struct dnn__resample_axis {
    uint64_t start, step, unit;
    size_t in, out;
} dnn__resample_axis;

/* The two inputs that an output lies between, and the weight of the higher, which is below 1. An
 * output that falls on an input has that one twice, and a weight of 0. */
typedef struct dnn__between {
    uint32_t low, high;
    float weight;
} dnn__between;

/* The lines of x that make one of y: 1, 2 or 4. */
typedef struct dnn__blend {
    size_t count;
    const char *lines[4];
    float weights[2]; /* of the second line in each pair, and of the second pair */
} dnn__blend;

typedef void dnn__blend_fn(float *to, const dnn__blend *blend, size_t at, size_t count);

/* Some channels of neighbouring pixels of y. */
typedef struct dnn__output_pixels {
    char *data;
    size_t ld, count, channels;
    bool streams;
} dnn__output_pixels;

/* Makes them from a line that starts at input `first`. */
typedef void dnn__read_off_fn(const dnn__output_pixels *y, bool linear, dnn__floats line,
                              size_t first, const dnn__between *places);

#define DNN__PLACES (DNN__RUN / 2)

typedef struct dnn__resampling {
    dnn__resample_axis axes[3];
    bool linear;
    size_t terms_in_line;       /* the most that an element of dx takes from one line of dy */
    dnn__blend_fn *blend;       /* for the type of the source */
    dnn__read_off_fn *read_off; /* for the type that the kernel stores */
    /* The first places along the last two axes, which many lines share. */
    dnn__between kept[2][DNN__PLACES];
} dnn__resampling;

/* `from` inputs become `to` outputs: the two sizes, or a scale as a fraction. */
static inline dnn__resample_axis dnn__resample_axis_of(const dnn_resample_desc *desc, uint64_t from,
                                                       uint64_t to) {
    const bool corners = desc->alignment == DNN_ALIGN_CORNERS;
    const uint64_t half = corners && to > 1 ? to - 1 : to;
    const uint64_t by_default = desc->alignment == DNN_ALIGN_STARTS ? 0 : half;
    const uint64_t before_rounding_down[] = {by_default, half - 1, half, 0, 2 * half - 1};
    dnn__resample_axis a = {2 * half, 2 * (from - corners), 2 * half, 0, 0};
    if (desc->alignment == DNN_ALIGN_CENTERS)
        a.start = a.start + from - to;
    if (desc->kind == DNN_RESAMPLE_NEAREST)
        a.start += before_rounding_down[desc->rounding];
    return a;
}

static inline dnn_status dnn__describe_resample_axis(dnn__resample_axis *a,
                                                     const dnn_resample_desc *desc, size_t in,
                                                     size_t out, float scale) {
    if (dnn__max(in, out) > INT32_MAX)
        return DNN_ERR_AXIS_LIMIT;
    *a = dnn__resample_axis_of(desc, in, out);
    if (dnn__magnitude_bits(scale) && desc->alignment != DNN_ALIGN_CORNERS) {
        const uint32_t bits = (uint32_t)dnn__word(&scale);
        const uint32_t shift = 150 - (bits >> 23); /* a float is its significand over 2^shift */
        if (shift > 30)
            return DNN_ERR_PARAMETER;
        const uint64_t significand = (bits & 0x7FFFFF) | 0x800000;
        if (out > (in * significand >> shift) + 1)
            return DNN_ERR_PARAMETER;
        *a = dnn__resample_axis_of(desc, UINT64_C(1) << shift, significand);
    }
    a->in = in;
    a->out = out;
    return DNN_OK;
}

/* The places of `count` outputs from o on. Only the first needs a division. */
static inline void dnn__find_places(const dnn__resampling *r, size_t axis, size_t o, size_t count,
                                    dnn__between *places) {
    const dnn__resample_axis a = r->axes[axis];
    const uint64_t place = a.start + o * a.step;
    const uint64_t step_whole = count > 1 ? a.step / a.unit : 0;
    const uint64_t step_rest = a.step - step_whole * a.unit;
    const float per_unit = 1 / (float)(uint32_t)a.unit;
    uint64_t whole = place / a.unit;
    uint64_t rest = place % a.unit;
    for (size_t i = 0; i < count; i++) {
        const uint32_t low = (uint32_t)dnn__min((size_t)whole - (whole > 0), a.in - 1);
        const bool between = r->linear && rest && whole && low < a.in - 1;
        const float weight = between ? (float)(uint32_t)rest * per_unit : 0;
        const dnn__between found = {low, low + between, weight < 1 ? weight : 1 - FLT_EPSILON / 2};
        places[i] = found;
        whole += step_whole;
        rest += step_rest;
        if (rest >= a.unit) {
            whole++;
            rest -= a.unit;
        }
    }
}

static inline dnn__between dnn__inputs_at(const dnn__resampling *r, size_t axis, size_t o) {
    dnn__between place = {0, 0, 0};
    if (axis && o < DNN__PLACES)
        return r->kept[axis - 1][o];
    if (r->axes[axis].in > 1)
        dnn__find_places(r, axis, o, 1, &place);
    return place;
}

/* The places of up to DNN__PLACES outputs along the last axis: the kept ones, or `spare`. */
static inline const dnn__between *dnn__places_from(const dnn__resampling *r, size_t o, size_t count,
                                                   dnn__between *spare) {
    if (o + count <= DNN__PLACES)
        return r->kept[1] + o;
    dnn__find_places(r, 2, o, count, spare);
    return spare;
}

/* ---- The kernel ------------------------------------------------------------------------------ */

static inline void dnn__choose_lines(dnn__blend *blend, const dnn__resampling *r,
                                     const dnn__image_strip *s, size_t bytes) {
    const dnn__between d = dnn__inputs_at(r, 0, s->at[0]);
    const dnn__between h = dnn__inputs_at(r, 1, s->at[1]);
    blend->count = 0;
    blend->lines[0] = s->source;
    blend->weights[0] = h.low < h.high ? h.weight : d.weight;
    blend->weights[1] = d.weight;
    DNN__ASSUME(d.low <= d.high && h.low <= h.high);
    for (size_t i = d.low; i <= d.high; i++)
        for (size_t j = h.low; j <= h.high; j++)
            blend->lines[blend->count++] =
                s->source + (i * r->axes[1].in + j) * r->axes[2].in * s->source_ld * bytes;
}

/* In this form the result cannot overflow, even between two of the largest floats. The difference
 * of the ends could, and so could four rounded weights that add up to more than 1. */
DNN__INLINE dnn__vf dnn__vf_lerp(dnn__vf low, dnn__vf high, float weight) {
    return dnn__vf_fma_n(weight, high, dnn__vf_scale(low, 1 - weight));
}

DNN__INLINE dnn__vf dnn__vf_blend_pair(dnn_type type, const char *const lines[2], size_t offset,
                                       float weight, size_t n) {
    return dnn__vf_lerp(dnn__vf_get(type, lines[0] + offset, 0, n),
                        dnn__vf_get(type, lines[1] + offset, 0, n), weight);
}

DNN__INLINE void dnn__blend_lines(dnn_type type, size_t count_of_lines, float *to,
                                  const dnn__blend *blend, size_t at, size_t count) {
    const size_t bytes = dnn__type_bytes(type);
    /* Copies that no store to `to` can reach. They are read one by one, as they were
     * just written. */
    const float within_pair = blend->weights[0];
    const float between_pairs = blend->weights[1];
    const char *lines[4];
    for (size_t i = 0; i < count_of_lines; i++)
        lines[i] = blend->lines[i];
    DNN__EACH_VECTOR(j, n, count, {
        const size_t offset = (at + j) * bytes;
        dnn__vf v = count_of_lines == 1 ? dnn__vf_get(type, lines[0] + offset, 0, n)
                                        : dnn__vf_blend_pair(type, lines, offset, within_pair, n);
        if (count_of_lines == 4)
            v = dnn__vf_lerp(v, dnn__vf_blend_pair(type, lines + 2, offset, within_pair, n),
                             between_pairs);
        dnn__vf_store_first(to + j, v, n);
    });
}

DNN__INLINE void dnn__blend_as(dnn_type type, float *to, const dnn__blend *blend, size_t at,
                               size_t count) {
    if (blend->count == 2)
        dnn__blend_lines(type, 2, to, blend, at, count);
    else if (blend->count == 4)
        dnn__blend_lines(type, 4, to, blend, at, count);
    else
        dnn__blend_lines(type, 1, to, blend, at, count);
}

#define DNN__BLEND(name, type)                                                                     \
    static inline void name(float *to, const dnn__blend *blend, size_t at, size_t count) {         \
        dnn__blend_as(type, to, blend, at, count);                                                 \
    }

DNN__BLEND(dnn__blend_f32, DNN_F32)
DNN__BLEND(dnn__blend_bf16, DNN_BF16)
DNN__BLEND(dnn__blend_f16, DNN_F16)

DNN__INLINE dnn__vf dnn__vf_between(bool blends, const float *low, const float *high, float weight,
                                    size_t n) {
    dnn__vf v = dnn__vf_load_first(low, n);
    return blends ? dnn__vf_lerp(v, dnn__vf_load_first(high, n), weight) : v;
}

/* One or two `vectors` of n channels, from channel j on. */
DNN__INLINE void dnn__read_off_vectors(dnn_type type, size_t vectors, bool blends, bool streams,
                                       char *pixel, const float *low, const float *high,
                                       float weight, size_t j, size_t n) {
    const dnn__vf a = dnn__vf_between(blends, low + j, high + j, weight, n);
    const dnn__vf b =
        vectors == 2 ? dnn__vf_between(blends, low + j + n, high + j + n, weight, n) : a;
    dnn__put_vectors(type, streams, pixel, j, vectors, a, b, n);
}

/* The last vectors start at `last`. */
DNN__INLINE void dnn__read_off_pixel(dnn_type type, size_t vectors, bool blends, bool streams,
                                     char *pixel, const float *low, const float *high, float weight,
                                     size_t n, size_t last) {
    DNN__ROLLED
    for (size_t j = 0; j < last; j += vectors * n)
        dnn__read_off_vectors(type, vectors, blends, streams, pixel, low, high, weight, j, n);
    dnn__read_off_vectors(type, vectors, blends, streams, pixel, low, high, weight, last, n);
}

/* Goes across a pixel by so many whole `vectors`, of which the last step back to end with it; or if
 * that is 0, by one partial vector. An output that falls on an input is a copy of it, since a
 * weight of 0 would turn infinity into NaN. */
DNN__INLINE void dnn__read_off(dnn_type type, size_t vectors, bool linear, bool streams,
                               dnn__output_pixels y, dnn__floats line, size_t first,
                               const dnn__between *places) {
    const size_t n = vectors ? dnn__lanes() : y.channels;
    const size_t together = dnn__max(vectors, 1);
    const size_t last = y.channels - together * n;
    for (size_t o = 0; o < y.count; o++) {
        const float *low = line.data + (places[o].low - first) * line.ld;
        char *pixel = y.data + o * y.ld * dnn__type_bytes(type);
        if (linear && places[o].high > places[o].low)
            dnn__read_off_pixel(type, together, true, streams, pixel, low, low + line.ld,
                                places[o].weight, n, last);
        else
            dnn__read_off_pixel(type, together, false, streams, pixel, low, low, 0, n, last);
    }
}

DNN__NOINLINE void dnn__read_off_f32(const dnn__output_pixels *y, bool linear, dnn__floats line,
                                     size_t first, const dnn__between *places) {
    const bool streams = y->streams && y->channels % dnn__lanes() == 0;
    if (y->channels < dnn__lanes() && linear)
        dnn__read_off(DNN_F32, 0, true, false, *y, line, first, places);
    else if (y->channels < dnn__lanes())
        dnn__read_off(DNN_F32, 0, false, false, *y, line, first, places);
    else if (!linear)
        dnn__read_off(DNN_F32, 1, false, streams, *y, line, first, places);
    else if (streams)
        dnn__read_off(DNN_F32, 1, true, true, *y, line, first, places);
    else
        dnn__read_off(DNN_F32, 1, true, false, *y, line, first, places);
}

DNN__INLINE void dnn__read_off_narrow(dnn_type type, const dnn__output_pixels *y, bool linear,
                                      dnn__floats line, size_t first, const dnn__between *places) {
    const size_t pair = 2 * dnn__lanes();
    if (dnn__stores_pairs(type) && y->channels >= pair)
        dnn__read_off(type, 2, linear, y->streams && y->channels % pair == 0, *y, line, first,
                      places);
    else if (y->channels >= dnn__lanes())
        dnn__read_off(type, 1, linear, false, *y, line, first, places);
    else
        dnn__read_off(type, 0, linear, false, *y, line, first, places);
}

static inline void dnn__read_off_bf16(const dnn__output_pixels *y, bool linear, dnn__floats line,
                                      size_t first, const dnn__between *places) {
    dnn__read_off_narrow(DNN_BF16, y, linear, line, first, places);
}

static inline void dnn__read_off_f16(const dnn__output_pixels *y, bool linear, dnn__floats line,
                                     size_t first, const dnn__between *places) {
    dnn__read_off_narrow(DNN_F16, y, linear, line, first, places);
}

/* Nearest resampling of 16-bit pixels that fill a vector or more, which only copies them. */
static inline void dnn__copy_pixels(const dnn__output_pixels *to, dnn__elements line,
                                    const dnn__between *places) {
    const dnn__output_pixels y = *to;
    const size_t step = dnn__lanes() * sizeof(float);
    const size_t last = y.channels * sizeof(uint16_t) - step;
    const bool streams = y.streams && last % step == 0;
    for (size_t o = 0; o < y.count; o++) {
        const char *from = (const char *)line.data + places[o].low * line.ld * sizeof(uint16_t);
        char *pixel = y.data + o * y.ld * sizeof(uint16_t);
        DNN__ROLLED
        for (size_t j = 0; j < last; j += step)
            dnn__move_vector(streams, pixel + j, from + j);
        dnn__move_vector(streams, pixel + last, from + last);
    }
}

#define DNN__BLEND_FLOATS (2 * DNN__RUN)

/* How many of the next outputs have inputs that fit the stage, and skip no whole cache line. */
static inline size_t dnn__outputs_at_once(const dnn__resample_axis *a, const dnn__between *places,
                                          size_t count, size_t channels) {
    if (a->in / 3 >= a->out && (a->in / a->out - 2) * channels > DNN__LINE_FLOATS)
        return 1;
    while ((places[count - 1].high - places->low + 1) * channels > DNN__BLEND_FLOATS)
        count /= 2;
    return count;
}

/* Blends the lines into a stage, from channel `channel` on, and reads y off that. */
static inline void dnn__resample_pixels(const dnn__resampling *r, const dnn__blend *blend,
                                        size_t ld, size_t channel, dnn__output_pixels y,
                                        size_t y_bytes, const dnn__between *places) {
    DNN__ALIGNED float stage[DNN__BLEND_FLOATS];
    const dnn__floats line = {stage, y.channels};
    char *const first_pixel = y.data;
    const size_t pixels = y.count;
    for (size_t o = 0; o < pixels; o += y.count) {
        y.data = first_pixel + o * y.ld * y_bytes;
        y.count = dnn__outputs_at_once(&r->axes[2], places + o, pixels - o, y.channels);
        const size_t first = places[o].low;
        const size_t inputs = places[o + y.count - 1].high - first + 1;
        const size_t joined = ld == y.channels ? inputs : 1;
        for (size_t i = 0; i < inputs; i += joined)
            r->blend(stage + i * y.channels, blend, (first + i) * ld + channel,
                     joined * y.channels);
        r->read_off(&y, r->linear, line, first, places + o);
    }
}

static inline void dnn__resample_strip(const dnn__stencil *stencil, const dnn__image_strip *s) {
    const dnn__resampling *r = (const dnn__resampling *)stencil->op;
    const bool is_f32 = r->blend == dnn__blend_f32;
    dnn__blend blend;
    dnn__choose_lines(&blend, r, s, is_f32 ? 4 : 2);
    const dnn__floats line = {(const float *)(const void *)blend.lines[0], s->source_ld};
    const bool copies = s->narrow_target && !r->linear && s->channels >= 2 * dnn__lanes();
    const dnn__elements own_line = {blend.lines[0], s->source_ld};
    const size_t width =
        copies || (is_f32 && blend.count == 1) ? s->channels : DNN__BLEND_FLOATS / 2;
    const size_t y_bytes = s->target ? sizeof(float) : sizeof(uint16_t);
    char *target = s->target ? (char *)s->target : s->narrow_target;
    dnn__between spare[DNN__PLACES];
    for (size_t o = 0; o < s->pixels; o += DNN__PLACES) {
        const size_t count = dnn__min(DNN__PLACES, s->pixels - o);
        const dnn__between *places = dnn__places_from(r, s->at[2] + o, count, spare);
        for (size_t c = 0; c < s->channels; c += width) {
            const dnn__output_pixels y = {target + (o * s->target_ld + c) * y_bytes, s->target_ld,
                                          count, dnn__min(width, s->channels - c),
                                          stencil->target.kernel_streams};
            if (copies)
                dnn__copy_pixels(&y, own_line, places);
            else if (is_f32 && blend.count == 1)
                r->read_off(&y, r->linear, line, 0, places);
            else
                dnn__resample_pixels(r, &blend, s->source_ld, c, y, y_bytes, places);
        }
    }
}

#include "dnn__resample_grad.h"

/* ---- Entry points ---------------------------------------------------------------------------- */

static inline dnn_status dnn__describe_resampling(dnn__stencil *stencil, dnn__resampling *r,
                                                  const dnn_ctx **ctx,
                                                  const dnn_resample_desc *desc) {
    DNN__TRY(dnn__use_ctx(ctx));
    if (!desc)
        return DNN_ERR_NULL_DESC;
    const size_t rank = dnn__image_rank(desc->in_size);
    if (!rank || dnn__image_rank(desc->out_size) != rank)
        return DNN_ERR_IN_SIZE;
    if ((unsigned)desc->kind > DNN_RESAMPLE_LINEAR ||
        (unsigned)desc->alignment > DNN_ALIGN_STARTS || (unsigned)desc->rounding > DNN_NEAREST_UP)
        return DNN_ERR_KIND;
    r->linear = desc->kind == DNN_RESAMPLE_LINEAR;
    for (size_t i = 0; i < 3; i++) {
        const size_t in = i + rank < 3 ? 1 : desc->in_size[i + rank - 3];
        const size_t out = i + rank < 3 ? 1 : desc->out_size[i + rank - 3];
        const float scale = i + rank < 3 ? 0 : desc->scales[i + rank - 3];
        DNN__TRY(dnn__describe_resample_axis(&r->axes[i], desc, in, out, scale));
        stencil->from.size[i] = in;
        stencil->to.size[i] = out;
    }
    for (size_t i = 1; i < 3; i++)
        dnn__find_places(r, i, 0, dnn__min(r->axes[i].out, DNN__PLACES), r->kept[i - 1]);
    stencil->op = r;
    stencil->batch = desc->batch;
    stencil->channels = desc->channels;
    stencil->taps = r->linear ? (size_t)1 << rank : 1;
    return dnn__describe_stencil(stencil, desc->format, desc->ldx, desc->ldy);
}

static inline dnn_status dnn__resample(const dnn_ctx *ctx, const dnn_resample_desc *desc,
                                       const dnn__codec *own, dnn__blend_fn *blend,
                                       dnn__read_off_fn *read_off, const void *x, void *y) {
    dnn__stencil stencil;
    dnn__resampling r;
    DNN__TRY(dnn__describe_resampling(&stencil, &r, &ctx, desc));
    dnn__set_stencil_tensors(&stencil, x, dnn__float_codec(own, desc->x_type), y,
                             dnn__float_codec(own, desc->y_type), desc->post_ops,
                             desc->post_op_count);
    stencil.kernel = dnn__resample_strip;
    r.blend = stencil.planar || stencil.source.codec != own ? dnn__blend_f32 : blend;
    const bool own_type =
        !stencil.planar &&
        dnn__use_own_type(&stencil.target, own, stencil.source.codec, stencil.channels);
    r.read_off = own_type ? read_off : dnn__read_off_f32;
    return dnn__stencil_forward(ctx, &stencil);
}

DNN__API dnn_status dnn_resample_f32(const dnn_ctx *ctx, const dnn_resample_desc *desc,
                                     const float *x, float *y) {
    return dnn__resample(ctx, desc, &dnn__f32_codec, dnn__blend_f32, dnn__read_off_f32, x, y);
}

DNN__API dnn_status dnn_resample_bf16(const dnn_ctx *ctx, const dnn_resample_desc *desc,
                                      const void *x, void *y) {
    return dnn__resample(ctx, desc, &dnn__bf16_codec, dnn__blend_bf16, dnn__read_off_bf16, x, y);
}

DNN__API dnn_status dnn_resample_f16(const dnn_ctx *ctx, const dnn_resample_desc *desc,
                                     const void *x, void *y) {
    return dnn__resample(ctx, desc, &dnn__f16_codec, dnn__blend_f16, dnn__read_off_f16, x, y);
}

DNN__API dnn_status dnn_resample_workspace_size(const dnn_ctx *ctx, const dnn_resample_desc *desc,
                                                size_t *size) {
    dnn__stencil stencil;
    dnn__resampling r;
    DNN__TRY(dnn__describe_resampling(&stencil, &r, &ctx, desc));
    dnn__plan_stencil(&stencil, 0);
    return dnn__pass_workspace_size(&stencil.scratch, ctx, size);
}

DNN__API dnn_status dnn_resample_grad_f32(const dnn_ctx *ctx, const dnn_resample_desc *desc,
                                          const float *dy, float *dx) {
    dnn__stencil stencil;
    dnn__resampling r;
    DNN__TRY(dnn__describe_resampling(&stencil, &r, &ctx, desc));
    DNN__TRY(dnn__check_f32(desc->x_type, desc->y_type));
    size_t terms = 1;
    for (size_t i = 0; i < 3; i++)
        terms = dnn__size_mul(terms, dnn__outputs_on_input(&r.axes[i], r.linear));
    r.terms_in_line = dnn__outputs_on_input(&r.axes[2], r.linear);
    stencil.sums = dnn__resample_grad_strip;
    stencil.long_sums = terms > DNN__TUNE_CHAIN;
    return dnn__stencil_backward(ctx, &stencil, dnn__sum_strip, dy, dx);
}

#endif /* DNN_IMPLEMENTATION */
