/* dnn__onnx_axes.h: the operators that reduce, rank and normalise along axes. It is a private part
 * of dnn_onnx.h.
 *
 * Offers: DNN__ONNX_L1, DNN__ONNX_L2, DNN__ONNX_SUM_SQUARE, DNN__ONNX_LOG_SUM,
 * DNN__ONNX_LOG_SUM_EXP, dnn__onnx_reduced, dnn__onnx_without_axes, dnn__onnx_reduce,
 * dnn__onnx_argmax, dnn__onnx_top_k, dnn__onnx_cumsum, DNN__ONNX_SOFTMAX, DNN__ONNX_LOG_SOFTMAX,
 * DNN__ONNX_HARDMAX, dnn__onnx_joined_from, dnn__onnx_softmax, dnn__onnx_layer_norm,
 * dnn__onnx_group_norm, dnn__onnx_batch_norm, dnn__onnx_lp_norm, dnn__onnx_mean_variance_norm,
 * dnn__onnx_lrn.
 *
 * MIT licence; see LICENSE. */
#include "dnn__onnx_call.h"

#if defined(DNN__ONNX_IMPLEMENTED) && !defined(DNN__ONNX_AXES_IMPLEMENTED)
#define DNN__ONNX_AXES_IMPLEMENTED

/* ---- Reductions ------------------------------------------------------------------------------ */

/* These follow the values of dnn_reduce_op that ONNX has too. */
enum {
    DNN__ONNX_L1 = DNN_REDUCE_PRODUCT + 1,
    DNN__ONNX_L2,
    DNN__ONNX_SUM_SQUARE,
    DNN__ONNX_LOG_SUM,
    DNN__ONNX_LOG_SUM_EXP
};

/* Along no axes, it is x. */
static inline dnn_tensor *dnn__onnx_reduced(const dnn__onnx_call *c, dnn_reduce_op op,
                                            uint32_t axes, dnn_tensor *x) {
    dnn_reduce_desc desc;
    memset(&desc, 0, sizeof desc);
    desc.op = op;
    desc.axes = axes;
    return axes ? dnn_graph_reduce(c->graph, &desc, x) : x;
}

static inline dnn_shape dnn__onnx_without_axes(const dnn_shape *shape, uint32_t axes) {
    dnn_shape rest = {0, {0}};
    for (size_t i = 0; i < shape->rank; i++)
        if (!(axes >> i & 1))
            rest.dims[rest.rank++] = shape->dims[i];
    return rest;
}

/* The greatest value is taken out first. It is held finite, so that infinities do not cancel. */
static inline dnn_tensor *dnn__onnx_log_sum_exp(const dnn__onnx_call *c, uint32_t axes,
                                                dnn_tensor *x) {
    const dnn_type type = dnn__onnx_type_of(c, x);
    x = dnn_graph_convert(c->graph, DNN_F32, x);
    dnn_tensor *top = dnn__onnx_map(c, dnn_post_clamp(-FLT_MAX, FLT_MAX),
                                    dnn__onnx_reduced(c, DNN_REDUCE_MAX, axes, x));
    dnn_tensor *terms = dnn__onnx_map(c, dnn_post_exp(), dnn__onnx_op(c, DNN_BINARY_SUB, x, top));
    dnn_tensor *y =
        dnn__onnx_map(c, dnn_post_log(), dnn__onnx_reduced(c, DNN_REDUCE_SUM, axes, terms));
    return dnn_graph_convert(c->graph, type, dnn__onnx_op(c, DNN_BINARY_ADD, y, top));
}

static inline dnn_tensor *dnn__onnx_any_reduction(const dnn__onnx_call *c, int kind, uint32_t axes,
                                                  dnn_tensor *x) {
    switch (kind) {
    case DNN__ONNX_L1:
        return dnn__onnx_reduced(c, DNN_REDUCE_SUM, axes,
                                 dnn__onnx_op_number(c, DNN_BINARY_PRELU, x, -1));
    case DNN__ONNX_L2:
        return axes ? dnn__onnx_reduced(c, DNN_REDUCE_NORM, axes, x)
                    : dnn__onnx_map(c, dnn_post_abs(), x);
    case DNN__ONNX_SUM_SQUARE:
        return dnn__onnx_reduced(c, DNN_REDUCE_SUM, axes, dnn__onnx_op(c, DNN_BINARY_MUL, x, x));
    case DNN__ONNX_LOG_SUM:
        return dnn__onnx_map(c, dnn_post_log(), dnn__onnx_reduced(c, DNN_REDUCE_SUM, axes, x));
    case DNN__ONNX_LOG_SUM_EXP: return dnn__onnx_log_sum_exp(c, axes, x);
    default: return dnn__onnx_reduced(c, (dnn_reduce_op)kind, axes, x);
    }
}

static inline dnn_tensor *dnn__onnx_reduce(dnn__onnx_call *c) {
    const dnn__onnx_list list = dnn__onnx_list_in(c, 1, "axes");
    const dnn_shape shape = dnn__onnx_shape(c, dnn__onnx_in(c, 0));
    uint32_t axes = dnn__onnx_axes(c, &list, shape.rank);
    if (!axes && !dnn__onnx_int(c, "noop_with_empty_axes", 0))
        axes = (1U << shape.rank) - 1;
    dnn_tensor *y = dnn__onnx_any_reduction(c, c->node->op->variant, axes, dnn__onnx_in(c, 0));
    return dnn__onnx_int(c, "keepdims", 1)
               ? y
               : dnn__onnx_reshaped(c, dnn__onnx_without_axes(&shape, axes), y);
}

/* The variant is 1 for ArgMin. Integers are ranked, which takes the first of equals, so for the
 * last they are ranked from the end. */
static inline dnn_tensor *dnn__onnx_argmax(dnn__onnx_call *c) {
    dnn_tensor *x = dnn__onnx_in(c, 0);
    dnn_shape shape = dnn__onnx_shape(c, x);
    const size_t axis = dnn__onnx_own_axis(c, 0);
    const size_t length = shape.dims[axis];
    const dnn_argmax_desc desc = {shape, c->node->op->variant != 0,
                                  dnn__onnx_int(c, "select_last_index", 0) != 0, DNN_TYPE_DEFAULT};
    const dnn_top_k_desc best = {1, desc.smallest};
    dnn_tensor *y;
    if (dnn__type_is_float(dnn__onnx_type_of(c, x))) {
        y = dnn_graph_convert(c->graph, DNN_S64, dnn_graph_argmax(c->graph, &desc, (int)axis, x));
    } else if (desc.last) {
        y = dnn_graph_top_k(c->graph, &best, (int)axis,
                            dnn_graph_slice(c->graph, (int)axis, length - 1, length, -1, x));
        y = dnn__onnx_op(c, DNN_BINARY_SUB, dnn__onnx_steps(c, 1, (int64_t)length - 1, 0), y);
    } else {
        y = dnn_graph_top_k(c->graph, &best, (int)axis, x);
    }
    shape.dims[axis] = 1;
    return dnn__onnx_reshaped(
        c, dnn__onnx_int(c, "keepdims", 1) ? shape : dnn__onnx_without_axes(&shape, 1U << axis), y);
}

static inline dnn_tensor *dnn__onnx_top_k(dnn__onnx_call *c) {
    const int64_t k =
        dnn__onnx_in(c, 1) ? dnn__onnx_list_in(c, 1, NULL).at[0] : dnn__onnx_int(c, "k", -1);
    const dnn_top_k_desc desc = {dnn__onnx_size(c, k), !dnn__onnx_int(c, "largest", 1)};
    const int axis = (int)dnn__onnx_own_axis(c, -1);
    dnn_tensor *indices = dnn_graph_top_k(c->graph, &desc, axis, dnn__onnx_in(c, 0));
    dnn__onnx_out(c, 1, indices);
    return dnn_graph_gather_elements(c->graph, axis, dnn__onnx_in(c, 0), indices);
}

static inline dnn_tensor *dnn__onnx_cumsum(dnn__onnx_call *c) {
    const dnn_cumsum_desc desc = {dnn__onnx_int(c, "exclusive", 0) != 0,
                                  dnn__onnx_int(c, "reverse", 0) != 0};
    const int64_t axis = dnn__onnx_list_in(c, 1, NULL).at[0];
    dnn_tensor *x = dnn__onnx_in(c, 0);
    return dnn_graph_cumsum(c->graph, &desc,
                            (int)dnn__onnx_axis(c, axis, dnn__onnx_shape(c, x).rank), x);
}

/* ---- Softmax --------------------------------------------------------------------------------- */

enum { DNN__ONNX_SOFTMAX, DNN__ONNX_LOG_SOFTMAX, DNN__ONNX_HARDMAX };

/* The axes from this one on become one. */
static inline dnn_tensor *dnn__onnx_joined_from(const dnn__onnx_call *c, size_t axis,
                                                dnn_tensor *x) {
    dnn_shape shape = dnn__onnx_shape(c, x);
    shape.dims[axis] = dnn__dims_product(shape.dims, axis, shape.rank);
    shape.rank = axis + 1;
    return dnn__onnx_reshaped(c, shape, x);
}

static inline dnn_tensor *dnn__onnx_hardmax(const dnn__onnx_call *c, size_t axis, dnn_tensor *x) {
    const dnn_top_k_desc best = {1, false};
    const dnn_tensor_info info = dnn__onnx_info(c, x);
    dnn_tensor *places =
        dnn__onnx_along(c, dnn__onnx_steps(c, info.shape.dims[axis], 0, 1), axis, info.shape.rank);
    dnn_tensor *hits =
        dnn__onnx_op(c, DNN_BINARY_EQUAL, dnn_graph_top_k(c->graph, &best, (int)axis, x), places);
    return dnn_graph_convert(c->graph, info.type, hits);
}

/* Before opset 13 these work on all the axes from `axis` on, which is then 1 by default. */
static inline dnn_tensor *dnn__onnx_softmax(dnn__onnx_call *c) {
    const bool joins = c->onnx->opset < 13;
    const size_t axis = dnn__onnx_own_axis(c, joins ? 1 : -1);
    dnn_tensor *x = dnn__onnx_in(c, 0);
    dnn_tensor *y = joins ? dnn__onnx_joined_from(c, axis, x) : x;
    dnn_softmax_desc desc;
    memset(&desc, 0, sizeof desc);
    desc.log = c->node->op->variant == DNN__ONNX_LOG_SOFTMAX;
    y = c->node->op->variant == DNN__ONNX_HARDMAX
            ? dnn__onnx_hardmax(c, axis, y)
            : dnn_graph_softmax(c->graph, &desc, (int)axis, y);
    return dnn__onnx_reshaped(c, dnn__onnx_shape(c, x), y);
}

/* ---- Norms. The graph takes the scale and bias that follow one into it ----------------------- */

static inline dnn_norm_desc dnn__onnx_norm_desc(const dnn__onnx_call *c, dnn_norm_kind kind) {
    dnn_norm_desc desc;
    memset(&desc, 0, sizeof desc);
    desc.kind = kind;
    desc.format = DNN_CHANNELS_FIRST;
    desc.epsilon = dnn__onnx_float(c, "epsilon", 1e-5F);
    if (dnn__is_zero_float(desc.epsilon)) /* which would mean the default */
        desc.epsilon = FLT_MIN;
    return desc;
}

static inline dnn_tensor *dnn__onnx_affine(const dnn__onnx_call *c, dnn_tensor *x,
                                           dnn_tensor *scale, dnn_tensor *bias) {
    dnn_tensor *y = dnn__onnx_op(c, DNN_BINARY_MUL, x, scale);
    y = bias ? dnn__onnx_op(c, DNN_BINARY_ADD, y, bias) : y;
    return dnn_graph_convert(c->graph, dnn__onnx_type_of(c, x), y);
}

/* Input i, which has a value for each channel of the first. */
static inline dnn_tensor *dnn__onnx_by_channel(const dnn__onnx_call *c, size_t i) {
    return dnn__onnx_along(c, dnn__onnx_in(c, i), 1, dnn__onnx_shape(c, dnn__onnx_in(c, 0)).rank);
}

/* The variant is the kind: layer or RMS. */
static inline dnn_tensor *dnn__onnx_layer_norm(dnn__onnx_call *c) {
    const dnn_norm_desc desc = dnn__onnx_norm_desc(c, (dnn_norm_kind)c->node->op->variant);
    const size_t axis = dnn__onnx_own_axis(c, -1);
    dnn_tensor *x = dnn__onnx_in(c, 0);
    const dnn_shape shape = dnn__onnx_shape(c, x);
    if (desc.kind == DNN_NORM_LAYER && (dnn__onnx_wants(c, 1) || dnn__onnx_wants(c, 2))) {
        const uint32_t axes = (1U << shape.rank) - (1U << axis);
        dnn_tensor *wide = dnn_graph_convert(c->graph, DNN_F32, x);
        dnn_tensor *mean = dnn__onnx_reduced(c, DNN_REDUCE_MEAN, axes, wide);
        dnn_tensor *squares =
            dnn__onnx_map(c, dnn_post_square(), dnn__onnx_op(c, DNN_BINARY_SUB, wide, mean));
        dnn_tensor *variance = dnn__onnx_op_number(
            c, DNN_BINARY_ADD, dnn__onnx_reduced(c, DNN_REDUCE_MEAN, axes, squares), desc.epsilon);
        dnn__onnx_out(c, 1, mean);
        dnn__onnx_out(
            c, 2,
            dnn__onnx_map(c, dnn_post_pow(1, -1), dnn__onnx_map(c, dnn_post_sqrt(), variance)));
    }
    dnn_tensor *y = dnn__onnx_reshaped(
        c, shape, dnn_graph_norm(c->graph, &desc, dnn__onnx_joined_from(c, axis, x)));
    return dnn__onnx_affine(c, y, dnn__onnx_in(c, 1), dnn__onnx_in(c, 2));
}

/* The variant is the kind: instance or group. Opset 18 has a scale and a bias for each group. */
static inline dnn_tensor *dnn__onnx_group_norm(dnn__onnx_call *c) {
    dnn_norm_desc desc = dnn__onnx_norm_desc(c, (dnn_norm_kind)c->node->op->variant);
    const dnn_shape shape = dnn__onnx_shape(c, dnn__onnx_in(c, 0));
    desc.groups = dnn__onnx_size(c, dnn__onnx_int(c, "num_groups", 0));
    dnn_tensor *y = dnn_graph_norm(c->graph, &desc, dnn__onnx_in(c, 0));
    dnn_tensor *affine[2];
    for (size_t i = 0; i < 2; i++) {
        affine[i] = dnn__onnx_in(c, 1 + i);
        if (desc.groups && dnn__onnx_count(c, affine[i]) == desc.groups) {
            const dnn_shape repeated = {2, {desc.groups, shape.dims[1] / desc.groups}};
            affine[i] = dnn_graph_expand(c->graph, repeated, dnn__onnx_along(c, affine[i], 0, 2));
        }
        affine[i] = dnn__onnx_along(c, affine[i], 1, shape.rank);
    }
    return dnn__onnx_affine(c, y, affine[0], affine[1]);
}

/* Constant statistics make a node that the graph can fold into weights. */
static inline dnn_tensor *dnn__onnx_batch_norm(dnn__onnx_call *c) {
    dnn_norm_desc desc = dnn__onnx_norm_desc(c, DNN_NORM_BATCH);
    const float **const arrays[] = {&desc.gamma, &desc.beta, &desc.mean, &desc.variance};
    dnn_tensor *x = dnn__onnx_in(c, 0);
    const dnn_shape shape = dnn__onnx_shape(c, x);
    bool constant = shape.rank > 1;
    if (dnn__onnx_int(c, "training_mode", 0) || !dnn__onnx_int(c, "spatial", 1))
        return dnn__onnx_unsupported(
            c, "training mode, and statistics for each pixel, are not supported");
    for (size_t i = 0; i < 4; i++) {
        dnn_tensor *array = dnn__onnx_in(c, 1 + i);
        constant = constant && dnn__onnx_info(c, array).constant &&
                   dnn__onnx_count(c, array) == shape.dims[1];
        if (constant)
            *arrays[i] = (const float *)dnn_graph_value(
                c->graph, dnn_graph_convert(c->graph, DNN_F32, array));
    }
    if (constant)
        return dnn_graph_norm(c->graph, &desc, x);
    dnn_tensor *deviation = dnn__onnx_map(
        c, dnn_post_sqrt(),
        dnn__onnx_op_number(c, DNN_BINARY_ADD, dnn__onnx_by_channel(c, 4), desc.epsilon));
    dnn_tensor *y =
        dnn__onnx_op(c, DNN_BINARY_DIV,
                     dnn__onnx_op(c, DNN_BINARY_SUB, x, dnn__onnx_by_channel(c, 3)), deviation);
    y = dnn__onnx_affine(c, y, dnn__onnx_by_channel(c, 1), dnn__onnx_by_channel(c, 2));
    return dnn_graph_convert(c->graph, dnn__onnx_type_of(c, x), y);
}

/* A line of zeros stays so. */
static inline dnn_tensor *dnn__onnx_lp_norm(dnn__onnx_call *c) {
    const int64_t p = dnn__onnx_int(c, "p", 2);
    dnn_tensor *x = dnn__onnx_in(c, 0);
    if (p != 1 && p != 2)
        return dnn__onnx_invalid(c, "p is neither 1 nor 2");
    dnn_tensor *norm = dnn__onnx_any_reduction(c, p == 1 ? DNN__ONNX_L1 : DNN__ONNX_L2,
                                               1U << dnn__onnx_own_axis(c, -1), x);
    return dnn__onnx_op(c, DNN_BINARY_DIV, x,
                        dnn_graph_select(c->graph, norm, norm, dnn__onnx_number(c, 1, x)));
}

static inline dnn_tensor *dnn__onnx_mean_variance_norm(dnn__onnx_call *c) {
    const dnn__onnx_list usual = {true, 3, {0, 2, 3}};
    const dnn__onnx_list list = dnn__onnx_ints(c, "axes");
    dnn_tensor *x = dnn__onnx_in(c, 0);
    const uint32_t axes =
        dnn__onnx_axes(c, list.given ? &list : &usual, dnn__onnx_shape(c, x).rank);
    dnn_tensor *centred =
        dnn__onnx_op(c, DNN_BINARY_SUB, x, dnn__onnx_reduced(c, DNN_REDUCE_MEAN, axes, x));
    dnn_tensor *variance =
        dnn__onnx_reduced(c, DNN_REDUCE_MEAN, axes, dnn__onnx_map(c, dnn_post_square(), centred));
    return dnn__onnx_op(
        c, DNN_BINARY_DIV, centred,
        dnn__onnx_op_number(c, DNN_BINARY_ADD, dnn__onnx_map(c, dnn_post_sqrt(), variance), 1e-9F));
}

/* A window of an even size reaches further ahead in ONNX, and further back in dnn_lrn. */
static inline dnn_tensor *dnn__onnx_lrn(dnn__onnx_call *c) {
    dnn_lrn_desc desc;
    memset(&desc, 0, sizeof desc);
    desc.size = dnn__onnx_size(c, dnn__onnx_int(c, "size", 0));
    desc.format = DNN_CHANNELS_FIRST;
    desc.alpha = dnn__onnx_float(c, "alpha", 1e-4F);
    desc.beta = dnn__onnx_float(c, "beta", 0.75F);
    desc.k = dnn__onnx_float(c, "bias", 1);
    if (desc.size % 2 == 0 || dnn__is_zero_float(desc.k))
        return dnn__onnx_unsupported(c, "an even size, and a bias of 0, are not supported");
    return dnn_graph_lrn(c->graph, &desc, dnn__onnx_in(c, 0));
}

#endif
