/* dnn__graph_tails.h: what the kinds of node share, and how a node joins the step of its input as a
 * post-op. It is a private part of dnn_graph.h.
 *
 * Offers: dnn__type_is_half, dnn__is_normal_float, dnn__is_zero_float, dnn__define_node,
 * dnn__node_add, dnn__axis_within, dnn__stretched_strides, dnn__infer_types, dnn__channel_axis,
 * dnn__read_image, dnn__write_image, dnn__count_as_image, dnn__start_on_images, dnn__scalar_value,
 * dnn__copy_elements, dnn__open_step, dnn__join_step, dnn__tail_append, dnn__fit_operand,
 * dnn__leading_bias.
 *
 * The files that follow it describe each kind in turn: how its shape is inferred, what it fuses
 * with, the operator that it calls, and its builder. Inferring checks only what an operator cannot,
 * since a rehearsal of the call follows.
 *
 * MIT licence; see LICENSE. */
#include "dnn__graph_constants.h"

#if defined(DNN__GRAPH_IMPLEMENTED) && !defined(DNN__GRAPH_TAILS_IMPLEMENTED)
#define DNN__GRAPH_TAILS_IMPLEMENTED

/* ---- What the kinds share -------------------------------------------------------------------- */

static inline bool dnn__type_is_half(dnn_type type) { return type == DNN_BF16 || type == DNN_F16; }

/* Neither zero, subnormal, infinite nor NaN. A rewrite that multiplies two constants requires this
 * of their product, which has otherwise lost bits that the separate nodes would have kept. It reads
 * the bits, so that -ffast-math cannot assume the answer. */
static inline bool dnn__is_normal_float(float x) {
    return dnn__is_finite(x) && (dnn__word(&x) & 0x7F800000) != 0;
}

static inline bool dnn__is_zero_float(float x) { return (dnn__word(&x) & INT32_MAX) == 0; }

static inline dnn__node_def dnn__define_node(dnn_status (*infer)(dnn_tensor *),
                                             dnn_status (*run)(const dnn__node_call *)) {
    dnn__node_def def;
    memset(&def, 0, sizeof def);
    def.infer = infer;
    def.run = run;
    return def;
}

/* A node of one input, with a copy of the user's descriptor. */
static inline dnn_tensor *dnn__node_add(dnn_graph *graph, const dnn__node_def *def,
                                        const char *kind, const void *desc, size_t desc_size,
                                        int axis, dnn_tensor *x) {
    dnn_tensor *node = dnn__node_begin(graph, def, kind, desc_size);
    if (node && desc)
        memcpy(node->desc, desc, desc_size);
    if (node)
        node->axis = axis;
    return dnn__node_finish(node, &x, 1);
}

/* DNN__NO_AXIS if the shape lacks it. */
static inline size_t dnn__axis_within(const dnn_shape *shape, int axis) {
    size_t index;
    return dnn__resolve_axis(shape->rank, axis, &index) == DNN_OK ? index : DNN__NO_AXIS;
}

/* The strides of a dense tensor as the last axes of `rank`, with 0 wherever it would stretch. */
static inline void dnn__stretched_strides(const dnn_shape *shape, size_t rank, size_t *strides) {
    size_t stride = 1;
    for (size_t i = 1; i <= rank; i++) {
        const size_t length = dnn__dim_from_end(shape, i - 1);
        strides[rank - i] = length == 1 ? 0 : stride;
        stride *= length;
    }
}

/* For an operator that is named for whichever of x and y has 16 bits. */
static inline dnn_status dnn__infer_types(dnn_tensor *node, dnn_type *x_type, dnn_type y_type,
                                          size_t post_op_count) {
    *x_type = node->inputs[0]->type;
    node->type = y_type ? y_type : *x_type;
    node->kernel_type = *x_type == DNN_F32 && dnn__type_is_half(y_type) ? y_type : *x_type;
    if (!dnn__type_is_float(node->kernel_type))
        node->kernel_type = DNN_F32;
    return post_op_count ? DNN_ERR_NO_POST_OPS : DNN_OK;
}

static inline size_t dnn__channel_axis(const dnn_shape *shape, dnn_format format) {
    return format == DNN_CHANNELS_FIRST ? 1 : shape->rank - 1;
}

/* The batch, channels and pixels of a node's first input. */
static inline dnn_status dnn__read_image(const dnn_tensor *node, dnn_format format, size_t *batch,
                                         size_t *channels, size_t size[3]) {
    const dnn_shape *x = &node->inputs[0]->shape;
    if (x->rank < 3 || x->rank > 5)
        return dnn__node_misfit(node, "x needs a batch, channels, and one to three more axes");
    *batch = x->dims[0];
    *channels = x->dims[dnn__channel_axis(x, format)];
    for (size_t i = 0; i < 3; i++)
        size[i] = i + 2 < x->rank ? x->dims[i + 1 + (format == DNN_CHANNELS_FIRST)] : 0;
    return DNN_OK;
}

static inline void dnn__write_image(dnn_tensor *node, dnn_format format, size_t channels,
                                    const size_t size[3]) {
    node->shape.dims[dnn__channel_axis(&node->shape, format)] = channels;
    for (size_t i = 0; i + 2 < node->shape.rank; i++)
        node->shape.dims[i + 1 + (format == DNN_CHANNELS_FIRST)] = size[i];
}

/* Post-ops on images count image, pixel and channel. */
static inline void dnn__count_as_image(dnn__graph_step *step, dnn_format format) {
    const dnn_tensor *y = step->node;
    step->channels_first = format == DNN_CHANNELS_FIRST;
    step->batch = y->shape.dims[0];
    step->cols = y->shape.dims[dnn__channel_axis(&y->shape, format)];
    step->rows = y->elements / step->batch / step->cols;
}

/* For an operator that also has ldx and ldy. */
static inline dnn_status dnn__start_on_images(dnn__graph_step *step, dnn_format x_format,
                                              dnn_format y_format) {
    dnn__count_as_image(step, y_format);
    step->x_axis = dnn__channel_axis(&step->node->shape, x_format);
    step->y_axis = dnn__channel_axis(&step->node->shape, y_format);
    return DNN_OK;
}

/* Whether x is a constant of one float, and which. */
static inline bool dnn__scalar_value(dnn_tensor *x, float *value) {
    if (!x->constant || x->elements != 1 || !dnn__type_is_float(x->type) || !dnn__folded(x))
        return false;
    if (x->type == DNN_F32)
        *value = *(const float *)x->data;
    else
        (x->type == DNN_BF16 ? dnn_f32_from_bf16 : dnn_f32_from_f16)(value,
                                                                     (const uint16_t *)x->data, 1);
    return true;
}

/* Copies elements of any type between strided tensors of one shape. */
static inline dnn_status dnn__copy_elements(const dnn_ctx *ctx, dnn_type type,
                                            const dnn_shape *shape, const void *x,
                                            const size_t *x_strides, void *y,
                                            const size_t *y_strides) {
    const size_t words = type == DNN_S64 ? 2 : 1;
    dnn_reorder_desc desc;
    memset(&desc, 0, sizeof desc);
    desc.x_type = desc.y_type = type == DNN_S64 ? DNN_S32 : dnn__operator_type(type);
    size_t rank = 0;
    for (size_t i = 0; i < shape->rank; i++) {
        if (shape->dims[i] == 1)
            continue;
        desc.shape.dims[rank] = shape->dims[i];
        desc.x_strides[rank] = x_strides[i] * words;
        desc.y_strides[rank++] = y_strides[i] * words;
    }
    /* An axis for the words of an element. It also keeps strides from all being 0, or dense. */
    if (rank < DNN_MAX_RANK) {
        desc.shape.dims[rank] = words;
        desc.x_strides[rank] = 1;
        desc.y_strides[rank++] = 1;
    } else if (words > 1 || dnn__all_zero(desc.x_strides, rank)) {
        return DNN_ERR_RANK;
    }
    desc.shape.rank = rank;
    return dnn_reorder(ctx, &desc, x, y);
}

/* ---- Tails: the nodes that a step does as post-ops ------------------------------------------- */

/* The step of x, if `consumer` is all that reads x, and could join it as so many post-ops. */
static inline dnn__graph_step *dnn__open_step(const dnn_tensor *x, const dnn_tensor *consumer,
                                              size_t post_ops) {
    dnn__graph_step *step = x->step;
    if (!step || x->uses != 1 || step->closed || !step->node->def.tail ||
        !dnn__type_is_float(x->type) || x->elements != consumer->elements ||
        step->tail_length + post_ops > DNN__TAIL_LENGTH)
        return NULL;
    if (dnn__type_is_half(consumer->type) && consumer->type != step->type)
        return step->type == DNN_F32 && step->node->def.tail == DNN__TAIL_OF_ANY_TYPE ? step : NULL;
    return step;
}

static inline bool dnn__join_step(dnn__graph_step *step, dnn_tensor *node) {
    step->result = node;
    node->step = step;
    if (dnn__type_is_half(node->type))
        step->type = node->type;
    return true;
}

/* `operand`, unless NULL, gives op its address. */
static inline void dnn__tail_append(dnn__graph_step *step, dnn_post_op op, dnn_tensor *operand) {
    if (!step->tail)
        step->tail =
            (dnn__step_tail *)dnn__graph_new(step->node->graph, NULL, 1, sizeof *step->tail);
    if (!step->tail)
        return;
    if (operand && operand->constant) {
        dnn__keep_constant(operand);
        op.operand = operand->data ? operand->data : operand; /* which only a failure leaves out */
    } else if (operand) {
        op.operand = operand; /* anything but NULL, for the operator's checks */
        step->tail->operands[step->tail_length] = operand;
        step->has_operands = true;
    }
    step->tail->ops[step->tail_length++] = op;
}

/* Walks a tensor's axes from the last, and an operand that is stretched over it. */
typedef struct dnn__axis_walk {
    const size_t *dims;
    size_t strides[DNN_MAX_RANK];
    size_t axis, left, stride; /* of the axis in hand */
} dnn__axis_walk;

/* Takes axes, or parts of them, that are `length` long together. Fails unless one stride serves. */
static inline bool dnn__walk_axes(dnn__axis_walk *walk, size_t length, size_t *stride) {
    *stride = 0;
    for (size_t done = 1; done < length;) {
        while (walk->left == 1 && walk->axis) {
            walk->axis--;
            walk->left = walk->dims[walk->axis];
            walk->stride = walk->strides[walk->axis];
        }
        const size_t wanted = length / done;
        const size_t part = dnn__min(walk->left, wanted);
        if (done == 1)
            *stride = walk->stride;
        if (part < 2 || walk->left % part || wanted % part || walk->stride != *stride * done)
            return false;
        done *= part;
        walk->left /= part;
        walk->stride *= part;
    }
    return true;
}

/* Gives op the strides with which the step meets `operand`, broadcast to the shape of y. */
static inline bool dnn__fit_operand(const dnn__graph_step *step, const dnn_shape *y,
                                    const dnn_shape *operand, dnn_post_op *op) {
    dnn__axis_walk walk = {y->dims, {0}, y->rank, 1, 0};
    dnn__stretched_strides(operand, y->rank, walk.strides);
    if (step->channels_first && !dnn__walk_axes(&walk, step->rows, &op->row_stride))
        return false;
    if (!dnn__walk_axes(&walk, step->cols, &op->col_stride))
        return false;
    if (!step->channels_first && !dnn__walk_axes(&walk, step->rows, &op->row_stride))
        return false;
    if (!dnn__walk_axes(&walk, step->batch, &op->batch_stride))
        return false;
    /* A step of several calls gives each the same operand. */
    size_t call_stride;
    const size_t calls = step->node->elements / (step->batch * step->rows * step->cols);
    return dnn__walk_axes(&walk, calls, &call_stride) && !call_stride;
}

/* The constant f32 bias that starts a tail, or NULL. */
static inline const float *dnn__leading_bias(const dnn__graph_step *step) {
    const dnn_post_op *op = step->tail_length ? step->tail->ops : NULL;
    if (!op || step->node->graph->status != DNN_OK || op->def != dnn_post_bias(NULL).def ||
        step->tail->operands[0] || op->batch_stride || op->row_stride ||
        (op->col_stride != 1 && step->cols > 1))
        return NULL;
    return (const float *)op->operand;
}

#endif
