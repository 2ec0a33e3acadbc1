/* dnn__graph_dynamic.h: quantises a tensor by its own range, alone or within the step of the
 * product that reads it. It is a private part of dnn_graph.h.
 *
 * MIT licence; see LICENSE. */
#include "dnn__graph_idioms.h"
#include "dnn__graph_products.h"

#if defined(DNN__GRAPH_IMPLEMENTED) && !defined(DNN__GRAPH_DYNAMIC_IMPLEMENTED)
#define DNN__GRAPH_DYNAMIC_IMPLEMENTED

/* ---- By itself ------------------------------------------------------------------------------- */

/* The result is a line for the scale and the zero point, and then the bytes. */
enum {
    DNN__DYNAMIC_SCALE,
    DNN__DYNAMIC_ZERO = sizeof(float),
    DNN__DYNAMIC_BYTES = DNN__LINE_BYTES
};

static inline dnn_status dnn__dynamic_quantize_infer(dnn_tensor *node) {
    const dnn_shape bytes = {1, {DNN__DYNAMIC_BYTES + node->inputs[0]->elements}};
    if (node->type != DNN_F32)
        return dnn__node_misfit(node, "x must be f32");
    node->shape = bytes;
    node->type = DNN_U8;
    return DNN_OK;
}

/* Of x and 0 together. */
static inline dnn_status dnn__find_range(const dnn__node_call *call, float *least,
                                         float *greatest) {
    dnn_reduce_desc desc;
    memset(&desc, 0, sizeof desc);
    desc.shape = call->step->node->inputs[0]->shape;
    desc.op = DNN_REDUCE_MIN;
    DNN__TRY(dnn_reduce_f32(call->ctx, &desc, (const float *)call->x[0], least));
    desc.op = DNN_REDUCE_MAX;
    DNN__TRY(dnn_reduce_f32(call->ctx, &desc, (const float *)call->x[0], greatest));
    *least = *least > 0 ? 0 : *least;
    *greatest = *greatest < 0 ? 0 : *greatest;
    return DNN_OK;
}

/* Writes that result for a call's first input. */
static inline dnn_status dnn__quantize_by_range(const dnn__node_call *call, char *y) {
    float least = 0;
    float greatest = 0;
    DNN__TRY(dnn__find_range(call, &least, &greatest));
    float scale = (greatest - least) / 255;
    scale = dnn__is_zero_float(scale) ? 1 : scale;
    dnn_reorder_desc desc;
    memset(&desc, 0, sizeof desc);
    desc.y_type = DNN_U8;
    const float zero = dnn__is_finite(scale) ? -least / scale : 0;
    memcpy(y + DNN__DYNAMIC_SCALE, &scale, sizeof scale);
    DNN__TRY(dnn_reorder(NULL, &desc, &zero, y + DNN__DYNAMIC_ZERO));
    desc.shape = call->step->node->inputs[0]->shape;
    desc.y_scaling.scale = dnn__is_finite(scale) ? scale : 1;
    desc.y_scaling.zero_point = (uint8_t)y[DNN__DYNAMIC_ZERO];
    return dnn_reorder(call->ctx, &desc, call->x[0], y + DNN__DYNAMIC_BYTES);
}

static inline dnn_status dnn__dynamic_quantize_run(const dnn__node_call *call) {
    return call->io ? dnn__quantize_by_range(call, (char *)call->y) : DNN_OK;
}

/* ---- Within a product of integers ---------------------------------------------------------------
 *
 * Its first input is then the f32 tensor, and its last the scales of the weights alone. Its
 * workspace starts with the quantised tensor, and with the products of the two scales. */

static inline size_t dnn__quantized_bytes(const dnn_tensor *x) {
    return dnn__round_up(DNN__DYNAMIC_BYTES + x->elements, DNN__LINE_BYTES);
}

static inline size_t dnn__dynamic_workspace(const dnn_tensor *node) {
    return dnn__quantized_bytes(node->inputs[0]) +
           dnn__round_up(dnn__bytes_of(node->inputs[4]), DNN__LINE_BYTES);
}

static inline dnn_status dnn__dynamic_product_prepare(const dnn_ctx *ctx, dnn__graph_step *step) {
    DNN__TRY(((const dnn__product_node *)step->node->desc)->on_bytes->prepare(ctx, step));
    step->workspace_size = dnn__size_add(step->workspace_size, dnn__dynamic_workspace(step->node));
    return DNN_OK;
}

static inline dnn_status dnn__dynamic_product_run(const dnn__node_call *call) {
    const dnn_tensor *node = call->step->node;
    const dnn__node_def *on_bytes = ((const dnn__product_node *)node->desc)->on_bytes;
    if (!call->io)
        return on_bytes->run(call);
    char *quantized = (char *)call->ctx->workspace;
    float *scales = (float *)(void *)(quantized + dnn__quantized_bytes(node->inputs[0]));
    float scale;
    DNN__TRY(dnn__quantize_by_range(call, quantized));
    memcpy(&scale, quantized + DNN__DYNAMIC_SCALE, sizeof scale);
    DNN__EACH_VECTOR(j, n, node->inputs[4]->elements, {
        const dnn__vf of_weights = dnn__vf_load_part((const float *)call->x[4] + j, n);
        dnn__vf_store_first(scales + j, dnn__vf_scale(of_weights, scale), n);
    });
    dnn_ctx ctx = *call->ctx;
    ctx.workspace = quantized + dnn__dynamic_workspace(node);
    ctx.workspace_size -= dnn__dynamic_workspace(node);
    dnn__node_call own = *call;
    own.ctx = &ctx;
    own.x[0] = quantized + DNN__DYNAMIC_BYTES;
    own.x[2] = quantized + DNN__DYNAMIC_ZERO;
    own.x[4] = scales;
    return on_bytes->run(&own);
}

/* Whether x is this part of a quantising, and has no other reader. */
static inline bool dnn__is_only_read_of(const dnn_tensor *x, const dnn_tensor *all, size_t offset) {
    return x->storage == all && x->storage_offset == offset && x->uses == 1;
}

/* For a product whose sums have just been given their scales. */
static inline void dnn__quantize_within(dnn__graph_step *step) {
    dnn_tensor *node = step->node;
    dnn_graph *graph = node->graph;
    const dnn_tensor *bytes = node->inputs[0];
    const dnn_tensor *all = bytes->storage;
    const dnn_tensor *scales = node->inputs[4];
    if (all->def.run != dnn__dynamic_quantize_run || bytes->inputs[0] != all ||
        node->input_offsets[0] || !dnn__is_only_read_of(bytes, all, DNN__DYNAMIC_BYTES) ||
        !dnn__is_only_read_of(node->inputs[2], all, DNN__DYNAMIC_ZERO) ||
        !dnn__is_binary(scales, DNN_BINARY_MUL) || node->ldx)
        return;
    const size_t side = scales->inputs[0]->constant;
    dnn_tensor *of_weights = scales->inputs[!side];
    if (!dnn__is_only_read_of(scales->inputs[side], all, DNN__DYNAMIC_SCALE) ||
        !of_weights->constant || of_weights->type != DNN_F32)
        return;
    const uint8_t unread = 0;
    const dnn_shape scalar = {0, {0}};
    dnn_tensor *zero_point = dnn_graph_literal(graph, DNN_U8, scalar, &unread);
    const void *on_bytes = dnn__graph_new(graph, &node->def, 1, sizeof node->def);
    if (!zero_point || !on_bytes)
        return;
    zero_point->made = true;
    ((dnn__product_node *)node->desc)->on_bytes = (const dnn__node_def *)on_bytes;
    node->def.prepare = dnn__dynamic_product_prepare;
    node->def.run = dnn__dynamic_product_run;
    node->inputs[0] = all->inputs[0];
    node->inputs[2] = zero_point;
    node->inputs[4] = of_weights;
    step->x_axis = DNN__NO_AXIS;
}

DNN__API dnn_tensor *dnn_graph_quantize_dynamic(dnn_graph *graph, dnn_tensor *x, dnn_tensor **scale,
                                                dnn_tensor **zero_point) {
    const dnn_shape scalar = {0, {0}};
    const dnn__node_def def =
        dnn__define_node(dnn__dynamic_quantize_infer, dnn__dynamic_quantize_run);
    dnn_tensor *all = dnn__is_ready(graph, x)
                          ? dnn__node_add(graph, &def, "quantize_dynamic", NULL, 0, 0, x)
                          : NULL;
    if (all)
        graph->quantize_within = dnn__quantize_within;
    if (scale)
        *scale = dnn__add_part(graph, DNN_F32, scalar, DNN__DYNAMIC_SCALE, all);
    if (zero_point)
        *zero_point = dnn__add_part(graph, DNN_U8, scalar, DNN__DYNAMIC_ZERO, all);
    return all ? dnn__add_part(graph, DNN_U8, x->shape, DNN__DYNAMIC_BYTES, all) : NULL;
}

#endif
