/* dnn__graph_tensors.h: the nodes of element-wise functions, reductions, pooling and resampling. It
 * is a private part of dnn_graph.h.
 *
 * MIT licence; see LICENSE. */
#include "dnn__graph_idioms.h"
#include "dnn__graph_integers.h"
#include "dnn__graph_products.h"

#if defined(DNN__GRAPH_IMPLEMENTED) && !defined(DNN__GRAPH_TENSORS_IMPLEMENTED)
#define DNN__GRAPH_TENSORS_IMPLEMENTED

/* ---- Element-wise functions, binary operations and select ------------------------------------ */

static inline dnn_status dnn__eltwise_node_infer(dnn_tensor *node) {
    const dnn_post_def *function = ((const dnn_post_op *)node->desc)->def;
    if (!function || !function->apply || function->has_operand)
        return dnn__node_fails(node, DNN_ERR_POST_OP,
                               "the function has no definition, or has an operand");
    dnn_type x_type;
    return dnn__infer_types(node, &x_type, DNN_TYPE_DEFAULT, 0);
}

static inline bool dnn__eltwise_node_join(dnn_tensor *node) {
    dnn__graph_step *step = dnn__open_step(node->inputs[0], node, 1);
    if (step)
        dnn__tail_append(step, *(const dnn_post_op *)node->desc, NULL);
    return step && dnn__join_step(step, node);
}

static inline dnn_status dnn__eltwise_node_start(dnn__graph_step *step) {
    dnn__tail_append(step, *(const dnn_post_op *)step->node->desc, NULL);
    return DNN_OK;
}

static inline dnn_status dnn__eltwise_node_run(const dnn__node_call *call) {
    const dnn__graph_step *step = call->step;
    const dnn_eltwise_desc desc = {step->node->shape, call->post_ops, step->tail_length,
                                   step->node->inputs[0]->type, step->result->type};
    if (step->type == DNN_F32)
        return dnn_eltwise_f32(call->ctx, &desc, (const float *)call->x[0], (float *)call->y);
    return (step->type == DNN_BF16 ? dnn_eltwise_bf16 : dnn_eltwise_f16)(call->ctx, &desc,
                                                                         call->x[0], call->y);
}

DNN__API dnn_tensor *dnn_graph_eltwise(dnn_graph *graph, dnn_post_op function, dnn_tensor *x) {
    dnn__node_def def = dnn__define_node(dnn__eltwise_node_infer, dnn__eltwise_node_run);
    def.role = DNN__ROLE_ELTWISE;
    def.tail = DNN__TAIL_OF_ANY_TYPE;
    def.in_place = 1;
    def.join = dnn__eltwise_node_join;
    def.start = dnn__eltwise_node_start;
    return dnn__node_add(graph, &def, "eltwise", &function, sizeof function, 0, x);
}

static inline dnn_status dnn__binary_node_infer(dnn_tensor *node) {
    dnn_binary_desc *desc = (dnn_binary_desc *)node->desc;
    const dnn_tensor *a = node->inputs[0];
    const dnn_tensor *b = node->inputs[1];
    if (a->type == b->type && !dnn__type_is_float(a->type))
        return dnn__become_integer_binary(node, desc->op);
    desc->a_shape = a->shape;
    desc->b_shape = b->shape;
    desc->a_type = a->type;
    desc->b_type = b->type;
    node->kernel_type = a->type == DNN_F32 ? b->type : a->type;
    node->type = a->type == b->type ? a->type : DNN_F32;
    if (!dnn__type_is_float(node->kernel_type) ||
        (b->type != DNN_F32 && b->type != node->kernel_type))
        return dnn__node_misfit(node, "its inputs must be of one type, or f32 and a 16-bit float");
    return dnn_broadcast(&a->shape, &b->shape, &node->shape);
}

/* The post-op for `op` with this operand, which may become the tensor that it was dequantised from.
 * Only a sum takes an operand that is not f32. */
static inline dnn_post_op dnn__binary_post_op(dnn_binary_op op, dnn_tensor **operand) {
    if (op != DNN_BINARY_ADD)
        return op == DNN_BINARY_MUL ? dnn_post_mul(NULL, 0, 0, 0)
                                    : dnn_post_binary(op, NULL, 0, 0, 0);
    const dnn_scaling *scaling = dnn__byte_scaling(*operand);
    if (scaling && dnn__is_per_tensor(scaling) && !(*operand)->constant) {
        *operand = (*operand)->inputs[0];
        return dnn_post_residual((*operand)->type, NULL, dnn__scale_at(scaling, 0),
                                 (float)scaling->zero_point, 0, 0, 0);
    }
    if ((*operand)->type == DNN_F32)
        return dnn_post_add(NULL, 0, 0, 0);
    return dnn_post_residual((*operand)->type, NULL, 1, 0, 0, 0, 0);
}

/* A factor or a term for each channel, right after a norm that has none, is its gamma or beta. */
static inline bool dnn__norm_takes(const dnn__graph_step *step, dnn_binary_op op,
                                   dnn_tensor *operand) {
    dnn_norm_desc *norm = (dnn_norm_desc *)step->node->desc;
    if (!operand->constant || operand->elements != step->cols || norm->beta)
        return false;
    if (op == DNN_BINARY_MUL && !norm->gamma)
        norm->gamma = (const float *)dnn__folded(operand);
    else if (op == DNN_BINARY_ADD)
        norm->beta = (const float *)dnn__folded(operand);
    else
        return false;
    return true;
}

/* Whether the operator of a step with no tail yet has a place of its own for this operand, which
 * is f32 and the same in every row. */
static inline bool dnn__operator_takes(dnn__graph_step *step, dnn_binary_op op,
                                       dnn_tensor *operand) {
    dnn_tensor *node = step->node;
    if (node->def.role == DNN__ROLE_NORM)
        return dnn__norm_takes(step, op, operand);
    const bool is_product = node->def.role == DNN__ROLE_MATMUL || node->def.role == DNN__ROLE_CONV;
    if (!is_product || !((const dnn__product_node *)node->desc)->of_integers ||
        op != DNN_BINARY_MUL || step->input_count > 4)
        return false;
    node->inputs[step->input_count++] = operand;
    if (node->graph->quantize_within)
        node->graph->quantize_within(step);
    return true;
}

static inline bool dnn__binary_joins_side(dnn_tensor *node, size_t side) {
    dnn__graph_step *step = dnn__open_step(node->inputs[side], node, 1);
    dnn_tensor *operand = node->inputs[!side];
    dnn_post_op op = dnn__binary_post_op(dnn__binary_op_of(node), &operand);
    if (!step || !dnn__fit_operand(step, &node->shape, &operand->shape, &op))
        return false;
    const bool by_column = operand->type == DNN_F32 && !op.batch_stride && !op.row_stride;
    if (by_column && !step->tail_length &&
        dnn__operator_takes(step, dnn__binary_op_of(node), operand))
        return dnn__join_step(step, node);
    if (operand->type != DNN_F32 && dnn__binary_op_of(node) != DNN_BINARY_ADD) {
        /* As in a gated MLP: its producer works in f32, and need not round for this one reader. */
        if (!dnn__open_step(operand, operand, 0))
            return false;
        operand->type = DNN_F32;
    }
    dnn__tail_append(step, op, operand);
    return dnn__join_step(step, node);
}

/* Of two sides that would do, the later keeps the steps in their order. */
static inline bool dnn__binary_node_join(dnn_tensor *node) {
    const dnn_binary_op op = dnn__binary_op_of(node);
    if (op != DNN_BINARY_ADD && op != DNN_BINARY_MUL && op != DNN_BINARY_MIN &&
        op != DNN_BINARY_MAX)
        return dnn__binary_joins_side(node, 0);
    const size_t later = node->inputs[1]->position > node->inputs[0]->position;
    return dnn__binary_joins_side(node, later) || dnn__binary_joins_side(node, !later);
}

static inline dnn_status dnn__binary_node_run(const dnn__node_call *call) {
    const dnn__graph_step *step = call->step;
    dnn_binary_desc desc = *(const dnn_binary_desc *)step->node->desc;
    desc.post_ops = call->post_ops;
    desc.post_op_count = step->tail_length;
    desc.y_type = step->result->type;
    if (step->type == DNN_F32)
        return dnn_binary_f32(call->ctx, &desc, (const float *)call->x[0],
                              (const float *)call->x[1], (float *)call->y);
    return (step->type == DNN_BF16 ? dnn_binary_bf16 : dnn_binary_f16)(call->ctx, &desc, call->x[0],
                                                                       call->x[1], call->y);
}

DNN__API dnn_tensor *dnn_graph_binary(dnn_graph *graph, dnn_binary_op op, dnn_tensor *a,
                                      dnn_tensor *b) {
    static const char *const kinds[] = {
        "add",   "sub",       "mul",  "div",        "min",     "max",          "prelu",
        "equal", "not_equal", "less", "less_equal", "greater", "greater_equal"};
    dnn__node_def def = dnn__define_node(dnn__binary_node_infer, dnn__binary_node_run);
    def.role = DNN__ROLE_BINARY;
    def.tail = DNN__TAIL_OF_ANY_TYPE;
    def.in_place = 1 | 2;
    def.recognise = dnn__find_idiom;
    def.join = dnn__binary_node_join;
    const char *kind = (size_t)op < sizeof kinds / sizeof *kinds ? kinds[op] : "binary";
    dnn_tensor *const inputs[] = {a, b};
    dnn_tensor *node = dnn__node_begin(graph, &def, kind, sizeof(dnn_binary_desc));
    if (node)
        ((dnn_binary_desc *)node->desc)->op = op;
    return dnn__node_finish(node, inputs, 2);
}

static inline dnn_status dnn__select_node_infer(dnn_tensor *node) {
    dnn_select_desc *desc = (dnn_select_desc *)node->desc;
    const dnn_tensor *mask = node->inputs[0];
    const dnn_tensor *a = node->inputs[1];
    const dnn_tensor *b = node->inputs[2];
    if (a->type != b->type)
        return dnn__node_misfit(node, "a and b differ in type");
    desc->mask_shape = mask->shape;
    desc->a_shape = a->shape;
    desc->b_shape = b->shape;
    desc->mask_type = dnn__operator_type(mask->type);
    desc->type = dnn__operator_type(a->type);
    node->type = a->type;
    if (a->type == DNN_S64)
        return dnn__become_integer_select(node);
    dnn_shape values;
    DNN__TRY(dnn_broadcast(&a->shape, &b->shape, &values));
    return dnn_broadcast(&mask->shape, &values, &node->shape);
}

static inline dnn_status dnn__select_node_run(const dnn__node_call *call) {
    return dnn_select(call->ctx, (const dnn_select_desc *)call->step->node->desc, call->x[0],
                      call->x[1], call->x[2], call->y);
}

DNN__API dnn_tensor *dnn_graph_select(dnn_graph *graph, dnn_tensor *mask, dnn_tensor *a,
                                      dnn_tensor *b) {
    dnn__node_def def = dnn__define_node(dnn__select_node_infer, dnn__select_node_run);
    def.role = DNN__ROLE_SELECT;
    def.in_place = 2 | 4;
    dnn_tensor *const inputs[] = {mask, a, b};
    return dnn__node_finish(dnn__node_begin(graph, &def, "select", sizeof(dnn_select_desc)), inputs,
                            3);
}

/* ---- Reductions ------------------------------------------------------------------------------ */

static inline dnn_status dnn__reduce_node_infer(dnn_tensor *node) {
    dnn_reduce_desc *desc = (dnn_reduce_desc *)node->desc;
    desc->shape = node->shape;
    for (size_t i = 0; i < node->shape.rank; i++)
        if (!desc->axes || desc->axes >> i & 1)
            node->shape.dims[i] = 1;
    if (!dnn__type_is_float(node->type))
        return dnn__become_integer_reduce(node);
    return dnn__infer_types(node, &desc->x_type, desc->y_type, desc->post_op_count);
}

static inline dnn_status dnn__reduce_node_run(const dnn__node_call *call) {
    const dnn__graph_step *step = call->step;
    dnn_reduce_desc desc = *(const dnn_reduce_desc *)step->node->desc;
    desc.post_ops = call->post_ops;
    desc.post_op_count = step->tail_length;
    desc.y_type = step->result->type;
    if (step->type == DNN_F32)
        return dnn_reduce_f32(call->ctx, &desc, (const float *)call->x[0], (float *)call->y);
    return (step->type == DNN_BF16 ? dnn_reduce_bf16 : dnn_reduce_f16)(call->ctx, &desc, call->x[0],
                                                                       call->y);
}

DNN__API dnn_tensor *dnn_graph_reduce(dnn_graph *graph, const dnn_reduce_desc *desc,
                                      dnn_tensor *x) {
    dnn__node_def def = dnn__define_node(dnn__reduce_node_infer, dnn__reduce_node_run);
    def.role = DNN__ROLE_REDUCE;
    def.tail = DNN__TAIL_OF_ANY_TYPE;
    if (dnn__graph_is_open(graph))
        graph->find_norm = dnn__find_norm;
    return dnn__node_add(graph, &def, "reduce", desc, sizeof *desc, 0, x);
}

static inline dnn_status dnn__argmax_node_infer(dnn_tensor *node) {
    dnn_argmax_desc *desc = (dnn_argmax_desc *)node->desc;
    const size_t axis = dnn__axis_within(&node->shape, node->axis);
    if (axis == DNN__NO_AXIS)
        return DNN_ERR_AXIS;
    desc->shape = node->shape;
    node->shape.rank--;
    for (size_t i = axis; i < node->shape.rank; i++)
        node->shape.dims[i] = node->shape.dims[i + 1];
    return dnn__infer_types(node, &desc->x_type, DNN_S32, 0);
}

static inline dnn_status dnn__argmax_node_run(const dnn__node_call *call) {
    const dnn__graph_step *step = call->step;
    const dnn_argmax_desc *desc = (const dnn_argmax_desc *)step->node->desc;
    if (step->type == DNN_F32)
        return dnn_argmax_f32(call->ctx, desc, step->node->axis, (const float *)call->x[0],
                              (int32_t *)call->y);
    return (step->type == DNN_BF16 ? dnn_argmax_bf16 : dnn_argmax_f16)(
        call->ctx, desc, step->node->axis, call->x[0], (int32_t *)call->y);
}

DNN__API dnn_tensor *dnn_graph_argmax(dnn_graph *graph, const dnn_argmax_desc *desc, int axis,
                                      dnn_tensor *x) {
    const dnn__node_def def = dnn__define_node(dnn__argmax_node_infer, dnn__argmax_node_run);
    return dnn__node_add(graph, &def, "argmax", desc, sizeof *desc, axis, x);
}

/* ---- Pooling and resampling ------------------------------------------------------------------ */

static inline dnn_status dnn__pool_node_infer(dnn_tensor *node) {
    dnn_pool_desc *desc = (dnn_pool_desc *)node->desc;
    size_t size[3];
    desc->ldx = desc->ldy = 0;
    DNN__TRY(dnn__infer_types(node, &desc->x_type, desc->y_type, desc->post_op_count));
    DNN__TRY(dnn__read_image(node, desc->format, &desc->batch, &desc->channels, desc->in_size));
    DNN__TRY(dnn_pool_out_size(desc, size));
    dnn__write_image(node, desc->format, desc->channels, size);
    if (dnn__type_is_byte(desc->x_type)) {
        node->kernel_type = DNN_S8;
        desc->y_type = node->type;
    }
    return DNN_OK;
}

/* Zeros round the pixels of x are more padding, to an average that counts it. */
static inline dnn_tensor *dnn__pool_node_recognise(dnn_tensor *node) {
    dnn_pool_desc desc = *(const dnn_pool_desc *)node->desc;
    bool counts_padding = desc.kind != DNN_POOL_MAX;
    for (size_t i = 0; i < 3 && desc.kind != DNN_POOL_AVERAGE; i++)
        counts_padding = counts_padding && !desc.pad_begin[i] && !desc.pad_end[i];
    if (!counts_padding || desc.ceil_mode || !desc.kernel[0] ||
        !dnn__add_padding(node->inputs[0], desc.format, desc.pad_begin, desc.pad_end))
        return NULL;
    desc.kind = DNN_POOL_AVERAGE;
    dnn_tensor *copy = dnn__node_copy(node);
    if (copy)
        *(dnn_pool_desc *)copy->desc = desc;
    return dnn__finish_copy(copy, node, node->inputs[0]->inputs[0]);
}

static inline dnn_status dnn__pool_node_start(dnn__graph_step *step) {
    const dnn_format format = ((const dnn_pool_desc *)step->node->desc)->format;
    return dnn__start_on_images(step, format, format);
}

static inline dnn_status dnn__pool_node_prepare(const dnn_ctx *ctx, dnn__graph_step *step) {
    dnn_pool_desc *desc = (dnn_pool_desc *)step->node->desc;
    desc->ldx = step->ldx;
    desc->ldy = step->ldy;
    desc->y_type = step->result->type;
    desc->post_ops = step->tail ? step->tail->ops : NULL;
    desc->post_op_count = step->tail_length;
    return dnn_pool_workspace_size(ctx, desc, &step->workspace_size);
}

static inline dnn_status dnn__pool_node_run(const dnn__node_call *call) {
    const dnn_pool_desc *desc = (const dnn_pool_desc *)call->step->node->desc;
    dnn_pool_desc with_operands; /* whose addresses belong to this run */
    if (call->step->has_operands) {
        with_operands = *desc;
        with_operands.post_ops = call->post_ops;
        desc = &with_operands;
    }
    if (call->step->type == DNN_S8)
        return dnn_pool_s8(call->ctx, desc, NULL, call->x[0], call->y);
    if (call->step->type == DNN_F32)
        return dnn_pool_f32(call->ctx, desc, (const float *)call->x[0], (float *)call->y);
    return (call->step->type == DNN_BF16 ? dnn_pool_bf16 : dnn_pool_f16)(call->ctx, desc,
                                                                         call->x[0], call->y);
}

DNN__API dnn_tensor *dnn_graph_pool(dnn_graph *graph, const dnn_pool_desc *desc, dnn_tensor *x) {
    dnn__node_def def = dnn__define_node(dnn__pool_node_infer, dnn__pool_node_run);
    def.tail = DNN__TAIL_OF_ANY_TYPE;
    def.role = DNN__ROLE_POOL;
    def.recognise = dnn__pool_node_recognise;
    def.start = dnn__pool_node_start;
    def.prepare = dnn__pool_node_prepare;
    return dnn__node_add(graph, &def, "pool", desc, sizeof *desc, 0, x);
}

static inline dnn_status dnn__resample_node_infer(dnn_tensor *node) {
    dnn_resample_desc *desc = (dnn_resample_desc *)node->desc;
    DNN__TRY(dnn__read_image(node, desc->format, &desc->batch, &desc->channels, desc->in_size));
    dnn__write_image(node, desc->format, desc->channels, desc->out_size);
    return dnn__infer_types(node, &desc->x_type, desc->y_type, desc->post_op_count);
}

static inline dnn_status dnn__resample_node_start(dnn__graph_step *step) {
    const dnn_format format = ((const dnn_resample_desc *)step->node->desc)->format;
    return dnn__start_on_images(step, format, format);
}

static inline dnn_resample_desc dnn__resample_step_desc(const dnn__graph_step *step,
                                                        const dnn_post_op *post_ops) {
    dnn_resample_desc desc = *(const dnn_resample_desc *)step->node->desc;
    desc.ldx = step->ldx;
    desc.ldy = step->ldy;
    desc.y_type = step->result->type;
    desc.post_ops = post_ops;
    desc.post_op_count = step->tail_length;
    return desc;
}

static inline dnn_status dnn__resample_node_prepare(const dnn_ctx *ctx, dnn__graph_step *step) {
    const dnn_resample_desc desc =
        dnn__resample_step_desc(step, step->tail ? step->tail->ops : NULL);
    return dnn_resample_workspace_size(ctx, &desc, &step->workspace_size);
}

static inline dnn_status dnn__resample_node_run(const dnn__node_call *call) {
    const dnn_resample_desc desc = dnn__resample_step_desc(call->step, call->post_ops);
    if (call->step->type == DNN_F32)
        return dnn_resample_f32(call->ctx, &desc, (const float *)call->x[0], (float *)call->y);
    return (call->step->type == DNN_BF16 ? dnn_resample_bf16
                                         : dnn_resample_f16)(call->ctx, &desc, call->x[0], call->y);
}

DNN__API dnn_tensor *dnn_graph_resample(dnn_graph *graph, const dnn_resample_desc *desc,
                                        dnn_tensor *x) {
    dnn__node_def def = dnn__define_node(dnn__resample_node_infer, dnn__resample_node_run);
    def.tail = DNN__TAIL_OF_ANY_TYPE;
    def.role = DNN__ROLE_RESAMPLE;
    def.start = dnn__resample_node_start;
    def.prepare = dnn__resample_node_prepare;
    return dnn__node_add(graph, &def, "resample", desc, sizeof *desc, 0, x);
}

#endif
