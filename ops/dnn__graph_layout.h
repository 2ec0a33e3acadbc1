/* dnn__graph_layout.h: the rewrite that chooses channels last. It is a private part of dnn_graph.h.
 *
 * Offers: dnn__choose_layout.
 *
 * A convolution to channels first becomes one to channels last, and a transpose. Each node that
 * reads a transpose then trades places with it where it can, so transposes sink through the graph,
 * until the next convolution absorbs them or they cancel. A lone convolution is left as it is.
 *
 * MIT licence; see LICENSE. */
#include "dnn__graph_products.h"

#if defined(DNN__GRAPH_IMPLEMENTED) && !defined(DNN__GRAPH_LAYOUT_IMPLEMENTED)
#define DNN__GRAPH_LAYOUT_IMPLEMENTED

/* ---- Orders of axes -------------------------------------------------------------------------- */

/* Axis i of a tensor is axis at[i] of the one beneath it, which it is a transpose of. */
typedef struct dnn__axis_order {
    size_t rank, at[DNN_MAX_RANK];
    bool of_image;
} dnn__axis_order;

static inline dnn__axis_order dnn__order_of_transpose(const dnn_tensor *x) {
    dnn__axis_order order = {x->shape.rank, {0}, x->of_image};
    memcpy(order.at, dnn__order_of(x), sizeof order.at);
    return order;
}

/* Channels first, over channels last. */
static inline dnn__axis_order dnn__image_order(size_t rank) {
    dnn__axis_order order = {rank, {0, rank - 1}, true};
    for (size_t i = 2; i < rank; i++)
        order.at[i] = i - 1;
    return order;
}

static inline bool dnn__is_transposed(const dnn_tensor *x) {
    return x->def.role == DNN__ROLE_TRANSPOSE && !x->constant;
}

/* The transpose that makes the tensor beneath x: of `source`, to `shape`. */
typedef struct dnn__way_beneath {
    dnn_tensor *source;
    dnn_shape padded, shape; /* the former is the source's, with the order's rank */
    size_t at[DNN_MAX_RANK];
} dnn__way_beneath;

/* x may have fewer axes than the order, as in broadcasting. */
static inline dnn__way_beneath dnn__find_way_beneath(dnn_tensor *x, const dnn__axis_order *order) {
    const bool past = dnn__is_transposed(x) && x->shape.rank == order->rank;
    dnn__way_beneath way = {past ? x->inputs[0] : x, {order->rank, {0}}, {order->rank, {0}}, {0}};
    for (size_t i = 0; i < order->rank; i++) {
        way.padded.dims[i] = dnn__dim_from_end(&way.source->shape, order->rank - 1 - i);
        way.shape.dims[order->at[i]] = dnn__dim_from_end(&x->shape, order->rank - 1 - i);
        way.at[order->at[i]] = past ? dnn__order_of(x)[i] : i;
    }
    return way;
}

/* Whether a run would have to move nothing to give the tensor beneath x. */
static inline bool dnn__is_free_beneath(dnn_tensor *x, const dnn__axis_order *order) {
    const dnn__way_beneath way = dnn__find_way_beneath(x, order);
    return x->constant || dnn__moves_nothing(&way.shape, way.at);
}

static inline dnn_tensor *dnn__reshaped(dnn_tensor *x, const dnn_shape *shape) {
    return dnn__same_dims(&x->shape, shape) ? x : dnn_graph_reshape(x->graph, *shape, x);
}

/* Consumers that need the same transpose share it. */
static inline dnn_tensor *dnn__beneath(dnn_tensor *x, const dnn__axis_order *order) {
    const dnn__way_beneath way = dnn__find_way_beneath(x, order);
    if (x->elements == 1 && x->shape.rank < order->rank)
        return x;
    if (dnn__moves_nothing(&way.shape, way.at))
        return dnn__reshaped(way.source, &way.shape);
    dnn_tensor *known = way.source->transposed;
    if (!known || known->shape.rank != order->rank ||
        memcmp(dnn__order_of(known), way.at, sizeof way.at) != 0)
        known = dnn_graph_transpose(x->graph, order->rank, way.at,
                                    dnn__reshaped(way.source, &way.padded));
    return way.source->transposed = known;
}

/* Replaces a node by a transpose of the one that does its work beneath. */
static inline dnn_tensor *dnn__transpose_over(dnn_tensor *node, dnn_tensor *worker,
                                              const dnn__axis_order *order) {
    dnn_tensor *result = dnn_graph_transpose(node->graph, order->rank, order->at, worker);
    node->worker = worker;
    if (result)
        result->of_image = order->of_image;
    return result;
}

/* ---- Operators on images --------------------------------------------------------------------- */

static inline dnn_tensor *dnn__conv_to_channels_last(dnn_tensor *node) {
    const dnn_conv_desc *desc = &((const dnn__conv_node *)node->desc)->desc;
    const dnn__axis_order order = dnn__image_order(node->shape.rank);
    dnn_tensor *x = node->inputs[0];
    const bool changes_x = desc->x_format == DNN_CHANNELS_FIRST && dnn__is_free_beneath(x, &order);
    if (!changes_x && (desc->y_format == DNN_CHANNELS_LAST || !node->layout_matters))
        return NULL;
    x = changes_x ? dnn__beneath(x, &order) : x;
    dnn_tensor *copy = dnn__node_copy(node);
    if (!copy)
        return NULL;
    dnn_conv_desc *changed = &((dnn__conv_node *)copy->desc)->desc;
    changed->x_format = changes_x ? DNN_CHANNELS_LAST : desc->x_format;
    changed->y_format = DNN_CHANNELS_LAST;
    copy = dnn__finish_copy(copy, node, x);
    return desc->y_format == DNN_CHANNELS_LAST ? copy : dnn__transpose_over(node, copy, &order);
}

/* NULL for a node that has no format. */
static inline dnn_format *dnn__format_of(const dnn_tensor *node) {
    switch (node->def.role) {
    case DNN__ROLE_POOL: return &((dnn_pool_desc *)node->desc)->format;
    case DNN__ROLE_RESAMPLE: return &((dnn_resample_desc *)node->desc)->format;
    case DNN__ROLE_LRN: return &((dnn_lrn_desc *)node->desc)->format;
    default: break;
    }
    dnn_norm_desc *norm = (dnn_norm_desc *)node->desc;
    return dnn__is_by_rows(norm) ? NULL : &norm->format;
}

static inline dnn_tensor *dnn__image_to_channels_last(dnn_tensor *node) {
    const dnn_format *format = dnn__format_of(node);
    const dnn__axis_order order = dnn__image_order(node->shape.rank);
    if (!format || *format != DNN_CHANNELS_FIRST || !dnn__is_transposed(node->inputs[0]) ||
        !dnn__is_free_beneath(node->inputs[0], &order))
        return NULL;
    dnn_tensor *x = dnn__beneath(node->inputs[0], &order);
    dnn_tensor *copy = dnn__node_copy(node);
    if (copy)
        *dnn__format_of(copy) = DNN_CHANNELS_LAST;
    return dnn__transpose_over(node, dnn__finish_copy(copy, node, x), &order);
}

/* ---- Sinking a transpose through its consumer ------------------------------------------------ */

static inline int dnn__axis_beneath(const dnn_tensor *node, int axis,
                                    const dnn__axis_order *order) {
    const size_t within = dnn__axis_within(&node->shape, axis);
    return within == DNN__NO_AXIS ? 0 : (int)order->at[within];
}

/* Renumbers the axes that the descriptor of a copy names. */
static inline void dnn__renumber_axes(dnn_tensor *copy, const dnn_tensor *node,
                                      const dnn__axis_order *order) {
    const dnn__node_role role = node->def.role;
    copy->axis = dnn__axis_beneath(node, node->axis, order);
    if (role == DNN__ROLE_QUANTIZE || role == DNN__ROLE_DEQUANTIZE) {
        dnn_reorder_desc *desc = (dnn_reorder_desc *)copy->desc;
        desc->x_scaling.axis = dnn__axis_beneath(node, desc->x_scaling.axis, order);
        desc->y_scaling.axis = dnn__axis_beneath(node, desc->y_scaling.axis, order);
    } else if (role == DNN__ROLE_REDUCE) {
        const uint32_t axes = ((const dnn_reduce_desc *)node->desc)->axes;
        uint32_t beneath = 0;
        for (size_t i = 0; i < order->rank; i++)
            beneath |= (axes >> i & 1) << order->at[i];
        ((dnn_reduce_desc *)copy->desc)->axes = beneath;
    } else if (role == DNN__ROLE_PAD) {
        const dnn_pad_desc *desc = (const dnn_pad_desc *)node->desc;
        for (size_t i = 0; i < order->rank; i++) {
            ((dnn_pad_desc *)copy->desc)->begin[order->at[i]] = desc->begin[i];
            ((dnn_pad_desc *)copy->desc)->end[order->at[i]] = desc->end[i];
        }
    }
}

/* For a node whose other inputs, if it has any, stay as they are. */
static inline dnn_tensor *dnn__sink_through_one(dnn_tensor *node) {
    const dnn__axis_order order = dnn__order_of_transpose(node->inputs[0]);
    dnn_tensor *copy = dnn__node_copy(node);
    if (copy)
        dnn__renumber_axes(copy, node, &order);
    return dnn__transpose_over(node, dnn__finish_copy(copy, node, node->inputs[0]->inputs[0]),
                               &order);
}

/* For a node that lines up all its inputs. To keep an image's layout it transposes the others. */
static inline dnn_tensor *dnn__sink_through_all(dnn_tensor *node) {
    dnn_graph *graph = node->graph;
    const bool is_concat = node->def.role == DNN__ROLE_CONCAT;
    const dnn_tensor *leader = NULL;
    for (size_t i = 0; i < node->input_count && !(leader && leader->of_image); i++) {
        const dnn_tensor *x = node->inputs[i];
        if (dnn__is_transposed(x) &&
            (is_concat ? x->of_image : dnn__same_dims(&x->shape, &node->shape)))
            leader = x;
    }
    if (!leader)
        return NULL;
    const dnn__axis_order order = dnn__order_of_transpose(leader);
    for (size_t i = 0; i < node->input_count && !order.of_image; i++)
        if (!dnn__is_free_beneath(node->inputs[i], &order))
            return NULL;
    dnn_tensor **inputs =
        (dnn_tensor **)dnn__heap_take(graph, &graph->passing, node->input_count * sizeof(void *));
    for (size_t i = 0; inputs && i < node->input_count; i++)
        inputs[i] = dnn__beneath(node->inputs[i], &order);
    dnn_tensor *copy = dnn__node_copy(node);
    if (copy)
        dnn__renumber_axes(copy, node, &order);
    return dnn__transpose_over(node, dnn__node_finish(copy, inputs, node->input_count), &order);
}

/* If strides can give the new shape, the axes beneath it lie in the order of those strides. An axis
 * of 1 goes after the one that it follows. */
static inline dnn_tensor *dnn__sink_through_reshape(dnn_tensor *node) {
    dnn_tensor *x = node->inputs[0];
    const dnn__strided beneath = dnn__dense_source(x->inputs[0]);
    size_t strides[DNN_MAX_RANK] = {0};
    for (size_t i = 0; i < x->shape.rank; i++)
        strides[i] = beneath.strides[dnn__order_of(x)[i]];
    if (!dnn__reshape_strides(&x->shape, &node->shape, strides))
        return NULL;
    dnn__axis_order order = {node->shape.rank, {0}, true};
    dnn_shape shape = {order.rank, {0}};
    for (size_t i = 0; i < order.rank; i++)
        if (node->shape.dims[i] == 1)
            strides[i] = i ? strides[i - 1] : SIZE_MAX;
    for (size_t i = 0; i < order.rank; i++) {
        for (size_t j = 0; j < order.rank; j++)
            order.at[i] += strides[j] > strides[i] || (strides[j] == strides[i] && j < i);
        shape.dims[order.at[i]] = node->shape.dims[i];
    }
    return dnn__transpose_over(node, dnn_graph_reshape(node->graph, shape, x->inputs[0]), &order);
}

/* Two transposes are one, or none. */
static inline dnn_tensor *dnn__merge_transposes(dnn_tensor *node) {
    const dnn_tensor *before = node->inputs[0];
    dnn__axis_order order = {node->shape.rank, {0}, before->of_image};
    for (size_t i = 0; i < order.rank; i++)
        order.at[i] = dnn__order_of(before)[dnn__order_of(node)[i]];
    if (dnn__moves_nothing(&node->shape, order.at))
        return dnn_graph_reshape(node->graph, node->shape, before->inputs[0]);
    dnn_tensor *merged = dnn__transpose_over(node, before->inputs[0], &order);
    return node->worker = merged;
}

/* The node that replaces this one, or NULL. */
static inline dnn_tensor *dnn__choose_layout(dnn_tensor *node) {
    const dnn_tensor *x = node->inputs[0];
    const bool transposed = dnn__is_transposed(x);
    const bool of_image = transposed && x->of_image;
    switch (node->def.role) {
    case DNN__ROLE_CONV: return dnn__conv_to_channels_last(node);
    case DNN__ROLE_POOL:
    case DNN__ROLE_RESAMPLE:
    case DNN__ROLE_LRN:
    case DNN__ROLE_NORM: return dnn__image_to_channels_last(node);
    case DNN__ROLE_BINARY:
    case DNN__ROLE_SELECT:
    case DNN__ROLE_CONCAT: return dnn__sink_through_all(node);
    case DNN__ROLE_ELTWISE:
    case DNN__ROLE_CAST:
    case DNN__ROLE_QUANTIZE:
    case DNN__ROLE_DEQUANTIZE: return transposed ? dnn__sink_through_one(node) : NULL;
    case DNN__ROLE_VIEW:
        return of_image && !((const dnn__view_node *)node->desc)->expands
                   ? dnn__sink_through_one(node)
                   : NULL;
    case DNN__ROLE_GATHER:
        return of_image && node->inputs[1]->shape.rank == 1 ? dnn__sink_through_one(node) : NULL;
    case DNN__ROLE_PAD:
    case DNN__ROLE_REDUCE:
    case DNN__ROLE_SOFTMAX: return of_image ? dnn__sink_through_one(node) : NULL;
    case DNN__ROLE_RESHAPE: return of_image ? dnn__sink_through_reshape(node) : NULL;
    case DNN__ROLE_TRANSPOSE: return transposed ? dnn__merge_transposes(node) : NULL;
    default: return NULL;
    }
}

#endif
