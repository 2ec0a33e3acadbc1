/* dnn__graph_moves.h: the nodes that hold, move or convert data and compute nothing. It is a
 * private part of dnn_graph.h.
 *
 * Offers: dnn__add_output, dnn__order_of, dnn__moves_nothing, dnn__scale_at, dnn__is_per_tensor,
 * dnn__byte_scaling, dnn__add_dequantize.
 *
 * MIT licence; see LICENSE. */
#include "dnn__graph_tails.h"

#if defined(DNN__GRAPH_IMPLEMENTED) && !defined(DNN__GRAPH_MOVES_IMPLEMENTED)
#define DNN__GRAPH_MOVES_IMPLEMENTED

/* ---- Inputs, constants and placeholders ------------------------------------------------------ */

static inline dnn_tensor *dnn__add_leaf(dnn_graph *graph, const dnn__node_def *def,
                                        const char *kind, dnn_type type, const dnn_shape *shape) {
    dnn_tensor *node = dnn__node_begin(graph, def, kind, 0);
    if (node) {
        node->type = type ? type : DNN_F32;
        node->shape = *shape;
    }
    return dnn__node_finish(node, NULL, 0);
}

static inline dnn_tensor *dnn__add_port(dnn_tensor *node) {
    if (!node)
        return NULL;
    dnn_graph *graph = node->graph;
    node->port = node->def.role == DNN__ROLE_INPUT ? graph->input_count++ : graph->output_count++;
    node->next_port = graph->ports;
    return graph->ports = node;
}

DNN__API dnn_tensor *dnn_graph_input(dnn_graph *graph, dnn_type type, dnn_shape shape) {
    dnn__node_def def = dnn__define_node(NULL, NULL);
    def.role = DNN__ROLE_INPUT;
    dnn_tensor *node = dnn__add_port(dnn__add_leaf(graph, &def, "input", type, &shape));
    if (!node || !graph->given || !node->elements)
        return node;
    node->data = node->port < graph->given_count ? graph->given[node->port].data : NULL;
    if (!node->data)
        dnn__node_fails(node, DNN_ERR_GRAPH_UNBOUND, "its data is NULL");
    else if (!dnn__same_dims(&node->shape, &graph->given[node->port].shape) ||
             node->type != dnn__or_default(graph->given[node->port].type, DNN_F32))
        dnn__node_misfit(node, "the array that was given has another shape or type");
    return node;
}

static inline dnn_tensor *dnn__add_constant(dnn_graph *graph, dnn_type type, const dnn_shape *shape,
                                            const void *data) {
    const dnn__node_def def = dnn__define_node(NULL, NULL);
    dnn_tensor *node = dnn__add_leaf(graph, &def, "constant", type, shape);
    if (node && node->elements && !data)
        dnn__node_fails(node, DNN_ERR_GRAPH_UNBOUND, "its data is NULL");
    return node;
}

DNN__API dnn_tensor *dnn_graph_constant(dnn_graph *graph, dnn_type type, dnn_shape shape,
                                        const void *data) {
    dnn_tensor *node = dnn__add_constant(graph, type, &shape, data);
    if (!node || !node->elements || graph->status != DNN_OK)
        return node;
    if ((uintptr_t)data % dnn__element_bytes(node->type))
        node->unaligned = data;
    else
        node->data = data;
    if (graph->model) {
        node->kept = node->data != NULL;
        dnn__fingerprint_constant(node, data);
    }
    return node;
}

DNN__API dnn_tensor *dnn_graph_literal(dnn_graph *graph, dnn_type type, dnn_shape shape,
                                       const void *data) {
    dnn_tensor *node = dnn__add_constant(graph, type, &shape, data);
    if (!node || !node->elements || !data || graph->status != DNN_OK)
        return node;
    void *copy = dnn__heap_take(graph, &graph->lasting, dnn__bytes_of(node));
    node->data = copy ? memcpy(copy, data, dnn__bytes_of(node)) : NULL;
    node->kept = true;
    return node;
}

DNN__API dnn_tensor *dnn_graph_placeholder(dnn_graph *graph) {
    dnn__node_def def = dnn__define_node(NULL, NULL);
    def.role = DNN__ROLE_PLACEHOLDER;
    return dnn__node_begin(graph, &def, "placeholder", 0);
}

DNN__API void dnn_graph_bind(dnn_graph *graph, dnn_tensor *placeholder, dnn_tensor *x) {
    if (!dnn__graph_is_open(graph))
        return;
    if (!placeholder || placeholder->graph != graph)
        dnn__graph_note(graph, NULL, DNN_ERR_GRAPH_TENSOR);
    else if (placeholder->def.role != DNN__ROLE_PLACEHOLDER || placeholder->source_count)
        dnn__node_fails(placeholder, DNN_ERR_GRAPH_TENSOR, "it is not an unbound placeholder");
    else
        dnn__node_connect(placeholder, &x, 1);
}

/* ---- Concat; and outputs and reshapes, which if they copy are concats of one ----------------- */

static inline dnn_status dnn__concat_node_run(const dnn__node_call *call) {
    const dnn_tensor *node = call->step->node;
    if (!call->io)
        return DNN_OK;
    const size_t axis = (size_t)node->axis;
    const size_t outer = dnn__dims_product(node->shape.dims, 0, axis);
    const size_t inner = dnn__dims_product(node->shape.dims, axis + 1, node->shape.rank);
    const size_t y_strides[] = {call->step->ldy ? call->step->ldy * inner : node->elements / outer,
                                1};
    char *y = (char *)call->y;
    for (size_t i = 0; i < node->input_count; i++) {
        const dnn_tensor *x = node->inputs[i];
        const dnn_shape rows = {2, {outer, x->elements / outer}};
        const size_t x_strides[] = {rows.dims[1], 1};
        if (x->elements && x->storage->home.placed_by != &node->inputs[i])
            DNN__TRY(dnn__copy_elements(call->ctx, node->type, &rows,
                                        dnn__tensor_address(call->io, x), x_strides, y, y_strides));
        y += dnn__bytes_of(x) / outer;
    }
    return DNN_OK;
}

static inline dnn_status dnn__concat_node_infer(dnn_tensor *node) {
    if (!node->input_count)
        return dnn__node_misfit(node, "it has no inputs");
    const size_t axis = dnn__axis_within(&node->shape, node->axis);
    if (axis == DNN__NO_AXIS)
        return DNN_ERR_AXIS;
    size_t length = 0;
    for (size_t i = 0; i < node->input_count; i++) {
        const dnn_tensor *x = node->inputs[i];
        node->shape.dims[axis] = x->shape.dims[axis];
        if (x->type != node->type || !dnn__same_dims(&x->shape, &node->shape))
            return dnn__node_misfit(node, "its inputs differ in type, or along another axis");
        length = dnn__size_add(length, x->shape.dims[axis]);
    }
    node->shape.dims[axis] = length;
    node->axis = (int)axis;
    return DNN_OK;
}

static inline dnn_status dnn__concat_node_start(dnn__graph_step *step) {
    step->y_axis = (size_t)step->node->axis;
    return DNN_OK;
}

DNN__API dnn_tensor *dnn_graph_concat(dnn_graph *graph, int axis, size_t count,
                                      dnn_tensor *const *x) {
    dnn__node_def def = dnn__define_node(dnn__concat_node_infer, dnn__concat_node_run);
    def.role = DNN__ROLE_CONCAT;
    def.start = dnn__concat_node_start;
    dnn_tensor *node = dnn__node_begin(graph, &def, "concat", 0);
    if (node)
        node->axis = axis;
    return dnn__node_finish(node, x, count);
}

static inline dnn_tensor *dnn__add_output(dnn_graph *graph, dnn_tensor *x) {
    dnn__node_def def = dnn__define_node(NULL, dnn__concat_node_run);
    def.role = DNN__ROLE_OUTPUT;
    return dnn__node_add(graph, &def, "output", NULL, 0, 0, x);
}

DNN__API void dnn_graph_output(dnn_graph *graph, dnn_tensor *x) {
    dnn__add_port(dnn__add_output(graph, x));
}

static inline dnn_status dnn__reshape_node_infer(dnn_tensor *node) {
    const size_t elements = node->inputs[0]->elements;
    node->shape = *(const dnn_shape *)node->desc;
    if (node->shape.rank > DNN_MAX_RANK)
        return DNN_ERR_RANK;
    size_t known = 1;
    size_t *open = NULL;
    for (size_t i = 0; i < node->shape.rank; i++) {
        if (node->shape.dims[i] == DNN_GRAPH_INFER && !open)
            open = &node->shape.dims[i];
        else
            known = dnn__size_mul(known, node->shape.dims[i]);
    }
    if (open ? !known || elements % known : known != elements)
        return dnn__node_misfit(node, "the new shape does not hold the same number of elements");
    if (open)
        *open = elements / known;
    return DNN_OK;
}

/* As the end of its producer's step, it lets the tail go on. Otherwise it is only a view. */
static inline bool dnn__reshape_node_join(dnn_tensor *node) {
    const dnn_tensor *x = node->inputs[0];
    if (x->step && x->uses == 1) {
        x->step->result = node;
        node->step = x->step;
    } else {
        node->storage = x->storage;
        node->storage_offset = x->storage_offset;
    }
    return true;
}

static inline dnn__node_def dnn__reshape_node_def(void) {
    dnn__node_def def = dnn__define_node(dnn__reshape_node_infer, dnn__concat_node_run);
    def.role = DNN__ROLE_RESHAPE;
    def.join = dnn__reshape_node_join;
    return def;
}

DNN__API dnn_tensor *dnn_graph_reshape(dnn_graph *graph, dnn_shape shape, dnn_tensor *x) {
    const dnn__node_def def = dnn__reshape_node_def();
    return dnn__node_add(graph, &def, "reshape", &shape, sizeof shape, 0, x);
}

/* ---- Transpose and shuffle ------------------------------------------------------------------- */

static inline dnn_status dnn__reorder_node_run(const dnn__node_call *call) {
    return dnn_reorder(call->ctx, (const dnn_reorder_desc *)call->step->node->desc, call->x[0],
                       call->y);
}

static inline size_t *dnn__order_of(const dnn_tensor *transpose) {
    return ((dnn_reorder_desc *)transpose->desc)->order;
}

static inline dnn_status dnn__transpose_node_run(const dnn__node_call *call) {
    const dnn_tensor *node = call->step->node;
    const dnn_reorder_desc *desc = (const dnn_reorder_desc *)node->desc;
    size_t dense[DNN_MAX_RANK];
    size_t x_strides[DNN_MAX_RANK];
    size_t y_strides[DNN_MAX_RANK];
    if (!call->io)
        return DNN_OK;
    dnn__stretched_strides(&desc->shape, node->shape.rank, dense);
    dnn__stretched_strides(&node->shape, node->shape.rank, y_strides);
    for (size_t i = 0; i < node->shape.rank; i++)
        x_strides[i] = dense[desc->order[i]];
    return dnn__copy_elements(call->ctx, node->type, &node->shape, call->x[0], x_strides, call->y,
                              y_strides);
}

/* Whether a transpose whose result has this shape would leave every element where it is. */
static inline bool dnn__moves_nothing(const dnn_shape *result, const size_t *order) {
    size_t last = 0;
    for (size_t i = 0; i < result->rank; i++) {
        if (result->dims[i] > 1 && order[i] < last)
            return false;
        last = result->dims[i] > 1 ? order[i] : last;
    }
    return true;
}

static inline dnn_status dnn__transpose_node_infer(dnn_tensor *node) {
    dnn_reorder_desc *desc = (dnn_reorder_desc *)node->desc;
    if (desc->shape.rank != node->shape.rank)
        return dnn__node_fails(node, DNN_ERR_ORDER, "order is NULL, or not of the rank of x");
    desc->shape = node->shape;
    unsigned seen = 0;
    for (size_t i = 0; i < desc->shape.rank; i++) {
        if (desc->order[i] >= desc->shape.rank || seen >> desc->order[i] & 1)
            return dnn__node_fails(node, DNN_ERR_ORDER, "order does not name each axis once");
        seen |= 1U << desc->order[i];
        node->shape.dims[i] = desc->shape.dims[desc->order[i]];
    }
    return DNN_OK;
}

/* Two transposes are one, and one that moves only axes of 1 is a reshape. */
static inline void dnn__transpose_node_rewrite(dnn_tensor *node) {
    dnn_reorder_desc *desc = (dnn_reorder_desc *)node->desc;
    const dnn_tensor *before = node->inputs[0];
    if (before->def.role == DNN__ROLE_TRANSPOSE) {
        for (size_t i = 0; i < node->shape.rank; i++)
            desc->order[i] = dnn__order_of(before)[desc->order[i]];
        node->inputs[0] = before->inputs[0];
        desc->shape = before->inputs[0]->shape;
    }
    if (dnn__moves_nothing(&node->shape, desc->order))
        node->def = dnn__reshape_node_def();
}

/* A convolution can write either format, and its post-ops count alike in both. */
static inline bool dnn__transpose_node_join(dnn_tensor *node) {
    const dnn_tensor *x = node->inputs[0];
    dnn__graph_step *step = x->step;
    const size_t rank = node->shape.rank;
    if (!step || x->uses != 1 || step->node->def.role != DNN__ROLE_CONV || step->channels_first ||
        !dnn__same_dims(&x->shape, &step->node->shape))
        return false;
    for (size_t i = 1; i < rank; i++)
        if (dnn__order_of(node)[i] != (i == 1 ? rank - 1 : i - 1))
            return false;
    step->channels_first = true;
    step->y_axis = 1;
    step->layout = node;
    step->result = node;
    node->step = step;
    return true;
}

DNN__API dnn_tensor *dnn_graph_transpose(dnn_graph *graph, size_t rank, const size_t *order,
                                         dnn_tensor *x) {
    dnn__node_def def = dnn__define_node(dnn__transpose_node_infer, dnn__transpose_node_run);
    def.role = DNN__ROLE_TRANSPOSE;
    def.rewrite = dnn__transpose_node_rewrite;
    def.join = dnn__transpose_node_join;
    dnn_reorder_desc desc;
    memset(&desc, 0, sizeof desc);
    desc.shape.rank = order || !rank ? rank : SIZE_MAX;
    for (size_t i = 0; order && i < rank && i < DNN_MAX_RANK; i++)
        desc.order[i] = order[i];
    return dnn__node_add(graph, &def, "transpose", &desc, sizeof desc, 0, x);
}

static inline dnn_status dnn__shuffle_node_infer(dnn_tensor *node) {
    dnn_shuffle_desc *desc = (dnn_shuffle_desc *)node->desc;
    desc->shape = node->shape;
    desc->type = node->type;
    return DNN_OK;
}

static inline dnn_status dnn__shuffle_node_run(const dnn__node_call *call) {
    const dnn_tensor *node = call->step->node;
    return dnn_shuffle(call->ctx, (const dnn_shuffle_desc *)node->desc, node->axis, call->x[0],
                       call->y);
}

DNN__API dnn_tensor *dnn_graph_shuffle(dnn_graph *graph, const dnn_shuffle_desc *desc, int axis,
                                       dnn_tensor *x) {
    const dnn__node_def def = dnn__define_node(dnn__shuffle_node_infer, dnn__shuffle_node_run);
    return dnn__node_add(graph, &def, "shuffle", desc, sizeof *desc, axis, x);
}

/* ---- Cast, quantise and dequantise ----------------------------------------------------------- */

static inline float dnn__scale_at(const dnn_scaling *scaling, size_t index) {
    if (scaling->scales)
        return scaling->scales[index];
    return dnn__float_or(scaling->scale, 1);
}

static inline bool dnn__is_per_tensor(const dnn_scaling *scaling) {
    return !scaling->scales && !scaling->zero_points;
}

/* NULL unless x is dequantised from 8 bits. */
static inline const dnn_scaling *dnn__byte_scaling(const dnn_tensor *x) {
    if (x->def.role != DNN__ROLE_DEQUANTIZE || !dnn__type_is_byte(x->inputs[0]->type))
        return NULL;
    return &((const dnn_reorder_desc *)x->desc)->x_scaling;
}

static inline dnn_status dnn__convert_node_infer(dnn_tensor *node) {
    dnn_reorder_desc *desc = (dnn_reorder_desc *)node->desc;
    desc->shape = node->shape;
    desc->x_type = dnn__operator_type(node->type);
    node->type = desc->y_type;
    return DNN_OK;
}

static inline void dnn__keep_scaling(const dnn_tensor *node, dnn_scaling *scaling) {
    if (dnn__is_per_tensor(scaling))
        return;
    const size_t count = node->shape.dims[dnn__axis_within(&node->shape, scaling->axis)];
    scaling->scales = (const float *)dnn__graph_keep(node->graph, scaling->scales, count, 4);
    scaling->zero_points =
        (const int32_t *)dnn__graph_keep(node->graph, scaling->zero_points, count, 4);
}

static inline dnn_status dnn__convert_node_prepare(const dnn_ctx *ctx, dnn__graph_step *step) {
    dnn_reorder_desc *desc = (dnn_reorder_desc *)step->node->desc;
    (void)ctx;
    dnn__keep_scaling(step->node, &desc->x_scaling);
    dnn__keep_scaling(step->node, &desc->y_scaling);
    return DNN_OK;
}

static inline bool dnn__cast_node_join(dnn_tensor *node) {
    const dnn_tensor *x = node->inputs[0];
    const bool of_sums = x->type == DNN_S32 && x->step && x->step->type == DNN_S8 && x->uses == 1;
    if (of_sums && node->type == DNN_F32)
        return dnn__join_step(x->step, node);
    dnn__graph_step *step = dnn__open_step(x, node, 0);
    if (!step || !dnn__type_is_float(node->type))
        return false;
    step->closed = node->type != DNN_F32;
    return dnn__join_step(step, node);
}

/* Whether an int8 step's scales and bias stay within the range of f32 when divided by `scale`. A
 * bound needs no check: one that overflows was far outside 8 bits already. */
static inline bool dnn__rescales_in_range(const dnn__graph_step *step, const float *bias,
                                          float scale) {
    for (size_t j = 0; j < step->cols; j++) {
        if (!dnn__is_normal_float(step->quant->scales[j] / scale))
            return false;
        if (bias && !dnn__is_finite(bias[j] / scale))
            return false;
    }
    return true;
}

/* Divides an int8 step's result by `scale` at no cost, if its tail is only a bias and a bound. */
static inline bool dnn__rescale_step(dnn__graph_step *step, float scale) {
    const float *bias = dnn__leading_bias(step);
    const size_t rest = step->tail_length - (bias != NULL);
    dnn_post_op *bound = rest ? &step->tail->ops[bias != NULL] : NULL;
    if (rest > 1 ||
        (bound && bound->def != dnn_post_relu().def && bound->def != dnn_post_clamp(0, 0).def))
        return false;
    if (!dnn__rescales_in_range(step, bias, scale))
        return false;
    if (bias) {
        float *scaled = (float *)dnn__graph_new(step->node->graph, bias, step->cols, sizeof *bias);
        if (!scaled)
            return false;
        for (size_t j = 0; j < step->cols; j++)
            scaled[j] /= scale;
        step->tail->ops[0] = dnn_post_bias(scaled);
    }
    if (bound) {
        bound->params[0] /= scale;
        bound->params[1] /= scale;
    }
    for (size_t j = 0; j < step->cols; j++)
        step->quant->scales[j] /= scale;
    return true;
}

static inline bool dnn__quantize_node_join(dnn_tensor *node) {
    const dnn_scaling *scaling = &((const dnn_reorder_desc *)node->desc)->y_scaling;
    dnn__graph_step *step = dnn__open_step(node->inputs[0], node, 1);
    if (!step || !step->quant || !dnn__type_is_byte(node->type) || !dnn__is_per_tensor(scaling))
        return false;
    const float scale = dnn__scale_at(scaling, 0);
    if (!dnn__rescale_step(step, scale)) {
        if (!dnn__is_normal_float(1 / scale))
            return false;
        dnn__tail_append(step, dnn_post_scale(1 / scale), NULL);
    }
    step->quant->quant.c_zero_point = scaling->zero_point;
    return dnn__join_step(step, node);
}

static inline dnn_tensor *dnn__add_conversion(dnn_graph *graph, const dnn__node_def *def,
                                              const char *kind, dnn_type type,
                                              const dnn_scaling *scaling, dnn_tensor *x) {
    dnn_reorder_desc desc;
    memset(&desc, 0, sizeof desc);
    desc.y_type = type ? type : DNN_F32;
    if (scaling)
        *(def->role == DNN__ROLE_DEQUANTIZE ? &desc.x_scaling : &desc.y_scaling) = *scaling;
    return dnn__node_add(graph, def, kind, &desc, sizeof desc, 0, x);
}

DNN__API dnn_tensor *dnn_graph_cast(dnn_graph *graph, dnn_type type, dnn_tensor *x) {
    dnn__node_def def = dnn__define_node(dnn__convert_node_infer, dnn__reorder_node_run);
    def.role = DNN__ROLE_CAST;
    def.join = dnn__cast_node_join;
    return dnn__add_conversion(graph, &def, "cast", type, NULL, x);
}

DNN__API dnn_tensor *dnn_graph_quantize(dnn_graph *graph, dnn_type type, const dnn_scaling *scaling,
                                        dnn_tensor *x) {
    dnn__node_def def = dnn__define_node(dnn__convert_node_infer, dnn__reorder_node_run);
    def.role = DNN__ROLE_QUANTIZE;
    def.join = dnn__quantize_node_join;
    def.prepare = dnn__convert_node_prepare;
    return dnn__add_conversion(graph, &def, "quantize", type, scaling, x);
}

static inline dnn_tensor *dnn__add_dequantize(dnn_graph *graph, const dnn_scaling *scaling,
                                              dnn_tensor *x) {
    dnn__node_def def = dnn__define_node(dnn__convert_node_infer, dnn__reorder_node_run);
    def.role = DNN__ROLE_DEQUANTIZE;
    def.prepare = dnn__convert_node_prepare;
    return dnn__add_conversion(graph, &def, "dequantize", DNN_F32, scaling, x);
}

#endif
