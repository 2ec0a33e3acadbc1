/* dnn__onnx_images.h: the windows of convolutions and pools; pooling; and resizing. It is a private
 * part of dnn_onnx.h.
 *
 * Offers: dnn__onnx_window, dnn__onnx_window_of, dnn__onnx_global_pool, dnn__onnx_pool,
 * dnn__onnx_resize_op.
 *
 * MIT licence; see LICENSE. */
#include "dnn__onnx_axes.h"

#if defined(DNN__ONNX_IMPLEMENTED) && !defined(DNN__ONNX_IMAGES_IMPLEMENTED)
#define DNN__ONNX_IMAGES_IMPLEMENTED

/* ---- Windows --------------------------------------------------------------------------------- */

typedef struct dnn__onnx_window {
    size_t kernel[3], stride[3], dilation[3], output_padding[3];
    ptrdiff_t begin[3], end[3];
} dnn__onnx_window;

enum { DNN__ONNX_GIVEN_PADS, DNN__ONNX_SAME_UPPER, DNN__ONNX_SAME_LOWER, DNN__ONNX_VALID };

/* An attribute with a value from `least` up for each axis of an image, which is also the default.
 */
static inline void dnn__onnx_sizes(const dnn__onnx_call *c, const char *name, size_t axes,
                                   size_t least, size_t to[3]) {
    const dnn__onnx_list list = dnn__onnx_ints(c, name);
    for (size_t i = 0; i < axes && i < 3; i++) {
        to[i] = list.count ? dnn__onnx_size(c, list.at[i]) : least;
        if (to[i] < least || (list.count && list.count != axes))
            dnn__onnx_invalid(c,
                              "a kernel, stride or dilation is 0, or is not given for each axis");
    }
}

/* Sets the padding of an axis so that it gives `out` outputs. */
static inline void dnn__onnx_pad_to(const dnn__onnx_call *c, dnn__onnx_window *w, size_t i,
                                    int64_t in, int64_t out, bool transposed, bool upper) {
    const int64_t reach = ((int64_t)w->kernel[i] - 1) * (int64_t)w->dilation[i] + 1;
    const int64_t stride = (int64_t)w->stride[i];
    const ptrdiff_t total = dnn__onnx_margin(
        c, transposed ? (in - 1) * stride + (int64_t)w->output_padding[i] + reach - out
                      : (out - 1) * stride + reach - in);
    if (total < 0) { /* a deconvolution then has more outputs at the end */
        w->end[i] = transposed ? total : 0;
        return;
    }
    w->begin[i] = upper ? total / 2 : total - total / 2;
    w->end[i] = total - w->begin[i];
}

/* `weights` gives the kernel, unless it is NULL. */
static inline dnn__onnx_window dnn__onnx_window_of(const dnn__onnx_call *c,
                                                   const dnn_tensor *weights, bool transposed) {
    static const char *const modes[] = {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", NULL};
    const dnn_shape x = dnn__onnx_shape(c, dnn__onnx_in(c, 0));
    const dnn__onnx_list pads = dnn__onnx_ints(c, "pads");
    const dnn__onnx_list wanted = dnn__onnx_ints(c, "output_shape");
    const size_t mode = dnn__onnx_choice(c, "auto_pad", modes);
    const size_t axes = x.rank - 2;
    dnn__onnx_window w;
    memset(&w, 0, sizeof w);
    if (x.rank < 3 || x.rank > 5 || (pads.count && pads.count != 2 * axes) ||
        (wanted.count && wanted.count < axes)) {
        dnn__onnx_invalid(c, "it needs an image of one to three axes, and two pads for each");
        return w;
    }
    dnn__onnx_sizes(c, "kernel_shape", axes, 1, w.kernel);
    dnn__onnx_sizes(c, "strides", axes, 1, w.stride);
    dnn__onnx_sizes(c, "dilations", axes, 1, w.dilation);
    dnn__onnx_sizes(c, "output_padding", axes, 0, w.output_padding);
    for (size_t i = 0; i < axes && dnn__onnx_is_well(c); i++) {
        const int64_t in = (int64_t)dnn__onnx_size(c, (int64_t)x.dims[2 + i]);
        const int64_t stride = (int64_t)dnn__max(w.stride[i], 1);
        if (weights)
            w.kernel[i] = dnn__onnx_size(c, (int64_t)dnn__onnx_shape(c, weights).dims[2 + i]);
        if (wanted.count) {
            const size_t out = dnn__onnx_size(c, wanted.at[wanted.count - axes + i]);
            dnn__onnx_pad_to(c, &w, i, in, (int64_t)out, transposed, mode == DNN__ONNX_SAME_UPPER);
        } else if (mode == DNN__ONNX_SAME_UPPER || mode == DNN__ONNX_SAME_LOWER) {
            dnn__onnx_pad_to(c, &w, i, in, transposed ? in * stride : (in + stride - 1) / stride,
                             transposed, mode == DNN__ONNX_SAME_UPPER);
        } else if (mode == DNN__ONNX_GIVEN_PADS) {
            w.begin[i] = dnn__onnx_margin(c, pads.at[i]);
            w.end[i] = dnn__onnx_margin(c, pads.at[axes + i]);
        }
    }
    return w;
}

/* ---- Pooling. The variant is the kind -------------------------------------------------------- */

static inline dnn_pool_desc dnn__onnx_pool_desc(const dnn__onnx_call *c) {
    dnn_pool_desc desc;
    memset(&desc, 0, sizeof desc);
    desc.kind = (dnn_pool_kind)c->node->op->variant;
    desc.format = DNN_CHANNELS_FIRST;
    return desc;
}

static inline dnn_tensor *dnn__onnx_global_pool(dnn__onnx_call *c) {
    const dnn_pool_desc desc = dnn__onnx_pool_desc(c);
    return dnn_graph_pool(c->graph, &desc, dnn__onnx_in(c, 0));
}

static inline dnn_tensor *dnn__onnx_pool(dnn__onnx_call *c) {
    const dnn__onnx_window window = dnn__onnx_window_of(c, NULL, false);
    dnn_pool_desc desc = dnn__onnx_pool_desc(c);
    if (desc.kind == DNN_POOL_AVERAGE && !dnn__onnx_int(c, "count_include_pad", 0))
        desc.kind = DNN_POOL_AVERAGE_WITHOUT_PADDING;
    desc.ceil_mode = dnn__onnx_int(c, "ceil_mode", 0);
    memcpy(desc.kernel, window.kernel, sizeof desc.kernel);
    memcpy(desc.stride, window.stride, sizeof desc.stride);
    memcpy(desc.dilation, window.dilation, sizeof desc.dilation);
    memcpy(desc.pad_begin, window.begin, sizeof desc.pad_begin);
    memcpy(desc.pad_end, window.end, sizeof desc.pad_end);
    return dnn_graph_pool(c->graph, &desc, dnn__onnx_in(c, 0));
}

/* ---- Resizing -------------------------------------------------------------------------------- */

enum { DNN__ONNX_NEAREST, DNN__ONNX_LINEAR, DNN__ONNX_CUBIC };
enum {
    DNN__ONNX_HALF_PIXEL,
    DNN__ONNX_PYTORCH_HALF_PIXEL,
    DNN__ONNX_HALF_PIXEL_SYMMETRIC,
    DNN__ONNX_ALIGN_CORNERS,
    DNN__ONNX_ASYMMETRIC,
    DNN__ONNX_TF_HALF_PIXEL
};
enum { DNN__ONNX_TIES_DOWN, DNN__ONNX_TIES_UP, DNN__ONNX_ROUND_DOWN, DNN__ONNX_ROUND_UP };

typedef struct dnn__onnx_resize {
    size_t mode, coordinates, rounding;
    double cubic_a;
    bool excludes_outside;
    dnn_shape in, out;
    double lengths[DNN_MAX_RANK]; /* the input's times its scale, which `out` has rounded */
} dnn__onnx_resize;

/* Where an output stands among the inputs of an axis. */
static inline double dnn__onnx_coordinate(const dnn__onnx_resize *r, size_t axis, size_t output) {
    const double in = (double)r->in.dims[axis];
    const double out = (double)r->out.dims[axis];
    const double length = r->lengths[axis];
    const double o = (double)output;
    const double centre = (o + 0.5) * in / length;
    switch (r->coordinates) {
    case DNN__ONNX_PYTORCH_HALF_PIXEL: return out > 1 ? centre - 0.5 : 0;
    case DNN__ONNX_HALF_PIXEL_SYMMETRIC: return centre - 0.5 + in / 2 * (1 - out / length);
    case DNN__ONNX_ALIGN_CORNERS: return out > 1 ? o * (in - 1) / (out - 1) : 0;
    case DNN__ONNX_ASYMMETRIC: return o * in / length;
    case DNN__ONNX_TF_HALF_PIXEL: return centre;
    default: return centre - 0.5;
    }
}

static inline double dnn__onnx_rounded(size_t rounding, double x) {
    switch (rounding) {
    case DNN__ONNX_TIES_DOWN: return ceil(x - 0.5);
    case DNN__ONNX_TIES_UP: return floor(x + 0.5);
    case DNN__ONNX_ROUND_DOWN: return floor(x);
    default: return ceil(x);
    }
}

/* The weight of an input, before those of an output are scaled to add up to 1. */
static inline double dnn__onnx_tap_weight(const dnn__onnx_resize *r, size_t axis, double x,
                                          double input) {
    const double d = fabs(x - input);
    const double a = r->cubic_a;
    if (r->excludes_outside && r->mode == DNN__ONNX_CUBIC &&
        (input < 0 || input >= (double)r->in.dims[axis]))
        return 0;
    if (r->mode != DNN__ONNX_CUBIC)
        return r->mode == DNN__ONNX_LINEAR ? 1 - d : 1;
    return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : ((a * d - 5 * a) * d + 8 * a) * d - 4 * a;
}

/* Any resizing of one axis is a weighted sum of one, two or four gathers. */
static inline dnn_tensor *dnn__onnx_resize_axis(const dnn__onnx_call *c, const dnn__onnx_resize *r,
                                                size_t axis, dnn_tensor *x) {
    const size_t taps = (size_t)1 << r->mode;
    const dnn_shape line = {1, {r->out.dims[axis]}};
    const double last = (double)r->in.dims[axis] - 1;
    int64_t *indices = (int64_t *)dnn_graph_memory(c->graph, line.dims[0], sizeof *indices);
    float *weights = (float *)dnn_graph_memory(c->graph, line.dims[0], sizeof *weights);
    dnn_tensor *sum = NULL;
    for (size_t tap = 0; indices && weights && tap < taps; tap++) {
        for (size_t o = 0; o < line.dims[0]; o++) {
            const double at = dnn__onnx_coordinate(r, axis, o);
            const double first =
                taps == 1 ? dnn__onnx_rounded(r->rounding, at) : floor(at) + 1 - (double)taps / 2;
            double total = 0;
            for (size_t t = 0; t < taps; t++)
                total += dnn__onnx_tap_weight(r, axis, at, first + (double)t);
            indices[o] = (int64_t)fmax(fmin(first + (double)tap, last), 0);
            weights[o] = (float)(dnn__onnx_tap_weight(r, axis, at, first + (double)tap) / total);
        }
        dnn_tensor *term = dnn_graph_gather(c->graph, (int)axis, x,
                                            dnn_graph_literal(c->graph, DNN_S64, line, indices));
        if (taps > 1)
            term =
                dnn__onnx_op(c, DNN_BINARY_MUL, term,
                             dnn__onnx_along(c, dnn_graph_literal(c->graph, DNN_F32, line, weights),
                                             axis, r->in.rank));
        sum = tap ? dnn__onnx_op(c, DNN_BINARY_ADD, sum, term) : term;
    }
    return dnn_graph_convert(c->graph, dnn__onnx_type_of(c, x), sum);
}

/* Whether dnn_resample takes the same inputs, and how. */
static inline bool dnn__onnx_is_resampling(const dnn__onnx_resize *r, dnn_resample_desc *desc) {
    if (r->in.rank < 3 || r->in.rank > 5 || r->mode == DNN__ONNX_CUBIC ||
        r->coordinates == DNN__ONNX_TF_HALF_PIXEL)
        return false;
    for (size_t i = 0; i < r->in.rank; i++) {
        const double in = (double)r->in.dims[i];
        const bool is_whole = r->lengths[i] == (double)r->out.dims[i];
        if (in == 0 || (r->lengths[i] != in && (i < 2 || r->out.dims[i] < 2)))
            return false;
        if (!is_whole &&
            (r->coordinates == DNN__ONNX_HALF_PIXEL_SYMMETRIC || r->lengths[i] < in / 64))
            return false;
        if (i >= 2) {
            desc->out_size[i - 2] = r->out.dims[i];
            desc->scales[i - 2] = is_whole ? 0 : (float)(r->lengths[i] / in);
        }
    }
    desc->kind = r->mode == DNN__ONNX_LINEAR ? DNN_RESAMPLE_LINEAR : DNN_RESAMPLE_NEAREST;
    desc->rounding = (dnn_resample_rounding)(DNN_NEAREST_TIES_DOWN + r->rounding);
    desc->alignment =
        r->coordinates == DNN__ONNX_ALIGN_CORNERS ? DNN_ALIGN_CORNERS : DNN_ALIGN_CENTERS;
    if (r->coordinates == DNN__ONNX_ASYMMETRIC)
        desc->alignment = DNN_ALIGN_STARTS;
    return true;
}

/* Finds the new length of each axis from the sizes or, if there are none, from the scales. */
static inline void dnn__onnx_resize_lengths(dnn__onnx_call *c, dnn__onnx_resize *r,
                                            size_t scales_input) {
    static const char *const policies[] = {"stretch", NULL};
    const dnn__onnx_list sizes = dnn__onnx_list_in(c, 3, NULL);
    const dnn__onnx_list axes = dnn__onnx_ints(c, "axes");
    dnn_tensor *scales = sizes.count ? NULL : dnn__onnx_in(c, scales_input);
    const void *data = dnn__onnx_value_of(c, scales);
    dnn__wire_list listed = dnn__wire_list_of(dnn__onnx_attribute(c, "scales"), 7);
    const size_t count = axes.count ? axes.count : r->in.rank;
    if (sizes.count)
        dnn__onnx_choice(c, "keep_aspect_ratio_policy", policies);
    if (sizes.count ? sizes.count != count : scales && dnn__onnx_count(c, scales) != count)
        dnn__onnx_invalid(c, "it needs a size or a scale for each axis");
    for (size_t i = 0; i < r->in.rank; i++)
        r->lengths[i] = (double)r->in.dims[i];
    for (size_t i = 0; i < count && dnn__onnx_is_well(c); i++) {
        const size_t axis = axes.count ? dnn__onnx_axis(c, axes.at[i], r->in.rank) : i;
        float scale = data ? (float)dnn__onnx_element(dnn__onnx_type_of(c, scales), data, i) : 0;
        dnn__wire_next_float(&listed, &scale);
        if (!sizes.count && (!dnn__is_normal_float(scale) || scale < 0))
            dnn__onnx_invalid(c, "a scale is missing, or is not finite and above 0");
        r->lengths[axis] =
            sizes.count ? (double)sizes.at[i] : (double)r->in.dims[axis] * (double)scale;
        /* In f32, as exporters work out shapes: 10 times 0.7 is 7 only there. */
        const float length = (float)r->lengths[axis];
        r->out.dims[axis] = dnn__onnx_size(c, sizes.count ? sizes.at[i] : dnn__truncated(length));
        if (length == (float)r->out.dims[axis])
            r->lengths[axis] = (double)r->out.dims[axis];
    }
}

/* Upsample, and Resize before opset 11, have their scales second, and one kind of coordinates. */
static inline dnn_tensor *dnn__onnx_resize_op(dnn__onnx_call *c) {
    static const char *const modes[] = {"nearest", "linear", "cubic", NULL};
    static const char *const coordinates[] = {"half_pixel",
                                              "pytorch_half_pixel",
                                              "half_pixel_symmetric",
                                              "align_corners",
                                              "asymmetric",
                                              "tf_half_pixel_for_nn",
                                              NULL};
    static const char *const roundings[] = {"round_prefer_floor", "round_prefer_ceil", "floor",
                                            "ceil", NULL};
    const bool early = c->onnx->opset < 11;
    dnn_tensor *y = dnn__onnx_in(c, 0);
    dnn__onnx_resize r;
    memset(&r, 0, sizeof r);
    r.mode = dnn__onnx_choice(c, "mode", modes);
    r.coordinates = early ? (size_t)DNN__ONNX_ASYMMETRIC
                          : dnn__onnx_choice(c, "coordinate_transformation_mode", coordinates);
    r.rounding =
        early ? (size_t)DNN__ONNX_ROUND_DOWN : dnn__onnx_choice(c, "nearest_mode", roundings);
    r.cubic_a = (double)dnn__onnx_float(c, "cubic_coeff_a", -0.75F);
    r.excludes_outside = dnn__onnx_int(c, "exclude_outside", 0);
    r.in = r.out = dnn__onnx_shape(c, y);
    if (dnn__onnx_int(c, "antialias", 0))
        return dnn__onnx_unsupported(c, "antialiasing is not supported");
    dnn__onnx_resize_lengths(c, &r, early ? 1 : 2);
    /* ONNX's own tests and ONNX Runtime disagree on whether the last output is then a corner. */
    for (size_t i = 0; r.coordinates == DNN__ONNX_ALIGN_CORNERS && i < r.in.rank; i++)
        if (r.mode != DNN__ONNX_NEAREST && r.lengths[i] != (double)r.out.dims[i])
            return dnn__onnx_unsupported(c,
                                         "with align_corners, each scale must give a whole size");
    dnn_resample_desc desc;
    memset(&desc, 0, sizeof desc);
    desc.format = DNN_CHANNELS_FIRST;
    if (dnn__type_is_float(dnn__onnx_type_of(c, y)) && dnn__onnx_is_resampling(&r, &desc))
        return dnn_graph_resample(c->graph, &desc, y);
    for (size_t i = 0; i < r.in.rank && dnn__onnx_is_well(c); i++)
        if (r.lengths[i] != (double)r.in.dims[i])
            y = dnn__onnx_resize_axis(c, &r, i, y);
    return y;
}

#endif
